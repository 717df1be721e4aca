//! Penalised weighted least squares, by separable quadratic surrogates on ordered subsets.

use super::options::{self, EDGE_SCALE, REGULARIZATION, SUBSET_SIZE};
use super::problem::solver;
use super::proximal::{given_regularization, regularization};
use super::{Algorithm, Differences, Problem, check_regularization, or_default};
use crate::error::require;
use crate::{Result, Setting, SubsetOrder, Tensor};

const SIZE: Setting<usize> = SUBSET_SIZE.default("8");

/// Minimises `|Ax - b|^2 + L H(x)` within the bounds, with the problem's weights on the rays.
///
/// `H` is Huber's penalty on the differences `d` between neighbours: the sum of `d^2 / (2 e)` up to
/// the edge scale `e`, and of `|d| - e / 2` beyond. It smooths noise and spares edges.
///
/// Nesterov's momentum acts between sweeps. Between subsets it would add up their errors, and diverge
/// from about ten subsets on. It is dropped whenever it points uphill, or a sweep of several subsets
/// moves the volume further than the one before.
#[derive(Clone, Debug)]
#[must_use]
pub struct Pwls {
    iterations: usize,
    regularization: Option<f32>,
    edge_scale: Option<f32>,
    subset_size: usize,
    order: SubsetOrder,
}

impl Pwls {
    /// An iteration is one sweep over all subsets.
    pub fn new(iterations: usize) -> Self {
        let (subset_size, order) = (SIZE.usual(), SubsetOrder::Spread);
        Self { iterations, regularization: None, edge_scale: None, subset_size, order }
    }

    /// `L`, in mm; [`default_tv_regularization`](super::default_tv_regularization) otherwise.
    pub fn regularization(self, regularization: f32) -> Self {
        Self { regularization: Some(regularization), ..self }
    }

    /// `e`, in 1/mm. By default it is a tenth of the mean attenuation along the rays.
    pub fn edge_scale(self, edge_scale: f32) -> Self {
        Self { edge_scale: Some(edge_scale), ..self }
    }

    /// Up to this many views a subset; 8 by default. Smaller subsets near the minimum sooner, and
    /// then circle it at a greater distance.
    pub fn subset_size(self, subset_size: usize) -> Self {
        Self { subset_size, ..self }
    }

    /// The order of the subsets; spread by default.
    pub fn order(self, order: SubsetOrder) -> Self {
        Self { order, ..self }
    }

    /// Adds the solver to the problem's graph, and returns the volume.
    pub fn solve<'g>(&self, problem: &Problem<'g>) -> Result<Tensor<'g>> {
        let (name, a, g) = (self.describe(problem)?, problem.projector(), problem.graph());
        let (subsets, differences) =
            (a.subsets_of(self.subset_size).ordered(self.order), Differences::forward(a.grid()));
        let given = |scale| g.parameter(scale).set_by(EDGE_SCALE.about.name, 1.0);
        let scale = self.edge_scale.map_or_else(|| default_edge_scale(problem), given);
        let inverse = g.scalar(1.0).div_or_zero(scale).named("inverse_scale");
        // Each subset has its share of the penalty.
        let strength = 0.5 * regularization(problem, self.regularization) / subsets.count() as f32;
        let curvatures =
            problem.curvatures(&subsets) + strength * differences.norm_squared() * inverse;
        let steps = g.scalar(1.0).div_or_zero(curvatures).named("steps");

        let x = problem.bounded_start();
        let start = (x, (x, g.scalar(1.0), g.scalar(0.0)));
        problem.iterate(&name, self.iterations, start, |old, (ahead, t, last_move)| {
            let x = subsets.fold(ahead.named("ahead"), |s, x| {
                let slopes = differences
                    .gradient(x)
                    .map(|part| (part * inverse).at_least(-1.0).at_most(1.0));
                let down = s.adjoint(problem.misfit(s, x).named("misfit"))
                    + strength * differences.outflow(slopes);
                problem.clamp(x + steps * down).named("volume")
            });
            let t = (ahead - x).dot(x - old).greater(0.0).choose(1.0, t.named("momentum"));
            // Subsets that follow each other around the circle turn the error as they shrink it.
            // Momentum then drives a growing spiral, along which it never points uphill.
            let moved = (x - ahead).norm().named("moved");
            let t = if subsets.count() > 1 { moved.greater(last_move).choose(1.0, t) } else { t };
            let next_t = 0.5 + (0.25 + t * t).sqrt();
            (x, (x + (t - 1.0) / next_t * (x - old), next_t, moved))
        })
    }

    /// Checks the parameters, and puts them into words.
    fn describe(&self, problem: &Problem<'_>) -> Result<String> {
        check_regularization(self.regularization)?;
        let [regularization, scale] = [self.regularization, self.edge_scale].map(or_default);
        require!(
            self.edge_scale.is_none_or(|scale| scale > 0.0 && scale.is_finite()),
            "the edge scale must be above 0, not {scale}"
        );
        problem.check()?;
        let size = self.subset_size.min(problem.projector().range()[0]);
        Ok(format!(
            "pwls, subsets of {size} {}, regularization {regularization}, edge scale {scale}",
            self.order
        ))
    }
}

solver!(Pwls);

/// Rays through more matter count for more, so that air beside the object does not.
fn default_edge_scale<'g>(problem: &Problem<'g>) -> Tensor<'g> {
    const SHARE: f32 = 0.1;
    let b = problem.line_integrals().abs();
    (SHARE * b.dot(b)).div_or_zero(b.dot(problem.projector().row_sums())).named("edge_scale")
}

pub(super) fn pwls() -> Algorithm {
    let help = "Least squares weighted by the counts, with Huber's penalty";
    let algorithm = Algorithm::iterative("pwls", help, 50, |task| {
        task.weigh_by_counts();
        let solver = Pwls::new(task.iterations()?)
            .subset_size(task.get(&SIZE)?)
            .order(options::order(task)?);
        let edge_scale = task.optional(&EDGE_SCALE);
        if edge_scale.is_none() {
            task.report(EDGE_SCALE.about.name, default_edge_scale(task.problem()));
        }
        Ok(Box::new(Pwls { regularization: given_regularization(task), edge_scale, ..solver }))
    });
    let algorithm = options::ordered(algorithm).takes(&SIZE).takes(&EDGE_SCALE);
    algorithm.takes(&REGULARIZATION).refuses("regularization=auto")
}
