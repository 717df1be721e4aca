//! What a reconstruction did, as data.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use ndarray::Array3;
use serde_json::{Value, json};

use crate::algorithms::Weighting;
use crate::{Grid, Model, Plan, Profile, Report};

/// What a [`Job`](crate::Job)'s reconstruction did and found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// Such as `cuda:0`.
    pub device: String,
    /// The algorithm's name.
    pub algorithm: String,
    /// Where the volume's voxels lie.
    pub grid: Grid,
    /// The center that was used, in the file's own columns. A scan given by vectors has none.
    pub center_column: Option<f64>,
    /// The same for the row that the central ray hits.
    pub center_row: Option<f64>,
    /// The detector's roll that was used.
    pub roll_deg: Option<f64>,
    /// The axis's tilt that was used.
    pub tilt_deg: Option<f64>,
    /// How many columns the center may be off, if it was found from the images.
    pub center_error: Option<f64>,
    /// How far the roll may be off, if it was found from the images.
    pub roll_error_deg: Option<f64>,
    /// FBP's weights, if it ran.
    pub weighting: Option<Weighting>,
    /// The projector's.
    pub model: Model,
    /// An option that would make the run much faster, in a sentence.
    pub advice: Option<String>,
    /// What the algorithm took from the data: `regularization`, `noise`, `rank`, or what one of
    /// your own reports.
    pub figures: BTreeMap<String, f32>,
    /// How many pixels had no usable counts.
    pub mended_pixels: u64,
    /// A solver's last iteration.
    pub last_iteration: Option<usize>,
    /// Each iteration's metrics, if there are any. A resumed run has the earlier ones too.
    pub iterations: Vec<Report>,
    /// All that may make the result wrong.
    pub warnings: Vec<String>,
    /// The arrays that were written: `volume`, and others by their options, such as `uncertainty`.
    pub files: BTreeMap<String, PathBuf>,
    /// The picture beside the volume's file.
    pub preview: Option<PathBuf>,
    /// The further arrays whose options were given as `true`, and not as a path.
    pub arrays: BTreeMap<String, Array3<f32>>,
    /// The plan that ran. With the option `profile`, it shows the measured times.
    pub plan: Plan,
    /// With the option `profile`, each step's time.
    pub profile: Option<Profile>,
    /// The time spent opening the inputs and finding the center, and reading while the device had
    /// nothing to do.
    pub read: Duration,
    /// The time spent opening the device and compiling.
    pub compile: Duration,
    /// The run's time, less those waits for reading and writing.
    pub run: Duration,
    /// The time spent writing while the device had nothing to do.
    pub write: Duration,
}

impl Summary {
    /// What the option `report` writes.
    pub fn to_json(&self) -> String {
        let figures = json!({
            "device": self.device,
            "algorithm": self.algorithm,
            "weights": self.weighting.map(|weighting| weighting.to_string()),
            "projector": self.model.name(),
            "advice": self.advice,
            "regularization": self.figures.get("regularization"),
            "noise": self.figures.get("noise"),
            "rank": self.figures.get("rank").map(|&rank| rank as u64),
            "figures": self.figures,
            "last_iteration": self.last_iteration,
            "iterations": Value::from_iter(self.iterations.iter().map(metrics)),
            "shape": self.grid.shape(),
            "voxel_mm": self.grid.voxel_mm(),
            "center_column": self.center_column,
            "center_row": self.center_row,
            "roll_deg": self.roll_deg,
            "tilt_deg": self.tilt_deg,
            "center_error": self.center_error,
            "roll_error_deg": self.roll_error_deg,
            "streams": self.plan.streams(),
            "peak_device_bytes": self.plan.peak_device_bytes(),
            "peak_host_bytes": self.plan.peak_host_bytes(),
            "scratch_bytes": self.plan.scratch_bytes(),
            "profile": self.profile.as_ref().map(totals),
            "mended_pixels": self.mended_pixels,
            "warnings": self.warnings,
            "seconds": {
                "read": self.read.as_secs_f64(),
                "compile": self.compile.as_secs_f64(),
                "run": self.run.as_secs_f64(),
                "write": self.write.as_secs_f64(),
            },
        });
        format!("{figures:#}")
    }
}

fn metrics(report: &Report) -> Value {
    let scalars = report.scalars.iter().map(|(name, number)| (name.clone(), json!(number)));
    Value::from_iter([("iteration".into(), json!(report.iteration))].into_iter().chain(scalars))
}

fn totals(profile: &Profile) -> Value {
    let kernels = profile.kernels.iter().map(|kernel| {
        let (launches, seconds) = (kernel.launches, kernel.time.as_secs_f64());
        json!({"step": kernel.step, "name": kernel.name, "launches": launches, "seconds": seconds})
    });
    json!({
        "kernels": kernels.collect::<Vec<_>>(),
        "uploaded_bytes": profile.uploaded_bytes,
        "downloaded_bytes": profile.downloaded_bytes,
        "busy_share": profile.busy_share,
    })
}
