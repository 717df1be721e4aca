//! Which part of an array each device has, or wants.

use std::ops::Range;

use crate::data::{Region, Shape};

/// A range of planes or of rows for each device. They may overlap, and some may be empty.
#[derive(Clone, PartialEq)]
pub(super) struct Split {
    pub axis: usize,
    pub ranges: Vec<Range<usize>>,
}

impl Split {
    /// All of it on every device.
    pub fn whole(shape: Shape, devices: usize) -> Self {
        Self { axis: 0, ranges: vec![0..shape[0]; devices] }
    }

    /// All of it on the first device, and nothing on the others.
    pub fn first(shape: Shape, devices: usize) -> Self {
        let range = |device| if device == 0 { 0..shape[0] } else { 0..0 };
        Self { axis: 0, ranges: (0..devices).map(range).collect() }
    }

    pub fn is_whole(&self, shape: Shape) -> bool {
        self.ranges.iter().all(|range| range.len() == shape[self.axis])
    }

    pub fn region(&self, device: usize, shape: Shape) -> Option<Region> {
        let range = Some(self.ranges[device].clone()).filter(|range| !range.is_empty())?;
        Some(Region::new([0; 3], shape).with_range(self.axis, range))
    }

    pub fn map(&self, change: impl FnMut(Range<usize>) -> Range<usize>) -> Self {
        Self { axis: self.axis, ranges: self.ranges.iter().cloned().map(change).collect() }
    }
}

/// How the devices divide an axis, whatever its length.
#[derive(Clone)]
pub(super) struct Shares {
    /// Where one share ends and the next begins, between 0 and 1.
    pub edges: Vec<f64>,
    /// Whether the last device has the first share.
    pub falls: bool,
}

impl Shares {
    pub fn even(devices: usize) -> Self {
        let edges = (1..devices).map(|edge| edge as f64 / devices as f64).collect();
        Self { edges, falls: false }
    }

    /// The `extent` must have room for one index on each device.
    pub fn ranges(&self, extent: usize) -> Vec<Range<usize>> {
        let (mut ranges, mut start) = (Vec::new(), 0);
        for (edge, later) in self.edges.iter().chain(&[1.0]).zip((0..=self.edges.len()).rev()) {
            let end = ((edge * extent as f64).round() as usize).clamp(start + 1, extent - later);
            ranges.push(std::mem::replace(&mut start, end)..end);
        }
        if self.falls {
            ranges.reverse();
        }
        ranges
    }
}
