//! The options that several algorithms share. One that only a single family takes is in that
//! family's file.

use std::path::PathBuf;

use super::fbp::{FILTER, PAD};
use super::{Algorithm, Metric, Task};
use crate::settings::{Declared, Role, declare, values};
use crate::{Result, Setting, SubsetOrder};

pub(crate) const ITERATIONS: Setting<usize> =
    Setting::new("iterations", "N", "The most sweeps over all views", |text| {
        values::whole(text)
            .ok()
            .filter(|&count| count < 1 << 31)
            .ok_or("write a whole number from 0 to 2147483647")
    });
pub(crate) const TOLERANCE: Setting<f32> = Setting::number(
    "tolerance",
    "SHARE",
    "Stop once an iteration changes the volume by no more than this share",
);
pub(crate) const START: Setting<PathBuf> = Setting::new(
    "start",
    "zeros|fbp|FILE",
    "The volume to start from; by default zeros, or for MLEM a uniform one",
    values::path,
)
.role(Role::Images(&["zeros", "fbp", "fdk"]));
/// The ways to ask for a start from FBP.
pub(crate) const STARTS_FROM_FBP: &[&str] = &["start=fbp", "start=fdk"];
pub(crate) const MIN: Setting<f32> =
    Setting::number("min", "VALUE", "The least value of a voxel, in 1/mm")
        .default("0")
        .excludes("allow_negative");
pub(crate) const MAX: Setting<f32> =
    Setting::number("max", "VALUE", "The greatest value of a voxel, in 1/mm");
pub(crate) const ALLOW_NEGATIVE: Setting<bool> =
    Setting::flag("allow_negative", "Do not keep the volume non-negative").excludes("min");
pub(crate) const MIN_VOLUME: Setting<PathBuf> =
    Setting::volume("min_volume", "The least value of each voxel, in place of one for all")
        .excludes("min");
pub(crate) const MAX_VOLUME: Setting<PathBuf> =
    Setting::volume("max_volume", "The greatest value of each voxel");
pub(crate) const SUPPORT: Setting<PathBuf> =
    Setting::volume("support", "Keep the voxels zero where this volume is zero");
pub(crate) const MASK: Setting<PathBuf> = Setting::new(
    "mask",
    "FILE",
    "Leave out the rays where this is not zero: one image, or one for each view",
    values::path,
)
.role(Role::Images(&[]));
pub(crate) const METRICS: Setting<Metric> =
    Setting::choice("metrics", "Report these after each iteration", Metric::ALL, |metric| {
        metric.name()
    })
    .list();
pub(crate) const REFERENCE: Setting<PathBuf> = Setting::volume(
    "reference",
    "The volume that the metrics compare with; by default the iterate before",
);

pub(super) const SUBSET_SIZE: Setting<usize> =
    Setting::new("subset_size", "N", "Views in a subset", values::count);
const SUBSET_ORDER: Setting<&str> = Setting::choice(
    "subset_order",
    "The order of the subsets",
    &["spread", "sequential", "random"],
    |name| name,
)
.default("spread");
pub(super) const SEED: Setting<u64> =
    Setting::new("seed", "N", "Picks the random order", values::whole)
        .default("0")
        .needs(&["subset_order=random"]);

/// None for `auto`.
pub(super) const REGULARIZATION: Setting<Option<f32>> = Setting::new(
    "regularization",
    "L|auto",
    "The weight of |x|^2 or of the TV, or the eigenvalue at which tsvd cuts; the TV solvers take it from the data",
    |text| match text {
        "auto" => Ok(None),
        _ => values::number(text)
            .map(Some)
            .map_err(|_| "write auto, or a number with a decimal point"),
    },
);
pub(super) const EDGE_SCALE: Setting<f32> = Setting::number(
    "edge_scale",
    "VALUE",
    "The difference, in 1/mm, from which an edge is spared; by default from the data",
);
pub(super) const TV_STEPS: Setting<usize> =
    Setting::new("tv_steps", "N", "TV steps in each iteration", |text| {
        values::count(text)
            .ok()
            .filter(|&count| count < 1 << 31)
            .ok_or("write a whole number from 1 to 2147483647")
    });

/// Those that go into a [`Problem`](super::Problem), which every iterative algorithm takes.
pub(super) fn of_problem() -> Vec<Declared> {
    let (filter, pad) = (FILTER.needs(STARTS_FROM_FBP), PAD.needs(STARTS_FROM_FBP));
    declare![
        ITERATIONS,
        TOLERANCE,
        START,
        filter,
        pad,
        MIN,
        MAX,
        ALLOW_NEGATIVE,
        MIN_VOLUME,
        MAX_VOLUME,
        SUPPORT,
        MASK,
        METRICS,
        REFERENCE
    ]
}

/// Gives an algorithm the options of [`order`].
pub(super) fn ordered(algorithm: Algorithm) -> Algorithm {
    algorithm.takes(&SUBSET_ORDER).takes(&SEED)
}

pub(super) fn order(task: &Task<'_>) -> Result<SubsetOrder> {
    Ok(match task.get(&SUBSET_ORDER)? {
        "sequential" => SubsetOrder::Sequential,
        "random" => SubsetOrder::Random(task.get(&SEED)?),
        _ => SubsetOrder::Spread,
    })
}

/// With so few subsets, the default number of sweeps makes too few updates.
pub(super) fn note_few_subsets(task: &mut Task<'_>, solver: &str) -> Result<()> {
    /// SIRT makes as many by default.
    const ENOUGH_UPDATES: usize = 100;
    let subsets = task.problem().projector().subsets_of(task.get(&SUBSET_SIZE)?).count();
    let updates = subsets * task.iterations()?;
    if updates < ENOUGH_UPDATES && task.is_default(&ITERATIONS) {
        task.notes.push(format!(
            "with only {subsets} {}, {solver} makes {updates} updates and stops far from converged; \
             raise the option `iterations`, or lower the option `subset_size`",
            if subsets == 1 { "subset" } else { "subsets" }
        ));
    }
    Ok(())
}

/// None if it is to come from the data.
pub(super) fn regularization(task: &Task<'_>) -> Option<f32> {
    task.optional(&REGULARIZATION).flatten()
}
