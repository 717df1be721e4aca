//! Direct reconstruction. All slices of a parallel beam share one small system, so its normal
//! matrix is factored once, in `f64`, and each slice is a solve.

mod spectrum;
mod tikhonov;
mod tsvd;

pub(crate) use tikhonov::NOISE;
pub(super) use tikhonov::algorithm as tikhonov;
pub use tikhonov::{Posterior, Tikhonov};
pub(super) use tsvd::algorithm as tsvd;
pub use tsvd::{Truncated, Tsvd};

use super::{check_regularization, check_shape};
use crate::error::require;
use crate::{Matrix, Model, Precision, Projector, Result, Tensor};

/// `Ax = b`, for every slice.
#[derive(Clone, Debug)]
struct Slices<'g> {
    a: Projector<'g>,
    b: Tensor<'g>,
}

impl<'g> Slices<'g> {
    fn new(a: &Projector<'g>, b: Tensor<'g>, regularization: Option<f32>) -> Result<Self> {
        check_shape("the projections", b, a.range())?;
        check_regularization(regularization)?;
        require!(
            a.model() == Model::Direct,
            "a direct method factors the direct projector's matrix; use that projector, or CGLS"
        );
        let (rows, slices) = (a.range()[1], a.domain()[0]);
        require!(
            a.is_slicewise(),
            "a direct method needs each detector row to see one slice, and these rows ({rows}) and \
             slices ({slices}) do not pair up so; use a parallel beam whose slices are as high as its \
             rows and level with them, a fan with one row and one slice, or an iterative solver such \
             as CGLS"
        );
        Ok(Self { a: a.clone(), b })
    }

    fn normal_matrix(&self) -> Matrix<'g> {
        self.a.normal_matrix(Precision::F64)
    }

    /// The adjoint of some projections, with a column for each slice.
    fn adjoint(&self, projections: Tensor<'g>) -> Matrix<'g> {
        self.a.adjoint(projections).planes_as_columns(Precision::F64)
    }

    fn volume(&self, columns: Matrix<'g>) -> Tensor<'g> {
        let [_, ny, nx] = self.a.domain();
        columns.columns_as_planes([ny, nx])
    }

    /// How many rays meet a slice. The others say nothing of it.
    fn rays(&self) -> Tensor<'g> {
        self.a.row_sums().crop(1, 0..1).greater(0.0).sum()
    }

    /// `|Ax - b|^2` over those rays, in all slices.
    fn misfit(&self, x: Tensor<'g>) -> Tensor<'g> {
        let residual = self.a.row_sums().choose(self.a.forward(x) - self.b, 0.0);
        residual.dot(residual)
    }
}
