//! Assigns streams. All steps share one, so they run in the order of the schedule and need no waits.

use crate::graph::{Block, map_steps};
use crate::plan::{Action, Step};

pub(super) fn run(body: Block<Action>) -> Block<Step> {
    map_steps(body, &mut |action| Some(Step { stream: 0, action }))
}
