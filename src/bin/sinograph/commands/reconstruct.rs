//! `sinograph reconstruct`

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::Instant;

use clap::Args;
use serde_json::{Value, json};
use sinograph::io::Preview;
use sinograph::ndarray::Array3;
use sinograph::{Bindings, LoadedPlan, Profile, Report, Sink, State, Timings};

use crate::checkpoints::{CheckpointOptions, Checkpoints};
use crate::console::{Failure, Outcome, note, warn};
use crate::device::DeviceOptions;
use crate::job::{
    Inputs, Job, JobOptions, MENDED, NOISE, OUTSIDE, Pixels, RANK, REGULARIZATION, ROUNDING,
    UNCERTAINTY, VOLUME,
};
use crate::json_file::JsonFile;
use crate::meter::Meter;
use crate::outputs::{Finite, check_apart, create, preview_path};
use crate::values;

/// Noise and a slightly wrong flat put up to about this share on rays through air.
const MOST_OUTSIDE: f32 = 0.02;
/// See `Posterior::rounding`.
const MOST_ROUNDING: f32 = 0.1;

const OVERFLOWED: &str =
    "the volume has overflowed; check the projections' scale and the scan's lengths";
const NO_RESIDUAL: &str = "the fit leaves no residual to estimate the noise from; give --noise, or raise \
                           --regularization";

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
    let uncertainty =
        options.uncertainty().map(|path| create(path, &job, options.algorithm(), None, overwrite));
    let uncertainty = uncertainty.transpose().map_err(Failure::from_argument)?;
    check_apart(
        [&output, &preview_path, &volume_file.notes_path()]
            .into_iter()
            .chain(options.uncertainty())
            .chain(&uncertainty.as_ref().map(|file| file.notes_path()))
            .chain(&report)
            .chain(&profile)
            .chain(&checkpoints.checkpoint),
    )?;
    let [report, trace] = [report, profile]
        .map(|path| path.map(|path| JsonFile::create(path, overwrite)).transpose());
    let (report, trace, checkpoints) = (report?, trace?, checkpoints.open(overwrite)?);
    let opened = start.elapsed();

    let device = device_options.open(Some(&output))?;
    let preview = Some(Preview::create(&preview_path, &grid, overwrite)?);
    let mut files = vec![(VOLUME, Finite { file: volume_file, preview, complaint: OVERFLOWED })];
    files.extend(
        uncertainty
            .map(|file| (UNCERTAINTY, Finite { file, preview: None, complaint: NO_RESIDUAL })),
    );
    job.weighting.iter().for_each(|weighting| note(format!("FBP weights: {weighting}")));
    let mut loaded = device_options.load(&device, &job.graph, job.inputs.files)?;
    note(loaded.plan().summary());
    let compiled = start.elapsed();

    let mut scalars: Vec<_> =
        job.scalars.iter().map(|&name| (name, Array3::zeros([1; 3]))).collect();
    let outputs = scalars.iter_mut().map(|(name, number)| (*name, number as &mut dyn Sink));
    let outputs = outputs.chain(files.iter_mut().map(|(name, file)| (*name, file as _))).collect();
    let Run { timings, profile, reports, iterations } =
        execute(&mut loaded, &job.inputs, outputs, &checkpoints, trace.is_some())?;
    let ran = start.elapsed();
    files.into_iter().try_for_each(|(_, file)| file.finish())?;

    let scalar =
        |wanted| scalars.iter().find(|(name, _)| *name == wanted).map(|(_, number)| number[[0; 3]]);
    let mended = scalar(MENDED).unwrap_or(0.0);
    let findings = findings(&job, |name| scalar(name).unwrap_or(0.0));
    warn(&findings);
    for name in [REGULARIZATION, NOISE] {
        scalar(name).inspect(|chosen| note(format!("{name}, from the data: {chosen}")));
    }
    let [_, ny, nx] = grid.shape();
    scalar(RANK).inspect(|rank| note(format!("kept {rank} of {} eigenvectors", ny * nx)));
    options.uncertainty().inspect(|path| note(format!("wrote {}", path.display())));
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
        "noise": scalar(NOISE),
        "rank": scalar(RANK).map(|rank| rank as u64),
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

fn findings(job: &Job, scalar: impl Fn(&'static str) -> f32) -> Vec<String> {
    let [mended, outside, rounding] = [MENDED, OUTSIDE, ROUNDING].map(scalar);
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
    let rounded = (rounding > MOST_ROUNDING).then(|| {
        "the regularization is too small for f32 data, so rounding may show in the volume; raise it, \
         or use tsvd".into()
    });
    mended.into_iter().chain(truncated).chain(rounded).collect()
}
