//! Joins lowered pieces into a plan: it interleaves the devices' steps, numbers them, and lists
//! the buffers.

use std::collections::{HashMap, HashSet, VecDeque};

use super::backend::Lowered;
use crate::graph::{Block, Loop, Statement, Value, steps_mut};
use crate::plan::{
    ALIGNMENT, Action, Address, Array, Buffer, COUNTERS, Chunk, Exchange, Kind, Layout, Plan, Role,
    Space, Step,
};

/// An array is cut into at least this many chunks for each device, so that the caches fill closely,
/// and into more if they would pass this size.
const CHUNKS: usize = 16;
const LARGEST_CHUNK: usize = 64 << 20;

pub(super) struct Assembler {
    pub plan: Plan,
    /// The bytes at the start of each arena that the loops' counters and any scalars have.
    pub reserved: u64,
    /// How many steps there are so far.
    pub steps: usize,
}

/// The bytes for the alarm and the counters of a block's loops.
pub(super) fn counters<T>(block: &Block<T>) -> u64 {
    fn depth<T>(block: &Block<T>) -> u64 {
        let of = |statement: &Statement<T>| match statement {
            Statement::Loop(inner) => u64::from(inner.tiles.is_none()) + depth(&inner.body),
            Statement::Step(_) => 0,
        };
        block.iter().map(of).max().unwrap_or(0)
    }
    match depth(block) {
        0 => 0,
        depth => (COUNTERS + 4 * depth).next_multiple_of(ALIGNMENT),
    }
}

impl Assembler {
    /// The plan is still empty.
    pub fn new(plan: Plan, reserved: u64) -> Self {
        let arenas = vec![reserved; plan.target.budgets().len()];
        Self { plan: Plan { arenas, ..plan }, reserved, steps: 0 }
    }

    /// The steps of some devices, which must have the same loops, as one block.
    pub fn add(&mut self, shares: Vec<(usize, Lowered)>) -> Block<Step> {
        let (mut bodies, mut memories) = (Vec::new(), Vec::new());
        for (device, Lowered { mut body, arrays, buffers, .. }) in shares {
            steps_mut(&mut body).into_iter().for_each(|step| step.device = device);
            bodies.push(body);
            memories.push((device, arrays, buffers));
        }
        let mut block = without_single_trips(interleave(bodies), false);
        let ids = self.number(&mut block);
        for (device, arrays, buffers) in memories {
            let first = self.plan.buffers.len();
            for own in buffers {
                let life = own.life.map(|step| ids[&(device, step)]);
                self.buffer(device, own.chunks[0].at.offset, own.bytes(), life);
            }
            let moved = |(value, array): (Value, Array)| {
                (value, Array { buffer: first + array.buffer, ..array })
            };
            self.plan.arrays.extend(arrays.into_iter().map(moved));
        }
        block
    }

    pub fn step(&mut self, action: Action) -> Statement<Step> {
        self.steps += 1;
        Statement::Step(Step::new(self.steps - 1, action))
    }

    /// Gives steps their ids in the plan, and returns those by their devices and earlier ids. The
    /// steps of a message learn of each other.
    pub fn number(&mut self, block: &mut Block<Step>) -> HashMap<(usize, usize), usize> {
        let all = steps_mut(block);
        let ids: HashMap<_, _> =
            all.iter().map(|step| (step.device, step.id)).zip(self.steps..).collect();
        let mut messages = HashMap::new();
        for step in all {
            step.waits.iter_mut().for_each(|wait| *wait = ids[&(step.device, *wait)]);
            (step.id, self.steps) = (self.steps, self.steps + 1);
            if let Action::Exchange(own) = &mut step.action {
                let awaited = own.awaited().map(|key| messages[&key]);
                step.waits.extend(awaited.map(|(id, _)| id));
                own.source = awaited.filter(|_| own.role == Role::Receive).map(|(_, sent)| sent);
                messages.insert(own.key(), (step.id, own.array));
            }
        }
        ids
    }

    /// Adds a buffer for kernels, at an offset after the reserved bytes.
    pub fn buffer(&mut self, device: usize, offset: u64, bytes: u64, life: [usize; 2]) {
        let (offset, arena) = (self.reserved + offset, &mut self.plan.arenas[device]);
        *arena = (offset + bytes).next_multiple_of(ALIGNMENT).max(*arena);
        self.plan.buffers.push(Buffer::whole(device, offset, bytes, life));
    }

    /// Adds a buffer for a whole array that tiles are copied from or to. It is marked as on the
    /// host, for `residency` to place. Only an array of some `kind` is spread over the devices.
    pub fn whole(&mut self, value: Value, layout: Layout, kind: Option<Kind>, life: [usize; 2]) {
        let [planes, rows, columns] = layout.shape;
        let plane = rows * columns * layout.element.bytes();
        let each = kind.map_or(planes, |_| planes.div_ceil(CHUNKS * self.plan.arenas.len()));
        let each = each.min(LARGEST_CHUNK / plane).max(1);
        let chunk = |first: usize| Chunk {
            at: Address { space: Space::Host, offset: 0 },
            bytes: (each.min(planes - first) * plane) as u64,
        };
        let chunks = (0..planes).step_by(each).map(chunk).collect();
        self.plan.arrays.insert(value, Array { layout, buffer: self.plan.buffers.len() });
        self.plan.buffers.push(Buffer { chunks, life, kind, views: Vec::new() });
    }
}

/// Each device takes its turn between any two edges of loops, so that all are kept busy. A turn also
/// ends where a device needs another's step of a message.
fn interleave(blocks: Vec<Block<Step>>) -> Block<Step> {
    let mut blocks = Vec::from_iter(blocks.into_iter().map(VecDeque::from));
    let (mut merged, mut taken) = (Vec::new(), HashSet::new());
    loop {
        let (before, mut is_behind) = (merged.len(), false);
        for block in &mut blocks {
            while let Some(Statement::Step(step)) = block.front() {
                let exchange = step.action.exchange();
                // An output takes its planes in the order of the devices.
                if exchange.and_then(Exchange::awaited).is_some_and(|key| !taken.contains(&key))
                    || is_behind && matches!(step.action, Action::Store(_))
                {
                    is_behind = true;
                    break;
                }
                taken.extend(exchange.map(Exchange::key));
                merged.extend(block.pop_front());
            }
        }
        if merged.len() > before {
            continue;
        }
        let next_loop = |block: &mut VecDeque<_>| match block.pop_front()? {
            Statement::Loop(inner) => Some(inner),
            Statement::Step(_) => {
                unreachable!("all devices take the rounds of messages in one order")
            }
        };
        let mut loops: Vec<Loop<Step>> = blocks.iter_mut().filter_map(next_loop).collect();
        let Some(trips) = loops.iter().map(|inner| inner.trips).max() else { return merged };
        let carries = loops.iter().flat_map(|inner| &inner.carries).copied().collect();
        let body =
            interleave(loops.iter_mut().map(|inner| std::mem::take(&mut inner.body)).collect());
        merged.push(Statement::Loop(Loop { trips, carries, body, ..loops.swap_remove(0) }));
    }
}

/// Drops the loops over one tile, but for one that a nest needs to stay a nest.
fn without_single_trips(block: Block<Step>, is_inside: bool) -> Block<Step> {
    let mut kept = Vec::new();
    for statement in block {
        let Statement::Loop(inner) = statement else {
            kept.push(statement);
            continue;
        };
        let is_nest = is_inside || inner.tiles.is_some();
        let inner = inner.map_body(|body| without_single_trips(body, is_nest));
        let holds_nest = matches!(&inner.body[..], [Statement::Loop(only)] if only.tiles.is_some());
        if inner.has_one_tile() && (is_inside || holds_nest) {
            kept.extend(inner.body);
        } else {
            kept.push(Statement::Loop(inner));
        }
    }
    kept
}
