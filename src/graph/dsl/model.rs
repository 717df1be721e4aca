//! The models of a projector, and which scans each takes.

use std::sync::Arc;

use super::Projector;
use crate::error::{Error, Result};
use crate::geometry::{Family, Fourier, System, Upright};
use crate::graph::Shared;

/// The Fourier projector blends rows into slices one at a time.
const MOST_ROWS_PER_SLICE: f64 = 64.0;

/// How a [`Projector`] computes. Each has an exact adjoint, and they agree on smooth objects.
///
/// Only the direct model has no negative weights. The others ring a little at sharp edges.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Model {
    /// Follows each ray through the voxels. It takes any scan.
    #[default]
    Direct,
    /// Goes through each slice's spectrum, which is many times faster for large slices and many
    /// views. It takes a parallel beam with level rays and rows.
    Fourier,
    /// The direct model on an upright detector, with the projections interpolated between that and
    /// the real one. It is two to three times as fast for a detector that is a little rolled or
    /// tilted.
    Resampled,
}

impl Model {
    /// `direct`, `fourier` or `resampled`.
    pub const fn name(self) -> &'static str {
        match self {
            Model::Direct => "direct",
            Model::Fourier => "fourier",
            Model::Resampled => "resampled",
        }
    }
}

impl Projector<'_> {
    /// The same map by another model, or an error that says why that cannot take this scan. An
    /// upright detector has nothing to resample, and keeps the direct model.
    pub fn with_model(&self, model: Model) -> Result<Self> {
        if model != Model::Direct {
            self.graph().check()?;
        }
        let direct = Self { used: self.system.clone(), upright: None, ..self.clone() };
        let shared = |system| Shared(Arc::new(system));
        match (model, self.system.family) {
            (Model::Fourier, _) => Ok(Self { used: shared(fourier(&self.system)?), ..direct }),
            (Model::Resampled, Family::General) => {
                let upright = Upright::new(self.scan(), self.grid()).map_err(|reason| {
                    Error::Invalid(format!(
                        "the detector cannot be resampled onto an upright one: {reason}; use the \
                         direct projector without resampling"
                    ))
                })?;
                let used = shared(upright.system.clone());
                Ok(Self { used, upright: Some(Arc::new(upright)), ..direct })
            }
            (Model::Direct | Model::Resampled, _) => Ok(direct),
        }
    }

    /// How it computes.
    pub fn model(&self) -> Model {
        match (self.used.fourier, &self.upright) {
            (Some(_), _) => Model::Fourier,
            (_, Some(_)) => Model::Resampled,
            _ => Model::Direct,
        }
    }
}

fn fourier(direct: &System) -> Result<System> {
    let fault = match direct.heights() {
        Ok(heights) if heights.step.abs() * MOST_ROWS_PER_SLICE < 1.0 => format!(
            "slices at most {MOST_ROWS_PER_SLICE} rows high; bin the rows, or use the direct projector"
        ),
        Ok(_) => return Ok(System { fourier: Some(Fourier::new(direct)?), ..direct.clone() }),
        Err(reason) => format!(
            "a parallel beam with level rays and rows, but {reason}; use the direct projector"
        ),
    };
    Err(Error::Invalid(format!("the Fourier projector needs {fault}")))
}
