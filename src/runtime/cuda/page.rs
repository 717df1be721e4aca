//! The conveyor's pages and the ranks' messages, pinned so that a GPU copies them by itself.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cudarc::driver::{CudaEvent, CudaStream, sys};

use super::During;
use super::arena::Arena;
use crate::error::Result;
use crate::ranks::Buffer;
use crate::runtime::{Page, Runs};

/// Waking a thread can take a millisecond, so one that waits for a copy spins until that hardly
/// counts. Then it sleeps, and leaves its core to those that read and write.
const SPIN: Duration = Duration::from_millis(50);

pub(super) struct PinnedPage {
    memory: Arena,
    /// The ends of the copies that may still use it.
    copies: Vec<CudaEvent>,
}

impl PinnedPage {
    pub fn new(stream: &Arc<CudaStream>, bytes: u64) -> Result<Self> {
        Ok(Self { memory: Arena::pinned(stream, bytes)?, copies: Vec::new() })
    }

    /// Queues a copy to the arena, or from it.
    pub fn copy(
        &mut self,
        arena: &Arena,
        is_fetch: bool,
        stream: &CudaStream,
        runs: Runs,
    ) -> Result<()> {
        let [from, to] = if is_fetch { [&self.memory, arena] } else { [arena, &self.memory] };
        let queued = from.send(to, stream, runs);
        let end = stream.record_event(Some(sys::CUevent_flags::CU_EVENT_BLOCKING_SYNC));
        self.copies.push(end.during("recording an event")?);
        queued
    }

    fn wait(&mut self) -> Result<()> {
        let start = Instant::now();
        while self.copies.iter().any(|end| !end.is_complete()) && start.elapsed() < SPIN {
            std::thread::yield_now();
        }
        self.copies.drain(..).try_for_each(|end| end.synchronize()).during("waiting for a copy")
    }
}

impl Page for PinnedPage {
    fn bytes(&mut self) -> Result<&mut [u8]> {
        self.wait()?;
        Ok(self.memory.on_host())
    }
}

impl Drop for PinnedPage {
    fn drop(&mut self) {
        let _ = self.wait();
    }
}

/// Every copy of these is waited for at once.
pub(super) struct PinnedWords(Arena);

impl PinnedWords {
    pub fn buffer(stream: &Arc<CudaStream>, count: usize) -> Option<Buffer> {
        Some(Box::new(Self(Arena::pinned(stream, 4 * count as u64).ok()?)))
    }
}

impl Deref for PinnedWords {
    type Target = [u32];

    fn deref(&self) -> &[u32] {
        bytemuck::cast_slice(self.0.seen_on_host())
    }
}

impl DerefMut for PinnedWords {
    fn deref_mut(&mut self) -> &mut [u32] {
        bytemuck::cast_slice_mut(self.0.on_host())
    }
}
