//! Solutions in the normal matrix's eigenvectors, and generalised cross-validation among them.

use super::Slices;
use crate::{Matrix, Precision, Tensor};

/// Below this share of the largest eigenvalue, `f32` projections hold only their rounding.
const FLOOR: f32 = 1e-7;
/// The candidates for `L` run from there to the largest eigenvalue, 7% apart.
const CANDIDATES: usize = 7 * 32 + 1;
/// A fit that leaves less than this share of the rays free has too little residual to be judged by.
const LEAST_FREEDOM: f32 = 0.01;

/// What `L` does to each eigenvector's part of the least-squares solution.
#[derive(Clone, Copy)]
pub(super) enum Filter {
    Damp,
    Truncate,
}

impl Filter {
    /// What stands for the eigenvalue's reciprocal.
    fn gain<'g>(self, value: Tensor<'g>, l: Tensor<'g>) -> Tensor<'g> {
        match self {
            Filter::Damp => 1.0 / (value + l),
            Filter::Truncate => value.greater(l).div_or_zero(value),
        }
    }

    /// How much more misfit `l` leaves than `least`, for a unit coefficient. No digits cancel in
    /// these forms.
    fn loss<'g>(self, value: Tensor<'g>, l: Tensor<'g>, least: Tensor<'g>) -> Tensor<'g> {
        let (own, most) = (self.gain(value, l), self.gain(value, least));
        match self {
            Filter::Damp => (l - least) * own * most * (l * own + least * most),
            Filter::Truncate => most - own,
        }
    }
}

pub(super) struct Spectrum<'a, 'g> {
    slices: &'a Slices<'g>,
    filter: Filter,
    vectors: Matrix<'g>,
    /// Along the last axis.
    pub values: Tensor<'g>,
}

impl<'a, 'g> Spectrum<'a, 'g> {
    pub fn new(slices: &'a Slices<'g>, normal: Matrix<'g>, filter: Filter) -> Self {
        let eigen = normal.eigen();
        let values =
            eigen.values.columns_as_planes([1, normal.shape()[0]]).max(0.0).named("eigenvalues");
        Self { slices, filter, vectors: eigen.vectors, values }
    }

    /// The least `L` that the data can bear.
    pub fn floor(&self) -> Tensor<'g> {
        FLOOR * self.values.maximum()
    }

    /// The adjoint of some projections in the eigenvectors, with a plane for each slice.
    pub fn coefficients(&self, projections: Tensor<'g>) -> Tensor<'g> {
        let columns = self.vectors.transposed() * self.slices.adjoint(projections);
        columns.columns_as_planes([1, columns.shape()[0]])
    }

    pub fn volume(&self, coefficients: Tensor<'g>, l: Tensor<'g>) -> Tensor<'g> {
        let filtered = coefficients * self.filter.gain(self.values, l);
        self.slices.volume(self.vectors * filtered.planes_as_columns(Precision::F64))
    }

    /// The `L` with the least `|Ax - b|^2 / (rays - fitted parameters)^2`, after Golub, Heath and
    /// Wahba. `coefficients` are those of `b`.
    pub fn cross_validate(&self, coefficients: Tensor<'g>) -> Tensor<'g> {
        let (values, least, rays) = (self.values, self.floor(), self.slices.rays());
        let step = -FLOOR.ln() / (CANDIDATES - 1) as f32;
        let l = least * (step * values.graph().indices(0, CANDIDATES)).exp();

        let energies = (coefficients * coefficients).sum_along(0);
        let losses = (energies * self.filter.loss(values, l, least)).sum_along(2);
        let misfits = self.slices.misfit(self.volume(coefficients, least)) + losses;
        let freedom = rays - (values * self.filter.gain(values, l)).sum_along(2);
        let scores = freedom
            .less(LEAST_FREEDOM * rays)
            .choose(f32::NEG_INFINITY, -misfits / (freedom * freedom));
        scores.less(scores.maximum()).choose(0.0, l).maximum()
    }
}
