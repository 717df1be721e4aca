//! Says what the arrays are that the compiler has added, such as tables and partial sums. Each gets
//! the line of the step that it serves.

use crate::graph::{Origin, Value, steps};
use crate::plan::{Core, Kernel, Plan};

pub(super) fn run(plan: &mut Plan) {
    // From the last step back, so that a table has its reader's line before its maker is reached.
    let mut served = Origin::default();
    for step in steps(&plan.body).into_iter().rev() {
        let whole = step.action.transfer().and_then(|transfer| transfer.array());
        let values = [step.action.writes(), step.action.reads(), Vec::from_iter(whole)].concat();
        let mut known = values.iter().map(|&value| plan.arrays[value].layout.origin);
        served = known.find(|origin| origin.line.is_some()).map_or(served, Origin::unnamed);
        for value in values {
            let origin = &mut plan.arrays[value].layout.origin;
            *origin = origin.or(served);
        }
        for (value, name) in step.action.kernel().into_iter().flat_map(helpers) {
            plan.arrays[value].layout.origin.name = Some(plan.labels.number(name));
        }
    }
}

fn helpers(kernel: &Kernel) -> Vec<(Value, &'static str)> {
    match &kernel.core {
        Core::Map => Vec::new(),
        Core::Reduce { partials, .. } => Vec::from_iter(partials.map(|own| (own, "partials"))),
        Core::Assign { subset, .. } => vec![(subset.table, "subsets")],
        Core::Project(project) => {
            let subsets = project.subset.as_ref().map(|subset| (subset.table, "subsets"));
            [(project.views, "views")].into_iter().chain(subsets).collect()
        }
        Core::Primitive(call) => Vec::from_iter(call.table.map(|own| (own, "table"))),
        Core::Dense(dense) => dense.workspaces.iter().map(|&own| (own, "workspace")).collect(),
    }
}
