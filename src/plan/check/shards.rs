//! Checks what only a plan in shards has: its messages, and its devices' parts of the outputs.
//!
//! A receiver reads the sender's array, so the usual rules prove that it finds its value there and
//! that nothing overwrites that too soon. It takes on trust which rows and slices a device needs.

use std::collections::HashMap;

use super::Verdict;
use crate::graph::{Block, Statement, loops};
use crate::plan::{Exchange, Plan, Role, Step, runs};

pub(super) fn check(plan: &Plan) -> Verdict {
    let bodies = loops(&plan.body).into_iter().map(|inner| &inner.body);
    bodies.chain([&plan.body]).try_for_each(|block| check_messages(plan, block))?;
    check_outputs(plan)
}

/// For ranks that each have a plan. If all take the rounds in order, and in each round send before
/// they receive, no two can wait for each other.
pub(super) fn check_shares(plan: &Plan) -> Verdict {
    let mut ends = [HashMap::new(), HashMap::new()];
    for (rank, share) in plan.shares.iter().enumerate() {
        let all = runs(&share.body).into_iter();
        let all =
            Vec::from_iter(all.filter_map(|(step, times)| Some((step.action.exchange()?, times))));
        if !all.is_sorted_by_key(|(own, _)| (own.message.round, own.role)) {
            return Err(format!("rank {rank} takes its messages out of order"));
        }
        for (own, times) in all.into_iter().filter(|(own, _)| own.role != Role::Release) {
            let (is_received, layout) = (own.role == Role::Receive, share.layout(own.array));
            let is_own = rank == if is_received { own.message.to } else { own.message.from };
            ends[usize::from(is_received)]
                .insert(own.message, (is_own, times, layout.shape, layout.strides()));
        }
    }
    match ends[0] == ends[1] && ends[0].values().all(|&(is_own, ..)| is_own) {
        true => check_outputs(plan),
        false => Err("the ranks do not receive the messages that are sent".into()),
    }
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

/// The devices must store each plane once, and in order.
fn check_outputs(plan: &Plan) -> Verdict {
    plan.outputs.iter().try_for_each(|(name, [planes, ..])| {
        let mut stores = plan.stores_of(name).into_iter();
        match stores.try_fold(0, |reached, (_, own)| (own.start == reached).then_some(own.end)) {
            Some(end) if end == *planes => Ok(()),
            _ => Err(format!("the shards do not store each plane of {name:?} once")),
        }
    })
}
