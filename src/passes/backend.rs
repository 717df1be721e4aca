//! The back end: it gives one device's steps their buffers, streams and offsets.
//!
//! The steps are a whole plan if everything fits, and else one nest of loops over tiles.

use slotmap::{SecondaryMap, SlotMap};

use super::{coalesce, place, streams};
use crate::graph::{Block, Value};
use crate::plan::{Action, Array, Buffer, Layout, Step};

/// Its steps, buffers and offsets all count from zero.
pub(super) struct Lowered {
    pub body: Block<Step>,
    pub arrays: SecondaryMap<Value, Array>,
    pub buffers: Vec<Buffer>,
    pub bytes: u64,
}

pub(super) fn lower(
    mut body: Block<Action>,
    layouts: &SlotMap<Value, Layout>,
    in_place: bool,
    streams: usize,
) -> Lowered {
    let arrays = coalesce::run(&mut body, layouts, in_place, streams > 1);
    let (body, order) = streams::run(body, &arrays, streams);
    let (buffers, bytes) = place::run(&body, &arrays, &order);
    Lowered { body, arrays, buffers, bytes }
}
