//! Circular scans, as their operators describe them.

use glam::DVec3;

use super::{Angle, check_length, middle};
use crate::error::{Result, require};

/// The flat detector of a circular scan.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Detector {
    /// The number of rows.
    pub rows: usize,
    /// The number of columns.
    pub columns: usize,
    /// A pixel's height and width.
    pub pixel_mm: [f64; 2],
    /// The row, counted from 0 and maybe fractional, that the central ray hits.
    pub center_row: f64,
    /// The column that the central ray hits.
    pub center_column: f64,
}

impl Detector {
    /// A detector with the central ray on its middle. `pixel_mm` is `[height, width]`.
    pub fn new(rows: usize, columns: usize, pixel_mm: [f64; 2]) -> Self {
        Self { rows, columns, pixel_mm, center_row: middle(rows), center_column: middle(columns) }
    }

    /// Slides the detector so that the central ray hits this row.
    #[must_use]
    pub fn center_row(self, center_row: f64) -> Self {
        Self { center_row, ..self }
    }

    /// Slides the detector so that the central ray hits this column.
    #[must_use]
    pub fn center_column(self, center_column: f64) -> Self {
        Self { center_column, ..self }
    }
}

/// What a circular [`Scan`](super::Scan) was built from.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Orbit {
    /// The detector.
    pub detector: Detector,
    /// Each view's angle.
    pub angles: Vec<Angle>,
    /// The distance from the source to the axis; none for a parallel beam.
    pub source_to_axis_mm: Option<f64>,
    /// The distance from the source to the detector; none for a parallel beam.
    pub source_to_detector_mm: Option<f64>,
}

impl Orbit {
    /// Each view's twelve numbers.
    pub(super) fn vectors(&self) -> Result<Vec<[f64; 12]>> {
        let Detector { rows, columns, pixel_mm: [height, width], center_row, center_column } =
            self.detector;
        check_length("a pixel's height", height)?;
        check_length("a pixel's width", width)?;
        require!(
            center_row.is_finite() && center_column.is_finite(),
            "the center must be finite, not row {center_row} and column {center_column}"
        );
        let (source_distance, detector_distance) =
            match self.source_to_axis_mm.zip(self.source_to_detector_mm) {
                None => (1.0, 0.0),
                Some((to_axis, to_detector)) => {
                    check_length("the distance from source to axis", to_axis)?;
                    check_length("the distance from source to detector", to_detector)?;
                    require!(
                        to_detector >= to_axis,
                        "the detector ({to_detector} mm from the source) is nearer than the axis \
                         ({to_axis} mm); measure both distances from the source"
                    );
                    (to_axis, to_detector - to_axis)
                }
            };
        let view = |angle: &Angle| {
            let (sin, cos) = angle.to_radians().sin_cos();
            let outward = DVec3::new(sin, -cos, 0.0);
            let (column, row) = (DVec3::new(cos, sin, 0.0) * width, DVec3::Z * height);
            let detector = -detector_distance * outward
                + (middle(columns) - center_column) * column
                + (middle(rows) - center_row) * row;
            let vectors = [source_distance * outward, detector, column, row];
            std::array::from_fn(|index| vectors[index / 3][index % 3])
        };
        Ok(self.angles.iter().map(view).collect())
    }
}
