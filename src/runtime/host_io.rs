//! The ends of copies that only the host can reach: inputs, outputs and the scratch file.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ndarray::{ArrayView3, ArrayViewMut3};

use super::{Bindings, Progress, Timings};
use crate::data::{Region, Sink, Source};
use crate::disk::{Disk, DiskArray};
use crate::error::Result;

/// Any thread can use it.
pub(super) struct HostIo<'a> {
    sources: Vec<(&'a str, &'a dyn Source)>,
    sinks: Vec<(&'a str, Mutex<&'a mut dyn Sink>)>,
    pub scratch: Option<Arc<Disk>>,
    pub progress: Progress<'a>,
    timings: Mutex<Timings>,
}

pub(super) enum Endpoint<'a> {
    /// An input or an output, by its name.
    Bound(&'a str),
    Scratch(DiskArray),
}

impl<'a> HostIo<'a> {
    pub fn new(
        bindings: &mut Bindings<'a>,
        scratch: Option<Arc<Disk>>,
        progress: Progress<'a>,
    ) -> Self {
        let sinks = bindings.sinks.drain(..).map(|(name, sink)| (name, Mutex::new(sink))).collect();
        Self {
            sources: bindings.sources.clone(),
            sinks,
            scratch,
            progress,
            timings: Mutex::default(),
        }
    }

    pub fn read(
        &self,
        end: &Endpoint<'_>,
        region: Region,
        into: ArrayViewMut3<'_, f32>,
    ) -> Result<()> {
        match end {
            Endpoint::Scratch(array) => array.read(region, into),
            Endpoint::Bound(name) => self.timed(
                region,
                |spent| &mut spent.read,
                || bound(&self.sources, name).read(region, into),
            ),
        }
    }

    pub fn write(
        &self,
        end: &Endpoint<'_>,
        region: Region,
        from: ArrayView3<'_, f32>,
    ) -> Result<()> {
        match end {
            Endpoint::Scratch(array) => array.write(region, from),
            Endpoint::Bound(name) => {
                let mut sink = bound(&self.sinks, name).lock().expect("a panic io the run");
                self.timed(region, |spent| &mut spent.write, || sink.write(region, from))
            }
        }
    }

    pub fn timings(&self) -> Timings {
        *self.timings.lock().expect("nothing panics with it")
    }

    fn timed(
        &self,
        region: Region,
        part: fn(&mut Timings) -> &mut Duration,
        job: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let start = Instant::now();
        job()?;
        *part(&mut self.timings.lock().expect("nothing panics with it")) += start.elapsed();
        self.progress.add_copy(region.shape);
        Ok(())
    }
}

pub(super) fn bound<'a, T>(all: &'a [(&str, T)], name: &str) -> &'a T {
    &all.iter().find(|(own, _)| *own == name).expect("checked before the run").1
}
