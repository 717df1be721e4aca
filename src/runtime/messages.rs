//! What devices send each other. In one process that is a copy. Between ranks it goes through the
//! hosts, in pieces.

use ndarray::{Array3, ArrayViewMut3, s};

use super::Runs;
use super::walk::Walk;
use crate::data::{Region, SLAB, Sink};
use crate::error::{Result, require};
use crate::graph::{Loop, Value, steps};
use crate::plan::{Exchange, Plan, Role, Step};
use crate::ranks::{PIECE, Ranks, Topic};

impl Walk<'_, '_> {
    pub(super) fn exchange(&mut self, step: &Step, exchange: &Exchange) -> Result<()> {
        let Exchange { role, message, array, source } = *exchange;
        let (own, layout) = (self.plan.address(array), self.plan.layout(array));
        let mut pieces =
            (0..layout.span()).step_by(PIECE).map(|first| first..layout.span().min(first + PIECE));
        let topic = Topic::Plan(message.number);
        match (role, source, self.ranks.are_several()) {
            (Role::Send, _, true) => pieces.try_for_each(|piece| {
                let mut words = self.ranks.words(piece.len());
                self.read_run(array, piece.start, bytemuck::cast_slice_mut(&mut words))?;
                self.ranks.send(message.to, topic, words)
            }),
            (Role::Receive, _, true) => pieces.try_for_each(|piece| {
                let words = self.ranks.receive(message.from, topic)?;
                self.write_run(array, piece.start, bytemuck::cast_slice(&words))
            }),
            (Role::Release, _, true) => self.ranks.flush(),
            (Role::Receive, Some(source), false) => {
                self.backend.copy(step, Runs::one(self.plan.address(source), own, layout.bytes()))
            }
            // A benchmark runs one device's share alone.
            (Role::Receive, None, false) => {
                require!(!self.plan.has_nests(), "a rank's share in tiles needs the other ranks");
                self.backend.clear(step, own.offset, layout.bytes())
            }
            // They only wait, and are waited for.
            (Role::Send | Role::Release, _, false) => Ok(()),
        }
    }

    /// After a pass over the slabs, gives every rank all slabs' parts of the totals.
    pub(super) fn share_totals(&mut self, nest: &Loop<Step>) -> Result<()> {
        let totals = steps(&nest.body).into_iter().filter_map(|step| self.plan.shared_total(step));
        Vec::from_iter(totals).into_iter().try_for_each(|parts| self.share_parts(parts))
    }

    fn share_parts(&mut self, array: Value) -> Result<()> {
        let (ranks, mut parts) = (self.ranks, Array3::zeros(self.plan.layout(array).shape));
        self.take_out(array, |region, from| parts.write(region, from))?;
        // The ranks take the slabs in turn.
        for rank in 0..ranks.size() {
            broadcast(ranks, rank, parts.slice_mut(s![rank..;ranks.size(), .., ..]))?;
        }
        self.put_in(array, &parts)
    }
}

/// Fills in the planes of an output that other ranks have stored.
pub(super) fn gather(
    plan: &Plan,
    ranks: &Ranks,
    name: &str,
    output: &mut Array3<f32>,
) -> Result<()> {
    let (_, rows, columns) = output.dim();
    for (rank, planes) in plan.stores_of(name).into_iter().filter(|_| ranks.are_several()) {
        for slab in Region::slabs([planes.len(), rows, columns], SLAB) {
            let first = planes.start + slab.origin[0];
            broadcast(ranks, rank, output.slice_mut(s![first..first + slab.shape[0], .., ..]))?;
        }
    }
    Ok(())
}

/// Gives all ranks the numbers that one has.
fn broadcast(ranks: &Ranks, from: usize, mut numbers: ArrayViewMut3<'_, f32>) -> Result<()> {
    if from == ranks.rank() {
        let words = || numbers.iter().map(|number| number.to_bits()).collect();
        ranks.others().try_for_each(|to| ranks.send(to, Topic::Job, words()))?;
        return ranks.flush();
    }
    let words = ranks.receive(from, Topic::Job)?;
    numbers.iter_mut().zip(&*words).for_each(|(number, &word)| *number = f32::from_bits(word));
    Ok(())
}
