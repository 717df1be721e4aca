//! Random legal orders, to test that a plan's waits and buffers leave nothing to luck.

use std::collections::{BTreeMap, HashSet, VecDeque};

use crate::plan::Step;

/// Reorders steps that have no loop between them, keeping only their streams' order and waits.
pub(super) fn shuffle<'a>(steps: &[&'a Step], random: &mut fastrand::Rng) -> Vec<&'a Step> {
    let mut streams: BTreeMap<usize, VecDeque<&Step>> = BTreeMap::new();
    steps.iter().for_each(|step| streams.entry(step.stream).or_default().push_back(step));
    let (mut order, mut done) = (Vec::new(), HashSet::new());
    while order.len() < steps.len() {
        // Bursts let one stream get far ahead, which an even mix would hardly ever do.
        let (stream, burst) = (random.usize(..streams.len()), 1 << random.usize(..5));
        let queue = streams.values_mut().nth(stream).expect("in range");
        for _ in 0..burst {
            let Some(step) =
                queue.pop_front_if(|step| step.waits.iter().all(|wait| done.contains(wait)))
            else {
                break;
            };
            done.insert(step.id);
            order.push(step);
        }
    }
    order
}
