//! Copies between host and device through a small ring of pinned buffers, so that the bus moves
//! one slab while the host fills or drains another. Pinning an array that is copied once would take
//! longer than the copy.

use std::collections::VecDeque;
use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaStream};
use ndarray::{ArrayView3, ArrayViewMut3};

use super::arena::Arena;
use super::clock::Clock;
use super::handles::Pinned;
use crate::data::{Region, SLAB, elements};
use crate::error::Result;
use crate::plan::{Plan, RING, Step};
use crate::runtime::{Read, Rows, Write};

pub(super) struct Staging {
    ring: Vec<Pinned>,
}

/// One step's copy: where it goes, and what times it.
pub(super) struct Route<'a> {
    pub step: &'a Step,
    pub stream: &'a Arc<CudaStream>,
    pub arena: &'a Arena,
    pub rows: Rows,
    pub clock: &'a mut Clock,
}

/// `Pinned::send` or `Pinned::receive`.
type Transfer = fn(&mut Pinned, &CudaStream, usize, &Arena, &[u64]) -> Result<()>;

impl Route<'_> {
    fn queue(&mut self, transfer: Transfer, buffer: &mut Pinned, slab: Region) -> Result<()> {
        let start = self.rows.0 + 4 * (slab.origin[0] * slab.shape[1] * slab.shape[2]) as u64;
        self.clock.start(self.step, self.step.stream, self.stream, true, false)?;
        transfer(buffer, self.stream, elements(slab.shape), self.arena, &[start])?;
        self.clock.stop(self.step.stream)
    }
}

impl Staging {
    pub fn new(context: &Arc<CudaContext>, plan: &Plan) -> Result<Self> {
        let length = plan.slab_length();
        Ok(Self { ring: (0..RING).map(|_| Pinned::new(context, length)).collect::<Result<_>>()? })
    }

    pub fn upload(&mut self, mut route: Route<'_>, read: &mut Read<'_>) -> Result<()> {
        for slab in Region::slabs(route.rows.1, SLAB) {
            self.ring.rotate_left(1);
            let (buffer, length) = (&mut self.ring[0], elements(slab.shape));
            read(
                slab,
                ArrayViewMut3::from_shape(slab.shape, buffer.floats(length)?)
                    .expect("sized for the slab"),
            )?;
            route.queue(Pinned::send, buffer, slab)?;
        }
        Ok(())
    }

    pub fn download(&mut self, mut route: Route<'_>, write: &mut Write<'_>) -> Result<()> {
        let mut slabs = Region::slabs(route.rows.1, SLAB).zip((0..RING).cycle());
        let mut in_flight = VecDeque::new();
        loop {
            for (slab, buffer) in slabs.by_ref().take(RING - in_flight.len()) {
                route.queue(Pinned::receive, &mut self.ring[buffer], slab)?;
                in_flight.push_back((slab, buffer));
            }
            let Some((slab, buffer)) = in_flight.pop_front() else { return Ok(()) };
            let floats = self.ring[buffer].floats(elements(slab.shape))?;
            write(slab, ArrayView3::from_shape(slab.shape, floats).expect("sized for the slab"))?;
        }
    }
}
