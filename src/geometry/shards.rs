//! What a device needs to know of a system if it keeps only some of the slices.

use std::ops::Range;

use glam::DVec4;

use super::lowered::widen;
use super::{Grid, LoweredView, System, hull, middle};

impl System {
    /// The views that see some slices, and the rows on which any of them does.
    pub fn rays_through(&self, slices: Range<usize>) -> [Range<usize>; 2] {
        let rows = (0..self.views.len()).map(|view| self.rows_for(view, slices.clone()));
        let seen = Vec::from_iter(rows.enumerate().filter(|(_, rows)| !rows.is_empty()));
        [hull(seen.iter().map(|&(view, _)| view..view + 1)), hull(seen.iter().map(|own| &own.1))]
    }

    /// About how many of the views see a voxel of this slice, as a share of all.
    pub fn share_seen(&self, slice: usize) -> f64 {
        /// Enough for several in each turn of a long helix.
        const VIEWS: usize = 256;
        if self.is_slicewise() {
            return 1.0;
        }
        let ([nz, ny, nx], top) = (self.grid.shape(), self.scan.shape()[1] as f64 / 2.0);
        let point = |(y, x): (usize, usize)| {
            let [y, x] =
                [(y, ny), (x, nx)].map(|(own, side)| (own as f64 - 1.5) / 4.0 * side as f64);
            DVec4::new(x, y, slice as f64 - middle(nz), 1.0)
        };
        let points = Vec::from_iter(ndarray::indices((4, 4)).into_iter().map(point));
        let views = self.views.iter().step_by(self.views.len().div_ceil(VIEWS));
        let seen = |view: &LoweredView| {
            let (v, w) = (widen(view.v), widen(view.w));
            points.iter().filter(|&&point| v.dot(point).abs() < top * w.dot(point)).count()
        };
        views.clone().map(seen).sum::<usize>() as f64 / (views.len() * points.len()) as f64
    }

    /// The system of some views, rows and slices. Only the sizes of its scan and its grid are theirs.
    pub fn part(&self, views: Range<usize>, rows: Range<usize>, slices: Range<usize>) -> Self {
        let [z, v] = self.tile_offsets([slices.len(), rows.len()]);
        let (z, v) = (z + slices.start as f64, v + rows.start as f64);
        let moved = |view: &LoweredView| {
            let terms = view.terms().map(bytemuck::cast::<_, [f32; 36]>);
            let sum = |index: usize| {
                let [own, by_z, by_v, by_both] = terms.map(|term| f64::from(term[index]));
                (own + z * by_z + v * (by_v + z * by_both)) as f32
            };
            bytemuck::cast::<[f32; 36], _>(std::array::from_fn(sum))
        };
        let [_, ny, nx] = self.grid.shape();
        let grid = Grid::new([slices.len(), ny, nx], self.grid.voxel_mm());
        let scan = self.scan.part(views.len(), rows.len());
        let views = match self.is_slicewise() {
            true => self.views[views].into(),
            false => self.views[views].iter().map(moved).collect(),
        };
        Self { scan, grid: grid.expect("part of a valid grid"), views, ..*self }
    }
}
