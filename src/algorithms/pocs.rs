//! The POCS family: each sweep of SART is followed by steps that lower the total variation.

use std::path::PathBuf;

use super::options::{self, EDGE_SCALE, REGULARIZATION, TV_STEPS};
use super::problem::solver;
use super::sart::{sweeps, swept};
use super::tv::{Differences, dot, typical_value};
use super::{
    Algorithm, Problem, Sart, Task, check_fraction, check_not_negative, check_regularization,
    check_shape, or_default,
};
use crate::error::require;
use crate::{Result, Setting, Tensor};

const STEPS: Setting<usize> = TV_STEPS.default("20");
const ALPHA: Setting<f32> =
    Setting::number("alpha", "FACTOR", "The first TV steps' length, over the first sweep's change")
        .default("0.002");
const ALPHA_DECAY: Setting<f32> =
    Setting::number("alpha_decay", "FACTOR", "Multiplies the TV steps' length when it decays")
        .default("0.95");
const RATIO: Setting<f32> = Setting::number(
    "ratio",
    "SHARE",
    "That length decays when TV changes the volume by over this share of the sweep's change",
)
.default("0.95");
const MAX_RESIDUAL: Setting<f32> = Setting::number(
    "max_residual",
    "NORM",
    "That length does not decay while |Ax - b| is within this",
)
.default("0");
const PRIOR: Setting<PathBuf> = Setting::volume("prior", "The volume to lean toward");
const PRIOR_WEIGHT: Setting<f32> =
    Setting::number("prior_weight", "SHARE", "The prior's share of the TV").default("0.5");

/// Sidky and Pan's ASD-POCS, with its adaptive-weighted form and PICCS.
///
/// After each sweep it takes steps of one length down the gradient of the total variation. That
/// length is `alpha` times what the first sweep changed, and decays whenever the steps change the
/// volume by more than `ratio` times what the sweep before them did.
#[derive(Clone, Debug)]
#[must_use]
pub struct AsdPocs<'g> {
    sweeps: Sart,
    tv_steps: usize,
    alpha: f32,
    alpha_decay: f32,
    ratio: f32,
    max_residual: f32,
    /// For the adaptive-weighted form, its scale if one is given.
    adaptive: Option<Option<f32>>,
    prior: Option<(Tensor<'g>, f32)>,
}

impl<'g> AsdPocs<'g> {
    /// ASD-POCS around these sweeps, which have the iterations, the subsets and the relaxation.
    pub fn new(sweeps: Sart) -> Self {
        Self {
            sweeps,
            tv_steps: STEPS.usual(),
            alpha: ALPHA.usual(),
            alpha_decay: ALPHA_DECAY.usual(),
            ratio: RATIO.usual(),
            max_residual: MAX_RESIDUAL.usual(),
            adaptive: None,
            prior: None,
        }
    }

    /// The steps after each sweep; 20 by default.
    pub fn tv_steps(self, tv_steps: usize) -> Self {
        Self { tv_steps, ..self }
    }

    /// The first steps' length over the first sweep's change; 0.002 by default.
    pub fn alpha(self, alpha: f32) -> Self {
        Self { alpha, ..self }
    }

    /// What the length is multiplied by when it decays; 0.95 by default.
    pub fn alpha_decay(self, alpha_decay: f32) -> Self {
        Self { alpha_decay, ..self }
    }

    /// The steps' change over the sweep's, above which the length decays; 0.95 by default.
    pub fn ratio(self, ratio: f32) -> Self {
        Self { ratio, ..self }
    }

    /// The length stops decaying while `|Ax - b|` is within this. Above 0, the default, it costs
    /// a forward projection each iteration.
    pub fn max_residual(self, max_residual: f32) -> Self {
        Self { max_residual, ..self }
    }

    /// Spares edges, as Liu et al. do: the square of a difference `d` counts
    /// `exp(-(d / edge_scale)^2)` times. By default the scale is the volume's typical value.
    pub fn adaptive(self, edge_scale: Option<f32>) -> Self {
        Self { adaptive: Some(edge_scale), ..self }
    }

    /// PICCS: the steps lower `weight * TV(x - prior) + (1 - weight) * TV(x)`.
    pub fn prior(self, prior: Tensor<'g>, weight: f32) -> Self {
        Self { prior: Some((prior, weight)), ..self }
    }

    /// Adds the solver to the problem's graph, and returns the volume.
    pub fn solve(&self, problem: &Problem<'g>) -> Result<Tensor<'g>> {
        let (name, g) = (self.describe(problem)?, problem.graph());
        let differences = Differences::backward(problem.projector().grid());
        let start =
            (problem.bounded_start(), (self.sweeps.first_relaxation(problem), g.scalar(0.0)));
        let set = |option: &Setting<f32>, number, slope| {
            g.scalar(number).set_by(option.about.name, slope)
        };
        problem.iterate(&name, self.sweeps.iterations, start, |old, (relaxation, length)| {
            let (swept, relaxation) = self.sweeps.sweep(problem, old, relaxation);
            let (change, typical) =
                ((swept - old).norm().named("change"), typical_value(swept).named("typical"));
            let length = length
                .choose(length.named("step_length"), set(&ALPHA, self.alpha, 1.0) * change)
                .named("step_length");
            let x = problem.clamp(g.repeat(self.tv_steps, swept, |x| {
                let descent = |x| self.descent(differences, x, typical);
                let down = self.prior.map_or_else(
                    || descent(x),
                    |(prior, weight)| {
                        set(&PRIOR_WEIGHT, weight, 1.0) * descent(x - prior)
                            + set(&PRIOR_WEIGHT, 1.0 - weight, -1.0) * descent(x)
                    },
                );
                x + length.div_or_zero(down.norm()) * down.named("descent")
            }));
            let mut decays = (x - swept).norm().greater(self.ratio * change);
            if self.max_residual > 0.0 {
                decays = decays * problem.residual(swept).greater(self.max_residual);
            }
            (x, (relaxation, decays.choose(set(&ALPHA_DECAY, self.alpha_decay, 1.0), 1.0) * length))
        })
    }

    /// The negative gradient of the total variation, with adaptive weights held fixed.
    fn descent(&self, differences: Differences, x: Tensor<'g>, typical: Tensor<'g>) -> Tensor<'g> {
        let gradient = differences.gradient(x);
        let weighted = self.adaptive.map_or(gradient, |scale| {
            let inverse = x.graph().scalar(1.0).div_or_zero(scale.map_or(typical, |scale| {
                x.graph().scalar(scale).set_by(EDGE_SCALE.about.name, 1.0)
            }));
            gradient.map(|part| part * (-(part * inverse) * (part * inverse)).exp())
        });
        // Without this, rounding noise in a flat region would count as much as an edge.
        let smoothing = 1e-4 * typical;
        let inverse = x
            .graph()
            .scalar(1.0)
            .div_or_zero((dot(weighted, gradient) + smoothing * smoothing).sqrt());
        differences.outflow(weighted.map(|part| part * inverse))
    }

    fn describe(&self, problem: &Problem<'_>) -> Result<String> {
        let Self { tv_steps, alpha, alpha_decay, ratio, max_residual, .. } = *self;
        let sweeps = self.sweeps.describe(problem)?;
        check_not_negative("alpha", alpha)?;
        check_fraction("alpha's decay", alpha_decay)?;
        check_not_negative("the ratio", ratio)?;
        check_not_negative("the largest residual", max_residual)?;
        let mut name = format!(
            "asd-pocs, {tv_steps} steps, alpha {alpha}, decay {alpha_decay}, ratio {ratio}, \
             residual {max_residual}"
        );
        if let Some(scale) = self.adaptive {
            require!(
                scale.is_none_or(|scale| scale > 0.0 && scale.is_finite()),
                "the edge scale must be above 0, not {}",
                or_default(scale)
            );
            name += &format!(", edge scale {}", or_default(scale));
        }
        if let Some((prior, weight)) = self.prior {
            check_shape("the prior", prior, problem.projector().domain())?;
            check_fraction("the prior's weight", weight)?;
            name += &format!(", prior {weight}");
        }
        Ok(format!("{name}; {sweeps}"))
    }
}

/// SART-TV. After each sweep the volume `z` becomes the `x` that minimises `|x - z|^2 + L TV(x)`.
#[derive(Clone, Debug)]
#[must_use]
pub struct SartTv {
    sweeps: Sart,
    tv_steps: usize,
    regularization: Option<f32>,
}

impl SartTv {
    /// SART-TV around these sweeps, which have the iterations, the subsets and the relaxation.
    pub fn new(sweeps: Sart) -> Self {
        Self { sweeps, tv_steps: STEPS.usual(), regularization: None }
    }

    /// The denoiser's steps after each sweep; 20 by default.
    pub fn tv_steps(self, tv_steps: usize) -> Self {
        Self { tv_steps, ..self }
    }

    /// `L`, in 1/mm. By default it is a share of the volume's typical value.
    pub fn regularization(self, regularization: f32) -> Self {
        Self { regularization: Some(regularization), ..self }
    }

    /// Adds the solver to the problem's graph, and returns the volume.
    pub fn solve<'g>(&self, problem: &Problem<'g>) -> Result<Tensor<'g>> {
        const SHARE: f32 = 0.1;
        check_regularization(self.regularization)?;
        let (g, sweeps) = (problem.graph(), self.sweeps.describe(problem)?);
        let name = format!(
            "sart-tv, {} steps, regularization {}; {sweeps}",
            self.tv_steps,
            or_default(self.regularization)
        );
        let differences = Differences::forward(problem.projector().grid());
        let rest =
            (self.sweeps.first_relaxation(problem), [g.zeros(problem.projector().domain()); 3]);
        let start = (problem.bounded_start(), rest);
        problem.iterate(&name, self.sweeps.iterations, start, |x, (relaxation, dual)| {
            let (swept, relaxation) = self.sweeps.sweep(problem, x, relaxation);
            let regularization = self.regularization.map_or_else(
                || SHARE * typical_value(swept),
                |given| g.parameter(given).set_by(REGULARIZATION.about.name, 1.0),
            );
            let (x, dual) = differences.denoise_from(
                swept,
                regularization,
                |x| problem.clamp(x),
                self.tv_steps,
                dual,
            );
            (x, (relaxation, dual))
        })
    }
}

solver!(AsdPocs<'g>);
solver!(SartTv);

pub(super) fn asd_pocs() -> Algorithm {
    algorithm("asd-pocs", "SART with steps down the total variation (TV)", |solver, _| Ok(solver))
}

pub(super) fn aw_asd_pocs() -> Algorithm {
    let help = "ASD-POCS with adaptive weights that spare edges";
    algorithm("aw-asd-pocs", help, |solver, task| Ok(solver.adaptive(task.optional(&EDGE_SCALE))))
        .takes(&EDGE_SCALE)
}

pub(super) fn piccs() -> Algorithm {
    let algorithm = algorithm("piccs", "ASD-POCS toward a prior volume", |solver, task| {
        Ok(solver.prior(task.volume(&PRIOR)?, task.get(&PRIOR_WEIGHT)?))
    });
    algorithm.takes(&PRIOR).takes(&PRIOR_WEIGHT)
}

pub(super) fn sart_tv() -> Algorithm {
    let algorithm = Algorithm::iterative("sart-tv", "SART with TV denoising", 20, |task| {
        let solver = SartTv::new(sweeps(task)?).tv_steps(task.get(&STEPS)?);
        Ok(Box::new(options::regularization(task).into_iter().fold(solver, SartTv::regularization)))
    });
    swept(algorithm, "1").takes(&STEPS).takes(&REGULARIZATION).refuses("regularization=auto")
}

/// ASD-POCS, as `vary` changes it.
fn algorithm(
    name: &'static str,
    help: &'static str,
    vary: for<'g> fn(AsdPocs<'g>, &Task<'g>) -> Result<AsdPocs<'g>>,
) -> Algorithm {
    let mut algorithm = Algorithm::iterative(name, help, 20, move |task| {
        let solver = AsdPocs::new(sweeps(task)?)
            .tv_steps(task.get(&STEPS)?)
            .alpha(task.get(&ALPHA)?)
            .alpha_decay(task.get(&ALPHA_DECAY)?)
            .ratio(task.get(&RATIO)?)
            .max_residual(task.get(&MAX_RESIDUAL)?);
        Ok(Box::new(vary(solver, task)?))
    });
    algorithm.gradient_warning = Some(format!(
        "the TV steps of {name} magnify tiny changes, so with more than a few of them its gradient \
         is huge and erratic; to train through a TV solver, use fista-tv or pdhg-tv"
    ));
    [ALPHA, ALPHA_DECAY, RATIO, MAX_RESIDUAL]
        .iter()
        .fold(swept(algorithm, "1").takes(&STEPS), Algorithm::takes)
}
