//! Puts the NaN check of a solver's state into the kernels that write it.

use crate::graph::{Block, Primitive, Statement, Value};
use crate::plan::{Action, Call, Check, Core, Kernel};

/// Whether a step of the loop's `body` now checks the value. The loop has this `depth`.
pub(super) fn attach(body: &mut Block<Action>, value: Value, depth: usize) -> bool {
    let in_inner_loop = |statement: &mut Statement<Action>| {
        let Statement::Loop(inner) = statement else { return false };
        let carry = inner.carries.iter().find(|carry| carry.last == value);
        let Some((carry, last)) = carry.zip(inner.trips.checked_sub(1)) else { return false };
        // Only what the last trip leaves is state.
        let check = Check { trip: Some([depth + 1, last]), ..Check::default() };
        inner.watch.is_some() || in_writer(&mut inner.body, carry.next, check)
    };
    in_writer(body, value, Check::default()) || body.iter_mut().any(in_inner_loop)
}

fn in_writer(block: &mut Block<Action>, value: Value, check: Check) -> bool {
    let kernels = block.iter_mut().filter_map(|statement| match statement {
        Statement::Step(Action::Launch(kernel)) if is_generated(kernel) => Some(kernel),
        _ => None,
    });
    let mut outputs = kernels.flat_map(|kernel| &mut kernel.outputs);
    outputs.find(|output| output.value == value).map(|output| output.check = Some(check)).is_some()
}

/// Whether the compiler writes the code that stores all of its results.
fn is_generated(kernel: &Kernel) -> bool {
    !matches!(
        kernel.core,
        Core::Dense(_)
            | Core::Assign { .. }
            | Core::Primitive(Call { primitive: Primitive::Custom(_) | Primitive::Host(_), .. })
    )
}
