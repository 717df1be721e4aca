//! When each array is alive, counted in steps. A loop's body is counted once.
//!
//! An array that a loop reads but does not define lives to the loop's end, since the next trip
//! reads it again. For the same reason a loop's `next` state lives to the loop's end, and its
//! `current` state from the loop's start.

use slotmap::{SecondaryMap, SlotMap};

use crate::graph::{Block, Carry, Statement, Value};
use crate::plan::{Action, Layout};

#[derive(Clone, Copy, Debug)]
pub(super) struct Life {
    born: usize,
    dies: usize,
    /// Whether its last reader may overwrite it, because that reads each element only before it
    /// writes the same index.
    dies_in_place: bool,
    /// How many steps or loops read it.
    pub readers: usize,
}

impl Life {
    pub fn span(&self) -> (usize, usize) {
        (self.born, self.dies)
    }

    /// Whether some step touches both.
    pub fn overlaps(&self, other: &Life) -> bool {
        self.born <= other.dies && other.born <= self.dies
    }

    /// Whether they cannot share a buffer.
    pub fn conflicts(&self, other: &Life) -> bool {
        let hands_over = |old: &Life, new: &Life| old.dies_in_place && old.dies == new.born;
        self.overlaps(other) && !hands_over(self, other) && !hands_over(other, self)
    }
}

#[derive(Default)]
pub(super) struct Lives {
    /// In the order of definition.
    pub in_order: Vec<(Value, Life)>,
    pub carries: Vec<Carry>,

    /// Each value's place in `in_order`, and the depth of its definition.
    places: SecondaryMap<Value, (usize, usize)>,
    /// For each open loop, the values of the block around it that it reads.
    open: Vec<Vec<Value>>,
    now: usize,
}

impl Lives {
    pub fn new(body: &Block<Action>, layouts: &SlotMap<Value, Layout>) -> Self {
        let mut lives = Self::default();
        lives.block(body, layouts);
        lives
    }

    pub fn of(&self, value: Value) -> Life {
        self.in_order[self.places[value].0].1
    }

    fn define(&mut self, value: Value) {
        // A tile's sums are written again for each part of the source.
        if self.places.contains_key(value) {
            return;
        }
        self.places.insert(value, (self.in_order.len(), self.open.len()));
        self.in_order.push((
            value,
            Life { born: self.now, dies: self.now, dies_in_place: false, readers: 0 },
        ));
    }

    fn read(&mut self, value: Value, in_place: bool) {
        let (place, depth) = self.places[value];
        match self.open.get_mut(depth) {
            Some(read_by_loop) => read_by_loop.push(value),
            None => {
                let life = &mut self.in_order[place].1;
                life.dies_in_place = in_place && (life.dies < self.now || life.dies_in_place);
                life.readers += usize::from(life.dies < self.now);
                life.dies = self.now;
            }
        }
    }

    fn block(&mut self, block: &Block<Action>, layouts: &SlotMap<Value, Layout>) {
        for statement in block {
            self.now += 1;
            match statement {
                Statement::Step(Action::Launch(kernel)) => {
                    for read in kernel.reads() {
                        let is_whole = layouts[read.value].shape == kernel.domain;
                        // A reduction's result may be written while other threads still read the
                        // operand.
                        let only_stores = kernel
                            .split_outputs()
                            .0
                            .iter()
                            .all(|total| layouts[total.value].shape != kernel.domain);
                        self.read(read.value, read.pointwise && is_whole && only_stores);
                    }
                    kernel
                        .results()
                        .chain(kernel.scratch().iter().copied())
                        .for_each(|value| self.define(value));
                }
                Statement::Step(copy) => {
                    copy.reads().into_iter().for_each(|value| self.read(value, false));
                    copy.results().into_iter().for_each(|value| self.define(value));
                }
                Statement::Loop(inner) if inner.has_one_tile() => self.block(&inner.body, layouts),
                Statement::Loop(inner) => {
                    self.carries.extend(&inner.carries);
                    inner.carries.iter().for_each(|carry| self.read(carry.initial, false));
                    self.open.push(Vec::new());

                    inner.carries.iter().for_each(|carry| self.define(carry.current));
                    self.block(&inner.body, layouts);

                    self.now += 1;
                    inner.carries.iter().for_each(|carry| self.read(carry.next, false));
                    for value in self.open.pop().expect("pushed above") {
                        self.read(value, false);
                    }
                    inner.carries.iter().for_each(|carry| self.define(carry.last));
                }
            }
        }
    }
}
