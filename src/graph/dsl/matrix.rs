//! Dense matrices, and the ways between them and tensors.

use std::fmt;
use std::ops::{Add, Mul, Sub};

use super::{Graph, Operand, Tensor};
use crate::data::{MOST_ELEMENTS, SCALAR};
use crate::error::Error;
use crate::graph::{Entries, Op, Precision, Routine};

/// A dense matrix of `f32` or `f64` that a graph will compute.
///
/// `*` is the matrix product, and `+` and `-` work entry by entry. Operands must have one
/// precision. A loop can use a matrix, and carries only tensors.
///
/// ```
/// use sinograph::{Device, Graph, Options, Precision, compile, ndarray::array};
///
/// let g = Graph::new();
/// let a = g.input("a", [2, 1, 2]).planes_as_columns(Precision::F64);
/// let b = g.input("b", [1, 1, 2]).planes_as_columns(Precision::F64);
/// g.output("x", a.lu().solve(b).columns_as_planes([1, 2]));
///
/// let (columns, b) = (array![[[0.0, 1.0]], [[2.0, 1.0]]], array![[[4.0, 5.0]]]);
/// let device = Device::cpu();
/// let plan = compile(&g, &device.target()?, &Options::default())?;
/// assert_eq!(device.load(&plan)?.run([("a", columns), ("b", b)])?["x"], array![[[3.0, 2.0]]]);
/// # Ok::<(), sinograph::Error>(())
/// ```
#[derive(Clone, Copy)]
#[must_use]
pub struct Matrix<'g> {
    pub(super) storage: Tensor<'g>,
    precision: Precision,
}

impl Graph {
    /// The identity matrix with so many rows and columns.
    #[track_caller]
    pub fn identity(&self, order: usize, precision: Precision) -> Matrix<'_> {
        self.matrix(Routine::Entries(Entries::Identity), precision, &[], [order; 2])
    }

    #[track_caller]
    pub(super) fn matrix(
        &self,
        routine: Routine,
        precision: Precision,
        operands: &[Tensor<'_>],
        [rows, columns]: [usize; 2],
    ) -> Matrix<'_> {
        let storage = [columns, rows, 1];
        let (bytes, limit) =
            (rows as f64 * columns as f64 * precision.bytes() as f64, 4 * MOST_ELEMENTS as u64);
        if bytes > limit as f64 {
            let (step, bytes) = ("one array".into(), bytes as u64);
            let error = Error::MatrixTooLarge {
                step,
                rows,
                columns,
                bytes,
                needed: bytes,
                available: limit,
            };
            self.builder.borrow_mut().mistake.get_or_insert(error);
        }
        Matrix { storage: self.define(Op::Dense(routine, precision), operands, storage), precision }
    }
}

impl<'g> Tensor<'g> {
    /// The matrix with a column for each plane, which lists that plane's rows one after another.
    /// So a volume has a column for each slice.
    #[track_caller]
    pub fn planes_as_columns(self, precision: Precision) -> Matrix<'g> {
        let ([planes, rows, columns], routine) =
            (self.shape(), Routine::Entries(Entries::FromPlanes));
        self.graph.matrix(routine, precision, &[self], [rows * columns, planes])
    }
}

impl<'g> Matrix<'g> {
    /// Its rows and columns.
    pub fn shape(self) -> [usize; 2] {
        let [columns, rows, _] = self.storage.shape();
        [rows, columns]
    }

    /// The type of its entries.
    pub fn precision(self) -> Precision {
        self.precision
    }

    /// The reverse of [`Tensor::planes_as_columns`], for planes of this shape. It rounds to `f32`.
    #[track_caller]
    pub fn columns_as_planes(self, plane: [usize; 2]) -> Tensor<'g> {
        let (graph, [rows, columns]) = (self.storage.graph, self.shape());
        if plane[0].checked_mul(plane[1]) != Some(rows) {
            return graph.mistake(format!("a column of {rows} does not fill a plane of {plane:?}"));
        }
        let op = Op::Dense(Routine::Entries(Entries::ToPlanes), self.precision);
        graph.define(op, &[self.storage], [columns, plane[0], plane[1]])
    }

    /// The transpose. As the first factor of a product it costs nothing.
    #[track_caller]
    pub fn transposed(self) -> Self {
        let [rows, columns] = self.shape();
        self.make(Routine::Entries(Entries::Transpose), &[self.storage], [columns, rows])
    }

    /// A square matrix's diagonal, as one column.
    #[track_caller]
    pub fn diagonal(self) -> Self {
        let order = self.order("diagonal");
        self.make(Routine::Entries(Entries::Diagonal), &[self.storage], [1, order]).transposed()
    }

    /// Adds a number or a scalar tensor to a square matrix's diagonal.
    #[track_caller]
    pub fn add_diagonal(self, number: impl Operand<'g>) -> Self {
        let (order, number) = (self.order("add_diagonal"), self.scalar(number));
        self.make(Routine::Entries(Entries::AddDiagonal), &[self.storage, number], [order; 2])
    }

    /// Adds another matrix, times a number or a scalar tensor.
    #[track_caller]
    pub fn add_scaled(self, factor: impl Operand<'g>, other: Self) -> Self {
        self.check_partner("add", other, self.shape() == other.shape());
        let operands = [self.storage, other.storage, self.scalar(factor)];
        self.make(Routine::Entries(Entries::AddScaled), &operands, self.shape())
    }

    #[track_caller]
    pub(super) fn make(self, routine: Routine, operands: &[Tensor<'_>], shape: [usize; 2]) -> Self {
        self.storage.graph.matrix(routine, self.precision, operands, shape)
    }

    /// The same handle to another array of its precision.
    pub(super) fn with(self, storage: Tensor<'g>) -> Self {
        Self { storage, ..self }
    }

    /// The side of a matrix that must be square.
    #[track_caller]
    pub(super) fn order(self, method: &str) -> usize {
        let [rows, columns] = self.shape();
        if rows != columns {
            let _ = self.storage.graph.mistake(format!("`{method}` needs a square, not {self:?}"));
        }
        rows
    }

    #[track_caller]
    pub(super) fn check_partner(self, method: &str, other: Self, shapes_fit: bool) {
        if !shapes_fit || self.precision != other.precision {
            let message = format!("`{method}` cannot combine {self:?} and {other:?}");
            let _ = self.storage.graph.mistake(message);
        }
    }

    #[track_caller]
    fn scalar(self, number: impl Operand<'g>) -> Tensor<'g> {
        let graph = self.storage.graph;
        match number.into_tensor(graph) {
            number if number.shape() == SCALAR => number,
            other => graph.mistake(format!("this needs a scalar, not {:?}", other.shape())),
        }
    }

    /// The matrix that this is the transpose of, if it was made so.
    fn untransposed(self) -> Option<Tensor<'g>> {
        let node = &self.storage.graph.builder.borrow().program.nodes[self.storage.value];
        matches!(node.op, Op::Dense(Routine::Entries(Entries::Transpose), _))
            .then(|| Tensor { value: node.operands[0], ..self.storage })
    }
}

impl Mul for Matrix<'_> {
    type Output = Self;

    #[track_caller]
    fn mul(self, other: Self) -> Self {
        let ([rows, inner], [others, columns]) = (self.shape(), other.shape());
        self.check_partner("mul", other, inner == others);
        let original = self.untransposed();
        let operands = [original.unwrap_or(self.storage), other.storage];
        self.make(Routine::Product { transposed: original.is_some() }, &operands, [rows, columns])
    }
}

impl Add for Matrix<'_> {
    type Output = Self;

    #[track_caller]
    fn add(self, other: Self) -> Self {
        self.add_scaled(1.0, other)
    }
}

impl Sub for Matrix<'_> {
    type Output = Self;

    #[track_caller]
    fn sub(self, other: Self) -> Self {
        self.add_scaled(-1.0, other)
    }
}

impl fmt::Debug for Matrix<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [rows, columns] = self.shape();
        write!(f, "Matrix({rows} x {columns}, {})", self.precision)
    }
}
