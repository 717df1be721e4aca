//! The interpolation weights of a batch of pixels or planes of a slicewise problem, worked out side
//! by side.

use super::curve::flatten;
use super::rays::{Landing, Point, Ray, middle, tent};
use crate::geometry::{LoweredView, TIE};

/// For each sample, a cell and the weights of that cell and the next.
pub(super) struct Taps<const BATCH: usize> {
    cells: [u32; BATCH],
    weights: [[f32; BATCH]; 2],
}

impl<const BATCH: usize> Taps<BATCH> {
    pub fn new() -> Self {
        Self { cells: [0; BATCH], weights: [[0.0; BATCH]; 2] }
    }

    /// `sample` gives a whole number and the two weights.
    #[inline(always)]
    fn fill(&mut self, sample: impl Fn(f32) -> (f32, [f32; 2])) {
        // Adding 2^23 leaves a whole number in the low bits; a checked cast would not vectorise.
        const SHIFT: f32 = 8_388_608.0;
        for index in 0..BATCH {
            let (cell, weights) = sample(index as i32 as f32);
            self.cells[index] = (cell + SHIFT).to_bits() - SHIFT.to_bits();
            [self.weights[0][index], self.weights[1][index]] = weights;
        }
    }

    /// Where a ray crosses the planes from `plane` on, in lines of `count` voxels.
    #[inline(always)]
    pub fn cross(&mut self, ray: &Ray, plane: f32, count: usize) {
        self.fill(|index| between(ray.at(0, plane + index) + middle(count), count, 1.0));
    }

    /// Where the voxels along x from `start` on land among `count` columns.
    #[inline(always)]
    pub fn land<const CURVED: bool>(
        &mut self,
        view: &LoweredView,
        [x, y, _]: Point,
        count: usize,
        weighted: bool,
    ) {
        self.fill(|index| {
            let Landing { u, magnification, .. } = Landing::on::<CURVED>(view, [x + index, y, 0.0]);
            between(
                u + middle(count),
                count,
                if weighted { magnification * magnification } else { 1.0 },
            )
        });
    }

    /// The adjoint's weights for the same voxels, for two of the `span` columns around each.
    #[inline(always)]
    pub fn touch<const CURVED: bool>(
        &mut self,
        view: &LoweredView,
        [x, y, _]: Point,
        voxel_mm: Point,
        count: usize,
        span: usize,
        pair: usize,
    ) {
        // The last pair of an odd span begins with a column that has been counted.
        let (offset, fresh) = ((2 * pair).min(span - 2), f32::from(2 * pair + 2 <= span));
        let weight = |x: f32, column: f32| {
            let u = column - middle(count);
            let u = if CURVED { flatten(view, u, 0.0)[0] } else { u };
            let [[px, py], [dx, dy]] = [view.point, view.direction]
                .map(|[base, du, _]| [base[0] + u * du[0], base[1] + u * du[1]]);
            let step = 1.0 / if dx.abs() > TIE * dy.abs() { dx.abs() } else { dy.abs() };
            let length = ((dx * voxel_mm[0]).powi(2) + (dy * voxel_mm[1]).powi(2)).sqrt() * step;
            length * tent(((x - px) * dy - (y - py) * dx) * step)
        };
        self.fill(|index| {
            let position = Landing::on::<CURVED>(view, [x + index, y, 0.0]).u + middle(count);
            let first =
                bounded(position + 1.0 - span as f32 / 2.0, count - span).floor() + offset as f32;
            (first, [fresh * weight(x + index, first), weight(x + index, first + 1.0)])
        });
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> (usize, [f32; 2]) {
        (self.cells[index] as usize, [self.weights[0][index], self.weights[1][index]])
    }

    /// Each sample of a source whose cells are `across` apart, and whose lines start `along` apart.
    #[inline(always)]
    pub fn samples(
        &self,
        source: &[f32],
        across: usize,
        along: usize,
    ) -> impl Iterator<Item = f32> {
        (0..BATCH).map(move |index| {
            let low = index * along + self.cells[index] as usize * across;
            self.weights[0][index] * source[low] + self.weights[1][index] * source[low + across]
        })
    }

    /// What ones would give.
    #[inline(always)]
    pub fn totals(&self) -> impl Iterator<Item = f32> {
        self.weights[0].iter().zip(&self.weights[1]).map(|(low, high)| low + high)
    }
}

/// Within zero and `last`. These comparisons vectorise, and turn NaN into zero.
#[inline(always)]
fn bounded(position: f32, last: usize) -> f32 {
    let position = if position > 0.0 { position } else { 0.0 };
    if position < last as f32 { position } else { last as f32 }
}

/// Linear interpolation among `count` cells, with zeros beyond them.
#[inline(always)]
fn between(position: f32, count: usize, gain: f32) -> (f32, [f32; 2]) {
    let cell = bounded(position, count.saturating_sub(2)).floor();
    let next = if count > 1 { gain } else { 0.0 };
    (cell, [gain * tent(position - cell), next * tent(position - cell - 1.0)])
}
