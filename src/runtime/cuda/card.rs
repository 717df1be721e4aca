//! One device's share of a plan. The host only queues work: it sets a loop's counter in stream
//! order, replays a batch of trips as one CUDA graph, and learns of progress from events that it
//! does not wait for.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use cudarc::driver::{CudaEvent, CudaStream};

use super::arena::Arena;
use super::calls::compile;
use super::clock::Clock;
use super::handles::{Call, Replay};
use super::page::PinnedPage;
use super::scalars::Scalars;
use super::streams::Streams;
use super::{During, Gpu};
use crate::error::Result;
use crate::graph::{Routine, Shared};
use crate::plan::{ALARM, Action, Plan, Step};
use crate::runtime::{Mode, Progress, Runs};

/// A pool gives a borrowed arena one of a few addresses, and each needs CUDA graphs of its own.
const MOST_ADDRESSES: usize = 8;

/// The streams are dropped first, which waits for all work before anything is freed.
pub(crate) struct Card {
    pub(super) streams: Streams,
    pub(super) arena: Arena,
    pub(super) clock: Clock,
    pub(super) scalars: Scalars,
    /// Orders a run with its caller's streams.
    pub(super) handover: CudaEvent,
    /// Copies of the plan's tables, for runs that do not upload.
    pub(super) tables: HashMap<Shared<[f32]>, Arena>,
    /// By the arena's address, and then by the loop's first step and the number of trips.
    replays: HashMap<u64, HashMap<(usize, usize), Replay>>,
    /// By step.
    calls: HashMap<usize, Vec<Call>>,
    profiled: bool,
    /// Whether a timed span ends where its stream waits for another. It does not in tiles, where
    /// waits are too many and are mostly for copies that count as kernel time anyway.
    times_waits: bool,
}

impl Card {
    pub(super) fn load(
        gpu: &Gpu,
        device: usize,
        plan: &Plan,
        borrows: bool,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let streams = Streams::new(&gpu.context, device, plan)?;
        let (first, bytes) = (streams.get(0), plan.arenas[device]);
        let arena = if borrows { Arena::borrowed(first, bytes) } else { Arena::new(first, bytes)? };
        let handover = gpu.context.new_event(None).during("creating an event")?;
        Ok(Self {
            scalars: Scalars::default(),
            tables: HashMap::new(),
            replays: HashMap::new(),
            calls: compile(gpu, device, plan, &arena, warnings)?,
            profiled: false,
            times_waits: !plan.has_nests(),
            arena,
            streams,
            clock: Clock::default(),
            handover,
        })
    }

    pub(super) fn begin(&mut self, mode: Mode) -> Result<()> {
        self.scalars.forget();
        self.streams.join()?;
        if mode.poisoned {
            self.arena.fill(self.streams.get(0), 0, f32::NAN.to_bits(), self.arena.bytes() / 4)?;
        }
        if mode.checked {
            self.arena.fill(self.streams.get(0), ALARM, 0, 1)?;
        }
        self.clock = if mode.timed { Clock::new(self.streams.get(0))? } else { Clock::default() };
        self.profiled = mode.profiled;
        self.streams.fork()
    }

    pub(super) fn enter(&mut self, step: &Step) -> Result<()> {
        self.streams.get(0).context().bind_to_thread().during("selecting the device")?;
        // Time spent waiting is not the step's.
        if !step.waits.is_empty() && self.times_waits {
            self.clock.stop(step.stream)?;
        }
        self.streams.enter(step)
    }

    /// The step's stream, with a span open on it.
    pub(super) fn timed(&mut self, step: &Step) -> Result<Arc<CudaStream>> {
        let (stream, is_copy) =
            (self.streams.get(step.stream), self.profiled && step.action.copied().is_some());
        self.clock.start(step, step.stream, stream, is_copy, self.streams.count() == 1)?;
        Ok(stream.clone())
    }

    pub(super) fn launch(
        &mut self,
        step: &Step,
        tile: usize,
        progress: &Progress<'_>,
    ) -> Result<()> {
        let stream = self.timed(step)?;
        let arena = self.arena.address(0, 0);
        self.calls[&step.id].iter().try_for_each(|call| call.launch(&stream, arena, tile))?;
        self.launched(step, progress)
    }

    /// Follows the work of a step that was `timed`.
    pub(super) fn launched(&mut self, step: &Step, progress: &Progress<'_>) -> Result<()> {
        if self.profiled {
            self.clock.stop(step.stream)?;
        }
        if step.action.dense().is_some_and(|dense| matches!(dense.routine, Routine::Factor(_))) {
            // The host has waited for it.
            progress.add(progress.of(step));
            return Ok(());
        }
        self.clock.mark(self.streams.get(step.stream), progress.of(step), progress)
    }

    /// Such a copy has a span of its own even if the run is not profiled.
    pub(super) fn copy_page(
        &mut self,
        step: &Step,
        page: &mut PinnedPage,
        runs: Runs,
    ) -> Result<()> {
        let stream = self.streams.get(step.stream);
        stream.context().bind_to_thread().during("selecting the device")?;
        self.clock.stop(step.stream)?;
        self.clock.start(step, step.stream, stream, true, false)?;
        page.copy(&self.arena, matches!(step.action, Action::Fetch(_)), stream, runs)?;
        self.clock.stop(step.stream)
    }

    pub(super) fn leave(&mut self, step: &Step) -> Result<()> {
        if self.profiled {
            self.clock.stop(step.stream)?;
        }
        self.streams.leave(step)
    }

    /// Waits for all its work.
    pub(super) fn drain(&mut self) -> Result<()> {
        self.clock.stop_all()?;
        self.streams.synchronize()
    }

    /// Makes the first stream wait for all.
    pub(super) fn join(&mut self) -> Result<()> {
        if self.streams.count() > 1 {
            self.clock.stop_all()?;
        }
        self.streams.join()
    }

    /// Queues some trips of a loop whose counter is set.
    pub(super) fn replay(
        &mut self,
        body: &[&Step],
        trips: usize,
        progress: &Progress<'_>,
    ) -> Result<()> {
        self.streams.get(0).context().bind_to_thread().during("selecting the device")?;
        let arena = self.arena.address(0, 0);
        if self.replays.len() == MOST_ADDRESSES && !self.replays.contains_key(&arena) {
            self.replays.clear();
        }
        let replay = match self.replays.entry(arena).or_default().entry((body[0].id, trips)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                new.insert(Self::record(&self.streams, &self.calls, arena, body, trips)?)
            }
        };
        self.clock.start(body[0], 0, self.streams.get(0), false, false)?;
        replay.launch()?;
        let work: f64 = body.iter().map(|step| progress.of(step)).sum();
        self.clock.mark(self.streams.get(0), trips as f64 * work, progress)
    }

    /// Some trips of a loop as one graph. A trip starts when the one before has ended on all
    /// streams.
    fn record(
        streams: &Streams,
        calls: &HashMap<usize, Vec<Call>>,
        arena: u64,
        body: &[&Step],
        trips: usize,
    ) -> Result<Replay> {
        let (mut replay, mut ends) = (Replay::new(streams.get(0))?, Vec::new());
        for trip in 0..trips as i32 {
            let (mut nodes, mut tails) = (HashMap::new(), HashMap::new());
            for step in body {
                let mut after: Vec<_> = step
                    .waits
                    .iter()
                    .map(|wait| nodes[wait])
                    .chain(tails.get(&step.stream).copied())
                    .collect();
                if after.is_empty() {
                    after.clone_from(&ends);
                }
                for call in &calls[&step.id] {
                    after = vec![replay.add(call, arena, trip, &after)?];
                }
                nodes.insert(step.id, after[0]);
                tails.insert(step.stream, after[0]);
            }
            ends = tails.into_values().collect();
        }
        replay.instantiate()
    }
}
