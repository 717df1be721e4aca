//! Builds the algorithm that the options ask for.

use sinograph::algorithms::{
    AsdPocs, FistaTv, Krylov, Mlem, PdhgTv, Problem, Sart, SartTv, Tikhonov, Tsvd,
    default_tv_regularization,
};
use sinograph::{Projector, Result, Tensor};

use super::algorithm::{Algorithm, AlgorithmOptions, Start};
use super::{NOISE, RANK, REGULARIZATION, ROUNDING, UNCERTAINTY};

/// The arrays of a reconstruction.
#[derive(Clone, Copy)]
pub struct Data<'g> {
    pub line_integrals: Tensor<'g>,
    pub weights: Option<Tensor<'g>>,
    pub start: Option<Tensor<'g>>,
    pub mask: Option<Tensor<'g>>,
    pub reference: Option<Tensor<'g>>,
    pub prior: Option<Tensor<'g>>,
}

/// Calls a builder's method only if its option is given, so that defaults stand in one place.
trait Builder: Sized {
    fn maybe<T>(self, set: fn(Self, T) -> Self, value: Option<T>) -> Self {
        match value {
            Some(value) => set(self, value),
            None => self,
        }
    }
}

impl<T> Builder for T {}

impl AlgorithmOptions {
    /// Returns the volume, and adds to `others` what else is to be written or told.
    pub fn reconstruct<'g>(
        &self,
        a: &Projector<'g>,
        data: Data<'g>,
        others: &mut Vec<(&'static str, Tensor<'g>)>,
    ) -> Result<Tensor<'g>> {
        let Self { solver, tv, error_bars, .. } = self;
        let fbp = || self.fbp.build().reconstruct(a, data.line_integrals);
        let start = if solver.start == Some(Start::Fbp) { Some(fbp()?) } else { data.start };
        let mut problem = Problem::new(a, data.line_integrals)
            .metrics(solver.metrics.iter().copied())
            .maybe(Problem::start, start)
            .maybe(Problem::mask, data.mask)
            .maybe(Problem::weights, data.weights)
            .maybe(Problem::reference, data.reference)
            .maybe(Problem::tolerance, solver.tolerance);
        let lower = solver.min.or(solver.allow_negative.then_some(f32::NEG_INFINITY));
        if lower.is_some() || solver.max.is_some() {
            problem = problem.bounds(lower.unwrap_or(0.0), solver.max.unwrap_or(f32::INFINITY));
        }

        let (regularization, tv_steps) =
            (solver.regularization(), tv.tv_steps.map(|steps| steps as usize));
        let chosen = |l| regularization.is_none().then_some((REGULARIZATION, l));
        if matches!(self.algorithm, Algorithm::FistaTv | Algorithm::PdhgTv)
            && regularization.is_none()
        {
            others.push((REGULARIZATION, default_tv_regularization(&problem)));
        }
        let iterations = |default| solver.iterations.unwrap_or(default) as usize;
        let subset_size = |default| solver.subset_size.map_or(default, |size| size as usize);
        let sweeps = |default_iterations, default_size| {
            Sart::new(iterations(default_iterations))
                .subset_size(subset_size(default_size))
                .order(solver.order())
                .maybe(Sart::relaxation, solver.relaxation)
                .maybe(Sart::relaxation_decay, solver.relaxation_decay)
        };
        let krylov = |method: fn(usize) -> Krylov| {
            method(iterations(20)).maybe(Krylov::regularization, regularization)
        };
        let pocs = AsdPocs::new(sweeps(20, 1))
            .maybe(AsdPocs::tv_steps, tv_steps)
            .maybe(AsdPocs::alpha, tv.alpha)
            .maybe(AsdPocs::alpha_decay, tv.alpha_decay)
            .maybe(AsdPocs::ratio, tv.ratio)
            .maybe(AsdPocs::max_residual, tv.max_residual);
        match self.algorithm {
            Algorithm::Fbp => fbp(),
            Algorithm::Sirt => sweeps(100, usize::MAX).solve(&problem),
            Algorithm::Sart => sweeps(5, 1).solve(&problem),
            Algorithm::OsSart => sweeps(10, 16).solve(&problem),
            Algorithm::Cgls | Algorithm::Wls => krylov(Krylov::cgls).solve(&problem),
            Algorithm::Lsqr => krylov(Krylov::lsqr).solve(&problem),
            Algorithm::Lsmr => krylov(Krylov::lsmr).solve(&problem),
            Algorithm::AsdPocs => pocs.solve(&problem),
            Algorithm::AwAsdPocs => pocs.adaptive(tv.edge_scale).solve(&problem),
            Algorithm::Piccs => {
                let prior = data.prior.expect("the parser requires it");
                pocs.prior(prior, tv.prior_weight.unwrap_or(0.5)).solve(&problem)
            }
            Algorithm::SartTv => SartTv::new(sweeps(20, 1))
                .maybe(SartTv::tv_steps, tv_steps)
                .maybe(SartTv::regularization, regularization)
                .solve(&problem),
            Algorithm::FistaTv => FistaTv::new(iterations(100))
                .maybe(FistaTv::tv_steps, tv_steps)
                .maybe(FistaTv::regularization, regularization)
                .solve(&problem),
            Algorithm::PdhgTv => PdhgTv::new(iterations(200))
                .maybe(PdhgTv::regularization, regularization)
                .solve(&problem),
            Algorithm::Mlem => Mlem::new(iterations(50)).solve(&problem),
            Algorithm::Osem => Mlem::new(iterations(10))
                .subset_size(subset_size(16))
                .order(solver.order())
                .solve(&problem),
            Algorithm::Tikhonov => {
                let method = Tikhonov::default().maybe(Tikhonov::regularization, regularization);
                let solution = method.solve(a, data.line_integrals)?;
                others.push((ROUNDING, solution.rounding));
                others.extend(chosen(solution.regularization));
                if error_bars.uncertainty.is_some() {
                    let [deviations, noise] = solution.uncertainty(error_bars.noise)?;
                    others.push((UNCERTAINTY, deviations));
                    others.extend(error_bars.noise.is_none().then_some((NOISE, noise)));
                }
                Ok(solution.volume)
            }
            Algorithm::Tsvd => {
                let method = Tsvd::default().maybe(Tsvd::regularization, regularization);
                let solution = method.solve(a, data.line_integrals)?;
                others.push((RANK, solution.rank));
                others.extend(chosen(solution.regularization));
                Ok(solution.volume)
            }
        }
    }
}
