//! `sinograph preprocess`

use std::path::PathBuf;

use crate::{Job, Purpose};
use clap::Args;

use super::INPUT;
use crate::cli::console::{Outcome, note};
use crate::cli::meter::shown;
use crate::cli::options::{Choice, Options};

#[derive(Args)]
pub struct Arguments {
    #[arg(help = INPUT)]
    input: PathBuf,
    /// A .npy, .tif or .h5 file, which gets a scan.toml beside it, or a folder/ for TIFFs and a scan.toml
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    options: Options<Self>,
}

impl Choice for Arguments {
    const PURPOSE: Purpose = Purpose::Preprocess;
}

pub fn run(Arguments { input, output, options }: Arguments) -> Outcome {
    shown(Job::open(input, &options.recipe()?)?).preprocess(&output)?;
    note(format!("wrote {} and its scan.toml", output.display()));
    Ok(())
}
