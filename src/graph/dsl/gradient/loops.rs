//! The gradient of a loop is a loop that takes the same trips from the last to the first.
//!
//! It carries the cotangents of the state, and of all that the body reads from outside. Its body
//! starts as a copy of the forward one, followed by the gradient of that copy. The forward loop then
//! saves some of its values in stacks, their copies are selected from those, and most of the copied
//! body falls away.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::{Backward, saved};
use crate::data::check_shape;
use crate::geometry::Subsets;
use crate::graph::{
    Block, Carry, Loop, Node, Op, Program, Renaming, Shared, Statement, Tensor, Value, keep_only,
    loops, steps,
};

impl<'g> Backward<'g> {
    pub(super) fn reverse(&mut self, forward: &mut Loop<Value>) -> Result<(), String> {
        let is_active =
            |own: &Carry| self.active.contains(&own.current) || self.active.contains(&own.last);
        let state = Vec::from_iter(forward.carries.iter().copied().filter(is_active));
        if !state.iter().any(|carry| self.cotangents.contains_key(&carry.last)) {
            return Ok(());
        }
        for inner in [&*forward].into_iter().chain(loops(&forward.body)) {
            if let Some(stop) = inner.watch.as_ref().and_then(|watch| watch.stop()) {
                return Err(format!(
                    "a loop has no gradient with the stopping condition{}; drop that or the \
                     tolerance, and fix the number of iterations",
                    self.place(inner.carries[stop].next)
                ));
            }
        }
        self.follow(state[0].next);
        let outside = self.read_from_outside(forward);
        let carried = state.iter().map(|carry| carry.last).chain(outside.iter().copied());
        let mut cotangents = Vec::from_iter(carried.map(|value| self.cotangent(value)));
        let mut outcome = Ok(());
        if forward.trips > 0 {
            cotangents = self.graph.carry(forward.trips, false, &cotangents, |counter, current| {
                let next = self.trip(forward, (&state, &outside), counter.value, &current);
                (next.map_err(|fault| outcome = Err(fault)).unwrap_or(current), None)
            });
        }
        self.cotangents.extend(outside.into_iter().zip(cotangents.split_off(state.len())));
        state.iter().zip(cotangents).for_each(|(carry, share)| self.add(carry.initial, share));
        outcome
    }

    /// The active values that a loop's trips read, but do not define.
    fn read_from_outside(&self, forward: &Loop<Value>) -> Vec<Value> {
        let nested = Vec::from_iter(loops(&forward.body).into_iter().flat_map(|own| &own.carries));
        let carries = || forward.carries.iter().chain(nested.iter().copied());
        let all = steps(&forward.body).into_iter().copied();
        let defined: HashSet<Value> =
            all.clone().chain(carries().flat_map(|own| [own.current, own.last])).collect();
        let read = all.flat_map(|value| self.node(value).operands);
        let read =
            read.chain(carries().map(|own| own.next)).chain(nested.iter().map(|own| own.initial));
        read.filter(|value| self.active.contains(value) && !defined.contains(value))
            .unique()
            .collect()
    }

    /// Builds the backward body, and returns the next cotangents of the state and of the values from
    /// outside.
    fn trip(
        &mut self,
        forward: &mut Loop<Value>,
        (state, outside): (&[Carry], &[Value]),
        counter: Value,
        cotangents: &[Tensor<'g>],
    ) -> Result<Vec<Tensor<'g>>, String> {
        let (mut body, renamed) =
            copy_backwards(&mut self.graph.builder.borrow_mut().program, forward, counter);
        let copy = |value: Value| *renamed.get(&value).unwrap_or(&value);
        self.active.extend(Vec::from_iter(self.active.iter().map(|&value| copy(value))));
        self.cotangents
            .extend(outside.iter().copied().zip(cotangents[state.len()..].iter().copied()));
        state.iter().zip(cotangents).for_each(|(carry, &share)| self.add(copy(carry.next), share));
        self.block(&mut body)?;
        let carried = state.iter().map(|carry| copy(carry.current)).chain(outside.iter().copied());
        let next = Vec::from_iter(carried.map(|value| self.cotangent(value)));

        let builder = &mut *self.graph.builder.borrow_mut();
        body.append(builder.block());
        let (program, roots) =
            (&mut builder.program, Vec::from_iter(next.iter().map(|own| own.value)));
        let (saved, live) = saved::choose(program, forward, &renamed, &body, &roots);
        for value in saved {
            let Node { shape: [planes, rows, columns], origin, .. } = program.nodes[value];
            let (trips, all) = (forward.trips, forward.trips.saturating_mul(planes));
            if all > Subsets::MOST_VIEWS || check_shape([all, rows, columns]).is_err() {
                let line = program.labels.line(origin).unwrap_or_default();
                return Err(format!(
                    "the gradient would save the array from {line} on {trips} trips, which passes \
                     the limit of 2^24 planes and 2^38 elements; make fewer trips"
                ));
            }
            let stack = Subsets::stack(trips, planes, (0..trips).map(Some));
            let select = Op::Select(Shared::new(stack.reversed()));
            let [zeros, stack] = program.save(forward, value, stack);
            self.zeros.push(zeros);
            let node = &mut program.nodes[copy(value)];
            (node.op, node.operands) = (select, vec![stack, counter]);
        }
        keep_only(&mut body, &live);
        *builder.block() = body;
        Ok(next)
    }
}

/// A copy of a loop's body for another counter, which takes the subsets in reverse. It starts with a
/// step for each part of the state, to be filled in or dropped.
fn copy_backwards(
    program: &mut Program,
    forward: &Loop<Value>,
    counter: Value,
) -> (Block<Value>, Renaming) {
    let mut renamed = Renaming::from([(forward.counter, counter)]);
    let state = Vec::from_iter(forward.carries.iter().map(|carry| Statement::Step(carry.current)));
    let mut body = program.copy_block(&state, &mut renamed);
    body.extend(program.copy_block(&forward.body, &mut renamed));
    let mut reversed = HashMap::new();
    for &value in steps(&body) {
        let Node { op, operands, .. } = &mut program.nodes[value];
        if let Some(subsets) = op.subsets_mut().filter(|_| operands.last() == Some(&counter)) {
            let new = || Shared::new(subsets.reversed());
            *subsets = reversed.entry(subsets.clone()).or_insert_with(new).clone();
        }
    }
    (body, renamed)
}
