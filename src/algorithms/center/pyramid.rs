//! The rays to be compared, at ever coarser scales.
//!
//! They are sorted into parallel beams and turned upright, so that each image is the mirror image of
//! its opposite. Only their slopes along the rows are kept, which a beam that fades does not change.

use ndarray::{Array2, Array3, ArrayView1, ArrayViewMut1, ArrayViewMut2, Axis, Zip, s};

use super::Search;
use super::defects::Flaw;

/// No level is made with fewer columns.
const NARROWEST: usize = 24;
/// A bell whose standard deviation is one column.
const BLUR: [f32; 5] = [0.0625, 0.25, 0.375, 0.25, 0.0625];

/// One scale. The arrays are `(row, column, direction)`, with the opposite directions last.
pub(super) struct Level {
    pub slopes: Array3<f32>,
    /// The share of each that was not measured.
    pub missing: Array3<f32>,
    /// One for all directions.
    pub variance: Array3<f32>,
    /// From one column to the next and from one row to the next, in the detector's columns.
    pub spacing: f64,
    pub height: f64,
    /// How far its first row lies from the images' middle one, in the same unit.
    pub first_height: f64,
    /// The same for a cone's central plane.
    pub center_height: f64,
    /// How far apart in height two opposite rays may show a feature, for each unit from that plane.
    /// Over a full turn that cancels, and this is zero.
    pub parallax: f64,
}

impl Level {
    /// Where one of the detector's columns lies among this level's. The first slope lies between
    /// the columns 0 and 1.
    pub fn place_of(&self, column: f64) -> f64 {
        column / self.spacing - 0.5
    }

    pub fn column_at(&self, place: f64) -> f64 {
        (place + 0.5) * self.spacing
    }

    pub fn height_of(&self, row: usize) -> f64 {
        self.first_height + row as f64 * self.height
    }

    fn map(&self, change: impl Fn(&Array3<f32>, Option<f32>) -> Array3<f32>) -> Self {
        let (slopes, missing) = (change(&self.slopes, Some(0.0)), change(&self.missing, Some(1.0)));
        Self { slopes, missing, variance: change(&self.variance, None), ..*self }
    }

    fn blurred_along_rows(&self) -> Self {
        self.map(|array, beyond| filtered(array, Axis(1), &BLUR, 1, beyond))
    }

    fn blurred_across_rows(&self) -> Self {
        self.map(|array, _| filtered(array, Axis(0), &[0.25, 0.5, 0.25], 1, None))
    }

    fn coarser(&self) -> Self {
        let halved = |level: &Self, axis| {
            level.map(|array, _| filtered(array, Axis(axis), &[0.5; 2], 2, None))
        };
        let mut level = Self { spacing: 2.0 * self.spacing, ..halved(self, 1) };
        if self.height <= self.spacing && self.slopes.dim().0 >= NARROWEST {
            level = halved(&level, 0).blurred_across_rows();
            level.first_height += level.height / 2.0;
            level.height *= 2.0;
        }
        level.blurred_along_rows()
    }
}

/// Convolves along an axis, and keeps every `stride`-th result. Past its ends the array holds
/// `beyond`, or else goes on as it ends.
fn filtered(
    array: &Array3<f32>,
    axis: Axis,
    taps: &[f32],
    stride: usize,
    beyond: Option<f32>,
) -> Array3<f32> {
    let (mut shape, count) = (array.raw_dim(), array.len_of(axis));
    shape[axis.0] /= stride;
    let mut result = Array3::zeros(shape);
    Zip::indexed(result.lanes_mut(Axis(2))).par_for_each(|(row, column), mut sums| {
        let mut index = [row, column];
        let first = (stride * index[axis.0]) as isize - (taps.len() as isize - 1) / 2;
        for (at, &tap) in (first..).zip(taps) {
            index[axis.0] = at.clamp(0, count as isize - 1) as usize;
            match beyond.filter(|_| index[axis.0] as isize != at) {
                Some(value) => sums += tap * value,
                None => {
                    let sums = sums.as_slice_mut().expect("in standard layout");
                    let terms = sums.iter_mut().zip(lane(array, index[0], index[1]));
                    terms.for_each(|(sum, value)| *sum += tap * value);
                }
            }
        }
    });
    result
}

/// All directions of one row and column.
pub(super) fn lane(array: &Array3<f32>, row: usize, column: usize) -> &[f32] {
    let (_, columns, count) = array.dim();
    &array.as_slice().expect("in standard layout")[(row * columns + column) * count..][..count]
}

/// The two indices around a place among `count`, and the second one's weight.
pub(super) fn around(place: f64, count: usize) -> ([usize; 2], f32) {
    let place = place.clamp(0.0, count as f64 - 1.0);
    ([place as usize, (place as usize + 1).min(count - 1)], place.fract() as f32)
}

pub(super) fn mix([first, second]: [f32; 2], share: f32) -> f32 {
    first + share * (second - first)
}

impl Search {
    /// The levels, the finest first, if the axis crosses the middle row near `center` at this roll.
    /// Those that are too fine for the angles between the views are left out.
    pub(super) fn pyramid(&self, center: f64, roll: f64, baseline: usize) -> Vec<Level> {
        let finest = self.upright(center, roll, baseline);
        let mut levels = vec![finest.blurred_across_rows().blurred_along_rows()];
        while let Some(last) = levels.last().filter(|last| last.slopes.dim().1 >= 2 * NARROWEST) {
            levels.push(last.coarser());
        }
        let too_fine = levels.iter().filter(|level| 1.2 * level.spacing < self.motion).count();
        levels.split_off(too_fine.min(levels.len() - 1))
    }

    fn upright(&self, center: f64, roll: f64, baseline: usize) -> Level {
        let ((_, rows, columns), lean) = (self.images.dim(), roll.tan());
        let directions = Vec::from_iter(self.turn.both_ways());
        // A wrong center turns all of a fan's rays by about one angle, so they stay opposite.
        let blends = Array2::from_shape_fn([directions.len(), columns], |(direction, column)| {
            let side = (column as f64 - center) * self.tangent;
            let side = if self.is_curved { side } else { side.atan() };
            let blend = self.turn.at(directions[direction] + side, baseline)?;
            Some(
                blend.map(|(view, weight)| (self.views.partition_point(|&own| own < view), weight)),
            )
        });
        let shape = [rows, columns - 1, directions.len()];
        let mut level = Level {
            slopes: Array3::zeros(shape),
            missing: Array3::zeros(shape),
            variance: Array3::zeros([rows, columns - 1, 1]),
            spacing: 1.0,
            height: self.aspect,
            first_height: -self.aspect * (rows - 1) as f64 / 2.0,
            center_height: self.center_height,
            parallax: if self.turn.is_full { 0.0 } else { self.tangent * columns as f64 / 2.0 },
        };
        let first_height = level.first_height;
        Zip::indexed(level.slopes.outer_iter_mut())
            .and(level.missing.outer_iter_mut())
            .and(level.variance.outer_iter_mut())
            .par_for_each(|row, mut slopes, mut missing, mut variance| {
                // The line that crosses the axis in this row at a right angle.
                let shift = (first_height + row as f64 * self.aspect) * lean;
                let line = Vec::from_iter((0..columns).map(|column| {
                    let row = row as f64 - (column as f64 - center - shift) * lean / self.aspect;
                    // Past the middle of an outer row, the roll could not be undone.
                    (rows <= 2 || (-0.01..=rows as f64 - 0.99).contains(&row), around(row, rows))
                }));
                let rays = Array2::from_shape_fn(blends.dim(), |(direction, column)| {
                    let (is_seen, (rows, share)) = line[column];
                    let ray = |(view, weight): (usize, f32)| {
                        weight * mix(rows.map(|row| self.images[[view, row, column]]), share)
                    };
                    blends[[direction, column]].filter(|_| is_seen).map(|[a, b]| ray(a) + ray(b))
                });
                for column in 0..columns - 1 {
                    let (_, (rows, share)) = line[column];
                    let [own, next] = rows.map(|row| &self.defects[row]);
                    let nearest = if share < 0.5 { own } else { next };
                    let has = |flaw| {
                        own.flaws[column] == flaw || share > 0.0 && next.flaws[column] == flaw
                    };
                    variance[[column, 0]] = nearest.variance[column];
                    for direction in 0..directions.len() {
                        let ends = rays[[direction, column]].zip(rays[[direction, column + 1]]);
                        (slopes[[column, direction]], missing[[column, direction]]) = match ends {
                            _ if has(Flaw::Step) => (0.0, 1.0),
                            None => (0.0, 1.0),
                            Some((from, to)) => (to - from, 0.5 * f32::from(has(Flaw::Bridged))),
                        };
                    }
                    if !nearest.open.contains(&column) {
                        remove_mean(slopes.row_mut(column), missing.row(column));
                    }
                }
                slide(slopes, shift, 0.0);
                slide(missing, shift, 1.0);
                slide(variance, shift, 1.0);
            });
        level
    }
}

/// Leaves only what moves of one column's slopes.
fn remove_mean(mut slopes: ArrayViewMut1<'_, f32>, missing: ArrayView1<'_, f32>) {
    let mean = slopes.sum() / missing.iter().filter(|&&share| share < 1.0).count().max(1) as f32;
    slopes.zip_mut_with(&missing, |slope, &share| *slope -= mean * f32::from(share < 1.0));
}

/// Moves a row `(column, direction)` toward its first column.
fn slide(mut row: ArrayViewMut2<'_, f32>, by: f64, beyond: f32) {
    if by == 0.0 {
        return;
    }
    let (old, count) = (row.to_owned(), row.nrows());
    for column in 0..count {
        let (place, mut new) = (column as f64 + by, row.slice_mut(s![column, ..]));
        let ([left, right], share) = around(place, count);
        match (-0.5..=count as f64 - 0.5).contains(&place) {
            true => Zip::from(new)
                .and(old.row(left))
                .and(old.row(right))
                .for_each(|new, &left, &right| *new = mix([left, right], share)),
            false => new.fill(beyond),
        }
    }
}
