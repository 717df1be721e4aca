//! Finds room in an arena. Blocks may share bytes if they are not alive during the same steps.

use std::ops::Range;

use crate::plan::ALIGNMENT;

/// The start of the shortest gap that holds so many bytes, or else the end of all that is taken.
/// The ranges come in the order of their starts.
pub(super) fn tightest_gap(taken: impl Iterator<Item = Range<u64>>, bytes: u64) -> u64 {
    let (mut free, mut best) = (0, None);
    for range in taken {
        if range.start >= free + bytes {
            let gap = (range.start - free, free);
            best = Some(best.map_or(gap, |best| gap.min(best)));
        }
        free = free.max(range.end);
    }
    best.map_or(free, |(_, offset)| offset)
}

#[derive(Clone, Default)]
pub(super) struct Allocator {
    /// In the order of their offsets, each with its first and last step.
    taken: Vec<(Range<u64>, [usize; 2])>,
}

impl Allocator {
    /// Takes the tightest place, if that ends within `room`.
    pub fn take(&mut self, bytes: u64, life: [usize; 2], room: u64) -> Option<u64> {
        let alive =
            self.taken.iter().filter(|(_, other)| other[0] <= life[1] && life[0] <= other[1]);
        let offset = tightest_gap(alive.map(|(range, _)| range.clone()), bytes);
        ((offset + bytes).next_multiple_of(ALIGNMENT) <= room).then(|| {
            self.reserve(offset, bytes, life);
            offset
        })
    }

    pub fn reserve(&mut self, offset: u64, bytes: u64, life: [usize; 2]) {
        let end = (offset + bytes).next_multiple_of(ALIGNMENT);
        // An array has thousands of chunks, and joining them keeps the list short.
        match self.taken.iter_mut().find(|(range, other)| range.end == offset && *other == life) {
            Some((range, _)) => range.end = end,
            None => {
                let index = self.taken.partition_point(|(range, _)| range.start < offset);
                self.taken.insert(index, (offset..end, life));
            }
        }
    }

    pub fn bytes(&self) -> u64 {
        self.taken.iter().map(|(range, _)| range.end).max().unwrap_or(0)
    }
}
