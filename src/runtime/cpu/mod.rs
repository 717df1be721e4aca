//! The CPU backend. It runs the same plan as a GPU, in one arena with the same offsets and
//! in-place updates, so tests without a GPU still test the compiler.

mod elements;
mod kernels;
mod lines;
mod projector;
mod rays;

use std::time::Duration;

use ndarray::{ArrayView3, ArrayViewMut3};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use super::walk::timed;
use super::{Backend, Progress, Read, SLAB, Write};
use crate::data::Region;
use crate::error::{Error, Result};
use crate::graph::Value;
use crate::plan::{Kernel, Plan};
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
    busy: Duration,
}

impl Cpu {
    pub fn load(plan: &Plan) -> Result<Self> {
        let refused = |()| Error::Memory { needed: plan.arena_bytes, available: memory().0 };
        let mut arena = bytemuck::try_zeroed_vec(plan.arena_bytes as usize / 4).map_err(refused)?;
        if cfg!(debug_assertions) {
            // A read of padding or of an unwritten array then shows in the tests.
            arena.fill(f32::NAN);
        }
        Ok(Self { arena, counters: Vec::new(), busy: Duration::ZERO })
    }

    /// Each slab of a row-major array, and its floats.
    fn slabs(&mut self, plan: &Plan, value: Value) -> impl Iterator<Item = (Region, &mut [f32])> {
        let mut rest = &mut self.arena[plan.offset(value) as usize / 4..];
        Region::slabs(plan.layout(value).shape, SLAB).map(move |slab| {
            (
                slab,
                rest.split_off_mut(..crate::data::elements(slab.shape)).expect("inside the arena"),
            )
        })
    }
}

impl Backend for Cpu {
    fn begin(&mut self) -> Result<()> {
        self.busy = Duration::ZERO;
        Ok(())
    }

    fn upload(&mut self, plan: &Plan, to: Value, read: &mut Read<'_>) -> Result<()> {
        self.slabs(plan, to).try_for_each(|(slab, floats)| {
            read(slab, ArrayViewMut3::from_shape(slab.shape, floats).expect("sized for the slab"))
        })
    }

    fn download(&mut self, plan: &Plan, from: Value, write: &mut Write<'_>) -> Result<()> {
        self.slabs(plan, from).try_for_each(|(slab, floats)| {
            write(slab, ArrayView3::from_shape(slab.shape, floats).expect("sized for the slab"))
        })
    }

    fn launch(&mut self, plan: &Plan, kernel: &Kernel, progress: &Progress<'_>) -> Result<()> {
        let (operands, result) =
            Operands::around(plan, &mut self.arena, kernel.result, &self.counters);
        timed(&mut self.busy, || kernels::run(kernel, &operands, result, progress));
        Ok(())
    }

    fn set_counter(&mut self, depth: usize, trip: usize) -> Result<()> {
        self.counters.truncate(depth);
        self.counters.push(trip);
        Ok(())
    }

    fn finish(&mut self, _: &Progress<'_>) -> Result<Duration> {
        Ok(std::mem::take(&mut self.busy))
    }
}
