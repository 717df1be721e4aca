//! Watched loops: reports, conditions, NaN and cancelling.

use std::cell::Cell;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicUsize, Ordering};

use sinograph::algorithms::{Problem, Sart};
use sinograph::ndarray::Array3;
use sinograph::{Bindings, Error, Graph, Options, Report, Tensor};

use crate::solvers::each_solver;
use crate::support::geometries::{cone, cubes};
use crate::support::phantom::ball;
use crate::support::{apply, error, evaluate, graph_of, load, plan_of, reports};

fn graph(build: impl for<'g> FnOnce(&'g Graph, Tensor<'g>) -> Tensor<'g>) -> Graph {
    let g = Graph::new();
    g.output("out", build(&g, g.input("in", [1, 1, 2])));
    g
}

fn ones() -> Array3<f32> {
    Array3::ones([1, 1, 2])
}

#[test]
fn a_loop_reports_each_iteration_and_ends_on_its_condition() {
    for (most, limit, expected) in [(100, 20.0, 4), (3, 20.0, 3), (100, 0.0, 1), (0, 20.0, 0)] {
        let g = graph(|g, x| {
            g.iterate("doubling", most, x, |iteration, x| {
                iteration.report("before", x.sum());
                iteration.report("after", (2.0 * x).sum());
                iteration.stop_if(g.scalar(0.0));
                iteration.stop_if((2.0 * x).sum().greater(limit));
                2.0 * x
            })
        });
        let (seen, output) = reports(&g, &ones());
        assert_eq!(output, ones() * 2f32.powi(expected));
        assert_eq!(output, evaluate(&g, &[("in", &ones())])["out"]);
        assert_eq!(seen.len(), expected as usize);
        for (report, count) in seen.iter().zip(1..) {
            let sum = 2f32.powi(count);
            assert_eq!(
                (report.iteration, &report.scalars),
                (count as usize, &vec![("before".into(), sum), ("after".into(), 2.0 * sum)])
            );
        }
    }
}

#[test]
fn conditional_loops_nest() {
    let g = graph(|g, x| {
        g.iterate("outer", 3, x, |_, x| {
            g.repeat(2, x, |start| {
                g.iterate("inner", 100, start, |iteration, x| {
                    iteration.stop_if((x + 1.0).sum().greater_or_equal(2.0 * start.sum()));
                    x + 1.0
                })
            })
        })
    });
    assert_eq!(reports(&g, &ones()).1, ones() * 64.0);
}

#[test]
fn a_report_or_condition_must_be_a_scalar_of_its_loop() {
    let mistake = |body: for<'g> fn(&mut sinograph::Iteration<'g>, Tensor<'g>)| {
        let g = graph(|g, x| g.iterate("", 2, x, |iteration, x| (body(iteration, x), x).1));
        g.evaluate([("in", ones())]).unwrap_err().to_string()
    };
    assert!(mistake(|iteration, x| iteration.report("x", x)).contains("needs a scalar"));
    assert!(mistake(|iteration, x| iteration.stop_if(x)).starts_with(file!()));
    assert!(
        mistake(|iteration, x| (0..2).for_each(|_| iteration.report("x", x.sum())))
            .contains("already a report")
    );
    let inner =
        mistake(|iteration, x| _ = x.graph().repeat(2, x, |x| (iteration.stop_if(x.sum()), x).1));
    assert!(inner.contains("outside the loop"), "{inner}");
}

#[test]
fn a_run_that_turns_nan_says_when() {
    // Neither a clamp nor a maximum may hide it, and an overflow counts too.
    type Body = for<'g> fn(Tensor<'g>) -> Tensor<'g>;
    let bodies: [(Body, usize); 4] = [
        (|x| x - 0.3 + 0.0 * x.sqrt().max(0.0), 5),
        (|x| x - 0.3 + 0.0 * x.sqrt().min(0.0), 5),
        (|x| x - 0.3 + 0.0 * x.sqrt().maximum(), 5),
        (|x| x * 1e10, 4),
    ];
    for (body, expected) in bodies {
        let g = graph(|g, x| g.iterate("", 1_000_000, (x, x), |_, (x, y)| (x, body(y))).1);
        let failure = load(&g, &Options::default()).run([("in", ones())]).unwrap_err();
        assert!(
            matches!(failure, Error::NotFinite { iteration, .. } if iteration == expected),
            "{failure}"
        );
    }
    let scan = cone([6, 4, 6]);
    let mut data = ball(&scan, 2.0, 0.1);
    data[[3, 2, 3]] = f32::NAN;
    let g = graph_of(&scan, &cubes([4; 3], 1.0), scan.shape(), &|a, b| {
        Sart::new(5).solve(&Problem::new(a, b)).unwrap()
    });
    let failure = load(&g, &Options::default()).run([("in", data)]).unwrap_err();
    assert!(failure.to_string().contains("in iteration 1;"), "{failure}");
}

#[test]
fn either_callback_cancels_and_the_plan_runs_again() {
    let g = graph(|g, x| g.iterate("", 1000, x, |_, x| x + 1.0));
    let (mut loaded, input, mut output) = (load(&g, &Options::default()), ones(), ones());
    let last = Cell::new(0);
    let tell = |report: &Report| {
        last.set(report.iteration);
        if report.iteration == 7 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let outcome = loaded
        .run_with(Bindings::new().input("in", &input).output("out", &mut output).reports(&tell));
    assert!(matches!(outcome, Err(Error::Cancelled)) && last.get() == 7 && output == ones());

    let calls = AtomicUsize::new(0);
    let stop = |_| (calls.fetch_add(1, Ordering::Relaxed), ControlFlow::Break(())).1;
    let outcome = loaded
        .run_with(Bindings::new().input("in", &input).output("out", &mut output).progress(&stop));
    assert!(matches!(outcome, Err(Error::Cancelled)) && calls.into_inner() == 1);
    assert_eq!(loaded.run([("in", ones())]).unwrap()["out"], ones() * 1001.0);
}

#[test]
fn a_tolerance_stops_at_the_first_small_change() {
    let (scan, grid) = (cone([12, 6, 10]), cubes([5, 7, 7], 1.0));
    let data = ball(&scan, 3.0, 0.1);
    each_solver(1000, |name, solver| {
        let g = graph_of(&scan, &grid, scan.shape(), &|a, b| {
            solver(&Problem::new(a, b).tolerance(0.02)).unwrap()
        });
        assert!(plan_of(&g).to_string().contains(", until b"));
        assert!((2..100).contains(&reports(&g, &data).0.len()), "{name}");
    });
    let sirt = |iterations| {
        apply(&scan, &grid, &data, &|a, b| {
            Sart::sirt(iterations).solve(&Problem::new(a, b)).unwrap()
        })
    };
    let g = graph_of(&scan, &grid, scan.shape(), &|a, b| {
        Sart::sirt(100).solve(&Problem::new(a, b).tolerance(0.02)).unwrap()
    });
    let (seen, volume) = reports(&g, &data);
    let [earlier, before, last] = [2, 1, 0].map(|back| sirt(seen.len() - back));
    assert!(
        error(&volume, &last) < 1e-6
            && error(&before, &last) <= 0.02
            && error(&earlier, &before) > 0.02
    );
}
