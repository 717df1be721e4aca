//! Helices, and their FBP against exact integrals.

use std::fs;

use rayon::prelude::*;
use serde_json::json;
use sinograph::algorithms::{Fbp, Weighting};
use sinograph::io::ScanFile;
use sinograph::ndarray::{Array3, Axis, s};
use sinograph::{Angle, Detector, DeviceKind, Graph, Grid, Options, Scan, Target, compile};
use tempfile::tempdir;

use crate::fbp::fbp;
use crate::field_of_view::{job, run as run_job};
use crate::support::budgets::{between, run_within};
use crate::support::geometries::*;
use crate::support::phantom::{Blobs, on_grid, on_rays};
use crate::support::{
    assert_close, device, evaluate, graph_of, noise, plan_of, read, run, save, sinograph, steps,
};

/// It is 80 mm wide and 16 mm high at the axis.
fn detector() -> Detector {
    Detector::new(16, 80, [2.0; 2]).center_column(39.25)
}

/// Long enough to see 30 mm along z from every direction.
fn scan(detector: Detector, radius: f64, pitch: f64) -> Scan {
    let rise = pitch.abs() * detector.rows as f64;
    winding(detector, radius, pitch, 1.0 + 32.0 / rise, 96)
}

fn fbp_graph(scan: &Scan, grid: &Grid) -> Graph {
    graph_of(scan, grid, scan.shape(), &|a, b| Fbp::default().reconstruct(a, b).unwrap())
}

fn refusal(scan: &Scan, grid: &Grid) -> String {
    Fbp::weighting(scan, grid).unwrap_err().to_string()
}

#[test]
fn fbp_comes_within_two_percent_at_any_pitch_and_hand() {
    let (_open, blobs, grid) = (device(), Blobs::new(1.0), cubes([20, 36, 36], 1.5));
    let mut cases = Vec::new();
    for pitch in [0.5, -0.75, 1.0, -1.2, 1.4] {
        cases.push((format!("flat, {pitch}"), scan(detector(), 120.0, pitch)));
        cases.push((format!("curved, {}", -pitch), scan(detector().curved(), 100.0, -pitch)));
    }
    let usual = scan(detector().curved(), 200.0, 0.9);
    let mut backward = usual.orbit().unwrap().clone();
    backward.angles.reverse();
    let mirrored =
        altered(&usual, |_, [source, detector, column, row]| [source, detector, -column, -row]);
    let level = Scan::parallel(Detector::new(16, 80, [1.0; 2]), Angle::degrees(900.0).split(200));
    let tall = Detector::new(40, 80, [2.0; 2]);
    cases.extend(
        [
            ("backward", Scan::from_orbit(backward).unwrap()),
            ("mirrored", mirrored),
            ("flying", flying(&usual, 0.2)),
            ("rows off center", scan(detector().center_row(4.0), 120.0, 0.8)),
            ("rolled", rolled(&scan(detector(), 120.0, 0.8), 1.5)),
            ("a cone of 19 degrees", scan(tall, 120.0, 1.0)),
            ("one turn that hardly rises", winding(tall, 600.0, 0.1, 1.0, 96)),
            ("parallel", level.unwrap().rising(-22.0).unwrap()),
        ]
        .map(|(name, scan)| (name.into(), scan)),
    );
    cases.par_iter().for_each(|(name, scan)| {
        assert_eq!(Fbp::weighting(scan, &grid).unwrap(), Weighting::Helical, "{name}");
        assert_eq!(plan_of(&fbp_graph(scan, &grid)).warnings(), [""; 0], "{name}");
        let found = fbp(scan, &grid, &blobs.projections(scan));
        assert_close(&found, &blobs.volume(&grid), 0.02, name);
    });
}

/// Weights that did not add up would show as bands that wind along a rod.
#[test]
fn a_long_rod_off_the_axis_has_no_bands() {
    let grid =
        Grid::new([60, 24, 24], [0.5, 1.5, 1.5]).unwrap().centered_at([0.0, 10.0, -8.0]).unwrap();
    let (center, width) = (glam::DVec3::new(-8.0, 10.0, 0.0), 7.0);
    let fall = |distance: f64| (-0.5 * (distance / width).powi(2)).exp();
    let truth = on_grid(&grid, |point| fall((point - center).truncate().length()));
    for (detector, pitch) in
        [(detector(), 0.5), (detector().curved(), -1.0), (detector().curved(), 1.4)]
    {
        let scan = scan(detector, 100.0, pitch);
        let b = on_rays(&scan, |point, ray| {
            let (level, sine) = ray.truncate().normalize_and_length();
            fall((point - center).truncate().perp_dot(level)) * width * std::f64::consts::TAU.sqrt()
                / sine
        });
        let found = fbp(&scan, &grid, &b);
        assert_close(&found, &truth, 0.01, "the rod");
        let bands = (&found - &found.mean_axis(Axis(0)).unwrap())
            .fold(0.0f32, |most, own| most.max(own.abs()));
        assert!(bands < 0.005, "{pitch}: {bands} of the rod's peak");
    }
}

#[test]
fn the_backprojection_and_its_transpose_match_the_reference_and_each_other() {
    let _open = device();
    helices().into_par_iter().for_each(|(name, scan, grid)| {
        let g = Graph::new();
        let a = g.projector(&scan, &grid);
        let (x, y) = (g.input("x", a.domain()), g.input("y", a.range()));
        let back = |y| a.helical_back(y, Some(10.0 * y)).unwrap();
        let splatted = g.transpose(a.range(), back, x);
        g.output("back", back(y));
        g.output("splat", splatted);
        g.output("ratio", x.dot(back(splatted)) / splatted.dot(splatted));
        let inputs = [("x", &noise(grid.shape(), 1)), ("y", &noise(scan.shape(), 2))];
        let found = run(&g, &inputs);
        assert!((found["ratio"][[0; 3]] - 1.0).abs() < 1e-5, "{name}: {}", found["ratio"]);
        for (output, truth) in evaluate(&g, &inputs) {
            assert_close(&found[&output], &truth, 5e-5, &format!("{name}: {output}"));
        }
    });
}

#[test]
fn fbp_is_the_same_in_tiles_and_on_several_devices() {
    let _open = device();
    helices().into_par_iter().for_each(|(name, scan, grid)| {
        let (g, options) = (fbp_graph(&scan, &grid), Options::default().disable_pass("slab"));
        let inputs = [("in", &noise(scan.shape(), 2))];
        let truth = run(&g, &inputs);
        for shares in [&[0.0][..], &[0.4], &[0.3, 0.05, 0.2]] {
            let (found, plan) =
                run_within(&g, &between(&g, shares, &options), &options, &inputs, &truth);
            assert!(plan.is_tiled());
            assert_close(&found["out"], &truth["out"], 1e-4, &format!("{name} in {shares:?}"));
        }
    });
}

#[test]
fn a_long_helix_goes_slab_by_slab_along_its_views() {
    let (_open, detector) = (device(), Detector::new(10, 21, [2.0; 2]));
    let long = |detector, pitch| winding(detector, 60.0, pitch, 24.0, 16);
    let level = Scan::parallel(detector, Angle::degrees(-7200.0).split(301)).unwrap();
    // The second volume reaches beyond its helix, and the third has only a part of it.
    let cases = [
        (long(detector, 0.9), 200),
        (long(detector.curved(), -1.1), 333),
        (flying(&long(detector.curved(), 0.9), 0.05), 150),
        (level.rising(12.0).unwrap(), 240),
    ];
    cases.par_iter().enumerate().for_each(|(case, (scan, slices))| {
        let (g, options) = (Graph::new(), Options::default());
        let a = g.projector(scan, &cubes([*slices, 13, 14], 1.0));
        let b = g.input("b", a.range());
        g.output("fbp", Fbp::default().reconstruct(&a, b).unwrap());
        g.output("adjoint", a.adjoint(b / b.norm()));
        g.output("total", b.every(0, 0..a.range()[0], 7).norm());
        let inputs = [("b", &noise(scan.shape(), 2))];
        let truth = run(&g, &inputs);
        for shares in [&[0.7][..], &[0.8, 0.7, 0.9]] {
            let (found, plan) =
                run_within(&g, &between(&g, shares, &options), &options, &inputs, &truth);
            assert!(plan.to_string().contains("; slab by slab"), "case {case}: {plan}");
            for (name, truth) in &truth {
                assert_close(&found[name], truth, 1e-4, &format!("case {case}: {name}"));
            }
        }
    });
}

#[test]
fn a_job_keeps_nothing_of_a_long_helix_on_the_host() {
    let folder = tempdir().unwrap();
    for (turns, rise) in [(14, 38), (56, -38)] {
        let text = format!(
            "[geometry]\nbeam = 'cone'\ndetector = [64, 736]\ndetector_shape = 'curved'\n\
             pixel_mm = [1.1, 1.3]\nsource_to_axis_mm = 595\nsource_to_detector_mm = 1085\n\
             rise_per_turn_mm = {rise}\nangles_deg = {{ start = 0, step = 0.625, count = {} }}\n\
             [volume]\nshape = [{}, 512, 512]\nvoxel_mm = 0.8",
            576 * turns,
            45 * turns
        );
        fs::write(folder.path().join("scan.toml"), text).unwrap();
        let command = "plan . --mend --device cuda --memory-budget 2GiB";
        let said = sinograph(folder.path(), command).succeeds().out;
        let summary = said.lines().next().unwrap();
        assert!(
            summary.contains("; slab by slab") && !summary.contains("on the host"),
            "{summary}"
        );
    }
}

#[test]
fn a_helix_four_times_as_long_costs_four_times_as_much_in_the_same_memory() {
    let costs = |turns: usize, budget: u64| {
        let detector = Detector::new(64, 736, [1.1, 1.3]).curved();
        let scan = winding(detector, 595.0, 1.0, turns as f64, 576);
        let g = Graph::new();
        let a = g.projector(&scan, &cubes([44 * turns, 512, 512], 0.8));
        let volume = Fbp::default().reconstruct(&a, g.input("b", a.range())).unwrap();
        g.output("x", a.adjoint(a.forward(volume)));
        let plan =
            compile(&g, &Target::new(DeviceKind::Cuda, budget), &Options::default()).unwrap();
        assert_eq!(plan.is_tiled(), budget < u64::MAX);
        let steps = steps(&plan);
        ["work", "bytes"]
            .map(|key| steps.iter().map(|step| step[key].as_f64().unwrap()).sum::<f64>())
    };
    for budget in [u64::MAX, 256 << 20] {
        let (short, long) = (costs(8, budget), costs(32, budget));
        assert!((0..2).all(|key| long[key] < 5.0 * short[key]), "{short:?} and {long:?}");
    }
}

#[test]
fn a_pitch_that_leaves_gaps_is_refused_with_the_figures() {
    // A fan of 2 g allows a pitch of cos g / (1/2 + g / pi), and a flat one cos g times that.
    let (grid, wide) = (cubes([8, 80, 80], 1.0), Detector::new(16, 80, [2.0; 2]));
    let said = refusal(&scan(wide.curved(), 100.0, 1.6), &grid);
    let figures = ["rises 25.60 mm a turn, a pitch of 1.60", "a pitch of 1.47", "within 29."];
    assert!(figures.iter().all(|words| said.contains(words)), "{said}");
    assert!(refusal(&scan(wide, 100.0, 1.45), &grid).contains("a pitch of 1.39"));
    assert!(!refusal(&scan(wide, 100.0, 2.1), &grid).contains("a volume within"));

    // Those 29 mm are sound, and the corners get a warning.
    let (fast, grid) = (scan(wide.curved(), 100.0, 1.6), cubes([20, 38, 38], 1.5));
    assert!(plan_of(&fbp_graph(&fast, &grid)).warnings()[0].contains("corners"));
    let blobs = Blobs::new(0.8);
    let inner = s![.., 6..32, 6..32];
    let found = fbp(&fast, &grid, &blobs.projections(&fast));
    assert_close(
        &found.slice(inner).to_owned(),
        &blobs.volume(&grid).slice(inner).to_owned(),
        0.02,
        "inside",
    );
}

#[test]
fn what_is_no_whole_helix_is_refused_or_gets_a_warning() {
    let (usual, grid) = (scan(detector(), 120.0, 1.0), cubes([8, 40, 40], 1.0));
    let ([views, rows, columns], some) =
        (usual.shape(), |views: Vec<usize>| usual.cropped(views, 0..16, 0..80).unwrap());
    let warnings = |scan: &Scan, grid: &Grid| plan_of(&fbp_graph(scan, grid)).warnings().join("\n");
    let speeding = altered(&usual, |view, [source, detector, column, row]| {
        let lift = glam::DVec3::Z * (view as f64 / 50.0).powi(2);
        [source + lift, detector + lift, column, row]
    });
    assert!(refusal(&speeding, &grid).contains("rows from the nearest helix"));
    assert!(refusal(&some((0..55).collect()), &grid).contains("by only 206 degrees"));
    assert!(
        refusal(&usual.cropped(0..views, 9..rows, 0..columns).unwrap(), &grid)
            .contains("source's height")
    );
    let holed = some((0..views).filter(|view| !(100..110).contains(view)).collect());
    assert!(warnings(&holed, &grid).contains("no views for 41 degrees"));
    assert!(
        warnings(&usual.cropped(0..views, 0..rows, 25..columns).unwrap(), &grid)
            .contains("shorter side")
    );
    assert!(
        warnings(&usual, &grid.centered_at([30.0, 0.0, 0.0]).unwrap()).contains("sees only z from")
    );

    let one_row = winding(Detector::new(1, 40, [2.0; 2]), 100.0, 1.0, 3.0, 20);
    let failed = job(&one_row, &noise(one_row.shape(), 1), "").unwrap().volume().unwrap_err();
    assert!(failed.to_string().contains("would ignore the helix's rise"), "{failed}");
}

#[test]
fn a_scan_toml_gives_the_documented_heights() {
    let keys = |more: serde_json::Value| {
        let mut keys = json!({
            "beam": "cone", "detector": [2, 4], "pixel_mm": 1, "source_to_axis_mm": 50,
            "source_to_detector_mm": 80, "angles_deg": [100, 460, 820], "rise_per_turn_mm": -6,
        });
        keys.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        keys.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        Scan::from_keys(keys)
    };
    let heights = |more| {
        Vec::from_iter(keys(more).unwrap().0.vectors().iter().map(|view| [view[2], view[5]]))
    };
    assert_eq!(heights(json!({})), [[6.0; 2], [0.0; 2], [-6.0; 2]]);
    assert_eq!(heights(json!({"rise_from_deg": 100})), [[0.0; 2], [-6.0; 2], [-12.0; 2]]);
    let wrapped = keys(json!({"angles_deg": [0, 120, 240, 0, 120, 240]})).unwrap_err().to_string();
    assert!(wrapped.contains("jumps back from 240 to 0 after view 2"), "{wrapped}");
    let radians = |step: f64| json!({"angles_deg": null, "angles_rad": {"start": 0, "step": step, "count": 900}});
    assert_eq!(keys(radians(0.05)).unwrap().1, [""; 0]);
    assert!(keys(radians(0.5)).unwrap().1[0].contains("if they are degrees"));
}

#[test]
fn the_command_line_fits_the_volume_and_names_the_slices_that_are_whole() {
    let (scan, blobs, folder) =
        (scan(detector().curved(), 100.0, 1.0), Blobs::new(1.0), tempdir().unwrap());
    let (path, b) = (folder.path(), blobs.projections(&scan));
    save(path.join("b.npy"), &b);
    let text = "projections = 'b.npy'\n[geometry]\nbeam = 'cone'\ndetector_shape = 'curved'\n\
                source_to_axis_mm = 100\nsource_to_detector_mm = 200\npixel_mm = 2\n\
                center_column = 39.25\nrise_per_turn_mm = 16\nangles_deg = { start = 0, step = 3.75 }";
    fs::write(path.join("scan.toml"), text).unwrap();
    let said = sinograph(path, "reconstruct . -o default.npy").succeeds().err;
    assert!(said.contains("the scan is a helix") && said.contains("--shape fit"), "{said}");
    sinograph(path, "reconstruct . -o x.npy --center auto").fails(1, &["on a helix", "sweep"]);

    let said = sinograph(path, "reconstruct . -o all.npy --shape fit --circle").succeeds().err;
    assert!(said.contains("the volume's slices 13:51") && !said.contains("warning"), "{said}");
    let (all, grid) = (read(path.join("all.npy")), scan.fitted_grid([1.0; 3]).unwrap());
    let whole = |volume: &Array3<f32>| volume.slice(s![13..51, .., ..]).to_owned();
    assert_close(&whole(&all), &whole(&blobs.volume(&grid)), 0.02, "the slices that are whole");
    for slices in [0..2, 30..33] {
        let options = format!("shape=fit circle=true slices={}:{}", slices.start, slices.end);
        assert_close(
            &run_job(&scan, &b, &options).0,
            &all.slice(s![slices, .., ..]).to_owned(),
            1e-4,
            &options,
        );
    }

    // Some of the views stay at their heights, also in a new scan.toml.
    fs::create_dir(path.join("part")).unwrap();
    sinograph(path, "preprocess . -o part/b.npy --views 10:200 --every 3").succeeds();
    let part = ScanFile::open(path.join("part")).unwrap();
    assert_eq!(part.scan().vectors()[2], scan.vectors()[16]);
}
