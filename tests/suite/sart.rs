//! SIRT, SART and OS-SART.

use sinograph::algorithms::{Problem, Sart, share_outside_volume};
use sinograph::ndarray::{Array3, s};
use sinograph::{Graph, Grid, Scan, SubsetOrder};

use crate::support::geometries::*;
use crate::support::phantom::{Blobs, ball};
use crate::support::{apply, assert_close, error, evaluate, graph_of, noise, run};

fn solve(solver: &Sart, scan: &Scan, grid: &Grid, projections: &Array3<f32>) -> Array3<f32> {
    apply(scan, grid, projections, &|a, b| solver.solve(&Problem::new(a, b)).unwrap())
}

#[test]
fn each_solver_finds_the_phantom() {
    let (circle, grid, blobs) = (cone([45, 40, 40]), cubes([32; 3], 1.0), Blobs::new(0.5));
    for (name, scan) in
        [("helix", helix(&circle, 10.0)), ("parallel", parallel([45, 32, 40])), ("cone", circle)]
    {
        for solver in [Sart::sirt(80), Sart::new(4), Sart::new(15).subset_size(7)] {
            let found = solve(&solver, &scan, &grid, &blobs.projections(&scan));
            assert_close(&found, &blobs.volume(&grid), 0.04, &format!("{name}, {solver:?}"));
        }
    }
}

#[test]
fn each_solver_matches_the_reference_evaluator() {
    let (scan, grid) = (cone([11, 12, 14]), cubes([13, 15, 14], 1.0));
    let data = ball(&scan, 5.0, 0.1) + 0.05 * noise(scan.shape(), 1);
    for solver in [
        Sart::sirt(3),
        Sart::new(2).relaxation(0.7),
        Sart::new(3).subset_size(4).relaxation_decay(0.5).order(SubsetOrder::Random(3)),
    ] {
        let g = graph_of(&scan, &grid, scan.shape(), &|a, b| {
            solver.solve(&Problem::new(a, b)).unwrap()
        });
        assert_close(
            &run(&g, &[("in", &data)])["out"],
            &evaluate(&g, &[("in", &data)])["out"],
            1e-5,
            &format!("{solver:?}"),
        );
    }
}

/// With one ray through one voxel, each iteration closes a known share of the gap.
#[test]
fn relaxation_and_its_decay_follow_their_definition() {
    let solver = Sart::new(3).relaxation(0.8).relaxation_decay(0.5);
    let found = solve(&solver, &parallel([1, 1, 1]), &cubes([1; 3], 1.0), &Array3::ones([1; 3]));
    assert!((found[[0; 3]] - (1.0 - 0.2 * 0.6 * 0.8)).abs() < 1e-6, "{found}");
}

#[test]
fn each_option_changes_the_result_or_is_refused() {
    let (scan, grid) = (cone([12, 8, 10]), cubes([8; 3], 1.0));
    let data = ball(&scan, 3.0, 0.1) + 0.1 * noise(scan.shape(), 1);
    let base = || Sart::new(2);
    let plain = solve(&base(), &scan, &grid, &data);
    assert!(plain.iter().all(|&value| value >= 0.0));
    for changed in [
        Sart::new(3),
        base().subset_size(2),
        base().relaxation(0.9),
        base().relaxation_decay(0.9),
        base().order(SubsetOrder::Sequential),
    ] {
        assert!(error(&solve(&changed, &scan, &grid, &data), &plain) > 1e-3, "{changed:?}");
    }
    let g = Graph::new();
    let a = g.projector(&scan, &grid);
    for wrong in [
        base().relaxation(0.0),
        base().relaxation(2.0),
        base().relaxation(f32::NAN),
        base().relaxation_decay(1.1),
    ] {
        assert!(wrong.solve(&Problem::new(&a, g.zeros(a.range()))).is_err(), "{wrong:?}");
    }
    assert!(base().solve(&Problem::new(&a, g.zeros([12, 1, 10]))).is_err());
}

#[test]
fn sirt_does_not_jump_past_a_thousand_views() {
    let (grid, blobs) = (cubes([16; 3], 1.0), Blobs::new(0.25));
    let errors = [1024, 1025, 2049].map(|views| {
        let scan = cone([views, 18, 18]);
        error(&solve(&Sart::sirt(5), &scan, &grid, &blobs.projections(&scan)), &blobs.volume(&grid))
    });
    assert!(
        errors[0] < 0.6 && errors.iter().all(|error| (error / errors[0] - 1.0).abs() < 1e-3),
        "{errors:?}"
    );
}

#[test]
fn voxels_outside_the_beam_keep_their_start_value() {
    let (scan, grid) = (cone([20, 8, 16]), cubes([40, 24, 24], 1.0));
    for solver in [Sart::sirt(3), Sart::new(2), Sart::new(2).subset_size(6)] {
        let found = apply(&scan, &grid, &ball(&scan, 6.0, 0.1), &|a, b| {
            solver.solve(&Problem::new(a, b).bounds(f32::NEG_INFINITY, f32::INFINITY)).unwrap()
        });
        assert!(found.iter().all(|value| value.is_finite()) && found[[20, 12, 12]] > 0.01);
        assert!(
            found
                .slice(s![..10, .., ..])
                .iter()
                .chain(found.slice(s![30.., .., ..]))
                .all(|&value| value == 0.0)
        );
    }
}

#[test]
fn a_region_inside_the_object_stays_bounded_and_is_noticed() {
    let (scan, region) = (parallel([173, 1, 64]), cubes([1, 16, 16], 1.0));
    let data = ball(&scan, 30.0, 0.1);
    // A ray's whole integral in one voxel is the most that could explain it.
    let most = data.fold(0.0f32, |most, &value| most.max(value));
    assert!(solve(&Sart::new(5), &scan, &region, &data).iter().all(|&value| value <= most));
    let outside =
        |grid: Grid| apply(&scan, &grid, &data, &|a, b| share_outside_volume(a, b))[[0; 3]];
    assert!(outside(region) > 0.4);
    assert_eq!(outside(cubes([1, 64, 64], 1.0)), 0.0);
}
