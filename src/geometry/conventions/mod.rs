//! Scans and grids from the numbers that other tools describe them with.
//!
//! Each module says how that tool's arrays fit the result.

pub mod astra;
pub mod tigre;
