//! Phase retrieval from one distance.
//!
//! The filter is `1 / (1 - L^2 laplacian)` over each image. For one frequency along the rows, that
//! is a tridiagonal system down the columns. Cyclic reduction solves it: each round adds the rows
//! at twice the last distance, through a filter along the rows. So it takes only shifts and those
//! filters.

use std::f64::consts::{PI, TAU};

use glam::DVec3;
use realfft::RealFftPlanner;
use realfft::num_complex::Complex64;

use super::LEAST_TRANSMISSION;
use crate::algorithms::check_shape;
use crate::error::require;
use crate::{Boundary, Result, Scan, Tensor};

/// A photon's wavelength times its energy.
const MM_KEV: f64 = 1.239_842e-6;
/// The filter's tail is under 1e-4 at this many times `L`.
const REACH: f64 = 9.0;
/// In pixels. A longer `L` comes from a wrong unit.
const LONGEST: f64 = 1000.0;

/// Paganin's method for an object of one material, with the discrete Laplacian.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Paganin {
    delta_over_beta: f64,
    energy_kev: f64,
    distance_mm: f64,
}

impl Paganin {
    /// `distance_mm` is from the object to the detector.
    pub fn new(delta_over_beta: f64, energy_kev: f64, distance_mm: f64) -> Self {
        Self { delta_over_beta, energy_kev, distance_mm }
    }

    /// How many rows and columns away a pixel still matters.
    pub fn reach(&self, scan: &Scan) -> Result<[usize; 2]> {
        Ok(self.lengths(scan)?.map(|length| (REACH * length).ceil() as usize))
    }

    /// `L` in rows and in columns.
    fn lengths(&self, scan: &Scan) -> Result<[f64; 2]> {
        let Self { delta_over_beta, energy_kev, distance_mm } = *self;
        require!(
            [delta_over_beta, energy_kev, distance_mm].iter().all(|&n| n > 0.0 && n.is_finite()),
            "phase retrieval needs a positive delta/beta, energy and distance, not \
             {delta_over_beta}, {energy_kev} keV and {distance_mm} mm"
        );
        // A cone is a parallel beam with the pixels and the distance divided by its magnification.
        let [height, width, _] = scan.default_grid()?.voxel_mm();
        let magnification = DVec3::from_slice(&scan.vectors()[0][9..]).length() / height;
        let area = delta_over_beta * MM_KEV / energy_kev * distance_mm / magnification / (4.0 * PI);
        let lengths = [height, width].map(|mm| area.sqrt() / mm);
        require!(
            lengths.iter().all(|&length| length <= LONGEST),
            "phase retrieval would blur over {:.0} pixels, past the limit of {LONGEST}; check that \
             the energy is in keV, and the distance and the pixel in mm",
            lengths[0].max(lengths[1])
        );
        Ok(lengths)
    }

    /// The line integrals without their fringes. Beyond the detector, its edges are taken to go on.
    pub fn retrieve<'g>(&self, scan: &Scan, line_integrals: Tensor<'g>) -> Result<Tensor<'g>> {
        check_shape("the projections", line_integrals, scan.shape())?;
        let ([_, rows, columns], [_, margin]) = (scan.shape(), self.reach(scan)?);
        let [down, across] = self.lengths(scan)?.map(|length| length * length);
        let down = if rows == 1 { 0.0 } else { down };

        let bins = (2 * (columns + 2 * margin)).next_power_of_two();
        let diagonal =
            |bin| 1.0 + 2.0 * down + across * (2.0 - 2.0 * (TAU * bin as f64 / bins as f64).cos());
        let mut gains = Vec::from_iter((0..=bins / 2).map(|bin| 1.0 / diagonal(bin)));
        let mut couplings = Vec::from_iter(gains.iter().map(|gain| down * gain));

        // The filters find zeros beyond the margins, which is air.
        let mut absorbed = (1.0 - (-line_integrals).exp()).pad(2, [margin; 2], Boundary::Clamp);
        let mut distance = 1;
        while couplings[0] > 1e-5 {
            let beside = |by| absorbed.shift(1, by, Boundary::Clamp);
            absorbed = absorbed + filter(beside(-distance) + beside(distance), &couplings);
            for (coupling, gain) in couplings.iter_mut().zip(&mut gains) {
                let rest = 1.0 - 2.0 * *coupling * *coupling;
                (*coupling, *gain) = (*coupling * *coupling / rest, *gain / rest);
            }
            distance *= 2;
        }
        // What is left of the coupling acts as if each row were like its neighbours.
        gains.iter_mut().zip(couplings).for_each(|(gain, coupling)| *gain /= 1.0 - 2.0 * coupling);
        let absorbed = filter(absorbed, &gains).crop(2, margin..margin + columns);
        Ok(-(1.0 - absorbed).max(LEAST_TRANSMISSION).ln())
    }
}

/// Filters the rows by a response for each frequency from zero to the highest.
fn filter<'g>(rows: Tensor<'g>, response: &[f64]) -> Tensor<'g> {
    let transform = RealFftPlanner::new().plan_fft_inverse(2 * (response.len() - 1));
    let mut taps = transform.make_output_vec();
    let mut spectrum = Vec::from_iter(response.iter().map(Complex64::from));
    transform.process(&mut spectrum, &mut taps).expect("real, and sized by the plan");
    rows.convolve_rows(|lag| (taps[lag.unsigned_abs()] / taps.len() as f64) as f32)
}
