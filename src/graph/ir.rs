//! The graph as data: SSA values and the order that defines them.

use slotmap::{SlotMap, new_key_type};

use super::{Block, Op};
use crate::data::Shape;

new_key_type! {
    /// An array that is written once.
    pub(crate) struct Value;
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Node {
    pub op: Op,
    pub operands: Vec<Value>,
    pub shape: Shape,
}

/// A node that `body` does not define is garbage.
#[derive(Clone, Debug, Default)]
pub(crate) struct Program {
    pub nodes: SlotMap<Value, Node>,
    pub body: Block<Value>,
    /// Every declared input, read or not.
    pub inputs: Vec<(String, Shape)>,
    pub outputs: Vec<(String, Value)>,
    pub warnings: Vec<String>,
}

impl Node {
    pub fn leaf(op: Op, shape: Shape) -> Self {
        Self { op, operands: Vec::new(), shape }
    }

    /// The number that it holds everywhere, if it is a constant.
    pub fn constant(&self) -> Option<f32> {
        match self.op {
            Op::Constant(bits) => Some(bits.get()),
            _ => None,
        }
    }
}
