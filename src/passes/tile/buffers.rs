//! Gives a nest's tiles their memory.
//!
//! On one stream tiles share it wherever their lives allow, and update one another in place. On
//! several each has its own, so that a fetch for the next trip waits only for its own tile's
//! readers.

use std::cmp::Reverse;

use super::Arrays;
use super::nest::Section;
use crate::graph::Value;
use crate::passes::allocator::Allocator;
use crate::plan::{Kernel, Step};

/// A buffer within a nest's memory.
pub(super) struct Slot {
    pub values: Vec<Value>,
    pub offset: u64,
    pub bytes: u64,
    /// Counted in the nest's steps.
    pub life: [usize; 2],
}

/// Returns the slots and the bytes that they span.
pub(super) fn place(
    steps: &[(Section, Step)],
    overlaps: bool,
    arrays: &Arrays,
) -> (Vec<Slot>, u64) {
    let mut slots = lives(steps, arrays);
    if overlaps {
        slots.iter_mut().for_each(|slot| slot.life = [0, steps.len() - 1]);
    } else {
        for (index, (_, step)) in steps.iter().enumerate() {
            step.action
                .kernel()
                .into_iter()
                .for_each(|kernel| update_in_place(kernel, index, steps, &mut slots, arrays));
        }
    }
    let (mut allocator, mut by_size) = (Allocator::default(), Vec::from_iter(&mut slots));
    by_size.sort_by_key(|slot| Reverse(slot.bytes));
    for slot in by_size {
        slot.offset = allocator.take(slot.bytes, slot.life, u64::MAX).expect("there is no limit");
    }
    (slots, allocator.bytes())
}

fn lives(steps: &[(Section, Step)], arrays: &Arrays) -> Vec<Slot> {
    let end_of = |section| steps.partition_point(|&(other, _)| other <= section) - 1;
    let mut slots: Vec<Slot> = Vec::new();
    for (index, (section, step)) in steps.iter().enumerate() {
        let tiles = match step.action.transfer() {
            Some(transfer) => vec![transfer.tile],
            None => [step.action.reads(), step.action.writes()].concat(),
        };
        for value in tiles {
            match slots.iter_mut().find(|slot| slot.values[0] == value) {
                // What a loop reads but does not make lives to its end.
                Some(slot) => {
                    slot.life[1] = match (steps[slot.life[0]].0, section) {
                        (Section::Band, Section::Before | Section::Part | Section::After) => {
                            steps.len() - 1
                        }
                        (Section::Before, Section::Part) => end_of(Section::Part),
                        _ => index,
                    }
                }
                None => slots.push(Slot {
                    values: vec![value],
                    offset: 0,
                    bytes: arrays.layouts[value].bytes(),
                    life: [index; 2],
                }),
            }
        }
    }
    slots
}

/// Merges each result's slot into that of an operand which dies here.
fn update_in_place(
    kernel: &Kernel,
    index: usize,
    steps: &[(Section, Step)],
    slots: &mut Vec<Slot>,
    arrays: &Arrays,
) {
    let (totals, outputs) = kernel.split_outputs();
    // A total may be written while other threads still read.
    if !kernel.describe().in_place
        || totals.iter().any(|total| arrays.shape(total.value) == kernel.domain)
    {
        return;
    }
    let reads = kernel.reads();
    for output in outputs {
        let is_spent = |slot: &Slot| {
            let value = slot.values[slot.values.len() - 1];
            slot.life[1] == index
                && slot.life[0] < index
                && steps[slot.life[0]].0 == steps[index].0
                && !kernel.results().any(|result| result == value)
                && arrays.layouts[value].matches(&arrays.layouts[output.value])
                && reads.iter().all(|read| read.value != value || read.pointwise)
        };
        let own =
            slots.iter().position(|slot| slot.values[0] == output.value && slot.life[0] == index);
        if let (Some(spent), Some(own)) = (slots.iter().position(is_spent), own) {
            let own = slots.remove(own);
            slots[spent].values.extend(own.values);
            slots[spent].life[1] = own.life[1];
        }
    }
}
