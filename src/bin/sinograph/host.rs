//! The host budget is for the whole process, and a plan gets what the program leaves of it.

use indicatif::BinaryBytes;
use sinograph::io::Images;
use sinograph::{DeviceKind, Error, Shape, Source};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::console::Failure;

const MIB: u64 = 1 << 20;

/// What a run's files take of the host's memory, in bytes.
#[derive(Clone, Copy, Default)]
pub struct Files {
    largest_plane: u64,
    decoding: u64,
}

impl Files {
    pub fn reading(self, images: &Images) -> Self {
        Self { decoding: self.decoding.max(images.buffer_bytes()), ..self.writing(images.shape()) }
    }

    pub fn writing(self, [_, rows, columns]: Shape) -> Self {
        Self { largest_plane: self.largest_plane.max(4 * (rows * columns) as u64), ..self }
    }
}

#[derive(Clone, Copy)]
pub struct HostBudget {
    total: u64,
    /// The program's share.
    own: u64,
}

impl HostBudget {
    pub fn new(total: u64, kind: DeviceKind, files: Files) -> Self {
        // Each thread works on a few rows, and the preview keeps three slices.
        let buffers =
            files.decoding + rayon::current_num_threads() as u64 * MIB + 8 * files.largest_plane;
        // Compiling kernels takes far more than loading them from the cache.
        let code = if kind == DeviceKind::Cuda { 256 * MIB } else { 6 * MIB };
        Self { total, own: resident_bytes() + buffers + code }
    }

    pub fn for_plan(self) -> u64 {
        self.total.saturating_sub(self.own)
    }

    /// Puts a refusal in terms of the whole budget.
    pub fn explain(self, error: Error) -> Failure {
        let Error::Budget { step, needed, host: true, .. } = error else { return error.into() };
        // The program's share varies a little from run to run.
        let (total, own, least) =
            (BinaryBytes(self.total), BinaryBytes(self.own), (needed + self.own).div_ceil(MIB) + 2);
        Failure::Failed(format!(
            "no plan fits in {total} of host memory: the program takes {own} and {step} needs {}; \
             raise --host-budget to {least}MiB",
            BinaryBytes(needed)
        ))
    }
}

fn resident_bytes() -> u64 {
    let (mut system, own) = (System::new(), sysinfo::Pid::from_u32(std::process::id()));
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[own]),
        false,
        ProcessRefreshKind::nothing().with_memory(),
    );
    system.process(own).map_or(0, |process| process.memory())
}
