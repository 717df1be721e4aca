//! Checks that a scan goes round the z axis, and describes each view as its source sees it.

use glam::DVec3;
use ndarray::Array3;

use crate::geometry::{self, Curve, middle};
use crate::{Beam, Error, Graph, Grid, Result, Scan, Shape, Tensor};

/// How far a real scanner's detector may lean, in degrees.
const LEAN: f64 = 3.0;
/// How far its source may stray from one circle, in percent of the radius.
const STRAY: f64 = 1.0;
/// In degrees. Rays that are nearer to the axis than this hardly turn about it.
const STEEPEST: f64 = 89.0;
/// Rounding must not refuse a scan that is just at a limit.
pub(super) const LENIENCE: f64 = 1.003;

/// One view in the frame of its source: x toward the axis, y across and z up.
pub(super) struct View {
    /// Of the source about the axis, counterclockwise in radians. From it, y points clockwise.
    pub angle: f64,
    /// A cone's ray to pixel (0, 0), or a parallel beam's point there, and the steps from it.
    corner: DVec3,
    pub column: DVec3,
    pub row: DVec3,
    /// For a curved detector, those are of the plane that touches it.
    bend: Option<Bend>,
    /// For a cone, from the source to the axis and to the detector.
    pub distances: Option<(f64, f64)>,
    /// Between two columns, across the beam.
    spacing: f64,
    /// That of the ray through the detector's middle, in radians.
    pub slope: f64,
    /// Whether the beam leans against the axis by more than a misalignment would.
    pub is_oblique: bool,
}

#[derive(Clone, Copy)]
struct Bend {
    /// The angle from one column to the next.
    arc: f64,
    /// The column that touches the plane, and the shortest ray to that.
    column: f64,
    radius: DVec3,
}

impl View {
    /// A cone's ray to a pixel, or a parallel beam's point there.
    pub fn pixel(&self, row: f64, column: f64) -> DVec3 {
        match self.bend {
            None => self.corner + column * self.column + row * self.row,
            Some(bend) => {
                let (sin, cos) = (bend.arc * (column - bend.column)).sin_cos();
                self.on_axis(bend)
                    + cos * bend.radius
                    + sin / bend.arc * self.column
                    + row * self.row
            }
        }
    }

    /// From the source to the first row's center of curvature.
    fn on_axis(&self, bend: Bend) -> DVec3 {
        self.corner + bend.column * self.column - bend.radius
    }

    /// How far beside the axis a pixel's ray passes: as an angle for a cone, else in mm. The other
    /// ray along the same line has the negative of that.
    pub fn offset(&self, row: f64, column: f64) -> f64 {
        let pixel = self.pixel(row, column);
        if self.distances.is_some() { (pixel.y / pixel.x).atan() } else { pixel.y }
    }

    /// The angle from one column to the next, if the detector is curved.
    pub fn arc(&self) -> Option<f64> {
        self.bend.map(|bend| bend.arc)
    }

    /// Its weight in FBP, if it stands for so many radians of the turn.
    pub fn weight(&self, radians: f64) -> f64 {
        let speed = self.distances.map_or(self.slope.cos(), |(axis, detector)| axis / detector);
        radians * speed / self.spacing
    }

    /// The way that the detector faces, but for any turn about z.
    fn facing(&self) -> DVec3 {
        let normal = self.column.cross(self.row);
        (normal * normal.dot(self.corner)).with_y(0.0).normalize()
    }
}

/// The ray to each pixel of a cone, over the distance to the detector. For a parallel beam it is the
/// pixel's place.
pub(super) struct Rays<'g> {
    pub x: Tensor<'g>,
    pub y: Tensor<'g>,
    pub z: Tensor<'g>,
    /// Its part along the way that the detector faces.
    pub ahead: Tensor<'g>,
}

impl<'g> Rays<'g> {
    pub fn new(g: &'g Graph, views: &[View], range: Shape) -> Self {
        // At full size the filter's kernel works these out itself, and no small kernels are needed.
        let [row, column] = [1, 2].map(|axis| g.indices(axis, range[axis]).broadcast(range));
        let [x, y, z] = [0, 1, 2].map(|axis| {
            let part = |of: &dyn Fn(&View) -> DVec3| {
                per_view(g, views, |_, view| {
                    of(view)[axis] / view.distances.map_or(1.0, |(_, to_detector)| to_detector)
                })
            };
            let Some(first) = views[0].bend else {
                return part(&|view| view.corner)
                    + part(&|view| view.column) * column
                    + part(&|view| view.row) * row;
            };
            let bend = |view: &View| view.bend.expect("all views have one surface");
            let angle =
                per_view(g, views, |_, view| bend(view).arc) * (column - first.column as f32);
            part(&|view| view.on_axis(bend(view)))
                + part(&|view| bend(view).radius) * angle.cos()
                + part(&|view| view.column / bend(view).arc) * angle.sin()
                + part(&|view| view.row) * row
        });
        let leans = |view: &View| view.distances.is_some() && view.facing().z.abs() > 1e-7;
        let facing = |axis: usize| per_view(g, views, |_, view| view.facing()[axis]);
        let ahead = if views.iter().any(leans) { facing(0) * x + facing(2) * z } else { x };
        Self { x, y, z, ahead }
    }

    /// The same for several kernels, which would keep them in memory. If all views have the same,
    /// these are only one view's.
    pub fn shared(g: &'g Graph, views: &[View], range @ [_, rows, columns]: Shape) -> Self {
        let corners = |view: &View| {
            let corners = [[0, 0], [rows, 0], [0, columns], [rows, columns]];
            corners.map(|[row, column]| view.pixel(row as f64, column as f64).normalize())
        };
        let first = corners(&views[0]);
        let is_alike =
            |view| corners(view).iter().zip(first).all(|(own, first)| own.distance(first) < 1e-6);
        match views.iter().all(is_alike) {
            true => Self::new(g, &views[..1], [1, rows, columns]),
            false => Self::new(g, views, range),
        }
    }

    pub fn length(&self) -> Tensor<'g> {
        let Self { x, y, z, .. } = *self;
        (x * x + y * y + z * z).sqrt()
    }
}

/// A number for each view, from its index and itself.
pub(super) fn per_view<'g>(
    g: &'g Graph,
    views: &[View],
    number: impl Fn(usize, &View) -> f64,
) -> Tensor<'g> {
    let of = |(index, ..): (usize, usize, usize)| number(index, &views[index]) as f32;
    g.table(Array3::from_shape_fn([views.len(), 1, 1], of).view())
}

/// One row with one slice is a 2D problem, and so is each of a stack.
pub(super) fn is_planar(scan: &Scan, grid: &Grid) -> bool {
    scan.is_stack() || scan.shape()[1] == 1 && grid.shape()[0] == 1
}

pub(super) fn views(scan: &Scan, grid: &Grid) -> Vec<View> {
    let ([_, rows, columns], cone) = (scan.shape(), scan.beam() == Beam::Cone);
    let view = |pose: Pose| match scan.is_stack() {
        true => View { row: DVec3::ZERO, ..pose.view([1, columns], cone) },
        false => pose.view([rows, columns], cone),
    };
    poses(scan, grid).map(view).collect()
}

/// Whether a cone's source leaves its first height by over a row.
pub(super) fn source_rises(scan: &Scan, grid: &Grid) -> bool {
    let first = poses(scan, grid).next().expect("there is a view").source.z;
    poses(scan, grid).any(|pose| (pose.source.z - first).abs() > LENIENCE * pose.row.length())
}

/// Refuses a scan that is no circle when seen from above, or whose rows do not run along that.
pub(super) fn check(scan: &Scan, grid: &Grid) -> Result<()> {
    let (first, cone) =
        (poses(scan, grid).next().expect("there is one"), scan.beam() == Beam::Cone);
    let fault = |(index, pose): (usize, Pose)| Some((index, pose.fault(&first, cone)?));
    match poses(scan, grid).enumerate().find_map(fault) {
        Some((index, fault)) => Err(refusal(&format!("in view {index} {fault}"))),
        None => Ok(()),
    }
}

pub(super) fn refusal(fault: &str) -> Error {
    Error::Invalid(format!(
        "FBP needs a scan that circles the z axis or winds along it, but {fault}; use an iterative \
         method such as SIRT or OS-SART"
    ))
}

fn poses(scan: &Scan, grid: &Grid) -> impl Iterator<Item = Pose> {
    let (cone, planar) = (scan.beam() == Beam::Cone, is_planar(scan, grid));
    scan.views().map(move |view| Pose::new(view, cone, planar))
}

/// One view in the scan's frame.
struct Pose {
    source: DVec3,
    detector: DVec3,
    ray: DVec3,
    column: DVec3,
    row: DVec3,
    curve: Curve,
}

impl Pose {
    fn new(view: geometry::View, cone: bool, planar: bool) -> Self {
        let flatten = |vector: DVec3| if planar { vector.with_z(0.0) } else { vector };
        let [source, detector, column] = [view.source, view.detector, view.column].map(flatten);
        let row = if planar { DVec3::Z } else { view.row };
        let ray = if cone { detector - source } else { source };
        Self { source, detector, ray, column, row, curve: view.curve }
    }

    /// In the frame of its source.
    fn local(&self, vector: DVec3) -> DVec3 {
        let inward = -self.source.with_z(0.0).normalize();
        DVec3::new(vector.dot(inward), vector.dot(DVec3::Z.cross(inward)), vector.z)
    }

    fn view(&self, [rows, columns]: [usize; 2], cone: bool) -> View {
        let Self { source, detector, ray, column, row, curve } = *self;
        let to_middle = middle(columns) * column + middle(rows) * row;
        let normal = column.cross(row).normalize();
        let radius = self.local(ray.reject_from(row));
        View {
            angle: source.y.atan2(source.x),
            corner: self.local(if cone { ray } else { detector } - to_middle),
            column: self.local(column),
            row: self.local(row),
            bend: (!curve.is_flat()).then_some(Bend {
                arc: curve.arc,
                column: middle(columns),
                radius,
            }),
            distances: cone.then(|| (source.with_z(0.0).length(), ray.dot(normal).abs())),
            spacing: if cone { column.length() } else { column.reject_from(ray).length() },
            slope: ray.normalize().z.asin(),
            is_oblique: match cone {
                true => degrees(normal.z) > LENIENCE * 2.0 * LEAN,
                false => degrees(ray.normalize().z) > LENIENCE * LEAN,
            },
        }
    }

    /// The first limit that it passes, in words.
    fn fault(&self, first: &Pose, cone: bool) -> Option<String> {
        let radius = |pose: &Pose| pose.source.with_z(0.0).length();
        let stray = 100.0 * (radius(self) / radius(first) - 1.0).abs();
        let slope = |pose: &Pose| pose.ray.normalize().z.asin().to_degrees();
        let (steep, sway) = (slope(self).abs(), (slope(self) - slope(first)).abs());
        let [ray, column, row] =
            [self.ray, self.column, self.row].map(|own| self.local(own).normalize());
        // A curved detector that is turned about its source is only offset.
        let (roll, turn) = match cone {
            true if self.curve.is_flat() => (column.z, column.x),
            true => (row.y, 0.0),
            false => (column.dot(ray.cross(DVec3::Y)), 0.0),
        };
        let [roll, turn] = [roll, turn].map(degrees);
        let limits = [
            (!cone, "the beam is tilted by", steep, STEEPEST, " degrees"),
            (cone, "the source's distance from the axis has changed by", stray, STRAY, "%"),
            (!cone, "the rays' slope has changed by", sway, 2.0 * LEAN, " degrees"),
            (true, "the detector's rows are not level: they slope by", roll, LEAN, " degrees"),
            (cone, "the detector is turned away from the axis by", turn, 2.0 * LEAN, " degrees"),
        ];
        limits.into_iter().find_map(|(applies, what, found, limit, unit)| {
            let holds = found <= LENIENCE * limit;
            (applies && !holds)
                .then(|| format!("{what} {found:.2}{unit}, and the limit is {limit}"))
        })
    }
}

fn degrees(sine: f64) -> f64 {
    sine.abs().min(1.0).asin().to_degrees()
}
