//! Scans that move along z, in which most views cannot see a given slice.

use std::ops::Range;

use super::{Extras, System, middle};

/// Says that the views' [heights](Extras::height) are in order. A projector can then search for the
/// views that see its slices, and need not look at the others.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Climb {
    /// 1 if the heights rise, and -1 if they fall.
    pub sense: f32,
    /// No view touches a slice that is further from its height.
    pub reach: f32,
    /// How many views see a voxel near the axis, and how many slices each of them sees there.
    pub views: f64,
    pub slices: f64,
}

impl System {
    /// The views outside which none sees these slices. If none does, the range lies at the nearer end.
    pub fn views_for(&self, slices: Range<usize>) -> Range<usize> {
        let Some(Climb { sense, reach, .. }) = self.climb else { return 0..self.views.len() };
        let [a, b] = [slices.start, slices.end - 1]
            .map(|slice| sense * (slice as f64 - middle(self.grid.shape()[0])) as f32);
        let first_above =
            |height| self.views.partition_point(|view| sense * view.extras().height <= height);
        first_above(a.min(b) - reach)..first_above(a.max(b) + reach)
    }

    /// It gets one if that spares enough of the views.
    pub(super) fn find_climb(&mut self) {
        let (count, rows) = (self.views.len(), self.scan.shape()[1]);
        let seen = (0..count).map(|view| self.heights_seen(view, 0..rows, 1.0));
        let Some(seen) = seen.collect::<Option<Vec<_>>>().filter(|_| !self.is_slicewise()) else {
            return;
        };
        let middle = |&[low, high]: &[f64; 2]| low.midpoint(high);
        let travel = middle(&seen[count - 1]) - middle(&seen[0]);
        // A view that steps back, as a flying focal spot does, keeps the height of the one before.
        let (sense, mut furthest) = (travel.signum(), f64::MIN);
        let heights = Vec::from_iter(seen.iter().map(|own| {
            furthest = furthest.max(sense * middle(own));
            sense * furthest
        }));
        let reaches = seen.iter().zip(&heights).map(|([low, high], z)| (high - z).max(z - low));
        // A ray touches voxels one step away, and another step covers the rounding.
        let reach = reaches.fold(0.0, f64::max) + 2.0;
        if travel.abs() < 2.0 * reach {
            return;
        }
        for (view, height) in self.views.iter_mut().zip(heights) {
            view.set(Extras { height: height as f32, ..view.extras() });
        }
        let row = self.scan.default_voxel_mm()[0] / self.grid.voxel_mm()[0];
        let slices = rows as f64 * row;
        let views = count as f64 * slices / travel.abs();
        self.climb = Some(Climb { sense: sense as f32, reach: reach as f32, views, slices });
    }
}
