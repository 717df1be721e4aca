//! What gradients cost on a GPU, on the workload `cone-512`: `cargo bench --bench gradients`.
//!
//! Each gradient is that of the volume's norm with respect to the projections, and its time includes
//! the reconstruction. It needs 24 GiB on the GPU and 16 on the host.

use sinograph::algorithms::{Fbp, Problem, Sart};
use sinograph::ndarray::{Array3, Zip};
use sinograph::{
    Angle, Bindings, Detector, Device, Graph, Grid, Options, Profile, Result, Scan, Tensor,
};

const SIDE: usize = 512;

type Algorithm = for<'g> fn(&Problem<'g>) -> Result<Tensor<'g>>;

struct Workload {
    device: Device,
    scan: Scan,
    grid: Grid,
}

struct Run {
    /// By the GPU's clock and after a warm-up, or in tiles from host array to host array.
    milliseconds: f64,
    peak_bytes: u64,
    result: Array3<f32>,
    profile: Profile,
}

impl Workload {
    fn run(&self, g: &Graph, input: &Array3<f32>, budget: Option<u64>) -> Result<Run> {
        let target = budget.iter().fold(self.device.target()?, |all, &own| all.with_budgets([own]));
        let mut loaded = self.device.prepare(g, &target, &Options::default())?;
        let mut result = Array3::zeros([SIDE; 3]);
        let profile =
            loaded.profile(Bindings::new().input("in", input).output("out", &mut result))?;
        let bindings = Bindings::new().input("in", input).output("out", &mut result);
        // In tiles the copies are much of the work.
        let time = if loaded.plan().is_tiled() {
            profile.timings.total
        } else {
            loaded.run_with(bindings)?.kernels
        };
        let peak_bytes = loaded.plan().peak_device_bytes();
        Ok(Run { milliseconds: 1e3 * time.as_secs_f64(), peak_bytes, result, profile })
    }

    /// The projections of a textured ball.
    fn projections(&self) -> Result<Array3<f32>> {
        let (g, middle) = (Graph::new(), (SIDE - 1) as f32 / 2.0);
        let ball = Array3::from_shape_fn([SIDE; 3], |(z, y, x)| {
            let radius = [z, y, x].map(|at| (at as f32 / middle - 1.0).powi(2)).iter().sum::<f32>();
            f32::from(radius < 0.6) * (1.0 + 0.3 * (40.0 * radius.sqrt()).sin())
        });
        g.output("out", g.projector(&self.scan, &self.grid).forward(g.input("in", [SIDE; 3])));
        Ok(self.run(&g, &ball, None)?.result)
    }

    /// An algorithm's graph, and its gradient's.
    fn graphs(&self, algorithm: Algorithm) -> [Graph; 2] {
        [false, true].map(|is_gradient| {
            let g = Graph::new();
            let (a, b) = (g.projector(&self.scan, &self.grid), g.input("in", [SIDE; 3]));
            let volume = |b| algorithm(&Problem::new(&a, b)).expect("the defaults are valid");
            g.output(
                "out",
                if is_gradient { g.gradient(b, |b| volume(b).norm()).1 } else { volume(b) },
            );
            g
        })
    }
}

fn dot(one: &Array3<f32>, other: &Array3<f32>) -> f64 {
    Zip::from(one).and(other).fold(0.0, |sum, &a, &b| sum + f64::from(a) * f64::from(b))
}

fn main() -> Result<()> {
    let detector = Detector::new(SIDE, SIDE, [0.8; 2]);
    let scan = Scan::cone(detector, 1000.0, 1536.0, Angle::degrees(360.0).split(SIDE))?;
    let workload =
        Workload { device: Device::cuda(0)?, scan, grid: Grid::new([SIDE; 3], [0.5; 3])? };
    let b = workload.projections()?;
    println!("{}", workload.device.description());
    let algorithms: [(&str, Algorithm, &[u64]); 3] = [
        ("FDK", |own| Fbp::default().reconstruct(own.projector(), own.line_integrals()), &[]),
        ("20 SIRT iterations", |own| Sart::sirt(20).solve(own), &[2, 4]),
        ("2 OS-SART iterations", |own| Sart::new(2).subset_size(16).solve(own), &[]),
    ];
    for (name, algorithm, divisors) in algorithms {
        let [plain, gradient] = workload.graphs(algorithm);
        let (solved, resident) =
            (workload.run(&plain, &b, None)?, workload.run(&gradient, &b, None)?);
        let report = |what: &str, run: &Run| {
            let (times, peak) = (run.milliseconds / solved.milliseconds, run.peak_bytes >> 20);
            println!("{name}{what}: {:.1} ms, {times:.2} times, {peak} MiB", run.milliseconds);
        };
        // Each of them scales with its data, so the norm's slope along those is the norm itself.
        let norm = dot(&solved.result, &solved.result).sqrt();
        assert!(
            (dot(&resident.result, &b) / norm - 1.0).abs() < 1e-4,
            "a wrong gradient of {name}"
        );
        report("", &solved);
        report(", gradient", &resident);
        println!("{}", resident.profile);
        for divisor in divisors {
            let run = workload.run(&gradient, &b, Some(resident.peak_bytes / divisor))?;
            let off = &run.result - &resident.result;
            let error = (dot(&off, &off) / dot(&resident.result, &resident.result)).sqrt();
            assert!(error < 1e-3, "in less memory the gradient of {name} is {error:.0e} off");
            report(&format!(", gradient in 1/{divisor} of that, {error:.0e} off"), &run);
        }
    }
    Ok(())
}
