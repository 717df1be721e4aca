//! Factorizations of square matrices.

use super::{Matrix, Tensor};
use crate::graph::{Entries, Factorization, Op, Routine};

/// A symmetric, positive definite matrix as `L * L.transposed()`.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Cholesky<'g> {
    factor: Matrix<'g>,
}

/// A square matrix as a product of triangles, with its rows exchanged for the largest pivots.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Lu<'g> {
    factors: Matrix<'g>,
    pivots: Tensor<'g>,
}

/// A symmetric matrix's eigenvalues and eigenvectors.
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct Eigen<'g> {
    /// One column, in ascending order.
    pub values: Matrix<'g>,
    /// Orthonormal, with a column for each value. Their signs may differ between devices.
    pub vectors: Matrix<'g>,
}

impl<'g> Matrix<'g> {
    /// Factors the symmetric matrix that has this lower triangle. A run fails with
    /// [`Error::Singular`](crate::Error::Singular) unless that is positive definite.
    #[track_caller]
    pub fn cholesky(self) -> Cholesky<'g> {
        Cholesky { factor: self.factor(Factorization::Cholesky) }
    }

    /// Factors a square matrix. A run fails with [`Error::Singular`](crate::Error::Singular) if it
    /// has no inverse.
    #[track_caller]
    pub fn lu(self) -> Lu<'g> {
        let (factors, pivots) = self.factor_in_two(Factorization::Lu);
        Lu { factors, pivots }
    }

    /// Decomposes the symmetric matrix that has this lower triangle.
    #[track_caller]
    pub fn eigen(self) -> Eigen<'g> {
        let (vectors, values) = self.factor_in_two(Factorization::Eigen { vectors: true });
        Eigen { values: self.with(values).transposed(), vectors }
    }

    /// The values of [`eigen`](Self::eigen), which come sooner without the vectors.
    #[track_caller]
    pub fn eigenvalues(self) -> Self {
        self.with(self.factor_in_two(Factorization::Eigen { vectors: false }).1).transposed()
    }

    #[track_caller]
    fn factor(self, factorization: Factorization) -> Self {
        let routine = Routine::Factor(factorization);
        let order = self.order(routine.name());
        self.make(routine, &[self.storage], [order; 2])
    }

    #[track_caller]
    fn factor_in_two(self, factorization: Factorization) -> (Self, Tensor<'g>) {
        let first = self.factor(factorization);
        let element = Routine::Factor(factorization).second(self.precision()).expect("it has two");
        let shape = [first.shape()[0], 1, 1];
        (first, self.storage.graph.define(Op::Second(element), &[first.storage], shape))
    }

    #[track_caller]
    fn solve(self, routine: Routine, right: Self, pivots: &[Tensor<'g>]) -> Self {
        self.check_partner("solve", right, self.shape()[0] == right.shape()[0]);
        self.make(routine, &[&[right.storage, self.storage], pivots].concat(), right.shape())
    }
}

impl<'g> Cholesky<'g> {
    /// The `X` for which `A * X` is `right`.
    #[track_caller]
    pub fn solve(self, right: Matrix<'g>) -> Matrix<'g> {
        self.factor.solve(Routine::CholeskySolve, right, &[])
    }

    /// The inverse of `A`.
    #[track_caller]
    pub fn inverse(self) -> Matrix<'g> {
        // The libraries' own inverses are no faster on a GPU, and cusolverMg's is wrong when large.
        let Self { factor } = self;
        self.solve(factor.storage.graph.identity(factor.shape()[0], factor.precision()))
    }

    /// The lower triangular `L`.
    #[track_caller]
    pub fn lower(self) -> Matrix<'g> {
        let Self { factor } = self;
        factor.make(Routine::Entries(Entries::Lower), &[factor.storage], factor.shape())
    }
}

impl<'g> Lu<'g> {
    /// The `X` for which `A * X` is `right`.
    #[track_caller]
    pub fn solve(self, right: Matrix<'g>) -> Matrix<'g> {
        self.factors.solve(Routine::LuSolve { transposed: false }, right, &[self.pivots])
    }

    /// The `X` for which `A.transposed() * X` is `right`.
    #[track_caller]
    pub fn solve_transposed(self, right: Matrix<'g>) -> Matrix<'g> {
        self.factors.solve(Routine::LuSolve { transposed: true }, right, &[self.pivots])
    }
}
