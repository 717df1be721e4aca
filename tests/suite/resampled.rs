//! Rolled and tilted detectors, resampled onto an upright one.

use glam::DVec3;
use sinograph::algorithms::{Fbp, Krylov, Problem, Sart};
use sinograph::ndarray::{Array3, s};
use sinograph::{Angle, Detector, Graph, Grid, Model, Options, Projector, Scan, Tensor};

use crate::projectors::{check_adjoint, check_model};
use crate::support::geometries::*;
use crate::support::phantom::{Blobs, ball, on_grid};
use crate::support::{
    Operation, apply, assert_close, budgets, error, graph_of, noise, plan_of, read, run, save,
    sinograph, steps,
};

fn resampled<'g>(a: &Projector<'g>) -> Projector<'g> {
    let resampled = a.with_model(Model::Resampled).unwrap();
    assert_eq!(resampled.model(), Model::Resampled);
    resampled
}

fn fbp<'g>(a: &Projector<'g>, y: Tensor<'g>) -> Tensor<'g> {
    Fbp::default().reconstruct(a, y).unwrap()
}

/// Scans that FBP takes. A pixel is a unit wide at the axis.
fn calibrated([views, rows, columns]: [usize; 3]) -> Vec<(&'static str, Scan)> {
    let detector = Detector::new(rows, columns, [2.0; 2]);
    let detector = detector.center_row(0.45 * rows as f64).center_column(0.52 * columns as f64);
    let distance = 3.0 * columns as f64;
    let circle = Scan::cone(detector, distance, 2.0 * distance, turn(views)).unwrap();
    let leaning = |scan: &Scan, roll, tilt| {
        let mut orbit = scan.orbit().unwrap().clone();
        (orbit.detector.roll, orbit.tilt) = (Angle::degrees(roll), Angle::degrees(tilt));
        Scan::from_orbit(orbit).unwrap()
    };
    let wobbling = altered(&pitched(&circle, 0.7), |view, [source, detector, column, row]| {
        [source, detector, column, row + 0.01 * (view as f64).sin() * column]
    });
    vec![
        ("rolled", leaning(&circle, 0.8, 0.0)),
        ("tilted axis", leaning(&circle, 0.0, 1.5)),
        ("rolled and tilted", leaning(&circle, -2.5, -2.0)),
        ("wobbling", wobbling),
        (
            "flipped",
            altered(&leaning(&circle, 1.0, 1.0), |_, [a, b, column, row]| [a, b, -column, -row]),
        ),
        ("parallel", leaning(&parallel([views, rows, columns]), 1.2, 0.6)),
        ("parallel, tilted", leaning(&parallel([views, rows, columns]), 0.0, 2.0)),
    ]
}

#[test]
fn it_matches_the_reference_has_an_exact_adjoint_and_takes_the_upright_kernels() {
    let grid = cubes([13, 15, 17], 1.0);
    for (name, scan) in calibrated([11, 14, 19]) {
        check_model(name, &scan, &grid, Model::Resampled);
        check_adjoint(name, &scan, &grid, Model::Resampled);
        let plan = plan_of(&graph_of(&scan, &grid, scan.shape(), &|a, y| {
            resampled(a).adjoint(resampled(a).forward(fbp(&resampled(a), y)))
        }));
        assert!(steps(&plan).iter().all(|step| step["family"] != "general"), "{name}: {plan}");
    }
}

#[test]
fn it_agrees_with_exact_integrals_and_with_the_direct_model() {
    let (blobs, grid) = (Blobs::new(1.0), cubes([56, 64, 64], 1.0));
    for (name, scan) in calibrated([8, 80, 100]) {
        let (x, y) = (blobs.volume(&grid), blobs.projections(&scan));
        assert_close(&apply(&scan, &grid, &x, &|a, x| resampled(a).forward(x)), &y, 0.006, name);
        let both: [Operation<'_>; 2] = [&|a, y| a.back(y), &|a, y| a.weighted_back(y)];
        for back in both {
            let found = apply(&scan, &grid, &y, &|a, y| back(&resampled(a), y));
            assert_close(&found, &apply(&scan, &grid, &y, back), 0.001, name);
        }
    }
}

/// That is why a job resamples for FBP without being asked.
#[test]
fn fbp_changes_by_less_than_its_own_error() {
    let (blobs, grid) = (Blobs::new(0.7), cubes([24, 44, 44], 1.0));
    let solid = on_grid(&grid, |point: DVec3| f64::from(point.length() < 17.0));
    for (name, scan) in calibrated([120, 50, 70]) {
        let sharp = ball(&scan, 17.0, 1.0);
        let objects = [
            ("smooth", blobs.projections(&scan), blobs.volume(&grid)),
            ("noisy", &sharp + 2.0 * noise(scan.shape(), 1), solid.clone()),
            ("sharp", sharp, solid.clone()),
        ];
        for (object, y, truth) in objects {
            let direct = apply(&scan, &grid, &y, &fbp);
            let found = apply(&scan, &grid, &y, &|a, y| fbp(&resampled(a), y));
            let (change, own) = (error(&found, &direct), error(&direct, &truth));
            assert!(change < 0.5 * own, "{name}, {object}: {change} against {own}");
        }
    }
}

#[test]
fn solvers_reach_what_they_do_with_the_direct_model() {
    let (blobs, grid) = (Blobs::new(0.4), cubes([24, 26, 26], 1.0));
    let solvers: [Operation<'_>; 3] = [
        &|a, y| Sart::new(2).solve(&Problem::new(a, y)).unwrap(),
        &|a, y| Sart::new(8).subset_size(7).solve(&Problem::new(a, y)).unwrap(),
        &|a, y| Krylov::cgls(8).solve(&Problem::new(a, y)).unwrap(),
    ];
    let scans = calibrated([30, 30, 40]);
    let mut orbit = scans[2].1.orbit().unwrap().clone();
    (orbit.detector.roll, orbit.detector.center_column) = (Angle::degrees(0.0), 21.0);
    let upright = Scan::from_orbit(orbit).unwrap();
    for (name, scan) in scans.into_iter().skip(2).take(2) {
        let (y, truth) = (blobs.projections(&scan), blobs.volume(&grid));
        for solve in solvers {
            let found = error(&apply(&scan, &grid, &y, &|a, y| solve(&resampled(a), y)), &truth);
            // CGLS shows the adjoint's moire. That is strongest if the axis lies on a column in all
            // rows, as it nearly does on the first scan's stand-in.
            let direct = [&scan, &upright]
                .map(|scan| error(&apply(scan, &grid, &blobs.projections(scan), solve), &truth));
            assert!(found < 1.1 * direct[0].max(direct[1]), "{name}: {found} against {direct:?}");
        }
    }
}

#[test]
fn slabs_and_tiles_give_the_resident_result() {
    let (grid, options) = (cubes([24, 15, 17], 1.0), Options::default());
    let operations: [Operation<'_>; 2] = [&|a, y| fbp(&resampled(a), y), &|a, y| {
        let a = resampled(a);
        Sart::new(1).subset_size(4).solve(&Problem::new(&a, y).start(0.01 * a.adjoint(y))).unwrap()
    }];
    for (name, scan) in calibrated([10, 26, 19]).into_iter().skip(2).take(2) {
        let y = noise(scan.shape(), 1);
        for g in operations.map(|operation| graph_of(&scan, &grid, scan.shape(), operation)) {
            let whole = run(&g, &[("in", &y)]);
            for shares in [&[0.1][..], &[0.7], &[0.3, 0.6]] {
                let target = budgets::between(&g, shares, &options);
                let (found, _) = budgets::run_within(&g, &target, &options, &[("in", &y)], &whole);
                assert_close(&found["out"], &whole["out"], 2e-5, name);
            }
        }
    }
}

#[test]
fn what_leans_too_far_is_refused_by_name() {
    let (scan, grid) = (cone([5, 14, 19]), cubes([13, 15, 17], 1.0));
    let refusal = |scan: &Scan, grid: &Grid| {
        Graph::new().projector(scan, grid).with_model(Model::Resampled).unwrap_err().to_string()
    };
    assert!(refusal(&rolled(&scan, 8.0), &grid).contains("rolled by 8.0 degrees"));
    assert!(refusal(&pitched(&cone([5, 900, 19]), 20.0), &grid).contains("its tilt moves rows"));
    assert!(refusal(&laminography(&parallel([5, 14, 19]), 60.0), &grid).contains("too steep"));
    let upright =
        Graph::new().projector(&scan, &grid).with_model(Model::Resampled).unwrap().model();
    assert_eq!(upright, Model::Direct);
}

#[test]
fn a_job_resamples_for_fbp_unless_told_not_to_and_for_a_solver_if_told_to() {
    let folder = tempfile::tempdir().unwrap();
    let text = "projections = \"b.npy\"\n[geometry]\nbeam = \"cone\"\nsource_to_axis_mm = 60\n\
                source_to_detector_mm = 120\npixel_mm = 2\nroll_deg = 1\ntilt_deg = 2\n\
                angles_deg = { start = 0, step = 10 }";
    std::fs::write(folder.path().join("scan.toml"), text).unwrap();
    save(folder.path().join("b.npy"), &(noise([36, 40, 24], 1) + 1.0));
    let job = |options: &str| -> (Array3<f32>, serde_json::Value) {
        let line = format!("reconstruct . -o x.npy --report r.json --overwrite{options}");
        sinograph(folder.path(), &line).succeeds();
        let report = std::fs::read(folder.path().join("r.json")).unwrap();
        let report: serde_json::Value = serde_json::from_slice(&report).unwrap();
        (read(folder.path().join("x.npy")), report["projector"].clone())
    };
    let solver = " --algorithm cgls --iterations 2";
    for (options, model) in [
        ("", "resampled"),
        (" --resample never", "direct"),
        (solver, "direct"),
        (&format!("{solver} --resample always"), "resampled"),
    ] {
        assert_eq!(job(options).1, model, "{options}");
    }
    let (all, some) = (job("").0, job(" --slices 5:8").0);
    assert_close(&some, &all.slice(s![5..8, .., ..]).to_owned(), 2e-5, "some slices");
    sinograph(folder.path(), "reconstruct . -o y.npy --algorithm mlem --resample always")
        .fails(2, &["mlem", "--resample always"]);
}
