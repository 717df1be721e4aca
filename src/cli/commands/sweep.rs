//! `sinograph sweep`

use std::path::PathBuf;

use crate::{Job, Purpose};
use clap::Args;

use super::INPUT;
use crate::cli::console::{Outcome, note};
use crate::cli::meter::shown;
use crate::cli::options::{Choice, Options};

#[derive(Args)]
// A range such as -1:1:0.25 is no number, and would be taken for an option.
#[command(mut_arg("rolls", |rolls| rolls.allow_hyphen_values(true)))]
pub struct Arguments {
    #[arg(help = INPUT)]
    input: PathBuf,
    /// Where to write the picture
    #[arg(short, long, value_name = "FILE.png")]
    output: PathBuf,
    #[command(flatten)]
    options: Options<Self>,
}

impl Choice for Arguments {
    const PURPOSE: Purpose = Purpose::Sweep;
}

pub fn run(Arguments { input, output, options }: Arguments) -> Outcome {
    shown(Job::open(input, &options.recipe()?)?).sweep(&output)?;
    note(format!(
        "wrote {}; the number over the sharpest slice is the one for --center or --roll",
        output.display()
    ));
    Ok(())
}
