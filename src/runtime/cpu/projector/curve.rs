//! A curved detector's trigonometry, as series: the library's functions would not vectorise.

use crate::geometry::{Extras, LoweredView};

/// The point of the detector's plane on the ray through a column and a row, and how many of the
/// plane's rows one row covers there.
#[inline(always)]
pub(super) fn flatten(view: &LoweredView, u: f32, v: f32) -> [f32; 3] {
    let Extras { arc, lift, .. } = view.extras();
    let square = (arc * u).powi(2);
    // The sine over the angle for an odd `last`, and the cosine for an even one.
    let series = |last: u8| {
        let terms = (2..=last).rev().step_by(2).map(f32::from);
        terms.fold(1.0, |sum, n| 1.0 - square * sum * (1.0 / (n * (n - 1.0))))
    };
    let secant = series(14).recip();
    [u * series(15) * secant, (v + lift) * secant - lift, secant]
}

/// The column and the row on the ray through a point of the plane, and their distance from the
/// source as a share of that point's.
#[inline(always)]
pub(super) fn bend(view: &LoweredView, u: f32, v: f32) -> [f32; 3] {
    let Extras { arc, lift, .. } = view.extras();
    // The angle is halved twice, so that its series is short.
    let secant = (1.0 + (arc * u).powi(2)).sqrt();
    let half = u / (1.0 + secant);
    let quarter = half / (1.0 + (1.0 + (arc * half).powi(2)).sqrt());
    let square = (arc * quarter).powi(2);
    let series = (0..9u8).rev().fold(0.0, |sum, n| 1.0 / f32::from(2 * n + 1) - square * sum);
    [4.0 * quarter * series, (v + lift) / secant - lift, secant.recip()]
}
