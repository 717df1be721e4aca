//! Good plans, damaged: the checker must reject each.

use std::sync::Arc;

use crate::graph::{Message, loops, steps_mut};
use crate::plan::{Action, Buffer, Exchange, Plan, Role, Step, TileRegion};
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
            // Two that are both alive in only one step may be a legal update in place.
            let is_alive_too = |b: &&Buffer| a.life[0] < b.life[1] && b.life[0] < a.life[1];
            for b in good.buffers[..moved].iter().filter(is_alive_too) {
                let mut plan = good.clone();
                plan.buffers[moved].chunks[0].at = b.chunks[0].at.plus(4);
                plan.arenas[0] *= 2;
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

/// A stencil, a projector in parts and a total, in ragged tiles on three streams.
fn tiled_plan() -> Plan {
    let scan =
        Scan::cone(Detector::new(23, 16, [2.0; 2]), 60.0, 120.0, Angle::degrees(360.0).split(29))
            .unwrap();
    let g = Graph::new();
    let a = g.projector(&scan, &scan.default_grid().unwrap());
    let x = g.repeat(2, g.input("x", a.domain()), |x| {
        let smooth = x.shift(0, 1, Boundary::Wrap) + x.shift(0, -1, Boundary::Clamp);
        x + a.back(a.forward(smooth)) / x.norm()
    });
    g.output("x", x);
    let plan =
        compile(&g, &Target::new(DeviceKind::Cuda, 30 << 10), &Options::default().streams(3))
            .unwrap();
    assert!(plan.is_tiled() && plan.streams() == 3);
    plan
}

/// How many of the plan's steps could be damaged in this way. The checker must reject each.
fn count_rejected(words: &[&str], damage: impl Fn(&mut Step) -> Option<()>) -> usize {
    let mut good = tiled_plan();
    let damaged = (0..steps_mut(&mut good.body).len()).filter_map(|step| {
        let mut plan = good.clone();
        damage(steps_mut(&mut plan.body)[step])?;
        let verdict = plan.check().map_or_else(|fault| fault.to_string(), |()| "accepted".into());
        assert!(words.iter().any(|word| verdict.contains(word)), "step {step}: {verdict}\n{plan}");
        Some(())
    });
    damaged.count()
}

fn change_region(regions: &mut Arc<[TileRegion]>, change: impl Fn(&mut TileRegion)) -> Option<()> {
    Arc::make_mut(regions).get_mut(1).map(change)
}

#[test]
fn a_tile_that_does_not_wait_for_the_last_trips_readers_is_a_race() {
    let reaches_back = |step: &mut Step| {
        let wait = *step.waits.iter().find(|&&wait| wait > step.id)?;
        (step.tile_count() > 1).then(|| step.waits.retain(|&other| other != wait))
    };
    assert!(count_rejected(&["races"], reaches_back) >= 4);
}

#[test]
fn a_tile_stored_short_or_in_anothers_place_is_rejected() {
    for change in [
        |region: &mut TileRegion| region.count[0] -= 1,
        |region: &mut TileRegion| region.origin[0] += 1,
    ] {
        let damage = |step: &mut Step| match &mut step.action {
            Action::Store(store) => change_region(&mut store.regions, change),
            _ => None,
        };
        assert!(count_rejected(&["each part", "another's place"], damage) >= 4);
    }
}

#[test]
fn a_stencil_that_looks_beside_its_halo_is_rejected() {
    for index in 0..2 {
        let damage = |step: &mut Step| match &mut step.action {
            Action::Launch(kernel) if kernel.moves.len() == 3 => {
                Arc::make_mut(&mut kernel.moves[index])[1] += 1;
                Some(())
            }
            _ => None,
        };
        assert_eq!(count_rejected(&["halo", "another's place"], damage), 1);
    }
}

#[test]
fn a_chunk_put_on_any_tile_of_its_time_is_rejected() {
    let good = tiled_plan();
    let state = good.arrays
        [loops(&good.body).iter().find_map(|inner| inner.carries.first()).unwrap().current]
        .buffer;
    let is_tile = |buffer: &&Buffer| {
        buffer.kind.is_none()
            && buffer.life[0] > good.buffers[state].life[0]
            && buffer.bytes() > 1024
    };
    assert!(good.buffers.iter().filter(is_tile).count() > 8);
    for tile in good.buffers.iter().filter(is_tile) {
        let mut plan = good.clone();
        plan.buffers[state].chunks[3].at = tile.chunks[0].at;
        assert!(plan.check().is_err(), "{plan}");
    }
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
    plan.buffers[buffer].chunks[0].at.offset = offset;
    assert!(plan.check().unwrap_err().to_string().contains("does not find its operand"));
}

/// A cone-beam backprojection, whose slabs' rows overlap.
fn slab_plan() -> Plan {
    let scan =
        Scan::cone(Detector::new(40, 16, [2.0; 2]), 200.0, 400.0, Angle::degrees(360.0).split(29))
            .unwrap();
    let g = Graph::new();
    let a = g.projector(&scan, &scan.default_grid().unwrap());
    g.output("x", a.back(g.input("b", a.range()).exp()));
    let plan = compile(&g, &Target::new(DeviceKind::Cuda, 100 << 10), &Options::default()).unwrap();
    assert!(plan.slab_trips() > 2, "{plan}");
    plan
}

#[test]
fn a_ring_that_misses_a_row_or_loses_its_memory_is_rejected() {
    let (mut short, mut shared) = (slab_plan(), slab_plan());
    let ring = steps_mut(&mut short.body).into_iter().find_map(|step| match &mut step.action {
        Action::Fetch(fetch) if fetch.is_ring => Some(fetch),
        _ => None,
    });
    let (ring, result) = (ring.unwrap(), shared.kernels().last().unwrap().outputs[0].value);
    change_region(&mut ring.regions, |region| region.count[1] -= 1).unwrap();
    let (at, buffer) = (shared.address(ring.tile), shared.arrays[result].buffer);
    shared.buffers[buffer].chunks[0].at = at;
    for plan in [short, shared] {
        assert!(plan.check().unwrap_err().to_string().contains("lost rows"), "{plan}");
    }
}

#[test]
fn a_view_of_anothers_part_is_rejected() {
    let g = Graph::new();
    let x = g.repeat(2, g.input("x", [8, 8, 8]), |x| x * x / x.norm());
    g.output("x", x);
    let target = Target::new(DeviceKind::Cuda, 0).with_budgets([u64::MAX; 2]);
    let good = compile(&g, &target, &Options::default().disable_pass("shard")).unwrap();
    let viewed = (0..good.buffers.len()).filter(|&buffer| !good.buffers[buffer].views.is_empty());
    assert!(viewed.clone().count() >= 4, "{good}");
    for buffer in viewed {
        let mut plan = good.clone();
        plan.buffers[buffer].views.iter_mut().flatten().for_each(|offset| *offset += 256);
        assert!(plan.check().unwrap_err().to_string().contains("not its own"), "{plan}");
    }
}

/// Partial projections, a halo and a total on three devices, or on three ranks that work in tiles.
fn sharded_plan(target: Target) -> Plan {
    let angles = Angle::degrees(360.0).split(29);
    let scan = Scan::cone(Detector::new(23, 16, [2.0; 2]), 60.0, 120.0, angles).unwrap();
    let g = Graph::new();
    let a = g.projector(&scan, &scan.default_grid().unwrap());
    let x = g.repeat(2, g.input("x", a.domain()), |x| {
        x + a.back(a.forward(x.shift(0, -1, Boundary::Clamp))) / x.norm()
    });
    g.output("x", x);
    compile(&g, &target, &Options::default()).unwrap()
}

fn three(budget: u64) -> Target {
    Target::new(DeviceKind::Cuda, 0).with_budgets([budget; 3])
}

#[test]
fn a_message_that_is_damaged_or_not_waited_for_is_rejected() {
    let (mut good, mut races) = (sharded_plan(three(u64::MAX)), 0);
    for step in 0..steps_mut(&mut good.body).len() {
        let Some(&own) = steps_mut(&mut good.body)[step].action.exchange() else { continue };
        let verdict = |damage: &dyn Fn(&mut Step)| {
            let mut plan = good.clone();
            damage(steps_mut(&mut plan.body)[step]);
            plan.check().map_or_else(|fault| fault.to_string(), |()| "accepted".into())
        };
        let message = Message { number: own.message.number + 1000, ..own.message };
        let misdirected =
            verdict(&|step| step.action = Action::Exchange(Exchange { message, ..own }));
        assert!(misdirected.contains("message"), "step {step}: {misdirected}");
        // Another message of the same two devices may imply the wait.
        let hasty = verdict(&|step| step.waits.clear());
        races += usize::from(hasty.contains("races"));
    }
    assert!(races > 10, "{races} in\n{good}");

    // A loop's edge is no barrier between devices, so only its release keeps a message safe.
    for step in steps_mut(&mut good.body) {
        if step.action.exchange().is_some_and(|own| own.role == Role::Release) {
            step.waits.clear();
        }
    }
    assert!(good.check().unwrap_err().to_string().contains("races"));
}

#[test]
fn ranks_whose_messages_do_not_pair_up_are_rejected() {
    let good = sharded_plan(three(30 << 10).on_ranks());
    assert!(good.has_nests() && good.check().is_ok());
    let damaged = |damage: &dyn Fn(&mut Exchange)| {
        let mut plan = good.clone();
        let mut steps = steps_mut(&mut plan.shares[1].body).into_iter();
        damage(
            steps
                .find_map(|step| {
                    if let Action::Exchange(own) = &mut step.action { Some(own) } else { None }
                })
                .unwrap(),
        );
        plan.check().unwrap_err().to_string()
    };
    assert!(damaged(&|own| own.message.to = 1).contains("do not receive"));
    assert!(damaged(&|own| own.message.round += 100).contains("out of order"));
}

#[test]
fn a_shard_that_is_stored_in_anothers_place_is_rejected() {
    let mut plan = sharded_plan(three(u64::MAX));
    let Action::Store(last) = &mut steps_mut(&mut plan.body).pop().unwrap().action else {
        panic!()
    };
    last.corner[0] -= 1;
    assert!(plan.check().unwrap_err().to_string().contains("each plane"));
}
