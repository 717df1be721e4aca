//! A plan on a GPU. The host only queues work: it sets a loop's counter in stream order, replays
//! a batch of trips as one CUDA graph, and learns of progress from events that it does not wait
//! for.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;

use super::Gpu;
use super::calls::compile;
use super::clock::{Clock, event};
use super::handles::{Arena, Call, Replay};
use super::scalars::Scalars;
use super::staging::{Route, Staging};
use super::streams::Streams;
use crate::error::Result;
use crate::plan::{Plan, Step};
use crate::runtime::{Backend, Mode, Progress, Read, Span, Write};

/// The streams are dropped first, which waits for all work before anything is freed.
pub(crate) struct Cuda {
    streams: Streams,
    arena: Arena,
    staging: Staging,
    scalars: Scalars,
    /// By the loop's first step and the number of trips.
    replays: HashMap<(usize, usize), Replay>,
    /// By step.
    calls: HashMap<usize, Vec<Call>>,
    clock: Clock,
    profiled: bool,
}

impl Cuda {
    pub fn load(gpu: &Gpu, plan: &Plan) -> Result<Self> {
        let streams = Streams::new(&gpu.context, plan)?;
        let arena = Arena::new(streams.get(0), plan.arena_bytes)?;
        Ok(Self {
            staging: Staging::new(&gpu.context, plan)?,
            scalars: Scalars::default(),
            replays: HashMap::new(),
            calls: compile(gpu, plan, &arena)?,
            clock: Clock::new(streams.get(0))?,
            profiled: false,
            streams,
            arena,
        })
    }

    /// Orders a copy on its stream. The kernels queued so far may end while the host is busy with
    /// it.
    fn route<'a>(
        &'a mut self,
        plan: &Plan,
        step: &'a Step,
    ) -> Result<(&'a mut Staging, Route<'a>)> {
        self.clock.stop_all()?;
        self.streams.enter(step)?;
        let ((offset, shape), stream) = (step.copied(plan), self.streams.get(step.stream));
        Ok((
            &mut self.staging,
            Route { step, stream, arena: &self.arena, offset, shape, clock: &mut self.clock },
        ))
    }

    fn drain(&mut self) -> Result<()> {
        self.clock.stop_all()?;
        self.streams.synchronize()
    }

    fn join(&mut self) -> Result<()> {
        if self.streams.count() > 1 {
            self.clock.stop_all()?;
        }
        self.streams.join()
    }

    /// Some trips of a loop as one graph. A trip starts when the one before has ended on all
    /// streams.
    fn record(
        streams: &Streams,
        calls: &HashMap<usize, Vec<Call>>,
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
                    after = vec![replay.add(call, trip, &after)?];
                }
                nodes.insert(step.id, after[0]);
                tails.insert(step.stream, after[0]);
            }
            ends = tails.into_values().collect();
        }
        replay.instantiate()
    }
}

impl Backend for Cuda {
    fn begin(&mut self, mode: Mode) -> Result<()> {
        // A failed run may have left work behind.
        self.streams.synchronize()?;
        self.streams.join()?;
        self.scalars.forget();
        if mode.poisoned {
            self.arena.fill(0, f32::NAN.to_bits(), self.arena.bytes() / 4)?;
        }
        (self.clock, self.profiled) = (Clock::new(self.streams.get(0))?, mode.profiled);
        self.streams.fork()
    }

    fn upload(&mut self, plan: &Plan, step: &Step, read: &mut Read<'_>) -> Result<()> {
        let (staging, route) = self.route(plan, step)?;
        staging.upload(route, read)?;
        self.streams.leave(step)
    }

    fn download(
        &mut self,
        plan: &Plan,
        step: &Step,
        write: &mut Write<'_>,
        progress: &Progress<'_>,
    ) -> Result<()> {
        let (staging, route) = self.route(plan, step)?;
        route.clock.follow(&event(route.stream)?, progress)?;
        staging.download(route, write)?;
        self.streams.leave(step)
    }

    fn launch(&mut self, _: &Plan, step: &Step, progress: &Progress<'_>) -> Result<()> {
        // Time spent waiting is not the step's.
        if !step.waits.is_empty() {
            self.clock.stop(step.stream)?;
        }
        self.streams.enter(step)?;
        let stream = self.streams.get(step.stream);
        self.clock.start(step, step.stream, stream, self.streams.count() == 1)?;
        self.calls[&step.id].iter().try_for_each(|call| call.launch(stream))?;
        if self.profiled {
            self.clock.stop(step.stream)?;
        }
        self.streams.leave(step)?;
        self.clock.mark(stream, step.kernel().work(), progress)
    }

    fn start_trip(&mut self, depth: usize, trip: usize) -> Result<()> {
        self.join()?;
        self.arena.fill(4 * depth as u64, trip as u32, 1)?;
        self.streams.fork()
    }

    fn end_loop(&mut self) -> Result<()> {
        self.join()?;
        self.streams.fork()
    }

    fn replay(
        &mut self,
        body: &[&Step],
        depth: usize,
        trips: Range<usize>,
        progress: &Progress<'_>,
    ) -> Result<bool> {
        if self.profiled {
            return Ok(false);
        }
        self.start_trip(depth, trips.start)?;
        let replay = match self.replays.entry((body[0].id, trips.len())) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                new.insert(Self::record(&self.streams, &self.calls, body, trips.len())?)
            }
        };
        self.clock.start(body[0], 0, self.streams.get(0), false)?;
        replay.launch()?;
        let work: f64 = body.iter().map(|step| step.kernel().work()).sum();
        self.clock.mark(self.streams.get(0), trips.len() as f64 * work, progress)?;
        Ok(true)
    }

    fn send_scalars(&mut self, offsets: &[u64]) -> Result<()> {
        self.join()?;
        self.scalars.send(self.streams.get(0), &self.arena, offsets)
    }

    fn receive_scalars(&mut self, progress: &Progress<'_>) -> Result<Vec<f32>> {
        self.scalars.receive(&mut self.clock, progress)
    }

    fn read(&mut self, offset: u64, floats: &mut [f32]) -> Result<()> {
        self.drain()?;
        self.arena.read(offset, floats)
    }

    fn write(&mut self, offset: u64, floats: &[f32]) -> Result<()> {
        self.drain()?;
        self.arena.write(offset, floats)
    }

    fn finish(&mut self, progress: &Progress<'_>) -> Result<Vec<Span>> {
        self.drain()?;
        self.clock.finish(progress)
    }
}
