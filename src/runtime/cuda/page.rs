//! The conveyor's pages, pinned so that a GPU copies them by itself.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cudarc::driver::{CudaEvent, CudaStream, sys};

use super::During;
use super::arena::Arena;
use crate::error::Result;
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
