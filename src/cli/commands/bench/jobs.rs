//! Times a job, and checks its result: an operator's against the CPU's for a part of the problem,
//! a solver's against the phantom.

use crate::algorithms::Problem;
use crate::ndarray::{Array3, ArrayView3, Axis, Zip, s};
use crate::{
    Bindings, Device, Graph, Grid, Machine, Model, Options, Projector, Purpose, Recipe, Result,
    Scan, Tensor, Timings, compile,
};

use super::Workload;
use crate::cli::console::{Failure, Outcome, note, warn};

pub type Operation<'a> = &'a dyn for<'g> Fn(&Projector<'g>, Tensor<'g>) -> Result<Tensor<'g>>;
pub type Solver<'a> = &'a dyn for<'g> Fn(usize, &Problem<'g>) -> Result<Tensor<'g>>;

const FORWARD: Operation<'static> = &|a, x| Ok(a.forward(x));
pub const ADJOINT: Operation<'static> = &|a, y| Ok(a.adjoint(y));

/// An operator's time is the median of this many runs.
const RUNS: usize = 5;
const TOLERANCE: f64 = 1e-4;

#[derive(Clone, Copy, PartialEq)]
pub enum Clock {
    /// From the end of the upload to the start of the download.
    Device,
    /// From host array to host array.
    Host,
}

pub struct Bench<'a> {
    workload: &'a Workload,
    model: Model,
    machine: Machine,
    /// The same, but it does not cut what fits into slabs.
    resident: Machine,
    volume: Array3<f32>,
    projections: Array3<f32>,
}

impl<'a> Bench<'a> {
    pub fn new(workload: &'a Workload, model: Model, recipe: Recipe) -> Outcome<Self> {
        let (machine, whole) =
            (Machine::open(&recipe)?, Recipe::new().with("disable_pass", "slab")?);
        let resident = Machine::open(&recipe.over(whole, Purpose::Machine))?;
        note(format!("device: {machine}"));
        let elements = [workload.grid.shape(), workload.scan.shape()]
            .map(|shape| shape.iter().product::<usize>() as u64);
        let needed = 20 * elements[0].max(elements[1]);
        if needed > Device::cpu().memory()?.0 {
            return Err(Failure::Failed(format!(
                "{} needs about {} of host memory; choose a smaller workload",
                workload.name,
                indicatif::BinaryBytes(needed)
            )));
        }
        let bench = Self {
            workload,
            model,
            machine,
            resident,
            volume: workload.phantom(),
            projections: Array3::zeros([0; 3]),
        };
        Ok(Self { projections: bench.time(FORWARD, &bench.volume, 0, Clock::Device)?.0, ..bench })
    }

    pub fn forward(&self) -> Outcome<f64> {
        let (found, runs) = self.time(FORWARD, &self.volume, RUNS, Clock::Device)?;
        let Workload { scan, grid, .. } = self.workload;
        let [count, rows, columns] = scan.shape();
        let views = [0, count / 8, count / 3, count - 1];
        let few = scan.cropped(views, 0..rows, 0..columns)?;
        check(
            found.select(Axis(0), &views).view(),
            &on_cpu(FORWARD, (&few, grid, self.model), &self.volume)?,
        )?;
        Ok(median(runs))
    }

    /// For an operation from projections to a volume.
    pub fn backward(&self, operation: Operation<'_>, clock: Clock) -> Outcome<f64> {
        let (found, runs) = self.time(operation, &self.projections, RUNS, clock)?;
        let Workload { scan, grid, .. } = self.workload;
        let ([nz, ny, nx], voxel_mm) = (grid.shape(), grid.voxel_mm());
        if self.model == Model::Fourier {
            // Its rounding depends on the slices' size, so the CPU makes two whole ones.
            let (slices, [views, _, columns]) = (nz / 2 - 1..nz / 2 + 1, scan.shape());
            let (few, thin) =
                (scan.cropped(0..views, slices.clone(), 0..columns)?, grid.sliced(slices.clone())?);
            let rows = self.projections.slice(s![.., slices.clone(), ..]).to_owned();
            let truth = on_cpu(operation, (&few, &thin, self.model), &rows)?;
            return check(found.slice(s![slices, .., ..]), &truth).map(|()| median(runs));
        }
        let y = ny / 3;
        let plane = Grid::new([nz, 1, nx], voxel_mm)?.centered_at([
            0.0,
            (y as f64 - (ny - 1) as f64 / 2.0) * voxel_mm[1],
            0.0,
        ])?;
        check(
            found.slice(s![.., y..=y, ..]),
            &on_cpu(operation, (scan, &plane, self.model), &self.projections)?,
        )?;
        Ok(median(runs))
    }

    pub fn iteration(&self, solver: Solver<'_>) -> Outcome<f64> {
        let run = |iterations| -> Outcome<_> {
            let (found, runs) = self.time(
                &|a, y| solver(iterations, &Problem::new(a, y)),
                &self.projections,
                1,
                Clock::Device,
            )?;
            Ok((median(runs), error(found.view(), &self.volume)))
        };
        let ((short, first), (long, last)) = (run(1)?, run(5)?);
        match last < first && first < 1.0 {
            true => Ok((long - short) / 4.0),
            false => Err(wrong(format!(
                "its error is {first:.3} after one iteration, and {last:.3} after five"
            ))),
        }
    }

    /// `|<Ax, y> - <x, A'y>| / <Ax, y>`, with `y = Ax` and `x` zero-mean noise.
    pub fn adjoint_gap(&self) -> Outcome<f64> {
        let mut random = fastrand::Rng::with_seed(1);
        let x = self.volume.map(|_| random.f32() - 0.5);
        let y = self.time(FORWARD, &x, 0, Clock::Device)?.0;
        let dot = |a: &Array3<f32>, b| sum(a.view(), b, |a, b| a * b);
        Ok((1.0 - dot(&x, &self.time(ADJOINT, &y, 0, Clock::Device)?.0) / dot(&y, &y)).abs())
    }

    /// The result, and the seconds of the runs after a first one.
    fn time(
        &self,
        operation: Operation<'_>,
        input: &Array3<f32>,
        runs: usize,
        clock: Clock,
    ) -> Outcome<(Array3<f32>, Vec<f64>)> {
        let (g, mut output) =
            graph(operation, (&self.workload.scan, &self.workload.grid, self.model), input)?;
        let resident = (clock == Clock::Device).then(|| self.resident.load(&g).ok()).flatten();
        let resident = resident.filter(|loaded| !loaded.plan().is_tiled());
        // Tiles pass through the host all the time, so they have no time on the device alone.
        let is_resident = resident.is_some();
        let mut loaded = resident.map_or_else(|| self.machine.load(&g), Ok)?;
        loaded.plan().warnings().iter().for_each(|warning| warn(warning));
        let timings = (0..=runs).map(|_| {
            loaded.run_with(Bindings::new().input("in", input).output("out", &mut output))
        });
        let seconds =
            |run: &Timings| if is_resident { run.kernels } else { run.total }.as_secs_f64();
        let seconds = timings.collect::<Result<Vec<_>>>()?[1..].iter().map(seconds).collect();
        Ok((output, seconds))
    }
}

/// A graph from "in" to "out", and an array for that.
fn graph(
    operation: Operation<'_>,
    (scan, grid, model): (&Scan, &Grid, Model),
    input: &Array3<f32>,
) -> Result<(Graph, Array3<f32>)> {
    let g = Graph::new();
    let result =
        operation(&g.projector(scan, grid).with_model(model)?, g.input("in", input.dim().into()))?;
    g.output("out", result);
    let output = Array3::zeros(result.shape());
    Ok((g, output))
}

fn on_cpu(
    operation: Operation<'_>,
    system: (&Scan, &Grid, Model),
    input: &Array3<f32>,
) -> Result<Array3<f32>> {
    let ((g, mut output), cpu) = (graph(operation, system, input)?, Device::cpu());
    let mut loaded = cpu.load(&compile(&g, &cpu.target()?, &Options::default())?)?;
    loaded.run_with(Bindings::new().input("in", input).output("out", &mut output))?;
    Ok(output)
}

fn median(mut seconds: Vec<f64>) -> f64 {
    seconds.sort_by(f64::total_cmp);
    seconds[seconds.len() / 2]
}

fn sum(a: ArrayView3<'_, f32>, b: &Array3<f32>, term: fn(f64, f64) -> f64) -> f64 {
    Zip::from(a).and(b).par_fold(|| 0.0, |sum, &a, &b| sum + term(a.into(), b.into()), |a, b| a + b)
}

fn error(found: ArrayView3<'_, f32>, truth: &Array3<f32>) -> f64 {
    let size = sum(found, truth, |_, b| b * b).max(f64::MIN_POSITIVE);
    (sum(found, truth, |a, b| (a - b) * (a - b)) / size).sqrt()
}

fn check(found: ArrayView3<'_, f32>, truth: &Array3<f32>) -> Outcome {
    match error(found, truth) {
        error if error <= TOLERANCE => Ok(()),
        error => Err(wrong(format!("it differs from the CPU's by {error:.1e}"))),
    }
}

fn wrong(how: String) -> Failure {
    Failure::Failed(format!("the result is wrong, so it gets no time: {how}; please report this"))
}
