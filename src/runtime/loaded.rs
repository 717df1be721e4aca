//! A plan on its device, and what a run of it takes and gives.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use ndarray::Array3;

use super::walk::walk;
use super::{Backend, Profile, Span};
use crate::data::{Sink, Source, check_bindings};
use crate::error::Result;
use crate::plan::Plan;

/// A plan with its memory allocated and its kernels compiled. It can run any number of times.
pub struct LoadedPlan {
    pub(super) plan: Plan,
    pub(super) backend: Box<dyn Backend>,
}

/// A run's inputs and outputs, by their names in the graph.
#[derive(Default)]
#[must_use]
pub struct Bindings<'a> {
    sources: Vec<(&'a str, &'a dyn Source)>,
    sinks: Vec<(&'a str, &'a mut dyn Sink)>,
    pub(super) progress: Option<&'a (dyn Fn(f64) + Sync)>,
    pub(super) seed: Option<u64>,
}

/// Where a run's time went.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Timings {
    /// In the sources.
    pub read: Duration,
    /// In the kernels and the gaps between them, by the device's clock. Copies are left out.
    pub kernels: Duration,
    /// In the sinks.
    pub write: Duration,
    /// From start to end.
    pub total: Duration,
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

    /// Reports the finished share of the run, as estimated from its sizes, from 0 to 1.
    pub fn progress<'b>(self, report: &'b (dyn Fn(f64) + Sync)) -> Bindings<'b>
    where
        'a: 'b,
    {
        // The sinks' lifetime can be shortened only one by one.
        let sinks = self.sinks.into_iter().map(|(name, sink)| (name, sink as &mut dyn Sink));
        Bindings {
            sources: self.sources,
            sinks: sinks.collect(),
            progress: Some(report),
            seed: self.seed,
        }
    }

    /// For tests: takes the streams' steps in a random legal order, over memory full of NaN.
    /// The result must not change.
    pub fn shuffled(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    pub(super) fn source(&self, name: &str) -> &'a dyn Source {
        self.sources.iter().find(|(bound, _)| *bound == name).expect("checked before the run").1
    }

    pub(super) fn sink(&mut self, name: &str) -> &mut dyn Sink {
        self.sinks.iter_mut().find(|(bound, _)| *bound == name).expect("checked before the run").1
    }
}

impl LoadedPlan {
    /// Runs the plan and returns its outputs as new arrays.
    pub fn run<'a, S: Source>(
        &mut self,
        inputs: impl IntoIterator<Item = (&'a str, S)>,
    ) -> Result<BTreeMap<String, Array3<f32>>> {
        let inputs: Vec<_> = inputs.into_iter().collect();
        let mut outputs: BTreeMap<_, _> = self
            .plan
            .outputs
            .iter()
            .map(|(name, shape)| (name.clone(), Array3::zeros(*shape)))
            .collect();
        let bindings = inputs
            .iter()
            .fold(Bindings::new(), |bindings, (name, source)| bindings.input(name, source));
        self.run_with(
            outputs
                .iter_mut()
                .fold(bindings, |bindings, (name, array)| bindings.output(name, array)),
        )?;
        Ok(outputs)
    }

    /// Runs the plan between the given sources and sinks, such as files.
    pub fn run_with(&mut self, bindings: Bindings<'_>) -> Result<Timings> {
        Ok(self.checked_walk(bindings, false)?.0)
    }

    /// Like `run_with`, and times every step. A GPU then launches each kernel on its own, which
    /// adds a few microseconds to each.
    pub fn profile(&mut self, bindings: Bindings<'_>) -> Result<Profile> {
        let (timings, spans) = self.checked_walk(bindings, true)?;
        Ok(Profile::new(&self.plan, timings, spans))
    }

    fn checked_walk(
        &mut self,
        bindings: Bindings<'_>,
        profiled: bool,
    ) -> Result<(Timings, Vec<Span>)> {
        check_bindings(
            "input",
            &self.plan.inputs,
            bindings.sources.iter().map(|(name, source)| (*name, source.shape())),
        )?;
        check_bindings(
            "output",
            &self.plan.outputs,
            bindings.sinks.iter().map(|(name, sink)| (*name, sink.shape())),
        )?;
        walk(&self.plan, &mut *self.backend, bindings, profiled)
    }
}

impl fmt::Debug for LoadedPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LoadedPlan({})", self.plan.summary())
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
