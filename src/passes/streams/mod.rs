//! Assigns streams and waits.
//!
//! Steps are taken in order. A stream is free for a step if all the heavy work that is queued on it
//! must end before that step anyway. The step takes its operand's stream if that is free, else
//! another free one, and else the one with the least heavy work. So independent projectors and
//! filters spread out, copies of inputs and outputs run beside them, and light kernels follow their
//! operands.
//!
//! A step depends on the steps whose buffers it reads or overwrites. Each has a vector clock of all
//! that ends before it does, and gets a wait only for what that clock does not already imply.
//!
//! A nest of loops over tiles has no barrier between its trips, and `overlap` has the rule for it.

mod overlap;

use slotmap::SecondaryMap;

use super::coalesce::buffer_count;
use crate::graph::{Block, Statement, Value, loops, steps_mut};
use crate::plan::{Action, Array, Kernel, Rates, Step, Transfer, Trip, Whole};

/// For each stream, one more than the id of its last step that has ended.
#[derive(Clone, Debug)]
pub(super) struct Clock(pub Vec<usize>);

impl Clock {
    pub fn covers(&self, other: &Clock) -> bool {
        self.0.iter().zip(&other.0).all(|(own, other)| own >= other)
    }

    pub fn join(&mut self, other: &Clock) {
        self.0.iter_mut().zip(&other.0).for_each(|(own, &other)| *own = other.max(*own));
    }
}

/// Returns the steps, and for each what has ended before it starts. With a nest, that is as if
/// there were one stream.
pub(super) fn run(
    mut body: Block<Action>,
    arrays: &SecondaryMap<Value, Array>,
    streams: usize,
) -> (Block<Step>, Vec<Clock>) {
    if streams > 1 && loops(&body).iter().any(|inner| inner.tiles.is_some()) {
        let (mut body, starts) = run(body, arrays, 1);
        for statement in &mut body {
            if let Statement::Loop(nest) = statement
                && loops(&nest.body).iter().all(|inner| inner.tiles.is_some())
            {
                overlap::run(&mut steps_mut(&mut nest.body), streams, arrays);
            }
        }
        return (body, starts);
    } else if streams > 1 {
        // Tables are tiny, and left where they are needed they would each look like a new branch.
        body.sort_by_key(|statement| {
            !matches!(
                statement,
                Statement::Step(Action::Fetch(Transfer { whole: Whole::Table(..), .. }))
            )
        });
    }

    let lane = Lane { clock: Clock(vec![0; streams]), load: 0.0, last_heavy: 0, last_copy: 0 };
    let mut assigner = Assigner {
        arrays,
        lanes: vec![lane; streams],
        done: Vec::new(),
        starts: Vec::new(),
        uses: vec![Uses::default(); buffer_count(arrays)],
        edge: 0,
        tiles: [1; 3],
    };
    (assigner.block(body), assigner.starts)
}

/// A stream, as it is after some step.
#[derive(Clone)]
struct Lane {
    clock: Clock,
    /// Its heavy work since the last loop edge.
    load: f64,
    /// Like a clock's entry, its last projector or filter, and its last input or output.
    last_heavy: usize,
    last_copy: usize,
}

/// The step that last wrote a buffer, and those that have read it since.
#[derive(Clone, Default)]
struct Uses {
    writer: Option<usize>,
    readers: Vec<usize>,
}

struct Assigner<'a> {
    arrays: &'a SecondaryMap<Value, Array>,
    lanes: Vec<Lane>,
    /// By step: its stream, and that stream after it.
    done: Vec<(usize, Lane)>,
    starts: Vec<Clock>,
    uses: Vec<Uses>,
    /// The first step after the last loop edge.
    edge: usize,
    /// The trips of the open loops over tiles.
    tiles: Trip,
}

impl Assigner<'_> {
    fn block(&mut self, block: Block<Action>) -> Block<Step> {
        let (mut statements, mut assigned) = (block.into_iter().peekable(), Vec::new());
        while let Some(statement) = statements.next() {
            let is_last = !matches!(statements.peek(), Some(Statement::Step(_)));
            assigned.push(match statement {
                Statement::Step(action) => Statement::Step(self.step(action, is_last)),
                Statement::Loop(inner) => {
                    self.barrier();
                    let outside = self.tiles;
                    inner.tiles.inspect(|&level| self.tiles[level.index()] = inner.trips);
                    let inner = inner.map_body(|body| self.block(body));
                    self.tiles = outside;
                    self.barrier();
                    Statement::Loop(inner)
                }
            });
        }
        assigned
    }

    /// A loop's start and end are barriers for all streams.
    fn barrier(&mut self) {
        self.edge = self.done.len();
        let all = Clock(
            self.lanes.iter().enumerate().map(|(stream, lane)| lane.clock.0[stream]).collect(),
        );
        self.lanes.iter_mut().for_each(|lane| (lane.clock, lane.load) = (all.clone(), 0.0));
    }

    /// The steps that must end before this one, latest first.
    fn dependencies(&mut self, id: usize, action: &Action) -> Vec<usize> {
        let mut before = Vec::new();
        for value in action.reads() {
            let uses = &mut self.uses[self.arrays[value].buffer];
            before.extend(uses.writer);
            uses.readers.push(id);
        }
        for value in action.writes() {
            let uses = &mut self.uses[self.arrays[value].buffer];
            before.extend(uses.writer.replace(id).into_iter().chain(uses.readers.drain(..)));
        }
        before.retain(|step| (self.edge..id).contains(step));
        before.sort_unstable_by(|a, b| b.cmp(a));
        before
    }

    /// `is_last` says that a barrier follows.
    fn step(&mut self, action: Action, is_last: bool) -> Step {
        let id = self.done.len();
        let before = self.dependencies(id, &action);
        let heavy = action.kernel().filter(|kernel| kernel.is_heavy());
        let stream = self.choose(&before, &action, is_last);

        let (lane, mut waits) = (&mut self.lanes[stream], Vec::new());
        for &step in &before {
            let (other, ended) = &self.done[step];
            if lane.clock.0[*other] <= step {
                lane.clock.join(&ended.clock);
                waits.push(step);
            }
        }
        waits.reverse();
        self.starts.push(lane.clock.clone());
        lane.clock.0[stream] = id + 1;
        if let Some(kernel) = heavy {
            (lane.last_heavy, lane.load) = (id + 1, lane.load + Rates::H100.arithmetic(kernel));
        } else if action.transfer().is_some_and(|copy| !matches!(copy.whole, Whole::Table(..))) {
            lane.last_copy = id + 1;
        }
        self.done.push((stream, lane.clone()));
        Step { stream, waits, tiles: self.tiles, ..Step::new(id, action) }
    }

    fn choose(&self, before: &[usize], action: &Action, is_last: bool) -> usize {
        let is_heavy = action.kernel().is_some_and(Kernel::is_heavy);
        if is_last && !is_heavy && action.kernel().is_some() {
            // Another stream would let nothing start sooner, and would cost memory.
            return before.first().map_or(0, |&step| self.done[step].0);
        }
        let streams = 0..self.lanes.len();
        // Work that all streams have already waited for delays no step.
        let least =
            |stream: usize| self.lanes.iter().map(|lane| lane.clock.0[stream]).min().unwrap_or(0);
        let mut needed = Clock(streams.clone().map(least).collect());
        before.iter().for_each(|&step| needed.join(&self.done[step].1.clock));

        // Copies share one bus and light kernels are brief, so only heavy steps avoid copies.
        let is_free = |&stream: &usize| {
            self.lanes[stream].clock.0.iter().zip(&needed.0).all(|(&reached, &needed)| {
                let behind = reached.checked_sub(1).map(|step| &self.done[step].1);
                behind.is_none_or(|lane| {
                    lane.last_heavy <= needed && (!is_heavy || lane.last_copy <= needed)
                })
            })
        };
        let mut preferred = before.iter().map(|&step| self.done[step].0).chain(streams);
        let lightest =
            preferred.clone().min_by(|&a, &b| self.lanes[a].load.total_cmp(&self.lanes[b].load));
        let fallback =
            if is_heavy || before.is_empty() { lightest } else { preferred.clone().next() };
        preferred.find(is_free).or(fallback).expect("there is a stream")
    }
}
