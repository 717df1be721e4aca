//! The stochastic primal-dual method of Chambolle, Ehrhardt, Richtárik and Schönlieb (2018).

use super::options::{self, REGULARIZATION, SUBSET_SIZE};
use super::problem::solver;
use super::proximal::{given_regularization, regularization};
use super::{Algorithm, Differences, Problem, check_regularization, or_default};
use crate::{Result, Setting, SubsetOrder, Tensor};

const SIZE: Setting<usize> = SUBSET_SIZE.default("4");
const SEED: Setting<u64> = options::SEED.needs(&[]);

/// SPDHG, which minimises `|Ax - b|^2 + L TV(x)` as [`PdhgTv`](super::PdhgTv) does.
///
/// Each ray has a dual variable, and a step renews only one subset's. Unlike the SART family it
/// converges to the minimum with subsets of any size.
///
/// Their order is always random. If many follow each other in angle, the extrapolation runs away.
#[derive(Clone, Debug)]
#[must_use]
pub struct SpdhgTv {
    iterations: usize,
    regularization: Option<f32>,
    subset_size: usize,
    seed: u64,
}

impl SpdhgTv {
    /// An iteration is one sweep over all subsets.
    pub fn new(iterations: usize) -> Self {
        Self { iterations, regularization: None, subset_size: SIZE.usual(), seed: SEED.usual() }
    }

    /// `L`, in mm; [`default_tv_regularization`](super::default_tv_regularization) otherwise.
    pub fn regularization(self, regularization: f32) -> Self {
        Self { regularization: Some(regularization), ..self }
    }

    /// Up to this many views a subset; 4 by default.
    pub fn subset_size(self, subset_size: usize) -> Self {
        Self { subset_size, ..self }
    }

    /// Picks the order of the subsets; 0 by default.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Adds the solver to the problem's graph, and returns the volume.
    pub fn solve<'g>(&self, problem: &Problem<'g>) -> Result<Tensor<'g>> {
        /// The misfit's dual step, for a projector of norm one.
        const SIGMA: f32 = 0.1;
        /// The projector's and the gradient's shares of the product of the steps, which is under one.
        const SHARES: [f32; 2] = [0.8, 0.19];
        check_regularization(self.regularization)?;
        problem.check()?;
        let (a, g, order) = (problem.projector(), problem.graph(), SubsetOrder::Random(self.seed));
        let (subsets, differences) =
            (a.subsets_of(self.subset_size).ordered(order), Differences::forward(a.grid()));
        let count = subsets.count() as f32;
        let step = g
            .scalar(1.0)
            .div_or_zero(count * problem.curvatures(&subsets).greatest())
            .named("step");
        let (tau, radius) =
            (SHARES[0] / SIGMA, 0.5 * step * regularization(problem, self.regularization));
        let sigma_tv = SHARES[1] / tau / differences.norm_squared();

        let size = self.subset_size.min(a.range()[0]);
        let name = format!(
            "spdhg-tv, subsets of {size} {order}, regularization {}",
            or_default(self.regularization)
        );
        let zeros = g.zeros(a.domain());
        // `sum` is the adjoint of all the rays' duals.
        let start = (problem.bounded_start(), (g.zeros(a.range()), zeros, [zeros; 3]));
        problem.iterate(&name, self.iterations, start, |x, rest| {
            subsets.fold((x, rest), |s, (x, (rays, sum, dual))| {
                let old = s.select(rays.named("ray_duals"));
                let new = (old - SIGMA * problem.misfit(s, x)) / (1.0 + SIGMA);
                let change = s.adjoint(step * (new - old)).named("change");
                let (sum, next) =
                    ((sum + change).named("sum"), differences.ascend(dual, sigma_tv, x, radius));
                // The subset's change stands for all subsets' in the extrapolation.
                let ahead = [0, 1, 2].map(|axis| 2.0 * next[axis] - dual[axis]);
                let x =
                    problem.clamp(x - tau * (sum + count * change - differences.outflow(ahead)));
                (x.named("volume"), (s.assign(rays, new), sum, next))
            })
        })
    }
}

solver!(SpdhgTv);

pub(super) fn spdhg_tv() -> Algorithm {
    let help = "Least squares with TV, by the primal-dual method on one subset at a time";
    let algorithm = Algorithm::iterative("spdhg-tv", help, 50, |task| {
        let solver =
            SpdhgTv::new(task.iterations()?).subset_size(task.get(&SIZE)?).seed(task.get(&SEED)?);
        Ok(Box::new(SpdhgTv { regularization: given_regularization(task), ..solver }))
    });
    algorithm.takes(&SEED).takes(&SIZE).takes(&REGULARIZATION).refuses("regularization=auto")
}
