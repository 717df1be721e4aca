//! Plans as DOT, HTML and dumps, and runs as profiles.

use std::fs;

use serde_json::Value;
use sinograph::ndarray::Array3;
use sinograph::{Bindings, DeviceKind, Graph, Options, Target, compile};

use crate::support::geometries::{cubes, parallel};
use crate::support::{device, noise, plan_on, run};

const HOSTILE: &str = "</script><img src=x>\"];\\ PLAN_JSON\n";

fn forked(name: &str) -> Graph {
    let g = Graph::new();
    let a = g.projector(&parallel([6, 8, 10]), &cubes([8; 3], 1.0));
    let x = g.repeat(5, g.input(name, a.domain()), |x| {
        0.01 * a.back(a.forward(x)) + 0.01 * a.adjoint(a.forward(x.abs()))
    });
    g.output("y", x);
    g
}

#[test]
fn dot_has_the_data_and_the_waits_and_keeps_names_as_text() {
    crate::snapshot("plan_dot", plan_on(2, &forked(HOSTILE)).to_dot());
}

#[test]
fn the_page_holds_the_plan_and_its_sources_and_keeps_names_as_text() {
    let plan = plan_on(2, &forked(HOSTILE));
    let page = plan.to_html();
    assert!(
        !page.contains("<img")
            && !page.contains(" src=\"")
            && page.matches("</script>").count() == 2
    );
    let data: Value = serde_json::from_str(
        page.split_once("application/json\">").unwrap().1.split_once("</script>").unwrap().0,
    )
    .unwrap();
    let steps = data["steps"].as_array().unwrap();
    assert!(steps.iter().any(|step| step["name"] == HOSTILE));
    assert_eq!(
        steps.iter().filter_map(|step| step["source"].as_str()).collect::<Vec<_>>(),
        plan.cuda_sources()
    );
}

#[test]
fn a_dump_has_each_pass_and_kernel_and_replaces_only_its_own_files() {
    let folder = tempfile::tempdir().unwrap();
    let dump = |options: Options| {
        let plan = compile(
            &forked("x"),
            &Target::new(DeviceKind::Cuda, u64::MAX),
            &options.keep_stages(true),
        )
        .unwrap();
        plan.dump_to(folder.path()).unwrap();
        let mut names: Vec<_> = folder
            .path()
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        assert_eq!(
            names.iter().filter(|name| name.ends_with(".cu")).count(),
            plan.cuda_sources().len()
        );
        names.retain(|name| !name.ends_with(".cu"));
        names.join(" ")
    };
    fs::write(folder.path().join("pass-notes.txt"), "mine").unwrap();
    assert!(!dump(Options::default().disable_pass("fuse")).contains("siblings"));
    assert_eq!(
        dump(Options::default()),
        "pass-0-graph.txt pass-1-separate.txt pass-10-carries.txt pass-2-simplify.txt \
         pass-3-hoist.txt pass-4-simplify.txt pass-5-fuse.txt pass-6-siblings.txt \
         pass-7-rotate.txt pass-8-layout.txt pass-9-schedule.txt pass-notes.txt plan.dot \
         plan.html plan.json plan.txt"
    );
    crate::snapshot(
        "dump_carries",
        fs::read_to_string(folder.path().join("pass-10-carries.txt")).unwrap(),
    );
}

#[test]
fn a_profile_counts_every_launch_and_byte_and_changes_no_bit() {
    let (g, x, mut y) = (forked("x"), noise([8; 3], 1), Array3::zeros([8; 3]));
    let plan = compile(&g, &device().target().unwrap(), &Options::default().streams(2)).unwrap();
    let profile = device()
        .load(&plan)
        .unwrap()
        .profile(Bindings::new().input("x", &x).output("y", &mut y))
        .unwrap();
    assert_eq!(y, run(&g, &[("x", &x)])["y"]);

    let launches = |name| {
        profile
            .kernels
            .iter()
            .filter(|kernel| kernel.name == name)
            .map(|kernel| kernel.launches)
            .sum::<u64>()
    };
    assert_eq!(["forward", "back", "adjoint"].map(launches), [10, 5, 5]);
    // The input and six views of 36 numbers go up.
    assert_eq!((profile.uploaded_bytes, profile.downloaded_bytes), (4 * (512 + 6 * 36), 4 * 512));
    assert!(
        profile.busy_share > 0.0
            && profile.busy_share <= 1.0
            && profile.to_string().contains("adjoint")
    );

    let trace: Value = serde_json::from_str(&profile.to_trace_json()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let (host, slices): (Vec<&Value>, Vec<&Value>) =
        events.iter().filter(|event| event["ph"] == "X").partition(|event| event["pid"] == 0);
    let mut host =
        Vec::from_iter(host.iter().map(|slice| format!("{} {}", slice["tid"], slice["name"])));
    host.sort();
    assert_eq!(host, [r#"1 "read views""#, r#"1 "read x""#, r#"2 "write y""#]);
    let is_named = |lane| events.iter().any(|event| event["args"]["name"] == lane);
    assert!(is_named("reading") && is_named("writing"));
    assert_eq!(
        slices.len() as u64,
        3 + profile.kernels.iter().map(|kernel| kernel.launches).sum::<u64>()
    );
    assert!([1, 2].iter().all(|track| slices.iter().any(|slice| slice["tid"] == *track)));
}
