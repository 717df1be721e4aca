//! Turns the graph into kernels: elementwise chains and stencils, alone or feeding a reduction or
//! a filter or finishing a projector. `groups` decides what goes together, `emit` writes the
//! kernels, and `checks` has them look for NaN in a solver's state.

mod checks;
mod emit;
mod groups;

use slotmap::SlotMap;

use super::Draft;
use crate::graph::{Program, Value};
use crate::plan::{DeviceKind, Layout};

/// With `merge` off, each operation gets a kernel of its own. Workspaces are for one `kind` of
/// device. The draft's arrays are added to the `layouts` of any earlier drafts of the same plan.
pub(super) fn run(
    program: &Program,
    merge: bool,
    kind: DeviceKind,
    layouts: SlotMap<Value, Layout>,
) -> Draft {
    let draft = Draft { layouts, ..Draft::default() };
    emit::emit(program, &groups::Groups::new(program, merge), kind, draft)
}
