//! `sinograph plan`

use clap::{Args, ValueEnum};

use crate::console::{Outcome, print};
use crate::device::DeviceOptions;
use crate::job::JobOptions;

#[derive(Args)]
pub struct Arguments {
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[command(flatten)]
    device: DeviceOptions,
    #[command(flatten)]
    job: JobOptions,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    Dot,
    Html,
}

pub fn run(arguments: Arguments) -> Outcome {
    let job = arguments.job.job(arguments.job.open()?)?;
    let plan =
        arguments.device.plan(&job.graph, &[job.file.scan().shape(), job.file.grid()?.shape()])?;
    match arguments.format {
        Format::Text => print(plan),
        Format::Json => print(plan.to_json()),
        Format::Dot => print(plan.to_dot()),
        Format::Html => print(plan.to_html()),
    }
}
