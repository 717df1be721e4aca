//! A plan on a GPU. The host only queues work: it sets a loop's counter in stream order, replays
//! a batch of trips as one CUDA graph, and learns of progress from events that it does not wait for.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::{CudaEvent, CudaStream, sys};
use cudarc::nvrtc::Ptx;
use rayon::prelude::*;

use super::handles::{Arena, Call, Replay};
use super::staging::Staging;
use super::{During, Gpu, nvrtc};
use crate::codegen;
use crate::error::{Error, Result};
use crate::graph::Value;
use crate::plan::{Kernel, Plan};
use crate::runtime::{Backend, Progress, Read, Write};

/// Progress is marked after about a millisecond's work.
const MARK_EVERY: f64 = 1e9;

/// The arena is dropped first, which waits for the stream before any module is unloaded.
pub(crate) struct Cuda {
    arena: Arena,
    staging: Staging,
    /// By the loop's first kernel and the number of trips.
    replays: HashMap<(Value, usize), Replay>,
    /// By the kernel's result.
    calls: HashMap<Value, Vec<Call>>,
    stream: Arc<CudaStream>,
    clock: Clock,
}

/// The events of queued work.
#[derive(Default)]
struct Clock {
    /// The start of the current run of kernels, and earlier runs that copies have ended.
    running: Option<CudaEvent>,
    spans: Vec<(CudaEvent, CudaEvent)>,
    /// Events, each with the work done since the one before, and the work queued since the last.
    marks: VecDeque<(CudaEvent, f64)>,
    unmarked: f64,
}

impl Cuda {
    pub fn load(gpu: &Gpu, plan: &Plan) -> Result<Self> {
        let stream = gpu.context.new_stream().during("creating a stream")?;
        let arena = Arena::new(&stream, plan.arena_bytes)?;
        if cfg!(debug_assertions) {
            // A read of padding or of an unwritten array then shows in the tests.
            arena.fill(0, f32::NAN.to_bits(), plan.arena_bytes / 4)?;
        }
        let (staging, calls) = (Staging::new(&stream, plan)?, compile(gpu, plan, &arena)?);
        Ok(Self { arena, staging, replays: HashMap::new(), calls, stream, clock: Clock::default() })
    }

    fn event(&self) -> Result<CudaEvent> {
        self.stream
            .record_event(Some(sys::CUevent_flags::CU_EVENT_DEFAULT))
            .during("recording an event")
    }

    fn start_clock(&mut self) -> Result<()> {
        if self.clock.running.is_none() {
            self.clock.running = Some(self.event()?);
        }
        Ok(())
    }

    fn stop_clock(&mut self) -> Result<()> {
        if let Some(start) = self.clock.running.take() {
            self.clock.spans.push((start, self.event()?));
        }
        Ok(())
    }

    /// Notes queued work, and reports what has finished meanwhile.
    fn mark(&mut self, work: f64, progress: &Progress<'_>) -> Result<()> {
        self.clock.unmarked += work;
        if self.clock.unmarked >= MARK_EVERY {
            let mark = (self.event()?, std::mem::take(&mut self.clock.unmarked));
            self.clock.marks.push_back(mark);
        }
        while let Some((_, work)) = self.clock.marks.pop_front_if(|(event, _)| event.is_complete())
        {
            progress.add(work);
        }
        Ok(())
    }
}

fn compile(gpu: &Gpu, plan: &Plan, arena: &Arena) -> Result<HashMap<Value, Vec<Call>>> {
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
    let mut calls: HashMap<Value, Vec<Call>> = HashMap::new();
    for (result, code) in &codes {
        for entry in &code.entries {
            let blocks = i32::try_from(entry.blocks).map_err(|_| {
                Error::Device(format!(
                    "`{}` needs over 2^31 blocks; use a smaller array",
                    entry.name
                ))
            })?;
            calls.entry(*result).or_default().push(Call {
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
    fn begin(&mut self) -> Result<()> {
        self.clock = Clock::default();
        self.stream.context().bind_to_thread().during("selecting the device")
    }

    fn upload(&mut self, plan: &Plan, to: Value, read: &mut Read<'_>) -> Result<()> {
        self.stop_clock()?;
        self.staging.upload(&self.arena, plan.offset(to), plan.layout(to).shape, read)
    }

    fn download(&mut self, plan: &Plan, from: Value, write: &mut Write<'_>) -> Result<()> {
        self.staging.download(&self.arena, plan.offset(from), plan.layout(from).shape, write)
    }

    fn launch(&mut self, _: &Plan, kernel: &Kernel, progress: &Progress<'_>) -> Result<()> {
        self.start_clock()?;
        self.calls[&kernel.result].iter().try_for_each(|call| call.launch(&self.stream))?;
        self.mark(kernel.work(), progress)
    }

    fn set_counter(&mut self, depth: usize, trip: usize) -> Result<()> {
        self.arena.fill(4 * depth as u64, trip as u32, 1)
    }

    fn repeat(
        &mut self,
        _: &Plan,
        body: &[&Kernel],
        depth: usize,
        trips: Range<usize>,
        progress: &Progress<'_>,
    ) -> Result<()> {
        self.start_clock()?;
        self.set_counter(depth, trips.start)?;
        let replay = match self.replays.entry((body[0].result, trips.len())) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let calls = body.iter().flat_map(|kernel| &self.calls[&kernel.result]);
                let batch = (0..trips.len() as i32)
                    .flat_map(|trip| calls.clone().map(move |call| (call, trip)));
                new.insert(Replay::new(&self.stream, batch)?)
            }
        };
        replay.launch()?;
        self.mark(
            trips.len() as f64 * body.iter().map(|kernel| kernel.work()).sum::<f64>(),
            progress,
        )
    }

    fn finish(&mut self, progress: &Progress<'_>) -> Result<Duration> {
        self.stop_clock()?;
        let clock = std::mem::take(&mut self.clock);
        for (event, work) in clock.marks {
            event.synchronize().during("running kernels")?;
            progress.add(work);
        }
        self.stream.synchronize().during("running kernels")?;
        if clock.unmarked > 0.0 {
            progress.add(clock.unmarked);
        }
        let span = |(start, end): &(CudaEvent, CudaEvent)| {
            Ok(Duration::from_secs_f32(
                start.elapsed_ms(end).during("timing kernels")?.max(0.0) / 1e3,
            ))
        };
        clock.spans.iter().map(span).sum()
    }
}
