//! How long a plan takes, roughly. The rates are an H100's, or one Xeon core's.

use std::time::Duration;

use indicatif::HumanDuration;

use super::{Core, DeviceKind, Kernel, Plan, Step, Target, Tie, total};
use crate::data::{Bytes, elements};
use crate::geometry::Family;
use crate::graph::{Direction, Statement, loops};

/// Bytes a second from or to files, and the scratch file.
const FILES: f64 = 10e9;
const SCRATCH: f64 = 1e9;

/// A plan is hopeless if its copies take this many times as long as its kernels, and at least this
/// many seconds.
const HOPELESS: [f64; 2] = [5.0, 600.0];

/// In seconds.
#[derive(Clone, Copy)]
pub(crate) struct Estimate {
    pub kernels: f64,
    /// Between a device and the host or another device.
    pub bus: f64,
    pub scratch: f64,
}

impl Plan {
    /// About how long a run takes, if its files are fast. It can be off by a factor of two.
    pub fn estimated_time(&self) -> Duration {
        let seconds = self.seconds(&self.target, self.streams() > 1);
        Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
    }

    /// The same on one stream of a usual device, for choices that must not depend on this one.
    pub(crate) fn usual_seconds(&self) -> f64 {
        self.seconds(&Target::new(self.target.kind(), 0), false)
    }

    fn seconds(&self, target: &Target, overlaps: bool) -> f64 {
        let Estimate { kernels, bus, scratch } = self.estimate(&self.body, target);
        let bound = self.inputs.iter().chain(&self.outputs);
        let files = bound.map(|&(_, shape)| 4.0 * elements(shape) as f64).sum::<f64>() / FILES;
        let device = if overlaps && self.is_tiled() { kernels.max(bus) } else { kernels + bus };
        // Only the first slab's reading and the last one's writing have the host to themselves.
        let alone = files / self.slab_trips() as f64;
        alone + scratch + device.max(files - alone)
    }

    pub(crate) fn estimate(&self, block: &[Statement<Step>], target: &Target) -> Estimate {
        let (traffic, devices) = (self.traffic(block, |_| true), self.arenas.len() as f64);
        // Voxel updates and bytes of memory a second, the seconds of a launch, and those of a byte
        // on the bus.
        let (updates, bytes, launch, slope) = match target.kind() {
            DeviceKind::Cuda => (2e12, 2.5e12, 3e-6, target.slopes()[0]),
            DeviceKind::Cpu => (1e9, 2e9, 2e-5, 2e-10),
        };
        let of = |kernel: &Kernel| {
            launch + (work(kernel) / updates).max(self.touched(kernel) / bytes) / target.speed
        };
        // Several CPUs share the same cores.
        let devices = if target.kind() == DeviceKind::Cpu { 1.0 } else { devices };
        Estimate {
            kernels: (total(block, of) + 2.0 * traffic.local / bytes / target.speed) / devices,
            bus: (traffic.missed() + traffic.peer) * slope / devices,
            scratch: traffic.scratch / SCRATCH,
        }
    }

    /// The bytes that a kernel reads and writes.
    fn touched(&self, kernel: &Kernel) -> f64 {
        let (bytes, most) =
            (|value| self.layout(value).bytes(), 4 * elements(kernel.domain) as u64);
        let mut loads = Vec::from_iter(kernel.loads());
        loads.sort_unstable();
        loads.dedup();
        let whole = kernel.core.operands().iter().copied().chain(kernel.results()).map(bytes);
        loads.into_iter().map(|value| bytes(value).min(most)).chain(whole).sum::<u64>() as f64
    }

    /// A warning, if nearly all of a long run would go on copies.
    pub(crate) fn hopeless(&self) -> Option<String> {
        if !self.is_tiled() {
            return None;
        }
        let Estimate { kernels, bus, scratch } = self.estimate(&self.body, &self.target);
        if bus + scratch < (HOPELESS[0] * kernels).max(HOPELESS[1]) {
            return None;
        }
        let has_subsets = loops(&self.body)
            .iter()
            .filter(|inner| inner.tiles.is_none())
            .any(|inner| loops(&inner.body).iter().any(|inner| inner.tiles.is_none()));
        let remedies = [
            (
                self.tie == Some(Tie::Checkpoints),
                "drop the checkpoints, so that it can go slab by slab",
            ),
            (self.tie == Some(Tie::Reports), "drop the metrics, so that it can go slab by slab"),
            (
                self.tie == Some(Tie::Condition),
                "drop the tolerance, so that it can go slab by slab",
            ),
            (has_subsets, "take larger subsets, or a solver without any such as SIRT or CGLS"),
            (scratch > bus, "raise the host's budget"),
            (true, "raise the devices' budget, bin the scan, or reconstruct fewer slices"),
        ];
        let remedies =
            Vec::from_iter(remedies.into_iter().filter_map(|(helps, text)| helps.then_some(text)));
        Some(format!(
            "this plan would take about {}, and {:.0}% of that to move {} to and from the devices; {}",
            HumanDuration(self.estimated_time()),
            100.0 * (bus + scratch) / (bus + scratch + kernels),
            Bytes(self.traffic(&self.body, |_| true).missed() as u64),
            remedies.join("; or ")
        ))
    }
}

/// In updates of an upright backprojection.
fn work(kernel: &Kernel) -> f64 {
    let Core::Project(project) = &kernel.core else { return kernel.work() };
    let speed = match project.projection.system.family {
        Family::Slicewise => 1.7,
        Family::Upright(_) => 1.1,
        Family::General => 0.55,
    };
    // A line along z is made in stretches of 32, which share their weights. A slicewise
    // backprojection takes four at once.
    let is_forward = project.projection.direction == Direction::Forward;
    let line = kernel.domain[usize::from(is_forward)];
    let is_deep = matches!(project.projection.system.family, Family::Slicewise) && !is_forward;
    let stretch = line.next_power_of_two().min(if is_deep { 128 } else { 32 });
    kernel.work() * (line.next_multiple_of(stretch) + 8) as f64 / line as f64 / speed
}
