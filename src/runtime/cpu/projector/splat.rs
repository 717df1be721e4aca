//! The backprojections' transposes, as gathers: a pixel looks for the voxels that land less than a
//! pixel from it. `kernels/general_splat.cu` does the same.

use std::ops::Range;

use multiversion::multiversion;

use super::lines::{LineBuffer, Samples};
use super::rays::{Landing, Point, at_pixel, middle, tent};
use super::{Projector, Tile};
use crate::geometry::{Family, LoweredView};

/// The rays through some points of the detector, which surround the voxels that land between them.
struct Beam<const RAYS: usize> {
    /// The driving axis, then the other two.
    axes: [usize; 3],
    /// Each ray's place in the middle plane, and its step to the next. None if they do not all cross
    /// the planes the same way.
    rays: Option<[[Point; 2]; RAYS]>,
}

impl<const RAYS: usize> Beam<RAYS> {
    #[inline(always)]
    fn new(view: &LoweredView, axes: [usize; 3], pixels: [[f32; 2]; RAYS]) -> Self {
        let ahead = pixels.map(|[u, v]| at_pixel(view, u, v)[1][axes[0]]);
        let ray = |[u, v]: [f32; 2]| {
            let [point, direction] = at_pixel(view, u, v);
            let step = direction.map(|own| own / direction[axes[0]]);
            [[0, 1, 2].map(|axis| point[axis] - point[axes[0]] * step[axis]), step]
        };
        Self { axes, rays: ahead.iter().all(|own| own * ahead[0] > 0.0).then(|| pixels.map(ray)) }
    }

    /// Of the `count` voxels along an axis, those between the rays in one plane.
    #[inline(always)]
    fn between(&self, plane: f32, axis: usize, count: usize) -> Range<usize> {
        let Some(rays) = &self.rays else { return 0..count };
        let places = rays.map(|[point, step]| point[axis] + plane * step[axis] + middle(count));
        let (low, high) = (
            places.into_iter().fold(f32::MAX, f32::min),
            places.into_iter().fold(f32::MIN, f32::max),
        );
        low.ceil() as usize..((high + 1.0) as usize).min(count)
    }

    /// Visits the voxels between the rays, each with its place in the source. If it takes whole
    /// `lines` along z, it visits the first voxel of each.
    #[inline(always)]
    fn visit(&self, projector: &Projector<'_>, lines: bool, mut add: impl FnMut(Point, usize)) {
        let (Projector { counts, strides, .. }, [driving, first, second]) = (projector, self.axes);
        for index in 0..counts[driving] {
            let plane = index as f32 - middle(counts[driving]);
            let along = if lines { 0..1 } else { self.between(plane, second, counts[second]) };
            for a in self.between(plane, first, counts[first]) {
                for b in along.clone() {
                    let mut voxel = [0.0; 3];
                    voxel[driving] = plane;
                    voxel[first] = a as f32 - middle(counts[first]);
                    voxel[second] = b as f32 - middle(counts[second]);
                    add(voxel, index * strides[driving] + a * strides[first] + b * strides[second]);
                }
            }
        }
    }
}

#[multiversion(targets("x86_64+avx2+fma"))]
pub(super) fn apply(projector: &Projector<'_>, tile: Tile, results: &mut [f32]) {
    let Projector { source, rows, columns, family, counts: [.., nz], .. } = *projector;
    let (mut buffer, mut scaled) = (LineBuffer::new(rows), vec![0.0; nz]);
    for (index, sums) in results.chunks_mut(tile.shape[2]).enumerate() {
        let Some(view) = projector.views.get(tile.origin[0] + index / tile.shape[1]) else {
            return;
        };
        let column = tile.origin[1] + index % tile.shape[1];
        let u = column as f32 - middle(columns);
        let weigh = |landing: &Landing| match projector.direction.is_weighted() {
            true => tent(landing.u - u) * landing.magnification.powi(2),
            false => tent(landing.u - u),
        };
        if let Family::General = family {
            for (row, sum) in sums.iter_mut().enumerate() {
                let v = row as f32 - middle(rows);
                let corners = [
                    [u - 1.0, v - 1.0],
                    [u + 1.0, v - 1.0],
                    [u - 1.0, v + 1.0],
                    [u + 1.0, v + 1.0],
                ];
                let beam = Beam::new(view, projector.ray(view, column, row).axes, corners);
                beam.visit(projector, false, |voxel, place| {
                    let landing = Landing::of(view, voxel);
                    let share = projector.weights(view, voxel).map_or(1.0, |own| own.at(voxel[2]));
                    *sum += share * weigh(&landing) * tent(landing.v - v) * source[place];
                });
            }
            continue;
        }
        let sides = [[u - 1.0, 0.0], [u + 1.0, 0.0]];
        let beam = Beam::new(view, projector.ray(view, column, 0).axes, sides);
        beam.visit(projector, true, |voxel, place| {
            let (landing, line) = (Landing::of(view, voxel), &source[place..][..nz]);
            let weight = weigh(&landing);
            if let Family::Slicewise = family {
                return sums.iter_mut().zip(line).for_each(|(sum, voxel)| *sum += weight * voxel);
            }
            let step = view.v[2] * landing.magnification;
            let samples = Samples { first: landing.v + middle(rows), step };
            let (slices, weights) = (samples.touching(nz, rows), projector.weights(view, voxel));
            let pairs = scaled[slices.clone()].iter_mut().zip(&line[slices.clone()]);
            for ((scaled, value), z) in pairs.zip(slices) {
                let share = weights.as_ref().map_or(1.0, |own| own.at(voxel[2] + z as i32 as f32));
                *scaled = share * weight * value;
            }
            buffer.spread(&scaled, samples);
        });
        buffer.drain(sums);
    }
}
