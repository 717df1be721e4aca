//! Recognises a circular scan from its vectors, and shares the turn among its views.

use std::f64::consts::{PI, TAU};

use glam::DVec3;

use crate::{Beam, Error, Grid, Result, Scan};

/// How far a real scanner's detector may lean, as the sine of three degrees.
const LEAN: f64 = 0.0524;
/// How far its source may stray from one circle, in radii.
const STRAY: f64 = 0.01;

pub(super) struct Circle {
    pub views: Vec<View>,
    pub warnings: Vec<String>,
}

pub(super) struct View {
    pub source: DVec3,
    /// To the detector's center, and the steps from there.
    pub ray: DVec3,
    pub column: DVec3,
    pub row: DVec3,
    /// From a cone's source to the detector's plane.
    pub distance: f64,
    /// Between two columns, across the beam.
    pub spacing: f64,
    /// Its share of half a turn, in radians.
    pub share: f64,
}

impl Circle {
    pub fn of(scan: &Scan, grid: &Grid) -> Result<Self> {
        let ([_, rows, columns], cone) = (scan.shape(), scan.beam() == Beam::Cone);
        let planar = rows == 1 && grid.shape()[0] == 1;
        let mut views: Vec<View> =
            scan.vectors().iter().map(|numbers| View::new(numbers, cone, planar)).collect();
        if let Some((index, fault)) = views
            .iter()
            .enumerate()
            .find_map(|(index, view)| Some((index, view.fault(&views[0], cone)?)))
        {
            return Err(Error::Invalid(format!(
                "FBP needs a scan that circles the z axis, but in view {index} {fault}; use an \
                 iterative method such as SIRT or OS-SART"
            )));
        }

        let angles: Vec<f64> =
            views.iter().map(|view| view.source.x.atan2(-view.source.y)).collect();
        let period = if cone { TAU } else { PI };
        let (shares, missing) = shares(&angles, period);
        views.iter_mut().zip(shares).for_each(|(view, share)| view.share = share);

        let mut warnings = Vec::new();
        if missing > 0.0 {
            let (covered, needed) = ((period - missing).to_degrees(), period.to_degrees());
            warnings.push(format!(
                "missing data: the views cover {covered:.0} of the {needed:.0} degrees that FBP \
                 needs for this beam, so expect shading and streaks; an iterative method does \
                 better"
            ));
        }
        let offset = axis_offset(&scan.vectors()[0], &views[0], cone) / columns as f64;
        if offset.abs() > 0.1 {
            warnings.push(format!(
                "the axis is {:.0}% of the detector's width from its middle, and FBP is right \
                 only within the circle that the shorter side sweeps; an iterative method has no \
                 such limit",
                100.0 * offset.abs()
            ));
        }
        Ok(Self { views, warnings })
    }
}

impl View {
    fn new(numbers: &[f64; 12], cone: bool, planar: bool) -> Self {
        let flatten = |vector: DVec3| if planar { vector.with_z(0.0) } else { vector };
        let [source, detector, column, row] =
            [0, 3, 6, 9].map(|at| flatten(DVec3::from_slice(&numbers[at..])));
        let row = if planar { DVec3::Z } else { row };
        let ray = if cone { detector - source } else { source };
        let spacing = if cone { column.length() } else { column.reject_from(ray).length() };
        let distance = ray.dot(column.cross(row).normalize()).abs();
        Self { source, ray, column, row, distance, spacing, share: 0.0 }
    }

    fn fault(&self, first: &View, cone: bool) -> Option<&'static str> {
        let (outward, radius) = (self.source.with_z(0.0), first.source.with_z(0.0).length());
        let level = |direction: DVec3| direction.normalize().z.abs() <= LEAN;
        let (height, stray) = (self.source.z - first.source.z, outward.length() - radius);
        let checks = [
            (
                !cone || stray.abs() < STRAY * radius,
                "the source is at another distance from the axis",
            ),
            (!cone || height.abs() <= self.row.length(), "the source is at another height"),
            (cone || level(self.ray), "the rays are not level"),
            (level(self.column), "the detector's rows are not level"),
            (
                !cone
                    || self.column.cross(self.row).normalize().cross(outward.normalize()).length()
                        <= 2.0 * LEAN,
                "the detector does not face the axis",
            ),
        ];
        checks.into_iter().find(|(holds, _)| !holds).map(|(_, fault)| fault)
    }
}

/// How many columns from the detector's middle the axis lands.
fn axis_offset(numbers: &[f64; 12], view: &View, cone: bool) -> f64 {
    let across = view.source.cross(DVec3::Z);
    let center = if cone { view.ray } else { DVec3::from_slice(&numbers[3..]) };
    center.dot(across) / view.column.dot(across)
}

/// Gives each view half the gap on either side, with angles taken modulo `period` and the shares
/// scaled to add up to half a turn. Also returns the angle lost to a gap far wider than the rest.
fn shares(angles: &[f64], period: f64) -> (Vec<f64>, f64) {
    let count = angles.len();
    let folded = |view: usize| angles[view].rem_euclid(period);
    let mut order: Vec<usize> = (0..count).collect();
    order.sort_by(|&a, &b| folded(a).total_cmp(&folded(b)));
    let mut gaps: Vec<f64> =
        order.windows(2).map(|pair| folded(pair[1]) - folded(pair[0])).collect();
    gaps.push(folded(order[0]) + period - folded(order[count - 1]));

    // Repeated angles make gaps of nothing, which say nothing of the step.
    let mut steps: Vec<f64> =
        gaps.iter().copied().filter(|&gap| gap > 0.01 * period / count as f64).collect();
    steps.sort_by(f64::total_cmp);
    let usual = if steps.len() > 1 { steps[(steps.len() - 1) / 2] } else { period / 360.0 };
    let mut missing = 0.0;
    for gap in gaps.iter_mut().filter(|gap| **gap > (4.0 * usual).max(period / 36.0)) {
        missing += *gap - usual;
        *gap = usual;
    }
    let mut shares = vec![0.0; count];
    for (rank, &view) in order.iter().enumerate() {
        shares[view] =
            (gaps[rank] + gaps[(rank + count - 1) % count]) / 2.0 * PI / (period - missing);
    }
    (shares, missing)
}
