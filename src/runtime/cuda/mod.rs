//! The CUDA backend. Only this folder names cudarc, and only `arena`, `foreign`, `handles` and
//! the libraries in `dense` touch its raw calls.

mod arena;
mod backend;
mod bus;
mod calls;
mod card;
mod clock;
mod cubins;
mod dense;
mod foreign;
mod gpu;
mod handles;
mod lending;
mod libraries;
mod nvrtc;
mod page;
mod scalars;
mod streams;

pub(super) use backend::Cuda;
pub(super) use bus::seconds_per_byte;
pub(super) use card::Card;
pub(super) use cubins::cache_folder;
pub(super) use dense::libraries as dense_libraries;
pub(super) use foreign::CurrentGpu;
pub(super) use gpu::{Gpu, count, driver_version, first_nvrtc};
pub(super) use libraries::add_folders as add_library_folders;

use cudarc::driver::CudaContext;
use cudarc::driver::sys::CUresult;

use crate::error::{Error, Result};

/// Says what was being done when the driver failed.
trait During<T> {
    fn during(self, task: &str) -> Result<T>;

    /// The same for a call that takes some of the `needed` bytes of a plan's device memory.
    fn allocating(self, context: &CudaContext, needed: u64, task: &str) -> Result<T>;
}

impl<T> During<T> for std::result::Result<T, cudarc::driver::DriverError> {
    fn during(self, task: &str) -> Result<T> {
        self.map_err(|error| {
            let cause =
                error.error_string().map_or("unknown error".into(), |text| text.to_string_lossy());
            Error::Device(format!("CUDA failed while {task}: {cause} ({:?})", error.0))
        })
    }

    fn allocating(self, context: &CudaContext, needed: u64, task: &str) -> Result<T> {
        match self {
            Err(error) if error.0 == CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
                let available = context.mem_get_info().map_or(0, |(free, _)| free as u64);
                Err(Error::Memory { needed, available, host: false })
            }
            other => other.during(task),
        }
    }
}
