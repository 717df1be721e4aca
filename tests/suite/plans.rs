//! What the passes make of a graph.

use sinograph::algorithms::{Differences, Fbp, Problem, Sart, correct};
use sinograph::{DeviceKind, Graph, Options, Plan, Target, compile};

use crate::snapshot;
use crate::support::geometries::{cone, cubes, parallel};
use crate::support::{graph_of, plan_of, plan_on, steps};

fn solver_graph(solver: &Sart, size: usize) -> Graph {
    graph_of(&cone([size; 3]), &cubes([size; 3], 1.0), [size; 3], &|a, b| {
        solver.solve(&Problem::new(a, b)).unwrap()
    })
}

/// The names of the steps at a depth of loops.
fn names_at(plan: &Plan, depth: usize) -> Vec<String> {
    let at_depth =
        steps(plan).into_iter().filter(|step| step["loops"].as_array().unwrap().len() == depth);
    at_depth.map(|step| step["name"].as_str().unwrap().into()).collect()
}

#[test]
fn the_shipped_algorithms_have_these_kernels_and_schedules() {
    let analytic = |scan| {
        graph_of(&scan, &cubes([48; 3], 1.0), [64; 3], &|a, counts| {
            let (flats, dark) = (a.graph().input("flats", [4, 64, 64]), a.graph().scalar(0.0));
            Fbp::default().reconstruct(a, correct(counts, flats, dark).line_integrals).unwrap()
        })
    };
    let solver = |solver: Sart| {
        graph_of(&cone([64; 3]), &cubes([48; 3], 1.0), [64; 3], &|a, b| {
            solver.solve(&Problem::new(a, b)).unwrap()
        })
    };
    // The kernels outside loops, in an iteration and in a subset's step.
    let algorithms = [
        // One of its kernels picks the rows that see the slices.
        ("fbp", analytic(parallel([64; 3])), [5, 0, 0]),
        ("fdk", analytic(cone([64; 3])), [4, 0, 0]),
        ("sirt", solver(Sart::sirt(10)), [8, 2, 0]),
        ("sart", solver(Sart::new(10)), [6, 0, 2]),
        ("os_sart", solver(Sart::new(10).subset_size(16).relaxation_decay(0.9)), [6, 1, 2]),
    ];
    for (name, g, kernels) in algorithms {
        for streams in [1, 4] {
            let plan = plan_on(streams, &g);
            let is_kernel_at = |depth, step: &serde_json::Value| {
                step["kind"] == "kernel" && step["loops"].as_array().unwrap().len() == depth
            };
            snapshot(&format!("plan_{name}_{streams}"), &plan);
            assert_eq!(
                [0, 1, 2].map(|depth| steps(&plan)
                    .iter()
                    .filter(|step| is_kernel_at(depth, step))
                    .count()),
                kernels,
                "{plan}"
            );
        }
    }
}

#[test]
fn a_sart_step_is_two_kernels_and_no_copy() {
    for solver in [Sart::new(5), Sart::new(5).subset_size(16).relaxation(0.5).relaxation_decay(0.9)]
    {
        let plan = plan_of(&solver_graph(&solver, 512));
        assert_eq!(names_at(&plan, 2), ["forward", "back"]);
        // An iteration only works out its relaxation.
        assert!(
            names_at(&plan, 1).len() <= 1
                && !plan.to_string().contains("cannot be updated in place")
        );
        // The volume, the projections and the row sums: under 1.6 times the first two.
        assert!(plan.live_device_bytes() <= plan.peak_device_bytes());
        assert!(plan.peak_device_bytes() as f64 <= 3.05 * 4.0 * 512f64.powi(3), "{plan}");
    }
    assert_eq!(names_at(&plan_of(&solver_graph(&Sart::sirt(5), 64)), 1), ["forward", "back"]);
}

#[test]
fn a_plan_does_not_grow_with_the_iterations_or_subsets() {
    let length = |solver: Sart| steps(&plan_of(&solver_graph(&solver, 64))).len();
    assert_eq!(length(Sart::new(2).subset_size(32)), length(Sart::new(1_000_000)));
}

#[test]
fn simplification_leaves_only_what_matters() {
    let g = Graph::new();
    let x = g.input("x", [4; 3]);
    let _unused = x.exp().sum();
    let same = -(-((x + 0.0) * (g.scalar(3.0) - 2.0)));
    let (kept, _dead, constant) =
        g.repeat(4, (same.sqrt() + x.sqrt(), x, x), |(kept, dead, constant)| {
            (kept * constant, dead.exp(), constant)
        });
    g.output("y", g.repeat(0, kept, |x| x.ln()) + constant);
    snapshot("plan_simplified", plan_of(&g));
}

#[test]
fn invariants_leave_their_loop_unless_they_are_cheaper_to_recompute() {
    let g = Graph::new();
    let (x, row, column) =
        (g.input("x", [1, 8, 8]), g.input("row", [1, 1, 8]), g.input("column", [1, 8, 1]));
    g.output("y", g.repeat(3, x, |y| y * x.exp() + row * column / (row + column).sum()));
    snapshot("plan_hoisted", plan_of(&g));
}

#[test]
fn a_divergence_in_a_loop_keeps_no_masks() {
    let (g, grid) = (Graph::new(), cubes([16; 3], 1.0));
    let differences = Differences::forward(&grid);
    let diffuse = |x| x + 0.1 * differences.divergence(differences.gradient(x));
    g.output("y", g.repeat(3, g.input("x", grid.shape()), diffuse));
    // The state, its successor and the loop's counter.
    assert!(plan_of(&g).peak_device_bytes() < 3 * 4 * 16 * 16 * 16);
}

#[test]
fn a_long_chain_is_cut_into_kernels_that_update_one_buffer() {
    let g = Graph::new();
    g.output("y", (0..1000).fold(g.input("x", [16; 3]), |x, step| x.abs() - step as f32 - 0.5));
    let plan = plan_of(&g);
    // 128 operations each, and the short rest merged with its neighbour.
    assert_eq!(plan.cuda_sources().len(), 3000 / 128);
    assert_eq!(plan.peak_device_bytes(), 4 * 16 * 16 * 16);
    let apart = compile(
        &g,
        &Target::new(DeviceKind::Cuda, u64::MAX),
        &Options::default().disable_pass("in-place"),
    )
    .unwrap();
    assert_eq!(apart.peak_device_bytes(), 2 * plan.peak_device_bytes());
}

#[test]
fn a_very_long_chain_does_not_overflow_the_stack() {
    let g = Graph::new();
    let (a, x) = (g.projector(&parallel([4; 3]), &cubes([4; 3], 1.0)), g.input("x", [4; 3]));
    // Invariant, so that hoisting has to move all of it.
    g.output("y", g.repeat(2, x, |y| y * (0..10_000).fold(x, |x, _| a.back(a.forward(x)).abs())));
    let small_stack = std::thread::Builder::new().stack_size(256 << 10);
    let plan = small_stack.spawn(move || plan_on(2, &g).to_string()).unwrap().join().unwrap();
    assert_eq!(plan.matches("= forward(").count(), 10_000);
}

#[test]
fn scheduling_lowers_the_peak() {
    let g = Graph::new();
    let filtered: Vec<_> = (0..6)
        .map(|lag| g.input(&lag.to_string(), [16; 3]).convolve_rows(|at| f32::from(at == lag)))
        .collect();
    g.output("y", filtered.iter().map(|rows| rows.maximum()).reduce(|a, b| a + b).unwrap());
    let peak = |options| {
        compile(&g, &Target::new(DeviceKind::Cuda, u64::MAX), &options).unwrap().peak_device_bytes()
    };
    assert!(2 * peak(Options::default()) < peak(Options::default().disable_pass("schedule")));
}

#[test]
fn a_tight_budget_gives_up_hoisting_and_then_works_in_tiles() {
    let g = graph_of(&cone([256, 32, 32]), &cubes([32; 3], 1.0), [32; 3], &|a, x| {
        a.graph().repeat(2, x, |x| {
            a.subsets_of(1).fold(x, |s, x| s.back(s.forward(x).div_or_zero(s.row_sums())))
        })
    });
    let within = |bytes| compile(&g, &Target::new(DeviceKind::Cuda, bytes), &Options::default());
    let roomy = within(u64::MAX).unwrap();
    let tight = within(roomy.peak_device_bytes() - 1).unwrap();
    assert_eq!(names_at(&tight, 2), ["forward", "forward", "map", "back"]);
    assert!(!tight.is_tiled() && within(tight.peak_device_bytes() - 1).unwrap().is_tiled());
}

#[test]
fn an_unknown_pass_is_refused() {
    let refusal = compile(
        &solver_graph(&Sart::new(1), 8),
        &Target::new(DeviceKind::Cpu, 1 << 30),
        &Options::default().disable_pass("layout"),
    );
    assert!(refusal.unwrap_err().to_string().contains("no optional pass \"layout\""));
}
