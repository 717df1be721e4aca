//! A scan and a grid as JSON, for `info` and for the notes beside an output.

use serde_json::{Value, json};
use sinograph::io::ScanFile;
use sinograph::{Beam, Grid, Orbit, Scan};

pub fn geometry(scan: &Scan, grid: &Grid) -> Value {
    let ([views, rows, columns], orbit) = (scan.shape(), scan.orbit());
    // Adding zero drops the sign of a zero.
    let degrees =
        |orbit: &Orbit| Vec::from_iter(orbit.angles.iter().map(|angle| angle.to_degrees() + 0.0));
    json!({
        "beam": if scan.beam() == Beam::Cone { "cone" } else { "parallel" },
        "views": views,
        "rows": rows,
        "columns": columns,
        "source_to_axis_mm": orbit.and_then(|orbit| orbit.source_to_axis_mm),
        "source_to_detector_mm": orbit.and_then(|orbit| orbit.source_to_detector_mm),
        "pixel_mm": orbit.map(|orbit| orbit.detector.pixel_mm),
        "center_row": orbit.map(|orbit| orbit.detector.center_row),
        "center_column": orbit.map(|orbit| orbit.detector.center_column),
        "roll_deg": orbit.map(|orbit| orbit.detector.roll.to_degrees()),
        "tilt_deg": orbit.map(|orbit| orbit.tilt.to_degrees()),
        "angles_deg": orbit.map(degrees),
        "volume_shape": grid.shape(),
        "voxel_mm": grid.voxel_mm(),
        "volume_center_mm": grid.center_mm(),
    })
}

/// What made an output. `scan` is what was used of the file's.
pub fn notes(file: &ScanFile, scan: &Scan, grid: &Grid) -> Value {
    let mut geometry = geometry(scan, grid);
    geometry["vectors"] = json!(scan.orbit().is_none().then(|| scan.vectors()));
    let command =
        Vec::from_iter(std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()));
    json!({"scan": file.path().to_string_lossy(), "command": command, "geometry": geometry})
}
