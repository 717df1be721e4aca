//! Gives every array an offset in one arena.
//!
//! Arrays whose lives do not overlap first merge into buffers: a carry's values always, then the
//! two ends of a copy, which removes it, then a kernel's result with an operand that dies there.
//! Buffers are placed largest first, each in the tightest gap among those alive with it.

mod lives;

use std::cmp::Reverse;
use std::collections::HashMap;

use petgraph::unionfind::UnionFind;
use slotmap::SecondaryMap;

use super::Draft;
use crate::graph::{Value, map_steps, steps};
use crate::plan::{Action, Array, Buffer, Kernel};
use lives::{Life, Lives};

/// Keeps every buffer on whole cache lines.
const ALIGNMENT: u64 = 256;

pub(super) struct Memory {
    pub arrays: SecondaryMap<Value, Array>,
    pub buffers: Vec<Buffer>,
    pub arena_bytes: u64,
}

pub(super) fn run(draft: &mut Draft, in_place: bool) -> Memory {
    let lives = Lives::new(draft);
    let mut sharing = Sharing::new(&lives);
    for carry in &lives.carries {
        for value in [carry.initial, carry.next, carry.last] {
            sharing.merge(carry.current, value);
        }
    }
    let kernels: Vec<&Kernel> = steps(&draft.body).into_iter().filter_map(Action::kernel).collect();
    let copies = kernels.iter().rev().filter_map(|kernel| Some((kernel.copied()?, kernel.result)));
    let updates = kernels.iter().flat_map(|kernel| {
        kernel
            .reads()
            .into_iter()
            .filter(|read| in_place && read.pointwise)
            .map(|read| (read.value, kernel.result))
    });
    for (operand, result) in copies.chain(updates) {
        if draft.layouts[operand].matches(&draft.layouts[result])
            && sharing.can_merge(operand, result)
        {
            sharing.merge(operand, result);
        }
    }
    draft.body = map_steps(std::mem::take(&mut draft.body), &mut |action| {
        let is_needless = |kernel: &Kernel| {
            kernel.copied().is_some_and(|from| sharing.class(from) == sharing.class(kernel.result))
        };
        (!action.kernel().is_some_and(is_needless)).then_some(action)
    });

    let (mut arrays, mut numbers, mut requests) = (SecondaryMap::new(), HashMap::new(), Vec::new());
    for &(value, _) in &lives.in_order {
        let (layout, class) = (draft.layouts[value], sharing.class(value));
        let buffer = *numbers.entry(class).or_insert_with(|| {
            requests.push((layout.bytes(), &sharing.lives[class][..]));
            requests.len() - 1
        });
        arrays.insert(value, Array { layout, buffer });
    }
    let counters = (4 * lives.deepest as u64).next_multiple_of(ALIGNMENT);
    let buffers = place(&requests, counters);
    let arena_bytes = buffers.iter().map(end).fold(counters, u64::max);
    Memory { arrays, buffers, arena_bytes }
}

/// Classes of arrays that share a buffer.
struct Sharing {
    index: SecondaryMap<Value, usize>,
    classes: UnionFind<usize>,
    /// At a class's representative, the lives of its members.
    lives: Vec<Vec<Life>>,
}

impl Sharing {
    fn new(lives: &Lives) -> Self {
        Self {
            index: lives.in_order.iter().map(|&(value, _)| value).zip(0..).collect(),
            classes: UnionFind::new(lives.in_order.len()),
            lives: lives.in_order.iter().map(|&(_, life)| vec![life]).collect(),
        }
    }

    fn class(&self, value: Value) -> usize {
        self.classes.find(self.index[value])
    }

    fn can_merge(&self, a: Value, b: Value) -> bool {
        !any_pair(&self.lives[self.class(a)], &self.lives[self.class(b)], Life::conflicts)
    }

    fn merge(&mut self, a: Value, b: Value) {
        let (first, second) = (self.class(a), self.class(b));
        if self.classes.union(first, second) {
            let kept = self.class(a);
            let moved = std::mem::take(&mut self.lives[first + second - kept]);
            self.lives[kept].extend(moved);
        }
    }
}

fn any_pair(a: &[Life], b: &[Life], test: fn(&Life, &Life) -> bool) -> bool {
    a.iter().any(|first| b.iter().any(|second| test(first, second)))
}

fn end(buffer: &Buffer) -> u64 {
    (buffer.offset + buffer.bytes).next_multiple_of(ALIGNMENT)
}

fn place(requests: &[(u64, &[Life])], start: u64) -> Vec<Buffer> {
    let mut buffers: Vec<Buffer> =
        requests.iter().map(|&(bytes, _)| Buffer { offset: start, bytes }).collect();
    let mut order: Vec<usize> = (0..requests.len()).collect();
    order.sort_by_key(|&index| Reverse(requests[index].0));
    for (placed, &index) in order.iter().enumerate() {
        let (bytes, lives) = requests[index];
        let meets = |other: &&usize| any_pair(lives, requests[**other].1, Life::meets);
        let mut neighbours: Vec<Buffer> =
            order[..placed].iter().filter(meets).map(|&other| buffers[other]).collect();
        neighbours.sort_by_key(|buffer| buffer.offset);

        let (mut free, mut gaps) = (start, Vec::new());
        for neighbour in &neighbours {
            if neighbour.offset >= free + bytes {
                gaps.push((neighbour.offset - free, free));
            }
            free = free.max(end(neighbour));
        }
        buffers[index].offset = gaps.into_iter().min().map_or(free, |(_, offset)| offset);
    }
    buffers
}
