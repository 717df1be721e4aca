//! What a plan is compiled for.

use std::fmt;

/// A kind of device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceKind {
    /// The host's cores.
    Cpu,
    /// An NVIDIA GPU.
    Cuda,
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            DeviceKind::Cpu => "cpu",
            DeviceKind::Cuda => "cuda",
        })
    }
}

/// A device as plain data, so that any machine can compile for any other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    kind: DeviceKind,
    memory_bytes: u64,
}

impl Target {
    /// One device with this much memory to spend.
    pub fn new(kind: DeviceKind, memory_bytes: u64) -> Self {
        Self { kind, memory_bytes }
    }

    /// The kind of device.
    pub fn kind(&self) -> DeviceKind {
        self.kind
    }

    /// The most memory that a plan may take.
    pub fn memory_bytes(&self) -> u64 {
        self.memory_bytes
    }
}
