//! Interprets a kernel's elementwise arithmetic, a tile at a time so that each operation is a
//! vectorised loop over cache.

use multiversion::multiversion;
use ndarray::{ArrayView3, ArrayViewMut3, Axis, ShapeBuilder, Slice};

use crate::data::{Shape, elements};
use crate::graph::{Arithmetic, Value};
use crate::plan::{Expr, Kernel, Plan, Subset};

/// A box of a kernel's domain. Its elements are listed with `axes` from slowest to fastest, and
/// `origin` and `shape` are in that order.
#[derive(Clone, Copy)]
pub(super) struct Tile {
    pub axes: [usize; 3],
    pub origin: [usize; 3],
    pub shape: Shape,
}

/// The arena without the array that a kernel writes.
pub(super) struct Operands<'a> {
    pub plan: &'a Plan,
    before: &'a [f32],
    after: &'a [f32],
    after_start: usize,
    counters: &'a [usize],
}

/// What a kernel has for a tile besides its operands.
#[derive(Clone, Copy, Default)]
pub(super) struct Given<'a> {
    /// What the result's buffer still holds, for an update in place.
    pub old: Option<ArrayView3<'a, f32>>,
    pub projected: &'a [f32],
    pub coverage: &'a [f32],
}

impl<'a> Operands<'a> {
    pub fn around(
        plan: &'a Plan,
        arena: &'a mut [f32],
        result: Value,
        counters: &'a [usize],
    ) -> (Self, ArrayViewMut3<'a, f32>) {
        let (start, layout) = (plan.offset(result) as usize / 4, plan.layout(result));
        let (before, rest) = arena.split_at_mut(start);
        let (floats, after) = rest.split_at_mut(layout.span());
        let result = ArrayViewMut3::from_shape(layout.shape.strides(layout.strides()), floats)
            .expect("a layout fits its span");
        (Self { plan, before, after, after_start: start + layout.span(), counters }, result)
    }

    /// An array's memory, unless it is the result's.
    pub fn floats(&self, value: Value) -> Option<&'a [f32]> {
        let (start, span) = (self.plan.offset(value) as usize / 4, self.plan.layout(value).span());
        match start.checked_sub(self.after_start) {
            Some(start) => Some(&self.after[start..start + span]),
            None => (start != self.before.len()).then(|| &self.before[start..start + span]),
        }
    }

    /// The view in a slot of the current subset.
    pub fn view(&self, subset: &Subset, slot: usize) -> Option<usize> {
        let (table, slots) =
            (self.floats(subset.table).expect("tables are not updated"), subset.subsets.slots());
        let view = table[self.counters[subset.depth] * slots + if slots == 1 { 0 } else { slot }];
        (view >= 0.0).then_some(view as usize)
    }

    /// The elements of a tile.
    pub fn evaluate(&self, kernel: &Kernel, tile: Tile, given: Given<'_>) -> Vec<f32> {
        let length = elements(tile.shape);
        let mut registers: Vec<Vec<f32>> = Vec::with_capacity(kernel.exprs.len());
        for expr in &kernel.exprs {
            let filled = |fill: &dyn Fn(ArrayViewMut3<'_, f32>)| {
                let mut register = vec![0.0; length];
                fill(
                    ArrayViewMut3::from_shape(tile.shape, &mut register)
                        .expect("sized for the tile"),
                );
                register
            };
            let register = match expr {
                &Expr::Constant(number) => vec![number; length],
                Expr::Projected => given.projected.to_vec(),
                Expr::Coverage => given.coverage.to_vec(),
                &Expr::Coordinate(axis) => filled(&|into| {
                    each_plane(tile, axis, into, |index, mut plane| plane.fill(index as f32))
                }),
                &Expr::Load(value) => filled(&|mut into| match self.floats(value) {
                    Some(floats) => self.load(value, floats, tile, into),
                    None => {
                        into.assign(&given.old.expect("only pointwise kernels update in place"))
                    }
                }),
                Expr::Select(value, subset) => {
                    filled(&|into| self.select(*value, subset, tile, into))
                }
                Expr::Map(arithmetic, operands) => {
                    let operands: Vec<&[f32]> =
                        operands.iter().map(|&operand| &registers[operand][..]).collect();
                    let mut register = vec![0.0; length];
                    apply(*arithmetic, &operands, &mut register);
                    register
                }
            };
            registers.push(register);
        }
        registers.pop().expect("a kernel computes something")
    }

    fn load(&self, value: Value, floats: &[f32], tile: Tile, mut into: ArrayViewMut3<'_, f32>) {
        let strides = self.plan.layout(value).strides();
        let strides = tile.axes.map(|axis| strides[axis]);
        let start: usize = (0..3).map(|position| tile.origin[position] * strides[position]).sum();
        match strides {
            [0, 0, 0] => into.fill(floats[0]),
            _ => into.assign(
                &ArrayView3::from_shape(tile.shape.strides(strides), &floats[start..])
                    .expect("a tile lies in its domain"),
            ),
        }
    }

    fn select(&self, value: Value, subset: &Subset, tile: Tile, into: ArrayViewMut3<'_, f32>) {
        let (floats, position) =
            (self.floats(value).expect("gathered arrays are not updated"), position_of(tile, 0));
        each_plane(tile, 0, into, |slot, plane| {
            if let Some(view) = self.view(subset, slot) {
                let mut tile = tile;
                (tile.origin[position], tile.shape[position]) = (view, 1);
                self.load(value, floats, tile, plane);
            }
        });
    }
}

fn position_of(tile: Tile, axis: usize) -> usize {
    tile.axes.iter().position(|&other| other == axis).expect("a permutation")
}

/// Visits a tile's planes across one of the domain's axes, with their indices on it.
fn each_plane(
    tile: Tile,
    axis: usize,
    mut into: ArrayViewMut3<'_, f32>,
    visit: impl Fn(usize, ArrayViewMut3<'_, f32>),
) {
    let position = position_of(tile, axis);
    for index in 0..tile.shape[position] {
        visit(
            tile.origin[position] + index,
            into.slice_axis_mut(Axis(position), Slice::from(index..=index)),
        );
    }
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn apply(arithmetic: Arithmetic, operands: &[&[f32]], results: &mut [f32]) {
    arithmetic.apply(operands, results);
}
