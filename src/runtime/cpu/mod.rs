//! The CPU backend. It runs the same plan as a GPU, in one arena with the same offsets and
//! in-place updates, so tests without a GPU still test the compiler. It runs one step at a time,
//! on all cores, whatever their streams.

mod custom;
mod elements;
mod kernels;

mod projector;

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

use ndarray::{ArrayView3, ArrayViewMut3};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use super::{Backend, Mode, Progress, Read, SLAB, Span, Write};
use crate::data::Region;
use crate::error::{Error, Result};

use crate::plan::{Plan, Step};
use elements::Operands;

/// The available and the total memory, in bytes.
pub(super) fn memory() -> (u64, u64) {
    let system = System::new_with_specifics(
        RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()),
    );
    let limit = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory);
    (system.available_memory().min(limit), system.total_memory().min(limit))
}

pub(super) struct Cpu {
    arena: Vec<f32>,
    /// By loop depth.
    counters: Vec<usize>,
    scalars: VecDeque<Vec<f32>>,
    profiled: bool,
    began: Instant,
    spans: Vec<Span>,
}

impl Cpu {
    pub fn load(plan: &Plan) -> Result<Self> {
        let refused = |()| Error::Memory { needed: plan.arena_bytes, available: memory().0 };
        let arena = bytemuck::try_zeroed_vec(plan.arena_bytes as usize / 4).map_err(refused)?;
        Ok(Self {
            arena,
            counters: Vec::new(),
            scalars: VecDeque::new(),
            profiled: false,
            began: Instant::now(),
            spans: Vec::new(),
        })
    }

    /// Each slab of a step's row-major array, and its floats.
    fn slabs(&mut self, plan: &Plan, step: &Step) -> impl Iterator<Item = (Region, &mut [f32])> {
        let (offset, shape) = step.copied(plan);
        let mut rest = &mut self.arena[offset as usize / 4..];
        Region::slabs(shape, SLAB).map(move |slab| {
            let floats = rest.split_off_mut(..crate::data::elements(slab.shape));
            (slab, floats.expect("inside the arena"))
        })
    }

    fn timed(&mut self, step: &Step, job: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let start = self.began.elapsed();
        job(self)?;
        let (end, is_copy) = (self.began.elapsed(), step.action.copied().is_some());
        match self.spans.last_mut() {
            Some(last) if !(self.profiled || is_copy || last.is_copy) => last.end = end,
            _ => self.spans.push(Span { step: step.id, stream: step.stream, is_copy, start, end }),
        }
        Ok(())
    }
}

impl Backend for Cpu {
    fn begin(&mut self, mode: Mode) -> Result<()> {
        if mode.poisoned {
            self.arena.fill(f32::NAN);
        }
        self.scalars.clear();
        (self.profiled, self.began, self.spans) = (mode.profiled, Instant::now(), Vec::new());
        Ok(())
    }

    fn upload(&mut self, plan: &Plan, step: &Step, read: &mut Read<'_>) -> Result<()> {
        self.timed(step, |cpu| {
            cpu.slabs(plan, step).try_for_each(|(slab, floats)| {
                read(
                    slab,
                    ArrayViewMut3::from_shape(slab.shape, floats).expect("sized for the slab"),
                )
            })
        })
    }

    fn download(
        &mut self,
        plan: &Plan,
        step: &Step,
        write: &mut Write<'_>,
        _: &Progress<'_>,
    ) -> Result<()> {
        self.timed(step, |cpu| {
            cpu.slabs(plan, step).try_for_each(|(slab, floats)| {
                write(slab, ArrayView3::from_shape(slab.shape, floats).expect("sized for the slab"))
            })
        })
    }

    fn launch(&mut self, plan: &Plan, step: &Step, progress: &Progress<'_>) -> Result<()> {
        self.timed(step, |cpu| {
            let (operands, results) =
                Operands::around(plan, &mut cpu.arena, step.kernel(), &cpu.counters);
            kernels::run(step.kernel(), &operands, results, progress);
            Ok(())
        })
    }

    fn start_trip(&mut self, depth: usize, trip: usize) -> Result<()> {
        self.counters.truncate(depth);
        self.counters.push(trip);
        Ok(())
    }

    fn end_loop(&mut self) -> Result<()> {
        Ok(())
    }

    fn replay(&mut self, _: &[&Step], _: usize, _: Range<usize>, _: &Progress<'_>) -> Result<bool> {
        Ok(false)
    }

    fn send_scalars(&mut self, offsets: &[u64]) -> Result<()> {
        self.scalars
            .push_back(offsets.iter().map(|&offset| self.arena[offset as usize / 4]).collect());
        Ok(())
    }

    fn receive_scalars(&mut self, _: &Progress<'_>) -> Result<Vec<f32>> {
        Ok(self.scalars.pop_front().expect("sent before"))
    }

    fn read(&mut self, offset: u64, floats: &mut [f32]) -> Result<()> {
        floats.copy_from_slice(&self.arena[offset as usize / 4..][..floats.len()]);
        Ok(())
    }

    fn write(&mut self, offset: u64, floats: &[f32]) -> Result<()> {
        self.arena[offset as usize / 4..][..floats.len()].copy_from_slice(floats);
        Ok(())
    }

    fn finish(&mut self, _: &Progress<'_>) -> Result<Vec<Span>> {
        Ok(std::mem::take(&mut self.spans))
    }
}
