//! A plan on a GPU. The host only queues work: it sets a loop's counter in stream order, replays
//! a batch of trips as one CUDA graph, and learns of progress from events that it does not wait for.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::ops::Range;

use cudarc::nvrtc::Ptx;
use rayon::prelude::*;

use super::clock::Clock;
use super::handles::{Arena, Call, Replay};
use super::staging::{Copy, Staging};
use super::streams::Streams;
use super::{During, Gpu, nvrtc};
use crate::codegen;
use crate::error::{Error, Result};
use crate::plan::{Plan, Step};
use crate::runtime::{Backend, Mode, Progress, Read, Span, Write};

/// The streams are dropped first, which waits for all work before anything is freed.
pub(crate) struct Cuda {
    streams: Streams,
    arena: Arena,
    staging: Staging,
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
            replays: HashMap::new(),
            calls: compile(gpu, plan, &arena)?,
            clock: Clock::new(streams.get(0))?,
            profiled: false,
            streams,
            arena,
        })
    }

    /// Orders a step on its stream. Time spent waiting is not the step's.
    fn enter(&mut self, step: &Step) -> Result<()> {
        if !step.waits.is_empty() {
            self.clock.stop(step.stream)?;
        }
        self.streams.enter(step)
    }

    fn copy<'a>(&'a mut self, plan: &Plan, step: &'a Step) -> (&'a mut Staging, Copy<'a>) {
        let (offset, shape) = step.copied(plan);
        let stream = self.streams.get(step.stream);
        (
            &mut self.staging,
            Copy { step, stream, arena: &self.arena, offset, shape, clock: &mut self.clock },
        )
    }

    fn join(&mut self) -> Result<()> {
        if self.streams.count() > 1 {
            self.clock.stop_all()?;
        }
        self.streams.join()
    }

    /// Some trips of a loop as one graph. A trip starts when the one before has ended on all streams.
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

fn compile(gpu: &Gpu, plan: &Plan, arena: &Arena) -> Result<HashMap<usize, Vec<Call>>> {
    let codes = codegen::generate(plan);
    let sources: HashSet<&str> = codes.iter().map(|(_, code)| code.source.as_str()).collect();
    let cubins =
        sources.into_par_iter().map(|source| Ok((source, nvrtc::cubin(source, gpu.architecture)?)));
    let mut modules = HashMap::new();
    for (source, cubin) in cubins.collect::<Result<Vec<_>>>()? {
        modules.insert(
            source,
            gpu.context.load_module(Ptx::from_binary(cubin)).during("loading a kernel")?,
        );
    }
    let mut calls: HashMap<usize, Vec<Call>> = HashMap::new();
    for (step, code) in &codes {
        for entry in &code.entries {
            let blocks = i32::try_from(entry.blocks).map_err(|_| {
                Error::Device(format!(
                    "`{}` needs over 2^31 blocks; use a smaller array",
                    entry.name
                ))
            })?;
            calls.entry(*step).or_default().push(Call {
                function: modules[code.source.as_str()]
                    .load_function(&entry.name)
                    .during("loading a kernel")?,
                blocks: blocks as u32,
                threads: entry.threads as u32,
                counters: arena.address(0, 0),
                addresses: code
                    .arguments
                    .iter()
                    .map(|&value| arena.address(plan.offset(value), plan.layout(value).bytes()))
                    .collect(),
            });
        }
    }
    Ok(calls)
}

impl Backend for Cuda {
    fn begin(&mut self, mode: Mode) -> Result<()> {
        // A failed run may have left work behind.
        self.streams.synchronize()?;
        self.streams.join()?;
        if mode.poisoned {
            self.arena.fill(0, f32::NAN.to_bits(), self.arena.bytes() / 4)?;
        }
        (self.clock, self.profiled) = (Clock::new(self.streams.get(0))?, mode.profiled);
        self.streams.fork()
    }

    fn upload(&mut self, plan: &Plan, step: &Step, read: &mut Read<'_>) -> Result<()> {
        // The kernels queued so far may end while the host is still reading.
        self.clock.stop_all()?;
        self.enter(step)?;
        let (staging, copy) = self.copy(plan, step);
        staging.upload(copy, read)?;
        self.streams.leave(step)
    }

    fn download(
        &mut self,
        plan: &Plan,
        step: &Step,
        write: &mut Write<'_>,
        progress: &Progress<'_>,
    ) -> Result<()> {
        self.clock.stop_all()?;
        self.enter(step)?;
        self.clock.follow(self.streams.get(step.stream), progress)?;
        let (staging, copy) = self.copy(plan, step);
        staging.download(copy, write)?;
        self.streams.leave(step)
    }

    fn launch(&mut self, _: &Plan, step: &Step, progress: &Progress<'_>) -> Result<()> {
        self.enter(step)?;
        let stream = self.streams.get(step.stream);
        self.clock.start(step, step.stream, stream)?;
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
        self.clock.start(body[0], 0, self.streams.get(0))?;
        replay.launch()?;
        let work: f64 = body.iter().map(|step| step.kernel().work()).sum();
        self.clock.mark(self.streams.get(0), trips.len() as f64 * work, progress)?;
        Ok(true)
    }

    fn finish(&mut self, progress: &Progress<'_>) -> Result<Vec<Span>> {
        self.clock.stop_all()?;
        self.streams.synchronize()?;
        self.clock.finish(progress)
    }
}
