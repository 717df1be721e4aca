//! Why a plan cannot take each slab through the whole graph before the next.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tie {
    Norm,
    Neighbours,
    Reports,
    Condition,
    Checkpoints,
    Matrix,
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
            Tie::Other => "its output cannot be made slice by slice",
        })
    }
}
