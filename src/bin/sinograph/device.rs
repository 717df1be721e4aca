//! The options that choose a device and say how to compile for it.

use std::path::{Path, PathBuf};

use clap::Args;
use clap::builder::PossibleValuesParser;
use sinograph::{Device, DeviceKind, Error, Graph, LoadedPlan, Options, Plan, Target, compile};

use crate::console::{Failure, Outcome, note, warn};
use crate::host::{Files, HostBudget};

#[derive(Args)]
#[command(next_help_heading = "Device")]
pub struct DeviceOptions {
    /// auto, cpu, cuda, cuda:N, or several such as cuda:0,1
    #[arg(long, default_value = "auto", value_parser = choice)]
    device: Choice,
    /// Run independent steps on up to this many streams
    #[arg(long, value_name = "N", default_value = "1")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=32))]
    streams: u8,
    /// The most memory to use on each device, such as 8GiB or 8GiB,4GiB [default: nearly all that is free]
    #[arg(long, value_name = "SIZE", value_parser = size, value_delimiter = ',')]
    memory_budget: Vec<u64>,
    /// The most host memory to use; the rest goes to a scratch file [default: nearly all that is free]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    host_budget: Option<u64>,
    /// The folder for that file [default: the output's]
    #[arg(long, value_name = "DIR")]
    scratch: Option<PathBuf>,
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

#[derive(Clone)]
enum Choice {
    Auto,
    Numbered(DeviceKind, Vec<usize>),
}

fn choice(text: &str) -> Result<Choice, &'static str> {
    const MEND: &str = "write auto, cpu, cuda, cuda:N, or a list such as cuda:0,1";
    let (kind, numbers) = match text.split_once(':').unwrap_or((text, "0")) {
        _ if text == "auto" => return Ok(Choice::Auto),
        ("cpu", numbers) => (DeviceKind::Cpu, numbers),
        ("cuda", numbers) => (DeviceKind::Cuda, numbers),
        _ => return Err(MEND),
    };
    let numbers = numbers.split(',').map(|number| number.trim().parse().map_err(|_| MEND));
    Ok(Choice::Numbered(kind, numbers.collect::<Result<_, _>>()?))
}

fn size(text: &str) -> Result<u64, &'static str> {
    parse_size::parse_size(text.trim()).map_err(|_| "write a size such as 8GiB or 500MB")
}

impl DeviceOptions {
    /// Opens the device and says which it is. Scratch files go beside the output by default: the
    /// system's temporary folder is often small, or is itself in memory.
    pub fn open(&self, output: Option<&Path>) -> Outcome<Device> {
        self.budgets()?;
        let open = |kind, number| {
            if kind == DeviceKind::Cuda { Device::cuda(number) } else { Ok(Device::cpu()) }
        };
        let device = match &self.device {
            Choice::Auto => Device::auto(),
            Choice::Numbered(kind, numbers) => Device::several(
                numbers.iter().map(|&number| open(*kind, number)).collect::<Result<Vec<_>, _>>()?,
            )?,
        };
        let reason =
            device.fallback_reason().map_or(String::new(), |reason| format!(", because {reason}"));
        note(format!("device: {device} ({}){reason}", device.description()));
        if let Some(folder) = self.scratch.as_ref().filter(|folder| !folder.is_dir()) {
            return Err(
                Error::file(folder, "this is not a folder; create it, or drop --scratch").into()
            );
        }
        let beside =
            output.and_then(|output| Some(std::path::absolute(output).ok()?.parent()?.into()));
        Ok(self.scratch.clone().or(beside).into_iter().fold(device, Device::scratch))
    }

    /// Compiles for a device within the budgets, and loads the plan.
    pub fn load(&self, device: &Device, graph: &Graph, files: Files) -> Outcome<LoadedPlan> {
        let loaded = self.within_budgets(device.target()?, files, |target, options| {
            device.prepare(graph, target, options)
        })?;
        self.inspect(loaded.plan())?;
        Ok(loaded)
    }

    /// Only compiles. A kind of device with a budget is a target already, so it need not be on this
    /// machine.
    pub fn plan(&self, graph: &Graph, files: Files) -> Outcome<Plan> {
        let target = match self.device {
            Choice::Numbered(kind, _) if !self.memory_budget.is_empty() => {
                Target::new(kind, 0).with_budgets(vec![u64::MAX; self.count()])
            }
            _ => self.open(None)?.target()?,
        };
        let plan =
            self.within_budgets(target, files, |target, options| compile(graph, target, options))?;
        self.inspect(&plan)?;
        Ok(plan)
    }

    fn count(&self) -> usize {
        if let Choice::Numbered(_, numbers) = &self.device { numbers.len() } else { 1 }
    }

    fn budgets(&self) -> Outcome<Vec<u64>> {
        let devices = self.count();
        match self.memory_budget[..] {
            [] => Ok(vec![u64::MAX; devices]),
            [each] => Ok(vec![each; devices]),
            ref own if own.len() == devices => Ok(own.into()),
            ref own => Err(Failure::Usage(format!(
                "--memory-budget has {} sizes, and --device names {devices}; give one size, or one \
                 for each device, with a point for any decimals",
                own.len()
            ))),
        }
    }

    fn within_budgets<T>(
        &self,
        free: Target,
        files: Files,
        make: impl FnOnce(&Target, &Options) -> sinograph::Result<T>,
    ) -> Outcome<T> {
        let host = self.host_budget.map(|total| HostBudget::new(total, free.kind(), files));
        let budgets = Vec::from_iter(
            free.budgets().iter().zip(self.budgets()?).map(|(&free, own)| own.min(free)),
        );
        let room = free.host_budget().min(host.map_or(u64::MAX, HostBudget::for_plan));
        let options =
            Options::default().streams(self.streams.into()).keep_stages(self.dump_to.is_some());
        let options =
            self.disable_pass.iter().fold(options, |options, name| options.disable_pass(name));
        make(&free.with_budgets(budgets).with_host_budget(room), &options).map_err(|error| {
            match host {
                _ if matches!(error, Error::MatrixTooLarge { .. }) => Failure::Failed(format!(
                    "{error}. It has a row for each voxel of a slice: see --bin, --shape and --algorithm cgls"
                )),
                Some(host) => host.explain(error),
                None => error.into(),
            }
        })
    }

    /// Passes on the plan's warnings, and dumps and checks it if that is wanted.
    fn inspect(&self, plan: &Plan) -> Outcome {
        warn(plan.warnings());
        self.dump_to.iter().try_for_each(|folder| plan.dump_to(folder))?;
        if self.check {
            plan.check()?;
            note("the checker accepts the plan");
        }
        Ok(())
    }
}
