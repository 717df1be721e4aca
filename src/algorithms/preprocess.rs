//! From detector counts to line integrals.

use crate::Tensor;

/// Less than one count of a 16-bit detector.
const LEAST_TRANSMISSION: f32 = 1e-5;

/// What [`correct`] returns.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Corrected<'g> {
    /// `-ln((counts - dark) / (flat - dark))`, always finite for finite images.
    pub line_integrals: Tensor<'g>,
    /// How many pixels had no usable value.
    pub mended: Tensor<'g>,
    /// The inverse of each line integral's variance under Poisson noise, up to a factor: the counts
    /// above the dark level, over those of the mean open beam. A mended pixel has next to none.
    pub weights: Tensor<'g>,
}

/// Flat and dark correction with the logarithm. `flats` and `darks` are stacks of images, which
/// are averaged, or scalars.
///
/// A pixel whose flat is not above its dark gets the line integral zero. A transmission under
/// 1e-5, as from counts at or under the dark level, is raised to that.
#[track_caller]
pub fn correct<'g>(counts: Tensor<'g>, flats: Tensor<'g>, darks: Tensor<'g>) -> Corrected<'g> {
    let mean = |stack: Tensor<'g>| stack.sum_along(0) / stack.shape()[0] as f32;
    let dark = mean(darks);
    let beam = (mean(flats) - dark).max(0.0);
    let transmission = (counts - dark).div_or_zero(beam);
    Corrected {
        line_integrals: beam.choose(-transmission.max(LEAST_TRANSMISSION).ln(), 0.0),
        // Written without `transmission`, which would then have two readers and be stored.
        mended: beam
            .choose(counts.less(dark + LEAST_TRANSMISSION * beam).max(counts.equal(dark)), 1.0)
            .sum(),
        weights: beam.choose((counts - dark).max(0.0).div_or_zero(super::mean(beam)), 0.0),
    }
}
