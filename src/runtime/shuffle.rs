//! Random legal orders, to test that a plan's waits and buffers leave nothing to luck.

use std::collections::{BTreeMap, HashMap, VecDeque};

use crate::graph::Statement;
use crate::plan::{Step, Whole};

/// Reorders steps that have no barrier between them, keeping only their streams' order, their waits
/// and the order of each output's planes.
pub(super) fn shuffle(runs: &mut [(&Statement<Step>, usize)], random: &mut fastrand::Rng) {
    // Each run's place, and the places of those that it waits for.
    let mut streams: BTreeMap<_, VecDeque<(usize, Vec<usize>)>> = BTreeMap::new();
    let (mut latest, mut stores) = (HashMap::new(), HashMap::new());
    for (place, (statement, _)) in runs.iter().enumerate() {
        let Statement::Step(step) = statement else { return };
        let mut awaited =
            Vec::from_iter(step.waits.iter().filter_map(|wait| latest.get(wait).copied()));
        if let Some(Whole::Output(name)) = step.action.transfer().map(|store| &store.whole) {
            awaited.extend(stores.insert(name, place));
        }
        streams.entry(step.lane()).or_default().push_back((place, awaited));
        latest.insert(step.id, place);
    }
    let (mut order, mut done) = (Vec::new(), vec![false; runs.len()]);
    while order.len() < runs.len() {
        // Bursts let one stream get far ahead, which an even mix would hardly ever do.
        let (stream, burst) = (random.usize(..streams.len()), 1 << random.usize(..5));
        let queue = streams.values_mut().nth(stream).expect("in range");
        for _ in 0..burst {
            let Some((place, _)) =
                queue.pop_front_if(|(_, awaited)| awaited.iter().all(|&place| done[place]))
            else {
                break;
            };
            done[place] = true;
            order.push(runs[place]);
        }
    }
    runs.copy_from_slice(&order);
}
