//! The kernel of a rotated loop, which backprojects one view and projects its result onto the next.

use super::patches::{Bundle, LANDING, PATCH, RESAMPLE, RESAMPLING, with_steps};
use super::{RAYS, Sizes};
use crate::codegen::{Instance, kernel_file};
use crate::geometry::Spacing;
use crate::plan::Bricks;

pub(super) fn instance(sizes: Sizes, bricks: Bricks, spacing: Spacing) -> Instance {
    let ([depth, b, a], [_, rows, columns]) = (bricks.sides, sizes.range);
    let (bundle, threads) = (Bundle { a, b, depth, patches: 1, tables: 0 }, a * b);
    let files = [RAYS, PATCH, LANDING, RESAMPLE, kernel_file!("brick.cu")];
    let instance = Instance::new(&files, threads, 512 / threads, bricks.count)
        .shared(size_of::<f32>() * Bricks::floats(bricks.sides))
        .then("add_shadows", (columns * rows.next_multiple_of(32)).div_ceil(threads));
    let instance = bundle.described(instance, bricks.extents, RESAMPLING);
    with_steps(instance, spacing.rows_per_voxel, spacing.voxels_per_row)
        .ints(["SHADOW_COLUMNS", "SHADOW_ROWS"], bricks.shadow)
        .ints(["SHADOW", "HEADER"], [bricks.workspace()[2], Bricks::HEADER])
        .flag("UPRIGHT", true)
}
