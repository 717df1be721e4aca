//! Which values of a block a gradient has to follow.

use std::collections::{HashMap, HashSet};

use crate::graph::ir::reachable;
use crate::graph::{Arithmetic, Block, Op, Program, Value, loops, steps};

/// From a value to one that is computed from it.
type Edge = [Value; 2];

/// Those of a block's steps that `count`, given the step and the operand's place, and of its loops.
pub(super) fn edges(
    program: &Program,
    block: &Block<Value>,
    count: impl Fn(&Op, usize) -> bool,
) -> Vec<Edge> {
    let mut edges = Vec::new();
    for &value in steps(block) {
        let node = &program.nodes[value];
        let operands =
            node.operands.iter().enumerate().filter(|&(place, _)| count(&node.op, place));
        edges.extend(operands.map(|(_, &operand)| [operand, value]));
    }
    for carry in loops(block).into_iter().flat_map(|inner| &inner.carries) {
        for from in [carry.initial, carry.next] {
            edges.extend([[from, carry.current], [from, carry.last]]);
        }
    }
    edges
}

pub(super) fn reached(roots: &[Value], edges: impl IntoIterator<Item = Edge>) -> HashSet<Value> {
    let mut next: HashMap<Value, Vec<Value>> = HashMap::new();
    edges.into_iter().for_each(|[from, to]| next.entry(from).or_default().push(to));
    reachable(roots.iter().copied(), |value| next.get(&value).map_or(&[], Vec::as_slice))
}

/// The values on the ways from the variables to the result.
fn between(variables: &[Value], result: Value, edges: Vec<Edge>) -> HashSet<Value> {
    &reached(variables, edges.clone()) & &reached(&[result], edges.into_iter().map(|[a, b]| [b, a]))
}

/// The values through which the variables change the result's slope.
pub(super) fn active(
    program: &Program,
    block: &Block<Value>,
    variables: &[Value],
    result: Value,
) -> HashSet<Value> {
    between(variables, result, edges(program, block, |op, place| !op.is_flat(place)))
}

/// The first value that keeps the result from being linear in the variables.
pub(super) fn nonlinear(
    program: &Program,
    block: &Block<Value>,
    variables: &[Value],
    result: Value,
) -> Option<Value> {
    let varying = between(variables, result, edges(program, block, |_, _| true));
    let adds = |value: Value| varying.contains(&value) || is_zero(program, value);
    let is_linear = |value: Value| {
        let node = &program.nodes[value];
        let each = |test: &dyn Fn(Value) -> bool| {
            Vec::from_iter(node.operands.iter().map(|&own| test(own)))
        };
        node.operands.is_empty()
            || node.op.is_linear(&each(&|own| varying.contains(&own)), &each(&adds))
    };
    let step =
        steps(block).into_iter().copied().find(|&own| varying.contains(&own) && !is_linear(own));
    let carries = loops(block).into_iter().flat_map(|inner| &inner.carries);
    let varied =
        carries.filter(|own| varying.contains(&own.current) || varying.contains(&own.last));
    step.or(varied
        .flat_map(|carry| [carry.initial, carry.next])
        .chain([result])
        .find(|&own| !adds(own)))
}

/// Whether a value is plainly zeros.
fn is_zero(program: &Program, value: Value) -> bool {
    use Arithmetic::{Add, Copy, Div, DivOrZero, Mul, Neg, Sub};
    let node = &program.nodes[value];
    let operand = |place: usize| is_zero(program, node.operands[place]);
    match node.op {
        Op::Map(Add | Sub) => operand(0) && operand(1),
        Op::Map(Mul) => operand(0) || operand(1),
        Op::Map(Copy | Neg | Div | DivOrZero) => operand(0),
        _ => node.constant() == Some(0.0) || node.describe().keeps_zero && operand(0),
    }
}
