//! Chooses each value's home: the part of it that each device keeps.
//!
//! Axes that run along with each other form a class. A projector says how the classes of its slices
//! and of its rows are divided, and all else follows those where it can. Any choice gives the right
//! result, since a step is sent whatever it lacks. A good one sends little.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use petgraph::unionfind::UnionFind;
use slotmap::SecondaryMap;

use super::shares;
use super::split::{Shares, Split};
use crate::data::{Order, elements};
use crate::geometry::System;
use crate::graph::{Access, Op, Program, Projection, Shared, Value, loops, steps};

/// Kernels tell pieces apart by an index in `f32`.
const LONGEST_AXIS: usize = 1 << 24;

/// An axis of a value.
type Axis = (Value, usize);

/// What is known of a class.
enum Class {
    /// With the order in which the projector wants its arrays.
    Divided(Shares, Order),
    /// A loop picks planes from it, which would lie on another device on each trip.
    Avoided,
}

pub(super) struct Homes<'a> {
    program: &'a Program,
    pub devices: usize,
    numbers: SecondaryMap<Value, usize>,
    sets: UnionFind<usize>,
    classes: HashMap<usize, Class>,
    /// By the number of slices, so that all projectors of one volume agree.
    slices: BTreeMap<usize, Shares>,
    shadows: HashMap<Shared<System>, Split>,
}

impl<'a> Homes<'a> {
    pub fn new(program: &'a Program, devices: usize) -> Self {
        let numbers: SecondaryMap<Value, usize> = program.nodes.keys().zip(0..).collect();
        let (sets, (classes, slices, shadows)) =
            (UnionFind::new(2 * numbers.len()), Default::default());
        let mut homes = Self { program, devices, numbers, sets, classes, slices, shadows };
        let all = steps(&program.body);
        all.iter().for_each(|&&value| homes.link_operands(value));
        for carry in loops(&program.body).into_iter().flat_map(|inner| &inner.carries) {
            for value in [carry.initial, carry.next, carry.last] {
                (0..2).for_each(|axis| homes.link(carry.current, value, axis));
            }
        }
        for &&value in &all {
            if let Some(array) = picked_from(program, value) {
                homes.classes.insert(homes.class((array, 0)), Class::Avoided);
            }
        }
        // A solver comes after what prepares it, and has the first say.
        for &&value in all.iter().rev() {
            if let Op::Project(projection) = &program.nodes[value].op {
                homes.divide_projector(value, projection);
            }
        }
        let largest = all.iter().max_by_key(|&&&value| elements(program.nodes[value].shape));
        if let Some(&&value) = largest.filter(|_| homes.slices.is_empty()) {
            let axis = usize::from(program.nodes[value].shape[0] < devices);
            homes.divide((value, axis), Shares::even(devices), Order::RowMajor);
        }
        homes
    }

    /// Each device's, of the largest volume that is projected in parts.
    pub fn largest_slices(&self) -> Vec<Range<usize>> {
        self.slices.last_key_value().map_or(Vec::new(), |(&count, shares)| shares.ranges(count))
    }

    /// A projector's slices and their shadows, unless it has fewer slices than there are devices.
    pub fn of_projector(&self, projection: &Projection) -> Option<[Split; 2]> {
        let (shadows, count) =
            (self.shadows.get(&projection.system)?, projection.system.grid.shape()[0]);
        let slices = Split { axis: 0, ranges: self.slices[&count].ranges(count) };
        Some([slices, shares::in_slots(shadows, projection)])
    }

    /// Where to keep a value that is made by its operation in parts.
    pub fn of(&self, value: Value) -> Split {
        self.among(value, |axis| can_cut(self.program, value, axis))
    }

    /// The same for one that is put together from messages.
    pub fn of_sum(&self, value: Value) -> Split {
        self.among(value, |_| true)
    }

    /// The order in which a projector would want it.
    pub fn order(&self, value: Value) -> Order {
        let order = |axis| match self.classes.get(&self.class((value, axis))) {
            Some(&Class::Divided(_, order)) => Some(order),
            _ => None,
        };
        (0..2).find_map(order).unwrap_or(Order::RowMajor)
    }

    fn among(&self, value: Value, is_allowed: impl Fn(usize) -> bool) -> Split {
        let (shape, even) = (self.program.nodes[value].shape, Shares::even(self.devices));
        let is_long = |&axis: &usize| (self.devices..=LONGEST_AXIS).contains(&shape[axis]);
        let rank = |axis: usize| match self.classes.get(&self.class((value, axis))) {
            Some(Class::Divided(shares, _)) => Some((0, axis, shares)),
            // One plane or one row of something is small, and whoever broadcasts it needs it all.
            None if shape[1 - axis] > 1 => Some((1, axis, &even)),
            None | Some(Class::Avoided) => None,
        };
        let axes = (0..2).filter(is_long).filter(|&axis| is_allowed(axis));
        match axes.filter_map(rank).min_by_key(|&(rank, ..)| rank) {
            Some((_, axis, shares)) => Split { axis, ranges: shares.ranges(shape[axis]) },
            None => Split::whole(shape, self.devices),
        }
    }

    fn class(&self, (value, axis): Axis) -> usize {
        self.sets.find(2 * self.numbers[value] + axis)
    }

    fn link(&mut self, a: Value, b: Value, axis: usize) {
        // One constant may serve both a volume and projections of the same shape.
        let is_linked = |value: Value| {
            let node = &self.program.nodes[value];
            node.shape[axis] > 1 && !matches!(node.op, Op::Constant(_) | Op::Coordinate(_))
        };
        if is_linked(a) && is_linked(b) {
            self.sets.union(2 * self.numbers[a] + axis, 2 * self.numbers[b] + axis);
        }
    }

    fn link_operands(&mut self, value: Value) {
        let node = &self.program.nodes[value];
        for (index, &operand) in node.operands.iter().enumerate() {
            let axes = match &node.op {
                Op::Project(_) | Op::Dense(..) | Op::Second(_) => 0..0,
                // A stack's planes count trips, and not the slices of what it holds.
                Op::Select(subsets) if !subsets.is_interleaved() => 1..2,
                Op::Assign(subsets) if !subsets.is_interleaved() && index == 1 => 1..2,
                _ => 0..2,
            };
            axes.for_each(|axis| self.link(value, operand, axis));
        }
    }

    fn divide(&mut self, axis: Axis, shares: Shares, order: Order) {
        self.classes.entry(self.class(axis)).or_insert(Class::Divided(shares, order));
    }

    fn divide_projector(&mut self, value: Value, projection: &Projection) {
        let (system, devices) = (&projection.system, self.devices);
        let count = system.grid.shape()[0];
        if !(devices..=LONGEST_AXIS).contains(&count) {
            return;
        }
        let slices = self.slices.entry(count).or_insert_with(|| shares::of_slices(system, devices));
        let shadows = (self.shadows.entry(system.clone()))
            .or_insert_with(|| shares::shadows(system, &slices.ranges(count)));
        let (slices, axis) = (slices.clone(), shadows.axis);
        let rays = shares::of_projections(shadows, system.scan.shape()[axis]);

        let [source, result] = projection.orders();
        let mut ends = [(self.program.nodes[value].operands[0], source), (value, result)];
        ends.rotate_left(usize::from(!projection.direction.is_forward()));
        let [(volume, of_volume), (projections, of_projections)] = ends;
        self.divide((volume, 0), slices, of_volume);
        self.divide((projections, axis), rays, of_projections);
    }
}

/// The array of which a step picks other planes on each trip, if a device cannot do that in its part.
fn picked_from(program: &Program, value: Value) -> Option<Value> {
    let node = &program.nodes[value];
    match &node.op {
        Op::Select(subsets) if !subsets.is_interleaved() => Some(node.operands[0]),
        Op::Assign(_) => Some(value),
        _ => None,
    }
}

/// Whether a device can make a range of a value's planes or rows from parts of its operands.
fn can_cut(program: &Program, value: Value, axis: usize) -> bool {
    let node = &program.nodes[value];
    let follows =
        |index| matches!(node.describe().access(index)[axis], Access::Along(_) | Access::Halo(_));
    match &node.op {
        // No shift could cut or join a matrix of `f64`.
        Op::Dense(..) | Op::Second(_) => false,
        Op::Shift(_) => true,
        Op::Select(subsets) => axis == 1 || subsets.is_interleaved(),
        _ => (0..node.operands.len()).all(follows),
    }
}
