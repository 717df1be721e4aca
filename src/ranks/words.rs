//! The memory of messages. That of long ones is used again, because fresh memory takes the system
//! longer to hand out than a message takes to send. On a GPU's host it is pinned too.

use std::ops::{Deref, DerefMut};
use std::sync::mpsc::{Receiver, Sender, channel};

/// Arrays travel in messages of up to so many words.
pub(crate) const PIECE: usize = 1 << 20;

/// A shorter message would waste most of a piece.
const SHORTEST: usize = PIECE / 16;

pub(crate) type Buffer = Box<dyn DerefMut<Target = [u32]> + Send>;

/// Makes a buffer of so many words, if it can.
pub(crate) type BufferMaker = Box<dyn Fn(usize) -> Option<Buffer> + Send>;

/// The most memory that an array of so many words takes on its way.
pub(crate) fn room_for(count: usize) -> usize {
    if count < SHORTEST { count } else { count.next_multiple_of(PIECE) }
}

pub(super) struct Pool {
    maker: Option<BufferMaker>,
    spare: (Sender<Buffer>, Receiver<Buffer>),
}

impl Pool {
    pub fn new(maker: Option<BufferMaker>) -> Self {
        Self { maker, spare: channel() }
    }

    /// Room for so many words. It may hold those of an earlier message.
    pub fn words(&self, count: usize) -> Words {
        if !(SHORTEST..=PIECE).contains(&count) {
            return Words { buffer: Box::new(vec![0; count]), count, pool: None };
        }
        let buffer = self.spare.1.try_recv().ok().or_else(|| self.maker.as_ref()?(PIECE));
        let buffer = buffer.unwrap_or_else(|| Box::new(vec![0; PIECE]));
        Words { buffer, count, pool: Some(self.spare.0.clone()) }
    }
}

/// A message of a [`Communicator`](crate::Communicator). Its words stay in place when it is moved.
pub struct Words {
    buffer: Buffer,
    count: usize,
    pool: Option<Sender<Buffer>>,
}

impl FromIterator<u32> for Words {
    fn from_iter<I: IntoIterator<Item = u32>>(words: I) -> Self {
        let buffer = Vec::from_iter(words);
        Self { count: buffer.len(), buffer: Box::new(buffer), pool: None }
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
        if let Some(pool) = &self.pool {
            // If the pool has gone, that frees it.
            let _ = pool.send(std::mem::replace(&mut self.buffer, Box::new(Vec::new())));
        }
    }
}
