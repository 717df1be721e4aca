//! The field of view: how far a scan's rays reach.

use glam::DVec3;

use super::{Beam, Grid, Scan, middle};
use crate::error::Result;

/// The line through a pixel.
#[derive(Clone, Copy)]
pub(crate) struct Ray {
    point: DVec3,
    direction: DVec3,
}

impl Ray {
    /// How far beside the z axis it passes. The sign tells the side.
    pub fn offset_mm(&self) -> f64 {
        self.point.truncate().perp_dot(self.direction.truncate().normalize_or_zero())
    }

    /// Whether it passes through a grid's box.
    pub fn crosses(&self, grid: &Grid) -> bool {
        let half = grid.counts() * grid.voxel() / 2.0;
        let [low, high] =
            [-half, half].map(|face| (grid.center() + face - self.point) / self.direction);
        low.min(high).max_element() <= low.max(high).min_element()
    }
}

impl Scan {
    /// The grid of these `(z, y, x)` voxels that holds all that the scan sees: the circle that the
    /// detector's longer side sweeps, from the lowest row of any view to the highest. As for the
    /// [default grid](Self::default_grid), the detector is measured at the axis.
    pub fn fitted_grid(&self, voxel_mm: [f64; 3]) -> Result<Grid> {
        let [_, rows, columns] = self.shape();
        let (mut radius, mut low, mut high) = (0.0_f64, f64::INFINITY, f64::NEG_INFINITY);
        for (index, view) in self.views().enumerate() {
            let normal = view.column.cross(view.row);
            for [row, column] in
                edges(rows).into_iter().flat_map(|row| edges(columns).map(|column| [row, column]))
            {
                let Ray { point, direction } = self.ray(index, row, column);
                let corner = match view.curve.is_flat() {
                    true => point - direction * point.dot(normal) / direction.dot(normal),
                    false => view.source + view.shrinkage(self.beam()) * direction,
                };
                radius = radius.max(corner.truncate().length());
                (low, high) = (low.min(corner.z), high.max(corner.z));
            }
        }
        let sides = [high - low, 2.0 * radius, 2.0 * radius];
        // Rounding must not add a voxel.
        let mut shape =
            [0, 1, 2].map(|axis| ((sides[axis] / voxel_mm[axis] - 1e-3).ceil() as usize).max(1));
        // One row that stays at its height is a 2D problem.
        if rows == 1 && sides[0] < 1.5 * self.default_voxel_mm()[0] {
            shape[0] = 1;
        }
        // Rounding must not move a centered grid either.
        let height = Some((low + high) / 2.0).filter(|z| z.abs() > 1e-9 * voxel_mm[0]);
        Grid::new(shape, voxel_mm)?.centered_at([height.unwrap_or(0.0), 0.0, 0.0])
    }

    /// How far from the z axis the detector reaches in every view, before its first column and
    /// after its last. One is negative if the axis is off the detector.
    pub(crate) fn reaches_mm(&self) -> [f64; 2] {
        let [views, rows, columns] = self.shape();
        let reaches = |view: usize| {
            let [first, last] =
                edges(columns).map(|column| self.ray(view, middle(rows), column).offset_mm());
            if first < last { [-first, last] } else { [first, -last] }
        };
        (0..views).map(reaches).fold([f64::INFINITY; 2], |a, b| [a[0].min(b[0]), a[1].min(b[1])])
    }

    /// The row and the column count from 0, and may be fractional.
    pub(crate) fn ray(&self, view: usize, row: f64, column: f64) -> Ray {
        let ([_, rows, columns], view) = (self.shape(), self.view(view));
        let point = view.pixel(column - middle(columns), row - middle(rows));
        let direction = if self.beam() == Beam::Cone { point - view.source } else { view.source };
        Ray { point, direction }
    }
}

/// The outer edges of a run of pixels.
fn edges(count: usize) -> [f64; 2] {
    [-0.5, count as f64 - 0.5]
}
