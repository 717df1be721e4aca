//! Rotates a loop over subsets, so that one kernel updates the volume and projects the next subset.
//!
//! A trip that projects its volume and then updates it by a backprojection passes over the volume
//! three times. But the next trip projects just what this one has written. So the projection moves
//! to the end of the trip before, into the backprojection's kernel, and the loop carries it. That
//! leaves two passes. The first trip's projection is made before the loop.
//!
//! It pays where the passes set the time, which is for a large volume and one view in a subset.

use std::sync::Arc;

use super::Draft;
use crate::data::elements;
use crate::geometry::{SubsetOrder, Subsets};
use crate::graph::{Block, Carry, Direction, Loop, Shared, Statement};
use crate::plan::{Action, Bricks, Core, Expr, Kernel, Layout, Project, Site, Subset};

/// What the pass needs of the options and the target.
#[derive(Clone, Copy)]
pub(super) struct Rotation {
    pub least_voxels: usize,
    pub shared_bytes: usize,
}

pub(super) fn run(mut draft: Draft) -> Draft {
    let body = std::mem::take(&mut draft.body);
    Draft { body: block(body, 0, &mut draft), ..draft }
}

fn block(body: Block<Action>, depth: usize, draft: &mut Draft) -> Block<Action> {
    let mut rotated = Vec::new();
    for statement in body {
        let Statement::Loop(inner) = statement else {
            rotated.push(statement);
            continue;
        };
        let mut inner = inner.map_body(|body| block(body, depth + 1, draft));
        // A segment does not start with the first subset.
        let carries = if inner.segments.is_none() { inner.carries.clone() } else { Vec::new() };
        for carry in carries {
            let first = rotate(&mut inner, carry, depth, draft);
            rotated.extend(first.map(|kernel| Statement::Step(Action::Launch(kernel))));
        }
        rotated.push(Statement::Loop(inner));
    }
    rotated
}

/// If the loop projects and updates this volume, returns the first trip's projection.
fn rotate(
    inner: &mut Loop<Action>,
    volume: Carry,
    depth: usize,
    draft: &mut Draft,
) -> Option<Kernel> {
    let mut kernels =
        Vec::from_iter(inner.body.iter_mut().filter_map(|statement| match statement {
            Statement::Step(Action::Launch(kernel)) => Some(kernel),
            _ => None,
        }));
    let find = |wanted: &dyn Fn(&Kernel, &Project) -> bool| {
        kernels.iter().position(|kernel| kernel.projector().is_some_and(|own| wanted(kernel, own)))
    };
    let writer = find(&|kernel, own| {
        kernel.outputs[0].value == volume.next
            && own.projection.direction == Direction::Back
            && own.subset.as_ref().is_some_and(|subset| subset.depth == depth)
    })?;
    let back = kernels[writer].projector()?.clone();
    let reader = find(&|_, own| {
        (own.source, own.projection.direction) == (volume.current, Direction::Forward)
            && (&own.projection.system, &own.subset) == (&back.projection.system, &back.subset)
    })?;
    let rotation =
        draft.rotation.filter(|own| elements(kernels[writer].domain) >= own.least_voxels)?;
    let bricks = Bricks::of(&back.projection, rotation.shared_bytes)?;

    let forward = kernels[reader].projector()?.clone();
    let layout = Layout::row_major(forward.projection.range()).holding(forward.origin);
    let [initial, current, next, last] = [(); 4].map(|()| draft.layouts.insert(layout));
    let workspace = Some(draft.layouts.insert(Layout::row_major(bricks.workspace())));
    kernels[writer].core =
        Core::Project(Project { ahead: Some((next, bricks)), workspace, ..back });
    kernels[reader].core = Core::Map;
    for expr in kernels[reader].exprs.iter_mut().filter(|expr| **expr == Expr::Projected) {
        *expr = Expr::Load(current, Site::new());
    }
    inner.carries.push(Carry { initial, current, next, last });

    // A lone subset reads the first row of its table.
    let subsets = Shared(Arc::new(Subsets::new(1, 1, SubsetOrder::Sequential)));
    let subset = forward.subset.clone().map(|subset| Subset { subsets, ..subset });
    Some(Kernel::projection(Project { source: volume.initial, subset, ..forward }, initial))
}
