//! Rolled loops and the state that they carry.

use std::sync::Arc;

use super::{Graph, Tensor};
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

impl Graph {
    /// Applies `body` to the state `trips` times. The closure runs once, to record the body.
    #[track_caller]
    pub fn repeat<'g, S: Carried<'g>>(
        &'g self,
        trips: usize,
        initial: S,
        body: impl FnOnce(S) -> S,
    ) -> S {
        self.counted_loop(trips, initial, |_, state| (body(state), None))
    }

    /// Like `repeat`; the body also gets the loop's counter.
    #[track_caller]
    pub(super) fn counted_loop<'g, S: Carried<'g>>(
        &'g self,
        trips: usize,
        initial: S,
        body: impl FnOnce(Tensor<'g>, S) -> (S, Watched<'g>),
    ) -> S {
        if trips > MOST_TRIPS {
            let _ = self.mistake(format!("a loop can have up to {MOST_TRIPS} trips, not {trips}"));
        }
        let mut fresh = |like: Tensor<'g>| {
            let node = Node::leaf(Op::Carried, like.shape());
            Tensor { graph: self, value: self.builder.borrow_mut().value(node) }
        };
        let mut initials = self.values_of(&tensors(initial));
        let counter = {
            let mut builder = self.builder.borrow_mut();
            let counter = builder.program.nodes.insert(Node::leaf(Op::Counter, SCALAR));
            builder.scopes.insert(counter, counter);
            builder.open.push((counter, Vec::new()));
            counter
        };
        let current = initial.map_tensors(&mut fresh);
        let (next, watched) = body(Tensor { graph: self, value: counter }, current);
        let (watch, scalars) = watched.unzip();
        let (mut currents, mut next) = (tensors(current), tensors(next));
        for scalar in scalars.into_iter().flatten() {
            initials.push(self.scalar(0.0).value);
            currents.push(fresh(scalar));
            next.push(scalar);
        }
        let nexts = self.values_of(&next);
        let (_, body) = self.builder.borrow_mut().open.pop().expect("opened above");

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
        let watch = watch.map(|watch| Shared(Arc::new(watch)));
        self.builder.borrow_mut().push(Statement::Loop(Loop {
            tiles: None,
            trips,
            counter,
            carries,
            watch,
            body,
        }));
        let mut lasts = lasts.into_iter();
        initial.map_tensors(&mut |_| lasts.next().expect("one for each tensor"))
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
