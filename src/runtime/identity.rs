//! Tells whether a saved state belongs to a loop.

use std::collections::BTreeSet;

use crc32fast::Hasher;

use super::Bindings;
use crate::data::{Source, for_each_slab};
use crate::error::{Error, Result};
use crate::graph::{Loop, Watch};
use crate::plan::{Plan, Step};
use crate::state::{Identity, State};

/// It reads the inputs that the loop depends on.
pub(super) fn identify(plan: &Plan, watch: &Watch, bindings: &Bindings<'_>) -> Result<Identity> {
    let geometries: BTreeSet<u32> = watch.systems.iter().map(|system| system.checksum()).collect();
    let input =
        |name: &String| Ok((name.clone(), of_source(bindings.source(name), plan.spare_slab())?));
    Ok(Identity {
        solver: watch.name.clone(),
        number: watch.number,
        geometries: geometries.into_iter().collect(),
        inputs: watch.inputs.iter().map(input).collect::<Result<_>>()?,
        graph: Some(watch.fingerprint),
    })
}

/// Refuses a state that the loop, whose identity is `own`, did not make.
pub(super) fn check(state: &State, own: &Identity, inner: &Loop<Step>, plan: &Plan) -> Result<()> {
    let saved = &state.identity;
    let mut names = saved.inputs.keys().chain(own.inputs.keys());
    let count = inner.watch.as_ref().map_or(0, |watch| watch.state);
    let shapes = inner.carries[..count].iter().map(|carry| plan.part(carry.current).0);
    Err(Error::Resume(if saved.solver != own.solver {
        format!("it is from the solver {:?}, not {:?}", saved.solver, own.solver)
    } else if saved.geometries != own.geometries {
        "it is from another scan, another grid of voxels, or another projector".into()
    } else if let Some(name) = names.find(|&name| saved.inputs.get(name) != own.inputs.get(name)) {
        format!("it is from a run with other data in {name:?}")
    } else if saved.graph.is_some_and(|graph| Some(graph) != own.graph) {
        "it is from a run with other operations or constants, such as other cleaning".into()
    } else if !shapes.eq(state.arrays.iter().map(|array| array.shape())) {
        "its arrays have other shapes than this solver's".into()
    } else if state.iteration > inner.trips {
        format!(
            "it has {} iterations behind it, and this run has only {}",
            state.iteration, inner.trips
        )
    } else {
        return Ok(());
    }))
}

fn of_source(source: &dyn Source, slab: usize) -> Result<u32> {
    let mut hasher = Hasher::new();
    for_each_slab(source, slab, |numbers| {
        hasher.update(bytemuck::cast_slice(numbers));
        Ok(())
    })?;
    Ok(hasher.finalize())
}
