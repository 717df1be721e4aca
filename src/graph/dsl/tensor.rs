//! Handles to a graph's values, and the operations on them.

use std::fmt;
use std::ops::Range;

use super::Graph;
use crate::data::{SCALAR, Shape};
use crate::graph::{Arithmetic, Boundary, Op, Primitive, Reduction, Shared, Shift, Value};

/// An array of `f32` that a graph will compute.
///
/// `+`, `-`, `*` and `/` work elementwise, between tensors or with an `f32`. An axis of extent
/// one is broadcast, as in NumPy. Comparisons give 1 and 0.
#[derive(Clone, Copy)]
#[must_use]
pub struct Tensor<'g> {
    pub(super) graph: &'g Graph,
    pub(super) value: Value,
}

/// A [`Tensor`] or an `f32`.
pub trait Operand<'g>: Copy {
    /// The operand as a tensor of `graph`.
    fn into_tensor(self, graph: &'g Graph) -> Tensor<'g>;
}

impl<'g> Operand<'g> for Tensor<'g> {
    fn into_tensor(self, _: &'g Graph) -> Tensor<'g> {
        self
    }
}

impl<'g> Operand<'g> for f32 {
    #[track_caller]
    fn into_tensor(self, graph: &'g Graph) -> Tensor<'g> {
        graph.scalar(self)
    }
}

macro_rules! elementwise {
    ($($(#[$doc:meta])+ $method:ident($($operand:ident),*) => $arithmetic:ident;)+) => {$(
        $(#[$doc])+
        #[track_caller]
        pub fn $method(self, $($operand: impl Operand<'g>),*) -> Self {
            self.map(Arithmetic::$arithmetic, &[$($operand.into_tensor(self.graph)),*])
        }
    )+};
}

impl<'g> Tensor<'g> {
    /// The graph that it belongs to.
    pub fn graph(self) -> &'g Graph {
        self.graph
    }

    /// Its extents.
    pub fn shape(self) -> Shape {
        self.graph.builder.borrow().program.nodes[self.value].shape
    }

    /// Names it, for whoever reads a [`Plan`](crate::Plan). That changes nothing else: it may still
    /// be fused away. A part of a loop's state keeps its name through the loop.
    pub fn named(self, name: &str) -> Self {
        let program = &mut self.graph.builder.borrow_mut().program;
        program.nodes[self.value].origin.name = Some(program.labels.number(name));
        self
    }

    /// Says that this constant is set by a job's option, and changes by `slope` for each unit of that.
    /// A job has a [gradient](crate::Job::gradients) with respect to the option if every constant
    /// that it sets says so.
    pub fn set_by(self, option: &str, slope: f32) -> Self {
        self.graph.builder.borrow_mut().set_by.push((option.into(), self.value, slope));
        self
    }

    elementwise! {
        /// The absolute value.
        abs() => Abs;
        /// The square root.
        sqrt() => Sqrt;
        /// The exponential.
        exp() => Exp;
        /// The natural logarithm.
        ln() => Ln;
        /// The sine, of radians.
        sin() => Sin;
        /// The cosine, of radians.
        cos() => Cos;
        /// -1, 0 or 1, or NaN for NaN.
        sign() => Sign;
        /// Raises it to a power.
        powf(exponent) => Pow;
        /// The arctangent, in radians.
        atan() => Atan;
        /// The quotient, or zero where the divisor is zero.
        div_or_zero(divisor) => DivOrZero;
        /// The lesser of two numbers at each index, or NaN if either is: NumPy's `minimum`.
        at_most(other) => Min;
        /// The greater of two numbers at each index, or NaN if either is: NumPy's `maximum`.
        at_least(other) => Max;
        /// The same as [`at_most`](Self::at_most).
        min(other) => Min;
        /// The same as [`at_least`](Self::at_least).
        max(other) => Max;
        /// 1 where `self < other`.
        less(other) => Less;
        /// 1 where `self <= other`.
        less_or_equal(other) => LessOrEqual;
        /// 1 where `self == other`.
        equal(other) => Equal;
        /// `then` where this is not zero, else `otherwise`.
        choose(then, otherwise) => Choose;
    }

    /// 1 where `self > other`.
    #[track_caller]
    pub fn greater(self, other: impl Operand<'g>) -> Self {
        other.into_tensor(self.graph).less(self)
    }

    /// 1 where `self >= other`.
    #[track_caller]
    pub fn greater_or_equal(self, other: impl Operand<'g>) -> Self {
        other.into_tensor(self.graph).less_or_equal(self)
    }

    /// Repeats the axes of extent one to fill `shape`.
    #[track_caller]
    pub fn broadcast(self, shape: Shape) -> Self {
        if common_shape(self.shape(), shape) != Some(shape) {
            return self
                .graph
                .mistake(format!("cannot broadcast the shape {:?} to {shape:?}", self.shape()));
        }
        self.graph.define(Op::Map(Arithmetic::Copy), &[self], shape)
    }

    /// The same, with no operation if it has that shape.
    #[track_caller]
    pub(in crate::graph) fn filling(self, shape: Shape) -> Self {
        if self.shape() == shape { self } else { self.broadcast(shape) }
    }

    /// Moves the elements along an axis: element `i` of the result is element `i + by` of this.
    /// So `x.shift(2, 1, Boundary::Clamp) - x` is the forward difference along x.
    #[track_caller]
    pub fn shift(self, axis: usize, by: isize, boundary: Boundary) -> Self {
        let Some(&extent) = self.shape().get(axis) else { return self.graph.no_such_axis(axis) };
        let length = extent as isize;
        let by = if boundary == Boundary::Wrap { by % length } else { by.clamp(-length, length) };
        self.resized(Shift::new(axis, extent, by, boundary), extent)
    }

    /// Lengthens an axis by `[before, after]` elements, which the boundary fills.
    #[track_caller]
    pub fn pad(self, axis: usize, [before, after]: [usize; 2], boundary: Boundary) -> Self {
        let Some(&extent) = self.shape().get(axis) else { return self.graph.no_such_axis(axis) };
        if boundary == Boundary::Wrap && before.max(after) > extent {
            return self.graph.mistake(format!(
                "an axis of {extent} cannot be wrapped further than its own length"
            ));
        }
        let shift = Shift::new(axis, extent, (before as isize).wrapping_neg(), boundary);
        self.resized(shift, extent.saturating_add(before).saturating_add(after))
    }

    /// Keeps a range of an axis.
    #[track_caller]
    pub fn crop(self, axis: usize, range: Range<usize>) -> Self {
        self.every(axis, range, 1)
    }

    /// Keeps the first element of a range of an axis, and each `step`-th after it.
    #[track_caller]
    pub fn every(self, axis: usize, range: Range<usize>, step: usize) -> Self {
        let Some(&extent) = self.shape().get(axis) else { return self.graph.no_such_axis(axis) };
        if range.end > extent {
            return self.graph.mistake(format!("cannot crop {range:?} from an axis of {extent}"));
        } else if step == 0 {
            return self.graph.mistake("a step must be at least 1".into());
        }
        let first = Shift::new(axis, extent, range.start as isize, Boundary::Clamp);
        self.resized(Shift { step: step.min(extent), ..first }, range.len().div_ceil(step))
    }

    #[track_caller]
    pub(in crate::graph) fn resized(self, shift: Shift, extent: usize) -> Self {
        let mut shape = self.shape();
        shape[shift.axis] = extent;
        self.graph.define(Op::Shift(shift), &[self], shape)
    }

    /// The sum of all elements, accumulated in `f64` in a fixed order.
    #[track_caller]
    pub fn sum(self) -> Self {
        self.graph.define(Op::Reduce(Reduction::Sum, self.shape()), &[self], SCALAR)
    }

    /// The sums along one axis, which is left with extent one.
    #[track_caller]
    pub fn sum_along(self, axis: usize) -> Self {
        let mut shape = self.shape();
        let Some(extent) = shape.get_mut(axis) else { return self.graph.no_such_axis(axis) };
        *extent = 1;
        self.graph.define(Op::Reduce(Reduction::Sum, self.shape()), &[self], shape)
    }

    /// The greatest element, or NaN if any is: NumPy's `max`.
    #[track_caller]
    pub fn greatest(self) -> Self {
        self.graph.define(Op::Reduce(Reduction::Maximum, self.shape()), &[self], SCALAR)
    }

    /// The least element, or NaN if any is: NumPy's `min`.
    #[track_caller]
    pub fn least(self) -> Self {
        -(-self).greatest()
    }

    /// The same as [`greatest`](Self::greatest).
    #[track_caller]
    pub fn maximum(self) -> Self {
        self.greatest()
    }

    /// The inner product.
    #[track_caller]
    pub fn dot(self, other: Self) -> Self {
        (self * other).sum()
    }

    /// The Euclidean norm.
    #[track_caller]
    pub fn norm(self) -> Self {
        self.dot(self).sqrt()
    }

    /// Convolves along the last axis by FFT, with zeros beyond its ends. Element `i` of the
    /// result is the sum over `j` of `tap(i - j)` times element `j`.
    #[track_caller]
    pub fn convolve_rows(self, tap: impl Fn(isize) -> f32) -> Self {
        let columns = self.shape()[2] as isize;
        let taps = Shared((1 - columns..columns).map(tap).collect());
        self.graph.define(Op::Primitive(Primitive::Filter(taps)), &[self], self.shape())
    }

    #[track_caller]
    pub(in crate::graph) fn map(self, arithmetic: Arithmetic, others: &[Self]) -> Self {
        let mut shape = self.shape();
        for other in others {
            let Some(common) = common_shape(shape, other.shape()) else {
                let (name, other) = (arithmetic.name(), other.shape());
                return self.graph.mistake(format!(
                    "`{name}` cannot combine the shapes {shape:?} and {other:?}"
                ));
            };
            shape = common;
        }
        self.graph.define(Op::Map(arithmetic), &[&[self], others].concat(), shape)
    }
}

pub(super) fn common_shape(a: Shape, b: Shape) -> Option<Shape> {
    let compatible = (0..3).all(|axis| a[axis] == b[axis] || a[axis] == 1 || b[axis] == 1);
    compatible.then(|| [0, 1, 2].map(|axis| a[axis].max(b[axis])))
}

impl fmt::Debug for Tensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor{:?}", self.shape())
    }
}
