//! Times the bus.

use std::time::Instant;

use super::arena::Arena;
use super::{During, Gpu};
use crate::error::Result;
use crate::plan::{Address, Space};
use crate::runtime::Runs;

/// Enough for the bus to reach its speed.
const BYTES: u64 = 16 << 20;

/// For every other run of each length, there and back. It is the best of a few tries.
pub(crate) fn seconds_per_byte(gpu: &Gpu, lengths: [u64; 2]) -> Result<[f64; 2]> {
    let stream = gpu.context.new_stream().during("creating a stream")?;
    let (device, host) = (Arena::new(&stream, BYTES)?, Arena::pinned(&stream, BYTES)?);
    let mut best = [f64::INFINITY; 2];
    for (_, index) in ndarray::indices((4, 2)) {
        let bytes = lengths[index];
        let end = (Address { space: Space::Host, offset: 0 }, 2 * bytes);
        let (runs, start) =
            (Runs { count: BYTES / bytes / 2, bytes, from: end, to: end }, Instant::now());
        host.send(&device, &stream, runs).and(device.send(&host, &stream, runs))?;
        stream.synchronize().during("timing the bus")?;
        best[index] = best[index].min(start.elapsed().as_secs_f64() / BYTES as f64);
    }
    Ok(best)
}
