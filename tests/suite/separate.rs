//! The pass that keeps a level parallel beam on the slicewise kernels.

use sinograph::algorithms::Fbp;
use sinograph::{Grid, Model, Options};

use crate::projectors::{check_adjoint, check_model};
use crate::support::geometries::{cubes, level, parallel};
use crate::support::{
    Operation, assert_close, budgets, device, evaluate, graph_of, noise, plan_of, run, run_on,
    steps,
};

const ALL: Operation<'static> = &|a, y| {
    let x = Fbp::default().reconstruct(a, y).unwrap();
    x + a.adjoint(a.forward(x) + a.row_sums()) + a.column_sums()
};

#[test]
fn every_level_geometry_matches_the_reference() {
    for (name, scan, grid) in level() {
        check_model(name, &scan, &grid, Model::Direct);
        check_adjoint(name, &scan, &grid, Model::Direct);
    }
}

#[test]
fn slices_between_rows_keep_the_slicewise_kernels_and_their_values() {
    let taller = Grid::new([3, 15, 17], [2.7, 1.0, 1.0]).unwrap();
    for (rows, grid) in [(4, cubes([1, 15, 17], 1.0)), (9, cubes([4, 15, 17], 1.0)), (9, taller)] {
        let scan = parallel([12, rows, 19]);
        let (g, y) = (graph_of(&scan, &grid, scan.shape(), ALL), noise(scan.shape(), 1));
        let families =
            Vec::from_iter(steps(&plan_of(&g)).into_iter().map(|step| step["family"].clone()));
        assert!(families.iter().all(|family| family.is_null() || family == "slicewise"));
        let truth = evaluate(&g, &[("in", &y)]);
        for options in [Options::default(), Options::default().disable_pass("separate")] {
            assert_close(
                &run_on(&device(), &g, &options, &[("in", &y)])["out"],
                &truth["out"],
                1e-5,
                "",
            );
        }
    }
}

#[test]
fn slabs_and_tiles_give_the_resident_result() {
    let scan = parallel([8, 40, 19]);
    let y = noise(scan.shape(), 1);
    for (slices, height) in [(37, 1.0), (19, 2.0), (45, 0.9), (17, 2.31317)] {
        let grid = Grid::new([slices, 15, 17], [height, 1.0, 1.0]).unwrap();
        let g = graph_of(&scan, &grid, scan.shape(), ALL);
        let whole = run(&g, &[("in", &y)]);
        for options in [Options::default(), Options::default().disable_pass("slab")] {
            let target = budgets::between(&g, &[0.4], &options);
            let (found, plan) = budgets::run_within(&g, &target, &options, &[("in", &y)], &whole);
            assert_close(&found["out"], &whole["out"], 1e-5, &plan.to_string());
        }
    }
}
