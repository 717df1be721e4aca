//! What lets one kernel serve every tile: shifts by a distance that is a launch argument.

use std::sync::Arc;

use crate::geometry::{LoweredView, System};
use crate::graph::{Arithmetic, Boundary, Shift, Value};
use crate::plan::{Core, Expr, Kernel, Output, Site, Stored};

/// The numbers of one view.
pub(super) const VIEW: usize = size_of::<LoweredView>() / 4;

/// Those of its [`terms`](LoweredView::terms), and one more that is 1 unless its slot is empty.
pub(super) const TERMS: usize = 4 * VIEW + 1;

/// A shift by another distance for each tile.
pub(super) fn moved(
    moves: &mut Vec<Arc<[i32]>>,
    distances: Arc<[i32]>,
    axis: usize,
    extent: usize,
    boundary: Boundary,
) -> Shift {
    Shift { moved: Some(number(moves, distances)), ..Shift::new(axis, extent, 0, boundary) }
}

/// The place of some distances among a kernel's moves.
pub(super) fn number(moves: &mut Vec<Arc<[i32]>>, distances: Arc<[i32]>) -> usize {
    moves.iter().position(|known| *known == distances).unwrap_or_else(|| {
        moves.push(distances);
        moves.len() - 1
    })
}

/// Makes an output `nothing` where an index along an axis, moved by the tile's distance, falls
/// outside.
pub(super) fn mask(
    kernel: &mut Kernel,
    output: usize,
    axis: usize,
    distances: Arc<[i32]>,
    nothing: f32,
) {
    let shift = moved(&mut kernel.moves, distances, axis, kernel.domain[axis], Boundary::Zero);
    let (first, expr) = (kernel.exprs.len(), &mut kernel.outputs[output].expr);
    let choice =
        Expr::Map(Arithmetic::Choose, vec![first, std::mem::replace(expr, first + 2), first + 1]);
    kernel.exprs.extend([Expr::Inside(shift, Site::new()), Expr::Constant(nothing), choice]);
}

/// The table that all tiles of a projector share, with a row of [`TERMS`] for each slot.
pub(super) fn terms(system: &System, slots: impl Iterator<Item = Option<usize>>) -> Arc<[f32]> {
    let row = |view: Option<usize>| {
        let terms: [f32; 4 * VIEW] = bytemuck::cast(system.views[view.unwrap_or(0)].terms());
        terms.into_iter().chain([f32::from(view.is_some())])
    };
    slots.flat_map(row).collect()
}

/// Loads from a table of [`terms`], from one of a row's numbers on.
pub(super) fn term(table: Value, first: usize) -> Expr {
    Expr::Load(table, vec![Shift::new(2, TERMS, first as isize, Boundary::Clamp)])
}

/// A kernel that makes `[1, slots, columns]` numbers of a projector's geometry.
pub(super) fn of_geometry(result: Value, [slots, columns]: [usize; 2], exprs: Vec<Expr>) -> Kernel {
    let output = Output::new(result, exprs.len() - 1, Stored::Gathered);
    Kernel::new([1, slots, columns], exprs, Core::Map, vec![output])
}

/// The kernel that turns a table of [`terms`] into the `views` of one tile of a system. `origins`
/// are each tile's first slice and first row.
pub(super) fn tile_views(
    system: &System,
    [slots, rows, slices]: [usize; 3],
    origins: [Arc<[i32]>; 2],
    table: Value,
    views: Value,
) -> Kernel {
    use Arithmetic::{Add, Mul};
    let (mut exprs, mut moves) = (Vec::new(), Vec::new());
    let mut push = |expr| {
        exprs.push(expr);
        exprs.len() - 1
    };
    let (extents, offsets) =
        ([system.grid.shape()[0], system.scan.shape()[1]], system.tile_offsets([slices, rows]));
    let [z, v] = [0, 1].map(|axis| {
        let origin = moved(&mut moves, origins[axis].clone(), 0, extents[axis], Boundary::Clamp);
        let parts = [Expr::Coordinate(0, vec![origin]), Expr::Constant(offsets[axis] as f32)];
        let parts = parts.map(&mut push);
        push(Expr::Map(Add, parts.into()))
    });
    let [own, by_z, by_v, by_both] = [0, 1, 2, 3].map(|index| push(term(table, index * VIEW)));
    let mut add_product = |sum, a, b| {
        let product = push(Expr::Map(Mul, vec![a, b]));
        push(Expr::Map(Add, vec![sum, product]))
    };
    let (at_z, per_row) = (add_product(own, z, by_z), add_product(by_v, z, by_both));
    add_product(at_z, v, per_row);
    Kernel { moves, ..of_geometry(views, [slots, VIEW], exprs) }
}
