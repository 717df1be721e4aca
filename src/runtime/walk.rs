//! The walk over a plan that every backend shares.

use std::ops::Range;
use std::path::Path;
use std::time::Instant;

use ndarray::ArrayView3;

use super::conveyor::Conveyor;
use super::host_io::HostIo;
use super::lent::Lent;
use super::profile::Timeline;
use super::shuffle::shuffle;
use super::watch::Watcher;
use super::{Backend, Bindings, LoadedPlan, Mode, Progress, Span};
use crate::error::Result;
use crate::graph::{Loop, Statement, loops};
use crate::plan::{Action, Kernel, Plan, Step, total, unroll};
use crate::ranks::Ranks;

/// An innermost loop goes to the backend in batches of up to this many launches and about this
/// much work: enough to hide the host's share, little enough for smooth progress.
const BATCH_LAUNCHES: usize = 128;
const BATCH_WORK: f64 = 2e10;

/// What the caller wants of a run besides its outputs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Timing {
    /// Nothing, so the host need not wait for the device.
    None,
    Whole,
    EachStep,
}

pub(super) fn walk(
    loaded: &mut LoadedPlan,
    bindings: Bindings<'_>,
    timing: Timing,
) -> Result<Timeline> {
    loaded.ranks.clone().together(|| walk_lent(loaded, bindings, timing))
}

fn walk_lent(loaded: &mut LoadedPlan, bindings: Bindings<'_>, timing: Timing) -> Result<Timeline> {
    let (start, plan) = (Instant::now(), &loaded.plan);
    bindings.check(plan)?;
    let lent = Lent::take(plan, &mut *loaded.backend, &bindings)?;
    let outcome = walk_with(loaded, bindings, &lent, timing);
    let given_back = lent.give_back(&mut *loaded.backend);
    let (device, host) = outcome?;
    given_back.map(|()| Timeline { device, host, total: start.elapsed() })
}

/// Returns when the device was busy, and when the host was reading and writing.
fn walk_with(
    LoadedPlan { plan, backend, belts, scratch, folder, ranks, .. }: &mut LoadedPlan,
    mut bindings: Bindings<'_>,
    lent: &Lent,
    timing: Timing,
) -> Result<(Vec<Span>, [Vec<Span>; 2])> {
    ranks.take_memory_from(backend.buffer_maker());
    let (progress, random) =
        (Progress::new(plan, bindings.progress), bindings.seed.map(fastrand::Rng::with_seed));
    let (watcher, profiled) = (Watcher::new(plan, &bindings, ranks)?, timing == Timing::EachStep);
    let timed = timing != Timing::None;
    backend.begin(Mode {
        timed,
        profiled,
        checked: loops(&plan.body).iter().any(|inner| inner.watch.is_some()),
        poisoned: cfg!(debug_assertions) || random.is_some(),
    })?;
    let io = HostIo::new(&mut bindings, scratch.clone(), progress);
    let device = belts.run((!lent.is_all).then_some(&io), |conveyor| {
        let (backend, io, counters) = (&mut **backend, &io, Vec::new());
        let mut walk = Walk {
            plan,
            backend,
            bindings,
            lent,
            io,
            conveyor,
            folder,
            ranks,
            watcher,
            counters,
            slab: 0,
            random,
        };
        for (value, numbers) in &plan.constants {
            let table = ArrayView3::from_shape(plan.layout(*value).shape, numbers);
            walk.put_in(*value, &table.expect("a table fills its shape"))?;
        }
        walk.block(&plan.body, 0)?;
        // A solver inside another loop has yet to tell whether it stayed finite.
        walk.receive(0)?;
        walk.flush()?;
        walk.watcher.check(&io.progress)?;
        match timing {
            Timing::None if !lent.is_empty() => Ok(Vec::new()),
            _ => walk.backend.finish(&io.progress),
        }
    })?;
    Ok((device, io.into_spans()))
}

fn has_nest(statement: &Statement<Step>) -> bool {
    matches!(statement, Statement::Loop(inner) if inner.tiles.is_some() || inner.body.iter().any(has_nest))
}

pub(super) struct Walk<'a, 'b> {
    pub plan: &'a Plan,
    pub backend: &'a mut dyn Backend,
    pub bindings: Bindings<'b>,
    pub lent: &'a Lent,
    pub io: &'a HostIo<'b>,
    pub conveyor: Conveyor<'a>,
    /// For scratch files.
    pub folder: &'a Path,
    pub ranks: &'a Ranks,
    pub watcher: Watcher<'a>,
    /// The trip of each open loop.
    pub counters: Vec<usize>,
    /// The trip of the loop over slabs, if it is in one.
    pub slab: usize,
    /// Picks among the legal orders, in a shuffled run.
    random: Option<fastrand::Rng>,
}

impl<'a> Walk<'a, '_> {
    fn block(&mut self, block: &'a [Statement<Step>], depth: usize) -> Result<()> {
        self.run(block.iter().map(|statement| (statement, self.slab)).collect(), depth)
    }

    /// Takes steps and loops, each with its tile. The conveyor learns at once of all that the steps
    /// up to the next nest will read.
    fn run(&mut self, mut runs: Vec<(&'a Statement<Step>, usize)>, depth: usize) -> Result<()> {
        if let Some(random) = &mut self.random {
            let is_step = |(statement, _): &(&Statement<Step>, usize)| {
                matches!(statement, Statement::Step(_))
            };
            runs.chunk_by_mut(|a, b| is_step(a) && is_step(b))
                .for_each(|stretch| shuffle(stretch, random));
        }
        for stretch in runs.split_inclusive(|(statement, _)| has_nest(statement)) {
            let parcels =
                stretch.iter().flat_map(|&(statement, tile)| self.parcels(statement, tile));
            self.conveyor.order(parcels.collect());
            stretch.iter().try_for_each(|&(statement, tile)| match statement {
                Statement::Step(step) => self.step(step, tile),
                Statement::Loop(inner) if inner.tiles.is_some() => self.nest(inner, depth),
                Statement::Loop(inner) => {
                    self.slab = tile;
                    match &inner.watch {
                        Some(watch) => self.iterate(inner, watch, depth),
                        None => self.repeat(inner, depth),
                    }
                }
            })?;
        }
        Ok(())
    }

    fn nest(&mut self, nest: &'a Loop<Step>, depth: usize) -> Result<()> {
        self.backend.barrier()?;
        self.run(unroll(nest), depth)?;
        self.slab = 0;
        if self.plan.scratch > 0 {
            // The next nest may read what this one has stored.
            self.flush()?;
        }
        self.backend.barrier()?;
        self.share_totals(nest)
    }

    fn step(&mut self, step: &'a Step, tile: usize) -> Result<()> {
        self.watcher.check(&self.io.progress)?;
        self.backend.enter(step)?;
        match (&step.action, step.action.host_step()) {
            (Action::Fetch(transfer) | Action::Store(transfer), _) => {
                self.transfer(step, transfer, tile)?
            }
            (Action::Exchange(exchange), _) => self.exchange(step, exchange)?,
            (_, Some(function)) => self.host_step(step, function, tile)?,
            _ => self.backend.launch(self.plan, step, tile, &self.io.progress)?,
        }
        self.backend.leave(step)
    }

    fn repeat(&mut self, inner: &'a Loop<Step>, depth: usize) -> Result<()> {
        let work = total(&inner.body, Kernel::work) / self.plan.slab_trips() as f64;
        let by_work = (BATCH_WORK / work) as usize;
        let batch = by_work.min(BATCH_LAUNCHES / inner.body.len().max(1)).max(1);
        let segment = inner.segments.as_ref().map(|all| all[self.counters[depth - 1]].clone());
        let Range { start, end } = segment.unwrap_or(0..inner.trips);
        for first in (start..end).step_by(batch) {
            self.trips(inner, depth, first..end.min(first + batch))?;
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
