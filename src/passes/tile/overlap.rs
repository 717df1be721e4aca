//! Puts one device's copies of a nest on streams beside its kernels, and orders them by waits.

use super::Arrays;
use crate::plan::{Action, Step};

/// The steps are in order and have their ids. No two of their tiles share memory.
pub(super) fn run(steps: &mut [&mut Step], streams: usize, arrays: &Arrays) {
    // Tables and scalars stay with the kernels, where nothing long is ahead of them.
    let is_large = |step: &Step| {
        step.action.transfer().is_some_and(|transfer| {
            transfer.shape[..2] != [1, 1]
                && arrays.shape(transfer.tile)[1..] != [1, 1]
                && transfer.array().is_none_or(|array| !arrays.constants.contains_key(&array))
        })
    };
    let counts = steps
        .iter()
        .filter(|step| is_large(step))
        .map(|step| step.tile_count())
        .filter(|&count| count > 1);
    let (fewest, most) = (counts.clone().min(), counts.max());
    for step in steps.iter_mut().filter(|step| is_large(step)) {
        // An outer loop's copies are long, and must not hold up those of the inner one.
        let is_apart = if fewest < most {
            Some(step.tile_count()) < most
        } else {
            matches!(step.action, Action::Store(_))
        };
        step.stream = (1 + usize::from(is_apart)).min(streams - 1);
    }
    for index in 0..steps.len() {
        steps[index].waits = waits(steps, index);
    }
}

/// A step waits for those on other streams that write what it touches, or read what it writes.
fn waits(steps: &[&mut Step], index: usize) -> Vec<usize> {
    let tiles = |step: &Step| match &step.action {
        Action::Fetch(transfer) => (Vec::new(), vec![transfer.tile]),
        Action::Store(transfer) => (vec![transfer.tile], Vec::new()),
        action => (action.reads(), action.writes()),
    };
    let (own, (reads, writes)) = (&steps[index], tiles(steps[index]));
    let mut awaited: Vec<&Step> = Vec::new();
    // From the one that ran last, back into the trip before.
    for other in steps[..index].iter().rev().chain(steps[index + 1..].iter().rev()) {
        let (other_reads, other_writes) = tiles(other);
        let conflicts =
            other_writes.iter().any(|tile| reads.contains(tile) || writes.contains(tile))
                || other_reads.iter().any(|tile| writes.contains(tile));
        let is_implied =
            awaited.iter().any(|later| later.stream == other.stream && later.tiles == other.tiles);
        if conflicts && other.stream != own.stream && !is_implied {
            awaited.push(other);
        }
    }
    awaited.iter().rev().map(|step| step.id).collect()
}
