//! Moves loop invariants out of their loops, unless keeping them costs more than recomputing.
//!
//! A subset's forward projection of a constant volume, such as SART's row sums, becomes a
//! selection from one projection over all views. Column sums stay: kept, they would be a volume
//! for each subset, and fusion computes them beside the backprojection for next to nothing.

use std::collections::HashMap;

use slotmap::SlotMap;

use crate::data::elements;
use crate::graph::{Block, Direction, Fusion, Node, Op, Program, Projection, Statement, Value};

pub(super) fn run(program: &mut Program) {
    let mut hoister = Hoister {
        nodes: &mut program.nodes,
        open: vec![Vec::new()],
        depths: HashMap::new(),
        free: HashMap::new(),
    };
    hoister.block(std::mem::take(&mut program.body));
    program.body = hoister.open.pop().expect("the outermost block");
}

struct Hoister<'a> {
    nodes: &'a mut SlotMap<Value, Node>,
    /// The blocks being rebuilt, outermost first. A hoisted value lands just before its loop.
    open: Vec<Block<Value>>,
    /// The depth at which each value is defined.
    depths: HashMap<Value, usize>,
    /// For an invariant that was left in its loop, the depth to which it could move.
    free: HashMap<Value, usize>,
}

impl Hoister<'_> {
    fn block(&mut self, block: Block<Value>) {
        let depth = self.open.len() - 1;
        for statement in block {
            match statement {
                Statement::Step(value) => {
                    self.widen_to_all_views(value);
                    self.place(value);
                }
                Statement::Loop(inner) => {
                    self.depths.insert(inner.counter, depth + 1);
                    for carry in &inner.carries {
                        self.depths.extend([(carry.current, depth + 1), (carry.last, depth)]);
                    }
                    let inner = inner.map_body(|body| {
                        self.open.push(Vec::new());
                        self.block(body);
                        self.open.pop().expect("pushed above")
                    });
                    self.open[depth].push(Statement::Loop(inner));
                }
            }
        }
    }

    /// The outermost depth at which a value could be defined.
    fn reach(&self, value: Value) -> usize {
        *self.free.get(&value).unwrap_or(&self.depths[&value])
    }

    fn place(&mut self, value: Value) {
        let node = &self.nodes[value];
        let reach = node.operands.iter().map(|&operand| self.reach(operand)).max().unwrap_or(0);
        let mut depth = self.open.len() - 1;
        if reach < depth && self.is_cheaper_to_recompute(node) {
            self.free.insert(value, reach);
        } else {
            depth = reach;
            self.pull_operands(value, depth);
        }
        self.depths.insert(value, depth);
        self.open[depth].push(Statement::Step(value));
    }

    /// Elementwise arithmetic whose result is larger than all that it reads, or a shifted constant,
    /// such as the mask of a stencil's boundary.
    fn is_cheaper_to_recompute(&self, node: &Node) -> bool {
        let is_smaller = |operand: &Value| {
            let read = &self.nodes[*operand];
            read.describe().fusion == Fusion::Repeated && read.operands.is_empty()
                || self.free.contains_key(operand)
                || elements(read.shape) < elements(node.shape)
        };
        match node.op {
            Op::Map(_) => node.operands.iter().all(is_smaller),
            Op::Shift(_) => self.nodes[node.operands[0]].constant().is_some(),
            _ => false,
        }
    }

    /// Recomputes at `depth` the operands that were left deeper, and theirs.
    fn pull_operands(&mut self, value: Value, depth: usize) {
        let mut copies = HashMap::new();
        let mut pending = vec![(value, false)];
        while let Some((original, operands_done)) = pending.pop() {
            let mut node = self.nodes[original].clone();
            if copies.contains_key(&original) {
                continue;
            } else if !operands_done {
                pending.push((original, true));
                let deeper = node.operands.iter().filter(|operand| self.depths[operand] > depth);
                pending.extend(deeper.map(|&operand| (operand, false)));
                continue;
            }
            node.operands
                .iter_mut()
                .for_each(|operand| *operand = *copies.get(operand).unwrap_or(operand));
            if original == value {
                self.nodes[value] = node;
            } else {
                let copy = self.nodes.insert(node);
                copies.insert(original, copy);
                self.depths.insert(copy, depth);
                self.open[depth].push(Statement::Step(copy));
            }
        }
    }

    /// Worth it only if the result can leave another loop as well as the sweep.
    fn widen_to_all_views(&mut self, value: Value) {
        let node = self.nodes[value].clone();
        let (Op::Project(projection), &[volume, counter]) = (node.op, &node.operands[..]) else {
            return;
        };
        let Projection { direction: Direction::Forward, system, subsets: Some(subsets) } =
            projection
        else {
            return;
        };
        if self.reach(volume) + 1 < self.depths[&counter] {
            let whole = Projection { direction: Direction::Forward, system, subsets: None };
            let whole = self.nodes.insert(Node {
                shape: whole.range(),
                op: Op::Project(whole),
                operands: vec![volume],
                origin: node.origin,
            });
            self.place(whole);
            self.nodes[value] = Node {
                op: Op::Select(subsets),
                operands: vec![whole, counter],
                shape: node.shape,
                origin: node.origin,
            };
        }
    }
}
