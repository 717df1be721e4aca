//! The host's memory: how much is free, and arrays that are refused if they would not fit.

use ndarray::Array3;
use sysinfo::{MemoryRefreshKind, Pid, ProcessRefreshKind, ProcessesToUpdate, RefreshKind, System};

use crate::data::{Shape, elements};
use crate::error::{Error, Result};

/// Asking the system takes longer than making an array this small, in bytes.
const SMALL: u64 = 64 << 20;

/// The available and the total memory, in bytes.
pub(crate) fn host() -> (u64, u64) {
    let system = System::new_with_specifics(
        RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()),
    );
    let limit = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory);
    (system.available_memory().min(limit), system.total_memory().min(limit))
}

/// What this process holds now, in bytes.
pub(crate) fn resident() -> u64 {
    let (mut system, own) = (System::new(), Pid::from_u32(std::process::id()));
    let memory = ProcessRefreshKind::nothing().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, memory);
    system.process(own).map_or(0, |process| process.memory())
}

/// Refuses arrays of `f32` that together pass the free memory. The system would grant many of
/// those, and kill the program when it fills them.
pub(crate) fn check_room(shapes: impl IntoIterator<Item = Shape>) -> Result<()> {
    let needed = shapes.into_iter().map(|shape| 4 * elements(shape) as u64).sum();
    if needed > SMALL && needed > host().0 { Err(refusal(needed)) } else { Ok(()) }
}

/// An array of zeros, or an error where `Array3::zeros` would abort the program.
pub(crate) fn zeros(shape: Shape) -> Result<Array3<f32>> {
    check_room([shape])?;
    let numbers = bytemuck::try_zeroed_vec(elements(shape))
        .map_err(|()| refusal(4 * elements(shape) as u64))?;
    Ok(Array3::from_shape_vec(shape, numbers).expect("sized for the shape"))
}

fn refusal(needed: u64) -> Error {
    Error::Memory { needed, available: host().0, host: true }
}
