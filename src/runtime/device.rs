//! Finding and opening devices.

use std::fmt;

use super::{Backend, LoadedPlan, cpu, cuda};
use crate::error::{Error, Result, require};
use crate::plan::{DeviceKind, Plan, Target};

/// The CPU or one GPU. It prints as `cpu` or `cuda:N`.
#[derive(Clone, Debug)]
pub struct Device {
    gpu: Option<cuda::Gpu>,
    fallback: Option<Error>,
}

/// A library that the CUDA backend loads.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Library {
    /// What it is.
    pub name: &'static str,
    /// Its major and minor version, or why it cannot be used.
    pub version: Result<(u32, u32)>,
}

impl Device {
    /// All the host's cores.
    pub fn cpu() -> Self {
        Self { gpu: None, fallback: None }
    }

    /// The GPU with this number.
    pub fn cuda(number: usize) -> Result<Self> {
        Ok(Self { gpu: Some(cuda::Gpu::open(number)?), fallback: None })
    }

    /// The first GPU if it can be used, else the CPU.
    pub fn auto() -> Self {
        Self::cuda(0).unwrap_or_else(|error| Self { gpu: None, fallback: Some(error) })
    }

    /// Why [`Device::auto`] took the CPU, if it did.
    pub fn fallback_reason(&self) -> Option<&Error> {
        self.fallback.as_ref()
    }

    /// How many GPUs the driver shows.
    pub fn cuda_count() -> Result<usize> {
        cuda::count()
    }

    /// The libraries that a GPU needs, found or not.
    pub fn cuda_libraries() -> Vec<Library> {
        vec![
            Library { name: "CUDA driver", version: cuda::driver_version() },
            Library { name: "NVRTC", version: cuda::nvrtc_version() },
        ]
    }

    /// The kind of device.
    pub fn kind(&self) -> DeviceKind {
        if self.gpu.is_some() { DeviceKind::Cuda } else { DeviceKind::Cpu }
    }

    /// The GPU's model, or the CPU's number of threads.
    pub fn description(&self) -> String {
        self.gpu.as_ref().map_or_else(
            || format!("{} threads", rayon::current_num_threads()),
            |gpu| gpu.model.clone(),
        )
    }

    /// Its free and its total memory now, in bytes.
    pub fn memory(&self) -> Result<(u64, u64)> {
        self.gpu.as_ref().map_or_else(|| Ok(cpu::memory()), cuda::Gpu::memory)
    }

    /// What to compile for: this kind of device, with the memory that is free now.
    pub fn target(&self) -> Result<Target> {
        Ok(Target::new(self.kind(), self.memory()?.0))
    }

    /// Allocates a plan's memory and compiles its kernels.
    pub fn load(&self, plan: &Plan) -> Result<LoadedPlan> {
        let kind = plan.target.kind();
        require!(
            kind == self.kind(),
            "a plan compiled for {kind} cannot run on {self}; compile it for this device's target"
        );
        let (needed, available) = (plan.peak_device_bytes(), self.memory()?.0);
        if needed > available {
            return Err(Error::Memory { needed, available });
        }
        let backend: Box<dyn Backend> = match &self.gpu {
            Some(gpu) => Box::new(cuda::Cuda::load(gpu, plan)?),
            None => Box::new(cpu::Cpu::load(plan)?),
        };
        Ok(LoadedPlan { plan: plan.clone(), backend })
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.gpu.as_ref().map_or("cpu".into(), |gpu| format!("cuda:{}", gpu.number())))
    }
}
