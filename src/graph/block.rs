//! Ordered steps and rolled loops: the skeleton that a graph and its plan share.

use std::ops::Range;
use std::sync::Arc;

use super::{Shared, Value, Watch};

/// Statements in the order in which they run. A step is a value in a graph, an action in a plan.
pub(crate) type Block<T> = Vec<Statement<T>>;

#[derive(Clone, Debug)]
pub(crate) enum Statement<T> {
    Step(T),
    Loop(Loop<T>),
}

/// The body may read any value defined before the loop. Its own values leave only as carries.
#[derive(Clone, Debug)]
pub(crate) struct Loop<T> {
    pub trips: usize,
    pub counter: Value,
    pub carries: Vec<Carry>,
    /// If it makes a part of a longer loop's trips: what its counter runs through on each trip of
    /// the loop around it. `trips` is then the most of those.
    pub segments: Option<Arc<[Range<usize>]>>,
    /// If it has one, passes keep the carries that the host sees, in order.
    pub watch: Option<Shared<Watch>>,
    /// What it counts, if it is a plan's loop over tiles. Such a loop has no counter or carries.
    pub tiles: Option<Level>,
    pub body: Block<T>,
}

/// The loops over tiles, from the outermost in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Level {
    /// Of a result's rows.
    Bands,
    /// Of its planes: slabs of a volume, or runs of views.
    Blocks,
    /// Of a projector's source. Their projections add up to one tile of the result.
    Parts,
    /// Of the output's slices, with the whole graph for its body. It has no other such loop inside.
    Slabs,
}

impl Level {
    /// Its place among the three numbers of a trip.
    pub fn index(self) -> usize {
        match self {
            Level::Bands => 0,
            Level::Blocks | Level::Slabs => 1,
            Level::Parts => 2,
        }
    }
}

/// One piece of a loop's state. The loop defines `current` and `last`, and reads the other two.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Carry {
    pub initial: Value,
    pub current: Value,
    pub next: Value,
    pub last: Value,
}

impl<T> Loop<T> {
    pub fn new(trips: usize, counter: Value, carries: Vec<Carry>, body: Block<T>) -> Self {
        Self { trips, counter, carries, segments: None, watch: None, tiles: None, body }
    }

    /// The carries that the host sees. Others may follow them.
    pub fn watched(&self) -> &[Carry] {
        &self.carries[..self.watch.as_ref().map_or(0, |watch| watch.state + watch.scalars())]
    }

    pub fn over_tiles(level: Level, trips: usize, body: Block<T>) -> Self {
        let (counter, carries) = Default::default();
        Self { tiles: Some(level), ..Self::new(trips, counter, carries, body) }
    }

    /// Whether it is a loop over only one tile, whose body might as well stand in its place.
    pub fn has_one_tile(&self) -> bool {
        self.tiles.is_some() && self.trips == 1
    }

    pub fn map_body<U>(self, map: impl FnOnce(Block<T>) -> Block<U>) -> Loop<U> {
        let Loop { trips, counter, carries, segments, watch, tiles, body } = self;
        Loop { trips, counter, carries, segments, watch, tiles, body: map(body) }
    }
}

/// Every step in order, those of a loop's body once.
pub(crate) fn steps<T>(block: &Block<T>) -> Vec<&T> {
    let mut all = Vec::new();
    for statement in block {
        match statement {
            Statement::Step(step) => all.push(step),
            Statement::Loop(inner) => all.extend(steps(&inner.body)),
        }
    }
    all
}

pub(crate) fn steps_mut<T>(block: &mut Block<T>) -> Vec<&mut T> {
    let steps = block.iter_mut().flat_map(|statement| match statement {
        Statement::Step(step) => vec![step],
        Statement::Loop(inner) => steps_mut(&mut inner.body),
    });
    steps.collect()
}

/// Every loop, the outer ones first.
pub(crate) fn loops<T>(block: &Block<T>) -> Vec<&Loop<T>> {
    let mut all = Vec::new();
    for statement in block {
        if let Statement::Loop(inner) = statement {
            all.push(inner);
            all.extend(loops(&inner.body));
        }
    }
    all
}

/// Replaces each step by any number of others, and keeps the loops.
pub(crate) fn map_steps<T, U, I: IntoIterator<Item = U>>(
    block: Block<T>,
    map: &mut impl FnMut(T) -> I,
) -> Block<U> {
    let mut mapped = Vec::new();
    for statement in block {
        match statement {
            Statement::Step(step) => mapped.extend(map(step).into_iter().map(Statement::Step)),
            Statement::Loop(inner) => {
                mapped.push(Statement::Loop(inner.map_body(|body| map_steps(body, map))))
            }
        }
    }
    mapped
}
