//! Chooses among the plans for a graph that fits no one device and cannot go slab by slab.
//!
//! Several devices keep a shard each if those fit. Else the devices of one process share tiles of
//! the whole arrays, and ranks, which have no memory in common, each take their shard in tiles.

use itertools::Itertools;
use rayon::prelude::*;

use super::shard::Sharded;
use super::stages::Stages;
use super::{Compiler, rewritten, tile};
use crate::error::{Error, Result, require};
use crate::graph::{Node, Op};
use crate::plan::{Plan, Tie};

impl Compiler<'_> {
    pub(super) fn tied(&mut self, tie: Option<Tie>) -> Result<Plan> {
        let (devices, mut nodes) = (self.budgets.len(), self.program.nodes.values());
        let is_thin = |node: &Node| matches!(&node.op, Op::Project(own) if own.system.grid.shape()[0] < devices);
        if !self.target.has_ranks {
            // In tiles the devices share a factorization, and the views of a volume with few slices.
            let suits_tiles = nodes.any(|node| is_thin(node) || matches!(node.op, Op::Dense(..)));
            let takes_shards = devices > 1 && self.options.runs("shard") && !suits_tiles;
            let shards = if takes_shards { self.shards()? } else { None };
            return shards.map_or_else(|| self.tiled(tie), Ok);
        }
        require!(self.options.runs("shard"), "ranks need the pass \"shard\" for this; leave it on");
        let warning = nodes.any(is_thin).then(|| format!(
            "the volume has fewer slices than the {devices} ranks, so each projects all of it; use fewer ranks"
        ));
        let mut plan = self.shards()?.map_or_else(|| self.shards_in_tiles(), Ok)?;
        plan.warnings.extend(warning);
        Ok(plan)
    }

    /// A plan in shards, if one fits.
    fn shards(&mut self) -> Result<Option<Plan>> {
        let (streams, in_place) = (self.options.streams, self.options.runs("in-place"));
        for mut stages in self.tries() {
            let program = rewritten(self.program.clone(), &mut stages);
            let sharded = Sharded::resident(program, self.target, self.rotation(), &mut stages);
            let plan = |streams| sharded.plan(self.empty_plan(), in_place, streams);
            let fits = |plan: &Plan| plan.arenas.iter().zip(&self.budgets).all(|(a, b)| a <= b);
            let serial = plan(1);
            let serial_bytes = serial.peak_device_bytes();
            if fits(&serial) {
                let concurrent = (2..=streams).rev().map(plan).find(fits);
                let plan = concurrent.filter(|plan| plan.streams() > 1).unwrap_or(serial);
                let stream_cost = plan.peak_device_bytes().saturating_sub(serial_bytes);
                // A fault in its messages would hang the run, or spoil it in silence.
                plan.check()?;
                return Ok(Some(Plan { stream_cost, stages: stages.kept, ..plan }));
            }
            self.least = self.least.min(serial_bytes);
        }
        Ok(None)
    }

    /// A plan for one device for each rank. The first stands for all, and holds them.
    fn shards_in_tiles(&self) -> Result<Plan> {
        let mut stages = Stages::new(self.options.clone());
        let program = rewritten(self.program.clone(), &mut stages);
        let sharded = Sharded::for_tiles(program, self.target, &mut stages);
        let share = |rank: usize| {
            // With its one budget, this is a target without ranks.
            let target =
                &self.target.clone().with_budgets([self.target.budgets()[rank]]).on_ranks();
            let (program, budgets) = (self.program.clone(), vec![self.budgets[rank]]);
            let own = Compiler { target, program, budgets, ..*self };
            let (draft, empty) = sharded.share(rank, own.empty_plan());
            let tiles = tile::run(draft, &own.budgets, self.options, empty);
            let mut plan = own.finish(tiles.map_err(|fault| own.refusal(fault))?)?;
            sharded.locate(&mut plan, rank);
            Ok(plan)
        };
        let all: Vec<Result<Plan>> = (0..self.budgets.len()).into_par_iter().map(share).collect();
        let (shares, refusals): (Vec<Plan>, Vec<Error>) = all.into_iter().partition_result();
        // The budget that it names must do for all ranks.
        let needed = |refusal: &Error| match *refusal {
            Error::Budget { needed, .. } | Error::MatrixTooLarge { needed, .. } => needed,
            _ => u64::MAX,
        };
        refusals.into_iter().max_by_key(needed).map_or(Ok(()), Err)?;
        let plan = Plan { stages: stages.kept, shares: shares.clone(), ..shares[0].clone() };
        plan.check_shares().map(|()| plan)
    }
}
