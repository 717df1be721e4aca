//! Expectation maximisation, over all views at once or by ordered subsets.

use super::options::{self, ALLOW_NEGATIVE, SUBSET_SIZE};
use super::problem::solver;
use super::{Algorithm, Problem};
use crate::error::require;
use crate::{Model, Result, SubsetOrder, Tensor};

/// MLEM and OSEM, which take the line integrals as Poisson data; negative ones count as zero.
///
/// An update multiplies, and would never move a zero. So they start from a uniform volume with the
/// data's mass, and a given start is raised to a thousandth of that.
#[derive(Clone, Debug)]
#[must_use]
pub struct Mlem {
    iterations: usize,
    subset_size: usize,
    order: SubsetOrder,
}

impl Mlem {
    /// MLEM: all views in each update.
    pub fn new(iterations: usize) -> Self {
        Self { iterations, subset_size: usize::MAX, order: SubsetOrder::Spread }
    }

    /// OSEM: up to this many views in each update.
    pub fn subset_size(self, subset_size: usize) -> Self {
        Self { subset_size, ..self }
    }

    /// The order of the subsets; spread by default.
    pub fn order(self, order: SubsetOrder) -> Self {
        Self { order, ..self }
    }

    /// Adds the solver to the problem's graph, and returns the volume.
    pub fn solve<'g>(&self, problem: &Problem<'g>) -> Result<Tensor<'g>> {
        problem.check()?;
        require!(
            problem.limits()[0] >= 0.0 || problem.voxel_bounds[0].is_some(),
            "MLEM and OSEM cannot give negative values; raise the lower bound to 0"
        );
        require!(
            problem.projector().model() == Model::Direct,
            "MLEM and OSEM need weights that are never negative; use the direct projector"
        );
        let (a, b) = (problem.projector(), problem.line_integrals().max(0.0));
        let sensitivity =
            a.adjoint(problem.weights_of(a).broadcast(a.range())).named("sensitivity");
        let uniform = sensitivity.greater(0.0)
            * (problem.weights_of(a) * b).sum().div_or_zero(sensitivity.sum());
        let start = problem.clamp(problem.start.map_or(uniform, |start| start.max(1e-3 * uniform)));
        let name =
            format!("mlem, subsets of {} {}", self.subset_size.min(a.range()[0]), self.order);
        problem.iterate(&name, self.iterations, (start, ()), |x, ()| {
            let x = a.subsets_of(self.subset_size).ordered(self.order).fold(x, |s, x| {
                let weights = problem.weights_of(s);
                let sensitivity = s.adjoint(weights.broadcast(s.range())).named("sensitivity");
                let ratio = weights * s.select(b).div_or_zero(s.forward(x));
                let gain = s.adjoint(ratio.named("ratio")).named("gain");
                problem.clamp(sensitivity.choose(x * gain / sensitivity, x)).named("volume")
            });
            (x, ())
        })
    }
}

solver!(Mlem);

pub(super) fn mlem() -> Algorithm {
    algorithm("mlem", "Expectation maximisation", 50)
}

pub(super) fn osem() -> Algorithm {
    options::ordered(algorithm("osem", "MLEM by ordered subsets", 10))
        .takes(&SUBSET_SIZE.default("16"))
}

fn algorithm(name: &'static str, help: &'static str, iterations: usize) -> Algorithm {
    let algorithm = Algorithm::iterative(name, help, iterations, move |task| {
        if task.optional(&SUBSET_SIZE).is_some() {
            options::note_few_subsets(task, name)?;
        }
        let solver = Mlem::new(task.iterations()?).order(options::order(task)?);
        Ok(Box::new(task.optional(&SUBSET_SIZE).into_iter().fold(solver, Mlem::subset_size)))
    });
    algorithm.without(&ALLOW_NEGATIVE).refuses("start=zeros").needs_direct_projector()
}
