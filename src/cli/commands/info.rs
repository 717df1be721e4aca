//! `sinograph info`

use std::path::PathBuf;

use crate::{Job, Purpose};
use clap::Args;
use serde_json::Value;

use super::INPUT;
use crate::cli::console::{Outcome, print, warn};
use crate::cli::options::{Choice, Options};

#[derive(Args)]
pub struct Arguments {
    #[arg(help = INPUT)]
    input: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: Options<Self>,
}

impl Choice for Arguments {
    const PURPOSE: Purpose = Purpose::Info;
}

pub fn run(Arguments { input, json, options }: Arguments) -> Outcome {
    let text = Job::open(input, &options.recipe()?)?.info()?;
    let mut facts: Value = serde_json::from_str(&text).expect("the library writes JSON");
    facts["warnings"]
        .take()
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
        .for_each(warn);
    if json {
        return print(text);
    }
    let is_in_pixels = facts["length_unit"].take() == "pixel";
    if is_in_pixels {
        facts["pixel_mm"] = "unknown, so the volume is measured in pixels".into();
    }
    let label = |key: &str| match key {
        "voxel_mm" | "volume_center_mm" if is_in_pixels => key.replace("_mm", "_pixels"),
        _ => key.into(),
    };
    let mut known = facts.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    known.try_for_each(|(key, value)| print(format!("{:<23}{}", label(key), brief(value))))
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
