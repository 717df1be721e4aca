//! The compiler: a list of passes from a graph to a plan.
//!
//! `simplify` and `hoist` rewrite the graph, and `fuse` turns it into a draft of kernels and
//! copies. If the draft is too large for a device, `slab` puts all of it in a loop over slabs of
//! the output. Where something ties the slabs together, `shard` gives one to each of several devices
//! for good. If that does not fit either, `tile` cuts each kernel into loops over tiles, and
//! `residency` decides where the whole arrays stay. One `backend` gives the steps of any of these
//! their buffers, streams and offsets.

mod adjoin;
mod allocator;
mod assemble;
mod backend;
mod carries;
mod coalesce;
mod conveyor;
mod draft;
mod fuse;
mod hoist;
mod layout;
mod moves;
mod options;
mod origins;
mod place;
mod recompute;
mod residency;
mod rotate;
mod schedule;
mod separate;
mod several;
mod shard;
mod siblings;
mod simplify;
mod slab;
mod stages;
mod streams;
mod tile;
mod transpose;
mod views;

pub use options::Options;

use crate::data::elements;
use crate::error::{Error, Result, require};
use crate::graph::{Graph, Node, Program};
use crate::plan::{DeviceKind, Kernel, Layout, Plan, Target, Tie, total};
use assemble::Assembler;
use draft::Draft;
use rotate::Rotation;
use slab::{Overlap, Untied};
use stages::{Pass, Stages};

const MOST_DEVICES: usize = 64;

/// For arrays that all fit.
const RESIDENT: [Pass; 5] = [
    ("siblings", siblings::run),
    ("rotate", rotate::run),
    ("layout", layout::run),
    ("schedule", schedule::run),
    ("carries", carries::run),
];

const TILED: [Pass; 4] = [
    ("siblings", siblings::run),
    ("schedule", schedule::run),
    ("adjoin", adjoin::run),
    ("carries", carries::run),
];

/// A graph that fits may still go slab by slab, so that its files are read and written while the
/// device works. With fewer elements in and out than this, they take too little time for that.
const LARGE_FILES: usize = 1 << 29;

/// Slabs that overlap so much that they take this many times the work give way to tiles.
const MOST_REPEATED_WORK: f64 = 3.0;

/// Compiles a graph for a target. Fails with the graph's first mistake, or if no plan fits.
///
/// To fit one device's memory it gives up streams first, then rotating and hoisting, then saving
/// every trip's values for a gradient, and then works slab by slab or in tiles. It also goes slab by
/// slab for a scan's large files, if that saves time. Several devices take slabs in turn, or else
/// keep one each, or else work in tiles.
pub fn compile(graph: &Graph, target: &Target, options: &Options) -> Result<Plan> {
    let compiler = Compiler::new(graph, target, options)?;
    let has_files = compiler.program.has_files();
    let mut plan = compiler.plan()?;
    plan.shares.iter_mut().try_for_each(|share| complete(share, has_files))?;
    complete(&mut plan, has_files).map(|()| plan)
}

fn complete(plan: &mut Plan, has_files: bool) -> Result<()> {
    conveyor::run(plan, has_files);
    origins::run(plan);
    let (needed, available) = (plan.peak_host_bytes(), plan.target.host_budget());
    if needed > available {
        let step = "reading and writing".into();
        return Err(Error::Budget { step, needed, available, host: true });
    }
    plan.warnings.extend(plan.hopeless());
    Ok(())
}

struct Compiler<'a> {
    options: &'a Options,
    target: &'a Target,
    program: Program,
    /// Each device's. CPUs share the host's too, but for the conveyor's least pages.
    budgets: Vec<u64>,
    /// The least budget of the plans so far that did not fit.
    least: u64,
}

impl<'a> Compiler<'a> {
    fn new(graph: &Graph, target: &'a Target, options: &'a Options) -> Result<Self> {
        options.validate()?;
        let (program, devices) = (graph.program()?, target.budgets().len());
        require!(
            !program.outputs.is_empty(),
            "the graph has no outputs; name one with `Graph::output`"
        );
        require!(
            (1..=MOST_DEVICES).contains(&devices),
            "a plan can have 1 to {MOST_DEVICES} devices, not {devices}"
        );
        let sharers = if target.has_ranks { 1 } else { devices as u64 };
        let share = match target.kind() {
            DeviceKind::Cpu => target.host_budget().saturating_sub(least_pages(&program)) / sharers,
            DeviceKind::Cuda => u64::MAX,
        };
        let budgets = target.budgets().iter().map(|&budget| budget.min(share)).collect();
        Ok(Self { options, target, program, budgets, least: u64::MAX })
    }

    /// Which kind of plan is taken depends only on the graph and on the devices' budgets, so that
    /// nothing else changes the result's bits.
    fn plan(mut self) -> Result<Plan> {
        let (mut whole, mut resident) = self.resident();
        if resident.is_none()
            && self.options.runs("recompute")
            && let Some(program) = recompute::run(self.program.clone())
        {
            self.program = program;
            (whole, resident) = self.resident();
        }
        let Plan { inputs, outputs, .. } = &whole;
        let files: usize = inputs.iter().chain(outputs).map(|&(_, shape)| elements(shape)).sum();
        let resident = match resident {
            Some(plan) if files < LARGE_FILES || !self.program.has_files() => return Ok(plan),
            other => other,
        };
        let (slabs, tie) = match self.slabs() {
            Ok(slabs) => (slabs, None),
            Err(tie) => (None, Some(tie)),
        };
        let work = |plan: &Plan| total(&plan.body, Kernel::work);
        match (resident, slabs) {
            (Some(_), Some((seconds, slabs))) if seconds < whole.usual_seconds() => {
                self.finish(slabs)
            }
            (Some(resident), _) => Ok(resident),
            (None, Some((_, slabs))) if work(&slabs.plan) > MOST_REPEATED_WORK * work(&whole) => {
                self.tied(Some(Tie::Neighbours)).or_else(|_| self.finish(slabs))
            }
            (None, Some((_, slabs))) => self.finish(slabs),
            (None, None) => self.tied(tie),
        }
    }

    /// The options as they are, and then without the passes that spend memory on speed.
    fn tries(&self) -> impl Iterator<Item = Stages> + use<> {
        let mut tries = vec![self.options.clone()];
        for pass in ["rotate", "hoist"].into_iter().filter(|pass| self.options.runs(pass)) {
            tries.push(tries[tries.len() - 1].clone().disable_pass(pass));
        }
        tries.into_iter().map(Stages::new)
    }

    /// The plan for one stream that keeps every array on one device, and a plan of that kind that
    /// fits, if any does.
    fn resident(&mut self) -> (Plan, Option<Plan>) {
        let (options, budget) = (self.options, self.budgets[0]);
        let is_allowed = options.distribution(self.budgets.len()).is_none();
        let mut first = None;
        for mut stages in self.tries().take(if is_allowed { usize::MAX } else { 1 }) {
            let draft = self.draft(self.program.clone(), &RESIDENT, &mut stages);
            let serial = self.whole(draft.clone(), 1);
            let serial_bytes = serial.peak_device_bytes();
            if is_allowed && serial_bytes <= budget {
                let whole = |streams| self.whole(draft.clone(), streams);
                let fits = |plan: &Plan| plan.peak_device_bytes() <= budget;
                let concurrent = (2..=options.streams).rev().map(whole).find(fits);
                let plan =
                    concurrent.filter(|plan| plan.streams() > 1).unwrap_or_else(|| serial.clone());
                let stream_cost = plan.peak_device_bytes().saturating_sub(serial_bytes);
                return (serial, Some(Plan { stream_cost, stages: stages.kept, ..plan }));
            } else if is_allowed {
                self.least = self.least.min(serial_bytes);
            }
            first.get_or_insert(serial);
        }
        (first.expect("there was a try"), None)
    }

    /// Of the thicknesses that fit, the plan with the fastest, and its usual time on one stream.
    fn slabs(&mut self) -> Result<Option<(f64, Assembler)>, Tie> {
        /// Thinner slabs are tried until this many in a row are no faster.
        const PATIENCE: usize = 5;
        if !self.options.runs("slab") {
            return Ok(None);
        }
        let mut stages = Stages::new(self.options.clone());
        let program = rewritten(self.program.clone(), &mut stages);
        let untied = Untied::new(program, self.options.checkpoints)?;
        let (empty, budget) = (self.empty_plan(), *self.budgets.iter().min().expect("checked"));
        let plan = |thickness, overlap| {
            let mut stages = stages.clone();
            let mut slabs = untied.plan(thickness, overlap, empty.clone(), &mut stages)?;
            slabs.plan.stages = stages.kept;
            Some(slabs)
        };
        let (mut best, mut misses) = (None::<(f64, usize, Assembler)>, 0);
        for thickness in untied.thicknesses(self.budgets.len()) {
            let slabs = plan(thickness, Overlap::NONE).ok_or(Tie::Neighbours)?;
            let (bytes, seconds) = (slabs.plan.peak_device_bytes(), slabs.plan.usual_seconds());
            if bytes > budget {
                self.least = self.least.min(bytes);
            } else if best.as_ref().is_none_or(|(least, ..)| seconds < *least) {
                (best, misses) = (Some((seconds, thickness, slabs)), 0);
            } else if misses == PATIENCE {
                break;
            } else {
                misses += 1;
            }
        }
        let (seconds, thickness, mut serial) = best.ok_or(Tie::Memory)?;
        let streams = self.options.streams;
        let overlaps =
            [true, false].map(|second_buffer| Overlap { streams: streams.max(2), second_buffer });
        // A solver stays on one stream, with or without the buffer, so it gets no second try.
        let overlapped = (overlaps.into_iter().filter_map(|overlap| plan(thickness, overlap)))
            .take_while(|slabs| slabs.plan.streams() > 1)
            .find(|slabs| slabs.plan.peak_device_bytes() <= budget);
        serial.plan.can_overlap = overlapped.is_some();
        let serial_bytes = serial.plan.peak_device_bytes();
        let mut slabs = overlapped.filter(|_| streams > 1).unwrap_or(serial);
        slabs.plan.stream_cost = slabs.plan.peak_device_bytes().saturating_sub(serial_bytes);
        Ok(Some((seconds, slabs)))
    }

    fn tiled(&self, tie: Option<Tie>) -> Result<Plan> {
        let (mut program, mut stages) = (self.program.clone(), Stages::new(self.options.clone()));
        if self.options.distribution(self.budgets.len()).is_some() {
            transpose::run(&mut program);
        }
        let draft = self.draft(program, &TILED, &mut stages);
        let empty = Plan { tie, stages: stages.kept, ..self.empty_plan() };
        let tiles = tile::run(draft, &self.budgets, self.options, empty);
        self.finish(tiles.map_err(|fault| self.refusal(fault))?)
    }

    fn refusal(&self, tile::TooLarge { step, device, needed, matrix }: tile::TooLarge) -> Error {
        let devices = self.budgets.len() as u64;
        let step = if devices > 1 { format!("{step} on device {device}") } else { step };
        let (needed, own) = (needed.min(self.least), self.target.budgets()[device]);
        match matrix {
            Some(matrix @ Layout { shape: [columns, rows, _], .. }) => {
                let (bytes, available) = (matrix.bytes(), self.budgets[device]);
                Error::MatrixTooLarge { step, rows, columns, bytes, needed, available }
            }
            None if needed > own => Error::Budget { step, needed, available: own, host: false },
            None => Error::Budget {
                step,
                needed: needed * devices + least_pages(&self.program),
                available: self.target.host_budget(),
                host: true,
            },
        }
    }

    /// Places the whole arrays of a plan in slabs or tiles.
    fn finish(&self, Assembler { mut plan, reserved, .. }: Assembler) -> Result<Plan> {
        residency::run(&mut plan, reserved, &self.budgets, self.options);
        views::run(&mut plan);
        // Such plans run for long, so the checker's time is well spent.
        plan.check()?;
        if plan.arenas.iter().zip(&self.budgets).any(|(arena, budget)| arena > budget) {
            return Err(Error::Plan("its tiles pass a budget".into()));
        }
        Ok(plan)
    }

    /// Kernels over whole arrays. Nothing here depends on the number of streams.
    fn draft(&self, program: Program, passes: &[Pass], stages: &mut Stages) -> Draft {
        let (program, merge) = (rewritten(program, stages), stages.options.runs("fuse"));
        let draft = fuse::run(&program, merge, self.target.kind(), Default::default());
        stages.show("fuse", &draft);
        stages.run(Draft { rotation: Some(self.rotation()), ..draft }, passes)
    }

    fn rotation(&self) -> Rotation {
        Rotation {
            least_voxels: self.options.rotate_from,
            shared_bytes: self.target.most_shared_bytes,
        }
    }

    /// A draft with all its arrays in one arena.
    fn whole(&self, Draft { body, layouts, .. }: Draft, streams: usize) -> Plan {
        let mut assembler = Assembler::new(self.empty_plan(), assemble::counters(&body));
        let lowered = backend::lower(body, &layouts, self.options.runs("in-place"), streams);
        let plan = Plan { body: assembler.add(vec![(0, lowered)]), ..assembler.plan };
        if cfg!(debug_assertions) {
            plan.check().unwrap_or_else(|fault| panic!("{fault}\n{plan}"));
        }
        plan
    }

    fn empty_plan(&self) -> Plan {
        let Program { nodes, inputs, outputs, warnings, labels, .. } = &self.program;
        let outputs = outputs.iter().map(|(name, value)| (name.clone(), nodes[*value].shape));
        let plan = Plan::empty(self.target.clone(), inputs.clone(), outputs.collect());
        Plan { warnings: warnings.clone(), labels: labels.clone(), ..plan }
    }
}

fn rewritten(mut program: Program, stages: &mut Stages) -> Program {
    stages.keep("graph", &program);
    if !stages.options.runs("separate") {
        separate::run_for_fourier(&mut program);
    }
    stages.rewrite(&mut program, "separate", separate::run);
    stages.rewrite(&mut program, "simplify", simplify::run);
    stages.rewrite(&mut program, "hoist", hoist::run);
    stages.rewrite(&mut program, "simplify", simplify::run);
    program
}

/// The bytes of a plane of the largest array in each direction.
fn least_pages(program: &Program) -> u64 {
    let plane = |node: &Node| node.shape[1] * node.shape[2] * node.op.element().bytes();
    2 * program.nodes.values().map(plane).max().unwrap_or(0).next_multiple_of(8) as u64
}
