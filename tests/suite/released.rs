//! What users have stored with a release. The files in `tests/released/stored` are never written
//! anew.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use sinograph::algorithms::Algorithm;
use sinograph::{Job, Recipe};
use tempfile::tempdir;

use crate::command_line::parse;
use crate::support::{assert_close, command, device, finish, read};

fn stored() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released/stored")
}

fn volume_by(recipe: Recipe) -> sinograph::Result<sinograph::ndarray::Array3<f32>> {
    let recipe = recipe.with("device", device().to_string())?;
    Ok(Job::open(stored(), &recipe)?.volume()?.0)
}

#[test]
fn notes_without_a_recipe_and_a_recipe_of_version_1_give_the_released_volume() {
    let [from_notes, from_toml] = ["out/volume.npy.meta.json", "recipe-1.toml"]
        .map(|name| Recipe::read(stored().join(name)).and_then(volume_by).unwrap());
    assert_eq!(from_notes, from_toml);
    assert_close(&from_notes, &read(stored().join("out/volume.npy")), 1e-5, "the stored volume");
}

#[test]
fn the_released_command_lines_checkpoint_resumes_only_with_its_cleaning() {
    let recipe = || Recipe::read(stored().join("recipe-1.toml"))?.with("iterations", 5);
    let resumed = || recipe()?.with("resume", stored().join("cleaned.checkpoint"));
    let [whole, rest] = [recipe(), resumed()].map(|recipe| recipe.and_then(volume_by).unwrap());
    assert_close(&rest, &whole, 1e-5, "the resumed volume");

    for (name, value) in [("rings", "3"), ("mend", "false")] {
        let error = resumed().unwrap().with(name, value).and_then(volume_by).unwrap_err();
        assert!(error.to_string().contains("other cleaning options"), "{error}");
    }
}

#[test]
fn a_released_checkpoint_without_cleaning_resumes_only_without() {
    let recipe = || Recipe::new().with("algorithm", "sirt")?.with("iterations", 5);
    let resumed = || recipe()?.with("resume", stored().join("plain.checkpoint"));
    let [whole, rest] = [recipe(), resumed()].map(|recipe| recipe.and_then(volume_by).unwrap());
    assert_close(&rest, &whole, 1e-4, "the resumed volume");
    let error = resumed().unwrap().with("rings", true).and_then(volume_by).unwrap_err();
    assert!(error.to_string().contains("other cleaning options"), "{error}");
}

/// A solver whose checksum changed would refuse the checkpoints that users have of it.
#[test]
fn every_solver_keeps_the_checksum_of_its_graph() {
    let text = fs::read_to_string(stored().join("graph-checksums.json")).unwrap();
    let expected: BTreeMap<String, u64> = serde_json::from_str(&text).unwrap();
    let found = expected.keys().map(|name| {
        assert!(Algorithm::all().iter().any(|algorithm| algorithm.name() == name), "{name}");
        let (folder, prior) = (tempdir().unwrap(), stored().join("out/volume.npy"));
        let line = format!("reconstruct -o a.npy --algorithm {name} --iterations 1 --checkpoint c");
        let mut call = command(folder.path(), &line);
        call.arg(stored());
        match name.as_str() {
            "piccs" => call.arg("--prior").arg(prior),
            "os-sart" | "osem" => call.args(["--subset-size", "4"]),
            _ => &mut call,
        };
        finish(&mut call).succeeds();
        let saved = fs::read(folder.path().join("c")).unwrap();
        let header = parse(String::from_utf8_lossy(&saved).lines().nth(1).unwrap());
        (name.clone(), header["graph"].as_u64().unwrap())
    });
    assert_eq!(BTreeMap::from_iter(found), expected);
}
