//! Objects, volumes and detectors that do not cover each other.

use super::{Fbp, Weighting, check_shape, fbp};
use crate::error::require;
use crate::{Error, Grid, Projector, Result, Scan, Tensor};

/// The share of the measured attenuation that lies on rays which miss the volume. Above a few
/// percent the object reaches outside, and a solver will pile that matter onto the volume's edge.
#[track_caller]
pub fn share_outside_volume<'g>(a: &Projector<'g>, line_integrals: Tensor<'g>) -> Tensor<'g> {
    a.row_sums().choose(0.0, line_integrals).sum().div_or_zero(line_integrals.sum())
}

/// The line integrals of what lies within the projector's grid, for a solver on a region.
///
/// [`Fbp`] reconstructs all that the scan sees, and the projections of what lies outside the grid
/// are subtracted. So the scan must circle the z axis, and the
/// detector must see the object's whole width.
pub fn subtract_outside<'g>(a: &Projector<'g>, line_integrals: Tensor<'g>) -> Result<Tensor<'g>> {
    Fbp::weighting(a.scan(), a.grid())?;
    require!(
        Fbp::is_circle(a.scan(), a.grid()),
        "what lies outside a region can be subtracted only on a level circle about z, since FBP \
         misses the ends of a helix and the missing cone of laminography; use a larger grid"
    );
    let projected = |a: &Projector<'g>| {
        let object = Fbp::default().reconstruct(a, line_integrals)?;
        zero_outside_field(a, object).map(|object| a.forward(object))
    };
    // As a difference of two projections, the outside fits the region whatever their voxels.
    let all =
        a.graph().projector(a.scan(), &surroundings(a.scan(), a.grid())?).with_model(a.model())?;
    let outside = projected(&all)? - projected(a)?;
    // What is left on rays that miss the region would mislead a solver's norms.
    Ok(a.row_sums().choose(line_integrals - outside, 0.0))
}

/// The slices of the field of view that the rays through a region cross.
pub(crate) fn surroundings(scan: &Scan, region: &Grid) -> Result<Grid> {
    let all = scan.fitted_grid(scan.default_voxel_mm())?;
    let rows = scan.rows_seeing(region, 0..region.shape()[0])?;
    require!(!rows.is_empty(), "no detector row sees these slices; choose others");
    all.sliced(scan.slices_seen(&all, rows)?)
}

/// Sets a volume to zero outside the field of view. That is the cylinder about the z axis which the
/// detector's shorter side sweeps, or in a whole turn its longer side.
pub fn zero_outside_field<'g>(a: &Projector<'g>, volume: Tensor<'g>) -> Result<Tensor<'g>> {
    check_shape("the volume", volume, a.domain())?;
    let (scan, reaches) = (a.scan().whole(), a.scan().whole().reaches_mm());
    let radius = bounding_sides(scan, a.grid()).into_iter().map(|side| reaches[side]);
    let radius = radius.fold(f64::INFINITY, f64::min);
    if radius < a.grid().voxel_mm()[2] / 2.0 {
        return Err(Error::Invalid(
            "no circle about the z axis is seen in every view; check the center, or drop the \
             option `circle`"
                .into(),
        ));
    }
    let [y, x] = [1, 2].map(|axis| {
        let (count, size) = (a.domain()[axis], a.grid().voxel_mm()[axis]);
        let first = a.grid().center_mm()[axis] - (count - 1) as f64 / 2.0 * size;
        // At full size these are worked out in the kernel that uses them.
        let index = a.graph().indices(axis, count).broadcast(a.domain());
        index * (size / radius) as f32 + (first / radius) as f32
    });
    Ok((x * x + y * y).less_or_equal(1.0).choose(volume, 0.0))
}

/// The edges of the detector that bound the field of view: 0 before the first column, and 1 after
/// the last. In a whole turn, the longer side of an offset detector sees what the shorter one
/// misses.
pub(crate) fn bounding_sides(scan: &Scan, grid: &Grid) -> Vec<usize> {
    let reaches = scan.reaches_mm();
    let longer = usize::from(reaches[1] > reaches[0]);
    let is_offset = reaches[longer] - reaches[1 - longer] > scan.default_voxel_mm()[2];
    let goes_round = fbp::is_whole_turn(scan)
        || matches!(Fbp::weighting(scan, grid), Ok(Weighting::OffsetDetector));
    if is_offset && goes_round { vec![longer] } else { vec![0, 1] }
}
