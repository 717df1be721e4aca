//! What every solver is given: the data, a start, bounds, and how to watch and stop it.

use super::{Metric, check_not_negative, check_shape};
use crate::error::require;
use crate::{Carried, Graph, OrderedSubsets, Projector, Result, Tensor};

/// An iterative method. One that is written with [`Problem`]'s methods, as this one is, gets the
/// start, the mask, the bounds, the support, the metrics, the tolerance and checkpoints.
/// [`Algorithm::iterative`](super::Algorithm::iterative) lets a [`Job`](crate::Job) run it.
///
/// ```
/// use sinograph::algorithms::{Problem, Solver};
/// use sinograph::{Result, Tensor};
///
/// struct Landweber {
///     iterations: usize,
///     step: f32,
/// }
///
/// impl<'g> Solver<'g> for Landweber {
///     fn solve(&self, problem: &Problem<'g>) -> Result<Tensor<'g>> {
///         let (a, start) = (problem.projector(), (problem.bounded_start(), ()));
///         problem.iterate("landweber", self.iterations, start, |x, ()| {
///             (problem.clamp(x + self.step * a.adjoint(problem.misfit(a, x))), ())
///         })
///     }
/// }
/// ```
pub trait Solver<'g> {
    /// Adds the solver to the problem's graph, and returns the volume.
    fn solve(&self, problem: &Problem<'g>) -> Result<Tensor<'g>>;
}

/// Implements [`Solver`] by a type's own `solve`, which can be called without the trait in scope.
macro_rules! solver {
    ($type:ty) => {
        impl<'g> $crate::algorithms::Solver<'g> for $type {
            fn solve(&self, problem: &Problem<'g>) -> Result<Tensor<'g>> {
                Self::solve(self, problem)
            }
        }
    };
}
pub(super) use solver;

/// A scan's line integrals with all that is known of the volume.
#[derive(Clone, Debug)]
#[must_use]
pub struct Problem<'g> {
    a: Projector<'g>,
    line_integrals: Tensor<'g>,
    pub(super) start: Option<Tensor<'g>>,
    pub(super) bounds: Option<[f32; 2]>,
    /// The lower and the upper bound of each voxel.
    pub(super) voxel_bounds: [Option<Tensor<'g>>; 2],
    support: Option<Tensor<'g>>,
    mask: Option<Tensor<'g>>,
    weights: Option<Tensor<'g>>,
    metrics: Vec<Metric>,
    reference: Option<Tensor<'g>>,
    tolerance: Option<f32>,
}

impl<'g> Problem<'g> {
    /// The volume whose projections by `a` are these.
    pub fn new(a: &Projector<'g>, line_integrals: Tensor<'g>) -> Self {
        let (start, bounds, mask, weights, metrics, reference, tolerance) = Default::default();
        Self {
            voxel_bounds: [None; 2],
            support: None,
            a: a.clone(),
            line_integrals,
            start,
            bounds,
            mask,
            weights,
            metrics,
            reference,
            tolerance,
        }
    }

    /// Starts from this volume, such as FBP's, and not from zeros.
    pub fn start(self, volume: Tensor<'g>) -> Self {
        Self { start: Some(volume), ..self }
    }

    /// Keeps every voxel within these bounds, which may be infinite. By default they are zero and
    /// infinity; the Krylov solvers take none.
    pub fn bounds(self, lower: f32, upper: f32) -> Self {
        Self { bounds: Some([lower, upper]), ..self }
    }

    /// Gives each voxel a lower bound of its own, in place of the default of zero. Any
    /// [`bounds`](Self::bounds) hold too.
    pub fn lower_bounds(self, volume: Tensor<'g>) -> Self {
        Self { voxel_bounds: [Some(volume), self.voxel_bounds[1]], ..self }
    }

    /// Gives each voxel an upper bound of its own. It wins over a lower bound that lies above it.
    pub fn upper_bounds(self, volume: Tensor<'g>) -> Self {
        Self { voxel_bounds: [self.voxel_bounds[0], Some(volume)], ..self }
    }

    /// Keeps the voxels zero where this volume is zero, whatever the bounds. The Krylov solvers take
    /// it too.
    pub fn support(self, volume: Tensor<'g>) -> Self {
        Self { support: Some(volume), ..self }
    }

    /// Leaves out the rays where this is not zero. It has the projections' shape, or one view's.
    pub fn mask(self, bad_rays: Tensor<'g>) -> Self {
        Self { mask: Some(bad_rays), ..self }
    }

    /// Multiplies each ray's part of the misfit; no weight may be negative. With
    /// [`Corrected::weights`](super::Corrected::weights), CGLS is weighted least squares.
    pub fn weights(self, weights: Tensor<'g>) -> Self {
        Self { weights: Some(weights), ..self }
    }

    /// [Reports](crate::Bindings::reports) these after each iteration.
    pub fn metrics(self, metrics: impl IntoIterator<Item = Metric>) -> Self {
        Self { metrics: metrics.into_iter().collect(), ..self }
    }

    /// Makes the metrics compare each iterate with this volume, and not with the one before it.
    pub fn reference(self, volume: Tensor<'g>) -> Self {
        Self { reference: Some(volume), ..self }
    }

    /// Stops once an iteration changes the volume by no more than this share of its norm.
    pub fn tolerance(self, tolerance: f32) -> Self {
        Self { tolerance: Some(tolerance), ..self }
    }

    pub(super) fn check(&self) -> Result<()> {
        let range @ [_, rows, columns] = self.a.range();
        check_shape("the projections", self.line_integrals, range)?;
        for (what, rays) in [("the mask", self.mask), ("the weights", self.weights)] {
            rays.filter(|rays| rays.shape() != [1, rows, columns])
                .map_or(Ok(()), |rays| check_shape(what, rays, range))?;
        }
        for (what, volume) in [
            ("the start", self.start),
            ("the reference", self.reference),
            ("the lower bounds", self.voxel_bounds[0]),
            ("the upper bounds", self.voxel_bounds[1]),
            ("the support", self.support),
        ] {
            volume.map_or(Ok(()), |volume| check_shape(what, volume, self.a.domain()))?;
        }
        let [lower, upper] = self.limits();
        require!(lower < upper, "the lower bound, {lower}, must be under the upper one, {upper}");
        require!(
            self.reference.is_none()
                || self.metrics.iter().any(|&metric| metric != Metric::Residual),
            "nothing uses the reference; ask for a metric that compares volumes"
        );
        self.tolerance.map_or(Ok(()), |tolerance| check_not_negative("the tolerance", tolerance))
    }

    /// The projector of all views.
    pub fn projector(&self) -> &Projector<'g> {
        &self.a
    }

    pub(super) fn graph(&self) -> &'g Graph {
        self.a.graph()
    }

    /// The line integrals, with zeros for whatever a masked ray holds.
    pub fn line_integrals(&self) -> Tensor<'g> {
        self.masked(self.line_integrals).named("line_integrals")
    }

    /// The weights of the rays of the projector or of one of its subsets, with zeros for the masked
    /// ones. They are a scalar if all are one.
    pub fn weights_of(&self, s: &Projector<'g>) -> Tensor<'g> {
        let weights = self.masked(self.weights.unwrap_or(self.graph().scalar(1.0)));
        if weights.shape()[0] == 1 { weights } else { s.select(weights) }
    }

    /// `b - Ax` for the projector or one of its subsets, times the rays'
    /// [weights](Self::weights_of).
    #[track_caller]
    pub fn misfit(&self, s: &Projector<'g>, x: Tensor<'g>) -> Tensor<'g> {
        self.weights_of(s) * (s.select(self.line_integrals()) - s.forward(x))
    }

    /// For each voxel, the greatest of the subsets' `A' W A 1`. As a diagonal matrix it bounds each
    /// subset's weighted normal matrix, since those have no negative entry.
    pub(super) fn curvatures(&self, subsets: &OrderedSubsets<'g>) -> Tensor<'g> {
        let zeros = self.graph().zeros(self.a.domain());
        let greatest = subsets
            .fold(zeros, |s, most| most.at_least(s.adjoint(self.weights_of(s) * s.row_sums())));
        greatest.named("curvatures")
    }

    /// `|Ax - b|`, over the rays that are not masked.
    pub(super) fn residual(&self, x: Tensor<'g>) -> Tensor<'g> {
        self.masked(self.a.forward(x) - self.line_integrals()).norm()
    }

    fn masked(&self, rays: Tensor<'g>) -> Tensor<'g> {
        self.mask.map_or(rays, |bad| bad.choose(0.0, rays))
    }

    pub(super) fn limits(&self) -> [f32; 2] {
        let lower = if self.voxel_bounds[0].is_some() { f32::NEG_INFINITY } else { 0.0 };
        self.bounds.unwrap_or([lower, f32::INFINITY])
    }

    /// A volume with every voxel brought within the bounds, and with zeros outside the support.
    #[track_caller]
    pub fn clamp(&self, x: Tensor<'g>) -> Tensor<'g> {
        let ([lower, upper], g) = (self.limits(), self.graph());
        let x = if lower.is_finite() { x.at_least(g.scalar(lower).set_by("min", 1.0)) } else { x };
        let x = self.voxel_bounds[0].into_iter().fold(x, Tensor::at_least);
        let x = if upper.is_finite() { x.at_most(g.scalar(upper).set_by("max", 1.0)) } else { x };
        self.supported(self.voxel_bounds[1].into_iter().fold(x, Tensor::at_most))
    }

    /// A volume with zeros outside the support.
    pub fn supported(&self, x: Tensor<'g>) -> Tensor<'g> {
        self.support.map_or(x, |support| support.choose(x, 0.0))
    }

    pub(super) fn start_or_zeros(&self) -> Tensor<'g> {
        self.start.unwrap_or(self.graph().zeros(self.a.domain()))
    }

    /// The start, or else zeros, within the bounds.
    pub fn bounded_start(&self) -> Tensor<'g> {
        self.clamp(self.start_or_zeros())
    }

    /// A voxel's shorter side within a slice.
    pub(super) fn voxel_mm(&self) -> f64 {
        let [_, y, x] = self.a.grid().voxel_mm();
        y.min(x)
    }

    /// A solver's loop over the volume and the rest of its state, with the metrics and the
    /// tolerance. `step` makes one iteration. It fails if the problem's arrays have the wrong
    /// shapes.
    ///
    /// A checkpoint holds the `solver`'s name and the order of the state, and resumes only with the
    /// same.
    pub fn iterate<S: Carried<'g>>(
        &self,
        solver: &str,
        iterations: usize,
        initial: (Tensor<'g>, S),
        step: impl FnOnce(Tensor<'g>, S) -> (Tensor<'g>, S),
    ) -> Result<Tensor<'g>> {
        self.check()?;
        let bounds = self.bounds.filter(|&bounds| bounds != [0.0, f32::INFINITY]);
        let bounds =
            bounds.map_or(String::new(), |[lower, upper]| format!(", from {lower} to {upper}"));
        let weighted = if self.weights.is_some() { ", weighted" } else { "" };
        let name = format!("{solver}{bounds}{weighted}");
        let (volume, _) =
            self.graph().iterate(&name, iterations, initial, |iteration, (old, rest)| {
                let (new, rest) = step(old.named("volume"), rest);
                let new = new.named("volume");
                for metric in Metric::ALL.iter().filter(|metric| self.metrics.contains(metric)) {
                    let compared = metric.compare(new, self.reference.unwrap_or(old));
                    iteration.report(
                        metric.name(),
                        compared.unwrap_or_else(|| self.residual(new)).named(metric.name()),
                    );
                }
                if let Some(tolerance) = self.tolerance {
                    let change = (new - old).norm().named("change");
                    iteration
                        .stop_if(change.less_or_equal(tolerance * new.norm()).named("converged"));
                }
                (new, rest)
            });
        Ok(volume)
    }
}
