//! Where a plan's time and memory go, as every format shows it.

use std::collections::BTreeMap;
use std::fmt;

use itertools::Itertools;

use crate::data::Bytes;
use crate::graph::{Origin, steps};
use crate::plan::{Cost, Layout, Plan, Space, Step, peaks};

/// One step over a whole run.
pub(super) struct StepFigures {
    pub cost: Cost,
    /// In seconds, if the plan is a profile's.
    pub measured: Option<f64>,
    /// The user's lines that it computes, those of its results first.
    pub lines: Vec<String>,
}

/// What a buffer holds. Values that update it in place may have several names.
pub(super) struct Contents {
    /// That of its first named value, or else of its first.
    pub layout: Layout,
    pub names: Vec<String>,
}

/// The memory of a device, of the host or of the scratch file.
pub(super) struct Memory {
    pub space: Space,
    pub allocated: u64,
    /// The most that is alive at one step, and the first such step.
    pub peak: u64,
    pub step: usize,
}

impl Plan {
    pub(super) fn step_figures(&self) -> Vec<StepFigures> {
        let figures = |(step, cost): (&Step, Cost)| StepFigures {
            cost,
            measured: self.measured.as_ref().map(|measured| measured.steps[step.id]),
            lines: self.origins(step).filter_map(|own| self.labels.line(own)).unique().collect(),
        };
        steps(&self.body).into_iter().zip(self.costs()).map(figures).collect()
    }

    fn origins(&self, step: &Step) -> impl Iterator<Item = Origin> {
        let projector = step.action.kernel().and_then(|kernel| Some(kernel.projector()?.origin));
        let values = step.action.copied().map_or_else(|| step.action.results(), |tile| vec![tile]);
        values.into_iter().map(|value| self.layout(value).origin).chain(projector)
    }

    pub(super) fn contents(&self) -> Vec<Contents> {
        let mut held = BTreeMap::<usize, Vec<Layout>>::new();
        self.arrays.values().for_each(|own| held.entry(own.buffer).or_default().push(own.layout));
        let contents = |layouts: Vec<Layout>| Contents {
            layout: *layouts.iter().find(|own| own.origin.name.is_some()).unwrap_or(&layouts[0]),
            names: (layouts.iter().filter_map(|own| self.labels.name(own.origin)))
                .unique()
                .map(String::from)
                .collect(),
        };
        held.into_values().map(contents).collect()
    }

    pub(super) fn memory(&self) -> Vec<Memory> {
        let memory = |(space, (peak, step))| {
            let allocated = match space {
                Space::Device(device) => self.arenas[device],
                Space::Host => self.host_arena,
                Space::Scratch => self.scratch,
            };
            Memory { space, allocated, peak, step }
        };
        peaks(&self.buffers).into_iter().map(memory).collect()
    }
}

/// A time to three digits.
pub(super) struct Seconds(pub f64);

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut units = [(1.0, "s"), (1e-3, "ms")].into_iter();
        let (scale, unit) = units.find(|&(scale, _)| self.0 >= scale).unwrap_or((1e-6, "us"));
        let number = self.0 / scale;
        let decimals = usize::from(number < 100.0) + usize::from(number < 10.0);
        f.pad(&format!("{number:.decimals$} {unit}"))
    }
}

impl fmt::Display for StepFigures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Cost { launches, bytes, work, seconds } = self.cost;
        write!(f, "about {}", Seconds(seconds))?;
        self.measured.iter().try_for_each(|&own| write!(f, ", measured {}", Seconds(own)))?;
        write!(f, "; launches {launches:.0}, {}, work {work:.1e}", Bytes(bytes as u64))
    }
}
