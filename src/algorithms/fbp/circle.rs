//! Recognises a circular scan from its vectors, and describes each view as its source sees it.

use glam::DVec3;

use crate::{Beam, Error, Grid, Result, Scan};

/// How far a real scanner's detector may lean, as the sine of three degrees.
const LEAN: f64 = 0.0524;
/// How far its source may stray from one circle, in radii.
const STRAY: f64 = 0.01;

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
    let planar = rows == 1 && grid.shape()[0] == 1;
    let poses: Vec<Pose> =
        scan.vectors().iter().map(|numbers| Pose::new(numbers, cone, planar)).collect();
    let view = |(index, pose): (usize, &Pose)| match pose.fault(&poses[0], cone) {
        Some(fault) => Err(Error::Invalid(format!(
            "FBP needs a scan that circles the z axis, but in view {index} {fault}; use an \
             iterative method such as SIRT or OS-SART"
        ))),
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

    fn fault(&self, first: &Pose, cone: bool) -> Option<&'static str> {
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
