//! The projectors on the CPU. Each makes its result in whole lines: detector columns, or the voxels
//! along z.

mod curve;
mod lines;
mod normal;
mod rays;
mod slicewise;
mod splat;
mod taps;
mod thin;

use std::ops::Range;

use multiversion::multiversion;

use super::elements::{Operands, Tile};
use crate::geometry::{Climb, Family, Handover, LoweredView, Weights};
use crate::graph::Direction;
use crate::plan::Project;
use lines::{LineBuffer, Pair, Samples, Stretch};
pub(super) use normal::Normal;
use rays::{Landing, Point, Ray, around, at_pixel, is_curved, middle, taps};
pub(super) use thin::MOST_SLICES as MOST_THIN_SLICES;

/// A tile's lines take so many views in turn, and so find in the cache what their neighbours read.
const VIEWS_AT_ONCE: usize = 16;

pub(super) struct Projector<'a> {
    direction: Direction,
    family: Family,
    climb: Option<Climb>,
    handover: Option<Handover>,
    /// The views of the slots that have one.
    views: Vec<&'a LoweredView>,
    source: &'a [f32],
    /// The source's strides: along `(x, y, z)` for a volume, `(column, slot, row)` for projections.
    strides: [usize; 3],
    counts: [usize; 3],
    voxel_mm: Point,
    rows: usize,
    columns: usize,
}

/// The memory that all lines of a tile use in turn.
struct Scratch<'a> {
    buffer: LineBuffer,
    line: Vec<f32>,
    /// A line's stretches are all found before any is added. Each takes a long chain of scalar
    /// arithmetic, and so the processor can work on several at once.
    stretches: Vec<Stretch<'a>>,
    /// In a backprojection, the view of each stretch.
    views: Vec<&'a LoweredView>,
}

impl<'a> Projector<'a> {
    pub fn new(project: &Project, operands: &Operands<'a>) -> Self {
        let (system, direction) = (&project.projection.system, project.projection.direction);
        let [_, rows, columns] = project.projection.range();
        let [first, second, third] = operands.plan.layout(project.source).strides();
        let [nz, ny, nx] = system.grid.shape();
        Self {
            direction,
            family: system.family,
            climb: system.climb,
            handover: system.handover,
            views: operands.views(project),
            source: operands.floats(project.source).expect("gathered arrays are not updated"),
            strides: if direction.is_forward() {
                [third, second, first]
            } else {
                [third, first, second]
            },
            counts: [nx, ny, nz],
            voxel_mm: system.grid.voxel().as_vec3().into(),
            rows,
            columns,
        }
    }

    /// Fills a tile of whole lines, which starts as zeros. `coverage` is empty if it is not wanted.
    pub fn apply(&self, tile: Tile, results: &mut [f32], coverage: &mut [f32]) {
        match (self.family, self.direction) {
            (_, Direction::Splat | Direction::WeightedSplat) => splat::apply(self, tile, results),
            _ if thin::suits(self) => thin::apply(self, tile, results, coverage),
            (Family::Slicewise, Direction::Forward) => slicewise::forward(self, tile, results),
            (Family::Slicewise, Direction::Back | Direction::WeightedBack) => {
                slicewise::back(self, tile, results, coverage)
            }
            _ => apply(self, tile, results, coverage),
        }
    }

    #[inline(always)]
    fn ray(&self, view: &LoweredView, column: usize, row: usize) -> Ray {
        Ray::through(
            view,
            column as f32 - middle(self.columns),
            row as f32 - middle(self.rows),
            self.voxel_mm,
        )
    }

    /// The slices outside which a view sees nothing.
    #[inline(always)]
    fn slices_seen(&self, view: &LoweredView) -> Range<usize> {
        let count = self.counts[2];
        self.climb.map_or(0..count, |climb| around(view.extras().height, climb.reach, count))
    }

    /// Those of these slots whose views see a slice.
    #[inline(always)]
    fn seeing(&self, slots: Range<usize>) -> impl Iterator<Item = (usize, &'a LoweredView)> {
        let views = slots.map(|slot| (slot, self.views[slot]));
        views.filter(|(_, view)| !self.slices_seen(view).is_empty())
    }

    /// Those of helical FBP for a line of voxels, if this is its backprojection or the transpose.
    #[inline(always)]
    fn weights(&self, view: &LoweredView, [x, y, _]: Point) -> Option<Weights> {
        self.handover.map(|own| own.weights(view, [x, y], !self.direction.is_weighted()))
    }

    /// Two weighted lines of the source, at `start` plus their cells times `stride`.
    #[inline(always)]
    fn pair(
        &self,
        start: usize,
        stride: usize,
        cells: [(usize, f32); 2],
        length: usize,
    ) -> Pair<'a> {
        let line = |(cell, weight): (usize, f32)| {
            (&self.source[start + cell * stride..][..length], weight)
        };
        [line(cells[0]), line(cells[1])]
    }

    /// The two lines of voxels between which an upright column's rays cross a plane.
    #[inline(always)]
    fn crossed(&self, ray: &Ray, index: usize) -> Pair<'a> {
        let [driving, across, _] = ray.axes;
        let cells =
            taps(ray.at(0, index as f32 - middle(self.counts[driving])), self.counts[across]);
        self.pair(index * self.strides[driving], self.strides[across], cells, self.counts[2])
    }

    /// The source between four cells.
    #[inline(always)]
    fn bilinear(
        &self,
        start: usize,
        strides: [usize; 2],
        first: [(usize, f32); 2],
        second: [(usize, f32); 2],
    ) -> f32 {
        let along = |start: usize| {
            second
                .iter()
                .map(|&(cell, weight)| weight * self.source[start + cell * strides[1]])
                .sum::<f32>()
        };
        first.iter().map(|&(cell, weight)| weight * along(start + cell * strides[0])).sum()
    }

    /// Where an upright column's rays cross a plane, given its first and last. Cells count from 0.
    #[inline(always)]
    fn crossings(&self, [first, last]: &[Ray; 2], plane: f32) -> Samples {
        let step = (last.at(1, plane) - first.at(1, plane)) / (self.rows - 1).max(1) as f32;
        Samples { first: first.at(1, plane) + middle(self.counts[2]), step }
    }

    #[inline(always)]
    fn edge_rays(&self, view: &LoweredView, column: usize) -> [Ray; 2] {
        [self.ray(view, column, 0), self.ray(view, column, (self.rows - 1).max(1))]
    }

    #[inline(always)]
    fn forward(
        &self,
        view: &LoweredView,
        column: usize,
        sums: &mut [f32],
        Scratch { buffer, stretches, .. }: &mut Scratch<'a>,
    ) {
        if let Family::General = self.family {
            return sums
                .iter_mut()
                .enumerate()
                .for_each(|(row, sum)| *sum = self.integrate(&self.ray(view, column, row)));
        }
        let rays = self.edge_rays(view, column);
        stretches.clear();
        for index in rays[0].planes(0, self.counts) {
            let plane = index as i32 as f32 - middle(self.counts[rays[0].axes[0]]);
            let (pair, samples) = (self.crossed(&rays[0], index), self.crossings(&rays, plane));
            stretches.push(Stretch::new(pair, samples, self.rows));
        }
        for (index, stretch) in stretches.iter().enumerate() {
            buffer.resample(sums, stretch, stretches.get(index + 1));
        }
        self.scale_by_lengths(view, column, &rays[0], sums);
    }

    /// Multiplies an upright column by its rays' step lengths, which differ only by their rise.
    #[inline(always)]
    fn scale_by_lengths(&self, view: &LoweredView, column: usize, ray: &Ray, values: &mut [f32]) {
        let u = column as f32 - middle(self.columns);
        let [_, direction] = at_pixel(view, u, 0.0);
        let per_row = if is_curved(view) { curve::flatten(view, u, 0.0)[2] } else { 1.0 };
        let [x, y, z] = [0, 1, 2].map(|axis| direction[axis] * self.voxel_mm[axis]);
        let (flat, step) = (x * x + y * y, direction[ray.axes[0]].abs().recip());
        let rise = per_row * view.direction[2][2] * self.voxel_mm[2];
        for (row, value) in values.iter_mut().enumerate() {
            *value *=
                step * (flat + (z + (row as i32 as f32 - middle(self.rows)) * rise).powi(2)).sqrt();
        }
    }

    #[inline(always)]
    fn integrate(&self, ray: &Ray) -> f32 {
        let [driving, first, second] = ray.axes;
        let [a, b] = [0, 1].map(|other| ray.planes(other, self.counts));
        let sample = |index: usize| {
            let plane = index as f32 - middle(self.counts[driving]);
            let (a, b) = (
                taps(ray.at(0, plane), self.counts[first]),
                taps(ray.at(1, plane), self.counts[second]),
            );
            self.bilinear(
                index * self.strides[driving],
                [self.strides[first], self.strides[second]],
                a,
                b,
            )
        };
        ray.length * (a.start.max(b.start)..a.end.min(b.end)).map(sample).sum::<f32>()
    }

    /// The columns around a landing, with a backprojection's weights.
    #[inline(always)]
    fn columns_at(&self, landing: &Landing) -> [(usize, f32); 2] {
        let weighted = self.direction == Direction::WeightedBack;
        let weight = if weighted { landing.magnification.powi(2) } else { 1.0 };
        taps(landing.u, self.columns).map(|(column, share)| (column, share * weight))
    }

    #[inline(always)]
    fn back_general(
        &self,
        start: Point,
        slots: Range<usize>,
        sums: &mut [f32],
        coverage: &mut [f32],
    ) {
        let strides = [self.strides[0], self.strides[2]];
        for (slot, view) in self.seeing(slots) {
            let weights = self.weights(view, start);
            for z in self.slices_seen(view) {
                let landing = Landing::of(view, [start[0], start[1], start[2] + z as f32]);
                let (columns, rows) = (self.columns_at(&landing), taps(landing.v, self.rows));
                sums[z] += weights.as_ref().map_or(1.0, |own| own.at(start[2] + z as f32))
                    * self.bilinear(slot * self.strides[1], strides, columns, rows);
                coverage
                    .get_mut(z)
                    .into_iter()
                    .for_each(|seen| *seen += total(columns) * total(rows));
            }
        }
    }

    #[inline(always)]
    fn back_upright(
        &self,
        start: Point,
        slots: Range<usize>,
        sums: &mut [f32],
        coverage: &mut [f32],
        Scratch { buffer, line: unweighted, stretches, views }: &mut Scratch<'a>,
    ) {
        stretches.clear();
        views.clear();
        for (slot, view) in self.seeing(slots) {
            let landing = Landing::of(view, start);
            let columns = self.columns_at(&landing);
            if total(columns) > 0.0 {
                let pair = self.pair(slot * self.strides[1], self.strides[0], columns, self.rows);
                let samples = Samples {
                    first: landing.v + middle(self.rows),
                    step: view.v[2] * landing.magnification,
                };
                stretches.push(Stretch::new(pair, samples, sums.len()));
                views.push(view);
            }
        }
        for (index, (stretch, view)) in stretches.iter().zip(views).enumerate() {
            let Some(weights) = self.weights(view, start) else {
                buffer.resample(sums, stretch, stretches.get(index + 1));
                if !coverage.is_empty() {
                    stretch.add_coverage(coverage, self.rows);
                }
                continue;
            };
            buffer.resample(unweighted, stretch, stretches.get(index + 1));
            let slices = stretch.sums.clone();
            let pairs = sums[slices.clone()].iter_mut().zip(&mut unweighted[slices.clone()]);
            for ((sum, value), z) in pairs.zip(slices) {
                *sum += weights.at(start[2] + z as i32 as f32) * std::mem::take(value);
            }
        }
    }

    #[inline(always)]
    fn adjoint(
        &self,
        start: Point,
        slots: Range<usize>,
        sums: &mut [f32],
        Scratch { buffer, line: scaled, .. }: &mut Scratch<'a>,
    ) {
        for (slot, view) in self.seeing(slots) {
            let pixels = |column: usize| {
                &self.source[slot * self.strides[1] + column * self.strides[0]..][..self.rows]
            };
            if let Family::General = self.family {
                for z in self.slices_seen(view) {
                    let voxel = [start[0], start[1], start[2] + z as f32];
                    let landing = Landing::of(view, voxel);
                    for column in landing.columns(view, self.columns) {
                        for row in landing.rows(view, self.rows) {
                            let ray = self.ray(view, column, row);
                            sums[z] += ray.length
                                * ray.weight(0, voxel)
                                * ray.weight(1, voxel)
                                * pixels(column)[row];
                        }
                    }
                }
                continue;
            }
            for column in Landing::of(view, start).columns(view, self.columns) {
                let rays = self.edge_rays(view, column);
                let weight = rays[0].weight(0, start);
                if let Family::Slicewise = self.family {
                    sums.iter_mut()
                        .zip(pixels(column))
                        .for_each(|(sum, pixel)| *sum += weight * rays[0].length * pixel);
                } else if weight > 0.0 {
                    scaled
                        .iter_mut()
                        .zip(pixels(column))
                        .for_each(|(scaled, pixel)| *scaled = weight * pixel);
                    self.scale_by_lengths(view, column, &rays[0], scaled);
                    buffer.spread(scaled, self.crossings(&rays, start[rays[0].axes[0]]));
                }
            }
        }
        if let Family::Upright(_) = self.family {
            buffer.drain(sums);
        }
    }
}

#[inline(always)]
fn total(cells: [(usize, f32); 2]) -> f32 {
    cells[0].1 + cells[1].1
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn apply(projector: &Projector<'_>, tile: Tile, results: &mut [f32], coverage: &mut [f32]) {
    let [nx, ny, nz] = projector.counts;
    let reads_rows = matches!(projector.direction, Direction::Back | Direction::WeightedBack);
    let mut scratch = Scratch {
        buffer: LineBuffer::new(if reads_rows { projector.rows } else { nz }),
        line: vec![0.0; if reads_rows { nz } else { projector.rows }],
        stretches: Vec::new(),
        views: Vec::new(),
    };
    let views = projector.views.len();
    let end = if projector.direction.is_forward() { 1 } else { views };
    for first in (0..end).step_by(VIEWS_AT_ONCE) {
        let mut coverage = coverage.chunks_mut(tile.shape[2]);
        for (index, line) in results.chunks_mut(tile.shape[2]).enumerate() {
            let (outer, inner) =
                (tile.origin[0] + index / tile.shape[1], tile.origin[1] + index % tile.shape[1]);
            let start = [inner as f32 - middle(nx), outer as f32 - middle(ny), -middle(nz)];
            let slots = first..views.min(first + VIEWS_AT_ONCE);
            let coverage = coverage.next().unwrap_or_default();
            match (projector.direction, projector.views.get(outer)) {
                (Direction::Forward, Some(view)) => {
                    projector.forward(view, inner, line, &mut scratch)
                }
                (Direction::Forward, None) => {}
                (Direction::Adjoint, _) => projector.adjoint(start, slots, line, &mut scratch),
                _ if matches!(projector.family, Family::General) => {
                    projector.back_general(start, slots, line, coverage)
                }
                _ => projector.back_upright(start, slots, line, coverage, &mut scratch),
            }
        }
    }
}
