//! Curved detectors, told by the flat one that touches them in the middle.
//!
//! Each curved pixel lies on the ray through some point of that plane. So all that is linear for a
//! flat detector serves a curved one too, with one step before or after it.

use glam::DVec3;

use super::{View, middle};
use crate::error::{Result, require};

/// In degrees. The plane must meet the rays of a column beyond either edge.
pub(super) const WIDEST_FAN: f64 = 160.0;
/// In degrees. A flying focal spot turns the detector from its source by a hundredth of this.
const MOST_TURNED: f64 = 2.0;
/// The cosine between the column step and the row step that rounding can explain.
const MOST_SHEAR: f64 = 1e-4;

/// The shape of a detector.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Surface {
    /// A plane.
    #[default]
    Flat,
    /// A cylinder about each view's source, with its axis along the detector's columns. A pixel's
    /// width is its arc.
    Curved,
}

impl Surface {
    /// `flat` or `curved`.
    pub const fn name(self) -> &'static str {
        match self {
            Surface::Flat => "flat",
            Surface::Curved => "curved",
        }
    }
}

/// How one view's detector bends. Pixels count from its middle. `kernels/rays.cuh` has the same.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Curve {
    /// The angle from one column to the next, in radians. It is zero for a flat detector.
    pub arc: f64,
    /// The rows by which the detector's middle lies above the row that is nearest to the source.
    pub lift: f64,
}

impl Curve {
    pub fn is_flat(self) -> bool {
        self.arc == 0.0
    }

    /// The point of the plane on the ray through a column and a row.
    pub fn flatten(self, [u, v]: [f64; 2]) -> [f64; 2] {
        if self.is_flat() {
            return [u, v];
        }
        let (sin, cos) = (self.arc * u).sin_cos();
        [sin / cos / self.arc, (v + self.lift) / cos - self.lift]
    }

    /// The column and the row on the ray through a point of the plane, and their distance from the
    /// source as a share of that point's.
    pub fn bend(self, [u, v]: [f64; 2]) -> ([f64; 2], f64) {
        if self.is_flat() {
            return ([u, v], 1.0);
        }
        let angle = (self.arc * u).atan();
        ([angle / self.arc, (v + self.lift) * angle.cos() - self.lift], angle.cos())
    }

    /// The rows of the plane that a range of rows covers, on a detector of so many columns.
    pub fn flat_rows(self, rows: [f64; 2], columns: usize) -> [f64; 2] {
        self.scaled(rows, columns, f64::recip)
    }

    /// The rows that a range of the plane's rows covers.
    pub fn bent_rows(self, rows: [f64; 2], columns: usize) -> [f64; 2] {
        self.scaled(rows, columns, |cosine| cosine)
    }

    #[inline]
    fn scaled(self, [low, high]: [f64; 2], columns: usize, at_edge: fn(f64) -> f64) -> [f64; 2] {
        if self.is_flat() {
            return [low, high];
        }
        let scale = at_edge((self.arc * (middle(columns) + 1.0)).cos());
        let [under, over] = [low, high].map(|row| (row + self.lift) * scale - self.lift);
        [low.min(under), high.max(over)]
    }
}

impl View {
    /// The same on the cylinder about its source. Of the column step, the part along that counts.
    pub(super) fn curved(self) -> Self {
        let ray = self.detector - self.source;
        let column = self.column.project_onto(self.row.cross(ray));
        let arc = column.length() / ray.reject_from(self.row).length();
        let lift = ray.dot(self.row) / self.row.length_squared();
        Self { column, curve: Curve { arc, lift }, ..self }
    }

    /// Whether these vectors, as the user gave them, describe a cylinder about the source.
    pub(super) fn check_curved(self, index: usize, columns: usize) -> Result<()> {
        let Self { column, curve, .. } = self.curved();
        require!(
            self.column.normalize().dot(self.row.normalize()).abs() <= MOST_SHEAR,
            "view {index}'s column step and row step are not perpendicular, as those of a curved \
             detector are; check the vectors"
        );
        let turned = column.angle_between(self.column).to_degrees();
        require!(
            turned <= MOST_TURNED,
            "a curved detector faces its source, but in view {index} its middle is turned away by \
             {turned:.1} degrees, and the limit is {MOST_TURNED}; to offset it, turn its center \
             and its column step about the source"
        );
        let fan = (curve.arc * (columns + 2) as f64).to_degrees();
        require!(
            fan <= WIDEST_FAN,
            "the curved detector spans {fan:.0} degrees with a column to spare on either side, and \
             the limit is {WIDEST_FAN}; check the pixel's width and the distance to the detector"
        );
        Ok(())
    }

    /// Where a column and a row are, counted from the detector's middle.
    pub fn pixel(&self, u: f64, v: f64) -> DVec3 {
        self.slid(u).detector + v * self.row
    }

    /// With the detector moved along itself by so many columns.
    pub(super) fn slid(self, columns: f64) -> Self {
        let Self { source, detector, column, row, curve } = self;
        if curve.is_flat() {
            return Self { detector: detector + columns * column, ..self };
        }
        let (radius, (sin, cos)) =
            (detector - source - curve.lift * row, (curve.arc * columns).sin_cos());
        Self {
            detector: detector + (cos - 1.0) * radius + sin / curve.arc * column,
            column: cos * column - sin * curve.arc * radius,
            ..self
        }
    }
}
