//! One device's graph in the making, and the steps that cut and join its pieces of an array.
//!
//! All of that is shifts and elementwise arithmetic, so it fuses with its neighbours. A stencil
//! reads its halo straight from the message that brought it.

use crate::data::{Region, SCALAR, Shape};
use crate::graph::{
    Arithmetic, Bits, Block, Boundary, Node, Op, Origin, Program, Shift, Statement, Value,
};

/// A value of a device's graph that holds a region of one of the whole graph's.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    pub value: Value,
    pub region: Region,
}

/// Adds steps to the end of one block. They all have one origin.
pub(super) struct Writer<'a> {
    pub program: &'a mut Program,
    pub block: &'a mut Block<Value>,
    pub origin: Origin,
}

impl Writer<'_> {
    pub fn step(&mut self, op: Op, operands: &[Value], shape: Shape) -> Value {
        let node = Node { op, operands: operands.into(), shape, origin: self.origin };
        let value = self.program.nodes.insert(node);
        self.block.push(Statement::Step(value));
        value
    }

    pub fn constant(&mut self, number: f32, shape: Shape) -> Value {
        self.step(Op::Constant(Bits::new(number)), &[], shape)
    }

    /// Another region of what a piece holds. Beyond the piece it has zeros.
    pub fn fit(&mut self, mut piece: Piece, region: Region) -> Value {
        for axis in 0..2 {
            let (held, wanted) = (piece.region.range(axis), region.range(axis));
            if held != wanted {
                let is_inside = held.start <= wanted.start && wanted.end <= held.end;
                let boundary = if is_inside { Boundary::Clamp } else { Boundary::Zero };
                let by = wanted.start as isize - held.start as isize;
                let shift = Op::Shift(Shift::new(axis, held.len(), by, boundary));
                piece.region = piece.region.with_range(axis, wanted);
                piece.value = self.step(shift, &[piece.value], piece.region.shape);
            }
        }
        piece.value
    }

    /// Combines pieces that may overlap, in the order in which they are given.
    pub fn combine(&mut self, pieces: &[Piece], region: Region, how: Arithmetic) -> Value {
        let mut total = None;
        for &piece in pieces {
            let term = self.fit(piece, region);
            total =
                Some(total.map_or(term, |sum| self.step(Op::Map(how), &[sum, term], region.shape)));
        }
        total.unwrap_or_else(|| self.constant(0.0, region.shape))
    }

    /// A region from pieces that cover it, side by side along an axis.
    pub fn join(&mut self, pieces: &[Piece], axis: usize, region: Region) -> Value {
        match *pieces {
            [only] => self.fit(only, region),
            _ => {
                let extent = pieces[pieces.len() - 1].region.range(axis).end;
                self.shift(pieces, Shift::new(axis, extent, 0, Boundary::Clamp), region)
            }
        }
    }

    /// A region of a shift's result, from pieces that lie side by side along its axis.
    pub fn shift(&mut self, pieces: &[Piece], shift: Shift, region: Region) -> Value {
        let (axis, shape) = (shift.axis, region.shape);
        let (first, mut result) = (region.origin[axis], None);
        for &piece in pieces {
            let held = piece.region.range(axis);
            let source = self.fit(piece, region.with_range(axis, held.clone()));
            let wraps = shift.boundary == Boundary::Wrap;
            let own = Shift {
                extent: held.len(),
                phase: first * shift.step % shift.per,
                by: shift.position(first) - held.start as isize,
                boundary: if wraps && held.len() < shift.extent {
                    Boundary::Clamp
                } else {
                    shift.boundary
                },
                ..shift
            };
            let moved = self.step(Op::Shift(own), &[source], shape);
            result = Some(result.map_or(moved, |earlier| {
                let is_earlier = |&index: &usize| shift.source(index) < held.start;
                let edge = region.range(axis).take_while(is_earlier).count();
                let compared = [
                    self.step(Op::Coordinate(axis), &[], shape),
                    self.constant(edge as f32, SCALAR),
                ];
                let is_earlier = self.step(Op::Map(Arithmetic::Less), &compared, shape);
                self.step(Op::Map(Arithmetic::Choose), &[is_earlier, earlier, moved], shape)
            }));
        }
        result.expect("there is a piece")
    }
}
