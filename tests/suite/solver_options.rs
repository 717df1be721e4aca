//! The solvers on the command line.

use std::fs;

use rayon::prelude::*;
use sinograph::ndarray::{Array3, s};

use crate::command_line::{parse, scan_folder};
use crate::support::geometries::cubes;
use crate::support::phantom::Blobs;
use crate::support::{assert_close, device, error, noise, read, save, sinograph};

const ALGORITHMS: [&str; 20] = [
    "fbp",
    "sirt",
    "sart",
    "os-sart",
    "cgls",
    "lsqr",
    "lsmr",
    "wls",
    "asd-pocs",
    "aw-asd-pocs",
    "piccs --prior volume.npy",
    "sart-tv",
    "fista-tv",
    "pdhg-tv",
    "spdhg-tv",
    "pwls",
    "mlem",
    "osem",
    "tikhonov",
    "tsvd",
];

#[test]
fn each_solver_finds_the_phantom_with_its_defaults() {
    let (folder, truth) = (scan_folder(), Blobs::new(0.5).volume(&cubes([24, 28, 28], 1.0)));
    let path = folder.path();
    save(path.join("volume.npy"), &truth);
    for algorithm in &ALGORITHMS[4..18] {
        sinograph(path, &format!("reconstruct . -o x.npy --overwrite --algorithm {algorithm}"))
            .succeeds();
        assert_close(&read(path.join("x.npy")), &truth, 0.1, algorithm);
    }
}

#[test]
fn each_option_alone_changes_the_result_or_is_refused() {
    let _open = device();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path();
    let geometry = "beam = \"parallel\"\nangles_deg = { start = 0, step = 10 }";
    fs::write(path.join("scan.toml"), format!("projections = \"b.npy\"\n[geometry]\n{geometry}"))
        .unwrap();
    save(path.join("b.npy"), &(noise([18, 1, 16], 1) + 0.5));
    save(path.join("mask.npy"), &noise([1, 1, 16], 2).mapv(|number| f32::from(number > 0.3)));
    save(path.join("volume.npy"), &(0.1 * noise([1, 16, 16], 3)));
    save(path.join("bounds.npy"), &noise([1, 16, 16], 4).mapv(|number| 0.1 * number.max(0.0)));

    // Each option, what must stand beside it to matter, and the algorithms that take it.
    let (krylov, pocs) = ("cgls lsqr lsmr wls", "asd-pocs aw-asd-pocs piccs");
    let (sweeps, proximal) =
        (format!("sirt sart os-sart sart-tv {pocs}"), "fista-tv pdhg-tv spdhg-tv pwls");
    let bounded = format!("{sweeps} {proximal} mlem osem");
    let (all, subsets) =
        (format!("{bounded} {krylov}"), format!("os-sart osem sart-tv spdhg-tv pwls {pocs}"));
    let options = [
        ("--filter hann", "", "fbp".to_string()),
        ("--pad", "", "fbp".into()),
        ("--tolerance 10", "", all.clone()),
        ("--start fbp", "", all.clone()),
        ("--start volume.npy", "", all.clone()),
        ("--mask mask.npy", "", all.clone()),
        ("--min 0.03", "", bounded.clone()),
        ("--max 0.03", "", bounded.clone()),
        ("--min-volume bounds.npy", "", bounded.clone()),
        ("--max-volume bounds.npy", "", bounded.clone()),
        ("--support bounds.npy", "", all.clone()),
        ("--allow-negative", " --start volume.npy", format!("{sweeps} {proximal}")),
        ("--subset-size 5", "", subsets.clone()),
        ("--subset-order random", "", format!("{subsets} sart").replace("spdhg-tv ", "")),
        ("--seed 1", " --subset-order random", format!("{subsets} sart")),
        ("--relaxation 0.5", "", sweeps.clone()),
        ("--relaxation-decay 0.5", "", sweeps.clone()),
        ("--regularization 0.01", "", format!("{krylov} {proximal} sart-tv tikhonov tsvd")),
        ("--iterations 2", "", all.clone()),
        ("--tv-steps 1", "", format!("{pocs} sart-tv fista-tv")),
        ("--alpha 0.01", "", pocs.into()),
        ("--alpha-decay 0.5", " --ratio 0", pocs.into()),
        ("--ratio 0", "", pocs.into()),
        ("--max-residual 1000", " --ratio 0", pocs.into()),
        ("--edge-scale 0.01", "", "aw-asd-pocs pwls".into()),
        ("--prior-weight 0.9", "", "piccs".into()),
    ];
    ALGORITHMS.par_iter().for_each(|algorithm| {
        let name = algorithm.split(' ').next().unwrap();
        let run = |command: &str, options: &str| {
            let is_counted =
                all.split(' ').any(|own| own == name) && !options.contains("--iterations");
            let iterations = if is_counted { " --iterations 3" } else { "" };
            sinograph(path, &format!("{command} . --algorithm {algorithm}{iterations}{options}"))
        };
        // Options become a graph alike for every device, and a GPU is slow to open so often.
        let result = |options: &str| {
            run("reconstruct", &format!("{options} --device cpu --overwrite -o {name}.npy"))
                .succeeds();
            read(path.join(format!("{name}.npy")))
        };
        for (option, beside, takers) in &options {
            // SPDHG's order is random without asking.
            let beside = if name == "spdhg-tv" && beside.contains("order") { "" } else { beside };
            if takers.split(' ').any(|taker| taker == name) {
                assert!(
                    error(&result(&format!("{beside} {option}")), &result(beside)) > 1e-5,
                    "{name} {option}"
                );
            } else {
                run("plan", &format!(" {option} --device cpu"))
                    .fails(2, &[option.split(' ').next().unwrap()]);
            }
        }
    });
}

#[test]
fn wrong_values_and_files_are_explained() {
    let folder = scan_folder();
    let path = folder.path();
    save(path.join("small.npy"), &Array3::zeros([2, 3, 4]));
    save(path.join("volume.npy"), &Array3::zeros([24, 28, 28]));
    for (options, status, words) in [
        ("piccs", 2, "--prior"),
        ("piccs --prior small.npy", 1, "small.npy: it has the shape [2, 3, 4]"),
        ("piccs --prior volume.npy --prior-weight 2", 2, "at most 1"),
        ("sirt --start absent.npy", 1, "absent.npy"),
        ("sirt --mask small.npy", 1, "small.npy: it has the shape"),
        ("sirt --reference volume.npy", 2, "nothing uses the reference"),
        ("sirt --min 1 --max 0", 2, "must be under"),
        ("sirt --min nan", 2, "must be under"),
        ("sirt --tolerance -1", 2, "zero or more"),
        ("sirt --metrics psnr", 2, "ssim"),
        ("sart --seed 3", 2, "--subset-order random"),
        ("cgls --regularization -1", 2, "zero or more"),
        ("aw-asd-pocs --edge-scale 0", 2, "above 0"),
        ("pwls --edge-scale 0", 2, "above 0"),
        ("spdhg-tv --regularization -1", 2, "zero or more"),
        ("sirt --support small.npy", 1, "small.npy: it has the shape"),
        ("sirt --min-volume volume.npy --min 0", 2, "--min"),
        ("mlem --start zeros", 2, "--start zeros"),
        ("mlem --min -1", 2, "negative"),
        ("fbp --metrics residual", 2, "--metrics"),
    ] {
        sinograph(path, &format!("plan . --algorithm {options}")).fails(status, &[words]);
    }
}

#[test]
fn the_report_has_the_metrics_and_what_was_chosen() {
    let folder = scan_folder();
    let path = folder.path();
    save(path.join("truth.npy"), &Blobs::new(0.5).volume(&cubes([24, 28, 28], 1.0)));
    let report = |options: &str| {
        let finished = sinograph(
            path,
            &format!("reconstruct . -o x.npy --overwrite --report r.json {options}"),
        )
        .succeeds();
        (parse(&fs::read_to_string(path.join("r.json")).unwrap()), finished.err)
    };
    let (figures, _) =
        report("--algorithm cgls --tolerance 0.01 --metrics ssim,residual --reference truth.npy");
    let iterations = figures["iterations"].as_array().unwrap();
    assert!((3..20).contains(&iterations.len()) && figures["last_iteration"] == iterations.len());
    assert!(iterations.is_sorted_by_key(|metrics| -metrics["residual"].as_f64().unwrap()));
    assert!(iterations.last().unwrap()["ssim"].as_f64().unwrap() > 0.99, "{figures}");

    let (figures, _) = report("--algorithm fista-tv --iterations 5");
    let chosen = read(path.join("x.npy"));
    report(&format!(
        "--algorithm fista-tv --iterations 5 --regularization {}",
        figures["regularization"]
    ));
    assert_close(&read(path.join("x.npy")), &chosen, 1e-6, "the reported regularization");

    let (figures, said) = report("--center 12");
    assert!(
        figures["weights"] == "offset detector" && said.contains("FBP weights: offset detector")
    );
}

#[test]
fn few_subsets_and_crossed_bounds_are_pointed_out() {
    let folder = scan_folder();
    let path = folder.path();
    let said = |options: &str| {
        sinograph(path, &format!("reconstruct . -o x.npy --overwrite --algorithm {options}"))
            .succeeds()
            .err
    };
    for solver in ["os-sart", "osem"] {
        assert!(said(solver).contains(&format!("with only 3 subsets, {solver} makes")));
    }
    for settled in ["os-sart --subset-size 4", "os-sart --iterations 2"] {
        assert!(!said(settled).contains("with only"), "{settled}");
    }
    let mut upper = Array3::ones([24, 28, 28]);
    upper.slice_mut(s![3, 4, ..7]).fill(-1.0);
    save(path.join("upper.npy"), &upper);
    let warned = said("sirt --iterations 2 --max-volume upper.npy");
    assert!(warned.contains("in 7 voxels the upper bound") && warned.contains("--max-volume"));
}

/// Two rays through one voxel disagree.
#[test]
fn the_weighted_solvers_trust_the_rays_with_more_counts() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path();
    let scan = "projections = \"b.npy\"\nwhite_level = 1e4\n[geometry]\nbeam = \
                \"parallel\"\nangles_deg = [0, 90]";
    fs::write(path.join("scan.toml"), scan).unwrap();
    let mut counts = Array3::from_elem([2, 1, 1], 900.0);
    counts.slice_mut(s![1, .., ..]).fill(100.0);
    save(path.join("b.npy"), &counts);
    let weighted_mean = -0.9 * 0.09f32.ln() - 0.1 * 0.01f32.ln();
    for solver in ["wls", "pwls"] {
        sinograph(path, &format!("reconstruct . -o {solver}.npy --algorithm {solver}")).succeeds();
        let found = read(path.join(format!("{solver}.npy")))[[0; 3]];
        assert!((found - weighted_mean).abs() < 1e-5, "{solver}: {found}");
    }
}

#[test]
fn another_regularization_needs_no_other_kernels() {
    let folder = crate::support::half_turn_folder(&crate::support::noise([12, 2, 10], 1));
    for algorithm in [
        "cgls", "lsqr", "lsmr", "sart-tv", "fista-tv", "pdhg-tv", "spdhg-tv", "pwls", "tikhonov",
        "tsvd",
    ] {
        let [weak, strong] = [0.1, 7.0].map(|regularization| {
            let recipe = sinograph::Recipe::new().with("algorithm", algorithm).unwrap();
            let recipe = recipe.with("regularization", regularization).unwrap();
            sinograph::Job::open(folder.path(), &recipe).unwrap().plan().unwrap().cuda_sources()
        });
        assert!(weak == strong, "{algorithm}");
    }
}
