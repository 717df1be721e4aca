//! The options that say how to read a scan, or override what its file says.

use std::path::Path;

use super::{center, volume};
use crate::error::{Error, Result};
use crate::io::{Datasets, ScanFile};
use crate::settings::{Declared, Given, Setting, declare, values};

/// The field of [`Datasets`] that a role stands for.
type Field = fn(&mut Datasets) -> &mut Option<String>;

const DATASET: Setting<(Field, String)> = Setting::new(
    "dataset",
    "ROLE=/PATH",
    "Where an HDF5 file has its projections, flats, darks, angles or image-key",
    dataset,
)
.list()
.separator('\n');
const WHITE_LEVEL: Setting<f64> = Setting::new(
    "white_level",
    "COUNTS",
    "The open beam's counts, in place of the scan's flats or white level",
    values::positive,
);
pub(super) const IS_AXIS_HORIZONTAL: Setting<bool> = Setting::choice(
    "axis",
    "How the axis runs in the images; a horizontal one has them transposed",
    &[false, true],
    |&is_horizontal| if is_horizontal { "horizontal" } else { "vertical" },
);

const PIXEL_MM: Setting<[f64; 2]> = Setting::new(
    "pixel_mm",
    "MM",
    "A detector pixel's size: one length, or HEIGHT,WIDTH",
    values::lengths,
);

pub(super) fn reading_options() -> Vec<Declared> {
    declare![DATASET, WHITE_LEVEL, IS_AXIS_HORIZONTAL]
}

pub(super) fn geometry_options() -> Vec<Declared> {
    [center::options(), declare![PIXEL_MM], volume::options()].concat()
}

fn dataset(text: &str) -> Result<(Field, String), &'static str> {
    let (role, name) = text.split_once('=').unwrap_or_default();
    let field: Field = match role {
        "projections" => |datasets| &mut datasets.projections,
        "flats" => |datasets| &mut datasets.flats,
        "darks" => |datasets| &mut datasets.darks,
        "angles" => |datasets| &mut datasets.angles,
        "image-key" | "image_key" => |datasets| &mut datasets.image_key,
        _ => {
            return Err(
                "write projections, flats, darks, angles or image-key, then = and the dataset's path",
            );
        }
    };
    Ok((field, name.into()))
}

pub(super) fn open(path: &Path, given: &Given) -> Result<ScanFile> {
    let mut datasets = Datasets::default();
    for (field, name) in given.all(&DATASET) {
        *field(&mut datasets) = Some(name);
    }
    as_given(ScanFile::open_with(path, &datasets)?, given)
}

/// Like [`open`], for a scan that is open already.
pub(super) fn adopt(file: ScanFile, given: &Given) -> Result<ScanFile> {
    match given.has(&DATASET) {
        true => Err(Error::Usage(
            "a scan that is open already does not use the option `dataset`; drop it".into(),
        )),
        false => as_given(file, given),
    }
}

fn as_given(mut file: ScanFile, given: &Given) -> Result<ScanFile> {
    if given.optional(&IS_AXIS_HORIZONTAL) == Some(true) {
        file = file.with_horizontal_axis()?;
    }
    given
        .optional(&WHITE_LEVEL)
        .into_iter()
        .try_fold(file, |file, level| file.with_white_level(level as f32))
}

/// Applies all the overrides but an automatic center, which takes the images.
pub(super) fn overridden(file: ScanFile, given: &Given) -> Result<ScanFile> {
    let file = center::overridden(file, given)?;
    let file = given.optional(&PIXEL_MM).into_iter().try_fold(file, ScanFile::with_pixel_mm)?;
    Ok(volume::overridden(file, given))
}
