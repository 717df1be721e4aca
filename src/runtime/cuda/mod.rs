//! The CUDA backend. Only this folder names cudarc, and only `handles` and `nvrtc` touch its raw
//! calls.

mod backend;
mod calls;
mod clock;
mod gpu;
mod handles;
mod nvrtc;
mod scalars;
mod staging;
mod streams;

pub(super) use backend::Cuda;
pub(super) use gpu::{Gpu, count, driver_version};
pub(super) use nvrtc::version as nvrtc_version;

use crate::error::{Error, Result};

/// Says what was being done when the driver failed.
trait During<T> {
    fn during(self, task: &str) -> Result<T>;
}

impl<T> During<T> for std::result::Result<T, cudarc::driver::DriverError> {
    fn during(self, task: &str) -> Result<T> {
        self.map_err(|error| {
            let cause =
                error.error_string().map_or("unknown error".into(), |text| text.to_string_lossy());
            Error::Device(format!("CUDA failed while {task}: {cause} ({:?})", error.0))
        })
    }
}
