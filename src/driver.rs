//! What takes both the compiler and a device: planning again when that has less memory than it
//! seemed to.

use crate::data::Bytes;
use crate::error::{Error, Result};
use crate::graph::Graph;
use crate::passes::{Options, compile};
use crate::plan::Target;
use crate::runtime::{Device, LoadedPlan};

const MOST_RETRIES: usize = 4;

impl Device {
    /// Compiles a graph and loads the plan.
    ///
    /// If an allocation fails, because another program has taken the memory, it plans again with a
    /// smaller budget, up to four times, and says so in the plan's
    /// [warnings](crate::Plan::warnings). The first time that a plan for a GPU works in pieces, it
    /// spends some milliseconds timing the bus; [`target`](Self::target) has the result from then
    /// on. Ranks plan for the least budgets that any of them is given.
    pub fn prepare(&self, graph: &Graph, target: &Target, options: &Options) -> Result<LoadedPlan> {
        self.ranks.together(|| self.load_or_retry(graph, self.agreed(target)?, options))
    }

    fn load_or_retry(
        &self,
        graph: &Graph,
        mut target: Target,
        options: &Options,
    ) -> Result<LoadedPlan> {
        let mut notes = Vec::new();
        loop {
            let mut plan = compile(graph, &target, options)?;
            if plan.has_nests() && target.slopes.is_none() {
                // Both slopes are nearly the same, so the plan need not be made again.
                target.slopes = self.measure_slopes();
                plan.target.slopes = target.slopes;
            }
            plan.warnings.extend(notes.iter().cloned());
            let needed = match self.load(&plan) {
                Err(Error::Memory { needed, .. }) if notes.len() < MOST_RETRIES => needed,
                outcome => return outcome,
            };
            // What is free may shrink again, or be in pieces.
            let (free, most) = (self.target()?, needed / 4 * 3);
            let budgets: Vec<u64> = target
                .budgets()
                .iter()
                .zip(free.budgets())
                .map(|(&own, &free)| own.min(free).min(most))
                .collect();
            let largest = Bytes(budgets.iter().copied().max().unwrap_or(0));
            notes.push(format!(
                "{self} refused {}, so the plan was made again for {largest}",
                Bytes(needed)
            ));
            target = target.with_budgets(budgets);
        }
    }
}
