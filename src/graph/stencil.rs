//! Resampling between detector rows, as a weighted sum of shifts. Unlike a gather that fuses, and a
//! slab needs only its neighbouring rows.

use ndarray::Array3;

use super::{Boundary, Shift};

/// One term: the operand, shifted, times weights of the shape `[planes, rows, 1]`.
pub(crate) struct Tap {
    pub shift: Shift,
    pub weights: Array3<f32>,
}

/// The terms that make `rows` rows from `extent`. They come from the `(plane, row of the result, row
/// of the operand, weight)` of each entry. The result's rows are about `pitch` of the operand's apart.
pub(crate) fn taps(
    [planes, rows, extent]: [usize; 3],
    pitch: f64,
    entries: impl IntoIterator<Item = (usize, usize, usize, f64)>,
) -> Vec<Tap> {
    /// Lighter entries are rounding's doing.
    const NEGLIGIBLE: f64 = 1e-6;
    // A kernel multiplies an index by the step in 32 bits.
    let finest = ((1 << 30) as f64 / (rows as f64 * pitch.max(1.0))) as usize;
    let is_exact = |&per: &usize| (pitch * per as f64 + 1e-9).fract() < 2e-9;
    let per = (1..=finest.min(64)).find(is_exact).unwrap_or(finest.max(1));
    let step = (pitch * per as f64).round() as usize;

    let mut terms = std::collections::BTreeMap::new();
    for (plane, row, from, weight) in entries.into_iter().filter(|own| own.3.abs() > NEGLIGIBLE) {
        let by = from as isize - (row * step / per) as isize;
        let weights = terms.entry(by).or_insert_with(|| Array3::zeros([planes, rows, 1]));
        weights[[plane, row, 0]] = weight as f32;
    }
    let tap = |(by, weights)| Tap {
        shift: Shift { step, per, ..Shift::new(1, extent, by, Boundary::Clamp) },
        weights,
    };
    terms.into_iter().map(tap).collect()
}

/// The cells of an axis of `extent` that are less than `reach` from a position, with their distances.
pub(crate) fn near(
    position: f64,
    reach: usize,
    extent: usize,
) -> impl Iterator<Item = (usize, f64)> {
    let [first, end] = [1.0 - reach as f64, 1.0 + reach as f64]
        .map(|by| ((position.floor() + by) as usize).min(extent));
    (first..end).map(move |cell| (cell, position - cell as f64))
}
