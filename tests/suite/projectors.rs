//! The three projectors against exact integrals, the reference evaluator and each other.

use proptest::prelude::*;
use sinograph::algorithms::{Differences, Fbp};
use sinograph::ndarray::{Array3, Axis, s};
use sinograph::{Angle, Detector, Graph, Grid, Model, Options, Projector, Scan};

use crate::support::geometries::*;
use crate::support::phantom::{Blobs, on_rays};
use crate::support::{
    Operation, apply, assert_close, budgets, dot, evaluate, graph_of, noise, plan_of, run,
};

/// Every projector, over all views and over uneven subsets, on noise.
pub fn check_model(name: &str, scan: &Scan, grid: &Grid, model: Model) {
    let g = Graph::new();
    let a = g.projector(scan, grid).with_model(model).unwrap();
    let (x, y) = (g.input("x", a.domain()), g.input("y", a.range()));
    g.output("forward", a.forward(x));
    g.output("adjoint", a.adjoint(y));
    g.output("weighted back", a.weighted_back(y));
    let sweep = a.subsets_of(3 + scan.shape()[0] / 100 * 30).fold(x, |s, sum| {
        0.5 * sum
            + s.back(s.forward(x) / grid.voxel_mm()[2] as f32 + s.select(y))
                * (1.0 + s.column_sums())
    });
    g.output("sweep", sweep);
    g.output("weighted splat", g.transpose(a.range(), |y| a.weighted_back(y), x));
    let subsets = a.subsets_of(2 + scan.shape()[0] / 100 * 30);
    let by_subsets = |y| subsets.fold(g.zeros(a.domain()), |s, sum| sum + s.back(s.select(y)));
    g.output("splat", g.transpose(a.range(), by_subsets, x));

    let (x, y) = (noise(grid.shape(), 1), noise(scan.shape(), 2));
    let inputs = [("x", &x), ("y", &y)];
    let found = run(&g, &inputs);
    for (output, truth) in evaluate(&g, &inputs) {
        assert_close(&found[&output], &truth, 5e-5, &format!("{name}: {output}"));
    }
}

fn check(name: &str, scan: &Scan, grid: &Grid) {
    check_model(name, scan, grid, Model::Direct)
}

pub fn check_adjoint(name: &str, scan: &Scan, grid: &Grid, model: Model) {
    let x = noise(grid.shape(), 3);
    let y = apply(scan, grid, &x, &|a, x| a.with_model(model).unwrap().forward(x));
    let back = apply(scan, grid, &y, &|a, y| a.with_model(model).unwrap().adjoint(y));
    let gap = 1.0 - dot(&x, &back) / dot(&y, &y);
    assert!(gap.abs() < 1e-5, "{name}: {gap}");

    let g = Graph::new();
    let (a, given) =
        (g.projector(scan, grid).with_model(model).unwrap(), g.input("x", grid.shape()));
    let backs =
        [("back", Projector::back as fn(&_, _) -> _), ("weighted", Projector::weighted_back)];
    for (which, back) in backs {
        let splatted = g.transpose(a.range(), |y| back(&a, y), given);
        g.output(which, 1.0 - given.dot(back(&a, splatted)) / splatted.dot(splatted));
    }
    for (which, gap) in run(&g, &[("x", &x)]) {
        assert!(gap[[0; 3]].abs() < 1e-5, "{name}, {which}: {gap}");
    }
}

#[test]
fn every_geometry_matches_the_reference() {
    all().iter().for_each(|(name, scan, grid)| check(name, scan, grid));
}

#[test]
fn the_catalogue_reaches_every_kernel() {
    let mut sources = String::new();
    for (_, scan, grid) in all() {
        let g = Graph::new();
        let a = g.projector(&scan, &grid);
        let y = a.forward(g.input("x", a.domain()));
        g.output("x", a.back(y) + a.adjoint(y));
        g.output("y", g.transpose(a.range(), |y| a.back(y), a.back(y)));
        sources.extend(plan_of(&g).cuda_sources());
    }
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("kernels");
    for name in [
        "general_forward",
        "general_gather",
        "general_splat",
        "patch_splat",
        "slicewise_forward",
        "slicewise_gather",
        "upright_forward",
        "upright_back",
        "patch_forward",
        "patch_back",
        "patch_adjoint",
        "patch_general_adjoint",
    ] {
        assert!(
            sources.contains(
                &std::fs::read_to_string(folder.join(name).with_extension("cu")).unwrap()
            ),
            "{name}"
        );
    }
}

/// A GPU's thread has two to four packs of these slices, and finishes them one at a time.
#[test]
fn a_stencil_after_a_slicewise_adjoint_matches_the_reference() {
    for slices in [40, 70, 133] {
        let (scan, grid) = (parallel([6, slices, 13]), cubes([slices, 9, 11], 1.0));
        let g = graph_of(&scan, &grid, grid.shape(), &|a, x| {
            let differences = Differences::forward(&grid);
            a.adjoint(a.forward(x)) + differences.divergence(differences.gradient(x))
        });
        assert!(plan_of(&g).cuda_sources().iter().any(|source| source.contains("BATCH = 1;")));
        let inputs = [("in", &noise(grid.shape(), 1))];
        let (found, truth) = (run(&g, &inputs), evaluate(&g, &inputs));
        assert_close(&found["out"], &truth["out"], 5e-5, &format!("{slices} slices"));
    }
}

proptest! {
    #![proptest_config(crate::seeded(24))]

    #[test]
    fn random_geometries_match_the_reference(
        (views, rows, columns) in (1..8usize, 1..40usize, 2..24usize),
        shape in (1..40usize, 1..14usize, 1..14usize),
        voxel_mm in [0.4..2.5, 0.4..2.5, 0.4..2.5f64],
        center_mm in [-3.0..3.0, -3.0..3.0, -3.0..3.0f64],
        (first, distance, shift) in (0.0..360.0, 60.0..300.0, -1.0..1.0f64),
        (is_cone, roll) in (any::<bool>(), prop_oneof![3 => Just(0.0), 1 => -30.0..30.0]),
    ) {
        let detector = Detector::new(rows, columns, [1.3, 1.7]);
        let detector = detector.center_column(detector.center_column + shift);
        let angles = (0..views).map(|view| Angle::degrees(first + 47.0 * view as f64));
        let scan = match is_cone {
            true => Scan::cone(detector, distance, 1.5 * distance, angles),
            false => Scan::parallel(detector, angles),
        };
        let grid = Grid::new(shape.into(), voxel_mm).unwrap().centered_at(center_mm).unwrap();
        check("random", &rolled(&scan.unwrap(), roll), &grid);
    }

    /// The CPU takes 8 views or planes at a time, and lines in chunks of 64, 16, 4 and 1.
    #[test]
    fn random_stacks_match_the_reference(
        (views, slices) in (1..20usize, prop_oneof![8..40usize, 60..150usize]),
        [columns, ny, nx] in [(); 3].map(|()| prop_oneof![1 => 1..3usize, 2 => 3..21usize]),
        (first, shift, beam) in (0.0..360.0, -1.0..1.0f64, 0..3),
    ) {
        let detector = Detector::new(1, columns, [1.3; 2]);
        let detector = detector.center_column(detector.center_column + shift);
        let angles = (0..views).map(|view| Angle::degrees(first + 47.0 * view as f64));
        let scan = match beam {
            0 => Scan::parallel(detector, angles),
            1 => Scan::cone(detector, 80.0, 120.0, angles),
            _ => Scan::cone(detector.curved(), 80.0, 120.0, angles),
        };
        check("stack", &scan.unwrap().stacked(slices).unwrap(), &cubes([slices, ny, nx], 0.9));
    }
}

#[test]
fn the_adjoint_is_the_transpose_on_every_geometry() {
    all().iter().for_each(|(name, scan, grid)| check_adjoint(name, scan, grid, Model::Direct));
}

#[test]
fn forward_projection_gives_the_exact_integrals_at_any_length_scale() {
    for unit in [1e-4, 1.0, 1e3] {
        let detector = Detector::new(24, 30, [3.0 * unit; 2]).center_column(13.2);
        let circle = Scan::cone(detector, 150.0 * unit, 220.0 * unit, turn(8)).unwrap();
        let scans = [
            ("parallel", Scan::parallel(detector, half_turn(8)).unwrap()),
            ("helix", helix(&circle, 20.0 * unit)),
            ("laminography", laminography(&circle, 50.0)),
            ("scattered", scattered(&circle, 2)),
            ("cone", circle),
        ];
        let grid = Grid::new([56, 64, 72], [1.1 * unit, unit, 0.9 * unit])
            .unwrap()
            .centered_at([unit, 2.0 * unit, -unit])
            .unwrap();
        let blobs = Blobs::new(unit);
        for (name, scan) in scans {
            let found = apply(&scan, &grid, &blobs.volume(&grid), &|a, x| a.forward(x));
            assert_close(&found, &blobs.projections(&scan), 0.006, &format!("{name} at {unit} mm"));
        }
    }
}

#[test]
fn three_unequal_markers_land_where_the_conventions_say() {
    let markers = [([0, 1, 7], 1.0), ([3, 6, 2], 2.0), ([4, 2, 0], 4.0)];
    let mut volume = Array3::zeros([5, 7, 9]);
    markers.iter().for_each(|&(voxel, value)| volume[voxel] = value);
    // At 0 degrees the columns run along x, and at 90 along y.
    let scan =
        Scan::parallel(Detector::new(5, 9, [1.0; 2]), [0.0, 90.0].map(Angle::degrees)).unwrap();
    let mut expected = Array3::zeros([2, 5, 9]);
    for ([z, y, x], value) in markers {
        (expected[[0, z, x]], expected[[1, z, y + 1]]) = (value, value);
    }
    for scan in [rolled(&scan, 1e-3), scan] {
        assert_close(
            &apply(&scan, &cubes([5, 7, 9], 1.0), &volume, &|a, x| a.forward(x)),
            &expected,
            2e-4,
            "markers",
        );
    }
}

#[test]
fn a_circular_scan_has_the_documented_vectors() {
    let detector = Detector::new(4, 6, [0.5, 0.25]).center_column(1.5).center_row(2.5);
    let scan =
        Scan::cone(detector, 100.0, 150.0, [Angle::radians(std::f64::consts::FRAC_PI_2)]).unwrap();
    let expected = [100.0, 0.0, 0.0, -50.0, 0.25, -0.5, 0.0, 0.25, 0.0, 0.0, 0.0, 0.5];
    assert!(
        scan.vectors()[0]
            .iter()
            .zip(expected)
            .all(|(found, expected)| (found - expected).abs() < 1e-12),
        "{:?}",
        scan.vectors()
    );
}

#[test]
fn views_along_axes_and_diagonals_hold_the_same_mass() {
    let angles = [0.0, 45.0, 90.0, 180.0, 360.0].map(Angle::degrees);
    let (scan, grid) =
        (Scan::parallel(Detector::new(1, 96, [1.0; 2]), angles).unwrap(), cubes([1, 64, 64], 1.0));
    let volume = Blobs::new(1.0).volume(&grid);
    let masses = apply(&scan, &grid, &volume, &|a, x| a.forward(x)).sum_axis(Axis(2));
    assert!(masses.iter().all(|mass| (mass / volume.sum() - 1.0).abs() < 1e-3), "{masses}");
}

#[test]
fn one_view_of_one_slice_gives_the_chords_for_even_and_odd_widths() {
    for (columns, width) in [(10, 10), (10, 11), (11, 10), (11, 11)] {
        for degrees in [0.0f64, 20.0, 90.0] {
            let scan =
                Scan::parallel(Detector::new(1, columns, [0.3, 1.0]), [Angle::degrees(degrees)])
                    .unwrap();
            let grid = Grid::new([1, width, width], [5.0, 1.0, 1.0]).unwrap();
            let found = apply(&scan, &grid, &Array3::ones(grid.shape()), &|a, x| a.forward(x));
            // The middle rays enter and leave through opposite faces.
            let chords = on_rays(&scan, |_, ray| width as f64 / ray.abs().max_element());
            let middle = if degrees == 20.0 {
                s![.., .., 3..columns - 3]
            } else {
                s![.., .., 1..columns - 1]
            };
            assert_close(
                &found.slice(middle).to_owned(),
                &chords.slice(middle).to_owned(),
                1e-6,
                "chords",
            );
            let mirrored = found.slice(s![.., .., ..;-1]).to_owned();
            assert_close(&found, &mirrored, 1e-6, "symmetry");
        }
    }
}

/// CUDA's grids end at 65,535 blocks on two of their axes, and its
/// textures at 65,536 texels or 2,048 layers.
#[test]
fn no_axis_falls_off_a_hardware_limit() {
    const MANY: usize = 70_001;
    let along_y = [Angle::degrees(0.0)];
    let long =
        |rows, columns| Scan::parallel(Detector::new(rows, columns, [1.0; 2]), along_y).unwrap();
    let cases = [
        ("views", cone([MANY, 8, 3]), cubes([8, 2, 2], 1.0)),
        ("views, general", cone([MANY, 2, 3]), cubes([2, 2, 2], 1.0)),
        ("views, slicewise", parallel([MANY, 2, 3]), cubes([2, 2, 2], 1.0)),
        ("rows", long(MANY + 2, 2), cubes([MANY, 2, 2], 1.0)),
        ("rows, slicewise", long(MANY, 2), cubes([MANY, 2, 2], 1.0)),
        ("columns", long(10, MANY), cubes([8, 2, MANY], 1.0)),
        ("columns, general", long(3, MANY), cubes([1, 2, MANY], 1.0)),
        ("depth", long(10, 2), cubes([8, MANY, 2], 1.0)),
    ];
    for (name, scan, grid) in cases {
        check(name, &scan, &grid);
    }
}

#[test]
fn a_volume_that_reaches_the_source_is_refused() {
    let g = Graph::new();
    let a = g.projector(&cone([4, 8, 8]), &cubes([8, 40, 40], 1.0));
    g.output("y", a.row_sums());
    assert!(
        g.evaluate([] as [(&str, Array3<f32>); 0])
            .unwrap_err()
            .to_string()
            .contains("reaches the source")
    );
}

#[test]
fn a_stack_gives_each_problem_its_own_result() {
    let operations: [(bool, Operation<'_>); 3] = [
        (true, &|a, x| a.forward(x)),
        (false, &|a, y| a.adjoint(y)),
        (false, &|a, y| Fbp::default().pad(true).reconstruct(a, y).unwrap()),
    ];
    let offset = Detector::new(1, 40, [2.0; 2]).center_column(12.3).center_row(5.0);
    for one in [Scan::cone(offset, 60.0, 120.0, turn(45)).unwrap(), parallel([20, 1, 40])] {
        let (stack, grids) = (one.stacked(11).unwrap(), [1, 11].map(|nz| cubes([nz, 26, 28], 1.0)));
        for (is_forward, operation) in operations {
            let (shape, [from, to]) = match is_forward {
                true => (grids[1].shape(), [Axis(0), Axis(1)]),
                false => (stack.shape(), [Axis(1), Axis(0)]),
            };
            let input = noise(shape, 1);
            let all = apply(&stack, &grids[1], &input, operation);
            for problem in [0, 6, 10] {
                let alone = apply(&one, &grids[0], &input.select(from, &[problem]), operation);
                assert_close(&all.select(to, &[problem]), &alone, 1e-5, "one of a stack");
            }
            let (g, options) = (graph_of(&stack, &grids[1], shape, operation), Options::default());
            let (small, like) =
                (budgets::between(&g, &[0.3], &options), [("out".into(), all)].into());
            let (found, plan) = budgets::run_within(&g, &small, &options, &[("in", &input)], &like);
            assert!(plan.is_tiled());
            assert_close(&found["out"], &like["out"], 1e-5, "a stack in pieces");
        }
    }
}
