//! A plan in the making: kernels and copies over SSA arrays that have no addresses yet.

use slotmap::SlotMap;

use crate::graph::{Block, Statement, Value, check_scopes};
use crate::plan::{Action, Kernel, Layout, Stored};

#[derive(Default)]
pub(super) struct Draft {
    pub body: Block<Action>,
    pub layouts: SlotMap<Value, Layout>,
}

impl Draft {
    pub fn verify(&self) -> Result<(), String> {
        let flow = |action: &Action| (action.reads(), action.result());
        check_scopes(&self.body, &flow, &|value| self.layouts[value].shape).map(drop)
    }

    /// A step that copies one array into another, whatever their layouts.
    pub fn copy(&self, from: Value, to: Value, why: Stored) -> Statement<Action> {
        Statement::Step(Action::Launch(Kernel::copy(from, to, self.layouts[to].shape, why)))
    }
}

/// The values that a statement leaves to its block.
pub(super) fn results(statement: &Statement<Action>) -> Vec<Value> {
    match statement {
        Statement::Step(action) => action.result().into_iter().collect(),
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
