//! Interleaves the devices' nests into one, numbers the steps, and gives every array its buffer.

use std::collections::HashMap;

use slotmap::SecondaryMap;

use super::dense::WholeMatrixStep;
use super::group::Group;
use super::nest::{self, Nest, Partials, Section};
use super::{Arrays, Share, Unit, Work, overlap};
use crate::data::Order;
use crate::graph::{Block, Level, Loop, Statement, Value};
use crate::plan::{Action, Address, Array, Buffer, Chunk, Kind, Plan, Space, Step};

/// An array is cut into at least this many chunks for each device, so that the caches fill closely,
/// and into more if they would pass this size.
const CHUNKS: usize = 16;
const LARGEST_CHUNK: usize = 64 << 20;

/// `lives` are by the draft's buffers and steps. Scalars go from `first_scalar` up to where the
/// plan's arenas now end, and tiles from there on. Whole arrays are left on the host.
pub(super) fn run(
    units: Block<Unit>,
    arrays: Arrays,
    lives: &[[usize; 2]],
    orders: &SecondaryMap<Value, Order>,
    first_scalar: u64,
    streams: usize,
    plan: &mut Plan,
) {
    let (assigned, spans, workspaces) = Default::default();
    let mut assembler = Assembler {
        arrays,
        orders,
        streams,
        plan,
        next_scalar: first_scalar,
        next_id: 0,
        assigned,
        spans,
        workspaces,
    };
    let body = assembler.block(units);
    let Assembler { assigned, spans, workspaces: [serial, taken], next_id, .. } = assembler;
    let unit =
        |step: usize| spans[spans.partition_point(|&(last, _)| last < step).min(spans.len() - 1)].1;
    for (draft, buffer) in assigned {
        plan.buffers[buffer].life = [unit(lives[draft][0])[0], unit(lives[draft][1])[1]];
    }
    for (value, _) in &plan.constants {
        plan.buffers[plan.arrays[*value].buffer].life = [0, next_id - 1];
    }
    (plan.body, plan.stream_cost) = (body, taken.saturating_sub(serial));
}

struct Assembler<'a> {
    arrays: Arrays,
    orders: &'a SecondaryMap<Value, Order>,
    streams: usize,
    plan: &'a mut Plan,
    next_scalar: u64,
    next_id: usize,
    /// The plan's buffer for each of the draft's that is in use.
    assigned: HashMap<usize, usize>,
    /// For each unit, the draft's last step and the plan's first and last.
    spans: Vec<(usize, [usize; 2])>,
    /// The most that any nest would take on one stream, and that any does.
    workspaces: [u64; 2],
}

impl Assembler<'_> {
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
                    let first = self.next_id;
                    match work {
                        Work::Plain(action) => {
                            action
                                .reads()
                                .into_iter()
                                .chain(action.writes())
                                .for_each(|value| self.assign_buffer(value));
                            block.push(Statement::Step(Step::new(first, action)));
                            self.next_id += 1;
                        }
                        Work::Tiled(group, shares) => self.group(&group, &shares, &mut block),
                        Work::WholeMatrixStep(whole_matrix) => {
                            self.whole_matrix(whole_matrix, &mut block)
                        }
                    }
                    self.spans.push((last, [first, self.next_id - 1]));
                }
            }
        }
        block
    }

    /// A group's nest, and one more for each total that its tiles have parts of.
    fn group(&mut self, group: &Group, shares: &[Share], block: &mut Block<Step>) {
        let (first, tiles) = (self.next_id, shares.iter().map(|share| share.tiling.count()).sum());
        let totals: Vec<_> = group.totals(&self.arrays).filter(|_| tiles > 1).collect();
        let combinations: Vec<_> =
            totals.iter().map(|&total| nest::combination(total, tiles, &mut self.arrays)).collect();
        let arrays =
            totals.iter().zip(&combinations).map(|(total, (array, ..))| (total.value, *array));
        let mut partials = Partials { arrays: arrays.collect(), first: 0 };

        let mut nests = Vec::new();
        for Share { device, tiling, can_overlap } in shares {
            let bytes = |overlaps| {
                nest::sketch(group, tiling, overlaps, &mut self.arrays, |nest, _| nest.bytes)
            };
            let [serial, overlapped] = [false, true].map(bytes);
            let overlaps = self.streams > 1 && *can_overlap;
            self.plan.can_overlap |= *can_overlap && tiling.counts(Level::Parts) != [1; 3];
            self.workspaces = [
                self.workspaces[0].max(serial),
                self.workspaces[1].max(if overlaps { overlapped } else { serial }),
            ];
            nests
                .push((*device, nest::build(group, tiling, overlaps, &partials, &mut self.arrays)));
            partials.first += tiling.count();
        }
        block.push(self.interleave(nests));
        for (array, group, tiling) in combinations {
            let nest = nest::build(&group, &tiling, false, &Partials::default(), &mut self.arrays);
            block.push(self.interleave(vec![(0, nest)]));
            self.plan.buffers[self.plan.arrays[array].buffer].life = [first, self.next_id - 1];
        }
    }

    /// A dense step between its two nests. Its tiles live through all three.
    fn whole_matrix(&mut self, whole_matrix: WholeMatrixStep, block: &mut Block<Step>) {
        let (WholeMatrixStep { fetches, kernel, stores, slots, .. }, first) =
            (whole_matrix, self.next_id);
        let nests = |copies: Vec<Vec<Step>>| {
            let nest = |steps: Vec<Step>| Nest {
                steps: steps.into_iter().map(|step| (Section::After, step)).collect(),
                overlaps: false,
                slots: Vec::new(),
                bytes: 0,
            };
            Vec::from_iter(copies.into_iter().map(nest).enumerate())
        };
        block.push(self.interleave(nests(fetches)));
        block.push(Statement::Step(Step::new(self.next_id, Action::Launch(kernel))));
        self.next_id += 1;
        if !stores[0].is_empty() {
            block.push(self.interleave(nests(stores)));
        }
        for (device, slots) in slots.into_iter().enumerate() {
            for (tiles, offset) in slots {
                tiles.iter().for_each(|&tile| self.place(tile, self.plan.buffers.len()));
                let (offset, bytes) =
                    (self.plan.arenas[device] + offset, self.arrays.layouts[tiles[0]].bytes());
                self.plan.buffers.push(Buffer::whole(
                    device,
                    offset,
                    bytes,
                    [first, self.next_id - 1],
                ));
            }
        }
    }

    /// One nest of loops with every device's steps, so that all are kept busy.
    fn interleave(&mut self, mut nests: Vec<(usize, Nest)>) -> Statement<Step> {
        for section in [Section::Band, Section::Before, Section::Part, Section::After] {
            for (device, nest) in &mut nests {
                for (_, step) in nest.steps.iter_mut().filter(|(own, _)| *own == section) {
                    (step.id, step.device) = (self.next_id, *device);
                    self.next_id += 1;
                }
            }
        }
        let (mut steps, mut trips) = (Vec::new(), [1; 3]);
        for (device, mut nest) in nests {
            if nest.overlaps {
                overlap::run(
                    &mut Vec::from_iter(nest.steps.iter_mut().map(|(_, step)| step)),
                    self.streams,
                    &self.arrays,
                );
            }
            for slot in &nest.slots {
                let life = slot.life.map(|index| nest.steps[index].1.id);
                slot.values.iter().for_each(|&value| self.place(value, self.plan.buffers.len()));
                self.plan.buffers.push(Buffer::whole(
                    device,
                    self.plan.arenas[device] + slot.offset,
                    slot.bytes,
                    life,
                ));
            }

            steps.extend(nest.steps);
        }
        steps.sort_by_key(|(_, step)| step.id);
        let mut bodies: [Block<Step>; 4] = Default::default();
        for (section, step) in steps {
            step.action
                .transfer()
                .and_then(|transfer| transfer.array())
                .into_iter()
                .for_each(|value| self.assign_buffer(value));
            trips = [0, 1, 2].map(|level| trips[level].max(step.tiles[level]));
            bodies[section as usize].push(Statement::Step(step));
        }

        let repeat = |level: Level, body| {
            let (trips, counter, tiles) = (trips[level as usize], Value::default(), Some(level));
            Statement::Loop(Loop { trips, counter, carries: Vec::new(), watch: None, tiles, body })
        };
        let around = |level: Level, body| {
            if trips[level as usize] > 1 { vec![repeat(level, body)] } else { body }
        };
        let [band, before, part, after] = bodies;
        let mut body =
            [band, around(Level::Blocks, [before, around(Level::Parts, part), after].concat())]
                .concat();
        match &body[..] {
            [Statement::Loop(_)] if trips[0] == 1 => body.remove(0),
            _ => repeat(Level::Bands, body),
        }
    }

    fn place(&mut self, value: Value, buffer: usize) {
        self.plan.arrays.insert(value, Array { layout: self.arrays.layouts[value], buffer });
    }

    /// Gives a whole array its buffer, unless it has one.
    fn assign_buffer(&mut self, value: Value) {
        if self.plan.arrays.contains_key(value) {
            return;
        }
        let constant = self.arrays.constants.get(&value).cloned();
        let draft =
            self.arrays.buffers.get(value).filter(|_| constant.is_none()).map(|array| array.buffer);
        let fresh = self.plan.buffers.len();
        let buffer = draft.map_or(fresh, |draft| *self.assigned.entry(draft).or_insert(fresh));
        self.place(value, buffer);
        self.plan.constants.extend(constant.map(|numbers| (value, numbers)));
        if buffer < fresh {
            return;
        }
        let layout = self.arrays.layouts[value];
        if layout.is_scalar() && draft.is_some() {
            self.plan.buffers.push(Buffer::whole(0, self.next_scalar, 4, [0; 2]));
            self.next_scalar += 4;
            return;
        }
        let [planes, rows, columns] = layout.shape;
        let plane = rows * columns * layout.element.bytes();
        let is_large = draft.is_some() && rows * columns > 1;
        let each = if is_large { planes.div_ceil(CHUNKS * self.plan.arenas.len()) } else { planes }
            .min(LARGEST_CHUNK / plane)
            .max(1);
        let chunk = |first: usize| Chunk {
            at: Address { space: Space::Host, offset: 0 },
            bytes: (each.min(planes - first) * plane) as u64,
        };
        let kind = is_large.then(|| {
            if self.orders[value] == Order::ZFastest { Kind::Volumes } else { Kind::Projections }
        });
        self.plan.buffers.push(Buffer {
            chunks: (0..planes).step_by(each).map(chunk).collect(),
            life: [0; 2],
            kind,
        });
    }
}
