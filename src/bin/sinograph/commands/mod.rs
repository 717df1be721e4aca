//! One subcommand a file.

pub mod bench;
pub mod demo;
pub mod devices;
pub mod info;
pub mod plan;
pub mod project;
pub mod reconstruct;
pub mod sweep;
