//! The kernels for a detector whose rows each see one slice.

use super::{MANY_VIEWS, RAYS, Sizes, THREADS, blocks};
use crate::codegen::{Instance, kernel_file};
use crate::geometry::{Beam, System};
use crate::graph::Direction;

/// The slices that a thread loads at once, and the threads side by side along z.
fn packs(slices: usize) -> [usize; 2] {
    let pack = slices.next_power_of_two().min(4);
    [pack, slices.div_ceil(pack).next_power_of_two().min(8)]
}

pub(super) fn forward(sizes: Sizes) -> Instance {
    let [pack, lanes] = packs(sizes.domain[0]);
    // Only neighbouring views share voxels in L1, and a subset's are far apart.
    let (slots, packs) = if sizes.range[0] > 32 { (8, 2) } else { (1, 1) };
    let packs = sizes.domain[0].div_ceil(pack * lanes).min(packs);
    let group = sizes.range[0].div_ceil(slots).min(32);

    let tile = [slots * group, lanes * pack * packs, THREADS / lanes / slots];
    let blocks = group * blocks(sizes.range, tile);
    Instance::new(&[RAYS, kernel_file!("slicewise_forward.cu")], THREADS, 4, blocks).ints(
        ["PACK", "PACKS", "LANES", "TILE_SLOTS", "GROUP", "UNROLL"],
        [pack, packs, lanes, slots, group, 4 / packs],
    )
}

/// `loads` counts the voxels that the epilogue reads for each of its own.
pub(super) fn gather(
    sizes: Sizes,
    system: &System,
    direction: Direction,
    loads: usize,
) -> Instance {
    /// With more, as in a stencil, the loads of all packs do not fit in a thread's registers.
    const FEW_LOADS: usize = 3;
    /// With more columns than this, most of a shared column's weights would be zero.
    const WIDEST_SPAN: usize = 6;
    let columns = |sides| system.shadow(sides, [1.0, 1.0, 0.0])[0];
    // A ray touches the pixels within one step along x, or along y.
    let reach = match direction {
        Direction::Adjoint => columns([1.0, 0.0, 0.0]).max(columns([0.0, 1.0, 0.0])),
        _ => 1.0,
    };
    // A weight that rounding hides is no loss.
    let span = |side: f64| {
        (columns([side - 1.0, side - 1.0, 0.0]) + 2.0 * reach - 1e-6)
            .ceil()
            .min(sizes.range[2] as f64)
            .max(1.0) as usize
    };
    let side = if span(2.0) <= WIDEST_SPAN && sizes.range[0] >= MANY_VIEWS { 2 } else { 1 };
    let ([pack, lanes], span) = (packs(sizes.domain[0]), span(side as f64));
    let packs = sizes.domain[0].div_ceil(pack * lanes).min(if side > 1 { 4 } else { 1 });
    let blocks = blocks(sizes.domain, [lanes * pack * packs, THREADS / lanes / 8 * side, 8 * side]);
    // Each pack's sums take registers, which limit the blocks on a multiprocessor.
    let resident = [4, 3, 2, 2][packs - 1];
    Instance::new(&[RAYS, kernel_file!("slicewise_gather.cu")], THREADS, resident, blocks)
        .ints(["PACK", "PACKS", "LANES", "SIDE"], [pack, packs, lanes, side])
        .int("BATCH", if loads > FEW_LOADS { 1 } else { packs })
        .ints(["SPAN", "UNROLL"], [span, span.min(WIDEST_SPAN)])
        .float("REACH", reach)
        .flag(
            "SHARES",
            direction == Direction::Adjoint && system.scan.beam() == Beam::Cone && lanes > 1,
        )
}
