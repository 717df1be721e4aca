//! The weights of helical FBP, under which each level direction through a voxel counts once.
//!
//! Seen from above, the line from a source through a voxel meets the helix again about every half
//! turn, at one end and then the other. Each of those sources hands the voxel over to the next, by a
//! ramp along z in the heights that both see. A source's weight is what it has been handed less what
//! it has handed on, so the weights add up to one without being divided by their sum.
//!
//! `kernels/handover.cuh` has the same. Angles are in half turns, and heights in slices.

use std::f64::consts::PI;

use super::{Extras, Helix, LoweredView, System};

/// Over this angle the first views fade in, and the last ones out.
pub(crate) const TAPER: f64 = 20.0 / 180.0;
/// Half a ramp's length as the source sees it, in degrees. A longer ramp averages more rays, and
/// so has less noise. But those rays cross the slice more steeply, which shades the image.
const WIDEST_RAMP: f64 = 1.5;
/// A ramp of no length is a step.
pub(crate) const SHORTEST_RAMP: f64 = 1e-3;

/// A [`Helix`] in the units of a grid.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Handover {
    /// A voxel is `scale * (x, y) + offset` from the axis, in radii of the helix. If the helix winds
    /// clockwise, y is mirrored. For a parallel beam all are zero.
    pub scale: [f64; 2],
    pub offset: [f64; 2],
    /// As the helix's.
    pub ends: [f64; 2],
    pub rise: f64,
    pub rows: [f64; 2],
    /// Half the length of the longest ramp.
    pub widest: f64,
    is_curved: bool,
}

/// One view's weights for a line of voxels along z: `base`, plus each ramp's `gain` times its
/// `start + slope * z` held between 0 and 1.
pub(crate) struct Weights {
    base: f32,
    ramps: [Ramp; 4],
}

#[derive(Clone, Copy, Default)]
struct Ramp {
    start: f32,
    slope: f32,
    gain: f32,
}

impl Weights {
    #[inline(always)]
    pub fn at(&self, z: f32) -> f32 {
        let term = |ramp: &Ramp| ramp.gain * (ramp.start + ramp.slope * z).clamp(0.0, 1.0);
        self.base + self.ramps.iter().map(term).sum::<f32>()
    }
}

/// A source on a line, and a voxel's depth from it as a share of the axis's.
#[derive(Clone, Copy)]
struct Source {
    angle: f64,
    z: f64,
    depth: f64,
}

impl Handover {
    /// The weights of a view, or else their change across its angles, over the voxels' depth.
    pub fn weights(&self, view: &LoweredView, [x, y]: [f32; 2], is_change: bool) -> Weights {
        let Extras { angles, helix_z, .. } = view.extras();
        let [before, after] = angles.map(f64::from);
        let [x, y] =
            [(0, x), (1, y)].map(|(axis, at)| self.scale[axis] * f64::from(at) + self.offset[axis]);
        let sources = |angle: f64| {
            let z = f64::from(helix_z) + self.rise * (angle - before.midpoint(after));
            self.sources(angle, z, [x, y])
        };
        let (mut weights, mut next) = (Weights { base: 0.0, ramps: Default::default() }, 0);
        let mut add = |[lower, own, upper]: [Source; 3], factor: f64| {
            for (pair, sign) in [([lower, own], factor), ([own, upper], -factor)] {
                let (base, ramp) = self.handed_over(pair, sign);
                (weights.base, weights.ramps[next], next) = (weights.base + base, ramp, next + 1);
            }
        };
        if is_change {
            let [before, after] = [before, after].map(sources);
            let factor = 2.0 / (before[1].depth + after[1].depth);
            add(after, factor);
            add(before, -factor);
        } else {
            add(sources(before.midpoint(after)), 1.0);
        }
        weights
    }

    /// The source at an angle, between the two at the other end of its line through a voxel.
    fn sources(&self, angle: f64, z: f64, [x, y]: [f64; 2]) -> [Source; 3] {
        let (sin, cos) = (PI * angle).sin_cos();
        let (inward, ahead) = (1.0 - x * cos - y * sin, y * cos - x * sin);
        let (squared, fan) = (inward * inward + ahead * ahead, 2.0 / PI * (ahead / inward).atan());
        let depth = if self.is_curved { squared.sqrt() } else { inward };
        let opposite = (depth * (2.0 * inward / squared - 1.0)).max(1e-3);
        [(-1.0 - fan, opposite), (0.0, depth), (1.0 - fan, opposite)].map(|(by, depth)| Source {
            angle: angle + by,
            z: z + self.rise * by,
            depth,
        })
    }

    /// A `factor` times the share that has passed from a source to the next: a constant and a ramp.
    fn handed_over(&self, [lower, upper]: [Source; 2], factor: f64) -> (f32, Ramp) {
        let [below, above] = [lower, upper].map(|own| self.rows.map(|row| own.z + own.depth * row));
        let (low, high) = (below[0].max(above[0]), below[1].min(above[1]));
        let between =
            |from: f64, to: f64| from + (to - from) * lower.depth / (lower.depth + upper.depth);
        // Both see the voxel equally many rows from the detector's edge at one height.
        let even = between(below[1], above[0]);
        let half = (high - even).min(even - low).min(self.widest).max(SHORTEST_RAMP);
        // The image is best if the ramp is centered on the line between the two sources.
        let middle = between(lower.z, upper.z).max(low + half).min(high - half);
        let slope = 0.5 / half;
        let [begun, left] = [lower.angle - self.ends[0], self.ends[1] - upper.angle]
            .map(|angle| (angle / TAPER).clamp(0.0, 1.0));
        let [base, start, slope, gain] =
            [factor * (1.0 - begun), 0.5 - middle * slope, slope, factor * (begun + left - 1.0)]
                .map(|number| number as f32);
        (base, Ramp { start, slope, gain })
    }
}

impl System {
    /// The same with the weights of a helix. Its views stand for these spans of that.
    pub fn on_helix(&self, helix: &Helix, spans: &[[f64; 2]]) -> Self {
        let (voxel, center) = (self.grid.voxel(), self.grid.center());
        let in_radii = |x: f64, y: f64| [x, helix.hand * y].map(|mm| mm / helix.radius_mm);
        let rows = helix.rows_mm.map(|mm| mm / voxel.z);
        let widest = helix.radius_mm * WIDEST_RAMP.to_radians().tan() / voxel.z;
        let handover = Handover {
            scale: in_radii(voxel.x, voxel.y),
            offset: in_radii(center.x, center.y),
            ends: helix.ends,
            rise: helix.rise_mm / voxel.z,
            rows,
            widest: widest.min(rows[1] - rows[0]),
            is_curved: helix.is_curved,
        };
        let mut system = Self { handover: Some(handover), ..self.clone() };
        for (view, span) in system.views.iter_mut().zip(spans) {
            let helix_z = (helix.height_mm(span[0].midpoint(span[1])) - center.z) / voxel.z;
            let angles = span.map(|angle| angle as f32);
            view.set(Extras { angles, helix_z: helix_z as f32, ..view.extras() });
        }
        system
    }
}
