//! Gives every buffer an offset in one arena: largest first, each in the tightest gap.
//!
//! Two buffers may overlap only if every use of one ends before the other's first use starts, in
//! any order that the streams allow. That is why streams cost memory.

use std::cmp::Reverse;

use slotmap::SecondaryMap;

use super::allocator::tightest_gap;
use super::coalesce::buffer_count;
use super::streams::Clock;
use crate::graph::{Block, Statement, Value, loops, steps};
use crate::plan::{ALIGNMENT, Array, Buffer, Step};

/// Returns the buffers and the bytes that they span. `starts` says for each step what has ended
/// before it.
pub(super) fn run(
    body: &Block<Step>,
    arrays: &SecondaryMap<Value, Array>,
    starts: &[Clock],
) -> (Vec<Buffer>, u64) {
    let mut lives = Lives::new(body, arrays, starts.first().map_or(1, |start| start.0.len()));
    // A copy beside a nest's kernels may be a trip ahead of them or behind, and a ring keeps rows
    // for the next trip.
    let nests = loops(body).into_iter().filter(|inner| inner.tiles.is_some());
    let beside = nests
        .flat_map(|nest| steps(&nest.body))
        .filter(|step| step.stream > 0 || step.action.is_ring());
    for tile in beside.filter_map(|step| step.action.copied()) {
        let life = lives.buffers[arrays[tile].buffer].as_mut().expect("it is copied");
        (life.buffer.life, life.end) = ([0, starts.len() - 1], lives.now.clone());
    }
    let (mut slots, ends): (Vec<Slot>, Vec<Clock>) =
        lives.finish().map(|life| (life.buffer, life.end)).unzip();
    let conflicts = conflicts(&slots, &ends, starts);
    place(&mut slots, &conflicts);
    let buffers = slots.iter().map(|slot| Buffer::whole(0, slot.offset, slot.bytes, slot.life));
    (buffers.collect(), slots.iter().map(end).fold(0, u64::max))
}

/// For steps on one stream: the first and the last during which each buffer holds something.
pub(super) fn lives(body: &Block<Step>, arrays: &SecondaryMap<Value, Array>) -> Vec<[usize; 2]> {
    Lives::new(body, arrays, 1).finish().map(|life| life.buffer.life).collect()
}

#[derive(Clone, Copy)]
struct Slot {
    offset: u64,
    bytes: u64,
    life: [usize; 2],
}

#[derive(Clone)]
struct Life {
    buffer: Slot,
    /// A time by which all its uses have ended.
    end: Clock,
    /// The depth of loops at its first write.
    depth: usize,
}

struct Lives<'a> {
    arrays: &'a SecondaryMap<Value, Array>,
    buffers: Vec<Option<Life>>,
    /// For each open loop, the buffers of the block around it that it touches. They live to its
    /// end.
    open: Vec<Vec<usize>>,
    /// A time by which all steps so far have ended.
    now: Clock,
}

impl<'a> Lives<'a> {
    fn new(body: &Block<Step>, arrays: &'a SecondaryMap<Value, Array>, streams: usize) -> Self {
        let (buffers, now) = (vec![None; buffer_count(arrays)], Clock(vec![0; streams]));
        let mut lives = Lives { arrays, buffers, open: Vec::new(), now };
        lives.block(body);
        lives
    }

    fn finish(self) -> impl Iterator<Item = Life> {
        self.buffers.into_iter().map(|life| life.expect("every buffer is written"))
    }

    fn block(&mut self, block: &Block<Step>) {
        for statement in block {
            match statement {
                Statement::Step(step) => self.step(step),
                Statement::Loop(inner) if inner.has_one_tile() => self.block(&inner.body),
                Statement::Loop(inner) => {
                    self.open.push(Vec::new());
                    inner.carries.iter().for_each(|carry| {
                        self.hold_through_loops(self.arrays[carry.current].buffer)
                    });
                    self.block(&inner.body);
                    for buffer in self.open.pop().expect("pushed above") {
                        let life = self.buffers[buffer].as_mut().expect("written before the loop");
                        life.end = self.now.clone();
                        life.buffer.life[1] =
                            self.now.0.iter().max().expect("there is a stream") - 1;
                    }
                }
            }
        }
    }

    fn step(&mut self, step: &Step) {
        // A nest is ordered as on one stream.
        let stream = step.stream.min(self.now.0.len() - 1);
        self.now.0[stream] = step.id + 1;
        for value in step.action.reads().into_iter().chain(step.action.writes()) {
            let Array { layout, buffer } = self.arrays[value];
            let life = self.buffers[buffer].get_or_insert_with(|| Life {
                buffer: Slot { offset: 0, bytes: layout.bytes(), life: [step.id; 2] },
                end: Clock(vec![0; self.now.0.len()]),
                depth: self.open.len(),
            });
            (life.end.0[stream], life.buffer.life[1]) = (step.id + 1, step.id);
            self.hold_through_loops(buffer);
        }
    }

    fn hold_through_loops(&mut self, buffer: usize) {
        let depth = self.buffers[buffer].as_ref().expect("written before it is used").depth;
        if let Some(held) = self.open.get_mut(depth) {
            held.push(buffer);
        }
    }
}

/// For each buffer, those that it may not overlap.
fn conflicts(buffers: &[Slot], ends: &[Clock], starts: &[Clock]) -> Vec<Vec<usize>> {
    // For each step, what has ended before it and before all later ones. A buffer whose uses are
    // all among those is free from there on.
    let mut settled = starts.to_vec();
    for step in (1..settled.len()).rev() {
        let later = settled[step].clone();
        settled[step - 1].0.iter_mut().zip(later.0).for_each(|(own, later)| *own = later.min(*own));
    }
    let mut by_birth: Vec<usize> = (0..buffers.len()).collect();
    by_birth.sort_by_key(|&index| buffers[index].life[0]);

    let (mut conflicts, mut unsettled) = (vec![Vec::new(); buffers.len()], Vec::<usize>::new());
    for index in by_birth {
        let birth = buffers[index].life[0];
        unsettled.retain(|&other| !settled[birth].covers(&ends[other]));
        for &other in unsettled.iter().filter(|&&other| !starts[birth].covers(&ends[other])) {
            conflicts[index].push(other);
            conflicts[other].push(index);
        }
        unsettled.push(index);
    }
    conflicts
}

fn end(buffer: &Slot) -> u64 {
    (buffer.offset + buffer.bytes).next_multiple_of(ALIGNMENT)
}

fn place(buffers: &mut [Slot], conflicts: &[Vec<usize>]) {
    let mut order: Vec<usize> = (0..buffers.len()).collect();
    order.sort_by_key(|&index| Reverse(buffers[index].bytes));
    let mut is_placed = vec![false; buffers.len()];
    for index in order {
        let mut neighbours: Vec<Slot> = conflicts[index]
            .iter()
            .filter(|&&other| is_placed[other])
            .map(|&other| buffers[other])
            .collect();
        neighbours.sort_by_key(|buffer| buffer.offset);
        let taken = neighbours.iter().map(|neighbour| neighbour.offset..end(neighbour));
        buffers[index].offset = tightest_gap(taken, buffers[index].bytes);
        is_placed[index] = true;
    }
}
