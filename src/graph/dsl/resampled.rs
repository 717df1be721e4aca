//! Moves projections between a leaning detector and its upright stand-in.

use ndarray::Array3;

use super::{Projector, Tensor};
use crate::geometry::{CUBIC_REACH, Lean, Upright, cubic};
use crate::graph::stencil::{Tap, near, taps};
use crate::graph::{Direction, LineRoutine, Lines, Op, Primitive};

pub(super) struct Resampling<'a, 'g> {
    pub real: &'a Projector<'g>,
    pub upright: &'a Upright,
    pub direction: Direction,
}

impl<'g> Resampling<'_, 'g> {
    /// For the forward projection from the stand-in, and otherwise onto it. The forward projection
    /// and the adjoint interpolate the stand-in, and the backprojections the real detector.
    #[track_caller]
    pub fn apply(&self, projections: Tensor<'g>) -> Tensor<'g> {
        match self.direction {
            Direction::Forward => self.along_rows(self.between_rows(projections)),
            _ => self.between_rows(self.along_rows(projections)),
        }
    }

    #[track_caller]
    fn along_rows(&self, source: Tensor<'g>) -> Tensor<'g> {
        let Self { real, upright, direction } = *self;
        if !upright.moves_columns {
            return source;
        }
        let [slots, rows, columns] = real.range();
        let shape = [upright.leans.len(), rows, 2];
        let lines = Array3::from_shape_fn(shape, |(view, row, which)| {
            let (lean, row) = (&upright.leans[view], row as f64);
            let (first, scale) = (lean.onto([row, 0.0])[1], lean.scale(row));
            let line = match direction.follows_rays() {
                true => [first, 1.0 / scale - 1.0],
                false => [-first * scale, scale - 1.0],
            };
            line[which] as f32
        });
        let routine = LineRoutine::Resample { transposed: direction == Direction::Adjoint };
        let wide = upright.system.scan.shape()[2];
        real.graph().define(
            Op::Primitive(Primitive::Lines(Lines { axis: 2, routine })),
            &[source, self.table(&lines)],
            [slots, rows, if direction == Direction::Forward { columns } else { wide }],
        )
    }

    #[track_caller]
    fn between_rows(&self, source: Tensor<'g>) -> Tensor<'g> {
        let Self { real, upright, direction } = *self;
        if !upright.moves_rows {
            return source;
        }
        let (rows, tall) = (real.range()[1], upright.system.scan.shape()[1]);
        let mut entries = Vec::new();
        for (view, lean) in upright.leans.iter().enumerate() {
            let own = self.entries(lean, rows, tall).into_iter();
            entries.extend(own.map(|(to, from, weight)| (view, to, from, weight)));
        }
        let [slots, extent, columns] = source.shape();
        let shape = [slots, if direction == Direction::Forward { rows } else { tall }, columns];
        let mut sum = real.graph().zeros(shape);
        for Tap { shift, weights } in taps([upright.leans.len(), shape[1], extent], 1.0, entries) {
            sum = sum
                + self.table(&weights) * real.graph().define(Op::Shift(shift), &[source], shape);
        }
        sum
    }

    /// One view's rows of the result, rows of the source and weights.
    fn entries(&self, lean: &Lean, rows: usize, tall: usize) -> Vec<(usize, usize, f64)> {
        let mut entries = Vec::new();
        if self.direction.follows_rays() {
            for row in 0..rows {
                for (other, distance) in near(lean.onto([row as f64, 0.0])[0], CUBIC_REACH, tall) {
                    let is_forward = self.direction == Direction::Forward;
                    let (to, from) = if is_forward { (row, other) } else { (other, row) };
                    entries.push((to, from, cubic(distance)));
                }
            }
            return entries;
        }
        for to in 0..tall {
            let row = lean.real_row(to as f64);
            // FDK's weight is the magnification onto the real detector.
            let power = if self.direction == Direction::WeightedBack { 2 } else { 0 };
            let weigh =
                |(from, distance)| (to, from, lean.scale(row).powi(power) * cubic(distance));
            entries.extend(near(row, CUBIC_REACH, rows).map(weigh));
        }
        entries
    }

    #[track_caller]
    fn table(&self, numbers: &Array3<f32>) -> Tensor<'g> {
        let table = self.real.graph().table(numbers.view());
        if self.upright.leans.len() == 1 { table } else { self.real.select(table) }
    }
}
