//! Products, factorizations and solves by faer, in the plan's own memory.

use bytemuck::{cast_slice, cast_slice_mut};
use faer::dyn_stack::MemStack;
use faer::linalg::cholesky::llt::factor::{LltError, cholesky_in_place};
use faer::linalg::evd::self_adjoint_evd;
use faer::linalg::lu::partial_pivoting::factor::lu_in_place;
use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_unit_lower_triangular_in_place,
    solve_unit_upper_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::{Accum, ColMut, MatMut, MatRef, Par};
use rayon::prelude::*;

use super::{Arrays, Real};
use crate::error::Result;
use crate::graph::{Factorization, Routine};
use crate::plan::{Dense, MOST_FAER_THREADS};

pub(super) fn run<T: Real>(dense: &Dense, arrays: Arrays<'_>) -> Result<()> {
    let (Arrays { result, second, operands, workspace }, rows) = (arrays, dense.shape[0]);
    let (result, threads) = (cast_slice_mut::<_, T>(result), threads());
    let operand = |index: usize, rows: usize| {
        let entries: &[T] = cast_slice(operands[index]);
        MatRef::from_column_major_slice(entries, rows, entries.len() / rows)
    };
    match dense.routine {
        Routine::Product { transposed } => {
            let inner = size_of_val(operands[0]) / size_of::<T>() / rows;
            let first = if transposed { operand(0, inner).transpose() } else { operand(0, rows) };
            let (into, one) = (matrix(result, rows), T::from(1.0));
            matmul(into, Accum::Replace, first, operand(1, inner), one, threads);
        }
        Routine::Factor(factorization) => {
            let failed = factor(factorization, matrix(result, rows), second, workspace);
            let numbers = match factorization {
                Factorization::Eigen { .. } => cast_slice(second).iter().step_by(1),
                _ => result.iter().step_by(rows + 1),
            };
            let numbers = Vec::from_iter(numbers.map(|&number| number.into()));
            factorization.check(&numbers, failed, dense.precision)?;
        }
        Routine::CholeskySolve => {
            let lower = operand(0, rows);
            solve_lower_triangular_in_place(lower, matrix(result, rows), threads);
            solve_upper_triangular_in_place(lower.transpose(), matrix(result, rows), threads);
        }
        Routine::LuSolve { transposed: false } => {
            let factors = operand(0, rows);
            permute(result, &cast_slice(operands[1])[..rows]);
            solve_unit_lower_triangular_in_place(factors, matrix(result, rows), threads);
            solve_upper_triangular_in_place(factors, matrix(result, rows), threads);
        }
        Routine::LuSolve { transposed: true } => {
            let factors = operand(0, rows).transpose();
            solve_lower_triangular_in_place(factors, matrix(result, rows), threads);
            solve_unit_upper_triangular_in_place(factors, matrix(result, rows), threads);
            permute(result, &cast_slice(operands[1])[rows..]);
        }
        Routine::Entries(_) | Routine::Normal(_) => unreachable!("these are our own"),
    }
    Ok(())
}

fn threads() -> Par {
    Par::rayon(rayon::current_num_threads().min(MOST_FAER_THREADS))
}

fn matrix<T>(entries: &mut [T], rows: usize) -> MatMut<'_, T> {
    MatMut::from_column_major_slice_mut(entries, rows, entries.len() / rows)
}

fn stack<T: Real>(workspace: &mut [T]) -> &mut MemStack {
    let (start, bytes) = (workspace.as_mut_ptr().cast(), size_of_val(workspace));
    // SAFETY: the memory stays borrowed, and faer stores only numbers there, so it stays
    // initialised.
    MemStack::new(unsafe { std::slice::from_raw_parts_mut(start, bytes) })
}

/// Returns the index at which faer gave up, if it did.
fn factor<T: Real>(
    factorization: Factorization,
    a: MatMut<'_, T>,
    second: &mut [f32],
    workspace: &mut [f32],
) -> Option<usize> {
    let (order, threads) = (a.nrows(), threads());
    let mut workspace: &mut [T] = cast_slice_mut(workspace);
    match factorization {
        Factorization::Cholesky => {
            let stack = stack(workspace);
            let outcome =
                cholesky_in_place(a, Default::default(), threads, stack, Default::default());
            outcome.err().map(|LltError::NonPositivePivot { index }| index)
        }
        Factorization::Lu => {
            // The permutation, and its inverse.
            let (forward, back) = cast_slice_mut::<_, u32>(second).split_at_mut(order);
            lu_in_place(a, forward, back, threads, stack(workspace), Default::default());
            None
        }
        Factorization::Eigen { vectors } => {
            let mut copy =
                matrix(workspace.split_off_mut(..order * order).expect("planned"), order);
            copy.copy_from_triangular_lower(a.as_ref());
            let values = ColMut::from_slice_mut(cast_slice_mut(second)).as_diagonal_mut();
            let (vectors, stack) = (vectors.then_some(a), stack(workspace));
            self_adjoint_evd(copy.as_ref(), values, vectors, threads, stack, Default::default())
                .err()
                .map(|_| 0)
        }
    }
}

/// Makes each row what its source was.
fn permute<T: Real>(entries: &mut [T], sources: &[u32]) {
    entries.par_chunks_mut(sources.len()).for_each(|column| {
        let moved = Vec::from_iter(sources.iter().map(|&source| column[source as usize]));
        column.copy_from_slice(&moved);
    });
}
