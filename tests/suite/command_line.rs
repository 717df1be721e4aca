//! The commands, run as a user would.

use std::fs;

use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use crate::support::geometries::{cone, cubes};
use crate::support::phantom::Blobs;
use crate::support::{
    assert_close, command, device, dot, error, finish, noise, read, save, sinograph,
};

const GEOMETRY: &str = "[geometry]\nbeam = \"cone\"\nsource_to_axis_mm = \
                        80\nsource_to_detector_mm = 160\npixel_mm = 2\ndetector = [36, \
                        40]\nangles_deg = { start = 0, step = 7.5, count = 48 }\n[volume]\nshape \
                        = [24, 28, 28]\n";

/// The counts of a phantom, with two flats and a dark.
pub fn scan_folder() -> TempDir {
    let folder = tempdir().unwrap();
    let (dark, beam) =
        (100.0 + 10.0 * noise([1, 36, 40], 1), 1000.0 + 100.0 * noise([1, 36, 40], 2));
    let transmission =
        Blobs::new(0.5).projections(&cone([48, 36, 40])).mapv(|integral| (-integral).exp());
    save(folder.path().join("counts.tif"), &(&dark + &beam * transmission));
    save(folder.path().join("flat_1.tif"), &(&dark + 0.9 * &beam));
    save(folder.path().join("flat_2.tif"), &(&dark + 1.1 * &beam));
    save(folder.path().join("dark.npy"), &dark);
    let images = "projections = \"counts.tif\"\nflats = \"flat_*.tif\"\ndarks = \"dark.npy\"\n";
    fs::write(folder.path().join("scan.toml"), format!("{images}{GEOMETRY}")).unwrap();
    folder
}

pub fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[test]
fn each_algorithm_goes_from_counts_to_a_volume_a_picture_and_a_report() {
    let (folder, truth) = (scan_folder(), Blobs::new(0.5).volume(&cubes([24, 28, 28], 1.0)));
    let path = folder.path();
    for (algorithm, output) in
        [("fdk", "a.tif"), ("sirt", "b.npy"), ("sart", "c/"), ("os-sart --subset-size 4", "d.npy")]
    {
        let finished = sinograph(
            path,
            &format!(
                "reconstruct . -o {output} --algorithm {algorithm} --report r.json --overwrite"
            ),
        )
        .succeeds();
        assert!(finished.out.is_empty() && !finished.err.contains("warning"), "{finished:?}");
        assert_close(&read(path.join(output)), &truth, 0.05, algorithm);
        assert!(path.join(&output[..1]).with_extension("png").exists());

        let report = parse(&fs::read_to_string(path.join("r.json")).unwrap());
        let plan = parse(
            &sinograph(path, &format!("plan . --algorithm {algorithm} --format json"))
                .succeeds()
                .out,
        );
        assert_eq!(
            [&report["device"], &report["center_column"], &report["streams"]],
            [&json!(device().to_string()), &json!(19.5), &json!(1)]
        );
        assert_eq!(report["peak_device_bytes"].as_u64().unwrap(), plan["peak_device_bytes"]);
        assert!(
            ["read", "compile", "run", "write"].iter().all(|part| report["seconds"][part].is_f64())
        );
        assert!(plan["steps"].as_array().unwrap().iter().all(|step| step["stream"] == 0));
    }
}

#[test]
fn each_option_changes_the_result() {
    let folder = scan_folder();
    let result = |options: &str| {
        sinograph(folder.path(), &format!("reconstruct scan.toml -o a.npy --overwrite {options}"))
            .succeeds();
        read(folder.path().join("a.npy"))
    };
    let filters = [
        "--filter shepp-logan",
        "--filter cosine",
        "--filter hamming",
        "--filter hann",
        "--center 20",
        "--voxel-mm 1.1",
        "--voxel-mm 1,1,1.1",
    ];
    let solver = [
        "--iterations 2",
        "--subset-size 8",
        "--relaxation 0.5",
        "--relaxation-decay 0.5",
        "--allow-negative",
    ];
    for (base, options) in [("--algorithm fbp", &filters[..]), ("--algorithm os-sart", &solver[..])]
    {
        let mut seen = vec![result(base)];
        for option in options {
            let found = result(&format!("{base} {option}"));
            assert!(seen.iter().all(|other| error(&found, other) > 1e-4), "{option}");
            seen.push(found);
        }
    }
    assert_eq!(result("--shape 3,4,5").dim(), (3, 4, 5));
}

#[test]
fn a_wrong_call_exits_with_2_and_a_failure_with_1_and_neither_leaves_a_file() {
    let folder = scan_folder();
    let reconstruct = |options: &str| sinograph(folder.path(), &format!("reconstruct {options}"));
    reconstruct(". -o a.npy --iterations 3").fails(2, &["fbp does not use --iterations"]);
    reconstruct(". -o a.npy --algorithm sart --filter hann")
        .fails(2, &["sart does not use --filter"]);
    reconstruct(". -o a.npy --algorithm sirt --subset-size 4")
        .fails(2, &["sirt does not use --subset-size"]);
    reconstruct(". -o a.npy --algorithm sirt --relaxation -1").fails(2, &["between 0 and 2"]);
    reconstruct(". -o a.npy --shape 3,4").fails(2, &["three positive"]);
    reconstruct(". -o a.npy --streams 0").fails(2, &["from 1 to 32"]);
    reconstruct(". -o a.npy --disable-pass layout").fails(2, &["simplify, hoist"]);
    reconstruct(". -o a.npy --device gpu").fails(2, &["auto, cpu, cuda, cuda:N"]);
    reconstruct(". -o a.jpg").fails(2, &[".npy, .tif, .h5 or /"]);
    reconstruct("absent.toml -o a.npy").fails(1, &["absent.toml"]);
    reconstruct(". -o dark.npy").fails(1, &["dark.npy", "--overwrite"]);
    reconstruct(". -o a.npy --memory-budget 10KiB")
        .fails(1, &["no plan fits in 10.00 KiB", "at least"]);
    reconstruct(". -o a.npy --shape 900000,900000,900000").fails(1, &["limit"]);
    reconstruct(". -o a.npy --device cuda:99").fails(
        1,
        &[if sinograph::Device::cuda_count().is_ok() {
            "CUDA_VISIBLE_DEVICES"
        } else {
            "NVIDIA driver"
        }],
    );
    save(folder.path().join("flat_2.tif"), &(f32::NAN * noise([1, 36, 40], 1)));
    reconstruct(". -o a.npy --report r.json").fails(1, &["flat_2.tif", "NaN"]);
    assert_eq!(folder.path().read_dir().unwrap().count(), 5);
}

#[test]
fn streams_and_a_profile_change_no_bit_and_the_report_has_the_totals() {
    let folder = scan_folder();
    let path = folder.path();
    sinograph(path, "reconstruct . -o a.npy --algorithm sirt --iterations 3").succeeds();
    let options =
        "--algorithm sirt --iterations 3 --streams 3 --check --profile t.json --report r.json";
    let err = sinograph(path, &format!("reconstruct . -o b.npy {options}")).succeeds().err;
    assert_eq!(read(path.join("a.npy")), read(path.join("b.npy")));
    assert!(
        ["checker accepts", "more than on one stream", "launches", "was busy for"]
            .iter()
            .all(|word| err.contains(word)),
        "{err}"
    );

    let [trace, report] =
        ["t.json", "r.json"].map(|name| parse(&fs::read_to_string(path.join(name)).unwrap()));
    let sum = |list: &Value, key: &str| {
        list.as_array()
            .unwrap()
            .iter()
            .filter(|item| item["cat"] == "kernel" || item["launches"].is_u64())
            .map(|item| item[key].as_f64().unwrap())
            .sum::<f64>()
    };
    assert!(
        (sum(&trace["traceEvents"], "dur") / 1e6 / sum(&report["profile"]["kernels"], "seconds")
            - 1.0)
            .abs()
            < 1e-6
    );
    assert!(
        report["streams"].as_u64().unwrap() > 1
            && report["profile"]["downloaded_bytes"] == 4 * (24 * 28 * 28 + 4)
    );

    sinograph(path, "reconstruct . -o c.npy --profile page.html").succeeds();
    let page = fs::read_to_string(path.join("page.html")).unwrap();
    assert!(page.starts_with("<!doctype html>") && !page.contains("\"measured_seconds\":null"));
    sinograph(path, "reconstruct . -o d.npy --profile t.txt").fails(2, &[".json or .html"]);
}

#[test]
fn plan_has_every_format_a_dump_and_switches_for_passes() {
    let folder = scan_folder();
    let plan = |options: &str| {
        sinograph(folder.path(), &format!("plan . --algorithm sart {options}")).succeeds().out
    };
    assert!(
        plan("--format dot").starts_with("digraph")
            && plan("--format html").starts_with("<!doctype html>")
    );
    let text = plan("--disable-pass fuse --disable-pass hoist --dump-to dump/here");
    assert!(text.contains("fusion is switched off"));
    assert_eq!(fs::read_to_string(folder.path().join("dump/here/plan.txt")).unwrap(), text);
    assert!(folder.path().join("dump/here/pass-0-graph.txt").exists());
}

#[test]
fn doubtful_data_gets_warnings() {
    let folder = scan_folder();
    let mut counts = read(folder.path().join("counts.tif"));
    (counts[[3, 4, 5]], counts[[6, 7, 8]]) = (0.0, 0.0);
    save(folder.path().join("counts.tif"), &counts);
    let finished =
        sinograph(folder.path(), "reconstruct . -o a.npy --algorithm sart --shape 8,8,8")
            .succeeds();
    assert!(
        finished.err.contains("warning: 2 pixels hold no measurement")
            && finished.err.contains("warning: truncation"),
        "{}",
        finished.err
    );
}

#[test]
fn backproject_is_the_adjoint_of_project() {
    let (folder, x, y) = (tempdir().unwrap(), noise([24, 28, 28], 1), noise([48, 36, 40], 2));
    let path = folder.path();
    fs::write(path.join("scan.toml"), GEOMETRY).unwrap();
    save(path.join("x.tif"), &x);
    save(path.join("y.npy"), &y);
    sinograph(path, "project x.tif --scan scan.toml -o ax.npy").succeeds();
    sinograph(path, "backproject y.npy --scan scan.toml -o aty.npy").succeeds();
    let (left, right) = (dot(&read(path.join("ax.npy")), &y), dot(&x, &read(path.join("aty.npy"))));
    assert!((left / right - 1.0).abs() < 1e-4, "{left} and {right}");
    sinograph(path, "project y.npy --scan scan.toml -o b.npy")
        .fails(1, &["y.npy", "[48, 36, 40]", "[24, 28, 28]"]);
}

#[test]
fn info_works_with_and_without_the_images() {
    let folder = scan_folder();
    crate::snapshot("info", sinograph(folder.path(), "info .").succeeds().out);
    let facts = |expected: Value| {
        let found = parse(&sinograph(folder.path(), "info scan.toml --json").succeeds().out);
        expected
            .as_object()
            .unwrap()
            .iter()
            .for_each(|(key, value)| assert_eq!(&found[key], value, "{key}"));
        assert_eq!(found["angles_deg"][47], 352.5);
    };
    facts(
        json!({"beam": "cone", "views": 48, "rows": 36, "columns": 40, "flats": 2, "darks": 1, "source_to_axis_mm": 80.0, "source_to_detector_mm": 160.0}),
    );
    ["counts.tif", "dark.npy"]
        .iter()
        .for_each(|name| fs::remove_file(folder.path().join(name)).unwrap());
    facts(json!({"views": 48, "rows": 36, "darks": 0}));
    sinograph(folder.path(), "reconstruct . -o a.npy").fails(1, &["no file matches", "counts.tif"]);
}

#[test]
fn a_gpu_plan_needs_no_gpu_and_no_pixels() {
    let folder = scan_folder();
    save(folder.path().join("counts.tif"), &(f32::NAN * noise([48, 36, 40], 1)));
    let mut plan =
        command(folder.path(), "plan . --algorithm sart --device cuda --memory-budget 8GiB");
    assert!(finish(plan.env("CUDA_VISIBLE_DEVICES", "")).succeeds().out.starts_with("cuda plan"));
    fs::write(folder.path().join("scan.toml"), GEOMETRY).unwrap();
    assert!(finish(&mut plan).succeeds().out.contains("forward[i1]"));
}

#[test]
fn auto_says_why_it_took_the_cpu() {
    let finished = finish(
        command(scan_folder().path(), "plan . --device auto").env("CUDA_VISIBLE_DEVICES", ""),
    )
    .succeeds();
    assert!(
        finished.err.starts_with("device: cpu") && finished.err.contains(", because "),
        "{}",
        finished.err
    );
}

#[test]
fn the_demo_reconstructs_its_phantom() {
    let folder = tempdir().unwrap();
    let out = sinograph(folder.path(), "demo").succeeds().out;
    let percent: f64 =
        out.split_once("error ").unwrap().1.split_once('%').unwrap().0.parse().unwrap();
    assert!(
        percent < 10.0 && out.contains("kernels") && folder.path().join("demo.png").exists(),
        "{out}"
    );
}

#[test]
fn devices_lists_the_cpu_and_the_libraries() {
    let out = sinograph(tempdir().unwrap().path(), "devices").succeeds().out;
    assert!(
        out.starts_with("cpu")
            && out.contains(" free of ")
            && out.contains("CUDA driver: ")
            && out.contains("NVRTC: "),
        "{out}"
    );
}

#[test]
fn bench_prints_a_line_for_each_job() {
    let out =
        sinograph(tempdir().unwrap().path(), "bench cone-16 --only bp,sart,adjoint").succeeds().out;
    let rows: Vec<Value> = out.lines().map(parse).collect();
    assert_eq!(
        rows.iter().map(|row| row["job"].as_str().unwrap()).collect::<Vec<_>>(),
        ["bp device", "bp device matched", "sart iteration", "adjoint gap"]
    );
    assert!(rows.iter().all(|row| row["peer"] == "sinograph" && row["workload"] == "cone-16"));
    assert!(
        rows[0]["ms"].is_f64()
            && rows[0]["gups"].is_u64()
            && rows[3]["value"].as_f64().unwrap() < 1e-4
    );
}

#[test]
fn the_scan_may_follow_an_option_whose_value_is_optional() {
    let folder = scan_folder();
    let plan =
        |arguments: &str| sinograph(folder.path(), &format!("plan {arguments}")).succeeds().out;
    assert_eq!(plan("--rings scan.toml"), plan("scan.toml --rings"));
    assert_eq!(plan("--mend --rings 3 ."), plan(". --rings=3 --mend"));
    let solver = "-o a.npy --overwrite --algorithm sirt --checkpoint state --iterations";
    sinograph(folder.path(), &format!("reconstruct --u16 . {solver} 1")).succeeds();
    for resume in ["--resume scan.toml", "--resume state scan.toml"] {
        sinograph(folder.path(), &format!("reconstruct {resume} {solver} 2")).succeeds();
    }
}

#[test]
fn a_pixel_of_unknown_size_is_not_passed_off_as_a_millimeter() {
    let folder = crate::support::half_turn_folder(&noise([6, 2, 8], 1));
    let text = sinograph(folder.path(), "info .").succeeds().out;
    assert!(text.contains("unknown") && !text.contains("voxel_mm"), "{text}");
    let facts = crate::beamlines::info(folder.path(), ".");
    assert_eq!([&facts["length_unit"], &facts["pixel_mm"]], [&json!("pixel"), &json!([1.0, 1.0])]);
    for (option, unit) in [("", "pixel"), (" --pixel-mm 1", "mm")] {
        let has = |name: &str, text: &str| {
            sinograph(folder.path(), &format!("reconstruct . -o {name} --overwrite{option}"))
                .succeeds();
            String::from_utf8_lossy(&fs::read(folder.path().join(name)).unwrap()).contains(text)
        };
        assert!(has("a.tif", &format!("unit={unit}\n")));
        assert_eq!(has("a.h5", "element_size_um"), unit == "mm");
        let notes = parse(&fs::read_to_string(folder.path().join("a.tif.meta.json")).unwrap());
        assert_eq!(notes["geometry"]["length_unit"], unit);
        assert_eq!(notes["data"]["voxel_mm"], json!([1.0, 1.0, 1.0]));
    }
}
