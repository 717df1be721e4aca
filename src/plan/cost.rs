//! The cost model: what a step moves and computes, and how long that takes. The passes choose slabs,
//! tiles and streams by it, the dumps show it, and progress is counted in it.

use super::{Core, Dense, DeviceKind, Kernel, Layout, Plan, Project, Step, Target, Traffic, runs};
use crate::data::{Shape, elements};
use crate::geometry::Family;
use crate::graph::{Direction, Routine, Value};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Cost {
    /// Of kernels, or of copies.
    pub launches: f64,
    /// What a kernel reads and writes, or what a copy moves.
    pub bytes: f64,
    /// In voxel updates.
    pub work: f64,
    pub seconds: f64,
}

/// How fast a device is.
#[derive(Clone, Copy)]
pub(crate) struct Rates {
    /// The seconds that any launch takes.
    pub launch: f64,
    /// Voxel updates a second.
    pub updates: f64,
    /// Bytes a second within the device, and between it and the host or another device.
    pub memory: f64,
    pub bus: f64,
    /// Whether it needs many threads at once to reach those rates.
    pub is_gpu: bool,
}

impl Rates {
    pub const H100: Self =
        Self { launch: 5e-6, updates: 2e12, memory: 2.5e12, bus: 36e9, is_gpu: true };
    const XEON_CORE: Self =
        Self { launch: 2e-5, updates: 1e9, memory: 2e9, bus: 5e9, is_gpu: false };

    /// Bytes a second out of the host's caches, from or to files, and the scratch file.
    const CACHES: f64 = 28e9;
    const FILES: f64 = 10e9;
    const SCRATCH: f64 = 1e9;

    pub fn of(target: &Target) -> Self {
        let (one, bus) = match target.kind() {
            DeviceKind::Cuda => (Self::H100, 1.0 / target.slopes()[0]),
            DeviceKind::Cpu => (Self::XEON_CORE, Self::XEON_CORE.bus),
        };
        Self { updates: one.updates * target.speed, memory: one.memory * target.speed, bus, ..one }
    }

    /// All of a kernel's `launches`. Its memory or its arithmetic sets its time, whichever is slower.
    pub fn kernel(&self, kernel: &Kernel, launches: f64, layout: impl Fn(Value) -> Layout) -> Cost {
        let bytes = touched(kernel, layout);
        // One more kernel adds up partial sums, one after another, for as long as three launches.
        let has_parts = matches!(kernel.core, Core::Reduce { parts: 2.., .. });
        let idle = self.launch * if has_parts { 4.0 } else { 1.0 };
        let busy = (bytes / self.memory).max(self.arithmetic(kernel));
        let [bytes, work, seconds] = [bytes, kernel.work(), idle + busy].map(|own| own * launches);
        Cost { launches, bytes, work, seconds }
    }

    /// The seconds of a kernel's work.
    pub fn arithmetic(&self, kernel: &Kernel) -> f64 {
        let each = kernel.work() / elements(kernel.domain) as f64;
        match &kernel.core {
            Core::Project(project) => {
                let slices = project.projection.system.grid.shape()[0];
                self.projector(project, slices, kernel.domain, each)
            }
            // A triangular solve goes row by row, and so few columns leave a GPU idle.
            Core::Dense(Dense {
                routine: Routine::CholeskySolve | Routine::LuSolve { .. },
                ..
            }) if self.is_gpu => {
                kernel.work() * (1.0 + 1024.0 / kernel.domain[0] as f64) / self.updates
            }
            _ => kernel.work() / self.updates,
        }
    }

    /// The same for a projector between so many slices and a `result` with so many updates for each
    /// element. That includes the idle parts of its blocks and of the GPU.
    pub fn projector(&self, project: &Project, slices: usize, mut result: Shape, each: f64) -> f64 {
        use Direction::{Adjoint, Forward, Splat, WeightedSplat};
        let (family, direction) = (&project.projection.system.family, project.projection.direction);
        if project.projection.system.fourier.is_some() {
            // A GPU's threads are side by side in 32 slices, and most of their work is the same.
            let idle = if self.is_gpu { 4.0 } else { 1.0 };
            let filled = 1.0 + idle / slices as f64;
            return elements(result) as f64 * each * filled / self.updates;
        }
        let speed = match (family, direction) {
            (Family::Upright(_), Splat | WeightedSplat) if project.subset.is_none() => 0.75,
            (Family::Slicewise | Family::Upright(_), Splat | WeightedSplat) => 0.26,
            (Family::General, Splat | WeightedSplat) => 0.1,
            (Family::Slicewise, Adjoint) => 2.6,
            // A CPU sums such lines in its vector registers, if they fill one.
            (Family::Slicewise, _) if !self.is_gpu && slices >= 8 => 6.0,
            (Family::Slicewise, Forward) => 1.15,
            (Family::Slicewise, _) => 1.7,
            (Family::Upright(_), Forward) => 0.7,
            (Family::Upright(_), _) => 1.1,
            (Family::General, Forward | Adjoint) => 0.33,
            (Family::General, _) => 0.55,
        };
        // The updates that it takes to set an element up, and the elements for whose time the last
        // blocks leave a GPU partly idle.
        let is_slicewise = matches!(family, Family::Slicewise);
        let (start, tail) = if is_slicewise { (0.0, 3e5) } else { (6.0, 2e5) };
        // Most rays miss a thin part of a volume, but only a whole bundle of rows can skip it. A
        // subset's bundles are the longest.
        let is_forward = direction.is_forward();
        let reach = match family {
            Family::Upright(spacing) if is_forward => {
                let bundle = if project.subset.is_some() { 256.0 } else { 32.0 };
                (slices as f64 * spacing.rows_per_voxel + bundle) as usize
            }
            _ => 4 * slices,
        };
        // A line along z is made in stretches of 32, which share their weights. A slicewise
        // backprojection takes four at once.
        let line = &mut result[usize::from(is_forward)];
        let most = if is_slicewise && !is_forward { 128 } else { 32 };
        *line = (*line).min(reach);
        *line = line.next_multiple_of(line.next_power_of_two().min(most)) + 8;
        let busy = elements(result) as f64 + if self.is_gpu { tail } else { 0.0 };
        // On a helix a block takes every view that sees any of its stretch.
        let climb = project.projection.system.climb.filter(|_| self.is_gpu && !is_forward);
        let each = each * climb.map_or(1.0, |climb| 1.0 + (64.0 / climb.slices).min(3.0));
        busy * (start + each) / (speed * self.updates)
    }

    /// The seconds to read or write so many elements of a user's files.
    pub fn files(elements: usize) -> f64 {
        4.0 * elements as f64 / Self::FILES
    }

    /// The seconds of some copies: within a device, on the bus, and at the scratch file.
    pub fn copies(&self, traffic: Traffic) -> [f64; 3] {
        // An input has just been written to its page, so the bus must draw it out of the cores'
        // caches. A fast bus waits for them, and longest in small copies.
        let cached = traffic.input + (0.25 * traffic.input).min(8e5 * traffic.input_copies);
        let waiting = (cached / Self::CACHES - traffic.input / self.bus).max(0.0);
        // A tile's later pieces are quicker to launch than its first.
        let launches = 0.5 * traffic.copies + 0.7 * traffic.tiles;
        [
            2.0 * traffic.local / self.memory,
            launches * self.launch + (traffic.missed() + traffic.peer) / self.bus + waiting,
            traffic.scratch / Self::SCRATCH,
        ]
    }
}

/// The bytes that a kernel reads and writes.
fn touched(kernel: &Kernel, layout: impl Fn(Value) -> Layout) -> f64 {
    let (bytes, most) = (|value| layout(value).bytes(), 4 * elements(kernel.domain) as u64);
    if kernel.assignment().is_some() {
        return 2.0 * most as f64;
    }
    let mut loads = Vec::from_iter(kernel.loads());
    loads.sort_unstable();
    loads.dedup();
    let whole = kernel.core.operands().iter().copied().chain(kernel.results()).map(bytes);
    loads.into_iter().map(|value| bytes(value).min(most)).chain(whole).sum::<u64>() as f64
}

impl Plan {
    /// Each step's cost over a whole run.
    pub(crate) fn costs(&self) -> Vec<Cost> {
        let rates = Rates::of(&self.target);
        let of = |(step, times): (&Step, f64)| match step.action.kernel() {
            Some(kernel) => {
                rates.kernel(kernel, times * step.tile_count() as f64, |value| self.layout(value))
            }
            None => {
                let traffic = self.step_traffic(step, times);
                let (bytes, seconds) = (traffic.moved(), rates.copies(traffic).iter().sum());
                Cost { launches: traffic.copies, bytes, work: 0.0, seconds }
            }
        };
        runs(&self.body).into_iter().map(of).collect()
    }
}
