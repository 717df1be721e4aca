//! What a plan is compiled for.

use std::fmt;

use super::Rates;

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

/// For projections and for volumes: the seconds that a run gains for each byte which a tile finds
/// on its device and not on the host.
pub(crate) type Slopes = [f64; 2];

/// Devices as plain data, so that any machine can compile for any other.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Target {
    kind: DeviceKind,
    budgets: Vec<u64>,
    host_budget: u64,
    /// Whether each device is a rank of its own. Each then has the host's budget to itself.
    pub(crate) has_ranks: bool,
    /// If they have been measured.
    pub(crate) slopes: Option<Slopes>,
    /// For estimates: how many H100s a GPU is worth, or how many cores the CPU has.
    pub(crate) speed: f64,
    /// The shared memory that a block of threads may take. Cards before sm_70 have only 48 KiB.
    pub(crate) shared_bytes: usize,
    /// The same for the Fourier transforms and the bricks, which gain from all that a card has.
    pub(crate) most_shared_bytes: usize,
}

impl Target {
    /// One device with this much memory to spend, and a host with no limit.
    pub fn new(kind: DeviceKind, budget: u64) -> Self {
        let speed = if kind == DeviceKind::Cpu { 8.0 } else { 1.0 };
        Self {
            kind,
            budgets: vec![budget],
            host_budget: u64::MAX,
            has_ranks: false,
            slopes: None,
            speed,
            shared_bytes: 64 << 10,
            most_shared_bytes: 64 << 10,
        }
    }

    /// A device for each of these budgets, in bytes.
    pub fn with_budgets(self, budgets: impl IntoIterator<Item = u64>) -> Self {
        Self { budgets: budgets.into_iter().collect(), ..self }
    }

    /// Limits the host memory of a plan's arrays and buffers, a CPU's arenas included. What does
    /// not fit goes to a [scratch file](crate::Device::scratch).
    pub fn with_host_budget(self, host_budget: u64) -> Self {
        Self { host_budget, ..self }
    }

    /// Has each of several devices be a [rank](crate::Ranks) of its own, with the host's budget to
    /// itself. The target of a [device among ranks](crate::Device::among) is so already.
    pub fn on_ranks(self) -> Self {
        Self { has_ranks: self.budgets.len() > 1, ..self }
    }

    /// The kind of device.
    pub fn kind(&self) -> DeviceKind {
        self.kind
    }

    /// The most memory that a plan may take on each device.
    pub fn budgets(&self) -> &[u64] {
        &self.budgets
    }

    /// The most that it may take on the host.
    pub fn host_budget(&self) -> u64 {
        self.host_budget
    }

    /// The measured slopes, or those of a usual card.
    pub(crate) fn slopes(&self) -> Slopes {
        self.slopes.unwrap_or([1.0 / Rates::H100.bus; 2])
    }
}
