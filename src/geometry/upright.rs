//! An upright detector that stands in for a rolled or tilted one.
//!
//! The fast kernels need only the columns to run along z. So the stand-in keeps the real rows'
//! direction, and a roll just slides each row along itself. A tilt also stretches the rows and moves
//! them up or down. Seen from the source the two detectors are the same, but for the interpolation.

use glam::{DMat3, DVec3};

use super::{Beam, Family, Grid, Scan, Surface, System, View, middle};

/// In degrees. Further, and the rows would be interpolated along a slant that shows.
const MOST_ROLL: f64 = 5.0;
/// The rows that a tilt may move the top or the bottom.
const MOST_ROWS: f64 = 24.0;
/// A move of so many pixels is not worth an interpolation.
const NEGLIGIBLE: f64 = 1e-4;
/// The interpolation reads less than this far to either side.
pub(crate) const CUBIC_REACH: usize = 3;

/// Keys's cubic of six taps (1981), whose error falls with the fourth power of the pixel's size.
/// `kernels/resample_rows.cu` has the same.
#[inline(always)]
pub(crate) fn cubic(distance: f64) -> f64 {
    let d = distance.abs();
    match d {
        ..1.0 => (d - 1.0) * ((4.0 / 3.0 * d - 1.0) * d - 1.0),
        ..2.0 => (d - 1.0) * (d - 2.0) * (1.25 - 7.0 / 12.0 * d),
        ..3.0 => (d - 2.0) * (d - 3.0) * (d - 3.0) / 12.0,
        _ => 0.0,
    }
}

/// How one view's real pixels lie on the stand-in. Both are `[row, column]`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lean {
    /// A real pixel on the line that the two detectors share, and its place on the stand-in.
    pivot: [f64; 2],
    target: [f64; 2],
    /// For each row from there: the columns that it slides, and the share by which it lies further
    /// from the source.
    slide: f64,
    recess: f64,
}

#[derive(Debug)]
pub(crate) struct Upright {
    pub system: System,
    /// One for each view, or one for all.
    pub leans: Vec<Lean>,
    pub moves_rows: bool,
    pub moves_columns: bool,
}

impl Lean {
    /// The pivot depends on no crop, so that some of the rows give the same slices as all do.
    /// Also returns the height of the stand-in's rows.
    fn new(view: View, scan: &Scan) -> (Self, f64) {
        let ([_, rows, columns], is_cone) = (scan.shape(), scan.beam() == Beam::Cone);
        let (origin, ray) = match is_cone {
            true => (view.source, -view.source.with_z(0.0)),
            false => (DVec3::ZERO, view.source),
        };
        let hit =
            DMat3::from_cols(view.column, view.row, -ray).inverse() * (origin - view.detector);
        let ray = if is_cone { hit.z * ray } else { ray };
        let row = DMat3::from_cols(view.column, DVec3::Z, ray).inverse() * view.row;
        let pivot = [hit.y + middle(rows), hit.x + middle(columns)];
        let recess = if is_cone { row.z } else { 0.0 };
        (Self { pivot, target: pivot, slide: row.x, recess }, row.y)
    }

    /// How much larger things are in a real row than on the stand-in.
    pub fn scale(&self, row: f64) -> f64 {
        1.0 + self.recess * (row - self.pivot[0])
    }

    /// A real pixel's place on the stand-in.
    pub fn onto(&self, [row, column]: [f64; 2]) -> [f64; 2] {
        let (up, across) = (row - self.pivot[0], column - self.pivot[1]);
        let scale = self.scale(row);
        [self.target[0] + up / scale, self.target[1] + (across + self.slide * up) / scale]
    }

    /// The real row of one of the stand-in's.
    pub fn real_row(&self, row: f64) -> f64 {
        let up = row - self.target[0];
        self.pivot[0] + up / (1.0 - self.recess * up)
    }
}

impl Upright {
    /// Or else, in words, why there is none.
    pub fn new(scan: &Scan, grid: &Grid) -> Result<Self, String> {
        if scan.surface() != Surface::Flat {
            return Err("it is curved".into());
        }
        let (mut leans, heights): (Vec<_>, Vec<_>) =
            scan.views().map(|view| Lean::new(view, scan)).unzip();
        let [_, rows, columns] = scan.shape();
        let corners = [[0, 0], [0, columns - 1], [rows - 1, 0], [rows - 1, columns - 1]]
            .map(|corner| corner.map(|index| index as f64));
        let places = |lean: &Lean| corners.map(|corner| lean.onto(corner));
        let moves = |axis: usize| {
            let of = |lean| corners.map(|at| (Lean::onto(lean, at)[axis] - at[axis]).abs());
            leans.iter().flat_map(of).max_by(f64::total_cmp).expect("it has a view")
        };
        for view in scan.views() {
            let roll = view.column.normalize().z.abs().min(1.0).asin().to_degrees();
            if roll > 1.003 * MOST_ROLL {
                return Err(format!(
                    "it is rolled by {roll:.1} degrees, and the limit is {MOST_ROLL}"
                ));
            }
        }
        let moved = [0, 1].map(moves);
        if !(moved[0] <= MOST_ROWS && moved[1] <= (rows + columns) as f64) {
            let rows = moved[0];
            return Err(format!("its tilt moves rows by {rows:.0}, and the limit is {MOST_ROWS}"));
        }

        let is_moved = moved.map(|by| by > NEGLIGIBLE);
        let [(first_row, tall), (first_column, wide)] = [0, 1].map(|axis| {
            let all = || leans.iter().flat_map(places).map(|place| place[axis]);
            let (low, high) = (all().fold(f64::MAX, f64::min), all().fold(f64::MIN, f64::max));
            let reach = CUBIC_REACH as f64 - 1.0;
            match is_moved[axis] {
                true => {
                    (low.floor() - reach, (high.ceil() - low.floor() + 2.0 * reach) as usize + 1)
                }
                false => (0.0, [rows, columns][axis]),
            }
        });
        for lean in &mut leans {
            lean.target = [lean.pivot[0] - first_row, lean.pivot[1] - first_column];
        }
        let views = scan.views().zip(&leans).zip(heights).map(|((view, lean), height)| {
            let (Lean { pivot, target, .. }, row) = (lean, height * DVec3::Z);
            let detector = view.detector
                + (pivot[0] - middle(rows)) * view.row
                + (middle(tall) - target[0]) * row
                + (pivot[1] - middle(columns) + middle(wide) - target[1]) * view.column;
            View { detector, row, ..view }
        });
        let system = scan
            .with_views([tall, wide], views)
            .and_then(|upright| System::new(&upright, grid))
            .ok()
            .filter(|system| !matches!(system.family, Family::General))
            .ok_or("its rays are too steep, or pass too near the source")?;

        let is_like_first = |lean: &Lean| {
            let pairs = places(lean).into_iter().flatten().zip(places(&leans[0]).concat());
            pairs.into_iter().all(|(own, first)| (own - first).abs() < 1e-6)
        };
        if leans.iter().all(is_like_first) {
            leans.truncate(1);
        }
        Ok(Self { system, leans, moves_rows: is_moved[0], moves_columns: is_moved[1] })
    }
}
