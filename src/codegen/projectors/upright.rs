//! The window kernels, in which a warp takes one line. They serve few or scattered views.

use glam::Vec4;

use super::{RAYS, Sizes, THREADS, blocks};
use crate::codegen::{Instance, kernel_file};
use crate::geometry::{Spacing, System};

const WARPS: usize = THREADS / 32;
const WINDOW: &str = kernel_file!("window.cuh");

/// The longest window whose loads a lane can hold in registers.
const LONGEST_WINDOW: usize = 640;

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
}

pub(super) fn forward(sizes: Sizes, system: &System, spacing: Spacing) -> Option<Instance> {
    /// About as many as a large GPU runs at once.
    const ENOUGH_WARPS: usize = 4096;
    let line = Line::fit(sizes.range[1], 8, spacing.voxels_per_row, 32.0 * spacing.slope)?;
    let warps = blocks(sizes.range, [1, 32 * line.depth, 1]);
    let parts = ENOUGH_WARPS.div_ceil(warps).next_power_of_two().min(WARPS);
    let heading =
        |view: usize| system.views.get(view).map_or(Vec4::ZERO, |own| own.direction[0].into());
    let is_whole_turn = heading(0).dot(heading(system.views.len() / 2)) < -0.9;
    // The order of the views matters only if they cannot all run at once.
    let together = if is_whole_turn { 4 } else { 2 };
    let group = sizes.range[0].min(if warps > ENOUGH_WARPS { together } else { usize::MAX });
    let blocks = group * blocks(sizes.range, [group, 32 * line.depth, WARPS / parts]);
    let resident = if line.is_short() && parts == 1 { 4 } else { 2 };
    Some(
        line.instance(&[RAYS, WINDOW, kernel_file!("upright_forward.cu")], resident, blocks)
            .ints(["PARTS", "GROUP"], [parts, group])
            .flag("WHOLE_TURN", is_whole_turn),
    )
}

pub(super) fn back(sizes: Sizes, spacing: Spacing) -> Option<Instance> {
    // One view is a pass over memory, which wants many light warps.
    let single = sizes.range[0] == 1;
    let line =
        Line::fit(sizes.domain[0], if single { 8 } else { 16 }, spacing.rows_per_voxel, 0.0)?;
    let resident = if single { 4 } else { 2 + usize::from(line.is_short()) };
    let tile_y = if single { 1 } else { 2 };
    let blocks = blocks(sizes.domain, [32 * line.depth, tile_y, WARPS / tile_y]);
    Some(
        line.instance(&[RAYS, WINDOW, kernel_file!("upright_back.cu")], resident, blocks)
            .int("TILE_Y", tile_y),
    )
}
