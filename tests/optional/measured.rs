//! Measured scans, from `../shared/scans` beside the checkout.

use std::path::{Path, PathBuf};

use sinograph::algorithms::{AsdPocs, FistaTv, PdhgTv, Problem, Sart, SartTv};
use sinograph::ndarray::{Array3, Axis, s};
use sinograph::{Detector, Graph, Scan};

use crate::support::geometries::turn;
use crate::support::{assert_close, dot, read, run, sinograph};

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
    let mut command = crate::support::command(&scans().join(scan), arguments);
    crate::support::finish(command.arg("-o").arg(&output)).succeeds();
    read(output)
}

pub fn the_walnut_matches_its_reference_slice() {
    let volume = result_of("walnut", "reconstruct scan.toml");
    let found = (&volume.slice(s![127..128, .., ..]) + &volume.slice(s![128..129, .., ..])) / 2.0;
    let reference = read(scans().join("walnut/reference-slice.npy"));
    let [a, b] = [&found, &reference].map(|slice| slice - slice.mean().unwrap());
    let (correlation, gain) = (
        dot(&a, &b) / (dot(&a, &a) * dot(&b, &b)).sqrt(),
        dot(&found, &reference) / dot(&reference, &reference),
    );
    assert!(
        correlation > 0.995 && (gain - 1.0).abs() < 0.02,
        "correlation {correlation}, gain {gain}"
    );
}

pub fn sart_predicts_the_walnuts_views() {
    let grid = "--shape 144,128,128 --voxel-mm 0.32";
    let folder = tempfile::tempdir().unwrap();
    let mut command = crate::support::command(
        folder.path(),
        &format!(
            "reconstruct -o volume.npy --algorithm sart --iterations 2 --relaxation 0.5 {grid}"
        ),
    );
    crate::support::finish(command.arg(scans().join("walnut"))).succeeds();
    let mut command =
        crate::support::command(folder.path(), &format!("project volume.npy -o views.npy {grid}"));
    crate::support::finish(command.arg("--scan").arg(scans().join("walnut"))).succeeds();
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
