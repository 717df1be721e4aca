//! `sinograph info`

use std::path::PathBuf;

use clap::Args;
use serde_json::{Value, json};
use sinograph::io::{Images, ScanFile, Values};
use sinograph::{Beam, Orbit, Source};

use crate::console::{Outcome, print, warn};

#[derive(Args)]
pub struct Arguments {
    /// A scan.toml, or the folder that holds it
    input: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments) -> Outcome {
    let file = ScanFile::open(&arguments.input)?;
    let problems =
        [file.projections().and(file.values()).err(), file.flats().err(), file.darks().err()];
    let warnings: Vec<String> = file
        .warnings()
        .iter()
        .cloned()
        .chain(problems.iter().flatten().map(ToString::to_string))
        .collect();
    warn(&warnings);

    let (scan, grid) = (file.scan(), file.grid()?);
    let ([views, rows, columns], orbit) = (scan.shape(), scan.orbit());
    let count = |images: sinograph::Result<Option<&Images>>| {
        images.ok().flatten().map_or(0, |images| images.shape()[0])
    };
    let (values, white_level) = match file.values() {
        Ok(Values::LineIntegrals) => (Some("line-integrals"), None),
        Ok(Values::CountsWithWhiteLevel(level)) => (Some("counts"), Some(level)),
        other => (other.ok().map(|_| "counts"), None),
    };
    let degrees =
        |orbit: &Orbit| Vec::from_iter(orbit.angles.iter().map(|angle| angle.to_degrees()));
    let mut facts = json!({
        "beam": if scan.beam() == Beam::Cone { "cone" } else { "parallel" },
        "views": views,
        "rows": rows,
        "columns": columns,
        "flats": count(file.flats()),
        "darks": count(file.darks()),
        "values": values,
        "white_level": white_level,
        "source_to_axis_mm": orbit.and_then(|orbit| orbit.source_to_axis_mm),
        "source_to_detector_mm": orbit.and_then(|orbit| orbit.source_to_detector_mm),
        "pixel_mm": orbit.map(|orbit| orbit.detector.pixel_mm),
        "center_row": orbit.map(|orbit| orbit.detector.center_row),
        "center_column": orbit.map(|orbit| orbit.detector.center_column),
        "angles_deg": orbit.map(degrees),
        "volume_shape": grid.shape(),
        "voxel_mm": grid.voxel_mm(),
        "volume_center_mm": grid.center_mm(),
    });
    if arguments.json {
        facts["warnings"] = warnings.into();
        return print(format!("{facts:#}"));
    }
    let mut known = facts.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    known.try_for_each(|(key, value)| print(format!("{key:<23}{}", brief(value))))
}

fn brief(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(list) => match &list[..] {
            [first, second, _, .., last] => {
                format!("{}, {}, ... {}", brief(first), brief(second), brief(last))
            }
            _ => list.iter().map(brief).collect::<Vec<_>>().join(", "),
        },
        _ => value.as_f64().map_or_else(|| value.to_string(), |number| (number as f32).to_string()),
    }
}
