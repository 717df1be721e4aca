//! Turns a draft's kernels into loops over tiles, shared among the devices.
//!
//! Every array but a scalar stays whole, in chunks that `residency` will place. Neighbouring
//! kernels form a `group`, whose result is divided evenly among the devices. For each device,
//! `choose` picks the `cuts` that fit its budget, and `nest` writes the steps for one tile. A
//! device computes its tiles of the result completely, so devices exchange data only through the
//! whole arrays: a halo exchange is a fetch that reaches into a neighbour's chunk.

mod assemble;
mod choose;
mod cuts;
mod dense;
mod group;
mod nest;
mod operands;
mod projector;
mod reach;

use std::collections::HashMap;

use slotmap::{SecondaryMap, SlotMap};

use super::assemble::Assembler;
use super::{Draft, Options, coalesce, layout, place, streams};
use crate::data::Shape;
use crate::geometry::{Subsets, System};
use crate::graph::{Block, Shared, Statement, Value, loops, steps};
use crate::plan::{
    ALIGNMENT, Action, Array, BlockCyclic, COUNTERS, DeviceKind, Kernel, Layout, Plan, Step,
    Stored, Transfer, Whole,
};
use choose::{Candidates, Room};
use cuts::Tiling;
use dense::WholeMatrixStep;
use group::Group;

/// How often a loop is taken to run. Its true count would make the bits depend on it.
const USUAL_TRIPS: usize = 8;

/// The step that needs the most memory, of those that do not fit their device.
pub(super) struct TooLarge {
    pub step: String,
    pub device: usize,
    pub needed: u64,
    /// Its largest, if it is a dense step that needs one whole.
    pub matrix: Option<Layout>,
}

/// The draft's arrays, and those that tiling adds.
struct Arrays {
    layouts: SlotMap<Value, Layout>,
    /// As coalescing has shared them.
    buffers: SecondaryMap<Value, Array>,
    /// The id of each value's last reader. A loop's state has none that could be the last, and
    /// neither has an array that is assigned to.
    last_reads: HashMap<Value, usize>,
    constants: HashMap<Value, Shared<[f32]>>,
    /// The constants that all tiles of a projector make their views from.
    terms: HashMap<(Shared<System>, Option<Shared<Subsets>>), Value>,
    /// Whether tiles may be updated in place.
    in_place: bool,
}

impl Arrays {
    fn shape(&self, value: Value) -> Shape {
        self.layouts[value].shape
    }

    fn row_major(&mut self, shape: Shape) -> Value {
        self.layouts.insert(Layout::row_major(shape))
    }

    fn constant(&mut self, shape: Shape, numbers: Shared<[f32]>) -> Value {
        let value = self.row_major(shape);
        self.constants.insert(value, numbers);
        value
    }
}

/// What becomes of the draft's steps up to the one with the id `last`.
struct Unit {
    last: usize,
    work: Work,
}

enum Work {
    /// It touches only scalars, which stay on the first device. Or it is a message, which takes an
    /// array where it lies.
    Plain(Action),
    Tiled(Group, Vec<Share>),
    WholeMatrixStep(WholeMatrixStep),
}

/// One device's part of a group.
struct Share {
    device: usize,
    tiling: Tiling,
    can_overlap: bool,
}

/// Fills in the plan's steps, arrays and buffers.
pub(super) fn run(
    mut draft: Draft,
    budgets: &[u64],
    options: &Options,
    plan: Plan,
) -> Result<Assembler, TooLarge> {
    let in_place = options.runs("in-place");
    let buffers = coalesce::run(&mut draft.body, &draft.layouts, in_place, false);
    let orders = layout::preferred_orders(&draft);
    let (body, _) = streams::run(draft.body, &buffers, 1);
    let lives = place::lives(&body, &buffers);
    let reads = steps(&body)
        .into_iter()
        .flat_map(|step| step.action.reads().into_iter().map(|value| (value, step.id)));
    let carries = loops(&body).into_iter().flat_map(|inner| &inner.carries);
    let assigned = steps(&body).into_iter().filter_map(|step| step.action.kernel()?.assignment());
    let overwritten =
        carries.flat_map(|carry| [carry.initial, carry.next]).chain(assigned.map(|[old, _]| old));
    let last_reads = reads.chain(overwritten.map(|value| (value, usize::MAX))).collect();

    let mut layouts = HashMap::new();
    layouts.extend(buffers.values().map(|array| (array.buffer, array.layout)));
    // Each scalar has four bytes of its own, after the loops' counters.
    let scalars = layouts.values().filter(|layout| layout.is_scalar()).count();
    let counters = loops(&body).len();
    let first_scalar = COUNTERS + 4 * counters as u64;
    let reserved = (first_scalar + 4 * scalars as u64).next_multiple_of(ALIGNMENT);
    let cacheable = layouts.values().map(Layout::bytes).sum::<u64>() / budgets.len() as u64;

    // A nest outside the loops takes its room from caches that serve each trip, and each subset.
    let subsets =
        |step: &Step| Some(step.action.kernel()?.projector()?.projection.subsets.as_ref()?.count());
    let trips = steps(&body).into_iter().filter_map(subsets).fold(USUAL_TRIPS, usize::max);

    let (constants, terms) = Default::default();
    let arrays = Arrays { layouts: draft.layouts, buffers, last_reads, constants, terms, in_place };
    let (kind, distribution) = (plan.target.kind(), options.distribution(budgets.len()));
    let mut tiler = Tiler {
        arrays,
        budgets,
        kind,
        distribution,
        reserved,
        cacheable,
        uses: if counters > 0 { trips } else { 1 },
        worst: None,
        candidates: Candidates::new(),
    };
    let units = tiler.block(body);
    if let Some(worst) = tiler.worst {
        return Err(worst);
    }
    let assembler = Assembler::new(plan, reserved);
    Ok(assemble::run(
        units,
        tiler.arrays,
        &lives,
        &orders,
        first_scalar,
        options.streams,
        assembler,
    ))
}

struct Tiler<'a> {
    arrays: Arrays,
    budgets: &'a [u64],
    kind: DeviceKind,
    distribution: Option<BlockCyclic>,
    /// The bytes at the start of each arena that tiles cannot have.
    reserved: u64,
    /// Each device's share of all the whole arrays.
    cacheable: u64,
    /// How often the caches are used for each time that the steps at hand run.
    uses: usize,
    worst: Option<TooLarge>,
    candidates: Candidates,
}

impl Tiler<'_> {
    fn block(&mut self, block: Block<Step>) -> Block<Unit> {
        let (mut units, mut open) = (Vec::new(), None::<Group>);
        for statement in block {
            match statement {
                Statement::Loop(inner) => {
                    self.close(open.take(), &mut units);
                    let outside = std::mem::replace(&mut self.uses, 1);
                    units.push(Statement::Loop(inner.map_body(|body| self.block(body))));
                    self.uses = outside;
                }
                Statement::Step(step) if step.action.dense().is_some() => {
                    self.close(open.take(), &mut units);
                    self.dense(step, &mut units);
                }
                Statement::Step(step) if group::is_plain(&step.action, &self.arrays) => {
                    self.close(open.take(), &mut units);
                    units.push(Statement::Step(Unit {
                        last: step.id,
                        work: Work::Plain(step.action),
                    }));
                }
                Statement::Step(step) => {
                    let Some(step) = self.without_table(step) else { continue };
                    match open
                        .as_mut()
                        .filter(|group| group.takes(&step.action, &self.arrays, self.budgets.len()))
                    {
                        Some(group) => group.members.push(step),
                        None => {
                            self.close(open.replace(Group::new(step, &self.arrays)), &mut units)
                        }
                    }
                }
            }
        }
        self.close(open, &mut units);
        units
    }

    /// Tiles fetch from a table where it lies, unless a loop or an assignment is going to overwrite it.
    fn without_table(&mut self, step: Step) -> Option<Step> {
        let Action::Fetch(Transfer { whole: Whole::Table(_, numbers), tile: to, .. }) = step.action
        else {
            return Some(step);
        };
        if self.arrays.last_reads.get(&to) != Some(&usize::MAX) {
            self.arrays.constants.insert(to, numbers);
            return None;
        }
        let shape = self.arrays.shape(to);
        let copy = Kernel::copy(self.arrays.constant(shape, numbers), to, shape, Stored::Carried);
        Some(Step::new(step.id, Action::Launch(copy)))
    }

    /// Tiles a group, or its members one by one if together they do not fit.
    fn close(&mut self, group: Option<Group>, units: &mut Block<Unit>) {
        let Some(group) = group else { return };
        match self.share(&group) {
            Ok(shares) => units.push(Statement::Step(Unit {
                last: group.last(),
                work: Work::Tiled(group, shares),
            })),
            Err(_) if group.members.len() > 1 => {
                for step in group.members {
                    self.close(Some(Group::new(step, &self.arrays)), units);
                }
            }
            Err(fault) => self.refuse(fault),
        }
    }

    /// A dense step shares its nest with no other.
    fn dense(&mut self, step: Step, units: &mut Block<Unit>) {
        let whole_matrix =
            WholeMatrixStep::new(&step, self.distribution, self.kind, &mut self.arrays);
        let group = Group::new(step, &self.arrays);
        let Some(whole_matrix) = whole_matrix else { return self.close(Some(group), units) };
        let needed = whole_matrix.bytes + self.reserved;
        if let Some(device) = self.budgets.iter().position(|&budget| budget < needed) {
            self.refuse(group.too_large(device, needed, &self.arrays));
        }
        units.push(Statement::Step(Unit {
            last: group.last(),
            work: Work::WholeMatrixStep(whole_matrix),
        }));
    }

    fn refuse(&mut self, fault: TooLarge) {
        if self.worst.as_ref().is_none_or(|worst| worst.needed < fault.needed) {
            self.worst = Some(fault);
        }
    }

    fn share(&mut self, group: &Group) -> Result<Vec<Share>, TooLarge> {
        let (mut shares, mut faults) = (Vec::new(), Vec::new());
        let combining = choose::most_to_combine(group, &mut self.arrays) + self.reserved;
        faults.extend((combining > self.budgets[0]).then_some((combining, 0)));
        for (device, spans) in group.shares(self.budgets.len()) {
            let room = self.budgets[device].saturating_sub(self.reserved);
            let room =
                Room { bytes: room, spare: room.saturating_sub(self.cacheable), uses: self.uses };
            match choose::tiling(group, spans, room, &mut self.arrays, &mut self.candidates) {
                Ok((tiling, can_overlap)) => shares.push(Share { device, tiling, can_overlap }),
                Err(least) => faults.push((least + self.reserved, device)),
            }
        }
        match faults.into_iter().max() {
            Some((needed, device)) => Err(group.too_large(device, needed, &self.arrays)),
            None => Ok(shares),
        }
    }
}
