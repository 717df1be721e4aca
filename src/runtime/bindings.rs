//! What a run is given: its arrays, and whoever watches it.

use std::fmt;
use std::ops::ControlFlow;
use std::time::Duration;

use super::host_io::bound;
use super::progress::Listener;
use crate::data::{Counts, Sink, Source, check_bindings};
use crate::error::{Error, Result};
use crate::gpu_array::GpuArray;
use crate::plan::Plan;
use crate::state::{Report, State};

type Reader<'a> = &'a dyn Fn(&Report) -> ControlFlow<()>;
type Keeper<'a> = &'a dyn Fn(&State) -> Result<()>;

/// A run's inputs and outputs, by their names in the graph, and its callbacks.
#[derive(Default)]
#[must_use]
pub struct Bindings<'a> {
    pub(super) sources: Vec<(&'a str, &'a dyn Source)>,
    /// The same sources again, for the inputs that are stored as `u16`.
    pub(crate) counts: Vec<(&'a str, &'a dyn Counts)>,
    pub(super) sinks: Vec<(&'a str, &'a mut dyn Sink)>,
    pub(super) workspace: Option<GpuArray>,
    pub(super) progress: Option<Listener<'a>>,
    pub(super) reports: Option<Reader<'a>>,
    pub(super) checkpoints: Option<(Duration, Keeper<'a>)>,
    /// With this, a state that cannot be copied or kept is passed here, and the run goes on.
    pub(crate) unsaved: Option<&'a dyn Fn(Error)>,
    pub(super) resume: Option<&'a State>,
    pub(super) seed: Option<u64>,
}

impl<'a> Bindings<'a> {
    /// No inputs or outputs yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads an input from `source`.
    pub fn input(mut self, name: &'a str, source: &'a dyn Source) -> Self {
        self.sources.push((name, source));
        self
    }

    /// Writes an output to `sink`.
    pub fn output(mut self, name: &'a str, sink: &'a mut dyn Sink) -> Self {
        self.sinks.push((name, sink));
        self
    }

    /// Lends the run its working memory, for a plan on a [borrowing](crate::Device::borrowing)
    /// device. It needs the plan's [`peak_device_bytes`](crate::Plan::peak_device_bytes) in one
    /// piece, aligned to 256 bytes.
    pub fn workspace(self, memory: GpuArray) -> Self {
        Self { workspace: Some(memory), ..self }
    }

    /// Is told the finished share of the run, from 0 to 1, as estimated from its sizes. `Break`
    /// cancels the run, which then fails with [`Error::Cancelled`](crate::Error::Cancelled).
    pub fn progress(self, tell: &'a (dyn Fn(f64) -> ControlFlow<()> + Sync)) -> Self {
        Self { progress: Some(tell), ..self }
    }

    /// Is told of each iteration of a solver, with what that [reports](crate::Iteration::report).
    /// `Break` cancels the run. A GPU is at work on the next iteration meanwhile.
    pub fn reports(self, tell: &'a dyn Fn(&Report) -> ControlFlow<()>) -> Self {
        Self { reports: Some(tell), ..self }
    }

    /// Is given a solver's state at these intervals, when the run is cancelled, and when the solver
    /// has used up its iterations. A cancelled run then finishes its iteration first, or runs to
    /// its end if the solver's condition has stopped it.
    pub fn checkpoints(self, every: Duration, keep: &'a dyn Fn(&State) -> Result<()>) -> Self {
        Self { checkpoints: Some((every, keep)), ..self }
    }

    /// Goes on from a saved state, to the bits of an unbroken run on the same device. A state from
    /// another solver, geometry, input or graph is refused. All that comes before the loop runs
    /// again.
    pub fn resume(self, state: &'a State) -> Self {
        Self { resume: Some(state), ..self }
    }

    /// For tests: takes the streams' steps in a random legal order, over memory full of NaN.
    /// The result must not change.
    #[doc(hidden)]
    pub fn shuffled(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    pub(super) fn check(&self, plan: &Plan) -> Result<()> {
        check_bindings(
            "input",
            &plan.inputs,
            self.sources.iter().map(|(name, source)| (*name, source.shape())),
        )?;
        check_bindings(
            "output",
            &plan.outputs,
            self.sinks.iter().map(|(name, sink)| (*name, sink.shape())),
        )
    }

    pub(super) fn source(&self, name: &str) -> &'a dyn Source {
        *bound(&self.sources, name)
    }
}

impl fmt::Debug for Bindings<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self
            .sources
            .iter()
            .map(|(name, _)| name)
            .chain(self.sinks.iter().map(|(name, _)| name));
        f.debug_list().entries(names).finish()
    }
}
