//! The two caches, the host's memory and the scratch file change where arrays are, and nothing
//! else.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde_json::Value;
use sinograph::algorithms::{Problem, Sart, SartTv};
use sinograph::ndarray::Array3;
use sinograph::{Bindings, DeviceKind, Error, Graph, Options, Plan, State, Target, compile};

use crate::command_line::parse;
use crate::support::budgets::{between, devices, range, run_within, target};
use crate::support::geometries::{cone, cubes};
use crate::support::phantom::ball;
use crate::support::{assert_close, device, graph_of, run};

const RANGE: [usize; 3] = [24, 40, 26];
const DOMAIN: [usize; 3] = [37, 20, 22];

fn solver() -> (Graph, Array3<f32>) {
    let g = graph_of(&cone(RANGE), &cubes(DOMAIN, 1.0), RANGE, &|a, b| {
        SartTv::new(Sart::new(3).subset_size(9)).tv_steps(2).solve(&Problem::new(a, b)).unwrap()
    });
    (g, ball(&cone(RANGE), 9.0, 0.1))
}

fn residency(plan: &Plan) -> Value {
    parse(&plan.to_json())["residency"].take()
}

/// A host budget that leaves room for the plan's own buffers and a share of its arrays.
fn with_host_share(g: &Graph, target: &Target, options: &Options, share: f64) -> Target {
    let plan = compile(g, target, options).unwrap();
    let arenas = if target.kind() == DeviceKind::Cpu {
        // A CPU's tiles stay as they are if there is also room for a view in each direction.
        let pages = 2 * 4 * (RANGE[1] * RANGE[2]) as u64;
        target.budgets().iter().max().unwrap() * target.budgets().len() as u64 + pages
    } else {
        0
    };
    let least = match compile(g, &target.clone().with_host_budget(arenas), options) {
        Err(Error::Budget { needed, host: true, .. }) => needed,
        _ => arenas,
    };
    target
        .clone()
        .with_host_budget(least + (share * (plan.peak_host_bytes() - least) as f64) as u64)
}

#[test]
fn neither_caches_nor_streams_nor_spilling_change_a_bit() {
    let (g, data) = solver();
    let (inputs, plain) = ([("in", &data)], Options::default());
    let (like, target) = (run(&g, &inputs), between(&g, &[0.3], &plain));
    let (first, plan) = run_within(&g, &target, &plain, &inputs, &like);
    assert!(
        residency(&plan)["volumes"]["hit_rate"].as_f64().unwrap() > 0.0
            && plan.scratch_bytes() == 0
    );
    let without = |name| plain.clone().disable_pass(name);
    for options in [
        without("cache-volumes"),
        without("cache-projections").streams(2),
        plain.clone().streams(3),
    ] {
        for (target, spills) in [
            (target.clone(), false),
            (with_host_share(&g, &target, &options, 0.0), true),
            (with_host_share(&g, &target, &options, 0.5), true),
        ] {
            let (found, plan) = run_within(&g, &target, &options, &inputs, &like);
            assert!(found == first && spills == (plan.scratch_bytes() > 0), "{plan}");
        }
    }
}

#[test]
fn both_caches_together_move_less_than_either_alone_and_fill_the_budget() {
    let g = graph_of(&cone([256; 3]), &cubes([256; 3], 1.0), [256; 3], &|a, b| {
        Sart::sirt(20).solve(&Problem::new(a, b)).unwrap()
    });
    for budget in [140 << 20, 200 << 20, 250 << 20] {
        let plan = |disabled: &[&str]| {
            let options = disabled
                .iter()
                .fold(Options::default(), |options, name| options.disable_pass(name));
            compile(&g, &Target::new(DeviceKind::Cuda, budget), &options).unwrap()
        };
        let plans = [
            plan(&[]),
            plan(&["cache-volumes"]),
            plan(&["cache-projections"]),
            plan(&["cache-volumes", "cache-projections"]),
        ];
        let [both, projections, volumes, neither] =
            plans.each_ref().map(|plan| residency(plan)["moved_bytes"]["host"].as_u64().unwrap());
        assert!(
            both <= projections.min(volumes) && both < neither,
            "{budget}: {both}, {projections}, {volumes}, {neither}"
        );
        assert!(plans[0].peak_device_bytes() > budget / 20 * 19);
        assert_eq!(residency(&plans[1])["volumes"]["cached_bytes"], 0);
    }
}

#[test]
fn what_runs_before_a_sweep_over_subsets_leaves_its_cache_most_of_the_budget() {
    let g = graph_of(&cone([1024; 3]), &cubes([1024; 3], 1.0), [1024; 3], &|a, b| {
        Sart::new(1).subset_size(16).solve(&Problem::new(a, b)).unwrap()
    });
    let plan = compile(&g, &Target::new(DeviceKind::Cuda, 3 << 30), &Options::default()).unwrap();
    assert!(residency(&plan)["volumes"]["cached_bytes"].as_u64().unwrap() > 2 << 30, "{plan}");
}

#[test]
fn the_summary_says_when_more_streams_would_pay() {
    let (g, _) = solver();
    let [_, resident] = range(&g, 1, &Options::default());
    let summary = |budget, streams| {
        compile(&g, &Target::new(DeviceKind::Cuda, budget), &Options::default().streams(streams))
            .unwrap()
            .summary()
    };
    assert!(summary(resident / 3, 1).contains("3 streams would pay"));
    assert!(summary(resident / 3, 3).contains("of which the streams take"));
    assert!(!(summary(resident / 3, 3) + &summary(resident, 1)).contains("would pay"));
}

#[test]
fn a_budget_that_nothing_fits_names_the_step_and_the_least_that_does() {
    let (g, options) = (solver().0, Options::default());
    for count in [1, 3] {
        let [least, resident] = range(&g, count, &options);
        assert!(least < resident / 8);
        let mut budgets = vec![least; count];
        assert!(compile(&g, &target(&budgets), &options).unwrap().peak_device_bytes() <= least);
        budgets.fill(least - 1);
        let refusal = compile(&g, &target(&budgets), &options).unwrap_err().to_string();
        assert!(
            refusal.contains("the kernel \"") && refusal.contains(&format!("({least} bytes)")),
            "{refusal}"
        );
    }
}

#[test]
fn a_failed_allocation_is_planned_around_a_few_times() {
    let ((g, data), options) = (solver(), Options::default());
    let (truth, [_, resident]) = (run(&g, &[("in", &data)]), range(&g, 1, &options));
    let (most, asked) = (Arc::new(AtomicU64::new(resident / 2)), Arc::new(AtomicU64::new(0)));
    let (limit, count) = (most.clone(), asked.clone());
    let device = device().allocator(move |_, bytes| {
        count.fetch_add(1, Ordering::Relaxed);
        bytes <= limit.load(Ordering::Relaxed)
    });
    let mut loaded = device.prepare(&g, &target(&[resident]), &options).unwrap();
    let notes = loaded.plan().warnings();
    assert!(notes.len() == 3 && notes.iter().all(|note| note.contains("made again")), "{notes:?}");
    assert_close(
        &loaded.run([("in", data.view())]).unwrap()["out"],
        &truth["out"],
        1e-4,
        "replanned",
    );

    most.store(0, Ordering::Relaxed);
    asked.store(0, Ordering::Relaxed);
    assert!(matches!(
        device.prepare(&g, &target(&[resident]), &options),
        Err(Error::Memory { .. })
    ));
    assert_eq!(asked.load(Ordering::Relaxed), 5);
}

#[test]
fn a_state_saved_under_one_budget_resumes_under_another() {
    let ((g, data), options) = (solver(), Options::default());
    let solve = |target: &Target, from: Option<&State>| {
        let (states, mut volume) = (RefCell::new(Vec::new()), Array3::zeros(DOMAIN));
        let keep = |state: &State| {
            states.borrow_mut().push(state.clone());
            Ok(())
        };
        let bindings = Bindings::new()
            .input("in", &data)
            .output("out", &mut volume)
            .checkpoints(Duration::ZERO, &keep);
        let mut loaded =
            devices(target.budgets().len()).load(&compile(&g, target, &options).unwrap()).unwrap();
        loaded.run_with(from.into_iter().fold(bindings, Bindings::resume)).unwrap();
        (volume, states.take().remove(0))
    };
    let (roomy, tight) = (
        target(&[u64::MAX]),
        with_host_share(&g, &between(&g, &[0.1, 0.1], &options), &options, 0.3),
    );
    let ((whole, from_whole), (tiled, from_tiled)) = (solve(&roomy, None), solve(&tight, None));
    assert!(solve(&tight, Some(&from_tiled)).0 == tiled);
    assert_close(&solve(&tight, Some(&from_whole)).0, &whole, 1e-4, "into tiles");
    assert_close(&solve(&roomy, Some(&from_tiled)).0, &whole, 1e-4, "out of tiles");
}
