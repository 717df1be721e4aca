//! Checks a plan without trusting the passes, whose code it does not use.
//!
//! It runs the plan on names instead of numbers. The arena is cut into cells wherever an array
//! starts or ends, and each cell remembers which values it holds and which steps last touched it. A
//! read must find its value in every one of its cells. If two steps touch one cell and one of them
//! writes, their streams and waits must put them in order.
//!
//! A loop's body is run twice: every trip overwrites the same cells, so the second trip shows any
//! fault that a later one would have. Loops over `tiles` run every trip.

mod shards;
#[cfg(test)]
mod tests;
mod tiles;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use slotmap::SecondaryMap;

use super::{Plan, Space, Step};
use crate::error::{Error, Result};
use crate::graph::{Loop, Statement, Value};

type Verdict = std::result::Result<(), String>;

impl Plan {
    /// Proves that every step reads the values that the graph meant, in any order that the streams
    /// allow. Every plan in tiles or shards has passed this, and in debug builds every other too.
    pub fn check(&self) -> Result<()> {
        if !self.shares.is_empty() {
            return self.shares.iter().try_for_each(Plan::check).and_then(|()| self.check_shares());
        } else if self.has_all_shards() {
            shards::check(self).map_err(Error::Plan)?;
        }
        let (count, places) = cut_into_cells(self);
        let mut checker = Checker {
            plan: self,
            places: &places,
            cells: vec![Cell::default(); count],
            visited: HashSet::new(),
            now: 0,
            seen: HashMap::new(),
            tails: HashMap::new(),
            settled: 0,
            edges: HashMap::new(),
        };
        let constants = self.constants.iter().map(|&(value, _)| value);
        checker.fill(constants, 0).and_then(|()| checker.block(&self.body, 0)).map_err(Error::Plan)
    }

    /// Proves that the ranks' own plans fit together.
    pub(crate) fn check_shares(&self) -> Result<()> {
        shards::check_shares(self).map_err(Error::Plan)
    }
}

/// An array's bytes, with all spaces laid end to end.
fn bytes(plan: &Plan, value: Value) -> impl Iterator<Item = Range<u128>> + '_ {
    plan.buffer(value).chunks.iter().map(|chunk| {
        let space = match chunk.at.space {
            Space::Host => 0,
            Space::Scratch => 1,
            Space::Device(device) => 2 + device as u128,
        };
        let start = space << 64 | u128::from(chunk.at.offset);
        start..start + u128::from(chunk.bytes)
    })
}

/// For each array, the numbers of its chunks' cells.
type Places = SecondaryMap<Value, Vec<Range<usize>>>;

/// How many cells there are, and which each array has.
fn cut_into_cells(plan: &Plan) -> (usize, Places) {
    let ranges = plan.arrays.keys().flat_map(|value| bytes(plan, value));
    let mut edges = Vec::from_iter(ranges.flat_map(|range| [range.start, range.end]));
    edges.sort_unstable();
    edges.dedup();
    let cell = |byte| edges.partition_point(|&edge| edge < byte);
    let place = |value| bytes(plan, value).map(|range| cell(range.start)..cell(range.end));
    (edges.len(), plan.arrays.keys().map(|value| (value, place(value).collect())).collect())
}

fn overlap(plan: &Plan, a: Value, b: Value) -> bool {
    if [a, b].iter().any(|&value| plan.buffer(value).chunks.len() == 1) {
        let [few, many] = if plan.buffer(a).chunks.len() == 1 { [a, b] } else { [b, a] };
        return bytes(plan, few)
            .any(|a| bytes(plan, many).any(|b| a.start < b.end && b.start < a.end));
    }
    let own = |value, side| bytes(plan, value).map(move |range| (range.start, range.end, side));
    let (mut ranges, mut reached) = (Vec::from_iter(own(a, 0).chain(own(b, 1))), [0; 2]);
    ranges.sort_unstable();
    ranges.into_iter().any(|(start, end, side)| {
        reached[side] = end.max(reached[side]);
        start < reached[1 - side]
    })
}

#[derive(Clone, Default)]
struct Cell {
    /// More than one where a loop has given a value a new name.
    holds: Vec<Value>,
    write: Option<Touch>,
    /// The last read on each stream since.
    reads: Vec<Touch>,
}

impl Cell {
    /// Keeps the lists' memory, since a nest writes each cell on every trip.
    fn overwrite(&mut self, value: Value, write: Option<Touch>) {
        self.holds.clear();
        self.holds.push(value);
        self.write = write;
        self.reads.clear();
    }
}

#[derive(Clone, Copy)]
struct Touch {
    step: usize,
    stream: Lane,
    time: usize,
}

/// A device and one of its streams.
type Lane = [usize; 2];

/// For each stream, the time of its last step that is known to have ended.
type Knowledge = BTreeMap<Lane, usize>;

struct Checker<'a> {
    plan: &'a Plan,
    places: &'a Places,
    cells: Vec<Cell>,
    /// The steps that have run at least once. By address, since a faulty plan may repeat an id.
    visited: HashSet<*const Step>,
    /// Counts steps as they are run.
    now: usize,
    /// What is known at the end of each step, and of each stream, since the last loop edge.
    seen: HashMap<usize, Knowledge>,
    tails: HashMap<Lane, Knowledge>,
    /// Everything up to this time ended at that edge.
    settled: usize,
    /// In shards an edge settles only what its own device knows. This is that, by device.
    edges: HashMap<usize, Knowledge>,
}

fn learn(known: &mut Knowledge, more: &Knowledge) {
    for (&stream, &time) in more {
        known.entry(stream).and_modify(|own| *own = time.max(*own)).or_insert(time);
    }
}

impl<'a> Checker<'a> {
    fn cells_of(&self, value: Value) -> impl Iterator<Item = usize> + use<'a> {
        self.places[value].iter().cloned().flatten()
    }

    fn block(&mut self, block: &[Statement<Step>], depth: usize) -> Verdict {
        block.iter().try_for_each(|statement| match statement {
            Statement::Step(step) => {
                self.step(step, depth, 0..0).map_err(|fault| format!("step {} {fault}", step.id))
            }
            Statement::Loop(inner) if inner.tiles.is_some() => self.nest(inner, depth),
            Statement::Loop(inner) => self.repeat(inner, depth),
        })
    }

    fn repeat(&mut self, inner: &Loop<Step>, depth: usize) -> Verdict {
        self.hand_over(inner.carries.iter().map(|carry| (carry.initial, carry.current)).collect())?;
        self.block(&inner.body, depth + 1)?;
        self.hand_over(inner.carries.iter().map(|carry| (carry.next, carry.current)).collect())?;
        self.block(&inner.body, depth + 1)?;
        self.hand_over(inner.carries.iter().map(|carry| (carry.next, carry.last)).collect())
    }

    /// A loop's start or end: a barrier, at which the state takes new names and stays where it is.
    fn hand_over(&mut self, names: Vec<(Value, Value)>) -> Verdict {
        self.seen.clear();
        for ([device, _], known) in self.tails.drain() {
            match self.plan.has_all_shards() {
                true => learn(self.edges.entry(device).or_default(), &known),
                false => self.settled = self.now,
            }
        }
        for &(old, new) in &names {
            if !self.is_same_place(old, new) || !self.holds(old) {
                return Err(format!(
                    "a loop does not find its state in b{}",
                    self.plan.arrays[new].buffer
                ));
            }
        }
        for (_, new) in names {
            for cell in self.cells_of(new) {
                if !self.cells[cell].holds.contains(&new) {
                    self.cells[cell].holds.push(new);
                }
            }
        }
        Ok(())
    }

    fn holds(&self, value: Value) -> bool {
        self.cells_of(value).all(|cell| self.cells[cell].holds.contains(&value))
    }

    fn is_same_place(&self, a: Value, b: Value) -> bool {
        bytes(self.plan, a).eq(bytes(self.plan, b))
            && self.plan.layout(a).matches(&self.plan.layout(b))
    }

    /// Writes whole arrays at a barrier.
    fn fill(&mut self, values: impl Iterator<Item = Value> + Clone, depth: usize) -> Verdict {
        for value in values.clone() {
            self.check_room(value, depth)?;
            self.cells_of(value).for_each(|cell| self.cells[cell].overwrite(value, None));
        }
        match values.into_iter().find(|&value| !self.holds(value)) {
            Some(lost) => {
                Err(format!("b{} is written over as it is made", self.plan.arrays[lost].buffer))
            }
            None => Ok(()),
        }
    }

    /// On a first trip, the steps of its `nest` that it waits for may not have run.
    fn step(&mut self, step: &Step, depth: usize, nest: Range<usize>) -> Verdict {
        // The whole arrays that tiles come from and go to are checked for the nest as a whole, in
        // `tiles`.
        let (reads, writes) = (step.action.reads(), step.action.writes());
        // A step has the same arrays on every trip.
        if self.visited.insert(step) {
            self.check_own_arrays(step, &reads, &writes, depth)?;
        }
        let at_edge = || self.edges.get(&step.device).cloned().unwrap_or_default();
        let mut known = self.tails.remove(&step.lane()).unwrap_or_else(at_edge);
        for wait in &step.waits {
            let ended = self.seen.get(wait);
            if ended.is_none() && !nest.contains(wait) {
                return Err(format!("waits for step {wait}, which is not before it"));
            }
            ended.into_iter().for_each(|ended| learn(&mut known, ended));
        }
        self.now += 1;
        known.insert(step.lane(), self.now);
        let (own, settled) =
            (Touch { step: step.id, stream: step.lane(), time: self.now }, self.settled);
        let follows = |other: &Touch| match other.time
            <= settled.max(*known.get(&other.stream).unwrap_or(&0))
        {
            true => Ok(()),
            false => Err(format!("races with step {}", other.step)),
        };

        for value in reads.into_iter().chain(step.action.exchange().and_then(|own| own.source)) {
            if !self.holds(value) {
                return Err(format!(
                    "does not find its operand in b{}",
                    self.plan.arrays[value].buffer
                ));
            }
            for cell in self.cells_of(value) {
                let cell = &mut self.cells[cell];
                cell.write.iter().try_for_each(follows)?;
                cell.reads.retain(|read| read.stream != own.stream);
                cell.reads.push(own);
            }
        }
        for value in writes {
            for cell in self.cells_of(value) {
                let cell = &mut self.cells[cell];
                cell.write.iter().chain(&cell.reads).try_for_each(follows)?;
                cell.overwrite(value, Some(own));
            }
        }
        self.seen.insert(step.id, known.clone());
        self.tails.insert(step.lane(), known);
        Ok(())
    }

    fn check_room(&self, value: Value, depth: usize) -> Verdict {
        let (plan, buffer) = (self.plan, self.plan.buffer(value));
        let is_inside = buffer.chunks.iter().all(|chunk| {
            let room = match chunk.at.space {
                Space::Device(device) => 4 * depth as u64..plan.arenas[device],
                Space::Host => 0..plan.host_arena,
                Space::Scratch => 0..plan.scratch,
            };
            room.start <= chunk.at.offset && chunk.at.offset + chunk.bytes <= room.end
        });
        match is_inside && buffer.bytes() == plan.layout(value).bytes() {
            true => Ok(()),
            false => Err(format!(
                "writes b{} outside the arena's room for arrays",
                plan.arrays[value].buffer
            )),
        }
    }

    /// A step may use only its own device's arrays, and a distributed one has a share on each
    /// device. A kernel's threads run in no order, so it may overwrite an operand only element by
    /// element.
    fn check_own_arrays(
        &self,
        step: &Step,
        reads: &[Value],
        writes: &[Value],
        depth: usize,
    ) -> Verdict {
        let plan = self.plan;
        let is_on = |device, value: Value| matches!(plan.buffer(value).chunks[..], [only] if only.at.space == Space::Device(device));
        let distributed = step.action.dense().filter(|dense| dense.distribution.is_some());
        let lists = match distributed {
            // A rank that works in tiles sends and receives its arrays where they lie.
            _ if step.action.exchange().is_some() && !plan.has_all_shards() => [&[][..]; 3],
            Some(dense) => {
                [reads, &writes[..writes.len() - dense.workspaces.len()], &dense.workspaces]
            }
            None => [reads, writes, &[]],
        };
        for list in lists {
            let device = |index: usize| {
                distributed.map_or(step.device, |dense| index * dense.devices() / list.len())
            };
            if let Some(far) = (0..list.len()).find(|&index| !is_on(device(index), list[index])) {
                return Err(format!("cannot reach b{}", plan.arrays[list[far]].buffer));
            }
        }
        let assignment = step.action.kernel().and_then(|kernel| kernel.assignment());
        let kept = step.action.transfer().and_then(|store| Some([store.keeps?, store.array()?]));
        if let Some([old, new]) = assignment.or(kept)
            && !(self.is_same_place(old, new) && self.holds(old))
        {
            return Err(format!(
                "does not find the planes that it keeps in b{}",
                plan.arrays[new].buffer
            ));
        }
        for (index, &written) in writes.iter().enumerate() {
            self.check_room(written, depth)?;
            let spoils_operand = step.action.kernel().is_some_and(|kernel| {
                let is_elementwise =
                    kernel.split_outputs().1.iter().any(|output| output.value == written);
                let is_update = |value| is_elementwise && self.is_same_place(value, written);
                kernel.reads().iter().any(|read| {
                    overlap(plan, read.value, written) && !(read.pointwise && is_update(read.value))
                })
            });
            if spoils_operand || writes[..index].iter().any(|&other| overlap(plan, other, written))
            {
                return Err(format!(
                    "writes b{} over an array that it still needs",
                    plan.arrays[written].buffer
                ));
            }
        }
        Ok(())
    }
}
