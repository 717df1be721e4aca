//! Fetches and stores. What lies in an arena or on the GPU is copied by the device, and the rest goes by the
//! conveyor.

use super::Runs;
use super::host_io::Parcel;
use super::lent::Near;
use super::walk::Walk;
use crate::error::Result;
use crate::graph::Statement;
use crate::plan::{Action, Address, Piece, Place, Space, Step, Transfer, Whole};

/// Where a piece of a transfer comes from or goes to.
enum End<'a> {
    Arena(Address),
    Conveyor(Parcel<'a>),
    Near(Near),
    Zeros,
}

impl<'a> Walk<'a, '_> {
    /// What a step needs the conveyor to read for one tile.
    pub(super) fn parcels(&self, statement: &'a Statement<Step>, tile: usize) -> Vec<Parcel<'a>> {
        let Statement::Step(step @ Step { action: Action::Fetch(transfer), .. }) = statement else {
            return Vec::new();
        };
        if transfer.array().is_some() && self.plan.scratch == 0 {
            return Vec::new();
        }
        let parcel = |piece| match self.end(step, transfer, piece) {
            End::Conveyor(parcel) => Some(parcel),
            End::Arena(_) | End::Near(_) | End::Zeros => None,
        };
        self.pieces(transfer, tile).into_iter().filter_map(parcel).collect()
    }

    pub(super) fn transfer(
        &mut self,
        step: &'a Step,
        transfer: &'a Transfer,
        tile: usize,
    ) -> Result<()> {
        let (start, row_bytes) =
            (self.plan.address_for(transfer.tile, step, tile), transfer.row_bytes());
        let pitch = self.plan.layout(transfer.tile).shape[1] as u64 * row_bytes;
        for piece in self.pieces(transfer, tile) {
            let [planes, rows, _] = piece.region.shape.map(|extent| extent as u64);
            let (bytes, [plane, row]) = (rows * row_bytes, piece.within.map(|index| index as u64));
            let first_row = start.plus(plane * pitch + row * row_bytes);
            // Some of the piece's planes, with their far end.
            let runs = |first: u64, count: u64, far: (Address, u64)| {
                let near = (first_row.plus(first * pitch), pitch);
                match step.action {
                    Action::Fetch(_) => Runs { count, bytes, from: far, to: near },
                    _ => Runs { count, bytes, from: near, to: far },
                }
            };
            match self.end(step, transfer, piece) {
                End::Arena(at) => {
                    let runs = runs(0, planes, (at, transfer.plane_bytes()));
                    // A view is where it belongs already.
                    if runs.from.0 != runs.to.0 {
                        self.backend.copy(step, runs)?;
                    }
                }
                End::Near(_) if bytes == 0 => {}
                End::Near(near) => {
                    let card = self.backend.only_card().expect("only a card is lent anything");
                    match near {
                        Near::Array(whole) => card.copy_array(
                            step,
                            whole.part(piece.region),
                            first_row.offset,
                            pitch,
                        )?,
                        Near::Number(number) => card.set_number(step, first_row.offset, number)?,
                    }
                    self.io.count(transfer, piece.region);
                }
                End::Zeros if transfer.keeps.is_some() => {}
                End::Zeros => {
                    self.backend.clear(step, start.offset + plane * pitch, planes * pitch)?
                }
                End::Conveyor(parcel) => self.convey(parcel, |first, count, offset| {
                    runs(first, count, (Address { space: Space::Host, offset }, bytes))
                })?,
            }
        }
        Ok(())
    }

    /// Copies a parcel page by page. `runs` gets the first plane, the count and the offset in the
    /// page.
    fn convey(&mut self, parcel: Parcel<'a>, runs: impl Fn(u64, u64, u64) -> Runs) -> Result<()> {
        let (step, planes, mut done) = (parcel.step, parcel.region.shape[0], 0);
        if let Whole::Output(_) = parcel.transfer.whole {
            // A loop that has turned NaN must fail before its result is written.
            self.receive(0)?;
        }
        while done < planes {
            let progress = &self.io.progress;
            let mut idle =
                || self.watcher.check(progress).and_then(|()| self.backend.idle(progress));
            if let Action::Fetch(_) = step.action {
                let (page, offset, count) = self.conveyor.next_read(&mut idle)?;
                self.backend.copy_page(step, page, runs(done as u64, count as u64, offset))?;
                self.conveyor.release();
                done += count;
            } else {
                let (mut page, part) = self.conveyor.page_for(parcel.skip(done), &mut idle)?;
                let count = part.region.shape[0];
                self.backend.copy_page(step, &mut *page, runs(done as u64, count as u64, 0))?;
                self.conveyor.write(page, part);
                done += count;
            }
        }
        Ok(())
    }

    /// Waits until all that was stored has been written.
    pub(super) fn flush(&mut self) -> Result<()> {
        let progress = &self.io.progress;
        let mut idle = || self.watcher.check(progress).and_then(|()| self.backend.idle(progress));
        self.conveyor.flush(&mut idle)
    }

    fn pieces(&self, transfer: &Transfer, tile: usize) -> Vec<Piece> {
        let trip = transfer.selection.as_ref().map_or(0, |subset| self.counters[subset.depth]);
        transfer.pieces(self.plan, tile, trip)
    }

    fn end(&self, step: &'a Step, transfer: &'a Transfer, piece: Piece) -> End<'a> {
        let parcel = Parcel { step, transfer, region: piece.region, chunk: 0 };
        match (piece.place, transfer.array()) {
            (Place::Chunk(number), Some(array)) => {
                match self.plan.buffer(array).chunks[number].at {
                    Address { space: Space::Scratch, offset } => {
                        End::Conveyor(Parcel { chunk: offset, ..parcel })
                    }
                    at => End::Arena(at.plus(transfer.offset_of(piece.region))),
                }
            }
            (Place::Nowhere, _) => End::Zeros,
            _ => self.lent.of(step.id).map_or(End::Conveyor(parcel), End::Near),
        }
    }
}
