//! Which steps go to which streams, and what that costs.

use std::collections::BTreeSet;

use serde_json::Value;
use sinograph::algorithms::{Fbp, Problem, Sart};
use sinograph::{DeviceKind, Graph, Options, Plan, Projector, Target, Tensor, compile};

use crate::support::geometries::{cone, cubes, parallel};
use crate::support::{device, graph_of, noise, plan_on, run_on, steps};

const SHAPE: [usize; 3] = [16; 3];

/// Snapshots the plans for one stream and for four, and checks how many the second uses and that
/// both give the same bits.
#[track_caller]
fn check(
    name: &str,
    streams: usize,
    build: impl for<'g> Fn(&Projector<'g>, Tensor<'g>, Tensor<'g>) -> Tensor<'g>,
) -> Plan {
    let g = Graph::new();
    let a = g.projector(&parallel(SHAPE), &cubes(SHAPE, 1.0));
    g.output("out", build(&a, g.input("x", SHAPE), g.input("y", SHAPE)));
    let [off, on] = [1, 4].map(|streams| plan_on(streams, &g));
    crate::snapshot(&format!("streams_{name}_off"), &off);
    crate::snapshot(&format!("streams_{name}_on"), &on);
    assert_eq!((off.streams(), on.streams()), (1, streams), "{on}");

    let inputs = [("x", &noise(SHAPE, 1)), ("y", &noise(SHAPE, 2))];
    let [serial, concurrent] =
        [1, 4].map(|streams| run_on(&device(), &g, &Options::default().streams(streams), &inputs));
    assert!(serial == concurrent && serial["out"].iter().all(|value| value.is_finite()));
    on
}

fn named(plan: &Plan, name: &str) -> Vec<usize> {
    steps(plan)
        .iter()
        .enumerate()
        .filter(|(_, step)| step["name"] == name)
        .map(|(id, _)| id)
        .collect()
}

/// For each step, all that its stream and its waits put before it.
fn predecessors(steps: &[Value]) -> Vec<BTreeSet<usize>> {
    let mut all: Vec<BTreeSet<usize>> = Vec::new();
    for (id, step) in steps.iter().enumerate() {
        let waits =
            step["waits"].as_array().unwrap().iter().map(|wait| wait.as_u64().unwrap() as usize);
        let direct =
            waits.chain(steps[..id].iter().rposition(|other| other["stream"] == step["stream"]));
        all.push(direct.flat_map(|before| all[before].iter().copied().chain([before])).collect());
    }
    all
}

fn are_concurrent(plan: &Plan, a: usize, b: usize) -> bool {
    !predecessors(&steps(plan))[a.max(b)].contains(&a.min(b))
}

#[test]
fn a_chain_takes_one_stream() {
    check("chain", 1, |a, x, _| {
        a.forward(a.back(a.forward(x).convolve_rows(|lag| f32::from(lag == 1))).abs())
    });
}

#[test]
fn two_independent_projections_take_two() {
    let plan = check("two_projections", 2, |a, x, y| a.forward(x) + a.forward(y));
    let [first, second] = named(&plan, "forward")[..] else { panic!("{plan}") };
    assert!(are_concurrent(&plan, first, second), "{plan}");
}

#[test]
fn a_lattice_has_no_order_that_its_data_does_not_imply() {
    const PARENTS: [&[usize]; 9] =
        [&[], &[0], &[0], &[1], &[1, 2], &[2], &[3, 4], &[4, 5], &[6, 7]];
    let plan = check("lattice", 3, |_, x, _| {
        let mut nodes: Vec<Tensor<'_>> = Vec::new();
        for (node, parents) in PARENTS.iter().enumerate() {
            let sum = parents.iter().map(|&parent| nodes[parent]).reduce(|a, b| a + b).unwrap_or(x);
            nodes.push((sum + (100 + node) as f32).convolve_rows(|lag| f32::from(lag == 0)));
        }
        nodes[8]
    });
    let all = steps(&plan);
    let ids: Vec<usize> = (0..9)
        .map(|node| {
            all.iter()
                .position(|step| step["text"].as_str().unwrap().contains(&format!("+ 10{node})")))
                .unwrap()
        })
        .collect();
    fn descends(node: usize, from: usize) -> bool {
        PARENTS[node].iter().any(|&parent| parent == from || descends(parent, from))
    }
    for (a, b) in (0..9).flat_map(|a| (0..a).map(move |b| (a, b))) {
        assert_eq!(
            are_concurrent(&plan, ids[a], ids[b]),
            !descends(a, b),
            "nodes {a} and {b} of {plan}"
        );
    }
}

#[test]
fn light_operations_alone_take_one() {
    check("light", 1, |_, x, y| (x - x.maximum()) * (y / y.norm()) + x.sum_along(1));
}

#[test]
fn a_fork_inside_a_loop_takes_two() {
    let plan = check("loop", 2, |a, x, y| {
        a.graph().repeat(3, x, |x| 0.01 * a.back(a.forward(x)) + 0.01 * a.adjoint(a.forward(x * y)))
    });
    let [first, second] = named(&plan, "forward")[..] else { panic!("{plan}") };
    assert!(
        are_concurrent(&plan, first, second) && steps(&plan)[second]["loops"][0] == 3,
        "{plan}"
    );
}

#[test]
fn an_upload_runs_beside_compute() {
    let plan = check("upload", 2, |a, x, y| a.back(a.forward(x)) - y);
    assert!(are_concurrent(&plan, named(&plan, "forward")[0], named(&plan, "y")[0]), "{plan}");
}

#[test]
fn the_shipped_algorithms_keep_their_bits() {
    let (scan, grid) = (cone([40, 36, 44]), cubes([32; 3], 1.0));
    let solvers = [
        None,
        Some(Sart::sirt(3)),
        Some(Sart::new(2)),
        Some(Sart::new(3).subset_size(7).relaxation_decay(0.9)),
    ];
    for solver in solvers {
        let g = graph_of(&scan, &grid, scan.shape(), &|a, b| {
            solver
                .as_ref()
                .map_or_else(
                    || Fbp::default().reconstruct(a, b),
                    |solver| solver.solve(&Problem::new(a, b)),
                )
                .unwrap()
        });
        let results = [1, 2, 4].map(|streams| {
            run_on(
                &device(),
                &g,
                &Options::default().streams(streams),
                &[("in", &noise(scan.shape(), 1))],
            )
        });
        assert!(results[0] == results[1] && results[0] == results[2], "{solver:?}");
    }
}

#[test]
fn streams_cost_memory_and_give_way_to_a_budget() {
    let g = Graph::new();
    let branch =
        |name: usize| g.input(&name.to_string(), [64; 3]).convolve_rows(|_| 1.0).sum_along(0);
    g.output("sum", (0..4).map(branch).reduce(|a, b| a + b).unwrap());
    let within =
        |bytes| compile(&g, &Target::new(DeviceKind::Cuda, bytes), &Options::default().streams(4));
    let (serial, mut plan) = (plan_on(1, &g).peak_device_bytes(), plan_on(4, &g));
    for streams in [4, 3, 2] {
        assert_eq!(
            (plan.streams(), plan.stream_cost_bytes()),
            (streams, plan.peak_device_bytes() - serial)
        );
        assert!(plan.summary().contains("more than on one stream;"));
        plan = within(plan.peak_device_bytes() - 1).unwrap();
    }
    assert_eq!(
        (plan.streams(), plan.peak_device_bytes(), plan.stream_cost_bytes()),
        (1, serial, 0)
    );
    assert!(within(serial - 1).unwrap().is_tiled());
}

#[test]
fn an_impossible_number_of_streams_is_refused() {
    let g = Graph::new();
    g.output("one", g.scalar(1.0));
    for streams in [0, 33] {
        let refusal = compile(
            &g,
            &Target::new(DeviceKind::Cpu, 1 << 20),
            &Options::default().streams(streams),
        );
        assert!(refusal.unwrap_err().to_string().contains("1 to 32 streams"));
    }
}
