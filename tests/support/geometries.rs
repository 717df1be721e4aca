//! Small scans that between them reach every projector kernel.

use glam::{DMat3, DVec3};
use sinograph::{Angle, Detector, Grid, Scan, Shape};

pub fn turn(views: usize) -> impl Iterator<Item = Angle> {
    Angle::degrees(360.0).split(views)
}

pub fn half_turn(views: usize) -> impl Iterator<Item = Angle> {
    Angle::degrees(180.0).split(views)
}

/// Unit pixels, magnified twice.
pub fn cone([views, rows, columns]: Shape) -> Scan {
    let distance = 2.0 * rows.max(columns) as f64;
    Scan::cone(Detector::new(rows, columns, [2.0; 2]), distance, 2.0 * distance, turn(views))
        .unwrap()
}

pub fn parallel([views, rows, columns]: Shape) -> Scan {
    Scan::parallel(Detector::new(rows, columns, [1.0; 2]), half_turn(views)).unwrap()
}

pub fn cubes(shape: Shape, mm: f64) -> Grid {
    Grid::new(shape, [mm; 3]).unwrap()
}

/// Changes each view's source, detector, column and row.
pub fn altered(scan: &Scan, mut change: impl FnMut(usize, [DVec3; 4]) -> [DVec3; 4]) -> Scan {
    let vectors = scan.vectors().iter().enumerate().map(|(view, numbers)| {
        let changed = change(view, [0, 3, 6, 9].map(|at| DVec3::from_slice(&numbers[at..])));
        std::array::from_fn(|index| changed[index / 3][index % 3])
    });
    Scan::from_vectors(scan.beam(), scan.shape()[1], scan.shape()[2], vectors).unwrap()
}

pub fn helix(scan: &Scan, rise: f64) -> Scan {
    altered(scan, |view, [source, detector, column, row]| {
        let lift = DVec3::Z * rise * (view as f64 / scan.shape()[0] as f64 - 0.5);
        [source + lift, detector + lift, column, row]
    })
}

/// Tilts the whole beam out of the plane of rotation.
pub fn laminography(scan: &Scan, degrees: f64) -> Scan {
    altered(scan, |_, view| {
        view.map(|vector| {
            DMat3::from_axis_angle(view[2].normalize(), degrees.to_radians()) * vector
        })
    })
}

/// Turns the detector in its own plane.
pub fn rolled(scan: &Scan, degrees: f64) -> Scan {
    altered(scan, |_, [source, detector, column, row]| {
        let roll = DMat3::from_axis_angle(column.cross(row).normalize(), degrees.to_radians());
        [source, detector, roll * column, roll * row]
    })
}

/// Lets the detector's rows slope, and keeps its columns upright.
pub fn sheared(scan: &Scan) -> Scan {
    altered(scan, |_, [source, detector, column, row]| [source, detector, column + 0.05 * row, row])
}

/// Turns the detector about its rows.
pub fn pitched(scan: &Scan, degrees: f64) -> Scan {
    altered(scan, |_, [source, detector, column, row]| {
        let pitch = DMat3::from_axis_angle(column.normalize(), degrees.to_radians());
        [source, detector, column, pitch * row]
    })
}

/// Turns each view about an axis of its own.
pub fn scattered(scan: &Scan, seed: u64) -> Scan {
    let mut random = fastrand::Rng::with_seed(seed);
    altered(scan, |_, view| {
        let axis = DVec3::from([0; 3].map(|_| random.f64() - 0.5)).normalize();
        let rotation = DMat3::from_axis_angle(axis, 6.0 * random.f64());
        view.map(|vector| rotation * vector)
    })
}

pub fn all() -> Vec<(&'static str, Scan, Grid)> {
    let (scan, grid) = (cone([11, 14, 19]), cubes([13, 15, 17], 1.0));
    let shifted = Detector::new(14, 19, [1.5, 2.1]).center_row(4.25).center_column(11.6);
    let uneven =
        Grid::new([18, 15, 12], [0.6, 1.0, 1.3]).unwrap().centered_at([2.0, -1.5, 3.0]).unwrap();
    let wide = Scan::cone(Detector::new(40, 24, [3.0; 2]), 16.0, 32.0, turn(7)).unwrap();
    let fan = Scan::cone(Detector::new(1, 33, [0.01, 2.0]).center_row(5.0), 50.0, 100.0, turn(13))
        .unwrap();
    let sloping = altered(&parallel([9, 14, 19]), |_, [ray, detector, column, row]| {
        [ray + 0.3 * DVec3::Z, detector, column, row]
    });
    let flipped =
        altered(&scan, |_, [source, detector, column, row]| [source, detector, -column, -row]);
    // Close views across a change of the driving axis, from afar and from near.
    let arc = |distance: f64, rows| {
        let angles = (0..35).map(|view| Angle::degrees(25.0 + 1.1 * f64::from(view)));
        Scan::cone(Detector::new(rows, 37, [2.0; 2]), distance, 2.0 * distance, angles).unwrap()
    };
    let upside_down = |distance, rows| {
        altered(&arc(distance, rows), |_, [source, detector, column, row]| {
            [source, detector, column, -row]
        })
    };
    vec![
        ("cone, close views", arc(400.0, 67), cubes([70, 9, 133], 1.0)),
        ("cone, close views, flipped", upside_down(70.0, 34), cubes([33, 35, 34], 1.0)),
        ("cone, close views, coarse", arc(400.0, 120), cubes([60, 17, 18], 1.95)),
        ("cone, close views, coarse, flipped", upside_down(100.0, 63), cubes([30, 24, 25], 2.0)),
        ("cone, close views, fine", arc(70.0, 34), cubes([61, 35, 34], 0.52)),
        ("rolled, close views", rolled(&arc(90.0, 35), -2.0), cubes([37, 18, 20], 1.0)),
        ("rolled, large voxels", rolled(&cone([5, 40, 40]), 20.0), cubes([9, 17, 10], 2.5)),
        ("fan, large voxels", cone([9, 1, 5]), cubes([1, 2, 3], 2.7)),
        ("fan, wide", cone([6, 1, 150]), cubes([1, 131, 140], 1.0)),
        (
            "parallel, large voxels",
            parallel([7, 35, 60]),
            Grid::new([35, 9, 11], [1.0, 4.2, 4.2]).unwrap(),
        ),
        ("cone", scan.clone(), grid),
        ("cone, many views", cone([70, 9, 10]), cubes([8, 9, 9], 1.0)),
        ("cone, many far views", cone([53, 8, 80]), cubes([8, 40, 6], 1.0)),
        ("cone, tall", cone([3, 610, 6]), cubes([555, 5, 6], 1.1)),
        ("cone, deep", cone([5, 12, 80]), cubes([11, 75, 70], 1.0)),
        ("cone, few rows", cone([8, 3, 19]), cubes([5, 15, 17], 1.0)),
        ("cone, one row", cone([8, 1, 19]), cubes([3, 15, 17], 1.0)),
        ("cone, shifted", Scan::cone(shifted, 40.0, 90.0, turn(11)).unwrap(), uneven),
        ("cone, large voxels", cone([5, 70, 40]), cubes([17, 9, 10], 4.0)),
        ("cone, huge voxels", cone([3, 200, 60]), cubes([8, 2, 3], 25.0)),
        ("cone, small voxels", cone([5, 10, 9]), cubes([45, 30, 33], 0.25)),
        ("cone, steep", wide, cubes([20, 12, 12], 1.0)),
        ("cone, flipped", flipped, grid),
        ("cone, sheared", sheared(&arc(90.0, 35)), cubes([37, 18, 20], 1.0)),
        ("cone, sheared, far views", sheared(&scan), grid),
        ("helix", helix(&scan, 60.0), cubes([70, 15, 17], 1.0)),
        ("rolled", rolled(&scan, 1.0), grid),
        ("laminography", laminography(&scan, 55.0), grid),
        ("scattered", scattered(&scan, 1), uneven),
        ("fans, many", fan.stacked(37).unwrap(), Grid::new([37, 25, 31], [7.0, 1.0, 0.9]).unwrap()),
        ("fans, three", fan.stacked(3).unwrap(), cubes([3, 15, 17], 1.0)),
        ("fan", fan, Grid::new([1, 25, 31], [7.0, 1.0, 0.9]).unwrap()),
        ("parallel", parallel([12, 13, 19]), grid),
        ("parallel, many views", parallel([37, 40, 9]), cubes([40, 7, 8], 1.0)),
        ("parallel, very many views", parallel([261, 2, 9]), cubes([2, 7, 8], 1.0)),
        ("parallel, one slice", parallel([12, 1, 19]), cubes([1, 15, 17], 1.2)),
        ("parallel, two slices", parallel([12, 2, 19]), cubes([2, 15, 17], 1.0)),
        ("parallel, three slices", parallel([1, 3, 19]), cubes([3, 15, 17], 1.0)),
        ("parallel, shifted", Scan::parallel(shifted, half_turn(8)).unwrap(), uneven),
        ("parallel, sloping", sloping, grid),
        ("parallel, laminography", laminography(&parallel([9, 14, 19]), 60.0), grid),
    ]
}

/// Small parallel beams with level rays and rows, which the Fourier projector takes.
pub fn level() -> Vec<(&'static str, Scan, Grid)> {
    let (scan, grid) = (parallel([7, 5, 19]), cubes([5, 15, 17], 1.0));
    let voxels = |shape, mm| Grid::new(shape, mm).unwrap();
    let flipped = altered(&scan, |_, [ray, detector, column, row]| [ray, detector, -column, -row]);
    let jittered = altered(&scan, |view, [ray, detector, column, row]| {
        [
            ray,
            detector + (view as f64).sin() * column,
            (1.0 + 0.05 * view as f64) * column + 0.2 * ray,
            row,
        ]
    });
    let angles = [-720.0, 90.0, 90.0, 45.0, 180.0, 270.0, 333.3, 135.0].map(Angle::degrees);
    let offset =
        Scan::parallel(Detector::new(2, 12, [1.0; 2]).center_column(-1.3), angles).unwrap();
    vec![
        ("usual", scan.clone(), grid),
        ("one slice", parallel([5, 1, 8]), cubes([1, 6, 4], 1.0)),
        ("one voxel", parallel([1, 1, 1]), cubes([1, 1, 1], 1.0)),
        ("a stack", parallel([5, 1, 8]).stacked(3).unwrap(), cubes([3, 7, 6], 1.0)),
        ("many slices", parallel([4, 75, 7]), cubes([75, 5, 6], 1.0)),
        ("many views", parallel([301, 2, 9]), cubes([2, 7, 8], 1.0)),
        ("wide", parallel([3, 2, 70]), cubes([2, 61, 75], 1.0)),
        ("any angles", offset, cubes([2, 21, 20], 1.0)),
        ("jittered", jittered, grid),
        (
            "a region",
            parallel([6, 2, 90]),
            cubes([2, 9, 7], 1.0).centered_at([0.0, 20.0, -9.5]).unwrap(),
        ),
        ("large voxels", parallel([7, 3, 60]), voxels([3, 9, 11], [1.0, 4.2, 4.2])),
        ("oblong voxels", scan.clone(), voxels([5, 30, 7], [1.0, 0.45, 2.3])),
        ("between rows", parallel([7, 4, 19]), cubes([1, 15, 17], 1.0)),
        ("fewer slices", scan.clone(), cubes([3, 15, 17], 1.0)),
        ("thick slices", parallel([7, 14, 19]), voxels([4, 9, 8], [3.17, 1.0, 1.0])),
        ("thin slices", scan.clone(), voxels([17, 9, 8], [0.4, 1.0, 1.0])),
        ("flipped", flipped, cubes([4, 15, 17], 1.0).centered_at([0.7, 0.0, 0.0]).unwrap()),
    ]
}
