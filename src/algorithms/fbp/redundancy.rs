//! Chooses weights under which the rays along each line count once in all.

use std::f64::consts::{FRAC_PI_2, PI, TAU};
use std::fmt;

use super::arc::Arc;
use super::circle::View;
use crate::error::require;
use crate::{Result, Shape, Tensor};

/// How [`Fbp`](super::Fbp) counts lines that were measured twice. Under each, a view is also
/// weighted by the angular gaps beside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Weighting {
    /// By those gaps alone.
    Gaps,
    /// Parker's weights, for a cone that does not go all the way round.
    Parker,
    /// Smooth weights across the overlap, for a whole turn with the axis off the detector's middle.
    /// The turn may have holes.
    OffsetDetector,
    /// For a helix: weights for each voxel in each view, which follow the filter.
    Helical,
    /// For a beam that leans against the axis. No line is measured twice, so a whole turn is needed.
    Laminography,
}

impl fmt::Display for Weighting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Weighting::Gaps => "angular gaps",
            Weighting::Parker => "Parker",
            Weighting::OffsetDetector => "offset detector",
            Weighting::Helical => "helical",
            Weighting::Laminography => "laminography",
        })
    }
}

/// From this distance of the axis from the detector's middle, in widths, the offset is taken to be
/// meant: the object is likely to be wider than the shorter side.
const MEANT_SHIFT: f64 = 0.1;
/// Holes are bridged from this distance on, if together they are at most this share of the turn.
const BRIDGED_SHIFT: f64 = 0.02;
const MOST_BRIDGED: f64 = 1.0 / 3.0;

pub(super) struct Redundancy {
    weighting: Weighting,
    pub bridge: Option<Box<Bridge>>,
    pub arc: Arc,
    /// Multiplies the arc's shares. It makes up for holes, so that the volume's mean is kept.
    pub gain: f64,
    /// The columns to add on either side, for filtered rows to reach as far as the longer side
    /// does.
    pub margins: [usize; 2],
    /// The column nearest the axis, unless the rows are rolled: the two sides of a row would then
    /// see other heights.
    pub axis_column: Option<usize>,
    pub warnings: Vec<String>,
    /// The offsets that every view and row reaches on the shorter and the longer side, signed so
    /// that the longer one is ahead.
    reach: [f64; 2],
    ahead: f64,
}

/// Second weights, for an offset detector whose turn has holes.
///
/// A short scan's weights are exact if the shorter side sees the whole object, and far off if not.
/// A whole turn's weights suit any object, but the holes leave streaks. So the data decide.
pub(super) struct Bridge {
    pub whole_turn: Redundancy,
    /// The share of the turn that has no views.
    missing: f64,
    /// The columns at the shorter side's edge, at the axis, and at the longer side's edge.
    columns: [usize; 3],
}

impl Bridge {
    /// How much each row takes of these weights, from 0 to 1, given a column's `mean` over the
    /// views. The streaks grow with the holes, and the other error with what is cut off.
    pub fn share<'g>(&self, mean: impl Fn(usize) -> Tensor<'g>) -> Tensor<'g> {
        let [short, axis, long] = self.columns.map(mean);
        let cut_off = (short - long).div_or_zero(axis.abs().max(short.abs()));
        smooth_step(cut_off / self.missing as f32 - 0.5)
    }
}

impl Redundancy {
    pub fn new(views: &[View], shape: Shape) -> Result<Self> {
        let turn = Arc::new(&angles(views), TAU);
        match views.iter().any(|view| view.is_oblique) {
            true => Self::oblique(turn, views, shape),
            false => Self::over(turn, views, shape),
        }
    }

    fn oblique(arc: Arc, views: &[View], [_, rows, columns]: Shape) -> Result<Self> {
        let edges = |view: &View| {
            [-0.5, columns as f64 - 0.5].map(|column| view.pixel((rows / 2) as f64, column).y)
        };
        let [behind, before] = reaches(views.iter().map(edges));
        let reach = [behind.min(before), behind.max(before)];
        let mut warnings = Vec::from_iter(one_sided(reach)?);
        if arc.covered < TAU - 1e-6 {
            warnings.push(format!(
                "missing data: the views cover {:.0} degrees, and FBP needs 360 for laminography, \
                 so expect shading and streaks; an iterative method does better",
                arc.covered.to_degrees()
            ));
        }
        let (weighting, gain) = (Weighting::Laminography, PI / arc.covered);
        let (bridge, margins, axis_column, ahead) = Default::default();
        Ok(Self { weighting, bridge, arc, gain, margins, axis_column, warnings, reach, ahead })
    }

    /// The weights that it is likely to use.
    pub fn weighting(&self) -> Weighting {
        match self.bridge.is_some() && shift(self.reach) > MEANT_SHIFT {
            true => Weighting::OffsetDetector,
            false => self.weighting,
        }
    }

    fn over(turn: Arc, views: &[View], shape @ [_, rows, columns]: Shape) -> Result<Self> {
        let edges = |view: &View, row: usize| {
            [-0.5, columns as f64 - 0.5].map(|column| view.offset(row as f64, column))
        };
        let [behind, before] =
            reaches(views.iter().flat_map(|view| [edges(view, 0), edges(view, rows - 1)]));
        let (short, long) = (behind.min(before), behind.max(before));
        check_axis(short)?;
        let (shift, angles, cone) =
            (shift([short, long]), angles(views), views[0].distances.is_some());
        let (is_offset, missing) = (shift * columns as f64 >= 1.0, 1.0 - turn.covered / TAU);
        let is_bridged =
            !turn.is_closed && is_offset && shift >= BRIDGED_SHIFT && missing <= MOST_BRIDGED;
        let (weighting, arc) = match (turn.is_closed, cone) {
            (true, _) if is_offset => (Weighting::OffsetDetector, turn),
            (true, true) => (Weighting::Gaps, turn),
            (false, true) => (Weighting::Parker, turn),
            (_, false) => (Weighting::Gaps, Arc::new(&angles, PI)),
        };
        let gain = match weighting {
            Weighting::Parker => arc.length.max(PI) / arc.covered,
            _ => PI / arc.covered,
        };

        let mut warnings = Vec::new();
        let needed = PI + if cone { 2.0 * short } else { 0.0 };
        let has_holes = arc.length - arc.covered > 1e-6;
        if has_holes || !arc.is_closed && arc.length < needed {
            warnings.push(format!(
                "missing data: the views cover {:.0} degrees{}, and FBP needs {:.0} in one piece \
                 for this beam, so expect shading and streaks; an iterative method does better",
                arc.covered.to_degrees(),
                if has_holes { " with holes" } else { "" },
                needed.to_degrees().ceil()
            ));
        }
        let mut margins = [0; 2];
        if weighting == Weighting::OffsetDetector || is_bridged {
            let is_plane = cone && views[0].arc().is_none();
            let flat = |offset: f64| if is_plane { offset.tan() } else { offset };
            let extra = (flat(long) - flat(short)) / (flat(long) + flat(short)) * columns as f64;
            for view in views {
                margins[usize::from((view.column.y > 0.0) != (before > behind))] =
                    extra.ceil() as usize + 1;
            }
        }
        if shift > MEANT_SHIFT && is_bridged {
            warnings.push(format!(
                "missing data: an offset detector needs a whole turn, and this one lacks {:.0} \
                 degrees, so expect streaks if the object is wider than the circle that the \
                 shorter side sweeps; an iterative method does better",
                360.0 * missing
            ));
        } else if shift > MEANT_SHIFT && weighting != Weighting::OffsetDetector {
            warnings.push(format!(
                "the axis is {:.0}% of the detector's width from its middle, and without a whole \
                 turn FBP is right only within the circle that the shorter side sweeps",
                100.0 * shift
            ));
        }
        let distance = |column: usize| views[0].offset((rows / 2) as f64, column as f64).abs();
        let axis_column = (0..columns).min_by(|&a, &b| distance(a).total_cmp(&distance(b)));
        let is_level =
            |view: &View| view.column.z.abs() * (columns as f64) < view.row.length() / 4.0;
        let bridge = axis_column.filter(|_| is_bridged).map(|axis| {
            let last = columns - 1;
            let columns = if 2 * axis < last { [0, axis, last] } else { [last, axis, 0] };
            let whole_turn = Self::over(Arc::bridged(&angles), views, shape)?;
            Ok(Box::new(Bridge { whole_turn, missing, columns }))
        });
        let axis_column = axis_column.filter(|_| views.iter().all(is_level));
        Ok(Self {
            weighting,
            bridge: bridge.transpose()?,
            arc,
            gain,
            margins,
            axis_column,
            warnings,
            reach: [short, long],
            ahead: (before - behind).signum(),
        })
    }

    /// Weights rays that pass the axis at `offset`, in views at `place` on the arc. `level` is
    /// about what the rays through the axis measure.
    pub fn weigh<'g>(
        &self,
        rays: Tensor<'g>,
        offset: Tensor<'g>,
        place: Tensor<'g>,
        level: Tensor<'g>,
    ) -> Tensor<'g> {
        match self.weighting {
            Weighting::Gaps | Weighting::Helical | Weighting::Laminography => rays,
            Weighting::Parker => {
                let (length, spare) = (self.arc.length as f32, (self.arc.length - PI) as f32);
                let rise = |angle: Tensor<'g>, twice_seen: Tensor<'g>| {
                    smooth_step(angle / twice_seen.max(1e-6))
                };
                rays * rise(place, spare - 2.0 * offset)
                    * rise(length - place, spare + 2.0 * offset)
            }
            Weighting::OffsetDetector => {
                // Equal weights give the least noise, so a small shift changes only the edges.
                let [short, long] = self.reach;
                let (width, offset) = (
                    (4.0 * (long - short)).clamp(short / 8.0, 2.0 * short) as f32,
                    self.ahead as f32 * offset,
                );
                let inside = |offset: Tensor<'g>| smooth_step((short as f32 + offset) / width);
                let weight = 2.0 * inside(offset) / (inside(offset) + inside(-offset));
                // A narrow overlap makes a cliff that the pixels sample badly. A bump that is the
                // same in every view and on both sides needs no weights, and takes most of it away.
                let bump = level * smooth_step(1.0 - offset.abs() / long as f32);
                bump + weight * (rays - bump)
            }
        }
    }
}

/// How far all of some rows reach to either side of the axis, from the offsets of their ends.
fn reaches(rows: impl Iterator<Item = [f64; 2]>) -> [f64; 2] {
    rows.fold([f64::INFINITY; 2], |[behind, before], [first, last]| {
        [behind.min(-first.min(last)), before.min(first.max(last))]
    })
}

fn check_axis(shorter_reach: f64) -> Result<()> {
    require!(
        shorter_reach > 0.0,
        "FBP needs the axis on the detector, or no ray crosses the volume's middle; check the \
         center, or use an iterative method"
    );
    Ok(())
}

/// For a scan in which an offset detector's longer side cannot stand in for its shorter one: a
/// warning, if the offset looks meant.
pub(super) fn one_sided(reach: [f64; 2]) -> Result<Option<String>> {
    check_axis(reach[0])?;
    Ok((shift(reach) > MEANT_SHIFT).then(|| {
        format!(
            "the axis is {:.0}% of the detector's width from its middle, and for this scan FBP is \
             right only if the shorter side sees all of the object; an iterative method needs no \
             such thing",
            100.0 * shift(reach)
        )
    }))
}

fn angles(views: &[View]) -> Vec<f64> {
    views.iter().map(|view| view.angle).collect()
}

/// The distance of the axis from the detector's middle, in widths.
fn shift([short, long]: [f64; 2]) -> f64 {
    (long - short) / (long + short) / 2.0
}

/// From 0 to 1 as its argument goes from 0 to 1.
fn smooth_step(t: Tensor<'_>) -> Tensor<'_> {
    let sine = (FRAC_PI_2 as f32 * t.max(0.0).min(1.0)).sin();
    sine * sine
}
