//! The patch kernels, in which a block stages what a bundle of lines reads in shared memory.

use super::{RAYS, Sizes, THREADS, blocks};
use crate::codegen::{Instance, kernel_file};
use crate::geometry::{Family, System};
use crate::graph::Direction;

const PATCH: &str = kernel_file!("patch.cuh");
const LANDING: &str = kernel_file!("landing.cuh");
const RESAMPLE: &str = kernel_file!("resample.cuh");

/// Two such patches, and the rest of a kernel's needs, fit in the 64 KiB that every GPU can give.
const LARGEST_PATCH: usize = 7680;
/// Covers the rounding of positions.
const HAIR: f64 = 0.25;

/// A block's lines on its two axes, and the elements of each.
#[derive(Clone, Copy)]
struct Bundle {
    a: usize,
    b: usize,
    depth: usize,
    /// Two if the next is fetched while one is used.
    patches: usize,
}

/// What a kernel reads below and above its positions, across the source's lines and along them.
type Margins = [[f64; 2]; 2];

const RESAMPLING: Margins = [[0.0, 1.0], [2.0, 2.0]];

impl Bundle {
    /// The deepest first, but none deeper than a line.
    fn depths(deepest: usize, length: usize) -> impl Iterator<Item = usize> {
        [64, 32, 16, 8]
            .into_iter()
            .filter(move |&depth| depth <= deepest.min(length.next_power_of_two()))
    }

    /// The kernel, if positions that lie up to `extents` apart fit in a patch.
    fn instance(
        self,
        files: &[&'static str],
        resident: usize,
        blocks: usize,
        extents: [f64; 2],
        margins: Margins,
    ) -> Option<Instance> {
        let margins = margins.map(|sides| sides.map(|margin| margin + HAIR));
        let [lines, cells] = [0, 1].map(|axis| {
            (extents[axis] + margins[axis][0] + margins[axis][1]).min(1e6) as usize + 2
        });
        // One more for the alignment. Twice an odd pitch puts 16 lines on different banks.
        let pitch = (cells + 1 + 2).next_multiple_of(4) - 2;
        (lines * pitch <= LARGEST_PATCH && pitch <= 2 * THREADS).then(|| {
            // The epilogue needs nine floats a thread.
            let shared = 4 * (self.patches * lines * pitch).max(9 * THREADS);
            Instance { shared, ..Instance::new(files, THREADS, resident, blocks) }
                .ints(["TILE_A", "TILE_B", "DEPTH"], [self.a, self.b, self.depth])
                .ints(["PATCH_LINES", "PATCH_PITCH"], [lines, pitch])
                .float("LINES_BELOW", margins[0][0])
                .float("LINES_ABOVE", margins[0][1])
                .float("CELLS_BELOW", margins[1][0])
                .float("CELLS_ABOVE", margins[1][1])
        })
    }
}

/// For all views of an upright system, if successive ones are close enough to share patches.
pub(super) fn forward(sizes: Sizes, system: &System) -> Option<Instance> {
    let files = [RAYS, PATCH, RESAMPLE, kernel_file!("patch_forward.cu")];
    let shapes =
        |depth| [8, 4].map(|views| Bundle { a: THREADS / views, b: views, depth, patches: 2 });
    Bundle::depths(32, sizes.range[1]).flat_map(shapes).find_map(|bundle| {
        let tile = [bundle.b, bundle.depth, bundle.a];
        bundle.instance(&files, 3, blocks(sizes.range, tile), system.spread(tile), RESAMPLING)
    })
}

pub(super) fn gather(
    sizes: Sizes,
    system: &System,
    direction: Direction,
    coverage: bool,
) -> Option<Instance> {
    const SIDE: usize = 16;
    let (adjoint, upright) =
        (direction == Direction::Adjoint, matches!(system.family, Family::Upright(_)));
    let (template, deepest) = match (adjoint, upright) {
        (true, true) => (kernel_file!("patch_adjoint.cu"), 32),
        (true, false) => (kernel_file!("patch_general_adjoint.cu"), 16),
        (false, _) => (kernel_file!("patch_back.cu"), if upright && !coverage { 64 } else { 32 }),
    };
    Bundle::depths(deepest, sizes.domain[0]).find_map(|depth| {
        // A thread keeps its sums, and their coverage, in registers.
        let resident = if depth * (1 + usize::from(coverage)) > 32 {
            2
        } else {
            4 - usize::from(adjoint && upright)
        };
        let growth = f64::from(adjoint);
        let overhang = [
            growth,
            growth,
            growth + (sizes.domain[0].next_multiple_of(depth) - sizes.domain[0]) as f64,
        ];
        let extents = system
            .shadow([SIDE, SIDE, depth].map(|side| side as f64 - 1.0 + 2.0 * growth), overhang);
        // The adjoint reads as many pixels around each voxel as the widest footprint holds.
        let taps =
            |axis: usize| (2.0 * system.shadow([1.0; 3], overhang)[axis]).clamp(3.0, 1e6).ceil();
        let (rows, margins) = match system.family {
            Family::Upright(spacing) if adjoint => {
                let rows = (2.0 * spacing.rows_per_voxel).clamp(2.0, 1e6).ceil();
                (rows, [[0.0; 2], [rows.max(4.0) / 2.0; 2]])
            }
            _ if adjoint => (0.0, [0, 1].map(|axis| [taps(axis) / 2.0; 2])),
            _ => (0.0, RESAMPLING),
        };
        let blocks = blocks(sizes.domain, [depth, SIDE, SIDE]);
        let instance = Bundle { a: SIDE, b: SIDE, depth, patches: if adjoint { 1 } else { 2 } }
            .instance(
                &[RAYS, PATCH, LANDING, RESAMPLE, template],
                resident,
                blocks,
                extents,
                margins,
            );
        Some(instance?.flag("UPRIGHT", upright).int("TAPS", rows as usize))
    })
}
