//! Random graphs with nested loops: every setting of the passes must give what the reference does.

use proptest::prelude::*;
use sinograph::{DeviceKind, Graph, Options, Projector, Tensor};

use crate::support::geometries::{cone, cubes};
use crate::support::{device, evaluate, noise, run_on};

/// Volumes and projections have this one shape, so that their layouts collide.
const SHAPE: [usize; 3] = [5, 6, 7];

/// Operands are indices into the values so far, counted back from the newest.
#[derive(Clone, Debug)]
enum Recipe {
    Apply(u8, [usize; 3]),
    Loop {
        trips: usize,
        over_subsets: bool,
        initial: [usize; 3],
        body: Vec<Recipe>,
        next: [usize; 3],
    },
}

fn recipes() -> impl Strategy<Value = Vec<Recipe>> {
    let operands = || [0..8usize, 0..8usize, 0..8usize];
    let step =
        (0..16u8, operands()).prop_map(|(operation, operands)| Recipe::Apply(operation, operands));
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
fn build<'g>(
    recipes: &[Recipe],
    a: &Projector<'g>,
    s: &Projector<'g>,
    values: &mut Vec<Tensor<'g>>,
) {
    let g = a.graph();
    let pick = |values: &[Tensor<'g>], picks: [usize; 3]| {
        picks.map(|back| values[values.len() - 1 - back % values.len()])
    };
    let whole = |tensor: Tensor<'g>| tensor.broadcast(SHAPE);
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
                    6 => whole(x).sum() / 210.0,
                    7 => x.sum_along(operands[1] % 3) / 7.0,
                    8 => x.maximum(),
                    9 => g.indices(operands[1] % 3, SHAPE[operands[1] % 3]).less(2.5).choose(x, z),
                    10 => g.full(SHAPE, 0.5 * operands[0].min(2) as f32),
                    11 => x.convolve_rows(|lag| 0.3 / (1 + lag * lag) as f32),
                    12 => 0.1 * a.forward(whole(x)),
                    13 => 0.2 * a.adjoint(whole(x)),
                    14 => {
                        0.5 * s.back(s.select(whole(x)) + 0.1 * s.forward(whole(y)))
                            / (1.0 + s.column_sums())
                    }
                    _ => (s.select(whole(x)) * 0.1 * s.row_sums()).sum_along(0) / 5.0,
                });
            }
            Recipe::Loop { trips, over_subsets, initial, body, next } => {
                let initial = pick(values, *initial);
                let trip = |s: &Projector<'g>, state: [Tensor<'g>; 3]| {
                    let mut inside = [&values[..], &state].concat();
                    build(body, a, s, &mut inside);
                    let next = pick(&inside, *next);
                    // A state keeps its shape.
                    [0, 1, 2].map(|index| match next[index] {
                        same if same.shape() == state[index].shape() => same,
                        other => 0.5 * (state[index] + other.maximum()),
                    })
                };
                let last = match over_subsets {
                    true => a.subsets_of(trips + 1).fold(initial, trip),
                    false => g.repeat(*trips, initial, |state| trip(s, state)),
                };
                values.extend(last);
            }
        }
    }
}

proptest! {
    // On a GPU each graph waits for its kernels to compile.
    #![proptest_config(crate::seeded(if device().kind() == DeviceKind::Cuda { 60 } else { 600 }))]

    #[test]
    fn a_plan_computes_what_its_graph_means(recipes in recipes(), disabled in prop::sample::subsequence(vec!["simplify", "hoist", "fuse", "schedule", "in-place"], 0..3)) {
        let g = Graph::new();
        let a = g.projector(&cone(SHAPE), &cubes(SHAPE, 1.0));
        let mut values = vec![g.input("row", [1, 1, 7]), g.input("x", SHAPE), g.input("y", SHAPE)];
        build(&recipes, &a, &a, &mut values);
        for (name, back) in [("a", 0), ("b", 1), ("c", 3), ("a again", 0)] {
            g.output(name, values[values.len() - 1 - back]);
        }
        let inputs = [("row", &noise([1, 1, 7], 1)), ("x", &noise(SHAPE, 2)), ("y", &noise(SHAPE, 3))];
        let options = disabled.iter().fold(Options::default(), |options, name| options.disable_pass(name));
        let found = run_on(&device(), &g, &options, &inputs);
        for (name, truth) in evaluate(&g, &inputs) {
            prop_assert!((&found[&name] - &truth).iter().all(|error| error.abs() < 1e-5), "{name} of\n{g}");
        }
    }
}
