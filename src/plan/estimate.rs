//! How long a whole plan takes, by the cost model.

use std::sync::Arc;
use std::time::Duration;

use indicatif::HumanDuration;

use super::{Core, DeviceKind, Kernel, Plan, Project, Rates, Step, Target, Tie, runs, total};
use crate::data::{Bytes, elements};
use crate::geometry::System;
use crate::graph::{Shared, Statement, loops};

/// A plan is hopeless if its copies take this many times as long as its kernels, and at least this
/// many seconds.
const HOPELESS: [f64; 2] = [2.0, 600.0];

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
        let files = Rates::files(bound.map(|&(_, shape)| elements(shape)).sum());
        let device = if overlaps && self.has_nests() { kernels.max(bus) } else { kernels + bus };
        // Only the first slab's reading and the last one's writing have the host to themselves.
        let alone = files / self.slab_trips() as f64;
        alone + scratch + device.max(files - alone)
    }

    pub(crate) fn estimate(&self, block: &[Statement<Step>], target: &Target) -> Estimate {
        let rates = Rates::of(target);
        let [within, bus, scratch] = rates.copies(self.traffic(block, |_| true));
        // Several CPUs of one process share the same cores.
        let is_one = target.kind() == DeviceKind::Cpu && !self.target.has_ranks;
        let devices = if is_one { 1.0 } else { self.arenas.len() as f64 };
        let once = |kernel: &Kernel| rates.kernel(kernel, 1.0, |value| self.layout(value)).seconds;
        let kernels = match self.shards {
            // The busiest sets the pace.
            Some(_) if devices > 1.0 => {
                let mut each = vec![0.0; self.arenas.len()];
                for (step, times) in runs(block) {
                    each[step.device] += times * step.action.kernel().map_or(0.0, once);
                }
                each.into_iter().fold(0.0, f64::max)
            }
            _ => (total(block, once) + within) / devices,
        };
        Estimate { kernels, bus: bus / devices, scratch }
    }

    /// The seconds of all its kernels, if their projectors' systems were changed so.
    pub(crate) fn kernel_seconds(&self, change: impl Fn(&System) -> System) -> f64 {
        let once = |kernel: &Kernel| {
            let mut kernel = kernel.clone();
            if let Core::Project(Project { projection, .. }) = &mut kernel.core {
                projection.system = Shared(Arc::new(change(&projection.system)));
            }
            Rates::of(&self.target).kernel(&kernel, 1.0, |value| self.layout(value)).seconds
        };
        total(&self.body, once)
    }

    /// A warning, if most of a long run would go on copies.
    pub(crate) fn hopeless(&self) -> Option<String> {
        if !self.has_nests() {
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
