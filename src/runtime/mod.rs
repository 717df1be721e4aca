//! Runs plans: one walk over the steps, with a CPU and a CUDA backend beneath it.
//! Nothing here knows how a plan was made.

mod cpu;
mod cuda;
mod device;
mod loaded;
mod progress;
mod walk;

use std::ops::Range;
use std::time::Duration;

use ndarray::{ArrayView3, ArrayViewMut3};

pub use device::{Device, Library};
pub use loaded::{Bindings, LoadedPlan, Timings};
use progress::Progress;

use crate::data::Region;
use crate::error::Result;
use crate::graph::Value;
use crate::plan::{Kernel, Plan};

/// Copies move this many elements at a time, or one plane if that is more.
const SLAB: usize = 4 << 20;

type Read<'a> = dyn FnMut(Region, ArrayViewMut3<'_, f32>) -> Result<()> + 'a;
type Write<'a> = dyn FnMut(Region, ArrayView3<'_, f32>) -> Result<()> + 'a;

/// A device with one plan's arena and kernels. It may run behind its caller, but keeps the order.
trait Backend: Send {
    /// Starts a run, whatever became of the last.
    fn begin(&mut self) -> Result<()>;

    fn upload(&mut self, plan: &Plan, to: Value, read: &mut Read<'_>) -> Result<()>;

    fn download(&mut self, plan: &Plan, from: Value, write: &mut Write<'_>) -> Result<()>;

    fn launch(&mut self, plan: &Plan, kernel: &Kernel, progress: &Progress<'_>) -> Result<()>;

    /// Sets the counter of the loop at `depth`.
    fn set_counter(&mut self, depth: usize, trip: usize) -> Result<()>;

    /// Runs some trips of an innermost loop.
    fn repeat(
        &mut self,
        plan: &Plan,
        body: &[&Kernel],
        depth: usize,
        trips: Range<usize>,
        progress: &Progress<'_>,
    ) -> Result<()> {
        for trip in trips {
            self.set_counter(depth, trip)?;
            body.iter().try_for_each(|kernel| self.launch(plan, kernel, progress))?;
        }
        Ok(())
    }

    /// Waits for the kernels launched so far, and returns the time that they took since last asked.
    fn finish(&mut self, progress: &Progress<'_>) -> Result<Duration>;
}
