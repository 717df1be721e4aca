//! How an array's elements are arranged in memory.

use std::fmt;

use crate::data::{Element, Order, SCALAR, Shape};
use crate::graph::Origin;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub shape: Shape,
    pub order: Order,
    pub element: Element,
    /// That of the value which it holds. It goes along to the value's tiles and copies.
    pub origin: Origin,
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let order = match self.order {
            Order::RowMajor => "",
            Order::ZFastest => ", z fastest",
            Order::RowsFastest => ", rows fastest",
        };
        let element = match self.element {
            Element::F32 => "",
            Element::F64 => " of f64",
            Element::I64 => " of i64",
            Element::U16 => " of u16",
        };
        write!(f, "{:?}{element}{order}", self.shape)
    }
}

impl Layout {
    /// A row-major array of `f32`.
    pub fn row_major(shape: Shape) -> Self {
        Self { shape, order: Order::RowMajor, element: Element::F32, origin: Origin::default() }
    }

    /// The same with another type of element.
    pub fn of(self, element: Element) -> Self {
        Self { element, ..self }
    }

    /// The same for a value of this origin.
    pub fn holding(self, origin: Origin) -> Self {
        Self { origin, ..self }
    }

    /// Whether it is a single `f32`. A matrix of one `f64` is not.
    pub fn is_scalar(&self) -> bool {
        (self.shape, self.element) == (SCALAR, Element::F32)
    }

    /// The shape of the `f32` array that has a row-major matrix's bytes.
    pub fn as_floats(&self) -> Shape {
        let [planes, rows, columns] = self.shape;
        [planes, rows, columns * self.element.bytes() / 4]
    }

    /// The extents from slowest to fastest.
    pub fn extents(&self) -> Shape {
        self.order.axes().map(|axis| self.shape[axis])
    }

    /// The length of a line along the fastest axis. The projectors' lines are padded for 16-byte
    /// loads; padding holds garbage.
    pub fn pitch(&self) -> usize {
        match self.extents()[2] {
            extent if extent > 2 && self.order != Order::RowMajor => extent.next_multiple_of(4),
            extent => extent,
        }
    }

    /// The elements that it occupies, padding included.
    pub fn span(&self) -> usize {
        self.extents()[0] * self.extents()[1] * self.pitch()
    }

    pub fn bytes(&self) -> u64 {
        (self.span() * self.element.bytes()) as u64
    }

    /// Each axis's stride in elements. That of an axis of extent one is zero, which broadcasts it.
    pub fn strides(&self) -> [usize; 3] {
        let mut strides = [0; 3];
        for (axis, stride) in
            self.order.axes().into_iter().zip([self.extents()[1] * self.pitch(), self.pitch(), 1])
        {
            strides[axis] = if self.shape[axis] == 1 { 0 } else { stride };
        }
        strides
    }

    /// Whether each element has the same address in both.
    pub fn matches(&self, other: &Layout) -> bool {
        (self.shape, self.element, self.strides(), self.span())
            == (other.shape, other.element, other.strides(), other.span())
    }
}
