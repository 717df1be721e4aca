//! Direct reconstruction beside CGLS on a GPU, for slices of 128 x 128: `cargo bench --bench direct`.
//! A direct result gets a time only if CGLS converges to it.

use std::cell::Cell;
use std::ops::ControlFlow;

use sinograph::algorithms::{Krylov, Metric, Problem, Tikhonov, Tsvd};
use sinograph::ndarray::Array3;
use sinograph::{
    Angle, Bindings, Detector, Device, Error, Graph, LoadedPlan, Options, Projector, Report,
    Result, Scan, Tensor,
};

const SLICES: usize = 2048;
const SIDE: usize = 128;
const VIEWS: usize = 180;
const REGULARIZATIONS: [f32; 3] = [100.0, 10.0, 1.0];
/// How near CGLS must come to the direct result.
const TOLERANCES: [f32; 2] = [1e-4, 1e-5];
const MOST_ITERATIONS: usize = 2000;

type Method<'a> = &'a dyn for<'g> Fn(&Projector<'g>, Tensor<'g>) -> Result<Tensor<'g>>;

struct Workload {
    device: Device,
    scan: Scan,
    projections: Array3<f32>,
}

impl Workload {
    /// A disc whose texture differs from slice to slice, with noise of about 1% of the peak.
    fn new(device: &Device, slices: usize) -> Result<Self> {
        let detector = Detector::new(slices, SIDE, [1.0; 2]);
        let (scan, g) =
            (Scan::parallel(detector, Angle::degrees(180.0).split(VIEWS))?, Graph::new());
        let [y, x] = [1, 2].map(|axis| (2.0 * g.indices(axis, SIDE) + 1.0) / SIDE as f32 - 1.0);
        let texture = 1.0 + 0.3 * (20.0 * x * y + g.indices(0, slices)).sin();
        let a = g.projector(&scan, &scan.default_grid()?);
        g.output("b", a.forward((x * x + y * y).less(0.7) * texture));

        let mut random = fastrand::Rng::with_seed(1);
        let mut projections = Array3::zeros(scan.shape());
        let mut loaded = device.prepare(&g, &device.target()?, &Options::default())?;
        loaded.run_with(Bindings::new().output("b", &mut projections))?;
        projections.mapv_inplace(|clean| clean + 4.0 * (random.f32() - 0.5));
        Ok(Self { device: device.clone(), scan, projections })
    }

    fn load(&self, method: Method<'_>) -> Result<LoadedPlan> {
        let g = Graph::new();
        let a = g.projector(&self.scan, &self.scan.default_grid()?);
        g.output("x", method(&a, g.input("b", a.range()))?);
        self.device.prepare(&g, &self.device.target()?, &Options::default())
    }

    fn volume(&self) -> Array3<f32> {
        Array3::zeros([self.scan.shape()[1], SIDE, SIDE])
    }

    fn bind<'a>(&'a self, volume: &'a mut Array3<f32>) -> Bindings<'a> {
        Bindings::new().input("b", &self.projections).output("x", volume)
    }

    /// In ms by the GPU's clock: the median of three runs, of which the first may be cold.
    fn time(&self, method: Method<'_>) -> Result<f64> {
        let (mut loaded, mut volume, mut times) = (self.load(method)?, self.volume(), [0.0; 3]);
        for time in &mut times {
            *time = 1e3 * loaded.run_with(self.bind(&mut volume))?.kernels.as_secs_f64();
        }
        times.sort_by(f64::total_cmp);
        Ok(times[1])
    }

    /// The iterations after which CGLS is this near the direct result, and both methods' times.
    fn race(&self, l: f32, tolerance: f32) -> Result<(usize, [f64; 2])> {
        let direct: Method<'_> =
            &|a, b| Ok(Tikhonov::default().regularization(l).solve(a, b)?.volume);
        let cgls = |iterations| Krylov::cgls(iterations).regularization(l);
        let mut watched = self.load(&|a, b| {
            // Scaled so that the root of the mean squared difference is a relative error.
            let x = direct(a, b)?;
            let scale = (self.volume().len() as f32).sqrt() / x.norm();
            let problem = Problem::new(a, scale * b).reference(scale * x).metrics([Metric::Rmse]);
            cgls(MOST_ITERATIONS).solve(&problem)
        })?;
        let iterations = Cell::new(0);
        let watch = |report: &Report| {
            iterations.set(report.iteration);
            if report.scalars[0].1 <= tolerance {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        };
        let end = watched.run_with(self.bind(&mut self.volume()).reports(&watch));
        assert!(matches!(end, Err(Error::Cancelled)), "CGLS must reach the direct result: {end:?}");
        drop(watched);
        let iterations = iterations.get();
        let iterative = self.time(&|a, b| cgls(iterations).solve(&Problem::new(a, b)))?;
        Ok((iterations, [self.time(direct)?, iterative]))
    }

    fn profile(&self, name: &str, method: Method<'_>) -> Result<()> {
        let (mut loaded, mut volume) = (self.load(method)?, self.volume());
        loaded.run_with(self.bind(&mut volume))?;
        let profile = loaded.profile(self.bind(&mut volume))?;
        println!("{name}: {:.0?}; {}", profile.timings.kernels, loaded.plan().summary());
        for kernel in profile.kernels.iter().take(8) {
            println!("  {:>8.1?} {}", kernel.time, kernel.name);
        }
        Ok(())
    }
}

/// The fewest slices at which the direct way is faster, to a multiple of 8, by bisection.
fn break_even(device: &Device, l: f32, tolerance: f32) -> Result<usize> {
    let (mut loses, mut wins) = (0, SLICES / 8);
    while wins - loses > 1 {
        let middle = (loses + wins) / 2;
        let (_, [direct, iterative]) = Workload::new(device, 8 * middle)?.race(l, tolerance)?;
        *if direct < iterative { &mut wins } else { &mut loses } = middle;
    }
    Ok(8 * wins)
}

fn main() -> Result<()> {
    let device = Device::cuda(0)?;
    println!("{SLICES} slices and {VIEWS} views on {}", device.description());
    let all = Workload::new(&device, SLICES)?;
    let given = Tikhonov::default().regularization(10.0);
    all.profile("tikhonov", &|a, b| Ok(given.solve(a, b)?.volume))?;
    all.profile("with uncertainty", &|a, b| Ok(given.solve(a, b)?.uncertainty(None)?[0]))?;
    all.profile("auto", &|a, b| Ok(Tikhonov::default().solve(a, b)?.volume))?;
    all.profile("tsvd", &|a, b| Ok(Tsvd::default().solve(a, b)?.volume))?;
    let mut choice = all.load(&|a, b| Ok(Tikhonov::default().solve(a, b)?.regularization))?;
    println!("auto chooses L = {}", choice.run([("b", all.projections.view())])?["x"][[0; 3]]);

    for (l, tolerance) in REGULARIZATIONS.into_iter().flat_map(|l| TOLERANCES.map(|own| (l, own))) {
        let (iterations, [direct, iterative]) = all.race(l, tolerance)?;
        print!("L {l}, to {tolerance:e}: direct {direct:.0} ms, ");
        print!("{iterations} iterations of CGLS {iterative:.0} ms");
        match direct < iterative {
            true => println!("; direct wins from {} slices", break_even(&device, l, tolerance)?),
            false => println!(),
        }
    }
    Ok(())
}
