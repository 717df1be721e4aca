//! The walk over a plan that every backend shares.

use std::ops::Range;
use std::time::{Duration, Instant};

use ndarray::ArrayView3;

use super::profile::covered;
use super::shuffle::shuffle;
use super::watch::Watcher;
use super::{Backend, Bindings, Mode, Progress, Span, Timings};
use crate::data::Source;
use crate::error::Result;
use crate::graph::{Loop, Statement};
use crate::plan::{Action, Host, Kernel, Plan, Step, total};

/// An innermost loop goes to the backend in batches of up to this many launches and about this
/// much work: enough to hide the host's share, little enough for smooth progress.
const BATCH_LAUNCHES: usize = 128;
const BATCH_WORK: f64 = 2e10;

pub(super) fn walk(
    plan: &Plan,
    backend: &mut dyn Backend,
    bindings: Bindings<'_>,
    profiled: bool,
) -> Result<(Timings, Vec<Span>)> {
    let start = Instant::now();
    let (progress, random) =
        (Progress::new(plan, bindings.progress), bindings.seed.map(fastrand::Rng::with_seed));
    let watcher = Watcher::new(plan, &bindings)?;
    backend.begin(Mode { profiled, poisoned: cfg!(debug_assertions) || random.is_some() })?;
    let mut walk =
        Walk { plan, backend, bindings, progress, watcher, random, timings: Timings::default() };
    walk.block(&plan.body, 0)?;
    let spans = walk.backend.finish(&walk.progress)?;
    let kernels = covered(spans.iter().filter(|span| !span.is_copy));
    Ok((Timings { kernels, total: start.elapsed(), ..walk.timings }, spans))
}

pub(super) struct Walk<'a, 'b> {
    pub plan: &'a Plan,
    pub backend: &'a mut dyn Backend,
    pub bindings: Bindings<'b>,
    pub progress: Progress<'b>,
    pub watcher: Watcher<'a>,
    /// Picks among the legal orders, in a shuffled run.
    random: Option<fastrand::Rng>,
    timings: Timings,
}

impl<'a> Walk<'a, '_> {
    fn block(&mut self, block: &'a [Statement<Step>], depth: usize) -> Result<()> {
        let mut stretch = Vec::new();
        for statement in block {
            match statement {
                Statement::Step(step) => stretch.push(step),
                Statement::Loop(inner) => {
                    self.stretch(std::mem::take(&mut stretch))?;
                    match &inner.watch {
                        Some(watch) => self.iterate(inner, watch, depth)?,
                        None => self.repeat(inner, depth)?,
                    }
                }
            }
        }
        self.stretch(stretch)
    }

    fn stretch(&mut self, mut steps: Vec<&Step>) -> Result<()> {
        if let Some(random) = &mut self.random {
            steps = shuffle(&steps, random);
        }
        steps.into_iter().try_for_each(|step| self.step(step))
    }

    fn step(&mut self, step: &Step) -> Result<()> {
        self.watcher.check(&self.progress)?;
        match &step.action {
            Action::Launch(_) => self.backend.launch(self.plan, step, &self.progress),
            Action::Upload { from: Host::Table(_, numbers), to } => {
                let table = ArrayView3::from_shape(self.plan.layout(*to).shape, numbers);
                self.upload(step, &table.expect("a table fills its shape"))
            }
            Action::Upload { from: Host::Input(name), .. } => {
                self.upload(step, self.bindings.source(name))
            }
            Action::Download { output, .. } => {
                // A nested loop that has turned NaN must fail before its result is written.
                self.receive(0)?;
                let sink = self.bindings.sink(output);
                let write: &mut super::Write<'_> = &mut |region, from| {
                    timed(&mut self.timings.write, || sink.write(region, from))?;
                    self.progress.add_copy(region.shape);
                    self.watcher.check(&self.progress)
                };
                self.backend.download(self.plan, step, write, &self.progress)
            }
        }
    }

    fn upload(&mut self, step: &Step, source: &dyn Source) -> Result<()> {
        self.backend.upload(self.plan, step, &mut |region, into| {
            timed(&mut self.timings.read, || source.read(region, into))?;
            self.progress.add_copy(region.shape);
            self.watcher.check(&self.progress)
        })
    }

    fn repeat(&mut self, inner: &'a Loop<Step>, depth: usize) -> Result<()> {
        let by_work = (BATCH_WORK / total(&inner.body, Kernel::work)) as usize;
        let batch = by_work.min(BATCH_LAUNCHES / inner.body.len().max(1)).max(1);
        for first in (0..inner.trips).step_by(batch) {
            self.trips(inner, depth, first..inner.trips.min(first + batch))?;
        }
        self.backend.end_loop()
    }

    pub(super) fn trips(
        &mut self,
        inner: &'a Loop<Step>,
        depth: usize,
        trips: Range<usize>,
    ) -> Result<()> {
        self.watcher.check(&self.progress)?;
        let steps = inner.body.iter().map(|statement| match statement {
            Statement::Step(step) => Some(step),
            Statement::Loop(_) => None,
        });
        if let Some(body) = steps.collect::<Option<Vec<&Step>>>().filter(|body| !body.is_empty())
            && self.backend.replay(&body, depth, trips.clone(), &self.progress)?
        {
            return Ok(());
        }
        for trip in trips {
            self.backend.start_trip(depth, trip)?;
            self.block(&inner.body, depth + 1)?;
        }
        Ok(())
    }
}

fn timed<T>(spent: &mut Duration, job: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = job();
    *spent += start.elapsed();
    result
}
