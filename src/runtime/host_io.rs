//! The ends of copies that only the host can reach: inputs, tables, outputs and the scratch file.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use ndarray::{ArrayView3, ArrayViewMut3};
use rayon::prelude::*;

use super::{Bindings, Progress, Span};
use crate::data::{Counts, Element, Region, Sink, Source};
use crate::disk::Disk;
use crate::error::Result;
use crate::plan::{Step, Transfer, Whole};

/// The bytes of the scratch file that one thread moves at a time.
const SHARE: usize = 1 << 20;

/// Some planes of a transfer, on their way through the host.
#[derive(Clone, Copy)]
pub(super) struct Parcel<'a> {
    pub step: &'a Step,
    pub transfer: &'a Transfer,
    pub region: Region,
    /// In the scratch file, the start of the chunk that the region counts from.
    pub chunk: u64,
}

impl Parcel<'_> {
    pub fn plane_bytes(&self) -> u64 {
        self.region.shape[1] as u64 * self.transfer.row_bytes()
    }

    pub fn bytes(&self) -> u64 {
        self.region.shape[0] as u64 * self.plane_bytes()
    }

    /// Its first planes, as many as fit.
    pub fn fitting(mut self, bytes: u64) -> Self {
        self.region.shape[0] = self.region.shape[0].min((bytes / self.plane_bytes()) as usize);
        self
    }

    /// Without its first planes.
    pub fn skip(mut self, planes: usize) -> Self {
        self.region.origin[0] += planes;
        self.region.shape[0] -= planes;
        self
    }

    /// Where a share of one of its planes lies in the scratch file.
    fn offset(&self, plane: usize, share: usize) -> u64 {
        self.chunk + self.transfer.offset_of(self.skip(plane).region) + (share * SHARE) as u64
    }
}

/// Any thread can use it.
pub(super) struct HostIo<'a> {
    sources: Vec<(&'a str, &'a dyn Source)>,
    counts: Vec<(&'a str, &'a dyn Counts)>,
    sinks: Vec<(&'a str, Mutex<&'a mut dyn Sink>)>,
    pub scratch: Option<Arc<Disk>>,
    pub progress: Progress<'a>,
    began: Instant,
    /// When it was reading, and when writing.
    spans: Mutex<[Vec<Span>; 2]>,
}

impl<'a> HostIo<'a> {
    pub fn new(
        bindings: &mut Bindings<'a>,
        scratch: Option<Arc<Disk>>,
        progress: Progress<'a>,
    ) -> Self {
        let sinks = bindings.sinks.drain(..).map(|(name, sink)| (name, Mutex::new(sink))).collect();
        let (sources, counts) = (bindings.sources.clone(), bindings.counts.clone());
        Self {
            sources,
            counts,
            sinks,
            scratch,
            progress,
            began: Instant::now(),
            spans: Mutex::default(),
        }
    }

    pub fn read(&self, parcel: Parcel<'_>, into: &mut [u8]) -> Result<()> {
        let (transfer, region) = (parcel.transfer, parcel.transfer.located(parcel.region));
        self.timed(0, parcel, || match &transfer.whole {
            Whole::Input(name) if transfer.element == Element::U16 => {
                bound(&self.counts, name).read_counts(region, view_mut(region, into))
            }
            Whole::Input(name) => bound(&self.sources, name).read(region, view_mut(region, into)),
            Whole::Table(_, numbers) => ArrayView3::from_shape(transfer.shape, numbers)
                .expect("a table fills its shape")
                .read(region, view_mut(region, into)),
            Whole::Array(_) | Whole::Output(_) => {
                let planes = into.par_chunks_mut(parcel.plane_bytes() as usize).enumerate();
                planes.try_for_each(|(plane, bytes)| {
                    bytes.par_chunks_mut(SHARE).enumerate().try_for_each(|(share, bytes)| {
                        self.disk().read(parcel.offset(plane, share), bytes)
                    })
                })
            }
        })
    }

    pub fn write(&self, parcel: Parcel<'_>, from: &[u8]) -> Result<()> {
        let (transfer, region) = (parcel.transfer, parcel.transfer.located(parcel.region));
        self.timed(1, parcel, || match &transfer.whole {
            Whole::Output(name) => {
                let from = ArrayView3::from_shape(region.shape, bytemuck::cast_slice(from));
                let mut sink = bound(&self.sinks, name).lock().expect("a panic ends the run");
                sink.write(region, from.expect("sized for the region"))
            }
            Whole::Array(_) | Whole::Input(_) | Whole::Table(..) => {
                let planes = from.par_chunks(parcel.plane_bytes() as usize).enumerate();
                planes.try_for_each(|(plane, bytes)| {
                    bytes.par_chunks(SHARE).enumerate().try_for_each(|(share, bytes)| {
                        self.disk().write(parcel.offset(plane, share), bytes)
                    })
                })
            }
        })
    }

    /// Adds a part of an input or of an output to the progress.
    pub fn count(&self, transfer: &Transfer, region: Region) {
        if let Whole::Input(_) | Whole::Output(_) = transfer.whole {
            self.progress.add_copy(region.shape);
        }
    }

    pub fn into_spans(self) -> [Vec<Span>; 2] {
        self.spans.into_inner().expect("nothing panics with it")
    }

    fn disk(&self) -> &Disk {
        self.scratch.as_ref().expect("made at load")
    }

    fn timed(
        &self,
        lane: usize,
        parcel: Parcel<'_>,
        job: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let start = self.began.elapsed();
        job()?;
        let (step, end) = (parcel.step.id, self.began.elapsed());
        let span = Span { step, lane: [0, lane], is_copy: true, start, end };
        self.spans.lock().expect("nothing panics with it")[lane].push(span);
        self.count(parcel.transfer, parcel.region);
        Ok(())
    }
}

fn view_mut<T: bytemuck::Pod>(region: Region, bytes: &mut [u8]) -> ArrayViewMut3<'_, T> {
    ArrayViewMut3::from_shape(region.shape, bytemuck::cast_slice_mut(bytes))
        .expect("sized for the region")
}

pub(super) fn bound<'a, T>(all: &'a [(&str, T)], name: &str) -> &'a T {
    &all.iter().find(|(own, _)| *own == name).expect("checked before the run").1
}
