//! SIRT, SART and OS-SART, which differ only in how many views a subset has.

use crate::{Error, Projector, Result, Tensor};

/// The SART family. It starts from zeros, and for each subset in turn adds the backprojection of
/// the misfit per unit of ray length, averaged over the views that see each voxel.
#[derive(Clone, Debug)]
#[must_use]
pub struct Sart {
    iterations: usize,
    subset_size: usize,
    relaxation: f32,
    relaxation_decay: f32,
    allow_negative: bool,
}

impl Sart {
    /// SART: one view a subset. An iteration is one sweep over all views.
    pub fn new(iterations: usize) -> Self {
        Self {
            iterations,
            subset_size: 1,
            relaxation: 1.0,
            relaxation_decay: 1.0,
            allow_negative: false,
        }
    }

    /// SIRT: all views in one subset.
    pub fn sirt(iterations: usize) -> Self {
        Self::new(iterations).subset_size(usize::MAX)
    }

    /// OS-SART: up to this many views a subset.
    pub fn subset_size(self, subset_size: usize) -> Self {
        Self { subset_size, ..self }
    }

    /// Scales each update. It must lie between 0 and 2, and is 1 by default.
    pub fn relaxation(self, relaxation: f32) -> Self {
        Self { relaxation, ..self }
    }

    /// Multiplies the relaxation after each iteration. It must be above 0 and at most 1, the default.
    pub fn relaxation_decay(self, relaxation_decay: f32) -> Self {
        Self { relaxation_decay, ..self }
    }

    /// Lifts the clamp that keeps the volume non-negative.
    pub fn allow_negative(self, allow_negative: bool) -> Self {
        Self { allow_negative, ..self }
    }

    /// Adds the solver to the projector's graph, and returns the volume.
    #[track_caller]
    pub fn reconstruct<'g>(
        &self,
        a: &Projector<'g>,
        line_integrals: Tensor<'g>,
    ) -> Result<Tensor<'g>> {
        self.check(a, line_integrals)?;
        let (g, subsets) = (a.graph(), a.subsets_of(self.subset_size));
        let voxel = a.grid().voxel_mm()[1].min(a.grid().voxel_mm()[2]) as f32;
        let start = (g.zeros(a.domain()), g.scalar(self.relaxation));
        let (volume, _) = g.repeat(self.iterations, start, |(x, relaxation)| {
            let x = subsets.fold(x, |s, x| {
                // One over the ray's length, but fading to zero for a ray that only grazes the volume.
                let length = s.row_sums();
                let weight = length / length.max(voxel) / length.max(voxel);
                let misfit = relaxation * weight * (s.select(line_integrals) - s.forward(x));
                // The floor fades the update of a voxel that lands beyond the detector's edge.
                let x = x + s.back(misfit) / s.column_sums().max(0.5);
                if self.allow_negative { x } else { x.max(0.0) }
            });
            (x, relaxation * self.relaxation_decay)
        });
        Ok(volume)
    }

    fn check(&self, a: &Projector<'_>, line_integrals: Tensor<'_>) -> Result<()> {
        let Self { relaxation, relaxation_decay: decay, .. } = *self;
        Err(Error::Invalid(if !(relaxation > 0.0 && relaxation < 2.0) {
            format!("the relaxation must lie between 0 and 2, not {relaxation}")
        } else if !(decay > 0.0 && decay <= 1.0) {
            format!("the relaxation's decay must be above 0 and at most 1, not {decay}")
        } else {
            return super::check_projections(a, line_integrals);
        }))
    }
}
