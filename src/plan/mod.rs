//! A compiled schedule as plain data: which kernels run in which order, and where each array
//! lives. Nothing here knows how a plan is made or run.

mod bricks;
mod check;
mod conveyor;
mod cost;
mod dense;
mod estimate;
mod formula;
mod kernel;
mod layout;
mod memory;
mod ranks;
mod shards;
mod slabs;
mod target;
mod tiles;
mod traffic;
mod workspace;

use slotmap::SecondaryMap;

pub(crate) use bricks::Bricks;
pub(crate) use conveyor::Pages;
pub(crate) use cost::{Cost, Rates};
pub(crate) use dense::{BlockCyclic, Dense};
pub(crate) use estimate::Estimate;
pub(crate) use kernel::{Call, Check, Core, Expr, Kernel, Output, Project, Site, Stored, Subset};
pub(crate) use layout::Layout;
pub(crate) use memory::{
    ALARM, ALIGNMENT, Address, Array, Buffer, COUNTERS, Chunk, Kind, Space, most_alive, peaks,
};
pub(crate) use shards::{Exchange, Role, Shards};
pub(crate) use slabs::{Slabs, Tie};
pub(crate) use target::Slopes;
pub use target::{DeviceKind, Target};
pub(crate) use tiles::{Piece, Place, Selection, TileRegion, Transfer, Trip, Whole, unroll};
pub(crate) use traffic::Traffic;
pub(crate) use workspace::MOST_FAER_THREADS;

use crate::data::{Order, SLAB, SMALL_SLAB, Shape};
use crate::graph::{Block, HostStep, Labels, Shared, Statement, Value, loops, steps};

/// What [`compile`](crate::compile) makes of a graph. It prints as a readable schedule.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) target: Target,
    pub(crate) body: Block<Step>,
    pub(crate) arrays: SecondaryMap<Value, Array>,
    pub(crate) buffers: Vec<Buffer>,
    /// Arrays that a run starts with.
    pub(crate) constants: Vec<(Value, Shared<[f32]>)>,
    /// The size of each device's arena, of the one in host memory, and of the scratch file.
    pub(crate) arenas: Vec<u64>,
    pub(crate) host_arena: u64,
    pub(crate) scratch: u64,
    /// What the conveyor reads into, and what it writes from.
    pub(crate) pages: [Pages; 2],
    /// The device memory that the same steps would not need on one stream.
    pub(crate) stream_cost: u64,
    /// Whether several streams would let its tiles' copies run beside their kernels.
    pub(crate) can_overlap: bool,
    /// If it goes slab by slab.
    pub(crate) slabs: Option<Slabs>,
    /// Or else why it does not, if it is in tiles.
    pub(crate) tie: Option<Tie>,
    pub(crate) shards: Option<Shards>,
    /// If ranks take their shards in tiles, each has a plan of its own. This one is then the first's.
    pub(crate) shares: Vec<Plan>,
    /// The graph as text after each pass, if that was asked for.
    pub(crate) stages: Vec<(&'static str, String)>,
    pub(crate) inputs: Vec<(String, Shape)>,
    pub(crate) outputs: Vec<(String, Shape)>,
    pub(crate) warnings: Vec<String>,
    pub(crate) labels: Labels,
    /// If it is a profile's.
    pub(crate) measured: Option<Measured>,
}

/// The seconds of a whole run, and of each step in it.
#[derive(Clone, Debug)]
pub(crate) struct Measured {
    pub total: f64,
    pub steps: Vec<f64>,
}

/// A step runs after those before it on its stream, and after those that it waits for. The start of
/// each trip of a loop is a barrier for all streams, and so is the loop's end, so no wait crosses
/// either. Loops over `tiles` have no barrier between their trips, and in `shards` each device has
/// barriers of its own.
#[derive(Clone, Debug)]
pub(crate) struct Step {
    /// Its place among all steps, a loop body's counted once.
    pub id: usize,
    pub device: usize,
    /// Counted on its device.
    pub stream: usize,
    pub waits: Vec<usize>,
    /// How many tiles it runs for at each level of a nest.
    pub tiles: Trip,
    pub action: Action,
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    Fetch(Transfer),
    Launch(Kernel),
    Store(Transfer),
    Exchange(Exchange),
}

impl Action {
    /// What it reads on its device. The whole array of a fetch is not among that.
    pub fn reads(&self) -> Vec<Value> {
        match self {
            Action::Fetch(_) | Action::Exchange(Exchange { role: Role::Receive, .. }) => Vec::new(),
            Action::Exchange(sent) => vec![sent.array],
            Action::Launch(kernel) => kernel.reads().iter().map(|read| read.value).collect(),
            Action::Store(transfer) => vec![transfer.tile],
        }
    }

    /// What it makes on its device.
    pub fn results(&self) -> Vec<Value> {
        match self {
            Action::Fetch(transfer) => vec![transfer.tile],
            Action::Launch(kernel) => kernel.results().collect(),
            Action::Exchange(Exchange { role: Role::Receive, array, .. }) => vec![*array],
            Action::Store(_) | Action::Exchange(_) => Vec::new(),
        }
    }

    /// Its results and its scratch arrays.
    pub fn writes(&self) -> Vec<Value> {
        [&self.results()[..], self.kernel().map_or(&[][..], Kernel::scratch)].concat()
    }

    /// What kind of step it is, and its kernel's or host array's name.
    pub fn title(&self) -> (&'static str, &str) {
        match self {
            Action::Launch(kernel) => ("kernel", kernel.name()),
            Action::Fetch(transfer) if transfer.is_all() => ("upload", transfer.whole.name()),
            Action::Fetch(transfer) => ("fetch", transfer.whole.name()),
            Action::Store(transfer) if transfer.is_all() => ("download", transfer.whole.name()),
            Action::Store(transfer) => ("store", transfer.whole.name()),
            Action::Exchange(Exchange { role: Role::Send, .. }) => ("send", "message"),
            Action::Exchange(Exchange { role: Role::Receive, .. }) => ("receive", "message"),
            Action::Exchange(Exchange { role: Role::Release, .. }) => ("release", "message"),
        }
    }

    /// The array on its device that it copies to or from.
    pub fn copied(&self) -> Option<Value> {
        self.transfer().map(|transfer| transfer.tile).or(self.exchange().map(|own| own.array))
    }

    pub fn exchange(&self) -> Option<&Exchange> {
        if let Action::Exchange(exchange) = self { Some(exchange) } else { None }
    }

    pub fn transfer(&self) -> Option<&Transfer> {
        match self {
            Action::Fetch(transfer) | Action::Store(transfer) => Some(transfer),
            _ => None,
        }
    }

    pub fn is_ring(&self) -> bool {
        self.transfer().is_some_and(|transfer| transfer.is_ring)
    }

    pub fn kernel(&self) -> Option<&Kernel> {
        match self {
            Action::Launch(kernel) => Some(kernel),
            _ => None,
        }
    }

    pub fn dense(&self) -> Option<&Dense> {
        self.kernel().and_then(Kernel::dense)
    }

    pub fn host_step(&self) -> Option<&HostStep> {
        self.kernel().and_then(Kernel::host_step)
    }

    /// Whether it takes the host, and not just a kernel of ours.
    pub fn is_foreign(&self) -> bool {
        self.library_call().is_some() || self.host_step().is_some()
    }

    /// What a GPU leaves to a library.
    pub fn library_call(&self) -> Option<&Dense> {
        self.dense().filter(|dense| dense.routine.is_library())
    }
}

impl Plan {
    /// A plan with no steps yet.
    pub(crate) fn empty(
        target: Target,
        inputs: Vec<(String, Shape)>,
        outputs: Vec<(String, Shape)>,
    ) -> Self {
        let (warnings, labels, measured) = Default::default();
        let (body, arrays, buffers, constants, arenas, pages, stages) = Default::default();
        let (host_arena, scratch, stream_cost, can_overlap, slabs, tie) = Default::default();
        Self {
            target,
            body,
            arrays,
            buffers,
            constants,
            arenas,
            host_arena,
            scratch,
            pages,
            stream_cost,
            can_overlap,
            slabs,
            tie,
            shards: None,
            shares: Vec::new(),
            stages,
            inputs,
            outputs,
            warnings,
            labels,
            measured,
        }
    }

    /// The most memory that a run takes on one device: the size of its largest arena.
    pub fn peak_device_bytes(&self) -> u64 {
        self.arenas.iter().copied().max().unwrap_or(0)
    }

    /// The host memory that its arrays and buffers take, a CPU's arenas included. With ranks, that is
    /// for each.
    pub fn peak_host_bytes(&self) -> u64 {
        let pages = self.pages.iter().map(Pages::bytes).sum::<u64>();
        self.host_arena + self.cpu_arenas() + pages + self.message_bytes()
    }

    /// The size of its scratch file.
    pub fn scratch_bytes(&self) -> u64 {
        self.scratch
    }

    /// The device memory that a plan on one stream would not need, or could keep arrays in.
    pub fn stream_cost_bytes(&self) -> u64 {
        self.stream_cost
    }

    /// The most bytes that are alive at one step: a lower bound on the peak, for this order of
    /// steps.
    pub fn live_device_bytes(&self) -> u64 {
        most_alive(&self.buffers)
    }

    /// How many streams its steps use on a device.
    pub fn streams(&self) -> usize {
        steps(&self.body).iter().map(|step| step.stream + 1).max().unwrap_or(1)
    }

    /// Whether it works in tiles, in shards or slab by slab: because its arrays do not fit a
    /// device, it has several, or it reads and writes while it computes.
    pub fn is_tiled(&self) -> bool {
        self.has_nests() || self.shards.is_some()
    }

    pub(crate) fn has_nests(&self) -> bool {
        loops(&self.body).iter().any(|inner| inner.tiles.is_some())
    }

    /// What the algorithms found doubtful about their problem. A [loaded](crate::LoadedPlan::plan)
    /// plan also says if it had to be planned again, or if its kernels cannot be cached.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub(crate) fn kernels(&self) -> Vec<&Kernel> {
        steps(&self.body).into_iter().filter_map(|step| step.action.kernel()).collect()
    }

    /// What it leaves of the host's budget.
    pub(crate) fn spare_host_bytes(&self) -> u64 {
        self.target.host_budget() - self.peak_host_bytes()
    }

    /// The elements that a temporary buffer on the host may have.
    pub(crate) fn spare_slab(&self) -> usize {
        if self.spare_host_bytes() > 16 * SLAB as u64 { SLAB } else { SMALL_SLAB }
    }

    /// A CPU's arenas are host memory too.
    pub(crate) fn cpu_arenas(&self) -> u64 {
        match self.target.kind() {
            DeviceKind::Cpu if self.target.has_ranks => self.peak_device_bytes(),
            DeviceKind::Cpu => self.arenas.iter().sum(),
            DeviceKind::Cuda => 0,
        }
    }

    /// A step as one line of text, with arrays named by their buffers.
    pub(crate) fn describe(&self, action: &Action) -> String {
        action.describe(&|value| self.label(value))
    }

    /// An array's buffer and its name, such as `b7:volume`.
    pub(crate) fn label(&self, value: Value) -> String {
        let Array { buffer, layout } = self.arrays[value];
        format!("b{buffer}{}", self.labels.suffix(layout.origin))
    }

    pub(crate) fn layout(&self, value: Value) -> Layout {
        self.arrays[value].layout
    }

    /// The order in which to walk a reduction's terms: that of its largest operand.
    pub(crate) fn walking_order(&self, kernel: &Kernel) -> Order {
        let largest = kernel.loads().map(|value| self.layout(value)).max_by_key(Layout::span);
        largest.map_or(Order::RowMajor, |layout| layout.order)
    }

    pub(crate) fn buffer(&self, value: Value) -> &Buffer {
        &self.buffers[self.arrays[value].buffer]
    }

    /// The start of an array that is in one chunk.
    pub(crate) fn address(&self, value: Value) -> Address {
        self.buffer(value).chunks[0].at
    }

    /// Where a step finds an array for one of its tiles: in a view, or else in its buffer.
    pub(crate) fn address_for(&self, value: Value, step: &Step, tile: usize) -> Address {
        let (views, own) = (&self.buffer(value).views, self.address(value));
        // The step may be in a deeper loop than the copy.
        let view = views.get(tile * views.len() / step.tile_count()).copied().flatten();
        Address { offset: view.unwrap_or(own.offset), ..own }
    }

    pub(crate) fn offset(&self, value: Value) -> u64 {
        self.address(value).offset
    }
}

impl Step {
    /// A step that runs once, on the first stream of the first device.
    pub fn new(id: usize, action: Action) -> Self {
        Self { id, device: 0, stream: 0, waits: Vec::new(), tiles: [1; 3], action }
    }

    /// The kernel of a step that is known to launch one.
    pub fn kernel(&self) -> &Kernel {
        self.action.kernel().expect("a launch")
    }

    /// Its stream among those of all devices.
    pub fn lane(&self) -> [usize; 2] {
        [self.device, self.stream]
    }

    pub fn tile_count(&self) -> usize {
        self.tiles.iter().product()
    }
}

/// Each step of a block, with how often the loops around it run. Its tiles are not counted.
pub(crate) fn runs(block: &[Statement<Step>]) -> Vec<(&Step, f64)> {
    let mut all = Vec::new();
    for statement in block {
        match statement {
            Statement::Step(step) => all.push((step, 1.0)),
            Statement::Loop(inner) => {
                let trips = if inner.tiles.is_some() { 1.0 } else { inner.trips as f64 };
                all.extend(runs(&inner.body).into_iter().map(|(step, own)| (step, own * trips)));
            }
        }
    }
    all
}

/// Adds up a measure over every time that a block takes a step, once for each tile.
pub(crate) fn total_of_steps(block: &[Statement<Step>], measure: impl Fn(&Step) -> f64) -> f64 {
    let of = |(step, times): (&Step, f64)| times * step.tile_count() as f64 * measure(step);
    runs(block).into_iter().map(of).sum()
}

/// The same over every kernel launch.
pub(crate) fn total(block: &[Statement<Step>], measure: impl Fn(&Kernel) -> f64) -> f64 {
    total_of_steps(block, |step| step.action.kernel().map_or(0.0, &measure))
}
