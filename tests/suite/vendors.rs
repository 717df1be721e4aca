//! Simulated scans as laboratory scanners and electron microscopes save them. Each is built from
//! vectors in the scanner's own terms, and its phantom has no symmetry that would hide a sign.

use std::fs;
use std::path::Path;

use glam::{DMat3, DVec3};
use proptest::prelude::*;
use sinograph::io::ScanFile;
use sinograph::{Beam, Scan};
use tempfile::{TempDir, tempdir};

use crate::files::{refused, save_u16};
use crate::support::phantom::Blobs;
use crate::support::{assert_close, sinograph};
use crate::windows::reconstructed;

const NIKON: &str = "[XTekCT]\r\nName=a b\r\nInputSeparator=_\r\nSrcToObject=200\r\nSrcToDetector=400\r\n\
    DetectorPixelsX=72\r\nDetectorPixelSizeX=2\r\nDetectorPixelsY=40\r\nDetectorPixelSizeY=2.5\r\nUnits=mm\r\n\
    Projections=60\r\nInitialAngle=40\r\nAngularStep=6\r\nWhiteLevel=60000\r\n";
const BRUKER: &str = "[Acquisition]\r\nFilename Prefix=a~01\r\nNumber Of Files=  60\r\nNumber of Rows=  40\r\n\
    Number of Columns=  72\r\nImage Pixel Size (um)=1000.0\r\nObject to Source (mm)=200\r\nCamera to Source (mm)=400\r\n\
    Optical Axis (line)=  22\r\nReference Intensity=60000\r\nRotation Step (deg)=6.000\r\nRotation Direction=CC\r\n\
    [Reconstruction]\r\nSub-scan post alignment [0]=0.0\r\nSub-scan post alignment [1]=1.5\r\n";
const GE: &str = "[CalibValue]\r\nNumberImages=18\r\n[Geometry]\r\nFDD=400,0\r\nFOD=200,0\r\nVoxelSizeX=1\r\nVoxelSizeY=1\r\n\
    CalibValue=-3\r\ncx=36.5\r\ncy=17\r\nTilt=0.000\r\n[CT]\r\nNumberImages=60\r\nRotationSector=360\r\n\
    [Image]\r\nDimX=72\r\nDimY=40\r\nFreeRay=60000\r\n";

/// A fixed source and detector, whose central ray hits `[row, column]`, and a stage that turns the
/// object about `axis`.
fn scanner(
    height: f64,
    [row, column]: [f64; 2],
    axis: DVec3,
    degrees: impl Iterator<Item = f64>,
) -> Scan {
    let detector = DVec3::new(2.0 * (35.5 - column), 200.0, height * (19.5 - row));
    let fixed = [-200.0 * DVec3::Y, detector, 2.0 * DVec3::X, height * DVec3::Z];
    let upright = DMat3::from_quat(glam::DQuat::from_rotation_arc(axis.normalize(), DVec3::Z));
    let view = |degrees: f64| {
        let seen =
            fixed.map(|vector| DMat3::from_rotation_z(-degrees.to_radians()) * upright * vector);
        std::array::from_fn(|index| seen[index / 3][index % 3])
    };
    Scan::from_vectors(Beam::Cone, 40, 72, degrees.map(view)).unwrap()
}

fn saved(scan: &Scan, name: impl Fn(usize) -> String) -> TempDir {
    let (folder, rays) = (tempdir().unwrap(), Blobs::new(1.0).projections(scan));
    for (view, image) in
        rays.mapv(|ray| (60000.0 * (-ray).exp()).round() as u16).outer_iter().enumerate()
    {
        save_u16(folder.path().join(name(view)), image);
    }
    folder
}

/// Within the slices that every view sees.
#[track_caller]
fn assert_phantom(folder: &Path, header: &str, text: &str) -> Vec<String> {
    fs::write(folder.join(header), text).unwrap();
    let (volume, grid) = reconstructed(folder, ". --shape 20,40,40");
    assert_close(&volume, &Blobs::new(1.0).volume(&grid), 0.015, text);
    ScanFile::open(folder).unwrap().warnings().into()
}

fn steps(start: f64, step: f64) -> impl Iterator<Item = f64> {
    (0..=60).map(move |view| start + step * f64::from(view))
}

#[test]
fn nikons_old_and_new_keys_for_the_axis_give_the_same_volume() {
    // The axis is seen 5 mm right of the middle, and drifts 4 mm further over the detector's 100.
    let scan = scanner(2.5, [19.5, 38.0], DVec3::new(0.04, 0.0, 1.0), steps(40.0, 6.0));
    let folder = saved(&scan, |view| format!("a b_{:04}.tif", view + 1));
    let [old, new] = [
        "CentreOfRotationTop=3\nCentreOfRotationBottom=7",
        "ObjectOffsetX=2.5\nObjectRoll=2.29061",
    ]
    .map(|keys| {
        assert_eq!(assert_phantom(folder.path(), "a b.xtekct", &format!("{NIKON}{keys}")), [""; 0]);
        crate::support::read(folder.path().join("out.npy"))
    });
    assert_close(&old, &new, 1e-5, "the two headers");
    let both = format!(
        "{NIKON}ObjectOffsetX=2.5\nObjectRoll=2.29061\nCentreOfRotationTop=9\nObjectOffsetY=0.3\nCoefX2=0.0"
    );
    let warnings = assert_phantom(folder.path(), "a b.xtekct", &both).concat();
    assert!(
        ["CentreOfRotationTop = 9", "ObjectOffsetY = 0.3"].iter().all(|key| warnings.contains(key))
            && !warnings.contains("Coef"),
        "{warnings}"
    );
}

#[test]
fn nikons_measured_angles_tilt_and_detector_offsets_are_used() {
    let turns =
        Vec::from_iter(steps(0.0, 6.0).map(|degrees| degrees + 8.0 * degrees.to_radians().sin()));
    let scan = scanner(
        2.5,
        [21.5, 34.0],
        DVec3::new(0.0, -0.035, 1.0),
        turns.iter().map(|turn| 40.0 + turn),
    );
    let folder = saved(&scan, |view| format!("A B_{:04}.TIF", view + 1));
    let header = format!("{NIKON}ObjectTilt=2\nDetectorOffsetX=3\nDetectorOffsetY=5");
    let rows = |row: fn(usize, f64) -> String| {
        String::from_iter(turns.iter().zip(1..).map(|(&turn, view)| row(view, turn)))
    };
    for (name, text) in [
        ("a b.ang", "Proj Angle\r\n".to_owned() + &rows(|view, turn| format!("{view}:\t{:07.3}\r\n", (turn + 40.0) % 360.0))),
        ("_ctdata.txt", "Projections\tFrames\tExposure(ms)\r\n60\t1\t708.00\r\nProjection\tAngle(deg)\tTime(s)\r\n".to_owned() + &rows(|view, turn| format!("{view}\t{turn:08.4}\t{view}.7\r\n"))),
    ] {
        fs::write(folder.path().join(name), &text).unwrap();
        assert_phantom(folder.path(), "a b.xtekct", &header);
        fs::write(folder.path().join(name), &text[..text[..400].rfind('\n').unwrap()]).unwrap();
        refused(ScanFile::open(folder.path()), &[name, "60 projections"]);
        fs::remove_file(folder.path().join(name)).unwrap();
    }
}

#[test]
fn a_skyscan_turns_either_way() {
    for (direction, step) in [("CC", -6.0), ("CW", 6.0)] {
        let folder =
            saved(&scanner(2.0, [17.0, 34.0], DVec3::Z, steps(0.0, step).take(60)), |view| {
                format!("a~01{view:08}.tif")
            });
        for (other, text) in [("a~01_arc.tif", "not a projection"), ("notes.log", "not a scan")] {
            fs::write(folder.path().join(other), text).unwrap();
        }
        let warnings = assert_phantom(folder.path(), "a~01.log", &BRUKER.replace("CC", direction));
        assert!(warnings.concat().contains("[1] = 1.5 is unconfirmed"));
    }
}

#[test]
fn a_phoenix_scan_is_read_and_a_missing_image_is_named() {
    let folder = saved(&scanner(2.0, [17.0, 33.5], DVec3::Z, steps(0.0, -6.0)), |view| {
        format!("a{:05}.tif", view + 1)
    });
    assert_phantom(folder.path(), "a.pca", GE);
    fs::remove_file(folder.path().join("a00017.tif")).unwrap();
    sinograph(folder.path(), "info .").succeeds();
    sinograph(folder.path(), "reconstruct . -o b.tif").fails(1, &["a.pca", "number 17 is missing"]);
    for (right, wrong, words) in [
        ("FDD=400", "FDD=100", "nearer than the axis"),
        ("DimX=72", "DimX=7200000000", "DimX"),
        ("FOD", "F", "no FOD"),
    ] {
        fs::write(folder.path().join("a.pca"), GE.replace(right, wrong)).unwrap();
        refused(ScanFile::open(folder.path()), &["a.pca", words]);
    }
}

/// Floats, with pixels of 1 mm.
fn mrc(scan: &Scan) -> Vec<u8> {
    let ([views, rows, columns], mut header) =
        (scan.shape().map(|count| count as u32), [0u32; 256]);
    header[..4].copy_from_slice(&[columns, rows, views, 2]);
    header[7..10].copy_from_slice(&[columns, rows, views]);
    header[10..13]
        .copy_from_slice(&[columns, rows, views].map(|count| (count as f32 * 1e7).to_bits()));
    let pixels = Blobs::new(1.0).projections(scan).into_iter().map(f32::to_bits);
    header.into_iter().chain(pixels).flat_map(u32::to_le_bytes).collect()
}

#[test]
fn a_tilt_series_takes_its_angles_from_beside_it() {
    let (folder, tilts) = (tempdir().unwrap(), Vec::from_iter(steps(-90.0, 3.0).take(60)));
    let angles = tilts.iter().map(|&tilt| sinograph::Angle::degrees(tilt));
    let scan = Scan::parallel(sinograph::Detector::new(20, 72, [1.0; 2]), angles).unwrap();
    fs::write(folder.path().join("a_ali.mrc"), mrc(&scan)).unwrap();
    refused(ScanFile::open(folder.path()), &["a_ali.mrc", "angles are missing"]);
    assert_phantom(
        folder.path(),
        "a.tlt",
        &String::from_iter(tilts.iter().map(|tilt| format!("{tilt:7.2}\n"))),
    );
    fs::write(folder.path().join("a.tlt"), "0\n3\n").unwrap();
    refused(ScanFile::open(folder.path()), &["a.tlt has 2 angles", "60 projections"]);
}

proptest! {
    #![proptest_config(crate::seeded(600))]

    #[test]
    fn a_mutated_header_is_read_or_refused_by_name(
        which in 0..6usize,
        changes in prop::collection::vec((0..400usize, 0..3u8, prop::sample::select(&b"0199-.,;e=[]\n\"\xFF\0 a"[..])), 1..5),
    ) {
        let folder = tempdir().unwrap();
        let toml = "[geometry]\nbeam = \"cone\"\nsource_to_axis_mm = 1e2\nsource_to_detector_mm = 200\npixel_mm = 1\n\
            detector = [4, 6]\nroll_deg = 1\nangles_deg = { start = 0, step = 1, count = 100 }";
        let series = [("a.mrc", mrc(&crate::support::geometries::parallel([3, 2, 2]))), ("a.tlt", b"n,tilt\n1,-30\n2,0.5\n3,30\n".into())];
        let texts = [("a.xtekct", NIKON), ("a.log", BRUKER), ("a.pca", GE), ("a.toml", toml)].map(|(name, text)| (name, text.into()));
        let mut files = [&texts[..], &series].concat();
        for (at, kind, byte) in changes {
            let bytes = &mut files[which].1;
            let at = at % bytes.len().min(if which == 4 { 96 } else { 400 });
            match kind {
                0 => bytes[at] = byte,
                1 => bytes.insert(at, byte),
                _ => drop(bytes.remove(at)),
            }
        }
        files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
        if let Err(error) = ScanFile::open(folder.path().join(files[which.min(4)].0)).and_then(|file| file.grid()) {
            prop_assert!(error.to_string().contains(files[which].0), "{error}");
        }
    }
}
