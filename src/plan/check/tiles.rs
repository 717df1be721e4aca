//! Checks a nest of loops over tiles.
//!
//! Its steps are checked like any others, on every trip. Besides, each tile remembers which part of
//! its array it holds: a kernel's operands must agree on that, a stencil must find its halo, and a
//! store must put the tile where it belongs. The stores must cover their array exactly once.
//!
//! It takes on trust which rows and slices a projector needs, as it does the projector itself, and
//! which device holds which columns of a matrix.

use std::collections::{BTreeSet, HashMap};

use super::{Checker, Verdict, overlap};
use crate::graph::{Access, Boundary, Loop, Shift, Statement, Value, steps};
use crate::plan::{Action, Core, Expr, Kernel, Plan, Step, TileRegion, Transfer, Whole, unroll};

/// A tile's first plane and row in its array. None is on an axis that is broadcast or unknown.
type Origin = [Option<usize>; 2];

impl Checker<'_> {
    pub(super) fn nest(&mut self, nest: &Loop<Step>, depth: usize) -> Verdict {
        let all = steps(&nest.body);
        let fetches = all.iter().filter(|step| matches!(step.action, Action::Fetch(_)));
        let fetches: Vec<&Transfer> = fetches.filter_map(|step| step.action.transfer()).collect();
        let stores = all.iter().filter(|step| matches!(step.action, Action::Store(_)));
        let stores: Vec<&Transfer> = stores.filter_map(|step| step.action.transfer()).collect();

        all.iter().try_for_each(|step| check_views(self.plan, step, &all))?;
        self.hand_over(Vec::new())?;
        // The tiles' origins are the same each time that the nest runs.
        let is_first_run = !self.visited.contains(&std::ptr::from_ref(all[0]));
        let (plan, trips, mut followed) = (self.plan, unroll(nest), Ok(()));
        rayon::in_place_scope(|scope| {
            scope.spawn(|_| {
                let mut origins = HashMap::new();
                followed =
                    trips.iter().take_while(|_| is_first_run).try_for_each(|&(statement, tile)| {
                        follow_all(plan, statement, tile, &mut origins)
                    });
            });
            trips.iter().try_for_each(|&(statement, tile)| match statement {
                Statement::Loop(inner) => self.repeat(inner, depth),
                Statement::Step(step) => self
                    .check_ring(step, tile)
                    .and_then(|()| self.step(step, depth, all[0].id..all[0].id + all.len()))
                    .map_err(|fault| format!("step {} {fault} in tile {tile}", step.id)),
            })
        })?;
        followed?;
        self.hand_over(Vec::new())?;

        // A tile that was a view has left nothing in its own buffer.
        for tile in fetches
            .iter()
            .map(|fetch| fetch.tile)
            .filter(|&tile| !self.plan.buffer(tile).views.is_empty())
        {
            for cell in self.cells_of(tile) {
                self.cells[cell].holds.retain(|&held| held != tile);
            }
        }

        let name = |value: Value| format!("b{}", self.plan.arrays[value].buffer);
        // Checking after the nest also finds an array that a tile has overwritten.
        if let Some(lost) =
            fetches.iter().filter_map(|fetch| fetch.array()).find(|&array| !self.holds(array))
        {
            return Err(format!("step {} does not find its operand in {}", all[0].id, name(lost)));
        }
        for store in &stores {
            check_cover(store, &stores)
                .map_err(|fault| format!("the nest at step {} {fault}", all[0].id))?;
        }
        let arrays = |copies: &[&Transfer]| {
            BTreeSet::from_iter(copies.iter().filter_map(|copy| copy.array()))
        };
        let tiles = all
            .iter()
            .flat_map(|step| step.action.writes().into_iter().chain(step.action.copied()));
        let (tiles, read) = (BTreeSet::from_iter(tiles), arrays(&fetches));
        for array in arrays(&stores) {
            let spoils_tile = tiles.iter().any(|&tile| overlap(self.plan, tile, array));
            let spoils = |&old: &Value| {
                let mut own = fetches.iter().filter(|fetch| fetch.array() == Some(old));
                overlap(self.plan, old, array)
                    && !(self.is_same_place(old, array)
                        && own.all(|fetch| self.is_update(fetch, &stores, array)))
            };
            if spoils_tile || read.iter().any(spoils) {
                return Err(format!(
                    "the nest at step {} writes {} over an array that it still needs",
                    all[0].id,
                    name(array)
                ));
            }
        }
        self.fill(arrays(&stores).iter().copied(), depth)
    }

    /// A ring must still hold the rows of its window that it does not fetch.
    fn check_ring(&self, step: &Step, tile: usize) -> Verdict {
        let Some(fetch) = step.action.transfer().filter(|fetch| fetch.is_ring) else {
            return Ok(());
        };
        let length = self.plan.layout(fetch.tile).shape[1];
        let window =
            |tile: usize| fetch.regions[tile].origin[1]..fetch.regions[tile].origin[1] + length;
        let TileRegion { origin: [_, origin], skip: [_, skip], count: [_, count] } =
            fetch.regions[tile];
        let held = tile.checked_sub(1).filter(|_| self.holds(fetch.tile)).map_or(0..0, window);
        let is_there =
            |row| held.contains(&row) || (origin + skip..origin + skip + count).contains(&row);
        match skip + count <= length && window(tile).all(is_there) {
            true => Ok(()),
            false => Err("has lost rows of its ring".into()),
        }
    }

    /// Whether each tile fetches just what it is going to store.
    fn is_update(&self, fetch: &Transfer, stores: &[&Transfer], array: Value) -> bool {
        let origins = |transfer: &Transfer| {
            Vec::from_iter(transfer.regions.iter().map(|region| region.origin))
        };
        let place = |transfer: &Transfer| {
            (
                self.plan.address(transfer.tile).space,
                self.plan.layout(transfer.tile).shape,
                origins(transfer),
            )
        };
        fetch.selection.is_none()
            && stores
                .iter()
                .any(|store| store.array() == Some(array) && place(store) == place(fetch))
    }
}

/// A view must be the very part that its tile is stored in, or if nothing writes the tile, that it
/// is fetched from. And no other tile may be at work on the same array meanwhile.
fn check_views(plan: &Plan, step: &Step, nest: &[&Step]) -> Verdict {
    let Some(own) = step.action.transfer() else { return Ok(()) };
    let buffer = |value: Value| plan.arrays[value].buffer;
    let (views, is_store) = (&plan.buffer(own.tile).views, matches!(step.action, Action::Store(_)));
    let mut written = nest
        .iter()
        .filter(|other| other.action.kernel().is_some())
        .flat_map(|other| other.action.writes());
    if views.is_empty() || is_store != written.any(|value| buffer(value) == buffer(own.tile)) {
        return Ok(());
    }
    let is_rival = |other: &&Step| {
        other.action.transfer().is_some_and(|copy| {
            let is_after_kernels = !is_store && nest.iter().all(|step| step.stream == 0);
            other.device == step.device
                && matches!(other.action, Action::Store(_)) != is_store
                && copy.array().map(buffer) == own.array().map(buffer)
                && buffer(copy.tile) != buffer(own.tile)
                && !is_after_kernels
        })
    };
    let is_right = |tile: usize| views[tile].is_none() || plan.is_view(step, tile);
    match views.len() == step.tile_count()
        && (0..views.len()).all(is_right)
        && !nest.iter().any(is_rival)
    {
        true => Ok(()),
        false => Err(format!("step {} has a view of what is not its own", step.id)),
    }
}

/// Whether all devices' stores to one array write each plane and row once, an output's in order.
fn check_cover(store: &Transfer, stores: &[&Transfer]) -> Verdict {
    let is_same = |other: &&&Transfer| match (&store.whole, &other.whole) {
        (Whole::Output(a), Whole::Output(b)) => a == b,
        _ => store.array().is_some() && store.array() == other.array(),
    };
    let start = |region: &TileRegion| [0, 1].map(|axis| region.origin[axis] + region.skip[axis]);
    let mut boxes: Vec<_> = stores
        .iter()
        .filter(is_same)
        .flat_map(|store| store.regions.iter().enumerate())
        .filter(|(_, region)| region.count[0] > 0)
        .map(|(tile, region)| (tile, (start(region), region.count)))
        .collect();
    // Devices take turns at an output.
    boxes.sort_by_key(|&(tile, ([_, row], _))| if store.array().is_some() { row } else { tile });
    // The rows that each plane has so far.
    let mut filled = vec![0; store.planes()];
    if store.selection.is_some() != store.keeps.is_some() {
        return Err("stores only a subset of a new array".into());
    }
    let is_next = |&([plane, row], [planes, rows]): &([usize; 2], [usize; 2])| {
        let in_order = store.array().is_some()
            || rows == store.shape[1] && (plane == 0 || filled[plane - 1] > 0);
        in_order
            && filled.get_mut(plane..plane + planes).is_some_and(|planes| {
                planes.iter_mut().all(|reached| std::mem::replace(reached, row + rows) == row)
            })
    };
    match boxes.iter().map(|(_, own)| own).all(is_next)
        && filled.iter().all(|&rows| rows == store.shape[1])
    {
        true => Ok(()),
        false => Err("does not store each part of an array once".into()),
    }
}

/// Follows a step, or one trip of a loop.
fn follow_all(
    plan: &Plan,
    statement: &Statement<Step>,
    tile: usize,
    origins: &mut HashMap<Value, Origin>,
) -> Verdict {
    let inner = match statement {
        Statement::Loop(inner) => inner,
        Statement::Step(step) => {
            return follow(plan, step, tile, origins)
                .map_err(|fault| format!("step {} {fault} in tile {tile}", step.id));
        }
    };
    for carry in &inner.carries {
        origins.insert(carry.current, held(origins, carry.initial));
    }
    inner.body.iter().try_for_each(|statement| follow_all(plan, statement, tile, origins))?;
    for carry in &inner.carries {
        origins.insert(carry.last, held(origins, carry.next));
    }
    Ok(())
}

/// What comes from outside the nest has no known origin.
fn held(origins: &HashMap<Value, Origin>, value: Value) -> Origin {
    origins.get(&value).copied().unwrap_or_default()
}

/// Notes which part of its array each tile that a step writes now holds.
fn follow(plan: &Plan, step: &Step, tile: usize, origins: &mut HashMap<Value, Origin>) -> Verdict {
    match &step.action {
        Action::Fetch(fetch @ Transfer { tile: value, shape, is_ring, regions, .. }) => {
            let extents = [fetch.planes(), shape[1]];
            let mut origin = regions[tile].origin;
            origin[1] -= if *is_ring { origin[1] % plan.layout(*value).shape[1] } else { 0 };
            origins.insert(*value, [0, 1].map(|axis| (extents[axis] > 1).then_some(origin[axis])));
        }
        Action::Store(Transfer { tile: value, regions, .. }) => {
            let origin = held(origins, *value);
            if (0..2).any(|axis| origin[axis].is_some_and(|own| own != regions[tile].origin[axis]))
            {
                return Err("stores its tile in another's place".into());
            }
        }
        Action::Launch(kernel @ Kernel { core: Core::Dense(dense), .. }) => {
            let (first, description) = (kernel.moves[0][tile] as usize, kernel.describe());
            for (index, &operand) in dense.operands.iter().enumerate() {
                let wanted = if description.access(index)[0] == Access::Whole { 0 } else { first };
                if origins[&operand][0].unwrap_or(0) != wanted {
                    return Err(format!("finds other columns in b{}", plan.arrays[operand].buffer));
                }
            }
            origins.insert(kernel.outputs[0].value, [Some(first), None]);
        }
        action => {
            let kernel = action.kernel().ok_or("copies a whole array")?.at(tile);
            let origin = origin_of(plan, &kernel, origins)?;
            for output in &kernel.outputs {
                let is_kept = |axis: usize| {
                    output.reduction.is_none() || plan.layout(output.value).shape[axis] > 1
                };
                origins.insert(
                    output.value,
                    [0, 1].map(|axis| origin[axis].filter(|_| is_kept(axis))),
                );
            }
        }
    }
    Ok(())
}

/// The tile of its domain that all of a kernel's operands are for.
fn origin_of(
    plan: &Plan,
    kernel: &Kernel,
    origins: &HashMap<Value, Origin>,
) -> Result<Origin, String> {
    let mut agreed = [None; 2];
    let mut agree = |value: Value, axis: usize, origin: Option<usize>| match origin
        .is_some_and(|origin| *agreed[axis].get_or_insert(origin) != origin)
    {
        true => Err(format!("finds another tile's part in b{}", plan.arrays[value].buffer)),
        false => Ok(()),
    };
    for (index, &value) in kernel.core.operands().iter().enumerate() {
        for (axis, access) in kernel.describe().access(index).into_iter().enumerate().take(2) {
            let held = held(origins, value)[axis];
            match access {
                Access::Along(followed @ 0..2) => agree(value, followed, held)?,
                Access::Halo(_) => agree(value, axis, held)?,
                Access::Along(_) | Access::Whole if held.unwrap_or(0) > 0 => {
                    return Err(format!("finds only a part of b{}", plan.arrays[value].buffer));
                }
                Access::Along(_) | Access::Whole | Access::Computed => {}
            }
        }
    }
    if let Some(project) = kernel.projector()
        && project.projection.system.is_slicewise()
    {
        let axis = usize::from(project.projection.direction.is_forward());
        agree(project.source, axis, held(origins, project.source)[1 - axis])?;
    }
    let loads = kernel.exprs.iter().filter_map(|expr| {
        if let Expr::Load(value, site) = expr { Some((value, site)) } else { None }
    });
    for ((&value, site), axis) in loads.flat_map(|load| [(load, 0), (load, 1)]) {
        let (shifts, held) = (
            Vec::from_iter(site.iter().filter(|shift| shift.axis == axis)),
            held(origins, value)[axis],
        );
        let wanted = match shifts[..] {
            [] => held,
            [first, ..] => {
                let moved = |shift: &Shift| shift.moved.map_or(0, |_| shift.by.unsigned_abs());
                let last = shifts[shifts.len() - 1];
                let (before, length) =
                    (&shifts[..shifts.len() - 1], plan.layout(value).shape[axis]);
                let must_be_near = plan.slabs.is_some() && last.moved.is_some();
                let is_inside = |index| {
                    let index = before.iter().fold(index, |index, shift| shift.source(index));
                    // In a slab, only a ring wraps around, and only once.
                    let is_near = (0..2 * length as isize).contains(&(index as isize + last.by));
                    last.source(index) < length && (is_near || !must_be_near)
                };
                // Shifts that do not wrap keep the indices' order, so the two ends decide. And no
                // shift leaves a tile that has the whole axis.
                let wraps = before.iter().chain([&last]).any(|by| by.boundary == Boundary::Wrap);
                let may_leave = wraps && (must_be_near || length < last.extent);
                let stride = if may_leave { 1 } else { (kernel.domain[axis] - 1).max(1) };
                if held.is_some_and(|held| held != moved(last))
                    || !(0..kernel.domain[axis]).step_by(stride).all(is_inside)
                {
                    return Err(format!(
                        "does not find its halo in b{}",
                        plan.arrays[value].buffer
                    ));
                }
                Some(if first.by > 0 { moved(first) } else { 0 })
            }
        };
        agree(value, axis, wanted)?;
    }
    Ok(agreed)
}
