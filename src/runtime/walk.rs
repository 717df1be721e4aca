//! The walk over a plan that every backend shares.

use std::time::{Duration, Instant};

use ndarray::ArrayView3;

use super::{Backend, Bindings, Progress, Timings};
use crate::data::Source;
use crate::error::Result;
use crate::graph::{Loop, Statement, Value};
use crate::plan::{Action, Host, Kernel, Plan, Step, total};

/// An innermost loop goes to the backend in batches of up to this many launches and about this
/// much work: enough to hide the host's share, little enough for smooth progress.
const BATCH_LAUNCHES: usize = 128;
const BATCH_WORK: f64 = 2e10;

pub(super) fn walk(
    plan: &Plan,
    backend: &mut dyn Backend,
    bindings: Bindings<'_>,
) -> Result<Timings> {
    let start = Instant::now();
    let progress = Progress::new(plan, bindings.progress);
    backend.begin()?;
    let mut walk = Walk { plan, backend, bindings, progress, timings: Timings::default() };
    walk.block(&plan.body, 0)?;
    walk.finish()?;
    Ok(Timings { total: start.elapsed(), ..walk.timings })
}

struct Walk<'a, 'b> {
    plan: &'a Plan,
    backend: &'a mut dyn Backend,
    bindings: Bindings<'b>,
    progress: Progress<'b>,
    timings: Timings,
}

impl Walk<'_, '_> {
    fn finish(&mut self) -> Result<()> {
        self.timings.kernels += self.backend.finish(&self.progress)?;
        Ok(())
    }

    fn block(&mut self, block: &[Statement<Step>], depth: usize) -> Result<()> {
        block.iter().try_for_each(|statement| match statement {
            Statement::Step(step) => self.act(&step.action),
            Statement::Loop(inner) => self.repeat(inner, depth),
        })
    }

    fn act(&mut self, action: &Action) -> Result<()> {
        match action {
            Action::Launch(kernel) => self.backend.launch(self.plan, kernel, &self.progress),
            Action::Upload { from: Host::Table(_, numbers), to } => {
                let table = ArrayView3::from_shape(self.plan.layout(*to).shape, numbers);
                self.upload(&table.expect("a table fills its shape"), *to)
            }
            Action::Upload { from: Host::Input(name), to } => {
                self.upload(self.bindings.source(name), *to)
            }
            Action::Download { from, output } => {
                self.finish()?;
                let sink = self.bindings.sink(output);
                self.backend.download(self.plan, *from, &mut |region, from| {
                    timed(&mut self.timings.write, || sink.write(region, from))?;
                    self.progress.add_copy(region.shape);
                    Ok(())
                })
            }
        }
    }

    fn upload(&mut self, source: &dyn Source, to: Value) -> Result<()> {
        self.backend.upload(self.plan, to, &mut |region, into| {
            timed(&mut self.timings.read, || source.read(region, into))?;
            self.progress.add_copy(region.shape);
            Ok(())
        })
    }

    fn repeat(&mut self, inner: &Loop<Step>, depth: usize) -> Result<()> {
        let kernels = inner.body.iter().map(|statement| match statement {
            Statement::Step(step) => step.action.kernel(),
            Statement::Loop(_) => None,
        });
        match kernels.collect::<Option<Vec<&Kernel>>>() {
            Some(body) if body.is_empty() => Ok(()),
            Some(body) => {
                let batch = ((BATCH_WORK / total(&inner.body, Kernel::work)) as usize)
                    .min(BATCH_LAUNCHES / body.len())
                    .max(1);
                (0..inner.trips).step_by(batch).try_for_each(|first| {
                    self.backend.repeat(
                        self.plan,
                        &body,
                        depth,
                        first..inner.trips.min(first + batch),
                        &self.progress,
                    )
                })
            }
            None => (0..inner.trips).try_for_each(|trip| {
                self.backend.set_counter(depth, trip)?;
                self.block(&inner.body, depth + 1)
            }),
        }
    }
}

pub(super) fn timed<T>(spent: &mut Duration, job: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = job();
    *spent += start.elapsed();
    result
}
