//! Runs plans: one walk over the steps, with a CPU and a CUDA backend beneath it.
//! Nothing here knows how a plan was made.

mod bindings;
mod conveyor;
mod countdown;
mod cpu;
mod cuda;
mod device;
mod host_io;
mod host_step;
mod identity;
mod lent;
mod loaded;
mod messages;
mod profile;
mod progress;
mod shuffle;
mod slopes;
mod snapshot;
mod transfer;
mod walk;
mod watch;

use std::any::Any;
use std::ops::Range;

pub use bindings::Bindings;
pub use countdown::Countdown;
pub use device::{Device, Library};
pub use loaded::{LoadedPlan, Timings};
use profile::Span;
pub use profile::{KernelTime, Profile};
use progress::Progress;

use crate::error::Result;
use crate::plan::{Address, Plan, Step};
use crate::ranks::BufferMaker;

/// How a run is to be made.
#[derive(Clone, Copy)]
struct Mode {
    /// Time the device's work at all.
    timed: bool,
    /// Time every step, not just each stretch of kernels.
    profiled: bool,
    /// The plan has a NaN check, whose alarms must be cleared.
    checked: bool,
    /// Start from an arena full of NaN, so that a read of padding or of an unwritten array shows.
    poisoned: bool,
}

/// Evenly spaced runs of bytes, on their way between two arenas.
#[derive(Clone, Copy)]
struct Runs {
    count: u64,
    bytes: u64,
    /// At the source and at the destination: the first run, and the bytes from one to the next.
    from: (Address, u64),
    to: (Address, u64),
}

impl Runs {
    fn one(from: Address, to: Address, bytes: u64) -> Self {
        Self { count: 1, bytes, from: (from, bytes), to: (to, bytes) }
    }
}

/// Host memory that a device can copy to and from.
trait Page: Any + Send {
    /// Waits for its copies. The bytes are aligned for any number.
    fn bytes(&mut self) -> Result<&mut [u8]>;
}

/// Makes a page of so many bytes, on any thread.
type PageMaker = Box<dyn Fn(u64) -> Result<Box<dyn Page>> + Send + Sync>;

/// Devices of one kind with one plan's arenas and kernels. It gets the steps in a legal order and
/// may run behind its caller, as long as it keeps each step after its stream and its waits.
trait Backend: Send {
    /// Starts a run, whatever became of the last.
    fn begin(&mut self, mode: Mode) -> Result<()>;

    /// Its GPU, if it has exactly one. Only then can it work on a caller's arrays where they are.
    fn only_card(&mut self) -> Option<&mut cuda::Card> {
        None
    }

    /// Comes before a step's work, which is any of the calls from here to `leave`.
    fn enter(&mut self, step: &Step) -> Result<()>;

    fn launch(
        &mut self,
        plan: &Plan,
        step: &Step,
        tile: usize,
        progress: &Progress<'_>,
    ) -> Result<()>;

    fn page_maker(&self) -> PageMaker;

    /// For messages between ranks, if some memory is better for [`read`](Self::read) and
    /// [`write`](Self::write) than any other.
    fn buffer_maker(&self) -> Option<BufferMaker> {
        None
    }

    /// A fetch's copy from a page, or a store's to one. The page stands for the host's arena.
    fn copy_page(&mut self, step: &Step, page: &mut dyn Page, runs: Runs) -> Result<()>;

    /// Reports the work that has ended, while the host waits for something else. That wait counts
    /// as no step's time.
    fn idle(&mut self, progress: &Progress<'_>) -> Result<()>;

    /// Every transfer between arenas is one of these, also from one device to another.
    fn copy(&mut self, step: &Step, runs: Runs) -> Result<()>;

    fn clear(&mut self, step: &Step, offset: u64, bytes: u64) -> Result<()>;

    fn leave(&mut self, step: &Step) -> Result<()>;

    /// Starts a trip of the loop at `depth`, after a barrier.
    fn start_trip(&mut self, depth: usize, trip: usize) -> Result<()>;

    /// Keeps all later work on any stream of any device behind all earlier work. In shards, that is
    /// behind the same device's.
    fn barrier(&mut self) -> Result<()>;

    /// Runs some trips of an innermost loop at once, or returns false to get them step by step.
    fn replay(
        &mut self,
        body: &[&Step],
        depth: usize,
        trips: Range<usize>,
        progress: &Progress<'_>,
    ) -> Result<bool>;

    /// Starts copying scalars to the host, after a barrier. They are in the order of their devices.
    fn send_scalars(&mut self, addresses: &[Address]) -> Result<()>;

    /// Waits for the oldest of those copies.
    fn receive_scalars(&mut self, progress: &Progress<'_>) -> Result<Vec<f32>>;

    /// Waits for all work, and copies from an arena.
    fn read(&mut self, from: Address, floats: &mut [f32]) -> Result<()>;

    /// Waits for all work, and copies into an arena.
    fn write(&mut self, to: Address, floats: &[f32]) -> Result<()>;

    /// Waits for the run's end, and returns when the device was busy.
    fn finish(&mut self, progress: &Progress<'_>) -> Result<Vec<Span>>;
}
