//! Picks a projector's template and its tile sizes. The figures were tuned on an H100.

use super::{Instance, kernel_file, literal};
use crate::geometry::{Beam, Family, Spacing, TIE};
use crate::graph::Direction;
use crate::plan::{Layout, Order, Project};

const THREADS: usize = 256;
const WARPS: usize = THREADS / 32;
const RAYS: &str = kernel_file!("rays.cuh");
const WINDOW: &str = kernel_file!("window.cuh");
const VOXEL_LINE: &str = kernel_file!("voxel_line.cuh");

/// The longest window whose loads a lane can hold in registers.
const LONGEST_WINDOW: usize = 640;
/// Lines shorter than this would leave most of a warp idle in the upright kernels.
const SHORTEST_LINE: usize = 8;

/// A projector's sizes: `[slots, rows, columns]` and `[nz, ny, nx]`.
#[derive(Clone, Copy)]
struct Sizes {
    range: [usize; 3],
    domain: [usize; 3],
}

pub(super) fn choose(project: &Project) -> Instance {
    let (system, direction) = (&project.projection.system, project.projection.direction);
    let sizes = Sizes { range: project.projection.range(), domain: system.grid.shape() };
    let forward = direction == Direction::Forward;
    let tuned = match system.family {
        Family::Slicewise if forward => Some(slicewise_forward(sizes)),
        Family::Slicewise => Some(slicewise_gather(sizes)),
        Family::Upright(spacing) if sizes.range[1].min(sizes.domain[0]) >= SHORTEST_LINE => {
            match direction {
                Direction::Forward => upright_forward(sizes, spacing),
                Direction::Adjoint => upright_adjoint(sizes, spacing),
                Direction::Back | Direction::WeightedBack => upright_back(sizes, spacing),
            }
        }
        _ => None,
    };
    let source = match forward {
        true => Layout { shape: sizes.domain, order: Order::ZFastest },
        false => Layout { shape: sizes.range, order: Order::RowsFastest },
    };
    let [z, y, x] = system.grid.voxel_mm().map(|mm| literal(mm as f32));
    tuned
        .unwrap_or_else(|| {
            if forward { general_forward(sizes) } else { general_gather(sizes, direction) }
        })
        .ints(["SLOTS", "ROWS", "COLUMNS"], sizes.range)
        .ints(["NZ", "NY", "NX"], sizes.domain)
        .int("PITCH", source.pitch())
        .flag("CONE", system.scan.beam() == Beam::Cone)
        .flag("ADJOINT", direction == Direction::Adjoint)
        .flag("WEIGHTED", direction == Direction::WeightedBack)
        .constant("float", "VOXEL_Z", z)
        .constant("float", "VOXEL_Y", y)
        .constant("float", "VOXEL_X", x)
        .constant("float", "TIE", literal(TIE))
}

fn blocks(extents: [usize; 3], tile: [usize; 3]) -> usize {
    (0..3).map(|axis| extents[axis].div_ceil(tile[axis])).product()
}

fn general_forward(sizes: Sizes) -> Instance {
    let lanes = sizes.range[1].next_power_of_two().min(32);
    let blocks = blocks(sizes.range, [1, lanes, THREADS / lanes]);
    Instance::new(&[RAYS, kernel_file!("general_forward.cu")], THREADS, 1, blocks)
        .int("LANES", lanes)
}

fn general_gather(sizes: Sizes, direction: Direction) -> Instance {
    let lanes = sizes.domain[0].next_power_of_two().min(32);
    let depth =
        if direction == Direction::Adjoint { 1 } else { sizes.domain[0].div_ceil(lanes).min(4) };
    let blocks = blocks(sizes.domain, [lanes * depth, 1, THREADS / lanes]);
    Instance::new(&[RAYS, kernel_file!("general_gather.cu")], THREADS, 1, blocks)
        .ints(["LANES", "DEPTH"], [lanes, depth])
}

/// The slices that a thread loads at once, and the threads side by side along z.
fn packs(slices: usize) -> [usize; 2] {
    let pack = slices.next_power_of_two().min(4);
    [pack, slices.div_ceil(pack).next_power_of_two().min(8)]
}

fn slicewise_forward(sizes: Sizes) -> Instance {
    let [pack, lanes] = packs(sizes.domain[0]);
    // Only neighbouring views share voxels in L1, and a subset's are far apart.
    let slots = if sizes.range[0] > 32 { 4 } else { 1 };
    let blocks = blocks(sizes.range, [slots, lanes * pack, THREADS / lanes / slots]);
    Instance::new(&[RAYS, kernel_file!("slicewise_forward.cu")], THREADS, 4, blocks)
        .ints(["PACK", "LANES", "TILE_SLOTS"], [pack, lanes, slots])
}

fn slicewise_gather(sizes: Sizes) -> Instance {
    let ([pack, lanes], tile_y) = (packs(sizes.domain[0]), 4);
    let blocks = blocks(sizes.domain, [lanes * pack, tile_y, THREADS / lanes]);
    Instance::new(&[RAYS, kernel_file!("slicewise_gather.cu")], THREADS, 4, blocks)
        .ints(["PACK", "LANES", "TILE_Y"], [pack, lanes, tile_y])
}

/// A warp's share of a line: `depth` samples a lane, resampled from a `window` of the source.
#[derive(Clone, Copy)]
struct Line {
    depth: usize,
    window: usize,
}

impl Line {
    /// Cuts `samples` into the fewest even shares whose windows fit. Samples are `spacing` apart
    /// in the source, and a window needs `extra` more, besides its alignment and margins.
    fn fit(samples: usize, deepest: usize, spacing: f64, extra: f64) -> Option<Self> {
        let window = |depth: usize| {
            ((32.0 * depth as f64 * spacing + extra + 8.0).min(1e9) as usize).next_multiple_of(4)
        };
        let deepest = (1..=deepest).rev().find(|&depth| window(depth) <= LONGEST_WINDOW)?;
        let depth = samples.div_ceil(32 * samples.div_ceil(32 * deepest));
        Some(Self { depth, window: window(depth) })
    }

    fn is_short(self) -> bool {
        self.depth <= 8 && self.window <= 384
    }

    fn instance(self, files: &[&'static str], resident: usize, blocks: usize) -> Instance {
        Instance::new(files, THREADS, resident, blocks)
            .ints(["DEPTH", "WINDOW"], [self.depth, self.window])
    }

    /// For the templates that give a warp a line of voxels.
    fn gather(self, template: &'static str, sizes: Sizes, resident: usize) -> Instance {
        let tile_y = if sizes.range[0] > 1 { 2 } else { 1 };
        let blocks = blocks(sizes.domain, [32 * self.depth, tile_y, WARPS / tile_y]);
        self.instance(&[RAYS, WINDOW, VOXEL_LINE, template], resident, blocks).int("TILE_Y", tile_y)
    }
}

fn upright_forward(sizes: Sizes, spacing: Spacing) -> Option<Instance> {
    /// About as many as a large GPU runs at once.
    const ENOUGH_WARPS: usize = 4096;
    let line = Line::fit(sizes.range[1], 8, spacing.voxels_per_row, 32.0 * spacing.slope)?;
    let warps = blocks(sizes.range, [1, 32 * line.depth, 1]);
    let parts = ENOUGH_WARPS.div_ceil(warps).next_power_of_two().min(WARPS);
    let blocks = blocks(sizes.range, [1, 32 * line.depth, WARPS / parts]);
    let resident = if line.is_short() && parts == 1 { 3 } else { 2 };
    Some(
        line.instance(&[RAYS, WINDOW, kernel_file!("upright_forward.cu")], resident, blocks)
            .int("PARTS", parts),
    )
}

fn upright_back(sizes: Sizes, spacing: Spacing) -> Option<Instance> {
    // One view is a pass over memory, which wants many light warps.
    let single = sizes.range[0] == 1;
    let line =
        Line::fit(sizes.domain[0], if single { 8 } else { 16 }, spacing.rows_per_voxel, 0.0)?;
    let resident = if single { 4 } else { 2 + usize::from(line.is_short()) };
    Some(line.gather(kernel_file!("upright_back.cu"), sizes, resident))
}

fn upright_adjoint(sizes: Sizes, spacing: Spacing) -> Option<Instance> {
    // A closed interval holds at most this many whole numbers.
    let count = |width: f64| (width * 1.001).min(1e9) as usize + 1;
    let (taps, footprint) =
        (count(2.0 * spacing.rows_per_voxel), count(spacing.footprint).min(sizes.range[2]));
    let line = Line::fit(sizes.domain[0], 16, spacing.rows_per_voxel, taps as f64)
        .filter(|_| footprint <= 64)?;
    Some(
        line.gather(kernel_file!("upright_adjoint.cu"), sizes, 2)
            .ints(["TAPS", "FOOTPRINT"], [taps, footprint]),
    )
}
