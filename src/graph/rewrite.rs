//! What the transformations of loops share: copying a block, saving a value on each trip, and
//! dropping what is not needed.

use std::collections::{HashMap, HashSet};

use super::{Bits, Block, Carry, Loop, Node, Op, Origin, Program, Shared, Statement, Value};
use crate::geometry::Subsets;

/// The copy of each value that has one.
pub(crate) type Renaming = HashMap<Value, Value>;

impl Program {
    /// A block that computes the same in new values. It reads the copies that `renamed` has, and adds
    /// its own to those. Its loops are not watched.
    pub fn copy_block(&mut self, block: &Block<Value>, renamed: &mut Renaming) -> Block<Value> {
        let copy = |statement: &Statement<Value>| match statement {
            &Statement::Step(value) => Statement::Step(self.copy_value(value, renamed)),
            Statement::Loop(inner) => Statement::Loop(self.copy_loop(inner, renamed)),
        };
        block.iter().map(copy).collect()
    }

    pub fn copy_loop(&mut self, inner: &Loop<Value>, renamed: &mut Renaming) -> Loop<Value> {
        let counter = self.copy_value(inner.counter, renamed);
        for value in inner.carries.iter().flat_map(|carry| [carry.current, carry.last]) {
            self.copy_value(value, renamed);
        }
        let body = self.copy_block(&inner.body, renamed);
        let carry = |own: &Carry| {
            let [initial, current, next, last] = [own.initial, own.current, own.next, own.last]
                .map(|value| *renamed.get(&value).unwrap_or(&value));
            Carry { initial, current, next, last }
        };
        let carries = inner.carries.iter().map(carry).collect();
        Loop { segments: inner.segments.clone(), ..Loop::new(inner.trips, counter, carries, body) }
    }

    pub fn copy_value(&mut self, value: Value, renamed: &mut Renaming) -> Value {
        let mut node = self.nodes[value].clone();
        node.operands.iter_mut().for_each(|own| *own = *renamed.get(own).unwrap_or(own));
        renamed.insert(value, self.nodes.insert(node));
        renamed[&value]
    }

    /// Has a loop assign one of its values to a new stack. Returns the zeros that the stack starts
    /// from, which the caller must define before the loop, and the stack after the loop.
    pub fn save(&mut self, inner: &mut Loop<Value>, value: Value, stack: Subsets) -> [Value; 2] {
        let Node { shape: [_, rows, columns], origin, .. } = self.nodes[value];
        let (shape, name) = ([stack.views(), rows, columns], Some(self.labels.number("saved")));
        let mut new = |op, operands: &[Value]| {
            let origin = Origin { name, ..origin };
            self.nodes.insert(Node { op, operands: operands.into(), shape, origin })
        };
        let [initial, current, last] =
            [Op::Constant(Bits::new(0.0)), Op::Carried, Op::Carried].map(|op| new(op, &[]));
        let next = new(Op::Assign(Shared::new(stack)), &[current, value, inner.counter]);
        // At once, so that the value may still be updated in place afterwards.
        let defines = |statement: &Statement<Value>| matches!(statement, &Statement::Step(own) if own == value);
        let place = inner.body.iter().position(defines).map_or(0, |place| place + 1);
        inner.body.insert(place, Statement::Step(next));
        inner.carries.push(Carry { initial, current, next, last });
        [initial, last]
    }
}

/// Drops the steps and the carries that are not `live`, and the loops that carry nothing then.
pub(crate) fn keep_only(block: &mut Block<Value>, live: &HashSet<Value>) {
    block.retain_mut(|statement| match statement {
        Statement::Step(value) => live.contains(value),
        Statement::Loop(inner) => {
            inner
                .carries
                .retain(|carry| live.contains(&carry.last) || live.contains(&carry.current));
            keep_only(&mut inner.body, live);
            !inner.carries.is_empty()
        }
    });
}
