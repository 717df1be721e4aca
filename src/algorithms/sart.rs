//! SIRT, SART and OS-SART, which differ only in how many views a subset has.

use super::options::{self, SUBSET_SIZE};
use super::problem::solver;
use super::{Algorithm, Problem, Task, check_fraction};
use crate::error::require;
use crate::{Result, Setting, SubsetOrder, Tensor};

const RELAXATION: Setting<f32> =
    Setting::number("relaxation", "FACTOR", "Scales each update; between 0 and 2").default("1");
const RELAXATION_DECAY: Setting<f32> =
    Setting::number("relaxation_decay", "FACTOR", "Multiplies the relaxation after each iteration")
        .default("1");

/// The SART family. For each subset in turn it adds the backprojection of the misfit per unit of
/// ray length, averaged over the views that see each voxel.
#[derive(Clone, Debug)]
#[must_use]
pub struct Sart {
    pub(super) iterations: usize,
    subset_size: usize,
    order: SubsetOrder,
    relaxation: f32,
    relaxation_decay: f32,
}

impl Sart {
    /// SART: one view a subset. An iteration is one sweep over all views.
    pub fn new(iterations: usize) -> Self {
        Self {
            iterations,
            subset_size: 1,
            order: SubsetOrder::Spread,
            relaxation: RELAXATION.usual(),
            relaxation_decay: RELAXATION_DECAY.usual(),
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

    /// The order of the subsets; spread by default.
    pub fn order(self, order: SubsetOrder) -> Self {
        Self { order, ..self }
    }

    /// Scales each update. It must lie between 0 and 2, and is 1 by default.
    pub fn relaxation(self, relaxation: f32) -> Self {
        Self { relaxation, ..self }
    }

    /// Multiplies the relaxation after each iteration. It must be above 0 and at most 1, the
    /// default.
    pub fn relaxation_decay(self, relaxation_decay: f32) -> Self {
        Self { relaxation_decay, ..self }
    }

    /// Adds the solver to the problem's graph, and returns the volume.
    pub fn solve<'g>(&self, problem: &Problem<'g>) -> Result<Tensor<'g>> {
        let name = self.describe(problem)?;
        let start = (problem.bounded_start(), self.first_relaxation(problem));
        problem.iterate(&name, self.iterations, start, |x, relaxation| {
            self.sweep(problem, x, relaxation)
        })
    }

    pub(super) fn first_relaxation<'g>(&self, problem: &Problem<'g>) -> Tensor<'g> {
        problem.graph().scalar(self.relaxation).set_by(RELAXATION.about.name, 1.0)
    }

    /// One iteration. It returns the volume and the next relaxation.
    pub(super) fn sweep<'g>(
        &self,
        problem: &Problem<'g>,
        x: Tensor<'g>,
        relaxation: Tensor<'g>,
    ) -> (Tensor<'g>, Tensor<'g>) {
        let (a, b) = (problem.projector(), problem.line_integrals());
        let voxel = problem.voxel_mm() as f32;
        let heaviest = problem.weights_of(a).maximum();
        let x = a.subsets_of(self.subset_size).ordered(self.order).fold(x, |s, x| {
            // One over the ray's length, but fading to zero for a ray that only grazes the volume.
            let length = s.row_sums().named("ray_lengths");
            let weight = length / length.max(voxel) / length.max(voxel)
                * problem.weights_of(s).div_or_zero(heaviest);
            let misfit = relaxation * weight.named("ray_weights") * (s.select(b) - s.forward(x));
            // The floor fades the update of a voxel that lands beyond the detector's edge.
            let update =
                s.back(misfit.named("misfit")) / s.column_sums().max(0.5).named("coverage");
            problem.clamp(x + update).named("volume")
        });
        let decay =
            a.graph().scalar(self.relaxation_decay).set_by(RELAXATION_DECAY.about.name, 1.0);
        (x, (relaxation * decay).named("relaxation"))
    }

    /// Checks the parameters, and puts them into words.
    pub(super) fn describe(&self, problem: &Problem<'_>) -> Result<String> {
        let Self { order, relaxation, relaxation_decay: decay, .. } = *self;
        require!(
            relaxation > 0.0 && relaxation < 2.0,
            "the relaxation must lie between 0 and 2, not {relaxation}"
        );
        check_fraction("the relaxation's decay", decay)?;
        problem.check()?;
        let size = self.subset_size.min(problem.projector().range()[0]);
        Ok(format!("sart, subsets of {size} {order}, relaxation {relaxation}, decay {decay}"))
    }
}

solver!(Sart);

pub(super) fn sirt() -> Algorithm {
    relaxed(Algorithm::iterative("sirt", "All views in each update", 100, |task| {
        Ok(Box::new(sweeps(task)?.subset_size(usize::MAX)))
    }))
}

pub(super) fn sart() -> Algorithm {
    options::ordered(relaxed(Algorithm::iterative("sart", "One view in each update", 5, |task| {
        Ok(Box::new(sweeps(task)?))
    })))
}

pub(super) fn os_sart() -> Algorithm {
    let help = "A subset of the views in each update";
    let algorithm = Algorithm::iterative("os-sart", help, 10, |task| {
        options::note_few_subsets(task, "os-sart")?;
        Ok(Box::new(sweeps(task)?))
    });
    swept(algorithm, "16")
}

fn relaxed(algorithm: Algorithm) -> Algorithm {
    algorithm.takes(&RELAXATION).takes(&RELAXATION_DECAY)
}

/// Gives an algorithm the options of [`sweeps`], with subsets of this size by default.
pub(super) fn swept(algorithm: Algorithm, subset_size: &'static str) -> Algorithm {
    options::ordered(relaxed(algorithm)).takes(&SUBSET_SIZE.default(subset_size))
}

pub(super) fn sweeps(task: &Task<'_>) -> Result<Sart> {
    let sweeps = Sart::new(task.iterations()?).order(options::order(task)?);
    let sweeps = task.optional(&SUBSET_SIZE).into_iter().fold(sweeps, Sart::subset_size);
    Ok(sweeps.relaxation(task.get(&RELAXATION)?).relaxation_decay(task.get(&RELAXATION_DECAY)?))
}
