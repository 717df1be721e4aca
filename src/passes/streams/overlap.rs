//! Puts one device's copies of a nest on streams beside its kernels, and orders them by waits.

use slotmap::SecondaryMap;

use crate::graph::Value;
use crate::plan::{Action, Array, Step};

/// The steps are in order and have their ids. No tile that they copy shares its memory.
pub(super) fn run(steps: &mut [&mut Step], streams: usize, arrays: &SecondaryMap<Value, Array>) {
    // Tables and scalars stay with the kernels, where nothing long is ahead of them.
    let is_large = |step: &Step| {
        step.action.transfer().is_some_and(|transfer| {
            transfer.shape[..2] != [1, 1]
                && arrays[transfer.tile].layout.shape[1..] != [1, 1]
                && !transfer.is_constant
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

/// Whether one writes a tile that the other touches.
fn conflict(a: &Step, b: &Step) -> bool {
    let tiles = |step: &Step| (step.action.reads(), step.action.writes());
    let ((a_reads, a_writes), (b_reads, b_writes)) = (tiles(a), tiles(b));
    a_writes.iter().any(|tile| b_reads.contains(tile) || b_writes.contains(tile))
        || a_reads.iter().any(|tile| b_writes.contains(tile))
}

/// The steps on other streams that a step must wait for, because they use its tiles. One is left
/// out if another of those waits implies it on every trip.
fn waits(steps: &[&mut Step], index: usize) -> Vec<usize> {
    let own = &steps[index];
    let mut followed: Vec<&Step> = Vec::new();
    // From the one that ran last, back into the trip before.
    for other in steps[..index].iter().rev().chain(steps[index + 1..].iter().rev()) {
        let implies = |later: &&Step| {
            later.tiles == other.tiles && (later.stream == other.stream || conflict(later, other))
        };
        if other.stream == own.stream || conflict(own, other) && !followed.iter().any(implies) {
            followed.push(other);
        }
    }
    followed.iter().rev().filter(|step| step.stream != own.stream).map(|step| step.id).collect()
}
