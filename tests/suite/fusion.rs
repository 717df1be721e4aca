//! Stencils, reductions and siblings in one kernel.

use sinograph::ndarray::array;
use sinograph::{Boundary, Graph, Tensor};

use crate::support::geometries::{cubes, parallel};
use crate::support::{assert_close, dot, evaluate, noise, plan_of, run};

/// The smoothed total variation, and its gradient.
fn total_variation(x: Tensor<'_>) -> (Tensor<'_>, Tensor<'_>) {
    let [dz, dy, dx] = [0, 1, 2].map(|axis| x.shift(axis, 1, Boundary::Clamp) - x);
    let size = (dz * dz + dy * dy + dx * dx + 0.01).sqrt();
    let [z, y, x] = [(0, dz), (1, dy), (2, dx)].map(|(axis, difference)| {
        let flux = difference / size;
        flux.shift(axis, -1, Boundary::Zero) - flux
    });
    (size.sum(), z + y + x)
}

/// Checks the number of kernels, and the outputs against the reference.
#[track_caller]
fn check(kernels: usize, build: impl for<'g> Fn(Tensor<'g>) -> Vec<Tensor<'g>>) -> Graph {
    let (g, shape) = (Graph::new(), [19, 33, 41]);
    for (index, output) in build(g.input("x", shape)).into_iter().enumerate() {
        g.output(&index.to_string(), output);
    }
    assert_eq!(plan_of(&g).cuda_sources().len(), kernels, "{}", plan_of(&g));
    let inputs = [("x", &noise(shape, 1))];
    let found = run(&g, &inputs);
    evaluate(&g, &inputs)
        .iter()
        .for_each(|(name, truth)| assert_close(&found[name], truth, 2e-6, name));
    g
}

#[test]
fn the_gradient_of_total_variation_is_one_kernel_with_its_norm() {
    let g = check(1, |x| {
        let gradient = total_variation(x).1;
        vec![gradient, gradient.dot(gradient)]
    });
    crate::snapshot("plan_tv_gradient", plan_of(&g));
    // The root of the sum goes to whichever kernel reads it.
    check(2, |x| {
        let gradient = total_variation(x).1;
        vec![x - 0.1 * gradient / gradient.norm()]
    });
}

#[test]
fn that_gradient_is_the_derivative() {
    let (g, x, direction) = (Graph::new(), noise([5, 6, 7], 1), noise([5, 6, 7], 2));
    let (at, along) = (g.input("x", [5, 6, 7]), g.input("direction", [5, 6, 7]));
    g.output("gradient", total_variation(at).1);
    g.output(
        "slope",
        (total_variation(at + 1e-4 * along).0 - total_variation(at - 1e-4 * along).0) / 2e-4,
    );
    let inputs = [("x", &x), ("direction", &direction)];
    let slope = f64::from(evaluate(&g, &inputs)["slope"][[0; 3]]);
    assert!((dot(&run(&g, &inputs)["gradient"], &direction) / slope - 1.0).abs() < 1e-4);
}

#[test]
fn siblings_over_one_array_share_a_kernel() {
    check(1, |x| vec![x.abs().sum(), x.maximum(), x.dot(x), x.exp(), -x]);
    check(2, |x| vec![x.sum_along(0), x.abs().sum_along(0), x.sum_along(2)]);
    let g = check(1, |x| {
        let shared = x.exp();
        vec![shared.sum(), shared.maximum()]
    });
    assert!(
        plan_of(&g).peak_device_bytes() < 5 * 19 * 33 * 41,
        "what only the kernel reads is not stored"
    );
}

#[test]
fn what_needs_a_finished_array_gets_a_kernel_of_its_own() {
    check(2, |x| vec![x / x.maximum()]);
    check(2, |x| vec![x.exp(), x.exp().shift(1, 1, Boundary::Wrap)]);
}

#[test]
fn a_costly_producer_is_not_recomputed_by_a_stencil() {
    let refused = |g: Graph| {
        assert!(plan_of(&g).to_string().contains("a stencil would compute it too often"))
    };
    refused(check(2, |x| vec![x.exp().shift(2, 1, Boundary::Clamp) - x.exp()]));
    refused(check(3, |x| {
        let back = x.graph().projector(&parallel([19, 33, 41]), &cubes([33, 5, 5], 1.0)).back(x);
        vec![back.shift(0, 1, Boundary::Zero)]
    }));
    // Smoothed again and again, an element would be computed ever more often.
    refused(check(3, |x| {
        vec![(0..12).fold(x, |x, _| x.shift(1, 1, Boundary::Wrap) + x.shift(2, -1, Boundary::Wrap))]
    }));
}

#[test]
fn each_boundary_gives_its_values() {
    let cases = [
        (1, Boundary::Zero, [2.0, 3.0, 0.0]),
        (-2, Boundary::Zero, [0.0, 0.0, 1.0]),
        (isize::MAX, Boundary::Zero, [0.0; 3]),
        (1, Boundary::Clamp, [2.0, 3.0, 3.0]),
        (isize::MIN, Boundary::Clamp, [1.0; 3]),
        (-1, Boundary::Wrap, [3.0, 1.0, 2.0]),
        (7, Boundary::Wrap, [2.0, 3.0, 1.0]),
    ];
    let g = Graph::new();
    let x = g.input("x", [1, 3, 1]);
    cases.iter().enumerate().for_each(|(index, &(by, boundary, _))| {
        g.output(&index.to_string(), x.shift(1, by, boundary))
    });
    let inputs = [("x", &array![[[1.0], [2.0], [3.0]]])];
    for outputs in [run(&g, &inputs), evaluate(&g, &inputs)] {
        for (index, (_, _, expected)) in cases.iter().enumerate() {
            assert_eq!(
                outputs[&index.to_string()].as_slice().unwrap(),
                expected,
                "{:?}",
                cases[index]
            );
        }
    }
}
