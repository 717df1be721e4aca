//! The walk over a nest of loops over tiles.
//!
//! Copies between arenas are only queued. The main thread reads inputs and the scratch file while
//! the device works on earlier tiles. A write to an output or to the scratch file has to wait for
//! the device. So on several streams a writer thread makes those, and the main thread goes on until
//! a step needs that tile's memory.

use std::ops::Range;
use std::thread::{self, ScopedJoinHandle};

use ndarray::s;

use super::host_io::{Endpoint, HostIo};
use super::walk::Walk;
use super::{Rows, Runs, Write};
use crate::data::Region;
use crate::disk::DiskArray;
use crate::error::Result;
use crate::graph::Loop;
use crate::plan::{Action, Place, Space, Step, Transfer, Whole, unroll};

/// Planes of a tile that pass through a buffer on the host.
struct Staged<'a> {
    end: Endpoint<'a>,
    region: Region,
    planes: Rows,
    /// The region's first row in them.
    row: usize,
}

impl Staged<'_> {
    /// The region's share of a slab of the planes.
    fn part(&self, slab: Region) -> Region {
        let Region { origin: [plane, row, _], shape: [_, rows, columns] } = self.region;
        Region::new([plane + slab.origin[0], row, 0], [slab.shape[0], rows, columns])
    }

    fn rows(&self) -> Range<usize> {
        self.row..self.row + self.region.shape[1]
    }

    fn store(
        &self,
        io: &HostIo<'_>,
        download: impl FnOnce(Rows, &mut Write<'_>) -> Result<()>,
    ) -> Result<()> {
        download(self.planes, &mut |slab, from| {
            io.write(&self.end, self.part(slab), from.slice(s![.., self.rows(), ..]))
        })
    }
}

impl<'a> Walk<'a, '_> {
    pub(super) fn nest(&mut self, nest: &'a Loop<Step>) -> Result<()> {
        self.backend.barrier()?;
        let (runs, io) = (self.in_legal_order(unroll(nest)), self.io);
        thread::scope(|scope| {
            let mut writers: Vec<(&Step, ScopedJoinHandle<'_, Result<()>>)> = Vec::new();
            for (step, tile) in runs {
                let is_needed = |(store, _): &mut (&Step, _)| {
                    store.lane() == step.lane() || step.waits.contains(&store.id)
                };
                writers.extract_if(.., is_needed).try_for_each(|store| self.join_writer(store))?;
                let Some(transfer) = step.action.transfer() else {
                    self.step(step, tile)?;
                    continue;
                };
                self.watcher.check(&io.progress)?;
                self.backend.enter(step)?;
                let staged = self.queue(step, transfer, tile)?;
                if matches!(step.action, Action::Fetch(_)) {
                    for piece in &staged {
                        self.backend.upload(step, piece.planes, &mut |slab, into| {
                            io.read(
                                &piece.end,
                                piece.part(slab),
                                into.slice_move(s![.., piece.rows(), ..]),
                            )
                        })?;
                    }
                } else if !staged.is_empty() {
                    if matches!(transfer.whole, Whole::Output(_)) {
                        self.receive(0)?;
                    }
                    let is_busy = writers.iter().any(|(store, _)| store.device == step.device);
                    if let Some(mut downloader) =
                        if is_busy { None } else { self.backend.downloader(step)? }
                    {
                        let drain = move || {
                            staged.iter().try_for_each(|piece| {
                                piece.store(io, |rows, write| downloader.download(rows, write))
                            })
                        };
                        writers.push((step, scope.spawn(drain)));
                        continue;
                    }
                    for piece in &staged {
                        piece.store(io, |rows, write| {
                            self.backend.download(step, rows, write, &io.progress)
                        })?;
                    }
                }
                self.backend.leave(step)?;
            }
            writers.into_iter().try_for_each(|store| self.join_writer(store))
        })?;
        self.backend.barrier()
    }

    fn join_writer(
        &mut self,
        (step, thread): (&Step, ScopedJoinHandle<'_, Result<()>>),
    ) -> Result<()> {
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        self.backend.leave(step)
    }

    /// Queues the pieces of a transfer that lie in arenas, and returns the others.
    fn queue(
        &mut self,
        step: &Step,
        transfer: &'a Transfer,
        tile: usize,
    ) -> Result<Vec<Staged<'a>>> {
        let (plan, mut staged) = (self.plan, Vec::new());
        let ([_, rows, columns], start) =
            (plan.layout(transfer.tile).as_floats(), plan.address(transfer.tile));
        let (row_bytes, trip) = (
            transfer.row_bytes(),
            transfer.selection.as_ref().map_or(0, |selection| self.counters[selection.depth]),
        );
        for piece in transfer.pieces(plan, tile, trip) {
            let (mut region, pitch) = (piece.region, rows as u64 * row_bytes);
            region.shape[2] = columns;
            let first = start.plus(piece.within[0] as u64 * pitch);
            let planes = (first.offset, [region.shape[0], rows, columns]);
            let mut stage = |end| staged.push(Staged { end, region, planes, row: piece.within[1] });
            match (piece.place, &transfer.whole) {
                (Place::Chunk(number), &Whole::Array(value)) => {
                    let at = plan.buffer(value).chunks[number].at;
                    if at.space == Space::Scratch {
                        let disk = self.io.scratch.clone().expect("made at load");
                        stage(Endpoint::Scratch(DiskArray {
                            disk,
                            offset: at.offset,
                            shape: plan.layout(value).as_floats(),
                        }));
                        continue;
                    }
                    let near = (first.plus(piece.within[1] as u64 * row_bytes), pitch);
                    let far = (
                        at.plus(
                            region.origin[0] as u64 * transfer.plane_bytes()
                                + region.origin[1] as u64 * row_bytes,
                        ),
                        transfer.plane_bytes(),
                    );
                    let (from, to) = if matches!(step.action, Action::Fetch(_)) {
                        (far, near)
                    } else {
                        (near, far)
                    };
                    self.backend.copy(
                        step,
                        Runs {
                            count: region.shape[0] as u64,
                            bytes: region.shape[1] as u64 * row_bytes,
                            from,
                            to,
                        },
                    )?;
                }
                (Place::Bound, Whole::Input(name) | Whole::Output(name)) => {
                    stage(Endpoint::Bound(name))
                }
                _ => self.backend.clear(step, planes)?,
            }
        }
        Ok(staged)
    }
}
