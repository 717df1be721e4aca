//! The compiler: a list of passes from a graph to a plan.
//!
//! `simplify` and `hoist` rewrite the graph. `fuse` turns it into a draft of kernels and copies,
//! which the later passes lay out, order and place in memory.

mod buffers;
mod carries;
mod draft;
mod fuse;
mod hoist;
mod layout;
mod schedule;
mod simplify;
mod streams;

use crate::error::{Error, Result, require};
use crate::graph::{Graph, Program, verify};
use crate::plan::{Plan, Target};
use draft::Draft;

const OPTIONAL_PASSES: [&str; 5] = ["simplify", "hoist", "fuse", "schedule", "in-place"];

/// How to compile.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    disabled: Vec<String>,
}

impl Options {
    /// Switches off `simplify`, `hoist`, `fuse`, `schedule` or `in-place`. The plan gets slower or
    /// larger and computes the same.
    pub fn disable_pass(mut self, name: &str) -> Self {
        self.disabled.push(name.into());
        self
    }

    fn runs(&self, pass: &str) -> bool {
        debug_assert!(OPTIONAL_PASSES.contains(&pass));
        !self.disabled.iter().any(|name| name == pass)
    }
}

/// Compiles a graph for a target. Fails with the graph's first mistake, or if no plan fits.
pub fn compile(graph: &Graph, target: &Target, options: &Options) -> Result<Plan> {
    for name in &options.disabled {
        require!(
            OPTIONAL_PASSES.contains(&name.as_str()),
            "there is no optional pass {name:?}; there are {OPTIONAL_PASSES:?}"
        );
    }
    let program = graph.program()?;
    require!(
        !program.outputs.is_empty(),
        "the graph has no outputs; name one with `Graph::output`"
    );

    // Hoisted values stay in memory throughout their loop, so a plan without them may still fit.
    let mut needed = u64::MAX;
    for options in [options, &options.clone().disable_pass("hoist")] {
        let plan = run_passes(program.clone(), target, options);
        needed = needed.min(plan.peak_device_bytes());
        if needed <= target.memory_bytes() {
            return Ok(plan);
        }
    }
    Err(Error::Memory { needed, available: target.memory_bytes() })
}

fn run_passes(mut program: Program, target: &Target, options: &Options) -> Plan {
    let rewrite = |name: &str, pass: fn(&mut Program), program: &mut Program| {
        if options.runs(name) {
            pass(program);
            tracing::debug!("after {name}:\n{program}");
            debug_assert_eq!(verify(program), Ok(()), "after {name}");
        }
    };
    rewrite("simplify", simplify::run, &mut program);
    rewrite("hoist", hoist::run, &mut program);
    rewrite("simplify", simplify::run, &mut program);

    let verified = |name: &str, draft: Draft| {
        debug_assert_eq!(draft.verify(), Ok(()), "after {name}");
        draft
    };
    let mut draft = verified("fuse", fuse::run(&program, options.runs("fuse")));
    draft = verified("layout", layout::run(draft));
    if options.runs("schedule") {
        draft = verified("schedule", schedule::run(draft));
    }
    draft = verified("carries", carries::run(draft));
    let memory = buffers::run(&mut draft, options.runs("in-place"));

    let shape = |(name, value): &(String, _)| (name.clone(), program.nodes[*value].shape);
    Plan {
        target: target.clone(),
        body: streams::run(draft.body),
        arrays: memory.arrays,
        buffers: memory.buffers,
        arena_bytes: memory.arena_bytes,
        outputs: program.outputs.iter().map(shape).collect(),
        inputs: program.inputs,
        warnings: program.warnings,
    }
}
