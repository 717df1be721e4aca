//! FBP and FDK against analytic phantoms.

use sinograph::algorithms::{Fbp, Filter, Weighting};
use sinograph::ndarray::{Array3, s};
use sinograph::{Angle, Detector, Graph, Grid, Scan};

use crate::support::geometries::*;
use crate::support::phantom::{Blobs, ball};
use crate::support::{
    apply, assert_close, device, dot, error, evaluate, graph_of, noise, plan_of, run,
};

pub fn fbp(scan: &Scan, grid: &Grid, projections: &Array3<f32>) -> Array3<f32> {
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
    assert!(
        short.contains("missing data: the views cover 180 degrees, and FBP needs 199"),
        "{short}"
    );
}

#[test]
fn each_kind_of_scan_gets_its_weights_and_comes_back_within_one_percent() {
    let detector =
        |rows, columns, center| Detector::new(rows, columns, [1.2; 2]).center_column(center);
    let fan = |detector, angles: Vec<Angle>| Scan::cone(detector, 150.0, 250.0, angles).unwrap();
    let steps = |first: f64, step: f64, count: u32| {
        Vec::from_iter((0..count).map(|view| Angle::degrees(first + step * f64::from(view))))
    };
    let wobbly = |angles: Vec<Angle>| {
        Vec::from_iter(angles.iter().map(|angle| {
            Angle::degrees(angle.to_degrees() + 8.0 * (3.0 * angle.to_radians()).sin())
        }))
    };
    let (wide, left, right) =
        (detector(1, 100, 49.5), detector(1, 64, 11.3), detector(1, 64, 55.0));
    let mirrored = |scan: Scan| {
        altered(&scan, |_, [source, detector, column, row]| [source, detector, -column, row])
    };
    let parallel = |detector, angles| Scan::parallel(detector, angles).unwrap();
    use Weighting::{Gaps, OffsetDetector, Parker};
    let cases = [
        ("a repeated last view", fan(wide, steps(0.0, 3.0, 121)), Gaps),
        ("backwards and uneven", fan(wide, wobbly(steps(10.0, -2.0, 180))), Gaps),
        ("a turn and a half", fan(wide, steps(0.0, 3.0, 180)), Gaps),
        ("parallel, ends repeated", parallel(wide, steps(90.0, -2.0, 91)), Gaps),
        ("parallel, three quarters", parallel(wide, steps(0.0, 2.3, 117)), Gaps),
        ("parallel, a whole turn", parallel(wide, steps(0.0, 3.0, 121)), Gaps),
        ("the shortest scan", fan(wide, steps(0.0, 1.0, 208)), Parker),
        ("short, backwards", fan(wide, steps(100.0, -1.5, 150)), Parker),
        ("short, uneven", fan(wide, wobbly(steps(300.0, 1.0, 230))), Parker),
        ("short, mirrored", mirrored(fan(wide, steps(0.0, 1.5, 150))), Parker),
        ("nearly a turn", fan(wide, steps(0.0, 2.0, 165)), Parker),
        (
            "short cone",
            Scan::cone(detector(24, 100, 49.5), 400.0, 600.0, steps(0.0, 2.0, 105)).unwrap(),
            Parker,
        ),
        ("offset left", fan(left, steps(0.0, 2.0, 180)), OffsetDetector),
        ("offset right, backwards", fan(right, steps(0.0, -2.0, 181)), OffsetDetector),
        ("offset, mirrored", mirrored(fan(left, steps(0.0, 2.0, 180))), OffsetDetector),
        (
            "offset cone",
            Scan::cone(detector(24, 64, 11.3), 400.0, 600.0, turn(120)).unwrap(),
            OffsetDetector,
        ),
        ("offset, parallel", parallel(right, steps(0.0, 2.0, 180)), OffsetDetector),
        (
            "offset cone, rolled",
            rolled(&Scan::cone(detector(24, 64, 11.3), 400.0, 600.0, turn(120)).unwrap(), 1.0),
            OffsetDetector,
        ),
    ];
    let blobs = Blobs::new(1.0);
    for (name, scan, weighting) in cases {
        let grid = cubes([if scan.shape()[1] == 1 { 1 } else { 9 }, 44, 44], 1.1);
        assert_eq!(
            (Fbp::weighting(&scan, &grid).unwrap(), warnings(&scan)),
            (weighting, String::new()),
            "{name}"
        );
        assert_close(
            &fbp(&scan, &grid, &blobs.projections(&scan)),
            &blobs.volume(&grid),
            0.01,
            name,
        );
    }
}

#[test]
fn a_cylinder_is_flat_across_the_edge_of_the_overlap() {
    for offset in [-0.45, -0.25, 0.25, 0.45] {
        let detector = Detector::new(1, 128, [1.0; 2]).center_column(63.5 + 128.0 * offset);
        for scan in
            [Scan::cone(detector, 500.0, 600.0, turn(720)), Scan::parallel(detector, turn(720))]
        {
            let scan = scan.unwrap();
            let found = fbp(&scan, &cubes([1, 80, 80], 1.0), &ball(&scan, 70.0, 0.5));
            let worst = found.fold(0.0f32, |worst, value| worst.max((value / 0.5 - 1.0).abs()));

            assert!(worst < 0.005, "{offset} of a {:?} beam: {worst}", scan.beam());
        }
    }
}

#[test]
fn missing_views_of_an_offset_detector_cost_in_proportion() {
    let (grid, blobs) = (cubes([1, 36, 36], 2.5), Blobs::new(2.5));
    for (center, cone) in [(20.0, true), (107.0, true), (20.0, false), (40.0, true)] {
        let detector = Detector::new(1, 128, [1.0; 2]).center_column(center);
        for (missing, bound) in [(16, 0.016), (20, 0.02), (40, 0.04), (120, 120.0 / 720.0)] {
            let angles =
                turn(720).enumerate().filter(|(view, _)| !(100..100 + missing).contains(view));
            let angles = angles.map(|(_, angle)| angle);
            let scan = match cone {
                true => Scan::cone(detector, 500.0, 600.0, angles).unwrap(),
                false => Scan::parallel(detector, angles).unwrap(),
            };
            let what = format!("{missing} views missing, the axis at {center}, cone: {cone}");
            assert_eq!(Fbp::weighting(&scan, &grid).unwrap(), Weighting::OffsetDetector);
            assert_eq!(warnings(&scan).contains("needs a whole turn"), missing > 16, "{what}");
            let found = fbp(&scan, &grid, &blobs.projections(&scan));
            assert_close(&found, &blobs.volume(&grid), bound, &what);
        }
    }
}

#[test]
fn an_object_within_the_shorter_side_does_not_need_the_whole_turn() {
    let detector = Detector::new(1, 128, [1.0; 2]).center_column(38.0);
    let (grid, blobs) = (cubes([1, 40, 40], 1.0), Blobs::new(1.0));
    let scan = Scan::cone(detector, 500.0, 600.0, turn(180).take(130)).unwrap();
    let found = fbp(&scan, &grid, &blobs.projections(&scan));
    assert_close(&found, &blobs.volume(&grid), 0.01, "260 degrees");
}

#[test]
fn padding_takes_away_the_rim_of_a_wide_object_and_leaves_a_narrow_one() {
    let (blobs, grid) = (Blobs::new(1.0), cubes([1, 24, 24], 1.0));
    let errors = |scan: Scan| {
        [false, true].map(|pad| {
            let found = apply(&scan, &grid, &blobs.projections(&scan), &|a, b| {
                Fbp::default().pad(pad).reconstruct(a, b).unwrap()
            });
            error(&found, &blobs.volume(&grid))
        })
    };
    let offset =
        Scan::cone(Detector::new(1, 24, [1.5; 2]).center_column(8.0), 200.0, 300.0, turn(180))
            .unwrap();
    for truncated in [parallel([90, 1, 30]), cone([180, 1, 30]), offset] {
        let [plain, padded] = errors(truncated);

        assert!(padded < 0.012 && plain > 2.0 * padded, "{plain} and {padded}");
    }
    let [plain, padded] = errors(parallel([90, 1, 80]));
    assert!((plain - padded).abs() < 1e-4);
}

#[test]
fn what_no_weights_can_mend_gets_a_warning_or_is_refused() {
    let detector = |center| Detector::new(2, 100, [1.0; 2]).center_column(center);
    assert!(
        warnings(&Scan::parallel(detector(24.5), half_turn(60)).unwrap())
            .contains("the axis is 25% of the detector's width")
    );
    let two_arcs = turn(180).filter(|angle| angle.to_degrees() % 180.0 < 150.0);
    assert!(
        warnings(&Scan::cone(detector(49.5), 200.0, 300.0, two_arcs).unwrap())
            .contains("300 degrees with holes")
    );
    let scan = Scan::parallel(detector(-3.0), turn(60)).unwrap();
    assert!(
        Fbp::weighting(&scan, &cubes([2; 3], 1.0))
            .unwrap_err()
            .to_string()
            .contains("axis on the detector")
    );
}

#[test]
fn a_scan_that_no_formula_fits_is_refused() {
    let circle = cone([12, 8, 8]);
    for scan in [
        scattered(&circle, 1),
        helix(&circle, 30.0),
        helix(&laminography(&circle, 30.0), 5.0),
        laminography(&parallel([12, 8, 8]), 90.0),
        scattered(&parallel([12, 8, 8]), 1),
    ] {
        let g = Graph::new();
        let a = g.projector(&scan, &cubes([8; 3], 1.0));
        let refusal = Fbp::default().reconstruct(&a, g.input("b", a.range())).unwrap_err();
        assert!(refusal.to_string().contains("use an iterative method"), "{refusal}");
    }
}

#[test]
fn a_refusal_gives_the_lean_and_its_limit() {
    let weighting = |roll| Fbp::weighting(&rolled(&cone([12, 8, 8]), roll), &cubes([8; 3], 1.0));
    let refusal = weighting(4.5).unwrap_err().to_string();
    assert!(refusal.contains("slope by 4.50 degrees, and the limit is 3;"), "{refusal}");
    assert!(weighting(3.0).is_ok());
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
