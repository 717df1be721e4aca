//! The weights of helical FBP, for the kernels that take them.

use crate::codegen::{Instance, kernel_file};
use crate::geometry::{SHORTEST_RAMP, System, TAPER};

/// The file that defines `Weights`.
pub(super) fn weights(system: &System) -> &'static str {
    system.handover.map_or(kernel_file!("no_handover.cuh"), |_| kernel_file!("handover.cuh"))
}

/// Adds that file's constants.
pub(super) fn describe(instance: Instance, system: &System) -> Instance {
    let Some(own) = system.handover else { return instance };
    let pairs = [
        (["SCALE_X", "SCALE_Y"], own.scale),
        (["OFFSET_X", "OFFSET_Y"], own.offset),
        (["FIRST_ANGLE", "LAST_ANGLE"], own.ends),
        (["LOWEST_ROW", "HIGHEST_ROW"], own.rows),
        (["SHORTEST_RAMP", "WIDEST_RAMP"], [SHORTEST_RAMP, own.widest]),
        (["RISE", "TAPER"], [own.rise, TAPER]),
    ];
    let constants = pairs.into_iter().flat_map(|(names, values)| names.into_iter().zip(values));
    constants.fold(instance, |instance, (name, value)| instance.float(name, value))
}
