//! A watched loop's scalars on their way to the host.

use std::collections::VecDeque;
use std::sync::Arc;

use cudarc::driver::CudaStream;

use super::arena::Arena;
use super::clock::Clock;
use super::handles::Pinned;
use crate::error::Result;
use crate::runtime::Progress;

#[derive(Default)]
pub(super) struct Scalars {
    /// Each with its number of scalars.
    in_flight: VecDeque<(Pinned, usize)>,
    /// Pinning memory waits for the device, so buffers are used again.
    spare: Vec<(Pinned, usize)>,
}

impl Scalars {
    pub fn forget(&mut self) {
        self.spare.extend(self.in_flight.drain(..));
    }

    pub fn send(&mut self, stream: &Arc<CudaStream>, arena: &Arena, offsets: &[u64]) -> Result<()> {
        let mut buffer = match self.spare.iter().position(|&(_, count)| count == offsets.len()) {
            Some(index) => self.spare.swap_remove(index).0,
            None => Pinned::new(stream.context(), offsets.len())?,
        };
        buffer.receive(stream, arena, offsets)?;
        self.in_flight.push_back((buffer, offsets.len()));
        Ok(())
    }

    pub fn receive(&mut self, clock: &mut Clock, progress: &Progress<'_>) -> Result<Vec<f32>> {
        let (mut buffer, count) = self.in_flight.pop_front().expect("sent before");
        clock.follow(buffer.copied(), progress)?;
        let scalars = buffer.floats(count)?.to_vec();
        self.spare.push((buffer, count));
        Ok(scalars)
    }
}
