//! Which neighbouring steps share one nest of loops, and along which axes it may cut them.
//!
//! A later member of a group reads an earlier one's result straight from its tile, so a result that
//! nothing else reads is never stored. That works only if the later member reads nothing outside
//! that tile.

use std::ops::Range;

use super::{Arrays, TooLarge};
use crate::data::{SCALAR, Shape};
use crate::graph::{Access, Cuts, Description, Fusion, Value};
use crate::plan::{Action, Expr, Kernel, Layout, Output, Project, Step};

/// More members need more tiles at once, and save little more.
const MOST_MEMBERS: usize = 8;

pub(super) struct Group {
    /// Only the first can be an upload, or a kernel whose core reads its operands from memory.
    pub members: Vec<Step>,
    /// The planes and the rows that all run over.
    pub domain: [usize; 2],
    pub cuts: Cuts,
}

pub(super) fn is_plain(action: &Action, arrays: &Arrays) -> bool {
    let mut touched = action.reads().into_iter().chain(action.results());
    action.exchange().is_some()
        || touched.all(|value| arrays.layouts[value].is_scalar())
            && action.kernel().is_none_or(|kernel| kernel.domain == SCALAR)
}

fn domain(action: &Action, arrays: &Arrays) -> Shape {
    action
        .kernel()
        .map_or_else(|| arrays.shape(action.copied().expect("a copy")), |kernel| kernel.domain)
}

/// The arrays of which a step needs more than its own tile.
fn gathered(action: &Action, cuts: Cuts, arrays: &Arrays) -> Vec<Value> {
    let is_whole = |axis| axis == 2 || axis == 1 && cuts == Cuts::Planes;
    let Some(kernel) = action.kernel() else { return Vec::new() };
    let loads = kernel.exprs.iter().filter_map(|expr| match expr {
        Expr::Load(value, site)
            if site.iter().all(|shift| is_whole(shift.axis))
                && arrays.shape(*value)[..2] == kernel.domain[..2] =>
        {
            None
        }
        Expr::Load(value, _) | Expr::Select(value, ..) => Some(*value),
        _ => None,
    });
    loads.chain(kernel.core.operands().iter().copied()).collect()
}

impl Group {
    pub fn new(first: Step, arrays: &Arrays) -> Self {
        let [planes, rows, _] = domain(&first.action, arrays);
        let cuts = match first.action.kernel().map(|kernel| kernel.describe().cuts) {
            None | Some(Cuts::Any) => Cuts::Planes,
            Some(own) => own,
        };
        Self { members: vec![first], domain: [planes, rows], cuts }
    }

    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        self.members.iter().map(|step| &step.action)
    }

    pub fn last(&self) -> usize {
        self.members[self.members.len() - 1].id
    }

    pub fn projector(&self) -> Option<&Project> {
        self.members[0].action.kernel()?.projector()
    }

    /// The planes that the first member needs on either side of its own.
    pub fn halo(&self) -> usize {
        let Some(kernel) = self.members[0].action.kernel() else { return 0 };
        let halo = |operand| match kernel.describe().access(operand)[0] {
            Access::Halo(planes) => planes.min(self.domain[0]),
            Access::Along(_) | Access::Whole | Access::Computed => 0,
        };
        (0..kernel.core.operands().len()).map(halo).max().unwrap_or(0)
    }

    /// The totals to which every tile adds.
    pub fn totals<'a>(&'a self, arrays: &'a Arrays) -> impl Iterator<Item = Output> + 'a {
        let outputs =
            self.actions().filter_map(Action::kernel).flat_map(|kernel| kernel.split_outputs().0);
        outputs
            .copied()
            .filter(|total| arrays.shape(total.value)[..2] == [1, 1] && self.domain != [1, 1])
    }

    pub fn takes(&self, action: &Action, arrays: &Arrays, devices: usize) -> bool {
        let made: Vec<Value> = self.actions().flat_map(Action::results).collect();
        let suits = match (action, self.cuts) {
            (_, Cuts::Rows | Cuts::Never) => false,
            // A lone download's tile must not grow a halo.
            _ if made.is_empty() => false,
            // An output takes whole planes in order.
            (Action::Store(download), cuts) => {
                cuts == Cuts::Planes && devices == 1 && made.contains(&download.tile)
            }
            (Action::Launch(kernel), cuts) => {
                let Description { fusion, cuts: own, .. } = kernel.describe();
                // Only elementwise arithmetic can read an earlier member's tile.
                matches!(fusion, Fusion::Elementwise { .. } | Fusion::TakesPrologue)
                    && [Cuts::Any, cuts].contains(&own)
            }
            (Action::Fetch(_) | Action::Exchange(_), _) => false,
        };
        let is_alone = |kernel: &Kernel| matches!(kernel.describe().fusion, Fusion::Alone(_));
        if !suits
            || domain(action, arrays)[..2] != self.domain
            || self.members.len() >= MOST_MEMBERS
            || self.members[0].action.kernel().is_some_and(is_alone)
        {
            return false;
        }
        let is_too_early =
            gathered(action, self.cuts, arrays).iter().any(|value| made.contains(value));
        // If it updated that array in place, it would overwrite parts that an earlier member still
        // has to fetch for later tiles.
        let buffer = |value: Value| arrays.buffers.get(value).map(|array| array.buffer);
        // Only the rows that are read get fetched, so a shift along them counts too.
        let needed = self.actions().flat_map(|member| gathered(member, Cuts::Both, arrays));
        let mut needed = needed.filter(|value| !made.contains(value)).map(buffer);
        let written: Vec<_> = action
            .results()
            .into_iter()
            .filter(|&value| arrays.shape(value) != SCALAR)
            .map(buffer)
            .collect();
        !is_too_early && !needed.any(|buffer| written.contains(&buffer))
    }

    /// The planes and the rows of each device that has any.
    pub fn shares(&self, devices: usize) -> Vec<(usize, [Range<usize>; 2])> {
        let downloads = self.actions().any(|action| matches!(action, Action::Store(_)));
        let axis = match self.cuts {
            Cuts::Any | Cuts::Planes => 0,
            Cuts::Rows => 1,
            Cuts::Never => return vec![(0, self.domain.map(|extent| 0..extent))],
            Cuts::Both => usize::from(self.domain[1] >= devices),
        };
        let (length, devices) = (self.domain[axis], if downloads { 1 } else { devices });
        let share = |device: usize| {
            let mut spans = self.domain.map(|extent| 0..extent);
            spans[axis] =
                (length * device).div_ceil(devices)..(length * (device + 1)).div_ceil(devices);
            (!spans[axis].is_empty()).then_some((device, spans))
        };
        (0..devices).filter_map(share).collect()
    }

    pub fn too_large(&self, device: usize, needed: u64, arrays: &Arrays) -> TooLarge {
        let action = &self.members[0].action;
        let ((kind, name), shape) = (action.title(), domain(action, arrays));
        let operands = action.library_call().map(|_| action.reads());
        let matrices = operands.into_iter().flatten().map(|value| arrays.layouts[value]);
        let matrix = matrices.max_by_key(Layout::bytes);
        let step = match matrix {
            Some(_) => format!("the step {name:?}"),
            None => format!("the {kind} {name:?} over {shape:?}"),
        };
        TooLarge { step, device, needed, matrix }
    }
}
