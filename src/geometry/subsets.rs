//! Ordered subsets of a scan's views.

use std::fmt;
use std::ops::Range;

/// The order in which a sweep visits the subsets. Every sweep takes the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SubsetOrder {
    /// Each far from the ones just before it, which converges fastest.
    #[default]
    Spread,
    /// As the views were taken.
    Sequential,
    /// Shuffled by this seed.
    Random(u64),
}

impl fmt::Display for SubsetOrder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            SubsetOrder::Spread => write!(f, "spread"),
            SubsetOrder::Sequential => write!(f, "sequential"),
            SubsetOrder::Random(seed) => write!(f, "random {seed}"),
        }
    }
}

impl SubsetOrder {
    /// Trips take the subsets in the order of this number.
    fn rank(self, trip: u64) -> u64 {
        /// 2^64 over the golden ratio.
        const GOLDEN: u64 = 0x9E37_79B9_7F4A_7C15;
        match self {
            SubsetOrder::Spread => trip.wrapping_mul(GOLDEN.wrapping_neg()),
            SubsetOrder::Sequential => trip,
            // SplitMix64, spelled out because a checkpoint relies on the order that a seed gives.
            SubsetOrder::Random(seed) => {
                let mix = |bits: u64, shift: u32, factor: u64| {
                    (bits ^ bits >> shift).wrapping_mul(factor)
                };
                let bits = (trip + 1).wrapping_mul(GOLDEN).wrapping_add(seed);
                mix(mix(mix(bits, 30, 0xBF58_476D_1CE4_E5B9), 27, 0x94D0_49BB_1331_11EB), 31, 1)
            }
        }
    }
}

/// Which planes of an array each trip of a loop takes: interleaved subsets of a scan's views, or
/// the parts of a [stack](Self::stack).
#[derive(Debug, PartialEq)]
pub(crate) struct Subsets {
    views: usize,
    slots: usize,
    /// From one of a trip's views to the next.
    stride: usize,
    /// Each trip's first view.
    order: Vec<usize>,
}

impl Subsets {
    /// Its table holds each view's number as an `f32`.
    pub const MOST_VIEWS: usize = 1 << 24;

    /// For each trip and slot, the view or -1, as kernels read it.
    pub fn table(&self) -> Vec<f32> {
        let slots = ndarray::indices((self.count(), self.slots())).into_iter();
        slots.map(|(trip, slot)| self.view(trip, slot).map_or(-1.0, |view| view as f32)).collect()
    }

    /// `ceil(views / size)` subsets.
    pub fn new(views: usize, size: usize, order: SubsetOrder) -> Self {
        let count = views.div_ceil(size);
        let mut trips: Vec<usize> = (0..count).collect();
        trips.sort_by_key(|&trip| order.rank(trip as u64));
        let mut order = vec![0; count];
        for (first_view, trip) in trips.into_iter().enumerate() {
            order[trip] = first_view;
        }
        Self { views, slots: views.div_ceil(count), stride: count, order }
    }

    /// For `parts` arrays of so many `planes`, one after another. Each trip has one of them or none.
    pub fn stack(parts: usize, planes: usize, trips: impl Iterator<Item = Option<usize>>) -> Self {
        let order = trips.map(|part| part.unwrap_or(parts) * planes).collect();
        Self { views: parts * planes, slots: planes, stride: 1, order }
    }

    /// The same for a loop that runs backwards.
    pub fn reversed(&self) -> Self {
        Self { order: self.order.iter().rev().copied().collect(), ..*self }
    }

    /// Whether a run of slots takes its views from one run of the array, on every trip.
    pub fn is_interleaved(&self) -> bool {
        self.order.iter().all(|&first| first < self.stride)
    }

    /// That run, if they are interleaved.
    pub fn views_in(&self, slots: Range<usize>) -> Range<usize> {
        slots.start * self.stride..self.views.min(slots.end * self.stride)
    }

    /// The same subsets of that run alone.
    pub fn part(&self, slots: Range<usize>) -> Self {
        let (views, order) = (self.views_in(slots.clone()).len(), self.order.clone());
        Self { views, slots: slots.len(), order, ..*self }
    }

    /// The planes of the whole array.
    pub fn views(&self) -> usize {
        self.views
    }

    pub fn stride(&self) -> usize {
        self.stride
    }

    pub fn count(&self) -> usize {
        self.order.len()
    }

    /// The size of the largest subset. A smaller one leaves its last slot empty.
    pub fn slots(&self) -> usize {
        self.slots
    }

    /// The view in one slot of the subset that a sweep visits on `trip`.
    pub fn view(&self, trip: usize, slot: usize) -> Option<usize> {
        Some(self.order[trip] + slot * self.stride).filter(|&view| view < self.views)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sweep_visits_each_view_once_in_subsets_of_nearly_equal_size() {
        for (views, size) in [(1, 1), (7, 3), (97, 16), (120, 1), (120, 16), (5, 9)] {
            let subsets = Subsets::new(views, size, SubsetOrder::Random(7));
            assert_eq!(subsets.count(), views.div_ceil(size));
            let mut seen = Vec::new();
            for trip in 0..subsets.count() {
                let before = seen.len();
                seen.extend((0..subsets.slots()).filter_map(|slot| subsets.view(trip, slot)));
                assert!(seen.len() - before + 1 >= subsets.slots());
            }
            seen.sort_unstable();
            assert_eq!(seen, (0..views).collect::<Vec<_>>());
        }
    }

    #[test]
    fn each_order_stays_what_it_was() {
        let order = |order| Subsets::new(8, 1, order).order;
        assert_eq!(order(SubsetOrder::Sequential), [0, 1, 2, 3, 4, 5, 6, 7]);
        assert_eq!(order(SubsetOrder::Spread), [0, 3, 6, 1, 4, 7, 2, 5]);
        assert_eq!(order(SubsetOrder::Random(0)), [6, 4, 0, 7, 1, 3, 2, 5]);
    }

    #[test]
    fn successive_subsets_are_far_apart() {
        for count in [8, 32, 120, 512, 1021] {
            for pair in Subsets::new(count, 1, SubsetOrder::Spread).order.windows(2) {
                let gap = pair[0].abs_diff(pair[1]);
                assert!(gap.min(count - gap) * 4 >= count, "{pair:?} of {count}");
            }
        }
    }
}
