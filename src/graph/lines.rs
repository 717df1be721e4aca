//! Operations that take an array line by line along one axis, and need all of each line.

use std::fmt;

use crate::data::Shape;

/// A GPU thread keeps a median's window in its registers.
pub(crate) const WIDEST_MEDIAN: usize = 127;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Lines {
    pub axis: usize,
    pub routine: LineRoutine,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum LineRoutine {
    /// The elements in rising order, with NaN last.
    Sort,
    /// Each element's index in that order. Of equal ones the earlier comes first.
    Ranks,
    /// The median of so many elements around each. The line is mirrored beyond its ends.
    Median(usize),
    /// The first operand, interpolated at the positions that the second holds.
    Gather,
    /// Its transpose: each element of the first operand is added at its position in the second.
    Scatter,
    /// Rows, interpolated by a [cubic](crate::geometry::cubic) with zeros beyond their ends. The
    /// second operand has `[shift, stretch]` for each, and element `i` is taken at `i + shift +
    /// stretch * i`. If it is `transposed`, the first operand's element `i` is spread from there.
    Resample { transposed: bool },
}

impl Lines {
    pub fn name(&self) -> &'static str {
        match self.routine {
            LineRoutine::Sort => "sort",
            LineRoutine::Ranks => "ranks",
            LineRoutine::Median(_) => "median",
            LineRoutine::Gather => "gather",
            LineRoutine::Scatter => "scatter",
            LineRoutine::Resample { transposed: false } => "resample",
            LineRoutine::Resample { transposed: true } => "spread",
        }
    }

    /// For one element, in a backprojection's voxel updates.
    pub fn cost(&self) -> f64 {
        match self.routine {
            LineRoutine::Sort | LineRoutine::Ranks | LineRoutine::Scatter => 120.0,
            LineRoutine::Median(width) => 16.0 + width as f64,
            LineRoutine::Gather | LineRoutine::Resample { .. } => 16.0,
        }
    }

    /// Whether it makes a result of `shape` from operands of these shapes.
    pub fn accepts(&self, operands: &[Shape], shape: Shape) -> bool {
        let spreads = |from: Shape, axis: usize| from[axis] == shape[axis] || from[axis] == 1;
        match (self.routine, operands) {
            _ if self.axis > 2 => false,
            (LineRoutine::Sort | LineRoutine::Ranks, &[only]) => only == shape,
            (LineRoutine::Median(width), &[only]) => {
                only == shape && width % 2 == 1 && width <= WIDEST_MEDIAN
            }
            (LineRoutine::Gather, &[source, positions]) => (0..3).all(|axis| {
                spreads(positions, axis) && (axis == self.axis || spreads(source, axis))
            }),
            (LineRoutine::Scatter, &[source, positions]) => {
                (0..3).all(|axis| match axis == self.axis {
                    true => positions[axis] == source[axis],
                    false => spreads(positions, axis) && source[axis] == shape[axis],
                })
            }
            (LineRoutine::Resample { .. }, &[source, lines]) => {
                (self.axis, &source[..2], &lines[1..]) == (2, &shape[..2], &[shape[1], 2][..])
                    && spreads(lines, 0)
            }
            _ => false,
        }
    }
}

impl fmt::Display for Lines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.routine {
            LineRoutine::Median(width) => write!(f, "median of {width} along {}", self.axis),
            _ => write!(f, "{} along {}", self.name(), self.axis),
        }
    }
}
