//! How an array's elements are arranged in memory.

use std::fmt;

use crate::data::Shape;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Order {
    /// As users see it.
    RowMajor,
    /// `(y, x, z)`: the projectors work on lines of voxels along z.
    ZFastest,
    /// `(view, column, row)`: and on detector columns.
    RowsFastest,
}

impl Order {
    /// The axes from slowest to fastest.
    pub fn axes(self) -> [usize; 3] {
        match self {
            Order::RowMajor => [0, 1, 2],
            Order::ZFastest => [1, 2, 0],
            Order::RowsFastest => [0, 2, 1],
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub shape: Shape,
    pub order: Order,
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let order = match self.order {
            Order::RowMajor => "",
            Order::ZFastest => ", z fastest",
            Order::RowsFastest => ", rows fastest",
        };
        write!(f, "{:?}{order}", self.shape)
    }
}

impl Layout {
    pub fn row_major(shape: Shape) -> Self {
        Self { shape, order: Order::RowMajor }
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
        self.span() as u64 * 4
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
        (self.shape, self.strides(), self.span()) == (other.shape, other.strides(), other.span())
    }
}
