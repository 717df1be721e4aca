//! The ramp filter and its windows, and Hilbert's.

use std::f64::consts::PI;
use std::str::FromStr;

use crate::{Error, Result};

/// The ramp filter's window, from the sharpest to the smoothest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Filter {
    /// The plain ramp.
    #[default]
    RamLak,
    /// The ramp times `sinc(f)`, with `f` in cycles a pixel.
    SheppLogan,
    /// The ramp times `cos(pi f)`.
    Cosine,
    /// The ramp times `0.54 + 0.46 cos(2 pi f)`.
    Hamming,
    /// The ramp times `0.5 + 0.5 cos(2 pi f)`.
    Hann,
}

/// By its name in a recipe, such as `ram-lak`.
impl FromStr for Filter {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        super::FILTER.parse(name)
    }
}

impl Filter {
    pub(super) const ALL: &[Self] =
        &[Self::RamLak, Self::SheppLogan, Self::Cosine, Self::Hamming, Self::Hann];

    pub(super) fn name(self) -> &'static str {
        match self {
            Filter::RamLak => "ram-lak",
            Filter::SheppLogan => "shepp-logan",
            Filter::Cosine => "cosine",
            Filter::Hamming => "hamming",
            Filter::Hann => "hann",
        }
    }

    /// The filter in space, for unit pixels. Sampling the ramp in frequency instead would lose its
    /// mean and shift the whole image.
    pub(super) fn tap(self, lag: isize) -> f32 {
        let lag = lag as f64;
        let around = |step: f64| (ramp(lag - step) + ramp(lag + step)) / 2.0;
        let tap = match self {
            Filter::RamLak => ramp(lag),
            Filter::SheppLogan => 2.0 / (PI * PI * (1.0 - 4.0 * lag * lag)),
            Filter::Cosine => around(0.5),
            Filter::Hamming => 0.54 * ramp(lag) + 0.46 * around(1.0),
            Filter::Hann => 0.5 * ramp(lag) + 0.5 * around(1.0),
        };
        tap as f32
    }
}

/// Hilbert's filter in space. `arc` is the angle between a curved detector's columns.
pub(super) fn hilbert(lag: isize, arc: Option<f64>) -> f32 {
    if lag % 2 == 0 { 0.0 } else { (2.0 / (PI * lag as f64) * bend(lag, arc)) as f32 }
}

/// On a curved detector a filter's taps go by the sine of the angle between two rays, and not by the
/// angle. This is their ratio.
pub(super) fn bend(lag: isize, arc: Option<f64>) -> f64 {
    arc.filter(|_| lag != 0).map(|arc| arc * lag as f64).map_or(1.0, |angle| angle / angle.sin())
}

/// The transform of `|f|` up to half a cycle a pixel.
fn ramp(lag: f64) -> f64 {
    let sinc = |x: f64| if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) };
    sinc(lag) / 2.0 - sinc(lag / 2.0).powi(2) / 4.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_filter_has_the_response_that_defines_it() {
        for f in [0.05, 0.2, 0.35, 0.45] {
            let windows = [
                (Filter::RamLak, 1.0),
                (Filter::SheppLogan, (PI * f).sin() / (PI * f)),
                (Filter::Cosine, (PI * f).cos()),
                (Filter::Hamming, 0.54 + 0.46 * (2.0 * PI * f).cos()),
                (Filter::Hann, 0.5 + 0.5 * (2.0 * PI * f).cos()),
            ];
            for (filter, window) in windows {
                let wave =
                    |lag: isize| f64::from(filter.tap(lag)) * (2.0 * PI * f * lag as f64).cos();
                let response: f64 = (-2000..=2000).map(wave).sum();
                assert!((response - f * window).abs() < 1e-5, "{filter:?} at {f}: {response}");
            }
        }
    }
}
