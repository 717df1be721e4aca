//! A user's own kernel.

use sinograph::ndarray::Array3;
use sinograph::{Boundary, CustomKernel, DeviceKind, Graph, Options, Tensor, compile};

use crate::support::geometries::{cone, cubes};
use crate::support::{assert_close, budgets, device, evaluate, graph_of, noise, plan_on, run_on};

const SOURCE: &str = r#"
extern "C" __global__ void lean(float* out, const float* x, const float* by, int n0, int n1, int n2) {
    const int k = blockIdx.x * blockDim.x + threadIdx.x, j = blockIdx.y * blockDim.y + threadIdx.y,
              i = blockIdx.z * blockDim.z + threadIdx.z;
    if (i >= n0 || j >= n1 || k >= n2) return;
    out[(i * n1 + j) * n2 + k] =
        x[(min(i + 2, n0 - 1) * n1 + j) * n2 + k] + *by * x[(max(i - 1, 0) * n1 + j) * n2 + max(k - 1, 0)];
}"#;

fn lean(name: &str, source: &str) -> CustomKernel {
    // SAFETY: it reads only the first element of `by`.
    unsafe { unpromised(name, source).scalars(&[1]) }
}

fn unpromised(name: &str, source: &str) -> CustomKernel {
    // SAFETY: every index is clamped to the arrays, and the other sources never run.
    unsafe {
        CustomKernel::new(name, 2, source, |operands, mut out| {
            let (x, by) = (&operands[0], operands[1][[0; 3]]);
            for ((i, j, k), out) in out.indexed_iter_mut() {
                *out = x[[(i + 2).min(x.dim().0 - 1), j, k]]
                    + by * x[[i.saturating_sub(1), j, k.saturating_sub(1)]];
            }
        })
    }
}

/// Between projectors, in a loop, so that it meets other layouts and updates in place.
fn solver(operation: &dyn for<'g> Fn(Tensor<'g>, Tensor<'g>) -> Tensor<'g>) -> Graph {
    graph_of(&cone([5, 70, 9]), &cubes([67, 9, 10], 1.0), [67, 9, 10], &|a, x| {
        a.graph().repeat(3, x, |x| {
            let leaning = operation(0.5 * x, x.abs().maximum());
            0.01 * a.adjoint(a.forward(leaning)) + operation(leaning, a.graph().scalar(0.25))
        })
    })
}

#[test]
fn a_custom_kernel_gets_its_halo_across_tiles_and_devices() {
    let (kernel, inputs) = (lean("lean", SOURCE), [("in", &noise([67, 9, 10], 1))]);
    let g = solver(&|x, by| x.graph().custom(&kernel, &[x, by]));
    let (truth, options) = (evaluate(&g, &inputs), Options::default().streams(3));
    for shares in [&[0.0][..], &[0.2, 0.0, 0.6]] {
        let (found, plan) = budgets::run_within(
            &g,
            &budgets::between(&g, shares, &options),
            &options,
            &inputs,
            &truth,
        );
        assert!(plan.is_tiled());
        assert_close(&found["out"], &truth["out"], 1e-4, &plan.to_string());
    }
}

#[test]
fn a_custom_kernel_is_scheduled_like_any_other() {
    let built_in = solver(&|x, by| {
        x.shift(0, 2, Boundary::Clamp)
            + by * x.shift(0, -1, Boundary::Clamp).shift(2, -1, Boundary::Clamp)
    });
    let inputs = [("in", &noise([67, 9, 10], 1))];
    let truth = &evaluate(&built_in, &inputs)["out"];
    for (kernel, streams) in [(lean("lean", SOURCE), 1), (lean("lean", SOURCE).block([4, 2, 8]), 3)]
    {
        let g = solver(&|x, by| x.graph().custom(&kernel, &[x, by]));
        assert_close(&evaluate(&g, &inputs)["out"], truth, 1e-6, "the closure");
        assert_close(
            &run_on(&device(), &g, &Options::default().streams(streams), &inputs)["out"],
            truth,
            1e-5,
            "the plan",
        );
        crate::snapshot(&format!("plan_custom_{streams}"), plan_on(streams, &g));
    }
}

#[test]
fn a_scalar_that_was_not_promised_may_be_indexed_like_an_array() {
    let indexing = unpromised("lean", &SOURCE.replace("*by *", "by[(i * n1 + j) * n2 + k] *"));
    let (inputs, promised) = ([("in", &noise([67, 9, 10], 1))], lean("lean", SOURCE));
    let [g, plain] =
        [indexing, promised].map(|kernel| solver(&|x, by| x.graph().custom(&kernel, &[x, by])));
    let found = run_on(&device(), &g, &Options::default(), &inputs);
    assert_close(&found["out"], &evaluate(&plain, &inputs)["out"], 1e-5, "the spread scalar");
}

#[test]
fn a_kernel_that_cannot_run_is_refused() {
    let mistake = |kernel: CustomKernel, shapes: &[[usize; 3]]| {
        let g = Graph::new();
        g.output(
            "out",
            g.custom(&kernel, &Vec::from_iter(shapes.iter().map(|&shape| g.zeros(shape)))),
        );
        let device = device();
        compile(&g, &device.target().unwrap(), &Options::default())
            .and_then(|plan| device.load(&plan)?.run::<Array3<f32>>([]))
            .unwrap_err()
            .to_string()
    };
    let good = [[2, 3, 4], [1; 3]];
    assert!(mistake(lean("lean", SOURCE), &[]).contains("needs an operand"));
    assert!(mistake(lean("lean", SOURCE), &[[2, 3, 4], [2, 1, 4]]).contains("broadcast first"));
    assert!(
        mistake(lean("lean", SOURCE), &[[70_000, 1, 1], [1; 3]]).contains("lengthen its block")
    );
    assert!(mistake(lean("lean", SOURCE).block([0, 8, 8]), &good).contains("1 to 1024 threads"));
    assert!(mistake(lean("a(); void b", SOURCE), &good).contains("the name of its CUDA function"));
    assert!(mistake(lean("lean", "\0"), &good).contains("NUL"));
    let resized = lean("lean", SOURCE).block([1, 8, 8]).block([1, 16, 16]);
    assert!(mistake(resized, &good).contains("was promised blocks of [1, 8, 8]"));
    assert!(mistake(lean("lean", SOURCE), &[[2, 3, 4]; 2]).contains("promised a scalar"));
    let three = [[2, 3, 4], [1; 3], [1; 3]];
    assert!(mistake(lean("lean", SOURCE), &three).contains("promised an array as its operand 2"));
    if device().kind() == DeviceKind::Cuda {
        assert!(
            mistake(lean("lean", &SOURCE.replace("int n2)", "int n2, int n3)")), &good)
                .contains("lean(2): error")
        );
        assert!(mistake(lean("other", SOURCE), &good).contains("the kernel `other`"));
    }
}

#[test]
fn a_custom_kernel_brings_its_own_rule_for_a_gradient() {
    let kernel = |name: &str, arrays: &[&str], value: &str, cpu: fn(&[f32]) -> f32| {
        let parameters =
            String::from_iter(arrays.iter().map(|own| format!("const float* {own}, ")));
        let source = format!(
            r#"extern "C" __global__ void {name}(float* out, {parameters}int n0, int n1, int n2) {{
                const int k = blockIdx.x * blockDim.x + threadIdx.x, j = blockIdx.y * blockDim.y + threadIdx.y;
                const int at = (blockIdx.z * n1 + j) * n2 + k;
                if (j < n1 && k < n2) out[at] = {value};
            }}"#
        );
        // SAFETY: a thread touches only its own element, and the blocks are one plane deep.
        unsafe {
            CustomKernel::new(name, 0, &source, move |operands, mut out| {
                let whole =
                    Vec::from_iter(operands.iter().map(|own| own.broadcast(out.dim()).unwrap()));
                for (at, out) in out.indexed_iter_mut() {
                    *out = cpu(&Vec::from_iter(whole.iter().map(|own| own[at])));
                }
            })
        }
        .block([1, 8, 32])
    };
    let rule = ["g", "x", "by"];
    let scale =
        kernel("scale", &rule[1..], "x[at] * x[at] * by[at]", |own| own[0] * own[0] * own[1]);
    let by_x =
        kernel("by_x", &rule, "2 * g[at] * x[at] * by[at]", |own| 2.0 * own[0] * own[1] * own[2]);
    let by_factor =
        kernel("by_factor", &rule, "g[at] * x[at] * x[at]", |own| own[0] * own[1] * own[1]);
    let gradient = |operation: &dyn for<'g> Fn(Tensor<'g>, Tensor<'g>) -> Tensor<'g>| {
        let g = Graph::new();
        let function = |x| g.repeat(3, x, |x: Tensor<'_>| operation(x, 0.1 * x.norm()).sin()).sum();
        g.output("out", g.gradient(g.input("in", [3, 4, 5]), function).1);
        g
    };
    let scale = scale.gradient(0, by_x);
    let refusal =
        gradient(&|x, by| x.graph().custom(&scale, &[x, by])).check().unwrap_err().to_string();
    assert!(
        refusal.contains("`custom scale` at") && refusal.contains("give the kernel a rule"),
        "{refusal}"
    );

    let (scale, inputs) = (scale.gradient(1, by_factor), [("in", &noise([3, 4, 5], 1))]);
    let g = gradient(&|x, by| x.graph().custom(&scale, &[x, by]));
    let truth = evaluate(&gradient(&|x, by| x * x * by), &inputs);
    assert_close(
        &run_on(&device(), &g, &Options::default(), &inputs)["out"],
        &truth["out"],
        1e-5,
        "",
    );
}
