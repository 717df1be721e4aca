//! Which detector rows a slab of the volume needs, which slices a band of rows needs, and such a
//! pair as a system of its own.

use std::borrow::Borrow;
use std::ops::Range;

use glam::{DVec3, DVec4};

use super::system::{lower, widen};
use super::{Beam, Family, Grid, LoweredView, System, View, middle};

/// Covers the rounding of positions in `f32`.
const HAIR: f64 = 1.0 / 64.0;

/// One view of a tile, and the tile's first slice and first row.
#[derive(Clone, Copy)]
pub(crate) struct Placement {
    pub view: usize,
    pub slice: usize,
    pub row: usize,
}

/// Those of `count` cells that interpolation touches between some positions, which count from the
/// middle.
fn touched(positions: impl Iterator<Item = f64>, count: usize) -> Range<usize> {
    let (low, high) = positions
        .fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), at| (low.min(at), high.max(at)));
    let cell = |position: f64| ((position + middle(count)).floor() as usize).min(count);
    cell(low - HAIR)..cell(high + HAIR + 2.0)
}

/// The least range around some others.
pub(crate) fn hull(ranges: impl IntoIterator<Item = impl Borrow<Range<usize>>>) -> Range<usize> {
    let ranges =
        ranges.into_iter().map(|range| range.borrow().clone()).filter(|range| !range.is_empty());
    ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
}

impl System {
    /// The volume's four edges along z. A ray touches voxels one step away, so they are that far
    /// out.
    fn edges(&self) -> impl Iterator<Item = DVec4> + use<> {
        let half = (self.grid.counts() + 1.0) / 2.0;
        let signs = [(-1.0, -1.0), (-1.0, 1.0), (1.0, -1.0), (1.0, 1.0)];
        signs.into_iter().map(move |(x, y)| DVec4::new(x * half.x, y * half.y, 0.0, 1.0))
    }

    /// The rows of a view that a backprojection or the adjoint reads for these slices.
    pub fn rows_for(&self, view: usize, slices: Range<usize>) -> Range<usize> {
        if let Family::Slicewise = self.family {
            return slices;
        }
        let (v, w) = (widen(self.views[view].v), widen(self.views[view].w));
        let ends = [slices.start as f64 - 1.0, slices.end as f64]
            .map(|z| DVec4::Z * (z - middle(self.grid.shape()[0])));
        let corners = self.edges().flat_map(|edge| ends.map(|end| edge + end));
        touched(corners.map(|corner| v.dot(corner) / w.dot(corner)), self.scan.shape()[1])
    }

    /// The slices that the forward projection reads for these rows of a view.
    pub fn slices_for(&self, view: usize, rows: Range<usize>) -> Range<usize> {
        if let Family::Slicewise = self.family {
            return rows;
        }
        let (v, w, slices) =
            (widen(self.views[view].v), widen(self.views[view].w), self.grid.shape()[0]);
        // A row's rays lie in a plane, and the rows between lie between unless one runs along z.
        let planes = [rows.start, rows.end - 1]
            .map(|row| v - (row as f64 - middle(self.scan.shape()[1])) * w);
        let rises = |sign: f64| {
            planes.iter().all(|plane| sign * plane.z > 1e-3 * plane.truncate().length())
        };
        if !rises(1.0) && !rises(-1.0) {
            return 0..slices;
        }
        touched(
            self.edges().flat_map(|edge| planes.map(|plane| -plane.dot(edge) / plane.z)),
            slices,
        )
    }

    /// The system of tiles with so many views, rows and slices. Its `views` are those of one tile
    /// after another, so that bounds over them hold for every tile.
    pub fn tiled(&self, [views, rows, slices]: [usize; 3], placements: Vec<Placement>) -> Self {
        let ([_, all_rows, _], [all_slices, ny, nx]) = (self.scan.shape(), self.grid.shape());
        let beam = self.scan.beam();
        let whole: Vec<View> = self
            .views_in_voxels()
            .take(placements.iter().map(|placed| placed.view + 1).max().unwrap_or(0))
            .collect();
        let moved = |Placement { view, slice, row }| -> LoweredView {
            let (view, center) =
                (whole[view], DVec3::Z * (slice as f64 + middle(slices) - middle(all_slices)));
            let slide = (row as f64 + middle(rows) - middle(all_rows)) * view.row;
            let source = if beam == Beam::Cone { view.source - center } else { view.source };
            lower(View { source, detector: view.detector + slide - center, ..view }, beam)
        };
        // Only the sizes of the scan and of the grid are the tile's.

        let grid = Grid::new([slices, ny, nx], self.grid.voxel_mm());
        Self {
            scan: self.scan.part(views, rows),
            grid: grid.expect("part of a valid grid"),
            views: placements.into_iter().map(moved).collect(),
            family: self.family,
        }
    }
}
