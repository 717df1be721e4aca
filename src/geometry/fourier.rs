//! The Fourier model of a parallel beam: its definition, and the sizes of its transforms.
//!
//! A view's spectrum is a line through the slice's spectrum. So a projection takes a 2D transform
//! of the slice, samples that along each view's line, and transforms each line back. A sample is a
//! weighted sum of the [`WIDTH`] x [`WIDTH`] cells around it. A backprojection is the same steps
//! transposed. `kernels/fourier.cuh` is this file's twin.

use std::f64::consts::PI;

use glam::DVec2;

use super::lowered::widen;
use super::{LONGEST_AXIS, LoweredView, System, middle};
use crate::error::{Result, require};

/// The cells along one axis that a sample reads.
pub(crate) const WIDTH: usize = 6;
/// A slice's spectrum has this many cells for each voxel along an axis, or more.
const OVERSAMPLING: f64 = 1.25;
/// Of the window. It gives the least error for that width and oversampling: 4e-4 on noise.
pub(crate) const SHAPE: f64 = 10.744_247;
/// The polynomial in a voxel's squared place whose power of two undoes the window.
pub(crate) const CORRECTION: [f64; 5] = [-1.144_939, 20.597_485, 13.906_605, 10.782_03, 77.949_32];

/// The response fades out between these, in cycles for each pixel or voxel, whichever is larger. A
/// sudden end would make every edge ring across the whole slice.
pub(crate) const FADE: [f64; 2] = [0.4, 0.6];
/// The ringing that is left has died away after so many pixels or voxels.
const MARGIN: f64 = 16.0;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Fourier {
    /// The columns that a row is padded to.
    pub period: usize,
    /// A line has the samples from minus this to this.
    pub highest: usize,
    /// Of a slice's spectrum, along x and y.
    pub cells: [usize; 2],
    /// No sample is further from the spectrum's center, as a share of its side.
    pub radius: f64,
}

/// Where a view's samples lie, and their factors.
#[derive(Clone, Copy)]
pub(crate) struct Line {
    /// The columns that a voxel's landing moves, for a step along x and along y.
    pub step: DVec2,
    /// How far the voxel `[nx / 2, ny / 2]` lands from the column `columns / 2`.
    pub offset: f64,
    /// The direct model spreads a voxel over the columns as a tent with this half width and area.
    pub tent: f64,
    pub area: f64,
}

impl Fourier {
    pub fn new(system: &System) -> Result<Self> {
        let (columns, counts) = (system.scan.shape()[2], system.grid.counts().truncate());
        let lines = || system.views.iter().map(|view| Line::new(system, view, false));
        let most = |of: &dyn Fn(Line) -> f64| lines().map(of).fold(0.0, f64::max);
        // No voxel may land within the margin of the row's next repetition.
        let shadow = most(&|line| {
            line.offset.abs() + line.step.abs().dot(counts / 2.0) + MARGIN * line.coarseness()
        });
        let least = (columns as f64 / 2.0 + shadow).max(columns as f64);
        require!(
            least <= 2.0 * LONGEST_AXIS as f64,
            "the Fourier projector would have to pad the rows to {least:.0} columns to reach the \
             whole volume; use a smaller volume, or the direct projector"
        );
        let period = quick_length(least);
        Ok(Self {
            period,
            highest: lines().map(|line| line.highest(period)).max().expect("it has a view"),
            cells: counts.to_array().map(|count| quick_length(OVERSAMPLING * count)),
            radius: most(&|line| FADE[1] * line.step.length() / line.coarseness()),
        })
    }

    pub fn samples(&self) -> usize {
        2 * self.highest + 1
    }

    /// From one of a line's samples to the next, in cells.
    pub fn stride(&self, line: &Line) -> DVec2 {
        line.step * DVec2::from(self.cells.map(|cells| cells as f64)) / self.period as f64
    }
}

impl Line {
    /// The forward projection and its adjoint follow rays, and a backprojection interpolates.
    pub fn new(system: &System, view: &LoweredView, follows_rays: bool) -> Self {
        let (u, [_, ny, nx]) = (widen(view.u), system.grid.shape());
        let half = |count: usize| (count / 2) as f64 - middle(count);
        let step = DVec2::new(u.x, u.y);
        let offset = u.w + u.x * half(nx) + u.y * half(ny) - half(system.scan.shape()[2]);
        let area = (DVec2::new(u.y, u.x) * system.grid.voxel().truncate()).length();
        let (tent, area) = if follows_rays { (step.abs().max_element(), area) } else { (1.0, 1.0) };
        Self { step, offset, tent, area }
    }

    /// A pixel or a voxel, whichever is larger, in columns.
    pub fn coarseness(&self) -> f64 {
        self.step.abs().max_element().max(1.0)
    }

    /// Its last sample that has a response.
    pub fn highest(&self, period: usize) -> usize {
        (FADE[1] * period as f64 / self.coarseness()) as usize
    }

    /// The tent's spectrum, faded out. The frequency is in cycles a column.
    pub fn response(&self, frequency: f64) -> f64 {
        let angle = PI * frequency * self.tent;
        let sinc = if angle == 0.0 { 1.0 } else { angle.sin() / angle };
        let left = (FADE[1] - frequency.abs() * self.coarseness()) / (FADE[1] - FADE[0]);
        let left = left.clamp(0.0, 1.0);
        self.area * sinc * sinc * left * left * (3.0 - 2.0 * left)
    }
}

/// A cell's weight at a distance from a sample: the exponential of a semicircle (Barnett, Magland
/// and af Klinteberg 2019), lowered to end at zero.
pub(crate) fn window(distance: f64) -> f64 {
    let circle = (1.0 - (2.0 * distance / WIDTH as f64).powi(2)).max(0.0).sqrt();
    (SHAPE * (circle - 1.0)).exp() - (-SHAPE).exp()
}

/// One over the window's spectrum, for a voxel whose distance from the middle is this share of the
/// cells.
pub(crate) fn correction(place: f64) -> f64 {
    CORRECTION.iter().rev().fold(0.0, |sum, term| sum * place * place + term).exp2()
}

/// The least of 4, 5, 6 or 7 times a power of two, from 16 on.
fn quick_length(least: f64) -> usize {
    let least = (least.ceil() as usize).max(16);
    least.next_multiple_of(least.next_power_of_two() / 8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_correction_undoes_the_window() {
        for place in (0..=20).map(|step| f64::from(step) / 40.0 / OVERSAMPLING) {
            let distances = (-3000..=3000).map(|step| f64::from(step) / 1000.0);
            let wave = |distance: f64| window(distance) * (2.0 * PI * place * distance).cos();
            let spectrum = distances.map(wave).sum::<f64>() / 1000.0;
            assert!((spectrum * correction(place) - 1.0).abs() < 1e-4, "at {place}");
        }
    }

    #[test]
    fn lengths_have_one_small_odd_factor() {
        let lengths = [1.0, 17.0, 2048.0, 2048.5, 2561.0, 3200.0, 3585.0].map(quick_length);
        assert_eq!(lengths, [16, 20, 2048, 2560, 3072, 3584, 4096]);
    }
}
