//! JSON about a scan: its description, and the notes beside an output.

use super::Context;
use super::setup::Setup;
use crate::algorithms::direct::NOISE;
use crate::io::{Images, ScanFile, Values};
use crate::{Angle, Beam, Grid, Orbit, Result, Scan, Source};
use serde_json::{Value, json};

fn geometry(file: &ScanFile, scan: &Scan, grid: &Grid) -> Value {
    let ([views, rows, columns], orbit) = (scan.shape(), scan.orbit());
    // Adding zero drops the sign of a zero.
    let degrees =
        |orbit: &Orbit| Vec::from_iter(orbit.angles.iter().map(|angle| angle.to_degrees() + 0.0));
    json!({
        "beam": if scan.beam() == Beam::Cone { "cone" } else { "parallel" },
        "views": views,
        "rows": rows,
        "columns": columns,
        "detector_shape": scan.surface().name(),
        "length_unit": if file.has_pixel_size() { "mm" } else { "pixel" },
        "source_to_axis_mm": orbit.and_then(|orbit| orbit.source_to_axis_mm),
        "source_to_detector_mm": orbit.and_then(|orbit| orbit.source_to_detector_mm),
        "pixel_mm": orbit.map(|orbit| orbit.detector.pixel_mm),
        "center_row": orbit.map(|orbit| orbit.detector.center_row),
        "center_column": orbit.map(|orbit| orbit.detector.center_column),
        "roll_deg": orbit.map(|orbit| orbit.detector.roll.to_degrees()),
        "tilt_deg": orbit.map(|orbit| orbit.tilt.to_degrees()),
        "rise_per_turn_mm": orbit.map(|orbit| orbit.rise_per_turn_mm),
        "rise_from_deg": orbit.and_then(|orbit| orbit.rise_from).map(Angle::to_degrees),
        "angles_deg": orbit.map(degrees),
        "volume_shape": grid.shape(),
        "voxel_mm": grid.voxel_mm(),
        "volume_center_mm": grid.center_mm(),
    })
}

pub(super) fn info(file: &ScanFile) -> Result<Value> {
    let problems =
        [file.projections().and(file.values()).err(), file.flats().err(), file.darks().err()];
    let problems = problems.iter().flatten().map(ToString::to_string);
    let count = |images: Result<Option<&Images>>| {
        images.ok().flatten().map_or(0, |images| images.shape()[0])
    };
    let (values, white_level) = match file.values() {
        Ok(Values::LineIntegrals) => (Some("line-integrals"), None),
        Ok(Values::CountsWithWhiteLevel(level)) => (Some("counts"), Some(level)),
        other => (other.ok().map(|_| "counts"), None),
    };
    let mut facts = geometry(file, file.scan(), &file.grid()?);
    for (key, value) in [
        ("flats", json!(count(file.flats()))),
        ("flat_times", json!(file.flat_times())),
        ("darks", json!(count(file.darks()))),
        ("values", json!(values)),
        ("white_level", json!(white_level)),
        ("energy_kev", json!(file.energy_kev())),
        ("distance_mm", json!(file.distance_mm())),
        ("warnings", file.warnings().iter().cloned().chain(problems).collect()),
    ] {
        facts[key] = value;
    }
    Ok(facts)
}

/// What made an output. `scan` is what was used of the file's.
pub(super) fn of_output(context: &Context<'_>, file: &ScanFile, scan: &Scan, grid: &Grid) -> Value {
    let mut geometry = geometry(file, scan, grid);
    geometry["vectors"] = json!(scan.orbit().is_none().then(|| scan.vectors()));
    let (scan, recipe) = (file.path().to_string_lossy(), context.recipe.kept());
    json!({"scan": scan, "command": context.command, "recipe": recipe, "geometry": geometry})
}

/// Whether an output with these notes has its lengths in pixels.
pub(super) fn are_in_pixels(notes: &Value) -> bool {
    notes["geometry"]["length_unit"] == "pixel"
}

/// Like [`of_output`], for a reconstruction's volume, or for one of its further arrays.
pub(super) fn of_reconstruction(
    context: &Context<'_>,
    setup: &Setup,
    grid: &Grid,
    is_volume: bool,
) -> Result<Value> {
    let mut notes = of_output(context, &setup.file, &setup.scan, grid);
    notes["options"] = setup.describe();
    notes["options"]["algorithm"] = context.recipe.algorithm()?.name().into();
    // It does not shape the volume, and a rerun without an uncertainty would refuse it.
    if let Some(recipe) = notes["recipe"].as_object_mut().filter(|_| is_volume) {
        recipe.shift_remove(NOISE.about.name);
    }
    Ok(notes)
}
