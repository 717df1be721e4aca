//! Says of each step what every device computes, and what it needs of the operands for that.

use std::collections::HashMap;
use std::ops::Range;

use slotmap::SecondaryMap;

use super::homes::Homes;
use super::split::Split;
use crate::data::Shape;
use crate::geometry::hull;
use crate::graph::{
    Access, Arithmetic, Block, Boundary, Op, Primitive, Program, Reduction, Shift, Statement, Value,
};

pub(super) struct Task {
    pub made: Split,
    /// For each operand. Nothing is needed of a counter but its name.
    pub needs: Vec<Split>,
    /// If the devices' results are not their parts of the value yet: what makes one of several.
    pub combine: Option<Arithmetic>,
}

#[derive(Default)]
pub(super) struct Tasks {
    pub of: SecondaryMap<Value, Task>,
    pub homes: SecondaryMap<Value, Split>,
    /// All that a value's readers need of its planes, or of its rows.
    pub wanted: HashMap<(Value, usize), Split>,
    /// The planes that each device stores of each output.
    pub stores: Vec<Split>,
}

impl Tasks {
    pub fn new(program: &Program, homes: &Homes<'_>) -> Self {
        let mut tasks = Self::default();
        tasks.block(&program.body, program, homes);
        for &(_, value) in &program.outputs {
            let stored = stored(&tasks.homes[value], program.nodes[value].shape);
            tasks.want(value, &stored);
            tasks.stores.push(stored);
        }
        tasks
    }

    fn block(&mut self, block: &Block<Value>, program: &Program, homes: &Homes<'_>) {
        for statement in block {
            match statement {
                &Statement::Step(value) => {
                    let (task, home) = self.task(value, program, homes);
                    let operands = program.nodes[value].operands.iter();
                    operands.zip(&task.needs).for_each(|(&operand, need)| self.want(operand, need));
                    self.of.insert(value, task);
                    self.homes.insert(value, home);
                }
                Statement::Loop(inner) => {
                    for carry in &inner.carries {
                        let home = homes.of(carry.current);
                        self.want(carry.initial, &home);
                        self.want(carry.next, &home);
                        self.homes.extend([(carry.current, home.clone()), (carry.last, home)]);
                    }
                    self.block(&inner.body, program, homes);
                }
            }
        }
    }

    fn want(&mut self, value: Value, need: &Split) {
        let known = self.wanted.entry((value, need.axis)).or_insert_with(|| need.clone());
        for (known, range) in known.ranges.iter_mut().zip(&need.ranges) {
            *known = hull([&*known, range]);
        }
    }

    /// With it goes the value's home.
    fn task(&self, value: Value, program: &Program, homes: &Homes<'_>) -> (Task, Split) {
        let (node, devices) = (&program.nodes[value], homes.devices);
        let shapes = node.operands.iter().map(|&operand| program.nodes[operand].shape);
        let mut needs = Vec::from_iter(shapes.clone().map(|shape| Split::whole(shape, devices)));
        let (mut made, mut combine) = (Split::whole(node.shape, devices), None);
        match &node.op {
            Op::Project(projection) => {
                if let Some(mut ends) = homes.of_projector(projection) {
                    let is_forward = projection.direction.is_forward();
                    ends.rotate_left(usize::from(!is_forward));
                    [needs[0], made] = ends;
                    let is_partial = is_forward && !projection.system.is_slicewise();
                    combine = is_partial.then_some(Arithmetic::Add);
                }
            }
            &Op::Reduce(reduction, terms) => {
                needs[0] = self.homes[node.operands[0]].clone();
                if node.shape[needs[0].axis] > 1 {
                    made = needs[0].clone();
                } else if !needs[0].is_whole(terms) {
                    combine = Some(match reduction {
                        Reduction::Sum => Arithmetic::Add,
                        Reduction::Maximum => Arithmetic::Max,
                    });
                }
            }
            // The user's function is called once, as on one device.
            Op::Primitive(Primitive::Host(_)) => {
                needs = shapes.map(|shape| Split::first(shape, devices)).collect();
                (made, combine) = (Split::first(node.shape, devices), Some(Arithmetic::Add));
            }
            op => {
                let home = homes.of(value);
                made = home.clone();
                if let Access::Halo(halo) = node.describe().access(0)[made.axis] {
                    let end = |own: &Range<usize>| own.end.saturating_add(halo).min(node.shape[0]);
                    made = made.map(|own| own.start.saturating_sub(halo)..end(&own));
                }
                for (need, shape) in needs.iter_mut().zip(shapes) {
                    if !made.is_whole(node.shape) && shape[made.axis] > 1 {
                        *need = match op {
                            Op::Shift(shift) if shift.axis == made.axis => {
                                made.map(|own| sources(shift, own))
                            }
                            Op::Select(subsets) if made.axis == 0 => {
                                made.map(|slots| subsets.views_in(slots))
                            }
                            _ => made.clone(),
                        };
                    }
                }
                return (Task { made, needs, combine }, home);
            }
        }
        let home = if combine.is_some() { homes.of_sum(value) } else { made.clone() };
        (Task { made, needs, combine }, home)
    }
}

/// The indices that a shift reads for some of its result. If it wraps around, that is all.
fn sources(shift: &Shift, own: Range<usize>) -> Range<usize> {
    let ends = [own.start, own.end - 1];
    match shift.boundary == Boundary::Wrap && !ends.iter().all(|&end| shift.is_inside(end)) {
        true => 0..shift.extent,
        false => shift.source(ends[0])..shift.source(ends[1]) + 1,
    }
}

/// An output takes whole planes, in the order of the devices.
fn stored(home: &Split, shape: Shape) -> Split {
    let devices = home.ranges.len();
    let edge = |device: usize| (shape[0] * device).div_ceil(devices);
    match home.axis {
        _ if home.is_whole(shape) => Split::first(shape, devices),
        0 if home.ranges[0].start == 0 => home.clone(),
        _ => Split { axis: 0, ranges: (0..devices).map(|own| edge(own)..edge(own + 1)).collect() },
    }
}
