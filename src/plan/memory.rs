//! Where a plan's arrays are kept.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use super::Layout;

/// Keeps every array on whole cache lines.
pub(crate) const ALIGNMENT: u64 = 256;

/// In a plan with loops, each device's arena begins with the alarm of the NaN check: an `f32` that
/// is zero until a solver's state is not finite, and then NaN. An `i32` counter for each depth of
/// loops follows.
pub(crate) const ALARM: u64 = 0;
pub(crate) const COUNTERS: u64 = 4;

/// Where a value is stored.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Array {
    pub layout: Layout,
    pub buffer: usize,
}

/// Memory for one array at a time. The values that share it update it in place.
#[derive(Clone, Debug)]
pub(crate) struct Buffer {
    /// What kernels use is one chunk on their device. An array that is worked on in tiles is
    /// row-major, and each of its chunks but the last holds the same number of whole planes.
    pub chunks: Vec<Chunk>,
    /// The first and last step during which it holds something.
    pub life: [usize; 2],
    /// Which cache keeps its chunks on a device, if it is a large array that is worked on in tiles.
    pub kind: Option<Kind>,
    /// If it is a tile's: for each trip, the offset of the part of a whole array that stands in for
    /// it, if any does. It is empty if none ever does.
    pub views: Vec<Option<u64>>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Chunk {
    pub at: Address,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    pub space: Space,
    pub offset: u64,
}

/// One allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Space {
    Device(usize),
    Host,
    /// A file.
    Scratch,
}

/// The two caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Projections,
    Volumes,
}

impl Kind {
    pub const ALL: [Kind; 2] = [Kind::Projections, Kind::Volumes];

    pub fn name(self) -> &'static str {
        match self {
            Kind::Projections => "projections",
            Kind::Volumes => "volumes",
        }
    }
}

impl Buffer {
    /// One chunk on a device.
    pub fn whole(device: usize, offset: u64, bytes: u64, life: [usize; 2]) -> Self {
        let at = Address { space: Space::Device(device), offset };
        Self { chunks: vec![Chunk { at, bytes }], life, kind: None, views: Vec::new() }
    }

    pub fn bytes(&self) -> u64 {
        self.chunks.iter().map(|chunk| chunk.bytes).sum()
    }
}

impl Address {
    pub fn plus(self, bytes: u64) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Space::Device(device) => write!(f, "device {device}"),
            Space::Host => write!(f, "host"),
            Space::Scratch => write!(f, "scratch"),
        }
    }
}

/// For each space in use, the most bytes that are alive at one step, and the first such step.
pub(crate) fn peaks(buffers: &[Buffer]) -> BTreeMap<Space, (u64, usize)> {
    let steps = buffers.iter().map(|buffer| buffer.life[1] + 2).max().unwrap_or(0);
    let mut changes = BTreeMap::new();
    for Buffer { chunks, life: [first, last], .. } in buffers {
        for chunk in chunks {
            let changes = changes.entry(chunk.at.space).or_insert_with(|| vec![0i64; steps]);
            changes[*first] += chunk.bytes as i64;
            changes[last + 1] -= chunk.bytes as i64;
        }
    }
    let peak = |changes: Vec<i64>| {
        let alive = changes.into_iter().scan(0, |alive, change| {
            *alive += change;
            Some(*alive as u64)
        });
        alive.zip(0..).min_by_key(|&(bytes, _)| Reverse(bytes)).expect("a buffer has steps")
    };
    changes.into_iter().map(|(space, changes)| (space, peak(changes))).collect()
}

/// The most bytes that are alive on one device at one step.
pub(crate) fn most_alive(buffers: &[Buffer]) -> u64 {
    let on_device = |(space, (bytes, _))| matches!(space, Space::Device(_)).then_some(bytes);
    peaks(buffers).into_iter().filter_map(on_device).max().unwrap_or(0)
}
