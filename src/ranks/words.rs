//! The memory of messages. It is used again, because fresh memory takes the system longer to hand
//! out than a message takes to send.

use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Arrays travel in messages of up to so many words.
pub(crate) const PIECE: usize = 1 << 20;

static SPARE: Mutex<Vec<Vec<u32>>> = Mutex::new(Vec::new());

fn spare() -> MutexGuard<'static, Vec<Vec<u32>>> {
    SPARE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Gives the system back what no message uses.
pub(super) fn free_spare() {
    spare().clear();
}

/// A message of a [`Communicator`](crate::Communicator). Its words stay in place when it is moved.
#[derive(Debug)]
pub struct Words {
    buffer: Vec<u32>,
    count: usize,
}

impl Words {
    /// Room for so many words. It may hold those of an earlier message.
    pub fn new(count: usize) -> Self {
        let used = if count <= PIECE { spare().pop() } else { None };
        Self { buffer: used.unwrap_or_else(|| vec![0; count.max(PIECE)]), count }
    }
}

impl FromIterator<u32> for Words {
    fn from_iter<I: IntoIterator<Item = u32>>(words: I) -> Self {
        let buffer = Vec::from_iter(words);
        Self { count: buffer.len(), buffer }
    }
}

impl Deref for Words {
    type Target = [u32];

    fn deref(&self) -> &[u32] {
        &self.buffer[..self.count]
    }
}

impl DerefMut for Words {
    fn deref_mut(&mut self) -> &mut [u32] {
        &mut self.buffer[..self.count]
    }
}

impl Drop for Words {
    fn drop(&mut self) {
        if self.buffer.len() == PIECE {
            spare().push(std::mem::take(&mut self.buffer));
        }
    }
}
