//! Builds each unit's nests, and gives every whole array its buffer.

use std::collections::HashMap;

use slotmap::SecondaryMap;

use super::dense::WholeMatrixStep;
use super::group::Group;
use super::nest::{self, Partials};
use super::{Arrays, Share, Unit, Work};
use crate::data::Order;
use crate::graph::{Block, Level, Loop, Statement, Value, steps};
use crate::passes::assemble::Assembler;
use crate::plan::{Action, Array, Buffer, Kind, Step};

/// `lives` are by the draft's buffers and steps. Scalars go in the reserved bytes, from
/// `first_scalar` on.
pub(super) fn run(
    units: Block<Unit>,
    arrays: Arrays,
    lives: &[[usize; 2]],
    orders: &SecondaryMap<Value, Order>,
    first_scalar: u64,
    streams: usize,
    assembler: Assembler,
) -> Assembler {
    let (assigned, spans, workspaces) = Default::default();
    let mut nests = Nests {
        arrays,
        orders,
        streams,
        assembler,
        next_scalar: first_scalar,
        assigned,
        spans,
        workspaces,
    };
    let body = nests.block(units);
    let Nests { mut assembler, assigned, spans, workspaces: [serial, taken], .. } = nests;
    let plan = &mut assembler.plan;
    let unit =
        |step: usize| spans[spans.partition_point(|&(last, _)| last < step).min(spans.len() - 1)].1;
    for (draft, buffer) in assigned {
        plan.buffers[buffer].life = [unit(lives[draft][0])[0], unit(lives[draft][1])[1]];
    }
    for (value, _) in &plan.constants {
        plan.buffers[plan.arrays[*value].buffer].life = [0, assembler.steps - 1];
    }
    (plan.body, plan.stream_cost) = (body, taken.saturating_sub(serial));
    assembler
}

struct Nests<'a> {
    arrays: Arrays,
    orders: &'a SecondaryMap<Value, Order>,
    streams: usize,
    assembler: Assembler,
    next_scalar: u64,
    /// The plan's buffer for each of the draft's that is in use.
    assigned: HashMap<usize, usize>,
    /// For each unit, the draft's last step and the plan's first and last.
    spans: Vec<(usize, [usize; 2])>,
    /// The most that any nest would take on one stream, and that any does.
    workspaces: [u64; 2],
}

impl Nests<'_> {
    fn block(&mut self, units: Block<Unit>) -> Block<Step> {
        let mut block = Vec::new();
        for statement in units {
            match statement {
                Statement::Loop(inner) => {
                    let state = inner
                        .carries
                        .iter()
                        .flat_map(|carry| [carry.initial, carry.current, carry.next, carry.last]);
                    state.for_each(|value| self.assign_buffer(value));
                    block.push(Statement::Loop(inner.map_body(|body| self.block(body))));
                }
                Statement::Step(Unit { last, work }) => {
                    let first = self.assembler.steps;
                    match work {
                        Work::Plain(action) => {
                            action
                                .reads()
                                .into_iter()
                                .chain(action.writes())
                                .for_each(|value| self.assign_buffer(value));
                            block.push(self.assembler.step(action));
                        }
                        Work::Tiled(group, shares) => self.group(&group, &shares, &mut block),
                        Work::WholeMatrixStep(whole_matrix) => {
                            self.whole_matrix(whole_matrix, &mut block)
                        }
                    }
                    self.spans.push((last, [first, self.assembler.steps - 1]));
                }
            }
        }
        block
    }

    /// A group's nest, and one more for each total that its tiles have parts of.
    fn group(&mut self, group: &Group, shares: &[Share], block: &mut Block<Step>) {
        let (first, tiles) =
            (self.assembler.steps, shares.iter().map(|share| share.tiling.count()).sum());
        let totals: Vec<_> = group.totals(&self.arrays).filter(|_| tiles > 1).collect();
        let combinations: Vec<_> =
            totals.iter().map(|&total| nest::combination(total, tiles, &mut self.arrays)).collect();
        let arrays =
            totals.iter().zip(&combinations).map(|(total, (array, ..))| (total.value, *array));
        let mut partials = Partials { arrays: arrays.collect(), first: 0 };

        let mut nests = Vec::new();
        for Share { device, tiling, can_overlap } in shares {
            let bytes = |overlaps| {
                nest::sketch(group, tiling, overlaps, &mut self.arrays, |nest, _| {
                    nest.lowered.bytes
                })
            };
            let [serial, overlapped] = [false, true].map(bytes);
            let overlaps = self.streams > 1 && *can_overlap;
            self.assembler.plan.can_overlap |=
                *can_overlap && tiling.counts(Level::Parts) != [1; 3];
            self.workspaces = [
                self.workspaces[0].max(serial),
                self.workspaces[1].max(if overlaps { overlapped } else { serial }),
            ];
            let streams = if overlaps { self.streams } else { 1 };
            nests.push((*device, nest::build(group, tiling, streams, &partials, &mut self.arrays)));
            partials.first += tiling.count();
        }
        let nest = self.assembler.add(nests);
        self.push(nest, block);
        for (array, group, tiling) in combinations {
            let nest = nest::build(&group, &tiling, 1, &Partials::default(), &mut self.arrays);
            let nest = self.assembler.add(vec![(0, nest)]);
            self.push(nest, block);
            let (last, plan) = (self.assembler.steps - 1, &mut self.assembler.plan);
            plan.buffers[plan.arrays[array].buffer].life = [first, last];
        }
    }

    /// A dense step between its two nests. Its tiles live through all three.
    fn whole_matrix(&mut self, whole_matrix: WholeMatrixStep, block: &mut Block<Step>) {
        let (WholeMatrixStep { fetches, kernel, stores, slots, .. }, first) =
            (whole_matrix, self.assembler.steps);
        self.copies(fetches, block);
        block.push(self.assembler.step(Action::Launch(kernel)));
        self.copies(stores, block);
        let life = [first, self.assembler.steps - 1];
        for (device, slots) in slots.into_iter().enumerate() {
            for (tiles, offset) in slots {
                tiles.iter().for_each(|&tile| self.place(tile, self.assembler.plan.buffers.len()));
                self.assembler.buffer(device, offset, self.arrays.layouts[tiles[0]].bytes(), life);
            }
        }
    }

    /// A nest of each device's copies, if there are any.
    fn copies(&mut self, copies: Vec<Vec<Step>>, block: &mut Block<Step>) {
        let Some(trips) = copies.iter().flatten().map(Step::tile_count).max() else { return };
        let on = |(device, own): (usize, Vec<Step>)| {
            own.into_iter().map(move |step| Statement::Step(Step { device, ..step }))
        };
        let body = copies.into_iter().enumerate().flat_map(on).collect();
        let mut nest = vec![Statement::Loop(Loop::over_tiles(Level::Blocks, trips, body))];
        self.assembler.number(&mut nest);
        self.push(nest, block);
    }

    fn push(&mut self, nest: Block<Step>, block: &mut Block<Step>) {
        let arrays = steps(&nest).into_iter().filter_map(|step| step.action.transfer()?.array());
        arrays.for_each(|value| self.assign_buffer(value));
        block.extend(nest);
    }

    fn place(&mut self, value: Value, buffer: usize) {
        self.assembler
            .plan
            .arrays
            .insert(value, Array { layout: self.arrays.layouts[value], buffer });
    }

    /// Gives a whole array its buffer, unless it has one.
    fn assign_buffer(&mut self, value: Value) {
        let plan = &mut self.assembler.plan;
        if plan.arrays.contains_key(value) {
            return;
        }
        let constant = self.arrays.constants.get(&value).cloned();
        let draft =
            self.arrays.buffers.get(value).filter(|_| constant.is_none()).map(|array| array.buffer);
        let (fresh, layout) = (plan.buffers.len(), self.arrays.layouts[value]);
        let buffer = draft.map_or(fresh, |draft| *self.assigned.entry(draft).or_insert(fresh));
        plan.constants.extend(constant.map(|numbers| (value, numbers)));
        if buffer < fresh {
            self.place(value, buffer);
        } else if layout.is_scalar() && draft.is_some() {
            plan.buffers.push(Buffer::whole(0, self.next_scalar, 4, [0; 2]));
            self.next_scalar += 4;
            self.place(value, buffer);
        } else {
            let is_large = draft.is_some() && layout.shape[1] * layout.shape[2] > 1;
            let kind = is_large.then(|| {
                if self.orders[value] == Order::ZFastest {
                    Kind::Volumes
                } else {
                    Kind::Projections
                }
            });
            self.assembler.whole(value, layout, kind, [0; 2]);
        }
    }
}
