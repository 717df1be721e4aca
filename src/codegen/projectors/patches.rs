//! The patch kernels, in which a block stages what a bundle of lines reads in shared memory.

use super::{RAYS, Sizes, THREADS, blocks, helical};
use crate::codegen::{Instance, kernel_file};
use crate::geometry::{Family, LoweredView, Spacing, System};
use crate::graph::Direction;

pub(super) const PATCH: &str = kernel_file!("patch.cuh");
pub(super) const LANDING: &str = kernel_file!("landing.cuh");
pub(super) const RESAMPLE: &str = kernel_file!("resample.cuh");
const SPOT: &str = kernel_file!("spot.cuh");
const TRANSPOSED: &str = kernel_file!("transposed.cuh");

/// The bytes of shared memory that a kernel needs beside its patches and their tables.
const OTHER_SHARED: usize = 4096;
/// Covers the rounding of positions.
const HAIR: f64 = 0.25;

/// A block's lines on its two axes, and the elements of each.
#[derive(Clone, Copy)]
pub(super) struct Bundle {
    pub a: usize,
    pub b: usize,
    pub depth: usize,
    /// Two if the next is fetched while one is used.
    pub patches: usize,
    /// The floats of shared memory that the kernel keeps for each line of a patch, besides those.
    pub tables: usize,
}

/// What a kernel reads below and above its positions, across the source's lines and along them.
type Margins = [[f64; 2]; 2];

pub(super) const RESAMPLING: Margins = [[0.0, 1.0], [2.0, 2.0]];

impl Bundle {
    /// The depths to try, from the deepest that a line holds. A depth of 64 is about a sixteenth
    /// faster than 32, so it is tried only if it wastes less than that beyond the line's end.
    fn depths(deepest: usize, length: usize) -> impl Iterator<Item = usize> {
        let pays = 15 * length.next_multiple_of(64) <= 16 * length.next_multiple_of(32);
        let deepest = deepest.min(if pays { 64 } else { 32 }).min(length.next_power_of_two());
        [64, 32, 16, 8].into_iter().filter(move |&depth| depth <= deepest)
    }

    /// The kernel, if positions that lie up to `extents` apart fit in a patch.
    fn instance(
        self,
        sizes: Sizes,
        files: &[&'static str],
        resident: usize,
        blocks: usize,
        extents: [f64; 2],
        margins: Margins,
    ) -> Option<Instance> {
        let [lines, pitch] = Self::patch(extents, margins);
        let largest = (sizes.shared_bytes - OTHER_SHARED) / 2 / size_of::<f32>();
        (lines * (pitch + self.tables / 2) <= largest && pitch <= 2 * THREADS).then(|| {
            // The epilogue needs nine floats a thread.
            let shared = 4 * (self.patches * lines * pitch).max(9 * THREADS);
            let instance = Instance::new(files, THREADS, resident, blocks).shared(shared);
            self.described(instance, extents, margins)
        })
    }

    /// A patch's lines, and their pitch.
    pub fn patch(extents: [f64; 2], margins: Margins) -> [usize; 2] {
        let [lines, cells] = [0, 1].map(|axis| {
            let [below, above] = margins[axis].map(|margin| margin + HAIR);
            (extents[axis] + below + above).min(1e6) as usize + 2
        });
        // One more for the alignment. Twice an odd pitch puts 16 lines on different banks.
        [lines, (cells + 1 + 2).next_multiple_of(4) - 2]
    }

    /// Adds the constants of `patch.cuh`.
    pub fn described(self, instance: Instance, extents: [f64; 2], margins: Margins) -> Instance {
        instance
            .ints(["TILE_A", "TILE_B", "DEPTH"], [self.a, self.b, self.depth])
            .ints(["PATCH_LINES", "PATCH_PITCH"], Self::patch(extents, margins))
            .float("LINES_BELOW", margins[0][0] + HAIR)
            .float("LINES_ABOVE", margins[0][1] + HAIR)
            .float("CELLS_BELOW", margins[1][0] + HAIR)
            .float("CELLS_ABOVE", margins[1][1] + HAIR)
    }
}

/// Tells the kernel how far apart a thread's successive samples can lie along a patch's lines. That
/// picks the fast paths which are compiled; any spacing gives the right result.
pub(super) fn with_steps(instance: Instance, longest: f64, longest_inverse: f64) -> Instance {
    instance.float("SHORTEST_STEP", longest_inverse.recip()).float("LONGEST_STEP", longest)
}

/// How many cells of the source can reach one of the result's, if those lie up to `spacing` apart.
pub(super) fn taps(spacing: f64) -> usize {
    (2.0 * spacing).clamp(2.0, 1e6).ceil() as usize
}

/// For transposed interpolation with so many taps.
fn gathering(taps: usize) -> Margins {
    [[0.0; 2], [taps.max(4) as f64 / 2.0; 2]]
}

/// For all views of an upright system, if successive ones are close enough to share patches.
pub(super) fn forward(sizes: Sizes, system: &System, direction: Direction) -> Option<Instance> {
    let Family::Upright(spacing) = system.family else { return None };
    let taps = taps(spacing.voxels_per_row);
    // A splatting thread keeps two sums for each row, and its tiles share a line.
    let (template, margins, deepest, overlap) = match direction {
        Direction::Forward => (kernel_file!("patch_forward.cu"), RESAMPLING, 64, 0),
        _ => (kernel_file!("patch_splat.cu"), gathering(taps), 32, 1),
    };
    // On a clinical helix, a depth of 32 is a tenth faster than 64.
    let deepest = if system.climb.is_some() { 32 } else { deepest };
    let files = [RAYS, PATCH, RESAMPLE, TRANSPOSED, kernel_file!("planes.cuh"), template];
    let shapes = |depth| {
        [8, 4].map(|views| Bundle { a: THREADS / views, b: views, depth, patches: 2, tables: 0 })
    };
    let instance = Bundle::depths(deepest, sizes.range[1]).flat_map(shapes).find_map(|bundle| {
        let Bundle { a, b, depth, .. } = bundle;
        let resident = if depth * (1 + overlap) > 32 { 2 } else { 3 };
        let blocks = blocks(sizes.range, [b, depth, a - overlap]);
        let extents = system.spread([b, depth, a], overlap);
        let sag = system.sag(a + overlap, depth, spacing);
        let margins = [margins[0], margins[1].map(|margin| margin + sag)];
        bundle.instance(sizes, &files, resident, blocks, extents, margins)
    });
    Some(with_steps(instance?, spacing.voxels_per_row, spacing.rows_per_voxel).int("TAPS", taps))
}

pub(super) fn gather(
    sizes: Sizes,
    system: &System,
    direction: Direction,
    coverage: bool,
) -> Option<Instance> {
    const SIDE: usize = 16;
    let adjoint = direction == Direction::Adjoint;
    let (upright, spacing) = match system.family {
        Family::Upright(spacing) => (true, spacing),
        _ => (false, Spacing { rows_per_voxel: 1.0, voxels_per_row: 1.0, slope: 0.0 }),
    };
    let (template, deepest, patches, tables) = match (adjoint, upright) {
        (true, true) => (kernel_file!("patch_adjoint.cu"), 64, 2, 24),
        (true, false) => (kernel_file!("patch_general_adjoint.cu"), 16, 1, 0),
        _ if system.handover.is_some() => (kernel_file!("patch_helical.cu"), 32, 2, 0),
        (false, _) => {
            (kernel_file!("patch_back.cu"), if upright && !coverage { 64 } else { 32 }, 2, 0)
        }
    };
    // A bundle takes every view that sees any of it, so on a helix a deep one is mostly idle.
    let deepest =
        system.climb.map_or(deepest, |climb| deepest.min((climb.slices as usize).max(16)));
    Bundle::depths(deepest, sizes.domain[0]).find_map(|depth| {
        // A thread keeps its sums in registers, and a leaning detector's coverage too.
        let resident = if depth * (1 + usize::from(coverage && !upright)) > 32 { 2 } else { 4 };
        let resident = resident - usize::from(system.handover.is_some());
        let growth = f64::from(adjoint);
        let overhang = [
            growth,
            growth,
            growth + (sizes.domain[0].next_multiple_of(depth) - sizes.domain[0]) as f64,
        ];
        let extents = system
            .shadow([SIDE, SIDE, depth].map(|side| side as f64 - 1.0 + 2.0 * growth), overhang);
        // The adjoint reads as many pixels around each voxel as the widest footprint holds.
        let around =
            |axis: usize| (2.0 * system.shadow([1.0; 3], overhang)[axis]).clamp(3.0, 1e6).ceil();
        let rows = taps(spacing.rows_per_voxel);
        let margins = match (adjoint, upright) {
            (true, true) => gathering(rows),
            (true, false) => [0, 1].map(|axis| [around(axis) / 2.0; 2]),
            (false, _) => RESAMPLING,
        };
        let blocks = blocks(sizes.domain, [depth, SIDE, SIDE]);
        let instance = Bundle { a: SIDE, b: SIDE, depth, patches, tables }.instance(
            sizes,
            &[RAYS, PATCH, LANDING, SPOT, RESAMPLE, TRANSPOSED, helical::weights(system), template],
            resident,
            blocks,
            extents,
            margins,
        );
        let instance = with_steps(instance?, spacing.rows_per_voxel, spacing.voxels_per_row);
        // Whether the magnification changes along a thread's voxels by more than `f32` can show.
        let is_tilted =
            |view: &LoweredView| depth as f32 * view.w[2].abs() > 1e-8 * view.w[3].abs();
        let instance = instance.flag("TILTED", system.views.iter().any(is_tilted));
        Some(instance.flag("UPRIGHT", upright).int("TAPS", rows))
    })
}
