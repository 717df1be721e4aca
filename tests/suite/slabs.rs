//! Plans that take each slab through the whole graph give what the graph means.

use std::cell::RefCell;
use std::fs;
use std::io::Write;
use std::ops::ControlFlow;
use std::time::Duration;

use rayon::prelude::*;
use rust_hdf5::H5File;
use sinograph::algorithms::{Fbp, Metric, Problem, Sart, correct, mend, remove_rings};
use sinograph::io::ScanFile;
use sinograph::ndarray::{Array3, Axis, s};
use sinograph::{
    Bindings, Boundary, Detector, DeviceKind, Error, Graph, Grid, Job, Options, Plan, Projector,
    Recipe, Report, Scan, Target, Tensor, compile,
};

use crate::command_line::parse;
use crate::solvers::each_solver;
use crate::support::budgets::{between, devices, run_within};
use crate::support::geometries::{altered, cone, cubes, parallel, rolled, turn};
use crate::support::phantom::Blobs;
use crate::support::{
    assert_close, device, evaluate, graph_of, half_turn_folder, noise, run, save, save_counts,
};

fn unsaved() -> Options {
    Options::default().checkpoints(false)
}

fn is_in_slabs(plan: &Plan) -> bool {
    parse(&plan.to_json())["residency"]["slabs"].is_object()
}

/// A random step on a volume, whose slices are axis 0, or on projections, whose rows are axis 1.
fn local<'g>(x: Tensor<'g>, y: Tensor<'g>, axis: usize, random: &mut fastrand::Rng) -> Tensor<'g> {
    let (g, extent) = (x.graph(), x.shape()[axis]);
    let boundary = [Boundary::Zero, Boundary::Clamp][random.usize(..2)];
    match random.usize(..8) {
        0 => 0.5 * (x.shift(axis, random.isize(-3..=3), boundary) - y),
        1 => x * (0.3 * g.indices(axis, extent)).sin(),
        2 => 0.5 * (x - y.sum_along(1 - axis) / y.shape()[1 - axis] as f32),
        3 => x.convolve_rows(|lag| 0.3 / (1 + lag * lag) as f32),
        4 => {
            let first = random.usize(..5);
            (0.5 * x.pad(axis, [3, 1], boundary)).crop(axis, first..first + extent).max(y)
        }
        5 => x.pad(axis, [0, extent], Boundary::Clamp).every(axis, 0..extent + 1, 2).sin().pad(
            axis,
            [0, extent - (extent + 1).div_ceil(2)],
            boundary,
        ),
        6 => x * g.table(noise(x.shape(), 7).view()),
        _ => x.shift(2, 2, Boundary::Wrap).shift(1 - axis, -1, Boundary::Wrap).min(y),
    }
}

fn random_graph(a: &Projector<'_>, random: &mut fastrand::Rng) {
    let (g, views) = (a.graph(), a.range()[0] as f32);
    let (mut volumes, mut rays) = (vec![g.input("x", a.domain())], vec![g.input("b", a.range())]);
    for number in 0..random.usize(2..8) {
        let [x, y] =
            [(); 2].map(|()| volumes[volumes.len() - 1 - random.usize(..volumes.len()) / 2]);
        let [b, c] = [(); 2].map(|()| rays[rays.len() - 1 - random.usize(..rays.len()) / 2]);
        match random.usize(..10) {
            0 | 1 => volumes.push(local(x, y, 0, random)),
            2 | 3 => rays.push(local(b, c, 1, random)),
            4 => rays.push(0.1 * a.forward(x) - 0.5 * b),
            5 => volumes.push(0.5 * (x + a.adjoint(b) / views)),
            6 => g.output(
                &number.to_string(),
                b.maximum() + (x * x).sum().sqrt() / b.norm().max(1.0),
            ),
            7 => g.output(&number.to_string(), x.sum_along(1)),
            8 => volumes.push(x / b.abs().maximum().max(1.0)),
            _ => volumes.push(g.iterate("", 2, x, |_, x| {
                a.subsets_of(4).fold(x, |s, x| {
                    let misfit =
                        s.select(b) - 0.1 * s.forward(x * g.indices(0, a.domain()[0]).sin());
                    0.5 * (y + s.back(misfit) / s.column_sums().max(1.0))
                })
            })),
        }
    }
    g.output("volume", volumes[volumes.len() - 1] + a.back(rays[rays.len() - 1]) / views);
}

#[test]
fn random_graphs_in_slabs_give_the_references_result() {
    let far = Scan::cone(Detector::new(30, 9, [2.0; 2]), 300.0, 600.0, turn(7)).unwrap();
    let flipped =
        altered(&far, |_, [source, detector, column, row]| [source, detector, column, -row]);
    let scans = [
        parallel([7, 29, 9]),
        parallel([29, 29, 6]),
        parallel([7, 34, 9]),
        rolled(&far, 2.0),
        flipped,
    ];
    let (_open, cases) = (device(), if device().kind() == DeviceKind::Cuda { 100 } else { 300 });
    let in_slabs = (0..cases).into_par_iter().filter(|&seed| {
        let (mut random, g) = (fastrand::Rng::with_seed(seed), Graph::new());
        let scan = &scans[random.usize(..scans.len())];
        let a = g.projector(scan, &cubes([29, if scan.shape()[0] == 29 { 29 } else { 5 }, 6], 1.0));
        random_graph(&a, &mut random);
        let inputs = [("x", &noise(a.domain(), 1)), ("b", &noise(a.range(), 2))];
        let disabled = Options::OPTIONAL_PASSES.get(random.usize(..24));
        let options = disabled.iter().fold(unsaved(), |options, name| options.disable_pass(name));
        let options = options.streams(random.usize(1..=3));
        let shares = Vec::from_iter((0..random.usize(1..=3)).map(|_| 0.4 + 0.55 * random.f64()));
        let (target, truth) = (between(&g, &shares, &options), evaluate(&g, &inputs));
        let (found, plan) = run_within(&g, &target, &options, &inputs, &truth);
        for (name, truth) in &truth {
            let scale = truth.fold(1.0, |most, number| number.abs().max(most));
            let is_close = (&found[name] - truth).iter().all(|error| error.abs() < 2e-5 * scale);
            assert!(is_close, "{name} of\n{g}\n{plan}");
        }
        is_in_slabs(&plan)
    });
    assert!(in_slabs.count() as u64 > cases / 2);
}

fn small() -> (Scan, Grid, Array3<f32>) {
    let scan = parallel([23, 21, 18]);
    let data = Blobs::new(0.3).projections(&scan) + 0.002 * noise(scan.shape(), 1).abs();
    (scan, cubes([21, 16, 17], 1.0), data)
}

#[test]
fn each_solver_goes_slab_by_slab_or_says_why_not() {
    let ((scan, grid, data), _open, mut in_slabs) = (small(), device(), Vec::new());
    each_solver(3, |name, solver| {
        let g = graph_of(&scan, &grid, scan.shape(), &|a, b| solver(&Problem::new(a, b)).unwrap());
        let (inputs, target) = ([("in", &data)], between(&g, &[0.4, 0.5], &unsaved()));
        let whole = run(&g, &inputs);
        let (found, plan) = run_within(&g, &target, &unsaved(), &inputs, &whole);
        assert_close(&found["out"], &whole["out"], 1e-4, name);
        assert_eq!(plan.summary().contains("not slab by slab, because"), !is_in_slabs(&plan));
        in_slabs.extend(is_in_slabs(&plan).then(|| name.to_owned()));
    });
    assert_eq!(in_slabs, ["sirt", "os_sart", "mlem", "osem"]);
}

#[test]
fn metrics_a_tolerance_and_checkpoints_tie_the_slabs() {
    let (scan, grid, _) = small();
    let summary = |options: Options, with: &dyn for<'g> Fn(Problem<'g>) -> Problem<'g>| {
        let g = graph_of(&scan, &grid, scan.shape(), &|a, b| {
            Sart::sirt(3).solve(&with(Problem::new(a, b))).unwrap()
        });
        compile(&g, &between(&g, &[0.4], &options), &options).unwrap().summary()
    };
    for (summary, words) in [
        (summary(unsaved(), &|problem| problem), "; slab by slab, "),
        (
            summary(unsaved(), &|problem| problem.metrics([Metric::Residual, Metric::Ssim])),
            "because each iteration reports",
        ),
        (summary(unsaved(), &|problem| problem.tolerance(0.1)), "because the test for stopping"),
        (summary(Options::default(), &|problem| problem), "because a checkpoint holds"),
    ] {
        assert!(summary.contains(words), "{summary}");
    }
}

#[test]
fn a_solver_in_slabs_tells_of_each_iteration_once_and_fails_on_nan_in_any_slab() {
    let (scan, grid, mut data) = small();
    let g = graph_of(&scan, &grid, scan.shape(), &|a, b| {
        Sart::sirt(4).solve(&Problem::new(a, b)).unwrap()
    });
    let plan = compile(&g, &between(&g, &[0.3, 0.3], &unsaved()), &unsaved()).unwrap();
    assert!(is_in_slabs(&plan));
    let (mut loaded, told) = (devices(2).load(&plan).unwrap(), RefCell::new(Vec::new()));
    let mut solve = |data: &Array3<f32>, saves: bool| {
        let mut volume = Array3::zeros(grid.shape());
        let tell = |report: &Report| {
            told.borrow_mut().push(report.iteration);
            ControlFlow::Continue(())
        };
        let bindings = Bindings::new().input("in", data).output("out", &mut volume).reports(&tell);
        loaded.run_with(if saves {
            bindings.checkpoints(Duration::ZERO, &|_| Ok(()))
        } else {
            bindings
        })
    };
    solve(&data, false).unwrap();
    assert_eq!(told.take(), [1, 2, 3, 4]);
    assert!(solve(&data, true).unwrap_err().to_string().contains("Options::checkpoints(true)"));
    for row in [0, 5, 10, 15, 20] {
        let old = std::mem::replace(&mut data[[3, row, 9]], f32::NAN);
        assert!(matches!(solve(&data, false), Err(Error::NotFinite { iteration: 1, .. })), "{row}");
        data[[3, row, 9]] = old;
    }
}

/// Counts with dead pixels, in a plain `.npy` of floats, the same of `u16`, and compressed HDF5.
#[test]
fn a_job_in_slabs_gives_the_whole_volume_and_count_from_any_file() {
    let integrals = Blobs::new(0.4).projections(&parallel([30, 46, 27]));
    let mut counts = (5000.0 * (-&integrals).exp() + 20.0 * noise([30, 46, 27], 1)).round();
    counts.index_axis_mut(Axis(2), 13).slice_mut(s![..;7, ..;5]).fill(0.0);
    let folder = half_turn_folder(&counts);
    let path = folder.path();
    save_counts(path.join("counts.npy"), &counts);
    save(path.join("floats.npy"), &counts);
    let file = H5File::create(path.join("counts.h5")).unwrap();
    let dataset =
        file.new_dataset::<u16>().shape([30, 46, 27]).chunk(&[2, 46, 27]).deflate(1).create("data");
    dataset.unwrap().write_raw(&Vec::from_iter(counts.iter().map(|&count| count as u16))).unwrap();
    file.close().unwrap();

    let text = fs::read_to_string(path.join("scan.toml")).unwrap();
    let job = |name: &str, options: &str| {
        fs::write(path.join("scan.toml"), text.replace("b.npy", name)).unwrap();
        let options = format!("white_level=5000 device={} {options}", device().kind());
        let mut options = options.split_whitespace().map(|option| option.split_once('=').unwrap());
        let recipe =
            options.try_fold(Recipe::new(), |recipe, (name, text)| recipe.with(name, text));
        Job::open(path, &recipe.unwrap()).unwrap().volume().unwrap()
    };
    for options in
        ["mend=0.2 rings=3", "bin=2 mend=0.2 slices=3:20", "algorithm=os-sart start=fbp rings=3"]
    {
        let (whole, expected) = job("floats.npy", options);
        for name in ["floats.npy", "counts.npy", "counts.h5"] {
            let budget = expected.plan.peak_device_bytes() * 6 / 10;
            let (found, summary) = job(name, &format!("{options} memory_budget={budget}"));
            let plan = summary.plan.to_string();
            assert!(is_in_slabs(&summary.plan), "{plan}");
            assert_eq!(plan.contains("of u16"), name != "floats.npy");
            // Each chunk has all rows, so the images are decoded once, ahead of the slabs.
            assert_eq!(
                plan.find("\"projections\"") < plan.find(" slabs\n"),
                name == "counts.h5",
                "{plan}"
            );
            assert_close(&found, &whole, 1e-5, &format!("{name} with {options}"));
            assert_eq!(
                (summary.mended_pixels, &summary.warnings),
                (expected.mended_pixels, &expected.warnings)
            );
        }
        assert!(expected.mended_pixels >= 50 || options.contains("bin"));
    }
}

fn cleaned_fbp(scan: &Scan) -> Graph {
    graph_of(scan, &scan.default_grid().unwrap(), scan.shape(), &|a, counts| {
        let corrected = correct(counts, a.graph().scalar(1000.0), a.graph().scalar(0.0));
        a.graph().output("mended", corrected.mended);
        let mended = mend(corrected.line_integrals, Some(corrected.dead), 0.2).unwrap();
        Fbp::default().reconstruct(a, remove_rings(mended, 8).unwrap()).unwrap()
    })
}

#[test]
fn a_huge_parallel_scan_takes_a_few_slices_of_memory_and_moves_once() {
    for (shape, budget) in [([6000, 4096, 4096], 4 << 30), ([6000, 4000, 6000], 2 << 30)] {
        let target = Target::new(DeviceKind::Cuda, budget).with_host_budget(16 << 30);
        let plan = compile(&cleaned_fbp(&parallel(shape)), &target, &Options::default()).unwrap();
        let moved = parse(&plan.to_json())["residency"]["moved_bytes"]["host"].as_u64().unwrap();
        let once = 4 * (shape[1] * shape[2] * (shape[0] + shape[2])) as u64;
        assert!(plan.scratch_bytes() == 0 && plan.warnings().is_empty());
        assert!((once..once + (4 << 20)).contains(&moved), "{}", plan.summary());
    }
}

#[test]
fn a_cone_keeps_only_the_rows_of_its_slab() {
    let g =
        graph_of(&cone([900, 1000, 1000]), &cubes([1000; 3], 1.0), [900, 1000, 1000], &|a, b| {
            Fbp::default().reconstruct(a, b).unwrap()
        });
    let plan = compile(&g, &Target::new(DeviceKind::Cuda, 4 << 30), &Options::default()).unwrap();
    crate::snapshot("fdk_in_slabs", plan);
}

#[test]
fn a_cones_slabs_that_fill_the_budget_still_get_their_streams() {
    let scan = Scan::cone(Detector::new(64, 32, [2.0; 2]), 300.0, 600.0, turn(32)).unwrap();
    let grid = cubes([64, 32, 32], 1.0);
    let g = graph_of(&scan, &grid, scan.shape(), &|a, b| Fbp::default().reconstruct(a, b).unwrap());
    let (inputs, target) = ([("in", &noise(scan.shape(), 1))], between(&g, &[0.5], &unsaved()));
    let (serial, plan) = run_within(&g, &target, &unsaved(), &inputs, &run(&g, &inputs));
    let full = target.with_budgets([plan.peak_device_bytes()]);
    let (found, plan) = run_within(&g, &full, &unsaved().streams(3), &inputs, &serial);
    assert!(is_in_slabs(&plan) && plan.streams() == 3 && found == serial, "{plan}");
}

#[test]
fn large_files_that_fit_go_slab_by_slab_and_arrays_do_not() {
    let (folder, shape) = (tempfile::tempdir().unwrap(), [512, 512, 1024]);
    // A sparse file, since planning reads only its header.
    let mut images = fs::File::create(folder.path().join("b.npy")).unwrap();
    let header = "{'descr': '<u2', 'fortran_order': False, 'shape': (512, 512, 1024)}";
    images.write_all(b"\x93NUMPY\x01\x00\x76\x00").unwrap();
    writeln!(images, "{header:117}").unwrap();
    images.set_len(128 + 2 * 512 * 512 * 1024).unwrap();
    let text = "projections = 'b.npy'\nwhite_level = 1000\n[geometry]\nbeam = 'parallel'\n\
                angles_deg = { start = 0, step = 0.3515625 }";
    fs::write(folder.path().join("scan.toml"), text).unwrap();

    let (file, g) = (ScanFile::open(folder.path()).unwrap(), Graph::new());
    let a = g.projector(file.scan(), &file.scan().default_grid().unwrap());
    g.output("out", Fbp::default().reconstruct(&a, file.line_integrals(&g).unwrap().0).unwrap());
    let target = Target::new(DeviceKind::Cuda, u64::MAX);
    let plan = |g: &Graph, options: Options| compile(g, &target, &options).unwrap();
    let slabs = plan(&g, Options::default());
    let whole = plan(&g, Options::default().disable_pass("slab"));
    assert!(is_in_slabs(&slabs) && !whole.is_tiled());
    assert!(slabs.estimated_time() < whole.estimated_time());
    assert_eq!(plan(&g, Options::default().streams(3)).streams(), 3);
    assert!(!plan(&cleaned_fbp(&parallel(shape)), Options::default()).is_tiled());
}

#[test]
fn a_hopeless_plan_warns_and_says_what_to_change() {
    let warnings = |scan: Scan, size: usize| {
        let g = graph_of(&scan, &cubes([2048; 3], 1.0), scan.shape(), &|a, b| {
            Sart::new(5).subset_size(size).solve(&Problem::new(a, b)).unwrap()
        });
        let target = Target::new(DeviceKind::Cuda, 24 << 30);
        compile(&g, &target, &Options::default()).unwrap().warnings().join("\n")
    };
    let sart = warnings(cone([2048; 3]), 1);
    assert!(
        sart.contains("hours") && sart.contains("TiB") && sart.contains("larger subsets"),
        "{sart}"
    );
    assert!(warnings(parallel([2048; 3]), 1).contains("drop the checkpoints"));
    assert_eq!(warnings(cone([2048; 3]), 2048), "");
}
