//! Splits the projector of a level parallel beam into a slicewise one and an interpolation between
//! slices and rows. So slices that fall between the rows, or are fewer, keep the fastest kernels.
//! The Fourier projector has no others.
//!
//! The projection of a constant is the same in every slice, so it is made for one. That matters most
//! beside the Fourier projector, whose row and column sums are the direct model's.

use std::collections::HashMap;
use std::sync::Arc;

use ndarray::{Array3, Axis};
use slotmap::SlotMap;

use crate::data::Shape;
use crate::geometry::{Heights, System};
use crate::graph::stencil::{Tap, near, taps};
use crate::graph::{
    Arithmetic, Bits, Direction, LineRoutine, Lines, Node, Op, Origin, Primitive, Program,
    Projection, Shared, Value, map_steps,
};

/// With more rows to a slice, the direct model's interpolation would take longer than it saves.
const MOST_ROWS_PER_SLICE: f64 = 8.0;

pub(super) fn run(program: &mut Program) {
    separate(program, true);
}

/// Only what the Fourier projector cannot do without.
pub(super) fn run_for_fourier(program: &mut Program) {
    separate(program, false);
}

fn separate(program: &mut Program, takes_direct: bool) {
    let (mut heights, mut systems) = (HashMap::new(), HashMap::new());
    let nodes = &mut program.nodes;
    let is_fourier =
        |node: &Node| matches!(&node.op, Op::Project(own) if own.system.fourier.is_some());
    let has_fourier = nodes.values().any(is_fourier);
    program.body = map_steps(std::mem::take(&mut program.body), &mut |value| {
        let node = nodes[value].clone();
        let Op::Project(projection) = &node.op else { return vec![value] };
        let system = &projection.system;
        if system.is_slicewise() && !has_fourier {
            return vec![value];
        }
        let heights = *heights.entry(system.clone()).or_insert_with(|| {
            let pays = |heights: &Heights| takes_direct && pays(system, *heights);
            system.heights().ok().filter(|heights| system.fourier.is_some() || pays(heights))
        });
        let Some(heights) = heights else { return vec![value] };
        let mut paired = |slices| {
            let new = || Shared(Arc::new(system.paired(slices)));
            let system = systems.entry((system.clone(), slices)).or_insert_with(new).clone();
            Projection { system, ..projection.clone() }
        };
        let mut writer = Writer { nodes, steps: Vec::new(), origin: node.origin.unnamed() };
        writer.rewrite(&node, projection, heights, &mut paired);
        let Writer { mut steps, .. } = writer;
        if let Some(last) = steps.pop() {
            nodes[value] = Node { origin: node.origin, ..nodes.remove(last).expect("just made") };
        }
        steps.push(value);
        steps
    });
}

/// The slicewise projector has a row for each slice, so there must not be many more of those.
fn pays(system: &System, heights: Heights) -> bool {
    let (slices, rows) = (system.grid.shape()[0], system.scan.shape()[1]);
    slices <= rows + rows / 4 + 1 && heights.step >= 1.0 / MOST_ROWS_PER_SLICE
}

/// The weights that take rows to slices, or for the forward projection slices to rows.
fn interpolation(projection: &Projection, Heights { first, step }: Heights) -> Vec<Tap> {
    let (slices, rows) = (projection.system.grid.shape()[0], projection.range()[1]);
    let tent = |(cell, distance): (usize, f64)| (cell, 1.0 - distance.abs());
    let of_row = |row: usize| {
        let slices = near(first + row as f64 * step, 1, slices).map(tent);
        slices.map(move |(z, weight)| (row, z, weight))
    };
    let of_slice = |z: usize| {
        let rows = near((z as f64 - first) / step, 1, rows).map(tent);
        rows.map(move |(row, weight)| (row, z, weight))
    };
    let entries = match projection.direction.follows_rays() {
        true => Vec::from_iter((0..rows).flat_map(of_row)),
        false => Vec::from_iter((0..slices).flat_map(of_slice)),
    };
    let entries = entries.into_iter();
    match projection.direction.is_forward() {
        true => taps([1, rows, slices], step, entries.map(|(row, z, weight)| (0, row, z, weight))),
        false => {
            taps([1, slices, rows], 1.0 / step, entries.map(|(row, z, weight)| (0, z, row, weight)))
        }
    }
}

/// Writes the steps that replace one projection. The last is its result.
struct Writer<'a> {
    nodes: &'a mut SlotMap<Value, Node>,
    steps: Vec<Value>,
    origin: Origin,
}

impl Writer<'_> {
    fn rewrite(
        &mut self,
        node: &Node,
        projection: &Projection,
        heights: Heights,
        paired: &mut dyn FnMut(usize) -> Projection,
    ) {
        let (system, is_forward) = (&projection.system, projection.direction.is_forward());
        let (slices, rows) = (system.grid.shape()[0], projection.range()[1]);
        // A subset's column sums are computed beside its backprojection, which needs all slices.
        let is_coverage = projection.direction == Direction::Back && projection.subsets.is_some();
        if let Some(number) = self.nodes[node.operands[0]].constant() {
            let count = if is_coverage { slices } else { 1 };
            if system.is_slicewise() && count == slices {
                return;
            }
            let own = paired(count);
            let source = self.step(Op::Constant(Bits::new(number)), &[], own.shapes().0);
            let sums = self.project(own, source, node);
            let shares = self.shares(projection, heights);
            self.step(Op::Map(Arithmetic::Mul), &[sums, shares], node.shape);
        } else if !system.is_slicewise() {
            let (falls, taps) =
                (heights.step < 0.0, interpolation(projection, rising(heights, rows)));
            if is_forward {
                let by_slice = self.project(paired(slices), node.operands[0], node);
                let by_row = self.resample(by_slice, taps, rows);
                self.reversed_if(falls, by_row);
            } else {
                let by_row = self.reversed_if(falls, node.operands[0]);
                let by_slice = self.resample(by_row, taps, slices);
                self.project(paired(slices), by_slice, node);
            }
        }
    }

    /// What the interpolation makes of ones.
    fn shares(&mut self, projection: &Projection, heights: Heights) -> Value {
        let (rows, is_forward) = (projection.range()[1], projection.direction.is_forward());
        let length = if is_forward { rows } else { projection.system.grid.shape()[0] };
        let taps = interpolation(projection, rising(heights, rows));
        let mut sums =
            taps.iter().fold(Array3::zeros([1, length, 1]), |sum, tap| sum + &tap.weights);
        if !is_forward {
            sums.swap_axes(0, 1);
        } else if heights.step < 0.0 {
            sums.invert_axis(Axis(1));
        }
        self.table(&sums)
    }

    fn step(&mut self, op: Op, operands: &[Value], shape: Shape) -> Value {
        let node = Node { op, operands: operands.into(), shape, origin: self.origin };
        self.steps.push(self.nodes.insert(node));
        self.steps[self.steps.len() - 1]
    }

    fn table(&mut self, numbers: &Array3<f32>) -> Value {
        self.step(Op::Table(Shared(numbers.iter().copied().collect())), &[], numbers.dim().into())
    }

    /// It takes the loop's counter of the projection that it replaces.
    fn project(&mut self, projection: Projection, source: Value, replaced: &Node) -> Value {
        let (operands, (_, shape)) =
            ([&[source], &replaced.operands[1..]].concat(), projection.shapes());
        self.step(Op::Project(projection), &operands, shape)
    }

    fn resample(&mut self, source: Value, taps: Vec<Tap>, rows: usize) -> Value {
        let [slots, _, columns] = self.nodes[source].shape;
        let shape = [slots, rows, columns];
        let mut sum = self.step(Op::Constant(Bits::new(0.0)), &[], shape);
        for Tap { shift, weights } in taps {
            let factors = [self.table(&weights), self.step(Op::Shift(shift), &[source], shape)];
            let term = self.step(Op::Map(Arithmetic::Mul), &factors, shape);
            sum = self.step(Op::Map(Arithmetic::Add), &[sum, term], shape);
        }
        sum
    }

    /// No shift reverses the rows, so this is a gather.
    fn reversed_if(&mut self, falls: bool, source: Value) -> Value {
        if !falls {
            return source;
        }
        let shape @ [_, rows, _] = self.nodes[source].shape;
        let positions = Array3::from_shape_fn([1, rows, 1], |(_, row, _)| (rows - 1 - row) as f32);
        let (positions, lines) =
            (self.table(&positions), Lines { axis: 1, routine: LineRoutine::Gather });
        self.step(Op::Primitive(Primitive::Lines(lines)), &[source, positions], shape)
    }
}

/// The heights of the same rows, from the lowest up.
fn rising(Heights { first, step }: Heights, rows: usize) -> Heights {
    Heights { first: first + step.min(0.0) * (rows - 1) as f64, step: step.abs() }
}
