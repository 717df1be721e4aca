//! The finished share of a run, and whether it is to go on.

use std::ops::ControlFlow;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::data::{Shape, elements};
use crate::error::{Error, Result};
use crate::graph::steps;
use crate::plan::{DeviceKind, Kernel, Plan, Step, Transfer, Whole, total};

pub(super) type Listener<'a> = &'a (dyn Fn(f64) -> ControlFlow<()> + Sync);

/// Counts finished work in voxel updates, from any thread.
pub(super) struct Progress<'a> {
    total: f64,
    per_copied_element: f64,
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

impl<'a> Progress<'a> {
    pub fn new(plan: &Plan, report: Option<Listener<'a>>) -> Self {
        // The voxel updates that a device makes in about the time that one number takes to read or
        // write.
        let per_copied_element = match plan.target.kind() {
            DeviceKind::Cpu => 10.0,
            DeviceKind::Cuda => 1000.0,
        };
        let copied: usize = steps(&plan.body).into_iter().map(bound_elements).sum();
        let total = total(&plan.body, Kernel::work) + copied as f64 * per_copied_element;
        Self {
            total,
            per_copied_element,
            done: Mutex::new(0.0),
            report,
            cancelled: AtomicBool::new(false),
        }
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
        self.add(elements(shape) as f64 * self.per_copied_element);
    }
}
