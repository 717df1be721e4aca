//! `sinograph bench`
//!
//! A "device" job is timed by the device's clock, from the end of the upload to the start of the
//! download, so changes of layout count. An iteration is the difference between two runs.

use std::time::Duration;

use clap::Args;
use serde_json::json;
use sinograph::algorithms::{AsdPocs, Fbp, Krylov, Problem, Sart};
use sinograph::ndarray::{Array3, Zip};
use sinograph::{Angle, Bindings, Detector, Device, Graph, Grid, Projector, Scan, Tensor, Timings};

use crate::console::{Failure, Outcome, print};
use crate::device::DeviceOptions;

#[derive(Args)]
pub struct Arguments {
    /// cone-N or par-N, such as cone-512
    #[arg(value_parser = workload)]
    workload: Workload,
    /// Run only the jobs that start with these words
    #[arg(long, value_name = "JOB,..", value_delimiter = ',')]
    #[arg(value_parser = ["fp", "bp", "fdk", "sirt", "cgls", "ossart", "sart", "asdpocs", "adjoint"])]
    only: Vec<String>,
    #[command(flatten)]
    device: DeviceOptions,
}

#[derive(Clone)]
struct Workload {
    name: String,
    scan: Scan,
    grid: Grid,
}

fn workload(name: &str) -> Result<Workload, String> {
    let (kind, size) = name.split_once('-').unwrap_or_default();
    let (scan, grid) = match (kind, size.parse::<usize>()) {
        ("cone", Ok(n)) => (
            Scan::cone(
                Detector::new(n, n, [409.6 / n as f64; 2]),
                1000.0,
                1536.0,
                Angle::degrees(360.0).split(n),
            ),
            Grid::new([n; 3], [256.0 / n as f64; 3]),
        ),
        ("par", Ok(n)) => (
            Scan::parallel(Detector::new(128, n, [1.0; 2]), Angle::degrees(180.0).split(n)),
            Grid::new([128, n, n], [1.0; 3]),
        ),
        _ => return Err("write cone-N or par-N, such as cone-512".into()),
    };
    let grid = grid.map_err(|error| error.to_string())?;
    Ok(Workload { name: name.into(), scan: scan.map_err(|error| error.to_string())?, grid })
}

type Operation<'a> =
    &'a dyn for<'g> Fn(&Projector<'g>, Tensor<'g>) -> sinograph::Result<Tensor<'g>>;
type Solver<'a> = &'a dyn for<'g> Fn(usize, &Problem<'g>) -> sinograph::Result<Tensor<'g>>;
type Job = fn(&Bench) -> Outcome<f64>;

const FORWARD: Operation<'static> = &|a, x| Ok(a.forward(x));
const ADJOINT: Operation<'static> = &|a, y| Ok(a.adjoint(y));
const FDK: Operation<'static> = &|a, y| Fbp::default().reconstruct(a, y);

const JOBS: [(&str, Job); 11] = [
    ("fp device", |bench| bench.seconds(FORWARD, &bench.volume, 5, |run| run.kernels)),
    ("bp device", |bench| {
        bench.seconds(&|a, y| Ok(a.back(y)), &bench.projections, 5, |run| run.kernels)
    }),
    ("bp device matched", |bench| bench.seconds(ADJOINT, &bench.projections, 5, |run| run.kernels)),
    ("fdk device", |bench| bench.seconds(FDK, &bench.projections, 5, |run| run.kernels)),
    ("fdk host", |bench| bench.seconds(FDK, &bench.projections, 5, |run| run.total)),
    ("sirt iteration", |bench| {
        bench.per_iteration(&|count, problem| Sart::sirt(count).solve(problem))
    }),
    ("cgls iteration", |bench| {
        bench.per_iteration(&|count, problem| Krylov::cgls(count).solve(problem))
    }),
    ("ossart iteration", |bench| {
        bench.per_iteration(&|count, problem| Sart::new(count).subset_size(16).solve(problem))
    }),
    ("sart iteration", |bench| {
        bench.per_iteration(&|count, problem| Sart::new(count).solve(problem))
    }),
    ("asdpocs iteration", |bench| {
        bench.per_iteration(&|count, problem| {
            AsdPocs::new(Sart::new(count).subset_size(16)).solve(problem)
        })
    }),
    ("adjoint gap", Bench::adjoint_gap),
];

pub fn run(arguments: Arguments) -> Outcome {
    let device = arguments.device.open()?;
    let bench = Bench::new(arguments.workload, arguments.device, device)?;
    let updates = bench.volume.len() as f64 * bench.workload.scan.shape()[0] as f64;
    for (name, job) in JOBS {
        let kind = name.split(' ').next().unwrap_or(name);
        if !arguments.only.is_empty() && !arguments.only.iter().any(|word| word == kind) {
            continue;
        }
        let (value, mut row) = (
            job(&bench)?,
            json!({"peer": "sinograph", "workload": bench.workload.name, "job": name}),
        );
        match kind {
            "adjoint" => {
                row["value"] = format!("{value:.2e}").parse::<f64>().unwrap_or(value).into()
            }
            _ => row["ms"] = ((value * 1e5).round() / 100.0).into(),
        }
        if matches!(kind, "fp" | "bp") {
            row["gups"] = ((updates / value / 1e9).round() as u64).into();
        }
        print(row)?;
    }
    Ok(())
}

struct Bench {
    workload: Workload,
    device: Device,
    options: DeviceOptions,
    volume: Array3<f32>,
    projections: Array3<f32>,
}

impl Bench {
    /// The data is a centered, textured ball and its projections.
    fn new(workload: Workload, options: DeviceOptions, device: Device) -> Outcome<Self> {
        let shape = workload.grid.shape();
        let (needed, available) =
            (16 * shape.iter().product::<usize>() as u64, Device::cpu().memory()?.0);
        if needed > available {
            return Err(Failure::Failed(format!(
                "{} needs about {} of host memory; choose a smaller workload",
                workload.name,
                indicatif::BinaryBytes(needed)
            )));
        }
        let mut volume = Array3::zeros(shape);
        Zip::indexed(&mut volume).par_for_each(|index, voxel| {
            let along = |(index, count): (usize, usize)| {
                (2.0 * index as f32 / (count - 1).max(1) as f32 - 1.0).powi(2)
            };
            let radius =
                <[usize; 3]>::from(index).into_iter().zip(shape).map(along).sum::<f32>().sqrt();
            *voxel = if radius < 0.78 { 1.0 + 0.3 * (40.0 * radius).cos() } else { 0.0 };
        });
        let bench = Self { workload, device, options, volume, projections: Array3::zeros([0; 3]) };
        Ok(Self { projections: bench.apply(FORWARD, &bench.volume, 1)?.0, ..bench })
    }

    fn apply(
        &self,
        operation: Operation<'_>,
        input: &Array3<f32>,
        runs: usize,
    ) -> Outcome<(Array3<f32>, Vec<Timings>)> {
        let g = Graph::new();
        let result = operation(
            &g.projector(&self.workload.scan, &self.workload.grid),
            g.input("in", input.dim().into()),
        )?;
        g.output("out", result);
        let (mut loaded, mut output) = (
            self.device.load(&self.options.compile(&g, &self.options.target(&self.device)?)?)?,
            Array3::zeros(result.shape()),
        );
        let timings = (0..runs).map(|_| {
            loaded.run_with(Bindings::new().input("in", input).output("out", &mut output))
        });
        let timings = timings.collect::<Result<_, _>>()?;
        Ok((output, timings))
    }

    /// The median of some runs, after one to warm up.
    fn seconds(
        &self,
        operation: Operation<'_>,
        input: &Array3<f32>,
        runs: usize,
        part: fn(&Timings) -> Duration,
    ) -> Outcome<f64> {
        let mut times: Vec<Duration> =
            self.apply(operation, input, 1 + runs)?.1[1..].iter().map(part).collect();
        times.sort();
        Ok(times[runs / 2].as_secs_f64())
    }

    fn per_iteration(&self, solver: Solver<'_>) -> Outcome<f64> {
        let seconds = |iterations| {
            self.seconds(
                &|a, y| solver(iterations, &Problem::new(a, y)),
                &self.projections,
                1,
                |run| run.kernels,
            )
        };
        Ok((seconds(5)? - seconds(1)?) / 4.0)
    }

    /// `|<Ax, y> - <x, A'y>| / <Ax, y>`, with `y = Ax` and `x` zero-mean noise.
    fn adjoint_gap(&self) -> Outcome<f64> {
        let mut random = fastrand::Rng::with_seed(1);
        let x = self.volume.map(|_| random.f32() - 0.5);
        let y = self.apply(FORWARD, &x, 1)?.0;
        let dot = |a: &Array3<f32>, b: &Array3<f32>| {
            Zip::from(a).and(b).fold(0.0, |sum, &a, &b| sum + f64::from(a) * f64::from(b))
        };
        Ok((1.0 - dot(&x, &self.apply(ADJOINT, &y, 1)?.0) / dot(&y, &y)).abs())
    }
}
