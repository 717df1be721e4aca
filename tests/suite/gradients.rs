//! Gradients against finite differences of the reference evaluator, and transposes against their
//! functions.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rayon::prelude::*;
use sinograph::algorithms::{Fbp, Problem, Sart};
use sinograph::ndarray::Array3;
use sinograph::{
    Bindings, Boundary, DeviceKind, Graph, HostStep, Options, Precision, Shape, Target, Tensor,
    compile,
};

use crate::random_graphs::{Recipe, build, graph, recipes};
use crate::support::geometries::{cone, cubes, parallel};
use crate::support::{
    Outputs, assert_close, budgets, device, dot, evaluate, load, noise, plan_of, run, steps,
};

/// Adds a function's gradients as outputs, and its slope along a direction both by those and by
/// finite differences.
fn put_out<'g, const N: usize>(
    at: [Tensor<'g>; N],
    function: impl Fn([Tensor<'g>; N]) -> Tensor<'g>,
) {
    const STEP: f32 = 1e-7;
    let g = at[0].graph();
    let mut seeds = 10..;
    let direction = at.map(|own| g.table(noise(own.shape(), seeds.next().unwrap()).view()));
    let (_, gradients) = g.gradient(at, &function);
    (0..N).for_each(|place| g.output(&format!("gradient {place}"), gradients[place]));
    if g.check().is_ok() {
        let moved =
            |step: f32| function(std::array::from_fn(|place| at[place] + step * direction[place]));
        g.output("differences", (moved(STEP) - moved(-STEP)) / (2.0 * STEP));
        g.output("slope", (0..N).map(|place| gradients[place].dot(direction[place])).sum());
    }
}

fn gradients_alone<'g, const N: usize>(
    at: [Tensor<'g>; N],
    function: impl Fn([Tensor<'g>; N]) -> Tensor<'g>,
) {
    let (g, gradients) = (at[0].graph(), at[0].graph().gradient(at, function).1);
    (0..N).for_each(|place| g.output(&format!("gradient {place}"), gradients[place]));
}

/// The reference's gradients, once they have agreed with its differences.
#[track_caller]
fn confirmed(g: &Graph, inputs: &[(&str, &Array3<f32>)]) -> Outputs {
    let mut truth = evaluate(g, inputs);
    let [slope, differences] =
        ["slope", "differences"].map(|name| truth.remove(name).unwrap()[[0; 3]]);
    assert!(
        (slope - differences).abs() < 1e-5 * (0.1 + slope.abs()),
        "{slope} and {differences} of\n{g}"
    );
    truth
}

fn agree(found: &Outputs, truth: &Outputs) -> bool {
    truth.iter().all(|(name, truth)| {
        let scale = truth.fold(1.0, |most, number| number.abs().max(most));
        (&found[name] - truth).iter().all(|error| error.abs() < 1e-4 * scale)
    })
}

fn random_graph(shape: Shape, recipes: &[Recipe], with_differences: bool) -> Graph {
    graph(shape, |a, inputs| {
        let function = |inputs: [_; 3]| {
            let mut values = inputs.to_vec();
            build(recipes, [a, a], true, &mut values);
            let weighed = |back: usize| {
                let own: Tensor<'_> = values[values.len() - 1 - back];
                own.dot(a.graph().table(noise(own.shape(), back as u64).view()))
            };
            [0, 1, 2, 3].map(weighed).into_iter().sum()
        };
        if with_differences {
            put_out(inputs, function)
        } else {
            gradients_alone(inputs, function)
        }
        Vec::new()
    })
}

#[test]
fn the_random_graphs_have_the_gradients_of_finite_differences_whole_and_in_tiles() {
    const SHAPE: Shape = [7, 6, 8];
    let device = device();
    let (seeds, cases) = if device.kind() == DeviceKind::Cuda { (8, 2) } else { (16, 24) };
    let arrays = [noise([1, 1, SHAPE[2]], 1), noise(SHAPE, 2), noise(SHAPE, 3)];
    let inputs: Vec<(&str, &Array3<f32>)> = ["row", "x", "y"].into_iter().zip(&arrays).collect();
    (0..seeds).into_par_iter().for_each(|seed| {
        let shares = prop::collection::vec(prop_oneof![Just(0.0), 0.0..1.0], 1..=2);
        let settings =
            (shares, 1..=3usize, prop::sample::subsequence(Options::OPTIONAL_PASSES, 0..3));
        let mut runner =
            TestRunner::new(Config { rng_seed: RngSeed::Fixed(seed), ..crate::seeded(cases) });
        let verdict =
            runner.run(&(recipes(), settings), |(recipes, (shares, streams, disabled))| {
                let truth = confirmed(&random_graph(SHAPE, &recipes, true), &inputs);
                let (g, options) =
                    (random_graph(SHAPE, &recipes, false), Options::default().streams(streams));
                let options =
                    disabled.iter().fold(options, |options, name| options.disable_pass(name));
                for target in
                    [budgets::target(&[u64::MAX]), budgets::between(&g, &shares, &options)]
                {
                    let (found, plan) = budgets::run_within(&g, &target, &options, &inputs, &truth);
                    prop_assert!(agree(&found, &truth), "{g}\n{plan}");
                }
                Ok(())
            });
        verdict.unwrap_or_else(|failure| panic!("{failure}"));
    });
}

/// Checks a function of "x" and "y", and then its gradient as such a function.
#[track_caller]
fn check(shape: Shape, function: impl for<'g> Fn([Tensor<'g>; 2]) -> Tensor<'g>) {
    let arrays = [noise(shape, 1), noise(shape, 2)];
    let inputs = [("x", &arrays[0]), ("y", &arrays[1])];
    for is_second in [false, true] {
        let g = Graph::new();
        let scalar = |at| function(at).sin().sum();
        put_out(["x", "y"].map(|name| g.input(name, shape)), |at| match is_second {
            true => g.gradient(at, scalar).1.into_iter().map(|own| own.atan().sum()).sum(),
            false => scalar(at),
        });
        assert!(agree(&run(&g, &inputs), &confirmed(&g, &inputs)), "{g}");
    }
}

#[test]
fn every_rule_holds_and_can_be_differentiated_again() {
    let shape = [5, 4, 7];
    check(shape, |[x, y]| {
        (x.abs() + 0.5).powf(y) + (2.0 + x).ln() / (2.0 + y).sqrt() + x.sign() * y.cos()
    });
    check(shape, |[x, y]| {
        x.div_or_zero(2.0 + y).at_most(y.exp()).at_least(-y) * x.least() - y.greatest()
    });
    check(shape, |[x, y]| {
        x.every(2, 1..7, 2).pad(2, [2, 2], Boundary::Wrap) * y.shift(0, -9, Boundary::Clamp)
    });
    check(shape, |[x, y]| {
        x.pad(0, [5, 3], Boundary::Clamp).every(0, 2..13, 3) * y.sum_along(0).flip(1)
    });
    check(shape, |[x, y]| {
        x.gather(2, 3.0 + 4.0 * y) * x.median_filter(0, 3) + y.median_along(1) * x.sort(2)
    });
    check(shape, |[x, y]| (x * y).convolve_rows(|lag| 0.2 * lag as f32 + 0.1));
    check(shape, |[x, y]| {
        let a = x.graph().projector(&cone(x.shape()), &cubes(x.shape(), 1.0));
        let sweep = |state| {
            a.subsets_of(2).fold(state, |s, (x, seen): (Tensor<'_>, _)| {
                let misfit = (0.1 * s.forward(x) - s.select(seen)).atan();
                (
                    x - 0.3 * s.weighted_back(misfit) / (1.0 + s.subset_index()),
                    s.assign(seen, misfit),
                )
            })
        };
        let (x, seen) = x.graph().repeat(2, (x, y), sweep);
        x * seen
    });
}

#[test]
fn a_gradient_inside_a_loop_takes_what_it_captures_as_constant() {
    let (g, x) = (Graph::new(), noise([2, 3, 4], 1));
    let descended = g.repeat(3, g.input("x", [2, 3, 4]), |x| {
        x - 0.25 * g.gradient(x, |own| g.repeat(2, own, |own| own * x).sum()).1
    });
    g.output("x", descended);
    let truth = x.mapv(|own| (0..3).fold(own, |x, _| x - 0.25 * x * x));
    assert_close(&run(&g, &[("x", &x)])["x"], &truth, 1e-6, "descent");
}

#[test]
fn what_a_clamp_or_a_choice_sets_aside_brings_no_nan() {
    let (g, x) = (Graph::new(), Array3::from_shape_vec([1, 1, 3], vec![0.0, 2.0, 4.0]).unwrap());
    fn function(x: Tensor<'_>) -> Tensor<'_> {
        (x.choose(1.0 / x + x.ln(), 0.0) + (x * x).sqrt().at_least(1.0) + x.powf(0.5)).sum()
    }
    g.output("gradient", g.gradient(g.input("x", [1, 1, 3]), function).1);
    let truth = x
        .mapv(|x: f32| if x == 0.0 { 0.0 } else { 1.0 - 1.0 / (x * x) + 1.0 / x + 0.5 / x.sqrt() });
    assert_close(&run(&g, &[("x", &x)])["gradient"], &truth, 1e-6, "gradient");
}

#[test]
fn fbp_and_a_linear_solver_have_exact_transposes() {
    for (scan, grid) in [
        (cone([24, 9, 14]), cubes([9, 10, 11], 1.0)),
        (parallel([13, 3, 14]), cubes([3, 9, 9], 1.0)),
    ] {
        let (g, x, y) = (Graph::new(), noise(grid.shape(), 1), noise(scan.shape(), 2));
        let a = g.projector(&scan, &grid);
        let solve = |b| {
            let problem = Problem::new(&a, b).start(Fbp::default().reconstruct(&a, b).unwrap());
            Sart::new(2)
                .subset_size(5)
                .solve(&problem.bounds(f32::NEG_INFINITY, f32::INFINITY))
                .unwrap()
        };
        g.output("x", solve(g.input("y", a.range())));
        g.output("y", g.transpose(a.range(), solve, g.input("x", a.domain())));
        let found = run(&g, &[("x", &x), ("y", &y)]);
        let gap = (dot(&x, &found["x"]) - dot(&y, &found["y"]))
            / (dot(&x, &x) * dot(&found["x"], &found["x"])).sqrt();
        assert!(gap.abs() < 1e-6, "{gap}");
        // A linear loop saves nothing but its relaxation.
        let text = plan_of(&g).to_string();
        assert!(
            text.matches(":saved[i0] =").count() <= 1 && !text.contains(":saved[i1]"),
            "{text}"
        );
    }
}

#[test]
fn what_has_no_gradient_is_refused_with_its_line() {
    let refusal =
        |words: &str, line: u32, build: &dyn for<'g> Fn(&'g Graph, Tensor<'g>) -> Tensor<'g>| {
            let g = Graph::new();
            let _ = build(&g, g.input("x", [3, 3, 1]));
            let message = g.check().unwrap_err().to_string();
            assert!(
                message.contains(words) && message.contains(&format!("gradients.rs:{line}")),
                "{message}"
            );
        };
    let step = HostStep::new("denoise", |_, _| Ok(()));
    #[rustfmt::skip]
    let () = {
        refusal("\"denoise\"` at", line!(), &|g, x| g.gradient(x, |x| g.host_step(&step, &[x]).sum()).1);
        refusal("no gradient", line!(), &|g, x| g.gradient(x, |x| x.planes_as_columns(Precision::F32).columns_as_planes([3, 1]).sum()).1);
        refusal("needs a scalar", line!(), &|g, x| g.gradient(x, |x| x).1);
        refusal("stopping condition at", line!(), &|g, x| g.gradient(x, |x| g.iterate("", 9, x, |own, x| { own.stop_if(x.sum()); -x }).sum()).1);
        refusal("make fewer trips", line!(), &|g, x| g.gradient(x, |x| g.repeat(1 << 30, x, |x| x.sin()).sum()).1);
        refusal("`mul` at", line!(), &|g, x| g.transpose(x.shape(), |x| x * x, x));
        refusal("`add` at", line!(), &|g, x| g.transpose(x.shape(), |x| x + 1.0, x));
        refusal("`less` at", line!(), &|g, x| g.transpose(x.shape(), |x| x.less(0.0) * x, x));
        refusal("not linear", line!(), &|g, y| g.transpose(y.shape(), |x| g.repeat(2, y, |own| own + x), y));
        refusal("cannot take", line!(), &|g, x| g.transpose(x.shape(), |x| x.sum(), x));
    };
    // What does not depend on the variable may be anything.
    let g = Graph::new();
    let x = g.input("x", [3, 3, 1]);
    let _ = g.gradient(x, |own| g.host_step(&step, &[x]).dot(own));
    g.check().unwrap();
}

/// The gradient of a solver's distance from "x", with respect to its projections "b".
fn of_solver(shape: Shape, solver: &Sart) -> Graph {
    let g = Graph::new();
    let (a, x) = (g.projector(&cone(shape), &cubes(shape, 1.0)), g.input("x", shape));
    let distance = |b| (solver.solve(&Problem::new(&a, b)).unwrap() - x).norm();
    g.output("gradient", g.gradient(g.input("b", shape), distance).1);
    g
}

#[test]
fn a_gradient_of_sirt_saves_one_volume_a_trip_and_repeats_no_projection() {
    let plan = plan_of(&of_solver([64; 3], &Sart::sirt(20)));
    let (text, volume) = (plan.to_string(), 4 << 18);
    assert!((20 * volume..29 * volume).contains(&plan.peak_device_bytes()), "{text}");
    let in_loops = steps(&plan).into_iter().filter(|step| step["launches"] == 20.0);
    let mut names = Vec::from_iter(in_loops.map(|step| step["name"].as_str().unwrap().to_owned()));
    names.retain(|name| !["map", "assign"].contains(&name.as_str()));
    assert_eq!(names, ["forward", "back", "splat", "adjoint"], "{text}");
}

#[test]
fn under_a_budget_it_recomputes_and_then_moves_the_saved_volumes_to_the_host() {
    let shape = [24, 20, 22];
    let (x, b) = (noise(shape, 1), noise(shape, 2).mapv(|number| 2.0 + 9.0 * number));
    let inputs = [("x", &x), ("b", &b)];
    for solver in [Sart::sirt(23), Sart::new(2)] {
        let (g, options) = (of_solver(shape, &solver), Options::default());
        let (truth, [_, resident]) = (run(&g, &inputs), budgets::range(&g, 1, &options));
        for (percent, options, is_tiled, recomputes) in [
            (75, options.clone(), false, true),
            (25, options.clone(), true, true),
            (75, options.clone().disable_pass("recompute"), true, false),
        ] {
            let target = budgets::target(&[resident * percent / 100]);
            let (found, plan) = budgets::run_within(&g, &target, &options, &inputs, &truth);
            let text = plan.to_string();
            assert_eq!(
                (plan.is_tiled(), text.contains("in a segment")),
                (is_tiled, recomputes),
                "{text}"
            );
            assert_close(&found["gradient"], &truth["gradient"], 1e-4, &text);
        }
    }
    // The plan alone, at real size.
    let g = of_solver([512; 3], &Sart::sirt(20));
    let quarter = Target::new(DeviceKind::Cuda, plan_of(&g).peak_device_bytes() / 4)
        .with_host_budget(64 << 30);
    assert_eq!(compile(&g, &quarter, &Options::default()).unwrap().scratch_bytes(), 0);
}

#[test]
fn a_solver_that_saves_its_trips_takes_no_checkpoints() {
    let (shape, keep) = ([6, 5, 7], |_: &_| Ok(()));
    let (array, mut gradient) = (noise(shape, 1), Array3::zeros(shape));
    let bindings =
        Bindings::new().input("x", &array).input("b", &array).output("gradient", &mut gradient);
    let mut loaded = load(&of_solver(shape, &Sart::sirt(3)), &Options::default());
    let refusal = loaded.run_with(bindings.checkpoints(Default::default(), &keep)).unwrap_err();
    assert!(refusal.to_string().contains("drop the checkpoints"), "{refusal}");
}
