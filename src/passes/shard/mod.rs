//! Gives each device a slab of the volume to keep, and a graph of its own for that slab.
//!
//! A device projects its own slices onto the rows that they land on. Each row has one owner, which
//! adds up the devices' parts and works on the sum. Then it sends the result to those that
//! backproject the row. So only shared rows, halos and totals travel.
//!
//! `homes` says where each value is kept, `shares` how a projector is divided, and `tasks` what each
//! step needs. `graphs` writes the devices' graphs, with `pieces` for cutting and joining. Each of
//! those is then compiled like any graph that fits.

mod graphs;
mod homes;
mod pieces;
mod shares;
mod split;
mod tasks;

use std::collections::HashMap;

use slotmap::SlotMap;

use super::assemble::{self, Assembler};
use super::backend::lower;
use super::draft::Draft;
use super::rotate::Rotation;
use super::stages::{Pass, Stages};
use super::{adjoin, carries, fuse, layout, rotate, siblings, simplify};
use crate::graph::{Block, Program, Statement, loops, steps_mut, verify};
use crate::plan::{ALIGNMENT, Action, Exchange, Plan, Role, Shards, Target, Whole};
use graphs::Ends;
use homes::Homes;

/// The usual passes but `schedule`: all devices must take their messages in one order.
const RESIDENT: [Pass; 4] = [
    ("siblings", siblings::run),
    ("rotate", rotate::run),
    ("layout", layout::run),
    ("carries", carries::run),
];
const TILED: [Pass; 3] =
    [("siblings", siblings::run), ("adjoin", adjoin::run), ("carries", carries::run)];

/// The devices' kernels and messages, before they have streams or memory.
pub(super) struct Sharded {
    drafts: Vec<Draft>,
    ends: Vec<Ends>,
    shards: Shards,
}

impl Sharded {
    pub fn resident(
        program: Program,
        target: &Target,
        rotation: Rotation,
        stages: &mut Stages,
    ) -> Self {
        Self::new(program, target, Some(rotation), stages)
    }

    pub fn for_tiles(program: Program, target: &Target, stages: &mut Stages) -> Self {
        Self::new(program, target, None, stages)
    }

    /// With no `rotation` it is for tiles. The stages that are kept are the first device's.
    fn new(
        mut program: Program,
        target: &Target,
        rotation: Option<Rotation>,
        stages: &mut Stages,
    ) -> Self {
        simplify::drop_unused(&mut program);
        let homes = Homes::new(&program, target.budgets().len());
        let mut shards = Shards { slices: homes.largest_slices(), ..Shards::default() };
        let (mut drafts, mut ends, mut layouts) = (Vec::new(), Vec::new(), SlotMap::with_key());
        let (mut quiet, passes) =
            (stages.quiet(), if rotation.is_some() { &RESIDENT[..] } else { &TILED });
        for shard in graphs::write(&program, &homes, rotation.is_none()) {
            let stages = if drafts.is_empty() { &mut *stages } else { &mut quiet };
            debug_assert_eq!(verify(&shard.program), Ok(()), "after shard");
            stages.keep("shard", &shard.program);
            let draft =
                fuse::run(&shard.program, stages.options.runs("fuse"), target.kind(), layouts);
            stages.show("fuse", &draft);
            for carry in loops(&draft.body).into_iter().flat_map(|inner| &inner.carries) {
                shards.parts.insert(carry.current, shard.states[draft.sources[carry.current]]);
            }
            let mut draft = stages.run(Draft { rotation, ..draft }, passes);
            release(&mut draft.body);
            // So that no two devices' arrays have one name.
            layouts = draft.layouts.clone();
            drafts.push(draft);
            ends.push(shard.ends);
        }
        Self { drafts, ends, shards }
    }

    /// Fills in an empty plan for all devices.
    pub fn plan(&self, plan: Plan, in_place: bool, streams: usize) -> Plan {
        let plan = Plan { shards: Some(self.shards.clone()), ..plan };
        // Even a device that has nothing to do needs an arena.
        let reserved = assemble::counters(&self.drafts[0].body).max(ALIGNMENT);
        let mut assembler = Assembler::new(plan, reserved);
        let lowered = |draft: &Draft| lower(draft.body.clone(), &draft.layouts, in_place, streams);
        let body = assembler.add(self.drafts.iter().map(lowered).enumerate().collect());
        let mut plan = Plan { body, ..assembler.plan };
        self.locate(&mut plan, 0);
        plan
    }

    /// One device's draft, and an empty plan for that alone.
    pub fn share(&self, device: usize, plan: Plan) -> (Draft, Plan) {
        let (draft, mut shards) = (self.drafts[device].clone(), self.shards.clone());
        // Its tiles will take the names of the later devices' arrays.
        shards.parts.retain(|array, _| draft.layouts.contains_key(array));
        (draft, Plan { shards: Some(shards), ..plan })
    }

    /// Says where in the caller's arrays a plan's inputs and outputs lie. Its devices are the
    /// shards' from the `first` on.
    pub fn locate(&self, plan: &mut Plan, first: usize) {
        for step in steps_mut(&mut plan.body) {
            let (Action::Fetch(transfer) | Action::Store(transfer)) = &mut step.action else {
                continue;
            };
            let Ends { inputs, outputs } = &self.ends[first + step.device];
            transfer.corner = match &transfer.whole {
                Whole::Input(name) => inputs[&(name.clone(), transfer.shape)],
                Whole::Output(name) => outputs[name],
                Whole::Array(_) | Whole::Table(..) => continue,
            };
        }
    }
}

/// Has a device release what it has sent, once it has taken its last step of that round.
fn release(block: &mut Block<Action>) {
    let exchange = |statement: &Statement<Action>| match statement {
        Statement::Step(action) => action.exchange().copied(),
        Statement::Loop(_) => None,
    };
    let ends = block
        .iter()
        .enumerate()
        .filter_map(|(place, own)| Some((exchange(own)?.message.round, place)));
    let (ends, mut sent) = (HashMap::<_, _>::from_iter(ends), Vec::new());
    for (place, mut statement) in std::mem::take(block).into_iter().enumerate() {
        if let Statement::Loop(inner) = &mut statement {
            release(&mut inner.body);
        }
        let own = exchange(&statement);
        block.push(statement);
        sent.extend(own.filter(|own| own.role == Role::Send));
        if own.is_some_and(|own| ends[&own.message.round] == place) {
            let released = sent.drain(..).map(|own| Exchange { role: Role::Release, ..own });
            block.extend(released.map(Action::Exchange).map(Statement::Step));
        }
    }
}
