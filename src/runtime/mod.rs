//! Runs plans: one walk over the steps, with a CPU and a CUDA backend beneath it.
//! Nothing here knows how a plan was made.

mod bindings;
mod cpu;
mod cuda;
mod device;
mod identity;
mod loaded;
mod profile;
mod progress;
mod shuffle;
mod walk;
mod watch;

use std::ops::Range;

use ndarray::{ArrayView3, ArrayViewMut3};

pub use bindings::Bindings;
pub use device::{Device, Library};
pub use loaded::{LoadedPlan, Timings};
use profile::Span;
pub use profile::{KernelTime, Profile};
use progress::Progress;

use crate::data::Region;
use crate::error::Result;

use crate::plan::{Plan, Step};

/// Copies move this many elements at a time, or one plane if that is more.
const SLAB: usize = 4 << 20;

type Read<'a> = dyn FnMut(Region, ArrayViewMut3<'_, f32>) -> Result<()> + 'a;
type Write<'a> = dyn FnMut(Region, ArrayView3<'_, f32>) -> Result<()> + 'a;

/// How a run is to be made.
#[derive(Clone, Copy)]
struct Mode {
    /// Time every step, not just each stretch of kernels.
    profiled: bool,
    /// Start from an arena full of NaN, so that a read of padding or of an unwritten array shows.
    poisoned: bool,
}

/// A device with one plan's arena and kernels. It gets the steps in a legal order and may run
/// behind its caller, as long as it keeps each step after its stream and its waits.
trait Backend: Send {
    /// Starts a run, whatever became of the last.
    fn begin(&mut self, mode: Mode) -> Result<()>;

    fn upload(&mut self, plan: &Plan, step: &Step, read: &mut Read<'_>) -> Result<()>;

    fn download(
        &mut self,
        plan: &Plan,
        step: &Step,
        write: &mut Write<'_>,
        progress: &Progress<'_>,
    ) -> Result<()>;

    fn launch(&mut self, plan: &Plan, step: &Step, progress: &Progress<'_>) -> Result<()>;

    /// Starts a trip of the loop at `depth`, once all streams have met.
    fn start_trip(&mut self, depth: usize, trip: usize) -> Result<()>;

    /// Makes all streams meet after a loop.
    fn end_loop(&mut self) -> Result<()>;

    /// Runs some trips of an innermost loop at once, or returns false to get them step by step.
    fn replay(
        &mut self,
        body: &[&Step],
        depth: usize,
        trips: Range<usize>,
        progress: &Progress<'_>,
    ) -> Result<bool>;

    /// Starts copying scalars to the host, once all streams have met.
    fn send_scalars(&mut self, offsets: &[u64]) -> Result<()>;

    /// Waits for the oldest of those copies.
    fn receive_scalars(&mut self, progress: &Progress<'_>) -> Result<Vec<f32>>;

    /// Waits for all work, and copies from the arena.
    fn read(&mut self, offset: u64, floats: &mut [f32]) -> Result<()>;

    /// Waits for all work, and copies into the arena.
    fn write(&mut self, offset: u64, floats: &[f32]) -> Result<()>;

    /// Waits for the run's end, and returns when the device was busy.
    fn finish(&mut self, progress: &Progress<'_>) -> Result<Vec<Span>>;
}
