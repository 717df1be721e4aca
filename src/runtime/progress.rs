//! The finished share of a run.

use std::sync::Mutex;

use crate::data::{Shape, elements};
use crate::plan::{DeviceKind, Kernel, Plan, total};

/// Counts finished work in voxel updates, from any thread.
pub(super) struct Progress<'a> {
    total: f64,
    per_copied_element: f64,
    done: Mutex<f64>,
    report: Option<&'a (dyn Fn(f64) + Sync)>,
}

impl<'a> Progress<'a> {
    pub fn new(plan: &Plan, report: Option<&'a (dyn Fn(f64) + Sync)>) -> Self {
        // About what a device gets done in the time that a file takes for one number.
        let per_copied_element = match plan.target.kind() {
            DeviceKind::Cpu => 10.0,
            DeviceKind::Cuda => 1000.0,
        };
        let copied: usize = plan.copied_shapes().map(elements).sum();
        let total = total(&plan.body, Kernel::work) + copied as f64 * per_copied_element;
        Self { total, per_copied_element, done: Mutex::new(0.0), report }
    }

    pub fn add(&self, work: f64) {
        if let (Some(report), Ok(mut done)) = (self.report, self.done.lock()) {
            *done += work;
            report((*done / self.total).min(1.0));
        }
    }

    pub fn add_copy(&self, shape: Shape) {
        self.add(elements(shape) as f64 * self.per_copied_element);
    }
}
