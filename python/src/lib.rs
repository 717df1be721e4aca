//! The compiled part of the Python package. It converts values and errors, and leaves the names
//! and the documentation that users see to `python/sinograph`.

mod arrays;
mod custom;
mod dlpack;
mod errors;
mod geometry;
mod host_step;
mod jobs;
mod listener;
mod operations;
mod plans;
mod ranks;
mod trace;
mod worker;

use pyo3::prelude::*;

#[pymodule(gil_used = true)]
mod _native {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        custom::Kernel,
        dlpack::{OnGpu, Stream},
        geometry::{Scan, astra_grid, astra_scan, check_grid, from_tigre},
        jobs::{Job, Recipe, options, read},
        listener::Countdown,
        plans::{Loaded, Machine, Plan},
        ranks::Ranks,
        trace::Graph,
        worker::{forget_threads, stop_all},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pyfunction]
    fn command_line(py: Python<'_>, words: Vec<OsString>) -> u8 {
        py.detach(|| sinograph::cli::run(words))
    }

    #[pyfunction]
    fn add_library_folders(folders: Vec<PathBuf>) {
        sinograph::Device::add_library_folders(folders);
    }
}
