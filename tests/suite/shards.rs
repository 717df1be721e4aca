//! Plans in which each device keeps a slab give what they do on one device, and exchange little.

use rayon::prelude::*;
use serde_json::Value;
use sinograph::algorithms::{Fbp, FistaTv, Metric, Problem, Sart};
use sinograph::ndarray::Array3;
use sinograph::{
    Angle, Boundary, Detector, DeviceKind, Graph, Grid, Options, Plan, Scan, Target, compile,
};

use crate::command_line::parse;
use crate::solvers::each_solver;
use crate::support::budgets::{run_within, target};
use crate::support::geometries::{all, cone, cubes, helices, parallel};
use crate::support::phantom::Blobs;
use crate::support::{Operation, add_fbp, assert_close, device, graph_of, noise, run, steps};

fn options() -> Options {
    Options::default().disable_pass("slab")
}

#[track_caller]
fn compare(
    g: &Graph,
    devices: usize,
    options: &Options,
    inputs: &[(&str, &Array3<f32>)],
    what: &str,
) -> Plan {
    let truth = run(g, inputs);
    let (found, plan) = run_within(g, &target(&vec![u64::MAX; devices]), options, inputs, &truth);
    assert!(plan.summary().contains("in shards"), "{what}: {}", plan.summary());
    for (name, truth) in &truth {
        assert_close(&found[name], truth, 1e-4, &format!("{what}, {name} on {devices} devices"));
    }
    plan
}

fn plan_on(devices: usize, g: &Graph) -> Plan {
    let target = Target::new(DeviceKind::Cuda, 0).with_budgets(vec![79 << 30; devices]);
    compile(g, &target, &Options::default()).unwrap()
}

/// In an iteration, or in a run that has none.
fn exchanged(plan: &Plan) -> f64 {
    parse(&plan.to_json())["residency"]["moved_bytes"]["between_devices"].as_f64().unwrap()
}

fn thicknesses(plan: &Plan) -> Vec<u64> {
    let slices = &parse(&plan.to_json())["residency"]["shards"]["slices"];
    let thickness = |ends: &Value| ends[1].as_u64().unwrap() - ends[0].as_u64().unwrap();
    slices.as_array().unwrap().iter().map(thickness).collect()
}

/// The benchmark's.
fn lab_cone(n: usize) -> (Scan, Grid) {
    let detector = Detector::new(n, n, [409.6 / n as f64; 2]);
    let scan = Scan::cone(detector, 1000.0, 1536.0, Angle::degrees(360.0).split(n)).unwrap();
    (scan, cubes([n; 3], 256.0 / n as f64))
}

#[test]
fn every_projector_is_the_same_in_shards_on_every_geometry() {
    let is_gpu = device().kind() == DeviceKind::Cuda;
    let geometries = all().into_iter().chain(helices()).filter(|own| own.2.shape()[0] > 1);
    Vec::from_iter(geometries).into_par_iter().for_each(|(name, scan, grid)| {
        let g = Graph::new();
        let a = g.projector(&scan, &grid);
        let (x, y) = (g.input("x", a.domain()), g.input("y", a.range()));
        g.output("forward", a.forward(x));
        g.output("adjoint", a.adjoint(y));
        g.output("back", a.weighted_back(y));
        g.output("splat", g.transpose(a.range(), |y| a.back(y), x));
        let sweep = a.subsets_of(5).fold(x, |s, x| {
            let misfit = s.select(y) - 0.01 * s.forward(x);
            x + s.back(misfit) / s.column_sums().max(0.5)
        });
        g.output("subsets", sweep);
        let inputs = [("x", &noise(grid.shape(), 1)), ("y", &noise(scan.shape(), 2))];
        for devices in if is_gpu { &[2][..] } else { &[2, 5, 16] } {
            compare(&g, grid.shape()[0].min(*devices), &options(), &inputs, name);
        }
    });
}

#[test]
fn every_algorithm_is_the_same_in_shards() {
    let (_open, scan, grid) = (device(), cone([23, 19, 22]), cubes([17, 16, 18], 1.0));
    let data = Blobs::new(0.3).projections(&scan) + 0.002 * noise(scan.shape(), 1).abs();
    let mut turn = 0;
    let mut test = |name: &str, operation: Operation<'_>| {
        let g = graph_of(&scan, &grid, scan.shape(), operation);
        turn += 1;
        compare(&g, 2 + turn % 3, &options().streams(1 + turn % 2), &[("in", &data)], name);
    };
    each_solver(3, |name, solver| test(name, &|a, b| solver(&Problem::new(a, b)).unwrap()));
    test("sart from fbp", &|a, b| {
        let problem = Problem::new(a, b).start(Fbp::default().pad(true).reconstruct(a, b).unwrap());
        Sart::new(2).solve(&problem.metrics(Metric::ALL.iter().copied()).tolerance(1e-6)).unwrap()
    });
}

#[test]
fn a_helix_is_shared_by_its_views() {
    let detector = Detector::new(6, 24, [1.5; 2]);
    for rise in [4.0, -4.0] {
        let scan = Scan::cone(detector, 60.0, 100.0, Angle::degrees(3600.0).split(320)).unwrap();
        let (scan, grid) = (scan.rising(rise).unwrap(), cubes([32, 12, 12], 1.0));
        let g = Graph::new();
        let (a, b) = (g.projector(&scan, &grid), g.input("in", scan.shape()));
        g.output("os-sart", Sart::new(2).subset_size(80).solve(&Problem::new(&a, b)).unwrap());
        add_fbp("", &a, b);
        let plan = compare(&g, 4, &options(), &[("in", &noise(scan.shape(), 1))], "helix");
        // By rows, each of the four would send three quarters of all projections, and get as much.
        assert!(exchanged(&plan) < 2.0 * 4.0 * (320 * 6 * 24) as f64, "{plan}");
    }
}

#[test]
fn a_rotated_loop_is_the_same_in_shards() {
    let (scan, grid) = (cone([5, 140, 20]), cubes([128, 16, 16], 1.0));
    let g = graph_of(&scan, &grid, scan.shape(), &|a, b| {
        Sart::new(2).solve(&Problem::new(a, b)).unwrap()
    });
    let plan =
        compare(&g, 2, &options().rotate_from(0), &[("in", &noise(scan.shape(), 1))], "sart");
    assert_eq!(plan.to_string().matches(" + 1](").count(), 2, "{plan}");
}

#[test]
fn a_large_cone_on_eight_devices_exchanges_little_more_than_its_projections() {
    let (scan, grid) = lab_cone(2048);
    for (subset_size, most) in [(1, 4.0), (16, 4.0), (2048, 2.0)] {
        let g = graph_of(&scan, &grid, scan.shape(), &|a, b| {
            Sart::new(3).subset_size(subset_size).solve(&Problem::new(a, b)).unwrap()
        });
        let plan = plan_on(8, &g);
        let times = exchanged(&plan) / (4u64 << 33) as f64;
        assert!(plan.summary().contains("in shards") && times > 0.5 && times < most, "{times}");
    }
}

#[test]
fn parallel_beams_exchange_only_totals_and_halos() {
    let (scan, grid) = (parallel([30, 64, 32]), cubes([64, 32, 32], 1.0));
    let bytes = |operation: Operation<'_>| {
        exchanged(&plan_on(4, &graph_of(&scan, &grid, scan.shape(), operation)))
    };
    assert_eq!(bytes(&|a, b| Fbp::default().reconstruct(a, b).unwrap()), 0.0);
    assert_eq!(bytes(&|a, b| Sart::sirt(5).solve(&Problem::new(a, b)).unwrap()), 0.0);
    // A total goes to the first device, and from there to the three others.
    let normed = bytes(&|a, b| a.graph().repeat(5, a.back(b), |x| x / x.maximum()));
    assert_eq!(normed, 6.0 * 4.0);
    let smoothed = bytes(&|a, b| {
        a.graph().repeat(5, a.back(b), |x| {
            x.shift(0, 1, Boundary::Clamp) + x.shift(0, -1, Boundary::Zero)
        })
    });
    assert_eq!(smoothed, 6.0 * 4.0 * 32.0 * 32.0);
}

#[test]
fn shares_follow_the_work() {
    // The volume is twice as tall as what the detector sees.
    let (scan, _) = lab_cone(128);
    let g = graph_of(&scan, &cubes([256, 128, 128], 2.0), scan.shape(), &|a, b| {
        Sart::sirt(2).solve(&Problem::new(a, b)).unwrap()
    });
    let [lowest, low, high, highest] = thicknesses(&plan_on(4, &g))[..] else { panic!("four") };
    assert!(lowest.min(highest) > 2 * low.max(high), "{lowest} {low} {high} {highest}");
}

#[test]
fn only_neighbours_wait_for_each_other() {
    let (scan, grid) = lab_cone(64);
    let g = graph_of(&scan, &grid, scan.shape(), &|a, b| {
        Sart::new(2).subset_size(8).solve(&Problem::new(a, b)).unwrap()
    });
    let all = steps(&plan_on(4, &g));
    let device = |step: &Value| step["device"].as_u64().unwrap();
    let in_loops = all.iter().filter(|step| step["loops"] != serde_json::json!([]));
    let distances = in_loops.flat_map(|step| {
        let waits = step["waits"].as_array().unwrap().iter();
        waits.map(|wait| device(step).abs_diff(device(&all[wait.as_u64().unwrap() as usize])))
    });
    assert_eq!(distances.max(), Some(1));
}

#[test]
fn shards_that_do_not_fit_give_way_to_tiles() {
    let (scan, grid) = lab_cone(64);
    let g = graph_of(&scan, &grid, scan.shape(), &|a, b| {
        FistaTv::new(2).regularization(1.0).solve(&Problem::new(a, b)).unwrap()
    });
    let within = |budget| {
        let target = Target::new(DeviceKind::Cuda, 0).with_budgets([budget; 2]);
        compile(&g, &target, &Options::default()).unwrap()
    };
    let peak = within(u64::MAX).peak_device_bytes();
    assert!(within(peak).summary().contains("in shards"));
    assert!(within(peak / 3).summary().contains("in tiles"));
}

#[test]
fn the_schedule_shows_each_message() {
    let (scan, grid) = lab_cone(16);
    let g = graph_of(&scan, &grid, scan.shape(), &|a, b| {
        let step = |x| x + 0.01 * a.back(b - a.forward(x));
        a.graph().repeat(3, a.graph().zeros(a.domain()), step)
    });
    crate::snapshot("shards", plan_on(2, &g));
}
