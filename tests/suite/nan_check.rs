//! The NaN check of a solver's state, which the kernels that write that state make.

use sinograph::ndarray::Array3;
use sinograph::{Boundary, Error, Graph, Options, Tensor, compile};

use crate::support::budgets::{between, devices, target};
use crate::support::geometries::{cone, cubes};
use crate::support::{plan_of, steps};

const SHAPE: [usize; 3] = [11, 9, 8];

type Body = for<'g> fn(Tensor<'g>) -> Tensor<'g>;

/// The first failing iteration of `x = body(x)` from ones, with one element at `odd`. It is the same
/// whole, in the least tiles, in larger ones, and on two devices in shards and in tiles.
fn failure(body: Body, index: [usize; 3], odd: f32) -> Option<usize> {
    let g = Graph::new();
    g.output("out", g.iterate("", 3, g.input("in", SHAPE), |_, x| body(x)));
    let mut start = Array3::ones(SHAPE);
    start[index] = odd;
    let mut outcomes = Vec::new();
    let in_tiles = Options::default().disable_pass("slab").disable_pass("shard");
    for options in [Options::default(), Options::default().disable_pass("slab"), in_tiles] {
        let tight = [&[0.0][..], &[0.3], &[0.6], &[0.2, 0.5]].map(|own| between(&g, own, &options));
        for target in tight.into_iter().chain([target(&[u64::MAX]), target(&[u64::MAX; 2])]) {
            let plan = compile(&g, &target, &options).unwrap();
            let mut loaded = devices(target.budgets().len()).load(&plan).unwrap();
            outcomes.push(match loaded.run([("in", start.view())]) {
                Err(Error::NotFinite { iteration, .. }) => Some(iteration),
                other => other.map(|_| None).unwrap(),
            });
        }
    }
    assert!(outcomes.iter().all(|own| *own == outcomes[0]), "{outcomes:?}");
    outcomes[0]
}

#[test]
fn every_kind_of_writer_finds_one_bad_element() {
    let bodies: [Body; 8] = [
        |x| x + 1.0,
        |x| x,
        |x| x.shift(2, 1, Boundary::Wrap),
        |x| x.convolve_rows(|lag| f32::from(lag == 0)),
        |x| x.sort(2),
        |x| x + 0.0 * x.graph().projector(&cone([5, 9, 8]), &cubes(SHAPE, 1.0)).column_sums(),
        |x| x.graph().repeat(3, x, |x| x + 1.0),
        |x| x.graph().repeat(2, x, |x| x.graph().repeat(2, x, |x| x + 1.0)),
    ];
    for (number, body) in bodies.into_iter().enumerate() {
        assert_eq!(failure(body, [0; 3], 2.0), None, "{number}");
        assert_eq!(failure(body, [10, 8, 7], f32::INFINITY), Some(1), "{number}");
    }
}

#[test]
fn only_what_an_iteration_leaves_counts() {
    // An inner loop passes through infinity, and comes back.
    assert_eq!(failure(|x| x.graph().repeat(2, x, |x| 1.0 / x), [4, 4, 4], 0.0), None);
    // A last tile that is moved back reads what its neighbour has already updated.
    let g = Graph::new();
    let x = g.iterate("", 1, g.input("in", SHAPE), |_, x| (x - 0.75).ln());
    g.output("out", x);
    for share in 0..10 {
        let options = Options::default().disable_pass("slab");
        let plan = compile(&g, &between(&g, &[f64::from(share) / 10.0], &options), &options);
        devices(1).load(&plan.unwrap()).unwrap().run([("in", Array3::ones(SHAPE))]).unwrap();
    }
}

#[test]
fn a_total_is_checked_once_its_parts_are_added_up() {
    let g = Graph::new();
    let x = g.input("in", SHAPE);
    g.output("out", g.iterate("", 2, g.scalar(0.0), |_, old| (x + old).maximum()));
    let options = Options::default().disable_pass("slab");
    let plan = compile(&g, &between(&g, &[0.0], &options), &options).unwrap();
    let mut loaded = devices(1).load(&plan).unwrap();
    let mut x = Array3::from_elem(SHAPE, f32::NEG_INFINITY);
    assert!(matches!(loaded.run([("in", x.view())]), Err(Error::NotFinite { iteration: 1, .. })));
    // Most parts are still infinite, and the alarm of the last run is forgotten.
    x[[5, 5, 5]] = 1.0;
    assert_eq!(loaded.run([("in", x.view())]).unwrap()["out"][[0; 3]], 2.0);
}

#[test]
fn it_adds_no_step_to_a_solver_with_much_state() {
    let count = |is_checked: bool| {
        let g = Graph::new();
        let start = [g.input("in", SHAPE); 17];
        let step = |old: [_; 17]| {
            let own =
                |at: usize| old[at] + Tensor::shift(old[(at + 1) % 17], at % 3, 1, Boundary::Zero);
            std::array::from_fn(own)
        };
        let last = match is_checked {
            true => g.iterate("", 9, start, |_, old| step(old)),
            false => g.repeat(9, start, step),
        };
        g.output("out", last[0]);
        let all = steps(&plan_of(&g));
        let results = all.iter().flat_map(|step| step["results"].as_array().unwrap());
        (all.len(), results.filter(|result| result["checked"] == true).count())
    };
    assert_eq!(count(true), (count(false).0, 17));
}
