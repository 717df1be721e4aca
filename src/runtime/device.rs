//! Finding and opening devices.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use super::conveyor::Belts;
use super::{Backend, LoadedPlan, cpu, cuda, slopes};
use crate::disk::Disk;
use crate::error::{Error, Result, require};
use crate::memory;
use crate::plan::{DeviceKind, Plan, Slopes, Target};
use crate::ranks::Ranks;

/// A GPU keeps this much free for its kernels' code and the driver, or a 64th of what it has.
const HEADROOM: u64 = 256 << 20;

type Allocator = dyn Fn(usize, u64) -> bool + Send + Sync;

/// The CPU or a GPU, or [several](Device::several) of one kind. It prints as `cpu`, `cuda:0` or
/// `cuda:0,1`.
#[derive(Clone)]
#[must_use]
pub struct Device {
    /// One for each device, unless they are CPUs.
    gpus: Vec<cuda::Gpu>,
    count: usize,
    fallback: Option<Error>,
    scratch: PathBuf,
    allocator: Arc<Allocator>,
    /// What the caller can lend, if plans are to borrow their memory.
    lendable: Option<u64>,
    pub(crate) ranks: Ranks,
}

/// A library that the CUDA backend loads.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Library {
    /// What it is.
    pub name: &'static str,
    /// Its major and minor version, or why it cannot be used.
    pub version: Result<(u32, u32)>,
    /// Its file, if it is one that Sinograph chooses among several.
    pub path: Option<PathBuf>,
}

impl Device {
    /// All the host's cores.
    pub fn cpu() -> Self {
        Self {
            gpus: Vec::new(),
            count: 1,
            fallback: None,
            scratch: std::env::temp_dir(),
            allocator: Arc::new(|_, _| true),
            lendable: None,
            ranks: Ranks::default(),
        }
    }

    /// The GPU with this number.
    pub fn cuda(number: usize) -> Result<Self> {
        Ok(Self { gpus: vec![cuda::Gpu::open(number)?], ..Self::cpu() })
    }

    /// The first GPU if it can be used, else the CPU.
    pub fn auto() -> Self {
        Self::or_cpu(Self::cuda(0))
    }

    pub(crate) fn or_cpu(gpu: Result<Self>) -> Self {
        gpu.unwrap_or_else(|error| Self { fallback: Some(error), ..Self::cpu() })
    }

    /// Devices of one kind that share a plan's work. One that is named twice is two logical
    /// devices, each with its own arena and streams.
    pub fn several(devices: impl IntoIterator<Item = Device>) -> Result<Self> {
        let mut devices = devices.into_iter();
        let mut all =
            devices.next().ok_or_else(|| Error::Invalid("name at least one device".into()))?;
        for other in devices {
            require!(
                other.kind() == all.kind(),
                "{all} and {other} cannot work together; name devices of one kind"
            );
            require!(
                all.lendable.or(other.lendable).is_none(),
                "several devices cannot borrow memory"
            );
            require!(
                !all.ranks.are_several() && !other.ranks.are_several(),
                "a rank has one device; start a rank for each"
            );
            all.gpus.extend(other.gpus);
            all.count += other.count;
        }
        Ok(all)
    }

    /// Has this device share each plan with those of the other ranks, as [several](Self::several) in
    /// one process do. All ranks must then ask for the [`target`](Self::target), and load and run
    /// the plan.
    pub fn among(self, ranks: &Ranks) -> Result<Self> {
        require!(
            !ranks.are_several() || self.count == 1 && self.lendable.is_none(),
            "a rank has one device, with memory of its own; start a rank for each of {self}"
        );
        Ok(Self { ranks: ranks.clone(), ..self })
    }

    /// The folder for what does not fit the [host's budget](Target::with_host_budget); by default
    /// the system's temporary one. The files have no names, and vanish however the program ends.
    pub fn scratch(self, folder: impl Into<PathBuf>) -> Self {
        Self { scratch: folder.into(), ..self }
    }

    /// Has the plans on one GPU allocate no working memory. Each run is
    /// [lent](crate::Bindings::workspace) that instead, from a caller's pool that has so many bytes
    /// `available`. They take the place of the free memory in the [`target`](Self::target).
    pub fn borrowing(self, available: u64) -> Result<Self> {
        require!(self.gpu().is_some(), "only a single GPU can borrow memory, and not {self}");
        require!(!self.ranks.are_several(), "a rank's GPU cannot borrow memory");
        Ok(Self { lendable: Some(available), ..self })
    }

    /// Its number, if it is a single GPU.
    pub fn gpu(&self) -> Option<usize> {
        if let [only] = &self.gpus[..] { Some(only.number()) } else { None }
    }

    /// For tests: is asked before each allocation on a device, with that device's place in the list
    /// and the bytes. If it says no, the allocation fails.
    #[doc(hidden)]
    pub fn allocator(self, grants: impl Fn(usize, u64) -> bool + Send + Sync + 'static) -> Self {
        Self { allocator: Arc::new(grants), ..self }
    }

    /// Why [`Device::auto`] took the CPU, if it did.
    pub fn fallback_reason(&self) -> Option<&Error> {
        self.fallback.as_ref()
    }

    /// How many GPUs the driver shows.
    pub fn cuda_count() -> Result<usize> {
        cuda::count()
    }

    /// The libraries that a GPU uses, found or not. Every plan needs the first two, and only
    /// [matrices](crate::Matrix) the others.
    pub fn cuda_libraries() -> Vec<Library> {
        let nvrtc = cuda::first_nvrtc();
        let path = nvrtc.as_ref().ok().map(|nvrtc| nvrtc.path.clone());
        let always = [
            Library { name: "CUDA driver", version: cuda::driver_version(), path: None },
            Library { name: "NVRTC", version: nvrtc.map(|nvrtc| nvrtc.version), path },
        ];
        always.into_iter().chain(cuda::dense_libraries()).collect()
    }

    /// Has this process look for those libraries in these folders first, such as the ones that pip
    /// installs them in.
    pub fn add_library_folders(folders: impl IntoIterator<Item = PathBuf>) {
        cuda::add_library_folders(folders);
    }

    /// The kind of device.
    pub fn kind(&self) -> DeviceKind {
        if self.gpus.is_empty() { DeviceKind::Cpu } else { DeviceKind::Cuda }
    }

    /// The GPUs' models, or the CPU's number of threads.
    pub fn description(&self) -> String {
        let mut models: Vec<&str> = self.gpus.iter().map(|gpu| gpu.model.as_str()).collect();
        models.dedup();
        if models.is_empty() {
            format!("{} threads", rayon::current_num_threads())
        } else {
            models.join(", ")
        }
    }

    /// Its free and its total memory now, in bytes. Of several, the first's.
    pub fn memory(&self) -> Result<(u64, u64)> {
        self.gpus.first().map_or_else(|| Ok(memory::host()), cuda::Gpu::memory)
    }

    /// What to compile for: these devices and this host, with the memory that is free now less some
    /// headroom. Ranks divide what they have in common, and all get the same target.
    pub fn target(&self) -> Result<Target> {
        match self.ranks.are_several() {
            true => self.ranks.together(|| self.target_of_ranks()),
            false => self.own_target(),
        }
    }

    fn target_of_ranks(&self) -> Result<Target> {
        let (ranks, gpu) = (&self.ranks, self.gpus.first().map(|gpu| gpu.identity.clone()));
        let (gpus, reasons): (Vec<_>, Vec<_>) = ranks
            .all_gather((gpu, self.fallback.as_ref().map(Error::to_string)))?
            .into_iter()
            .unzip();
        if let Some(rank) =
            gpus.iter().position(Option::is_none).filter(|_| gpus.iter().any(Option::is_some))
        {
            let reason = reasons[rank].as_ref().map_or(String::new(), |own| format!(" ({own})"));
            let name = ranks.name(rank);
            return Err(Error::Device(format!(
                "{name} has no GPU{reason}, but other ranks have; give each one, or run all on the CPU"
            )));
        }
        // All have opened their devices by now, so what is free stays so.
        let (own, neighbours) = (self.own_target()?, Vec::from_iter(ranks.neighbours()));
        let sharers = neighbours.iter().filter(|&&rank| gpus[rank] == gpus[ranks.rank()]).count();
        let mut budgets = vec![u64::MAX; ranks.size()];
        budgets[ranks.rank()] = own.budgets()[0] / sharers as u64;
        let host = own.host_budget() / neighbours.len() as u64;
        self.agreed(&own.with_budgets(budgets).with_host_budget(host).on_ranks())
    }

    /// The least that any rank's target has of each thing.
    pub(crate) fn agreed(&self, own: &Target) -> Result<Target> {
        if !self.ranks.are_several() {
            return Ok(own.clone());
        }
        // The bits of positive numbers have their order.
        let limits = [
            own.host_budget(),
            own.shared_bytes as u64,
            own.most_shared_bytes as u64,
            own.speed.to_bits(),
        ];
        let all = self.ranks.all_gather([&limits, own.budgets()].concat())?;
        let least =
            |index: usize| all.iter().filter_map(|own| own.get(index).copied()).min().unwrap_or(0);
        let budgets = (0..own.budgets().len()).map(|device| least(limits.len() + device));
        let mut target = own.clone().with_budgets(budgets).with_host_budget(least(0));
        (target.shared_bytes, target.most_shared_bytes) = (least(1) as usize, least(2) as usize);
        (target.speed, target.slopes) = (f64::from_bits(least(3)), None);
        Ok(target)
    }

    fn own_target(&self) -> Result<Target> {
        let host = memory::host().0 / 10 * 9;
        let share = |gpu: &cuda::Gpu| {
            let (free, sharers) = (
                self.lendable.unwrap_or(gpu.memory()?.0),
                self.gpus.iter().filter(|other| other.number() == gpu.number()).count(),
            );
            Ok(free.saturating_sub(HEADROOM.max(free / 64)) / sharers as u64)
        };
        let budgets = match self.kind() {
            DeviceKind::Cpu => vec![host / self.count as u64; self.count],
            DeviceKind::Cuda => self.gpus.iter().map(share).collect::<Result<_>>()?,
        };
        let mut target = Target::new(self.kind(), 0).with_budgets(budgets).with_host_budget(host);
        target.slopes = self.gpus.first().and_then(slopes::recall);
        target.speed =
            self.gpus.first().map_or(Ok(rayon::current_num_threads() as f64), cuda::Gpu::speed)?;
        let shared = self.gpus.iter().map(cuda::Gpu::shared_bytes).collect::<Result<Vec<_>>>()?;
        if let Some(least) = shared.into_iter().min() {
            (target.shared_bytes, target.most_shared_bytes) =
                (target.shared_bytes.min(least), least);
        }
        Ok(target)
    }

    /// None for the CPU, or if they cannot be measured now. Ranks would not find the same.
    pub(crate) fn measure_slopes(&self) -> Option<Slopes> {
        self.gpus.first().filter(|_| !self.ranks.are_several()).and_then(slopes::measure)
    }

    /// Allocates a plan's memory and compiles its kernels. Ranks first check that they have the same
    /// plan, and each loads its share.
    pub fn load(&self, plan: &Plan) -> Result<LoadedPlan> {
        let (wanted, size) = (plan.ranks(), self.ranks.size());
        require!(
            wanted == size,
            "a plan compiled for {wanted} ranks cannot run on {size}; compile it for this device's target"
        );
        match self.ranks.are_several() {
            true => self.ranks.together(|| self.load_share(plan)),
            false => self.load_own(plan),
        }
    }

    fn load_share(&self, plan: &Plan) -> Result<LoadedPlan> {
        let ranks = &self.ranks;
        ranks.agree(plan.checksum(), "have made different plans; give all ranks the same scan, options and Sinograph, on one kind of machine")?;
        let share = self.load_own(&plan.share_of(ranks.rank()));
        let refusal = match share {
            Ok(_) => None,
            Err(Error::Memory { needed, available, host }) => Some((needed, available, host)),
            Err(error) => return Err(error),
        };
        // If one lacks memory all do, so that all may plan again.
        if let Some((needed, available, host)) =
            ranks.all_gather(refusal)?.into_iter().flatten().next()
        {
            return Err(Error::Memory { needed, available, host });
        }
        share.map(|share| {
            let whole = Plan { warnings: share.plan.warnings.clone(), ..plan.clone() };
            LoadedPlan { whole: Some(whole), ..share }
        })
    }

    fn load_own(&self, plan: &Plan) -> Result<LoadedPlan> {
        let (kind, count) = (plan.target.kind(), plan.arenas.len());
        require!(
            (kind, count) == (self.kind(), self.count),
            "a plan compiled for {count} {kind} cannot run on {self}; compile it for this device's target"
        );
        let borrows = self.lendable.is_some();
        for (device, &needed) in plan.arenas.iter().enumerate().filter(|_| !borrows) {
            let (available, _) =
                self.gpus.get(device).map_or_else(|| Ok(memory::host()), cuda::Gpu::memory)?;
            if needed > available || !(self.allocator)(device, needed) {
                return Err(Error::Memory { needed, available, host: false });
            }
        }
        let scratch =
            (plan.scratch > 0).then(|| Disk::scratch(&self.scratch, plan.scratch)).transpose()?;
        let mut warnings = plan.warnings.clone();
        let backend: Box<dyn Backend> = match kind {
            DeviceKind::Cuda => {
                Box::new(cuda::Cuda::load(&self.gpus, plan, borrows, &mut warnings)?)
            }
            DeviceKind::Cpu => Box::new(cpu::Cpu::load(plan)?),
        };
        Ok(LoadedPlan {
            plan: Plan { warnings, ..plan.clone() },
            whole: None,
            ranks: self.ranks.clone(),
            belts: Belts::new(plan, || backend.page_maker()),
            backend,
            scratch,
            folder: self.scratch.clone(),
        })
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let number =
            |index: usize| self.gpus.get(index).map_or(index, cuda::Gpu::number).to_string();
        match (self.kind(), self.count) {
            (DeviceKind::Cpu, 1) => f.pad("cpu"),
            (kind, count) => {
                f.pad(&format!("{kind}:{}", Vec::from_iter((0..count).map(number)).join(",")))
            }
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self})")
    }
}
