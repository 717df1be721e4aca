//! Lets kernels work on a tile where it lies, if that is on their own device and in one piece.
//!
//! A tile that they only read can be a view of what it is fetched from. One that they write can be
//! a view of where it is stored. The copy then has nothing to do.

use std::collections::BTreeMap;

use crate::graph::{Block, Statement, steps};
use crate::plan::{Action, Plan, Step, Transfer};

pub(super) fn run(plan: &mut Plan) {
    let mut views = Vec::new();
    find(plan, &plan.body, &mut views);
    for (buffer, offsets) in views {
        if offsets.iter().any(Option::is_some) {
            plan.buffers[buffer].views = offsets;
        }
    }
}

fn find(plan: &Plan, block: &Block<Step>, views: &mut Vec<(usize, Vec<Option<u64>>)>) {
    for statement in block {
        match statement {
            Statement::Loop(nest) if nest.tiles.is_some() => {
                let mut devices: BTreeMap<usize, Vec<&Step>> = BTreeMap::new();
                steps(&nest.body)
                    .into_iter()
                    .for_each(|step| devices.entry(step.device).or_default().push(step));
                // NVIDIA's libraries want their own alignment, and a slab's loops fixed addresses.
                devices.retain(|_, own| {
                    plan.slabs.is_none() && own.iter().all(|step| step.action.dense().is_none())
                });
                for own in devices.values() {
                    views.extend(own.iter().filter_map(|step| view(plan, step, own)));
                }
            }
            Statement::Loop(inner) => find(plan, &inner.body, views),
            Statement::Step(_) => {}
        }
    }
}

/// If this one of a device's steps in a nest decides where its tile lies: the tile's buffer, and
/// for each trip the offset of its view, if it has one.
fn view(plan: &Plan, step: &Step, nest: &[&Step]) -> Option<(usize, Vec<Option<u64>>)> {
    let transfer = step.action.transfer()?;
    let buffer = |value| plan.arrays[value].buffer;
    let (tile, whole) = (buffer(transfer.tile), buffer(transfer.array()?));
    let copies = |is_fetch: bool| {
        let own =
            nest.iter().filter(move |step| matches!(step.action, Action::Fetch(_)) == is_fetch);
        own.filter_map(|step| step.action.transfer())
    };
    let is_of_tile = |other: &&Transfer| buffer(other.tile) == tile;
    let is_of_whole = |other: &&Transfer| other.array().map(buffer) == Some(whole);
    let mut results =
        nest.iter().filter_map(|step| step.action.kernel()).flat_map(|kernel| kernel.results());
    let (is_written, stores) =
        (results.any(|value| buffer(value) == tile), copies(false).filter(is_of_tile).count());
    let [first, last] = plan.buffers[tile].life;
    let is_safe = match step.action {
        // A dense step uses its tiles outside their nests.
        _ if first < nest[0].id || last > nest[nest.len() - 1].id => false,
        // No store may change the array while a kernel still reads it.
        Action::Fetch(_) => {
            let is_serial = stores == 0 && nest.iter().all(|step| step.stream == 0);
            !is_written && (is_serial || copies(false).all(|store| !is_of_whole(&store)))
        }
        // The kernels overwrite the array's old values, so no other tile may need those.
        _ => {
            is_written
                && stores == 1
                && copies(true).filter(is_of_whole).all(|fetch| is_of_tile(&fetch))
        }
    };
    let offsets = (0..step.tile_count()).map(|index| transfer.in_place(plan, step.device, index));
    is_safe.then(|| (tile, offsets.collect()))
}
