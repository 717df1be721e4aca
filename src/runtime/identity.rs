//! Tells whether a saved state belongs to a loop.

use std::collections::BTreeSet;

use crc32fast::Hasher;

use super::Bindings;
use crate::data::{Source, for_each_slab};
use crate::error::{Error, Result};
use crate::geometry::{Beam, System};
use crate::graph::{Loop, Watch};
use crate::plan::{Plan, Step};
use crate::state::{Identity, State};

/// It reads the inputs that the loop depends on.
pub(super) fn identify(plan: &Plan, watch: &Watch, bindings: &Bindings<'_>) -> Result<Identity> {
    let geometries: BTreeSet<u32> =
        watch.systems.iter().map(|system| of_geometry(system)).collect();
    let input =
        |name: &String| Ok((name.clone(), of_source(bindings.source(name), plan.spare_slab())?));
    Ok(Identity {
        solver: watch.name.clone(),
        number: watch.number,
        geometries: geometries.into_iter().collect(),
        inputs: watch.inputs.iter().map(input).collect::<Result<_>>()?,
    })
}

/// Refuses a state that the loop, whose identity is `own`, did not make.
pub(super) fn check(state: &State, own: &Identity, inner: &Loop<Step>, plan: &Plan) -> Result<()> {
    let saved = &state.identity;
    let mut names = saved.inputs.keys().chain(own.inputs.keys());
    let count = inner.watch.as_ref().map_or(0, |watch| watch.state);
    let shapes = inner.carries[..count].iter().map(|carry| plan.layout(carry.current).shape);
    Err(Error::Resume(if saved.solver != own.solver {
        format!("it is from the solver {:?}, not {:?}", saved.solver, own.solver)
    } else if saved.geometries != own.geometries {
        "it is from another scan, or another grid of voxels".into()
    } else if let Some(name) = names.find(|&name| saved.inputs.get(name) != own.inputs.get(name)) {
        format!("it is from a run with other data in {name:?}")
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

/// Lengths are rounded to `f32`, so that the last bit of another machine's sine does not count.
fn of_geometry(System { scan, grid, .. }: &System) -> u32 {
    let counts = [usize::from(scan.beam() == Beam::Cone)]
        .into_iter()
        .chain(scan.shape())
        .chain(grid.shape());
    let lengths =
        scan.vectors().iter().flatten().copied().chain(grid.voxel_mm()).chain(grid.center_mm());
    let mut hasher = Hasher::new();
    for number in counts.map(|count| count as f64).chain(lengths) {
        hasher.update(&(number as f32 + 0.0).to_le_bytes());
    }
    hasher.finalize()
}

fn of_source(source: &dyn Source, slab: usize) -> Result<u32> {
    let mut hasher = Hasher::new();
    for_each_slab(source, slab, |numbers| {
        hasher.update(bytemuck::cast_slice(numbers));
        Ok(())
    })?;
    Ok(hasher.finalize())
}
