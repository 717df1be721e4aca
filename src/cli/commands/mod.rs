//! One subcommand a file.

pub mod bench;
pub mod demo;
pub mod devices;
pub mod info;
pub mod plan;
pub mod preprocess;
pub mod project;
pub mod reconstruct;
pub mod sweep;

/// The help of the argument that names a scan.
const INPUT: &str = "A scan.toml, a scanner's own file (.h5, .nxs, .xtekct, .log, .pca, .txrm, .mrc), or its folder";
