//! Objects whose line integrals are known exactly. This is written from the manual's conventions,
//! and shares nothing with the projectors.

use glam::{DMat3, DVec3};
use sinograph::ndarray::Array3;
use sinograph::{Beam, Grid, Scan, Surface};

fn centered(index: usize, count: usize) -> f64 {
    index as f64 - (count as f64 - 1.0) / 2.0
}

/// A function of each voxel's center.
pub fn on_grid(grid: &Grid, value: impl Fn(DVec3) -> f64) -> Array3<f32> {
    Array3::from_shape_fn(grid.shape(), |index| {
        let index: [usize; 3] = index.into();
        let at = |axis: usize| {
            grid.center_mm()[axis]
                + centered(index[axis], grid.shape()[axis]) * grid.voxel_mm()[axis]
        };
        value(DVec3::new(at(2), at(1), at(0))) as f32
    })
}

/// A function of each ray, given as a point and a unit direction.
pub fn on_rays(scan: &Scan, value: impl Fn(DVec3, DVec3) -> f64) -> Array3<f32> {
    let [_, rows, columns] = scan.shape();
    Array3::from_shape_fn(scan.shape(), |(view, row, column)| {
        let [source, detector, across, up] =
            [0, 3, 6, 9].map(|at| DVec3::from_slice(&scan.vectors()[view][at..]));
        let (ray, axis, arc) =
            (detector - source, up.normalize(), centered(column, columns) * across);
        let in_row = match scan.surface() {
            Surface::Curved => {
                let radius = ray.reject_from(axis);
                let angle = radius.cross(arc).dot(axis) / radius.length_squared();
                source + DMat3::from_axis_angle(axis, angle) * ray
            }
            _ => detector + arc,
        };
        let pixel = in_row + centered(row, rows) * up;
        value(pixel, if scan.beam() == Beam::Cone { pixel - source } else { source }.normalize())
            as f32
    })
}

/// Three unequal Gaussians, each with its center, width and peak.
pub struct Blobs([(DVec3, f64, f64); 3]);

impl Blobs {
    /// They fade out within 32 `units` of the origin.
    pub fn new(unit: f64) -> Self {
        let blobs = [
            ([5.0, -3.0, 1.0], 6.5, 1.0),
            ([-8.0, 4.0, -2.0], 5.5, 0.7),
            ([1.0, 8.0, 3.0], 5.5, 0.4),
        ];
        Self(blobs.map(|(center, width, peak)| {
            (unit * DVec3::from(center), unit * width, 0.02 * peak / unit)
        }))
    }

    fn sum(&self, term: impl Fn(DVec3, f64) -> (DVec3, f64)) -> f64 {
        let blob = |&(center, width, peak): &(DVec3, f64, f64)| {
            let (offset, factor) = term(center, width);
            factor * peak * (-offset.length_squared() / (2.0 * width * width)).exp()
        };
        self.0.iter().map(blob).sum()
    }

    pub fn volume(&self, grid: &Grid) -> Array3<f32> {
        on_grid(grid, |point| self.sum(|center, _| (point - center, 1.0)))
    }

    pub fn projections(&self, scan: &Scan) -> Array3<f32> {
        on_rays(scan, |point, ray| {
            self.sum(|center, width| {
                ((point - center).reject_from(ray), width * std::f64::consts::TAU.sqrt())
            })
        })
    }
}

/// The chords of a centered ball.
pub fn ball(scan: &Scan, radius: f64, attenuation: f64) -> Array3<f32> {
    on_rays(scan, |point, ray| {
        attenuation
            * 2.0
            * (radius * radius - point.reject_from(ray).length_squared()).max(0.0).sqrt()
    })
}
