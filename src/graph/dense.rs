//! Dense linear algebra.
//!
//! A matrix is an array of the shape `[columns, rows, 1]`, so its columns are its planes. Copies,
//! tiles and the planning of memory treat it like any other array.

use std::fmt;

use super::Shared;
use crate::data::{Element, SCALAR, Shape};
use crate::error::{Error, Result};
use crate::geometry::System;

/// The type of a [`Matrix`](crate::Matrix)'s entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// Single precision.
    F32,
    /// Double precision.
    F64,
}

impl Precision {
    pub(crate) fn element(self) -> Element {
        match self {
            Precision::F32 => Element::F32,
            Precision::F64 => Element::F64,
        }
    }

    pub(crate) fn bytes(self) -> usize {
        self.element().bytes()
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Precision::F32 => "f32",
            Precision::F64 => "f64",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Routine {
    Entries(Entries),
    /// The transpose of a slicewise projector times itself, for one slice.
    Normal(Shared<System>),
    /// Of two matrices, the first perhaps transposed.
    Product {
        transposed: bool,
    },
    Factor(Factorization),
    /// Of right-hand sides and a Cholesky factor.
    CholeskySolve,
    /// Of right-hand sides, LU factors and their pivots.
    LuSolve {
        transposed: bool,
    },
}

/// Those that make each entry on its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Entries {
    FromPlanes,
    ToPlanes,
    Identity,
    Transpose,
    /// Zeros above the diagonal.
    Lower,
    /// As one row.
    Diagonal,
    /// Of a matrix and a scalar.
    AddDiagonal,
    /// Of two matrices and the second's factor.
    AddScaled,
}

/// Each turns a square matrix into its result. The symmetric ones read only the lower triangle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Factorization {
    /// What it leaves above the diagonal has no meaning.
    Cholesky,
    /// Its second result is the pivots, in a form that only the same library's solve knows.
    Lu,
    /// Its second result is a row of the eigenvalues. Without vectors the first has no meaning.
    Eigen { vectors: bool },
}

impl Routine {
    pub fn name(&self) -> &'static str {
        match self {
            Routine::Entries(Entries::FromPlanes) => "from_planes",
            Routine::Entries(Entries::ToPlanes) => "to_planes",
            Routine::Entries(Entries::Identity) => "identity",
            Routine::Entries(Entries::Transpose) => "transpose",
            Routine::Entries(Entries::Lower) => "lower",
            Routine::Entries(Entries::Diagonal) => "diagonal",
            Routine::Entries(Entries::AddDiagonal) => "add_diagonal",
            Routine::Entries(Entries::AddScaled) => "add_scaled",
            Routine::Normal(_) => "normal_matrix",
            Routine::Product { transposed: false } => "product",
            Routine::Product { transposed: true } => "transposed_product",
            Routine::Factor(Factorization::Cholesky) => "cholesky",
            Routine::Factor(Factorization::Lu) => "lu",
            Routine::Factor(Factorization::Eigen { vectors: true }) => "eigen",
            Routine::Factor(Factorization::Eigen { vectors: false }) => "eigenvalues",
            Routine::CholeskySolve => "cholesky_solve",
            Routine::LuSolve { transposed: false } => "lu_solve",
            Routine::LuSolve { transposed: true } => "transposed_lu_solve",
        }
    }

    /// Whether its result starts as its first operand, and so may take that one's place.
    pub fn updates(&self) -> bool {
        use Entries::{AddDiagonal, AddScaled, Lower};
        self.is_solver() || matches!(self, Routine::Entries(Lower | AddDiagonal | AddScaled))
    }

    /// Whether it factors or solves. On several devices these work together, on dealt columns.
    pub fn is_solver(&self) -> bool {
        matches!(self, Routine::Factor(_) | Routine::CholeskySolve | Routine::LuSolve { .. })
    }

    /// Whether a GPU leaves it to a library, and has no kernel of ours for it.
    pub fn is_library(&self) -> bool {
        !matches!(self, Routine::Entries(_) | Routine::Normal(_))
    }

    /// The type of its second result, if it has one. That has a number for each column.
    pub fn second(&self, precision: Precision) -> Option<Element> {
        match self {
            Routine::Factor(Factorization::Lu) => Some(Element::I64),
            Routine::Factor(Factorization::Eigen { .. }) => Some(precision.element()),
            _ => None,
        }
    }

    /// Whether it can make an array of this shape from such operands.
    pub fn accepts(
        &self,
        operands: &[(Shape, Element)],
        result: Shape,
        precision: Precision,
    ) -> bool {
        use Entries::*;
        let ([columns, rows, _], scalar) = (result, (SCALAR, Element::F32));
        let matrix = |rows, columns| ([columns, rows, 1], precision.element());
        let (own, square) = (matrix(rows, columns), matrix(rows, rows));
        match (self, operands) {
            (Routine::Entries(ToPlanes), &[a]) => a == matrix(rows * result[2], columns),
            _ if result != own.0 => false,
            (Routine::Entries(FromPlanes), &[([planes, a, b], Element::F32)]) => {
                [planes, a * b] == [columns, rows]
            }
            (Routine::Entries(Identity) | Routine::Normal(_), []) => own == square,
            (Routine::Entries(Transpose), &[a]) => a == matrix(columns, rows),
            (Routine::Entries(Lower) | Routine::Factor(_), &[a]) => [a, own] == [square; 2],
            (Routine::Entries(Diagonal), &[a]) => rows == 1 && a == matrix(columns, columns),
            (Routine::Entries(AddDiagonal), &[a, b]) => [a, own, b] == [square, square, scalar],
            (Routine::Entries(AddScaled), &[a, b, c]) => [a, b, c] == [own, own, scalar],
            (&Routine::Product { transposed }, &[a, b @ ([_, inner, _], _)]) => {
                let first = if transposed { matrix(inner, rows) } else { matrix(rows, inner) };
                [a, b] == [first, matrix(inner, columns)]
            }
            (Routine::CholeskySolve, &[b, a]) => [b, a] == [own, square],
            (Routine::LuSolve { .. }, &[b, a, pivots]) => {
                [b, a, pivots] == [own, square, ([rows, 1, 1], Element::I64)]
            }
            _ => false,
        }
    }
}

impl Factorization {
    /// Judges a factorization by its diagonal, or by its eigenvalues. `failed` is the index at
    /// which a library gave up.
    ///
    /// Libraries refuse only a pivot that is exactly wrong, and rounding seldom leaves it so.
    pub fn check(self, numbers: &[f64], failed: Option<usize>, precision: Precision) -> Result<()> {
        let (order, needs_definite) = (numbers.len(), self == Factorization::Cholesky);
        if let Factorization::Eigen { .. } = self {
            return match failed.is_none() && numbers.iter().all(|value| value.is_finite()) {
                true => Ok(()),
                false => Err(Error::Invalid(format!(
                    "cannot find the eigenvalues of a {order} x {order} matrix; check that its \
                     entries are finite"
                ))),
            };
        }
        let pivots = numbers[..failed.unwrap_or(order)]
            .iter()
            .map(|entry| if needs_definite { entry * entry } else { entry.abs() });
        let largest = pivots.clone().filter(|pivot| pivot.is_finite()).fold(0.0, f64::max);
        let epsilon = if precision == Precision::F32 { f32::EPSILON.into() } else { f64::EPSILON };
        let rounding = 4.0 * (order as f64).sqrt() * epsilon * largest;
        match pivots
            .into_iter()
            .position(|pivot| !pivot.is_finite() || pivot <= rounding)
            .or(failed)
        {
            Some(index) => Err(Error::Singular { pivot: index + 1, order, needs_definite }),
            None => Ok(()),
        }
    }
}
