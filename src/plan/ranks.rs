//! A plan whose devices are ranks. Every rank compiles all of it, and runs its own device's steps.

use std::collections::HashMap;
use std::ops::Range;

use slotmap::SecondaryMap;

use super::{Action, Array, Plan, Role, Slabs, Space, Step, TileRegion, Whole};
use crate::graph::{Block, Statement, Value, steps, steps_mut};
use crate::ranks::room_for;

impl Plan {
    /// How many processes run it.
    pub(crate) fn ranks(&self) -> usize {
        if self.target.has_ranks { self.arenas.len() } else { self.shares.len().max(1) }
    }

    /// One device's steps, as a plan for one device. Its messages go to other processes.
    ///
    /// It is public for benchmarks, which time a device's share of a plan that is too large to run.
    /// Without ranks it receives zeros, unless it is in tiles and so cannot run.
    #[doc(hidden)]
    pub fn share_of(&self, device: usize) -> Plan {
        if let Some(share) = self.shares.get(device) {
            return Plan { warnings: self.warnings.clone(), ..share.clone() };
        }
        let is_own = |buffer: usize| match self.buffers[buffer].chunks[0].at.space {
            Space::Device(own) => own == device,
            Space::Host | Space::Scratch => true,
        };
        let mut body = self.body.clone();
        keep(&mut body, device, &|value| is_own(self.arrays[value].buffer));
        let ids = Vec::from_iter(steps(&body).into_iter().map(|step| step.id));
        let renumbered = |id: usize| ids.partition_point(|&own| own < id);
        for step in steps_mut(&mut body) {
            let waits = step.waits.iter().filter_map(|wait| ids.binary_search(wait).ok());
            (step.id, step.device, step.waits) = (renumbered(step.id), 0, waits.collect());
            if let Action::Exchange(exchange) = &mut step.action {
                exchange.source = None;
            }
        }

        let kept = Vec::from_iter((0..self.buffers.len()).filter(|&buffer| is_own(buffer)));
        let mut buffers = Vec::from_iter(kept.iter().map(|&buffer| self.buffers[buffer].clone()));
        for buffer in &mut buffers {
            buffer.life = buffer.life.map(|id| renumbered(id).min(ids.len().saturating_sub(1)));
            let chunks =
                buffer.chunks.iter_mut().filter(|own| own.at.space == Space::Device(device));
            chunks.for_each(|chunk| chunk.at.space = Space::Device(0));
        }
        let array = |(value, &array): (Value, &Array)| {
            Some((value, Array { buffer: kept.binary_search(&array.buffer).ok()?, ..array }))
        };
        Plan {
            target: self.target.clone().with_budgets([self.target.budgets()[device]]),
            body,
            arrays: SecondaryMap::from_iter(self.arrays.iter().filter_map(array)),
            buffers,
            arenas: vec![self.arenas[device]],
            slabs: self.slabs.map(|slabs| Slabs { count: self.slab_trips(), ..slabs }),
            ..self.clone()
        }
    }

    /// The runs of an output's planes, each with the device that stores it.
    pub(crate) fn stores_of(&self, name: &str) -> Vec<(usize, Range<usize>)> {
        let plans = if self.shares.is_empty() { std::slice::from_ref(self) } else { &self.shares };
        let mut stores = Vec::new();
        for (first, plan) in plans.iter().enumerate() {
            for step in steps(&plan.body) {
                let Action::Store(store) = &step.action else { continue };
                if matches!(&store.whole, Whole::Output(own) if own == name) {
                    let planes = |own: &TileRegion| {
                        let start = store.corner[0] + own.origin[0] + own.skip[0];
                        (first + step.device, start..start + own.count[0])
                    };
                    stores.extend(store.regions.iter().map(planes));
                }
            }
        }
        stores
    }

    /// If a step of a plan for ranks stores its slabs' parts of a total: the array of all parts.
    /// Each rank has a copy of that, and sends the others its own parts when the pass has ended.
    pub(crate) fn shared_total(&self, step: &Step) -> Option<Value> {
        let Action::Store(store) = &step.action else { return None };
        store.array().filter(|&array| self.target.has_ranks && self.buffer(array).kind.is_none())
    }

    /// The most host memory that one rank needs for a round of messages.
    pub(crate) fn message_bytes(&self) -> u64 {
        let mut rounds = HashMap::<_, u64>::new();
        let are_remote = self.target.has_ranks || !self.has_all_shards();
        for step in steps(&self.body).into_iter().filter(|_| are_remote) {
            if let Some(own) = step.action.exchange().filter(|own| own.role != Role::Release) {
                *rounds.entry((step.device, own.message.round)).or_default() +=
                    4 * room_for(self.layout(own.array).span()) as u64;
            }
        }
        rounds.into_values().max().unwrap_or(0)
    }

    /// Tells it from another plan, also by its tables and so by its geometry.
    pub(crate) fn checksum(&self) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(self.to_string().as_bytes());
        for transfer in steps(&self.body).into_iter().filter_map(|step| step.action.transfer()) {
            if let Whole::Table(_, numbers) = &transfer.whole {
                hasher.update(bytemuck::cast_slice(numbers));
            }
        }
        self.shares.iter().for_each(|share| hasher.update(&share.checksum().to_le_bytes()));
        hasher.finalize()
    }
}

/// Drops the other devices' steps, and their parts of the loops' state.
fn keep(block: &mut Block<Step>, device: usize, is_own: &impl Fn(Value) -> bool) {
    block.retain_mut(|statement| match statement {
        Statement::Step(step) => step.device == device,
        Statement::Loop(inner) => {
            inner.carries.retain(|carry| is_own(carry.current));
            keep(&mut inner.body, device, is_own);
            true
        }
    });
}
