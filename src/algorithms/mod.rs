//! Ready-made algorithms. They use only the public DSL, so each is also an example to copy.
//!
//! ```
//! use sinograph::algorithms::{FistaTv, Metric, Problem};
//! use sinograph::{Angle, Detector, Graph, Scan};
//!
//! let scan = Scan::parallel(Detector::new(4, 64, [1.0; 2]), Angle::degrees(180.0).split(30))?;
//! let g = Graph::new();
//! let a = g.projector(&scan, &scan.default_grid()?);
//! let problem = Problem::new(&a, g.input("projections", a.range()))
//!     .metrics([Metric::Residual])
//!     .tolerance(1e-3);
//! g.output("volume", FistaTv::new(100).solve(&problem)?);
//! # Ok::<(), sinograph::Error>(())
//! ```

mod algorithm;
mod center;
pub(crate) mod direct;
pub(crate) mod fbp;
mod krylov;
mod metrics;
mod mlem;
mod norm;
pub(crate) mod options;
mod pocs;
mod preprocess;
mod problem;
mod proximal;
mod pwls;
mod sart;
mod spdhg;
mod task;
mod truncation;
mod tv;

pub use algorithm::Algorithm;
pub(crate) use algorithm::Kind;
pub use center::find_center;
pub(crate) use center::{Center, Estimate, Search, spread};
pub use direct::{Posterior, Tikhonov, Truncated, Tsvd};
pub use fbp::{Fbp, Filter, Weighting};
pub use krylov::Krylov;
pub use metrics::Metric;
pub use mlem::Mlem;
pub use norm::operator_norm;
pub use pocs::{AsdPocs, SartTv};
pub use preprocess::{
    Corrected, Paganin, bin, correct, correct_beam_hardening, correct_in_time, mend,
    remove_dead_stripes, remove_large_stripes, remove_rings, remove_stripes_by_sorting,
    scale_to_air,
};
pub use problem::{Problem, Solver};
pub use proximal::{FistaTv, PdhgTv, default_tv_regularization};
pub use pwls::Pwls;
pub use sart::Sart;
pub use spdhg::SpdhgTv;
pub use task::Task;
pub(crate) use task::{Arrays, Made, Meaning};
pub(crate) use truncation::{bounding_sides, surroundings};
pub use truncation::{share_outside_volume, subtract_outside, zero_outside_field};
pub use tv::Differences;

use crate::error::require;
use crate::{Result, Shape, Tensor};

/// Every algorithm that a [recipe](crate::Recipe) can name. The first is the default.
fn table() -> Vec<Algorithm> {
    vec![
        fbp::algorithm(),
        sart::sirt(),
        sart::sart(),
        sart::os_sart(),
        krylov::cgls(),
        krylov::lsqr(),
        krylov::lsmr(),
        krylov::wls(),
        pocs::asd_pocs(),
        pocs::aw_asd_pocs(),
        pocs::piccs(),
        pocs::sart_tv(),
        proximal::fista_tv(),
        proximal::pdhg_tv(),
        spdhg::spdhg_tv(),
        pwls::pwls(),
        mlem::mlem(),
        mlem::osem(),
        direct::tikhonov(),
        direct::tsvd(),
    ]
}

/// Broadcasting would let a wrong shape through.
fn check_shape(what: &str, tensor: Tensor<'_>, expected: Shape) -> Result<()> {
    let given = tensor.shape();
    require!(given == expected, "{what} must have the shape {expected:?}, not {given:?}");
    Ok(())
}

fn check_not_negative(what: &str, number: f32) -> Result<()> {
    require!(number >= 0.0 && number.is_finite(), "{what} must be zero or more, not {number}");
    Ok(())
}

/// None stands for one that comes from the data.
fn check_regularization(given: Option<f32>) -> Result<()> {
    check_not_negative("the regularization", given.unwrap_or(0.0))
}

fn check_fraction(what: &str, number: f32) -> Result<()> {
    require!(number > 0.0 && number <= 1.0, "{what} must be above 0 and at most 1, not {number}");
    Ok(())
}

/// A parameter as a loop's name has it. Checkpoints hold these names, so they must not change.
fn or_default(parameter: Option<f32>) -> String {
    parameter.map_or("default".into(), |number| number.to_string())
}

fn mean(tensor: Tensor<'_>) -> Tensor<'_> {
    tensor.sum() / tensor.shape().iter().product::<usize>() as f32
}
