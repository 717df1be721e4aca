//! What the `[geometry]` table of a `scan.toml` means.

use std::path::Path;

use super::syntax::{self, Angles, Geometry, exactly};
use crate::error::{Error, Result, require};
use crate::geometry::{Angle, Beam, Detector, LONGEST_AXIS, Orbit, Scan};
use crate::io::images::read_vectors;
use crate::io::scans::angles::{self, Unit};
use crate::io::scans::frames::Frames;
use crate::io::scans::{angle_list, dataset};
use crate::io::{Images, hdf5};

/// The projections, if they are there, give the detector's size and check the number of views.
pub(super) fn scan(
    geometry: Geometry,
    folder: &Path,
    projections: &Result<Images>,
    frames: Option<&Frames>,
    warnings: &mut Vec<String>,
) -> Result<Scan> {
    let Geometry {
        beam,
        source_to_axis_mm,
        source_to_detector_mm,
        pixel_mm,
        center_column,
        center_row,
        roll_deg,
        tilt_deg,
        rise_per_turn_mm,
        rise_from_deg,
        ..
    } = geometry;
    let surface = geometry.detector_shape.map(|shape| shape.0).unwrap_or_default();
    let found = projections.as_ref().map(crate::Source::shape);
    let [rows, columns] = match (geometry.detector, &found) {
        (Some(list), _) => exactly("detector", list)?,
        (None, &Ok([_, rows, columns])) => [rows, columns],
        (None, Err(Error::File { message, .. })) => {
            return Err(Error::Invalid(format!(
                "{message}. Without images, give detector = [rows, columns]"
            )));
        }
        (None, Err(error)) => return Err((*error).clone()),
    };

    let (images, cone) = (found.ok().map(|shape| shape[0]), beam == syntax::Beam::Cone);

    let mut check_names = |is_counted| {
        let warning = projections.as_ref().map_or(Ok(None), |own| own.check_names(is_counted));
        warning.map(|warning| warnings.extend(warning))
    };

    let (angles, unit) = match (geometry.angles_deg, geometry.angles_rad, geometry.vectors) {
        (Some(angles), None, None) => (angles, Unit::Degrees),
        (None, Some(angles), None) => (angles, Unit::Radians),
        (None, None, Some(name)) => {
            require!(
                pixel_mm.is_none()
                    && [
                        source_to_axis_mm,
                        source_to_detector_mm,
                        center_column,
                        center_row,
                        roll_deg,
                        tilt_deg,
                        rise_per_turn_mm,
                        rise_from_deg
                    ] == [None; 8],
                "`vectors` already hold the distances, the pixel's size, the detector's place and any \
                 rise; remove those keys"
            );
            let vectors = read_vectors(&folder.join(&name))?;
            let (count, images) = (vectors.len(), images.unwrap_or(vectors.len()));
            require!(
                count == images,
                "{name} has {count} views, but there are {images} projections; give one row for \
                 each"
            );
            check_names(true)?;
            let beam = if cone { Beam::Cone } else { Beam::Parallel };
            return Scan::from_vectors(beam, rows, columns, vectors)?.with_surface(surface);
        }
        _ => {
            return Err(Error::Invalid(
                "[geometry] needs exactly one of `angles_deg`, `angles_rad` and `vectors`".into(),
            ));
        }
    };
    let is_counted = !matches!(angles, Angles::Range { count: None, .. });
    let (numbers, origin) = numbers(angles, folder, images)?;
    let numbers = frames.map_or(numbers.clone(), |frames| frames.of_views(numbers));
    if let Some(images) = images.filter(|&images| images != numbers.len()) {
        // A stray file is the likeliest cause, and then the message can name it.
        if images > numbers.len() {
            check_names(false)?;
        }
        angles::check_count(&origin, numbers.len(), images)?;
    }
    check_names(is_counted)?;
    let other = if unit == Unit::Degrees { "angles_rad" } else { "angles_deg" };
    require!(
        rise_per_turn_mm.is_some() || rise_from_deg.is_none(),
        "`rise_from_deg` is for a helix; add `rise_per_turn_mm`, or remove it"
    );
    let rise_per_turn_mm = rise_per_turn_mm.unwrap_or(0.0);
    let doubt = if rise_per_turn_mm == 0.0 {
        unit.doubt(&numbers)
    } else {
        unit.check_unwrapped(&numbers)?;
        unit.doubt_on_helix(&numbers)
    };
    warnings.extend(doubt.map(|doubt| format!("{doubt}, write {other}")));

    let distances = source_to_axis_mm.zip(source_to_detector_mm);
    require!(
        !cone || distances.is_some() && pixel_mm.is_some(),
        "a cone beam needs `source_to_axis_mm`, `source_to_detector_mm` and `pixel_mm`"
    );
    require!(
        cone || source_to_axis_mm.or(source_to_detector_mm).is_none(),
        "a parallel beam has no source; remove its distances, or write beam = \"cone\""
    );
    let detector = Detector::new(
        rows,
        columns,
        pixel_mm.map_or(Ok([1.0; 2]), |sizes| sizes.per_axis("pixel_mm"))?,
    );
    let mut detector = detector
        .center_row(center_row.unwrap_or(detector.center_row))
        .center_column(center_column.unwrap_or(detector.center_column));
    detector.roll = Angle::degrees(roll_deg.unwrap_or(0.0));
    detector.surface = surface;
    Scan::from_orbit(Orbit {
        tilt: Angle::degrees(tilt_deg.unwrap_or(0.0)),
        rise_per_turn_mm,
        rise_from: rise_from_deg.map(Angle::degrees),
        ..Orbit::new(detector, distances, unit.angles(numbers))
    })
}

/// The number of views, if the geometry tells it without the images.
pub(super) fn views(geometry: &Geometry, folder: &Path) -> Option<usize> {
    match geometry.angles_deg.as_ref().or(geometry.angles_rad.as_ref()) {
        Some(angles) => Some(numbers(angles.clone(), folder, None).ok()?.0.len()),
        None => Some(read_vectors(&folder.join(geometry.vectors.as_ref()?)).ok()?.len()),
    }
}

/// The angles' numbers, and what to call their origin.
fn numbers(angles: Angles, folder: &Path, images: Option<usize>) -> Result<(Vec<f64>, String)> {
    Ok(match angles {
        Angles::List(list) => (list, "the list".into()),
        Angles::File(name) if hdf5::split(&name).1.is_some() => {
            (dataset(folder, &name)?.numbers()?, name)
        }
        Angles::File(name) => (angle_list::read(&folder.join(&name))?, name),
        Angles::Range { start, step, count } => {
            let count = count.or(images).unwrap_or(0);
            require!(
                (1..=LONGEST_AXIS).contains(&count),
                "the angles need a `count` from 1 to {LONGEST_AXIS}, or projections to count"
            );
            require!(
                step != 0.0 || count == 1,
                "the angles' `step` is zero; give the angle between two views"
            );
            ((0..count).map(|view| start + step * view as f64).collect(), "the range".into())
        }
    })
}
