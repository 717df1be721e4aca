//! A fused kernel, as both backends understand it.

use crate::data::{Shape, elements};
use crate::geometry::Subsets;
use crate::graph::{Arithmetic, Direction, Projection, Reduction, Shared, Value};

/// Elementwise arithmetic around at most one heavier operation.
#[derive(Clone, Debug)]
pub(crate) struct Kernel {
    pub result: Value,
    /// The indices over which `exprs` are evaluated. Smaller operands are broadcast to it.
    pub domain: Shape,
    /// Each value once, after its operands. The last is the element.
    pub exprs: Vec<Expr>,
    pub core: Core,
    pub stored: Stored,
}

#[derive(Clone, Debug)]
pub(crate) enum Core {
    /// Stores the elements.
    Map,
    /// Reduces the elements, through `parts` partial results each in the scratch array `partials`.
    Reduce { reduction: Reduction, parts: usize, partials: Option<Value> },
    /// Convolves the elements along the last axis.
    Filter { taps: Shared<[f32]>, spectra: Value },
    /// Projects first; the elements are its epilogue.
    Project(Project),
}

#[derive(Clone, Debug)]
pub(crate) struct Project {
    pub projection: Projection,
    pub source: Value,
    /// The table of `LoweredView`s.
    pub views: Value,
    pub subset: Option<Subset>,
}

/// The subset that an enclosing loop has reached.
#[derive(Clone, Debug)]
pub(crate) struct Subset {
    pub subsets: Shared<Subsets>,
    /// For each trip and slot, the view or -1.
    pub table: Value,
    /// The loop's depth, from 0 for the outermost.
    pub depth: usize,
}

#[derive(Clone, Debug)]
pub(crate) enum Expr {
    Constant(f32),
    Coordinate(usize),
    Load(Value),
    Select(Value, Subset),
    /// The projector's result.
    Projected,
    /// What a backprojection would give for ones, computed beside it.
    Coverage,
    /// The operands are indices of earlier expressions.
    Map(Arithmetic, Vec<usize>),
}

/// Why a kernel's result goes to memory and is not fused into its readers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stored {
    Leaves,
    Gathered,
    ReadInLoop,
    SeveralReaders,
    Broadcast,
    NotElementwise,
    CoreTaken,
    TooLarge,
    FusionOff,
    Reordered,
    Carried,
}

impl Stored {
    pub fn reason(self) -> &'static str {
        match self {
            Stored::Leaves => "it is an output or a loop's state",
            Stored::Gathered => "it is read at other indices",
            Stored::ReadInLoop => "a loop reads it again and again",
            Stored::SeveralReaders => "several kernels read it",
            Stored::Broadcast => "its reader would compute each element many times",
            Stored::NotElementwise => "a reduction or filter ends its kernel",
            Stored::CoreTaken => "its reader already has a projector, reduction or filter",
            Stored::TooLarge => "its reader has reached the size limit",
            Stored::FusionOff => "fusion is switched off",
            Stored::Reordered => "it changes the axis order",
            Stored::Carried => "a loop's state cannot be updated in place",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Read {
    pub value: Value,
    /// Each element is read only to make the result's element at that index.
    pub pointwise: bool,
}

impl Kernel {
    pub fn copy(from: Value, to: Value, shape: Shape, stored: Stored) -> Self {
        Self { result: to, domain: shape, exprs: vec![Expr::Load(from)], core: Core::Map, stored }
    }

    /// The array that it copies, if it does nothing else.
    pub fn copied(&self) -> Option<Value> {
        match (&self.core, &self.exprs[..]) {
            (Core::Map, &[Expr::Load(from)]) => Some(from),
            _ => None,
        }
    }

    /// The arrays that the elementwise part loads.
    pub fn loads(&self) -> impl Iterator<Item = Value> + '_ {
        self.exprs.iter().filter_map(|expr| match expr {
            Expr::Load(value) | Expr::Select(value, _) => Some(*value),
            _ => None,
        })
    }

    pub fn reads(&self) -> Vec<Read> {
        let gathered = |value| Read { value, pointwise: false };
        let mut reads = Vec::new();
        match &self.core {
            Core::Map | Core::Reduce { .. } => {}
            Core::Filter { spectra, .. } => reads.push(gathered(*spectra)),
            Core::Project(project) => {
                reads.extend([project.source, project.views].map(gathered));
                reads.extend(project.subset.as_ref().map(|subset| gathered(subset.table)));
            }
        }
        let pointwise = matches!(self.core, Core::Map | Core::Project(_));
        for expr in &self.exprs {
            match expr {
                &Expr::Load(value) => reads.push(Read { value, pointwise }),
                Expr::Select(value, subset) => reads.extend([*value, subset.table].map(gathered)),
                _ => {}
            }
        }
        reads
    }

    pub fn scratch(&self) -> Option<Value> {
        match self.core {
            Core::Reduce { partials, .. } => partials,
            _ => None,
        }
    }

    pub fn uses_coverage(&self) -> bool {
        self.exprs.iter().any(|expr| matches!(expr, Expr::Coverage))
    }

    pub fn name(&self) -> &'static str {
        match &self.core {
            Core::Map => "map",
            Core::Reduce { reduction, .. } => reduction.name(),
            Core::Filter { .. } => "filter",
            Core::Project(project) => project.projection.direction.name(),
        }
    }

    /// Its cost in voxel updates, roughly. Progress is counted in this.
    pub fn work(&self) -> f64 {
        let per_element = match &self.core {
            Core::Map | Core::Reduce { .. } => 0.0,
            Core::Filter { .. } => 16.0,
            Core::Project(Project { projection, .. }) => match projection.direction {
                Direction::Forward => projection.system.grid.counts().truncate().max_element(),
                Direction::Back | Direction::WeightedBack => projection.range()[0] as f64,
                Direction::Adjoint => 2.0 * projection.range()[0] as f64,
            },
        };
        elements(self.domain) as f64 * (1.0 + per_element)
    }
}
