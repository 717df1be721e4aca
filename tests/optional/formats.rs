//! Files that tifffile, h5py, mrcfile and NumPy write, and ours as they read them.

use std::path::Path;
use std::process::Command;

use sinograph::io::{Images, OutputFile};
use sinograph::ndarray::{Array3, s};
use sinograph::{Region, Sink};

use crate::support::{finish, read, read_all};

pub fn is_available() -> bool {
    let import = ["-c", "import h5py, hdf5plugin, imagecodecs, mrcfile, tifffile"];
    Command::new("python3").args(import).output().is_ok_and(|output| output.status.success())
}

fn python(job: &str, folder: &Path) {
    finish(Command::new("python3").args(["-c", include_str!("formats.py"), job]).arg(folder))
        .succeeds();
}

fn pattern() -> Array3<f32> {
    Array3::from_shape_fn([7, 37, 45], |(i, j, k)| ((31 * i + 7 * j + 3 * k) % 101) as f32)
}

pub fn every_kind_of_file_reads_as_the_same_array() {
    let folder = tempfile::tempdir().unwrap();
    python("write", folder.path());
    let paths = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
    let paths = Vec::from_iter(paths.filter(|path| path.is_file()));
    assert!(paths.len() > 90);
    let is_right = |path: &Path| -> sinograph::Result<bool> {
        let images = Images::open(path)?;
        let part = read_all(&images.cropped((1..7).step_by(2), 11..35, 3..34)?)?;
        Ok(read_all(&images)? == pattern() && part == pattern().slice(s![1..;2, 11..35, 3..34]))
    };
    let outcomes = paths.iter().map(|path| (path, is_right(path)));
    let wrong = Vec::from_iter(outcomes.filter(|(_, outcome)| !matches!(outcome, Ok(true))));
    assert!(wrong.is_empty(), "{wrong:#?}");
    for mask in ["masks/none.tif", "masks/zlib.tif"] {
        assert_eq!(read(folder.path().join(mask)), pattern().mapv(|value| f32::from(value > 50.0)));
    }

    std::fs::remove_file(folder.path().join("parts/1.h5")).unwrap();
    let error = Images::open(folder.path().join("linked.nxs:/data")).unwrap_err().to_string();
    assert!(error.contains("1.h5, which is missing"), "{error}");
}

pub fn other_libraries_read_every_output() {
    let (folder, array) = (tempfile::tempdir().unwrap(), pattern() / 100.0);
    for ending in [".tif", ".h5", ".npy", "/"] {
        for kind in ["f32", "u16"] {
            let (path, shape) = (folder.path().join(format!("{kind}{ending}")), array.dim().into());
            let file =
                OutputFile::create(path, shape, false).unwrap().with_voxel_mm([3.0, 0.2, 0.00065]);
            let file = if kind == "u16" { file.with_u16(None).unwrap() } else { file };
            let mut file = file.with_notes(r#"{"by": "a \"test\" in µm"}"#).unwrap();
            file.write(Region::new([0; 3], shape), array.view()).unwrap();
            file.finish().unwrap();
        }
    }
    python("check", folder.path());
}

pub fn a_tiff_of_over_4_gib_is_stored_as_imagej_stores_it() {
    let (folder, [planes, side]) = (tempfile::tempdir().unwrap(), [257, 2048]);
    let path = folder.path().join("large.tif");
    let mut file = OutputFile::create(&path, [planes, side, side], false).unwrap();
    for plane in 0..planes {
        let numbers = Array3::from_elem([1, side, side], plane as f32);
        file.write(Region::new([plane, 0, 0], [1, side, side]), numbers.view()).unwrap();
    }
    file.finish().unwrap();
    let corners = Images::open(&path).unwrap().cropped([0, 256], 2047..2048, 2047..2048).unwrap();
    assert_eq!(read_all(&corners).unwrap().as_slice().unwrap(), [0.0, 256.0]);
    python("check_large", folder.path());
}
