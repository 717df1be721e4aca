//! From detector counts to line integrals.

use super::LEAST_TRANSMISSION;
use crate::Tensor;

/// What [`correct`] returns.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Corrected<'g> {
    /// `-ln((counts - dark) / (flat - dark))`, always finite for finite images.
    pub line_integrals: Tensor<'g>,
    /// 1 for each pixel that had no usable value.
    pub dead: Tensor<'g>,
    /// How many those are.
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
    // Written without `transmission`, which would then have two readers and be stored.
    let dead =
        beam.choose(counts.less(dark + LEAST_TRANSMISSION * beam).max(counts.equal(dark)), 1.0);
    Corrected {
        line_integrals: beam.choose(-transmission.max(LEAST_TRANSMISSION).ln(), 0.0),
        dead,
        mended: dead.sum(),
        weights: beam
            .choose((counts - dark).max(0.0).div_or_zero(crate::algorithms::mean(beam)), 0.0),
    }
}
