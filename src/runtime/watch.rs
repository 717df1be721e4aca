//! The walk over a solver's main loop: its reports, its stopping condition, and saving and resuming
//! its state.
//!
//! The host reads an iteration's scalars while the device works on the next. The device is left
//! idle only while the host tests a stopping condition or saves the state.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use super::walk::Walk;
use super::{Bindings, Progress, identity};

use crate::error::{Error, Result, require};
use crate::graph::{Loop, Statement, Value, Watch, loops};
use crate::plan::{ALARM, Address, Plan, Space, Step};
use crate::ranks::Ranks;
use crate::state::{Identity, Report, State};

pub(super) struct Watcher<'a> {
    /// The iterations whose scalars are on their way, oldest first, and whether each is told.
    pending: VecDeque<(&'a Watch, usize, bool)>,
    /// Of the loops that this run saves or resumes, by their numbers.
    identities: HashMap<usize, Identity>,
    /// The loop being saved, and what it has reported.
    saving: Option<(usize, Vec<Report>)>,
    saved_at: Instant,
    ranks: &'a Ranks,
}

impl<'a> Watcher<'a> {
    /// Refuses a foreign state before any work. Of several ranks the first does, since that takes all
    /// of the inputs.
    pub fn new(plan: &Plan, bindings: &Bindings<'_>, ranks: &'a Ranks) -> Result<Self> {
        let states = (bindings.checkpoints.is_some(), bindings.resume.map(State::iteration));
        ranks.agree(
            states,
            "have other checkpoints; give all the same file, on a disk that they share",
        )?;
        require!(
            bindings.checkpoints.is_none() && bindings.resume.is_none()
                || plan.slabs.is_none()
                || loops(&plan.body).iter().all(|inner| inner.watch.is_none()),
            "this plan goes slab by slab, and has no whole state to save or resume; compile it with \
             `Options::checkpoints(true)`"
        );
        let identities =
            if ranks.is_first() { Self::identities(plan, bindings)? } else { HashMap::new() };
        let (pending, saved_at) = (VecDeque::new(), Instant::now());
        Ok(Self { pending, identities, saving: None, saved_at, ranks })
    }

    fn identities(plan: &Plan, bindings: &Bindings<'_>) -> Result<HashMap<usize, Identity>> {
        let mut identities = HashMap::new();
        for statement in &plan.body {
            let Statement::Loop(inner @ Loop { watch: Some(watch), .. }) = statement else {
                continue;
            };
            let resumed = bindings.resume.filter(|state| state.identity.number == watch.number);
            if resumed.is_some() || bindings.checkpoints.is_some() {
                require!(
                    plan.carries_by_device(inner)[0].len() == inner.watched().len(),
                    "a solver cannot be saved or resumed while it keeps its trips for a gradient; \
                     drop the checkpoints"
                );
                let own = identity::identify(plan, watch, bindings)?;
                resumed.iter().try_for_each(|state| identity::check(state, &own, inner, plan))?;
                identities.insert(watch.number, own);
            }
        }
        if bindings.resume.is_some_and(|state| !identities.contains_key(&state.identity.number)) {
            return Err(Error::Resume("this run has no such solver, or no iterations".into()));
        }
        require!(
            bindings.checkpoints.is_none() || !identities.is_empty(),
            "there is no state to save: the graph has no `iterate` with iterations outside other \
             loops"
        );
        Ok(identities)
    }

    /// Fails if another rank has. And if the run is cancelled, unless that would lose work which is
    /// to be saved.
    pub fn check(&self, progress: &Progress<'_>) -> Result<()> {
        self.ranks.listen()?;
        if self.saving.is_some() { Ok(()) } else { progress.check() }
    }
}

impl<'a> Walk<'a, '_> {
    pub(super) fn iterate(
        &mut self,
        inner: &'a Loop<Step>,
        watch: &'a Watch,
        depth: usize,
    ) -> Result<()> {
        // The first device has the scalars. Each has an alarm.
        let scalars = inner.carries[watch.state..][..watch.scalars()].iter();
        let alarms = (0..self.plan.arenas.len())
            .map(|device| Address { space: Space::Device(device), offset: ALARM });
        let addresses =
            Vec::from_iter(scalars.map(|carry| self.plan.address(carry.current)).chain(alarms));
        // Each part of the state, as the devices hold it.
        let carries = self.plan.carries_by_device(inner);
        let parts = |index: usize| Vec::from_iter(carries.iter().map(|own| own[index].current));
        let state = &Vec::from_iter((0..watch.state).map(parts));
        let work = self.io.progress.of_block(&inner.body) / self.plan.slab_trips() as f64;
        // An iteration is finished when the last slab has had it.
        let is_told = self.slab + 1 == self.plan.slab_trips();

        let resumed = self.bindings.resume.take_if(|saved| saved.identity.number == watch.number);
        let mut done = resumed.map_or(0, |saved| saved.iteration);
        if let Some(saved) = resumed {
            self.restore(saved, state)?;
            self.io.progress.add(done as f64 * work);
        }
        // A loop on the way to the resumed one must not replace its checkpoint.
        let saves =
            depth == 0 && self.bindings.checkpoints.is_some() && self.bindings.resume.is_none();
        if saves {
            self.watcher.saving =
                Some((watch.number, resumed.map_or(Vec::new(), |saved| saved.reports.clone())));
        }

        while done < inner.trips {
            self.trips(inner, depth, done..done + 1)?;
            done += 1;
            self.backend.send_scalars(&addresses)?;
            self.watcher.pending.push_back((watch, done, is_told));

            let must_wait = watch.has_condition || done == inner.trips && depth == 0;
            let holds = self.receive(usize::from(!must_wait))?;
            let [holds, is_due] = self
                .decide([holds, saves && self.is_time_to_save()], watch.has_condition || saves)?;
            if holds {
                // This state is not saved, since a run that resumed from it would make one more
                // iteration. So only finishing the run keeps the work, and a cancellation has to
                // wait for that.
                self.io.progress.add((inner.trips - done) as f64 * work);
                return self.backend.barrier();
            } else if saves && (done == inner.trips || is_due) {
                self.receive(0)?;
                match (self.save(watch, done, state), self.bindings.unsaved) {
                    (Err(error), Some(tell)) => tell(error),
                    (saved, _) => saved?,
                }
                self.watcher.saved_at = Instant::now();
                self.io.progress.check()?;
            }
        }
        self.watcher.saving.take_if(|_| saves);
        self.backend.barrier()
    }

    /// Passes on all but the last `keep` iterations' scalars, and says if a condition holds.
    pub(super) fn receive(&mut self, keep: usize) -> Result<bool> {
        let mut holds = false;
        while self.watcher.pending.len() > keep {
            let (watch, iteration, is_told) = self.watcher.pending.pop_front().expect("counted");
            let scalars = self.backend.receive_scalars(&self.io.progress)?;
            if scalars[watch.scalars()..].iter().any(|alarm| alarm.is_nan()) {
                return Err(Error::NotFinite { iteration });
            }
            holds = watch.stop().is_some_and(|stop| scalars[stop - watch.state] != 0.0);
            let named = watch.reports.iter().cloned().zip(scalars);
            let report = Report { iteration, scalars: named.collect() };
            if is_told && self.bindings.reports.is_some_and(|tell| tell(&report).is_break()) {
                self.io.progress.cancel();
            }
            if let Some((number, reports)) = &mut self.watcher.saving
                && *number == watch.number
                && !report.scalars.is_empty()
            {
                reports.push(report);
            }
        }
        Ok(holds)
    }

    /// Whether to stop, and whether to save. If either `is_open`, the ranks decide together: their
    /// clocks differ, and only some may have been cancelled.
    fn decide(&self, own: [bool; 2], is_open: bool) -> Result<[bool; 2]> {
        if !is_open || !self.ranks.are_several() {
            return Ok(own);
        }
        let all = self.ranks.all_gather((own, self.io.progress.check().is_err()))?;
        let is_cancelled = all.iter().any(|&(_, is_cancelled)| is_cancelled);
        if is_cancelled {
            self.io.progress.cancel();
        }
        Ok([all[0].0[0], is_cancelled || all.iter().any(|&([_, is_due], _)| is_due)])
    }

    fn is_time_to_save(&self) -> bool {
        self.io.progress.check().is_err()
            || self
                .bindings
                .checkpoints
                .is_some_and(|(every, _)| self.watcher.saved_at.elapsed() >= every)
    }

    fn save(&mut self, watch: &Watch, iteration: usize, parts: &[Vec<Value>]) -> Result<()> {
        if !self.ranks.is_first() {
            return self.serve_snapshot(parts);
        }
        let saved = self.snapshot(parts).and_then(|arrays| {
            let reports = self.watcher.saving.as_ref().expect("this loop is saved").1.clone();
            let identity = self.watcher.identities[&watch.number].clone();
            let state = State { identity, iteration, reports, arrays };
            self.bindings.checkpoints.iter().try_for_each(|(_, keep)| keep(&state))
        });
        self.end_snapshot().and(saved)
    }

    fn restore(&mut self, state: &State, parts: &[Vec<Value>]) -> Result<()> {
        parts.iter().zip(&state.arrays).try_for_each(|(parts, array)| {
            parts.iter().try_for_each(|&part| self.put_in(part, &**array))
        })
    }
}
