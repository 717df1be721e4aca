//! A first-fit allocator. Blocks may share bytes if they are not alive during the same steps.

use std::ops::Range;

use crate::plan::ALIGNMENT;

#[derive(Clone, Default)]
pub(super) struct Allocator {
    /// In the order of their offsets, each with its first and last step.
    taken: Vec<(Range<u64>, [usize; 2])>,
}

impl Allocator {
    /// Takes the lowest free place, if that ends within `room`.
    pub fn take(&mut self, bytes: u64, life: [usize; 2], room: u64) -> Option<u64> {
        let (bytes, mut offset) = (bytes.next_multiple_of(ALIGNMENT), 0);
        for (range, _) in
            self.taken.iter().filter(|(_, other)| other[0] <= life[1] && life[0] <= other[1])
        {
            if offset + bytes <= range.start {
                break;
            }
            offset = offset.max(range.end);
        }
        (offset + bytes <= room).then(|| {
            self.reserve(offset, bytes, life);
            offset
        })
    }

    pub fn reserve(&mut self, offset: u64, bytes: u64, life: [usize; 2]) {
        let index = self.taken.partition_point(|(range, _)| range.start < offset);
        self.taken.insert(index, (offset..(offset + bytes).next_multiple_of(ALIGNMENT), life));
    }

    pub fn bytes(&self) -> u64 {
        self.taken.iter().map(|(range, _)| range.end).max().unwrap_or(0)
    }
}
