//! Plans in tiles, on one device or several, give what they do whole.

use rayon::prelude::*;
use sinograph::algorithms::{AsdPocs, Fbp, FistaTv, Metric, Problem, Sart, correct};
use sinograph::ndarray::Array3;
use sinograph::{Bindings, Boundary, DeviceKind, Error, Graph, Options, Plan, Target, compile};

use crate::command_line::parse;
use crate::solvers::each_solver;
use crate::support::budgets::{between, range, run_within, target};
use crate::support::geometries::{all, cone, cubes, helix, parallel};
use crate::support::phantom::{Blobs, ball};
use crate::support::{Outputs, assert_close, device, evaluate, graph_of, noise, run, steps};

type Inputs<'a> = &'a [(&'a str, &'a Array3<f32>)];

/// Several devices would otherwise keep a shard each, wherever that fits.
fn in_tiles() -> Options {
    Options::default().disable_pass("shard")
}

#[track_caller]
fn compare(
    g: &Graph,
    target: &Target,
    streams: usize,
    inputs: Inputs<'_>,
    truth: &Outputs,
    what: &str,
) -> Plan {
    let (found, plan) = run_within(g, target, &in_tiles().streams(streams), inputs, truth);
    assert!(plan.is_tiled(), "{what} fits {target:?}");
    for (name, truth) in truth {
        assert_close(&found[name], truth, 1e-4, &format!("{what}, {name} on {target:?}"));
    }
    plan
}

/// From `fewest` to three devices, each with a budget anywhere under the resident peak.
fn random_target(g: &Graph, fewest: usize, random: &mut fastrand::Rng) -> Target {
    let shares = Vec::from_iter((0..random.usize(fewest..=3)).map(|_| 0.5 * random.f64().powi(2)));
    between(g, &shares, &in_tiles())
}

#[test]
fn every_projector_is_the_same_in_tiles_on_every_geometry() {
    let _open = device();
    all().into_par_iter().enumerate().for_each(|(seed, (name, scan, grid))| {
        let g = Graph::new();
        let a = g.projector(&scan, &grid);
        let (x, y) = (g.input("x", a.domain()), g.input("y", a.range()));
        g.output("forward", a.forward(x));
        g.output("adjoint", a.adjoint(y));
        g.output("back", a.weighted_back(y));
        g.output(
            "subsets",
            a.subsets_of(5).fold(x, |s, x| {
                let misfit = s.select(y) - 0.01 * s.forward(x);
                x + s.back(misfit) / s.column_sums().max(0.5)
            }),
        );
        let inputs = [("x", &noise(grid.shape(), 1)), ("y", &noise(scan.shape(), 2))];
        let (truth, random) = (run(&g, &inputs), &mut fastrand::Rng::with_seed(seed as u64));
        let least = target(&[range(&g, 2, &in_tiles())[0]; 2]);
        compare(&g, &least, 1, &inputs, &truth, name);
        for _ in 0..if device().kind() == DeviceKind::Cuda { 1 } else { 3 } {
            compare(&g, &random_target(&g, 2, random), 3, &inputs, &truth, name);
        }
    });
}

#[test]
fn every_algorithm_is_the_same_on_random_budgets_and_devices() {
    let (_open, scan, grid) = (device(), cone([23, 19, 22]), cubes([17, 16, 18], 1.0));
    let (truth, mut random) = (Blobs::new(0.3), fastrand::Rng::with_seed(6));
    let data = truth.projections(&scan) + 0.002 * noise(scan.shape(), 1).abs();
    let mut test = |name: &str, g: Graph| {
        let resident = run(&g, &[("in", &data)]);
        for streams in [1, 3] {
            compare(
                &g,
                &random_target(&g, 1, &mut random),
                streams,
                &[("in", &data)],
                &resident,
                name,
            );
        }
    };
    each_solver(3, |name, solver| {
        test(
            name,
            graph_of(&scan, &grid, scan.shape(), &|a, b| solver(&Problem::new(a, b)).unwrap()),
        )
    });
    test(
        "fbp",
        graph_of(&scan, &grid, scan.shape(), &|a, b| {
            let flats = 1.0 + 0.1 * b.crop(0, 0..5);
            let corrected = correct((-b).exp(), flats, a.graph().scalar(0.0));
            Fbp::default().pad(true).reconstruct(a, corrected.line_integrals).unwrap()
        }),
    );
    test(
        "sart",
        graph_of(&scan, &grid, scan.shape(), &|a, b| {
            let problem = Problem::new(a, b).start(Fbp::default().reconstruct(a, b).unwrap());
            Sart::new(2)
                .solve(&problem.metrics(Metric::ALL.iter().copied()).tolerance(1e-6))
                .unwrap()
        }),
    );
    test(
        "piccs",
        graph_of(&scan, &grid, scan.shape(), &|a, b| {
            let prior = a.graph().table(truth.volume(&grid).view());
            AsdPocs::new(Sart::new(2).subset_size(8))
                .prior(prior, 0.5)
                .solve(&Problem::new(a, b).start(prior))
                .unwrap()
        }),
    );
}

#[test]
fn a_tv_solve_in_one_two_and_three_slabs_has_no_seams() {
    let (scan, grid) = (cone([13, 17, 12]), cubes([13, 9, 10], 1.0));
    let g = graph_of(&scan, &grid, scan.shape(), &|a, b| {
        FistaTv::new(5).regularization(2.0).solve(&Problem::new(a, b)).unwrap()
    });
    let inputs = [("in", &(ball(&scan, 9.0, 1.0) + noise(scan.shape(), 1)))];
    let whole = run(&g, &inputs);
    for slabs in [2, 3] {
        let (found, _) =
            run_within(&g, &target(&vec![u64::MAX; slabs]), &in_tiles(), &inputs, &whole);
        let worst =
            (&found["out"] - &whole["out"]).fold(0.0, |worst, error| error.abs().max(worst));
        assert!(worst < 1e-4 && found["out"].sum() > 100.0, "{worst} in {slabs} slabs");
    }
}

#[test]
fn prime_numbers_of_views_and_slices_split_into_any_blocks() {
    for scan in [cone([37, 29, 8]), parallel([37, 31, 8]), helix(&cone([37, 7, 8]), 30.0)] {
        let g = graph_of(&scan, &cubes([31, 6, 7], 1.0), scan.shape(), &|a, b| {
            a.forward(a.adjoint(b)) / b.norm()
        });
        let inputs = [("in", &noise(scan.shape(), 1))];
        let truth = evaluate(&g, &inputs);
        for share in [0.0, 0.05, 0.15, 0.4, 0.9] {
            compare(&g, &between(&g, &[share], &Options::default()), 2, &inputs, &truth, "primes");
        }
    }
}

/// A run waits for the thread that writes its tiles, which must not need the pool in turn.
#[test]
fn runs_that_fill_the_thread_pool_still_finish() {
    let (_open, g) = (device(), Graph::new());
    g.output("x", 2.0 * g.input("x", [64, 32, 32]));
    let inputs = [("x", &noise([64, 32, 32], 1))];
    let (truth, target) = (run(&g, &inputs), target(&[128 << 10]));
    let plan = compile(&g, &target, &Options::default().streams(3)).unwrap();
    assert!(plan.is_tiled());
    rayon::broadcast(|_| {
        let mut x = Array3::zeros([64, 32, 32]);
        let bindings = Bindings::new().input("x", inputs[0].1).output("x", &mut x);
        device().load(&plan).unwrap().run_with(bindings).unwrap();
        assert_eq!(x, truth["x"]);
    });
}

#[test]
fn stencils_find_their_neighbours_however_far_and_round_the_ends() {
    let g = Graph::new();
    let (x, index) = (g.input("x", [41, 23, 9]), g.indices(0, 41));
    for boundary in [Boundary::Zero, Boundary::Clamp, Boundary::Wrap] {
        let near =
            (x * index).shift(0, 1, boundary).shift(0, -2, boundary).shift(1, 1, boundary) - x;
        g.output(&format!("near {boundary:?}"), near);
        g.output(
            &format!("far {boundary:?}"),
            x.shift(0, 30, boundary) - x.shift(0, -17, boundary),
        );
        g.output(&format!("padded {boundary:?}"), x.pad(0, [40, 7], boundary).crop(1, 3..20));
        g.output(
            &format!("across {boundary:?}"),
            (x.shift(1, -3, boundary) * g.indices(1, 23)).sum_along(0),
        );
        g.output(&format!("along {boundary:?}"), x.shift(0, 2, boundary).sum_along(0).sum_along(1));
    }
    g.output("same", x);
    g.output("one", x.crop(0, 33..34).crop(1, 2..3).crop(2, 8..9));
    g.output("largest", (-x.abs()).maximum());
    let inputs = [("x", &noise([41, 23, 9], 1))];
    let truth = evaluate(&g, &inputs);
    for shares in [&[0.0][..], &[0.3], &[0.0, 0.1, 0.5]] {
        compare(&g, &between(&g, shares, &Options::default()), 3, &inputs, &truth, "stencils");
    }
}

fn sirt(side: usize, iterations: usize) -> Graph {
    graph_of(&cone([side; 3]), &cubes([side; 3], 1.0), [side; 3], &|a, b| {
        Sart::sirt(iterations).solve(&Problem::new(a, b)).unwrap()
    })
}

#[test]
fn tiles_are_rolled_loops_whose_waits_reach_back() {
    let plan = |budget| {
        compile(
            &sirt(512, 9),
            &Target::new(DeviceKind::Cuda, budget),
            &Options::default().streams(3),
        )
        .unwrap()
    };
    let (few, many) = (plan(640 << 20), plan(64 << 20));
    assert!(steps(&many).len() <= steps(&few).len() + 4);
    assert!(steps(&few).iter().zip(0..).any(|(step, id)| {
        step["waits"].as_array().unwrap().iter().any(|wait| wait.as_u64().unwrap() > id)
    }));
    crate::snapshot("sirt_in_tiles", few);
}

/// Its tiles share one table of views, which leaves the host room for the arrays.
#[test]
fn the_least_budget_of_a_large_scan_makes_a_plan_of_modest_size() {
    let g = graph_of(&cone([1024; 3]), &cubes([1024; 3], 1.0), [1024; 3], &|a, x| a.forward(x));
    let arrays = 2 * 4 * 1024u64.pow(3);
    let target =
        |budget| Target::new(DeviceKind::Cuda, budget).with_host_budget(arrays + (200 << 20));
    let plan = |budget| compile(&g, &target(budget), &Options::default());
    let Err(Error::Budget { needed, .. }) = plan(0) else { panic!("nothing fits no memory") };
    assert!(needed < arrays / 16 && plan(needed).unwrap().scratch_bytes() == 0);
}

#[test]
fn devices_exchange_only_halos_of_a_volume_that_they_hold_between_them() {
    let g = Graph::new();
    let x = g.repeat(50, g.input("x", [96, 64, 64]), |x| {
        0.5 * (x.shift(0, 1, Boundary::Clamp) + x.shift(0, -1, Boundary::Clamp))
    });
    g.output("x", x);
    let plan =
        compile(&g, &Target::new(DeviceKind::Cuda, 0).with_budgets([u64::MAX; 3]), &in_tiles())
            .unwrap();
    let (moved, plane) = (&parse(&plan.to_json())["residency"]["moved_bytes"], 4 * 64 * 64);

    assert_eq!([&moved["between_devices"], &moved["host"]], [4 * plane, 0]);
}

#[test]
fn a_tile_that_is_on_its_device_is_not_copied() {
    let g = Graph::new();
    g.output("x", g.repeat(5, g.input("x", [96, 64, 64]), |x| x.sin() / x.maximum()));
    let inputs = [("x", &noise([96, 64, 64], 1))];
    let plan = compare(&g, &target(&[u64::MAX; 3]), 1, &inputs, &evaluate(&g, &inputs), "views");
    let moved = &parse(&plan.to_json())["residency"]["moved_bytes"];
    // An iteration reads the volume twice and writes it once. Only the totals are copied.
    let bytes = |key: &str| moved[key].as_u64().unwrap();
    assert!(bytes("in_place") >= 3 * 4 * 96 * 64 * 64 && bytes("within_devices") < 100, "{plan}");
}
