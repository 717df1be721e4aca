//! Interprets a kernel's elementwise arithmetic, a tile at a time so that each operation is a
//! vectorised loop over cache.

use std::cell::RefCell;

use multiversion::multiversion;
use ndarray::{ArrayView3, ArrayViewMut3, ShapeBuilder};

use crate::data::{Element, Shape, elements};
use crate::geometry::LoweredView;
use crate::graph::{Arithmetic, Value};
use crate::plan::{Expr, Kernel, Layout, Output, Plan, Project, Site, Step, Subset};

thread_local! {
    /// Registers that are kept for the next tile. If they were freed, a large kernel's would go
    /// back to the system each time.
    static SPARE: RefCell<Vec<Vec<f32>>> = const { RefCell::new(Vec::new()) };
}

/// A register with anything in it.
fn spare(length: usize) -> Vec<f32> {
    let mut register = SPARE.with_borrow_mut(Vec::pop).unwrap_or_default();
    register.resize(length, 0.0);
    register
}

/// A box of a kernel's domain. Its elements are listed with `axes` from slowest to fastest, and
/// `origin` and `shape` are in that order.
#[derive(Clone, Copy)]
pub(super) struct Tile {
    pub axes: [usize; 3],
    pub origin: [usize; 3],
    pub shape: Shape,
}

/// The arena without the arrays that a kernel writes.
pub(super) struct Operands<'a> {
    pub plan: &'a Plan,
    /// The step that runs, and its tile.
    run: (&'a Step, usize),
    /// The pieces between those arrays, each with its first index in the arena.
    pieces: Vec<(usize, &'a [f32])>,
    counters: &'a [usize],
}

/// What a kernel has for a tile besides its operands.
#[derive(Clone, Copy, Default)]
pub(super) struct Given<'a, 'b> {
    /// What the stored outputs' buffers still hold, for an update in place.
    pub old: &'a [ArrayViewMut3<'b, f32>],
    pub projected: &'a [f32],
    pub coverage: &'a [f32],
}

impl<'a> Operands<'a> {
    /// Also returns the arrays that are `written`.
    pub fn around(
        plan: &'a Plan,
        run: (&'a Step, usize),
        mut arena: &'a mut [f32],
        written: impl IntoIterator<Item = Value>,
        counters: &'a [usize],
    ) -> (Self, Vec<ArrayViewMut3<'a, f32>>) {
        let offset = |value| plan.address_for(value, run.0, run.1).offset as usize;
        let mut by_address: Vec<(usize, Value)> = written.into_iter().enumerate().collect();
        by_address.sort_by_key(|&(_, value)| offset(value));
        let (mut pieces, mut outputs, mut reached) = (Vec::new(), Vec::new(), 0);
        for (index, value) in by_address {
            let (start, layout) = (offset(value) / 4, plan.layout(value));
            // A matrix's routine casts these floats to its own type.
            let layout = Layout { shape: layout.as_floats(), ..layout.of(Element::F32) };
            let (before, floats) = arena
                .split_off_mut(..start - reached + layout.span())
                .expect("inside the arena")
                .split_at_mut(start - reached);
            pieces.push((reached, &*before));
            let output = ArrayViewMut3::from_shape(layout.shape.strides(layout.strides()), floats);
            outputs.push((index, output.expect("a layout fits its span")));
            reached = start + layout.span();
        }
        pieces.push((reached, arena));
        outputs.sort_by_key(|&(index, _)| index);
        (
            Self { plan, run, pieces, counters },
            outputs.into_iter().map(|(_, output)| output).collect(),
        )
    }

    fn offset(&self, value: Value) -> usize {
        self.plan.address_for(value, self.run.0, self.run.1).offset as usize
    }

    /// An array's memory, unless it is an output's.
    pub fn floats(&self, value: Value) -> Option<&'a [f32]> {
        let (start, span) =
            (self.offset(value) / 4, self.plan.layout(value).bytes().div_ceil(4) as usize);
        self.pieces
            .iter()
            .find_map(|&(first, piece)| piece.get(start.checked_sub(first)?..)?.get(..span))
    }

    /// The arrays that a core reads from memory.
    pub fn arrays(&self, values: &[Value]) -> Vec<ArrayView3<'a, f32>> {
        let whole = |&value: &Value| {
            let floats = self.floats(value).expect("it is not an output");
            let layout = self.plan.layout(value);
            ArrayView3::from_shape(layout.shape.strides(layout.strides()), floats)
                .expect("a layout fits its span")
        };
        values.iter().map(whole).collect()
    }

    /// The view in a slot of the current subset.
    pub fn view(&self, subset: &Subset, slot: usize) -> Option<usize> {
        let (table, slots) =
            (self.floats(subset.table).expect("tables are not updated"), subset.subsets.slots());
        let trip = if subset.subsets.count() == 1 { 0 } else { self.counters[subset.depth] };
        // A rotated loop's last trip looks ahead to no subset.
        let view = *table.get(trip * slots + if slots == 1 { 0 } else { slot })?;
        (view >= 0.0).then_some(view as usize)
    }

    /// Those of a projector's slots that have one.
    pub fn views(&self, project: &Project) -> Vec<&'a LoweredView> {
        let all: &[LoweredView] =
            bytemuck::cast_slice(self.floats(project.views).expect("tables are not updated"));
        let view = |slot| project.subset.as_ref().map_or(Some(slot), |own| self.view(own, slot));
        (0..project.projection.range()[0]).filter_map(view).map(|view| &all[view]).collect()
    }

    /// The outputs' expressions over a tile. The other registers are left empty.
    pub fn evaluate(&self, kernel: &Kernel, tile: Tile, given: Given<'_, '_>) -> Vec<Vec<f32>> {
        let (length, tile) = (elements(tile.shape), tile.with_long_lines());
        let mut registers: Vec<Vec<f32>> = Vec::with_capacity(kernel.exprs.len());
        let mut uses = kernel.uses();
        for expr in &kernel.exprs {
            let register = match expr {
                &Expr::Constant(number) => {
                    let mut register = spare(length);
                    register.fill(number);
                    register
                }
                Expr::Projected => copied(given.projected),
                Expr::Coverage => copied(given.coverage),
                Expr::Coordinate(axis, site) => tile.along(*axis, site, |index| index as f32),
                Expr::Inside(shift, site) => {
                    tile.along(shift.axis, site, |index| f32::from(shift.is_inside(index)))
                }
                Expr::Load(value, site) if self.floats(*value).is_some() => {
                    self.gather(*value, tile, site, None)
                }
                Expr::Load(value, _) => {
                    let is_its_buffer =
                        |output: &Output| self.offset(output.value) == self.offset(*value);
                    let index = kernel.split_outputs().1.iter().position(is_its_buffer);
                    flatten(given.old[index.expect("only stored outputs update in place")].view())
                }
                Expr::Select(value, subset, site) => self.gather(*value, tile, site, Some(subset)),
                Expr::Map(arithmetic, operands) => {
                    let slices: Vec<&[f32]> =
                        operands.iter().map(|&operand| &registers[operand][..]).collect();
                    let mut register = spare(length);
                    apply(*arithmetic, &slices, &mut register);
                    for &operand in operands {
                        uses[operand] -= 1;
                        if uses[operand] == 0 {
                            SPARE.with_borrow_mut(|spare| {
                                spare.push(std::mem::take(&mut registers[operand]))
                            });
                        }
                    }
                    register
                }
            };
            registers.push(register);
        }
        registers
    }

    /// An array's elements at a site. With a subset, the first axis counts its slots.
    fn gather(&self, value: Value, tile: Tile, site: &Site, subset: Option<&Subset>) -> Vec<f32> {
        let (floats, layout) =
            (self.floats(value).expect("it is not an output"), self.plan.layout(value));
        if layout.element == Element::U16 {
            let counts: &[u16] = bytemuck::cast_slice(floats);
            self.gather_from(counts, layout.strides(), tile, site, subset)
        } else {
            self.gather_from(floats, layout.strides(), tile, site, subset)
        }
    }

    fn gather_from<T: Copy + Into<f32>>(
        &self,
        numbers: &[T],
        strides: [usize; 3],
        tile: Tile,
        site: &Site,
        subset: Option<&Subset>,
    ) -> Vec<f32> {
        let offset = |position: usize, index: usize| {
            let (axis, index) = (tile.axes[position], tile.index(position, index, site));
            let selected =
                subset.filter(|_| axis == 0).map_or(Some(index), |subset| self.view(subset, index));
            Some(strides[axis] * selected?)
        };
        let is_plain = |position: usize| {
            let axis = tile.axes[position];
            site.iter().all(|shift| shift.axis != axis) && (axis != 0 || subset.is_none())
        };
        let ([outer, mut middle, mut line], stride) = (tile.shape, strides[tile.axes[2]]);
        if is_plain(1) && is_plain(2) && strides[tile.axes[1]] == line * stride {
            (middle, line) = (1, middle * line);
        }
        // A line is a few runs of evenly spaced elements: each one's first offset and its length.
        let mut runs = vec![(offset(2, 0), if is_plain(2) { line } else { 1 })];
        for next in (runs[0].1..line).map(|index| offset(2, index)) {
            match runs.last_mut() {
                Some((first, length)) if first.map(|first| first + *length * stride) == next => {
                    *length += 1
                }
                _ => runs.push((next, 1)),
            }
        }

        let mut register = spare(0);
        for (outer, middle) in ndarray::indices((outer, middle)) {
            let start =
                offset(0, outer).zip(offset(1, middle)).map(|(outer, middle)| outer + middle);
            for &(first, length) in &runs {
                let float = |&number: &T| number.into();
                match (start.zip(first).map(|(start, first)| &numbers[start + first..]), stride) {
                    (None, _) => register.resize(register.len() + length, 0.0),
                    (Some(run), 0) => register.resize(register.len() + length, run[0].into()),
                    (Some(run), 1) => register.extend(run[..length].iter().map(float)),
                    (Some(run), _) => {
                        register.extend(run.iter().step_by(stride).take(length).map(float))
                    }
                }
            }
        }
        register
    }
}

impl Tile {
    /// The same elements in the same order, with no line of one element unless all are.
    fn with_long_lines(mut self) -> Self {
        let single = self.shape[1..].iter().rev().take_while(|&&extent| extent == 1).count();
        [&mut self.axes, &mut self.origin, &mut self.shape]
            .into_iter()
            .for_each(|triple| triple.rotate_right(single));
        self
    }

    /// The domain's index, at a site, of the tile's `index` at one position.
    fn index(&self, position: usize, index: usize, site: &Site) -> usize {
        let shifts = site.iter().filter(|shift| shift.axis == self.axes[position]);
        shifts.fold(self.origin[position] + index, |index, shift| shift.source(index))
    }

    /// A function of the index on one axis, over the tile.
    fn along(&self, axis: usize, site: &Site, number: impl Fn(usize) -> f32) -> Vec<f32> {
        let position = self.axes.iter().position(|&other| other == axis).expect("a permutation");
        let numbers: Vec<f32> = (0..self.shape[position])
            .map(|index| number(self.index(position, index, site)))
            .collect();
        let strides = [0, 1, 2].map(|other| usize::from(other == position));
        flatten(
            ArrayView3::from_shape(self.shape.strides(strides), &numbers)
                .expect("one for each index"),
        )
    }
}

fn copied(numbers: &[f32]) -> Vec<f32> {
    let mut register = spare(0);
    register.extend_from_slice(numbers);
    register
}

pub(super) fn flatten(tile: ArrayView3<'_, f32>) -> Vec<f32> {
    let mut register = spare(tile.len());
    ArrayViewMut3::from_shape(tile.dim(), &mut register).expect("sized for the tile").assign(&tile);
    register
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn apply(arithmetic: Arithmetic, operands: &[&[f32]], results: &mut [f32]) {
    arithmetic.apply(operands, results);
}
