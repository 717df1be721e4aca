//! The truncated singular value decomposition.

use super::Slices;
use super::spectrum::{Filter, Spectrum};
use crate::algorithms::options::{self, REGULARIZATION};
use crate::algorithms::{Algorithm, Kind};
use crate::{Projector, Result, Tensor};

/// Least squares within the normal matrix's eigenvectors whose eigenvalues are above `L`, for a
/// [slicewise](Projector::is_slicewise) projector. Those are the squares of `A`'s singular values.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Tsvd {
    regularization: Option<f32>,
}

/// [`Tsvd`]'s solution.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Truncated<'g> {
    /// The minimiser.
    pub volume: Tensor<'g>,
    /// `L`, as it was applied.
    pub regularization: Tensor<'g>,
    /// How many eigenvectors are kept.
    pub rank: Tensor<'g>,
}

impl Tsvd {
    /// `L`, in square mm. It is raised to 1e-7 of the largest eigenvalue, below which `f32` data
    /// say nothing. By default generalised cross-validation chooses it.
    pub fn regularization(self, regularization: f32) -> Self {
        Self { regularization: Some(regularization) }
    }

    /// Adds the method to the projector's graph.
    pub fn solve<'g>(
        &self,
        a: &Projector<'g>,
        line_integrals: Tensor<'g>,
    ) -> Result<Truncated<'g>> {
        let slices = Slices::new(a, line_integrals, self.regularization)?;
        let spectrum = Spectrum::new(&slices, slices.normal_matrix(), Filter::Truncate);
        let coefficients = spectrum.coefficients(line_integrals).named("coefficients");
        let l = match self.regularization {
            Some(given) => spectrum.floor().max(a.graph().parameter(given)),
            None => spectrum.cross_validate(coefficients),
        };
        let first = spectrum.volume(coefficients, l).named("first_solution");
        // Solving for the residual too takes out the adjoint's rounding.
        let correction =
            spectrum.volume(spectrum.coefficients(line_integrals - a.forward(first)), l);
        Ok(Truncated {
            volume: first + correction,
            regularization: l,
            rank: spectrum.values.greater(l).sum(),
        })
    }
}

pub(in crate::algorithms) fn algorithm() -> Algorithm {
    let help = "Least squares in the leading eigenvectors, for parallel beams and fans";
    let algorithm = Algorithm::new("tsvd", help, Kind::Direct, |task| {
        let (regularization, problem) = (options::regularization(task), task.problem());
        let solution =
            Tsvd { regularization }.solve(problem.projector(), problem.line_integrals())?;
        task.report("rank", solution.rank);
        if regularization.is_none() {
            task.report("regularization", solution.regularization);
        }
        Ok(solution.volume)
    });
    algorithm.needs_direct_projector().takes(&REGULARIZATION.default("auto"))
}
