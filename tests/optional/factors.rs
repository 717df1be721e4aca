//! What only a GPU can show of dense linear algebra.

use std::fs;

use rayon::prelude::*;
use sinograph::algorithms::Tikhonov;
use sinograph::{Graph, Options};

pub use crate::gpu::is_available;
use crate::support::geometries::{cubes, parallel};
use crate::support::matrices::check_residuals;
use crate::support::{assert_close, command, finish, half_turn_folder, noise, run};

pub fn large_matrices_leave_small_residuals() {
    let usual = Options::default();
    [(1, usual.clone()), (1, usual.clone().deal_columns(256)), (2, usual)]
        .into_par_iter()
        .for_each(|(count, options)| check_residuals([2053, 777], count, &options));
}

/// It needs 17 GiB of GPU memory.
pub fn a_normal_matrix_of_over_two_billion_entries_is_solved() {
    let (scan, g) = (parallel([90, 3, 300]), Graph::new());
    let (a, b) = (g.projector(&scan, &cubes([3, 216, 217], 1.0)), g.input("b", scan.shape()));
    let solution = Tikhonov::default().regularization(5.0).solve(&a, b).unwrap();
    g.output("left", a.adjoint(a.forward(solution.volume)) + 5.0 * solution.volume);
    g.output("right", a.adjoint(b));
    let sides = run(&g, &[("b", &noise(scan.shape(), 1))]);
    assert_close(&sides["left"], &sides["right"], 1e-5, "the normal equations");
}

/// An empty file early on the library path hides the library of its name.
pub fn a_missing_library_stops_only_what_needs_it() {
    let folder = half_turn_folder(&noise([20, 4, 12], 1));
    let path = folder.path();

    let hide = |library: &str| {
        let versions = (0..14).map(|version| format!(".{version}")).chain([String::new()]);
        versions.for_each(|end| fs::write(path.join(format!("lib{library}.so{end}")), "").unwrap());
    };
    let places = std::env::var("LD_LIBRARY_PATH").unwrap_or_default();
    let places = format!("{}:{places}", path.display());
    let call = |arguments: &str| finish(command(path, arguments).env("LD_LIBRARY_PATH", &places));
    let reconstruct = |options| call(&format!("reconstruct . -o x.npy --overwrite {options}"));

    hide("cusolverMg");
    reconstruct("--algorithm tikhonov --device cuda:0,0")
        .fails(1, &["cusolverMg", "was not found", "deprecated", "use one GPU"]);
    reconstruct("--algorithm tikhonov").succeeds();
    assert_eq!(call("devices").succeeds().out.matches("was not found").count(), 1);

    ["cusolver", "cublas"].into_iter().for_each(hide);
    reconstruct("--algorithm tikhonov").fails(1, &["cuSOLVER", "was not found", "LD_LIBRARY_PATH"]);
    reconstruct("--algorithm cgls --device cuda:0,0").succeeds();
}
