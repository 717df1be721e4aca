//! The Fourier projector against exact integrals, the reference evaluator and the direct one.

use sinograph::algorithms::{Algorithm, Fbp, Mlem, Problem, Sart, Tikhonov};
use sinograph::ndarray::Array3;
use sinograph::{Angle, Detector, Graph, Grid, Model, Options, Projector, Scan};

use crate::projectors::{check_adjoint, check_model};
use crate::support::geometries::*;
use crate::support::phantom::{Blobs, ball};
use crate::support::{
    apply, assert_close, budgets, error, graph_of, half_turn_folder, noise, plan_of, read, run,
    sinograph, steps,
};

fn fourier<'g>(a: &Projector<'g>) -> Projector<'g> {
    a.with_model(Model::Fourier).unwrap()
}

#[test]
fn it_matches_the_reference_and_its_adjoint_is_exact() {
    for (name, scan, grid) in level() {
        check_model(name, &scan, &grid, Model::Fourier);
        check_adjoint(name, &scan, &grid, Model::Fourier);
    }
}

/// Each with a grid that holds the blobs.
fn real_scans() -> Vec<(&'static str, Scan, Grid)> {
    let scan = |detector, angles: Vec<Angle>| Scan::parallel(detector, angles).unwrap();
    let wavy = (0..131).map(|view| {
        let even = 180.0 * f64::from(view) / 131.0;
        Angle::degrees(even + 9.0 * (2.0 * even).to_radians().sin() - 40.0)
    });
    let golden = (0..150).map(|view| Angle::degrees(111.246 * f64::from(view) % 180.0));
    let (odd, usual) =
        (Detector::new(3, 91, [1.0; 2]).center_column(43.3), cubes([3, 71, 73], 1.0));
    let offset = Detector::new(3, 53, [1.0; 2]).center_column(11.6);
    let moved = Grid::new([3, 64, 90], [1.0, 1.1, 0.8]).unwrap().centered_at([0.0, 2.0, -1.5]);
    vec![
        ("even", parallel([120, 2, 96]), cubes([2, 64, 64], 1.0)),
        ("odd", scan(odd, half_turn(119).collect()), usual),
        ("uneven angles", scan(odd, wavy.collect()), usual),
        ("golden angles", scan(odd, golden.collect()), usual),
        ("offset half-acquisition", scan(offset, turn(240).collect()), usual),
        ("other voxels", scan(odd, half_turn(119).collect()), moved.unwrap()),
    ]
}

#[test]
fn projections_and_fbp_agree_with_exact_integrals() {
    let blobs = Blobs::new(1.0);
    for (name, scan, grid) in real_scans() {
        let (x, y) = (blobs.volume(&grid), blobs.projections(&scan));
        assert_close(&apply(&scan, &grid, &x, &|a, x| fourier(a).forward(x)), &y, 0.006, name);
        let found =
            apply(&scan, &grid, &y, &|a, y| Fbp::default().reconstruct(&fourier(a), y).unwrap());
        assert_close(&found, &x, 0.01, name);
        check_adjoint(name, &scan, &grid, Model::Fourier);
    }
}

#[test]
fn a_uniform_disc_has_no_cupping_and_no_ghosts() {
    let (scan, grid) = (parallel([400, 1, 256]), cubes([1, 256, 256], 1.0));
    let found = apply(&scan, &grid, &ball(&scan, 100.0, 1.0), &|a, y| {
        Fbp::default().reconstruct(&fourier(a), y).unwrap()
    });
    for ((_, y, x), &value) in found.indexed_iter() {
        match (y as f32 - 127.5).hypot(x as f32 - 127.5) {
            ..90.0 => assert!((value - 1.0).abs() < 0.005, "{value} at {y}, {x}"),
            110.0..125.0 => assert!(value.abs() < 0.005, "{value} at {y}, {x}"),
            _ => {}
        }
    }
}

/// On a GPU these are too long for one block's shared memory, and have every odd factor.
#[test]
fn very_long_lines_give_what_the_direct_projector_does() {
    for (columns, voxels) in [(9000, [7, 9000]), (6000, [11_000, 9]), (16_001, [5, 8])] {
        let (scan, grid) = (parallel([3, 9, columns]), cubes([9, voxels[0], voxels[1]], 1.0));
        let y = Array3::from_shape_fn(scan.shape(), |(view, row, column)| {
            let from_middle = (column as f32 - columns as f32 / 2.0) / 40.0;
            (1 + view + row) as f32 * (-(from_middle / 20.0).powi(2)).exp() * from_middle.cos()
        });
        let found = apply(&scan, &grid, &y, &|a, y| fourier(a).back(y));
        assert_close(&found, &apply(&scan, &grid, &y, &|a, y| a.back(y)), 0.005, "back");
        check_adjoint("long lines", &scan, &grid, Model::Fourier);
    }
}

#[test]
fn slabs_tiles_and_several_devices_give_the_resident_result() {
    let options = Options::default().checkpoints(false);
    for slices in [21, 20] {
        let (scan, grid) = (parallel([14, 21, 19]), cubes([slices, 15, 17], 1.0));
        let g = graph_of(&scan, &grid, scan.shape(), &|a, y| {
            let (a, sweeps) = (fourier(a), Sart::new(2).subset_size(5));
            let start = Fbp::default().reconstruct(&a, y).unwrap() + 0.01 * a.adjoint(y);
            sweeps.solve(&Problem::new(&a, y).start(start)).unwrap()
        });
        let y = noise(scan.shape(), 1);
        let whole = run(&g, &[("in", &y)]);
        for options in [options.clone(), options.clone().disable_pass("slab").streams(3)] {
            for shares in [&[0.0][..], &[0.4], &[0.2, 0.6]] {
                let target = budgets::between(&g, shares, &options);
                let (found, plan) =
                    budgets::run_within(&g, &target, &options, &[("in", &y)], &whole);
                assert!(plan.is_tiled());
                assert_close(&found["out"], &whole["out"], 2e-5, &plan.to_string());
            }
        }
    }
}

#[test]
fn a_solvers_arithmetic_fuses_into_it_and_nothing_is_reordered() {
    let (scan, grid) = (parallel([90, 16, 64]), cubes([16, 64, 64], 1.0));
    let plan = plan_of(&graph_of(&scan, &grid, scan.shape(), &|a, y| {
        Sart::sirt(9).solve(&Problem::new(&fourier(a), y)).unwrap()
    }));
    let families = Vec::from_iter(steps(&plan).into_iter().map(|step| step["family"].clone()));
    assert_eq!(families.iter().filter(|family| *family == "fourier").count(), 2, "{plan}");
    assert!(!plan.to_string().contains("it changes the axis order"), "{plan}");
}

#[test]
fn every_algorithm_does_as_well_as_with_the_direct_projector_or_refuses() {
    let (scan, grid, blobs) = (parallel([48, 2, 40]), cubes([2, 40, 40], 1.0), Blobs::new(0.6));
    let (folder, truth) = (half_turn_folder(&blobs.projections(&scan)), blobs.volume(&grid));
    crate::support::save(folder.path().join("prior.npy"), &truth);
    for name in Algorithm::all().iter().map(Algorithm::name) {
        let prior = if name == "piccs" { " --prior prior.npy" } else { "" };
        let run = |projector: &str| {
            let options = format!("--algorithm {name} --projector {projector}{prior}");
            sinograph(folder.path(), &format!("reconstruct . -o {name}-{projector}.npy {options}"))
        };
        if ["mlem", "osem", "tikhonov", "tsvd"].contains(&name) {
            run("fourier").fails(2, &[name, "--projector fourier"]);
            continue;
        }
        let [direct, fourier] = ["direct", "fourier"].map(|projector| {
            run(projector).succeeds();
            error(&read(folder.path().join(format!("{name}-{projector}.npy"))), &truth)
        });
        assert!(fourier < 1.2 * direct + 0.005, "{name}: {fourier} against {direct}");
    }
}

#[test]
fn what_it_cannot_take_is_refused_by_name() {
    let (level, grid) = (parallel([9, 14, 19]), cubes([14, 15, 17], 1.0));
    let far = grid.centered_at([0.0, 1e7, 0.0]).unwrap();
    let shaking = altered(&level, |view, [ray, detector, column, row]| {
        [ray, detector + 0.1 * view as f64 * row, column, row]
    });
    let cases = [
        (cone([9, 14, 19]), grid, "this is a cone or a fan"),
        (rolled(&level, 0.5), grid, "the detector is rolled or tilted"),
        (laminography(&level, 2.0), grid, "the axis is tilted"),
        (shaking, grid, "height changes from view to view"),
        (level.clone(), Grid::new([1, 9, 9], [99.0, 1.0, 1.0]).unwrap(), "at most 64 rows high"),
        (level.clone(), far, "would have to pad the rows"),
    ];
    for (scan, grid, words) in cases {
        let refusal = Graph::new().projector(&scan, &grid).with_model(Model::Fourier).unwrap_err();
        assert!(refusal.to_string().contains(words), "{refusal}");
    }
    let g = Graph::new();
    let a = fourier(&g.projector(&level, &grid));
    let b = g.input("b", a.range());
    let refusals = [
        Mlem::new(1).solve(&Problem::new(&a, b)).unwrap_err(),
        Tikhonov::default().solve(&a, b).map(drop).unwrap_err(),
    ];
    assert!(refusals.iter().all(|refusal| refusal.to_string().contains("direct projector")));
}

#[test]
fn project_and_backproject_take_it() {
    let (scan, grid) = (parallel([12, 3, 19]), cubes([3, 19, 19], 1.0));
    let y = noise(scan.shape(), 1);
    let folder = half_turn_folder(&y);
    sinograph(folder.path(), "backproject b.npy --scan . -o x.npy --projector fourier").succeeds();
    sinograph(folder.path(), "project x.npy --scan . -o y.npy --projector fourier").succeeds();
    let truth = apply(&scan, &grid, &y, &|a, y| fourier(a).forward(fourier(a).adjoint(y)));
    assert_close(&read(folder.path().join("y.npy")), &truth, 1e-5, "there and back");
}

#[test]
fn a_note_says_when_the_other_projector_would_pay() {
    let folder = tempfile::tempdir().unwrap();
    let note = |columns: usize, options: &str| {
        let geometry = format!(
            "[geometry]\nbeam = \"parallel\"\ndetector = [512, {columns}]\n\
             angles_deg = {{ start = 0, step = 0.1, count = 1800 }}"
        );
        std::fs::write(folder.path().join("scan.toml"), geometry).unwrap();
        let line = format!("plan . --device cuda --memory-budget 80GiB{options}");
        sinograph(folder.path(), &line).succeeds().err
    };
    assert!(note(2048, "").contains("--projector fourier would make"));
    let few_views = " --projector fourier --algorithm sart --iterations 1";
    assert!(note(2048, few_views).contains("--projector direct would make"));
    for (columns, options) in
        [(64, ""), (2048, " --projector fourier"), (2048, " --algorithm mlem")]
    {
        assert!(!note(columns, options).contains("--projector"), "{columns}{options}");
    }
}

#[test]
fn a_checkpoint_resumes_only_with_its_own_projector() {
    let folder = half_turn_folder(&noise([12, 2, 10], 1));
    let solve = |options: &str| {
        sinograph(folder.path(), &format!("reconstruct . --algorithm sirt {options}"))
    };
    solve("-o a.npy --iterations 2 --projector fourier --checkpoint state").succeeds();
    solve("-o c.npy --iterations 3 --resume state").fails(1, &["state: ", "another projector"]);
    solve("-o c.npy --iterations 3 --projector fourier --resume state").succeeds();
}
