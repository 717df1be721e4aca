//! FBP for a helix.
//!
//! Which views share a line through a voxel depends on that voxel, so the weights that count each
//! line once must follow the filter. Noo, Defrise, Clackdoyle and Kudo (2002) showed that a fan allows
//! that, if the rays are differentiated along the source's path and filtered by Hilbert's kernel.
//! Integrated by parts, their formula needs no differences between views. It is then FDK with those
//! weights, and two small terms in the Hilbert transform. One is for the change of the weights. The
//! other is for the rise, and amounts to filtering along the helix's tangent.

use std::f64::consts::{PI, TAU};

use super::circle::{self, LENIENCE, Rays, View, per_view};
use super::filter::hilbert;
use super::{Fbp, redundancy};
use crate::error::require;
use crate::geometry::Helix;
use crate::{Beam, Boundary, Grid, Projector, Result, Scan, Tensor};

/// How far a view may be above or below the helix, in rows.
const STRAY: f64 = 1.0;
/// The detector sees to the edge of its outermost rows, and a view stands for a little more than
/// that. So those rows are repeated this often.
const MORE_ROWS: usize = 2;

/// A helix that FBP takes, for one grid.
pub(super) struct Coverage {
    helix: Helix,
    /// The heights between which the volume is seen from every direction.
    complete_mm: [f64; 2],
    pub warnings: Vec<String>,
}

/// None for a circle.
pub(super) fn coverage(scan: &Scan, grid: &Grid) -> Result<Option<Coverage>> {
    let helix = Helix::of(scan).filter(|_| !circle::is_planar(scan, grid));
    let rises = match scan.beam() {
        Beam::Cone => circle::source_rises(scan, grid),
        // The circle's FBP takes a detector that only drifts.
        Beam::Parallel => helix.as_ref().is_some_and(|helix| {
            let span = helix.ends[1] - helix.ends[0];
            let heights =
                helix.rise_mm * span / (scan.shape()[1] as f64 * scan.view(0).row.length());
            heights > 1.0 || heights > 0.25 && helix.stray <= STRAY && span >= helix.least_span(0.0)
        }),
    };
    match helix {
        _ if !rises => Ok(None),
        Some(helix) if helix.stray <= LENIENCE * STRAY => {
            Coverage::new(helix, scan, grid).map(Some)
        }
        Some(Helix { stray, .. }) => Err(circle::refusal(&format!(
            "its height strays {stray:.2} rows from the nearest helix, and the limit is {STRAY}"
        ))),
        None => Err(circle::refusal("the source's height changes, and not with its angle")),
    }
}

impl Coverage {
    fn new(helix: Helix, scan: &Scan, grid: &Grid) -> Result<Self> {
        let views = circle::views(scan, grid);
        if views.iter().any(|view| view.is_oblique) {
            return Err(circle::refusal("it both rises and is tilted, as for laminography"));
        } else if helix.rows_mm[0] >= 0.0 || helix.rows_mm[1] <= 0.0 {
            return Err(circle::refusal("its detector does not reach the source's height"));
        }
        let [before, after] = scan.reaches_mm();
        let field = before.min(after);
        let mut warnings = Vec::from_iter(redundancy::one_sided([field, before.max(after)])?);
        let [y, x] = [1, 2].map(|axis| {
            grid.center_mm()[axis].abs() + grid.shape()[axis] as f64 * grid.voxel_mm()[axis] / 2.0
        });
        let [radius, corners] = [x.max(y), x.hypot(y)].map(|mm| mm.min(field));

        let (pitch, most) = (helix.pitch(), helix.most_pitch(radius));
        let mut radii = (1..=200).rev().map(|step| corners * f64::from(step) / 200.0);
        let whole = radii.find(|&radius| helix.most_pitch(radius) >= pitch);
        require!(
            pitch <= LENIENCE * most,
            "the helix leaves gaps: it rises {} mm a turn, a pitch of {pitch:.2}, but within \
             {radius} mm of the axis this detector allows {} mm, a pitch of {most:.2}; use {}an \
             iterative method such as SIRT or OS-SART",
            Short(2.0 * helix.rise_mm),
            Short(2.0 * helix.rise_mm * most / pitch),
            whole.map_or(String::new(), |mm| format!(
                "a volume within {} mm of the axis, or ",
                Short(mm)
            )),
            radius = Short(radius),
        );
        if pitch > LENIENCE * helix.most_pitch(corners) {
            warnings.push(format!(
                "missing data: at a pitch of {pitch:.2} the helix leaves gaps in the volume's \
                 corners, beyond {} mm from the axis, so expect streaks there",
                Short(whole.unwrap_or(radius).max(radius))
            ));
        }
        let (span, least) = (helix.ends[1] - helix.ends[0], helix.least_span(corners));
        if span < least {
            return Err(circle::refusal(&format!(
                "it rises as it turns by only {:.0} degrees, and such a helix needs {:.0}",
                180.0 * span,
                (180.0 * least).ceil()
            )));
        }
        warnings.extend(hole(&helix));
        let mut coverage = Self { complete_mm: helix.complete_mm(radius), helix, warnings };
        if coverage.complete_slices(grid).is_empty() {
            let [low, high] = coverage.complete_mm.map(Short);
            let seen = match low.0 < high.0 {
                true => format!("sees only z from {low} to {high} mm"),
                false => "is too short to see any slice".into(),
            };
            coverage.warnings.push(format!(
                "missing data: the helix {seen} from every direction, so expect shading and \
                 streaks in all of the volume"
            ));
        }
        Ok(coverage)
    }

    fn complete_slices(&self, grid: &Grid) -> std::ops::Range<usize> {
        let (count, [low, high]) = (grid.shape()[0], self.complete_mm);
        let slice =
            |mm: f64| (mm - grid.center_mm()[0]) / grid.voxel_mm()[0] + (count - 1) as f64 / 2.0;
        slice(low).ceil() as usize..((slice(high) + 1.0) as usize).min(count)
    }

    /// Names the slices that can be trusted, unless those are all or none.
    pub fn note(&self, grid: &Grid) -> Option<String> {
        let (slices, [low, high]) = (self.complete_slices(grid), self.complete_mm.map(Short));
        (1..grid.shape()[0]).contains(&slices.len()).then(|| {
            format!(
                "the helix sees z from {low} to {high} mm from every direction, which is the \
                 volume's slices {}:{}; the others lack views, and are shaded and streaked",
                slices.start, slices.end
            )
        })
    }

    pub fn reconstruct<'g>(
        &self,
        fbp: &Fbp,
        a: &Projector<'g>,
        line_integrals: Tensor<'g>,
    ) -> Result<Tensor<'g>> {
        let (g, helix, [count, _, columns]) = (a.graph(), &self.helix, a.range());
        let tall = line_integrals.pad(1, [MORE_ROWS; 2], Boundary::Clamp);
        let (wide, rows, [before, _]) =
            fbp.widened(&a.scan().padded(MORE_ROWS, [0; 2])?, tall, [0; 2])?;
        let (views, narrow) = (circle::views(&wide, a.grid()), before..before + columns);
        let rays = Rays::shared(g, &views, wide.shape());
        let spans = helix.spans(&Vec::from_iter(0..count));
        let radians = |index: usize| PI * (spans[index][1] - spans[index][0]);
        let share = per_view(g, &views, |index, view| view.weight(radians(index)));
        let Some(radius) = Some(helix.radius_mm).filter(|radius| radius.is_finite()) else {
            return a.helical_back(fbp.filtered(share * rows, &views).crop(2, narrow), None);
        };
        let ramp = fbp.filtered(share * rays.ahead / rays.length() * rows, &views);

        // The transform is taken along the source's way up the helix.
        let way = |view: &View| -helix.hand * view.column.y.signum();
        let scale = per_view(g, &views, |_, view| -way(view) / (TAU * radius));
        let (turned, arc) = (scale / rays.length() * rows, super::arc_of(&views));
        let turned = turned.convolve_rows(|lag| hilbert(lag, arc)).named("hilbert");
        let slope = turned.shift(1, 1, Boundary::Clamp) - turned.shift(1, -1, Boundary::Clamp);
        let slope = slope
            * per_view(g, &views, |index, view| {
                radians(index) * radius
                    / view.distances.map_or(1.0, |(_, mm)| mm)
                    / (2.0 * view.row.z)
            });
        // A curved row lies in no plane, so a voxel drifts across it even on a circle.
        let mut rise = g.scalar((helix.rise_mm / PI) as f32);
        if arc.is_some() {
            rise = rise + (helix.hand * radius) as f32 * rays.y * rays.z;
        }
        let [ramp, turned] = [ramp - rise * slope, turned].map(|own| own.crop(2, narrow.clone()));
        a.helical_back(ramp, Some(turned))
    }
}

/// A warning if some neighbouring views are much further apart than the rest.
fn hole(helix: &Helix) -> Option<String> {
    let mut angles = helix.angles.clone();
    angles.sort_by(f64::total_cmp);
    let widest = angles.windows(2).map(|pair| 180.0 * (pair[1] - pair[0])).fold(0.0, f64::max);
    let usual = 180.0 * (helix.ends[1] - helix.ends[0]) / angles.len() as f64;
    (widest > (4.0 * usual).max(10.0)).then(|| {
        format!(
            "missing data: the helix has no views for {widest:.0} degrees, so expect streaks at \
             that height; an iterative method does better"
        )
    })
}

/// A length with four significant digits.
#[derive(Clone, Copy)]
struct Short(f64);

impl std::fmt::Display for Short {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let decimals = (3.0 - self.0.abs().log10().floor()).min(12.0) as usize;
        write!(f, "{:.decimals$}", self.0)
    }
}
