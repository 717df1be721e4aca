//! The walk over a plan that every backend shares.

use std::ops::Range;
use std::path::Path;
use std::time::Instant;

use ndarray::ArrayView3;

use super::host_io::{Endpoint, HostIo};
use super::profile::covered;
use super::shuffle::shuffle;
use super::watch::Watcher;
use super::{Backend, Bindings, LoadedPlan, Mode, Progress, Span, Timings};
use crate::data::Source;
use crate::error::Result;
use crate::graph::{Loop, Statement, Value};
use crate::plan::{Action, Host, Kernel, Plan, Step, total};

/// An innermost loop goes to the backend in batches of up to this many launches and about this
/// much work: enough to hide the host's share, little enough for smooth progress.
const BATCH_LAUNCHES: usize = 128;
const BATCH_WORK: f64 = 2e10;

pub(super) fn walk(
    loaded: &mut LoadedPlan,
    mut bindings: Bindings<'_>,
    profiled: bool,
) -> Result<(Timings, Vec<Span>)> {
    let (start, LoadedPlan { plan, backend, scratch, folder }) = (Instant::now(), loaded);
    let (progress, random) =
        (Progress::new(plan, bindings.progress), bindings.seed.map(fastrand::Rng::with_seed));
    let watcher = Watcher::new(plan, &bindings)?;
    backend.begin(Mode { profiled, poisoned: cfg!(debug_assertions) || random.is_some() })?;
    let io = &HostIo::new(&mut bindings, scratch.clone(), progress);
    let mut walk = Walk {
        plan,
        backend: &mut **backend,
        bindings,
        io,
        folder,
        watcher,
        counters: Vec::new(),
        random,
    };
    for (value, numbers) in &plan.constants {
        walk.put_in(*value, &table(plan, *value, numbers))?;
    }
    walk.block(&plan.body, 0)?;
    let spans = walk.backend.finish(&io.progress)?;
    let kernels = covered(spans.iter().filter(|span| !span.is_copy));
    Ok((Timings { kernels, total: start.elapsed(), ..io.timings() }, spans))
}

fn table<'a>(plan: &Plan, value: Value, numbers: &'a [f32]) -> ArrayView3<'a, f32> {
    ArrayView3::from_shape(plan.layout(value).shape, numbers).expect("a table fills its shape")
}

pub(super) struct Walk<'a, 'b> {
    pub plan: &'a Plan,
    pub backend: &'a mut dyn Backend,
    pub bindings: Bindings<'b>,
    pub io: &'a HostIo<'b>,
    /// For scratch files.
    pub folder: &'a Path,
    pub watcher: Watcher<'a>,
    /// The trip of each open loop.
    pub counters: Vec<usize>,
    /// Picks among the legal orders, in a shuffled run.
    random: Option<fastrand::Rng>,
}

impl<'a> Walk<'a, '_> {
    fn block(&mut self, block: &'a [Statement<Step>], depth: usize) -> Result<()> {
        let mut stretch = Vec::new();
        for statement in block {
            match statement {
                Statement::Step(step) => stretch.push((step, 0)),
                Statement::Loop(inner) => {
                    self.stretch(std::mem::take(&mut stretch))?;
                    match &inner.watch {
                        Some(watch) => self.iterate(inner, watch, depth)?,
                        None if inner.tiles.is_some() => self.nest(inner)?,
                        None => self.repeat(inner, depth)?,
                    }
                }
            }
        }
        self.stretch(stretch)
    }

    fn stretch(&mut self, runs: Vec<(&Step, usize)>) -> Result<()> {
        self.in_legal_order(runs).into_iter().try_for_each(|(step, tile)| self.step(step, tile))
    }

    pub(super) fn in_legal_order<'s>(
        &mut self,
        runs: Vec<(&'s Step, usize)>,
    ) -> Vec<(&'s Step, usize)> {
        match &mut self.random {
            Some(random) => shuffle(&runs, random),
            None => runs,
        }
    }

    pub(super) fn step(&mut self, step: &Step, tile: usize) -> Result<()> {
        let (plan, io) = (self.plan, self.io);
        let rows = |value| (plan.offset(value), plan.layout(value).shape);
        self.watcher.check(&io.progress)?;
        if let Action::Download { .. } = step.action {
            // A nested loop that has turned NaN must fail before its result is written.
            self.receive(0)?;
        }
        self.backend.enter(step)?;
        match &step.action {
            Action::Launch(_) => self.backend.launch(plan, step, tile, &io.progress)?,
            Action::Upload { from, to } => {
                self.backend.upload(step, rows(*to), &mut |region, into| {
                    match from {
                        Host::Table(_, numbers) => table(plan, *to, numbers).read(region, into)?,
                        Host::Input(name) => io.read(&Endpoint::Bound(name), region, into)?,
                    }
                    self.watcher.check(&io.progress)
                })?
            }
            Action::Download { from, output } => {
                let write: &mut super::Write<'_> = &mut |region, from| {
                    io.write(&Endpoint::Bound(output), region, from)?;
                    self.watcher.check(&io.progress)
                };
                self.backend.download(step, rows(*from), write, &io.progress)?
            }
            Action::Fetch(_) | Action::Store(_) => unreachable!("a nest makes its own transfers"),
        }
        self.backend.leave(step)
    }

    fn repeat(&mut self, inner: &'a Loop<Step>, depth: usize) -> Result<()> {
        let by_work = (BATCH_WORK / total(&inner.body, Kernel::work)) as usize;
        let batch = by_work.min(BATCH_LAUNCHES / inner.body.len().max(1)).max(1);
        for first in (0..inner.trips).step_by(batch) {
            self.trips(inner, depth, first..inner.trips.min(first + batch))?;
        }
        self.backend.barrier()
    }

    pub(super) fn trips(
        &mut self,
        inner: &'a Loop<Step>,
        depth: usize,
        trips: Range<usize>,
    ) -> Result<()> {
        self.watcher.check(&self.io.progress)?;
        let steps = inner.body.iter().map(|statement| match statement {
            Statement::Step(step) => Some(step),
            Statement::Loop(_) => None,
        });
        if let Some(body) = steps.collect::<Option<Vec<&Step>>>().filter(|body| !body.is_empty())
            && self.backend.replay(&body, depth, trips.clone(), &self.io.progress)?
        {
            return Ok(());
        }
        for trip in trips {
            self.counters.truncate(depth);
            self.counters.push(trip);
            self.backend.start_trip(depth, trip)?;
            self.block(&inner.body, depth + 1)?;
        }
        Ok(())
    }
}
