//! Measured scans, from `../shared/scans` beside the checkout.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use sinograph::algorithms::{AsdPocs, FistaTv, PdhgTv, Problem, Pwls, Sart, SartTv, SpdhgTv};
use sinograph::io::{Images, ScanFile};
use sinograph::ndarray::{Array3, Axis, s};
use sinograph::{Detector, Graph, Job, Recipe, Scan};

use crate::support::geometries::turn;
use crate::support::{assert_close, command, device, dot, finish, read, run, sinograph};

fn scans() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/scans")
}

pub fn is_available() -> bool {
    scans().is_dir()
}

/// Runs a command in a scan's folder, and reads its output.
fn result_of(scan: &str, arguments: &str) -> Array3<f32> {
    let folder = tempfile::tempdir().unwrap();
    let output = folder.path().join("result.npy");
    let mut call = command(&scans().join(scan), arguments);
    finish(call.arg("-o").arg(&output)).succeeds();
    read(output)
}

pub fn the_walnut_matches_its_reference_slice() {
    let volume = result_of("walnut", "reconstruct scan.toml");
    let found = (&volume.slice(s![127..128, .., ..]) + &volume.slice(s![128..129, .., ..])) / 2.0;
    assert_matches(&found, "walnut");
}

pub fn the_tooth_matches_its_reference_slice() {
    for projector in ["direct", "fourier"] {
        let part = "--center 296 --shape 2,440,440 --slices 0:1";
        let mut found =
            result_of("tooth", &format!("reconstruct tooth.h5 {part} --projector {projector}"));
        // The reference is zero outside its circle.
        found.zip_mut_with(&read(scans().join("tooth/reference-slice.npy")), |own, &other| {
            *own *= f32::from(other != 0.0)
        });
        assert_matches(&found, "tooth");
    }
}

/// On voxels ten pixels wide, for a small matrix.
pub fn the_direct_methods_match_the_tooths_reference_slice() {
    let reference = read(scans().join("tooth/reference-slice.npy"));
    let reference = Array3::from_shape_fn([1, 44, 44], |(_, y, x)| {
        reference.slice(s![0, 10 * y..10 * y + 10, 10 * x..10 * x + 10]).mean().unwrap()
    });
    let part = "--center 296 --shape 2,44,44 --voxel-mm 1,10,10 --slices 0:1";
    for algorithm in ["tikhonov", "tsvd"] {
        let found =
            result_of("tooth", &format!("reconstruct tooth.h5 {part} --algorithm {algorithm}"));
        // The projector interpolates between voxels, and this is the mean of that over each.
        let blurred = [1, 2].into_iter().fold(found, |mut image, axis| {
            let sums = image.axis_windows(Axis(axis), 3).into_iter().map(|three| {
                (three.sum_axis(Axis(axis)) + 5.0 * &three.index_axis(Axis(axis), 1)) / 8.0
            });
            for (index, line) in Vec::from_iter(sums).iter().enumerate() {
                image.index_axis_mut(Axis(axis), index + 1).assign(line);
            }
            image
        });
        assert_close(&blurred, &reference, 0.05, algorithm);
    }
}

fn assert_matches(found: &Array3<f32>, scan: &str) {
    let reference = read(scans().join(scan).join("reference-slice.npy"));
    let [a, b] = [found, &reference].map(|slice| slice - slice.mean().unwrap());
    let (correlation, gain) = (
        dot(&a, &b) / (dot(&a, &a) * dot(&b, &b)).sqrt(),
        dot(found, &reference) / dot(&reference, &reference),
    );
    assert!(
        correlation > 0.995 && (gain - 1.0).abs() < 0.02,
        "correlation {correlation}, gain {gain}"
    );
}

pub fn sart_predicts_the_walnuts_views() {
    let grid = "--shape 144,128,128 --voxel-mm 0.32";
    let folder = tempfile::tempdir().unwrap();
    let mut call = command(
        folder.path(),
        &format!(
            "reconstruct -o volume.npy --algorithm sart --iterations 2 --relaxation 0.5 {grid}"
        ),
    );
    finish(call.arg(scans().join("walnut"))).succeeds();
    let mut call = command(folder.path(), &format!("project volume.npy -o views.npy {grid}"));
    finish(call.arg("--scan").arg(scans().join("walnut"))).succeeds();
    let measured = read(scans().join("walnut/projections")).mapv(|counts| -(counts / 4000.0).ln());
    assert_close(&read(folder.path().join("views.npy")), &measured, 0.06, "the walnut's views");
}

/// In the central slice, by how well they predict the other views.
pub fn the_tv_solvers_beat_sirt_on_a_quarter_of_the_walnuts_views() {
    let counts = read(scans().join("walnut/projections"));
    let measured = counts
        .slice(s![.., 127..129, ..])
        .mean_axis(Axis(1))
        .unwrap()
        .insert_axis(Axis(1))
        .mapv(|counts| -(counts / 4000.0).ln());
    let fan =
        |views| Scan::cone(Detector::new(1, 256, [0.4; 2]), 210.66, 553.74, turn(views)).unwrap();
    let g = Graph::new();
    let [few, all] =
        [30, 120].map(|views| g.projector(&fan(views), &fan(1).default_grid().unwrap()));
    let problem = Problem::new(&few, g.table(measured.slice(s![..;4, .., ..])));
    let unseen =
        g.table(Array3::from_shape_fn([120, 1, 1], |(view, ..)| f32::from(view % 4 != 0)).view());
    for (name, volume) in [
        ("sirt", Sart::sirt(100).solve(&problem)),
        ("asd-pocs", AsdPocs::new(Sart::new(20)).solve(&problem)),
        ("aw-asd-pocs", AsdPocs::new(Sart::new(20)).adaptive(None).solve(&problem)),
        ("sart-tv", SartTv::new(Sart::new(20)).solve(&problem)),
        ("fista-tv", FistaTv::new(100).solve(&problem)),
        ("pdhg-tv", PdhgTv::new(200).solve(&problem)),
        ("spdhg-tv", SpdhgTv::new(50).solve(&problem)),
        ("pwls", Pwls::new(50).solve(&problem)),
    ] {
        g.output(name, (unseen * (all.forward(volume.unwrap()) - g.table(measured.view()))).norm());
    }
    let mut errors = run(&g, &[]);
    let sirt = errors.remove("sirt").unwrap()[[0; 3]];
    assert!(errors.values().all(|error| error[[0; 3]] < 0.85 * sirt), "{errors:?} against {sirt}");
}

/// A wrong center smears the wire into arcs, with negative values beside them.
pub fn the_steel_wire_is_sharpest_at_its_center() {
    let undershoot = |options: &str| {
        let negative = result_of("steel-wire", &format!("reconstruct scan.toml{options}"))
            .slice(s![60..80, 40..120, 40..120])
            .mapv(|value| value.min(0.0));
        dot(&negative, &negative)
    };
    let centered = undershoot("");
    for other in [" --center 83.8", " --center 87.8", " --center 79.5"] {
        assert!(
            undershoot(other) > 1.2 * centered,
            "{other}: {} against {centered}",
            undershoot(other)
        );
    }
}

pub fn angles_that_count_flats_and_darks_are_refused() {
    let (folder, wire) = (tempfile::tempdir().unwrap(), scans().join("steel-wire"));
    let (images, angles) = (wire.join("tiffs"), wire.join("angles-with-flats-and-darks.txt"));
    let text = format!(
        "projections = {images:?}\n[geometry]\nbeam = \"parallel\"\nangles_deg = {angles:?}"
    );
    std::fs::write(folder.path().join("scan.toml"), text).unwrap();
    sinograph(folder.path(), "info .").fails(1, &["111 angles", "91 projections"]);
}

/// Rings are what is left of the mean at each radius, once its neighbours' is taken off.
pub fn the_tooths_rings_fade() {
    let [plain, clean] = ["", " --rings"].map(|rings| {
        result_of("tooth", &format!("reconstruct . --center 296 --shape 2,440,440{rings}"))
    });
    let rings = |volume: &Array3<f32>| {
        let mut sums = [[0.0; 2]; 400];
        for ((y, x), &value) in volume.index_axis(Axis(0), 0).indexed_iter() {
            let [sum, count] = &mut sums[(y as f32 - 219.5).hypot(x as f32 - 219.5) as usize];
            (*sum, *count) = (*sum + value, *count + 1.0);
        }
        let means = sums.map(|[sum, count]| sum / count);
        means[5..215]
            .windows(3)
            .map(|three| (three[1] - (three[0] + three[2]) / 2.0).powi(2))
            .sum::<f32>()
            .sqrt()
    };
    assert!(rings(&clean) < 0.5 * rings(&plain), "{} against {}", rings(&clean), rings(&plain));
    assert_close(&clean, &plain, 0.1, "the tooth itself");
}

pub fn a_job_from_rust_gives_the_command_lines_bits() {
    let recipe = Recipe::new().with("center", "auto").unwrap().with("rings", true).unwrap();
    let recipe = recipe.with("device", device().to_string()).unwrap();
    for (scan, slices) in [("tooth", "0:2"), ("walnut", "120:136")] {
        let job = Job::open(scans().join(scan), &recipe.clone().with("slices", slices).unwrap());
        let (volume, summary) = job.unwrap().volume().unwrap();
        let line = format!("reconstruct . --center auto --rings --slices {slices}");
        assert!(volume == result_of(scan, &line), "{scan}");
        assert!(summary.warnings.is_empty(), "{:?}", summary.warnings);
    }
}

pub fn centers_are_found_within_three_quarters_of_a_pixel() {
    for (scan, center) in [("tooth", 296.0), ("steel-wire", 85.8), ("walnut", 127.5)] {
        for options in ["", " --columns 9: --bin 2"] {
            let folder = tempfile::tempdir().unwrap();
            let arguments =
                format!("reconstruct -o a.h5 --center auto --slices 0:1 --report a.json{options}");
            finish(command(folder.path(), &arguments).arg(scans().join(scan))).succeeds();
            let report: Value =
                serde_json::from_slice(&std::fs::read(folder.path().join("a.json")).unwrap())
                    .unwrap();
            let found = report["center_column"].as_f64().unwrap();
            assert!((found - center).abs() <= 0.75, "{scan}{options}: {found}");
        }
    }
}

fn info(path: &Path) -> Value {
    serde_json::from_str(&finish(command(&scans(), "info --json").arg(path)).succeeds().out)
        .unwrap()
}

pub fn the_nexus_file_is_understood_and_needs_its_frames() {
    let facts = info(Path::new("nexus"));
    let counts = ["views", "flats", "darks", "rows", "columns"].map(|key| facts[key].clone());
    assert_eq!(json!(counts), json!([3001, 100, 100, 22, 26]));
    assert_eq!(
        [0, 3000].map(|view| facts["angles_deg"][view].as_f64().unwrap().round()),
        [90.0, 270.0]
    );
    assert_eq!(result_of("nexus", "reconstruct .").dim(), (22, 26, 26));

    let folder = tempfile::tempdir().unwrap();
    std::fs::copy(scans().join("nexus/k11-18014.nxs"), folder.path().join("a.nxs")).unwrap();
    sinograph(folder.path(), "reconstruct a.nxs -o a.tif")
        .fails(1, &["k11-18014-imaging.h5, which is missing"]);
}

pub fn the_vendors_headers_give_their_distances() {
    for (name, distances, views) in [
        ("nikon/Lego_alignment test_1.xtekct", [33.976, 679.514], 1570),
        ("bruker/skyscan1173.log", [197.738, 364.0], 1200),
        ("bruker/skyscan1272.log", [200.709, 270.988], 471),
        ("ge/sample_410.pca", [57.6625, 807.135], 900),
    ] {
        let facts = info(&Path::new("headers").join(name));
        for (key, mm) in ["source_to_axis_mm", "source_to_detector_mm"].into_iter().zip(distances) {
            assert!((facts[key].as_f64().unwrap() - mm).abs() < 1e-3, "{name}: {key}");
        }
        assert_eq!(facts["views"], views, "{name}");
    }
}

pub fn the_zeiss_file_gives_its_views_and_pixel() {
    let facts = info(Path::new("zeiss"));
    let keys = ["beam", "views", "rows", "columns"].map(|key| facts[key].clone());
    assert_eq!(json!(keys), json!(["parallel", 7, 256, 256]));
    // Its stage turns the other way from ours.
    for (found, expected) in [
        (&facts["angles_deg"][0], 45.018),
        (&facts["angles_deg"][6], -44.986),
        (&facts["pixel_mm"][0], 0.155_79e-3),
    ] {
        assert!((found.as_f64().unwrap() / expected - 1.0).abs() < 1e-4, "{found}");
    }
}

pub fn clean_scans_raise_no_alarm() {
    for (scan, options) in [
        ("walnut", "--center auto --slices 126:130"),
        ("tooth", "--center auto"),
        // Its first row has a dead pixel.
        ("steel-wire", "--center auto --rows 1:"),
        // These rows are nearly empty.
        ("steel-wire", "--slices 14:15"),
        ("steel-wire", "--rows 25:26"),
        ("limited-angle", "--algorithm sirt --iterations 2"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let mut call = command(folder.path(), &format!("reconstruct -o a.npy {options}"));
        let said = finish(call.arg(scans().join(scan))).succeeds().err;
        assert!(!said.contains("warning"), "{scan}: {said}");
    }
}

pub fn a_dead_column_does_not_attract_the_walnuts_center() {
    let scan = ScanFile::open(scans().join("walnut")).unwrap().scan().clone();
    let recipe = Recipe::new().with("center", "auto").unwrap().with("slices", "127:128").unwrap();
    for column in [120, 30] {
        let mut counts = read(scans().join("walnut/projections"));
        counts.slice_mut(s![.., .., column]).fill(0.0);
        let images = Images::from_source("counts", counts).unwrap();
        let file = ScanFile::new("walnut", scan.clone(), images).unwrap().with_white_level(4000.0);
        let summary = Job::new(file.unwrap(), &recipe).unwrap().volume().unwrap().1;
        assert!((summary.center_column.unwrap() - 127.5).abs() < 0.25, "{column}");
    }
}

/// In the slices of the wire. Others have real rings to lose.
pub fn gentle_cleaning_spares_the_steel_wire() {
    let [plain, rings, mended] = ["", " --rings", " --mend"]
        .map(|option| result_of("steel-wire", &format!("reconstruct . --slices 60:120{option}")));
    let most = |volume: Array3<f32>| volume.fold(0.0, |most, value| value.abs().max(most));
    let changes = [rings, mended].map(|clean| most(clean - &plain));
    assert!(changes[0] < 0.05 * most(plain) && changes[1] < 0.01, "{changes:?}");
}
