//! The projectors' definitions, as lists of matrix entries.

use glam::{DMat3, DVec3};
use ndarray::{Array2, Array3, indices};

use crate::geometry::{Beam, System, TIE, View, middle};
use crate::graph::Projection;

/// Applies a projector whose slots hold `views`.
pub(super) fn project(
    projection: &Projection,
    views: &[usize],
    source: &Array3<f64>,
) -> Array3<f64> {
    let (system, direction) = (&*projection.system, projection.direction);
    let geometry: Vec<View> = system.views_in_voxels().collect();
    let mut result = Array3::zeros(projection.shapes().1);
    for (slot, &view) in views.iter().enumerate() {
        let add = |[row, column]: [usize; 2], voxel: [usize; 3], weight: f64| {
            let pixel = [slot, row, column];
            let (to, from) = if direction.is_forward() { (pixel, voxel) } else { (voxel, pixel) };
            result[to] += weight * source[from];
        };
        match direction.follows_rays() {
            true => joseph(system, geometry[view], add),
            false => landings(system, (geometry[view], view), direction.is_weighted(), add),
        }
    }
    result
}

/// The sum over the first row's rays of the products of their weights in the first slice.
pub(super) fn normal_matrix(system: &System) -> Array2<f64> {
    let [_, ny, nx] = system.grid.shape();
    let mut matrix = Array2::zeros([ny * nx; 2]);
    for view in system.views_in_voxels() {
        let mut rays = vec![Vec::new(); system.scan.shape()[2]];
        joseph(system, view, |[row, column], [z, y, x], weight| {
            rays[column].extend((row == 0 && z == 0).then_some((y * nx + x, weight)));
        });
        for ray in &rays {
            for (a, b) in indices((ray.len(), ray.len())) {
                matrix[[ray[a].0, ray[b].0]] += ray[a].1 * ray[b].1;
            }
        }
    }
    matrix
}

/// The cells around a position on an axis of `count`, with their linear weights.
fn neighbours(position: f64, count: usize) -> impl Iterator<Item = (usize, f64)> {
    [position.floor(), position.floor() + 1.0]
        .into_iter()
        .filter(move |cell| (0.0..count as f64).contains(cell))
        .map(move |cell| (cell as usize, 1.0 - (position - cell).abs()))
}

/// In a stack of fans, each has a source at its own height.
fn source_at(system: &System, view: View, height: f64) -> DVec3 {
    let is_fan = system.is_planar() && system.scan.beam() == Beam::Cone;
    if is_fan { view.source.with_z(height) } else { view.source }
}

/// Samples each ray once in every voxel plane across the axis that it follows most closely.
fn joseph(system: &System, view: View, mut entry: impl FnMut([usize; 2], [usize; 3], f64)) {
    let [_, rows, columns] = system.scan.shape();
    let counts = system.grid.counts();
    for (row, column) in indices((rows, columns)) {
        let pixel = view.pixel(column as f64 - middle(columns), row as f64 - middle(rows));
        let source = source_at(system, view, row as f64 - middle(rows));
        let direction = View { source, detector: pixel, ..view }.ray(system.scan.beam());
        let (size, tie) = (direction.abs(), f64::from(TIE));
        let flat = if size.x > tie * size.y { 0 } else { 1 };
        let axis = if size.z > tie * size.x.max(size.y) { 2 } else { flat };
        let (step, start) = (direction / direction[axis], pixel + (counts - 1.0) / 2.0);
        let length = (step * system.grid.voxel()).length();
        for plane in 0..counts[axis] as usize {
            let point = start + (plane as f64 - start[axis]) * step;
            let [first, second] = [(axis + 1) % 3, (axis + 2) % 3];
            for (a, weight_a) in neighbours(point[first], counts[first] as usize) {
                for (b, weight_b) in neighbours(point[second], counts[second] as usize) {
                    let mut voxel = [0; 3];
                    (voxel[2 - axis], voxel[2 - first], voxel[2 - second]) = (plane, a, b);
                    entry([row, column], voxel, length * weight_a * weight_b);
                }
            }
        }
    }
}

/// Follows the ray through each voxel's center to the detector.
fn landings(
    system: &System,
    (view, index): (View, usize),
    is_weighted: bool,
    mut entry: impl FnMut([usize; 2], [usize; 3], f64),
) {
    let [_, rows, columns] = system.scan.shape();
    for (z, y, x) in indices(system.grid.shape()) {
        let center = DVec3::new(x as f64, y as f64, z as f64) - (system.grid.counts() - 1.0) / 2.0;
        let source = source_at(system, view, center.z);
        let (origin, direction) = match system.scan.beam() {
            Beam::Cone => (source, center - source),
            Beam::Parallel => (center, view.source),
        };
        let hit = DMat3::from_cols(view.column, view.row, -direction).inverse()
            * (origin - view.detector);
        // A stack's problems each have their own cylinder, level with their source.
        let level = source.z - view.source.z;
        let ([u, v], nearer) = view.curve.bend([hit.x, hit.y - level]);
        let is_magnified = is_weighted && system.scan.beam() == Beam::Cone;
        let mut gain = if is_magnified { (nearer * hit.z).powi(2) } else { 1.0 };
        if let Some(handover) = system.handover {
            let [x, y, z] = center.as_vec3().into();
            gain *= f64::from(handover.weights(&system.views[index], [x, y], !is_weighted).at(z));
        }
        for (column, across) in neighbours(u + middle(columns), columns) {
            for (row, along) in neighbours(v + level + middle(rows), rows) {
                entry([row, column], [z, y, x], across * along * gain);
            }
        }
    }
}
