//! Checks what only a plan in shards has: its messages, and its devices' parts of the outputs.
//!
//! A receiver reads the sender's array, so the usual rules prove that it finds its value there and
//! that nothing overwrites that too soon. It takes on trust which rows and slices a device needs.

use std::collections::HashMap;

use super::Verdict;
use crate::graph::{Block, Statement, loops, steps};
use crate::plan::{Exchange, Plan, Role, Step, Transfer, Whole};

pub(super) fn check(plan: &Plan) -> Verdict {
    let bodies = loops(&plan.body).into_iter().map(|inner| &inner.body);
    bodies.chain([&plan.body]).try_for_each(|block| check_messages(plan, block))?;
    plan.outputs.iter().try_for_each(|(name, [planes, ..])| check_output(plan, name, *planes))
}

/// Each message must take its three steps in order and in one block. Then no two processes can
/// wait for each other.
fn check_messages(plan: &Plan, block: &Block<Step>) -> Verdict {
    let mut open = HashMap::<usize, (&Exchange, Role)>::new();
    for statement in block {
        let Statement::Step(step) = statement else { continue };
        let Some(own @ Exchange { message, array, .. }) = step.action.exchange() else { continue };
        let is_right = match (own.role, open.remove(&message.number)) {
            (Role::Send, None) => {
                open.insert(message.number, (own, Role::Send));
                step.device == message.from && plan.layout(*array).shape == message.region.shape
            }
            (Role::Receive, Some((sent, Role::Send))) => {
                open.insert(message.number, (sent, Role::Receive));
                (step.device, own.source, *message) == (message.to, Some(sent.array), sent.message)
                    && plan.layout(*array).matches(&plan.layout(sent.array))
            }
            (Role::Release, Some((sent, Role::Receive))) => {
                (step.device, *array) == (message.from, sent.array)
            }
            _ => false,
        };
        if !is_right {
            return Err(format!("step {} does not match the other steps of its message", step.id));
        }
    }
    open.keys().min().map_or(Ok(()), |number| Err(format!("message {number} is not delivered")))
}

/// The devices must store whole planes, each once and in order.
fn check_output(plan: &Plan, name: &str, planes: usize) -> Verdict {
    let is_own = |store: &&Transfer| matches!(&store.whole, Whole::Output(own) if own == name);
    let stores = steps(&plan.body).into_iter().filter_map(|step| step.action.transfer());
    let reached = stores.filter(is_own).try_fold(0, |reached, store| {
        let ([count, rows, _], region) = (plan.layout(store.tile).shape, store.regions[0]);
        (region.origin == [reached, 0] && region.count == [count, rows] && rows == store.shape[1])
            .then_some(reached + count)
    });
    match reached == Some(planes) {
        true => Ok(()),
        false => Err(format!("the shards do not store each plane of {name:?} once")),
    }
}
