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

    /// The roots and all that they depend on. A carry is needed as a whole, and with it all that the
    /// host sees of its loop.
    pub fn needed_for(
        &self,
        roots: impl IntoIterator<Item = Value>,
        loops: &[&Loop<Value>],
    ) -> HashSet<Value> {
        let mut carried: HashMap<Value, Vec<Value>> = HashMap::new();
        for inner in loops {
            for &Carry { initial, current, next, last } in &inner.carries {
                let watched = inner.watched().iter().map(|carry| carry.last);
                carried.insert(current, vec![last]);
                carried.insert(last, [initial, next].into_iter().chain(watched).collect());
            }
        }
        reachable(roots, |value| carried.get(&value).unwrap_or(&self.nodes[value].operands))
    }

    /// The roots and all that they are computed from, up to and with those at which the search `ends`.
    pub fn sources(
        &self,
        roots: impl IntoIterator<Item = Value>,
        loops: &[&Loop<Value>],
        ends: impl Fn(&Value) -> bool,
    ) -> HashSet<Value> {
        let carries = loops.iter().flat_map(|inner| &inner.carries);
        let carried: HashMap<Value, Vec<Value>> = carries
            .flat_map(|own| {
                [own.current, own.last].map(|value| (value, vec![own.initial, own.next]))
            })
            .collect();
        reachable(roots, |value| match ends(&value) {
            true => &[],
            false => carried.get(&value).unwrap_or(&self.nodes[value].operands),
        })
    }
}

/// The roots, and all that edges lead to from them.
pub(super) fn reachable<'a>(
    roots: impl IntoIterator<Item = Value>,
    edges: impl Fn(Value) -> &'a [Value],
) -> HashSet<Value> {
    let (mut found, mut pending) = (HashSet::new(), Vec::from_iter(roots));
    while let Some(value) = pending.pop() {
        if found.insert(value) {
            pending.extend(edges(value));
        }
    }
    found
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
