//! A user's function in the middle of a run.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use sinograph::ndarray::Array3;
use sinograph::{DeviceKind, Error, Graph, HostStep, Options, Source, Tensor};

use crate::support::geometries::{cone, cubes};
use crate::support::{
    assert_close, budgets, device, evaluate, graph_of, load, noise, plan_of, run, steps,
};

const RANGE: [usize; 3] = [40, 14, 15];

fn solver(denoise: &dyn for<'g> Fn(Tensor<'g>, Tensor<'g>) -> Tensor<'g>) -> Graph {
    graph_of(&cone(RANGE), &cubes([9, 10, 11], 1.0), RANGE, &|a, b| {
        let g = a.graph();
        g.iterate("", 4, g.zeros(a.domain()), |_, x| {
            denoise(x + 0.002 * a.adjoint(b - a.forward(x)), 0.01 * g.trip().index())
        })
    })
}

#[test]
fn it_runs_once_a_trip_while_all_else_stays_on_the_device() {
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = calls.clone();
    let step = HostStep::new("clip", move |operands, mut result| {
        counted.fetch_add(1, SeqCst);
        result.assign(&operands[0].mapv(|voxel| voxel.min(operands[1][[0; 3]])));
        Ok(())
    });
    let (g, inputs) =
        (solver(&|x, most| x.graph().host_step(&step, &[x, most])), [("in", &noise(RANGE, 1))]);
    let truth = evaluate(&solver(&|x, most| x.at_most(most)), &inputs);
    assert_close(&run(&g, &inputs)["out"], &truth["out"], 1e-5, "whole");
    assert_eq!(calls.load(SeqCst), 4);
    let plan = plan_of(&g);
    assert_eq!(steps(&plan).iter().filter(|step| step["name"] == "in").count(), 1, "{plan}");

    for shares in [&[0.0][..], &[0.3, 0.3]] {
        let options = Options::default().streams(3);
        let (found, plan) = budgets::run_within(
            &g,
            &budgets::between(&g, shares, &options),
            &options,
            &inputs,
            &truth,
        );
        assert!(plan.is_tiled());
        assert_close(&found["out"], &truth["out"], 1e-5, "in tiles");
    }
}

#[test]
fn on_a_gpu_it_gets_the_arrays_where_they_lie() {
    let halve = HostStep::new("on the host", |operands, mut result| {
        result.assign(&(0.5 * &operands[0]));
        Ok(())
    });
    // SAFETY: it keeps nothing, and the copy has ended when it returns.
    let step = unsafe {
        halve.on_gpu(|operands, mut result| {
            assert_eq!(operands[1].shape(), [1; 3]);
            result.copy_from(&operands[0])
        })
    };
    let (g, inputs) =
        (solver(&|x, other| x.graph().host_step(&step, &[x, other])), [("in", &noise(RANGE, 1))]);
    let factor = if device().kind() == DeviceKind::Cuda { 1.0 } else { 0.5 };
    assert_close(
        &run(&g, &inputs)["out"],
        &evaluate(&solver(&|x, _| factor * x), &inputs)["out"],
        1e-5,
        "",
    );
}

#[test]
fn its_error_ends_the_run_and_what_it_leaves_unwritten_is_nan() {
    let outcome = |step: HostStep| {
        let (g, b) = (solver(&|x, _| x.graph().host_step(&step, &[x])), Array3::ones(RANGE));
        load(&g, &Options::default()).run([("in", b.view())]).unwrap_err()
    };
    let failure = outcome(HostStep::new("", |_, _| Err(Error::Invalid("no network".into()))));
    assert_eq!(failure.to_string(), "no network");
    assert!(matches!(
        outcome(HostStep::new("", |_, _| Ok(()))),
        Error::NotFinite { iteration: 1, .. }
    ));
}
