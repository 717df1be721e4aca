//! The compiler: a list of passes from a graph to a plan.
//!
//! `simplify` and `hoist` rewrite the graph. `fuse` turns it into a draft of kernels and copies,
//! which the later passes lay out, order, spread over streams and place in memory. If that does not
//! fit one device, `tile` cuts the draft's kernels into loops over tiles, and `residency` decides
//! where the whole arrays stay.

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
mod place;
mod residency;
mod schedule;
mod siblings;
mod simplify;
mod streams;
mod tile;
mod transpose;

use std::fmt::Display;

pub use options::Options;

use crate::error::{Error, Result, require};
use crate::graph::{Graph, Node, Program, verify};
use crate::plan::{DeviceKind, Layout, Plan, Target};
use assemble::Assembler;
use draft::Draft;

type Pass = fn(Draft) -> Draft;

const MOST_DEVICES: usize = 64;

/// Compiles a graph for a target. Fails with the graph's first mistake, or if no plan fits.
///
/// To fit one device's memory it gives up streams first, then hoisting, and then works in tiles.
/// On several devices it always does.
pub fn compile(graph: &Graph, target: &Target, options: &Options) -> Result<Plan> {
    let compiler = Compiler::new(graph, target, options)?;
    let resident = match options.distribution(target.budgets().len()) {
        None => compiler.resident(),
        Some(_) => Err(u64::MAX),
    };
    let mut plan = resident.or_else(|least| compiler.tiled(least))?;
    conveyor::run(&mut plan);
    let (needed, available) = (plan.peak_host_bytes(), target.host_budget());
    if needed > available {
        let step = "reading and writing".into();
        return Err(Error::Budget { step, needed, available, host: true });
    }
    Ok(plan)
}

/// Compiles to tiles even if the arrays would fit.
pub(crate) fn compile_tiled(graph: &Graph, target: &Target, options: &Options) -> Result<Plan> {
    Compiler::new(graph, target, options)?.tiled(u64::MAX)
}

#[derive(Clone)]
struct Compiler<'a> {
    options: Options,
    target: &'a Target,
    program: Program,
    stages: Vec<(&'static str, String)>,
}

impl<'a> Compiler<'a> {
    fn new(graph: &Graph, target: &'a Target, options: &Options) -> Result<Self> {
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
        Ok(Self { options: options.clone(), target, program, stages: Vec::new() })
    }

    /// Each device's budget. CPUs share the host's too, but for the conveyor's least pages.
    fn budgets(&self) -> Vec<u64> {
        let (budgets, is_cpu) = (self.target.budgets(), self.target.kind() == DeviceKind::Cpu);
        let room = self.target.host_budget().saturating_sub(self.least_pages());
        let share = if is_cpu { room / budgets.len() as u64 } else { u64::MAX };
        budgets.iter().map(|&budget| budget.min(share)).collect()
    }

    /// A plane of the largest array in each direction.
    fn least_pages(&self) -> u64 {
        let plane = |node: &Node| node.shape[1] * node.shape[2] * node.op.element().bytes();
        2 * self.program.nodes.values().map(plane).max().unwrap_or(0).next_multiple_of(8) as u64
    }

    /// A plan that keeps every array on the device, or the least memory that one would take.
    fn resident(&self) -> Result<Plan, u64> {
        let (options, budget, mut least) = (&self.options, self.budgets()[0], u64::MAX);
        let fits = |plan: &Plan| plan.peak_device_bytes() <= budget;
        let frugal = options.runs("hoist").then(|| options.clone().disable_pass("hoist"));
        for options in [options.clone()].into_iter().chain(frugal) {
            let (streams, mut compiler) = (options.streams, Self { options, ..self.clone() });
            let draft = compiler.draft(&[
                ("siblings", siblings::run),
                ("layout", layout::run),
                ("schedule", schedule::run),
                ("carries", carries::run),
            ]);
            let serial = compiler.whole(draft.clone(), 1);
            let serial_bytes = serial.peak_device_bytes();
            least = least.min(serial_bytes);
            if fits(&serial) {
                let concurrent = (2..=streams)
                    .rev()
                    .map(|streams| compiler.whole(draft.clone(), streams))
                    .find(fits);
                let plan = concurrent.filter(|plan| plan.streams() > 1).unwrap_or(serial);
                let stream_cost = plan.peak_device_bytes().saturating_sub(serial_bytes);
                return Ok(Plan { stream_cost, stages: compiler.stages, ..plan });
            }
        }
        Err(least)
    }

    /// A plan in tiles. `least` is what the other kind would take.
    fn tiled(mut self, least: u64) -> Result<Plan> {
        if self.options.distribution(self.target.budgets().len()).is_some() {
            transpose::run(&mut self.program);
        }
        let draft = self.draft(&[
            ("siblings", siblings::run),
            ("schedule", schedule::run),
            ("adjoin", adjoin::run),
            ("carries", carries::run),
        ]);
        let budgets = self.budgets();
        let tiled = tile::run(draft, &budgets, &self.options, self.empty_plan());
        let assembler = tiled.map_err(|tile::TooLarge { step, device, needed, matrix }| {
            let step = if budgets.len() > 1 { format!("{step} on device {device}") } else { step };
            let (needed, own) = (needed.min(least), self.target.budgets()[device]);
            match matrix {
                Some(matrix @ Layout { shape: [columns, rows, _], .. }) => {
                    let (bytes, available) = (matrix.bytes(), budgets[device]);
                    Error::MatrixTooLarge { step, rows, columns, bytes, needed, available }
                }
                None if needed > own => Error::Budget { step, needed, available: own, host: false },
                None => Error::Budget {
                    step,
                    needed: needed * budgets.len() as u64 + self.least_pages(),
                    available: self.target.host_budget(),
                    host: true,
                },
            }
        })?;
        self.finish(assembler)
    }

    /// Places the whole arrays of a plan that works in tiles.
    fn finish(self, Assembler { mut plan, reserved, .. }: Assembler) -> Result<Plan> {
        let budgets = self.budgets();
        residency::run(&mut plan, reserved, &budgets, &self.options);
        // Plans in tiles run for long, so the checker's time is well spent.
        plan.check()?;
        if plan.arenas.iter().zip(&budgets).any(|(arena, budget)| arena > budget) {
            return Err(Error::Plan("its tiles pass a budget".into()));
        }
        Ok(Plan { stages: self.stages, ..plan })
    }

    /// Kernels over whole arrays. Nothing here depends on the number of streams.
    fn draft(&mut self, passes: &[(&'static str, Pass)]) -> Draft {
        record(&mut self.stages, &self.options, "graph", &self.program);
        self.rewrite("simplify", simplify::run);
        self.rewrite("hoist", hoist::run);
        self.rewrite("simplify", simplify::run);

        let mut draft = fuse::run(&self.program, self.options.runs("fuse"), self.target.kind());
        self.inspect("fuse", &draft);
        for &(name, pass) in passes {
            if self.options.runs(name) {
                draft = pass(draft);
                self.inspect(name, &draft);
            }
        }
        draft
    }

    /// A draft with all its arrays in one arena.
    fn whole(&self, Draft { body, layouts }: Draft, streams: usize) -> Plan {
        let mut assembler = Assembler::new(self.empty_plan(), assemble::counters(&body));
        let lowered = backend::lower(body, &layouts, self.options.runs("in-place"), streams);
        let plan = Plan { body: assembler.add(vec![(0, lowered)]), ..assembler.plan };
        if cfg!(debug_assertions) {
            plan.check().unwrap_or_else(|fault| panic!("{fault}\n{plan}"));
        }
        plan
    }

    fn empty_plan(&self) -> Plan {
        let Program { nodes, inputs, outputs, warnings, .. } = &self.program;
        let (body, arrays, buffers, constants, arenas, stages) = Default::default();
        Plan {
            target: self.target.clone(),
            body,
            arrays,
            buffers,
            constants,
            arenas,
            host_arena: 0,
            scratch: 0,
            pages: Default::default(),
            stream_cost: 0,
            can_overlap: false,
            stages,
            inputs: inputs.clone(),
            outputs: outputs
                .iter()
                .map(|(name, value)| (name.clone(), nodes[*value].shape))
                .collect(),
            warnings: warnings.clone(),
        }
    }

    fn rewrite(&mut self, name: &'static str, pass: fn(&mut Program)) {
        if self.options.runs(name) {
            pass(&mut self.program);
            debug_assert_eq!(verify(&self.program), Ok(()), "after {name}");
            record(&mut self.stages, &self.options, name, &self.program);
        }
    }

    fn inspect(&mut self, name: &'static str, draft: &Draft) {
        debug_assert_eq!(draft.verify(), Ok(()), "after {name}");
        record(&mut self.stages, &self.options, name, draft);
    }
}

fn record(
    stages: &mut Vec<(&'static str, String)>,
    options: &Options,
    name: &'static str,
    state: &dyn Display,
) {
    if options.keep_stages {
        stages.push((name, state.to_string()));
    }
}
