//! Picks a projector's template and its tile sizes. The figures were tuned on an H100.

mod bricks;
mod fourier;
mod helical;
mod patches;
mod slicewise;
mod upright;

use super::{Instance, kernel_file};
use crate::data::Order;
use crate::geometry::{Beam, Family, System, TIE};
use crate::graph::Direction;
use crate::plan::{Kernel, Layout, Plan, Project};

const THREADS: usize = 256;
const RAYS: &str = kernel_file!("rays.cuh");

/// Lines shorter than this would leave most of the tuned kernels' work undone.
const SHORTEST_LINE: usize = 8;
/// With fewer views, a projector's time is that of its pass over the volume.
const MANY_VIEWS: usize = 4;

/// A projector's sizes: `[slots, rows, columns]` and `[nz, ny, nx]`.
#[derive(Clone, Copy)]
struct Sizes {
    range: [usize; 3],
    domain: [usize; 3],
    /// The most shared memory that a block may take.
    shared_bytes: usize,
}

pub(super) fn choose(plan: &Plan, kernel: &Kernel, project: &Project) -> Instance {
    let (shared_bytes, coverage) = (plan.target.shared_bytes, kernel.uses_coverage());
    let (system, direction) = (&*project.projection.system, project.projection.direction);
    let sizes =
        Sizes { range: project.projection.range(), domain: system.grid.shape(), shared_bytes };
    let (forward, many) = (direction.is_forward(), sizes.range[0] >= MANY_VIEWS);
    let is_short = sizes.range[1].min(sizes.domain[0]) < SHORTEST_LINE;
    let patches = || match forward {
        true if many && project.subset.is_none() => patches::forward(sizes, system, direction),
        true => None,
        false => patches::gather(sizes, system, direction, coverage),
    };
    let tuned = match system.family {
        _ if system.fourier.is_some() => Some(fourier::instance(plan, project)),
        Family::Upright(spacing) if project.ahead.is_some() => {
            project.ahead.map(|(_, bricks)| bricks::instance(sizes, bricks, spacing))
        }
        _ if forward && !direction.follows_rays() => {
            let tuned = (!is_short && system.handover.is_none()).then(patches).flatten();
            Some(tuned.unwrap_or_else(|| general_splat(sizes, system)))
        }
        Family::Slicewise if forward => Some(slicewise::forward(sizes)),
        Family::Slicewise => {
            let loads = kernel.loads().filter(|&value| plan.layout(value).shape == kernel.domain);
            Some(slicewise::gather(sizes, system, direction, loads.count()))
        }
        _ if is_short => None,
        Family::General if forward => None,
        Family::Upright(spacing) if forward => {
            patches().or_else(|| upright::forward(sizes, system, spacing))
        }
        Family::Upright(spacing)
            if direction != Direction::Adjoint && system.handover.is_none() =>
        {
            many.then(patches).flatten().or_else(|| upright::back(sizes, spacing))
        }
        _ => patches(),
    };
    let source = match forward {
        true => Layout { order: Order::ZFastest, ..Layout::row_major(sizes.domain) },
        false => Layout { order: Order::RowsFastest, ..Layout::row_major(sizes.range) },
    };
    let rows_rise = system.views.first().is_none_or(|view| view.v[2] >= 0.0);
    let instance = tuned.unwrap_or_else(|| {
        if forward { general_forward(sizes) } else { general_gather(sizes, system, direction) }
    });
    describe(helical::describe(instance, system), system, sizes.range)
        .int("PITCH", source.pitch())
        .constant("int", "SENSE", if rows_rise { 1 } else { -1 })
        .flag("FORWARD", forward)
        .flag("ADJOINT", direction == Direction::Adjoint)
        .flag("FOLLOWS_RAYS", direction.follows_rays())
        .flag("WEIGHTED", direction.is_weighted())
        .flag("COVERAGE", coverage)
}

/// Adds the geometry's constants.
pub(super) fn describe(instance: Instance, system: &System, range: [usize; 3]) -> Instance {
    let [z, y, x] = system.grid.voxel_mm();
    instance
        .ints(["SLOTS", "ROWS", "COLUMNS"], range)
        .ints(["NZ", "NY", "NX"], system.grid.shape())
        .flag("CONE", system.scan.beam() == Beam::Cone)
        .flag("CURVED", system.is_curved())
        .constant("int", "CLIMB", system.climb.map_or(0, |climb| climb.sense as i32))
        .float("CLIMB_REACH", system.climb.map_or(0.0, |climb| climb.reach.into()))
        .float("VOXEL_Z", z)
        .float("VOXEL_Y", y)
        .float("VOXEL_X", x)
        .float("TIE", TIE.into())
}

fn blocks(extents: [usize; 3], tile: [usize; 3]) -> usize {
    (0..3).map(|axis| extents[axis].div_ceil(tile[axis])).product()
}

fn general_forward(sizes: Sizes) -> Instance {
    let lanes = sizes.range[1].next_power_of_two().min(32);
    let blocks = blocks(sizes.range, [1, lanes, THREADS / lanes]);
    Instance::new(&[RAYS, kernel_file!("general_forward.cu")], THREADS, 4, blocks)
        .int("LANES", lanes)
}

fn general_splat(sizes: Sizes, system: &System) -> Instance {
    let (family, lanes) = (system.family, sizes.range[1].next_power_of_two().min(32));
    let (depth, taps) = match family {
        Family::General => (1, 0),
        Family::Slicewise => (8, 0),
        Family::Upright(spacing) => (8, patches::taps(spacing.voxels_per_row).min(sizes.domain[0])),
    };
    let depth = sizes.range[1].div_ceil(lanes).min(depth);
    let blocks = blocks(sizes.range, [1, lanes * depth, THREADS / lanes]);
    Instance::new(
        &[RAYS, helical::weights(system), kernel_file!("general_splat.cu")],
        THREADS,
        3,
        blocks,
    )
    .ints(["LANES", "DEPTH", "TAPS"], [lanes, depth, taps])
    .flag("UPRIGHT", !matches!(family, Family::General))
    .flag("SLICEWISE", matches!(family, Family::Slicewise))
}

fn general_gather(sizes: Sizes, system: &System, direction: Direction) -> Instance {
    let lanes = sizes.domain[0].next_power_of_two().min(32);
    let depth =
        if direction == Direction::Adjoint { 1 } else { sizes.domain[0].div_ceil(lanes).min(4) };
    let blocks = blocks(sizes.domain, [lanes * depth, 1, THREADS / lanes]);
    Instance::new(
        &[RAYS, helical::weights(system), kernel_file!("general_gather.cu")],
        THREADS,
        1,
        blocks,
    )
    .ints(["LANES", "DEPTH"], [lanes, depth])
}
