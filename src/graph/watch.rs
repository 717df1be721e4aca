//! What the host sees of a loop between two trips.
//!
//! All of it is carried: a carry is in memory, and all streams have met, exactly there. So the
//! passes need to know nothing of reports, conditions or checkpoints.

use std::collections::BTreeSet;

use super::Shared;
use crate::geometry::System;

/// A watched loop's carries are its state and then scalars: the reports, and perhaps the condition.
#[derive(Debug)]
pub(crate) struct Watch {
    pub name: String,
    /// Its place among the graph's watched loops.
    pub number: usize,
    /// How many of the carries are state.
    pub state: usize,
    pub reports: Vec<String>,
    pub has_condition: bool,
    /// What the state depends on.
    pub inputs: BTreeSet<String>,
    pub systems: Vec<Shared<System>>,
    pub fingerprint: u32,
}

impl Watch {
    /// How many carries follow the state.
    pub fn scalars(&self) -> usize {
        self.reports.len() + usize::from(self.has_condition)
    }

    /// The place of the carry that ends the loop when it is not zero.
    pub fn stop(&self) -> Option<usize> {
        self.has_condition.then_some(self.state + self.reports.len())
    }
}
