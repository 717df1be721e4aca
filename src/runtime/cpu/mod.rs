//! The CPU backend. It runs the same plan as a GPU, with the same arenas, offsets and
//! in-place updates, so tests without a GPU still test the compiler. It runs one step at a time,
//! on all cores, whatever their devices and streams.

mod custom;
mod dense;
mod elements;
mod fourier;
mod kernels;
mod lines;
mod projector;

use std::any::Any;
use std::collections::VecDeque;
use std::ops::{Deref, DerefMut, Range};
use std::time::{Duration, Instant};

use super::{Backend, Mode, Page, PageMaker, Progress, Runs, Span};
use crate::error::{Error, Result};
use crate::memory;
use crate::plan::{ALARM, Action, Address, Kernel, Plan, Space, Step};
use elements::Operands;

/// Floats that are aligned for matrices of `f64`.
struct Arena(Vec<f64>);

impl Arena {
    fn new(bytes: u64) -> Result<Self, ()> {
        bytemuck::try_zeroed_vec(bytes.div_ceil(8) as usize).map(Self)
    }

    fn as_bytes(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.0)
    }
}

impl Page for Arena {
    fn bytes(&mut self) -> Result<&mut [u8]> {
        Ok(self.as_bytes())
    }
}

/// The bytes of each run at its source, and the first at its destination.
fn each(runs: Runs) -> impl Iterator<Item = (Range<usize>, usize)> {
    (0..runs.count).map(move |run| {
        let [from, to] = [runs.from, runs.to].map(|(at, pitch)| (at.offset + run * pitch) as usize);
        (from..from + runs.bytes as usize, to)
    })
}

fn copy_between(source: &mut Arena, destination: &mut Arena, runs: Runs) {
    for (from, to) in each(runs) {
        destination.as_bytes()[to..to + from.len()].copy_from_slice(&source.as_bytes()[from]);
    }
}

impl Deref for Arena {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        bytemuck::cast_slice(&self.0)
    }
}

impl DerefMut for Arena {
    fn deref_mut(&mut self) -> &mut [f32] {
        bytemuck::cast_slice_mut(&mut self.0)
    }
}

pub(super) struct Cpu {
    /// The devices', and last the host's.
    arenas: Vec<Arena>,
    /// By loop depth.
    counters: Vec<usize>,
    scalars: VecDeque<Vec<f32>>,
    profiled: bool,
    began: Instant,
    /// When the current step started, unless its copies have spans of their own.
    started: Option<Duration>,
    spans: Vec<Span>,
}

impl Cpu {
    pub fn load(plan: &Plan) -> Result<Self> {
        let refused = |()| Error::Memory {
            needed: plan.peak_host_bytes(),
            available: memory::host().0,
            host: false,
        };
        let arenas = plan.arenas.iter().chain([&plan.host_arena]).map(|&bytes| Arena::new(bytes));
        Ok(Self {
            arenas: arenas.collect::<Result<_, _>>().map_err(refused)?,
            counters: Vec::new(),
            scalars: VecDeque::new(),
            profiled: false,
            began: Instant::now(),
            started: None,
            spans: Vec::new(),
        })
    }

    /// Makes a kernel's outputs, but not its projection ahead.
    fn run(
        &mut self,
        plan: &Plan,
        (step, tile): (&Step, usize),
        kernel: &Kernel,
        report: &(dyn Fn(f64) + Sync),
    ) {
        let fourier = kernel.projector().filter(|own| own.projection.system.fourier.is_some());
        let outputs = kernel.outputs.iter().map(|output| output.value);
        let written = outputs.chain(fourier.and_then(|own| own.workspace));
        let arena = &mut self.arenas[step.device];
        let (operands, mut results) =
            Operands::around(plan, (step, tile), arena, written, &self.counters);
        let views = results.iter_mut().map(|own| own.view_mut()).collect();
        kernels::run(kernel, &operands, views, report);
        if !kernels::passes_check(kernel, &results, tile, &self.counters) {
            self.arenas[step.device][ALARM as usize / 4] = f32::NAN;
        }
    }

    /// An arena's number, and some floats in it.
    fn locate(&self, at: Address, length: usize) -> (usize, Range<usize>) {
        let arena =
            if let Space::Device(device) = at.space { device } else { self.arenas.len() - 1 };
        (arena, at.offset as usize / 4..at.offset as usize / 4 + length)
    }
}

impl Backend for Cpu {
    fn begin(&mut self, mode: Mode) -> Result<()> {
        if mode.poisoned {
            self.arenas.iter_mut().for_each(|arena| arena.fill(f32::NAN));
        }
        if mode.checked {
            let devices = self.arenas.len() - 1;
            self.arenas[..devices].iter_mut().for_each(|arena| arena[ALARM as usize / 4] = 0.0);
        }
        self.scalars.clear();
        (self.profiled, self.began, self.spans) = (mode.profiled, Instant::now(), Vec::new());
        Ok(())
    }

    fn enter(&mut self, _: &Step) -> Result<()> {
        self.started = Some(self.began.elapsed());
        Ok(())
    }

    fn launch(
        &mut self,
        plan: &Plan,
        step: &Step,
        tile: usize,
        progress: &Progress<'_>,
    ) -> Result<()> {
        if let Some(dense) = step.action.dense() {
            self.dense(plan, step, dense, tile)?;
            progress.add(progress.of(step));
            return Ok(());
        }
        let kernel = step.kernel().at(tile);
        let Some(ahead) = kernel.ahead() else {
            self.run(plan, (step, tile), &kernel, &|share| progress.add(share * progress.of(step)));
            return Ok(());
        };
        let report = |share: f64| progress.add(0.5 * share * progress.of(step));
        self.run(plan, (step, tile), &kernel, &report);
        let depth = ahead.projector().and_then(|own| own.subset.as_ref()).expect("in a loop").depth;
        self.counters[depth] += 1;
        self.run(plan, (step, tile), &ahead, &report);
        self.counters[depth] -= 1;
        Ok(())
    }

    fn page_maker(&self) -> PageMaker {
        Box::new(|needed| match Arena::new(needed) {
            Ok(page) => Ok(Box::new(page)),
            Err(()) => Err(Error::Memory { needed, available: memory::host().0, host: true }),
        })
    }

    fn copy_page(&mut self, step: &Step, page: &mut dyn Page, runs: Runs) -> Result<()> {
        let page = (page as &mut dyn Any).downcast_mut().expect("made here");
        let (arena, start) = (&mut self.arenas[step.device], self.began.elapsed());
        match step.action {
            Action::Fetch(_) => copy_between(page, arena, runs),
            _ => copy_between(arena, page, runs),
        }
        let end = self.began.elapsed();
        self.spans.push(Span { step: step.id, lane: step.lane(), is_copy: true, start, end });
        self.started = None;
        Ok(())
    }

    fn idle(&mut self, _: &Progress<'_>) -> Result<()> {
        Ok(())
    }

    fn copy(&mut self, _: &Step, runs: Runs) -> Result<()> {
        let [source, destination] = [runs.from, runs.to].map(|(at, _)| self.locate(at, 0).0);
        match self.arenas.get_disjoint_mut([source, destination]) {
            Ok([source, destination]) => copy_between(source, destination, runs),
            Err(_) => each(runs)
                .for_each(|(from, to)| self.arenas[source].as_bytes().copy_within(from, to)),
        }
        Ok(())
    }

    fn clear(&mut self, step: &Step, offset: u64, bytes: u64) -> Result<()> {
        self.arenas[step.device].as_bytes()[offset as usize..][..bytes as usize].fill(0);
        Ok(())
    }

    fn leave(&mut self, step: &Step) -> Result<()> {
        let (Some(start), end) = (self.started, self.began.elapsed()) else { return Ok(()) };
        let is_copy = self.profiled && step.action.copied().is_some();
        match self.spans.last_mut() {
            Some(last) if !self.profiled && !last.is_copy => last.end = end,
            _ => self.spans.push(Span { step: step.id, lane: step.lane(), is_copy, start, end }),
        }
        Ok(())
    }

    fn start_trip(&mut self, depth: usize, trip: usize) -> Result<()> {
        self.counters.truncate(depth);
        self.counters.push(trip);
        Ok(())
    }

    fn barrier(&mut self) -> Result<()> {
        Ok(())
    }

    fn replay(&mut self, _: &[&Step], _: usize, _: Range<usize>, _: &Progress<'_>) -> Result<bool> {
        Ok(false)
    }

    fn send_scalars(&mut self, addresses: &[Address]) -> Result<()> {
        let places = addresses.iter().map(|&at| self.locate(at, 1));
        self.scalars
            .push_back(places.map(|(arena, range)| self.arenas[arena][range.start]).collect());
        Ok(())
    }

    fn receive_scalars(&mut self, _: &Progress<'_>) -> Result<Vec<f32>> {
        Ok(self.scalars.pop_front().expect("sent before"))
    }

    fn read(&mut self, from: Address, floats: &mut [f32]) -> Result<()> {
        let (arena, range) = self.locate(from, floats.len());
        floats.copy_from_slice(&self.arenas[arena][range]);
        Ok(())
    }

    fn write(&mut self, to: Address, floats: &[f32]) -> Result<()> {
        let (arena, range) = self.locate(to, floats.len());
        self.arenas[arena][range].copy_from_slice(floats);
        Ok(())
    }

    fn finish(&mut self, _: &Progress<'_>) -> Result<Vec<Span>> {
        Ok(std::mem::take(&mut self.spans))
    }
}
