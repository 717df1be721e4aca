//! What a loop's body can know of the trip that it is on.

use super::{Graph, Tensor};
use crate::geometry::Subsets;
use crate::graph::{Op, Shared};

/// The trip that a loop has reached, from [`Graph::trip`] or [`Projector::trip`](crate::Projector::trip).
///
/// A stack is several arrays of one shape, one after another along the first axis.
///
/// ```
/// use sinograph::Graph;
///
/// let g = Graph::new();
/// let (x, steps) = (g.input("x", [4, 8, 8]), g.input("steps", [50, 1, 1]));
/// // Each trip has a step of its own, and every tenth iterate is kept.
/// let (x, snapshots) = g.repeat(50, (x, g.zeros([5 * 4, 8, 8])), |(x, snapshots)| {
///     let x = x - g.trip().select(steps) * x.sin();
///     (x, g.trip().snapshot(snapshots, x))
/// });
/// g.output("snapshots", snapshots);
/// # g.check()?;
/// # Ok::<(), sinograph::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Trip<'g> {
    pub(super) graph: &'g Graph,
    /// A sweep over one subset has no loop.
    pub(super) counter: Option<Tensor<'g>>,
    pub(super) count: usize,
}

impl Graph {
    /// The trip of the innermost [`repeat`](Self::repeat) or [`iterate`](Self::iterate) whose body
    /// is being built.
    #[track_caller]
    pub fn trip(&self) -> Trip<'_> {
        let builder = self.builder.borrow();
        let open = builder.open.iter().rfind(|open| !open.is_over_subsets);
        let (count, counter) =
            open.map(|open| (open.trips, Tensor { graph: self, value: open.counter })).unzip();
        drop(builder);
        if counter.is_none() {
            let _ = self.mistake("there is no trip outside `repeat` and `iterate`".into());
        }
        Trip { graph: self, counter, count: count.unwrap_or(1) }
    }
}

impl<'g> Trip<'g> {
    /// How many trips the loop has, unless it stops early.
    pub fn count(self) -> usize {
        self.count
    }

    /// Its number, from 0, as a scalar.
    #[track_caller]
    pub fn index(self) -> Tensor<'g> {
        self.select(self.graph.indices(0, self.count.max(1)))
    }

    /// Its own array, from a stack that has one for each trip.
    #[track_caller]
    pub fn select(self, stack: Tensor<'g>) -> Tensor<'g> {
        let (shape @ [planes, rows, columns], count) = (stack.shape(), self.count.max(1));
        if planes % count != 0 {
            return self.graph.mistake(format!(
                "`select` needs as many planes for each of {count} trips, not the shape {shape:?}"
            ));
        }
        let Some(counter) = self.counter else { return stack };
        let Some(subsets) = self.subsets(count, planes / count) else { return stack };
        self.graph.define(Op::Select(subsets), &[stack, counter], [planes / count, rows, columns])
    }

    /// The stack with `x` put into it, if it is this trip's turn. The loop carries the stack.
    ///
    /// A stack with room for `n` arrays gets those of `n` evenly spaced trips, the last trip's last.
    /// With room for all, this is the inverse of [`select`](Self::select).
    #[track_caller]
    pub fn snapshot(self, stack: Tensor<'g>, x: Tensor<'g>) -> Tensor<'g> {
        let (shape, part, count) = (stack.shape(), x.shape(), self.count.max(1));
        if shape[1..] != part[1..] || shape[0] % part[0] != 0 || shape[0] / part[0] > count {
            return self.graph.mistake(format!(
                "a stack of snapshots must hold 1 to {count} arrays of the shape {part:?} along its \
                 first axis, and cannot have the shape {shape:?}"
            ));
        }
        let Some(counter) = self.counter else { return x };
        let Some(subsets) = self.subsets(shape[0] / part[0], part[0]) else { return stack };
        self.graph.define(Op::Assign(subsets), &[stack, x, counter], shape)
    }

    /// For a stack of so many parts, which go to evenly spaced trips.
    #[track_caller]
    fn subsets(self, parts: usize, planes: usize) -> Option<Shared<Subsets>> {
        let count = self.count.max(1);
        if count.saturating_mul(planes) > Subsets::MOST_VIEWS {
            let _ = self.graph.mistake(format!(
                "{count} trips of {planes} planes pass the limit of 2^24 planes; make fewer trips"
            ));
            return None;
        }
        let before = |trip: usize| trip * parts / count;
        let turns = (0..count).map(|trip| (before(trip + 1) > before(trip)).then(|| before(trip)));
        Some(Shared::new(Subsets::stack(parts, planes, turns)))
    }
}
