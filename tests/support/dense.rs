//! A small problem as a dense matrix in `f64`, and plain answers to it.

use sinograph::ndarray::{Array, Array1, Array2, Array3, Axis, Dimension};
use sinograph::{Grid, Scan, Shape};

use super::{evaluate, graph_of};

pub type Vector = Array1<f64>;

pub fn flat(array: &Array3<f32>) -> Vector {
    array.iter().copied().map(f64::from).collect()
}

pub fn shaped(vector: &Vector, shape: Shape) -> Array3<f32> {
    vector.mapv(|number| number as f32).into_shape_with_order(shape).unwrap()
}

pub fn norm(array: &Array<f64, impl Dimension>) -> f64 {
    array.pow2().sum().sqrt()
}

/// The forward projector's matrix, a voxel at a time through the reference evaluator.
pub fn matrix(scan: &Scan, grid: &Grid) -> Array2<f64> {
    let g = graph_of(scan, grid, grid.shape(), &|a, x| a.forward(x));
    let mut matrix =
        Array2::zeros([scan.shape(), grid.shape()].map(|shape| shape.iter().product()));
    for (voxel, mut column) in matrix.columns_mut().into_iter().enumerate() {
        let mut unit = Array3::zeros(grid.shape());
        unit.as_slice_mut().unwrap()[voxel] = 1.0;
        column.assign(&flat(&evaluate(&g, &[("in", &unit)])["out"]));
    }
    matrix
}

/// Minimises `sum(weights (Ax - b)^2) + damping |x|^2`, by eliminating in the normal equations.
pub fn least_squares(a: &Array2<f64>, b: &Vector, weights: &Vector, damping: f64) -> Vector {
    let weighted = a * &weights.view().insert_axis(Axis(1));
    let (mut normal, mut x) =
        (weighted.t().dot(a) + damping * Array2::eye(a.ncols()), weighted.t().dot(b));
    for pivot in 0..x.len() {
        let row = normal.row(pivot).to_owned();
        for other in (0..x.len()).filter(|&other| other != pivot) {
            let factor = normal[[other, pivot]] / row[pivot];
            normal.row_mut(other).scaled_add(-factor, &row);
            x[other] -= factor * x[pivot];
        }
    }
    x / normal.diag()
}

/// For each voxel and axis, the voxel and its neighbour `toward` 1 or -1, or itself at the edge.
pub fn neighbours(shape: Shape, toward: isize) -> Vec<[usize; 3]> {
    let strides = [shape[1] * shape[2], shape[2], 1];
    let around = |voxel: usize| {
        [0, 1, 2].map(|axis| {
            let next = (voxel / strides[axis] % shape[axis]).checked_add_signed(toward);
            let exists = next.is_some_and(|next| next < shape[axis]);
            voxel.wrapping_add_signed(if exists { toward * strides[axis] as isize } else { 0 })
        })
    };
    (0..shape.iter().product()).map(around).collect()
}

/// Isotropic total variation, with each squared difference weighted by its voxel and axis.
pub fn variation(
    x: &Vector,
    neighbours: &[[usize; 3]],
    weight: impl Fn(usize, usize) -> f64,
) -> f64 {
    let length = |(voxel, others): (usize, &[usize; 3])| {
        let squares = (0..3).map(|axis| weight(voxel, axis) * (x[others[axis]] - x[voxel]).powi(2));
        squares.sum::<f64>().sqrt()
    };
    neighbours.iter().enumerate().map(length).sum()
}

/// A function's gradient, by central differences.
pub fn gradient(function: impl Fn(&Vector) -> f64, x: &Vector) -> Vector {
    Vector::from_shape_fn(x.len(), |index| {
        let at = |step: f64| {
            let mut moved = x.clone();
            moved[index] += step;
            function(&moved)
        };
        (at(1e-7) - at(-1e-7)) / 2e-7
    })
}
