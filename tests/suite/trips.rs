//! What a loop's body knows of its trip and its subset, and state that is written a part at a time.

use sinograph::ndarray::{Array3, Axis, s};
use sinograph::{Graph, Options, SubsetOrder, Tensor};

use crate::support::geometries::{cone, cubes, parallel};
use crate::support::{assert_close, budgets, evaluate, graph_of, noise, plan_of, reports, run};

fn list(array: &Array3<f32>) -> Vec<f32> {
    array.iter().copied().collect()
}

#[test]
fn a_subset_knows_its_index_its_trip_and_its_empty_view() {
    let g = Graph::new();
    let a = g.projector(&parallel([8, 1, 4]), &cubes([1, 4, 4], 1.0));
    let subsets = a.subsets_of(3).ordered(SubsetOrder::Random(0));
    let [index, trip, filled, selected] = subsets.fold([g.zeros([8, 1, 1]); 4], |s, all| {
        let own = [
            s.subset_index(),
            s.trip().index(),
            s.filled_views().sum(),
            s.select(g.scalar(2.0)).sum(),
        ];
        [0, 1, 2, 3].map(|place| s.assign(all[place], own[place]))
    });
    let alone = a.subset_index() + a.trip().index() + a.filled_views() + a.select(g.scalar(2.0));
    for (name, own) in [
        ("index", index),
        ("trip", trip),
        ("filled", filled),
        ("selected", selected),
        ("alone", alone),
    ] {
        g.output(name, own);
    }
    let found = run(&g, &[]);
    assert_eq!(subsets.count(), 3);
    assert_eq!(list(&found["index"]), [0.0, 1.0, 2.0, 0.0, 1.0, 2.0, 0.0, 1.0]);
    // This seed takes the subsets 2, 1 and 0.
    assert_eq!(list(&found["trip"]), [2.0, 1.0, 0.0, 2.0, 1.0, 0.0, 2.0, 1.0]);
    assert_eq!(list(&found["filled"]), [3.0, 3.0, 2.0, 3.0, 3.0, 2.0, 3.0, 3.0]);
    assert_eq!(found["selected"], 2.0 * &found["filled"]);
    assert_eq!(list(&found["alone"]), [3.0; 8]);
}

#[test]
fn snapshots_are_the_iterates_of_evenly_spaced_trips_on_any_budget() {
    let (g, x) = (Graph::new(), noise([9, 20, 30], 1));
    let start = (g.input("x", [9, 20, 30]), g.zeros([27, 20, 30]));
    let steps = 0.5 * g.indices(0, 7);
    let (_, snapshots) = g.iterate("", 7, start, |_, (x, snapshots)| {
        let x = x + g.trip().select(steps) + g.trip().index();
        (x, g.trip().snapshot(snapshots, x))
    });
    g.output("snapshots", snapshots);
    let (truth, options) = (evaluate(&g, &[("x", &x)]), Options::default().streams(2));
    for (kept, trips) in truth["snapshots"].axis_chunks_iter(Axis(0), 9).zip([3, 5, 7]) {
        assert_close(
            &kept.to_owned(),
            &(&x + 0.75 * (trips * (trips - 1)) as f32),
            1e-6,
            "the reference",
        );
    }
    for shares in [&[1.0][..], &[0.0], &[0.2, 0.5]] {
        let target = budgets::between(&g, shares, &options);
        let (found, _) = budgets::run_within(&g, &target, &options, &[("x", &x)], &truth);
        assert_close(&found["snapshots"], &truth["snapshots"], 1e-6, "snapshots");
    }
}

fn with_state_for_each_subset(scan: &sinograph::Scan) -> Graph {
    graph_of(scan, &cubes([12, 10, 10], 1.0), scan.shape(), &|a, b| {
        let sweep = |state| {
            a.subsets_of(4).fold(state, |s, (x, duals): (Tensor<'_>, _)| {
                let (old, misfit) = (s.select(duals), s.forward(x) - s.select(b));
                let new = 0.5 * old + 0.01 * misfit;
                let duals = s.assign(duals, new);
                (x - s.adjoint(2.0 * new - old), duals)
            })
        };
        a.graph().repeat(3, (a.graph().zeros(a.domain()), 0.1 * b), sweep).0
    })
}

#[test]
fn a_state_for_each_subset_is_updated_in_place_and_goes_in_slabs_and_tiles() {
    for (scan, kind) in [(cone([14, 12, 13]), "in tiles"), (parallel([14, 12, 13]), "slab by slab")]
    {
        let (g, b, options) =
            (with_state_for_each_subset(&scan), noise(scan.shape(), 1), Options::default());
        assert!(!plan_of(&g).to_string().contains("cannot be updated in place"), "{}", plan_of(&g));
        let truth = evaluate(&g, &[("in", &b)]);
        assert_close(&run(&g, &[("in", &b)])["out"], &truth["out"], 1e-5, "whole");
        let target = budgets::between(&g, &[0.4], &options);
        let (found, plan) = budgets::run_within(&g, &target, &options, &[("in", &b)], &truth);
        assert!(plan.summary().contains(kind), "{plan}");
        assert_close(&found["out"], &truth["out"], 1e-5, kind);
    }
}

#[test]
fn a_report_inside_inner_loops_is_their_sum() {
    let b = noise([7, 2, 3], 1);
    for size in [2, 7] {
        let g = graph_of(&parallel([7, 2, 3]), &cubes([2, 3, 3], 1.0), [7, 2, 3], &|a, b| {
            let g = a.graph();
            g.iterate("", 3, g.scalar(1.0), |iteration, factor| {
                g.repeat(2, (), |()| {
                    a.subsets_of(size)
                        .fold((), |s, ()| iteration.report("sum", (factor * s.select(b)).sum()))
                });
                factor + 1.0
            })
        });
        let (seen, _) = reports(&g, &b);
        assert_eq!(seen.len(), 3);
        for report in seen {
            let truth = 2.0 * report.iteration as f32 * b.sum();
            assert!((report.scalars[0].1 - truth).abs() < 1e-4, "{report:?}");
        }
    }
}

#[test]
fn the_small_additions_mean_what_they_say() {
    let (g, x) = (Graph::new(), noise([3, 4, 5], 1));
    let own = g.input("x", [3, 4, 5]);
    g.output("map", own.abs().powf(own) + own.cos() * own.sign() + own.at_least(0.2).at_most(0.5));
    g.output("flip", own.flip(0).flip(2));
    g.output("sum", [own.least(), 2.0 * own.greatest(), g.scalar(0.0).sign()].into_iter().sum());
    let found = run(&g, &[("x", &x)]);
    assert_close(
        &found["map"],
        &x.mapv(|x| x.abs().powf(x) + x.cos() * x.signum() + x.clamp(0.2, 0.5)),
        1e-6,
        "map",
    );
    assert_eq!(found["flip"], x.slice(s![..;-1, .., ..;-1]));
    assert_eq!(
        found["sum"][[0; 3]],
        x.fold(1.0, |a, &b| b.min(a)) + 2.0 * x.fold(-1.0, |a, &b| b.max(a))
    );
}

#[test]
fn misuse_is_a_mistake_that_says_what_is_needed() {
    type Build = dyn for<'g> Fn(&'g Graph, Tensor<'g>) -> Tensor<'g>;
    let cases: [(&str, &Build); 5] = [
        ("no trip outside", &|g, _| g.trip().index()),
        ("for each of 3 trips", &|g, x| g.repeat(3, x, |x| g.trip().select(x))),
        ("1 to 3 arrays", &|g, x| g.repeat(3, x, |x| g.trip().snapshot(x, x.sum_along(0)))),
        ("a sum of no tensors", &|_, x| x + std::iter::empty::<Tensor<'_>>().sum::<Tensor<'_>>()),
        ("a plane for each view", &|g, x| {
            g.projector(&cone([5; 3]), &cubes([5; 3], 1.0)).assign(x, x)
        }),
    ];
    for (words, build) in cases {
        let g = Graph::new();
        let _ = build(&g, g.input("x", [4, 2, 2]));
        let message = g.check().unwrap_err().to_string();
        assert!(message.contains(words) && message.contains("trips.rs"), "{message}");
    }
}
