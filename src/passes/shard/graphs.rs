//! Writes each device's own graph, with the messages between them.
//!
//! All have the same loops. As soon as a value is made, one round of messages brings every device
//! all that its readers there will need of it, so no loop asks for the same piece twice.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use ndarray::{ArrayView3, s};
use slotmap::SecondaryMap;

use super::homes::Homes;
use super::pieces::{Piece, Writer};
use super::split::Split;
use super::tasks::{Task, Tasks};
use crate::data::{Order, Region, SCALAR, Shape};
use crate::geometry::{Subsets, System};
use crate::graph::{
    Arithmetic, Block, Boundary, Carry, Loop, Message, Node, Op, Program, Projection, Shared,
    Statement, Value,
};

/// The first plane and row of a device's parts of the caller's arrays.
#[derive(Default)]
pub(super) struct Ends {
    /// By name and shape, since it may read both some planes and some rows of one input.
    pub inputs: HashMap<(String, Shape), [usize; 2]>,
    pub outputs: HashMap<String, [usize; 2]>,
}

/// One device's graph.
#[derive(Default)]
pub(super) struct Shard {
    pub program: Program,
    pub ends: Ends,
    /// For each part of a loop's state: the whole's shape, and its region.
    pub states: SecondaryMap<Value, (Shape, Region)>,
    /// The blocks being written, outermost first.
    open: Vec<Block<Value>>,
    /// By the whole graph's value and an axis: pieces that cover what is wanted along that.
    pieces: HashMap<(Value, usize), Vec<Piece>>,
    /// The regions that it has in one piece.
    joined: HashMap<(Value, Region), Value>,
    counters: HashMap<Value, Value>,
}

/// Arrays that are worked on in tiles are row-major, and so are their messages.
pub(super) fn write(program: &Program, homes: &Homes<'_>, has_tiles: bool) -> Vec<Shard> {
    let shard = |_| {
        let (inputs, storage) = (program.inputs.clone(), program.storage.clone());
        let program =
            Program { inputs, storage, labels: program.labels.clone(), ..Program::default() };
        Shard { program, open: vec![Vec::new()], ..Shard::default() }
    };
    let (tasks, shards) = (&Tasks::new(program, homes), (0..homes.devices).map(shard).collect());
    let (depths, systems, subsets) = Default::default();
    let mut all = Graphs {
        program,
        homes,
        has_tiles,
        tasks,
        shards,
        depths,
        systems,
        subsets,
        messages: 0,
        rounds: 0,
    };
    all.block(&program.body);
    for ((name, value), stored) in program.outputs.iter().zip(&tasks.stores) {
        let shape = program.nodes[*value].shape;
        for device in 0..homes.devices {
            let Some(region) = stored.region(device, shape) else { continue };
            let own = all.read(device, *value, stored);
            all.shards[device].program.outputs.push((name.clone(), own));
            all.shards[device].ends.outputs.insert(name.clone(), [region.origin[0], 0]);
        }
    }
    for shard in &mut all.shards {
        shard.program.body = shard.open.swap_remove(0);
    }
    all.shards
}

/// By their whole, and their place in it.
type Parts<T, Place> = HashMap<(Shared<T>, Place), Shared<T>>;

struct Graphs<'a> {
    program: &'a Program,
    homes: &'a Homes<'a>,
    has_tiles: bool,
    tasks: &'a Tasks,
    shards: Vec<Shard>,
    /// That of each value's definition.
    depths: HashMap<Value, usize>,
    /// The parts made so far, by their views, rows and slices or by their slots. Later passes know
    /// two projectors for the same by these.
    systems: Parts<System, [Range<usize>; 3]>,
    subsets: Parts<Subsets, Range<usize>>,
    messages: usize,
    rounds: usize,
}

impl Graphs<'_> {
    fn depth(&self) -> usize {
        self.shards[0].open.len() - 1
    }

    /// For steps on behalf of a value. They go in the block that defines it, and so stay out of the
    /// loops that only read it.
    fn writer(&mut self, device: usize, value: Value) -> Writer<'_> {
        let (shard, origin) = (&mut self.shards[device], self.program.nodes[value].origin);
        Writer { program: &mut shard.program, block: &mut shard.open[self.depths[&value]], origin }
    }

    fn block(&mut self, block: &Block<Value>) {
        for statement in block {
            match statement {
                &Statement::Step(value) => self.step(value),
                Statement::Loop(inner) => self.repeat(inner),
            }
        }
    }

    fn step(&mut self, value: Value) {
        let (node, task) = (&self.program.nodes[value], &self.tasks.of[value]);
        self.depths.insert(value, if node.operands.is_empty() { 0 } else { self.depth() });
        match node.op {
            // Each reader makes the region that it needs.
            Op::Constant(_) | Op::Coordinate(_) | Op::Table(_) => {}
            Op::Input(ref name) => self.input(value, name),
            _ => {
                let compute = |device| {
                    let region = task.made.region(device, node.shape)?;
                    Some(Piece { value: self.compute(device, value, task, region), region })
                };
                let made = Vec::from_iter((0..task.made.ranges.len()).map(compute));
                let own = self.bring_home(value, made, task.combine);
                self.define(value, own);
            }
        }
    }

    /// Every device reads what it needs by itself.
    fn input(&mut self, value: Value, name: &str) {
        let node = &self.program.nodes[value];
        for (axis, device) in ndarray::indices((2, self.shards.len())) {
            let wanted = self.tasks.wanted.get(&(value, axis));
            let Some(region) = wanted.and_then(|own| own.region(device, node.shape)) else {
                continue;
            };
            let own = self.writer(device, value).step(node.op.clone(), &[], region.shape);
            let corner = [region.origin[0], region.origin[1]];
            self.shards[device].ends.inputs.insert((name.into(), region.shape), corner);
            self.shards[device].pieces.insert((value, axis), vec![Piece { value: own, region }]);
        }
    }

    fn compute(&mut self, device: usize, value: Value, task: &Task, region: Region) -> Value {
        let node = &self.program.nodes[value];
        let needed = |index: usize| {
            let shape = self.program.nodes[node.operands[index]].shape;
            task.needs[index].region(device, shape).expect("it makes something")
        };
        let op = match &node.op {
            &Op::Shift(shift) => {
                let (operand, need, source) = (node.operands[0], &task.needs[0], needed(0));
                let mut pieces = self.pieces(device, operand, need.axis, source);
                let is_along = self.tasks.homes[operand].axis == shift.axis;
                if pieces.len() > 1 && (shift.boundary == Boundary::Wrap || !is_along) {
                    pieces =
                        vec![Piece { value: self.read(device, operand, need), region: source }];
                }
                return self.writer(device, value).shift(&pieces, shift, region);
            }
            &Op::Reduce(reduction, _) => Op::Reduce(reduction, needed(0).shape),
            Op::Select(subsets) => Op::Select(self.subsets(subsets, region.range(0))),
            Op::Project(projection) => {
                let mut ends = [needed(0), region];
                ends.rotate_left(usize::from(!projection.direction.is_forward()));
                Op::Project(self.projection(projection, ends))
            }
            op => op.clone(),
        };
        let operands = node.operands.iter().zip(&task.needs);
        let operands = Vec::from_iter(operands.map(|(&own, need)| self.read(device, own, need)));
        self.writer(device, value).step(op, &operands, region.shape)
    }

    fn subsets(&mut self, whole: &Shared<Subsets>, slots: Range<usize>) -> Shared<Subsets> {
        if slots.len() == whole.slots() {
            return whole.clone();
        }
        let known = self.subsets.entry((whole.clone(), slots.clone()));
        known.or_insert_with(|| Shared::new(whole.part(slots))).clone()
    }

    fn projection(&mut self, whole: &Projection, [volume, rays]: [Region; 2]) -> Projection {
        let Projection { direction, system, subsets } = whole;
        let views = match subsets {
            Some(subsets) if rays.shape[0] < subsets.slots() => subsets.views_in(rays.range(0)),
            Some(_) => 0..system.views.len(),
            None => rays.range(0),
        };
        let key = (system.clone(), [views.clone(), rays.range(1), volume.range(0)]);
        let part = || match volume.shape == system.grid.shape() {
            true => system.clone(),
            false => Shared::new(system.part(views, rays.range(1), volume.range(0))),
        };
        let system = self.systems.entry(key).or_insert_with(part).clone();
        let subsets = subsets.as_ref().map(|subsets| self.subsets(subsets, rays.range(0)));
        Projection { direction: *direction, system, subsets }
    }

    /// Turns what the devices have made of a value into their parts of it. Sums are taken in the
    /// order of the devices. One that all devices need is taken by the first, and sent on.
    fn bring_home(
        &mut self,
        value: Value,
        mut made: Vec<Option<Piece>>,
        combine: Option<Arithmetic>,
    ) -> Vec<Piece> {
        let (home, shape) = (&self.tasks.homes[value], self.program.nodes[value].shape);
        let first = Split::first(shape, self.shards.len());
        for split in home.is_whole(shape).then_some(&first).into_iter().chain([home]) {
            let Some(how) = combine else { break };
            let pieces = self.exchange(value, &made, split);
            let combined = |(device, pieces): (usize, &Vec<Piece>)| {
                let region = split.region(device, shape)?;
                Some(Piece {
                    value: self.writer(device, value).combine(pieces, region, how),
                    region,
                })
            };
            made = pieces.iter().enumerate().map(combined).collect();
        }
        let own = |(device, piece): (usize, Option<Piece>)| {
            let (piece, region) = piece.zip(home.region(device, shape)).expect("each has a part");
            Piece { value: self.writer(device, value).fit(piece, region), region }
        };
        made.into_iter().enumerate().map(own).collect()
    }

    /// Notes each device's part of a value, and sends the devices what else they want of it.
    fn define(&mut self, value: Value, own: Vec<Piece>) {
        let home = &self.tasks.homes[value];
        let is_whole = home.is_whole(self.program.nodes[value].shape);
        let sources = Vec::from_iter(own.iter().copied().map(Some));
        for axis in 0..2 {
            let Some(wanted) = self.tasks.wanted.get(&(value, axis)) else { continue };
            let pieces = match is_whole {
                true => own.iter().map(|&piece| vec![piece]).collect(),
                false => self.exchange(value, &sources, wanted),
            };
            for (shard, mut pieces) in self.shards.iter_mut().zip(pieces) {
                pieces.sort_by_key(|piece| piece.region.origin[home.axis]);
                shard.pieces.insert((value, axis), pieces);
            }
        }
    }

    /// One round of messages. Each device gets what it wants of all the `sources`, in their order.
    fn exchange(
        &mut self,
        value: Value,
        sources: &[Option<Piece>],
        wanted: &Split,
    ) -> Vec<Vec<Piece>> {
        let (node, devices) = (&self.program.nodes[value], sources.len());
        // What only cleans a scan stays as it was read.
        let is_projected = self.depth() > 0 || matches!(node.op, Op::Project(_));
        let order =
            if is_projected && !self.has_tiles { self.homes.order(value) } else { Order::RowMajor };
        let (mut pieces, mut messages, mut cut) =
            (vec![Vec::new(); devices], Vec::new(), HashMap::new());
        for (to, from) in ndarray::indices((devices, devices)) {
            let Some((source, want)) = sources[from].zip(wanted.region(to, node.shape)) else {
                continue;
            };
            let Some(region) = source.region.overlap(want) else { continue };
            if from == to {
                pieces[to].push((from, source));
                continue;
            }
            let crop = || self.writer(from, value).fit(source, region);
            let sent = *cut.entry((from, region)).or_insert_with(crop);
            let number = self.messages + messages.len();
            messages.push((Message { number, round: self.rounds, from, to, region, order }, sent));
        }
        for &(message, sent) in &messages {
            self.writer(message.from, value).step(Op::Send(message), &[sent], message.region.shape);
        }
        for &(message @ Message { from, to, region, .. }, _) in &messages {
            let received = self.writer(to, value).step(Op::Receive(message), &[], region.shape);
            pieces[to].push((from, Piece { value: received, region }));
        }
        (self.messages, self.rounds) = (self.messages + messages.len(), self.rounds + 1);
        let in_order = |mut own: Vec<(usize, Piece)>| {
            own.sort_by_key(|&(from, _)| from);
            own.into_iter().map(|(_, piece)| piece).collect()
        };
        pieces.into_iter().map(in_order).collect()
    }

    /// A device's pieces of a region that was wanted along an axis.
    fn pieces(&mut self, device: usize, value: Value, axis: usize, region: Region) -> Vec<Piece> {
        let (node, shape) = (&self.program.nodes[value], region.shape);
        let mut writer = self.writer(device, value);
        let made = match &node.op {
            &Op::Coordinate(axis) if region.origin[axis] > 0 => {
                let index = writer.step(
                    node.op.clone(),
                    &[],
                    [0, 1, 2].map(|own| if own == axis { shape[axis] } else { 1 }),
                );
                let first = writer.constant(region.origin[axis] as f32, SCALAR);
                writer.step(Op::Map(Arithmetic::Add), &[index, first], shape)
            }
            Op::Table(numbers) if shape != node.shape => {
                let all = ArrayView3::from_shape(node.shape, numbers).expect("it fills its shape");
                let own = all.slice(s![region.range(0), region.range(1), ..]);
                writer.step(Op::Table(Shared(Arc::from_iter(own.iter().copied()))), &[], shape)
            }
            Op::Constant(_) | Op::Coordinate(_) | Op::Table(_) => {
                writer.step(node.op.clone(), &[], shape)
            }
            _ => {
                let all = self.shards[device].pieces[&(value, axis)].iter().copied();
                return all.filter(|piece| piece.region.overlap(region).is_some()).collect();
            }
        };
        vec![Piece { value: made, region }]
    }

    /// What a device needs of a value, in one piece.
    fn read(&mut self, device: usize, value: Value, need: &Split) -> Value {
        if let Some(&counter) = self.shards[device].counters.get(&value) {
            return counter;
        }
        let region = need.region(device, self.program.nodes[value].shape).expect("it needs some");
        if let Some(&joined) = self.shards[device].joined.get(&(value, region)) {
            return joined;
        }
        let pieces = self.pieces(device, value, need.axis, region);
        let axis = self.tasks.homes[value].axis;
        let joined = self.writer(device, value).join(&pieces, axis, region);
        self.shards[device].joined.insert((value, region), joined);
        joined
    }

    fn repeat(&mut self, inner: &Loop<Value>) {
        let (tasks, depth) = (self.tasks, self.depth());
        let ends = |all: &mut Self, end: fn(&Carry) -> Value| {
            let of_carry = |carry: &Carry| {
                let read = |device| all.read(device, end(carry), &tasks.homes[carry.current]);
                Vec::from_iter((0..tasks.homes[carry.current].ranges.len()).map(read))
            };
            Vec::from_iter(inner.carries.iter().map(of_carry))
        };
        let initial = ends(self, |carry| carry.initial);
        for shard in &mut self.shards {
            let counter = shard.program.nodes.insert(self.program.nodes[inner.counter].clone());
            shard.counters.insert(inner.counter, counter);
            shard.open.push(Vec::new());
        }
        let current = Vec::from_iter(inner.carries.iter().map(|own| self.carried(own.current)));
        for (carry, own) in inner.carries.iter().zip(&current) {
            self.depths.extend([(carry.current, depth + 1), (carry.last, depth)]);
            self.define(carry.current, own.clone());
        }
        self.block(&inner.body);
        let next = ends(self, |carry| carry.next);
        let last = Vec::from_iter(inner.carries.iter().map(|own| self.carried(own.last)));
        for (device, shard) in self.shards.iter_mut().enumerate() {
            let carry = |index: usize| Carry {
                initial: initial[index][device],
                current: current[index][device].value,
                next: next[index][device],
                last: last[index][device].value,
            };
            let own = Loop {
                counter: shard.counters[&inner.counter],
                carries: (0..inner.carries.len()).map(carry).collect(),
                body: shard.open.pop().expect("pushed above"),
                segments: inner.segments.clone(),
                watch: inner.watch.clone(),
                ..*inner
            };
            shard.open[depth].push(Statement::Loop(own));
        }
        inner.carries.iter().zip(last).for_each(|(carry, own)| self.define(carry.last, own));
    }

    /// Each device's part of a loop's state.
    fn carried(&mut self, value: Value) -> Vec<Piece> {
        let (node, home) = (&self.program.nodes[value], &self.tasks.homes[value]);
        let part = |(device, shard): (usize, &mut Shard)| {
            let region = home.region(device, node.shape).expect("each has a part");
            let own = shard.program.nodes.insert(Node { shape: region.shape, ..node.clone() });
            shard.states.insert(own, (node.shape, region));
            Piece { value: own, region }
        };
        self.shards.iter_mut().enumerate().map(part).collect()
    }
}
