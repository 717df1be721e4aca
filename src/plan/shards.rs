//! A plan in shards: each device keeps its own part of every array for the whole run, and messages
//! carry what another device needs of it.
//!
//! Nothing in such a plan is a barrier for all devices. The edges of a loop order only the streams
//! of one device, and two devices meet only in the three steps of a message.

use std::fmt;
use std::ops::Range;

use itertools::Itertools;
use slotmap::SecondaryMap;

use super::{Plan, Step};
use crate::data::{Region, Shape};
use crate::graph::{Carry, Loop, Message, Value};

#[derive(Clone, Debug, Default)]
pub(crate) struct Shards {
    /// Each device's, of the volume. There are none if the graph has no projector that is shared.
    pub slices: Vec<Range<usize>>,
    /// For each device's part of a loop's state: the whole array's shape, and where the part lies.
    pub parts: SecondaryMap<Value, (Shape, Region)>,
}

impl fmt::Display for Shards {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.slices.iter().map(Range::len).minmax().into_option() {
            None => f.write_str("in shards"),
            Some((1, 1)) => f.write_str("in shards of 1 slice"),
            Some((least, most)) if least == most => write!(f, "in shards of {most} slices"),
            Some((least, most)) => write!(f, "in shards of {least} to {most} slices"),
        }
    }
}

/// One step of a message.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Exchange {
    pub role: Role,
    pub message: Message,
    /// On the step's own device.
    pub array: Value,
    /// For the receiver, the array that was sent, unless another process has that.
    pub source: Option<Value>,
}

/// Each waits for the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Role {
    /// The array is ready.
    Send,
    /// The other device copies it.
    Receive,
    /// The sender may use its memory again.
    Release,
}

impl Exchange {
    pub fn new(role: Role, message: Message, array: Value) -> Self {
        Self { role, message, array, source: None }
    }

    /// It tells this step from all others.
    pub fn key(&self) -> (usize, Role) {
        (self.message.number, self.role)
    }

    /// That of the other device's step which must come first.
    pub fn awaited(&self) -> Option<(usize, Role)> {
        match self.role {
            Role::Send => None,
            Role::Receive => Some((self.message.number, Role::Send)),
            Role::Release => Some((self.message.number, Role::Receive)),
        }
    }
}

impl Plan {
    /// Whether it has the shards of several devices, and not just one rank's.
    pub(crate) fn has_all_shards(&self) -> bool {
        self.shards.is_some() && self.arenas.len() > 1
    }

    /// A loop's carries, for each device that has any of its own.
    pub(crate) fn carries_by_device<'a>(&self, inner: &'a Loop<Step>) -> Vec<&'a [Carry]> {
        let space =
            |carry: &Carry| self.has_all_shards().then(|| self.address(carry.current).space);
        inner.carries.chunk_by(|a, b| space(a) == space(b)).collect()
    }

    /// The shape of the whole of a loop's state, and the region of it that this array holds.
    pub(crate) fn part(&self, state: Value) -> (Shape, Region) {
        let shape = self.layout(state).shape;
        let part = self.shards.as_ref().and_then(|shards| shards.parts.get(state));
        part.copied().unwrap_or((shape, Region::new([0; 3], shape)))
    }
}
