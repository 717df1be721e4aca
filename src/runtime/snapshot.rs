//! Whole arrays into and out of a plan's memory between steps, wherever and however they lie.

use std::ops::Range;
use std::sync::Arc;

use ndarray::{ArrayView3, ArrayViewMut3, ShapeBuilder};

use super::walk::Walk;
use crate::data::{Region, Shape, Sink, Source, elements};
use crate::disk::{Disk, DiskArray};
use crate::error::Result;
use crate::graph::Value;
use crate::memory;
use crate::plan::{Address, Plan, Space};
use crate::ranks::Topic;

/// The regions of the whole that each lie in one run of an array's memory, with that run.
fn slabs(plan: &Plan, value: Value) -> impl Iterator<Item = (Region, Range<usize>)> {
    let (layout, (_, part)) = (plan.layout(value), plan.part(value));
    let (axis, count) = (layout.order.axes()[0], layout.extents()[0]);
    let stride = layout.span() / count;
    Region::slabs([count, 1, stride], plan.spare_slab()).map(move |slab| {
        let first = part.origin[axis] + slab.origin[0];
        let region = part.with_range(axis, first..first + slab.shape[0]);
        (region, slab.range(0).start * stride..slab.range(0).end * stride)
    })
}

/// Where a run of an array's floats lies: each address with its part of the run.
fn places(
    plan: &Plan,
    value: Value,
    run: Range<usize>,
) -> impl Iterator<Item = (Address, Range<usize>)> {
    let mut reached = 0;
    plan.buffer(value).chunks.iter().filter_map(move |chunk| {
        let first = reached;
        reached += chunk.bytes as usize / 4;
        let (start, end) = (first.max(run.start), reached.min(run.end));
        (start < end).then(|| {
            (chunk.at.plus(4 * (start - first) as u64), start - run.start..end - run.start)
        })
    })
}

impl Walk<'_, '_> {
    /// Copies of some arrays from their parts: in memory if the host's budget has room, and else in
    /// the scratch folder.
    pub(super) fn snapshot(
        &mut self,
        arrays: &[Vec<Value>],
    ) -> Result<Vec<Arc<dyn Source + Send>>> {
        let total =
            arrays.iter().map(|parts| 4 * elements(self.plan.part(parts[0]).0) as u64).sum();
        let fits = total + 4 * self.plan.spare_slab() as u64 <= self.plan.spare_host_bytes();
        let disk = (!fits).then(|| Disk::scratch(self.folder, total)).transpose()?;
        let (mut copies, mut offset) = (Vec::<Arc<dyn Source + Send>>::new(), 0);
        for (index, parts) in arrays.iter().enumerate() {
            let (shape, _) = self.plan.part(parts[0]);
            copies.push(match disk.clone() {
                Some(disk) => {
                    let array = DiskArray { disk, offset, shape };
                    self.collect(index, parts, |region, from| array.write(region, from))?;
                    Arc::new(array)
                }
                None => {
                    let mut array = memory::zeros(shape)?;
                    self.collect(index, parts, |region, from| array.write(region, from))?;
                    Arc::new(array)
                }
            });
            offset += 4 * elements(shape) as u64;
        }
        Ok(copies)
    }

    fn collect(
        &mut self,
        index: usize,
        parts: &[Value],
        mut write: impl FnMut(Region, ArrayView3<'_, f32>) -> Result<()>,
    ) -> Result<()> {
        // What every device has whole is taken from the first.
        let (shape, first) = self.plan.part(parts[0]);
        if first.shape == shape {
            return self.take_out(parts[0], write);
        }
        parts.iter().try_for_each(|&part| self.take_out(part, &mut write))?;
        // One rank at a time, so that no more arrives than is written.
        self.ranks.others().try_for_each(|rank| {
            self.ranks.tell([rank], Topic::Job, &Some(index))?;
            let mut written = Ok(());
            for (origin, shape) in self.ranks.hear::<Vec<([usize; 3], Shape)>>(rank, Topic::Job)? {
                // Even after a failure, since the run may go on.
                let words = self.ranks.receive(rank, Topic::Job)?;
                let numbers = ArrayView3::from_shape(shape, bytemuck::cast_slice(&words));
                written = written.and_then(|()| {
                    write(Region::new(origin, shape), numbers.expect("sized by its sender"))
                });
            }
            written
        })
    }

    /// On the other ranks: sends the first their parts of the arrays that it asks for.
    pub(super) fn serve_snapshot(&mut self, arrays: &[Vec<Value>]) -> Result<()> {
        let ranks = self.ranks;
        while let Some(index) = ranks.hear::<Option<usize>>(0, Topic::Job)? {
            let regions =
                slabs(self.plan, arrays[index][0]).map(|(own, _)| (own.origin, own.shape));
            ranks.tell([0], Topic::Job, &Vec::from_iter(regions))?;
            self.take_out(arrays[index][0], |_, numbers| {
                ranks.send(
                    0,
                    Topic::Job,
                    numbers.iter().map(|number| number.to_bits()).collect(),
                )?;
                ranks.flush()
            })?;
        }
        Ok(())
    }

    /// Lets them go on.
    pub(super) fn end_snapshot(&self) -> Result<()> {
        self.ranks.tell(self.ranks.others(), Topic::Job, &None::<usize>)
    }

    pub(super) fn take_out(
        &mut self,
        value: Value,
        mut write: impl FnMut(Region, ArrayView3<'_, f32>) -> Result<()>,
    ) -> Result<()> {
        let layout = self.plan.layout(value);
        for (region, run) in slabs(self.plan, value) {
            let mut floats = vec![0.0; run.len()];
            self.read_run(value, run.start, &mut floats)?;
            let stored = ArrayView3::from_shape(region.shape.strides(layout.strides()), &floats);
            write(region, stored.expect("a layout fits its span"))?;
        }
        Ok(())
    }

    pub(super) fn put_in(&mut self, value: Value, source: &dyn Source) -> Result<()> {
        let layout = self.plan.layout(value);
        for (region, run) in slabs(self.plan, value) {
            let mut floats = vec![0.0; run.len()];
            let stored =
                ArrayViewMut3::from_shape(region.shape.strides(layout.strides()), &mut floats);
            source.read(region, stored.expect("a layout fits its span"))?;
            self.write_run(value, run.start, &floats)?;
        }
        Ok(())
    }

    /// Copies from an array's memory, from the float with this number on.
    pub(super) fn read_run(
        &mut self,
        value: Value,
        first: usize,
        floats: &mut [f32],
    ) -> Result<()> {
        places(self.plan, value, first..first + floats.len()).try_for_each(|(at, part)| match self
            .disk_of(at)
        {
            Some(disk) => disk.read(at.offset, &mut floats[part]),
            None => self.backend.read(at, &mut floats[part]),
        })
    }

    pub(super) fn write_run(&mut self, value: Value, first: usize, floats: &[f32]) -> Result<()> {
        places(self.plan, value, first..first + floats.len()).try_for_each(|(at, part)| match self
            .disk_of(at)
        {
            Some(disk) => disk.write(at.offset, &floats[part]),
            None => self.backend.write(at, &floats[part]),
        })
    }

    fn disk_of(&self, at: Address) -> Option<Arc<Disk>> {
        self.io.scratch.clone().filter(|_| at.space == Space::Scratch)
    }
}
