//! A compiled schedule as plain data: which kernels run in which order, and where each array
//! lives. Nothing here knows how a plan is made or run.

mod check;
mod formula;
mod kernel;
mod layout;
pub(crate) mod spectra;
mod target;

use slotmap::SecondaryMap;

pub(crate) use kernel::{Core, Expr, Kernel, Output, Project, Site, Stored, Subset};
pub(crate) use layout::{Layout, Order};
pub use target::{DeviceKind, Target};

use crate::data::Shape;
use crate::graph::{Block, Shared, Statement, Value, steps};

/// What [`compile`](crate::compile) makes of a graph. It prints as a readable schedule.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) target: Target,
    pub(crate) body: Block<Step>,
    pub(crate) arrays: SecondaryMap<Value, Array>,
    pub(crate) buffers: Vec<Buffer>,
    pub(crate) arena_bytes: u64,
    /// The most bytes alive at one step, which no arena for this order can undercut.
    pub(crate) live_bytes: u64,
    /// The arena that the same steps take on one stream.
    pub(crate) serial_bytes: u64,
    /// The graph as text after each pass, if that was asked for.
    pub(crate) stages: Vec<(&'static str, String)>,
    pub(crate) inputs: Vec<(String, Shape)>,
    pub(crate) outputs: Vec<(String, Shape)>,
    pub(crate) warnings: Vec<String>,
}

/// Where a value is stored.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Array {
    pub layout: Layout,
    pub buffer: usize,
}

/// A range of the arena. The values that share one update it in place. The arena begins with an
/// `i32` counter for each depth of loops.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Buffer {
    pub offset: u64,
    pub bytes: u64,
    /// The first and last step during which it holds something.
    pub life: [usize; 2],
}

/// A step runs after those before it on its stream, and after those that it waits for.
/// A loop takes all streams: each trip starts when everything before it has ended, and so does
/// whatever follows the loop. So waits never cross a loop's edge.
#[derive(Clone, Debug)]
pub(crate) struct Step {
    /// Its place among all steps, a loop body's counted once.
    pub id: usize,
    pub stream: usize,
    pub waits: Vec<usize>,
    pub action: Action,
}

/// Copies move whole row-major arrays between host and device, and stay outside loops.
#[derive(Clone, Debug)]
pub(crate) enum Action {
    Upload { from: Host, to: Value },
    Launch(Kernel),
    Download { from: Value, output: String },
}

/// An array in host memory.
#[derive(Clone, Debug)]
pub(crate) enum Host {
    Input(String),
    /// Constants that the plan holds, and what they are.
    Table(&'static str, Shared<[f32]>),
}

impl Action {
    pub fn reads(&self) -> Vec<Value> {
        match self {
            Action::Upload { .. } => Vec::new(),
            Action::Launch(kernel) => kernel.reads().iter().map(|read| read.value).collect(),
            Action::Download { from, .. } => vec![*from],
        }
    }

    pub fn results(&self) -> Vec<Value> {
        match self {
            Action::Upload { to, .. } => vec![*to],
            Action::Launch(kernel) => kernel.results().collect(),
            Action::Download { .. } => Vec::new(),
        }
    }

    /// Its results and its scratch array.
    pub fn writes(&self) -> Vec<Value> {
        self.results().into_iter().chain(self.kernel().and_then(Kernel::scratch)).collect()
    }

    /// What kind of step it is, and its kernel's or host array's name.
    pub fn title(&self) -> (&'static str, &str) {
        match self {
            Action::Upload { from: Host::Input(name), .. } => ("upload", name),
            Action::Upload { from: Host::Table(name, _), .. } => ("upload", name),
            Action::Launch(kernel) => ("kernel", kernel.name()),
            Action::Download { output, .. } => ("download", output),
        }
    }

    /// The array that it moves between host and device.
    pub fn copied(&self) -> Option<Value> {
        match *self {
            Action::Upload { to: value, .. } | Action::Download { from: value, .. } => Some(value),
            Action::Launch(_) => None,
        }
    }

    pub fn kernel(&self) -> Option<&Kernel> {
        match self {
            Action::Launch(kernel) => Some(kernel),
            _ => None,
        }
    }
}

impl Plan {
    /// The device memory that a run needs: the size of its one arena.
    pub fn peak_device_bytes(&self) -> u64 {
        self.arena_bytes
    }

    /// The bytes of that peak which a plan on one stream would not need.
    pub fn stream_cost_bytes(&self) -> u64 {
        self.arena_bytes.saturating_sub(self.serial_bytes)
    }

    /// The most bytes that are alive at one step: a lower bound on the peak, for this order of steps.
    pub fn live_device_bytes(&self) -> u64 {
        self.live_bytes
    }

    /// How many streams its steps use.
    pub fn streams(&self) -> usize {
        steps(&self.body).iter().map(|step| step.stream + 1).max().unwrap_or(1)
    }

    /// What the algorithms found doubtful about their problem.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub(crate) fn kernels(&self) -> Vec<&Kernel> {
        steps(&self.body).into_iter().filter_map(|step| step.action.kernel()).collect()
    }

    /// The shape of each upload and download.
    pub(crate) fn copied_shapes(&self) -> impl Iterator<Item = Shape> + '_ {
        steps(&self.body)
            .into_iter()
            .filter_map(|step| Some(self.layout(step.action.copied()?).shape))
    }

    /// A step as one line of text, with arrays named by their buffers.
    pub(crate) fn describe(&self, action: &Action) -> String {
        action.describe(&|value| format!("b{}", self.arrays[value].buffer))
    }

    pub(crate) fn layout(&self, value: Value) -> Layout {
        self.arrays[value].layout
    }

    /// The order in which to walk a reduction's terms: that of its largest operand.
    pub(crate) fn walking_order(&self, kernel: &Kernel) -> Order {
        let largest = kernel.loads().map(|value| self.layout(value)).max_by_key(Layout::span);
        largest.map_or(Order::RowMajor, |layout| layout.order)
    }

    pub(crate) fn offset(&self, value: Value) -> u64 {
        self.buffers[self.arrays[value].buffer].offset
    }
}

impl Step {
    /// The kernel of a step that is known to launch one.
    pub fn kernel(&self) -> &Kernel {
        self.action.kernel().expect("a launch")
    }

    /// The offset and shape of the array of a step that is known to copy one.
    pub fn copied(&self, plan: &Plan) -> (u64, Shape) {
        let value = self.action.copied().expect("a copy");
        (plan.offset(value), plan.layout(value).shape)
    }
}

/// Adds up a measure over every kernel launch of a block.
pub(crate) fn total(block: &[Statement<Step>], measure: fn(&Kernel) -> f64) -> f64 {
    let of = |statement: &Statement<Step>| match statement {
        Statement::Step(step) => step.action.kernel().map_or(0.0, measure),
        Statement::Loop(inner) => inner.trips as f64 * total(&inner.body, measure),
    };
    block.iter().map(of).sum()
}
