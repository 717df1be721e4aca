//! Takes each slab of the output through the whole graph, loops and all, before the next.
//!
//! `ties` says whether that gives the graph's result, `windows` finds what a slab needs of each
//! array, and `cut` shrinks the draft to that. The usual passes then treat it like any graph that
//! fits, inside one loop over the slabs. Several devices take the slabs in turn.
//!
//! Two short nests may stand around that loop. One before it decodes an input whose files cannot
//! be read a few rows at a time. One after it adds up the slabs' parts of each total, and makes the
//! outputs that need those.

mod cut;
mod ties;
mod windows;

use std::collections::HashMap;

use slotmap::SlotMap;

use super::assemble::{self, Assembler};
use super::backend::{Lowered, lower};
use super::draft::Draft;
use super::stages::Stages;
use super::{RESIDENT, fuse, siblings, simplify};
use crate::geometry::Family;
use crate::graph::{Level, Loop, Node, Op, Program, Statement, Value, loops, steps, steps_mut};
use crate::plan::{Action, Kernel, Kind, Layout, Plan, Stored, Tie, TileRegion, Transfer, Whole};
use ties::Axes;
use windows::Windows;

/// A plan lists what each slab moves, and the checker follows each.
const MOST_SLABS: usize = 1 << 15;
/// Where rays cross slices, thinner slabs would need hardly fewer rows.
const MOST_CROSSED_SLABS: usize = 64;

/// An input is decoded in runs of images of about this many bytes, if the slabs take as much.
const DECODED_AT_ONCE: u64 = 256 << 20;

/// A graph whose slices nothing ties together.
pub(super) struct Untied {
    program: Program,
    /// The same with only the outputs that are cut, and the totals as further ones.
    main: Program,
    axes: Axes,
}

/// A draft of the main program.
struct Slab<'a> {
    draft: Draft,
    program: &'a Program,
    axes: &'a Axes,
}

impl Slab<'_> {
    /// The axis along which an array is cut, if it is.
    fn axis(&self, array: Value) -> Option<usize> {
        self.axes.cut.get(*self.draft.sources.get(array)?).copied()
    }

    fn domain_axis(&self, kernel: &Kernel) -> Option<usize> {
        let source = *self.draft.sources.get(kernel.outputs[0].value)?;
        let node = &self.program.nodes[source];
        let terms = if let Op::Reduce(..) = node.op { node.operands[0] } else { source };
        self.axes.cut.get(terms).copied()
    }

    fn is_total(&self, array: Value) -> bool {
        self.draft.sources.get(array).is_some_and(|source| self.axes.totals.contains(source))
    }
}

impl Untied {
    pub fn new(mut program: Program, is_saved: bool) -> Result<Self, Tie> {
        simplify::drop_unused(&mut program);
        let axes = ties::find(&mut program, is_saved)?;
        let mut main = program.clone();
        main.outputs.retain(|&(_, value)| axes.cut.contains_key(value));
        main.outputs.extend(axes.totals.iter().map(|&total| (String::new(), total)));
        simplify::drop_unused(&mut main);
        Ok(Self { program, main, axes })
    }

    /// The slabs' thicknesses to try, from the thickest down.
    pub fn thicknesses(&self, devices: usize) -> Vec<usize> {
        let crosses = steps(&self.main.body).into_iter().any(|&value| {
            matches!(&self.main.nodes[value].op, Op::Project(own) if !matches!(own.system.family, Family::Slicewise))
        });
        let (slices, most) =
            (self.axes.slices, if crosses { MOST_CROSSED_SLABS } else { MOST_SLABS });
        let even = |limit: usize| {
            let count = slices.div_ceil(limit).next_multiple_of(devices);
            slices.div_ceil(count).next_multiple_of(4).min(limit)
        };
        let limits = (0..30).rev().flat_map(|power| [3 << power, 2 << power]).chain([1]);
        let mut all = Vec::from_iter(limits.map(even));
        all.retain(|&thickness| thickness < slices && slices.div_ceil(thickness) <= most);
        all.sort_unstable_by(|a, b| b.cmp(a));
        all.dedup();
        all
    }

    /// Fills in an empty plan, but for where its whole arrays lie. None if a slab would need all
    /// the others.
    pub fn plan(
        &self,
        thickness: usize,
        streams: usize,
        plan: Plan,
        stages: &mut Stages,
    ) -> Option<Assembler> {
        let (slices, devices) = (self.axes.slices, plan.target.budgets().len());
        let (count, kind) =
            (slices.div_ceil(thickness).next_multiple_of(devices), plan.target.kind());
        let (in_place, mut layouts) = (stages.options.runs("in-place"), SlotMap::with_key());
        let arrays = self.whole_arrays(thickness, count, &mut layouts);
        let mut quiet = stages.quiet();
        let mut shares = Vec::new();
        let reserved = assemble::counters(&self.program.body);
        for device in 0..devices {
            let stages = if device == 0 { &mut *stages } else { &mut quiet };
            let draft = fuse::run(&self.main, stages.options.runs("fuse"), kind, layouts);
            stages.show("fuse", &draft);
            let draft = stages.run(draft, &[("siblings", siblings::run)]);
            let slab = Slab { draft, program: &self.main, axes: &self.axes };
            let edge = |slab: usize| slices.min(slab * thickness);
            let windows =
                Windows::new(&slab, (0..count).map(|slab| edge(slab)..edge(slab + 1)).collect())?;
            let own = Vec::from_iter((device..count).step_by(devices));
            let draft = cut::run(&slab, &windows, &own, &arrays);
            stages.show("slab", &draft);
            let mut draft = stages.run(draft, &RESIDENT[1..]);
            let streams = if loops(&draft.body).is_empty() { streams } else { 1 };
            loop_over_slabs(&mut draft, &slab, own.len(), streams > 1);
            shares.push((device, lower(draft.body, &draft.layouts, in_place, streams)));
            layouts = draft.layouts;
        }

        let mut assembler =
            Assembler::new(Plan { slabs: Some([count, thickness]), ..plan }, reserved);
        let (mut body, room) = (Vec::new(), shares[0].1.bytes.min(DECODED_AT_ONCE));
        for (name, input) in self.inputs() {
            if let Some(&(array, layout)) = arrays.get(&input) {
                body.extend(
                    assembler.add(vec![(0, decode(name, array, layout, room, &mut layouts))]),
                );
            }
        }
        body.extend(assembler.add(shares));
        if let Some(draft) = self.afterwards(&arrays, &mut quiet, &assembler.plan, layouts) {
            let nest = vec![Statement::Loop(Loop::over_tiles(Level::Blocks, 1, draft.body))];
            body.extend(assembler.add(vec![(0, lower(nest, &draft.layouts, in_place, 1))]));
        }
        let mut arrays = Vec::from_iter(arrays);
        arrays.sort_unstable_by_key(|&(_, (array, _))| array);
        for (source, (array, layout)) in arrays {
            let kind = (!self.axes.totals.contains(&source)).then_some(Kind::Projections);
            assembler.whole(array, layout, kind, [0, assembler.steps - 1]);
        }
        assembler.plan.body = body;
        Some(assembler)
    }

    fn inputs(&self) -> impl Iterator<Item = (&String, Value)> {
        steps(&self.main.body).into_iter().filter_map(|&value| match &self.main.nodes[value].op {
            Op::Input(name) => Some((name, value)),
            _ => None,
        })
    }

    /// By the graph's values: an array for the slabs' parts of each total, and one for each input
    /// that the slabs would otherwise decode several times.
    fn whole_arrays(
        &self,
        thickness: usize,
        count: usize,
        layouts: &mut SlotMap<Value, Layout>,
    ) -> HashMap<Value, (Value, Layout)> {
        let shape = |value: Value| self.main.nodes[value].shape;
        let parts = self
            .axes
            .totals
            .iter()
            .map(|&total| (total, Layout::row_major([count, 1, shape(total)[2]])));
        let decoded = self.inputs().filter_map(|(name, input)| {
            let storage = self.main.storage.get(name)?;
            let rows = (thickness * shape(input)[1]).div_ceil(self.axes.slices);
            let is_coarse = self.axes.cut.get(input) == Some(&1) && 2 * (storage.band - 1) > rows;
            is_coarse.then(|| (input, Layout::row_major(shape(input)).of(storage.element)))
        });
        parts
            .chain(decoded)
            .map(|(source, layout)| (source, (layouts.insert(layout), layout)))
            .collect()
    }

    /// The draft of the outputs that are not cut, if there are any.
    fn afterwards(
        &self,
        arrays: &HashMap<Value, (Value, Layout)>,
        stages: &mut Stages,
        plan: &Plan,
        layouts: SlotMap<Value, Layout>,
    ) -> Option<Draft> {
        let (mut rest, mut parts) = (self.program.clone(), HashMap::new());
        rest.outputs.retain(|&(_, value)| !self.axes.cut.contains_key(value));
        rest.outputs.first()?;
        for &total in &self.axes.totals {
            let (array, Layout { shape, .. }) = arrays[&total];
            let input = rest.nodes.insert(Node::leaf(Op::Input(String::new()), shape));
            rest.body.insert(0, Statement::Step(input));
            let node = &mut rest.nodes[total];
            let Op::Reduce(reduction, _) = node.op else { unreachable!("it is a total") };
            (node.op, node.operands) = (Op::Reduce(reduction, shape), vec![input]);
            parts.insert(input, array);
        }
        simplify::drop_unused(&mut rest);
        let mut draft = fuse::run(&rest, stages.options.runs("fuse"), plan.target.kind(), layouts);
        for action in steps_mut(&mut draft.body) {
            if let Action::Fetch(fetch) = action
                && let Some(&array) = draft.sources.get(fetch.tile).and_then(|own| parts.get(own))
            {
                fetch.whole = Whole::Array(array);
            }
        }
        Some(stages.run(draft, &RESIDENT))
    }
}

/// Puts a draft's steps in a loop, after its fetches of what all slabs share. If its copies run
/// `beside` the kernels, each result is stored from a second buffer, so that the next can be made
/// meanwhile.
fn loop_over_slabs(draft: &mut Draft, slab: &Slab<'_>, trips: usize, beside: bool) {
    let (mut before, mut inside) = (Vec::new(), Vec::new());
    for mut statement in std::mem::take(&mut draft.body) {
        match &mut statement {
            Statement::Step(Action::Fetch(fetch)) if slab.axis(fetch.tile).is_none() => {
                before.push(statement);
                continue;
            }
            Statement::Step(Action::Store(store)) if beside && store.array().is_none() => {
                let (made, layout) = (store.tile, draft.layouts[store.tile]);
                store.tile = draft.layouts.insert(layout);
                inside.push(draft.copy(made, store.tile, Stored::Leaves));
            }
            _ => {}
        }
        inside.push(statement);
    }
    before.push(Statement::Loop(Loop::over_tiles(Level::Slabs, trips, inside)));
    draft.body = before;
}

/// A nest that copies an input into a whole array, through a tile of up to `room` bytes.
fn decode(
    name: &str,
    array: Value,
    layout: Layout,
    room: u64,
    layouts: &mut SlotMap<Value, Layout>,
) -> Lowered {
    let [planes, rows, columns] = layout.shape;
    let each = ((room * planes as u64 / layout.bytes()) as usize).clamp(1, planes);
    let tile = layouts.insert(Layout { shape: [each, rows, columns], ..layout });
    let region = |first| TileRegion {
        origin: [first, 0],
        skip: [0; 2],
        count: [each.min(planes - first), rows],
    };
    let copy =
        |whole| Transfer::new(whole, tile, layout, (0..planes).step_by(each).map(region).collect());
    let copies =
        [Action::Fetch(copy(Whole::Input(name.into()))), Action::Store(copy(Whole::Array(array)))];
    let nest =
        Loop::over_tiles(Level::Blocks, planes.div_ceil(each), copies.map(Statement::Step).into());
    lower(vec![Statement::Loop(nest)], layouts, false, 1)
}
