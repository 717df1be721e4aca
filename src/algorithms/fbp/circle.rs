//! Recognises a circular scan from its vectors, and describes each view as its source sees it.

use glam::DVec3;

use crate::{Beam, Error, Grid, Result, Scan};

/// How far a real scanner's detector may lean, in degrees.
const LEAN: f64 = 3.0;
/// How far its source may stray from one circle, in percent of the radius.
const STRAY: f64 = 1.0;

/// One view in the frame of its source: x toward the axis, y across and z up.
pub(super) struct View {
    /// Of the source about the axis, counterclockwise in radians.
    pub angle: f64,
    /// A cone's ray to pixel (0, 0), or a parallel beam's point there, and the steps from it.
    pub corner: DVec3,
    pub column: DVec3,
    pub row: DVec3,
    /// For a cone, from the source to the axis and to the detector's plane.
    pub distances: Option<(f64, f64)>,
    /// Between two columns, across the beam.
    pub spacing: f64,
}

impl View {
    /// How far beside the axis a pixel's ray passes: as an angle for a cone, else in mm. The other
    /// ray along the same line has the negative of that.
    pub fn offset(&self, row: f64, column: f64) -> f64 {
        let pixel = self.corner + column * self.column + row * self.row;
        if self.distances.is_some() { (pixel.y / pixel.x).atan() } else { pixel.y }
    }
}

pub(super) fn views(scan: &Scan, grid: &Grid) -> Result<Vec<View>> {
    let ([_, rows, columns], cone) = (scan.shape(), scan.beam() == Beam::Cone);
    let planar = scan.is_stack() || rows == 1 && grid.shape()[0] == 1;
    let poses: Vec<Pose> =
        scan.vectors().iter().map(|numbers| Pose::new(numbers, cone, planar)).collect();
    let view = |(index, pose): (usize, &Pose)| match pose.fault(&poses[0], cone) {
        Some(fault) => Err(Error::Invalid(format!(
            "FBP needs a scan that circles the z axis, but in view {index} {fault}; use an \
             iterative method such as SIRT or OS-SART"
        ))),
        None if scan.is_stack() => Ok(View { row: DVec3::ZERO, ..pose.view([1, columns], cone) }),
        None => Ok(pose.view([rows, columns], cone)),
    };
    poses.iter().enumerate().map(view).collect()
}

/// One view in the scan's frame.
struct Pose {
    source: DVec3,
    detector: DVec3,
    ray: DVec3,
    column: DVec3,
    row: DVec3,
}

impl Pose {
    fn new(numbers: &[f64; 12], cone: bool, planar: bool) -> Self {
        let flatten = |vector: DVec3| if planar { vector.with_z(0.0) } else { vector };
        let [source, detector, column, row] =
            [0, 3, 6, 9].map(|at| flatten(DVec3::from_slice(&numbers[at..])));
        let row = if planar { DVec3::Z } else { row };
        let ray = if cone { detector - source } else { source };
        Self { source, detector, ray, column, row }
    }

    fn view(&self, [rows, columns]: [usize; 2], cone: bool) -> View {
        let Self { source, detector, ray, column, row } = *self;
        let inward = -source.with_z(0.0).normalize();
        let local = |vector: DVec3| {
            DVec3::new(vector.dot(inward), vector.dot(DVec3::Z.cross(inward)), vector.z)
        };
        let to_middle = (columns - 1) as f64 / 2.0 * column + (rows - 1) as f64 / 2.0 * row;
        let to_detector = ray.dot(column.cross(row).normalize()).abs();
        View {
            angle: source.y.atan2(source.x),
            corner: local(if cone { ray } else { detector } - to_middle),
            column: local(column),
            row: local(row),
            distances: cone.then(|| (source.with_z(0.0).length(), to_detector)),
            spacing: if cone { column.length() } else { column.reject_from(ray).length() },
        }
    }

    /// The first limit that it passes, in words.
    fn fault(&self, first: &Pose, cone: bool) -> Option<String> {
        let (outward, radius) = (self.source.with_z(0.0), first.source.with_z(0.0).length());
        let stray = 100.0 * (outward.length() / radius - 1.0).abs();
        let rise = (self.source.z - first.source.z).abs() / self.row.length();
        let degrees = |sine: f64| sine.abs().min(1.0).asin().to_degrees();
        let [slope, roll] = [self.ray, self.column].map(|along| degrees(along.normalize().z));
        let normal = self.column.cross(self.row).normalize();
        let slant = degrees(normal.cross(outward.normalize_or(DVec3::X)).length());
        let limits = [
            (cone, "the source's distance from the axis has changed by", stray, STRAY, "%"),
            (cone, "the source's height has changed by", rise, 1.0, " rows"),
            (!cone, "the rays are not level: they slope by", slope, LEAN, " degrees"),
            (true, "the detector's rows are not level: they slope by", roll, LEAN, " degrees"),
            (cone, "the detector is turned away from the axis by", slant, 2.0 * LEAN, " degrees"),
        ];
        limits.into_iter().find_map(|(applies, what, found, limit, unit)| {
            // Rounding must not refuse a scan that is just at a limit.
            let holds = found <= 1.003 * limit;
            (applies && !holds)
                .then(|| format!("{what} {found:.2}{unit}, and the limit is {limit}"))
        })
    }
}
