//! What working in tiles costs on a GPU. Every time is checked against the resident result.
//!
//! `cargo bench --bench streaming -- PART..` takes `sirt`, `fdk`, `os-sart`, `asd-pocs`, `caches`,
//! `devices` and `large`, by default all. It needs 24 GiB on the GPU and 64 GiB on the host.

mod large;

use serde_json::Value;
use sinograph::algorithms::{AsdPocs, Fbp, Problem, Sart};
use sinograph::ndarray::{Array3, Zip};
use sinograph::{
    Angle, Bindings, Detector, Device, Graph, Grid, Options, Plan, Profile, Result, Scan,
};

const GIB: f64 = (1u64 << 30) as f64;

/// The workload `cone-N` with a number of views.
fn cone(side: usize, views: usize) -> Result<(Scan, Grid)> {
    let detector = Detector::new(side, side, [409.6 / side as f64; 2]);
    Ok((
        Scan::cone(detector, 1000.0, 1536.0, Angle::degrees(360.0).split(views))?,
        Grid::new([side; 3], [256.0 / side as f64; 3])?,
    ))
}

struct Workload {
    device: Device,
    scan: Scan,
    grid: Grid,
    projections: Array3<f32>,
}

struct Run {
    plan: Plan,
    /// Of an iteration, or of FDK from host array to host array.
    seconds: f64,
    /// How long an iteration had a kernel running, and a copy.
    busy: Option<[f64; 2]>,
    volume: Array3<f32>,
}

impl Workload {
    /// The projections of a textured ball.
    fn new(device: &Device, side: usize) -> Result<Self> {
        let ((scan, grid), g) = (cone(side, side)?, Graph::new());
        let [z, y, x] =
            [0, 1, 2].map(|axis| (2.0 * g.indices(axis, side) + 1.0) / side as f32 - 1.0);
        let radius = (z * z + y * y + x * x).sqrt();
        g.output(
            "b",
            g.projector(&scan, &grid)
                .forward(radius.less(0.78) * (1.0 + 0.3 * (40.0 * radius).sin())),
        );
        let mut projections = Array3::zeros(scan.shape());
        device
            .prepare(&g, &device.target()?, &Options::default())?
            .run_with(Bindings::new().output("b", &mut projections))?;
        Ok(Self { device: device.clone(), scan, grid, projections })
    }

    fn run(&self, job: &str, budget: Option<u64>, options: &Options) -> Result<Run> {
        let g = Graph::new();
        let a = g.projector(&self.scan, &self.grid);
        let b = g.input("b", a.range());
        let (problem, sweep) = (Problem::new(&a, b), Sart::new(1).subset_size(16));
        g.output(
            "x",
            match job {
                "sirt" => Sart::sirt(3).solve(&problem),
                "os-sart" => sweep.solve(&problem),
                "asd-pocs" => AsdPocs::new(sweep).solve(&problem),
                _ => Fbp::default().reconstruct(&a, b),
            }?,
        );
        let target = self.device.target()?;
        let target = budget.iter().fold(target, |target, &budget| target.with_budgets([budget]));
        let mut loaded = self.device.prepare(&g, &target, options)?;
        // Its pages are touched now, so that the run does not pay for them.
        let mut volume = Array3::zeros(self.grid.shape());
        volume.par_map_inplace(|voxel| *voxel = f32::NAN);
        let profile = loaded
            .profile(Bindings::new().input("b", &self.projections).output("x", &mut volume))?;
        let plan = loaded.plan().clone();
        let (seconds, busy) = iteration(&plan, &profile).unzip();
        Ok(Run {
            seconds: seconds.unwrap_or(profile.timings.total.as_secs_f64()),
            busy,
            plan,
            volume,
        })
    }
}

/// The time from the first step of a solver's loop to its last by the GPU's clock, and the sums of
/// its kernels' and its copies' times, all over its trips.
fn iteration(plan: &Plan, profile: &Profile) -> Option<(f64, [f64; 2])> {
    let [plan, trace] = [plan.to_json(), profile.to_trace_json()]
        .map(|text| serde_json::from_str::<Value>(&text).expect("JSON"));
    let main = plan["loops"]
        .as_array()?
        .iter()
        .find(|inner| inner["text"].as_str().is_some_and(|text| text.starts_with("for i0")))?;
    let steps = main["first_step"].as_u64()..=main["last_step"].as_u64();
    let spans = trace["traceEvents"]
        .as_array()?
        .iter()
        .filter(|event| steps.contains(&event["args"]["step"].as_u64()));
    let (mut first, mut last, mut busy) = (f64::MAX, 0.0, [0.0; 2]);
    for span in spans {
        let (start, length) = (span["ts"].as_f64()?, span["dur"].as_f64()?);
        (first, last) = (start.min(first), (start + length).max(last));
        busy[usize::from(span["cat"] != "kernel")] += length;
    }
    let scale = 1e6 * main["trips"].as_f64()?;
    Some(((last - first) / scale, busy.map(|time| time / scale)))
}

/// Prints a run beside the resident one.
fn report(what: &str, run: &Run, resident: &Run) {
    let squares = |(error, size): (f64, f64), &found: &f32, &truth: &f32| {
        (error + f64::from(found - truth).powi(2), size + f64::from(truth).powi(2))
    };
    let (error, size) = Zip::from(&run.volume).and(&resident.volume).par_fold(
        || (0.0, 0.0),
        squares,
        |a, b| (a.0 + b.0, a.1 + b.1),
    );
    let (error, ratio) = ((error / size).sqrt(), run.seconds / resident.seconds);
    assert!(error <= 1e-4, "{what} differs from the resident result by {error:.1e}");
    println!(
        "{what}: {:.1} ms, {ratio:.2} times resident, error {error:.1e}\n    {}",
        1e3 * run.seconds,
        run.plan.summary()
    );
    if let Some([kernels, copies]) = run.busy {
        println!("    kernels take {:.0} ms and copies {:.0} ms", 1e3 * kernels, 1e3 * copies);
    }
}

fn main() -> Result<()> {
    let parts: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let wants = |part: &str| parts.is_empty() || parts.iter().any(|word| word == part);
    let (device, plain) = (Device::cuda(0)?, Options::default());

    let jobs =
        Vec::from_iter(["sirt", "fdk", "os-sart", "asd-pocs"].into_iter().filter(|job| wants(job)));
    if !jobs.is_empty() {
        let workload = Workload::new(&device, 1024)?;
        for job in jobs {
            let resident = workload.run(job, None, &plain.clone().disable_pass("slab"))?;
            report(&format!("cone-1024 {job}"), &resident, &resident);
            for streams in [1, 3] {
                let quarter = resident.plan.peak_device_bytes() / 4;
                let run = workload.run(job, Some(quarter), &plain.clone().streams(streams))?;
                report(&format!("  in a quarter, streams {streams}"), &run, &resident);
            }
        }
    }
    if wants("caches") {
        let workload = Workload::new(&device, 512)?;
        let resident = workload.run("sirt", None, &plain)?;
        report("cone-512 sirt", &resident, &resident);
        for percent in [25, 50, 75] {
            let choices = [
                ("both", &[][..]),
                ("volumes", &["cache-projections"]),
                ("projections", &["cache-volumes"]),
                ("nothing", &["cache-projections", "cache-volumes"]),
            ];
            for (cached, disabled) in choices {
                let options =
                    disabled.iter().fold(plain.clone(), |options, name| options.disable_pass(name));
                let run = workload.run(
                    "sirt",
                    Some(resident.plan.peak_device_bytes() / 100 * percent),
                    &options,
                )?;
                report(&format!("  in {percent}%, caching {cached}"), &run, &resident);
            }
        }
    }
    if wants("devices") {
        let one = Workload::new(&device, 512)?;
        let two = Workload {
            device: Device::several([device.clone(), device.clone()])?,
            ..Workload::new(&device, 512)?
        };
        for job in ["sirt", "os-sart"] {
            let resident = one.run(job, None, &plain)?;
            report(&format!("cone-512 {job}"), &resident, &resident);
            report("  as two logical devices", &two.run(job, None, &plain)?, &resident);
        }
    }
    if wants("large") { large::run(&device) } else { Ok(()) }
}
