//! Crops, bins, every n-th view and a few slices: the geometry follows, and the object stays.

use std::fs;
use std::path::Path;

use sinograph::Grid;
use sinograph::ndarray::{Array3, s};
use tempfile::tempdir;

use crate::command_line::{parse, scan_folder};
use crate::support::geometries::{altered, cone, parallel};
use crate::support::phantom::Blobs;
use crate::support::{assert_close, error, noise, read, save, sinograph};

/// A reconstruction, and the grid that its notes give.
pub fn reconstructed(folder: &Path, arguments: &str) -> (Array3<f32>, Grid) {
    sinograph(folder, &format!("reconstruct -o out.npy --overwrite {arguments}")).succeeds();
    let notes = parse(&fs::read_to_string(folder.join("out.npy.meta.json")).unwrap());
    let triple = |key: &str| [0, 1, 2].map(|axis| notes["geometry"][key][axis].as_f64().unwrap());
    let grid =
        Grid::new(triple("volume_shape").map(|count| count as usize), triple("voxel_mm")).unwrap();
    (read(folder.join("out.npy")), grid.centered_at(triple("volume_center_mm")).unwrap())
}

#[test]
fn a_lopsided_crop_bins_and_every_third_view_leave_the_object_where_it_is() {
    let (folder, blobs) = (tempdir().unwrap(), Blobs::new(1.0));
    let angles = |step| format!("angles_deg = {{ start = 0, step = {step} }}");
    for (scan, geometry) in [
        (parallel([180, 48, 80]), format!("beam = \"parallel\"\n{}", angles(1))),
        (
            cone([180, 48, 80]),
            format!(
                "beam = \"cone\"\nsource_to_axis_mm = 160\nsource_to_detector_mm = 320\npixel_mm = 2\n{}",
                angles(2)
            ),
        ),
    ] {
        save(folder.path().join("rays.npy"), &blobs.projections(&scan));
        fs::write(
            folder.path().join("scan.toml"),
            format!("projections = \"rays.npy\"\n[geometry]\n{geometry}"),
        )
        .unwrap();
        for (options, shape) in [
            ("--rows 15:41 --columns 9:77", [26, 68, 68]),
            ("--bin 2 --every 3", [24, 40, 40]),
            ("--rows 18: --columns :73 --bin 3,2 --views 1: --every 3", [10, 36, 36]),
        ] {
            let (volume, grid) = reconstructed(folder.path(), &format!(". {options}"));
            assert_eq!(grid.shape(), shape);
            // The cone does not see its end slices from all sides, nor any beam its corners.
            let [z, y, x] = shape;
            let inner = |all: Array3<f32>| all.slice_move(s![2..z - 2, 8..y - 8, 8..x - 8]);
            assert_close(&inner(volume), &inner(blobs.volume(&grid)), 0.04, options);
        }
    }
}

#[test]
fn vectors_are_cropped_and_binned_as_an_orbit_is() {
    let mut orbit = cone([9, 14, 17]).orbit().unwrap().clone();
    (orbit.detector.roll, orbit.tilt) =
        (sinograph::Angle::degrees(3.0), sinograph::Angle::degrees(-2.0));
    let scan = sinograph::Scan::from_orbit(orbit).unwrap();
    let [a, b] = [&scan, &altered(&scan, |_, view| view)]
        .map(|scan| scan.cropped([7, 2], 3..14, 1..12).unwrap().binned([2, 3]).unwrap());
    assert_eq!((a.shape(), b.shape()), ([2, 5, 3], [2, 5, 3]));
    assert!(
        a.vectors().concat().iter().zip(b.vectors().concat()).all(|(a, b)| (a - b).abs() < 1e-9)
    );
}

#[test]
fn a_few_slices_are_those_of_the_whole_volume() {
    let folder = scan_folder();
    let cleaning = "--mend 0.001 --rings 2 --paganin 3e6 --energy-kev 30 --beam-hardening 1,0.5";
    for (options, tolerance) in [
        ("", 1e-5),
        (cleaning, 1e-4),
        ("--bin 2 --shape 24,14,14 --voxel-mm 1,2,2", 1e-5),
        ("--algorithm sirt --iterations 9", 0.02),
    ] {
        let (whole, grid) = reconstructed(folder.path(), format!(". {options}").trim());
        for slices in [11..12, 15..18] {
            let (few, own) = reconstructed(
                folder.path(),
                format!(". --slices {}:{} {options}", slices.start, slices.end).trim(),
            );
            assert_close(
                &few,
                &whole.slice(s![slices.clone(), .., ..]).to_owned(),
                tolerance,
                options,
            );
            assert!(
                (own.center_mm()[0] - grid.sliced(slices).unwrap().center_mm()[0]).abs() < 1e-9
            );
        }
    }
}

#[test]
fn what_is_left_out_is_not_read() {
    let (folder, mut rays) = (tempdir().unwrap(), noise([8, 9, 10], 1));
    (rays[[1, 4, 4]], rays[[2, 0, 4]], rays[[2, 4, 9]]) = (f32::NAN, f32::NAN, f32::NAN);
    for name in ["rays.npy", "rays.tif", "rays.h5"] {
        save(folder.path().join(name), &rays);
        let toml = format!(
            "projections = {name:?}\n[geometry]\nbeam = \"parallel\"\nangles_deg = {{ start = 0, step = 22.5 }}"
        );
        fs::write(folder.path().join("scan.toml"), toml).unwrap();
        let (before, _) = reconstructed(folder.path(), ". --every 2 --slices 3:6 --columns :9");
        sinograph(folder.path(), "reconstruct . -o out.npy --overwrite --every 2 --rows 3:6")
            .fails(1, &[name, "image 2 has NaN at row 4, column 9"]);
        assert_eq!(read(folder.path().join("out.npy")), before);
    }
}

#[test]
fn each_cleaning_option_counts_and_a_wrong_one_is_refused() {
    let folder = scan_folder();
    let mut seen = vec![reconstructed(folder.path(), ".").0];
    for options in [
        "--mend 0.001",
        "--rings",
        "--rings 2",
        "--beam-hardening 1,-0.3",
        "--white-level 1000",
        "--pixel-mm 2.1",
        "--views :40",
        "--paganin 3e6 --energy-kev 30",
        "--paganin 3e6 --energy-kev 30 --distance-mm 20",
    ] {
        let (volume, _) = reconstructed(folder.path(), &format!(". {options}"));
        assert!(seen.iter().all(|other| error(&volume, other) > 1e-4), "{options}");
        seen.push(volume);
    }
    for (options, words) in [
        ("--rows 30:40", "the 36 rows are 0:36"),
        ("--views 48:", "views"),
        ("--slices 24:25", "the 24 slices"),
        ("--slices 3:3", "A:B"),
        ("--bin 40", "cannot bin"),
        ("--rings 0", "width"),
        ("--beam-hardening 0,1", "first must be"),
        ("--paganin 100", "--energy-kev"),
        ("--energy-kev 20", "--paganin"),
        ("--paganin 1e15 --energy-kev 1", "past the limit"),
        ("--u16 1:0", "must rise"),
        ("--dataset data=/a", "write projections, flats"),
    ] {
        sinograph(folder.path(), &format!("reconstruct . -o b.npy {options}")).fails(2, &[words]);
    }
    let solve =
        "reconstruct . -o c.npy --overwrite --algorithm sirt --iterations 2 --checkpoint c.state";
    sinograph(folder.path(), &format!("{solve} --rings 2")).succeeds();
    sinograph(folder.path(), &format!("{solve} --resume --rings 3")).fails(1, &["other cleaning"]);
}
