//! A card's part in a run on a caller's arrays: it takes their streams' turn, copies them, and gives
//! the turn back.

use std::collections::hash_map::Entry;

use super::During;
use super::arena::Arena;
use super::card::Card;
use super::foreign::{Copier, order};
use crate::data::{Bytes, Shape};
use crate::error::{Error, Result, require};
use crate::gpu_array::{GpuArray, Stream};
use crate::graph::Shared;
use crate::plan::{ALIGNMENT, Action, Address, Step};
use crate::runtime::Progress;

impl Card {
    pub fn gpu(&self) -> usize {
        self.streams.get(0).context().ordinal()
    }

    /// Moves a borrowed arena to this run's memory.
    pub fn take_workspace(&mut self, workspace: Option<GpuArray>) -> Result<()> {
        let (needed, gpu) = (self.arena.bytes(), self.gpu());
        let Some(lent) = workspace else {
            require!(
                !self.arena.is_borrowed(),
                "this plan borrows its memory; give each run a `Bindings::workspace` of {}",
                Bytes(needed)
            );
            return Ok(());
        };
        let fits = lent.is_dense() && lent.bytes() >= needed && lent.address % ALIGNMENT == 0;
        require!(
            fits && lent.stream.gpu() == gpu,
            "the workspace must be {needed} bytes in one piece on cuda:{gpu}, aligned to {ALIGNMENT}"
        );
        self.arena.move_to(lent.address).ok_or_else(Self::takes_no_workspace)
    }

    pub fn takes_no_workspace() -> Error {
        Error::Invalid("this plan has memory of its own; load it on a `Device::borrowing`".into())
    }

    /// Puts the run after the work on these streams.
    pub fn follow(&self, callers: &[Stream]) -> Result<()> {
        let own = self.streams.get(0);
        own.context().bind_to_thread().during("selecting the device")?;
        callers.iter().try_for_each(|caller| {
            caller.check_not_captured()?;
            order(&self.handover, caller.raw(), own.cu_stream())
        })
    }

    /// Puts their later work after all that the run has queued.
    pub fn precede(&mut self, callers: &[Stream]) -> Result<()> {
        self.join()?;
        let own = self.streams.get(0);
        callers.iter().try_for_each(|caller| order(&self.handover, own.cu_stream(), caller.raw()))
    }

    /// One of the plan's tables. It is uploaded only once, and kept outside the arena.
    pub fn table(&mut self, numbers: &Shared<[f32]>, shape: Shape) -> Result<GpuArray> {
        let kept = match self.tables.entry(numbers.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let memory = Arena::new(self.streams.get(0), 4 * numbers.len() as u64)?;
                memory.write(0, numbers)?;
                new.insert(memory)
            }
        };
        Ok(kept.array(0, shape, None))
    }

    /// A fetch's copy from an array, or a store's to it. In the arena, the planes lie `pitch` bytes
    /// apart from `offset` on.
    pub fn copy_array(
        &mut self,
        step: &Step,
        far: GpuArray,
        offset: u64,
        pitch: u64,
    ) -> Result<()> {
        let (stream, near) = (self.timed(step)?, self.arena.array(offset, far.shape, Some(pitch)));
        let [from, to] = if let Action::Fetch(_) = step.action { [far, near] } else { [near, far] };
        Copier::on(self.gpu())?.copy(&stream, from, to)
    }

    /// A row-major array of its arena.
    pub fn array(&self, (at, shape): (Address, Shape)) -> GpuArray {
        self.arena.array(at.offset, shape, None)
    }

    /// Leaves the GPU to a user's function, as a step.
    pub fn pause_for(
        &mut self,
        step: &Step,
        progress: &Progress<'_>,
        function: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.drain()?;
        let stream = self.timed(step)?;
        function()?;
        stream.context().bind_to_thread().during("selecting the device")?;
        self.launched(step, progress)
    }

    /// A fetch of one number, which travels with the command.
    pub fn set_number(&mut self, step: &Step, offset: u64, number: f32) -> Result<()> {
        let stream = self.timed(step)?;
        self.arena.fill(&stream, offset, number.to_bits(), 1)
    }
}
