//! Surrounds each loop's state with copies. Then the four values of each part of it (initial,
//! current, next and last) can always share one buffer. Coalescing removes every copy that turns
//! out to be needless, usually all of them.
//!
//! The new state is first copied aside and then into place, because one part's next value may be
//! another's current one, as when a loop swaps two arrays.

use super::Draft;
use crate::graph::{Block, Statement, Value};
use crate::plan::{Action, Stored};

pub(super) fn run(mut draft: Draft) -> Draft {
    let body = std::mem::take(&mut draft.body);
    Draft { body: isolate(body, &mut draft), ..draft }
}

fn isolate(block: Block<Action>, draft: &mut Draft) -> Block<Action> {
    let mut isolated = Vec::new();
    for mut statement in block {
        if let Statement::Loop(inner) = &mut statement {
            inner.body = isolate(std::mem::take(&mut inner.body), draft);
            let mut copy = |value: &mut Value, like: Value| {
                let from = std::mem::replace(value, draft.layouts.insert(draft.layouts[like]));
                draft.copy(from, *value, Stored::Carried)
            };
            isolated.extend(
                inner.carries.iter_mut().map(|carry| copy(&mut carry.initial, carry.current)),
            );
            for _aside_then_into_place in 0..2 {
                inner.body.extend(
                    inner.carries.iter_mut().map(|carry| copy(&mut carry.next, carry.current)),
                );
            }
        }
        isolated.push(statement);
    }
    isolated
}
