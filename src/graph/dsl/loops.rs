//! Rolled loops and the state that they carry.

use super::{Graph, OpenLoop, Tensor};
use crate::data::SCALAR;
use crate::graph::{Carry, Loop, Node, Op, Shared, Statement, Watch};

/// Kernels count trips in `i32`.
const MOST_TRIPS: usize = i32::MAX as usize;

/// A loop's state: a [`Tensor`], or a tuple or array of states.
pub trait Carried<'g>: Copy {
    /// Replaces each tensor, always in the same order.
    fn map_tensors(self, replace: &mut dyn FnMut(Tensor<'g>) -> Tensor<'g>) -> Self;
}

impl<'g> Carried<'g> for Tensor<'g> {
    fn map_tensors(self, replace: &mut dyn FnMut(Tensor<'g>) -> Tensor<'g>) -> Self {
        replace(self)
    }
}

impl<'g> Carried<'g> for () {
    fn map_tensors(self, _: &mut dyn FnMut(Tensor<'g>) -> Tensor<'g>) -> Self {}
}

impl<'g, T: Carried<'g>, const N: usize> Carried<'g> for [T; N] {
    fn map_tensors(self, replace: &mut dyn FnMut(Tensor<'g>) -> Tensor<'g>) -> Self {
        self.map(|state| state.map_tensors(replace))
    }
}

macro_rules! tuples {
    ($(($($state:ident $index:tt),+))+) => {$(
        impl<'g, $($state: Carried<'g>),+> Carried<'g> for ($($state,)+) {
            fn map_tensors(self, replace: &mut dyn FnMut(Tensor<'g>) -> Tensor<'g>) -> Self {
                ($(self.$index.map_tensors(replace),)+)
            }
        }
    )+};
}

tuples! {
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}

/// What makes a loop a watched one, and the scalars that it then carries besides its state.
pub(super) type Watched<'g> = Option<(Watch, Vec<Tensor<'g>>)>;

pub(super) fn tensors<'g>(state: impl Carried<'g>) -> Vec<Tensor<'g>> {
    let mut all = Vec::new();
    state.map_tensors(&mut |tensor| {
        all.push(tensor);
        tensor
    });
    all
}

/// A state like another, of these tensors.
pub(super) fn rebuilt<'g, S: Carried<'g>>(like: S, tensors: Vec<Tensor<'g>>) -> S {
    let mut tensors = tensors.into_iter();
    like.map_tensors(&mut |_| tensors.next().expect("one for each tensor"))
}

impl Graph {
    /// Applies `body` to the state `trips` times. The closure runs once, to record the body.
    #[track_caller]
    pub fn repeat<'g, S: Carried<'g>>(
        &'g self,
        trips: usize,
        initial: S,
        body: impl FnOnce(S) -> S,
    ) -> S {
        self.counted_loop(trips, false, initial, |_, state| (body(state), None))
    }

    /// Like `repeat`; the body also gets the loop's counter.
    #[track_caller]
    pub(super) fn counted_loop<'g, S: Carried<'g>>(
        &'g self,
        trips: usize,
        is_over_subsets: bool,
        initial: S,
        body: impl FnOnce(Tensor<'g>, S) -> (S, Watched<'g>),
    ) -> S {
        let lasts = self.carry(trips, is_over_subsets, &tensors(initial), |counter, current| {
            let (next, watched) = body(counter, rebuilt(initial, current));
            (tensors(next), watched)
        });
        rebuilt(initial, lasts)
    }

    /// The same for a list of tensors.
    #[track_caller]
    pub(super) fn carry<'g>(
        &'g self,
        trips: usize,
        is_over_subsets: bool,
        initial: &[Tensor<'g>],
        body: impl FnOnce(Tensor<'g>, Vec<Tensor<'g>>) -> (Vec<Tensor<'g>>, Watched<'g>),
    ) -> Vec<Tensor<'g>> {
        if trips > MOST_TRIPS {
            let _ = self.mistake(format!("a loop can have up to {MOST_TRIPS} trips, not {trips}"));
        }
        let fresh = |like: Tensor<'g>| {
            let node = Node::leaf(Op::Carried, like.shape());
            Tensor { graph: self, value: self.builder.borrow_mut().value(node) }
        };
        let mut initials = self.values_of(initial);
        let counter = {
            let mut builder = self.builder.borrow_mut();
            let counter = builder.program.nodes.insert(Node::leaf(Op::Counter, SCALAR));
            builder.scopes.insert(counter, counter);
            let (body, sums) = Default::default();
            builder.open.push(OpenLoop { counter, trips, is_over_subsets, body, sums });
            counter
        };
        let mut currents = Vec::from_iter(initial.iter().copied().map(fresh));
        let (mut next, watched) = body(Tensor { graph: self, value: counter }, currents.clone());
        let (watch, scalars) = watched.unzip();
        for scalar in scalars.into_iter().flatten() {
            initials.push(self.scalar(0.0).value);
            currents.push(fresh(scalar));
            next.push(scalar);
        }
        let nexts = self.values_of(&next);
        let OpenLoop { body, sums, .. } =
            self.builder.borrow_mut().open.pop().expect("opened above");

        let lasts: Vec<_> = currents.iter().copied().map(fresh).collect();
        let mut carries = Vec::new();
        for (index, current) in currents.into_iter().enumerate() {
            let (before, after) = (current.shape(), next[index].shape());
            if before != after {
                let _ = self
                    .mistake(format!("this loop's body turns the shape {before:?} into {after:?}"));
            }
            carries.push(Carry {
                initial: initials[index],
                current: current.value,
                next: nexts[index],
                last: lasts[index].value,
            });
        }
        carries.iter().for_each(|carry| self.spread_origin(carry));
        carries.extend(sums);
        let inner =
            Loop { watch: watch.map(Shared::new), ..Loop::new(trips, counter, carries, body) };
        self.builder.borrow_mut().push(Statement::Loop(inner));
        lasts[..initial.len()].into()
    }

    /// The sum of a scalar over all trips of the open loops from this depth on. It is defined once
    /// the outermost of them has ended.
    #[track_caller]
    pub(super) fn summed_over_trips<'g>(&'g self, scalar: Tensor<'g>, depth: usize) -> Tensor<'g> {
        let levels = depth..self.builder.borrow().open.len();
        if levels.is_empty() {
            return scalar;
        }
        let fresh =
            |_| self.builder.borrow_mut().program.nodes.insert(Node::leaf(Op::Carried, SCALAR));
        // Each loop goes on from the sum of the one around it, and hands that its own.
        let currents = Vec::from_iter(
            std::iter::once(self.scalar(0.0).value).chain(levels.clone().map(fresh)),
        );
        let mut next = (Tensor { graph: self, value: currents[levels.len()] } + scalar).value;
        for (level, pair) in levels.zip(currents.windows(2)).rev() {
            let carry = Carry { initial: pair[0], current: pair[1], next, last: fresh(level) };
            self.spread_origin(&carry);
            self.builder.borrow_mut().open[level].sums.push(carry);
            next = carry.last;
        }
        Tensor { graph: self, value: next }
    }

    /// A part of the state has one name, and the line that makes its next value.
    fn spread_origin(&self, &Carry { initial, current, next, last }: &Carry) {
        let nodes = &mut self.builder.borrow_mut().program.nodes;
        let origin = nodes[current].origin.or(nodes[next].origin).or(nodes[initial].origin);
        for value in [current, next, last] {
            nodes[value].origin = nodes[value].origin.or(origin);
        }
    }
}
