//! What the `[geometry]` table of a `scan.toml` means.

use std::path::Path;

use super::angles::{self, Unit};
use super::scan_toml::{self, Angles, Geometry, exactly};
use super::{Images, npy};
use crate::error::{Error, Result, require};
use crate::geometry::{Beam, Detector, Scan};

/// The projections, if they are there, give the detector's size and check the number of views.
pub(super) fn scan(
    geometry: Geometry,
    folder: &Path,
    projections: &Result<Images>,
    warnings: &mut Vec<String>,
) -> Result<Scan> {
    let Geometry {
        beam,
        source_to_axis_mm,
        source_to_detector_mm,
        pixel_mm,
        center_column,
        center_row,
        ..
    } = geometry;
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
    projections.iter().try_for_each(|images| images.check_size([0, rows, columns]))?;
    let (images, cone) = (found.ok().map(|shape| shape[0]), beam == scan_toml::Beam::Cone);

    let (angles, unit) = match (geometry.angles_deg, geometry.angles_rad, geometry.vectors) {
        (Some(angles), None, None) => (angles, Unit::Degrees),
        (None, Some(angles), None) => (angles, Unit::Radians),
        (None, None, Some(name)) => {
            require!(
                pixel_mm.is_none()
                    && [source_to_axis_mm, source_to_detector_mm, center_column, center_row]
                        == [None; 4],
                "`vectors` already hold the distances, the pixel's size and the center; remove \
                 those keys"
            );
            let vectors = npy::read_vectors(&folder.join(&name))?;
            let (count, images) = (vectors.len(), images.unwrap_or(vectors.len()));
            require!(
                count == images,
                "{name} has {count} views, but there are {images} projections; give one row for \
                 each"
            );
            return Scan::from_vectors(
                if cone { Beam::Cone } else { Beam::Parallel },
                rows,
                columns,
                vectors,
            );
        }
        _ => {
            return Err(Error::Invalid(
                "[geometry] needs exactly one of `angles_deg`, `angles_rad` and `vectors`".into(),
            ));
        }
    };
    if let (Angles::Range { count: None, .. }, Ok(images)) = (&angles, projections) {
        warnings.extend(images.doubt_numbering());
    }
    let (angles, warning) = angles::resolve(angles, unit, folder, images)?;
    warnings.extend(warning);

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
    let detector = detector
        .center_row(center_row.unwrap_or(detector.center_row))
        .center_column(center_column.unwrap_or(detector.center_column));
    Scan::circular(detector, distances, angles)
}
