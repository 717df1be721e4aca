//! The option `host_budget` is for the whole process, and a plan gets what the program leaves of
//! it.

use crate::data::{Bytes, Shape, Source, elements};
use crate::error::Error;
use crate::io::Images;
use crate::{DeviceKind, memory};

const MIB: u64 = 1 << 20;

/// What a job takes of the host's memory beside its plan, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Buffers {
    largest_plane: u64,
    decoding: u64,
    /// The arrays that it returns.
    pub results: u64,
}

impl Buffers {
    pub fn reading(self, images: &Images) -> Self {
        Self { decoding: self.decoding.max(images.buffer_bytes()), ..self.writing(images.shape()) }
    }

    pub fn writing(self, [_, rows, columns]: Shape) -> Self {
        Self { largest_plane: self.largest_plane.max(4 * (rows * columns) as u64), ..self }
    }

    pub fn holding(self, arrays: usize, shape: Shape) -> Self {
        Self { results: 4 * (arrays * elements(shape)) as u64, ..self }
    }
}

#[derive(Clone, Copy)]
pub(super) struct HostBudget {
    total: u64,
    /// The program's share.
    own: u64,
}

impl HostBudget {
    pub fn new(total: u64, kind: DeviceKind, buffers: Buffers) -> Self {
        // Each thread works on a few rows and writes part of a plane, and the preview keeps a few
        // planes.
        let each_thread = MIB + buffers.largest_plane.min(2 * MIB) * 2;
        let working = buffers.decoding
            + rayon::current_num_threads() as u64 * each_thread
            + 4 * buffers.largest_plane;
        // Compiling kernels takes far more than loading them from the cache.
        let code = if kind == DeviceKind::Cuda { 256 * MIB } else { 6 * MIB };
        Self { total, own: memory::resident() + working + buffers.results + code }
    }

    pub fn for_plan(self) -> u64 {
        self.total.saturating_sub(self.own)
    }

    /// Puts a refusal in terms of the whole budget.
    pub fn explain(self, error: Error) -> Error {
        let Error::Budget { ref step, needed, host: true, .. } = error else { return error };
        // The program's share varies a little from run to run.
        let least = (needed + self.own).div_ceil(MIB) + 2;
        let message = format!(
            "no plan fits in {} of host memory: the program takes {} and {step} needs {}; raise the option \
             `host_budget` to {least}MiB",
            Bytes(self.total),
            Bytes(self.own),
            Bytes(needed)
        );
        error.explained(message)
    }
}
