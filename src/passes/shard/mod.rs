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
use super::{carries, fuse, layout, rotate, siblings, simplify};
use crate::data::{Region, Shape};
use crate::graph::{Block, Program, Statement, loops, steps_mut, verify};
use crate::plan::{Action, Exchange, Plan, Role, Shards, TileRegion, Transfer, Whole};
use graphs::Shard;
use homes::Homes;

/// `schedule` is not among them: all devices must take their messages in one order.
const PASSES: [Pass; 4] = [
    ("siblings", siblings::run),
    ("rotate", rotate::run),
    ("layout", layout::run),
    ("carries", carries::run),
];

/// The devices' kernels and messages, before they have streams or memory.
pub(super) struct Sharded {
    drafts: Vec<Draft>,
    shards: Shards,
}

impl Sharded {
    /// The stages that are kept are the first device's.
    pub fn new(mut program: Program, plan: &Plan, rotation: Rotation, stages: &mut Stages) -> Self {
        simplify::drop_unused(&mut program);
        let homes = Homes::new(&program, plan.target.budgets().len());
        let mut shards = Shards { slices: homes.largest_slices(), ..Shards::default() };
        let (mut drafts, mut layouts, mut quiet) =
            (Vec::new(), SlotMap::with_key(), stages.quiet());
        for shard in graphs::write(&program, &homes) {
            let stages = if drafts.is_empty() { &mut *stages } else { &mut quiet };
            debug_assert_eq!(verify(&shard.program), Ok(()), "after shard");
            stages.keep("shard", &shard.program);
            let merge = stages.options.runs("fuse");
            let mut draft = fuse::run(&shard.program, merge, plan.target.kind(), layouts);
            locate(&mut draft, &shard, &mut shards);
            stages.show("fuse", &draft);
            let mut draft = stages.run(Draft { rotation: Some(rotation), ..draft }, &PASSES);
            release(&mut draft.body);
            // So that no two devices' arrays have one name.
            layouts = draft.layouts.clone();
            drafts.push(draft);
        }
        Self { drafts, shards }
    }

    /// Fills in an empty plan.
    pub fn plan(&self, plan: Plan, in_place: bool, streams: usize) -> Plan {
        let plan = Plan { shards: Some(self.shards.clone()), ..plan };
        let mut assembler = Assembler::new(plan, assemble::counters(&self.drafts[0].body));
        let lowered = |draft: &Draft| lower(draft.body.clone(), &draft.layouts, in_place, streams);
        let body = assembler.add(self.drafts.iter().map(lowered).enumerate().collect());
        Plan { body, ..assembler.plan }
    }
}

/// Says where in the whole arrays a device's inputs, outputs and states lie.
fn locate(draft: &mut Draft, shard: &Shard, shards: &mut Shards) {
    let part = |array| shard.parts.get(*draft.sources.get(array)?).copied();
    let place = |transfer: &mut Transfer, (shape, region): (Shape, Region)| {
        let [origin, count] = [region.origin, region.shape].map(|own| [own[0], own[1]]);
        (transfer.shape, transfer.regions) =
            (shape, [TileRegion { origin, skip: [0; 2], count }].into());
    };
    for action in steps_mut(&mut draft.body) {
        let (Action::Fetch(transfer) | Action::Store(transfer)) = action else { continue };
        match &transfer.whole {
            Whole::Input(_) => place(transfer, part(transfer.tile).expect("it is a part")),
            Whole::Output(name) => place(transfer, shard.stores[name]),
            Whole::Array(_) | Whole::Table(..) => {}
        }
    }
    let states = loops(&draft.body).into_iter().flat_map(|inner| &inner.carries);
    shards.parts.extend(states.filter_map(|carry| Some((carry.current, part(carry.current)?))));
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
