//! From detector counts to line integrals.

use ndarray::Array3;

use super::LEAST_TRANSMISSION;
use super::neighbours::mean_along;
use crate::error::require;
use crate::{Result, Tensor};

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
    let (dark, flat) = (mean_along(darks, 0).named("dark"), mean_along(flats, 0).named("flat"));
    divided(counts, flat, flat, dark)
}

/// The same for flats from several times of the scan. Those of one time are averaged, and each view
/// gets a flat that is interpolated between the nearest two.
///
/// `times` has a number for each flat, in order and counted in views: -0.5 is just before the first.
#[track_caller]
pub fn correct_in_time<'g>(
    counts: Tensor<'g>,
    flats: Tensor<'g>,
    times: &[f64],
    darks: Tensor<'g>,
) -> Result<Corrected<'g>> {
    require!(
        times.len() == flats.shape()[0]
            && times.is_sorted()
            && times.iter().all(|time| time.is_finite()),
        "the {} flats need one time each, in rising order, not {times:?}",
        flats.shape()[0]
    );
    let sets = Vec::from_iter(times.chunk_by(|a, b| a == b));
    if sets.len() == 1 {
        return Ok(correct(counts, flats, darks));
    }
    let (g, mut flat, mut first) = (counts.graph(), counts.graph().scalar(0.0), 0);
    for (index, set) in sets.iter().enumerate() {
        // A set's weight falls from 1 at its own time to 0 at each neighbour's.
        let neighbours =
            [index.wrapping_sub(1), index + 1].into_iter().filter_map(|other| sets.get(other));
        let weights = Array3::from_shape_fn([counts.shape()[0], 1, 1], |(view, ..)| {
            let left = |other: &&[f64]| (other[0] - view as f64) / (other[0] - set[0]);
            neighbours.clone().map(left).fold(1.0, f64::min).max(0.0) as f32
        });
        if weights.iter().any(|&weight| weight > 0.0) {
            flat = flat
                + g.table(weights.view()) * mean_along(flats.crop(0, first..first + set.len()), 0);
        }
        first += set.len();
    }
    Ok(divided(counts, flat, mean_along(flats, 0), mean_along(darks, 0)))
}

/// `usual` is one flat for all views.
#[track_caller]
fn divided<'g>(
    counts: Tensor<'g>,
    flat: Tensor<'g>,
    usual: Tensor<'g>,
    dark: Tensor<'g>,
) -> Corrected<'g> {
    let beam = (flat - dark).max(0.0);
    let usual = if flat.shape() == usual.shape() { beam } else { (usual - dark).max(0.0) };
    let transmission = (counts - dark).div_or_zero(beam);
    // Written without `transmission`, which would then have two readers and be stored.
    let dead =
        beam.choose(counts.less(dark + LEAST_TRANSMISSION * beam).max(counts.equal(dark)), 1.0);
    Corrected {
        line_integrals: beam.choose(-transmission.max(LEAST_TRANSMISSION).ln(), 0.0),
        dead,
        mended: dead.sum(),
        weights: beam
            .choose((counts - dark).max(0.0).div_or_zero(crate::algorithms::mean(usual)), 0.0),
    }
}

/// Scales the transmission of each view so that its mean is 1 in so many `columns` on either edge.
/// That takes out a beam that drifts or flickers. Each detector row gets a scale of its own.
pub fn scale_to_air(line_integrals: Tensor<'_>, columns: usize) -> Result<Tensor<'_>> {
    let all = line_integrals.shape()[2];
    require!(
        columns > 0 && columns < all.div_ceil(2),
        "the air on either edge must be from 1 to under half of the {all} columns, not {columns}"
    );
    let [left, right] =
        [0, all - columns].map(|first| (-line_integrals.crop(2, first..first + columns)).exp());
    Ok(line_integrals + mean_along(0.5 * (left + right), 2).max(LEAST_TRANSMISSION).ln())
}
