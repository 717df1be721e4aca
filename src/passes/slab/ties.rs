//! Finds the axis along which each value follows the output's slices, and whether anything ties
//! those together.
//!
//! A volume follows them along its planes, and projections along their rows, or on a helix along
//! their views. A total over that axis is no tie if it stands outside all loops: each slab gives its
//! part, and whatever needs the total waits for a later pass over the slabs.

use std::collections::HashSet;

use petgraph::unionfind::UnionFind;
use slotmap::SecondaryMap;

use crate::data::{SCALAR, elements};
use crate::graph::{
    Access, Block, Boundary, Node, Op, Program, Projection, Statement, Value, loops, steps,
};
use crate::plan::Tie;

/// Each pass reads the inputs again.
const MOST_PASSES: usize = 3;

/// An axis of a value.
type Axis = (Value, usize);

pub(super) struct Axes {
    /// For each value that is cut into slabs.
    pub cut: SecondaryMap<Value, usize>,
    /// The totals over the cut axis that each pass makes. The last makes the cut outputs too.
    pub passes: Vec<Vec<Value>>,
    /// The output's slices.
    pub slices: usize,
}

/// `is_saved` says that a solver's state must be whole between its iterations.
pub(super) fn find(program: &mut Program, is_saved: bool) -> Result<Axes, Tie> {
    separate_constants(program);
    let shape = |value: Value| program.nodes[value].shape;
    let outputs = Vec::from_iter(program.outputs.iter().map(|&(_, value)| value));
    let largest = *outputs.iter().max_by_key(|&&value| elements(shape(value))).expect("checked");
    let cut = cut_axes(program, (largest, 0))?;
    let (sliced, others): (Vec<Value>, Vec<Value>) =
        outputs.into_iter().partition(|&value| cut.contains_key(value));
    let slices = shape(largest)[0];
    if slices == 1 || sliced.iter().any(|&value| (cut[value], shape(value)[0]) != (0, slices)) {
        return Err(Tie::Other);
    }

    let is_total = |value: &Value| {
        let node = &program.nodes[*value];
        matches!(node.op, Op::Reduce(..))
            && cut.contains_key(node.operands[0])
            && !cut.contains_key(*value)
    };
    let all = loops(&program.body);
    let afterwards = program.sources(others, &all, is_total);
    let in_loops =
        HashSet::<Value>::from_iter(all.iter().flat_map(|inner| steps(&inner.body)).copied());
    let totals_in = |values: &HashSet<Value>| {
        let all = steps(&program.body).into_iter().copied();
        Vec::from_iter(all.filter(|value| is_total(value) && values.contains(value)))
    };
    let in_slices = program.sources(sliced.clone(), &all, |_| false);
    // From the last pass back to the first.
    let (mut passes, mut roots) = (vec![totals_in(&afterwards)], sliced);
    loop {
        roots.extend(passes[0].iter().map(|&total| program.nodes[total].operands[0]));
        let needed = program.sources(roots.drain(..), &all, is_total);
        // A later pass would have to run the loop again.
        let repeats_loop =
            passes.len() > 1 && needed.iter().any(|&value| program.nodes[value].op == Op::Carried);
        let has_no_parts = |total: &Value| in_loops.contains(total) || shape(*total)[..2] != [1, 1];
        if repeats_loop || passes.len() > MOST_PASSES || passes[0].iter().any(has_no_parts) {
            return Err(Tie::Norm);
        }
        let earlier = totals_in(&needed);
        if earlier.is_empty() {
            break;
        }
        passes.iter_mut().for_each(|later| later.retain(|total| !earlier.contains(total)));
        passes.insert(0, earlier);
    }
    let is_mixed = |&value: &Value| match &program.nodes[value].op {
        Op::Shift(shift) => cut.get(value) == Some(&shift.axis),
        Op::Project(projection) => cut.contains_key(value) && !projection.system.is_slicewise(),
        _ => false,
    };
    if in_loops.intersection(&in_slices).any(is_mixed) {
        return Err(Tie::Neighbours);
    }
    for (inner, watch) in all.iter().filter_map(|inner| Some((inner, inner.watch.as_ref()?))) {
        let ties = [
            (inner.carries.iter().any(|carry| afterwards.contains(&carry.last)), Tie::Other),
            (watch.has_condition, Tie::Condition),
            (!watch.reports.is_empty(), Tie::Reports),
            (is_saved, Tie::Checkpoints),
        ];
        ties.into_iter().find(|&(holds, _)| holds).map_or(Ok(()), |(_, tie)| Err(tie))?;
    }
    // What only a report needs has been blamed on that by now.
    if in_loops.iter().any(is_mixed) {
        return Err(Tie::Neighbours);
    }
    Ok(Axes { cut, passes, slices })
}

/// Gives each reader of a constant array its own. A volume of ones may have the shape of the
/// projections, and must not be cut like them.
fn separate_constants(program: &mut Program) {
    fn visit(block: &mut Block<Value>, program: &mut Program) {
        let own = |program: &mut Program, value: Value| match program.nodes[value].clone() {
            node @ Node { op: Op::Constant(_), .. } if node.shape != SCALAR => {
                let copy = program.nodes.insert(node);
                program.body.push(Statement::Step(copy));
                copy
            }
            _ => value,
        };
        for statement in block {
            match statement {
                &mut Statement::Step(value) => {
                    let operands = program.nodes[value].operands.clone();
                    program.nodes[value].operands =
                        operands.into_iter().map(|operand| own(program, operand)).collect();
                }
                Statement::Loop(inner) => {
                    inner
                        .carries
                        .iter_mut()
                        .for_each(|carry| carry.initial = own(program, carry.initial));
                    visit(&mut inner.body, program);
                }
            }
        }
    }
    let mut body = std::mem::take(&mut program.body);
    visit(&mut body, program);
    program.body.extend(body);
}

/// The axes that run along with `root`.
fn cut_axes(program: &Program, root: Axis) -> Result<SecondaryMap<Value, usize>, Tie> {
    let (mut links, mut whole) = (Vec::new(), Vec::new());
    for &value in steps(&program.body) {
        relate(program, value, &mut links, &mut whole)?;
    }
    for carry in loops(&program.body).into_iter().flat_map(|inner| &inner.carries) {
        for value in [carry.initial, carry.next, carry.last] {
            links.extend((0..3).map(|axis| [(carry.current, axis), (value, axis)]));
        }
    }
    let numbers: SecondaryMap<Value, usize> = program.nodes.keys().zip(0..).collect();
    let number = |(value, axis): Axis| 3 * numbers[value] + axis;
    let is_long = |(value, axis): Axis| program.nodes[value].shape[axis] > 1;
    let mut classes = UnionFind::new(3 * numbers.len());
    for [a, b] in links.into_iter().filter(|link| link.iter().copied().all(is_long)) {
        classes.union(number(a), number(b));
    }
    let is_cut = |axis: Axis| classes.equiv(number(axis), number(root));
    if let Some(&(_, tie)) = whole.iter().find(|&&(axis, _)| is_cut(axis)) {
        return Err(tie);
    }
    let axis_of = |value| match [0, 1, 2].map(|axis| is_cut((value, axis))) {
        [false, false, false] => None,
        [true, false, false] => Some(Ok((value, 0))),
        [false, true, false] => Some(Ok((value, 1))),
        _ => Some(Err(Tie::Other)),
    };
    program.nodes.keys().filter_map(axis_of).collect()
}

/// Whether it is a backprojection in which a slab needs all rows of a few views, and not a few rows
/// of all views.
pub(super) fn follows_views(projection: &Projection) -> bool {
    projection.system.climb.is_some()
        && projection.subsets.is_none()
        && !projection.direction.is_forward()
}

/// Lists the axes that a step links, and those that it needs whole.
fn relate(
    program: &Program,
    value: Value,
    links: &mut Vec<[Axis; 2]>,
    whole: &mut Vec<(Axis, Tie)>,
) -> Result<(), Tie> {
    let node = &program.nodes[value];
    match &node.op {
        Op::Dense(..) | Op::Second(_) => return Err(Tie::Matrix),
        Op::Project(projection) => {
            let mut ends = [node.operands[0], value];
            ends.rotate_left(usize::from(!projection.direction.is_forward()));
            let ([volume, rays], system) = (ends, &projection.system);
            let along = usize::from(!follows_views(projection));
            links.push([(volume, 0), (rays, along)]);
            whole.extend([(volume, 1), (rays, 1 - along)].map(|axis| (axis, Tie::Other)));
            if system.grid.shape()[0].min(system.scan.shape()[1]) == 1 {
                whole.extend([(volume, 0), (rays, 1)].map(|axis| (axis, Tie::Other)));
            }
        }
        _ => {
            for (index, &operand) in node.operands.iter().enumerate() {
                for (axis, access) in node.describe().access(index).into_iter().enumerate() {
                    let pair = [(operand, axis), (value, axis)];
                    match (access, &node.op) {
                        (Access::Along(own), _) => links.push([pair[0], (value, own)]),
                        (Access::Halo(0), _) => links.push(pair),
                        (Access::Computed, Op::Shift(shift))
                            if shift.boundary != Boundary::Wrap && node.shape[axis] > 1 =>
                        {
                            links.push(pair)
                        }
                        // Whether a total ties the slabs depends on who reads it.
                        (Access::Whole, Op::Reduce(..)) => {}
                        (Access::Halo(_) | Access::Computed | Access::Whole, _) => {
                            whole.extend(pair.map(|axis| (axis, Tie::Neighbours)))
                        }
                    }
                }
            }
        }
    }
    Ok(())
}
