//! The system's MPI as a [`Communicator`]. Only this file names the `mpi` crate.

use std::sync::OnceLock;

use mpi::Threading;
use mpi::request::{Request, StaticScope};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator as _, Destination, Equivalence, Source};

use super::{Communicator, Ranks, Words};
use crate::error::{Error, Result};

struct World {
    /// A copy of `MPI_COMM_WORLD`, so that a caller's own messages cannot be taken for ours.
    communicator: SimpleCommunicator,
    /// Each with the words that it reads.
    sending: Vec<(Request<'static, [u32]>, Words)>,
}

// SAFETY: its handles belong to no thread, since `start` has made sure that MPI takes calls from any.
unsafe impl Send for World {}

/// They are never dropped, since MPI may have ended by then.
pub(super) fn ranks() -> Result<Ranks> {
    static RANKS: OnceLock<Result<Ranks>> = OnceLock::new();
    RANKS.get_or_init(start).clone()
}

fn start() -> Result<Ranks> {
    extern "C" fn finalize() {
        // SAFETY: MPI was started here, and the program is ending.
        unsafe { mpi::ffi::MPI_Finalize() };
    }
    if let Some((universe, _)) = mpi::initialize_with_threading(Threading::Serialized) {
        std::mem::forget(universe);
        // SAFETY: the function takes nothing, and lives as long as the program.
        unsafe { libc::atexit(finalize) };
    }
    if mpi::environment::threading_support() < Threading::Serialized {
        let message = "MPI was started for one thread; start it with MPI_THREAD_SERIALIZED or more";
        return Err(Error::Device(message.into()));
    }
    Ranks::new(World { communicator: SimpleCommunicator::world().duplicate(), sending: Vec::new() })
}

impl Communicator for World {
    fn rank_and_size(&self) -> (usize, usize) {
        (self.communicator.rank() as usize, self.communicator.size() as usize)
    }

    fn send(&mut self, to: usize, tag: u16, words: Words) -> Result<()> {
        // SAFETY: `sending` keeps the words, unchanged and in their place, until the request has ended.
        let kept = unsafe { std::slice::from_raw_parts(words.as_ptr(), words.len()) };
        let process = self.communicator.process_at_rank(to as i32);
        self.sending.push((process.immediate_send_with_tag(StaticScope, kept, tag.into()), words));
        Ok(())
    }

    fn has_sent_all(&mut self) -> Result<bool> {
        for (request, words) in std::mem::take(&mut self.sending) {
            self.sending.extend(request.test().err().map(|request| (request, words)));
        }
        Ok(self.sending.is_empty())
    }

    fn receive(&mut self, room: &dyn Fn(usize) -> Words) -> Result<Option<(usize, u16, Words)>> {
        Ok(self.communicator.any_process().immediate_matched_probe().map(|(message, status)| {
            let mut words = room(status.count(u32::equivalent_datatype()) as usize);
            message.matched_receive_into(&mut words[..]);
            (status.source_rank() as usize, status.tag() as u16, words)
        }))
    }
}
