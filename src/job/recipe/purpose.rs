//! Which options there are, and which of them each kind of job takes.

use std::fmt;
use std::sync::LazyLock;

use super::ALGORITHM;
use crate::algorithms::Algorithm;
use crate::job::{checkpoints, cleaning, crop, graph, machine, model, outputs, scan, sweep};
use crate::settings::{About, Declared, declare};

/// What is done with a recipe. Each takes its own choice of the options, and refuses the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// [`Job::write`](crate::Job::write) and [`Job::volume`](crate::Job::volume).
    Reconstruct,
    /// [`Job::plan`](crate::Job::plan). It accepts any recipe of a reconstruction.
    Plan,
    /// [`Job::sweep`](crate::Job::sweep).
    Sweep,
    /// [`Job::project`](crate::Job::project) and [`Job::backproject`](crate::Job::backproject).
    Project,
    /// [`Job::info`](crate::Job::info).
    Info,
    /// [`Machine::open`](crate::Machine::open).
    Machine,
    /// [`Job::preprocess`](crate::Job::preprocess).
    Preprocess,
}

/// An option as a front end presents it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OptionHelp {
    /// That of its group.
    pub heading: &'static str,
    /// Its name, its help and the form of its value.
    pub about: About,
    /// The words that it takes, if it takes only those, each with any help of its own.
    pub choices: Vec<(&'static str, &'static str)>,
    /// For an option of algorithms: each default that it has, with the algorithms that take it so.
    pub takers: Vec<(Option<String>, Vec<&'static str>)>,
}

struct Group {
    heading: &'static str,
    purposes: &'static [Purpose],
    options: Vec<Declared>,
}

const CHECKPOINTS: &str = "Checkpoints";

/// The options that belong to no algorithm.
static GROUPS: LazyLock<Vec<Group>> = LazyLock::new(|| {
    use Purpose::{Info, Machine, Plan, Preprocess, Project, Reconstruct, Sweep};
    let group = |heading, purposes, options| Group { heading, purposes, options };
    vec![
        group("Output", &[Reconstruct], outputs::options()),
        group("Output", &[Reconstruct, Sweep, Project, Preprocess], declare![outputs::OVERWRITE]),
        group("Sweep", &[Sweep], sweep::options()),
        group("Scan", &[Reconstruct, Plan, Preprocess, Sweep, Info], scan::reading_options()),
        group("Scan", &[Reconstruct, Plan, Preprocess, Sweep, Project], scan::geometry_options()),
        group("Part of the scan", &[Reconstruct, Plan, Preprocess, Sweep], crop::options()),
        group("Part of the scan", &[Reconstruct, Plan], graph::options()),
        group("Cleaning", &[Reconstruct, Plan, Preprocess, Sweep], cleaning::options()),
        group("Projector", &[Reconstruct, Plan, Project], model::options()),
        group(CHECKPOINTS, &[Reconstruct], checkpoints::options()),
        group(
            "Device",
            &[Reconstruct, Plan, Preprocess, Sweep, Project, Machine],
            machine::options(),
        ),
        group("Device", &[Reconstruct], declare![machine::MPI]),
        group("Algorithm", &[Reconstruct, Plan], declare![ALGORITHM]),
    ]
});

pub(super) fn all_general<'a>() -> impl Iterator<Item = &'a Declared> {
    GROUPS.iter().flat_map(|group| &group.options)
}

pub(super) fn general(name: &str) -> Option<&'static Declared> {
    all_general().find(|option| option.about.name == name)
}

fn group_of(name: &str) -> Option<&'static Group> {
    GROUPS.iter().find(|group| group.options.iter().any(|option| option.about.name == name))
}

/// Whether it depends on the algorithm if a reconstruction takes this option.
pub(super) fn is_for_some_algorithms(name: &str) -> bool {
    group_of(name).is_none_or(|group| group.heading == CHECKPOINTS)
}

impl Purpose {
    /// Its options, for a front end to offer.
    pub fn options(self) -> Vec<OptionHelp> {
        let help = |heading, option: &Declared| OptionHelp {
            heading,
            about: option.about,
            choices: match option.about.name == ALGORITHM.about.name {
                true => Algorithm::all()
                    .iter()
                    .map(|algorithm| (algorithm.name(), algorithm.help()))
                    .collect(),
                false => option.choices.iter().map(|&word| (word, "")).collect(),
            },
            takers: Vec::new(),
        };
        let groups = GROUPS.iter().filter(|group| group.purposes.contains(&self));
        let mut all = Vec::from_iter(
            groups.flat_map(|group| group.options.iter().map(|own| help(group.heading, own))),
        );
        for algorithm in self.algorithms() {
            for option in &algorithm.options {
                let place = all
                    .iter()
                    .position(|known| known.about.name == option.about.name)
                    .unwrap_or_else(|| {
                        all.push(help("Algorithm", option));
                        all.len() - 1
                    });
                let (takers, default) = (&mut all[place].takers, algorithm.default_of(option));
                match takers.iter_mut().find(|(known, _)| *known == default) {
                    Some((_, names)) => names.push(algorithm.name()),
                    None => takers.push((default, vec![algorithm.name()])),
                }
            }
        }
        all
    }

    fn algorithms(self) -> &'static [Algorithm] {
        match self {
            Purpose::Reconstruct | Purpose::Plan => Algorithm::all(),
            Purpose::Sweep => &Algorithm::all()[..1],
            Purpose::Preprocess | Purpose::Project | Purpose::Info | Purpose::Machine => &[],
        }
    }

    pub(super) fn takes(self, name: &str, algorithm: &Algorithm) -> bool {
        let purpose = if self == Purpose::Plan { Purpose::Reconstruct } else { self };
        match group_of(name) {
            Some(group) => {
                group.purposes.contains(&purpose)
                    && (group.heading != CHECKPOINTS || algorithm.is_iterative())
            }
            None => !self.algorithms().is_empty() && algorithm.option(name).is_some(),
        }
    }
}

impl fmt::Display for Purpose {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Purpose::Reconstruct => "a reconstruction",
            Purpose::Plan => "a plan",
            Purpose::Sweep => "a sweep",
            Purpose::Project => "a projection",
            Purpose::Info => "a scan's description",
            Purpose::Machine => "a device",
            Purpose::Preprocess => "preprocessing",
        })
    }
}
