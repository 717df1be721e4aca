//! Curved detectors against exact integrals, and through all that copies a scan. The catalogue in
//! `support/geometries.rs` holds their projectors to the reference evaluator.

use std::fs;

use glam::{DMat3, DVec3};
use serde_json::json;
use sinograph::algorithms::{Fbp, Weighting, bin, find_center};
use sinograph::conventions::astra;
use sinograph::io::ScanFile;
use sinograph::ndarray::{Array3, s};
use sinograph::{Angle, Detector, Graph, Grid, Model, Scan, Surface};
use tempfile::tempdir;

use crate::fbp::fbp;
use crate::field_of_view::job;
use crate::support::geometries::*;
use crate::support::phantom::{Blobs, ball};
use crate::support::{apply, assert_close, error, run, save, sinograph};

/// A fan of so many degrees that is 80 mm wide at the axis, with a quarter-pixel offset.
fn fan(degrees: f64, rows: usize, angles: impl Iterator<Item = Angle>) -> Scan {
    let radius = 40.0 / (degrees / 2.0).to_radians().sin();
    let pixel = 2.0 * radius * degrees.to_radians() / 120.0;
    let detector = Detector::new(rows, 120, [1.0, pixel]).curved().center_column(59.25);
    Scan::cone(detector, radius, 2.0 * radius, angles).unwrap()
}

/// The rays of a detector that is a cylinder about where the source of `still` is, from the sources
/// of `moved`. Each becomes a view of one pixel.
fn true_rays(still: &Scan, moved: &Scan, blobs: &Blobs) -> Array3<f32> {
    let shape @ [_, rows, columns] = still.shape();
    let ray = |(view, row, column): (usize, usize, usize)| {
        let own = still.cropped([view], row..row + 1, column..column + 1).unwrap().vectors()[0];
        std::array::from_fn(|at| if at < 3 { moved.vectors()[view][at] } else { own[at] })
    };
    let rays = sinograph::ndarray::indices(shape).into_iter().map(ray);
    let rays = Scan::from_vectors(still.beam(), 1, 1, rays).unwrap();
    blobs.projections(&rays).into_shape_with_order([shape[0], rows, columns]).unwrap()
}

#[test]
fn forward_projection_gives_the_exact_integrals_for_fans_of_up_to_sixty_degrees() {
    let (blobs, grid) = (Blobs::new(1.0), Grid::new([56, 64, 72], [1.1, 1.0, 0.9]).unwrap());
    let project = |scan: &Scan| apply(scan, &grid, &blobs.volume(&grid), &|a, x| a.forward(x));
    for degrees in [10.0, 40.0, 60.0] {
        let circle = fan(degrees, 40, turn(8));
        let scans = [helix(&circle, 20.0), rolled(&circle, 10.0), scattered(&circle, 2)];
        for scan in scans.iter().chain([&circle]) {
            assert_close(&project(scan), &blobs.projections(scan), 0.006, &format!("{degrees}"));
        }
        let moved = flying(&circle, 0.3);
        assert_close(&project(&moved), &true_rays(&circle, &moved, &blobs), 0.006, "flying");
    }
    let circle = fan(60.0, 40, turn(8));
    let flat = circle.with_surface(Surface::Flat).unwrap();
    assert!(error(&project(&flat), &blobs.projections(&circle)) > 0.006);
}

#[test]
fn fbp_comes_within_one_percent_on_a_circle() {
    let blobs = Blobs::new(1.0);
    let offset = |scan: &Scan| scan.cropped(0..180, 0..1, 50..120).unwrap();
    let cases = [
        (fan(60.0, 1, turn(180)), 1, Weighting::Gaps),
        (fan(20.0, 16, turn(120)), 5, Weighting::Gaps),
        (flying(&fan(50.0, 16, turn(180)), 0.1), 1, Weighting::Gaps),
        (fan(60.0, 1, Angle::degrees(245.0).split(140)), 1, Weighting::Parker),
        (offset(&fan(60.0, 1, turn(180))), 1, Weighting::OffsetDetector),
    ];
    for (case, (scan, slices, weighting)) in cases.into_iter().enumerate() {
        let grid = cubes([slices, 44, 44], 1.2);
        assert_eq!(Fbp::weighting(&scan, &grid).unwrap(), weighting);
        let found = fbp(&scan, &grid, &blobs.projections(&scan));
        assert_close(&found, &blobs.volume(&grid), 0.01, &format!("case {case}"));
    }
}

#[test]
fn a_disc_that_fills_a_wide_fan_comes_out_level_with_and_without_padding() {
    let (scan, grid) = (fan(100.0, 1, turn(240)), cubes([1, 30, 30], 1.5));
    for pad in [false, true] {
        let found = apply(&scan, &grid, &ball(&scan, 38.0, 1.0), &|a, b| {
            Fbp::default().pad(pad).reconstruct(a, b).unwrap()
        });
        assert_close(&found, &Array3::ones(grid.shape()), 0.01, "the disc");
    }
}

#[test]
fn crops_bins_and_stacks_keep_each_ray_where_it_was() {
    let blobs = Blobs::new(1.0);
    let orbit = fan(60.0, 12, turn(6)).rising(9.0).unwrap();
    for scan in [altered(&orbit, |_, view| view), orbit] {
        let whole = blobs.projections(&scan);
        let part = scan.cropped([1, 2, 4], 2..9, 70..111).unwrap();
        let kept = whole.select(sinograph::ndarray::Axis(0), &[1, 2, 4]);
        assert_close(
            &blobs.projections(&part),
            &kept.slice(s![.., 2..9, 70..111]).to_owned(),
            1e-6,
            "a crop",
        );

        let g = Graph::new();
        g.output("binned", bin(g.input("b", scan.shape()), [2, 3]));
        let binned =
            blobs.projections(&scan.cropped(0..6, 0..12, 0..120).unwrap().binned([2, 3]).unwrap());
        assert_close(&binned, &run(&g, &[("b", &whole)])["binned"], 0.005, "a bin");
    }
    let stack = fan(60.0, 1, turn(6)).stacked(4).unwrap();
    assert_eq!(stack.cropped(0..6, 1..3, 5..50).unwrap().surface(), Surface::Curved);
}

#[test]
fn a_scan_toml_names_the_shape_and_every_output_keeps_it() {
    let scan = fan(50.0, 4, turn(60));
    let folder = tempdir().unwrap();
    let (path, b) = (folder.path(), Blobs::new(1.0).projections(&scan));
    save(path.join("b.npy"), &b);
    for (name, scan) in [("orbit", scan.clone()), ("vectors", flying(&scan, 0.05))] {
        fs::create_dir(path.join(name)).unwrap();
        job(&scan, &b, "columns=3:110").unwrap().preprocess(path.join(name).join("b.npy")).unwrap();
        let found = ScanFile::open(path.join(name)).unwrap();
        let rays = Blobs::new(1.0).projections(&scan).slice_move(s![.., .., 3..110]);
        assert_close(&Blobs::new(1.0).projections(found.scan()), &rays, 1e-6, name);
        sinograph(path, &format!("reconstruct {name} -o {name}.npy")).succeeds();
        let notes = fs::read_to_string(path.join(format!("{name}.npy.meta.json"))).unwrap();
        assert!(notes.contains(r#""detector_shape": "curved""#), "{notes}");
    }

    let keys = |beam: &str, shape: &str| {
        let keys = json!({"beam": beam, "detector": [2, 8], "detector_shape": shape, "angles_deg": [0, 90]});
        Scan::from_keys(keys).unwrap_err().to_string()
    };
    assert!(keys("parallel", "Curved").contains("a parallel beam has none"));
    assert!(keys("cone", "round").contains("expected `flat` or `curved`"));
}

#[test]
fn a_checkpoint_of_a_flat_detector_does_not_resume_on_a_curved_one() {
    let (flat, folder) = (altered(&cone([6, 2, 12]), |_, view| view), tempdir().unwrap());
    let state = folder.path().join("state").display().to_string();
    let options = format!("algorithm=sirt iterations=2 checkpoint={state}");
    let b = Blobs::new(0.2).projections(&flat);
    job(&flat, &b, &options).unwrap().volume().unwrap();
    let resumed =
        |scan: &Scan| job(scan, &b, &format!("{options} resume={state}")).unwrap().volume();
    let refusal = resumed(&curved(&flat)).unwrap_err().to_string();
    assert!(refusal.contains("another scan"), "{refusal}");
    assert!(resumed(&flat).is_ok());
}

#[test]
fn the_center_is_found_on_a_curved_detector() {
    let mut orbit = fan(60.0, 1, turn(360)).orbit().unwrap().clone();
    orbit.detector.center_column = 52.3;
    let b = Blobs::new(0.9).projections(&Scan::from_orbit(orbit.clone()).unwrap());
    let found = find_center(&orbit, b.slice(s![.., 0, ..])).unwrap();
    assert!((found - 52.3).abs() < 0.05, "{found}");
}

#[test]
fn what_is_no_cylinder_about_the_source_is_refused() {
    let scan = cone([4, 8, 40]);
    let refusal = |scan: Scan| scan.with_surface(Surface::Curved).unwrap_err().to_string();
    let slid = altered(&scan, |_, [source, detector, column, row]| {
        [source, detector + 10.0 * column, column, row]
    });
    assert!(refusal(slid).contains("turned away by 7.1 degrees"));
    assert!(refusal(sheared(&scan)).contains("not perpendicular"));
    let wide = Scan::cone(Detector::new(1, 150, [2.0; 2]), 50.0, 100.0, turn(4)).unwrap();
    assert!(refusal(wide).contains("spans 174 degrees"));

    let g = Graph::new();
    let a = g.projector(&rolled(&curved(&scan), 1.0), &cubes([8; 3], 1.0));
    assert!(a.with_model(Model::Resampled).unwrap_err().to_string().contains("it is curved"));
}

#[test]
fn astras_cylinder_converts_if_it_is_about_the_source() {
    // A clinical fan, whose focal spot flies 0.4 mm along its path and 2.7 mm toward the axis.
    let views = |radius: f64| {
        [0.0f64, 100.0, 230.0].map(|degrees| {
            let turn = DMat3::from_rotation_z(degrees.to_radians());
            let view = [[0.4, -592.3, 0.33], [0.0, 490.0, 0.0], [1.3, 0.0, 0.0], [0.0, 0.0, 1.1]];
            let view = view.map(|vector| turn * DVec3::from(vector));
            std::array::from_fn(|at| if at < 12 { view[at / 3][at % 3] } else { radius })
        })
    };
    let scan = astra::cyl_cone_vec(64, 736, views(1085.0)).unwrap();
    assert_eq!((scan.surface(), scan.shape()), (Surface::Curved, [3, 64, 736]));
    assert_eq!(scan.vectors()[1], views(1085.0)[1][..12]);
    let refusal = astra::cyl_cone_vec(64, 736, views(490.0)).unwrap_err().to_string();
    assert!(refusal.contains("radius of 490") && refusal.contains("the limit is 0.1"), "{refusal}");
}
