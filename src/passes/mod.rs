//! The compiler: a list of passes from a graph to a plan.
//!
//! `simplify` and `hoist` rewrite the graph. `fuse` turns it into a draft of kernels and copies,
//! which the later passes lay out, order, spread over streams and place in memory.

mod carries;
mod coalesce;
mod draft;
mod fuse;
mod hoist;
mod layout;
mod options;
mod place;
mod schedule;
mod siblings;
mod simplify;
mod streams;

use std::fmt::Display;

pub use options::Options;

use crate::error::{Error, Result, require};
use crate::graph::{Graph, Program, verify};
use crate::plan::{Plan, Target};
use draft::Draft;

/// Compiles a graph for a target. Fails with the graph's first mistake, or if no plan fits.
///
/// To fit the target's memory it gives up streams first, and then hoisting.
pub fn compile(graph: &Graph, target: &Target, options: &Options) -> Result<Plan> {
    options.validate()?;
    let program = graph.program()?;
    require!(
        !program.outputs.is_empty(),
        "the graph has no outputs; name one with `Graph::output`"
    );

    let fits = |plan: &Plan| plan.peak_device_bytes() <= target.memory_bytes();
    let mut needed = u64::MAX;
    let frugal = options.runs("hoist").then(|| options.clone().disable_pass("hoist"));
    for options in [options].into_iter().chain(&frugal) {
        let mut compiler =
            Compiler { options, target, program: program.clone(), stages: Vec::new() };
        let draft = compiler.draft();
        let serial = compiler.plan(draft.clone(), 1);
        needed = needed.min(serial.peak_device_bytes());
        if fits(&serial) {
            let serial_bytes = serial.peak_device_bytes();
            let concurrent = (2..=options.streams)
                .rev()
                .map(|streams| compiler.plan(draft.clone(), streams))
                .find(fits);
            let plan = concurrent.filter(|plan| plan.streams() > 1).unwrap_or(serial);
            return Ok(Plan { serial_bytes, stages: compiler.stages, ..plan });
        }
    }
    Err(Error::Memory { needed, available: target.memory_bytes() })
}

struct Compiler<'a> {
    options: &'a Options,
    target: &'a Target,
    program: Program,
    stages: Vec<(&'static str, String)>,
}

impl Compiler<'_> {
    /// The passes that do not depend on the number of streams.
    fn draft(&mut self) -> Draft {
        record(&mut self.stages, self.options, "graph", &self.program);
        self.rewrite("simplify", simplify::run);
        self.rewrite("hoist", hoist::run);
        self.rewrite("simplify", simplify::run);

        let mut draft = fuse::run(&self.program, self.options.runs("fuse"));
        self.inspect("fuse", &draft);
        let passes = [
            ("siblings", siblings::run as fn(Draft) -> Draft),
            ("layout", layout::run),
            ("schedule", schedule::run),
            ("carries", carries::run),
        ];
        for (name, pass) in passes {
            if self.options.runs(name) {
                draft = pass(draft);
                self.inspect(name, &draft);
            }
        }
        draft
    }

    /// And those that do.
    fn plan(&self, mut draft: Draft, streams: usize) -> Plan {
        let arrays = coalesce::run(&mut draft, self.options.runs("in-place"), streams > 1);
        let (body, order) = streams::run(draft.body, &arrays, streams);
        let memory = place::run(&body, &arrays, &order);

        let Program { nodes, inputs, outputs, warnings, .. } = &self.program;
        let plan = Plan {
            target: self.target.clone(),
            body,
            arrays,
            buffers: memory.buffers,
            arena_bytes: memory.arena_bytes,
            live_bytes: memory.live_bytes,
            serial_bytes: memory.arena_bytes,
            stages: Vec::new(),
            inputs: inputs.clone(),
            outputs: outputs
                .iter()
                .map(|(name, value)| (name.clone(), nodes[*value].shape))
                .collect(),
            warnings: warnings.clone(),
        };
        if cfg!(debug_assertions) {
            plan.check().unwrap_or_else(|fault| panic!("{fault}\n{plan}"));
        }
        plan
    }

    fn rewrite(&mut self, name: &'static str, pass: fn(&mut Program)) {
        if self.options.runs(name) {
            pass(&mut self.program);
            debug_assert_eq!(verify(&self.program), Ok(()), "after {name}");
            record(&mut self.stages, self.options, name, &self.program);
        }
    }

    fn inspect(&mut self, name: &'static str, draft: &Draft) {
        debug_assert_eq!(draft.verify(), Ok(()), "after {name}");
        record(&mut self.stages, self.options, name, draft);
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
