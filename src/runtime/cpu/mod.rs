//! The CPU backend. It runs the same plan as a GPU, with the same arenas, offsets and
//! in-place updates, so tests without a GPU still test the compiler. It runs one step at a time,
//! on all cores, whatever their devices and streams.

mod custom;
mod dense;
mod elements;
mod kernels;
mod projector;

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut, Range};
use std::time::{Duration, Instant};

use ndarray::{ArrayView3, ArrayViewMut3};

use super::{Backend, Downloader, Mode, Progress, Read, Rows, Runs, Span, Write};
use crate::data::{Region, SLAB};
use crate::error::{Error, Result};
use crate::memory;
use crate::plan::{Address, Plan, Space, Step};
use elements::Operands;

/// Floats that are aligned for matrices of `f64`.
struct Arena(Vec<f64>);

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
    /// When the current step started, and whether it has read or written anything but arenas.
    step: (Duration, bool),
    spans: Vec<Span>,
}

impl Cpu {
    pub fn load(plan: &Plan) -> Result<Self> {
        let refused = |()| Error::Memory {
            needed: plan.peak_host_bytes(),
            available: memory::host().0,
            host: false,
        };
        let arenas = plan
            .arenas
            .iter()
            .chain([&plan.host_arena])
            .map(|bytes| bytemuck::try_zeroed_vec(bytes.div_ceil(8) as usize).map(Arena));
        Ok(Self {
            arenas: arenas.collect::<Result<_, _>>().map_err(refused)?,
            counters: Vec::new(),
            scalars: VecDeque::new(),
            profiled: false,
            began: Instant::now(),
            step: Default::default(),
            spans: Vec::new(),
        })
    }

    /// An arena's number, and some floats in it.
    fn locate(&self, at: Address, length: usize) -> (usize, Range<usize>) {
        let arena =
            if let Space::Device(device) = at.space { device } else { self.arenas.len() - 1 };
        (arena, at.offset as usize / 4..at.offset as usize / 4 + length)
    }

    /// Each slab of a row-major array, and its floats.
    fn slabs(
        &mut self,
        step: &Step,
        (offset, shape): Rows,
    ) -> impl Iterator<Item = (Region, &mut [f32])> {
        let mut rest = &mut self.arenas[step.device][offset as usize / 4..];
        Region::slabs(shape, SLAB).map(move |slab| {
            let floats = rest.split_off_mut(..crate::data::elements(slab.shape));
            (slab, floats.expect("inside the arena"))
        })
    }
}

impl Backend for Cpu {
    fn begin(&mut self, mode: Mode) -> Result<()> {
        if mode.poisoned {
            self.arenas.iter_mut().for_each(|arena| arena.fill(f32::NAN));
        }
        self.scalars.clear();
        (self.profiled, self.began, self.spans) = (mode.profiled, Instant::now(), Vec::new());
        Ok(())
    }

    fn enter(&mut self, _: &Step) -> Result<()> {
        self.step = (self.began.elapsed(), false);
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
            progress.add(step.kernel().work());
            return Ok(());
        }
        let kernel = step.kernel().at(tile);
        let (operands, results) =
            Operands::around(plan, &mut self.arenas[step.device], kernel.results(), &self.counters);
        kernels::run(&kernel, &operands, results, progress);
        Ok(())
    }

    fn upload(&mut self, step: &Step, rows: Rows, read: &mut Read<'_>) -> Result<()> {
        self.step.1 = true;
        self.slabs(step, rows).try_for_each(|(slab, floats)| {
            read(slab, ArrayViewMut3::from_shape(slab.shape, floats).expect("sized for the slab"))
        })
    }

    fn download(
        &mut self,
        step: &Step,
        rows: Rows,
        write: &mut Write<'_>,
        _: &Progress<'_>,
    ) -> Result<()> {
        self.step.1 = true;
        self.slabs(step, rows).try_for_each(|(slab, floats)| {
            write(slab, ArrayView3::from_shape(slab.shape, floats).expect("sized for the slab"))
        })
    }

    fn downloader(&mut self, _: &Step) -> Result<Option<Box<dyn Downloader>>> {
        Ok(None)
    }

    fn copy(&mut self, _: &Step, runs: Runs) -> Result<()> {
        for run in 0..runs.count {
            let [(source, from), (destination, to)] = [runs.from, runs.to]
                .map(|(at, pitch)| self.locate(at.plus(run * pitch), runs.bytes as usize / 4));
            match self.arenas.get_disjoint_mut([source, destination]) {
                Ok([source, destination]) => destination[to].copy_from_slice(&source[from]),
                Err(_) => self.arenas[source].copy_within(from, to.start),
            }
        }
        Ok(())
    }

    fn clear(&mut self, step: &Step, rows: Rows) -> Result<()> {
        self.slabs(step, rows).for_each(|(_, floats)| floats.fill(0.0));
        Ok(())
    }

    fn leave(&mut self, step: &Step) -> Result<()> {
        let ((start, is_staged), end) = (self.step, self.began.elapsed());
        let is_copy = is_staged || self.profiled && step.action.copied().is_some();
        match self.spans.last_mut() {
            Some(last) if !self.profiled && last.is_copy == is_copy => last.end = end,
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

    fn send_scalars(&mut self, offsets: &[u64]) -> Result<()> {
        self.scalars
            .push_back(offsets.iter().map(|&offset| self.arenas[0][offset as usize / 4]).collect());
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
