//! The operations. `describe` has what the compiler knows of each.

use std::hash::{Hash, Hasher};
use std::ops::{Deref, Range};
use std::sync::Arc;

use super::{CustomKernel, HostStep, Lines, Message, Precision, Routine, Shift};
use crate::data::{Element, Order, Shape};
use crate::geometry::{Subsets, System};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    Input(String),
    /// The same number at every index.
    Constant(Bits),
    /// A constant array, in row-major order.
    Table(Shared<[f32]>),
    /// The index along an axis.
    Coordinate(usize),
    /// A loop's trip number. Only subset operations read it, as their last operand.
    Counter,
    /// A value that a loop carries, as its body sees it or as it is left after the last trip.
    Carried,
    /// Elementwise, with axes of extent one broadcast to the result's shape.
    Map(Arithmetic),
    Shift(Shift),
    /// Reduces an operand of this shape along the axes on which the result has extent one.
    Reduce(Reduction, Shape),
    /// The current subset's views of an array; zero in an empty slot.
    Select(Shared<Subsets>),
    /// The first operand, with the current subset's views replaced by the second.
    Assign(Shared<Subsets>),
    Project(Projection),
    Primitive(Primitive),
    Dense(Routine, Precision),
    /// A factorization's other result: its pivots or its eigenvalues.
    Second(Element),
    /// Passes its operand to another device. Nothing reads its result.
    Send(Message),
    Receive(Message),
}

impl Op {
    /// The subsets by which it reads a loop's counter.
    pub fn subsets_mut(&mut self) -> Option<&mut Shared<Subsets>> {
        match self {
            Op::Select(subsets) | Op::Assign(subsets) => Some(subsets),
            Op::Project(projection) => projection.subsets.as_mut(),
            Op::Input(_)
            | Op::Constant(_)
            | Op::Table(_)
            | Op::Coordinate(_)
            | Op::Counter
            | Op::Carried
            | Op::Map(_)
            | Op::Shift(_)
            | Op::Reduce(..)
            | Op::Primitive(_)
            | Op::Dense(..)
            | Op::Second(_)
            | Op::Send(_)
            | Op::Receive(_) => None,
        }
    }
}

/// An operation that no pass knows by name: they handle it by its description alone. A new
/// operation goes here.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Primitive {
    /// Convolves along the last axis with `2 * columns - 1` taps, centered.
    Filter(Shared<[f32]>),
    Lines(Lines),
    Custom(Shared<CustomKernel>),
    Host(Shared<HostStep>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Projection {
    pub direction: Direction,
    pub system: Shared<System>,
    /// With none, all views.
    pub subsets: Option<Shared<Subsets>>,
}

impl Projection {
    /// The shape of its projections.
    pub fn range(&self) -> Shape {
        let [views, rows, columns] = self.system.scan.shape();
        [self.subsets.as_ref().map_or(views, |subsets| subsets.slots()), rows, columns]
    }

    /// The shapes of its operand and its result.
    pub fn shapes(&self) -> (Shape, Shape) {
        match self.direction.is_forward() {
            true => (self.system.grid.shape(), self.range()),
            false => (self.range(), self.system.grid.shape()),
        }
    }

    /// The slices that it reads for these rows of a view, if it is a forward one.
    pub fn slices_for(&self, view: usize, rows: Range<usize>) -> Range<usize> {
        // A voxel that lands between two rows reaches both.
        self.system.slices_for(view, rows, if self.direction.follows_rays() { 0.0 } else { 1.0 })
    }

    /// The axis orders of its operand and its result.
    pub fn orders(&self) -> [Order; 2] {
        match self.direction {
            _ if self.system.fourier.is_some() => [Order::RowMajor; 2],
            own if own.is_forward() => [Order::ZFastest, Order::RowsFastest],
            _ => [Order::RowsFastest, Order::ZFastest],
        }
    }

    /// The time for one element of its result, counted in a backprojection's voxel updates.
    pub fn cost(&self) -> f64 {
        /// That of a cell of a slice's spectrum, or of a sample of a view's.
        const PER_FREQUENCY: f64 = 20.0;
        let ([views, _, columns], [_, ny, nx]) = (self.range(), self.system.grid.shape());
        match (self.system.fourier, self.direction) {
            (Some(fourier), direction) => {
                let frequencies = fourier.cells[0] * fourier.cells[1] + views * fourier.samples();
                let slice = if direction.is_forward() { views * columns } else { ny * nx };
                PER_FREQUENCY * frequencies as f64 / slice as f64
            }
            (None, Direction::Forward) => ny.max(nx) as f64,
            (None, Direction::Splat | Direction::WeightedSplat) => 1.3 * ny.max(nx) as f64,
            (None, Direction::Back | Direction::WeightedBack) => self.views_of_voxel(),
            (None, Direction::Adjoint) => 2.0 * self.views_of_voxel(),
        }
    }

    /// How many of its views a backprojection takes for a voxel.
    fn views_of_voxel(&self) -> f64 {
        let (slots, all) = (self.range()[0] as f64, self.system.scan.shape()[0] as f64);
        self.system.climb.map_or(slots, |climb| {
            slots
                * (climb.views / all)
                    .min(climb.slices / self.system.grid.shape()[0] as f64)
                    .min(1.0)
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Direction {
    /// Line integrals by Joseph's method.
    Forward,
    /// The exact transpose of `Forward`.
    Adjoint,
    /// The sum over views of the projections, interpolated where each voxel lands.
    Back,
    /// `Back`, with each term times the square of the voxel's magnification.
    WeightedBack,
    /// The exact transposes of those two: each voxel is shared among the pixels where it lands.
    Splat,
    WeightedSplat,
}

impl Direction {
    /// Whether it goes from a volume to projections.
    pub fn is_forward(self) -> bool {
        matches!(self, Direction::Forward | Direction::Splat | Direction::WeightedSplat)
    }

    /// Whether its weights come from the rays, and not from where the voxels land.
    pub fn follows_rays(self) -> bool {
        matches!(self, Direction::Forward | Direction::Adjoint)
    }

    pub fn is_weighted(self) -> bool {
        matches!(self, Direction::WeightedBack | Direction::WeightedSplat)
    }

    pub fn transposed(self) -> Self {
        match self {
            Direction::Forward => Direction::Adjoint,
            Direction::Adjoint => Direction::Forward,
            Direction::Back => Direction::Splat,
            Direction::Splat => Direction::Back,
            Direction::WeightedBack => Direction::WeightedSplat,
            Direction::WeightedSplat => Direction::WeightedBack,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Direction::Forward => "forward",
            Direction::Adjoint => "adjoint",
            Direction::Back => "back",
            Direction::WeightedBack => "weighted_back",
            Direction::Splat => "splat",
            Direction::WeightedSplat => "weighted_splat",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Reduction {
    Sum,
    Maximum,
}

impl Reduction {
    pub fn name(self) -> &'static str {
        match self {
            Reduction::Sum => "sum",
            Reduction::Maximum => "maximum",
        }
    }

    pub fn identity(self) -> f64 {
        match self {
            Reduction::Sum => 0.0,
            Reduction::Maximum => f64::NEG_INFINITY,
        }
    }

    #[inline(always)]
    pub fn combine(self, a: f64, b: f64) -> f64 {
        match self {
            Reduction::Sum => a + b,
            Reduction::Maximum if a > b || a.is_nan() => a,
            Reduction::Maximum => b,
        }
    }
}

/// One row per elementwise operation: its name, its operands and what it computes.
macro_rules! arithmetic {
    ($($variant:ident $name:literal ($($operand:ident),+) => $value:expr;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(crate) enum Arithmetic {
            $($variant),+
        }

        impl Arithmetic {
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name),+
                }
            }

            pub fn arity(self) -> usize {
                match self {
                    $(Self::$variant => [$(stringify!($operand)),+].len()),+
                }
            }

            /// Applies it to runs of equal length. The match is outside the loops, so they
            /// vectorise.
            #[inline(always)]
            pub fn apply(self, operands: &[&[f32]], results: &mut [f32]) {
                let mut operands = operands.iter();
                match self {
                    $(Self::$variant => {
                        $(let $operand = &operands.next().expect("verified arity")[..results.len()];)+
                        for (index, result) in results.iter_mut().enumerate() {
                            $(let $operand = $operand[index];)+
                            *result = $value;
                        }
                    })+
                }
            }
        }
    };
}

arithmetic! {
    Copy "copy" (a) => a;
    Neg "neg" (a) => -a;
    Abs "abs" (a) => a.abs();
    Sqrt "sqrt" (a) => a.sqrt();
    Exp "exp" (a) => a.exp();
    Ln "ln" (a) => a.ln();
    Sin "sin" (a) => a.sin();
    Cos "cos" (a) => a.cos();
    Floor "floor" (a) => a.floor();
    Sign "sign" (a) => if a == 0.0 { 0.0 } else { a.signum() };
    Atan "atan" (a) => a.atan();
    Add "add" (a, b) => a + b;
    Sub "sub" (a, b) => a - b;
    Mul "mul" (a, b) => a * b;
    Div "div" (a, b) => a / b;
    DivOrZero "div_or_zero" (a, b) => if b == 0.0 { 0.0 } else { a / b };
    Pow "pow" (a, b) => a.powf(b);
    Min "min" (a, b) => if a < b || a.is_nan() { a } else { b };
    Max "max" (a, b) => if a > b || a.is_nan() { a } else { b };
    Less "less" (a, b) => f32::from(a < b);
    LessOrEqual "less_or_equal" (a, b) => f32::from(a <= b);
    Equal "equal" (a, b) => f32::from(a == b);
    Choose "choose" (a, b, c) => if a != 0.0 { b } else { c };
}

/// An `f32` that compares and hashes by its bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Bits(u32);

impl Bits {
    pub fn new(number: f32) -> Self {
        Self(number.to_bits())
    }

    pub fn get(self) -> f32 {
        f32::from_bits(self.0)
    }
}

/// Large immutable data that compares and hashes by identity.
#[derive(Debug)]
pub(crate) struct Shared<T: ?Sized>(pub Arc<T>);

impl<T> Shared<T> {
    pub fn new(data: T) -> Self {
        Self(Arc::new(data))
    }
}

impl<T: ?Sized> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: ?Sized> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: ?Sized> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T: ?Sized> Eq for Shared<T> {}

impl<T: ?Sized> Hash for Shared<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).cast::<()>().hash(state);
    }
}
