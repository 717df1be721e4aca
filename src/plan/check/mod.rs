//! Checks a plan without trusting the passes, whose code it does not use.
//!
//! It runs the plan on names instead of numbers. The arena is cut into cells at every array's
//! ends, and each cell remembers which values it holds and which steps last touched it. A read
//! must find its value in every cell, and two steps that touch one cell, one of them writing, must
//! be ordered by their streams and waits. A loop's body is run twice: every trip destroys the same
//! cells, so the second sees all that a later one would.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::{Plan, Step};
use crate::error::{Error, Result};
use crate::graph::{Loop, Statement, Value};

type Verdict = std::result::Result<(), String>;

impl Plan {
    /// Proves that every step reads the values that the graph meant, in any order that the streams
    /// allow. Debug builds do this for every plan.
    pub fn check(&self) -> Result<()> {
        let ends = self
            .arrays
            .keys()
            .map(|value| bytes(self, value))
            .flat_map(|range| [range.start, range.end]);
        let cells = ends.map(|start| (start, Cell::default())).collect();
        let mut checker = Checker {
            plan: self,
            cells,
            now: 0,
            seen: HashMap::new(),
            tails: HashMap::new(),
            settled: 0,
        };
        checker.block(&self.body, 0).map_err(Error::Plan)
    }
}

fn bytes(plan: &Plan, value: Value) -> Range<u64> {
    plan.offset(value)..plan.offset(value) + plan.layout(value).bytes()
}

#[derive(Default)]
struct Cell {
    /// More than one where a loop has given a value a new name.
    holds: Vec<Value>,
    write: Option<Touch>,
    /// The last read on each stream since.
    reads: BTreeMap<usize, Touch>,
}

#[derive(Clone, Copy)]
struct Touch {
    step: usize,
    stream: usize,
    time: usize,
}

/// For each stream, the time of its last step that is known to have ended.
type Knowledge = BTreeMap<usize, usize>;

struct Checker<'a> {
    plan: &'a Plan,
    /// By their first byte.
    cells: BTreeMap<u64, Cell>,
    /// Counts steps as they are run.
    now: usize,
    /// What is known at the end of each step, and of each stream, since the last loop edge.
    seen: HashMap<usize, Knowledge>,
    tails: HashMap<usize, Knowledge>,
    /// Everything up to this time ended at that edge.
    settled: usize,
}

impl Checker<'_> {
    fn block(&mut self, block: &[Statement<Step>], depth: usize) -> Verdict {
        block.iter().try_for_each(|statement| match statement {
            Statement::Step(step) => {
                self.step(step, depth).map_err(|fault| format!("step {} {fault}", step.id))
            }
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

    /// A loop's edge: all streams meet, and the state takes new names without moving.
    fn hand_over(&mut self, names: Vec<(Value, Value)>) -> Verdict {
        (self.seen, self.tails, self.settled) = (HashMap::new(), HashMap::new(), self.now);
        for &(old, new) in &names {
            if !self.is_same_place(old, new) || !self.holds(old) {
                return Err(format!(
                    "a loop does not find its state in b{}",
                    self.plan.arrays[new].buffer
                ));
            }
        }
        for (_, new) in names {
            for (_, cell) in self
                .cells
                .range_mut(bytes(self.plan, new))
                .filter(|(_, cell)| !cell.holds.contains(&new))
            {
                cell.holds.push(new);
            }
        }
        Ok(())
    }

    fn holds(&self, value: Value) -> bool {
        self.cells.range(bytes(self.plan, value)).all(|(_, cell)| cell.holds.contains(&value))
    }

    fn is_same_place(&self, a: Value, b: Value) -> bool {
        self.plan.offset(a) == self.plan.offset(b)
            && self.plan.layout(a).matches(&self.plan.layout(b))
    }

    fn step(&mut self, step: &Step, depth: usize) -> Verdict {
        self.check_own_arrays(step, depth)?;
        let mut known = self.tails.get(&step.stream).cloned().unwrap_or_default();
        for wait in &step.waits {
            let ended = self
                .seen
                .get(wait)
                .ok_or_else(|| format!("waits for step {wait}, which is not before it"))?;
            for (&stream, &time) in ended {
                known.insert(stream, time.max(*known.get(&stream).unwrap_or(&0)));
            }
        }
        self.now += 1;
        known.insert(step.stream, self.now);
        let (own, settled) =
            (Touch { step: step.id, stream: step.stream, time: self.now }, self.settled);
        let follows = |other: &Touch| match other.time
            <= settled.max(*known.get(&other.stream).unwrap_or(&0))
        {
            true => Ok(()),
            false => Err(format!("races with step {}", other.step)),
        };

        for value in step.action.reads() {
            if !self.holds(value) {
                return Err(format!(
                    "does not find its operand in b{}",
                    self.plan.arrays[value].buffer
                ));
            }
            for (_, cell) in self.cells.range_mut(bytes(self.plan, value)) {
                cell.write.iter().try_for_each(follows)?;
                cell.reads.insert(step.stream, own);
            }
        }
        for value in step.action.writes() {
            for (_, cell) in self.cells.range_mut(bytes(self.plan, value)) {
                cell.write.iter().chain(cell.reads.values()).try_for_each(follows)?;
                *cell = Cell { holds: vec![value], write: Some(own), reads: BTreeMap::new() };
            }
        }
        self.seen.insert(step.id, known.clone());
        self.tails.insert(step.stream, known);
        Ok(())
    }

    /// A step's threads run in no order, so it may write over an operand only element by element.
    fn check_own_arrays(&self, step: &Step, depth: usize) -> Verdict {
        let overlap = |a: Value, b: Value| {
            let (a, b) = (bytes(self.plan, a), bytes(self.plan, b));
            a.start < b.end && b.start < a.end
        };
        let writes = step.action.writes();
        let counters = 4 * depth as u64;
        for (index, &written) in writes.iter().enumerate() {
            let (range, buffer) = (bytes(self.plan, written), self.plan.arrays[written].buffer);
            if range.start < counters || range.end > self.plan.arena_bytes {
                return Err(format!("writes b{buffer} outside the arena's room for arrays"));
            }
            let spoils_operand = step.action.kernel().is_some_and(|kernel| {
                let is_elementwise =
                    kernel.split_outputs().1.iter().any(|output| output.value == written);
                let is_update = |value| is_elementwise && self.is_same_place(value, written);
                kernel.reads().iter().any(|read| {
                    overlap(read.value, written) && !(read.pointwise && is_update(read.value))
                })
            });
            if spoils_operand || writes[..index].iter().any(|&other| overlap(other, written)) {
                return Err(format!("writes b{buffer} over an array that it still needs"));
            }
        }
        Ok(())
    }
}
