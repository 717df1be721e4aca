//! A step of dense linear algebra, and how its columns are distributed over devices.

use std::ops::Range;

use crate::graph::{Precision, Routine, Value};

/// Its arrays are whole matrices. In a nest they are some of the columns, and the kernel's one move
/// is the index of the first. A distributed step lists the operands, outputs and workspace of each
/// device in turn.
#[derive(Clone, Debug)]
pub(crate) struct Dense {
    pub routine: Routine,
    pub precision: Precision,
    /// The whole result's rows and columns.
    pub shape: [usize; 2],
    pub operands: Vec<Value>,
    pub workspaces: Vec<Value>,
    /// With one, the step works on all devices at once, between two nests that scatter and gather.
    pub distribution: Option<BlockCyclic>,
}

impl Dense {
    pub fn devices(&self) -> usize {
        self.distribution.map_or(1, |distribution| distribution.devices)
    }

    /// Its distribution, or one that leaves all columns on one device.
    pub fn distribution_or_whole(&self) -> BlockCyclic {
        self.distribution
            .unwrap_or(BlockCyclic { devices: 1, block: self.shape[0].max(self.shape[1]) })
    }

    /// One device's share of its operands, its outputs or its workspaces.
    pub fn on<'a, T>(&self, device: usize, all: &'a [T]) -> &'a [T] {
        let each = all.len() / self.devices();
        &all[device * each..][..each]
    }
}

/// Blocks of columns go to the devices in turn. The last block may be short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BlockCyclic {
    pub devices: usize,
    pub block: usize,
}

impl BlockCyclic {
    /// On several devices cusolverMg solves for only so many right-hand sides, and silently leaves
    /// the others wrong. So one cycle, a block for each device, has no more columns than this.
    pub const MOST_RIGHT_HAND_SIDES: usize = 2048;

    /// Cuts right-hand sides into batches of whole cycles, so that each is distributed like a
    /// matrix of its own. Returns the column at which each starts on every device, and how many
    /// columns it has.
    pub fn batches(self, columns: usize) -> impl Iterator<Item = (usize, usize)> {
        let width =
            Self::MOST_RIGHT_HAND_SIDES - Self::MOST_RIGHT_HAND_SIDES % (self.devices * self.block);
        (0..columns)
            .step_by(width)
            .map(move |first| (first / self.devices, width.min(columns - first)))
    }

    /// The columns that every device has room for: whole blocks, as cusolverMg wants.
    pub fn room(self, columns: usize) -> usize {
        columns.div_ceil(self.block).div_ceil(self.devices) * self.block
    }

    /// A device's blocks: where each starts on that device, and its columns in the matrix.
    pub fn blocks(
        self,
        device: usize,
        columns: usize,
    ) -> impl Iterator<Item = (usize, Range<usize>)> {
        let Self { devices, block } = self;
        let firsts = (device * block..columns).step_by(devices * block);
        (0..).step_by(block).zip(firsts.map(move |first| first..columns.min(first + block)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::BlockCyclic;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Default::default() })]

        #[test]
        fn blocks_go_to_the_devices_in_turn(devices in 1..=5usize, block in 1..9usize, columns in 1..99usize) {
            let mut owned = vec![Vec::new(); devices];
            for (turn, run) in Vec::from_iter(0..columns).chunks(block).enumerate() {
                owned[turn % devices].extend_from_slice(run);
            }
            let distribution = BlockCyclic { devices, block };
            for (device, expected) in owned.iter().enumerate() {
                let mut held = Vec::new();
                for (start, own) in distribution.blocks(device, columns) {
                    prop_assert_eq!(start, held.len());
                    held.extend(own);
                }
                prop_assert_eq!(&held, expected);
            }
            prop_assert_eq!(distribution.room(columns), owned[0].len().next_multiple_of(block));
        }

        #[test]
        fn batches_hold_each_devices_columns_once(devices in 1..=5usize, block in 1..=256usize, columns in 1..9000usize) {
            let distribution = BlockCyclic { devices, block };
            prop_assert!(distribution.batches(columns).all(|(_, count)| count <= BlockCyclic::MOST_RIGHT_HAND_SIDES));
            for device in 0..devices {
                let held = |first: usize, count| {
                    distribution.blocks(device, count).map(move |(start, own)| (first + start, own.len()))
                };
                let parts = distribution.batches(columns).flat_map(|(first, count)| held(first, count));
                prop_assert!(parts.eq(held(0, columns)));
            }
        }
    }
}
