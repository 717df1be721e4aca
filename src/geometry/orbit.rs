//! Circular and helical scans, as their operators describe them.

use glam::DVec3;

use super::{Angle, LONGEST_AXIS, Surface, View, check_length, middle};
use crate::error::{Result, require};

/// The detector of a circular or helical scan.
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
    /// Its turn about the central ray. If positive, the axis is seen at higher columns in higher
    /// rows.
    pub roll: Angle,
    /// Whether it is flat or curved.
    pub surface: Surface,
}

impl Detector {
    /// A flat detector with the central ray on its middle. `pixel_mm` is `[height, width]`.
    pub fn new(rows: usize, columns: usize, pixel_mm: [f64; 2]) -> Self {
        let (center_row, center_column) = (middle(rows), middle(columns));
        let (roll, surface) = (Angle::degrees(0.0), Surface::Flat);
        Self { rows, columns, pixel_mm, center_row, center_column, roll, surface }
    }

    /// Bends it into a [cylinder about the source](Surface::Curved).
    #[must_use]
    pub fn curved(self) -> Self {
        Self { surface: Surface::Curved, ..self }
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

/// What a circular or helical [`Scan`](super::Scan) was built from.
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
    /// How far the axis leans along the beam. If positive, its end at high z is nearer the source.
    pub tilt: Angle,
    /// How far source and detector rise as the angle grows by a turn. It is zero for a circle.
    pub rise_per_turn_mm: f64,
    /// The angle at which they pass z = 0. With none, halfway between the least and the greatest.
    pub rise_from: Option<Angle>,
}

impl Orbit {
    /// An upright one. `distances` are from the source to the axis and to the detector.
    pub(crate) fn new(
        detector: Detector,
        distances: Option<(f64, f64)>,
        angles: impl IntoIterator<Item = Angle>,
    ) -> Self {
        let (source_to_axis_mm, source_to_detector_mm) = distances.unzip();
        let angles = angles.into_iter().take(LONGEST_AXIS + 1).collect();
        Self {
            detector,
            angles,
            source_to_axis_mm,
            source_to_detector_mm,
            tilt: Angle::degrees(0.0),
            rise_per_turn_mm: 0.0,
            rise_from: None,
        }
    }

    /// With only some of its views, each at the height that it has.
    pub(super) fn with_views(&self, views: &[usize]) -> Self {
        let angles = views.iter().map(|&view| self.angles[view]).collect();
        let mut kept = Self { angles, ..*self };
        if self.rise_per_turn_mm != 0.0 && kept.zero_angle() != self.zero_angle() {
            kept.rise_from = Some(self.zero_angle());
        }
        kept
    }

    fn zero_angle(&self) -> Angle {
        let degrees = || self.angles.iter().map(|angle| angle.to_degrees());
        let ends = [degrees().fold(f64::MAX, f64::min), degrees().fold(f64::MIN, f64::max)];
        self.rise_from.unwrap_or(Angle::degrees(ends[0].midpoint(ends[1])))
    }

    /// Each view's twelve numbers.
    pub(super) fn vectors(&self) -> Result<Vec<[f64; 12]>> {
        let Detector { rows, columns, center_row, center_column, roll, .. } = self.detector;
        let ([height, width], zero) = (self.detector.pixel_mm, self.zero_angle().to_degrees());
        check_length("a pixel's height", height)?;
        check_length("a pixel's width", width)?;
        require!(
            center_row.is_finite() && center_column.is_finite(),
            "the center must be finite, not row {center_row} and column {center_column}"
        );
        require!(
            self.rise_per_turn_mm.abs() <= 1e12,
            "the rise per turn must be a finite length, not {}",
            self.rise_per_turn_mm
        );
        require!(
            self.source_to_axis_mm.is_some() == self.source_to_detector_mm.is_some(),
            "a cone beam needs both of its distances"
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
        // A parallel beam's curved detector is refused once the vectors are made.
        let surface = self.source_to_axis_mm.map_or(Surface::Flat, |_| self.detector.surface);
        let view = |angle: &Angle| {
            let (sin, cos) = angle.to_radians().sin_cos();
            let (outward, up) = turned(DVec3::new(sin, -cos, 0.0), DVec3::Z, self.tilt);
            let (across, up) = turned(DVec3::new(cos, sin, 0.0), up, roll);
            let (column, row) = (across * width, up * height);
            let [source, detector] = [source_distance, -detector_distance].map(|mm| mm * outward);
            let centered = View::flat([source, detector, column, row]).on(surface);
            let mut view = centered.slid(middle(columns) - center_column);
            view.detector += (middle(rows) - center_row) * row;
            if self.rise_per_turn_mm != 0.0 {
                let rise = self.rise_per_turn_mm * (angle.to_degrees() - zero) / 360.0;
                view.detector.z += rise;
                view.source.z += self.source_to_axis_mm.map_or(0.0, |_| rise);
            }
            view.numbers()
        };
        Ok(self.angles.iter().map(view).collect())
    }
}

/// Two perpendicular directions, turned so that the first goes toward the second.
fn turned(first: DVec3, second: DVec3, angle: Angle) -> (DVec3, DVec3) {
    let (sin, cos) = angle.to_radians().sin_cos();
    (cos * first + sin * second, cos * second - sin * first)
}
