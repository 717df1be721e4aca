//! Tikhonov's method and the truncated SVD, against the projector's matrix in `f64`.

use std::fs;

use fastrand::Rng;
use sinograph::algorithms::{Krylov, Problem, Tikhonov, Tsvd};
use sinograph::ndarray::{Array1, Array3, Axis, s};
use sinograph::{Angle, Detector, Graph, Grid, Options, Scan, Shape};

use crate::command_line::parse;
use crate::support::budgets::{between, run_within};
use crate::support::dense::{Vector, flat, least_squares, matrix, norm, shaped};
use crate::support::geometries::{cone, cubes, half_turn, parallel};
use crate::support::matrices::{Dense, found, output};
use crate::support::phantom::on_grid;
use crate::support::{
    Outputs, apply, assert_close, dot, error, evaluate, half_turn_folder, read, run, sinograph,
};

/// The streams of neighbouring seeds are correlated, so all draws of a test come from one.
fn gaussian(shape: Shape, random: &mut Rng) -> Array3<f32> {
    Array3::from_shape_simple_fn(shape, || {
        (-2.0 * (1.0 - random.f32()).ln()).sqrt() * (std::f32::consts::TAU * random.f32()).cos()
    })
}

/// A disc that differs from slice to slice, and its projections with noise of this share of their
/// peak.
fn measured(scan: &Scan, grid: &Grid, share: f32) -> [Array3<f32>; 2] {
    let ([height, _, voxel], [_, ny, nx]) = (grid.voxel_mm(), grid.shape());
    let radius = 0.4 * voxel * ny.min(nx) as f64;
    let truth = on_grid(grid, |at| {
        let ripple = (3.0 * at.x / radius + at.z / height).sin();
        f64::from(at.truncate().length() < radius) * (1.0 + 0.3 * ripple) / radius
    });
    let b = apply(scan, grid, &truth, &|a, x| a.forward(x));
    [&b + 2.0 * share * gaussian(scan.shape(), &mut Rng::with_seed(5)), truth]
}

fn tikhonov_graph(scan: &Scan, grid: &Grid, l: Option<f32>, noise: Option<f32>) -> Graph {
    let g = Graph::new();
    let (a, method) = (
        g.projector(scan, grid),
        l.into_iter().fold(Tikhonov::default(), Tikhonov::regularization),
    );
    let solution = method.solve(&a, g.input("b", a.range())).unwrap();
    let [deviations, noise] = solution.uncertainty(noise).unwrap();
    for (name, tensor) in [
        ("x", solution.volume),
        ("l", solution.regularization),
        ("deviations", deviations),
        ("noise", noise),
    ] {
        g.output(name, tensor);
    }
    g
}

fn tikhonov(scan: &Scan, grid: &Grid, b: &Array3<f32>, l: Option<f32>) -> Outputs {
    run(&tikhonov_graph(scan, grid, l, None), &[("b", b)])
}

fn tsvd(scan: &Scan, grid: &Grid, b: &Array3<f32>, l: Option<f32>) -> Outputs {
    let g = Graph::new();
    let (a, method) =
        (g.projector(scan, grid), l.into_iter().fold(Tsvd::default(), Tsvd::regularization));
    let solution = method.solve(&a, g.input("b", a.range())).unwrap();
    for (name, tensor) in
        [("x", solution.volume), ("l", solution.regularization), ("rank", solution.rank)]
    {
        g.output(name, tensor);
    }
    run(&g, &[("b", b)])
}

/// Scans with more rays than voxels and with fewer, and a regularization for each.
fn cases() -> Vec<(&'static str, Scan, Grid, f32)> {
    let wedge = Scan::parallel(
        Detector::new(3, 37, [1.0; 2]).center_column(16.3),
        Angle::degrees(100.0).split(15),
    );
    let tiny = Scan::parallel(Detector::new(2, 30, [1e-4; 2]), half_turn(30));
    vec![
        ("parallel", parallel([48, 5, 45]), cubes([5, 33, 35], 1.0), 2.0),
        ("wedge", wedge.unwrap(), Grid::new([3, 29, 31], [1.0, 0.9, 1.1]).unwrap(), 0.05),
        ("fan", cone([50, 1, 41]), cubes([1, 26, 27], 1.0), 1.0),
        ("a tenth of a micron", tiny.unwrap(), cubes([2, 21, 21], 1e-4), 1e-8),
    ]
}

#[test]
fn tikhonov_meets_its_normal_equations_and_converged_cgls() {
    for (name, scan, grid, l) in cases() {
        let [b, _] = measured(&scan, &grid, 0.01);
        let x = &tikhonov(&scan, &grid, &b, Some(l))["x"];

        let g = Graph::new();
        let (a, rays, own) =
            (g.projector(&scan, &grid), g.input("b", scan.shape()), g.input("x", grid.shape()));
        g.output("left", a.adjoint(a.forward(own)) + l * own);
        g.output("right", a.adjoint(rays));
        let sides = evaluate(&g, &[("b", &b), ("x", x)]);
        assert_close(&sides["left"], &sides["right"], 1e-5, name);

        let cgls = Krylov::cgls(1500).regularization(l);
        let converged = apply(&scan, &grid, &b, &|a, b| cgls.solve(&Problem::new(a, b)).unwrap());
        println!(
            "{name}: {:.1e}, {:.1e}",
            error(&sides["left"], &sides["right"]),
            error(x, &converged)
        );
        assert_close(x, &converged, 1e-4, name);
    }
}

#[test]
fn tikhonov_finds_the_minimiser_down_to_a_small_regularization() {
    for views in [7, 30] {
        let (scan, grid) = (parallel([views, 1, 19]), cubes([1, 13, 14], 1.0));
        let ([b, _], a) = (measured(&scan, &grid, 0.001), matrix(&scan, &grid));
        for l in [10.0, 1e-2, 1e-4] {
            let exact = least_squares(&a, &flat(&b), &Vector::ones(a.nrows()), f64::from(l));
            let x = &tikhonov(&scan, &grid, &b, Some(l))["x"];
            assert_close(x, &shaped(&exact, grid.shape()), 1e-4, &format!("{views} views, {l}"));
        }
    }
}

/// Every slice is a draw of the model: a Gaussian object, and Gaussian noise on its projections.
#[test]
fn the_deviations_are_those_of_a_simulation() {
    const DRAWS: usize = 4000;
    let (l, sigma, random) = (0.5f32, 0.03, &mut Rng::with_seed(1));
    let scan = Scan::parallel(Detector::new(DRAWS, 13, [1.0; 2]), Angle::degrees(120.0).split(12))
        .unwrap();
    let grid = cubes([DRAWS, 10, 11], 1.0);
    let truth = sigma / l.sqrt() * gaussian(grid.shape(), random);
    let b =
        apply(&scan, &grid, &truth, &|a, x| a.forward(x)) + sigma * gaussian(scan.shape(), random);

    let given = run(&tikhonov_graph(&scan, &grid, Some(l), Some(sigma)), &[("b", &b)]);
    let spread = (&given["x"] - &truth).pow2().mean_axis(Axis(0)).unwrap().sqrt();
    let ratios = &spread / &given["deviations"].index_axis(Axis(0), DRAWS - 1);
    // One voxel's spread is itself uncertain by 1 / sqrt(2 DRAWS), which is 1.1%.
    assert!(ratios.iter().all(|ratio| (ratio - 1.0).abs() < 0.045), "{ratios}");
    assert!((ratios.mean().unwrap() - 1.0).abs() < 0.005, "{ratios}");
    assert!(spread.std(0.0) > 0.1 * spread.mean().unwrap(), "one number must not fit all voxels");

    // Told nothing, it finds the model's noise and its L.
    let blind = tikhonov(&scan, &grid, &b, None);
    let [noise, chosen] = ["noise", "l"].map(|name| blind[name][[0; 3]]);
    assert!(
        (noise / sigma - 1.0).abs() < 0.02 && (chosen / l - 1.0).abs() < 0.1,
        "{noise}, {chosen}"
    );
    assert_close(&blind["deviations"], &given["deviations"], 0.03, "estimated");
}

/// A small system's matrix without the rays that miss, and its eigenvalues and vectors.
struct Explicit {
    a: Dense,
    b: Vector,
    values: Vector,
    vectors: Dense,
}

impl Explicit {
    fn new(scan: &Scan, grid: &Grid, b: &Array3<f32>) -> Self {
        let (a, g) = (matrix(scan, grid), Graph::new());
        let hits = Vec::from_iter((0..a.nrows()).filter(|&ray| a.row(ray).sum() > 0.0));
        let eigen = g.projector(scan, grid).normal_matrix(sinograph::Precision::F64).eigen();
        output(&g, "values", eigen.values);
        output(&g, "vectors", eigen.vectors);
        let outputs = evaluate(&g, &[]);
        let (values, vectors) =
            (found(&outputs, "values").remove_axis(Axis(1)), found(&outputs, "vectors"));
        Self { a: a.select(Axis(0), &hits), b: flat(b).select(Axis(0), &hits), values, vectors }
    }

    fn solve(&self, gain: impl Fn(f64) -> f64) -> Vector {
        self.vectors.dot(&(self.vectors.t().dot(&self.a.t().dot(&self.b)) * self.values.mapv(gain)))
    }

    /// Generalised cross-validation's score, by its definition.
    fn score(&self, gain: impl Fn(f64) -> f64) -> f64 {
        let freedom = self.b.len() as f64 - self.values.mapv(|value| value * gain(value)).sum();
        (norm(&(self.a.dot(&self.solve(gain)) - &self.b)) / freedom).powi(2)
    }
}

fn cut_at(l: f64) -> impl Fn(f64) -> f64 {
    move |value| if value > l { 1.0 / value } else { 0.0 }
}

#[test]
fn cross_validation_finds_the_least_score() {
    let (scan, grid) = (parallel([20, 1, 19]), cubes([1, 11, 12], 1.0));
    for share in [0.001, 0.03] {
        let [b, _] = measured(&scan, &grid, share);
        let explicit = Explicit::new(&scan, &grid, &b);
        let largest = explicit.values[explicit.values.len() - 1];
        let candidates = Array1::geomspace(1e-7 * largest, largest, 225).unwrap();
        let is_least = |name, outputs: Outputs, score: &dyn Fn(f64) -> f64| {
            let own = score(outputs["l"][[0; 3]].into());
            assert!(
                candidates.iter().all(|&other| own <= 1.0001 * score(other)),
                "{name} at {share}"
            );
        };
        is_least("tikhonov", tikhonov(&scan, &grid, &b, None), &|l| {
            explicit.score(|value| 1.0 / (value + l))
        });
        is_least("tsvd", tsvd(&scan, &grid, &b, None), &|l| explicit.score(cut_at(l)));
    }
}

#[test]
fn cross_validation_comes_near_the_best_error() {
    for (name, scan, grid, _) in cases() {
        let [b, truth] = measured(&scan, &grid, 0.02);
        let chosen = tikhonov(&scan, &grid, &b, None);
        let (l, own) = (chosen["l"][[0; 3]], error(&chosen["x"], &truth));
        assert_eq!(tikhonov(&scan, &grid, &b, Some(l))["x"], chosen["x"], "{name}");
        let others = [0.1, 0.3, 3.0, 10.0]
            .map(|factor| error(&tikhonov(&scan, &grid, &b, Some(factor * l))["x"], &truth));
        let truncated = error(&tsvd(&scan, &grid, &b, None)["x"], &truth);
        println!("{name}: L {l}, {own:.3} among {others:.3?}, tsvd {truncated:.3}");
        assert!(others.iter().all(|&other| own < 1.25 * other), "{name}: {own} among {others:?}");
        assert!(truncated < 1.5 * own, "{name}: {truncated} against {own}");
    }
}

#[test]
fn tsvd_is_least_squares_in_the_leading_eigenvectors() {
    let (scan, grid) = (cone([6, 1, 17]), cubes([1, 11, 12], 1.0));
    let [b, _] = measured(&scan, &grid, 0.01);
    let explicit = Explicit::new(&scan, &grid, &b);
    for l in [0.0, 0.5, 8.0] {
        let outputs = tsvd(&scan, &grid, &b, Some(l));
        let applied = f64::from(l).max(1e-7 * explicit.values[131]);
        let rank = explicit.values.iter().filter(|&&value| value > applied).count();
        // The weights' rounding to `f32` grows by the condition number of what is kept.
        let condition = (explicit.values[131] / explicit.values[132 - rank]).sqrt();
        let exact = shaped(&explicit.solve(cut_at(applied)), grid.shape());
        assert_close(&outputs["x"], &exact, 2e-6 * condition, &l.to_string());
        assert!(rank < 132 && outputs["rank"][[0; 3]] == rank as f32);
    }
}

#[test]
fn budgets_streams_and_devices_change_only_the_rounding() {
    let (scan, grid) = (parallel([20, 700, 15]), cubes([700, 10, 11], 1.0));
    let [b, _] = measured(&scan, &grid, 0.02);
    for l in [Some(0.5), None] {
        let g = tikhonov_graph(&scan, &grid, l, None);
        let resident = run(&g, &[("b", &b)]);
        for (shares, streams) in [(&[1.0][..], 3), (&[0.05], 1), (&[0.3], 3), (&[0.1, 1.0], 2)] {
            let options = Options::default().streams(streams);
            let (outputs, plan) =
                run_within(&g, &between(&g, shares, &options), &options, &[("b", &b)], &resident);
            assert_eq!(plan.is_tiled(), shares != [1.0]);
            outputs
                .iter()
                .for_each(|(name, found)| assert_close(found, &resident[name], 1e-5, name));
        }
    }
}

#[test]
fn the_command_line_writes_the_librarys_results() {
    let (scan, grid) = (parallel([30, 6, 20]), cubes([6, 20, 20], 1.0));
    let [b, _] = measured(&scan, &grid, 0.02);
    let folder = half_turn_folder(&b);
    let path = folder.path();
    let reconstruct = |options: &str| {
        let common = "reconstruct . -o x.npy --report r.json --overwrite --algorithm";
        let said = sinograph(path, &format!("{common} {options}")).succeeds().err;
        assert!(!said.contains("warning"), "{said}");
        (read(path.join("x.npy")), parse(&fs::read_to_string(path.join("r.json")).unwrap()))
    };
    let (fixed, chosen) = (tikhonov(&scan, &grid, &b, Some(3.0)), tikhonov(&scan, &grid, &b, None));
    let (x, report) = reconstruct("tikhonov --regularization 3 --uncertainty s.tif");
    assert!(x == fixed["x"] && read(path.join("s.tif")) == fixed["deviations"]);
    assert!(x.iter().any(|&voxel| voxel < 0.0), "nothing is clamped");
    assert_eq!(report["noise"].as_f64().unwrap() as f32, fixed["noise"][[0; 3]]);

    reconstruct("tikhonov --regularization 3 --uncertainty s.npy --noise 2 --slices 1:3");
    let scaled = &fixed["deviations"].slice(s![1..3, .., ..]) * (2.0 / fixed["noise"][[0; 3]]);
    assert_close(&read(path.join("s.npy")), &scaled, 1e-6, "a given noise");
    for (options, slices) in [
        ("--slices 1:3", 1..3),
        ("--slices 5:6", 5..6),
        ("--shape 2,20,20", 2..4),
        ("--shape 4,20,20 --slices 0:1", 1..2),
        ("--shape 8,20,20 --slices 2:5", 1..4),
    ] {
        let (x, _) = reconstruct(&format!("tikhonov --regularization 3 {options}"));
        assert_close(&x, &fixed["x"].slice(s![slices, .., ..]).to_owned(), 1e-5, options);
    }
    for options in ["tikhonov", "tikhonov --regularization auto"] {
        let (x, report) = reconstruct(options);
        assert_eq!(x, chosen["x"]);
        assert_eq!(report["regularization"].as_f64().unwrap() as f32, chosen["l"][[0; 3]]);
    }
    for (options, l) in [("tsvd", None), ("tsvd --regularization 20", Some(20.0))] {
        let ((x, report), own) = (reconstruct(options), tsvd(&scan, &grid, &b, l));
        assert!(x == own["x"] && dot(&x, &x) > 0.0);
        assert_eq!(report["rank"], own["rank"][[0; 3]] as u64);
    }
}

#[test]
fn the_command_line_refuses_what_it_cannot_do_and_leaves_nothing() {
    let scan = parallel([6, 4, 16]);
    let folder = half_turn_folder(&measured(&scan, &cubes([4, 16, 16], 1.0), 0.01)[0]);
    let path = folder.path();
    let reconstruct =
        |options: &str| sinograph(path, &format!("reconstruct . -o x.npy --algorithm {options}"));
    reconstruct("tikhonov --regularization 0")
        .fails(1, &["256 x 256", "not positive definite: pivot", "regularization"]);
    reconstruct("tikhonov --regularization -1").fails(2, &["zero or more"]);
    reconstruct("tikhonov --regularization 0,5").fails(2, &["auto", "decimal point"]);
    reconstruct("tikhonov --shape 4,2000,2000")
        .fails(1, &["4000000 x 4000000", "116.42 TiB", "CGLS", "--bin"]);
    reconstruct("tikhonov --regularization 1 --memory-budget 400KiB")
        .fails(1, &["512.00 KiB", "CGLS"]);
    reconstruct("tsvd --voxel-mm 2").fails(2, &["each detector row to see one slice", "CGLS"]);
    // This slice lies between two rows.
    reconstruct("tsvd --shape 1,16,16").fails(2, &["each detector row to see one slice"]);
    reconstruct("tsvd --uncertainty s.npy").fails(2, &["does not use --uncertainty"]);
    reconstruct("cgls --regularization auto").fails(2, &["does not use --regularization auto"]);
    reconstruct("tikhonov --checkpoint c").fails(2, &["does not use --checkpoint"]);
    reconstruct("tikhonov --noise 1").fails(2, &["--uncertainty"]);
    reconstruct("tikhonov --uncertainty s.npy --noise 0").fails(2, &["above zero"]);
    reconstruct("tikhonov --uncertainty x.npy").fails(2, &["two outputs name one file"]);
    reconstruct("tikhonov --uncertainty s.png").fails(2, &["must end in"]);
    reconstruct("tikhonov --regularization 1e-4 --views 0:2 --uncertainty s.npy")
        .fails(1, &["--noise"]);
    assert_eq!(path.read_dir().unwrap().count(), 2);

    let said = reconstruct("tikhonov --regularization 1e-8").succeeds().err;
    assert!(said.contains("warning: the regularization is too small"), "{said}");
}
