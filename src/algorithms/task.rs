//! What an algorithm is given when a job builds its graph, and what it hands back besides the
//! volume.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::options::{
    ALLOW_NEGATIVE, ITERATIONS, MASK, MAX, MAX_VOLUME, METRICS, MIN, MIN_VOLUME, REFERENCE, START,
    STARTS_FROM_FBP, SUPPORT, TOLERANCE,
};
use super::{Algorithm, Fbp, Problem};
use crate::settings::Given;
use crate::{Error, Projector, Result, Setting, Tensor};

/// One job's problem and options, from which an [`Algorithm`] makes its solver.
#[derive(Debug)]
pub struct Task<'g> {
    algorithm: &'static str,
    /// With the algorithm's own defaults filled in.
    given: Given,
    arrays: Arrays<'g>,
    problem: Problem<'g>,
    /// The options that were left to those defaults.
    defaulted: Vec<&'static str>,
    pub(super) made: Vec<Made<'g>>,
    /// Advice for the user.
    pub(super) notes: Vec<String>,
}

/// What a job has read.
#[derive(Debug)]
pub(crate) struct Arrays<'g> {
    pub line_integrals: Tensor<'g>,
    /// In proportion to each ray's counts.
    pub weights: Tensor<'g>,
    /// The files that the options name, by those options.
    pub files: BTreeMap<&'static str, Tensor<'g>>,
}

/// A further output of the graph.
#[derive(Debug)]
pub(crate) struct Made<'g> {
    pub name: &'static str,
    pub tensor: Tensor<'g>,
    pub meaning: Meaning,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Meaning {
    /// A scalar for the summary.
    Figure,
    /// A scalar that calls for a warning if it is above the limit.
    Alarm { limit: f32, warning: fn(f32) -> String },
    /// A scalar that fails the run unless it is finite.
    Check { complaint: &'static str },
    /// An array of the volume's shape, with what to say if it is not finite.
    Array { complaint: &'static str },
}

impl Meaning {
    /// What a scalar of this meaning warns of, if anything.
    pub fn warning(self, number: f32) -> Option<String> {
        match self {
            Self::Alarm { limit, warning } if number > limit => Some(warning(number)),
            _ => None,
        }
    }
}

impl<'g> Task<'g> {
    pub(super) fn new(
        algorithm: &Algorithm,
        a: &Projector<'g>,
        arrays: Arrays<'g>,
        given: &Given,
    ) -> Self {
        let (mut given, mut defaulted) = (given.clone(), Vec::new());
        for option in &algorithm.options {
            if let Some(default) = algorithm.default_of(option) {
                given.0.entry(option.about.name).or_insert_with(|| {
                    defaulted.push(option.about.name);
                    default
                });
            }
        }
        let problem = Problem::new(a, arrays.line_integrals);
        Self {
            algorithm: algorithm.name(),
            given,
            arrays,
            problem,
            defaulted,
            made: Vec::new(),
            notes: Vec::new(),
        }
    }

    /// The line integrals, with the start, mask, bounds and metrics that the options ask for.
    pub fn problem(&self) -> &Problem<'g> {
        &self.problem
    }

    /// The option `iterations`, or the algorithm's default for it.
    pub fn iterations(&self) -> Result<usize> {
        self.get(&ITERATIONS)
    }

    /// An option's value, or else its default. It is an error if there is neither.
    pub fn get<T: Clone>(&self, setting: &Setting<T>) -> Result<T> {
        self.optional(setting).ok_or_else(|| self.missing(setting))
    }

    /// The same, for an option that may be absent.
    pub fn optional<T: Clone>(&self, setting: &Setting<T>) -> Option<T> {
        self.given.optional(setting)
    }

    /// The voxels in the file that a [`Setting::volume`] names. It is an error if that is not
    /// given.
    pub fn volume(&self, setting: &Setting<PathBuf>) -> Result<Tensor<'g>> {
        self.file(setting).ok_or_else(|| self.missing(setting))
    }

    /// Puts a scalar, such as a parameter that was chosen from the data, among the
    /// [figures](crate::Summary::figures) of the job's summary.
    pub fn report(&mut self, name: &'static str, scalar: Tensor<'g>) {
        self.made.push(Made { name, tensor: scalar, meaning: Meaning::Figure });
    }

    /// Weights each ray of the problem by its counts, as Poisson noise calls for.
    pub fn weigh_by_counts(&mut self) {
        self.problem = self.problem.clone().weights(self.arrays.weights);
    }

    pub(super) fn is_default<T>(&self, setting: &Setting<T>) -> bool {
        self.defaulted.contains(&setting.about.name)
    }

    pub(super) fn warn_above(
        &mut self,
        name: &'static str,
        scalar: Tensor<'g>,
        limit: f32,
        warning: fn(f32) -> String,
    ) {
        self.made.push(Made { name, tensor: scalar, meaning: Meaning::Alarm { limit, warning } });
    }

    /// Makes the array that an option asks for.
    pub(super) fn output(
        &mut self,
        setting: &Setting<PathBuf>,
        array: Tensor<'g>,
        complaint: &'static str,
    ) {
        self.made.push(Made {
            name: setting.about.name,
            tensor: array,
            meaning: Meaning::Array { complaint },
        });
    }

    pub(super) fn fbp(&self) -> Result<Tensor<'g>> {
        Fbp::from_options(&self.given)
            .reconstruct(self.problem.projector(), self.arrays.line_integrals)
    }

    /// Puts the options that all iterative algorithms share into the problem.
    pub(super) fn pose_problem(&mut self) -> Result<()> {
        let starts_from_fbp = STARTS_FROM_FBP.iter().any(|start| self.given.holds(start));
        let start = if starts_from_fbp { Some(self.fbp()?) } else { self.file(&START) };
        let mut problem = self.problem.clone().metrics(self.given.all(&METRICS));
        problem = start.into_iter().fold(problem, Problem::start);
        problem = self.file(&MASK).into_iter().fold(problem, Problem::mask);
        problem = self.file(&REFERENCE).into_iter().fold(problem, Problem::reference);
        problem = self.optional(&TOLERANCE).into_iter().fold(problem, Problem::tolerance);
        problem = self.file(&MIN_VOLUME).into_iter().fold(problem, Problem::lower_bounds);
        problem = self.file(&MAX_VOLUME).into_iter().fold(problem, Problem::upper_bounds);
        problem = self.file(&SUPPORT).into_iter().fold(problem, Problem::support);
        // An algorithm that takes no bounds has none of these, not even the lower one's default.
        if self.given.has(&MIN) || self.given.has(&MAX) || self.given.has(&ALLOW_NEGATIVE) {
            let lower = if self.given.has(&ALLOW_NEGATIVE) || self.given.has(&MIN_VOLUME) {
                f32::NEG_INFINITY
            } else {
                self.given.get(&MIN)
            };
            problem = problem.bounds(lower, self.optional(&MAX).unwrap_or(f32::INFINITY));
        }
        self.problem = problem;
        self.check_voxel_bounds();
        Ok(())
    }

    fn check_voxel_bounds(&mut self) {
        let Problem { voxel_bounds, .. } = self.problem;
        if voxel_bounds.iter().any(Option::is_some) {
            let (g, limits) = (self.problem.graph(), self.problem.limits());
            let [lower, upper] =
                [0, 1].map(|end| voxel_bounds[end].unwrap_or(g.scalar(limits[end])));
            self.warn_above("crossed bounds", upper.at_most(limits[1]).less(lower).sum(), 0.0, |count| {
                format!(
                    "in {count} voxels the upper bound is under the lower one, and wins; check the \
                     option `min_volume` and the option `max_volume`"
                )
            });
        }
    }

    fn file(&self, setting: &Setting<PathBuf>) -> Option<Tensor<'g>> {
        self.arrays.files.get(setting.about.name).copied()
    }

    fn missing<T>(&self, setting: &Setting<T>) -> Error {
        Error::Usage(format!("{} needs the option `{}`", self.algorithm, setting.about.name))
    }
}
