//! `sinograph reconstruct`

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::Args;
use serde_json::{Value, json};
use sinograph::io::{OutputFile, Preview};
use sinograph::ndarray::{Array3, ArrayView3};
use sinograph::{
    Bindings, Error, LoadedPlan, Profile, Region, Report, Shape, Sink, State, Timings,
};

use crate::checkpoints::{CheckpointOptions, Checkpoints};
use crate::console::{Failure, Outcome, note, warn};
use crate::device::DeviceOptions;
use crate::facts::notes;
use crate::job::{
    Algorithm, Inputs, Job, JobOptions, MENDED, OUTSIDE, Pixels, REGULARIZATION, VOLUME,
};
use crate::json_file::JsonFile;
use crate::meter::Meter;
use crate::values;

/// Noise and a slightly wrong flat put up to about this share on rays through air.
const MOST_OUTSIDE: f32 = 0.02;

#[derive(Args)]
pub struct Arguments {
    /// A .npy, .tif or .h5 file, or a folder/ for TIFF slices. A preview and notes go beside it
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// Store 16-bit integers that span these values [default: the volume's own]
    #[arg(long, value_name = "MIN:MAX", num_args = 0..=1, value_parser = values::interval)]
    u16: Option<Option<[f32; 2]>>,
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
    job: JobOptions,
    #[command(flatten)]
    device: DeviceOptions,
    #[command(flatten)]
    checkpoints: CheckpointOptions,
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
    let Arguments {
        job: options,
        output,
        u16,
        report,
        profile,
        overwrite,
        device: device_options,
        checkpoints,
    } = arguments;
    let (start, preview_path) = (Instant::now(), preview_path(&output));
    checkpoints.check(options.algorithm())?;
    let job = options.job(Pixels::Read)?;
    let (file, grid) = (&job.setup.file, job.grid);
    let volume_file = create(&output, &job, options.algorithm(), u16, overwrite)
        .map_err(Failure::from_argument)?;
    check_apart(
        [&output, &preview_path, &volume_file.notes_path()]
            .into_iter()
            .chain(&report)
            .chain(&profile)
            .chain(&checkpoints.checkpoint),
    )?;
    let [report, trace] = [report, profile]
        .map(|path| path.map(|path| JsonFile::create(path, overwrite)).transpose());
    let (report, trace, checkpoints) = (report?, trace?, checkpoints.open(overwrite)?);
    let opened = start.elapsed();

    let device = device_options.open(Some(&output))?;
    let mut volume =
        Volume { file: volume_file, preview: Preview::create(&preview_path, &grid, overwrite)? };
    job.weighting.iter().for_each(|weighting| note(format!("FBP weights: {weighting}")));
    let mut loaded = device_options.load(&device, &job.graph, job.inputs.files)?;
    note(loaded.plan().summary());
    let compiled = start.elapsed();

    let mut scalars: Vec<_> =
        job.scalars.iter().map(|&name| (name, Array3::zeros([1; 3]))).collect();
    let outputs = scalars.iter_mut().map(|(name, number)| (*name, number as &mut dyn Sink));
    let outputs = outputs.chain([(VOLUME, &mut volume as &mut dyn Sink)]).collect();
    let Run { timings, profile, reports, iterations } =
        execute(&mut loaded, &job.inputs, outputs, &checkpoints, trace.is_some())?;
    let ran = start.elapsed();
    volume.file.finish()?;
    volume.preview.finish()?;

    let scalar =
        |wanted| scalars.iter().find(|(name, _)| *name == wanted).map(|(_, number)| number[[0; 3]]);
    let mended = scalar(MENDED).unwrap_or(0.0);
    let findings = findings(&job, mended, scalar(OUTSIDE).unwrap_or(0.0));
    warn(&findings);
    scalar(REGULARIZATION)
        .inspect(|chosen| note(format!("regularization, from the data: {chosen}")));
    iterations.inspect(|last| note(format!("stopped after iteration {last}")));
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
    let plan = loaded.plan();
    let figures = json!({
        "device": device.to_string(),
        "algorithm": options.algorithm().name(),
        "weights": job.weighting.map(|weighting| weighting.to_string()),
        "regularization": scalar(REGULARIZATION),
        "last_iteration": iterations,
        "iterations": Value::from_iter(reports.iter().map(metrics)),
        "shape": grid.shape(),
        "voxel_mm": grid.voxel_mm(),
        "center_column": file.scan().orbit().map(|orbit| orbit.detector.center_column),
        "streams": plan.streams(),
        "peak_device_bytes": plan.peak_device_bytes(),
        "peak_host_bytes": plan.peak_host_bytes(),
        "scratch_bytes": plan.scratch_bytes(),
        "profile": profile.as_ref().map(totals),
        "mended_pixels": mended as u64,
        "warnings": ([file.warnings(), plan.warnings(), &findings].concat()),
        "seconds": {
            "read": (opened + timings.read).as_secs_f64(),
            "compile": (compiled - opened).as_secs_f64(),
            "run": timings.total.saturating_sub(timings.read + timings.write).as_secs_f64(),
            "write": (timings.write + total - ran).as_secs_f64(),
        },
    });
    report.map_or(Ok(()), |report| report.finish(&format!("{figures:#}")))
}

fn create(
    path: &Path,
    job: &Job,
    algorithm: Algorithm,
    u16: Option<Option<[f32; 2]>>,
    overwrite: bool,
) -> sinograph::Result<OutputFile> {
    let Job { setup, grid, .. } = job;
    if path
        .canonicalize()
        .is_ok_and(|own| setup.file.path().canonicalize().is_ok_and(|scan| scan == own))
    {
        return Err(Error::Invalid(format!(
            "{} is the scan itself; choose another name",
            path.display()
        )));
    }
    let mut notes = notes(&setup.file, &setup.scan, grid);
    notes["options"] = setup.describe();
    notes["options"]["algorithm"] = algorithm.name().into();
    let file = OutputFile::create(path, grid.shape(), overwrite)?.with_voxel_mm(grid.voxel_mm());
    u16.into_iter().try_fold(file, OutputFile::with_u16)?.with_notes(&notes.to_string())
}

/// What a run gives besides its outputs.
struct Run {
    timings: Timings,
    profile: Option<Profile>,
    /// Those that have metrics, a resumed run's earlier ones too.
    reports: Vec<Report>,
    iterations: Option<usize>,
}

fn execute(
    loaded: &mut LoadedPlan,
    inputs: &Inputs,
    outputs: Vec<(&str, &mut dyn Sink)>,
    checkpoints: &Checkpoints,
    profiled: bool,
) -> Outcome<Run> {
    let meter = Meter::start(loaded.plan(), checkpoints.file.is_some())?;
    let resumed = checkpoints.resumed.as_ref().map(|(_, state)| state);
    let seen = RefCell::new((
        resumed.map(State::iteration),
        resumed.map_or(Vec::new(), |state| state.reports().into()),
    ));
    let (progress, save) = (|done| meter.progress(done), |state: &State| checkpoints.save(state));
    let tell = |report: &Report| {
        let (last, reports) = &mut *seen.borrow_mut();
        *last = Some(report.iteration);
        reports.extend((!report.scalars.is_empty()).then(|| report.clone()));
        meter.report(report)
    };
    let mut bindings = inputs.bindings().progress(&progress).reports(&tell);
    bindings =
        outputs.into_iter().fold(bindings, |bindings, (name, sink)| bindings.output(name, sink));
    bindings = resumed.into_iter().fold(bindings, Bindings::resume);
    if checkpoints.file.is_some() {
        bindings = bindings.checkpoints(checkpoints.every, &save);
    }
    let outcome = match profiled {
        true => loaded.profile(bindings).map(|profile| (profile.timings, Some(profile))),
        false => loaded.run_with(bindings).map(|timings| (timings, None)),
    };
    let ((timings, profile), (iterations, reports)) =
        (outcome.map_err(|error| checkpoints.explain(error))?, seen.take());
    Ok(Run { timings, profile, reports, iterations })
}

fn check_apart<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Outcome {
    let mut seen = HashSet::new();
    match paths
        .into_iter()
        .find(|&path| !seen.insert(std::path::absolute(path).unwrap_or(path.clone())))
    {
        Some(path) => Err(Failure::Usage(format!(
            "two outputs name one file, {}; give each its own",
            path.display()
        ))),
        None => Ok(()),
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

/// `walnut.png` for both `walnut.tif` and `walnut/`.
fn preview_path(output: &Path) -> PathBuf {
    match output.to_string_lossy().ends_with(std::path::is_separator) {
        true => output.components().as_path().with_added_extension("png"),
        false => output.with_extension("png"),
    }
}

fn findings(job: &Job, mended: f32, outside: f32) -> Vec<String> {
    let mended = (mended > 0.0).then(|| {
        let hint =
            job.setup.cleaning.mend.map_or("; --mend gives them their neighbours' values", |_| "");
        format!(
            "mended {mended:.0} pixels whose counts or flat were not above the dark level{hint}"
        )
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
