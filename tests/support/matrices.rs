//! Matrices of `f64` into and out of graphs, and the residuals of the dense routines.

use sinograph::ndarray::{Array2, Array3, Axis};
use sinograph::{Graph, Matrix, Options, Precision};

use super::budgets::devices;
use super::dense::norm;
use super::{Outputs, noise, run_on};

pub type Dense = Array2<f64>;

/// With entries that `f32` holds exactly.
pub fn random(rows: usize, columns: usize, seed: u64) -> Dense {
    widened(&noise([columns, rows, 1], seed))
}

pub fn as_planes(matrix: &Dense) -> Array3<f32> {
    matrix.t().mapv(|entry| entry as f32).insert_axis(Axis(2))
}

pub fn widened(planes: &Array3<f32>) -> Dense {
    planes.index_axis(Axis(2), 0).t().mapv(f64::from)
}

/// Outputs are `f32`, so a matrix leaves in three parts that add up to all its bits.
pub fn output<'g>(g: &'g Graph, name: &str, mut matrix: Matrix<'g>) {
    for part in 0..3 {
        let rounded = matrix.columns_as_planes([matrix.shape()[0], 1]);
        g.output(&format!("{name} {part}"), rounded);
        if part < 2 {
            matrix = matrix - rounded.planes_as_columns(matrix.precision());
        }
    }
}

pub fn found(outputs: &Outputs, name: &str) -> Dense {
    let [high, middle, low] = [0, 1, 2].map(|part| widened(&outputs[&format!("{name} {part}")]));
    high + (middle + low)
}

/// Each routine's residual, over the norms of its factors and in units of the precision's epsilon.
/// A backward stable routine leaves a small number.
pub fn residuals(
    [order, sides]: [usize; 2],
    precision: Precision,
    count: usize,
    options: &Options,
) -> Vec<(&'static str, f64)> {
    let rounded = |matrix: Dense| widened(&as_planes(&matrix));
    let (general, b, eye) = (random(order, order, 1), random(order, sides, 2), Dense::eye(order));
    let symmetric = rounded(&general + &general.t());
    let square = general.dot(&general.t()) + 0.001 * order as f64 * &eye;
    let definite = rounded(&square + &square.t());
    // Only the lower triangle may be read.
    let lower = |matrix: &Dense| {
        Dense::from_shape_fn(matrix.dim(), |(i, j)| if i >= j { matrix[[i, j]] } else { 7.0 })
    };
    let given = [
        ("general", &general),
        ("b", &b),
        ("symmetric", &lower(&symmetric)),
        ("definite", &lower(&definite)),
    ]
    .map(|(name, matrix)| (name, as_planes(matrix)));

    let g = Graph::new();
    {
        let [general, b, symmetric, definite] = given
            .each_ref()
            .map(|(name, planes)| g.input(name, planes.dim().into()).planes_as_columns(precision));
        let (cholesky, lu, eigen) = (definite.cholesky(), general.lu(), symmetric.eigen());
        output(&g, "factor", cholesky.lower());
        output(&g, "solve", cholesky.solve(b));
        output(&g, "inverse", cholesky.inverse());
        output(&g, "lu", lu.solve(b));
        output(&g, "transposed", lu.solve_transposed(b));
        output(&g, "values", eigen.values);
        output(&g, "vectors", eigen.vectors);
        output(&g, "alone", symmetric.eigenvalues());
        output(&g, "product", general * b);
        output(&g, "gram", b.transposed() * general);
    }
    let inputs = given.each_ref().map(|(name, planes)| (*name, planes));
    let outputs = run_on(&devices(count), &g, options, &inputs);

    let found = |name| found(&outputs, name);
    let epsilon = if precision == Precision::F32 { f32::EPSILON.into() } else { f64::EPSILON };
    let product = |a: &Dense, x: &Dense, wanted: &Dense| {
        norm(&(a.dot(x) - wanted)) / (norm(a) * norm(x)) / epsilon
    };
    let transposed = |matrix: &Dense| matrix.t().to_owned();
    let [factor, vectors, values] = ["factor", "vectors", "values"].map(found);
    assert!(factor.indexed_iter().all(|((i, j), &entry)| i >= j || entry == 0.0));
    assert!(values.iter().is_sorted());
    vec![
        ("cholesky", product(&factor, &transposed(&factor), &definite)),
        ("cholesky solve", product(&definite, &found("solve"), &b)),
        ("cholesky inverse", product(&definite, &found("inverse"), &eye)),
        ("lu solve", product(&general, &found("lu"), &b)),
        ("transposed lu solve", product(&transposed(&general), &found("transposed"), &b)),
        ("eigenvectors", product(&symmetric, &vectors, &(&vectors * &values.t()))),
        ("orthogonality", product(&transposed(&vectors), &vectors, &eye)),
        (
            "eigenvalues alone",
            norm(&(found("alone") - &values)) / norm(&values) / (order as f64).sqrt() / epsilon,
        ),
        ("product", product(&general, &b, &found("product"))),
        ("transposed product", product(&transposed(&b), &general, &found("gram"))),
    ]
}

/// LAPACK's own tests allow 30 times the order.
const MOST_EPSILONS: f64 = 10.0;

pub fn check_residuals(shape: [usize; 2], count: usize, options: &Options) {
    for precision in [Precision::F32, Precision::F64] {
        let residuals = residuals(shape, precision, count, options);
        println!("{shape:?} in {precision} on {count}: {residuals:.2?}");
        assert!(residuals.iter().all(|&(_, residual)| residual < MOST_EPSILONS), "{options:?}");
    }
}
