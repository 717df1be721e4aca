//! Turns the graph into kernels: elementwise chains and stencils, alone or feeding a reduction or
//! a filter or finishing a projector. `groups` decides what goes together, and `emit` writes the
//! kernels.

mod emit;
mod groups;

use super::Draft;
use crate::graph::Program;
use crate::plan::DeviceKind;

/// With `merge` off, each operation gets a kernel of its own. Workspaces are for one `kind` of
/// device.
pub(super) fn run(program: &Program, merge: bool, kind: DeviceKind) -> Draft {
    emit::emit(program, &groups::Groups::new(program, merge), kind)
}
