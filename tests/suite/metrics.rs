//! The metrics against their definitions.

use sinograph::Graph;
use sinograph::algorithms::{Metric, Problem, Sart};
use sinograph::ndarray::Array3;

use crate::support::dense::{flat, norm};
use crate::support::geometries::{cone, cubes};
use crate::support::phantom::ball;
use crate::support::{apply, graph_of, reports, run};

fn compare(metric: Metric, x: &Array3<f32>, reference: &Array3<f32>) -> f32 {
    let g = Graph::new();
    let [a, b] = ["x", "reference"].map(|name| g.input(name, x.dim().into()));
    g.output("out", metric.compare(a, b).unwrap());
    run(&g, &[("x", x), ("reference", reference)])["out"][[0; 3]]
}

/// The figures are NumPy's, and for SSIM scikit-image's with `gaussian_weights=True` and
/// `use_sample_covariance=False`.
#[test]
fn each_metric_has_its_standard_value() {
    for (shape, expected) in [
        ([13, 16, 19], [0.55246, 0.92308, 0.87755, 0.69066]),
        ([1, 16, 19], [0.55357, 0.92307, 0.87753, 0.67356]),
    ] {
        let wave = |speed: f32| {
            Array3::from_shape_fn(shape, |(z, y, x)| (speed * (z + 2 * y + 3 * x) as f32).sin())
        };
        let reference = 2.0 + wave(0.11);
        let x = 1.2 * &reference + 0.5 * wave(0.7);
        for (&metric, expected) in Metric::ALL[1..].iter().zip(expected) {
            let found = compare(metric, &x, &reference);
            assert!((found - expected).abs() < 2e-5, "{metric:?} of {shape:?}: {found}");
        }
    }
}

#[test]
fn a_solver_reports_them_against_the_reference_or_the_last_iterate() {
    let (scan, grid) = (cone([12, 14, 16]), cubes([12; 3], 1.0));
    let data = ball(&scan, 4.0, 0.1);
    let sirt = |iterations| {
        apply(&scan, &grid, &data, &|a, b| {
            Sart::sirt(iterations).solve(&Problem::new(a, b)).unwrap()
        })
    };
    let (before, last, converged) = (sirt(2), sirt(3), sirt(20));
    let residual = norm(&flat(&(apply(&scan, &grid, &last, &|a, x| a.forward(x)) - &data))) as f32;
    for (reference, other) in [(None, &before), (Some(&converged), &converged)] {
        let g = graph_of(&scan, &grid, scan.shape(), &|a, b| {
            let problem = Problem::new(a, b).metrics(Metric::ALL.iter().copied());
            let problem = reference
                .iter()
                .fold(problem, |problem, volume| problem.reference(a.graph().table(volume.view())));
            Sart::sirt(3).solve(&problem).unwrap()
        });
        let seen = reports(&g, &data).0;
        assert!(seen[0].scalars.iter().all(|(_, number)| number.is_finite()));
        for (&metric, (name, found)) in Metric::ALL.iter().zip(&seen[2].scalars) {
            let expected =
                if metric == Metric::Residual { residual } else { compare(metric, &last, other) };
            assert!(
                name == metric.name() && (found / expected - 1.0).abs() < 1e-4,
                "{name}: {found}, not {expected}"
            );
        }
    }
}
