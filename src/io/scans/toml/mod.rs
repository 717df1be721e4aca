//! What a `scan.toml` means: a geometry, a grid and the images.

mod geometry;
mod syntax;

use std::path::Path;

use serde::Serialize;

use super::ScanFile;
use super::frames::Frames;
use crate::Scan;
use crate::error::{Error, Result, require};
use crate::io::{Images, hdf5};
use syntax::{Angles, Document, Stated, exactly};

impl Scan {
    /// The scan that a table with the keys of a `scan.toml`'s `[geometry]` describes, with the
    /// warnings that such a file would get. It needs the key `detector`.
    pub fn from_keys(keys: impl Serialize) -> Result<(Self, Vec<String>)> {
        let (geometry, mut warnings) =
            (syntax::geometry(keys).map_err(Error::Invalid)?, Vec::new());
        let images =
            Err(Error::Invalid("the geometry needs `detector`, its rows and columns".into()));
        Ok((geometry::scan(geometry, Path::new(""), &images, None, &mut warnings)?, warnings))
    }
}

pub(super) fn open(path: &Path) -> Result<ScanFile> {
    let document = syntax::read(path)?;
    check_values(&document)?;
    let Document {
        projections,
        flats,
        flats_after,
        darks,
        image_key,
        white_level,
        values,
        geometry,
        volume,
    } = document;
    let folder = path.parent().unwrap_or(Path::new(""));
    let lists = [&geometry.angles_deg, &geometry.angles_rad].map(|angles| match angles {
        Some(Angles::File(name)) => Some(name),
        _ => None,
    });
    let named = lists.into_iter().flatten().chain(&geometry.vectors).chain(&image_key);
    let named = Vec::from_iter(named.map(|name| folder.join(hdf5::split(name).0)));
    let find = |key: &str, pattern: &str| -> Result<Result<Images>> {
        let absent = || {
            Error::file(
                path,
                format!("no file matches {key} = {pattern:?}; paths are relative to this file"),
            )
        };
        Ok(Images::matching(folder, pattern)?.ok_or_else(absent))
    };
    let mut projections = match projections {
        Some(pattern) => find("projections", &pattern)?
            .map(|images| images.into_views(geometry::views(&geometry, folder))),
        None => {
            Err(Error::file(path, "it names no images; add, for example, projections = \"*.tif\""))
        }
    };

    let [flats, flats_after, darks] =
        [("flats", flats), ("flats_after", flats_after), ("darks", darks)]
            .map(|(key, pattern)| pattern.map(|pattern| find(key, &pattern)).transpose());
    let (mut flats, flats_after, mut darks) = (flats?, flats_after?, darks?);
    for images in flats.iter().chain(&flats_after).chain(&darks).flatten() {
        let roles = "a projection and a flat or dark";
        projections.iter().try_for_each(|own| own.check_apart_from(images, roles))?;
    }
    let (mut frames, mut flat_times) = (None, None);
    if let Some(name) = image_key {
        let (keys, all) = (super::dataset(folder, &name)?, projections?);
        let sorted = frames.insert(Frames::keyed(&keys, None, &all)?);
        let [views, own_flats, own_darks] = sorted.split(&all);
        projections = views.expect("there are some");
        flat_times = sorted.flat_times().filter(|_| flats.is_none() && white_level.is_none());
        (flats, darks) =
            (flats.or(own_flats).filter(|_| white_level.is_none()), darks.or(own_darks));
    }

    let mut warnings = Vec::new();
    let has_pixel_size = geometry.pixel_mm.is_some() || geometry.vectors.is_some();
    let scan = geometry::scan(geometry, folder, &projections, frames.as_ref(), &mut warnings)?;
    if let Some(after) = flats_after {
        let both =
            flats.expect("`check_values` has seen them").and_then(|before| Ok((before, after?)));
        flats = Some(match both {
            Ok((before, after)) => {
                let (all, times) = super::flats_around(before, after, scan.shape()[0])?;
                flat_times = Some(times);
                Ok(all)
            }
            Err(absent) => Err(absent),
        });
    }
    Ok(ScanFile {
        has_pixel_size,
        shape: volume.shape.map(|list| exactly("shape", list)).transpose()?,
        voxel_mm: volume.voxel_mm.map(|sizes| sizes.per_axis("voxel_mm")).transpose()?,
        center_mm: volume.center_mm.map_or(Ok([0.0; 3]), |list| exactly("center_mm", list))?,
        flats,
        flat_times,
        darks,
        white_level,
        is_line_integrals: values.map(|values| values == Stated::LineIntegrals),
        warnings,
        ..ScanFile::found(path, scan, projections)
    }
    .with_files(named))
}

fn check_values(document: &Document) -> Result<()> {
    let Document { flats, flats_after, darks, image_key, white_level, values, .. } = document;
    let counts = flats.is_some() || white_level.is_some() || image_key.is_some();
    require!(
        flats.is_none() || white_level.is_none(),
        "it has both `flats` and `white_level`; keep one"
    );
    require!(
        flats.is_some() || flats_after.is_none(),
        "`flats_after` is a second set of flats; add `flats`, or give the only set as that"
    );
    require!(
        white_level.is_none_or(|level| level > 0.0 && level.is_finite()),
        "`white_level` must be a positive number of counts"
    );
    require!(
        counts || darks.is_none() && *values != Some(Stated::Counts),
        "counts and darks need an open beam; add `flats` or `white_level`"
    );
    require!(
        !counts || *values != Some(Stated::LineIntegrals),
        "line integrals take no `flats` or `white_level`; remove those or `values`"
    );
    Ok(())
}
