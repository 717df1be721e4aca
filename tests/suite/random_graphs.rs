//! Random graphs with nested loops: every setting of the passes must give what the reference
//! does, and the same bits on any number of streams and in any legal order. In tiles, on any budget
//! and devices, they must give what they do whole.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rayon::prelude::*;
use sinograph::ndarray::Array3;
use sinograph::{
    Bindings, Boundary, DeviceKind, Graph, HostStep, Model, Options, Projector, Tensor, compile,
};

use crate::support::geometries::{cone, cubes, parallel, pitched, rolled};
use crate::support::{Outputs, budgets, device, evaluate, noise, run};

/// Volumes and projections have this one shape, so that their layouts collide.
const SHAPE: [usize; 3] = [5, 6, 7];

/// Operands are indices into the values so far, counted back from the newest.
#[derive(Clone, Debug)]
pub enum Recipe {
    Apply(u8, [usize; 3]),
    Loop {
        trips: usize,
        over_subsets: bool,
        initial: [usize; 3],
        body: Vec<Recipe>,
        next: [usize; 3],
    },
}

pub fn recipes() -> impl Strategy<Value = Vec<Recipe>> {
    let operands = || [0..8usize, 0..8usize, 0..8usize];
    let step =
        (0..31u8, operands()).prop_map(|(operation, operands)| Recipe::Apply(operation, operands));
    let nested = step.prop_recursive(3, 24, 5, move |inner| {
        (0..4usize, any::<bool>(), operands(), prop::collection::vec(inner, 0..6), operands())
            .prop_map(|(trips, over_subsets, initial, body, next)| Recipe::Loop {
                trips,
                over_subsets,
                initial,
                body,
                next,
            })
    });
    prop::collection::vec(nested, 1..8)
}

/// `s` is the innermost subset. Every value stays near one, and depends smoothly on its operands.
/// If it is to be `differentiable`, it has no stopping conditions or host steps.
pub fn build<'g>(
    recipes: &[Recipe],
    [a, s]: [&Projector<'g>; 2],
    differentiable: bool,
    values: &mut Vec<Tensor<'g>>,
) {
    let g = a.graph();
    let pick = |values: &[Tensor<'g>], picks: [usize; 3]| {
        picks.map(|back| values[values.len() - 1 - back % values.len()])
    };
    let shape @ [planes, rows, columns] = a.domain();
    let whole = |tensor: Tensor<'g>| tensor.broadcast(shape);
    for recipe in recipes {
        match recipe {
            &Recipe::Apply(operation, operands) => {
                let [x, y, z] = pick(values, operands);
                values.push(match operation {
                    0 => 0.5 * (x + y),
                    1 => 0.5 * (x - y),
                    2 => x * y / (1.0 + x * x + y * y),
                    3 => x.max(y).min(z),
                    4 => -(x * 1.0 + 0.0),
                    5 => (-x.abs()).exp(),
                    6 => whole(x).sum() / (planes * rows * columns) as f32,
                    7 => x.sum_along(operands[1] % 3) / columns as f32,
                    8 => x.maximum(),
                    9 => g.indices(operands[1] % 3, shape[operands[1] % 3]).less(2.5).choose(x, z),
                    10 => g.full(shape, 0.5 * operands[0].min(2) as f32),
                    11 => x.convolve_rows(|lag| 0.3 / (1 + lag * lag) as f32),
                    12 => 0.7 / columns as f32 * a.forward(whole(x)),
                    13 => a.adjoint(whole(x)) / planes as f32,
                    14 => {
                        0.5 * s.back(s.select(whole(x)) + 0.1 * s.forward(whole(y)))
                            / (1.0 + s.column_sums())
                    }
                    15..=17 => {
                        let boundary = [Boundary::Zero, Boundary::Clamp, Boundary::Wrap]
                            [usize::from(operation - 15)];
                        0.5 * (x.shift(operands[1] % 3, operands[2] as isize - 4, boundary) - y)
                    }
                    18 => {
                        let (axis, boundary) = (
                            operands[1] % 3,
                            [Boundary::Zero, Boundary::Clamp, Boundary::Wrap][operands[2] % 3],
                        );
                        let first = operands[2] % 5;
                        (0.5 * whole(x).pad(axis, [3, 1], boundary))
                            .crop(axis, first..first + shape[axis])
                    }
                    19 if operands[2] % 2 == 0 => {
                        whole(x).crop(operands[1] % 3, 2..3).sin() * y.atan()
                    }
                    19 => {
                        let (axis, step) = (operands[1] % 3, 2 + operands[2] / 2 % 2);
                        let few = whole(x).every(axis, 1..shape[axis], step);
                        few.pad(axis, [1, shape[axis] - 1 - few.shape()[axis]], Boundary::Clamp)
                    }
                    21 => x.sort(operands[1] % 3),
                    22 => x.median_filter(operands[1] % 3, 1 + 2 * operands[2]),
                    23 => {
                        let axis = operands[2] % 3;
                        0.5 * x.gather(axis, g.indices(axis, shape[axis]) * 0.7 + 0.5 * y)
                    }
                    24 | 25 => {
                        let (scan, model) = match operation {
                            24 => (parallel(shape), Model::Fourier),
                            _ => (rolled(&pitched(a.scan(), 2.0), 3.0), Model::Resampled),
                        };
                        // Its slices may fall between the rows.
                        let grid = a.grid().centered_at([0.4 * (operands[2] % 2) as f64, 0.0, 0.0]);
                        let other = g.projector(&scan, &grid.unwrap()).with_model(model).unwrap();
                        let project = [Projector::forward, Projector::adjoint, Projector::back];
                        0.2 / columns as f32 * project[operands[1] % 3](&other, whole(x))
                    }
                    26 => s.assign(whole(x), 0.5 * (s.select(y) + s.select(whole(z)))),
                    27 => {
                        let (trip, room) = (s.trip(), s.trip().count().min(1 + operands[2] % 3));
                        let stack =
                            trip.snapshot(whole(x).crop(0, 0..room), whole(y).crop(0, 1..2));
                        let own = trip.select(whole(z).crop(0, 0..trip.count()));
                        stack.pad(0, [0, planes - room], Boundary::Clamp) * own.cos()
                    }
                    28 => (1.5 + x.sin()).powf(0.3 * y.atan()).flip(operands[2] % 3) - 1.0,
                    29 if !differentiable => {
                        let step = HostStep::new("less the first", |operands, mut result| {
                            result.assign(&(0.5 * (&operands[0] - operands[1][[0; 3]])));
                            Ok(())
                        });
                        g.host_step(&step, &[x, y])
                    }
                    30 => {
                        let splatted = g.transpose(s.range(), |b| s.back(b), whole(x));
                        s.assign(whole(y), 0.3 / columns as f32 * splatted)
                    }
                    _ => (s.select(whole(x)) * 0.1 * s.row_sums()).sum_along(0) / planes as f32,
                });
            }
            Recipe::Loop { trips, over_subsets, initial, body, next } => {
                let initial = pick(values, *initial);
                let trip = |s: &Projector<'g>, state: [Tensor<'g>; 3]| {
                    let mut inside = [&values[..], &state].concat();
                    build(body, [a, s], differentiable, &mut inside);
                    let next = pick(&inside, *next);
                    // A state keeps its shape.
                    [0, 1, 2].map(|index| match next[index] {
                        same if same.shape() == state[index].shape() => same,
                        other => 0.5 * (state[index] + other.maximum()),
                    })
                };
                let last = match over_subsets {
                    true => a.subsets_of(trips + 1).fold(initial, trip),
                    false if next[0] % 2 == 0 => g.repeat(*trips, initial, |state| trip(s, state)),
                    false => {
                        g.iterate(
                            "",
                            *trips,
                            (initial, g.scalar(0.0)),
                            |iteration, (state, count)| {
                                iteration.report("sum", state[0].sum());
                                if !differentiable {
                                    iteration.stop_if(count.equal(next[1] as f32));
                                }
                                (trip(s, state), g.trip().index() + 1.0)
                            },
                        )
                        .0
                    }
                };
                values.extend(last);
            }
        }
    }
}

/// A graph's inputs are "row", "x" and "y".
fn check(g: &Graph, options: &Options) {
    let (device, arrays) = (device(), [noise([1, 1, 7], 1), noise(SHAPE, 2), noise(SHAPE, 3)]);
    let inputs: Vec<(&str, &Array3<f32>)> = ["row", "x", "y"].into_iter().zip(&arrays).collect();
    let truth = evaluate(g, &inputs);
    let mut first = None;
    for streams in 1..=4 {
        let plan =
            compile(g, &device.target().unwrap(), &options.clone().streams(streams)).unwrap();
        plan.check().unwrap();
        let mut loaded = device.load(&plan).unwrap();
        for seed in 0..2 {
            let mut found: Outputs = truth
                .iter()
                .map(|(name, array)| (name.clone(), Array3::zeros(array.dim())))
                .collect();
            let bindings = inputs
                .iter()
                .fold(Bindings::new(), |bindings, &(name, array)| bindings.input(name, array));
            let bindings = found
                .iter_mut()
                .fold(bindings, |bindings, (name, array)| bindings.output(name, array));
            loaded.run_with(bindings.shuffled(seed)).unwrap();
            for (name, truth) in &truth {
                assert!(
                    (&found[name] - truth).iter().all(|error| error.abs() < 1e-5),
                    "{name} of\n{g}\n{plan}"
                );
            }
            assert!(
                *first.get_or_insert_with(|| found.clone()) == found,
                "other bits from\n{plan}"
            );
        }
    }
}

pub fn graph(
    shape: [usize; 3],
    build: impl for<'g> FnOnce(&Projector<'g>, [Tensor<'g>; 3]) -> Vec<Tensor<'g>>,
) -> Graph {
    let g = Graph::new();
    let inputs = [g.input("row", [1, 1, shape[2]]), g.input("x", shape), g.input("y", shape)];
    for (index, output) in
        build(&g.projector(&cone(shape), &cubes(shape, 1.0)), inputs).into_iter().enumerate()
    {
        g.output(&index.to_string(), output);
    }
    g
}

pub fn random_graph(shape: [usize; 3], recipes: &[Recipe]) -> Graph {
    graph(shape, |a, inputs| {
        let mut values = inputs.to_vec();
        build(recipes, [a, a], false, &mut values);
        [0, 1, 3, 0].map(|back| values[values.len() - 1 - back]).into()
    })
}

/// Every combination of the optional passes that a plan of these graphs without tiles has.
fn settings() -> Vec<Options> {
    let passes = Vec::from_iter(Options::OPTIONAL_PASSES.iter().filter(|&&name| {
        !name.starts_with("cache")
            && !["slab", "separate", "rotate", "recompute", "shard"].contains(&name)
    }));
    let setting = |bits: usize| {
        let disabled = passes.iter().enumerate().filter(|(bit, _)| bits >> bit & 1 == 1);
        disabled.fold(Options::default(), |options, (_, name)| options.disable_pass(name))
    };
    (0..1 << passes.len()).map(setting).collect()
}

#[test]
fn a_plan_computes_what_its_graph_means() {
    // Held open, so that the GPU is not set up anew for each graph. There each waits for NVRTC.
    let device = device();
    let cases = if device.kind() == DeviceKind::Cuda { 3 } else { 10 };
    // The default is what users get, so it has a third of the cases.
    let settings = [settings(), vec![Options::default(); 36]].concat();
    settings.par_iter().enumerate().for_each(|(seed, options)| {
        let mut runner = TestRunner::new(Config {
            rng_seed: RngSeed::Fixed(seed as u64),
            ..crate::seeded(cases)
        });
        let verdict = runner.run(&recipes(), |recipes| {
            check(&random_graph(SHAPE, &recipes), options);
            Ok(())
        });
        verdict.unwrap_or_else(|failure| panic!("{options:?}: {failure}"));
    });
}

#[test]
fn tiles_on_any_budget_and_devices_give_the_resident_result() {
    const SHAPE: [usize; 3] = [11, 9, 12];
    let cases = if device().kind() == DeviceKind::Cuda { 4 } else { 40 };
    let arrays = [noise([1, 1, SHAPE[2]], 1), noise(SHAPE, 2), noise(SHAPE, 3)];
    let inputs: Vec<(&str, &Array3<f32>)> = ["row", "x", "y"].into_iter().zip(&arrays).collect();
    let _open = device();
    (0..16).into_par_iter().for_each(|seed| {
        let shares = prop::collection::vec(prop_oneof![Just(0.0), 0.0..1.0], 1..=3);
        let settings =
            (shares, 1..=3usize, prop::sample::subsequence(Options::OPTIONAL_PASSES, 0..2));
        let mut runner =
            TestRunner::new(Config { rng_seed: RngSeed::Fixed(seed), ..crate::seeded(cases) });
        let verdict =
            runner.run(&(recipes(), settings), |(recipes, (shares, streams, disabled))| {
                let g = random_graph(SHAPE, &recipes);
                let options =
                    disabled.iter().fold(Options::default().streams(streams), |options, name| {
                        options.disable_pass(name)
                    });
                let (target, truth) = (budgets::between(&g, &shares, &options), run(&g, &inputs));
                let (found, plan) = budgets::run_within(&g, &target, &options, &inputs, &truth);
                for (name, truth) in &truth {
                    let scale = truth.fold(1.0, |most, number| number.abs().max(most));
                    prop_assert!(
                        (&found[name] - truth).iter().all(|error| error.abs() < 1e-4 * scale),
                        "{name} of\n{g}\n{plan}"
                    );
                }
                Ok(())
            });
        verdict.unwrap_or_else(|failure| panic!("{failure}"));
    });
}

#[test]
fn shards_on_any_devices_give_what_the_graph_means() {
    const SHAPE: [usize; 3] = [11, 9, 12];
    let cases = if device().kind() == DeviceKind::Cuda { 3 } else { 40 };
    let arrays = [noise([1, 1, SHAPE[2]], 1), noise(SHAPE, 2), noise(SHAPE, 3)];
    let inputs: Vec<(&str, &Array3<f32>)> = ["row", "x", "y"].into_iter().zip(&arrays).collect();
    let _open = device();
    (0..16).into_par_iter().for_each(|seed| {
        // Ten devices are more than the rows.
        let most: usize = if device().kind() == DeviceKind::Cuda { 3 } else { 10 };
        let passes = ["simplify", "hoist", "fuse", "siblings", "in-place", "separate"];
        let settings = (2..=most, 1..=3usize, prop::sample::subsequence(passes.to_vec(), 0..2));
        let mut runner =
            TestRunner::new(Config { rng_seed: RngSeed::Fixed(seed), ..crate::seeded(cases) });
        let verdict = runner.run(&(recipes(), settings), |(recipes, (devices, streams, off))| {
            let g = random_graph(SHAPE, &recipes);
            let options = Options::default().streams(streams).disable_pass("slab");
            let options = off.into_iter().fold(options, Options::disable_pass);
            let (target, truth) =
                (budgets::target(&vec![u64::MAX; devices]), evaluate(&g, &inputs));
            let (found, plan) = budgets::run_within(&g, &target, &options, &inputs, &truth);
            prop_assert!(plan.summary().contains("in shards"), "{plan}");
            for (name, truth) in &truth {
                let is_close = (&found[name] - truth).iter().all(|error| error.abs() < 1e-5);
                prop_assert!(is_close, "{name} of\n{g}\n{plan}");
            }
            Ok(())
        });
        verdict.unwrap_or_else(|failure| panic!("{failure}"));
    });
}

/// Swapped carries, an initial value used after its loop, the old iterate read after the new one
/// is made, zero trips, a carry that is never changed, and one value returned twice.
#[test]
fn the_awkward_loops_survive_every_setting() {
    let _open = device();
    settings().par_iter().for_each(|options| {
        let g = graph(SHAPE, |a, [row, x, y]| {
            let g = a.graph();
            let swapped = g.repeat(3, (x, y), |(x, y)| (y, x));
            let rotated = g.repeat(4, [x, y, -x], |[x, y, z]| [0.1 * a.forward(y), z, x]);
            let (new, change, kept) = g.repeat(3, (x, row.sum(), row), |(old, _, kept)| {
                let new = 0.5 * old.shift(1, 1, Boundary::Wrap) + 0.2 * a.back(old * kept);
                (new, (new - old).abs().maximum(), kept)
            });
            let twice = g.repeat(2, (y, y), |(a, b)| (a * b, a * b));
            let untouched = g.repeat(0, x, |x| x.exp());
            vec![
                swapped.0,
                swapped.1,
                rotated[0],
                rotated[2],
                new - x,
                change,
                kept,
                twice.0,
                twice.1,
                untouched,
                untouched,
            ]
        });
        check(&g, options);
    });
}
