//! Transforms along the middle axis of arrays whose last axis has the slices. Two slices are the real
//! and the imaginary part of one signal.

use std::f64::consts::TAU;
use std::sync::Arc;

use ndarray::{ArrayView2, ArrayView3, ArrayViewMut2, ArrayViewMut3, Axis};
use rayon::prelude::*;
use rustfft::num_complex::{Complex32, Complex64};
use rustfft::{Fft, FftDirection, FftPlanner};

use crate::geometry::Fourier;
use crate::geometry::fourier::{Line, correction};

pub(super) struct Transform {
    fft: Arc<dyn Fft<f32>>,
}

/// Where an element goes in a transform, and its factor.
type Bin = (usize, Complex32);

impl Transform {
    pub fn new(length: usize, direction: FftDirection) -> Self {
        Self { fft: FftPlanner::new().plan_fft(length, direction) }
    }

    fn makes_spectra(&self) -> bool {
        self.fft.fft_direction() == FftDirection::Forward
    }

    /// Between lines of voxels and their spectra.
    pub fn voxels(&self, from: ArrayView3<'_, f32>, to: ArrayViewMut3<'_, f32>) {
        let (length, is_analysis) = (self.fft.len(), self.makes_spectra());
        let count = if is_analysis { from.dim().1 } else { to.dim().1 };
        let voxels = self.centered(count, |index| correction(index / length as f64));
        let cells = Vec::from_iter((0..length).map(|bin| (bin, Complex32::ONE)));
        let [taken, given] = if is_analysis { [&voxels, &cells] } else { [&cells, &voxels] };
        self.each(from, to, |signals, _, from, to| self.apply(signals, (from, taken), (to, given)));
    }

    pub fn samples_from_rows(
        &self,
        sizes: &Fourier,
        lines: &[Line],
        rows: ArrayView3<'_, f32>,
        samples: ArrayViewMut3<'_, f32>,
    ) {
        let columns = self.centered(rows.dim().1, |_| 1.0);
        self.each(rows, samples, |signals, slot, row, samples| {
            self.apply(signals, (row, &columns), (samples, &self.samples(sizes, &lines[slot])))
        });
    }

    /// The rows of the empty slots become zeros.
    pub fn rows_from_samples(
        &self,
        sizes: &Fourier,
        lines: &[Line],
        samples: ArrayView3<'_, f32>,
        rows: ArrayViewMut3<'_, f32>,
    ) {
        let columns = self.centered(rows.dim().1, |_| 1.0);
        let (rows, mut empty) = rows.split_at(Axis(0), lines.len());
        empty.fill(0.0);
        self.each(samples, rows, |signals, slot, samples, row| {
            self.apply(signals, (samples, &self.samples(sizes, &lines[slot])), (row, &columns))
        });
    }

    /// Elements whose middle one is the transform's first. The factor takes an index from there.
    fn centered(&self, count: usize, factor: impl Fn(f64) -> f64) -> Vec<Bin> {
        let length = self.fft.len();
        let bin = |index: usize| {
            let factor = factor(index as f64 - (count / 2) as f64) as f32;
            ((index + length - count / 2) % length, factor.into())
        };
        (0..count).map(bin).collect()
    }

    /// A view's samples, from the most negative on.
    fn samples(&self, sizes: &Fourier, line: &Line) -> Vec<Bin> {
        let (period, sign) = (sizes.period as f64, if self.makes_spectra() { 1.0 } else { -1.0 });
        let (turn, mut phase) = (Complex64::cis(sign * TAU * line.offset / period), Complex64::ONE);
        let mut bins = vec![(0, Complex32::ZERO); sizes.samples()];
        for sample in 0..=sizes.highest {
            let factor = phase * line.response(sample as f64 / period) / period;
            let factor = Complex32::new(factor.re as f32, factor.im as f32);
            bins[sizes.highest - sample] = (sizes.period - sample, factor.conj());
            bins[sizes.highest + sample] = (sample, factor);
            phase *= turn;
        }
        bins
    }

    /// Visits the lines of the result, with room for the signals of each.
    fn each(
        &self,
        from: ArrayView3<'_, f32>,
        mut to: ArrayViewMut3<'_, f32>,
        visit: impl Fn(&mut [Complex32], usize, ArrayView2<'_, f32>, ArrayViewMut2<'_, f32>) + Sync,
    ) {
        let room = to.dim().2 / 2 * self.fft.len() + self.fft.get_inplace_scratch_len();
        to.outer_iter_mut().into_par_iter().enumerate().for_each_init(
            || vec![Complex32::ZERO; room],
            |signals, (index, to)| visit(signals, index, from.index_axis(Axis(0), index), to),
        );
    }

    /// The source may have fewer slices than the result. The others count as zeros.
    fn apply(
        &self,
        room: &mut [Complex32],
        (from, taken): (ArrayView2<'_, f32>, &[Bin]),
        (mut to, given): (ArrayViewMut2<'_, f32>, &[Bin]),
    ) {
        let (length, slices) = (self.fft.len(), from.dim().1);
        let (signals, scratch) = room.split_at_mut(to.dim().1 / 2 * length);
        signals.fill(Complex32::ZERO);
        for (index, &(bin, factor)) in taken.iter().enumerate() {
            for slice in (0..slices).step_by(2) {
                let imaginary = if slice + 1 < slices { from[[index, slice + 1]] } else { 0.0 };
                signals[slice / 2 * length + bin] +=
                    factor * Complex32::new(from[[index, slice]], imaginary);
            }
        }
        self.fft.process_with_scratch(signals, scratch);
        for (index, &(bin, factor)) in given.iter().enumerate() {
            for slice in (0..to.dim().1).step_by(2) {
                let value = factor * signals[slice / 2 * length + bin];
                (to[[index, slice]], to[[index, slice + 1]]) = (value.re, value.im);
            }
        }
    }
}
