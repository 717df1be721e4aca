//! The pass that has one kernel update a volume and project the next subset.

use sinograph::algorithms::{AsdPocs, Problem, Sart};
use sinograph::{Detector, DeviceKind, Graph, Grid, Options, Plan, Scan, Target, compile};

use crate::support::geometries::{all, cubes, turn};
use crate::support::{Operation, assert_close, device, evaluate, graph_of, noise, plan_of, run_on};

/// These volumes are too small to be rotated by default.
fn eager() -> Options {
    Options::default().rotate_from(0)
}

fn plan_within(g: &Graph, budget: u64) -> Plan {
    compile(g, &Target::new(DeviceKind::Cuda, budget), &eager()).unwrap()
}

fn is_rotated(plan: &Plan) -> bool {
    plan.to_string().contains(" + 1](")
}

/// No shipped solver: it carries more than the volume, and has other arithmetic.
const SWEEPS: Operation<'static> = &|a, b| {
    let (g, scale) = (a.graph(), 0.5 / a.range()[2].max(a.domain()[1]) as f32);
    let voxel = a.grid().voxel_mm()[1] as f32;
    let start = (a.back(b), g.scalar(0.0));
    let (x, total) = g.repeat(2, start, |state| {
        a.subsets_of(1).fold(state, |s, (x, total)| {
            let misfit = s.select(b) - scale / voxel * s.forward(x);
            (0.9 * x + s.back(misfit) * (1.0 + s.column_sums()), total + misfit.abs().maximum())
        })
    });
    x + 0.01 * total
};

#[test]
fn a_rotated_loop_gives_what_the_reference_does() {
    let mut rotated = 0;
    for (name, scan, grid) in
        all().into_iter().filter(|(name, ..)| name.starts_with("cone") || *name == "helix")
    {
        // As many slices as nearly fill a brick.
        let grid = Grid::new([59, grid.shape()[1], grid.shape()[2]], grid.voxel_mm()).unwrap();
        let g = graph_of(&scan, &grid, scan.shape(), SWEEPS);
        if is_rotated(&plan_within(&g, u64::MAX)) {
            let b = noise(scan.shape(), 1);
            assert_close(
                &run_on(&device(), &g, &eager(), &[("in", &b)])["out"],
                &evaluate(&g, &[("in", &b)])["out"],
                1e-4,
                name,
            );
            rotated += 1;
        }
    }
    assert!(rotated >= 8, "{rotated}");
}

/// Unit pixels at the axis, which is four widths from the source.
fn far([views, rows, columns]: [usize; 3]) -> Scan {
    let distance = 4.0 * columns as f64;
    Scan::cone(Detector::new(rows, columns, [2.0; 2]), distance, 2.0 * distance, turn(views))
        .unwrap()
}

fn solvers() -> [Graph; 2] {
    let (scan, grid) = (far([24, 130, 80]), cubes([123, 50, 49], 1.0));
    let solvers: [Operation<'_>; 2] =
        [&|a, b| Sart::new(2).solve(&Problem::new(a, b)).unwrap(), &|a, b| {
            AsdPocs::new(Sart::new(1)).solve(&Problem::new(a, b)).unwrap()
        }];
    solvers.map(|solver| graph_of(&scan, &grid, scan.shape(), solver))
}

#[test]
fn solvers_of_many_bricks_give_the_same_without_it_and_keep_their_bits_on_more_streams() {
    let b = noise([24, 130, 80], 2) + 20.0;
    for g in solvers() {
        assert!(is_rotated(&plan_within(&g, u64::MAX)));
        let result = |options: Options| run_on(&device(), &g, &options, &[("in", &b)]);
        let usual = result(eager());
        assert_close(&usual["out"], &result(eager().disable_pass("rotate"))["out"], 1e-4, "");
        assert!(usual == result(eager().streams(3)));
    }
}

#[test]
fn it_gives_way_if_its_workspace_does_not_fit() {
    let (scan, grid) = (far([3, 128, 128]), cubes([128; 3], 1.0));
    let g = graph_of(&scan, &grid, scan.shape(), &|a, b| {
        let sweep = a.subsets_of(1).fold(a.graph().zeros(a.domain()), |s, x| {
            x + 0.001 * s.back(s.select(b) - s.forward(x))
        });
        sweep.sum()
    });
    let peak = plan_within(&g, u64::MAX).peak_device_bytes();
    let tight = plan_within(&g, peak - 1);
    assert!(
        is_rotated(&plan_within(&g, u64::MAX)) && !is_rotated(&tight) && !tight.is_tiled(),
        "{tight}"
    );
}

#[test]
fn by_default_it_takes_only_large_volumes() {
    for (side, pays) in [(256, false), (512, true)] {
        let (scan, grid) = (far([side; 3]), cubes([side; 3], 1.0));
        let plan = plan_of(&graph_of(&scan, &grid, scan.shape(), &|a, b| {
            Sart::new(2).solve(&Problem::new(a, b)).unwrap()
        }));
        assert_eq!(is_rotated(&plan), pays, "{plan}");
        assert!(!plan.to_string().contains("cannot be updated in place"), "{plan}");
    }
}
