//! FISTA and PDHG, which both minimise `|Ax - b|^2 + L TV(x)` within the bounds.

use super::options::{self, REGULARIZATION, TV_STEPS};
use super::problem::solver;
use super::tv::Differences;
use super::{Algorithm, Problem, Task, check_regularization, mean, or_default};
use crate::{Result, Setting, Tensor};

const STEPS: Setting<usize> = TV_STEPS.default("10");

/// Beck and Teboulle's FISTA, with its momentum dropped whenever that points uphill.
#[derive(Clone, Debug)]
#[must_use]
pub struct FistaTv {
    iterations: usize,
    regularization: Option<f32>,
    tv_steps: usize,
}

impl FistaTv {
    /// An iteration takes a forward projection and an adjoint.
    pub fn new(iterations: usize) -> Self {
        Self { iterations, regularization: None, tv_steps: STEPS.usual() }
    }

    /// `L`, in mm; [`default_tv_regularization`] otherwise.
    pub fn regularization(self, regularization: f32) -> Self {
        Self { regularization: Some(regularization), ..self }
    }

    /// The denoiser's steps in each iteration; 10 by default.
    pub fn tv_steps(self, tv_steps: usize) -> Self {
        Self { tv_steps, ..self }
    }

    /// Adds the solver to the problem's graph, and returns the volume.
    pub fn solve<'g>(&self, problem: &Problem<'g>) -> Result<Tensor<'g>> {
        let (step, regularization) = step_and_regularization(problem, self.regularization)?;
        let (a, b, g) = (problem.projector(), problem.line_integrals(), problem.graph());
        let name = format!(
            "fista-tv, {} steps, regularization {}",
            self.tv_steps,
            or_default(self.regularization)
        );
        let (differences, x) = (Differences::forward(a.grid()), problem.bounded_start());
        let start = (x, (x, g.scalar(1.0), [g.zeros(a.domain()); 3]));
        problem.iterate(&name, self.iterations, start, |old, (ahead, t, dual)| {
            let misfit = problem.weights_of(a) * (a.forward(ahead.named("ahead")) - b);
            let moved = (ahead - step * a.adjoint(misfit.named("misfit"))).named("noisy");
            let (x, dual) = differences.denoise_from(
                moved,
                step * regularization,
                |x| problem.clamp(x),
                self.tv_steps,
                dual,
            );
            let t = (ahead - x).dot(x - old).greater(0.0).choose(1.0, t.named("momentum"));
            let next_t = 0.5 + (0.25 + t * t).sqrt();
            (x, (x + (t - 1.0) / next_t * (x - old), next_t, dual))
        })
    }
}

/// Chambolle and Pock's primal-dual method.
#[derive(Clone, Debug)]
#[must_use]
pub struct PdhgTv {
    iterations: usize,
    regularization: Option<f32>,
}

impl PdhgTv {
    /// An iteration takes a forward projection and an adjoint.
    pub fn new(iterations: usize) -> Self {
        Self { iterations, regularization: None }
    }

    /// `L`, in mm; [`default_tv_regularization`] otherwise.
    pub fn regularization(self, regularization: f32) -> Self {
        Self { regularization: Some(regularization), ..self }
    }

    /// Adds the solver to the problem's graph, and returns the volume.
    pub fn solve<'g>(&self, problem: &Problem<'g>) -> Result<Tensor<'g>> {
        /// The misfit's dual step, for a projector of norm one. The misfit ends far smaller than
        /// the volume, so a short step there and a long one in the volume converge fastest.
        const SIGMA: f32 = 0.05;
        /// The projector's and the gradient's shares of the product of the steps, which is under
        /// one.
        const SHARES: [f32; 2] = [0.8, 0.19];
        let (step, regularization) = step_and_regularization(problem, self.regularization)?;
        let (a, b, g) = (problem.projector(), problem.line_integrals(), problem.graph());
        let name = format!("pdhg-tv, regularization {}", or_default(self.regularization));
        let (differences, x) = (Differences::forward(a.grid()), problem.bounded_start());
        let tau = SHARES[0] / SIGMA;
        let (sigma_tv, radius) =
            (SHARES[1] / tau / differences.norm_squared(), 0.5 * step * regularization);
        let start = (x, (x, g.zeros(a.range()), [g.zeros(a.domain()); 3]));
        problem.iterate(&name, self.iterations, start, |old, (ahead, misfit, dual)| {
            let misfit =
                (misfit + SIGMA * problem.weights_of(a) * (a.forward(ahead) - b)) / (1.0 + SIGMA);
            let dual = differences.ascend(dual, sigma_tv, ahead, radius);
            let x =
                problem.clamp(old - tau * (step * a.adjoint(misfit) - differences.outflow(dual)));
            (x, ((2.0 * x - old).named("ahead"), misfit.named("misfit"), dual))
        })
    }
}

solver!(FistaTv);
solver!(PdhgTv);

pub(super) fn fista_tv() -> Algorithm {
    let algorithm =
        Algorithm::iterative("fista-tv", "Least squares with TV, by FISTA", 100, |task| {
            let solver = FistaTv::new(task.iterations()?).tv_steps(task.get(&STEPS)?);
            Ok(Box::new(FistaTv { regularization: given_regularization(task), ..solver }))
        });
    algorithm.takes(&STEPS).takes(&REGULARIZATION).refuses("regularization=auto")
}

pub(super) fn pdhg_tv() -> Algorithm {
    let help = "Least squares with TV, by Chambolle and Pock's method";
    let algorithm = Algorithm::iterative("pdhg-tv", help, 200, |task| {
        Ok(Box::new(PdhgTv {
            iterations: task.iterations()?,
            regularization: given_regularization(task),
        }))
    });
    algorithm.takes(&REGULARIZATION).refuses("regularization=auto")
}

/// If none is given, it reports the one that the solver will take.
pub(super) fn given_regularization(task: &mut Task<'_>) -> Option<f32> {
    let given = options::regularization(task);
    if given.is_none() {
        task.report("regularization", default_tv_regularization(task.problem()));
    }
    given
}

/// The `L` that [`FistaTv`] and [`PdhgTv`] take if given none, as a scalar. It balances the noise
/// that line integrals wrong by a few percent would put into a voxel's gradient, so it suits any
/// size and length scale.
pub fn default_tv_regularization<'g>(problem: &Problem<'g>) -> Tensor<'g> {
    const SHARE: f32 = 0.05;
    let (a, b, weights) =
        (problem.projector(), problem.line_integrals(), problem.weights_of(problem.projector()));
    let (voxel, voxels) = (problem.voxel_mm(), a.domain().iter().product::<usize>());
    // About the squared norm of a column of the weighted projector.
    let column = (weights * a.row_sums()).sum() * (voxel / voxels as f64) as f32;
    SHARE * (mean(weights * b * b) * column).sqrt()
}

/// One over the squared norm of the weighted projector, and `L`.
fn step_and_regularization<'g>(
    problem: &Problem<'g>,
    given: Option<f32>,
) -> Result<(Tensor<'g>, Tensor<'g>)> {
    const POWER_ITERATIONS: usize = 6;
    check_regularization(given)?;
    problem.check()?;
    let (a, g) = (problem.projector(), problem.graph());
    let (_, bound) =
        g.repeat(POWER_ITERATIONS, (g.full(a.domain(), 1.0), g.scalar(0.0)), |(x, _)| {
            let image = a
                .adjoint(
                    problem.weights_of(a) * a.forward(x.named("eigenvector")).named("projected"),
                )
                .named("image");
            // The matrix has no negative entry, so the largest ratio is never under its norm.
            let bound = image.div_or_zero(x).maximum().named("norm_bound");
            (image.div_or_zero(bound), bound)
        });
    let regularization = regularization(problem, given);
    Ok((g.scalar(1.0).div_or_zero(bound).named("step"), regularization))
}

/// `L`, as it is given or by default.
pub(super) fn regularization<'g>(problem: &Problem<'g>, given: Option<f32>) -> Tensor<'g> {
    let set = |given| problem.graph().parameter(given).set_by(REGULARIZATION.about.name, 1.0);
    given.map_or_else(|| default_tv_regularization(problem), set).named("regularization")
}
