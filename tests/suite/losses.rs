//! The ways in which a run could lose data.

use std::collections::BTreeMap;
use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use rust_hdf5::H5File;
use sinograph::io::Checkpoint;
use sinograph::ndarray::Array3;
use sinograph::{Error, Event, Graph, Job, Options, Result, Summary};

use crate::command_line::scan_folder;
use crate::jobs::recipe;
use crate::support::{command, finish, half_turn_folder, load, noise, read, save, sinograph};

/// Every file and folder below this one, hidden or not, with its bytes.
fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut found = BTreeMap::new();
    for entry in folder.read_dir().unwrap().map(|entry| entry.unwrap()) {
        if entry.file_type().unwrap().is_dir() {
            found.extend(contents(&entry.path()));
        }
        found.insert(entry.path(), fs::read(entry.path()).unwrap_or_default());
    }
    found
}

pub fn names(folder: &Path) -> Vec<String> {
    let name = |path: PathBuf| path.strip_prefix(folder).unwrap().to_string_lossy().into();
    contents(folder).into_keys().map(name).collect()
}

#[track_caller]
fn assert_protected(folder: &Path, line: &str) {
    let before = contents(folder);
    sinograph(folder, &format!("{line} --overwrite")).fails(2, &["no output may replace"]);
    assert!(contents(folder) == before, "{line}");
}

/// Reconstructs the folder's scan, and does something once the run has begun.
fn write_while(
    folder: &Path,
    output: &str,
    options: &[(&str, &str)],
    meanwhile: impl Fn() + Send + Sync,
) -> Result<Summary> {
    let job = Job::open(folder.join("scan.toml"), &recipe(options))?.watch(|event| {
        if let Event::Started { .. } = event {
            meanwhile();
        }
        ControlFlow::Continue(())
    });
    job.write(folder.join(output))
}

#[test]
fn no_output_replaces_a_file_that_the_run_reads() {
    let folder = scan_folder();
    let path = folder.path();
    fs::create_dir(path.join("sub")).unwrap();
    sinograph(path, "reconstruct scan.toml -o x.npy --algorithm sirt --iterations 1").succeeds();
    let sirt = "reconstruct scan.toml --algorithm sirt";
    for line in [
        "reconstruct scan.toml -o counts.tif",
        "reconstruct scan.toml -o ./sub/../flat_2.tif",
        "reconstruct scan.toml -o flat_1.tif --white-level 1000",
        "reconstruct scan.toml -o dark.npy --slices 0:1",
        "reconstruct scan.toml -o x.npy --recipe x.npy.meta.json",
        &format!("{sirt} -o a.npy --checkpoint counts.tif"),
        &format!("{sirt} -o a.npy --checkpoint scan.toml"),
        &format!("{sirt} -o x.npy --start x.npy"),
        "project x.npy --scan scan.toml -o counts.tif",
        "project x.npy --scan scan.toml -o x.npy",
        "backproject counts.tif --scan scan.toml -o dark.npy",
    ] {
        assert_protected(path, line);
    }
}

#[cfg(unix)]
#[test]
fn an_input_is_known_through_any_link() {
    let folder = scan_folder();
    let path = folder.path();
    std::os::unix::fs::symlink("counts.tif", path.join("soft.tif")).unwrap();
    std::os::unix::fs::symlink(path, path.join("here")).unwrap();
    fs::hard_link(path.join("dark.npy"), path.join("hard.npy")).unwrap();
    for output in ["soft.tif", "hard.npy", "here/here/flat_1.tif"] {
        assert_protected(path, &format!("reconstruct scan.toml -o {output}"));
    }
}

#[test]
fn slices_an_angle_file_and_a_linked_hdf5_file_are_inputs_too() {
    let folder = half_turn_folder(&noise([6, 2, 8], 1));
    let path = folder.path();
    save(path.join("views/"), &noise([6, 2, 8], 1));
    fs::write(path.join("angles.txt"), "0\n30\n60\n90\n120\n150\n").unwrap();
    let frames = H5File::create(path.join("frames.h5")).unwrap();
    let data = frames.new_dataset::<f32>().shape([6, 2, 8]).create("data").unwrap();
    data.write_raw(&[1f32; 96]).unwrap();
    let master = H5File::create(path.join("master.h5")).unwrap();
    master.create_external_link("data", "frames.h5", "/data").unwrap();
    drop((data, frames, master));

    for (projections, outputs) in [
        ("views", "-o views/"),
        ("views", "-o views/slice_0003.tif"),
        ("master.h5:/data", "-o frames.h5"),
        ("b.npy", "-o a.npy --algorithm sirt --checkpoint angles.txt"),
    ] {
        let geometry = "[geometry]\nbeam = \"parallel\"\nangles_deg = \"angles.txt\"";
        fs::write(path.join("scan.toml"), format!("projections = {projections:?}\n{geometry}"))
            .unwrap();
        assert_protected(path, &format!("reconstruct scan.toml {outputs}"));
    }
}

#[test]
fn a_folder_of_slices_keeps_what_else_is_put_in_it() {
    let folder = half_turn_folder(&noise([6, 3, 8], 1));
    let (path, slices) = (folder.path(), folder.path().join("vol"));
    let line = "reconstruct scan.toml -o vol/ --algorithm sirt --checkpoint vol/state";
    sinograph(path, line).succeeds();
    assert!(Checkpoint::read(slices.join("state")).is_ok() && read(&slices).dim() == (3, 8, 8));

    fs::remove_file(slices.join("state")).unwrap();
    let note = || fs::write(slices.join("notes.txt"), "mine").unwrap();
    write_while(path, "vol/", &[("overwrite", "true"), ("slices", "0:2")], note).unwrap();
    assert_eq!(names(&slices), ["notes.txt", "slice_0000.tif", "slice_0001.tif"]);
}

#[cfg(unix)]
#[test]
fn slices_go_through_a_link_to_a_folder() {
    let (folder, far) = (half_turn_folder(&noise([6, 3, 8], 1)), tempfile::tempdir().unwrap());
    std::os::unix::fs::symlink(far.path(), folder.path().join("out")).unwrap();
    for (options, slices) in [("", 3), (" --overwrite --slices 0:2", 2)] {
        sinograph(folder.path(), &format!("reconstruct . -o out/{options}")).succeeds();
        assert!(folder.path().join("out").is_symlink() && names(far.path()).len() == slices);
    }
}

#[test]
fn the_slower_of_two_runs_with_one_output_is_refused() {
    for output in ["a.npy", "a.h5", "a/"] {
        let folder = half_turn_folder(&noise([6, 3, 8], 1));
        let (path, after_faster) = (folder.path(), std::sync::OnceLock::new());
        let faster = || {
            sinograph(path, &format!("reconstruct scan.toml -o {output} --filter hann")).succeeds();
            after_faster.set(contents(path)).unwrap();
        };
        let error = write_while(path, output, &[], faster).unwrap_err().to_string();
        assert!(error.contains("something else has written this"), "{error}");
        assert!(after_faster.get() == Some(&contents(path)), "{output}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_signal_while_writing_leaves_nothing() {
    use std::process::{Command, Stdio};

    let folder = half_turn_folder(&noise([2, 1, 8], 1));
    let (path, before) = (folder.path(), names(folder.path()));
    let is_writing = || {
        let mut entries = path.read_dir().unwrap().flatten();
        entries.any(|entry| entry.path().join("new/slice_00001.tif").exists())
    };
    for signal in ["INT", "TERM", "HUP"] {
        // So many slices take seconds to write. A shell's background job would have Ctrl-C ignored.
        let line = command(path, "reconstruct scan.toml -o a/ --shape 60000,4,4");
        let mut child = Command::new("env");
        child.arg("--default-signal").arg(line.get_program()).args(line.get_args());
        let mut child = child.current_dir(path).stderr(Stdio::null()).spawn().unwrap();
        while !is_writing() {
            assert!(child.try_wait().unwrap().is_none(), "it ended before the signal");
        }
        finish(Command::new("sh").args(["-c", &format!("kill -{signal} {}", child.id())]))
            .succeeds();
        assert!(!child.wait().unwrap().success());
        assert_eq!(names(path), before, "{signal}");
    }
}

#[test]
fn a_checkpoint_that_cannot_be_saved_costs_no_volume() {
    let folder = half_turn_folder(&noise([6, 3, 8], 1));
    let (path, away) = (folder.path(), folder.path().join("away"));
    fs::create_dir(&away).unwrap();
    let state = away.join("state");
    let options = [("algorithm", "sirt"), ("checkpoint", state.to_str().unwrap())];
    let summary = write_while(path, "a.npy", &options, || fs::remove_dir(&away).unwrap()).unwrap();
    assert!(summary.warnings.iter().any(|warning| warning.contains("checkpoint was not saved")));
    write_while(path, "c.npy", &options[..1], || ()).unwrap();
    assert_eq!(read(path.join("a.npy")), read(path.join("c.npy")));
}

#[test]
fn an_array_too_large_for_memory_is_an_error() {
    let folder = half_turn_folder(&noise([6, 1, 8], 1));
    let (path, before) = (folder.path(), names(folder.path()));
    sinograph(path, "reconstruct . -o a.npy --shape 1,100000,100000 --memory-budget 1GiB")
        .fails(1, &["no plan fits"]);
    assert_eq!(names(path), before);

    let job = Job::open(path, &recipe(&[("shape", "60000,2000,2000")])).unwrap();
    assert!(matches!(job.volume(), Err(Error::Memory { host: true, .. })));

    let g = Graph::new();
    g.output("huge", g.input("one", [1; 3]).broadcast([60_000, 2000, 2000]));
    let run = load(&g, &Options::default()).run([("one", Array3::ones([1; 3]).view())]);
    assert!(matches!(run, Err(Error::Memory { host: true, .. })));
}
