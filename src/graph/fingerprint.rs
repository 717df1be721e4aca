//! A checksum of how some values are computed: every operation on the way to them, with its
//! constants.
//!
//! Checkpoints store it, so what is hashed here must never change.

use std::collections::{HashMap, HashSet};

use crc32fast::Hasher;

use super::{Block, Op, Primitive, Program, Routine, Statement, Value};

pub(super) struct Fingerprints<'a> {
    program: &'a Program,
    needed: &'a HashSet<Value>,
    known: HashMap<Value, u32>,
}

impl<'a> Fingerprints<'a> {
    /// Only the `needed` values are hashed.
    pub fn new(program: &'a Program, needed: &'a HashSet<Value>) -> Self {
        Self { program, needed, known: HashMap::new() }
    }

    /// Marks values that no step computes, such as a loop's counter and state, by their place in a
    /// list.
    pub fn name(&mut self, depth: usize, values: impl IntoIterator<Item = Value>) {
        let numbered = values.into_iter().zip(0..);
        self.known.extend(numbered.map(|(value, place)| (value, combine([depth as u32, place]))));
    }

    /// That of some values, whose blocks have been visited.
    pub fn of(&self, values: impl IntoIterator<Item = Value>) -> u32 {
        combine(values.into_iter().map(|value| self.known.get(&value).copied().unwrap_or(0)))
    }

    pub fn visit(&mut self, block: &Block<Value>, depth: usize) {
        for statement in block {
            match statement {
                Statement::Step(value) if self.needed.contains(value) => {
                    let node = &self.program.nodes[*value];
                    let [planes, rows, columns] = node.shape.map(|extent| extent as u32);
                    let operands = self.of(node.operands.iter().copied());
                    self.known.insert(
                        *value,
                        combine([of_op(&node.op), planes, rows, columns, operands]),
                    );
                }
                Statement::Step(_) => {}
                Statement::Loop(inner) => {
                    // An earlier solver's reports do not change its result, but its condition does.
                    let counts = |&(place, _): &(usize, _)| {
                        inner
                            .watch
                            .as_ref()
                            .is_none_or(|watch| place < watch.state || Some(place) == watch.stop())
                    };
                    let carries = Vec::from_iter(
                        inner.carries.iter().enumerate().filter(counts).map(|(_, carry)| carry),
                    );
                    self.name(
                        depth + 1,
                        [inner.counter]
                            .into_iter()
                            .chain(carries.iter().map(|carry| carry.current)),
                    );
                    self.visit(&inner.body, depth + 1);
                    let state =
                        self.of(carries.iter().flat_map(|carry| [carry.initial, carry.next]));
                    for (carry, place) in carries.iter().zip(0..) {
                        self.known.insert(carry.last, combine([inner.trips as u32, state, place]));
                    }
                }
            }
        }
    }
}

/// MurmurHash3's mixing. Nested CRCs would not notice `b` and `c` changing places in
/// `(a - b) - (c - d)`.
fn combine(numbers: impl IntoIterator<Item = u32>) -> u32 {
    numbers.into_iter().fold(1, |hash: u32, number| {
        let mixed = number.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
        (hash ^ mixed).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
    })
}

fn of_op(op: &Op) -> u32 {
    let mut hasher = Hasher::new();
    hasher.update(op.to_string().as_bytes());
    match op {
        Op::Table(numbers) | Op::Primitive(Primitive::Filter(numbers)) => {
            hasher.update(bytemuck::cast_slice(numbers))
        }
        Op::Primitive(Primitive::Custom(kernel)) => hasher.update(kernel.source.as_bytes()),
        Op::Select(subsets) | Op::Assign(subsets) => {
            hasher.update(bytemuck::cast_slice(&subsets.table()))
        }
        Op::Project(projection) => {
            hasher.update(&projection.system.checksum().to_le_bytes());
            projection
                .subsets
                .iter()
                .for_each(|subsets| hasher.update(bytemuck::cast_slice(&subsets.table())));
        }
        Op::Dense(Routine::Normal(system), _) => hasher.update(&system.checksum().to_le_bytes()),
        // Their text says it all.
        Op::Input(_)
        | Op::Constant(_)
        | Op::Coordinate(_)
        | Op::Counter
        | Op::Carried
        | Op::Map(_)
        | Op::Shift(_)
        | Op::Reduce(..)
        | Op::Primitive(Primitive::Lines(_) | Primitive::Host(_))
        | Op::Dense(..)
        | Op::Second(_)
        | Op::Send(_)
        | Op::Receive(_) => {}
    }
    hasher.finalize()
}
