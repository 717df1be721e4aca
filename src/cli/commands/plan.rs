//! `sinograph plan`

use std::path::PathBuf;

use crate::{Job, Purpose};
use clap::{Args, ValueEnum};

use super::INPUT;
use crate::cli::console::{Outcome, print};
use crate::cli::meter::shown;
use crate::cli::options::{Choice, Options};

#[derive(Args)]
pub struct Arguments {
    #[arg(help = INPUT)]
    input: PathBuf,
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[command(flatten)]
    options: Options<Self>,
}

impl Choice for Arguments {
    const PURPOSE: Purpose = Purpose::Plan;
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    Dot,
    Html,
}

pub fn run(Arguments { input, format, options }: Arguments) -> Outcome {
    let plan = shown(Job::open(input, &options.recipe()?)?).plan()?;
    match format {
        Format::Text => print(plan),
        Format::Json => print(plan.to_json()),
        Format::Dot => print(plan.to_dot()),
        Format::Html => print(plan.to_html()),
    }
}
