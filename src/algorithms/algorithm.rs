//! An entry in the table of algorithms: a name, its options and defaults, and what builds its
//! graph.

use std::fmt;
use std::sync::{Arc, LazyLock};

use super::options::{self, ITERATIONS, MAX_VOLUME, MIN_VOLUME, SUPPORT};
use super::{Arrays, Made, Solver, Task};
use crate::settings::{Declared, Given};
use crate::{Projector, Result, Setting, Tensor};

type Build = dyn for<'g> Fn(&mut Task<'g>) -> Result<Tensor<'g>> + Send + Sync;

/// A method as a [`Recipe`](crate::Recipe) names it. The example `own_solver` makes one.
#[derive(Clone)]
#[must_use]
pub struct Algorithm {
    name: &'static str,
    alias: Option<&'static str>,
    help: &'static str,
    pub(crate) kind: Kind,
    pub(crate) options: Vec<Declared>,
    /// Values of its options that it has no use for, each as `name=value`.
    pub(crate) refused: Vec<&'static str>,
    /// Why its gradient may mislead.
    pub(crate) gradient_warning: Option<String>,
    build: Arc<Build>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// A formula gives each voxel from the rays through it.
    Analytic,
    /// It factors one slice's matrix, so it needs one detector row for each slice.
    Direct,
    /// It has a loop with this many iterations by default.
    Iterative(usize),
}

impl Algorithm {
    /// Those that come with Sinograph. The first is the default.
    pub fn all() -> &'static [Algorithm] {
        static TABLE: LazyLock<Vec<Algorithm>> = LazyLock::new(super::table);
        &TABLE
    }

    /// One that runs the [`Solver`] which `make` returns, by default for so many `iterations`.
    ///
    /// It takes the options `iterations`, `tolerance`, `start`, `min`, `max`, `allow_negative`,
    /// `min_volume`, `max_volume`, `support`, `mask`, `metrics` and `reference`, which go into the
    /// solver's [`Problem`](super::Problem), and those of checkpoints.
    pub fn iterative(
        name: &'static str,
        help: &'static str,
        iterations: usize,
        make: impl for<'g> Fn(&mut Task<'g>) -> Result<Box<dyn Solver<'g> + 'g>> + Send + Sync + 'static,
    ) -> Self {
        let algorithm = Self::new(name, help, Kind::Iterative(iterations), move |task| {
            task.pose_problem()?;
            make(task)?.solve(task.problem())
        });
        Self { options: options::of_problem(), ..algorithm }
    }

    pub(super) fn new(
        name: &'static str,
        help: &'static str,
        kind: Kind,
        build: impl for<'g> Fn(&mut Task<'g>) -> Result<Tensor<'g>> + Send + Sync + 'static,
    ) -> Self {
        Self {
            name,
            alias: None,
            help,
            kind,
            options: Vec::new(),
            refused: Vec::new(),
            gradient_warning: None,
            build: Arc::new(build),
        }
    }

    /// Adds an option, which its [`Task`] then has.
    pub fn takes<T: Clone + Sync>(self, setting: &Setting<T>) -> Self {
        let mut algorithm = self.without(setting);
        algorithm.options.push(setting.declared());
        algorithm
    }

    /// Drops an option that it cannot honour, so that a recipe which has it is refused. The options
    /// that [`iterative`](Self::iterative) adds are dropped by name.
    ///
    /// A solver that cannot keep `min` or `max` does not clamp. So `min_volume` and `support` go with
    /// the first, and `max_volume` with the second.
    pub fn without_option(mut self, name: &str) -> Self {
        let followers: &[_] = match name {
            "min" => &[MIN_VOLUME.about.name, SUPPORT.about.name],
            "max" => &[MAX_VOLUME.about.name],
            _ => &[],
        };
        self.options.retain(|own| own.about.name != name && !followers.contains(&own.about.name));
        self
    }

    pub(super) fn without<T>(self, setting: &Setting<T>) -> Self {
        self.without_option(setting.about.name)
    }

    pub(super) fn refuses(mut self, value: &'static str) -> Self {
        self.refused.push(value);
        self
    }

    pub(super) fn needs_direct_projector(self) -> Self {
        self.refuses("projector=fourier").refuses("resample=always")
    }

    pub(super) fn also_named(self, alias: &'static str) -> Self {
        Self { alias: Some(alias), ..self }
    }

    /// What a recipe calls it.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// One line on what it does.
    pub fn help(&self) -> &'static str {
        self.help
    }

    pub(crate) fn is_named(&self, name: &str) -> bool {
        self.name == name || self.alias == Some(name)
    }

    pub(crate) fn is_iterative(&self) -> bool {
        matches!(self.kind, Kind::Iterative(_))
    }

    pub(crate) fn option(&self, name: &str) -> Option<&Declared> {
        self.options.iter().find(|option| option.about.name == name)
    }

    /// The default that it gives one of its options.
    pub(crate) fn default_of(&self, option: &Declared) -> Option<String> {
        match self.kind {
            Kind::Iterative(count) if option.about.name == ITERATIONS.about.name => {
                Some(count.to_string())
            }
            _ => option.about.default.map(Into::into),
        }
    }

    /// Adds it to the projector's graph, and returns the volume, what else it has made, and its notes.
    pub(crate) fn build<'g>(
        &self,
        a: &Projector<'g>,
        arrays: Arrays<'g>,
        given: &Given,
    ) -> Result<(Tensor<'g>, Vec<Made<'g>>, Vec<String>)> {
        let mut task = Task::new(self, a, arrays, given);
        Ok(((self.build)(&mut task)?, task.made, task.notes))
    }
}

impl fmt::Debug for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Algorithm({:?}, {:?})", self.name, self.options)
    }
}
