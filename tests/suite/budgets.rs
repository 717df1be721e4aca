//! Budgets and several devices on the command line.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use sinograph::ndarray::{Array3, s};

use crate::command_line::{parse, scan_folder};
use crate::support::geometries::{cubes, parallel};
use crate::support::phantom::Blobs;
use crate::support::{assert_close, command, device, finish, read, save, sinograph};

fn names(folder: &Path) -> Vec<String> {
    let mut names = Vec::from_iter(
        folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()),
    );
    names.sort();
    names
}

/// What follows some words in a message, up to the next space.
fn after<'a>(message: &'a str, words: &str) -> &'a str {
    message
        .split_once(words)
        .unwrap_or_else(|| panic!("{message}"))
        .1
        .split_whitespace()
        .next()
        .unwrap()
}

#[test]
fn unequal_budgets_on_three_devices_give_the_same_volume() {
    let folder = scan_folder();
    let (path, kind) = (folder.path(), device().kind());
    for algorithm in ["fbp", "wls --iterations 4 --metrics residual"] {
        let reconstruct = |more: &str| {
            sinograph(path, &format!("reconstruct . --overwrite --algorithm {algorithm} {more}"))
                .succeeds()
        };
        reconstruct("-o whole.npy");
        let finished = reconstruct(&format!(
            "-o tiled.tif --device {kind}:0,0,0 --memory-budget 60KiB,200KiB,1GiB --streams 3 --check --report r.json --dump-to dump --profile trace.json"
        ));
        assert!(
            finished.err.contains("on 3 devices") && finished.err.contains("in tiles"),
            "{finished:?}"
        );
        assert_close(&read(path.join("tiled.tif")), &read(path.join("whole.npy")), 1e-4, algorithm);
        let plan = parse(&fs::read_to_string(path.join("dump/plan.json")).unwrap());
        assert!(
            plan["device_bytes"][0].as_u64().unwrap() <= 60 << 10
                && plan["device_bytes"][1].as_u64().unwrap() <= 200 << 10
        );
        assert!((0..3).all(|device| {
            plan["steps"].as_array().unwrap().iter().any(|step| step["device"] == device)
        }));
    }
}

#[test]
fn wrong_lists_are_wrong_calls() {
    let folder = scan_folder();
    let plan = |more: &str| sinograph(folder.path(), &format!("plan . {more}"));
    plan("--device cpu:0,1 --memory-budget 1GiB,1GiB,1GiB").fails(2, &["3 sizes", "names 2"]);
    plan("--device cpu --memory-budget 1,5GiB").fails(2, &["decimals"]);
    plan("--device cuda:0,").fails(2, &["cuda:0,1"]);
    plan("--device cpu --scratch nowhere").fails(1, &["nowhere", "not a folder"]);
    let figures =
        parse(&plan("--device cuda:0,1 --memory-budget 100KiB --format json").succeeds().out);
    assert!(figures["peak_device_bytes"].as_u64().unwrap() <= 100 << 10);
}

/// The shell's `ulimit` stands in for a full disk.
#[test]
#[cfg(unix)]
fn a_full_disk_is_an_error_that_loses_nothing() {
    let folder = scan_folder();
    let (path, job) = (
        folder.path(),
        "reconstruct . -o a.npy --overwrite --algorithm sirt --iterations 2 --shape 200,60,60 --voxel-mm 0.2 --device cpu",
    );
    sinograph(path, job).succeeds();
    let least = sinograph(path, &format!("{job} --host-budget 1MiB"));
    let tight = format!("--host-budget {}", after(&least.err, "--host-budget to "));
    let (before, files) = (fs::read(path.join("a.npy")).unwrap(), names(path));
    for (more, words) in [
        (&*tight, ["scratch file", "free some space"]),
        ("--memory-budget 1MiB", ["a.npy", "free space"]),
    ] {
        let script = format!("trap '' XFSZ; ulimit -f 200; exec \"$0\" {job} {more}");
        finish(Command::new("sh").current_dir(path).args([
            "-c",
            &script,
            env!("CARGO_BIN_EXE_sinograph"),
        ]))
        .fails(1, &words);
        assert!(fs::read(path.join("a.npy")).unwrap() == before && names(path) == files);
    }
}

#[test]
#[cfg(unix)]
fn ctrl_c_removes_an_output_that_is_half_written() {
    let folder = scan_folder();
    let (path, files) = (folder.path(), names(folder.path()));
    let job = "reconstruct . -o a.npy --shape 20000,200,200 --voxel-mm 0.001 --device cpu --memory-budget 2MiB";
    let mut child = command(path, job).stderr(Stdio::null()).spawn().unwrap();
    let is_writing = |name: &String| path.join(name).join("new").exists();
    while !names(path).iter().any(is_writing) {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(2));
    }
    finish(Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())])).succeeds();
    assert!(child.wait().unwrap().code() == Some(1) && names(path) == files);
}

/// The most memory that a command has had, by the kernel's own mark.
#[cfg(target_os = "linux")]
fn peak_resident_bytes(command: &mut Command) -> u64 {
    let (mut child, mut peak) = (command.stderr(Stdio::null()).spawn().unwrap(), 0);
    while child.try_wait().unwrap().is_none() {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        if status.contains("VmHWM:") {
            peak = 1024 * after(&status, "VmHWM:").parse::<u64>().unwrap();
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    assert!(child.wait().unwrap().success());
    peak
}

#[test]
#[cfg(target_os = "linux")]
fn an_eighth_of_the_data_is_enough_from_disk_to_disk() {
    const ROWS: usize = 2048;
    let (folder, [views, columns]) = (tempfile::tempdir().unwrap(), [160, 160]);
    let path = folder.path();
    // A tall object, so that the data is large and the work small.
    let (blobs, slice) = (Blobs::new(2.4), cubes([1, columns, columns], 1.0));
    let sinogram = blobs.projections(&parallel([views, 1, columns]));
    let height = |row: usize| 1.0 + row as f32 / ROWS as f32;
    for view in 0..views {
        let image = Array3::from_shape_fn([1, ROWS, columns], |(_, row, column)| {
            height(row) * sinogram[[view, 0, column]]
        });
        save(path.join(format!("view_{view}.tif")), &image);
    }
    let geometry = "beam = \"parallel\"\nangles_deg = { start = 0, step = 1.125 }";
    fs::write(
        path.join("scan.toml"),
        format!("projections = \"view_*.tif\"\n[geometry]\n{geometry}"),
    )
    .unwrap();

    let (budget, mut files) = ((4 * ROWS * columns * (views + columns) / 8) as u64, names(path));
    let job = |budget: u64| {
        let mut job =
            command(path, &format!("reconstruct . -o x.npy --device cpu --host-budget {budget}"));
        job.env("RAYON_NUM_THREADS", "2");
        job
    };
    finish(&mut job(budget / 8))
        .fails(1, &["no plan fits", "the program takes", "raise --host-budget to"]);
    let peak = peak_resident_bytes(&mut job(budget));
    assert!((budget / 2..=budget).contains(&peak), "{peak} of {budget}");
    files.extend(["x.npy", "x.npy.meta.json", "x.png"].map(Into::into));
    assert_eq!(names(path), files);
    let truth = blobs.volume(&slice);
    let truth = Array3::from_shape_fn([ROWS, columns, columns], |(row, y, x)| {
        height(row) * truth[[0, y, x]]
    });
    // Not every view sees the corners.
    let seen = |volume: Array3<f32>| volume.slice_move(s![.., 24..136, 24..136]);
    assert_close(&seen(read(path.join("x.npy"))), &seen(truth), 0.01, "the tall phantom");
}
