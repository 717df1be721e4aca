//! A plan in the making: kernels and copies over SSA arrays that have no addresses yet.

use std::fmt;

use slotmap::{SecondaryMap, SlotMap};

use super::rotate::Rotation;
use crate::data::{Element, Shape, elements};
use crate::graph::{Block, Statement, Value, check_scopes};
use crate::plan::{Action, Core, Kernel, Layout, Stored};

/// Bounds a kernel's registers, parameters and compile time.
pub(super) const MOST_OPERATIONS: usize = 128;

#[derive(Clone, Default)]
pub(super) struct Draft {
    pub body: Block<Action>,
    pub layouts: SlotMap<Value, Layout>,
    /// The graph's value that each array holds, if `fuse` made it for one.
    pub sources: SecondaryMap<Value, Value>,
    /// With none, no loop is rotated.
    pub rotation: Option<Rotation>,
}

impl Draft {
    pub fn verify(&self) -> Result<(), String> {
        let flow = |action: &Action| (action.reads(), action.results());
        check_scopes(&self.body, &flow, &|value| self.layouts[value].shape).map(drop)
    }

    /// A step that copies one array into another, whatever their layouts.
    pub fn copy(&self, from: Value, to: Value, why: Stored) -> Statement<Action> {
        Statement::Step(Action::Launch(Kernel::copy(from, to, self.layouts[to].shape, why)))
    }
}

impl fmt::Display for Draft {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let numbers: SecondaryMap<Value, usize> = self.layouts.keys().zip(0..).collect();
        self.write(f, &self.body, 0, &|value| format!("%{}", numbers[value]))
    }
}

impl Draft {
    fn write(
        &self,
        f: &mut fmt::Formatter<'_>,
        block: &Block<Action>,
        depth: usize,
        name: &dyn Fn(Value) -> String,
    ) -> fmt::Result {
        let indent = "  ".repeat(depth);
        for statement in block {
            match statement {
                Statement::Step(action) => {
                    write!(f, "{indent}{}", action.describe(name))?;
                    action
                        .results()
                        .iter()
                        .try_for_each(|&value| write!(f, "  # {}", self.layouts[value]))?;
                    writeln!(f)?;
                }
                Statement::Loop(inner) => {
                    write!(f, "{indent}for i{depth} in 0..{}", inner.trips)?;
                    for carry in &inner.carries {
                        let [initial, current, next, last] =
                            [carry.initial, carry.current, carry.next, carry.last].map(name);
                        write!(f, ", {current} from {initial} by {next} to {last}")?;
                    }
                    writeln!(f)?;
                    self.write(f, &inner.body, depth + 1, name)?;
                }
            }
        }
        Ok(())
    }
}

/// The core of a kernel that reduces `totals` of its outputs from its domain to `shape`.
///
/// A long sum is cut into enough partial sums to fill a GPU. Their number depends only on the
/// shapes, so the terms are always added in the same order.
pub(super) fn reduction(
    domain: Shape,
    shape: Shape,
    totals: usize,
    layouts: &mut SlotMap<Value, Layout>,
) -> Core {
    let results = elements(shape);
    let parts = (elements(domain) / results / 4096).min(1024 / results).max(1);
    let partials = Layout::row_major([parts, results, totals]).of(Element::F64);
    let partials = (parts > 1).then(|| layouts.insert(partials));
    Core::Reduce { shape, parts, partials }
}

/// The values that a statement leaves to its block.
pub(super) fn results(statement: &Statement<Action>) -> Vec<Value> {
    match statement {
        Statement::Step(action) => action.results(),
        Statement::Loop(inner) => inner.carries.iter().map(|carry| carry.last).collect(),
    }
}

/// Every value that a statement reads, for a loop its body's own too.
pub(super) fn reads(statement: &Statement<Action>) -> Vec<Value> {
    match statement {
        Statement::Step(action) => action.reads(),
        Statement::Loop(inner) => {
            let carried = inner.carries.iter().flat_map(|carry| [carry.initial, carry.next]);
            inner.body.iter().flat_map(reads).chain(carried).collect()
        }
    }
}
