//! Sorts, medians and gathers, one element at a time.

use ndarray::Array3;

use crate::data::Shape;
use crate::geometry::cubic;
use crate::graph::{LineRoutine, Lines};

pub(super) fn apply(lines: Lines, operands: &[&Array3<f64>], shape: Shape) -> Array3<f64> {
    let (Lines { axis, routine }, extent) = (lines, operands[0].shape()[lines.axis]);
    let element = |operand: &Array3<f64>, index: [usize; 3]| {
        operand[[0, 1, 2].map(|own| index[own].min(operand.shape()[own] - 1))]
    };
    let order = |a: &f64, b: &f64| a.partial_cmp(b).unwrap_or(a.is_nan().cmp(&b.is_nan()));
    Array3::from_shape_fn(shape, |index| {
        let index: [usize; 3] = index.into();
        let at = |place: usize| {
            element(operands[0], [0, 1, 2].map(|own| if own == axis { place } else { index[own] }))
        };
        let sorted = |mut places: Vec<usize>| {
            places.sort_by(|&a, &b| order(&at(a), &at(b)));
            places
        };
        let (own, all) = (index[axis], || sorted((0..extent).collect()));
        match routine {
            LineRoutine::Sort => at(all()[own]),
            LineRoutine::Ranks => all().iter().take_while(|&&place| place != own).count() as f64,
            LineRoutine::Median(width) => {
                let mirrored = (0..extent).chain((0..extent).rev()).cycle();
                let first = own + 2 * extent * width - width / 2;
                let window = sorted(mirrored.skip(first % (2 * extent)).take(width).collect());
                if at(window[width - 1]).is_nan() { f64::NAN } else { at(window[width / 2]) }
            }
            LineRoutine::Resample { transposed } => {
                let [shift, stretch] =
                    [0, 1].map(|which| element(operands[1], [index[0], index[1], which]));
                let term = |other: usize| {
                    let [moved, fixed] = if transposed { [other, own] } else { [own, other] };
                    at(other) * cubic(shift + (1.0 + stretch) * moved as f64 - fixed as f64)
                };
                (0..extent).map(term).sum()
            }
            LineRoutine::Scatter => {
                let term = |other: usize| {
                    let mut from = index;
                    from[axis] = other;
                    let position = element(operands[1], from).clamp(0.0, (shape[axis] - 1) as f64);
                    at(other) * (1.0 - (position - own as f64).abs()).max(0.0)
                };
                (0..extent).map(term).sum()
            }
            LineRoutine::Gather => {
                let position = element(operands[1], index).clamp(0.0, (extent - 1) as f64);
                match position.fract() {
                    0.0 => at(position as usize),
                    part => (1.0 - part) * at(position as usize) + part * at(position as usize + 1),
                }
            }
        }
    })
}
