//! The graph as data: SSA values and the order that defines them.

use std::collections::{HashMap, HashSet};

use slotmap::{SlotMap, new_key_type};

use super::{Block, Carry, Description, Labels, Loop, Op, Origin};
use crate::data::{Shape, Storage};

new_key_type! {
    /// An array that is written once.
    pub(crate) struct Value;
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Node {
    pub op: Op,
    pub operands: Vec<Value>,
    pub shape: Shape,
    pub origin: Origin,
}

/// A node that `body` does not define is garbage.
#[derive(Clone, Debug, Default)]
pub(crate) struct Program {
    pub nodes: SlotMap<Value, Node>,
    pub body: Block<Value>,
    /// Every declared input, read or not.
    pub inputs: Vec<(String, Shape)>,
    /// For those that are known to be files.
    pub storage: HashMap<String, Storage>,
    pub outputs: Vec<(String, Value)>,
    pub warnings: Vec<String>,
    pub labels: Labels,
}

impl Program {
    pub fn has_files(&self) -> bool {
        !self.storage.is_empty()
    }

    /// The roots and all that they depend on. A carry is needed as a whole, and so is a watched
    /// loop.
    pub fn needed_for(
        &self,
        roots: impl IntoIterator<Item = Value>,
        loops: &[&Loop<Value>],
    ) -> HashSet<Value> {
        let mut carries: HashMap<Value, &[Carry]> = HashMap::new();
        for inner in loops {
            for carry in &inner.carries {
                let own = std::slice::from_ref(carry);
                let all = if inner.watch.is_some() { &inner.carries } else { own };
                carries.extend([(carry.current, own), (carry.last, all)]);
            }
        }
        let (mut needed, mut pending) = (HashSet::new(), Vec::from_iter(roots));
        while let Some(value) = pending.pop() {
            if needed.insert(value) {
                pending.extend(&self.nodes[value].operands);
                let carried = carries.get(&value).copied().into_iter().flatten();
                pending.extend(carried.flat_map(|carry| [carry.initial, carry.next, carry.last]));
            }
        }
        needed
    }
}

impl Node {
    pub fn leaf(op: Op, shape: Shape) -> Self {
        Self { op, operands: Vec::new(), shape, origin: Origin::default() }
    }

    pub fn describe(&self) -> Description {
        self.op.describe(self.shape)
    }

    /// The number that it holds everywhere, if it is a constant.
    pub fn constant(&self) -> Option<f32> {
        match self.op {
            Op::Constant(bits) => Some(bits.get()),
            _ => None,
        }
    }
}
