//! The steps between the line integrals and the algorithm.

use clap::Args;
use serde::Serialize;
use sinograph::algorithms::{Paganin, correct_beam_hardening, mend, remove_rings};
use sinograph::io::ScanFile;
use sinograph::{Error, Result, Scan, Tensor};

use super::inputs::Inputs;
use crate::values;

#[derive(Args, Clone, Default, PartialEq, Serialize)]
#[command(next_help_heading = "Cleaning")]
pub struct Cleaning {
    /// Replace dead pixels, and line integrals this far from the median around them [default: 0.2]
    #[arg(long, value_name = "THRESHOLD", num_args = 0..=1, default_missing_value = "0.2", value_parser = values::positive)]
    pub mend: Option<f64>,
    /// Remove rings up to this many columns wide [default: 8]
    #[arg(long, value_name = "WIDTH", num_args = 0..=1, default_missing_value = "8")]
    rings: Option<usize>,
    /// Retrieve the phase by Paganin's method, for a material of this delta/beta
    #[arg(long, value_name = "RATIO", value_parser = values::positive)]
    paganin: Option<f64>,
    /// The beam's energy, for --paganin [default: the file's]
    #[arg(long, value_name = "KEV", requires = "paganin", value_parser = values::positive)]
    energy_kev: Option<f64>,
    /// From the object to the detector, for --paganin [default: the file's]
    #[arg(long, value_name = "MM", requires = "paganin", value_parser = values::positive)]
    distance_mm: Option<f64>,
    /// Replace each line integral p by C1 p + C2 p^2 + ..
    #[arg(long, value_name = "C1,C2,..", value_delimiter = ',', allow_hyphen_values = true)]
    beam_hardening: Vec<f32>,
}

impl Cleaning {
    /// With what phase retrieval needs, from the file if it is not given.
    pub fn completed(&self, file: &ScanFile) -> Result<Self> {
        let needed = |given: Option<f64>, found: Option<f64>, option: &str| {
            let absent = || {
                Error::Invalid(format!(
                    "--paganin needs {option}, which the scan's file does not give"
                ))
            };
            self.paganin.map(|_| given.or(found).ok_or_else(absent)).transpose()
        };
        Ok(Self {
            energy_kev: needed(self.energy_kev, file.energy_kev(), "--energy-kev")?,
            distance_mm: needed(self.distance_mm, file.distance_mm(), "--distance-mm")?,
            ..self.clone()
        })
    }

    fn phase(&self) -> Option<Paganin> {
        Some(Paganin::new(self.paganin?, self.energy_kev?, self.distance_mm?))
    }

    /// How many rows on either side go into one.
    pub fn reach(&self, scan: &Scan) -> Result<usize> {
        let phase = self.phase().map_or(Ok([0; 2]), |phase| phase.reach(scan))?;
        Ok(usize::from(self.mend.is_some()) + phase[0])
    }

    pub fn apply<'g>(
        &self,
        scan: &Scan,
        mut rays: Tensor<'g>,
        dead: Option<Tensor<'g>>,
        inputs: &mut Inputs,
    ) -> Result<Tensor<'g>> {
        if let Some(threshold) = self.mend {
            rays = mend(rays, dead, threshold as f32)?;
        }
        if let Some(width) = self.rings {
            rays = remove_rings(rays, width)?;
        }
        if let Some(phase) = self.phase() {
            rays = phase.retrieve(scan, rays)?;
        }
        if !self.beam_hardening.is_empty() {
            rays = correct_beam_hardening(rays, &self.beam_hardening)?;
        }
        if *self != Self::default() {
            // A checkpoint knows of a solver's inputs, and not of the constants before it.
            let stamp = crc32fast::hash(serde_json::json!(self).to_string().as_bytes());
            rays = rays + 0.0 * inputs.number(rays.graph(), "cleaning options", stamp as f32);
        }
        Ok(rays)
    }
}
