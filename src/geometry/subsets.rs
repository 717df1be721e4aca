//! Ordered subsets of a scan's views.

/// Interleaved subsets, in the order in which a sweep visits them.
#[derive(Debug)]
pub(crate) struct Subsets {
    views: usize,
    /// Each subset's first view.
    order: Vec<usize>,
}

impl Subsets {
    /// `ceil(views / size)` subsets. They are ranked like the multiples of the golden angle, so
    /// each lies far from the ones just before it.
    pub fn new(views: usize, size: usize) -> Self {
        const GOLDEN: f64 = 0.381_966_011_250_105_1;
        let count = views.div_ceil(size);
        let turn = |trip: usize| (trip as f64 * GOLDEN).fract();
        let mut trips: Vec<usize> = (0..count).collect();
        trips.sort_by(|&a, &b| turn(a).total_cmp(&turn(b)));
        let mut order = vec![0; count];
        for (first_view, trip) in trips.into_iter().enumerate() {
            order[trip] = first_view;
        }
        Self { views, order }
    }

    pub fn count(&self) -> usize {
        self.order.len()
    }

    /// The size of the largest subset. A smaller one leaves its last slot empty.
    pub fn slots(&self) -> usize {
        self.views.div_ceil(self.count())
    }

    /// The view in one slot of the subset that a sweep visits on `trip`.
    pub fn view(&self, trip: usize, slot: usize) -> Option<usize> {
        Some(self.order[trip] + slot * self.count()).filter(|&view| view < self.views)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sweep_visits_each_view_once_in_subsets_of_nearly_equal_size() {
        for (views, size) in [(1, 1), (7, 3), (97, 16), (120, 1), (120, 16), (5, 9)] {
            let subsets = Subsets::new(views, size);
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
    fn successive_subsets_are_far_apart() {
        for count in [8, 32, 120, 512, 1021] {
            for pair in Subsets::new(count, 1).order.windows(2) {
                let gap = pair[0].abs_diff(pair[1]);
                assert!(gap.min(count - gap) * 4 >= count, "{pair:?} of {count}");
            }
        }
    }
}
