//! An array on its way from one device to another. Only the pass `shard` puts these in a graph.

use crate::data::{Order, Region};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Message {
    /// Its place among a plan's messages.
    pub number: usize,
    /// A device sends all its messages of one round before it receives any.
    pub round: usize,
    pub from: usize,
    pub to: usize,
    /// What it holds of the whole array.
    pub region: Region,
    /// Both devices keep it in this order, so it travels as one run of bytes.
    pub order: Order,
}
