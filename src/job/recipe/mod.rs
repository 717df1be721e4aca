//! A job's options as plain data, and the checks of them against each other.

mod purpose;
mod released;
mod stored;

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::Serialize;

pub use purpose::{OptionHelp, Purpose};

use super::machine::MPI;
use crate::Ranks;
use crate::algorithms::Algorithm;
use crate::error::{Error, Result};
use crate::settings::{Declared, Given, Setting};

const ALGORITHM: Setting<String> =
    Setting::new("algorithm", "NAME", "The method of reconstruction", |name| Ok(name.into()))
        .default("fbp");

/// How to make a volume of a scan: which part of it, the cleaning, the center, the grid, the
/// algorithm and the device. It names no scan and no output, so it serves for many. A
/// [`Job`](crate::Job) runs it.
///
/// Its options are those of the command line, with `_` for `-`.
///
/// ```
/// use sinograph::Recipe;
///
/// let recipe = Recipe::new().with("center", "auto")?.with("rings", true)?.with("rows", 100..200)?;
/// assert_eq!(recipe.to_toml(), "version = 1\ncenter = \"auto\"\nrings = 8\nrows = \"100:200\"\n");
/// # Ok::<(), sinograph::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Recipe {
    pub(super) given: Given,
    /// Options that were given as `false`, which switches them off in a recipe underneath.
    off: BTreeSet<&'static str>,
    /// An algorithm that is not in the table.
    own: Option<Algorithm>,
    /// The files that it was read from.
    pub(super) files: Vec<PathBuf>,
    /// What was left out when it was laid over another.
    pub(super) warnings: Vec<String>,
    /// Those of the option `mpi`, unless they are all that were started.
    ranks: Option<Ranks>,
}

impl Recipe {
    /// Every option at its default: FBP of the whole scan.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets an option, or says at once why it cannot have that value.
    ///
    /// The value is text as the command line takes it, or a number, a list, a path or a range.
    /// `true` stands for an option that is given bare, such as `--rings`, and `false` switches that
    /// off.
    pub fn with(self, name: &str, value: impl Serialize) -> Result<Self> {
        let value = toml::Value::try_from(value).map_err(|error| {
            Error::Usage(format!("the option `{name}` cannot take this value ({error})"))
        })?;
        self.with_value(name, &value)
    }

    /// Chooses an algorithm of your own. Its options can be set from then on, and read from files.
    pub fn with_algorithm(mut self, algorithm: Algorithm) -> Result<Self> {
        if let Some(taken) =
            algorithm.options.iter().find(|own| purpose::general(own.about.name).is_some())
        {
            let (algorithm, name) = (algorithm.name(), taken.about.name);
            return Err(Error::Usage(format!(
                "{algorithm} cannot have the option `{name}`, which every job has; rename it"
            )));
        }
        self.given.0.insert(ALGORITHM.about.name, algorithm.name().into());
        Ok(Self { own: Some(algorithm), ..self })
    }

    /// Sets the option `mpi`, for these ranks in place of [all](Ranks::world).
    pub fn among(mut self, ranks: &Ranks) -> Self {
        self.given.0.insert(MPI.about.name, "true".into());
        Self { ranks: Some(ranks.clone()), ..self }
    }

    /// The ranks that share its jobs. Without the option `mpi` this process is alone.
    pub fn ranks(&self) -> Result<Ranks> {
        match self.given.has(&MPI) {
            true => self.ranks.clone().map_or_else(Ranks::world, Ok),
            false => Ok(Ranks::default()),
        }
    }

    /// Lays this recipe over another, as the command line lays its options over those of
    /// `--recipe`.
    ///
    /// What only the `base` has stays, unless it has lost its use: because this recipe chooses
    /// another algorithm, say, or because of the `purpose`. Then it is left out, and the job warns
    /// of that.
    pub fn over(self, base: Recipe, purpose: Purpose) -> Self {
        let (own, ranks) = (self.own.or(base.own.clone()), self.ranks.or(base.ranks.clone()));
        let mut merged = Self { own, ranks, ..base.clone() };
        merged.given.0.retain(|name, _| !self.off.contains(name));
        merged.given.0.extend(self.given.0.clone());
        merged.files.extend(self.files);
        // Leaving one out can make another useless.
        while let Some(&name) = base.given.0.keys().find(|&&name| {
            merged.given.0.contains_key(name)
                && !self.given.0.contains_key(name)
                && merged.check_option(name, purpose).is_err()
                && base.check_option(name, Purpose::Reconstruct).is_ok()
        }) {
            merged.given.0.remove(name);
            merged.warnings.push(format!(
                "the option `{name}` of the recipe has no use in this run, and is left out"
            ));
        }
        merged
    }

    fn with_value(mut self, name: &str, value: &toml::Value) -> Result<Self> {
        let option = self.declared(name)?.clone();
        let name = option.about.name;
        match stored::text_of(&option.about, value)? {
            Some(text) => {
                (option.check)(&text)?;
                self.off.remove(name);
                self.given.0.insert(name, text);
            }
            None => {
                self.given.0.remove(name);
                self.off.insert(name);
            }
        }
        self.algorithm()?;
        Ok(self)
    }

    fn algorithms(&self) -> impl Iterator<Item = &Algorithm> {
        self.own.iter().chain(Algorithm::all())
    }

    pub(super) fn algorithm(&self) -> Result<&Algorithm> {
        let name = self.given.get(&ALGORITHM);
        self.algorithms().find(|algorithm| algorithm.is_named(&name)).ok_or_else(|| {
            let names = Vec::from_iter(self.algorithms().map(Algorithm::name)).join(", ");
            Error::Usage(format!("the option `algorithm` cannot be {name:?}; write one of {names}"))
        })
    }

    /// An option as the chosen algorithm declares it, or else as any other does.
    pub(super) fn declared(&self, name: &str) -> Result<&Declared> {
        let name = name.trim_start_matches('-').replace('-', "_");
        let algorithms = || self.algorithm().ok().into_iter().chain(self.algorithms());
        let found = purpose::general(&name)
            .or_else(|| algorithms().find_map(|algorithm| algorithm.option(&name)));
        found.ok_or_else(|| {
            let all =
                purpose::all_general().chain(algorithms().flat_map(|algorithm| &algorithm.options));
            let likeness = |other: &str| strsim::jaro_winkler(&name.to_lowercase(), other);
            let nearest = all
                .map(|option| option.about.name)
                .max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
            let remedy = match nearest.filter(|nearest| likeness(nearest) > 0.8) {
                Some(nearest) => format!("did you mean {nearest}?"),
                None => "the manual lists them".into(),
            };
            Error::Usage(format!("there is no option named {name:?}; {remedy}"))
        })
    }

    /// Refuses the first option that would have no effect.
    pub(super) fn check(&self, purpose: Purpose) -> Result<()> {
        self.given.0.keys().try_for_each(|name| self.check_option(name, purpose))
    }

    fn check_option(&self, name: &str, purpose: Purpose) -> Result<()> {
        let (algorithm, option) = (self.algorithm()?, self.declared(name)?);
        let refuse = |message: String| Err(Error::Usage(message));
        let unused = |what: &str| {
            refuse(format!(
                "{} does not use the option `{what}`; drop it, or choose another algorithm",
                algorithm.name()
            ))
        };
        if !purpose.takes(name, algorithm) {
            return match purpose {
                Purpose::Reconstruct | Purpose::Plan if purpose::is_for_some_algorithms(name) => {
                    unused(name)
                }
                _ => refuse(format!("{purpose} does not use the option `{name}`; drop it")),
            };
        }
        // Two algorithms may give one name different values.
        (option.check)(&self.given.0[name])?;
        let is_refused =
            |value: &&&str| value.split('=').next() == Some(name) && self.given.holds(value);
        if let Some(value) = algorithm.refused.iter().find(is_refused) {
            return unused(value);
        }
        match (option.about.needs, option.about.excludes) {
            (any @ [needed, ..], _) if !any.iter().any(|one| self.given.holds(one)) => {
                let user =
                    if algorithm.option(name).is_some() { algorithm.name() } else { "a job" };
                refuse(format!(
                    "{user} does not use the option `{name}` without the option `{needed}`; add that, or drop it"
                ))
            }
            (_, Some(other)) if self.given.holds(other) => {
                refuse(format!("the option `{name}` contradicts the option `{other}`; drop one"))
            }
            _ => Ok(()),
        }
    }
}
