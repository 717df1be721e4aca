//! Takes each slab of the output through the whole graph, loops and all, before the next.
//!
//! `ties` says whether that gives the graph's result, `windows` finds what a slab needs of each
//! array, and `cut` shrinks the draft to that. The usual passes then treat it like any graph that
//! fits, inside one loop over the slabs. Several devices take the slabs in turn.
//!
//! A total over all slices that the slabs need, such as the level that MLEM starts from, takes a
//! pass of its own first. Two short nests may stand around the passes. One before them decodes an
//! input whose files cannot be read a few rows at a time. One after them makes the outputs that are
//! not cut.

mod cut;
mod ties;
mod windows;

use std::collections::BTreeMap;

use slotmap::SlotMap;

use super::assemble::{self, Assembler};
use super::backend::{Lowered, lower};
use super::draft::Draft;
use super::stages::Stages;
use super::{RESIDENT, fuse, simplify};
use crate::graph::{Level, Loop, Node, Op, Program, Statement, Value, loops, steps, steps_mut};
use crate::plan::{
    Action, DeviceKind, Kernel, Kind, Layout, Plan, Slabs, Stored, Tie, TileRegion, Transfer, Whole,
};
use ties::Axes;
use windows::Windows;

/// A plan lists what each slab moves, and the checker follows each.
const MOST_SLABS: usize = 1 << 15;
/// Where rays cross slices, thinner slabs would need hardly fewer rows.
const MOST_CROSSED_SLABS: usize = 64;

/// An input is decoded in runs of images of about this many bytes, if the slabs take as much.
const DECODED_AT_ONCE: u64 = 256 << 20;

/// For some of the graph's values, a whole array and its layout.
type WholeArrays = BTreeMap<Value, (Value, Layout)>;

/// How one slab's copies run beside another's kernels.
#[derive(Clone, Copy)]
pub(super) struct Overlap {
    pub streams: usize,
    /// Each result is stored from a copy, so that the next can be made meanwhile.
    pub second_buffer: bool,
}

impl Overlap {
    pub const NONE: Self = Self { streams: 1, second_buffer: false };
}

/// A graph whose slices nothing ties together.
pub(super) struct Untied {
    program: Program,
    axes: Axes,
}

/// The draft of one pass, before it is cut.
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
        self.draft
            .sources
            .get(array)
            .is_some_and(|source| self.axes.passes.concat().contains(source))
    }
}

impl Untied {
    pub fn new(mut program: Program, is_saved: bool) -> Result<Self, Tie> {
        simplify::drop_unused(&mut program);
        let axes = ties::find(&mut program, is_saved)?;
        Ok(Self { program, axes })
    }

    /// The slabs' thicknesses to try, from the thickest down.
    pub fn thicknesses(&self, devices: usize) -> Vec<usize> {
        let crosses = steps(&self.program.body).into_iter().any(|&value| {
            matches!(&self.program.nodes[value].op, Op::Project(own) if !own.system.is_slicewise())
        });
        let (slices, most) =
            (self.axes.slices, if crosses { MOST_CROSSED_SLABS } else { MOST_SLABS });
        let even = |limit: usize| {
            let count = slices.div_ceil(limit).next_multiple_of(devices);
            slices.div_ceil(count).next_multiple_of(4).min(limit)
        };
        let limits = (0..30).rev().flat_map(|power| [3 << power, 2 << power]).chain([1]);
        // Kernels make lines along z in stretches of 32.
        let mut all = Vec::from_iter(limits.chain((32..512).step_by(32)).map(even));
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
        overlap: Overlap,
        plan: Plan,
        stages: &mut Stages,
    ) -> Option<Assembler> {
        let (slices, devices) = (self.axes.slices, plan.target.budgets().len());
        let (count, kind) =
            (slices.div_ceil(thickness).next_multiple_of(devices), plan.target.kind());
        let (in_place, mut layouts) = (stages.options.runs("in-place"), SlotMap::with_key());
        let arrays = self.whole_arrays(thickness, count, &mut layouts);
        let edge = |slab: usize| slices.min(slab * thickness);
        let own = Vec::from_iter((0..count).map(|slab| edge(slab)..edge(slab + 1)));

        let (mut quiet, mut passes, last) =
            (stages.quiet(), Vec::new(), self.axes.passes.len() - 1);
        for pass in 0..=last {
            let ((program, parts), mut shares) = (self.part(pass, &arrays), Vec::new());
            for device in 0..devices {
                let stages = if (pass, device) == (last, 0) { &mut *stages } else { &mut quiet };
                let draft = draft(&program, &parts, kind, layouts, stages);
                let slab = Slab { draft, program: &program, axes: &self.axes };
                let (windows, slabs) =
                    (Windows::new(&slab, &own)?, Vec::from_iter((device..count).step_by(devices)));
                let draft = cut::run(&slab, &windows, &slabs, &arrays);
                stages.show("slab", &draft);
                let mut draft = stages.run(draft, &RESIDENT[1..]);
                let Overlap { streams, second_buffer } =
                    if loops(&draft.body).is_empty() { overlap } else { Overlap::NONE };
                loop_over_slabs(&mut draft, &slab, slabs.len(), second_buffer);
                shares.push((device, lower(draft.body, &draft.layouts, in_place, streams)));
                layouts = draft.layouts;
            }
            passes.push(shares);
        }

        let slabs = Some(Slabs { count, thickness, passes: passes.len() });
        let mut assembler =
            Assembler::new(Plan { slabs, ..plan }, assemble::counters(&self.program.body));
        let (mut body, room) = (Vec::new(), passes[last][0].1.bytes.min(DECODED_AT_ONCE));
        for (name, input) in self.inputs() {
            let Some(&(array, layout)) = arrays.get(&input) else { continue };
            // Ranks have no memory in common.
            for device in 0..if assembler.plan.target.has_ranks { devices } else { 1 } {
                let nest = decode(name, array, layout, room, &mut layouts);
                body.extend(assembler.add(vec![(device, nest)]));
            }
        }
        body.extend(passes.into_iter().flat_map(|shares| assembler.add(shares)));
        let (rest, parts) = self.part(last + 1, &arrays);
        if !rest.outputs.is_empty() {
            let draft = draft(&rest, &parts, kind, layouts, &mut quiet);
            let Draft { body: steps, layouts, .. } = quiet.run(draft, &RESIDENT[1..]);
            let nest = vec![Statement::Loop(Loop::over_tiles(Level::Blocks, 1, steps))];
            body.extend(assembler.add(vec![(0, lower(nest, &layouts, in_place, 1))]));
        }
        for (&source, &(array, layout)) in &arrays {
            let kind = self.axes.cut.contains_key(source).then_some(Kind::Projections);
            assembler.whole(array, layout, kind, [0, assembler.steps - 1]);
        }
        assembler.plan.body = body;
        Some(assembler)
    }

    fn inputs(&self) -> impl Iterator<Item = (&String, Value)> {
        steps(&self.program.body).into_iter().filter_map(|&value| {
            match &self.program.nodes[value].op {
                Op::Input(name) => Some((name, value)),
                _ => None,
            }
        })
    }

    /// An array for the slabs' parts of each total, and one for each input
    /// that the slabs would otherwise decode several times.
    fn whole_arrays(
        &self,
        thickness: usize,
        count: usize,
        layouts: &mut SlotMap<Value, Layout>,
    ) -> WholeArrays {
        let shape = |value: Value| self.program.nodes[value].shape;
        let parts = self
            .axes
            .passes
            .iter()
            .flatten()
            .map(|&total| (total, Layout::row_major([count, 1, shape(total)[2]])));
        let decoded = self.inputs().filter_map(|(name, input)| {
            let storage = self.program.storage.get(name)?;
            let rows = (thickness * shape(input)[1]).div_ceil(self.axes.slices);
            let is_coarse = self.axes.cut.get(input) == Some(&1) && 2 * (storage.band - 1) > rows;
            is_coarse.then(|| (input, Layout::row_major(shape(input)).of(storage.element)))
        });
        parts
            .chain(decoded)
            .map(|(source, layout)| (source, (layouts.insert(layout), layout)))
            .collect()
    }

    /// What one pass computes, or after the last, the outputs that are not cut. The totals of earlier
    /// passes are added up from new inputs, which come with their whole arrays.
    fn part(&self, pass: usize, arrays: &WholeArrays) -> (Program, BTreeMap<Value, Value>) {
        let (mut part, mut inputs, passes) =
            (self.program.clone(), BTreeMap::new(), &self.axes.passes);
        part.outputs.retain(|&(_, value)| {
            pass + usize::from(self.axes.cut.contains_key(value)) == passes.len()
        });
        part.outputs
            .extend(passes.get(pass).into_iter().flatten().map(|&total| (String::new(), total)));
        for &total in passes[..pass].iter().flatten() {
            let (array, Layout { shape, .. }) = arrays[&total];
            let input = part.nodes.insert(Node::leaf(Op::Input(String::new()), shape));
            part.body.insert(0, Statement::Step(input));
            let node = &mut part.nodes[total];
            let Op::Reduce(reduction, _) = node.op else { unreachable!("it is a total") };
            (node.op, node.operands) = (Op::Reduce(reduction, shape), vec![input]);
            inputs.insert(input, array);
        }
        simplify::drop_unused(&mut part);
        (part, inputs)
    }
}

/// Fuses a part of the graph, and fetches some of its `inputs` from whole arrays.
fn draft(
    program: &Program,
    inputs: &BTreeMap<Value, Value>,
    kind: DeviceKind,
    layouts: SlotMap<Value, Layout>,
    stages: &mut Stages,
) -> Draft {
    let mut draft = fuse::run(program, stages.options.runs("fuse"), kind, layouts);
    for action in steps_mut(&mut draft.body) {
        if let Action::Fetch(fetch) = action
            && let Some(&array) = draft.sources.get(fetch.tile).and_then(|own| inputs.get(own))
        {
            fetch.whole = Whole::Array(array);
        }
    }
    stages.show("fuse", &draft);
    stages.run(draft, &RESIDENT[..1])
}

/// Puts a draft's steps in a loop, after its fetches of what all slabs share.
fn loop_over_slabs(draft: &mut Draft, slab: &Slab<'_>, trips: usize, second_buffer: bool) {
    let (mut before, mut inside) = (Vec::new(), Vec::new());
    for mut statement in std::mem::take(&mut draft.body) {
        match &mut statement {
            Statement::Step(Action::Fetch(fetch))
                if slab.axis(fetch.tile).is_none() && fetch.is_all() =>
            {
                before.push(statement);
                continue;
            }
            Statement::Step(Action::Store(store)) if second_buffer && store.array().is_none() => {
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
