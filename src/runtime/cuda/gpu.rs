//! Probing the driver and opening a GPU. cudarc panics on a missing library, so that is asked
//! first.

use std::sync::Arc;

use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
    CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
};
use cudarc::driver::{CudaContext, sys};

use super::nvrtc::Nvrtc;
use super::{During, handles};
use crate::error::{Error, Result};

const OLDEST_DRIVER: (u32, u32) = (12, 0);

#[derive(Clone, Debug)]
pub(crate) struct Gpu {
    pub(super) context: Arc<CudaContext>,
    /// Such as 90 for Hopper.
    pub(super) architecture: i32,
    pub(super) nvrtc: Nvrtc,
    pub model: String,
    /// Its UUID.
    pub identity: String,
}

pub(crate) fn driver_version() -> Result<(u32, u32)> {
    let Some(version) = handles::driver_version() else {
        let file = if cfg!(windows) { "nvcuda.dll" } else { "libcuda" };
        return Err(Error::Device(format!(
            "the NVIDIA driver ({file}) was not found; install it to use a GPU"
        )));
    };
    let (major, minor) = (version / 1000, version % 1000 / 10);
    if (major, minor) < OLDEST_DRIVER {
        let (needed_major, needed_minor) = OLDEST_DRIVER;
        return Err(Error::Device(format!(
            "the NVIDIA driver supports CUDA {major}.{minor}; update it to one for \
             {needed_major}.{needed_minor} or newer"
        )));
    }
    Ok((major, minor))
}

pub(crate) fn count() -> Result<usize> {
    driver_version()?;
    match CudaContext::device_count() {
        Err(error) if error.0 == sys::CUresult::CUDA_ERROR_NO_DEVICE => Ok(0),
        Err(error) if error.0 == sys::CUresult::CUDA_ERROR_NOT_INITIALIZED => Err(Error::Device(
            "CUDA does not work in a process that was forked from one that had used it; spawn the \
             process instead"
                .into(),
        )),
        count => Ok(count.during("counting devices")? as usize),
    }
}

fn architecture(number: usize) -> Result<i32> {
    let ask = |what| handles::attribute(number, what).during("asking the device's architecture");
    Ok(10 * ask(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
        + ask(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?)
}

/// The one that the first GPU would get, or without a GPU the newest that the driver takes.
pub(crate) fn first_nvrtc() -> Result<Nvrtc> {
    let driver = driver_version().ok().map(|(major, _)| major);
    Nvrtc::choose(driver, count().and_then(|_| architecture(0)).ok())
}

impl Gpu {
    pub fn open(number: usize) -> Result<Self> {
        let count = count()?;
        if number >= count {
            return Err(Error::Device(out_of_range(
                number,
                count,
                std::env::var("CUDA_VISIBLE_DEVICES").ok(),
            )));
        }
        let architecture = architecture(number)?;
        let nvrtc = Nvrtc::choose(Some(driver_version()?.0), Some(architecture))?;
        let context = CudaContext::new(number).during("opening the device")?;
        handles::leave_ordering_to_the_plan(&context);
        let model = context.name().during("asking the device's name")?;
        let uuid = context.uuid().during("asking the device's UUID")?;
        let identity = uuid.bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        Ok(Self { context, architecture, nvrtc, model, identity })
    }

    pub fn number(&self) -> usize {
        self.context.ordinal()
    }

    /// How many H100s its arithmetic is worth, by its multiprocessors and their clock.
    pub fn speed(&self) -> Result<f64> {
        use sys::CUdevice_attribute::{
            CU_DEVICE_ATTRIBUTE_CLOCK_RATE as KHZ,
            CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT as COUNT,
        };
        let ask =
            |what| self.context.attribute(what).map(f64::from).during("asking the device's speed");
        Ok(ask(COUNT)? * ask(KHZ)? / (132.0 * 1.98e6))
    }

    /// The most shared memory that a block of threads can have.
    pub fn shared_bytes(&self) -> Result<usize> {
        let bytes = self.context.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
        Ok(bytes.during("asking the device's shared memory")? as usize)
    }

    pub fn memory(&self) -> Result<(u64, u64)> {
        let (free, total) = self.context.mem_get_info().during("asking for the free memory")?;
        Ok((free as u64, total as u64))
    }
}

fn out_of_range(number: usize, count: usize, visible: Option<String>) -> String {
    let present = match count {
        0 => "there are no CUDA devices".into(),
        1 => "there is 1 CUDA device, cuda:0".into(),
        _ => format!("there are {count} CUDA devices, cuda:0 to cuda:{}", count - 1),
    };
    let setting = visible.map_or("it is not set".into(), |list| format!("it is {list:?}"));
    format!(
        "cuda:{number} does not exist: {present}. CUDA_VISIBLE_DEVICES hides the devices that it \
         does not list and renumbers the rest from 0; {setting}"
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_number_out_of_range_is_explained() {
        let message = super::out_of_range(3, 2, Some("2,3".into()));
        assert!(
            message
                .starts_with("cuda:3 does not exist: there are 2 CUDA devices, cuda:0 to cuda:1.")
        );
        assert!(message.ends_with("renumbers the rest from 0; it is \"2,3\""));
    }
}
