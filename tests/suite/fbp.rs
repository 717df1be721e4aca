//! FBP and FDK against analytic phantoms.

use sinograph::algorithms::{Fbp, Filter};
use sinograph::ndarray::{Array3, s};
use sinograph::{Angle, Detector, Graph, Grid, Scan};

use crate::support::geometries::*;
use crate::support::phantom::{Blobs, ball};
use crate::support::{apply, assert_close, device, dot, evaluate, graph_of, noise, plan_of, run};

fn fbp(scan: &Scan, grid: &Grid, projections: &Array3<f32>) -> Array3<f32> {
    apply(scan, grid, projections, &|a, b| Fbp::default().reconstruct(a, b).unwrap())
}

fn warnings(scan: &Scan) -> String {
    let g = graph_of(scan, &scan.default_grid().unwrap(), scan.shape(), &|a, b| {
        Fbp::default().reconstruct(a, b).unwrap()
    });
    plan_of(&g).warnings().join("\n")
}

#[test]
fn a_smooth_phantom_comes_back_within_one_percent_at_any_length_scale() {
    for unit in [1e-4, 1.0, 1e3] {
        let detector =
            |rows, pixel: f64| Detector::new(rows, 100, [pixel * unit; 2]).center_column(51.3);
        let circle =
            |rows| Scan::cone(detector(rows, 1.2), 400.0 * unit, 600.0 * unit, turn(90)).unwrap();
        let uneven =
            (0..80).map(|view| Angle::degrees(-180.0 * (f64::from(view) / 80.0).powf(1.2)));
        let cases = [
            ("cone", circle(24), 9),
            ("cone, rolled", rolled(&circle(24), 0.5), 9),
            ("fan", circle(1), 1),
            (
                "wide fan",
                Scan::cone(detector(1, 1.7), 80.0 * unit, 160.0 * unit, turn(180)).unwrap(),
                1,
            ),
            ("parallel", Scan::parallel(detector(24, 0.8), half_turn(60)).unwrap(), 9),
            ("parallel, whole turn", Scan::parallel(detector(1, 0.8), turn(120)).unwrap(), 1),
            ("parallel, uneven", Scan::parallel(detector(1, 0.8), uneven).unwrap(), 1),
        ];
        let blobs = Blobs::new(unit);
        for (name, scan, slices) in cases {
            let grid = Grid::new([slices, 40, 44], [1.5 * unit, 1.2 * unit, 1.1 * unit])
                .unwrap()
                .centered_at([0.0, unit, -unit])
                .unwrap();
            assert_close(
                &fbp(&scan, &grid, &blobs.projections(&scan)),
                &blobs.volume(&grid),
                0.01,
                &format!("{name} at {unit} mm"),
            );
        }
    }
}

#[test]
fn a_disc_keeps_its_value_whatever_the_views_and_the_pixel() {
    for views in [180, 360, 720] {
        for pixel in [0.1, 1.0, 1.1] {
            let detector = Detector::new(1, 128, [pixel; 2]);
            for scan in [
                Scan::parallel(detector, half_turn(views)),
                Scan::cone(detector, 300.0 * pixel, 400.0 * pixel, turn(views)),
            ] {
                let scan = scan.unwrap();
                let found = fbp(&scan, &cubes([1, 32, 32], pixel), &ball(&scan, 40.0 * pixel, 0.5));
                assert!(
                    found.iter().all(|value| (value - 0.5).abs() < 0.005),
                    "{views} views of {pixel} mm"
                );
            }
        }
    }
}

#[test]
fn each_window_keeps_the_value_and_lets_less_noise_through() {
    let (scan, grid) = (parallel([90, 1, 96]), cubes([1, 32, 32], 1.0));
    let mut last = f64::INFINITY;
    for filter in
        [Filter::RamLak, Filter::SheppLogan, Filter::Cosine, Filter::Hamming, Filter::Hann]
    {
        let reconstruct = |projections| {
            apply(&scan, &grid, &projections, &|a, b| {
                Fbp::default().filter(filter).reconstruct(a, b).unwrap()
            })
        };
        assert_close(
            &reconstruct(ball(&scan, 40.0, 0.5)),
            &Array3::from_elem(grid.shape(), 0.5),
            0.01,
            &format!("{filter:?}"),
        );
        let grain = reconstruct(noise(scan.shape(), 1));
        assert!(dot(&grain, &grain) < last, "{filter:?}");
        last = dot(&grain, &grain);
    }
}

#[test]
fn half_a_turn_is_enough_for_a_parallel_beam_but_not_for_a_cone() {
    let detector = Detector::new(1, 96, [1.0; 2]);
    let (scan, grid, blobs) = (
        Scan::parallel(detector, half_turn(100)).unwrap(),
        cubes([1, 48, 48], 1.0),
        Blobs::new(1.0),
    );
    assert_close(
        &fbp(&scan, &grid, &blobs.projections(&scan)),
        &blobs.volume(&grid),
        0.01,
        "parallel",
    );
    assert_eq!(warnings(&scan), "");
    assert_eq!(warnings(&Scan::cone(detector, 200.0, 300.0, turn(8)).unwrap()), "");
    let short = warnings(&Scan::cone(detector, 200.0, 300.0, half_turn(100)).unwrap());
    assert!(short.contains("missing data: the views cover 180 of the 360 degrees"), "{short}");
}

#[test]
fn a_far_offset_detector_gets_a_warning() {
    let scan =
        Scan::cone(Detector::new(2, 100, [1.0; 2]).center_column(24.5), 200.0, 300.0, turn(60))
            .unwrap();
    assert!(warnings(&scan).contains("the axis is 25% of the detector's width"));
}

#[test]
fn a_scan_that_is_no_circle_is_refused() {
    let circle = cone([12, 8, 8]);
    for scan in [
        scattered(&circle, 1),
        helix(&circle, 30.0),
        laminography(&circle, 30.0),
        laminography(&parallel([12, 8, 8]), 30.0),
    ] {
        let g = Graph::new();
        let a = g.projector(&scan, &cubes([8; 3], 1.0));
        let refusal = Fbp::default().reconstruct(&a, g.input("b", a.range())).unwrap_err();
        assert!(refusal.to_string().contains("use an iterative method"), "{refusal}");
    }
}

#[test]
fn a_hundred_runs_over_dirty_memory_give_the_same_bits() {
    let scan = cone([16, 9, 21]);
    let g = graph_of(&scan, &scan.default_grid().unwrap(), scan.shape(), &|a, b| {
        Fbp::default().reconstruct(a, b).unwrap()
    });
    let device = device();
    let mut loaded = device
        .load(&sinograph::compile(&g, &device.target().unwrap(), &Default::default()).unwrap())
        .unwrap();
    let (clean, dirt) = (noise(scan.shape(), 1), Array3::from_elem(scan.shape(), f32::NAN));
    let first = loaded.run([("in", clean.view())]).unwrap();
    for _ in 0..100 {
        loaded.run([("in", dirt.view())]).unwrap();
        assert_eq!(loaded.run([("in", clean.view())]).unwrap(), first);
    }
}

/// The GPU cuts rows of over 2,048 columns into segments.
#[test]
fn rows_of_any_length_are_convolved() {
    for shape in [
        [2, 3, 1],
        [3, 1, 7],
        [2, 2, 64],
        [1, 3, 129],
        [1, 2, 700],
        [1, 1, 2048],
        [2, 3, 2049],
        [1, 1, 7000],
    ] {
        let g = Graph::new();
        g.output(
            "y",
            (g.input("x", shape) + 0.1).convolve_rows(|lag| (0.37 * lag as f32 + 1.0).sin()),
        );
        let inputs = [("x", &noise(shape, 1))];
        assert_close(
            &run(&g, &inputs)["y"],
            &evaluate(&g, &inputs)["y"],
            1e-5,
            &format!("{shape:?}"),
        );
    }
    let g = Graph::new();
    let rows = noise([1, 2, 70_001], 2);
    g.output("y", g.input("x", [1, 2, 70_001]).convolve_rows(|lag| f32::from(lag == 66_000)));
    let shifted = run(&g, &[("x", &rows)])["y"].slice(s![.., .., 66_000..]).to_owned();
    assert_close(&shifted, &rows.slice(s![.., .., ..4001]).to_owned(), 1e-5, "a long shift");
}
