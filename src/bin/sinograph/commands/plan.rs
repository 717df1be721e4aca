//! `sinograph plan`

use clap::{Args, ValueEnum};

use crate::console::{Outcome, print};
use crate::device::DeviceOptions;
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
    Dot,
    Html,
}

pub fn run(arguments: Arguments) -> Outcome {
    let file = arguments.job.open()?;
    let plan = arguments
        .device
        .compile(&arguments.job.job(&file)?.graph, &arguments.device.target_to_inspect()?)?;
    match arguments.format {
        Format::Text => print(plan),
        Format::Json => print(plan.to_json()),
        Format::Dot => print(plan.to_dot()),
        Format::Html => print(plan.to_html()),
    }
}
