//! Parallel beams whose rays and rows are level. Their projectors separate into a 2D one for each
//! slice, and an interpolation between slices and rows.

use glam::DVec3;

use super::system::NEGLIGIBLE;
use super::{Beam, Family, Grid, System, View, middle};

/// Row `r` lies at the height of slice `first + r * step`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Heights {
    pub first: f64,
    pub step: f64,
}

impl System {
    /// Or else, in words, why it has none.
    pub fn heights(&self) -> Result<Heights, &'static str> {
        if self.scan.beam() == Beam::Cone {
            return Err("this is a cone or a fan");
        } else if self.is_slicewise() {
            return Ok(Heights { first: 0.0, step: 1.0 });
        }
        let (rows, counts) = (self.scan.shape()[1], self.grid.counts());
        let of = |view: View| {
            let first = view.detector.z - middle(rows) * view.row.z + (counts.z - 1.0) / 2.0;
            let rise = view.source.z.abs() / view.source.length() * counts.length();
            match () {
                () if rise >= NEGLIGIBLE => Err("the axis is tilted"),
                () if view.column.z != 0.0 || view.row != view.row.z * DVec3::Z => {
                    Err("the detector is rolled or tilted")
                }
                () => Ok(Heights { first, step: view.row.z }),
            }
        };
        let all = self.views_in_voxels().map(of).collect::<Result<Vec<_>, _>>()?;
        let drift = |own: &Heights| {
            (own.first - all[0].first).abs() + (own.step - all[0].step).abs() * rows as f64
        };
        match all.iter().all(|own| drift(own) < NEGLIGIBLE) {
            true => Ok(all[0]),
            false => Err("the detector's height changes from view to view"),
        }
    }

    /// For a system that has [heights](Self::heights): so many slices, with one row for each.
    pub fn paired(&self, slices: usize) -> Self {
        let ([_, ny, nx], [_, y, x]) = (self.grid.shape(), self.grid.center_mm());
        let grid = Grid::new([slices, ny, nx], self.grid.voxel_mm())
            .and_then(|grid| grid.centered_at([0.0, y, x]))
            .expect("part of a valid grid");
        let scan = self.scan.leveled(slices, self.grid.voxel_mm()[0]);
        Self { family: Family::Slicewise, fourier: self.fourier, ..Self::lowered(scan, grid) }
    }
}
