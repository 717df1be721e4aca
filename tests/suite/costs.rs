//! What a plan says of its values' names and lines, and of where the time and the memory go.

use serde_json::{Value, json};
use sinograph::algorithms::Problem;
use sinograph::ndarray::Array3;
use sinograph::{Bindings, Graph, Options, Plan, compile};

use crate::solvers::each_solver;
use crate::support::budgets::{between, target};
use crate::support::geometries::{cone, cubes};
use crate::support::{load, noise, plan_of, steps};

fn parsed(plan: &Plan) -> Value {
    serde_json::from_str(&plan.to_json()).unwrap()
}

fn list<'a>(json: &'a Value, key: &str) -> &'a [Value] {
    json[key].as_array().unwrap()
}

/// Five trips over 512 numbers, and the line that makes the state.
fn doubling(name: &str) -> (Graph, String) {
    let g = Graph::new();
    let (x, line) = (g.repeat(5, g.input("x", [8; 3]), |x| (2.0 * x).named(name)), line!());
    g.output("y", x);
    (g, format!("{}:{line}", file!()))
}

#[test]
fn every_format_has_the_name_the_line_and_the_cost() {
    let (g, line) = doubling("doubled");
    let plan = plan_of(&g);
    for text in [plan.to_string(), plan.to_json(), plan.to_dot(), plan.to_html()] {
        assert!(text.contains("b0:doubled = 2 * b0:doubled") && text.contains(&line), "{text}");
    }
    let figures = |step: &Value| json!([step["launches"], step["bytes"], step["work"]]);
    assert_eq!(
        json!(Vec::from_iter(steps(&plan).iter().map(figures))),
        json!([[1, 2048, 0.0], [5, 5 * 4096, 512.0 * 3.0], [1, 2048, 0.0]])
    );
    assert!(plan.to_dot().contains("launches 5, 20.00 KiB"), "{}", plan.to_dot());
}

#[test]
fn a_name_changes_no_kernel_and_cannot_pass_for_a_step() {
    let [plain, odd] = ["x", "a\n*/ b1 = \"0"].map(|name| plan_of(&doubling(name).0));
    assert_eq!(plain.cuda_sources(), odd.cuda_sources());
    assert_eq!(plain.to_string().lines().count(), odd.to_string().lines().count());
}

#[test]
fn every_step_and_buffer_of_every_solver_has_an_algorithms_line() {
    each_solver(2, |name, solve| {
        let g = Graph::new();
        let a = g.projector(&cone([12, 16, 16]), &cubes([16; 3], 1.0));
        g.output("x", solve(&Problem::new(&a, g.input("b", a.range()))).unwrap());
        let options = Options::default();
        for target in [target(&[u64::MAX]), between(&g, &[0.2, 0.3], &options)] {
            let plan = parsed(&compile(&g, &target, &options).unwrap());
            let of_steps = list(&plan, "steps").iter().map(|step| &step["lines"][0]);
            for line in of_steps.chain(list(&plan, "buffers").iter().map(|own| &own["line"])) {
                let line = line.as_str().unwrap_or_default();
                assert!(line.contains("algorithms") || line.contains(file!()), "{name}: {line}");
            }
            assert!(list(&plan, "buffers").iter().any(|buffer| buffer["name"] == "volume"));
            assert_peaks(&plan);
        }
    });
}

/// Holds each place's peak to the chunks that are alive at each step.
fn assert_peaks(plan: &Value) {
    let number = |json: &Value, key: &str| json[key].as_u64().unwrap();
    for memory in list(plan, "memory") {
        let alive = |step| {
            let lives = |own: &&Value| {
                (number(own, "first_step")..=number(own, "last_step")).contains(&step)
            };
            let chunks =
                list(plan, "buffers").iter().filter(lives).flat_map(|own| list(own, "chunks"));
            let own = chunks.filter(|chunk| chunk["place"] == memory["place"]);
            own.map(|chunk| number(chunk, "bytes")).sum::<u64>()
        };
        let most = (0..list(plan, "steps").len() as u64).map(alive).max().unwrap();
        assert_eq!([most; 2], [number(memory, "peak_bytes"), alive(number(memory, "peak_step"))]);
        assert!(most <= number(memory, "allocated_bytes"));
    }
}

#[test]
fn a_profile_has_its_times_in_the_plan() {
    let (mut loaded, x) = (load(&doubling("x").0, &Options::default()), noise([8; 3], 1));
    let mut y = Array3::zeros([8; 3]);
    let profile = loaded.profile(Bindings::new().input("x", &x).output("y", &mut y)).unwrap();
    let measured = steps(profile.plan())[1]["measured_seconds"].as_f64().unwrap();
    assert!((measured - profile.kernels[0].time.as_secs_f64()).abs() < 1e-9);
    assert!(
        profile.plan().to_string().contains("measured")
            && profile.plan().to_dot().contains("measured")
    );
    assert!(steps(loaded.plan())[1]["measured_seconds"].is_null());
}
