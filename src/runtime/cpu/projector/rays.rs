//! The projectors' model, in the same `f32` terms as `kernels/rays.cuh`.
//! Voxel and pixel coordinates count from the middle of the volume and of the detector.

use std::ops::Range;

use super::curve;
use crate::geometry::{Extras, LoweredView, TIE};

/// `(x, y, z)`.
pub(super) type Point = [f32; 3];

pub(super) fn middle(count: usize) -> f32 {
    (count as f32 - 1.0) / 2.0
}

#[inline(always)]
pub(super) fn tent(distance: f32) -> f32 {
    // Unlike `max`, this is one instruction.
    let weight = 1.0 - distance.abs();
    if weight > 0.0 { weight } else { 0.0 }
}

/// The cells around a position, counted from the middle of `count`, with their weights.
#[inline(always)]
pub(super) fn taps(position: f32, count: usize) -> [(usize, f32); 2] {
    let position = (position + middle(count)).clamp(-1.0, count as f32);
    let below = position.floor();
    // A cell outside the array gets no weight and a valid index.
    let tap = |cell: isize, weight| {
        if (cell as usize) < count { (cell as usize, weight) } else { (0, 0.0) }
    };
    [tap(below as isize, 1.0 - (position - below)), tap(below as isize + 1, position - below)]
}

#[inline(always)]
pub(super) fn is_curved(view: &LoweredView) -> bool {
    view.extras().arc != 0.0
}

/// A point of the ray through a pixel, and its direction.
#[inline(always)]
pub(super) fn at_pixel(view: &LoweredView, u: f32, v: f32) -> [Point; 2] {
    let [u, v, _] = if is_curved(view) { curve::flatten(view, u, v) } else { [u, v, 1.0] };
    let of = |[base, du, dv]: [[f32; 4]; 3]| -> Point {
        std::array::from_fn(|axis| base[axis] + u * du[axis] + v * dv[axis])
    };
    [of(view.point), of(view.direction)]
}

/// Joseph's method: a ray is sampled once in each voxel plane across its driving axis.
pub(super) struct Ray {
    /// The driving axis, then the other two in order.
    pub axes: [usize; 3],
    /// On the other two axes it is at `offset + plane * slope`.
    offset: [f32; 2],
    slope: [f32; 2],
    /// In mm, from one plane to the next.
    pub length: f32,
}

impl Ray {
    #[inline(always)]
    pub fn through(view: &LoweredView, u: f32, v: f32, voxel_mm: Point) -> Self {
        let [point, direction] = at_pixel(view, u, v);
        let axes = match direction.map(f32::abs) {
            [x, y, z] if z > TIE * x.max(y) => [2, 0, 1],
            [x, y, _] if x > TIE * y => [0, 1, 2],
            _ => [1, 0, 2],
        };
        let step = direction[axes[0]].recip();
        let slope = [direction[axes[1]] * step, direction[axes[2]] * step];
        let offset = [0, 1].map(|other| point[axes[other + 1]] - point[axes[0]] * slope[other]);
        let squared: f32 = (0..3).map(|axis| (direction[axis] * voxel_mm[axis]).powi(2)).sum();
        Self { axes, offset, slope, length: squared.sqrt() * step.abs() }
    }

    /// Where it crosses a plane, on the first or second of the other axes.
    #[inline(always)]
    pub fn at(&self, other: usize, plane: f32) -> f32 {
        self.offset[other] + plane * self.slope[other]
    }

    /// A voxel's weight on one of the other axes.
    #[inline(always)]
    pub fn weight(&self, other: usize, voxel: Point) -> f32 {
        tent(self.at(other, voxel[self.axes[0]]) - voxel[self.axes[other + 1]])
    }

    /// The planes outside which it misses a volume of `counts` on one of the other axes.
    pub fn planes(&self, other: usize, counts: [usize; 3]) -> Range<usize> {
        let (planes, reach) = (counts[self.axes[0]], middle(counts[self.axes[other + 1]]) + 1.0);
        let [a, b] = [-reach, reach]
            .map(|edge| (edge - self.offset[other]) / self.slope[other] + middle(planes));
        a.min(b) as usize..(a.max(b) as usize).saturating_add(2).min(planes)
    }
}

/// Where a voxel lands on the detector.
pub(super) struct Landing {
    pub u: f32,
    pub v: f32,
    pub magnification: f32,
    /// The same three on the detector's plane.
    flat: [f32; 3],
}

impl Landing {
    #[inline(always)]
    pub fn of(view: &LoweredView, voxel: Point) -> Self {
        if is_curved(view) { Self::on::<true>(view, voxel) } else { Self::on::<false>(view, voxel) }
    }

    /// The same without a branch, for a loop that must vectorise.
    #[inline(always)]
    pub fn on<const CURVED: bool>(view: &LoweredView, [x, y, z]: Point) -> Self {
        let dot = |row: [f32; 4]| row[3] + row[0] * x + row[1] * y + row[2] * z;
        let scale = dot(view.w).recip();
        let flat @ [u, v, _] = [dot(view.u) * scale, dot(view.v) * scale, scale];
        let [u, v, nearer] = if CURVED { curve::bend(view, u, v) } else { [u, v, 1.0] };
        Self { u, v, magnification: scale * nearer, flat }
    }

    /// The columns whose rays can touch the voxel. They are no more than those of the plane.
    #[inline(always)]
    pub fn columns(&self, view: &LoweredView, count: usize) -> Range<usize> {
        around(self.u, self.reach(view, view.u, self.flat[0]), count)
    }

    /// A curved detector's rows also bend away from those of the plane, by under 0.4 of their
    /// height for each unit of the fan angle's tangent.
    #[inline(always)]
    pub fn rows(&self, view: &LoweredView, count: usize) -> Range<usize> {
        let (Extras { arc, lift, .. }, [u, v, _]) = (view.extras(), self.flat);
        let bent = 0.4 * (v + lift).abs() * arc * self.reach(view, view.u, u);
        around(self.v, self.reach(view, view.v, v) + bent, count)
    }

    /// How many columns to either side the rays that touch the voxel of a 2D problem can lie.
    #[inline(always)]
    pub fn reach_in_plane(&self, view: &LoweredView) -> f32 {
        let [x, y] = [0, 1].map(|axis| (view.u[axis] - self.flat[0] * view.w[axis]).abs());
        x.max(y) / (self.flat[2].recip() - view.w[0].abs() - view.w[1].abs())
    }

    /// A ray touches voxels within one step on two axes, and in their own plane on the third.
    #[inline(always)]
    fn reach(&self, view: &LoweredView, row: [f32; 4], center: f32) -> f32 {
        let [x, y, z] = [0, 1, 2].map(|axis| (row[axis] - center * view.w[axis]).abs());
        let nearest = self.flat[2].recip() - view.w[..3].iter().map(|w| w.abs()).sum::<f32>();
        (x + y + z - x.min(y).min(z)) / nearest
    }
}

/// Those of `count` cells that are within reach of a position.
#[inline(always)]
pub(super) fn around(center: f32, reach: f32, count: usize) -> Range<usize> {
    let position = center + middle(count);
    (position - reach).ceil() as usize..((position + reach + 1.0) as usize).min(count)
}
