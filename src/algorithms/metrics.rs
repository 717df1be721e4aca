//! Measures of an iterate's quality.

use super::mean;
use crate::Tensor;

/// What a solver can [report](super::Problem::metrics). Where a definition divides zero by zero, as
/// for a constant volume, the metric is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Metric {
    /// `|Ax - b|` over the rays that are not masked. It costs a forward projection.
    Residual,
    /// The root of the mean squared difference.
    Rmse,
    /// Pearson's correlation.
    Correlation,
    /// Wang and Bovik's universal quality index, with the whole volume as its window.
    Uqi,
    /// The mean structural similarity of Wang et al., with their Gaussian window of 11 voxels along
    /// each axis that has as many, and the reference's range as the dynamic range.
    Ssim,
}

impl Metric {
    /// In the order in which they are reported.
    pub const ALL: &'static [Metric] =
        &[Metric::Residual, Metric::Rmse, Metric::Correlation, Metric::Uqi, Metric::Ssim];

    /// The name under which it is reported.
    pub fn name(self) -> &'static str {
        match self {
            Metric::Residual => "residual",
            Metric::Rmse => "rmse",
            Metric::Correlation => "correlation",
            Metric::Uqi => "uqi",
            Metric::Ssim => "ssim",
        }
    }

    /// The metric of two volumes of one shape; none for the residual, which needs the data.
    #[track_caller]
    pub fn compare<'g>(self, x: Tensor<'g>, reference: Tensor<'g>) -> Option<Tensor<'g>> {
        let y = reference;
        let covariance = |a: Tensor<'g>, b: Tensor<'g>| mean((a - mean(a)) * (b - mean(b)));
        Some(match self {
            Metric::Residual => return None,
            Metric::Rmse => mean((x - y) * (x - y)).sqrt(),
            Metric::Correlation => {
                covariance(x, y).div_or_zero(covariance(x, x).sqrt() * covariance(y, y).sqrt())
            }
            Metric::Uqi => {
                (2.0 * covariance(x, y)).div_or_zero(covariance(x, x) + covariance(y, y))
                    * (2.0 * mean(x) * mean(y)).div_or_zero(mean(x) * mean(x) + mean(y) * mean(y))
            }
            Metric::Ssim => ssim(x, y),
        })
    }
}

fn ssim<'g>(x: Tensor<'g>, y: Tensor<'g>) -> Tensor<'g> {
    let range = y.maximum() + (-y).maximum();
    let [c1, c2] = [0.01, 0.03].map(|k| k * k * range * range);
    // Variances are small differences of squares, so a common offset is taken out first.
    let offset = mean(y);
    let (x, y) = (x - offset, y - offset);
    let [mx, my, squares, products] = [x, y, x * x + y * y, x * y].map(local_mean);
    let structure = (2.0 * (products - mx * my) + c2).div_or_zero(squares - mx * mx - my * my + c2);
    let (mx, my) = (mx + offset, my + offset);
    mean(structure * (2.0 * mx * my + c1).div_or_zero(mx * mx + my * my + c1))
}

/// Under a Gaussian with a deviation of 1.5 voxels, wherever its window fits.
fn local_mean(x: Tensor<'_>) -> Tensor<'_> {
    const REACH: usize = 5;
    let bell = |tap: usize| (-(tap.abs_diff(REACH).pow(2) as f32) / (2.0 * 1.5 * 1.5)).exp();
    let total: f32 = (0..=2 * REACH).map(bell).sum();
    (0..3).filter(|&axis| x.shape()[axis] > 2 * REACH).fold(x, |x, axis| {
        let term = |tap| bell(tap) / total * x.crop(axis, tap..tap + x.shape()[axis] - 2 * REACH);
        (1..=2 * REACH).fold(term(0), |sum, tap| sum + term(tap))
    })
}
