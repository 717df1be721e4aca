//! Good plans, damaged: the checker must reject each.

use crate::graph::{Block, Statement};
use crate::plan::{Plan, Step};
use crate::{Angle, Boundary, Detector, DeviceKind, Graph, Options, Scan, Target, compile};

/// Forks outside and inside a loop, with a stencil and an invariant.
fn good_plan(streams: usize) -> Plan {
    let scan =
        Scan::parallel(Detector::new(4, 6, [1.0; 2]), Angle::degrees(180.0).split(5)).unwrap();
    let g = Graph::new();
    let a = g.projector(&scan, &scan.default_grid().unwrap());
    let b = g.input("b", a.range());
    let (start, invariant) = (a.back(b), a.adjoint(b));
    let x = g.repeat(3, start, |x| {
        let (first, second) = (a.forward(x), a.forward(x.shift(0, 1, Boundary::Zero) * invariant));
        a.back(first) * a.adjoint(second) + x
    });
    g.output("x", x);
    let plan =
        compile(&g, &Target::new(DeviceKind::Cuda, u64::MAX), &Options::default().streams(streams))
            .unwrap();
    assert_eq!(plan.streams(), streams);
    plan.check().unwrap();
    plan
}

fn steps_mut(block: &mut Block<Step>) -> Vec<&mut Step> {
    let steps = block.iter_mut().flat_map(|statement| match statement {
        Statement::Step(step) => vec![step],
        Statement::Loop(inner) => steps_mut(&mut inner.body),
    });
    steps.collect()
}

/// This also shows that no wait is implied by the others.
#[test]
fn any_wait_removed_is_a_race() {
    let mut good = good_plan(2);
    let waits: Vec<usize> = steps_mut(&mut good.body).iter().map(|step| step.waits.len()).collect();
    assert!(waits.iter().sum::<usize>() >= 2);
    for (step, &count) in waits.iter().enumerate() {
        for wait in 0..count {
            let mut plan = good.clone();
            steps_mut(&mut plan.body)[step].waits.remove(wait);
            assert!(plan.check().unwrap_err().to_string().contains("races"), "{plan}");
        }
    }
}

#[test]
fn any_two_live_buffers_overlapped_are_rejected() {
    for good in [good_plan(1), good_plan(2)] {
        let mut pairs = 0;
        for (moved, a) in good.buffers.iter().enumerate() {
            // Two that meet in one step only may be a legal update in place.
            let is_alive_too =
                |b: &&super::super::Buffer| a.life[0] < b.life[1] && b.life[0] < a.life[1];
            for b in good.buffers[..moved].iter().filter(is_alive_too) {
                let mut plan = good.clone();
                plan.buffers[moved].offset = b.offset + 4;
                plan.arena_bytes *= 2;
                assert!(plan.check().is_err(), "{plan}");
                pairs += 1;
            }
        }
        assert!(pairs > 10);
    }
}

#[test]
fn any_step_swapped_with_one_that_it_reads_is_rejected() {
    let mut good = good_plan(1);
    let actions: Vec<_> =
        steps_mut(&mut good.body).iter().map(|step| step.action.clone()).collect();
    let mut swaps = 0;
    for (late, reader) in actions.iter().enumerate() {
        for (early, maker) in actions.iter().enumerate() {
            if maker.results().iter().any(|value| reader.reads().contains(value)) {
                let mut plan = good.clone();
                steps_mut(&mut plan.body)[early].action = reader.clone();
                steps_mut(&mut plan.body)[late].action = maker.clone();
                assert!(plan.check().unwrap_err().to_string().contains("does not find"), "{plan}");
                swaps += 1;
            }
        }
    }
    assert!(swaps > 10);
}

/// One trip would get by: the invariant is destroyed only after its last read.
#[test]
fn an_invariant_overwritten_late_in_its_loop_is_rejected() {
    let g = Graph::new();
    let (x, invariant) = (g.input("x", [2, 3, 4]), g.input("invariant", [2, 3, 4]));
    let blur = |x| crate::Tensor::convolve_rows(x, |_| 1.0);
    g.output("y", g.repeat(2, x, |x| blur(blur(blur(x * invariant)))));
    let mut plan =
        compile(&g, &Target::new(DeviceKind::Cpu, u64::MAX), &Options::default()).unwrap();
    let kernels = plan.kernels();
    let (invariant, late) = (kernels[0].loads().last().unwrap(), kernels[1].outputs[0].value);
    let (offset, buffer) = (plan.offset(invariant), plan.arrays[late].buffer);
    plan.buffers[buffer].offset = offset;
    assert!(plan.check().unwrap_err().to_string().contains("does not find its operand"));
}
