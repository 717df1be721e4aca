//! Damped least squares by Cholesky's factorization, with error bars.

use std::path::PathBuf;

use super::Slices;
use super::spectrum::{Filter, Spectrum};
use crate::algorithms::options::{self, REGULARIZATION};
use crate::algorithms::{Algorithm, Kind};
use crate::error::require;
use crate::settings::Role;
use crate::{Cholesky, Precision, Projector, Result, Setting, Tensor};

const UNCERTAINTY: Setting<PathBuf> = Setting::path(
    "uncertainty",
    "OUT",
    "Write each voxel's posterior standard deviation here, in any of the output's formats",
)
.role(Role::Output);
pub(crate) const NOISE: Setting<f32> = Setting::number(
    "noise",
    "SIGMA",
    "The standard deviation of a line integral; by default from the residual",
)
.needs(&["uncertainty"]);

/// See [`Posterior::rounding`].
const MOST_ROUNDING: f32 = 0.1;

/// Minimises `|Ax - b|^2 + L |x|^2` exactly, for a [slicewise](Projector::is_slicewise) projector.
/// Its matrix takes 8 bytes for each pair of a slice's voxels.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Tikhonov {
    regularization: Option<f32>,
}

/// [`Tikhonov`]'s solution. It is the posterior mean if each ray has independent Gaussian noise of
/// deviation `s`, and each voxel a Gaussian prior around zero of deviation `s / sqrt(L)`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Posterior<'g> {
    /// The minimiser.
    pub volume: Tensor<'g>,
    /// `L`, as given or as chosen.
    pub regularization: Tensor<'g>,
    /// The share of the volume that its first solve had wrong. One more solve mends most of that;
    /// over a tenth, `L` is too small for `f32` data and the volume is in doubt.
    pub rounding: Tensor<'g>,
    slices: Slices<'g>,
    factor: Cholesky<'g>,
}

impl Tikhonov {
    /// `L`, in square mm. By default generalised cross-validation chooses it, which takes the
    /// eigenvectors: six times the memory, and far longer than the rest.
    pub fn regularization(self, regularization: f32) -> Self {
        Self { regularization: Some(regularization) }
    }

    /// Adds the method to the projector's graph.
    pub fn solve<'g>(
        &self,
        a: &Projector<'g>,
        line_integrals: Tensor<'g>,
    ) -> Result<Posterior<'g>> {
        let slices = Slices::new(a, line_integrals, self.regularization)?;
        let (normal, b) = (slices.normal_matrix(), line_integrals);
        let l = self.regularization.map(|given| a.graph().parameter(given)).unwrap_or_else(|| {
            let spectrum = Spectrum::new(&slices, normal, Filter::Damp);
            spectrum.cross_validate(spectrum.coefficients(b))
        });
        let factor = normal.add_diagonal(l).cholesky();
        let solve = |right: Tensor<'g>| {
            slices.volume(factor.solve(right.planes_as_columns(Precision::F64)))
        };
        let first = solve(a.adjoint(b).named("backprojected")).named("first_solution");
        // The adjoint's rounding is divided by as little as L. That of a residual is far smaller.
        let correction = solve(a.adjoint(b - a.forward(first)) - l * first).named("correction");
        let volume = (first + correction).named("volume");
        let rounding = correction.norm().div_or_zero(volume.norm());
        Ok(Posterior { volume, regularization: l, rounding, slices, factor })
    }
}

impl<'g> Posterior<'g> {
    /// Each voxel's standard deviation, and the noise `s` behind it. Without a given `noise`, that
    /// is estimated from the residual, and is NaN if the fit leaves none.
    pub fn uncertainty(&self, noise: Option<f32>) -> Result<[Tensor<'g>; 2]> {
        let Self { volume, regularization, slices, factor, .. } = self;
        let given = noise.unwrap_or(1.0);
        require!(given > 0.0 && given.is_finite(), "the noise must be above zero, not {given}");
        let variances = slices.volume(factor.inverse().diagonal());
        let noise = noise.map(|given| volume.graph().scalar(given)).unwrap_or_else(|| {
            let freedom = slices.rays() - (1.0 - *regularization * variances).sum();
            let variance = slices.misfit(*volume) / (freedom * volume.shape()[0] as f32);
            freedom.less(1.0).choose(f32::NAN, variance.sqrt())
        });
        Ok([(noise * variances.sqrt()).broadcast(volume.shape()), noise])
    }
}

pub(in crate::algorithms) fn algorithm() -> Algorithm {
    const ROUNDED: &str = "the regularization is too small for f32 data, so rounding may show in the volume; \
                           raise it, or use tsvd";
    const NO_RESIDUAL: &str = "the fit leaves no residual to estimate the noise from; give the option `noise`, \
                               or raise the option `regularization`";
    let help = "Damped least squares by one factorization, for parallel beams and fans";
    let algorithm = Algorithm::new("tikhonov", help, Kind::Direct, |task| {
        let (regularization, problem) = (options::regularization(task), task.problem());
        let solution =
            Tikhonov { regularization }.solve(problem.projector(), problem.line_integrals())?;
        task.warn_above("rounding", solution.rounding, MOST_ROUNDING, |_| ROUNDED.into());
        if regularization.is_none() {
            task.report("regularization", solution.regularization);
        }
        if task.optional(&UNCERTAINTY).is_some() {
            let given = task.optional(&NOISE);
            let [deviations, noise] = solution.uncertainty(given)?;
            task.output(&UNCERTAINTY, deviations, NO_RESIDUAL);
            if given.is_none() {
                task.report("noise", noise);
            }
        }
        Ok(solution.volume)
    });
    algorithm
        .needs_direct_projector()
        .takes(&REGULARIZATION.default("auto"))
        .takes(&UNCERTAINTY)
        .takes(&NOISE)
}
