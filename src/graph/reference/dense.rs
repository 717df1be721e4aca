//! Dense linear algebra as the textbooks have it.

use ndarray::{Array2, Array3, ArrayView2, Axis, s};

use super::projectors;
use crate::data::Shape;
use crate::error::Result;
use crate::graph::{Entries, Factorization, Precision, Routine};

/// A routine's result, and its second if it has one.
pub(super) fn apply(
    routine: &Routine,
    operands: &[&Array3<f64>],
    shape @ [columns, rows, _]: Shape,
) -> Result<(Array3<f64>, Option<Array3<f64>>)> {
    let matrix = |index: usize| operands[index].index_axis(Axis(2), 0).reversed_axes();
    let scalar = |index: usize| operands[index][[0; 3]];
    let reshaped = |shape: Shape| {
        Array3::from_shape_vec(shape, operands[0].iter().copied().collect()).expect("verified")
    };
    let result = match routine {
        Routine::Entries(Entries::FromPlanes) => return Ok((reshaped([columns, rows, 1]), None)),
        Routine::Entries(Entries::ToPlanes) => return Ok((reshaped(shape), None)),
        Routine::Entries(Entries::Identity) => Array2::eye(rows),
        Routine::Entries(Entries::Transpose) => matrix(0).t().to_owned(),
        Routine::Entries(Entries::Lower) => triangle(matrix(0), |row, column| row >= column),
        Routine::Entries(Entries::Diagonal) => matrix(0).diag().to_owned().insert_axis(Axis(0)),
        Routine::Entries(Entries::AddDiagonal) => &matrix(0) + Array2::<f64>::eye(rows) * scalar(1),
        Routine::Entries(Entries::AddScaled) => &matrix(0) + &matrix(1) * scalar(2),
        Routine::Normal(system) => projectors::normal_matrix(system),
        Routine::Product { transposed: false } => matrix(0).dot(&matrix(1)),
        Routine::Product { transposed: true } => matrix(0).t().dot(&matrix(1)),
        Routine::Factor(Factorization::Cholesky) => cholesky(matrix(0))?,
        // The matrix stands for its factors, and each solve eliminates afresh.
        Routine::Factor(Factorization::Lu) => {
            eliminate(matrix(0), Array2::zeros([rows, 0]).view())?;
            return Ok((operands[0].clone(), Some(Array3::zeros([0; 3]))));
        }
        &Routine::Factor(eigen) => {
            let (vectors, values) = jacobi(matrix(0));
            eigen.check(&values, None, Precision::F64)?;
            let values = Array3::from_shape_vec([rows, 1, 1], values).expect("one for each row");
            return Ok((stored(vectors), Some(values)));
        }
        Routine::CholeskySolve => {
            eliminate(matrix(1).t(), eliminate(matrix(1), matrix(0))?.view())?
        }
        Routine::LuSolve { transposed: false } => eliminate(matrix(1), matrix(0))?,
        Routine::LuSolve { transposed: true } => eliminate(matrix(1).t(), matrix(0))?,
    };
    Ok((stored(result), None))
}

fn stored(matrix: Array2<f64>) -> Array3<f64> {
    matrix.reversed_axes().insert_axis(Axis(2))
}

fn triangle(a: ArrayView2<'_, f64>, keeps: fn(usize, usize) -> bool) -> Array2<f64> {
    Array2::from_shape_fn(a.dim(), |(i, j)| if keeps(i, j) { a[[i, j]] } else { 0.0 })
}

fn cholesky(a: ArrayView2<'_, f64>) -> Result<Array2<f64>> {
    let mut l = Array2::<f64>::zeros(a.dim());
    for j in 0..a.nrows() {
        for i in j..a.nrows() {
            let rest = a[[i, j]] - l.row(i).dot(&l.row(j));
            l[[i, j]] = if i == j { rest.sqrt() } else { rest / l[[j, j]] };
        }
        // Nothing after it has a meaning.
        if l[[j, j]].is_nan() || l[[j, j]] == 0.0 {
            break;
        }
    }
    Factorization::Cholesky.check(&l.diag().to_vec(), None, Precision::F64).map(|()| l)
}

/// Solves by Gauss and Jordan's elimination, with partial pivoting.
fn eliminate(a: ArrayView2<'_, f64>, b: ArrayView2<'_, f64>) -> Result<Array2<f64>> {
    let (order, mut both) = (a.nrows(), ndarray::concatenate![Axis(1), a, b]);
    let mut pivots = Vec::new();
    for j in 0..order {
        let size = |i: &usize| both[[*i, j]].abs();
        let best = (j..order).max_by(|a, b| size(a).total_cmp(&size(b))).expect("row j at least");
        (0..both.ncols()).for_each(|column| both.swap([j, column], [best, column]));
        pivots.push(both[[j, j]]);
        let unit = &both.row(j) / both[[j, j]];
        for mut row in both.rows_mut() {
            let factor = row[j];
            row.scaled_add(-factor, &unit);
        }
        both.row_mut(j).assign(&unit);
    }
    Factorization::Lu.check(&pivots, None, Precision::F64)?;
    Ok(both.slice_move(s![.., order..]))
}

/// The eigenvectors and the ascending eigenvalues, by plane rotations.
fn jacobi(lower: ArrayView2<'_, f64>) -> (Array2<f64>, Vec<f64>) {
    const MOST_SWEEPS: usize = 50;
    let order = lower.nrows();
    let mut a = triangle(lower, |i, j| i >= j) + triangle(lower, |i, j| i > j).t();
    let mut vectors = Array2::eye(order);
    let negligible = 1e-18 * a.fold(0.0, |most, entry| entry.abs().max(most));
    let pairs = (0..order).flat_map(|q| (0..q).map(move |p| (p, q)));
    for (p, q) in (0..MOST_SWEEPS).flat_map(|_| pairs.clone()) {
        if a[[p, q]].abs() <= negligible {
            continue;
        }
        let (sin, cos) = (0.5 * (2.0 * a[[p, q]] / (a[[q, q]] - a[[p, p]])).atan()).sin_cos();
        let rotate = |matrix: &mut Array2<f64>, axis| {
            for mut lane in matrix.lanes_mut(Axis(axis)) {
                (lane[p], lane[q]) = (cos * lane[p] - sin * lane[q], sin * lane[p] + cos * lane[q]);
            }
        };
        rotate(&mut a, 0);
        rotate(&mut a, 1);
        rotate(&mut vectors, 1);
        (a[[p, q]], a[[q, p]]) = (0.0, 0.0);
    }
    let mut ranks = Vec::from_iter(0..order);
    ranks.sort_by(|&i, &j| a[[i, i]].total_cmp(&a[[j, j]]));
    (vectors.select(Axis(1), &ranks), ranks.iter().map(|&i| a[[i, i]]).collect())
}
