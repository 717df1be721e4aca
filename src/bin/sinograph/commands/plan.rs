//! `sinograph plan`

use clap::{Args, ValueEnum};

use crate::console::{Outcome, print};
use crate::device::{DeviceOptions, plan};
use crate::job::JobOptions;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    job: JobOptions,
    #[command(flatten)]
    device: DeviceOptions,
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn run(arguments: Arguments) -> Outcome {
    let file = arguments.job.open()?;
    let plan = plan(&arguments.job.job(&file)?.graph, &arguments.device.target_to_inspect()?)?;
    match arguments.format {
        Format::Text => print(plan),
        Format::Json => print(plan.to_json()),
    }
}
