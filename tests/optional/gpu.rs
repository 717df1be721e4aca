//! What only a GPU can show.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicU64, Ordering};

use rayon::prelude::*;
use sinograph::algorithms::{Fbp, Problem, Sart};
use sinograph::ndarray::{Array3, ArrayView3, ArrayViewMut3};
use sinograph::{
    Angle, Bindings, Detector, Device, DeviceKind, Graph, Grid, Model, Options, Region, Scan,
    Shape, Sink, Source, compile,
};

use crate::support::geometries::*;
use crate::support::phantom::ball;
use crate::support::{
    add_fbp, assert_close, budgets, command, device, finish, half_turn_folder, noise, run_on,
};

pub fn is_available() -> bool {
    device().kind() == DeviceKind::Cuda
}

fn compare(name: &str, scan: &Scan, grid: &Grid) {
    let g = Graph::new();
    let a = g.projector(scan, grid);
    let (x, y, b) = (g.input("x", a.domain()), g.input("y", a.range()), g.input("b", a.range()));
    g.output("forward", a.forward(x));
    g.output("adjoint", a.adjoint(y));
    g.output("back", a.back(y));
    g.output("splat", g.transpose(a.range(), |y| a.weighted_back(y), x));
    g.output("sart", Sart::new(2).solve(&Problem::new(&a, b)).unwrap());
    g.output("os-sart", Sart::new(2).subset_size(3).solve(&Problem::new(&a, b)).unwrap());
    add_fbp(name, &a, b);
    let radius = 0.4 * grid.shape()[2] as f64 * grid.voxel_mm()[2];
    let inputs = [
        ("x", &noise(grid.shape(), 1)),
        ("y", &noise(scan.shape(), 2)),
        ("b", &ball(scan, radius, 0.1)),
    ];
    let [found, again, truth] = [device(), device(), Device::cpu()]
        .map(|device| run_on(&device, &g, &Options::default(), &inputs));
    assert!(found == again, "{name}: a second run gave other bits");
    for (output, truth) in truth {
        assert_close(&found[&output], &truth, 1e-4, &format!("{name}: {output}"));
    }
}

pub fn cpu_and_gpu_agree_on_every_geometry() {
    all().iter().for_each(|(name, scan, grid)| compare(name, scan, grid));
}

pub fn cpu_and_gpu_agree_on_large_scans() {
    let angles =
        || (0..7).map(|view| Angle::degrees(45.0 * f64::from(view * view) + f64::from(view / 3)));
    let scan = |detector| Scan::cone(detector, 1000.0, 1536.0, angles()).unwrap();
    let centered = scan(Detector::new(512, 512, [0.8; 2]));
    compare("cone-512", &centered, &cubes([512; 3], 0.5));
    compare(
        "awkward",
        &scan(Detector::new(401, 555, [0.8; 2]).center_column(250.3)),
        &cubes([333, 470, 500], 0.5),
    );
    let close = (0..20).map(|view| Angle::degrees(36.0 + 0.7 * f64::from(view)));
    let close = Scan::cone(Detector::new(512, 512, [0.8; 2]), 1000.0, 1536.0, close).unwrap();
    compare("close views", &close, &cubes([512; 3], 0.5));
    compare("rolled", &rolled(&centered, 1.0), &cubes([200; 3], 1.0));
    compare(
        "par-1024",
        &Scan::parallel(Detector::new(128, 1024, [1.0; 2]), angles()).unwrap(),
        &cubes([128, 1024, 1024], 1.0),
    );
}

/// Several chunks of slices with the last one ragged, lines of several stages, and long slides.
pub fn cpu_and_gpu_agree_on_large_scans_by_the_other_models() {
    let leaning = rolled(&pitched(&cone([12, 300, 411]), 1.0), 1.0);
    let cases = [
        (parallel([333, 75, 701]), cubes([75, 650, 555], 1.0), Model::Fourier),
        (parallel([90, 3, 2560]), cubes([3, 2560, 2048], 1.0), Model::Fourier),
        (leaning, cubes([256, 290, 280], 1.0), Model::Resampled),
    ];
    for (scan, grid, model) in cases {
        let g = Graph::new();
        let a = g.projector(&scan, &grid).with_model(model).unwrap();
        let (x, y) = (g.input("x", a.domain()), g.input("y", a.range()));
        g.output("forward", a.forward(x));
        g.output("adjoint", a.adjoint(y));
        add_fbp("", &a, y);
        let inputs = [("x", &noise(grid.shape(), 1)), ("y", &noise(scan.shape(), 2))];
        let [found, again, truth] = [device(), device(), Device::cpu()]
            .map(|device| run_on(&device, &g, &Options::default(), &inputs));
        assert!(found == again, "{model:?}: a second run gave other bits");
        for (output, truth) in truth {
            assert_close(&found[&output], &truth, 1e-4, &format!("{model:?}: {output}"));
        }
    }
}

/// The patch kernels rely on bounds that small scans never come near.
pub fn cpu_and_gpu_agree_on_random_scans_of_many_tiles() {
    let _open = device();
    (0..160).into_par_iter().for_each(|seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut between = |low: f64, high: f64| low * (high / low).powf(random.f64());
        let [rows, columns, nz, ny, nx] = [0; 5].map(|_| between(20.0, 160.0) as usize);
        let size = if seed % 2 == 0 { 1.0 } else { between(0.3, 4.0) };
        let grid = Grid::new([nz, ny, nx], [0; 3].map(|_| size * between(0.85, 1.2))).unwrap();
        let grid = grid.centered_at([0; 3].map(|_| between(1.0, 20.0) - 8.0)).unwrap();
        let (distance, step, first) = (
            size * between(1.2, 12.0) * nx.max(ny) as f64 + 30.0,
            between(0.1, 8.0),
            between(1.0, 360.0),
        );
        let detector = Detector::new(rows, columns, [2.0; 2])
            .center_row(rows as f64 * between(0.2, 0.9))
            .center_column(columns as f64 * between(0.2, 0.9));
        let angles = (0..between(4.0, 40.0) as u32)
            .map(|view| Angle::degrees(first + step * f64::from(view)));
        let circle = match seed % 7 {
            0 => Scan::parallel(detector, angles),
            _ => Scan::cone(detector, distance, 2.0 * distance, angles),
        }
        .unwrap();
        // The later seeds have curved detectors, or several turns, or both.
        let is_late = seed >= 64 && seed % 7 != 0;
        let winds = seed >= 64 && seed % 3 != 0;
        let circle = match winds {
            true => winding(detector, distance, between(0.4, 1.3), between(2.0, 7.0), 13),
            false => circle,
        };
        let is_curved = is_late && seed % 3 != 1 && (columns as f64) < 2.0 * distance;
        let circle = if is_curved { curved(&circle) } else { circle };
        let scan = match seed % 5 {
            0 | 3 if winds => circle,
            0 => helix(&circle, between(5.0, 200.0)),
            1 if winds => rolled(&circle, between(0.1, 3.0)),
            1 => rolled(&circle, between(0.1, 60.0)),
            2 => rolled(&circle, 180.0),
            3 if nz < nx => laminography(&circle, between(10.0, 60.0)),
            _ => circle,
        };

        let g = Graph::new();
        let a = g.projector(&scan, &grid);
        let (x, y) = (g.input("x", a.domain()), g.input("y", a.range()));
        g.output("forward", a.forward(x));
        g.output("adjoint", a.adjoint(y));
        g.output("back", a.back(y) + a.column_sums());
        g.output("weighted", a.weighted_back(y));
        g.output("splat", g.transpose(a.range(), |y| a.weighted_back(y), x));
        if winds {
            g.output("helical", a.helical_back(y, Some(y)).unwrap());
        }
        let inputs = [("x", &noise(grid.shape(), 1)), ("y", &noise(scan.shape(), 2))];
        let [found, truth] = [device(), Device::cpu()]
            .map(|device| run_on(&device, &g, &Options::default(), &inputs));
        for (output, truth) in truth {
            assert_close(&found[&output], &truth, 1e-4, &format!("seed {seed}: {output}"));
        }
    });
}

/// Zeros with a one at the end, or the count and the last of the non-zeros that it was given.
struct Marker {
    shape: Shape,
    seen: (usize, [usize; 3]),
}

impl Source for Marker {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn read(&self, region: Region, mut into: ArrayViewMut3<'_, f32>) -> sinograph::Result<()> {
        into.fill(0.0);
        if region.range(0).end == self.shape[0] {
            *into.last_mut().unwrap() = 1.0;
        }
        Ok(())
    }
}

impl Sink for Marker {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn write(&mut self, region: Region, from: ArrayView3<'_, f32>) -> sinograph::Result<()> {
        if from.fold(false, |any, &value| any | (value != 0.0)) {
            for ((z, y, x), _) in from.indexed_iter().filter(|(_, value)| **value != 0.0) {
                self.seen = (self.seen.0 + 1, [region.origin[0] + z, y, x]);
            }
        }
        Ok(())
    }
}

/// It needs 34 GiB of GPU memory.
pub fn a_marker_past_two_and_four_billion_elements_lands_on_its_pixel() {
    // More rows than slices take the upright kernels, and as many the slicewise ones. Four
    // views take the patch kernels.
    for (size, spare_rows, views) in [(1291, 2, 4), (1626, 2, 1), (1626, 0, 1)] {
        let scan = Scan::parallel(
            Detector::new(size + spare_rows, size, [1.0; 2]),
            vec![Angle::degrees(0.0); views],
        )
        .unwrap();
        let g = Graph::new();
        let a = g.projector(&scan, &cubes([size; 3], 1.0));
        let image = a.forward(g.input("volume", a.domain()));
        g.output("image", image);
        g.output("line", a.back(image) + a.adjoint(image));

        let marker = || Marker { shape: [size; 3], seen: (0, [0; 3]) };
        let (volume, mut line, mut image) = (marker(), marker(), Array3::zeros(scan.shape()));
        let mut loaded = device()
            .load(&compile(&g, &device().target().unwrap(), &Options::default()).unwrap())
            .unwrap();
        loaded
            .run_with(
                Bindings::new()
                    .input("volume", &volume)
                    .output("image", &mut image)
                    .output("line", &mut line),
            )
            .unwrap();
        let pixel = image[[0, size - 1 + spare_rows / 2, size - 1]];
        assert!(
            (pixel - 1.0).abs() < 1e-6 && image.sum() == views as f32 * pixel,
            "{size}: {pixel} of {}",
            image.sum()
        );
        assert_eq!(line.seen, (size, [size - 1; 3]));
    }
}

pub fn a_device_out_of_range_is_explained() {
    let count = Device::cuda_count().unwrap();
    let message = Device::cuda(count).unwrap_err().to_string();
    assert!(
        message.contains(&format!("{count} CUDA device"))
            && message.contains("CUDA_VISIBLE_DEVICES"),
        "{message}"
    );
}

pub fn kernels_are_cached_on_disk() {
    let folder = tempfile::tempdir().unwrap();
    let cache = folder.path().join("cache");
    let entries = || {
        finish(command(folder.path(), "demo").env("SINOGRAPH_CACHE_DIR", &cache)).succeeds();
        let written = cache
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().metadata().unwrap().modified().unwrap());
        written.collect::<std::collections::BTreeSet<_>>()
    };
    let first = entries();
    assert!(!first.is_empty());
    assert_eq!(entries(), first);
}

pub fn slopes_are_measured_once_and_kept() {
    let folder = half_turn_folder(&Array3::ones([360, 320, 320]));
    let run = |arguments: &str| {
        let mut command =
            command(folder.path(), &format!("{arguments} . --algorithm sirt --iterations 2"));
        finish(command.env("SINOGRAPH_CACHE_DIR", folder.path().join("cache"))).succeeds().out
    };
    let plan = "plan --device auto --memory-budget 256MiB";
    assert!(run(plan).contains("ms/GiB, assumed"));
    run("reconstruct -o x.npy --memory-budget 256MiB");
    assert!(run(plan).contains("ms/GiB, measured"));
}

pub fn a_kernel_cache_that_cannot_be_written_gets_a_warning() {
    let folder = half_turn_folder(&noise([6, 2, 8], 1));
    let mut call = command(folder.path(), "reconstruct . -o a.npy");
    let err = finish(call.env("SINOGRAPH_CACHE_DIR", "b.npy/cache")).succeeds().err;
    assert_eq!(err.matches("warning: cannot cache kernels in b.npy/cache").count(), 1, "{err}");
}

/// By the driver's own count, which holds all that this process takes.
pub fn a_run_takes_no_more_memory_than_its_budget() {
    /// For the kernels' code, and for the driver's rounding of each allocation to 2 MiB.
    const BESIDE_THE_ARRAYS: u64 = 16 << 20;
    let (device, scan) = (device(), cone([384; 3]));
    let free = || device.memory().unwrap().0;
    let g = Graph::new();
    let a = g.projector(&scan, &cubes([384; 3], 1.0));
    let b = g.input("b", a.range());
    let problem = Problem::new(&a, b).start(Fbp::default().reconstruct(&a, b).unwrap());
    g.output("x", Sart::sirt(2).solve(&problem).unwrap());

    let (b, mut x) = (Array3::ones(a.range()), Array3::zeros(a.domain()));
    let mut taken = |budget: u64, streams| {
        let options = Options::default().streams(streams);
        let plan = compile(&g, &budgets::target(&[budget]), &options).unwrap();
        let (before, least) = (free(), AtomicU64::new(u64::MAX));
        let look = |_| {
            least.fetch_min(free(), Ordering::Relaxed);
            ControlFlow::Continue(())
        };
        let bindings = Bindings::new().input("b", &b).output("x", &mut x).progress(&look);
        device.load(&plan).unwrap().run_with(bindings).unwrap();
        before - least.into_inner()
    };
    // The first run also pays for the driver's own state.
    taken(200 << 20, 3);
    for (budget, streams) in [(200 << 20, 1), (200 << 20, 3), (600 << 20, 3)] {
        let taken = taken(budget, streams);
        assert!((budget / 2..budget + BESIDE_THE_ARRAYS).contains(&taken), "{taken} of {budget}");
    }
}
