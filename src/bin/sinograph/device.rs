//! The options that choose a device and say how to compile for it.

use std::path::PathBuf;

use clap::Args;
use clap::builder::PossibleValuesParser;
use sinograph::{Device, DeviceKind, Graph, Options, Plan, Target, compile};

use crate::console::{Outcome, note, warn};

#[derive(Args)]
pub struct DeviceOptions {
    /// auto, cpu, cuda or cuda:N
    #[arg(long, default_value = "auto", value_parser = choice)]
    device: Choice,
    /// Run independent steps on up to this many streams
    #[arg(long, value_name = "N", default_value = "1")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=32))]
    streams: u8,
    /// The most device memory to use, such as 8GiB [default: what is free]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory_budget: Option<u64>,
    /// Switch off a pass of the compiler; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(Options::OPTIONAL_PASSES))]
    disable_pass: Vec<String>,
    /// Write the graph after each pass, the plan and the generated CUDA into this folder
    #[arg(long, value_name = "DIR")]
    dump_to: Option<PathBuf>,
    /// Prove the plan right with the independent checker
    #[arg(long)]
    check: bool,
}

#[derive(Clone, Copy)]
enum Choice {
    Auto,
    Cpu,
    Cuda(usize),
}

fn choice(text: &str) -> Result<Choice, &'static str> {
    match text {
        "auto" => Ok(Choice::Auto),
        "cpu" | "cpu:0" => Ok(Choice::Cpu),
        "cuda" => Ok(Choice::Cuda(0)),
        _ if text.contains(',') => Err("this version runs on one device at a time"),
        _ => text
            .strip_prefix("cuda:")
            .and_then(|number| number.parse().ok())
            .map(Choice::Cuda)
            .ok_or("write auto, cpu, cuda or cuda:N"),
    }
}

fn size(text: &str) -> Result<u64, &'static str> {
    parse_size::parse_size(text).map_err(|_| "write a size such as 8GiB or 500MB")
}

impl DeviceOptions {
    /// Opens the device and says which it is.
    pub fn open(&self) -> Outcome<Device> {
        let device = match self.device {
            Choice::Auto => Device::auto(),
            Choice::Cpu => Device::cpu(),
            Choice::Cuda(number) => Device::cuda(number)?,
        };
        let reason =
            device.fallback_reason().map_or(String::new(), |reason| format!(", because {reason}"));
        note(format!("device: {device} ({}){reason}", device.description()));
        Ok(device)
    }

    /// The device, within its budget.
    pub fn target(&self, device: &Device) -> Outcome<Target> {
        Ok(Target::new(
            device.kind(),
            device.target()?.memory_bytes().min(self.memory_budget.unwrap_or(u64::MAX)),
        ))
    }

    /// A kind of device with a budget is a target already, so it need not be on this machine.
    pub fn target_to_inspect(&self) -> Outcome<Target> {
        match (self.device, self.memory_budget) {
            (Choice::Cuda(_), Some(budget)) => Ok(Target::new(DeviceKind::Cuda, budget)),
            (Choice::Cpu, Some(budget)) => Ok(Target::new(DeviceKind::Cpu, budget)),
            _ => self.target(&self.open()?),
        }
    }

    /// Compiles, and passes on the algorithms' warnings.
    pub fn compile(&self, graph: &Graph, target: &Target) -> Outcome<Plan> {
        let options =
            Options::default().streams(self.streams.into()).keep_stages(self.dump_to.is_some());
        let options =
            self.disable_pass.iter().fold(options, |options, name| options.disable_pass(name));
        let plan = compile(graph, target, &options)?;
        warn(plan.warnings());
        self.dump_to.iter().try_for_each(|folder| plan.dump_to(folder))?;
        if self.check {
            plan.check()?;
            note("the checker accepts the plan");
        }
        Ok(plan)
    }
}
