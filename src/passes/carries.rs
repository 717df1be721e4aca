//! Surrounds each loop's state with copies. Then the four values of each part of it (initial,
//! current, next and last) can always share one buffer. Coalescing removes every copy that turns
//! out to be needless, usually all of them.
//!
//! The new state is first copied aside and then into place, because one part's next value may be
//! another's current one, as when a loop swaps two arrays.
//!
//! An array that is assigned to gets such a copy too, whose buffer the result then shares.

use super::Draft;
use super::draft::reads;
use crate::graph::{Block, Statement, Value};
use crate::plan::{Action, Stored};

pub(super) fn run(mut draft: Draft) -> Draft {
    let body = std::mem::take(&mut draft.body);
    Draft { body: isolate(body, &mut draft), ..draft }
}

fn assignment(statement: &Statement<Action>) -> Option<[Value; 2]> {
    let Statement::Step(action) = statement else { return None };
    action.kernel()?.assignment()
}

/// Moves each assignment behind the steps that still read the old array, which would need the copy.
fn delay_assignments(block: &mut Block<Action>) {
    for place in (0..block.len()).rev() {
        let Some([old, new]) = assignment(&block[place]) else { continue };
        let later = block[place + 1..].iter().map(reads).take_while(|read| !read.contains(&new));
        if let Some((last, _)) = later.enumerate().filter(|(_, read)| read.contains(&old)).last() {
            block[place..place + last + 2].rotate_left(1);
        }
    }
}

fn isolate(mut block: Block<Action>, draft: &mut Draft) -> Block<Action> {
    let mut isolated = Vec::new();
    delay_assignments(&mut block);
    for mut statement in block {
        if let Statement::Step(Action::Launch(kernel)) = &mut statement
            && let Some([old, new]) = kernel.assignment()
        {
            let copy = draft.layouts.insert(draft.layouts[new]);
            kernel.core.operands_mut()[0] = copy;
            isolated.push(draft.copy(old, copy, Stored::Carried));
        }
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
