//! The options that choose a device and limit what a plan may use of it.

use clap::Args;
use sinograph::{Device, DeviceKind, Graph, Options, Plan, Target, compile};

use crate::console::{Outcome, note, warn};

#[derive(Args)]
pub struct DeviceOptions {
    /// auto, cpu, cuda or cuda:N
    #[arg(long, default_value = "auto", value_parser = choice)]
    device: Choice,
    /// The number of streams; this version schedules on one
    #[arg(long, value_name = "N", default_value = "1", value_parser = one_stream)]
    streams: usize,
    /// The most device memory to use, such as 8GiB [default: what is free]
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| parse_size::parse_size(text).map_err(|_| "write a size such as 8GiB or 500MB"))]
    memory_budget: Option<u64>,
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

fn one_stream(text: &str) -> Result<usize, &'static str> {
    (text == "1").then_some(1).ok_or("this version schedules on one stream")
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
}

/// Compiles, and passes on the algorithms' warnings.
pub fn plan(graph: &Graph, target: &Target) -> Outcome<Plan> {
    let plan = compile(graph, target, &Options::default())?;
    warn(plan.warnings());
    Ok(plan)
}
