//! FBP for a beam that leans against the axis.

use std::f64::consts::TAU;
use std::fs;

use glam::{DMat3, DVec3};
use rayon::prelude::*;
use sinograph::algorithms::{Fbp, Krylov, Problem, Weighting};
use sinograph::ndarray::{Array3, Axis};
use sinograph::{Angle, Detector, Grid, Scan};
use tempfile::tempdir;

use crate::fbp::fbp;
use crate::support::geometries::*;
use crate::support::phantom::{Blobs, on_grid, on_rays};
use crate::support::{apply, assert_close, device, error, graph_of, plan_of, save, sinograph};

fn tilted(scan: sinograph::Result<Scan>, degrees: f64) -> Scan {
    let mut orbit = scan.unwrap().orbit().unwrap().clone();
    orbit.tilt = Angle::degrees(degrees);
    Scan::from_orbit(orbit).unwrap()
}

/// A Gaussian times a wave along x, with its exact line integrals. Its frequencies are within about
/// 20 degrees of that axis.
fn wave(scan: &Scan, grid: &Grid) -> (Array3<f32>, Array3<f32>) {
    let (center, width, wave) = (DVec3::new(2.0, -3.0, 1.0), 9.0, DVec3::X * TAU / 11.0);
    let at = |point: DVec3| {
        (-0.5 * point.length_squared() / (width * width)).exp() * wave.dot(point).cos()
    };
    let along = |ray: DVec3| width * TAU.sqrt() * (-0.5 * (width * wave.dot(ray)).powi(2)).exp();
    let b = on_rays(scan, |point, ray| at((point - center).reject_from(ray)) * along(ray));
    (on_grid(grid, |point| at(point - center)), b)
}

#[test]
fn what_lies_outside_the_missing_cone_comes_back_at_any_tilt() {
    let (_open, grid) = (device(), cubes([16, 20, 20], 2.0));
    let detector = |mm| Detector::new(150, 160, [mm; 2]).center_column(77.3);
    let parallel = |degrees| tilted(Scan::parallel(detector(0.5), turn(60)), degrees);
    let cone = |degrees| tilted(Scan::cone(detector(1.0), 200.0, 400.0, turn(60)), degrees);
    // As in a board inspector, whose detector lies level and turns with the source.
    let level = altered(&cone(50.0), |_, [source, detector, column, row]| {
        [source, detector, column, row.with_z(0.0).normalize() / 50f64.to_radians().sin()]
    });
    let cases = [
        parallel(10.0),
        parallel(-30.0),
        parallel(55.0),
        cone(10.0),
        cone(30.0),
        cone(-55.0),
        curved(&cone(30.0)),
        rolled(&cone(30.0), 1.0),
        level,
    ];
    cases.par_iter().enumerate().for_each(|(case, scan)| {
        assert_eq!(Fbp::weighting(scan, &grid).unwrap(), Weighting::Laminography);
        let (truth, b) = wave(scan, &grid);
        assert_close(&fbp(scan, &grid, &b), &truth, 0.02, &format!("case {case}"));
    });
    // A slight tilt counts as a misaligned circle, and is as exact.
    let (truth, b) = wave(&cone(5.0), &grid);
    assert_close(&fbp(&cone(5.0), &grid, &b), &truth, 0.02, "slight");
}

/// The two parts of a cube's spectrum outside a cone of so many degrees about the z axis. The window
/// smears that cone, so what lies next to it is left out too.
fn spectrum(volume: &Array3<f32>, degrees: f64) -> Array3<f32> {
    let side = volume.dim().0;
    // A window keeps the missing cone's long shadows from ending at the cube's faces.
    let window = |at: usize| (TAU / 2.0 * (at as f64 + 0.5) / side as f64).sin().powi(2);
    let mut parts = [volume.clone(), Array3::zeros(volume.dim())];
    let frequency = |at: usize| at as f64 - (side / 2) as f64;
    for axis in (0..3).map(Axis) {
        parts = [0, 1].map(|part| {
            Array3::from_shape_fn(volume.dim(), |index| {
                let mut index: [usize; 3] = index.into();
                let step = TAU * frequency(index[axis.0]) / side as f64;
                let term = |at: usize| {
                    index[axis.0] = at;
                    let value = DVec3::new(parts[0][index].into(), parts[1][index].into(), 0.0);
                    window(at) * (DMat3::from_rotation_z(step * at as f64) * value)[part]
                };
                (0..side).map(term).sum::<f64>() as f32
            })
        });
    }
    Array3::from_shape_fn([side, side, 2 * side], |(z, y, x)| {
        let own = DVec3::from([x / 2, y, z].map(frequency));
        let (sin, cos) = degrees.to_radians().sin_cos();
        let is_kept = own.truncate().length() * cos - own.z.abs() * sin > 1.5;
        if is_kept { parts[x % 2][[z, y, x / 2]] } else { 0.0 }
    })
}

#[test]
fn fbp_agrees_with_converged_cgls_outside_the_missing_cone() {
    let (grid, blobs) = (cubes([32; 3], 1.0), Blobs::new(0.5));
    let detector = |mm| Detector::new(72, 72, [mm; 2]);
    for scan in
        [Scan::parallel(detector(0.5), turn(48)), Scan::cone(detector(1.0), 150.0, 300.0, turn(48))]
    {
        let scan = tilted(scan, 30.0);
        let b = blobs.projections(&scan);
        let solved =
            apply(&scan, &grid, &b, &|a, b| Krylov::cgls(30).solve(&Problem::new(a, b)).unwrap());
        let (found, truth) = (fbp(&scan, &grid, &b), blobs.volume(&grid));
        assert!(error(&found, &truth) > 0.2, "the missing cone holds much of these blobs");
        let [found, solved, truth] = [found, solved, truth].map(|own| spectrum(&own, 30.0));
        assert_close(&found, &solved, 0.03, "FBP and CGLS");
        assert_close(&found, &truth, 0.03, "FBP and the blobs");
    }
}

#[test]
fn the_missing_cone_is_named_and_half_a_turn_gets_a_warning() {
    let scan = |angles| tilted(Scan::parallel(Detector::new(24, 24, [1.0; 2]), angles), 35.0);
    let (whole, folder) = (scan(Vec::from_iter(turn(30))), tempdir().unwrap());
    save(folder.path().join("b.npy"), &Blobs::new(0.25).projections(&whole));
    let text = "projections = 'b.npy'\n[geometry]\nbeam = 'parallel'\ntilt_deg = 35\n\
                angles_deg = { start = 0, step = 12 }";
    fs::write(folder.path().join("scan.toml"), text).unwrap();
    let said = sinograph(folder.path(), "reconstruct . -o x.npy").succeeds().err;
    assert!(
        said.contains("missing cone") && said.contains("within 35 degrees of the z axis"),
        "{said}"
    );
    assert!(!said.contains("warning"), "{said}");

    let half = scan(Vec::from_iter(half_turn(30)));
    let g = graph_of(&half, &cubes([8; 3], 1.0), half.shape(), &|a, b| {
        Fbp::default().reconstruct(a, b).unwrap()
    });
    assert!(plan_of(&g).warnings()[0].contains("cover 180 degrees, and FBP needs 360"));
}
