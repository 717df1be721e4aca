//! `sinograph info`

use clap::Args;
use serde_json::{Value, json};
use sinograph::Source;
use sinograph::io::{Images, Values};

use crate::console::{Outcome, print, warn};
use crate::facts::geometry;
use crate::job::InputOptions;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    input: InputOptions,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments) -> Outcome {
    let file = arguments.input.open()?;
    let problems =
        [file.projections().and(file.values()).err(), file.flats().err(), file.darks().err()];
    let warnings: Vec<String> = file
        .warnings()
        .iter()
        .cloned()
        .chain(problems.iter().flatten().map(ToString::to_string))
        .collect();
    warn(&warnings);

    let count = |images: sinograph::Result<Option<&Images>>| {
        images.ok().flatten().map_or(0, |images| images.shape()[0])
    };
    let (values, white_level) = match file.values() {
        Ok(Values::LineIntegrals) => (Some("line-integrals"), None),
        Ok(Values::CountsWithWhiteLevel(level)) => (Some("counts"), Some(level)),
        other => (other.ok().map(|_| "counts"), None),
    };
    let mut facts = geometry(file.scan(), &file.grid()?);
    for (key, value) in [
        ("flats", json!(count(file.flats()))),
        ("darks", json!(count(file.darks()))),
        ("values", json!(values)),
        ("white_level", json!(white_level)),
        ("energy_kev", json!(file.energy_kev())),
        ("distance_mm", json!(file.distance_mm())),
    ] {
        facts[key] = value;
    }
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
