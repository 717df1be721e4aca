//! Whether the volume holds the whole object.

use crate::{Projector, Tensor};

/// The share of the measured attenuation that lies on rays which miss the volume. Above a few
/// percent the object reaches outside, and a solver will pile that matter onto the volume's edge.
#[track_caller]
pub fn share_outside_volume<'g>(a: &Projector<'g>, line_integrals: Tensor<'g>) -> Tensor<'g> {
    a.row_sums().choose(0.0, line_integrals).sum().div_or_zero(line_integrals.sum())
}
