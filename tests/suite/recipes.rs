//! Recipes in files and in notes, and options laid over them.

use std::fs;

use sinograph::algorithms::Algorithm;
use sinograph::ndarray::Array3;
use sinograph::{Error, Purpose, Recipe};
use tempfile::tempdir;

use crate::command_line::{parse, scan_folder};
use crate::support::{read, save, sinograph};

const OPTIONS: &str = "--algorithm os-sart --iterations 2 --subset-size 6 --rings --mend --center \
                       19.3 --rows 4:32 --every 2 --shape 8,20,20 --min -0.01 --mask bad.npy \
                       --metrics residual,rmse";

const RECIPE: &str = r#"
version = 1
algorithm = "os-sart"
iterations = 2
subset-size = 6
rings = true
mend = true
center = 19.3
rows = "4:32"
every = 2
shape = [8, 20, 20]
min = -0.01
mask = "../bad.npy"
metrics = ["residual", "rmse"]
"#;

#[test]
fn a_line_its_notes_and_its_recipe_give_the_same_bits() {
    let folder = scan_folder();
    let path = folder.path();
    save(path.join("bad.npy"), &Array3::from_shape_fn([1, 36, 40], |(.., x)| f32::from(x == 17)));
    ["recipes", "out"].iter().for_each(|name| fs::create_dir(path.join(name)).unwrap());
    fs::write(path.join("recipes/a.toml"), RECIPE).unwrap();
    // As a Windows editor saves it.
    fs::write(path.join("recipes/b.toml"), format!("\u{feff}{}", RECIPE.replace('\n', "\r\n")))
        .unwrap();

    sinograph(path, &format!("reconstruct . -o out/line.npy {OPTIONS} --report r.json")).succeeds();
    let recipes = ["recipes/a.toml", "recipes/b.toml", "out/line.npy.meta.json", "0.npy.meta.json"];
    for (index, recipe) in recipes.iter().enumerate() {
        let line = format!("reconstruct . -o {index}.npy --recipe {recipe}");
        let err = sinograph(path, &line).succeeds().err;
        assert!(err.contains("iteration 2: residual"), "{err}");
        assert_eq!(read(path.join(format!("{index}.npy"))), read(path.join("out/line.npy")));
    }
    let notes = parse(&fs::read_to_string(path.join("out/line.npy.meta.json")).unwrap());
    assert!(notes["recipe"]["version"] == 1 && notes["recipe"].get("report").is_none(), "{notes}");
}

#[test]
fn options_on_the_line_win_and_what_loses_its_use_is_named() {
    let folder = scan_folder();
    let path = folder.path();
    let recipe = "algorithm = \"sirt\"\niterations = 2\nrelaxation = 0.5\nrings = true";
    fs::write(path.join("r.toml"), recipe).unwrap();
    let run = |options: &str| {
        let line = format!("reconstruct scan.toml -o a.npy --overwrite --shape 4,28,28 {options}");
        (sinograph(path, &line).succeeds().err, read(path.join("a.npy")))
    };
    assert_eq!(
        run("--recipe r.toml --iterations 3 --rings false").1,
        run("--algorithm sirt --iterations 3 --relaxation 0.5").1
    );
    let (err, volume) = run("--recipe r.toml --algorithm cgls");
    assert!(err.contains("warning: --relaxation of the recipe has no use"), "{err}");
    assert_eq!(volume, run("--algorithm cgls --iterations 2 --rings").1);

    let plan = |options: &str| sinograph(path, &format!("plan scan.toml {options}")).succeeds().out;
    assert_eq!(
        plan("--recipe r.toml --memory-budget 1GiB --host-budget 4GiB"),
        plan(
            "--algorithm sirt --iterations 2 --relaxation 0.5 --rings --memory-budget 1GiB \
             --host-budget 4GiB"
        )
    );
}

#[test]
fn a_recipe_survives_its_text_and_serde() {
    let build = || {
        Recipe::new()
            .with("algorithm", "fista-tv")?
            .with("regularization", 1e-7)?
            .with("center", "auto")?
            .with("rows", 100..200)?
            .with("columns", 8..)?
            .with("voxel_mm", [0.1, 0.25, 0.25])?
            .with("metrics", ["residual"])?
            .with("allow_negative", true)?
            .with("memory_budget", "2GiB")?
            .with("mask", "/data/a \"b\".npy")
    };
    let (recipe, folder) = (build().unwrap(), tempdir().unwrap());
    let (text, path) = (recipe.to_toml(), folder.path().join("a.toml"));
    crate::snapshot("recipe", &text);
    fs::write(&path, &text).unwrap();
    assert_eq!(Recipe::read(path).unwrap().to_toml(), text);
    let json = serde_json::to_string(&recipe).unwrap();
    assert_eq!(serde_json::from_str::<Recipe>(&json).unwrap().to_toml(), text);
}

#[test]
fn a_bad_recipe_is_refused_with_its_file_and_the_remedy() {
    let folder = scan_folder();
    for (text, words) in [
        ("", "is empty"),
        ("version = 2", "update Sinograph"),
        ("version = \"one\"", "write version = 1"),
        ("centre = 19", "did you mean center?"),
        ("center = \"19,5\"", "a decimal point"),
        ("algorithm = \"art\"", "fbp, sirt"),
        ("white_level = 9\nwhite-level = 8", "given twice"),
        ("shape = true", "Z,Y,X"),
        ("rings = ", "line 1"),
    ] {
        fs::write(folder.path().join("r.toml"), text).unwrap();
        let message = Recipe::read(folder.path().join("r.toml")).unwrap_err().to_string();
        assert!(message.contains("r.toml: ") && message.contains(words), "{text}: {message}");
    }
    let run = |recipe: &str| {
        sinograph(folder.path(), &format!("reconstruct scan.toml -o a.npy --recipe {recipe}"))
    };
    run("r.toml").fails(1, &["r.toml"]);
    run("scan.toml").fails(1, &["scan.toml", "no option named"]);
    run("dark.npy").fails(1, &["dark.npy", "no recipe"]);
    fs::write(folder.path().join("r.toml"), "iterations = 3").unwrap();
    run("r.toml").fails(2, &["fbp does not use --iterations"]);
    assert!(matches!(Recipe::new().with("bin", 0), Err(Error::Usage(_))));
}

#[test]
fn the_manual_has_every_option_and_every_algorithm() {
    let manual = include_str!("../../docs/command-line.md");
    let options = Purpose::Reconstruct.options().into_iter();
    let options = options.map(|option| format!("`--{}", option.about.name.replace('_', "-")));
    let algorithms = Algorithm::all().iter().map(|algorithm| format!("`{}`", algorithm.name()));
    let missing = Vec::from_iter(options.chain(algorithms).filter(|word| !manual.contains(word)));
    assert!(missing.is_empty(), "{missing:?}");
}
