//! Checks on a scan's angles, wherever they come from.

use std::f64::consts::TAU;

use crate::error::{Error, Result, require};
use crate::geometry::{Angle, Scan};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unit {
    Degrees,
    Radians,
}

impl Unit {
    pub fn angles(self, numbers: Vec<f64>) -> impl Iterator<Item = Angle> {
        numbers.into_iter().map(if self == Unit::Degrees { Angle::degrees } else { Angle::radians })
    }

    /// The start of a warning, if the numbers look like the other unit's.
    pub fn doubt(self, numbers: &[f64]) -> Option<String> {
        let span = numbers.iter().copied().fold(f64::MIN, f64::max)
            - numbers.iter().copied().fold(f64::MAX, f64::min);
        let (is_odd, own, other) = match self {
            Unit::Degrees => (numbers.len() > 2 && span < 1.02 * TAU, "degrees", "radians"),
            Unit::Radians => (span > 4.0 * TAU, "radians", "degrees"),
        };
        is_odd.then(|| format!("the angles span {span:.2} {own}; if they are {other}"))
    }

    /// The same for a helix, whose many turns are odd only if its steps are long.
    pub fn doubt_on_helix(self, numbers: &[f64]) -> Option<String> {
        let is_long = |pair: &[f64]| (pair[1] - pair[0]).abs() > TAU / 48.0;
        self.doubt(numbers).filter(|_| self == Unit::Degrees || numbers.windows(2).all(is_long))
    }

    /// A helix's angles give its heights, so they must not start again with each turn.
    pub fn check_unwrapped(self, numbers: &[f64]) -> Result<()> {
        let half_turn = if self == Unit::Degrees { 180.0 } else { TAU / 2.0 };
        let steps = Vec::from_iter(numbers.windows(2).map(|pair| pair[1] - pair[0]));
        let way = steps.iter().map(|step| step.signum()).sum::<f64>().signum();
        let wraps = |step: &f64| (half_turn..2.01 * half_turn).contains(&(-way * step));
        let Some(view) = steps.iter().position(wraps) else { return Ok(()) };
        Err(Error::Invalid(format!(
            "the angle jumps back from {} to {} after view {view}, but a helix's angles give its \
             heights; let them count on beyond a turn, as NumPy's `unwrap` does",
            numbers[view],
            numbers[view + 1]
        )))
    }
}

pub(super) fn check_count(origin: &str, angles: usize, images: usize) -> Result<()> {
    require!(
        angles == images,
        "{origin} has {angles} angles, but there are {images} projections; give one angle for each \
         projection, and none for flats or darks"
    );
    Ok(())
}

/// A motor whose position was not recorded leaves the same number for every view.
pub(super) fn check_turning(scan: &Scan) -> Result<()> {
    let views = scan.vectors();
    require!(
        views.len() == 1 || views.iter().any(|view| *view != views[0]),
        "all {} views have the same angle, so the angles were probably not recorded; give the \
         right ones in a scan.toml",
        views.len()
    );
    Ok(())
}
