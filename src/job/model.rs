//! Which model of the projector a job uses, and whether another would pay.

use std::time::Duration;

use indicatif::HumanDuration;

use crate::algorithms::{Algorithm, Kind};
use crate::error::{Error, Result};
use crate::geometry::{Family, Fourier, Spacing, System};
use crate::settings::{Declared, Given, Setting, declare};
use crate::{Graph, Grid, Model, Plan, Scan};

const PROJECTOR: Setting<Model> = Setting::choice(
    "projector",
    "How to project; fourier is far faster for a large parallel-beam scan",
    &[Model::Direct, Model::Fourier],
    |model| model.name(),
)
.default("direct");
const RESAMPLE: Setting<&str> = Setting::choice(
    "resample",
    "Work on an upright detector in place of a rolled or tilted one, which is faster; auto does so for FBP",
    &["auto", "always", "never"],
    |name| name,
)
.default("auto")
.excludes("projector=fourier");

/// Another model is advised if it would save this share of the kernels' time, and so many seconds.
const WORTH_SAYING: [f64; 2] = [0.3, 0.5];

pub(super) fn options() -> Vec<Declared> {
    declare![PROJECTOR, RESAMPLE]
}

/// It depends on the whole scan and grid, so that some of the slices get the model of all.
///
/// Resampling changes FBP's result by far less than FBP's own error. A solver would converge to
/// another result, and its checkpoints would not resume, so it must be asked for.
pub(super) fn choose(given: &Given, kind: Option<Kind>, scan: &Scan, grid: &Grid) -> Result<Model> {
    let usable = |model| Graph::new().projector(scan, grid).with_model(model).map(|a| a.model());
    match (given.get(&PROJECTOR), given.get(&RESAMPLE)) {
        (Model::Direct, "always") => usable(Model::Resampled).map_err(Error::blame_options),
        (Model::Direct, "auto") if kind == Some(Kind::Analytic) => {
            Ok(usable(Model::Resampled).unwrap_or_default())
        }
        (Model::Direct, _) => Ok(Model::Direct),
        (model, _) => usable(model).map_err(Error::blame_options),
    }
}

/// The option that would make a plan much faster, in a sentence.
pub(super) fn advice(
    plan: &Plan,
    (algorithm, given): (&Algorithm, &Given),
    (model, scan, grid): (Model, &Scan, &Grid),
) -> Option<String> {
    let now = Some(plan.kernel_seconds(System::clone)).filter(|&now| now > WORTH_SAYING[1])?;
    let (option, other) = match model {
        Model::Fourier => ("projector=direct", Model::Direct),
        Model::Direct if System::new(scan, grid).ok()?.heights().is_ok() => {
            ("projector=fourier", Model::Fourier)
        }
        Model::Direct if !given.has(&RESAMPLE) => ("resample=always", Model::Resampled),
        _ => return None,
    };
    let changed = |system: &System| {
        let mut changed = System { fourier: None, ..system.clone() };
        match (other, system.family) {
            (Model::Fourier, Family::Slicewise) => changed.fourier = Fourier::new(system).ok(),
            (Model::Resampled, Family::General) => {
                let spacing = Spacing { rows_per_voxel: 1.0, voxels_per_row: 1.0, slope: 0.0 };
                changed.family = Family::Upright(spacing);
            }
            _ => {}
        }
        changed
    };
    let then = plan.kernel_seconds(changed);
    let pays = now - then > (WORTH_SAYING[0] * now).max(WORTH_SAYING[1]);
    let is_usable = || Graph::new().projector(scan, grid).with_model(other).is_ok();
    (pays && !algorithm.refused.contains(&option) && is_usable()).then(|| {
        let saved = HumanDuration(Duration::from_secs_f64((now - then).clamp(1.0, 1e9)));
        let times = format!("{:.1$}", now / then, usize::from(now < 3.0 * then));
        format!("the option `{option}` would make the kernels about {times} times as fast, and save about {saved}")
    })
}
