//! The syntax of `scan.toml`.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::geometry::Surface;
use crate::io::InFile;
use crate::io::text::{parse_toml, read_text};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Document {
    pub projections: Option<String>,
    pub flats: Option<String>,
    pub flats_after: Option<String>,
    pub darks: Option<String>,
    pub image_key: Option<String>,
    pub white_level: Option<f32>,
    pub values: Option<Stated>,
    pub geometry: Geometry,
    #[serde(default)]
    pub volume: Volume,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(super) enum Stated {
    Counts,
    LineIntegrals,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Geometry {
    pub beam: Beam,
    pub source_to_axis_mm: Option<f64>,
    pub source_to_detector_mm: Option<f64>,
    pub pixel_mm: Option<Sizes>,
    pub detector: Option<Vec<usize>>,
    pub detector_shape: Option<DetectorShape>,
    pub center_column: Option<f64>,
    pub center_row: Option<f64>,
    pub roll_deg: Option<f64>,
    pub tilt_deg: Option<f64>,
    pub rise_per_turn_mm: Option<f64>,
    pub rise_from_deg: Option<f64>,
    pub angles_deg: Option<Angles>,
    pub angles_rad: Option<Angles>,
    pub vectors: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(super) enum Beam {
    Cone,
    Parallel,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct DetectorShape(pub Surface);

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Volume {
    pub shape: Option<Vec<usize>>,
    pub voxel_mm: Option<Sizes>,
    pub center_mm: Option<Vec<f64>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a length in mm, or a list with one for each axis")]
pub(super) enum Sizes {
    Same(f64),
    Each(Vec<f64>),
}

#[derive(Clone, Deserialize)]
#[serde(
    untagged,
    expecting = "expected { start = 0, step = 1 } with an optional count, a list of angles, or a \
                 text file's name"
)]
pub(super) enum Angles {
    List(Vec<f64>),
    File(String),
    Range { start: f64, step: f64, count: Option<usize> },
}

/// One of two words, in either case.
fn either<T>(text: &str, choices: [(&str, T); 2]) -> Result<T, String> {
    let expected = format!("expected `{}` or `{}`", choices[0].0, choices[1].0);
    let plain = text.trim().to_lowercase().replace([' ', '_'], "-");
    choices.into_iter().find(|(word, _)| *word == plain).map(|(_, choice)| choice).ok_or(expected)
}

impl TryFrom<String> for Stated {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        either(&text, [("counts", Stated::Counts), ("line-integrals", Stated::LineIntegrals)])
    }
}

impl TryFrom<String> for Beam {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        either(&text, [("cone", Beam::Cone), ("parallel", Beam::Parallel)])
    }
}

impl TryFrom<String> for DetectorShape {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        either(&text, [Surface::Flat, Surface::Curved].map(|own| (own.name(), Self(own))))
    }
}

impl Sizes {
    pub fn per_axis<const N: usize>(self, key: &str) -> Result<[f64; N]> {
        match self {
            Sizes::Same(mm) => Ok([mm; N]),
            Sizes::Each(list) => exactly(key, list),
        }
    }
}

/// serde would drop the rest of a list that is too long for an array.
pub(super) fn exactly<T, const N: usize>(key: &str, list: Vec<T>) -> Result<[T; N]> {
    list.try_into().map_err(|list: Vec<T>| {
        Error::Invalid(format!("`{key}` needs {N} numbers, not {}", list.len()))
    })
}

/// Each table's keys. serde knows them too, but cannot suggest one.
const KEYS: [(&str, &[&str]); 5] = [
    (
        "",
        &[
            "projections",
            "flats",
            "flats_after",
            "darks",
            "image_key",
            "white_level",
            "values",
            "geometry",
            "volume",
        ],
    ),
    (
        "geometry",
        &[
            "beam",
            "source_to_axis_mm",
            "source_to_detector_mm",
            "pixel_mm",
            "detector",
            "detector_shape",
            "center_column",
            "center_row",
            "roll_deg",
            "tilt_deg",
            "rise_per_turn_mm",
            "rise_from_deg",
            "angles_deg",
            "angles_rad",
            "vectors",
        ],
    ),
    ("volume", &["shape", "voxel_mm", "center_mm"]),
    ("angles_deg", &["start", "step", "count"]),
    ("angles_rad", &["start", "step", "count"]),
];

pub(super) fn read(path: &Path) -> Result<Document> {
    let text = read_text(path, encoding_rs::UTF_8)?;
    let text = String::from_iter(text.split_inclusive('\n').map(with_slashes));
    check_keys("", &parse_toml(path, &text)?).in_file(path)?;
    toml::from_str(&text).in_file(path)
}

/// A `[geometry]` that is not from a file.
pub(super) fn geometry(keys: impl Serialize) -> Result<Geometry, String> {
    let table = toml::Table::try_from(keys).map_err(|error| error.to_string())?;
    check_keys("geometry", &table)?;
    table.try_into().map_err(|error: toml::de::Error| error.to_string().trim().replace('\n', " "))
}

/// A backslash in a scan.toml comes from a Windows path, though TOML would take the one in
/// `"raw\flat.tif"` for an escape. Slashes work on every system.
fn with_slashes(line: &str) -> String {
    let is_code =
        |digits: Option<&str>| digits.is_some_and(|own| u32::from_str_radix(own, 16).is_ok());
    let (line, has_escapes) = match line.contains('"') {
        true => (line.replace(r"\\", "/"), true),
        false => (line.into(), false),
    };
    let mut pieces = line.split('\\');
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |text, piece| {
        // Programs write a letter beyond ASCII, or a quote within the text, with an escape.
        let is_escape = match piece.as_bytes().first() {
            Some(b'u') => is_code(piece.get(1..5)),
            Some(b'U') => is_code(piece.get(1..9)),
            Some(b'"') => line[text.len() + 2..].contains('"'),
            _ => false,
        };
        text + if has_escapes && is_escape { "\\" } else { "/" } + piece
    })
}

fn check_keys(name: &str, table: &toml::Table) -> Result<(), String> {
    let Some((_, known)) = KEYS.iter().find(|(table, _)| *table == name) else { return Ok(()) };
    for (key, value) in table {
        if !known.contains(&key.as_str()) {
            let likeness =
                |other: &&&str| (strsim::jaro_winkler(&key.to_lowercase(), other) * 1e6) as u32;
            return Err(match KEYS[..3].iter().find(|(_, keys)| keys.contains(&key.as_str())) {
                Some(("", _)) => {
                    format!("the key `{key}` belongs at the top, before any [section]")
                }
                Some((section, _)) => format!("the key `{key}` belongs under [{section}]"),
                None => format!(
                    "unknown key `{key}`; did you mean `{}`?",
                    known.iter().max_by_key(likeness).expect("tables have keys")
                ),
            });
        }
        value.as_table().map_or(Ok(()), |inner| check_keys(key, inner))?;
    }
    Ok(())
}
