//! Filtered backprojection; for a cone beam, that of Feldkamp, Davis and Kress.

mod arc;
mod circle;
mod filter;
mod redundancy;

use glam::DVec3;
use ndarray::Array3;

pub use filter::Filter;
pub use redundancy::Weighting;

use super::{Algorithm, Kind};
use crate::settings::Given;
use crate::{Beam, Boundary, Grid, Projector, Result, Scan, Setting, Tensor};
use circle::View;
use redundancy::Redundancy;

pub(crate) const FILTER: Setting<Filter> =
    Setting::choice("filter", "The window of FBP's ramp filter", Filter::ALL, |filter| {
        filter.name()
    })
    .default("ram-lak");
pub(crate) const PAD: Setting<bool> =
    Setting::flag("pad", "Extend the rows, for an object wider than the detector");

pub(super) fn algorithm() -> Algorithm {
    let algorithm =
        Algorithm::new("fbp", "Filtered backprojection; fdk is the same", Kind::Analytic, |task| {
            task.fbp()
        });
    algorithm.also_named("fdk").takes(&FILTER).takes(&PAD)
}

/// FBP and FDK, for scans that circle the z axis. It picks its [`Weighting`] from the geometry, and
/// warns if the views do not cover half a turn and the fan's angle.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Fbp {
    filter: Filter,
    pad: bool,
}

impl Fbp {
    pub(crate) fn from_options(given: &Given) -> Self {
        Self { filter: given.get(&FILTER), pad: given.has(&PAD) }
    }

    /// Chooses the filter; Ram-Lak by default.
    pub fn filter(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }

    /// For an object wider than the detector: continues each row at its slope until it fades to
    /// zero, within half its length. That takes away the bright rim.
    pub fn pad(self, pad: bool) -> Self {
        Self { pad, ..self }
    }

    /// The weights that a scan gets.
    pub fn weighting(scan: &Scan, grid: &Grid) -> Result<Weighting> {
        Ok(redundancy(scan, grid)?.weighting())
    }

    /// Adds the reconstruction to the projector's graph, and returns the volume in 1/mm.
    pub fn reconstruct<'g>(
        &self,
        a: &Projector<'g>,
        line_integrals: Tensor<'g>,
    ) -> Result<Tensor<'g>> {
        super::check_shape("the projections", line_integrals, a.range())?;
        let (g, columns) = (a.graph(), a.range()[2]);
        let redundancy = redundancy(a.scan(), a.grid())?;
        redundancy.warnings.iter().for_each(|warning| g.warn(warning));

        let fade = if self.pad { columns.div_ceil(2) } else { 0 };
        let margins = redundancy.margins.map(|margin| margin.max(fade));
        let wide = g.projector(&widened(a.scan(), margins)?, a.grid()).with_model(a.model())?;
        let rows = match self.pad {
            true => continued(line_integrals, margins, fade),
            false => line_integrals.pad(2, margins, Boundary::Zero),
        };
        let mean =
            |column| line_integrals.crop(2, column..column + 1).sum_along(0) / a.range()[0] as f32;
        let level = redundancy.axis_column.map_or(g.scalar(0.0), mean);
        let mut weighted = weigh(&wide, &redundancy, rows, level)?;
        if let Some(bridge) = &redundancy.bridge {
            let bridged = weigh(&wide, &bridge.whole_turn, rows, level)?;
            weighted = weighted + bridge.share(mean) * (bridged - weighted);
        }
        let filtered = weighted.named("weighted").convolve_rows(|lag| self.filter.tap(lag));
        Ok(wide.weighted_back(filtered.named("filtered")).named("volume"))
    }
}

/// Whether the views of any scan, even a helix, go all the way round the z axis.
pub(super) fn is_whole_turn(scan: &Scan) -> bool {
    let angles = Vec::from_iter(scan.vectors().iter().map(|view| view[1].atan2(view[0])));
    arc::Arc::new(&angles, std::f64::consts::TAU).is_closed
}

/// A few rows get the weights of the whole detector, so that they give the same slices.
fn redundancy(scan: &Scan, grid: &Grid) -> Result<Redundancy> {
    Redundancy::new(&circle::views(scan.whole(), grid)?, scan.whole().shape())
}

/// Pads each end of the rows with a parabola that reaches zero within `fade` columns.
fn continued(rows: Tensor<'_>, margins: [usize; 2], fade: usize) -> Tensor<'_> {
    let (last, padded) = (rows.shape()[2] - 1, rows.pad(2, margins, Boundary::Clamp));
    // The slope is taken over a stretch, or noise would decide it.
    let stretch = last.div_ceil(16);
    let column =
        rows.graph().indices(2, padded.shape()[2]).broadcast(padded.shape()) - margins[0] as f32;
    let ends = [(0, stretch, -column), (last, last - stretch, column - last as f32)];
    ends.into_iter().fold(padded, |padded, (end, inside, beyond)| {
        let [end, inside] = [end, inside].map(|at| rows.crop(2, at..at + 1));
        let rate = (inside - end).div_or_zero(2.0 * stretch as f32 * end).max(1.0 / fade as f32);
        let left = (1.0 - rate * beyond.max(0.0)).max(0.0);
        padded * left * left
    })
}

/// The same scan with more columns on either side.
fn widened(scan: &Scan, [before, after]: [usize; 2]) -> Result<Scan> {
    let [_, rows, columns] = scan.shape();
    let vectors = scan.vectors().iter().copied().map(|mut view| {
        (3..6).for_each(|axis| view[axis] += (after as f64 - before as f64) / 2.0 * view[axis + 3]);
        view
    });
    let wide = |rows| Scan::from_vectors(scan.beam(), rows, before + columns + after, vectors);
    if scan.is_stack() { wide(1)?.stacked(rows) } else { wide(rows) }
}

/// Weights each ray before the filter.
fn weigh<'g>(
    a: &Projector<'g>,
    redundancy: &Redundancy,
    rays: Tensor<'g>,
    level: Tensor<'g>,
) -> Result<Tensor<'g>> {
    let (g, views, range) = (a.graph(), circle::views(a.scan(), a.grid())?, a.range());
    let per_view = |number: &dyn Fn(usize, &View) -> f64| {
        g.table(
            Array3::from_shape_fn([range[0], 1, 1], |(index, ..)| {
                number(index, &views[index]) as f32
            })
            .view(),
        )
    };
    // At full size the filter's kernel works these out itself, and no small kernels are needed.
    let [row, column] = [1, 2].map(|axis| g.indices(axis, range[axis]).broadcast(range));
    let [x, y, z] = [0, 1, 2].map(|axis| {
        let part = |of: fn(&View) -> DVec3| {
            per_view(&|_, view| {
                of(view)[axis] / view.distances.map_or(1.0, |(_, to_detector)| to_detector)
            })
        };
        part(|view| view.corner) + part(|view| view.column) * column + part(|view| view.row) * row
    });
    let share = per_view(&|index, view| {
        let speed = view.distances.map_or(1.0, |(to_axis, to_detector)| to_axis / to_detector);
        redundancy.gain * redundancy.arc.shares[index] * speed / view.spacing
    });
    let place = per_view(&|index, _| redundancy.arc.places[index]).broadcast(range);
    Ok(match a.scan().beam() {
        Beam::Parallel => share * redundancy.weigh(rays, y, place, level),
        Beam::Cone => {
            share * x / (x * x + y * y + z * z).sqrt()
                * redundancy.weigh(rays, (y / x).atan(), place, level)
        }
    })
}
