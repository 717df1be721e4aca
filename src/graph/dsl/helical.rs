//! The backprojection of helical FBP.

use std::sync::Arc;

use super::{Projector, Tensor};
use crate::error::{Error, Result, require};
use crate::geometry::Helix;
use crate::graph::Shared;

/// The term with the weights' change is smooth, and needs only so many views in half a turn.
const FEWEST_VIEWS: f64 = 128.0;

impl<'g> Projector<'g> {
    /// A backprojection from a helix in which each level direction through a voxel counts once.
    ///
    /// It is [`weighted_back`](Self::weighted_back) with a weight for each voxel in each view. In a
    /// cone beam, weights that follow the filter need a second term: the [`back`](Self::back) of
    /// `by_change`, times the change of the weight from one view to the next, and times the voxel's
    /// magnification over the axis's. [`Fbp`](crate::algorithms::Fbp) makes both operands, and checks
    /// that the helix leaves no gap.
    ///
    /// The weights reach to the detector's edge, which is beyond the middle of its outermost rows. So
    /// the operands may have more rows than the scan, equally many at either end.
    #[track_caller]
    pub fn helical_back(
        &self,
        projections: Tensor<'g>,
        by_change: Option<Tensor<'g>>,
    ) -> Result<Tensor<'g>> {
        require!(self.subset.is_none(), "a subset has no `helical_back`; use all views");
        let [views, rows, columns] = self.range();
        let more_rows = projections.shape()[1].saturating_sub(rows) / 2;
        let shape = [views, rows + 2 * more_rows, columns];
        for given in by_change.into_iter().chain([projections]).map(Tensor::shape) {
            require!(given == shape, "`helical_back` needs the shape {shape:?}, not {given:?}");
        }
        let helix = Helix::of(self.scan().whole()).filter(|_| !self.is_slicewise());
        let helix = helix.ok_or_else(|| {
            Error::Invalid("`helical_back` needs a scan that rises as it turns".into())
        })?;
        let on_helix = |step: usize| -> Result<Self> {
            let kept = Vec::from_iter((0..views).step_by(step));
            let scan = self.scan().cropped(kept.iter().copied(), 0..rows, 0..columns)?;
            let own = self.graph.projector(&scan.padded(more_rows, [0; 2])?, self.grid());
            let own = own.with_model(self.model())?;
            let used = Shared(Arc::new(own.used.on_helix(&helix, &helix.spans(&kept))));
            Ok(Self { used, ..own })
        };
        let mut volume = on_helix(1)?.weighted_back(projections);
        if let Some(rays) = by_change {
            let step = views as f64 / (helix.ends[1] - helix.ends[0]) / FEWEST_VIEWS;
            let step = (step as usize).max(1);
            volume = volume + on_helix(step)?.back(rays.every(0, 0..views, step));
        }
        Ok(volume)
    }
}
