//! What a run shows of a solver's loop: each iteration's reports, and the state to resume from.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::data::Source;

/// One finished iteration of a loop made by [`Graph::iterate`](crate::Graph::iterate).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// Counted from 1.
    pub iteration: usize,
    /// What the body reported, by name.
    pub scalars: Vec<(String, f32)>,
}

/// A loop's whole state between two iterations. [`io::Checkpoint`](crate::io::Checkpoint) keeps
/// one in a file.
#[derive(Clone)]
pub struct State {
    pub(crate) identity: Identity,
    pub(crate) iteration: usize,
    pub(crate) reports: Vec<Report>,
    /// In the order of the loop's state, in memory or in a file. Nothing here depends on a plan.
    pub(crate) arrays: Vec<Arc<dyn Source + Send>>,
}

impl State {
    /// How many iterations were finished.
    pub fn iteration(&self) -> usize {
        self.iteration
    }

    /// What those reported, if anything.
    pub fn reports(&self) -> &[Report] {
        &self.reports
    }
}

impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "State({:?} after {} iterations)", self.identity.solver, self.iteration)
    }
}

/// The problem that a state belongs to. Checkpoints store it, so its checksums must never change.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Identity {
    /// The loop's name, and its place among the graph's watched loops.
    pub solver: String,
    pub number: usize,
    /// The checksums of the geometries and of the inputs that the state depends on.
    pub geometries: Vec<u32>,
    pub inputs: BTreeMap<String, u32>,
    /// That of the operations and constants that it depends on. The first release's checkpoints
    /// have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub graph: Option<u32>,
}
