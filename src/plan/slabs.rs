//! How a plan takes each slab through the whole graph before the next, or why it cannot.

use std::fmt;

use super::Plan;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Slabs {
    /// On all devices together, which have equally many.
    pub count: usize,
    /// In slices.
    pub thickness: usize,
    /// All but the last pass over them make totals that the next one needs.
    pub passes: usize,
}

impl Plan {
    /// How many slabs each device has. A plan that is not cut so has one.
    pub(crate) fn slab_trips(&self) -> usize {
        self.slabs.map_or(1, |slabs| slabs.count / self.arenas.len())
    }
}

impl fmt::Display for Slabs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { count, thickness, passes } = self;
        write!(
            f,
            "slab by slab, {count} of {thickness} slice{}",
            if *thickness == 1 { "" } else { "s" }
        )?;
        if *passes > 1 {
            write!(f, ", in {passes} passes because it needs a total over all slices")?;
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tie {
    Norm,
    Neighbours,
    Reports,
    Condition,
    Checkpoints,
    Matrix,
    /// Nothing ties them, but what one needs is too much.
    Memory,
    /// The graph's output is not made of slices that it could cut.
    Other,
}

impl fmt::Display for Tie {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Tie::Norm => "it needs a norm or another total over all slices",
            Tie::Neighbours => "each slice depends on many others",
            Tie::Reports => "each iteration reports on all slices",
            Tie::Condition => "the test for stopping looks at all slices",
            Tie::Checkpoints => "a checkpoint holds all slices at one iteration",
            Tie::Matrix => "its matrices serve all slices at once",
            Tie::Memory => "no slab fits the budget with all that it needs",
            Tie::Other => "its output cannot be made slice by slice",
        })
    }
}
