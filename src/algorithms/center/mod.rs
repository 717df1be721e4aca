//! Finds the axis from rays that run along one line in opposite directions, and so must agree.
//!
//! `turn` pairs the views, `defects` finds the detector's bad columns, `pyramid` prepares the rays at
//! several scales, `mirror` compares them, and `peaks` tries every column. From the best of those,
//! each scale gives an estimate with its error, and the most precise one counts.

mod defects;
mod mirror;
mod peaks;
mod pyramid;
mod turn;

use ndarray::{Array3, ArrayView2, Axis};

pub(crate) use turn::spread;

use crate::error::require;
use crate::{Error, Orbit, Result, Surface};
use defects::Defects;
use mirror::Likeness;
use peaks::{LEAST_CORRELATION, LEAST_SIGNIFICANCE};
use pyramid::Level;
use turn::Turn;

/// The detector column that the central ray hits, from the line integrals `(view, column)` of a row
/// near it. The orbit's own center does not matter.
///
/// The views must span half a turn, less 10 degrees. The column is sought in the middle half of the
/// detector, and for a full turn up to 4% from its edges. It is an error if none stands out, or if
/// it may be off by over half a column (a thousandth of a detector of over 500).
pub fn find_center(orbit: &Orbit, sinogram: ArrayView2<'_, f32>) -> Result<f64> {
    let (views, columns) = (orbit.angles.len(), orbit.detector.columns);
    require!(
        sinogram.dim() == (views, columns) && views > 1,
        "finding the center needs several views, as a sinogram of {views} x {columns}"
    );
    let mut row = orbit.clone();
    (row.detector.rows, row.detector.center_row) = (1, 0.0);
    let read = |views: &[usize]| Ok(sinogram.select(Axis(0), views).insert_axis(Axis(1)));
    let center = Search::new(&row, usize::MAX, read)?.center(0.0)?.precise()?;
    Ok((100.0 * center.column.value).round() / 100.0)
}

/// A number that was found, and how far it may be off.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Estimate {
    pub value: f64,
    pub error: f64,
}

impl Estimate {
    /// Whether this agrees with another, and is more precise.
    fn refines(self, other: Self) -> bool {
        self.error < other.error && (self.value - other.value).abs() <= self.error + other.error
    }
}

/// What is compared of the rays.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Part {
    /// What is left of each column without its mean over the views. Nothing that is fixed to the
    /// detector is in that, so it has the first word.
    Moving,
    /// That mean, which is all there is of a sample that looks alike from both sides.
    Still,
}

/// The column in which the axis crosses the orbit's center row.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Center {
    pub column: Estimate,
    /// Whether nothing was seen to move, so that it rests on the sample's symmetry alone.
    pub is_of_symmetry: bool,
    columns: usize,
}

impl Center {
    /// Refuses one that is too uncertain for the detector's width.
    pub fn precise(self) -> Result<Self> {
        let Estimate { value, error } = self.column;
        require!(
            error <= 0.5f64.max(self.columns as f64 / 1000.0),
            "opposite rays agree best about the column {value:.1}, but that may be off by {error:.1}"
        );
        Ok(self)
    }
}

/// Some views of a scan, ready to be compared with their opposites. Rolls are in radians.
pub(crate) struct Search {
    turn: Turn,
    /// The numbers of the views that were read, and their line integrals.
    views: Vec<usize>,
    images: Array3<f32>,
    defects: Vec<Defects>,
    /// Of the angle under which the source sees a column, or on a curved detector that angle.
    tangent: f64,
    is_curved: bool,
    /// A row's height, and the height of the center row over the middle one, in columns.
    aspect: f64,
    center_height: f64,
    /// How many columns the sample can move between a direction and the nearest view. Finer detail
    /// would mislead. Over a full turn its pulls cancel, and this is zero.
    motion: f64,
}

impl Search {
    /// `read` gives the line integrals `(view, row, column)` of a rising list of about `most_views`.
    pub fn new(
        orbit: &Orbit,
        most_views: usize,
        read: impl FnOnce(&[usize]) -> Result<Array3<f32>>,
    ) -> Result<Self> {
        let (detector, [height, width]) = (orbit.detector, orbit.detector.pixel_mm);
        require!(detector.columns >= 8, "no center can be found in under 8 columns");
        require!(
            orbit.rise_per_turn_mm == 0.0,
            "no center can be found on a helix, whose opposite rays pass at other heights"
        );
        let turn = Turn::new(orbit, most_views, (1024 / detector.rows).clamp(48, 120))?;
        let (views, distance) = match orbit.source_to_detector_mm {
            Some(_) => (turn.all_views(), turn.step / 2.0),
            None => {
                let distances = turn.both_ways().map(|angle| turn.distance(angle));
                (turn.compared_views(), distances.fold(0.0, f64::max))
            }
        };
        let mut images = read(&views)?;
        require!(
            images.iter().all(|ray| ray.is_finite()),
            "no center can be found, as some line integrals are not finite"
        );
        Ok(Self {
            defects: defects::mend(&mut images),
            tangent: orbit.source_to_detector_mm.map_or(0.0, |mm| width / mm),
            is_curved: detector.surface == Surface::Curved,
            aspect: height / width,
            center_height: (detector.center_row - (detector.rows - 1) as f64 / 2.0) * height
                / width,
            motion: if turn.is_full { 0.0 } else { distance * detector.columns as f64 / 2.0 },
            turn,
            views,
            images,
        })
    }

    /// The center for a known roll, however imprecise.
    pub fn center(&self, roll: f64) -> Result<Center> {
        let last = self.images.dim().2 as f64 - 1.0;
        let margin = last * if self.turn.is_full { 0.04 } else { 0.25 };
        let moving = self.locate(roll, Part::Moving, None);
        let column = match moving {
            Some(moving) if moving.error <= 0.1 => Some(moving),
            Some(moving) => {
                let still = self.locate(roll, Part::Still, Some(moving.value));
                Some(still.filter(|still| still.refines(moving)).unwrap_or(moving))
            }
            None => self.locate(roll, Part::Still, None),
        };
        let Some(Estimate { value, error }) =
            column.filter(|column| (margin..=last - margin).contains(&column.value))
        else {
            return Err(Error::Invalid(format!(
                "no center between the columns {margin:.0} and {:.0} makes opposite rays agree",
                last - margin
            )));
        };
        let column = Estimate { value: value + self.center_height * roll.tan(), error };
        Ok(Center { column, is_of_symmetry: moving.is_none(), columns: self.images.dim().2 })
    }

    /// The center in the middle row by one part, sought everywhere or `near` a column.
    fn locate(&self, roll: f64, part: Part, near: Option<f64>) -> Option<Estimate> {
        let middle = (self.images.dim().2 - 1) as f64 / 2.0;
        let mut levels = self.pyramid(near.unwrap_or(middle), roll, 1);
        let start = near.or_else(|| peaks::best(&levels, part))?;
        if near.is_none() && (self.tangent != 0.0 || roll != 0.0) {
            levels = self.pyramid(start, roll, 1);
        }
        // A longer extrapolation shows how far the shorter one is off.
        let longer = (self.turn.seam > 0.0).then(|| self.pyramid(start, roll, 2));

        let (mut best, mut whole, mut contradicted) = (None::<Estimate>, 0.0f64, 0);
        for (index, level) in levels.iter().enumerate().rev() {
            let from =
                best.filter(|best| best.error < level.spacing).map_or(start, |best| best.value);
            let sum = (2.0 * level.place_of(from)).round() as usize;
            contradicted += usize::from(level.likeness(sum, part).is_contradicted());
            let Some((mut column, likeness)) = settle(level, from, part) else { continue };
            if let Some(longer) = &longer {
                let most = 5.0 * self.motion.powi(3) / level.spacing.powi(2);
                let shift = longer[index].fit(column.value, part).shift;
                column.error += shift.map_or(most, |shift| shift.value.abs().min(most));
            }
            whole = whole.max(likeness.whole_correlation());
            best = best.filter(|best| best.error <= column.error).or(Some(column));
        }
        // The other part must not speak against it. Stripes weaken the whole match, so that alone
        // does not count against what moves.
        best.filter(|_| match part {
            Part::Moving => whole >= LEAST_CORRELATION || 2 * contradicted < levels.len(),
            Part::Still => whole >= 0.8 || near.is_some(),
        })
    }

    /// The roll and the center that goes with it, from a guess of both. It is not refined further
    /// than to the error `enough`.
    pub fn roll(&self, center: f64, roll: f64, enough: f64) -> Option<[Estimate; 2]> {
        if self.images.dim().1 < 4 {
            return None;
        }
        let guess = [center - self.center_height * roll.tan(), roll];
        let [column, roll] = match self.lean(guess, Part::Moving) {
            Some(moving) if moving[1].error <= enough => moving,
            Some(moving) => {
                let still = self.lean(moving.map(|own| own.value), Part::Still);
                still.filter(|still| still[1].refines(moving[1])).unwrap_or(moving)
            }
            None => self.lean(guess, Part::Still)?,
        };
        Some([
            Estimate { value: column.value + self.center_height * roll.value.tan(), ..column },
            roll,
        ])
    }

    /// Newton's method for the center in the middle row and the roll. Each step is that of the level
    /// which knows the roll best.
    fn lean(&self, [mut center, mut roll]: [f64; 2], part: Part) -> Option<[Estimate; 2]> {
        let (_, rows, columns) = self.images.dim();
        let radius = (rows as f64 * self.aspect).max(columns as f64) / 2.0;
        for _ in 0..12 {
            let levels = self.pyramid(center, roll, 1);
            // An angle needs no more columns.
            let levels = levels.iter().filter(|level| level.slopes.dim().1 <= 512);
            let mut fits =
                Vec::from_iter(levels.map(|level| (level.spacing, level.fit(center, part))));
            fits.retain(|(_, fit)| is_match(&fit.likeness));
            // A ball looks the same at any roll. Only the blur of the coarser levels makes it oval.
            let is_ball = part == Part::Still && fits.first()?.1.leverage < 0.5;
            let fits = fits.iter().filter_map(|(spacing, fit)| Some((*spacing, fit.both?)));
            let (spacing, [shift, turn]) =
                fits.min_by(|a, b| a.1[1].error.total_cmp(&b.1[1].error))?;
            let damping =
                (spacing / shift.value.abs().max(radius * turn.value.abs() / 2.0)).min(1.0);
            (center, roll) = (center + damping * shift.value, roll + damping * turn.value);
            if damping == 1.0 && turn.value.abs() <= (turn.error / 4.0).max(0.02 / radius) {
                let found = [Estimate { value: center, ..shift }, Estimate { value: roll, ..turn }];
                return (!is_ball).then_some(found);
            }
        }
        None
    }
}

/// Whether a level sees more than noise. It may see little, if others have found the center.
fn is_match(likeness: &Likeness) -> bool {
    let correlation = likeness.correlation(0.0);
    correlation >= LEAST_CORRELATION / 2.0
        && likeness.significance(correlation) >= LEAST_SIGNIFICANCE
}

/// Newton's method for the center on one level.
fn settle(level: &Level, mut center: f64, part: Part) -> Option<(Estimate, Likeness)> {
    let mut earlier: Option<(f64, f64)> = None;
    for _ in 0..8 {
        let fit = level.fit(center, part);
        let shift = fit.shift?;
        // The finest detail makes the steps too long, which the last one shows.
        let excess = earlier.map_or(1.0, |(from, step)| (step - shift.value) / (center - from));
        let step = shift.value / excess.max(1.0);
        earlier = Some((center, shift.value));
        center += step.clamp(-0.5 * level.spacing, 0.5 * level.spacing);
        if step.abs() <= (shift.error / 10.0).clamp(0.003, 0.05 * level.spacing) {
            let column = Estimate { value: center, ..shift };
            return is_match(&fit.likeness).then_some((column, fit.likeness));
        }
    }
    None
}
