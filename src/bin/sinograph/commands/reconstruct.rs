//! `sinograph reconstruct`

use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::Args;
use serde_json::json;
use sinograph::io::{OutputFile, Preview};
use sinograph::ndarray::{Array3, ArrayView3};
use sinograph::{Bindings, Error, LoadedPlan, Profile, Region, Shape, Sink};

use crate::console::{Failure, Outcome, note, run_with_progress, warn};
use crate::device::DeviceOptions;
use crate::job::{JobOptions, MENDED, OUTSIDE, VOLUME};
use crate::json_file::JsonFile;

/// Noise and a slightly wrong flat put up to about this share on rays through air.
const MOST_OUTSIDE: f32 = 0.02;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    job: JobOptions,
    /// A .npy or .tif file, or a folder/ for TIFF slices. A PNG preview goes beside it
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// Write the run's figures to this JSON file
    #[arg(long, value_name = "FILE.json")]
    report: Option<PathBuf>,
    /// Time every step, print a table, and write a trace for Perfetto to this file
    #[arg(long, value_name = "TRACE.json")]
    profile: Option<PathBuf>,
    /// Replace existing output
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    device: DeviceOptions,
}

/// Passes the volume to its file and its preview, unless it has gone wrong.
struct Volume {
    file: OutputFile,
    preview: Preview,
}

impl Sink for Volume {
    fn shape(&self) -> Shape {
        self.file.shape()
    }

    fn write(&mut self, region: Region, from: ArrayView3<'_, f32>) -> sinograph::Result<()> {
        if !from.fold(true, |finite, value| finite & value.is_finite()) {
            return Err(Error::Invalid(
                "the volume has overflowed; check the projections' scale and the scan's lengths"
                    .into(),
            ));
        }
        self.preview.write(region, from)?;
        self.file.write(region, from)
    }
}

pub fn run(arguments: Arguments) -> Outcome {
    let Arguments { job: options, output, report, profile, overwrite, device: device_options } =
        arguments;
    let start = Instant::now();
    let file = options.open()?;
    file.projections()?;
    let (job, grid) = (options.job(&file)?, file.grid()?);
    let volume_file =
        OutputFile::create(&output, grid.shape(), overwrite).map_err(Failure::from_argument)?;
    if report.is_some() && report == profile {
        return Err(Failure::Usage(
            "--report and --profile name one file; give each its own".into(),
        ));
    }
    let [report, trace] = [report, profile]
        .map(|path| path.map(|path| JsonFile::create(path, overwrite)).transpose());
    let (report, trace) = (report?, trace?);
    let opened = start.elapsed();

    let device = device_options.open()?;
    let plan = device_options.compile(&job.graph, &device_options.target(&device)?)?;
    let preview_path = preview_path(&output);
    let mut volume =
        Volume { file: volume_file, preview: Preview::create(&preview_path, &grid, overwrite)? };
    note(plan.summary());
    let mut loaded = device.load(&plan)?;
    let compiled = start.elapsed();

    let mut scalars: Vec<_> =
        job.scalars.iter().map(|&name| (name, Array3::zeros([1; 3]))).collect();
    let bindings = job
        .inputs
        .iter()
        .fold(Bindings::new(), |bindings, &(name, images)| bindings.input(name, images));
    let bindings =
        scalars.iter_mut().fold(bindings, |bindings, (name, number)| bindings.output(name, number));
    let bindings = bindings.output(VOLUME, &mut volume);
    let (timings, profile) = if trace.is_some() {
        let profile = run_with_progress(LoadedPlan::profile, &mut loaded, bindings)?;
        (profile.timings, Some(profile))
    } else {
        (run_with_progress(LoadedPlan::run_with, &mut loaded, bindings)?, None)
    };
    let ran = start.elapsed();
    volume.file.finish()?;
    volume.preview.finish()?;

    let scalar = |wanted| {
        scalars.iter().find(|(name, _)| *name == wanted).map_or(0.0, |(_, number)| number[[0; 3]])
    };
    let findings = findings(scalar(MENDED), scalar(OUTSIDE));
    warn(&findings);
    let total = start.elapsed();
    note(format!(
        "wrote {} and {} in {:.2} s",
        output.display(),
        preview_path.display(),
        total.as_secs_f64()
    ));
    if let Some((trace, profile)) = trace.zip(profile.as_ref()) {
        note(profile);
        trace.finish(&profile.to_trace_json())?;
    }
    let figures = json!({
        "device": device.to_string(),
        "algorithm": options.algorithm_name(),
        "shape": grid.shape(),
        "voxel_mm": grid.voxel_mm(),
        "center_column": file.scan().orbit().map(|orbit| orbit.detector.center_column),
        "streams": plan.streams(),
        "peak_device_bytes": plan.peak_device_bytes(),
        "profile": profile.as_ref().map(totals),
        "mended_pixels": scalar(MENDED) as u64,
        "warnings": ([file.warnings(), plan.warnings(), &findings].concat()),
        "seconds": {
            "read": (opened + timings.read).as_secs_f64(),
            "compile": (compiled - opened).as_secs_f64(),
            "run": (timings.total - timings.read - timings.write).as_secs_f64(),
            "write": (timings.write + total - ran).as_secs_f64(),
        },
    });
    report.map_or(Ok(()), |report| report.finish(&format!("{figures:#}")))
}

fn totals(profile: &Profile) -> serde_json::Value {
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

/// `walnut.png` for both `walnut.tif` and `walnut/`.
fn preview_path(output: &Path) -> PathBuf {
    match output.to_string_lossy().ends_with(std::path::is_separator) {
        true => output.components().as_path().with_added_extension("png"),
        false => output.with_extension("png"),
    }
}

fn findings(mended: f32, outside: f32) -> Vec<String> {
    let mended = (mended > 0.0).then(|| {
        format!("mended {mended:.0} pixels whose counts or flat were not above the dark level")
    });
    let truncated = (outside > MOST_OUTSIDE).then(|| {
        format!(
            "truncation: {:.0}% of the attenuation lies on rays that miss the volume, so its edge \
             may come out too bright; enlarge it with --shape or --voxel-mm",
            100.0 * outside
        )
    });
    mended.into_iter().chain(truncated).collect()
}
