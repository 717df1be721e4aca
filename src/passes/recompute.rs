//! Trades time for the memory of the stacks that a loop saves for its gradient.
//!
//! The forward loop then saves only its state, at the start of each segment of trips. The backward
//! loop takes the segments in turn, and first runs each forward again to fill short stacks. For `n`
//! trips that takes the memory of about `2 sqrt(n)`, and the time of one more forward loop.

use std::collections::HashMap;

use super::simplify::drop_unused;
use crate::data::elements;
use crate::geometry::Subsets;
use crate::graph::{
    Block, Carry, Loop, Node, Op, Program, Renaming, Shared, Statement, Value, loops, steps, verify,
};

/// None if there is nothing to gain.
pub(super) fn run(mut program: Program) -> Option<Program> {
    drop_unused(&mut program);
    let mut readers: HashMap<Value, Vec<Value>> = HashMap::new();
    let nodes = &program.nodes;
    let operands = steps(&program.body)
        .into_iter()
        .flat_map(|&reader| nodes[reader].operands.iter().map(move |&operand| (operand, reader)));
    let carries = loops(&program.body).into_iter().flat_map(|inner| &inner.carries);
    let carried = carries.flat_map(|own| [(own.initial, own.current), (own.next, own.last)]);
    let outputs = program.outputs.iter().map(|&(_, value)| (value, value));
    for (value, reader) in operands.chain(carried).chain(outputs) {
        readers.entry(value).or_default().push(reader);
    }

    let mut body = std::mem::take(&mut program.body);
    let mut pass = Pass { program: &mut program, readers, zeros: Vec::new() };
    pass.block(&mut body);
    let zeros = pass.zeros;
    program.body = zeros.iter().copied().map(Statement::Step).chain(body).collect();
    drop_unused(&mut program);
    debug_assert_eq!(verify(&program), Ok(()));
    (!zeros.is_empty()).then_some(program)
}

struct Pass<'a> {
    program: &'a mut Program,
    /// As they were before the pass.
    readers: HashMap<Value, Vec<Value>>,
    /// What the new stacks start from.
    zeros: Vec<Value>,
}

/// A value that a loop saves on each trip, and the steps of the backward loop that select it.
type Saved = (Value, Vec<Value>);

impl Pass<'_> {
    fn block(&mut self, block: &mut Block<Value>) {
        for place in 0..block.len() {
            let (earlier, [Statement::Loop(backward), ..]) = block.split_at_mut(place) else {
                continue;
            };
            self.block(&mut backward.body);
            for statement in earlier {
                if let Statement::Loop(forward) = statement {
                    let saved = Vec::from_iter(
                        forward.carries.iter().filter_map(|own| self.saved(own, backward)),
                    );
                    self.split(forward, backward, &saved);
                }
            }
        }
    }

    /// If a carry is a stack that only this backward loop reads.
    fn saved(&self, carry: &Carry, backward: &Loop<Value>) -> Option<Saved> {
        let nodes = &self.program.nodes;
        let Node { op: Op::Assign(stack), operands, .. } = &nodes[carry.next] else { return None };
        let every_trip =
            Subsets::stack(backward.trips, stack.slots(), (0..backward.trips).map(Some));
        let takes_it_back = |&reader: &Value| {
            let Node { op, operands, .. } = &nodes[reader];
            matches!(op, Op::Select(own) if **own == every_trip.reversed())
                && operands[1] == backward.counter
        };
        let (selects, is_private) =
            (self.readers.get(&carry.last)?, |own| self.readers[own].len() == 1);
        let is_stack = **stack == every_trip && operands[0] == carry.current;
        (is_stack
            && selects.iter().all(takes_it_back)
            && [carry.current, carry.next].iter().all(is_private))
        .then(|| (operands[1], selects.clone()))
    }

    fn split(&mut self, forward: &mut Loop<Value>, backward: &mut Loop<Value>, saved: &[Saved]) {
        let (program, trips) = (&mut *self.program, forward.trips);
        let values = Vec::from_iter(saved.iter().map(|&(value, _)| value));
        let nested = Vec::from_iter([&*forward].into_iter().chain(loops(&forward.body)));
        let needed = program.sources(values.iter().copied(), &nested, |_| false);
        let state = Vec::from_iter(
            forward.carries.iter().map(|own| own.current).filter(|own| needed.contains(own)),
        );
        let [each, whole] = [&values, &state]
            .map(|all| all.iter().map(|&own| elements(program.nodes[own].shape)).sum::<usize>());
        let size = |length: usize| length * each + trips.div_ceil(length) * whole;
        let Some(length) =
            (1..trips).min_by_key(|&own| size(own)).filter(|&own| size(own) < trips * each)
        else {
            return;
        };
        let count = trips.div_ceil(length);
        let segments =
            Vec::from_iter((0..count).rev().map(|own| own * length..trips.min((own + 1) * length)));

        let (mut renamed, mut body) = (Renaming::new(), Vec::new());
        let mut again = program.copy_loop(forward, &mut renamed);
        let counter = program.copy_value(backward.counter, &mut Renaming::new());
        for value in state {
            let node = program.nodes[value].clone();
            let starts = (0..trips).map(|trip| (trip % length == 0).then_some(trip / length));
            let [zeros, stack] =
                program.save(forward, value, Subsets::stack(count, node.shape[0], starts));
            let op = Op::Select(Shared::new(Subsets::stack(
                count,
                node.shape[0],
                (0..count).rev().map(Some),
            )));
            let start = program.nodes.insert(Node { op, operands: vec![stack, counter], ..node });
            again
                .carries
                .iter_mut()
                .filter(|own| own.current == renamed[&value])
                .for_each(|own| own.initial = start);
            self.zeros.push(zeros);
            body.push(Statement::Step(start));
        }
        for (value, selects) in saved {
            let planes = program.nodes[*value].shape[0];
            let short = Subsets::stack(length, planes, (0..trips).map(|trip| Some(trip % length)));
            let (op, copy) =
                (Op::Select(Shared::new(short.reversed())), *renamed.get(value).unwrap_or(value));
            let [zeros, stack] = program.save(&mut again, copy, short);
            self.zeros.push(zeros);
            for &select in selects {
                let node = &mut program.nodes[select];
                (node.op, node.operands[0]) = (op.clone(), stack);
            }
        }

        // The loop over the segments takes the backward loop's place, and hands it the cotangents.
        let mut inner =
            std::mem::replace(backward, Loop::new(count, counter, Vec::new(), Vec::new()));
        for carry in &mut inner.carries {
            let [current, next] =
                [(); 2].map(|()| program.nodes.insert(program.nodes[carry.last].clone()));
            backward.carries.push(Carry { current, next, ..*carry });
            (carry.initial, carry.last) = (current, next);
        }
        let mirrored = segments.iter().map(|own| trips - own.end..trips - own.start).collect();
        for (own, segments) in [(again, segments.into()), (inner, mirrored)] {
            body.push(Statement::Loop(Loop { trips: length, segments: Some(segments), ..own }));
        }
        backward.body = body;
    }
}
