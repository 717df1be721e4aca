//! A fused kernel, as both backends understand it.

use std::borrow::Cow;
use std::sync::Arc;

use super::{Bricks, Dense};
use crate::data::{Shape, elements};
use crate::geometry::Subsets;
use crate::graph::{
    Arithmetic, Description, Direction, Fusion, HostStep, Op, Origin, Primitive, Projection,
    Reduction, Shared, Shift, Value,
};

/// So many elementwise operations take as long as one update of a voxel by a view.
const OPERATIONS_PER_UPDATE: f64 = 5.0;

/// Elementwise arithmetic around at most one heavier operation.
#[derive(Clone, Debug)]
pub(crate) struct Kernel {
    /// The indices over which `exprs` are evaluated. Smaller operands are broadcast to it.
    pub domain: Shape,
    /// Each value once for each site, after its operands.
    pub exprs: Vec<Expr>,
    pub core: Core,
    /// The reduced ones first. A projector or a primitive has exactly one.
    pub outputs: Vec<Output>,
    /// Distances that its shifts add, each with a number for every tile. They take an index from
    /// the tile to the whole domain, and from a whole operand to the part that was fetched.
    pub moves: Vec<Arc<[i32]>>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Output {
    pub value: Value,
    pub expr: usize,
    pub reduction: Option<Reduction>,
    pub stored: Stored,
    /// If it is a solver's state.
    pub check: Option<Check>,
}

impl Output {
    /// One that is neither reduced nor checked.
    pub fn new(value: Value, expr: usize, stored: Stored) -> Self {
        Self { value, expr, reduction: None, stored, check: None }
    }
}

/// The NaN check: storing an element that is not finite sets the device's [alarm](super::ALARM).
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Check {
    /// A loop's depth and a trip, if only that trip counts.
    pub trip: Option<[usize; 2]>,
    /// For planes and rows, one of the kernel's moves. The indices that it takes below zero belong
    /// to another tile.
    pub skips: [Option<usize>; 2],
}

/// The shifts, in order, that lead from an element's index to the one at which a stencil reads.
pub(crate) type Site = Vec<Shift>;

#[derive(Clone, Debug)]
pub(crate) enum Core {
    /// Stores the elements.
    Map,
    /// Stores some outputs and reduces others to `shape`, through `parts` partial results each in
    /// the scratch array `partials`.
    Reduce {
        shape: Shape,
        parts: usize,
        partials: Option<Value>,
    },
    /// Stores the elements in the subset's views of its result. That has the buffer of `whole`,
    /// and keeps the other views.
    Assign {
        whole: Value,
        subset: Subset,
    },
    /// Projects first; the elements are its epilogue.
    Project(Project),
    Primitive(Call),
    /// Linear algebra. Nothing is fused into it.
    Dense(Dense),
}

#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub primitive: Primitive,
    /// Those that it reads from memory. One that takes a prologue has none, and gets the elements.
    pub operands: Vec<Value>,
    /// The array that holds its [constants](Primitive::table).
    pub table: Option<Value>,
}

impl Core {
    /// The operands that it reads from memory itself, and not through the elementwise arithmetic.
    pub fn operands(&self) -> &[Value] {
        match self {
            Core::Map | Core::Reduce { .. } => &[],
            Core::Assign { whole, .. } => std::slice::from_ref(whole),
            Core::Project(project) => std::slice::from_ref(&project.source),
            Core::Primitive(Call { operands, .. }) | Core::Dense(Dense { operands, .. }) => {
                operands
            }
        }
    }

    pub fn operands_mut(&mut self) -> &mut [Value] {
        match self {
            Core::Map | Core::Reduce { .. } => &mut [],
            Core::Assign { whole, .. } => std::slice::from_mut(whole),
            Core::Project(project) => std::slice::from_mut(&mut project.source),
            Core::Primitive(Call { operands, .. }) | Core::Dense(Dense { operands, .. }) => {
                operands
            }
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Project {
    pub projection: Projection,
    /// That of the projection itself, before the epilogue.
    pub origin: Origin,
    pub source: Value,
    /// The table of `LoweredView`s.
    pub views: Value,
    pub subset: Option<Subset>,
    /// In a rotated loop, a second result: the next subset's forward projection of the output. The
    /// last trip has no next subset, and makes zeros.
    pub ahead: Option<(Value, Bricks)>,
    /// For that, or for the Fourier model's spectra.
    pub workspace: Option<Value>,
}

/// The subset that an enclosing loop has reached.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Subset {
    pub subsets: Shared<Subsets>,
    /// For each trip and slot, the view or -1.
    pub table: Value,
    /// The loop's depth, from 0 for the outermost. A lone subset needs no loop.
    pub depth: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Expr {
    Constant(f32),
    Coordinate(usize, Site),
    Load(Value, Site),
    Select(Value, Subset, Site),
    /// 1 where a shift from this site stays inside its axis, else 0.
    Inside(Shift, Site),
    /// The result of a core that reads its operands from memory.
    Projected,
    /// What a backprojection would give for ones, computed beside it.
    Coverage,
    /// The operands are indices of earlier expressions.
    Map(Arithmetic, Vec<usize>),
}

impl Expr {
    fn shifts(&mut self) -> Vec<&mut Shift> {
        match self {
            Expr::Coordinate(_, site) | Expr::Load(_, site) | Expr::Select(.., site) => {
                site.iter_mut().collect()
            }
            Expr::Inside(shift, site) => site.iter_mut().chain([shift]).collect(),
            _ => Vec::new(),
        }
    }
}

/// Why a kernel's result goes to memory and is not fused into its readers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stored {
    Leaves,
    Gathered,
    ReadInLoop,
    SeveralReaders,
    Broadcast,
    Recomputed,
    NotElementwise,
    /// An operation that has a kernel to itself makes or reads it. It gives the reason.
    Unfused(&'static str),
    CoreTaken,
    Junction,
    TooLarge,
    FusionOff,
    Reordered,
    Carried,
    Accumulated,
    Checked,
}

impl Stored {
    pub fn reason(self) -> &'static str {
        match self {
            Stored::Leaves => "it is an output or a loop's state",
            Stored::Gathered => "it is read at other indices",
            Stored::ReadInLoop => "a loop reads it again and again",
            Stored::SeveralReaders => "several kernels read it",
            Stored::Broadcast => "its reader would compute each element many times",
            Stored::Recomputed => "a stencil would compute it too often",
            Stored::NotElementwise => "a reduction or filter ends its kernel",
            Stored::Unfused(reason) => reason,
            Stored::CoreTaken => "its reader already has a projector, reduction or filter",
            Stored::Junction => "its reader joins projectors that can run side by side",
            Stored::TooLarge => "its reader has reached the size limit",
            Stored::FusionOff => "fusion is switched off",
            Stored::Reordered => "it changes the axis order",
            Stored::Carried => "a loop's state cannot be updated in place",
            Stored::Accumulated => "it is a sum over tiles",
            Stored::Checked => "no kernel of the loop could take its NaN check",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Read {
    pub value: Value,
    /// Each element is read only to make the outputs' elements at that index, and before them.
    /// A dense routine that updates an operand counts as starting with such a copy.
    pub pointwise: bool,
}

impl Kernel {
    pub fn new(domain: Shape, exprs: Vec<Expr>, core: Core, outputs: Vec<Output>) -> Self {
        Self { domain, exprs, core, outputs, moves: Vec::new() }
    }

    pub fn copy(from: Value, to: Value, shape: Shape, stored: Stored) -> Self {
        let outputs = vec![Output::new(to, 0, stored)];
        Self::new(shape, vec![Expr::Load(from, Site::new())], Core::Map, outputs)
    }

    /// A projector with no epilogue.
    pub fn projection(project: Project, result: Value) -> Self {
        let (outputs, (_, shape)) =
            (vec![Output::new(result, 0, Stored::Leaves)], project.projection.shapes());
        Self::new(shape, vec![Expr::Projected], Core::Project(project), outputs)
    }

    /// Its projection [ahead](Project::ahead) as a kernel of its own, for the next trip.
    pub fn ahead(&self) -> Option<Self> {
        let own = self.projector()?;
        let (result, _) = own.ahead?;
        let projection = Projection { direction: Direction::Forward, ..own.projection.clone() };
        let source = self.outputs[0].value;
        let project = Project { projection, source, ahead: None, workspace: None, ..own.clone() };
        Some(Self::projection(project, result))
    }

    /// The kernel with one tile's moves added to its shifts.
    pub fn at(&self, tile: usize) -> Cow<'_, Self> {
        let mut kernel = Cow::Borrowed(self);
        if !self.moves.is_empty() {
            for shift in kernel.to_mut().exprs.iter_mut().flat_map(Expr::shifts) {
                shift.by += shift.moved.map_or(0, |index| self.moves[index][tile] as isize);
            }
        }
        kernel
    }

    pub fn results(&self) -> impl Iterator<Item = Value> + '_ {
        self.outputs
            .iter()
            .map(|output| output.value)
            .chain(self.projector().and_then(|own| Some(own.ahead?.0)))
    }

    /// The reduced outputs, and those that have the domain's shape.
    pub fn split_outputs(&self) -> (&[Output], &[Output]) {
        self.outputs.split_at(self.outputs.partition_point(|output| output.reduction.is_some()))
    }

    /// How often each expression is an operand or an output.
    pub fn uses(&self) -> Vec<usize> {
        let mut uses = vec![0; self.exprs.len()];
        self.outputs.iter().for_each(|output| uses[output.expr] += 1);
        for expr in &self.exprs {
            if let Expr::Map(_, operands) = expr {
                operands.iter().for_each(|&operand| uses[operand] += 1);
            }
        }
        uses
    }

    /// The arrays that the elementwise part loads.
    pub fn loads(&self) -> impl Iterator<Item = Value> + '_ {
        self.exprs.iter().filter_map(|expr| match expr {
            Expr::Load(value, _) | Expr::Select(value, ..) => Some(*value),
            _ => None,
        })
    }

    pub fn reads(&self) -> Vec<Read> {
        let gathered = |value| Read { value, pointwise: false };
        let mut reads = Vec::new();
        match &self.core {
            Core::Map | Core::Reduce { .. } => {}
            Core::Assign { whole, subset } => {
                reads.extend([Read { value: *whole, pointwise: true }, gathered(subset.table)])
            }
            Core::Primitive(call) => {
                reads.extend(call.operands.iter().copied().chain(call.table).map(gathered))
            }
            Core::Dense(dense) => {
                let each = dense.operands.len() / dense.devices();
                let read = |(index, &value): (usize, &Value)| Read {
                    value,
                    pointwise: index % each == 0 && dense.routine.updates(),
                };
                reads.extend(dense.operands.iter().enumerate().map(read));
            }
            Core::Project(project) => {
                reads.extend([project.source, project.views].map(gathered));
                reads.extend(project.subset.as_ref().map(|subset| gathered(subset.table)));
            }
        }
        let Description { fusion, in_place, .. } = self.describe();
        let is_pointwise = in_place || fusion != Fusion::TakesPrologue;
        for expr in &self.exprs {
            match expr {
                Expr::Load(value, site) => {
                    reads.push(Read { value: *value, pointwise: site.is_empty() && is_pointwise })
                }
                Expr::Select(value, subset, _) => {
                    reads.extend([*value, subset.table].map(gathered))
                }
                _ => {}
            }
        }
        reads
    }

    pub fn scratch(&self) -> &[Value] {
        match &self.core {
            Core::Reduce { partials, .. } => partials.as_slice(),
            Core::Project(project) => project.workspace.as_slice(),
            Core::Dense(dense) => &dense.workspaces,
            _ => &[],
        }
    }

    pub fn projector(&self) -> Option<&Project> {
        if let Core::Project(project) = &self.core { Some(project) } else { None }
    }

    pub fn dense(&self) -> Option<&Dense> {
        if let Core::Dense(dense) = &self.core { Some(dense) } else { None }
    }

    /// If it assigns to an array: that array before and after.
    pub fn assignment(&self) -> Option<[Value; 2]> {
        if let Core::Assign { whole, .. } = self.core {
            Some([whole, self.outputs[0].value])
        } else {
            None
        }
    }

    pub fn host_step(&self) -> Option<&HostStep> {
        if let Core::Primitive(Call { primitive: Primitive::Host(own), .. }) = &self.core {
            Some(own)
        } else {
            None
        }
    }

    pub fn checks(&self) -> impl Iterator<Item = Value> + '_ {
        self.outputs.iter().filter(|output| output.check.is_some()).map(|output| output.value)
    }

    pub fn uses_coverage(&self) -> bool {
        self.exprs.iter().any(|expr| matches!(expr, Expr::Coverage))
    }

    /// The description of its core's operation.
    pub fn describe(&self) -> Description {
        match &self.core {
            Core::Map => Op::Map(Arithmetic::Copy).describe(self.domain),
            Core::Reduce { shape, .. } => Op::Reduce(Reduction::Sum, self.domain).describe(*shape),
            Core::Assign { subset, .. } => Op::Assign(subset.subsets.clone()).describe(self.domain),
            Core::Project(project) => Op::Project(project.projection.clone()).describe(self.domain),
            Core::Primitive(call) => Op::Primitive(call.primitive.clone()).describe(self.domain),
            Core::Dense(dense) => {
                Op::Dense(dense.routine.clone(), dense.precision).describe(self.domain)
            }
        }
    }

    pub fn name(&self) -> &str {
        match &self.core {
            Core::Map => "map",
            Core::Reduce { .. } => "reduce",
            Core::Assign { .. } => "assign",
            Core::Project(project) => project.projection.direction.name(),
            Core::Primitive(call) => call.primitive.name(),
            Core::Dense(dense) => dense.routine.name(),
        }
    }

    /// Whether it may be worth a stream of its own.
    pub fn is_heavy(&self) -> bool {
        self.describe().cost > 0.0
    }

    /// Its arithmetic, in voxel updates.
    pub fn work(&self) -> f64 {
        // A step on several devices has one device's columns as its domain.
        let devices = self.dense().map_or(1, Dense::devices) as f64;
        let elementwise = self.exprs.len() as f64 / OPERATIONS_PER_UPDATE;
        elements(self.domain) as f64 * (elementwise + devices * self.describe().cost)
            + self.ahead().map_or(0.0, |ahead| ahead.work())
    }
}
