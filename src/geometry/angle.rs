//! Angles that cannot be taken in the wrong unit.

/// An angle about the z axis.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Angle {
    degrees: f64,
}

impl Angle {
    /// An angle in degrees.
    pub fn degrees(degrees: f64) -> Self {
        Self { degrees }
    }

    /// An angle in radians.
    pub fn radians(radians: f64) -> Self {
        Self::degrees(radians.to_degrees())
    }

    /// Its size in degrees.
    pub fn to_degrees(self) -> f64 {
        self.degrees
    }

    /// Its size in radians.
    pub fn to_radians(self) -> f64 {
        self.degrees.to_radians()
    }

    /// `views` even steps from zero up to this angle, which is itself left out.
    pub fn split(self, views: usize) -> impl Iterator<Item = Angle> {
        (0..views).map(move |view| Self::degrees(self.degrees * view as f64 / views as f64))
    }
}
