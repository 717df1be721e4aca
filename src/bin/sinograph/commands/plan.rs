//! `sinograph plan`

use clap::{Args, ValueEnum};

use crate::console::{Outcome, print};
use crate::device::DeviceOptions;
use crate::job::{JobOptions, Pixels};

#[derive(Args)]
pub struct Arguments {
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[command(flatten)]
    job: JobOptions,
    #[command(flatten)]
    device: DeviceOptions,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    Dot,
    Html,
}

pub fn run(arguments: Arguments) -> Outcome {
    let job = arguments.job.job(Pixels::Unread)?;
    let plan = arguments.device.plan(&job.graph, job.inputs.files)?;
    match arguments.format {
        Format::Text => print(plan),
        Format::Json => print(plan.to_json()),
        Format::Dot => print(plan.to_dot()),
        Format::Html => print(plan.to_html()),
    }
}
