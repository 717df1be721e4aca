//! The finished share of a run, and whether it is to go on.

use std::ops::ControlFlow;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::data::{Shape, elements};
use crate::error::{Error, Result};
use crate::graph::{Statement, steps};
use crate::plan::{Plan, Rates, Step, Transfer, Whole, total_of_steps};

pub(super) type Listener<'a> = &'a (dyn Fn(f64) -> ControlFlow<()> + Sync);

/// Counts finished work in the cost model's seconds, from any thread.
#[derive(Default)]
pub(super) struct Progress<'a> {
    total: f64,
    /// For one launch of each step. It is empty if nobody listens.
    launches: Vec<f64>,
    done: Mutex<f64>,
    report: Option<Listener<'a>>,
    cancelled: AtomicBool,
}

/// How much a step reads of an input or writes of an output.
fn bound_elements(step: &Step) -> usize {
    match step.action.transfer() {
        Some(Transfer { whole: Whole::Input(_) | Whole::Output(_), regions, shape, .. }) => {
            regions.iter().map(|region| region.count[0] * region.count[1] * shape[2]).sum()
        }
        _ => 0,
    }
}

/// The seconds for one launch of each kernel. A copy's time goes to the last kernel before it, or to
/// the first, because only the ends of kernels are followed.
fn launches(plan: &Plan) -> Vec<f64> {
    let (all, costs) = (steps(&plan.body), plan.costs());
    let mut seconds = vec![0.0; all.len()];
    let is_kernel = |step: &&&Step| step.action.kernel().is_some();
    let Some(mut kernel) = all.iter().find(is_kernel) else { return seconds };
    for step in all.iter().filter(|step| bound_elements(step) == 0) {
        kernel = Some(step).filter(is_kernel).unwrap_or(kernel);
        seconds[kernel.id] += costs[step.id].seconds / costs[kernel.id].launches.max(1.0);
    }
    seconds
}

impl<'a> Progress<'a> {
    pub fn new(plan: &Plan, report: Option<Listener<'a>>) -> Self {
        let mut progress = Self { report, ..Self::default() };
        if report.is_some() {
            let copied = steps(&plan.body).into_iter().map(bound_elements).sum();
            progress.launches = launches(plan);
            progress.total = progress.of_block(&plan.body) + Rates::files(copied);
        }
        progress
    }

    /// The most work that a GPU should queue without marking it: a millisecond's, or less in a
    /// plan so short that its bar would hardly move.
    pub fn stride(&self) -> f64 {
        (self.total / 100.0).min(1e-3)
    }

    /// What one launch of a kernel adds.
    pub fn of(&self, step: &Step) -> f64 {
        self.launches.get(step.id).copied().unwrap_or(0.0)
    }

    /// The same for all the launches of a block.
    pub fn of_block(&self, block: &[Statement<Step>]) -> f64 {
        total_of_steps(block, |step| self.of(step))
    }

    pub fn add(&self, work: f64) {
        if let (Some(report), Ok(mut done)) = (self.report, self.done.lock()) {
            *done += work;
            if report((*done / self.total).min(1.0)).is_break() {
                self.cancel();
            }
        }
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }

    pub fn check(&self) -> Result<()> {
        if self.cancelled.load(Ordering::Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }

    pub fn add_copy(&self, shape: Shape) {
        self.add(Rates::files(elements(shape)));
    }
}
