//! Scans as per-view vectors, volume grids and subsets of views.
//!
//! Lengths are in mm. Points and vectors are `(x, y, z)`; whatever is given per array axis is in
//! the array's order, `(z, y, x)`. Nothing here knows of graphs or devices.

mod angle;
mod climb;
pub mod conventions;
mod curve;
mod field;
pub(crate) mod fourier;
mod grid;
mod handover;
mod helix;
mod level;
mod lowered;
mod orbit;
mod parts;
mod scan;
mod shadows;
mod shards;
mod slabs;
mod subsets;
mod system;
mod upright;

pub use angle::Angle;
pub(crate) use climb::Climb;
pub(crate) use curve::Curve;
pub use curve::Surface;
pub(crate) use fourier::Fourier;
pub use grid::Grid;
pub(crate) use handover::{Handover, SHORTEST_RAMP, TAPER, Weights};
pub(crate) use helix::Helix;
pub(crate) use level::Heights;
pub(crate) use lowered::{Extras, LoweredView};
pub use orbit::{Detector, Orbit};
pub(crate) use scan::View;
pub use scan::{Beam, Scan};
pub(crate) use slabs::hull;
pub use subsets::SubsetOrder;
pub(crate) use subsets::Subsets;
pub(crate) use system::{Family, Spacing, System, TIE};
pub(crate) use upright::{CUBIC_REACH, Lean, Upright, cubic};

use crate::error::{Result, require};

/// The projectors hold positions along an axis in `f32`, with room for a fraction.
pub(crate) const LONGEST_AXIS: usize = 1 << 20;

fn check_count(what: &str, count: usize) -> Result<()> {
    require!(
        (1..=LONGEST_AXIS).contains(&count),
        "the number of {what} must be from 1 to {LONGEST_AXIS}, not {count}"
    );
    Ok(())
}

/// The range keeps squared lengths well inside `f32`.
fn check_length(what: &str, mm: f64) -> Result<()> {
    require!((1e-9..=1e12).contains(&mm), "{what} must be from 1e-9 to 1e12 mm, not {mm}");
    Ok(())
}

/// The index, maybe fractional, of the middle of `count` cells.
pub(crate) fn middle(count: usize) -> f64 {
    (count as f64 - 1.0) / 2.0
}
