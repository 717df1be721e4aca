//! Other tools' geometries, judged by where an off-center marker lands on the detector.

use glam::{DMat3, DVec3};
use serde_json::json;
use sinograph::algorithms::Fbp;
use sinograph::conventions::{astra, tigre::Geometry};
use sinograph::ndarray::{Array3, Axis};
use sinograph::{Angle, Beam, Detector, Grid, Result, Scan};

use crate::support::geometries::turn;
use crate::support::phantom::on_grid;
use crate::support::{apply, assert_close};

fn project(scan: &Scan, grid: &Grid, volume: &Array3<f32>) -> Array3<f32> {
    apply(scan, grid, volume, &|a, x| a.forward(x))
}

/// Each view's mean row, mean column and sum.
fn moments(projections: &Array3<f32>) -> Vec<[f64; 3]> {
    let views = projections.axis_iter(Axis(0)).map(|view| {
        let sum = |weight: fn((usize, usize)) -> usize| -> f64 {
            view.indexed_iter().map(|(at, &value)| weight(at) as f64 * f64::from(value)).sum()
        };
        let total = sum(|_| 1);
        [sum(|at| at.0) / total, sum(|at| at.1) / total, total]
    });
    views.collect()
}

#[track_caller]
fn assert_near(found: &[f64], truth: &[f64], tolerance: f64, what: &str) {
    assert_eq!(found.len(), truth.len(), "{what}");
    let near = found.iter().zip(truth).all(|(found, truth)| (found - truth).abs() <= tolerance);
    assert!(near, "{what}: found {found:?}, not {truth:?}");
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{words:?} is not in: {message}");
}

fn astra_image() -> (Grid, Array3<f32>) {
    let grid = astra::volume_2d(48, 64, Some([-10.0, 22.0, -16.0, 8.0])).unwrap();
    let image = Array3::from_shape_fn([1, 48, 64], |(_, row, column)| {
        (-((row as f32 - 14.0).powi(2) + (column as f32 - 41.0).powi(2)) / 18.0).exp()
    });
    (grid, image)
}

/// Each view's mean column and sum come from ASTRA 2.5.0's `linear` and `line_fanflat` projectors.
#[test]
fn astra_2d_sinograms_match_astras_own() {
    let angles = [0.3, 2.0, 4.1].map(Angle::radians);
    let rays = [
        [0.6, -0.8, 2.0, 1.0, 0.7, 0.4],
        [-2.0, -1.0, -3.0, 4.0, 0.3, -0.9],
        [0.1, 1.0, 5.0, 0.0, -0.8, 0.2],
    ];
    let fans = [
        [30.0, -90.0, -10.0, 40.0, 1.1, 0.4],
        [-80.0, -20.0, 50.0, 9.0, 0.3, -1.2],
        [5.0, 120.0, 9.0, -20.0, -0.9, 0.2],
    ];
    let fan = |width, origin_det| astra::fanflat(width, 96, angles, 100.0, origin_det);
    let cases = [
        (
            "parallel",
            astra::parallel(0.8, 96, angles),
            [60.614, 42.76, 39.009],
            [17.671, 17.671, 17.672],
        ),
        ("fanflat", fan(1.2, 50.0), [60.955, 42.225, 39.66], [18.229, 19.688, 16.344]),
        ("on the axis", fan(0.8, 0.0), [60.955, 42.225, 39.66], [18.229, 19.688, 16.344]),
        ("before the axis", fan(0.6, -30.0), [60.057, 42.576, 40.182], [17.013, 18.369, 15.255]),
        (
            "parallel_vec",
            astra::parallel_vec(96, rays),
            [56.062, 57.142, 40.579],
            [17.671, 15.043, 17.326],
        ),
        (
            "fanflat_vec",
            astra::fanflat_vec(96, fans),
            [57.999, 46.93, 44.411],
            [18.043, 16.36, 18.866],
        ),
    ];
    let (grid, image) = astra_image();
    for (name, scan, columns, sums) in cases {
        let found = moments(&project(&scan.unwrap(), &grid, &image));
        assert_near(&[0, 1, 2].map(|view| found[view][1]), &columns, 0.03, name);
        assert_near(&[0, 1, 2].map(|view| found[view][2] / sums[view]), &[1.0; 3], 0.01, name);
    }

    // Only the columns: ASTRA's sums change with the view when its pixels are not square.
    let oblong = astra::volume_2d(48, 64, Some([-10.0, 22.0, -22.0, 14.0])).unwrap();
    let found = moments(&project(&astra::parallel(0.8, 96, angles).unwrap(), &oblong, &image));
    assert_near(&[0, 1, 2].map(|view| found[view][1]), &[61.492, 45.46, 36.579], 0.03, "oblong");
}

/// Negating y reverses the columns and the sense of rotation, which must not upset FBP.
#[test]
fn astra_2d_scans_reconstruct_by_fbp() {
    let (grid, image) = astra_image();
    for scan in
        [astra::fanflat(0.6, 200, turn(120), 100.0, 50.0), astra::parallel(0.4, 200, turn(121))]
    {
        let scan = scan.unwrap();
        let sinogram = project(&scan, &grid, &image);
        let found =
            apply(&scan, &grid, &sinogram, &|a, b| Fbp::default().reconstruct(a, b).unwrap());
        assert_close(&found, &image, 0.05, "FBP");
    }
}

/// The vectors and the shapes come from ASTRA 2.5.0's `geom_2vec` and `geom_size`.
#[test]
fn astra_3d_geometries_match_astras_own() {
    let angle = [Angle::radians(2.0)];
    let steps = [-0.332917, 0.727438, 0.0, 0.0, 0.0, 1.5];
    let cone = astra::cone(0.8, 1.5, 5, 7, angle, 100.0, 50.0).unwrap();
    let parallel = astra::parallel3d(0.8, 1.5, 5, 7, angle).unwrap();
    for (scan, ends) in [
        (cone, [90.929743, 41.614684, 0.0, -45.464871, -20.807342, 0.0]),
        (parallel, [0.909297, 0.416147, 0.0, 0.0, 0.0, 0.0]),
    ] {
        assert_eq!(scan.shape(), [1, 5, 7]);
        assert_near(&scan.vectors()[0], &[ends, steps].concat(), 1e-6, "vectors");
    }

    let grid = astra::volume_3d(4, 5, 6, Some([0.0, 10.0, -3.0, 1.0, 2.0, 5.0])).unwrap();
    assert_eq!(grid.shape(), [6, 4, 5]);
    assert_eq!((grid.voxel_mm(), grid.center_mm()), ([0.5, 1.0, 2.0], [3.5, -1.0, 5.0]));
    assert_eq!(astra::volume_3d(4, 5, 6, None).unwrap(), Grid::new([6, 4, 5], [1.0; 3]).unwrap());

    let near = astra::cone(0.8, 1.5, 24, 40, angle, 100.0, -30.0).unwrap();
    let ends = [90.929743, 41.614684, 0.0, 27.278923, 12.484405, 0.0];
    let vectors = [ends, steps].concat().try_into().unwrap();
    let truth = Scan::from_vectors(near.beam(), 24, 40, [vectors]).unwrap();
    let grid = Grid::new(N_VOXEL, D_VOXEL).unwrap();
    let [found, truth] = [near, truth].map(|scan| project(&scan, &grid, &marker()));
    assert_close(&found, &truth, 1e-4, "a detector before the axis");
}

const PEERS_DEGREES: [f64; 5] = [20.0, 130.0, 240.0, 350.0, 460.0];

/// Compares the moments of three unlike Gaussians' projections with those that a peer gave on a GPU.
#[track_caller]
fn assert_like_peer(scan: &Scan, truth: [[f64; 3]; 5], what: &str) {
    let grid = Grid::new([48, 80, 80], [1.0; 3]).unwrap();
    let blobs = [
        ([22.0, -9.0, 6.0], 4.0, 1.0),
        ([-14.0, 18.0, -8.0], 3.0, 0.7),
        ([-5.0, -24.0, 2.0], 3.5, 0.4),
    ];
    let volume = on_grid(&grid, |point| {
        let blob = |(center, width, peak): ([f64; 3], f64, f64)| {
            peak * (-0.5 * (point.distance(center.into()) / width).powi(2)).exp()
        };
        blobs.map(blob).iter().sum()
    });
    for (found, truth) in moments(&project(scan, &grid, &volume)).iter().zip(truth) {
        // LEAP's own are up to 0.035 pixels from those of the exact integrals.
        assert_near(&found[..2], &truth[..2], 0.05, what);
        assert_near(&[found[2] / truth[2]], &[1.0], 0.005, what);
    }
}

/// LEAP 1.26 had `set_conebeam` with the same numbers, `set_curvedDetector`, and a `helicalPitch` of
/// the rise over 2 pi. For the tilt it had `set_modularbeam`: its own view at angle zero, turned
/// about x to raise the source, and then about z.
#[test]
fn curved_helices_and_a_tilted_axis_match_leaps_projections() {
    let cases = [
        (
            json!({"detector_shape": "curved", "rise_per_turn_mm": 14}),
            [
                [58.52, 68.81, 2724.0],
                [50.69, 41.21, 2283.0],
                [39.94, 55.48, 1835.0],
                [39.7, 71.17, 2375.0],
                [35.18, 43.46, 2706.0],
            ],
        ),
        (
            json!({"detector_shape": "curved", "rise_per_turn_mm": -14}),
            [
                [34.8, 68.73, 2699.0],
                [39.88, 41.3, 2275.0],
                [39.94, 55.48, 1835.0],
                [50.93, 71.22, 2383.0],
                [59.11, 43.38, 2728.0],
            ],
        ),
        (
            json!({"tilt_deg": 30}),
            [
                [35.9, 70.06, 2871.0],
                [40.64, 39.39, 2513.0],
                [44.01, 56.67, 1903.0],
                [39.41, 73.42, 2558.0],
                [35.91, 42.73, 2850.0],
            ],
        ),
    ];
    for (more, truth) in cases {
        let mut keys = json!({
            "beam": "cone", "detector": [80, 120], "pixel_mm": [1.5, 1.6], "center_row": 41,
            "center_column": 57.25, "source_to_axis_mm": 100, "source_to_detector_mm": 180,
            "angles_deg": PEERS_DEGREES,
        });
        keys.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        assert_like_peer(&Scan::from_keys(keys).unwrap().0, truth, &more.to_string());
    }
}

/// The moments are ASTRA 2.5.0's.
#[test]
fn a_cylinder_matches_astras_projections() {
    let views = PEERS_DEGREES.map(|degrees| {
        let (turn, z) =
            (DMat3::from_rotation_z(degrees.to_radians()), 14.0 * (degrees - 240.0) / 360.0);
        let view = [[0.0, -100.0, z], [0.0, 80.0, z + 2.0], [1.6, 0.0, 0.0], [0.0, 0.0, 1.5]];
        let view = view.map(|vector| turn * DVec3::from(vector));
        std::array::from_fn(|at| if at < 12 { view[at / 3][at % 3] } else { 180.0 })
    });
    let truth = [
        [55.72, 71.06, 2728.0],
        [47.89, 43.45, 2290.0],
        [37.11, 57.74, 1839.0],
        [36.87, 73.41, 2371.0],
        [32.34, 45.71, 2709.0],
    ];
    assert_like_peer(&astra::cyl_cone_vec(80, 120, views).unwrap(), truth, "cyl_cone_vec");
}

const N_DETECTOR: [usize; 2] = [48, 72];
const D_DETECTOR: [f64; 2] = [1.25, 1.0];
const N_VOXEL: [usize; 3] = [20, 24, 28];
const D_VOXEL: [f64; 3] = [1.5, 1.25, 1.0];

/// A blob at x = 5, y = -4 and z = 3 mm from the volume's center.
fn marker() -> Array3<f32> {
    Array3::from_shape_fn(N_VOXEL, |(z, y, x)| {
        let offset = [1.5 * (z as f32 - 11.5), 1.25 * (y as f32 - 8.3), x as f32 - 18.5];
        (-offset.iter().map(|mm| mm * mm).sum::<f32>() / 8.0).exp()
    })
}

fn cone_at(dsd: f64, dso: f64) -> Geometry {
    Geometry::cone(dsd, dso, N_DETECTOR, D_DETECTOR, N_VOXEL, D_VOXEL)
}

/// At angle zero the marker is 200 mm from the source, and lands on v = 6, u = -8 mm.
fn cone() -> Geometry {
    cone_at(400.0, 205.0)
}

/// The truth is `[v, u]` in mm from the detector's middle. TIGRE was not run: the numbers follow,
/// by similar triangles, from where its projectors' source code puts source and pixels.
#[track_caller]
fn assert_lands(geometry: Geometry, degrees: [f64; 3], truth: [f64; 2]) {
    let (scan, grid) = geometry.build_euler([degrees.map(Angle::degrees)]).unwrap();
    let [row, column, _] = moments(&project(&scan, &grid, &marker()))[0];
    assert_near(&[(row - 23.5) * 1.25, column - 35.5], &truth, 0.15, "the shadow");

    // Perspective skews a blob's shadow, so its center is also followed exactly.
    let [z, y, x] = grid.center_mm();
    let point = DVec3::new(x + 5.0, y - 4.0, z + 3.0);
    let [source, detector, column, row] =
        [0, 3, 6, 9].map(|at| DVec3::from_slice(&scan.vectors()[0][at..]));
    let ray = if scan.beam() == Beam::Cone { point - source } else { source };
    let pixel = DMat3::from_cols(row, column, ray).inverse() * (point - detector);
    assert_near(&[pixel.x * 1.25, pixel.y], &truth, 1e-9, "the center");
}

fn magnified(depth: f64, mm: [f64; 2]) -> [f64; 2] {
    mm.map(|mm| mm * 400.0 / depth)
}

const ZERO: [f64; 3] = [0.0; 3];
const QUARTER: [f64; 3] = [90.0, 0.0, 0.0];

#[test]
fn tigre_distances_and_angles_place_the_marker() {
    assert_lands(cone(), ZERO, [6.0, -8.0]);
    assert_lands(cone_at(500.0, 205.0), ZERO, [7.5, -10.0]);
    assert_lands(cone_at(400.0, 255.0), ZERO, [4.8, -6.4]);
    // The source is on +y, and u runs along -x.
    assert_lands(cone(), QUARTER, magnified(209.0, [3.0, -5.0]));
    // The source is on -z, with v along x and u along y; then with v along y and u along -x.
    assert_lands(cone(), [0.0, 90.0, 0.0], magnified(208.0, [5.0, -4.0]));
    assert_lands(cone(), [90.0, 90.0, 0.0], magnified(208.0, [-4.0, -5.0]));
    // The source is on +y, with v along x and u along z.
    assert_lands(cone(), [0.0, 90.0, 90.0], magnified(209.0, [5.0, 3.0]));
}

#[test]
fn tigre_offsets_place_the_marker() {
    let moved = cone().off_origin([1.0, 2.0, -4.0]);
    assert_lands(moved.clone(), ZERO, magnified(204.0, [4.0, -2.0]));
    assert_lands(moved, QUARTER, magnified(207.0, [4.0, -1.0]));
    let slid = cone().off_detector([2.0, -3.0]);
    assert_lands(slid.clone(), ZERO, [4.0, -5.0]);
    assert_lands(slid, QUARTER, [1200.0 / 209.0 - 2.0, -2000.0 / 209.0 + 3.0]);
    assert_lands(cone().cor(3.0), ZERO, [6.0, -14.0]);
    assert_lands(cone().cor(3.0), QUARTER, magnified(209.0, [3.0, -8.0]));
    // COR ignores the later Euler angles, so here it only moves the source away.
    assert_lands(cone().cor(30.0), [0.0, 90.0, 90.0], magnified(239.0, [5.0, 3.0]));
}

#[test]
fn tigre_detector_rotations_place_the_marker() {
    let turned = |degrees: [f64; 3]| cone().rot_detector(degrees.map(Angle::degrees));
    assert_lands(turned([90.0, 0.0, 0.0]), ZERO, [8.0, 6.0]);
    assert_lands(turned([90.0, 0.0, 0.0]), QUARTER, magnified(209.0, [5.0, 3.0]));
    // The offset does not turn with the detector.
    assert_lands(turned([90.0, 0.0, 0.0]).off_detector([2.0, -3.0]), ZERO, [5.0, 4.0]);

    // The marker's ray gains 0.015 in z and loses 0.02 in y for each mm of depth.
    let (sin, cos) = 30f64.to_radians().sin_cos();
    // About y, the higher rows come toward the source.
    let v = 6.0 / (cos + 0.015 * sin);
    let u = -0.02 * (400.0 - v * sin);
    assert_lands(turned([0.0, 30.0, 0.0]), ZERO, [v, u]);
    assert_lands(turned([90.0, 30.0, 0.0]), ZERO, [-u, v]);
    assert_lands(turned([0.0, -30.0, 180.0]), ZERO, [v, -u]);
    // About z, the higher columns go away from it.
    let u = -8.0 / (cos + 0.02 * sin);
    let v = 0.015 * (400.0 + u * sin);
    assert_lands(turned([0.0, 0.0, 30.0]), ZERO, [v, u]);
    assert_lands(turned([90.0, 0.0, 30.0]), ZERO, [-u, v]);
}

#[test]
fn tigre_parallel_beams_place_the_marker() {
    let parallel = || Geometry::parallel(N_DETECTOR, D_DETECTOR, N_VOXEL, D_VOXEL);
    assert_lands(parallel(), ZERO, [3.0, -4.0]);
    assert_lands(parallel(), QUARTER, [3.0, -5.0]);
    assert_lands(parallel().off_origin([1.0, 2.0, -4.0]), QUARTER, [4.0, -1.0]);
    assert_lands(parallel().off_detector([2.0, -3.0]), ZERO, [1.0, -1.0]);
    assert_lands(parallel().cor(3.0), QUARTER, [3.0, -8.0]);
    assert_lands(parallel().rot_detector(QUARTER.map(Angle::degrees)), ZERO, [4.0, 3.0]);
}

#[test]
fn tigre_fields_may_differ_in_each_view() {
    let (dsd, dso, cor) = ([400.0, 450.0], [205.0, 190.0], [1.0, -2.0]);
    let (origin, offset) = ([[1.0, 2.0, -4.0], [-3.0, 0.5, 2.0]], [[2.0, -3.0], [-1.0, 4.0]]);
    let tilt = [[5.0, -3.0, 8.0], [-9.0, 4.0, 2.0]].map(|turns| turns.map(Angle::degrees));
    let angles = [20.0, 130.0].map(Angle::degrees);
    let (scan, grid) =
        Geometry::cone(dsd.to_vec(), dso.to_vec(), N_DETECTOR, D_DETECTOR, N_VOXEL, D_VOXEL)
            .off_origin(origin.to_vec())
            .off_detector(offset.to_vec())
            .rot_detector(tilt.to_vec())
            .cor(cor.to_vec())
            .build(angles)
            .unwrap();
    let both = project(&scan, &grid, &marker());
    for view in 0..2 {
        let alone = cone_at(dsd[view], dso[view]).off_origin(origin[view]).cor(cor[view]);
        let alone = alone.off_detector(offset[view]).rot_detector(tilt[view]);
        let (scan, grid) = alone.build([angles[view]]).unwrap();
        let truth = project(&scan, &grid, &marker());
        assert_close(&both.select(Axis(0), &[view]), &truth, 1e-5, "one view of two");
    }
}

/// The manual gives these rules for writing a `scan.toml`.
#[test]
fn a_plain_tigre_scan_is_ours_a_quarter_turn_on() {
    let (found, _) = cone().off_detector([2.5, -3.0]).build(turn(5)).unwrap();
    let detector = Detector::new(48, 72, D_DETECTOR).center_row(21.5).center_column(38.5);
    let angles = turn(5).map(|angle| Angle::degrees(angle.to_degrees() + 90.0));
    let truth = Scan::cone(detector, 205.0, 400.0, angles).unwrap();
    assert_near(found.vectors().as_flattened(), truth.vectors().as_flattened(), 1e-9, "vectors");
}

#[test]
fn impossible_numbers_are_refused() {
    assert_refused(astra::fanflat(1.0, 8, turn(4), 100.0, -100.0), "source_origin + origin_det");
    assert_refused(astra::cone(1.0, 1.0, 8, 8, turn(4), 100.0, f64::NAN), "origin_det");
    assert_refused(astra::parallel(-1.0, 8, turn(4)), "pixel");
    assert_refused(astra::parallel_vec(8, [[1.0, 0.0, 0.0, 0.0, 1.0, 0.0]]), "do not cross");
    assert_refused(astra::volume_2d(8, 8, Some([-1.0, 1.0, 1.0, -1.0])), "min_y (1)");
    assert_refused(astra::volume_2d(0, 8, Some([-1.0, 1.0, -1.0, 1.0])), "number of voxels");
    assert_refused(cone_at(205.0, 400.0).build(turn(4)), "DSD (205) is less than DSO");
    assert_refused(cone().cor(vec![0.0; 3]).build(turn(4)), "COR has 3 values");
    assert_refused(cone().off_origin(Vec::new()).build(turn(4)), "offOrigin has 0 values");
    assert_refused(cone().cor(f64::NAN).build(turn(4)), "not a finite number");
    assert_refused(cone().build([]), "number of views");
    assert_refused(
        Geometry::parallel([4; 2], [1.0, -1.0], [4; 3], [1.0; 3]).build(turn(4)),
        "width",
    );
}
