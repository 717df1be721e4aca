//! Ready-made algorithms. They use only the public DSL, so each is also an example to copy.

mod fbp;
mod preprocess;
mod sart;
mod truncation;

pub use fbp::{Fbp, Filter};
pub use preprocess::{Corrected, correct};
pub use sart::Sart;
pub use truncation::share_outside_volume;

use crate::{Error, Projector, Result, Tensor};

/// Broadcasting would let a wrong shape through.
fn check_projections(a: &Projector<'_>, projections: Tensor<'_>) -> Result<()> {
    let (given, range) = (projections.shape(), a.range());
    match given == range {
        true => Ok(()),
        false => Err(Error::Invalid(format!(
            "the projections have the shape {given:?}, but the scan has {range:?}"
        ))),
    }
}
