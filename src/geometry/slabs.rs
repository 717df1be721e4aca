//! Which detector rows a slab of the volume needs, which slices a band of rows needs, and such a
//! pair as a system of its own.

use std::borrow::Borrow;
use std::ops::Range;

use glam::{DVec3, DVec4};

use super::lowered::{lower, widen};
use super::{Beam, Curve, Grid, System, View, middle};

/// Covers the rounding of positions in `f32`.
const HAIR: f64 = 1.0 / 64.0;

/// Those of `count` cells that interpolation touches between two positions, which count from the
/// middle.
fn touched([low, high]: [f64; 2], count: usize) -> Range<usize> {
    // The cast rounds down, and stops at zero.
    let cell = |position: f64| ((position + middle(count)) as u32 as usize).min(count);
    cell(low - HAIR)..cell(high + HAIR + 2.0)
}

/// The least and the greatest of some positions.
fn extremes(positions: &[f64]) -> [f64; 2] {
    // Plain comparisons, since planning asks this many millions of times.
    let (mut low, mut high) = (f64::INFINITY, f64::NEG_INFINITY);
    for &position in positions {
        low = if position < low { position } else { low };
        high = if position > high { position } else { high };
    }
    [low, high]
}

/// The least range around some others.
pub(crate) fn hull(ranges: impl IntoIterator<Item = impl Borrow<Range<usize>>>) -> Range<usize> {
    let ranges = ranges.into_iter().filter(|range| !range.borrow().is_empty());
    let (start, end) = ranges.fold((usize::MAX, 0), |(start, end), range| {
        (range.borrow().start.min(start), range.borrow().end.max(end))
    });
    start.min(end)..end
}

impl System {
    /// A linear form on the volume's four edges along z, at the middle slice. A ray touches voxels
    /// one step away, so the edges are that far out.
    fn on_edges(&self, form: DVec4) -> DVec4 {
        let half = (self.grid.counts() + 1.0) / 2.0;
        let (x, y) = (form.x * half.x, form.y * half.y);
        DVec4::new(-x - y, -x + y, x - y, x + y) + form.w
    }

    /// The rows of a view that a backprojection or the adjoint reads for these slices.
    pub fn rows_for(&self, view: usize, slices: Range<usize>) -> Range<usize> {
        if self.is_slicewise() {
            return slices;
        }
        let (v, w) = (widen(self.views[view].v), widen(self.views[view].w));
        let rows = |slice: f64| {
            let z = slice - middle(self.grid.shape()[0]);
            (self.on_edges(v) + z * v.z) / (self.on_edges(w) + z * w.z)
        };
        let ends = [slices.start as f64 - 1.0, slices.end as f64].map(|end| rows(end).to_array());
        let [_, count, columns] = self.scan.shape();
        touched(self.views[view].curve().bent_rows(extremes(ends.as_flattened()), columns), count)
    }

    /// The slices that the rays of these rows of a view touch, and those of a `margin` of rows on
    /// either side.
    pub fn slices_for(&self, view: usize, rows: Range<usize>, margin: f64) -> Range<usize> {
        if self.is_slicewise() {
            return rows;
        }
        let slices = self.grid.shape()[0];
        self.heights_seen(view, rows, margin).map_or(0..slices, |seen| touched(seen, slices))
    }

    /// The lowest and the highest z of those rays beside the volume, however tall that is.
    pub(super) fn heights_seen(
        &self,
        view: usize,
        rows: Range<usize>,
        margin: f64,
    ) -> Option<[f64; 2]> {
        let (view, [_, count, columns]) = (&self.views[view], self.scan.shape());
        let ends = [rows.start as f64 - margin, (rows.end - 1) as f64 + margin];
        let ends = view.curve().flat_rows(ends.map(|row| row - middle(count)), columns);
        // A row's rays lie in a plane, and the rows between lie between unless one runs along z.
        let [first, last] = ends.map(|row| widen(view.v) - row * widen(view.w));
        let rises = |plane: DVec4| plane.z * plane.z > 1e-6 * plane.truncate().length_squared();
        if !(rises(first) && rises(last) && first.z * last.z > 0.0) {
            return None;
        }
        // Of the four edges, a plane meets two opposite ones lowest and highest.
        let heights = |plane: DVec4| {
            let edges = self.on_edges(DVec4::new(plane.x.abs(), plane.y.abs(), 0.0, plane.w));
            [edges.x / -plane.z, edges.w / -plane.z]
        };
        Some(extremes([first, last].map(heights).as_flattened()))
    }

    /// How far the middle of a tile of so many slices and rows lies from that of the whole, if the
    /// tile starts at the first of each.
    pub fn tile_offsets(&self, [slices, rows]: [usize; 2]) -> [f64; 2] {
        [middle(slices) - middle(self.grid.shape()[0]), middle(rows) - middle(self.scan.shape()[1])]
    }

    /// The system of tiles with so many views, rows and slices. They take the `launched` views, and
    /// their first slices and first rows lie among the `origins`.
    ///
    /// Its `views` are only for bounds that must hold for every tile. Those are worst at the
    /// outermost origins, so it has the launched views once for each of these.
    pub fn tiled(
        &self,
        [views, rows, slices]: [usize; 3],
        launched: &[usize],
        origins: [&[i32]; 2],
    ) -> Self {
        let (beam, [_, ny, nx]) = (self.scan.beam(), self.grid.shape());
        let whole = Vec::from_iter(
            self.views_in_voxels().take(launched.iter().max().map_or(0, |last| last + 1)),
        );
        let offsets = self.tile_offsets([slices, rows]);
        let [heights, slides] = [0, 1].map(|axis| {
            let ends = [origins[axis].iter().min(), origins[axis].iter().max()];
            let mut ends = Vec::from_iter(
                ends.into_iter().flatten().map(|&end| f64::from(end) + offsets[axis]),
            );
            ends.dedup();
            ends
        });
        let mut moved = Vec::new();
        for (&height, &slide) in
            heights.iter().flat_map(|height| slides.iter().map(move |slide| (height, slide)))
        {
            moved.extend(launched.iter().map(|&view| {
                let (view, center) = (whole[view], DVec3::Z * height);
                let source = if beam == Beam::Cone { view.source - center } else { view.source };
                let detector = view.detector + slide * view.row - center;
                let curve = Curve { lift: view.curve.lift + slide, ..view.curve };
                lower(View { source, detector, curve, ..view }, beam)
            }));
        }
        // Only the sizes of the scan and of the grid are the tile's.
        let grid = Grid::new([slices, ny, nx], self.grid.voxel_mm()).expect("part of a valid grid");
        Self { scan: self.scan.part(views, rows), grid, views: moved, ..*self }
    }
}
