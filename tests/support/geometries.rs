//! Small scans that between them reach every projector kernel.

use glam::{DMat3, DVec3};
use sinograph::{Angle, Detector, Grid, Scan, Shape, Surface};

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
    let flat = Scan::from_vectors(scan.beam(), scan.shape()[1], scan.shape()[2], vectors).unwrap();
    flat.with_surface(scan.surface()).unwrap()
}

pub fn curved(scan: &Scan) -> Scan {
    scan.with_surface(Surface::Curved).unwrap()
}

/// Moves the source between four places: by so many mm along its path, and as many along z. It
/// does the latter on an anode of 7 degrees, and so also moves toward the axis.
pub fn flying(scan: &Scan, mm: f64) -> Scan {
    altered(scan, |view, [source, detector, column, row]| {
        let [across, along] = [view % 2, view / 2 % 2].map(|side| (side as f64 - 0.5) * mm);
        let outward = source.with_z(0.0).normalize();
        let moved = across * DVec3::Z.cross(outward) + along * (DVec3::Z + 8.1 * outward);
        [source + moved, detector, column, row]
    })
}

/// So many turns of so many views, magnified twice. The pitch is negative for the other hand.
pub fn winding(detector: Detector, radius: f64, pitch: f64, turns: f64, views: usize) -> Scan {
    let angles = Angle::degrees(360.0 * turns).split((turns * views as f64) as usize);
    let rise = pitch * detector.rows as f64 * detector.pixel_mm[0] / 2.0;
    Scan::cone(detector, radius, 2.0 * radius, angles).unwrap().rising(rise).unwrap()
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
    let broad = |rows, views| {
        let detector = Detector::new(rows, 45, [2.0; 2]).curved().center_column(19.25);
        let angles = (0..views).map(|view| Angle::degrees(25.0 + 2.3 * f64::from(view)));
        Scan::cone(detector.center_row(0.3 * rows as f64), 40.0, 80.0, angles).unwrap()
    };
    // Its outer rays pass far from the volume.
    let wide_fan = Scan::cone(Detector::new(9, 41, [2.0, 4.0]), 40.0, 70.0, turn(3)).unwrap();
    let long = |pitch| winding(Detector::new(9, 19, [2.0; 2]).curved(), 30.0, pitch, 9.0, 8);
    let mut all = vec![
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
    ];
    all.extend([
        ("curved, close views", broad(35, 21), cubes([37, 24, 26], 1.0)),
        ("curved, far views", curved(&scan), grid),
        ("curved, shifted", Scan::cone(shifted.curved(), 40.0, 90.0, turn(11)).unwrap(), uneven),
        ("curved, flipped", curved(&upside_down(70.0, 34)), cubes([33, 20, 21], 1.0)),
        ("curved, flying", flying(&broad(12, 9), 0.02), grid),
        ("wide fan", wide_fan.clone(), cubes([9, 15, 17], 1.0)),
        ("curved, wide fan", curved(&wide_fan), cubes([9, 15, 17], 1.0)),
        ("curved, few rows", broad(3, 5), cubes([5, 15, 17], 1.0)),
        ("curved, few views", broad(14, 3), grid),
        ("curved, large voxels", broad(40, 5), cubes([9, 7, 6], 4.0)),
        ("curved, rolled", rolled(&curved(&scan), 2.0), grid),
        ("curved, scattered", scattered(&broad(14, 7), 3), uneven),
        ("curved fan", broad(1, 30), cubes([1, 25, 31], 1.0)),
        ("curved fans", broad(1, 9).stacked(37).unwrap(), cubes([37, 25, 31], 1.0)),
        ("curved, long", long(1.2), cubes([83, 12, 11], 1.0)),
        ("curved, long, falling", rolled(&long(-1.1), 1.0), cubes([60, 7, 8], 1.2)),
        (
            "long, rolled",
            rolled(&long(1.1).with_surface(Surface::Flat).unwrap(), 2.0),
            cubes([70, 7, 8], 1.0),
        ),
    ]);
    all
}

/// Small helices that between them reach each kernel of helical FBP, and each case of its weights.
pub fn helices() -> Vec<(&'static str, Scan, Grid)> {
    let (detector, grid) = (Detector::new(10, 21, [2.0; 2]), cubes([41, 13, 14], 1.0));
    let flat = winding(detector, 200.0, 0.8, 4.5, 14);
    let backward = Scan::cone(detector, 40.0, 80.0, Angle::degrees(-900.0).split(40)).unwrap();
    let level = Scan::parallel(detector, Angle::degrees(1000.0).split(37)).unwrap();
    let off_axis = Grid::new([20, 9, 18], [1.3, 0.9, 0.7]).unwrap().centered_at([2.0, -1.0, 1.5]);
    let shifted = detector.curved().center_row(3.2).center_column(9.75);
    vec![
        ("flat", flat.clone(), grid),
        ("curved", winding(shifted, 30.0, -1.1, 6.0, 11), cubes([70, 18, 17], 1.0)),
        ("clockwise", backward.rising(7.0).unwrap(), off_axis.unwrap()),
        ("flying", flying(&curved(&flat), 0.2), grid),
        ("rolled", rolled(&flat, 2.0), grid),
        ("curved and rolled", rolled(&curved(&flat), -1.5), grid),
        ("few slices", flat, cubes([3, 13, 14], 1.0)),
        ("many views", winding(detector, 200.0, 0.5, 1.0, 530), cubes([8, 4, 5], 1.0)),
        ("parallel", level.rising(25.0).unwrap(), cubes([30, 9, 10], 2.0)),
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
