//! Filtered backprojection; for a cone beam, that of Feldkamp, Davis and Kress.

mod arc;
mod circle;
mod filter;
mod helix;
mod redundancy;

pub use filter::Filter;
pub use redundancy::Weighting;

use super::{Algorithm, Kind};
use crate::settings::Given;
use crate::{Boundary, Grid, Projector, Result, Scan, Setting, Tensor};
use circle::{Rays, View, per_view};
use helix::Coverage;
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

/// FBP and FDK, for scans that circle the z axis or wind along it, and for laminography. It picks
/// its [`Weighting`] from the geometry, and warns if views are missing.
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
        Ok(match Path::of(scan, grid)? {
            Path::Circle(redundancy) => redundancy.weighting(),
            Path::Helix(_) => Weighting::Helical,
        })
    }

    /// Whether it takes a scan, and that is a level circle.
    pub(crate) fn is_circle(scan: &Scan, grid: &Grid) -> bool {
        let others = [Weighting::Helical, Weighting::Laminography];
        Self::weighting(scan, grid).is_ok_and(|weighting| !others.contains(&weighting))
    }

    /// What no FBP of a sound scan of this kind can show, in a sentence.
    pub(crate) fn note(scan: &Scan, grid: &Grid) -> Result<Option<String>> {
        Ok(match Path::of(scan, grid)? {
            Path::Helix(coverage) => coverage.note(grid),
            Path::Circle(own) => (own.weighting() == Weighting::Laminography).then(|| {
                let views = circle::views(scan.whole(), grid);
                let tilt =
                    views.iter().map(|view| view.slope.abs()).sum::<f64>() / views.len() as f64;
                format!(
                    "laminography has a missing cone: no view measures the frequencies within \
                     {:.0} degrees of the z axis, so wide, flat layers fade and spread along z, \
                     and the values are not the true attenuation",
                    tilt.to_degrees()
                )
            }),
        })
    }

    /// Adds the reconstruction to the projector's graph, and returns the volume in 1/mm.
    pub fn reconstruct<'g>(
        &self,
        a: &Projector<'g>,
        line_integrals: Tensor<'g>,
    ) -> Result<Tensor<'g>> {
        super::check_shape("the projections", line_integrals, a.range())?;
        let warn = |warnings: &[String]| warnings.iter().for_each(|own| a.graph().warn(own));
        let volume = match Path::of(a.scan(), a.grid())? {
            Path::Circle(redundancy) => {
                warn(&redundancy.warnings);
                self.on_circle(&redundancy, a, line_integrals)
            }
            Path::Helix(coverage) => {
                warn(&coverage.warnings);
                coverage.reconstruct(self, a, line_integrals)
            }
        };
        Ok(volume?.named("volume"))
    }

    fn on_circle<'g>(
        &self,
        redundancy: &Redundancy,
        a: &Projector<'g>,
        line_integrals: Tensor<'g>,
    ) -> Result<Tensor<'g>> {
        let (g, (wide, rows, _)) =
            (a.graph(), self.widened(a.scan(), line_integrals, redundancy.margins)?);
        let views = circle::views(&wide, a.grid());
        let wide = g.projector(&wide, a.grid()).with_model(a.model())?;
        let mean =
            |column| line_integrals.crop(2, column..column + 1).sum_along(0) / a.range()[0] as f32;
        let level = redundancy.axis_column.map_or(g.scalar(0.0), mean);
        let mut weighted = weigh(&views, redundancy, rows, level);
        if let Some(bridge) = &redundancy.bridge {
            let bridged = weigh(&views, &bridge.whole_turn, rows, level);
            weighted = weighted + bridge.share(mean) * (bridged - weighted);
        }
        Ok(wide.weighted_back(self.filtered(weighted, &views)))
    }

    /// The scan and its rows with more columns before and after, and how many. Those are at least
    /// the `margins`, as far as a curved detector's fan has room.
    fn widened<'g>(
        &self,
        scan: &Scan,
        rows: Tensor<'g>,
        margins: [usize; 2],
    ) -> Result<(Scan, Tensor<'g>, [usize; 2])> {
        let most = scan.most_padding();
        let fade = if self.pad { scan.shape()[2].div_ceil(2).min(most) } else { 0 };
        let margins = margins.map(|margin| margin.clamp(fade, most));
        let rows = match fade {
            0 => rows.pad(2, margins, Boundary::Zero),
            _ => continued(rows, margins, fade),
        };
        Ok((scan.padded(0, margins)?, rows, margins))
    }

    fn filtered<'g>(&self, weighted: Tensor<'g>, views: &[View]) -> Tensor<'g> {
        let arc = arc_of(views);
        let tap = |lag| self.filter.tap(lag) * filter::bend(lag, arc).powi(2) as f32;
        weighted.named("weighted").convolve_rows(tap).named("filtered")
    }
}

/// How the source goes round the axis.
enum Path {
    Circle(Redundancy),
    Helix(Coverage),
}

impl Path {
    /// A few rows get the weights of the whole detector, so that they give the same slices.
    fn of(scan: &Scan, grid: &Grid) -> Result<Self> {
        let scan = scan.whole();
        circle::check(scan, grid)?;
        Ok(match helix::coverage(scan, grid)? {
            Some(coverage) => Path::Helix(coverage),
            None => Path::Circle(Redundancy::new(&circle::views(scan, grid), scan.shape())?),
        })
    }
}

/// The mean angle between a curved detector's columns.
fn arc_of(views: &[View]) -> Option<f64> {
    Some(views.iter().map(View::arc).sum::<Option<f64>>()? / views.len() as f64)
}

/// Whether the views of any scan, even a helix, go all the way round the z axis.
pub(super) fn is_whole_turn(scan: &Scan) -> bool {
    let angles = Vec::from_iter(scan.vectors().iter().map(|view| view[1].atan2(view[0])));
    arc::Arc::new(&angles, std::f64::consts::TAU).is_closed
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

/// Weights each ray before the filter.
fn weigh<'g>(
    views: &[View],
    redundancy: &Redundancy,
    rows: Tensor<'g>,
    level: Tensor<'g>,
) -> Tensor<'g> {
    let (g, range, arc) = (rows.graph(), rows.shape(), &redundancy.arc);
    let rays = Rays::new(g, views, range);
    let share = per_view(g, views, |index, view| view.weight(redundancy.gain * arc.shares[index]));
    let place = per_view(g, views, |index, _| arc.places[index]).broadcast(range);
    match views[0].distances {
        None => share * redundancy.weigh(rows, rays.y, place, level),
        Some(_) => {
            share * rays.ahead / rays.length()
                * redundancy.weigh(rows, (rays.y / rays.x).atan(), place, level)
        }
    }
}
