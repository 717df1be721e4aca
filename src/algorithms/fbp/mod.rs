//! Filtered backprojection; for a cone beam, that of Feldkamp, Davis and Kress.

mod circle;
mod filter;

use glam::DVec3;
use ndarray::Array3;

pub use filter::Filter;

use crate::{Beam, Projector, Result, Tensor};
use circle::{Circle, View};

/// FBP and FDK, for scans that circle the z axis.
///
/// Each view is weighted by the angular gap around it. A parallel scan should cover half a turn,
/// and a cone scan a whole one; less gets a warning.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Fbp {
    filter: Filter,
}

impl Fbp {
    /// Chooses the filter; Ram-Lak by default.
    pub fn filter(self, filter: Filter) -> Self {
        Self { filter }
    }

    /// Adds the reconstruction to the projector's graph, and returns the volume in 1/mm.
    #[track_caller]
    pub fn reconstruct<'g>(
        &self,
        a: &Projector<'g>,
        line_integrals: Tensor<'g>,
    ) -> Result<Tensor<'g>> {
        super::check_projections(a, line_integrals)?;
        let (g, circle, [views, rows, columns]) =
            (a.graph(), Circle::of(a.scan(), a.grid())?, a.range());
        circle.warnings.iter().for_each(|warning| g.warn(warning));
        let per_view = |number: &dyn Fn(&View) -> f64| {
            g.table(
                Array3::from_shape_fn([views, 1, 1], |(view, ..)| {
                    number(&circle.views[view]) as f32
                })
                .view(),
            )
        };
        let mut weighted = line_integrals * per_view(&|view| view.share / view.spacing);
        if a.scan().beam() == Beam::Cone {
            // The source's speed across each ray, over its distance from the detector.
            let centered = |axis, count: usize| g.indices(axis, count) - (count as f32 - 1.0) / 2.0;
            let ray_along = |axis: &dyn Fn(&View) -> DVec3| {
                let part = |of: fn(&View) -> DVec3| {
                    per_view(&|view| of(view).dot(axis(view)) / view.distance)
                };
                part(|view| view.ray)
                    + part(|view| view.column) * centered(2, columns)
                    + part(|view| view.row) * centered(1, rows)
            };
            let [x, y, z] = DVec3::AXES.map(|axis| ray_along(&|_| axis));
            let across = ray_along(&|view| -view.source.with_z(0.0) / view.distance);
            weighted = weighted * across / (x * x + y * y + z * z).sqrt();
        }
        Ok(a.weighted_back(weighted.convolve_rows(|lag| self.filter.tap(lag))))
    }
}
