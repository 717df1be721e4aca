//! The options that choose a device and say how to compile for it.

use std::fmt;
use std::path::{Path, PathBuf};

use super::checkpoints::{CHECKPOINT, RESUME};
use super::host::{Buffers, HostBudget};
use super::{Context, Purpose, Recipe};
use crate::error::{Error, Result};
use crate::io::staged::folder_for;
use crate::settings::{Declared, Given, Role, Setting, declare, values};
use crate::{Device, DeviceKind, Graph, LoadedPlan, Options, Plan, Ranks, Target, compile};

/// None for `auto`, or else a kind and the devices' numbers.
type Choice = Option<(DeviceKind, Vec<usize>)>;

pub(super) const DEVICE: Setting<Choice> = Setting::new(
    "device",
    "DEVICE",
    "auto, cpu, cuda, cuda:N, or several such as cuda:0,1",
    choice,
)
.default("auto");
const STREAMS: Setting<usize> =
    Setting::new("streams", "N", "Run independent steps on up to this many streams", |text| {
        values::count(text)
            .ok()
            .filter(|&count| count <= 32)
            .ok_or("write a whole number from 1 to 32")
    })
    .default("1");
const MEMORY_BUDGET: Setting<u64> = Setting::new(
    "memory_budget",
    "SIZE",
    "The most memory to use on each device, such as 8GiB or 8GiB,4GiB; by default nearly all that is free",
    values::size,
).list();
const HOST_BUDGET: Setting<u64> = Setting::new(
    "host_budget",
    "SIZE",
    "The most host memory to use, by default nearly all that is free; the rest goes to a scratch file",
    values::size,
);
const SCRATCH: Setting<PathBuf> =
    Setting::path("scratch", "DIR", "The folder for that file; by default the output's");
const DISABLE_PASS: Setting<&str> = Setting::choice(
    "disable_pass",
    "Switch off passes of the compiler",
    Options::OPTIONAL_PASSES,
    |name| name,
)
.list();
pub(super) const DUMP_TO: Setting<PathBuf> = Setting::path(
    "dump_to",
    "DIR",
    "Write the graph after each pass, the plan and the generated CUDA into this folder",
);
const CHECK: Setting<bool> =
    Setting::flag("check", "Prove the plan right with the independent checker").role(Role::Run);

pub(super) const MPI: Setting<bool> = Setting::flag(
    "mpi",
    "Share the job among the ranks of mpirun or srun, each with the GPU of its local rank",
)
.role(Role::Run);

pub(super) fn options() -> Vec<Declared> {
    declare![DEVICE, STREAMS, MEMORY_BUDGET, HOST_BUDGET, SCRATCH, DISABLE_PASS, DUMP_TO, CHECK]
}

fn choice(text: &str) -> Result<Choice, &'static str> {
    const REMEDY: &str = "write auto, cpu, cuda, cuda:N, or a list such as cuda:0,1";
    let (kind, numbers) = match text.split_once(':').unwrap_or((text, "0")) {
        _ if text == "auto" => return Ok(None),
        ("cpu", numbers) => (DeviceKind::Cpu, numbers),
        ("cuda", numbers) => (DeviceKind::Cuda, numbers),
        _ => return Err(REMEDY),
    };
    let numbers = numbers.split(',').map(|number| number.trim().parse().map_err(|_| REMEDY));
    Ok(Some((kind, numbers.collect::<Result<_, _>>()?)))
}

/// The device that a [`Recipe`] chooses, with its budgets and the compiler's options, for graphs of
/// your own. It prints as the device, its model, and why the CPU was taken if a GPU was sought.
#[derive(Clone, Debug)]
pub struct Machine {
    device: Device,
    given: Given,
}

impl Machine {
    /// Opens the device. The recipe may have only the options of [`Purpose::Machine`].
    pub fn open(recipe: &Recipe) -> Result<Self> {
        recipe.check(Purpose::Machine)?;
        Self::new(&recipe.given, &Ranks::default(), None)
    }

    /// The device.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The same machine with a [borrowing](Device::borrowing) device.
    pub fn borrowing(self, available: u64) -> Result<Self> {
        Ok(Self { device: self.device.borrowing(available)?, ..self })
    }

    /// Compiles a graph within the budgets.
    pub fn compile(&self, graph: &Graph) -> Result<Plan> {
        compile_within(&self.given, graph, self.device.target()?, Buffers::default(), true)
    }

    /// Compiles a graph for the device that a recipe chooses. If it has a `memory_budget` too, that
    /// device need not be on this machine.
    pub fn plan(recipe: &Recipe, graph: &Graph) -> Result<Plan> {
        recipe.check(Purpose::Machine)?;
        match described(&recipe.given) {
            Some(target) => compile_within(&recipe.given, graph, target, Buffers::default(), true),
            None => Self::open(recipe)?.compile(graph),
        }
    }

    /// Compiles a graph within the budgets, and loads the plan.
    pub fn load(&self, graph: &Graph) -> Result<LoadedPlan> {
        self.load_beside(graph, Buffers::default(), true)
    }

    /// Opens a job's device, and says which it is.
    pub(super) fn for_job(context: &Context<'_>, output: Option<&Path>) -> Result<Self> {
        Ok(Self::new(&context.recipe.given, &context.ranks, output)?.announced(context))
    }

    pub(super) fn announced(self, context: &Context<'_>) -> Self {
        context.events.note(&format!("device: {self}"));
        self
    }

    /// Loads a job's graph, and passes on the plan's warnings.
    pub(super) fn load_for(
        &self,
        context: &Context<'_>,
        graph: &Graph,
        buffers: Buffers,
    ) -> Result<LoadedPlan> {
        self.load_beside(graph, buffers, saves(&self.given))
            .inspect(|loaded| announce(context, loaded.plan()))
    }

    /// Scratch files go on the output's disk by default: the system's temporary folder is often
    /// small, or is itself in memory.
    pub(super) fn new(given: &Given, ranks: &Ranks, output: Option<&Path>) -> Result<Self> {
        let named = given.get(&DEVICE).map_or(1, |(_, numbers)| numbers.len());
        budgets(given, if given.has(&MPI) { ranks.size() } else { named })?;
        let device = match given.get(&DEVICE) {
            _ if given.has(&MPI) => device_of_rank(given, ranks)?,
            None => Device::auto(),
            Some((DeviceKind::Cpu, numbers)) => {
                Device::several(numbers.iter().map(|_| Device::cpu()))?
            }
            Some((DeviceKind::Cuda, numbers)) => {
                Device::several(numbers.into_iter().map(Device::cuda).collect::<Result<Vec<_>>>()?)?
            }
        };
        let scratch = given.optional(&SCRATCH);
        if let Some(folder) = scratch.as_ref().filter(|folder| !folder.is_dir()) {
            return Err(Error::file(
                folder,
                "this is not a folder; create it, or drop the option `scratch`",
            ));
        }
        let scratch = scratch.or(output.map(|output| folder_for(output).into()));
        let mut given = given.clone();
        if !ranks.is_first() {
            given.0.remove(DUMP_TO.about.name);
        }
        Ok(Self { device: scratch.into_iter().fold(device, Device::scratch), given })
    }

    fn load_beside(&self, graph: &Graph, buffers: Buffers, saves: bool) -> Result<LoadedPlan> {
        let prepare =
            |target: &Target, options: &Options| self.device.prepare(graph, target, options);
        let loaded = within_budgets(&self.given, self.device.target()?, buffers, saves, prepare)?;
        inspect(&self.given, loaded.plan())?;
        Ok(loaded)
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.device, self.device.description())?;
        self.device.fallback_reason().iter().try_for_each(|reason| write!(f, ", because {reason}"))
    }
}

/// The ranks of one machine take its GPUs in turn, or those that the option lists.
fn device_of_rank(given: &Given, ranks: &Ranks) -> Result<Device> {
    let (local, is_listed) =
        (ranks.local_rank(), given.0.get(DEVICE.about.name).is_some_and(|text| text.contains(':')));
    let any = || Device::cuda(local % Device::cuda_count()?.max(1));
    let device = match given.get(&DEVICE) {
        None => Device::or_cpu(any()),
        Some((DeviceKind::Cpu, _)) => Device::cpu(),
        Some((DeviceKind::Cuda, numbers)) if is_listed => {
            Device::cuda(numbers[local % numbers.len()])?
        }
        Some((DeviceKind::Cuda, _)) => any()?,
    };
    device.among(ranks)
}

/// A kind of device with a budget is a target already, so it need not be on this machine.
fn described(given: &Given) -> Option<Target> {
    let (kind, numbers) = given.get(&DEVICE).filter(|_| given.has(&MEMORY_BUDGET))?;
    Some(Target::new(kind, 0).with_budgets(vec![u64::MAX; numbers.len()]))
}

/// Only compiles.
pub(super) fn plan(context: &Context<'_>, graph: &Graph, buffers: Buffers) -> Result<Plan> {
    let given = &context.recipe.given;
    let target = match described(given) {
        Some(target) if given.has(&MPI) => {
            target.with_budgets(vec![u64::MAX; context.ranks.size()]).on_ranks()
        }
        Some(target) => target,
        None => Machine::for_job(context, None)?.device.target()?,
    };
    compile_within(given, graph, target, buffers, saves(given))
        .inspect(|plan| announce(context, plan))
}

fn compile_within(
    given: &Given,
    graph: &Graph,
    free: Target,
    buffers: Buffers,
    saves: bool,
) -> Result<Plan> {
    let plan = within_budgets(given, free, buffers, saves, |target, options| {
        compile(graph, target, options)
    })?;
    inspect(given, &plan).map(|()| plan)
}

/// Whether a job needs its solver's whole state between iterations.
fn saves(given: &Given) -> bool {
    given.has(&CHECKPOINT) || given.has(&RESUME)
}

fn budgets(given: &Given, devices: usize) -> Result<Vec<u64>> {
    let chooser = if given.has(&MPI) { "the ranks are" } else { "the option `device` names" };
    match given.all(&MEMORY_BUDGET)[..] {
        [] => Ok(vec![u64::MAX; devices]),
        [each] => Ok(vec![each; devices]),
        ref own if own.len() == devices => Ok(own.into()),
        ref own => Err(Error::Usage(format!(
            "the option `memory_budget` has {} sizes, and {chooser} {devices}; give one size, or \
             one for each device, with a point for any decimals",
            own.len()
        ))),
    }
}

/// Calls `make` with the recipe's budgets, or what is `free` where that is less.
fn within_budgets<T>(
    given: &Given,
    free: Target,
    buffers: Buffers,
    saves: bool,
    make: impl FnOnce(&Target, &Options) -> Result<T>,
) -> Result<T> {
    let host =
        given.optional(&HOST_BUDGET).map(|total| HostBudget::new(total, free.kind(), buffers));
    let budgets = Vec::from_iter(
        free.budgets()
            .iter()
            .zip(budgets(given, free.budgets().len())?)
            .map(|(&free, own)| own.min(free)),
    );
    let room = free
        .host_budget()
        .saturating_sub(buffers.results)
        .min(host.map_or(u64::MAX, HostBudget::for_plan));
    let options = Options::default()
        .checkpoints(saves)
        .streams(given.get(&STREAMS))
        .keep_stages(given.has(&DUMP_TO));
    let options = given.all(&DISABLE_PASS).into_iter().fold(options, Options::disable_pass);
    make(&free.with_budgets(budgets).with_host_budget(room), &options).map_err(|error| match host {
        _ if matches!(error, Error::MatrixTooLarge { .. }) => {
            let advice = "see the option `bin`, the option `shape` and the option `algorithm=cgls`";
            let message = format!("{error}. It has a row for each voxel of a slice: {advice}");
            error.explained(message)
        }
        Some(host) => host.explain(error),
        None => error,
    })
}

/// Dumps and checks a plan, if that is wanted.
fn inspect(given: &Given, plan: &Plan) -> Result<()> {
    given.optional(&DUMP_TO).iter().try_for_each(|folder| plan.dump_to(folder))?;
    if given.has(&CHECK) { plan.check() } else { Ok(()) }
}

fn announce(context: &Context<'_>, plan: &Plan) {
    context.events.warn_all(plan.warnings());
    if context.recipe.given.has(&CHECK) {
        context.events.note("the checker accepts the plan");
    }
}
