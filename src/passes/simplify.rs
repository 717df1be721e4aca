//! Folds constants, applies identities, shares common subexpressions and drops dead code.
//!
//! No rule changes a finite result: `x * 0` stays, because `x` may be NaN, and nothing is
//! reassociated.

use std::collections::HashMap;

use slotmap::SlotMap;

use crate::graph::{
    Arithmetic, Bits, Block, Loop, Node, Op, Program, Statement, Value, keep_only, loops,
};

pub(super) fn run(program: &mut Program) {
    let mut simplifier =
        Simplifier { nodes: &mut program.nodes, replaced: HashMap::new(), known: HashMap::new() };
    program.body = simplifier.block(std::mem::take(&mut program.body));
    for (_, value) in &mut program.outputs {
        *value = simplifier.resolve(*value);
    }
    drop_unused(program);
}

pub(super) fn drop_unused(program: &mut Program) {
    let outputs = program.outputs.iter().map(|&(_, value)| value);
    let live = program.needed_for(outputs, &loops(&program.body));
    keep_only(&mut program.body, &live);
}

struct Simplifier<'a> {
    nodes: &'a mut SlotMap<Value, Node>,
    replaced: HashMap<Value, Value>,
    /// The visible values, by what they compute.
    known: HashMap<Node, Value>,
}

impl Simplifier<'_> {
    fn resolve(&self, value: Value) -> Value {
        *self.replaced.get(&value).unwrap_or(&value)
    }

    fn block(&mut self, block: Block<Value>) -> Block<Value> {
        let mut kept = Vec::new();
        for statement in block {
            kept.extend(match statement {
                Statement::Step(value) => self.step(value).map(Statement::Step),
                Statement::Loop(inner) => self.repeat(inner).map(Statement::Loop),
            });
        }
        for statement in &kept {
            if let &Statement::Step(value) = statement {
                self.known.remove(&self.nodes[value]);
            }
        }
        kept
    }

    fn step(&mut self, value: Value) -> Option<Value> {
        let mut node = self.nodes[value].clone();
        node.operands.iter_mut().for_each(|operand| *operand = self.resolve(*operand));
        if let Some(number) = self.folded(&node) {
            node = Node { op: Op::Constant(Bits::new(number)), operands: Vec::new(), ..node };
        }
        if let Some(equal) = self.identity(&node).or(self.known.get(&node).copied()) {
            self.replaced.insert(value, equal);
            self.nodes[equal].origin = self.nodes[equal].origin.or(node.origin);
            return None;
        }
        self.known.insert(node.clone(), value);
        self.nodes[value] = node;
        Some(value)
    }

    fn repeat(&mut self, mut inner: Loop<Value>) -> Option<Loop<Value>> {
        // A loop with no trips, or one that hands a value on untouched, leaves it as it was.
        inner.carries.retain_mut(|carry| {
            carry.initial = self.resolve(carry.initial);
            let changes = inner.trips > 0 && (carry.next != carry.current || inner.watch.is_some());
            if !changes {
                self.replaced.extend([(carry.current, carry.initial), (carry.last, carry.initial)]);
            }
            changes
        });
        let mut inner = inner.map_body(|body| self.block(body));
        inner.carries.iter_mut().for_each(|carry| carry.next = self.resolve(carry.next));
        (!inner.carries.is_empty()).then_some(inner)
    }

    /// The number that a node holds everywhere, if that is known now.
    fn folded(&self, node: &Node) -> Option<f32> {
        let constant = |&operand: &Value| self.nodes[operand].constant();
        match &node.op {
            Op::Map(arithmetic) => {
                let numbers = node.operands.iter().map(constant).collect::<Option<Vec<f32>>>()?;
                let mut result = [0.0];
                arithmetic.apply(&numbers.chunks(1).collect::<Vec<_>>(), &mut result);
                Some(result[0])
            }
            // One number alone is a parameter.
            Op::Table(numbers) if numbers.len() > 1 => {
                numbers.iter().all(|&number| number == numbers[0]).then(|| numbers[0])
            }
            _ if node.describe().keeps_zero => {
                constant(&node.operands[0]).filter(|&number| number == 0.0)
            }
            _ => None,
        }
    }

    /// An existing value that a node merely repeats.
    fn identity(&self, node: &Node) -> Option<Value> {
        use Arithmetic::{Add, Choose, Copy, Div, DivOrZero, Max, Min, Mul, Neg, Sub};
        let is = |value: Value, number: f32| self.nodes[value].constant() == Some(number);
        let same = match (&node.op, &node.operands[..]) {
            (Op::Map(Copy) | Op::Reduce(..), &[a]) => a,
            (Op::Map(Add | Sub), &[a, b]) | (Op::Map(Add), &[b, a]) if is(b, 0.0) => a,
            (Op::Map(Mul | Div | DivOrZero), &[a, b]) | (Op::Map(Mul), &[b, a]) if is(b, 1.0) => a,
            (Op::Shift(shift), &[a]) if shift.by == 0 && shift.step == shift.per => a,
            (Op::Map(Min | Max), &[a, b]) if a == b => a,
            (Op::Map(Neg), &[a]) if self.nodes[a].op == Op::Map(Neg) => self.nodes[a].operands[0],
            (Op::Map(Choose), &[test, a, b]) => {
                if self.nodes[test].constant()? != 0.0 {
                    a
                } else {
                    b
                }
            }
            _ => return None,
        };
        (self.nodes[same].shape == node.shape).then_some(same)
    }
}
