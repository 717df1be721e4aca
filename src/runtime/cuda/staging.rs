//! Copies between host and device through a small ring of pinned buffers, so that the bus moves
//! one slab while the host fills or drains another. Pinning whole arrays would take longer than
//! copying them.

use std::collections::VecDeque;
use std::sync::Arc;

use cudarc::driver::CudaStream;
use ndarray::{ArrayView3, ArrayViewMut3};

use super::handles::{Arena, Pinned};
use crate::data::{Region, Shape, elements};
use crate::error::Result;
use crate::plan::Plan;
use crate::runtime::{Read, SLAB, Write};

const BUFFERS: usize = 3;

pub(super) struct Staging {
    ring: Vec<Pinned>,
}

impl Staging {
    pub fn new(stream: &Arc<CudaStream>, plan: &Plan) -> Result<Self> {
        let slabs = plan.copied_shapes().flat_map(|shape| Region::slabs(shape, SLAB).next());
        let length = slabs.map(|slab| elements(slab.shape)).max().unwrap_or(1);
        Ok(Self { ring: (0..BUFFERS).map(|_| Pinned::new(stream, length)).collect::<Result<_>>()? })
    }

    pub fn upload(
        &mut self,
        arena: &Arena,
        offset: u64,
        shape: Shape,
        read: &mut Read<'_>,
    ) -> Result<()> {
        for slab in Region::slabs(shape, SLAB) {
            self.ring.rotate_left(1);
            let (buffer, length) = (&mut self.ring[0], elements(slab.shape));
            read(
                slab,
                ArrayViewMut3::from_shape(slab.shape, buffer.floats(length)?)
                    .expect("sized for the slab"),
            )?;
            buffer.send(length, arena, start(offset, slab))?;
        }
        Ok(())
    }

    pub fn download(
        &mut self,
        arena: &Arena,
        offset: u64,
        shape: Shape,
        write: &mut Write<'_>,
    ) -> Result<()> {
        let mut slabs = Region::slabs(shape, SLAB).zip((0..BUFFERS).cycle());
        let mut in_flight = VecDeque::new();
        loop {
            for (slab, buffer) in slabs.by_ref().take(BUFFERS - in_flight.len()) {
                self.ring[buffer].receive(elements(slab.shape), arena, start(offset, slab))?;
                in_flight.push_back((slab, buffer));
            }
            let Some((slab, buffer)) = in_flight.pop_front() else { return Ok(()) };
            let floats = self.ring[buffer].floats(elements(slab.shape))?;
            write(slab, ArrayView3::from_shape(slab.shape, floats).expect("sized for the slab"))?;
        }
    }
}

/// Where a slab of whole planes starts, in an array at `offset`.
fn start(offset: u64, slab: Region) -> u64 {
    offset + 4 * (slab.origin[0] * slab.shape[1] * slab.shape[2]) as u64
}
