//! Finding the center, by computation and by eye.

use std::fs;

use sinograph::algorithms::find_center;
use sinograph::ndarray::{Array2, Axis, s};
use sinograph::{Angle, Detector, Scan};

use crate::command_line::{parse, scan_folder};
use crate::files::refused;
use crate::support::phantom::on_rays;
use crate::support::{noise, sinograph};

/// Three unequal discs with sharp edges, under noise and stripes.
fn found(
    is_cone: bool,
    center: f64,
    [start, step]: [f64; 2],
    views: usize,
) -> sinograph::Result<f64> {
    let detector =
        Detector::new(1, 300, [if is_cone { 2.0 } else { 1.0 }; 2]).center_column(center);
    let angles = (0..views).map(|view| Angle::degrees(start + step * view as f64));
    let scan = if is_cone {
        Scan::cone(detector, 500.0, 1000.0, angles)
    } else {
        Scan::parallel(detector, angles)
    }
    .unwrap();
    let chords = on_rays(&scan, |point, ray| {
        let discs =
            [([10.0, -25.0], 70.0, 0.005), ([-30.0, 60.0], 25.0, 0.01), ([45.0, -20.0], 8.0, 0.03)];
        let chord = |([x, y], radius, density): ([f64; 2], f64, f64)| {
            2.0 * density
                * (radius * radius
                    - (point - glam::dvec3(x, y, 0.0)).reject_from(ray).length_squared())
                .max(0.0)
                .sqrt()
        };
        discs.map(chord).iter().sum()
    });
    let rays = chords + 0.03 * noise(scan.shape(), 1) + 0.01 * noise([1, 1, 300], 2);
    find_center(scan.orbit().unwrap(), rays.index_axis(Axis(1), 0))
}

#[test]
fn the_center_is_found_for_every_kind_of_turn() {
    for (name, is_cone, centers, angles, views) in [
        ("half a turn less a step", false, [131.3, 170.75], [0.0, 1.0], 180),
        ("half a turn in coarse steps, backwards", false, [140.4, 149.5], [77.0, -2.0], 90),
        ("half a turn with both ends", false, [110.6, 160.0], [-90.0, 1.5], 121),
        ("a full turn, offset", false, [20.2, 270.9], [10.0, 360.0 / 201.0], 201),
        ("golden angles", false, [145.1, 200.0], [0.0, 137.507_764], 233),
        ("a cone", true, [144.3, 157.5], [0.0, 2.0], 180),
        (
            "a cone, offset and backwards over more than a turn",
            true,
            [30.7, 262.1],
            [40.0, -0.7],
            517,
        ),
        ("a cone's short scan", true, [139.9, 153.3], [0.0, 1.0], 215),
        ("a cone over half a turn and a little", true, [139.9, 153.3], [0.0, 0.4], 471),
    ] {
        for center in centers {
            let found = found(is_cone, center, angles, views).unwrap();
            assert!((found - center).abs() < 0.3, "{name}: {found} for {center}");
        }
    }
}

#[test]
fn no_center_is_made_up() {
    refused(found(false, 150.0, [-60.0, 2.0], 61), &["under half a turn"]);
    refused(found(false, 20.0, [0.0, 1.0], 180), &["no center between"]);
    let scan = crate::support::geometries::cone([90, 1, 64]);
    for blank in [noise(scan.shape(), 1).remove_axis(Axis(1)), Array2::zeros([90, 64])] {
        refused(find_center(scan.orbit().unwrap(), blank.view()), &["no center between"]);
    }
}

#[test]
fn auto_mends_a_wrong_center_and_a_sweep_shows_each_under_its_number() {
    let folder = scan_folder();
    let (folder, toml) = (folder.path(), folder.path().join("scan.toml"));
    fs::write(
        &toml,
        fs::read_to_string(&toml).unwrap().replace("pixel_mm", "center_column = 23\npixel_mm"),
    )
    .unwrap();
    sinograph(folder, "reconstruct . -o a.npy --center auto --columns 3: --report a.json")
        .succeeds();
    let found = parse(&fs::read_to_string(folder.join("a.json")).unwrap())["center_column"]
        .as_f64()
        .unwrap();
    assert!((found - 19.5).abs() < 0.1, "{found}");

    sinograph(folder, "sweep . -o sheet.png --centers 15.5:27.5:4").succeeds();
    let mut reader = png::Decoder::new(std::io::BufReader::new(
        fs::File::open(folder.join("sheet.png")).unwrap(),
    ))
    .read_info()
    .unwrap();
    let mut sheet = Array2::zeros([reader.info().height as usize, reader.info().width as usize]);
    reader.next_frame(sheet.as_slice_mut().unwrap()).unwrap();
    let cells = Vec::from_iter(sheet.exact_chunks([sheet.nrows() / 2, sheet.ncols() / 2]));
    let bright = Vec::from_iter(
        cells
            .iter()
            .map(|cell| cell.slice(s![21.., ..]).iter().filter(|&&grey| grey > 240).count()),
    );
    assert!([0, 2, 3].iter().all(|&other| bright[1] > bright[other]), "{bright:?}");
    let label = cells[1].slice(s![3..18;3, 3..63;3]).mapv(|grey| if grey > 0 { '#' } else { ' ' });
    let label = Vec::from_iter(label.rows().into_iter().map(|row| row.iter().collect::<String>()));
    assert_eq!(
        label,
        [
            " #  ###     ### ### ",
            "##  # #     #   # # ",
            " #  ###     ### # # ",
            " #    #       # # # ",
            "### ###  #  ### ### "
        ]
    );
    sinograph(folder, "sweep . -o sheet.png --centers 20:10").fails(2, &["FIRST:LAST"]);
}
