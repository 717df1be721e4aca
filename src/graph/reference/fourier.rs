//! The Fourier model's definition, as plain sums.

use std::f64::consts::TAU;

use ndarray::{Array2, Array3, indices};
use realfft::num_complex::Complex64;

use crate::geometry::fourier::{Line, WIDTH, correction, window};
use crate::geometry::{Fourier, Heights};
use crate::graph::Projection;

/// Applies a projector whose slots hold `views`.
pub(super) fn project(
    projection: &Projection,
    sizes: &Fourier,
    views: &[usize],
    source: &Array3<f64>,
) -> Array3<f64> {
    let (system, is_forward) = (&*projection.system, projection.direction.is_forward());
    let ([nz, ny, nx], [_, rows, columns]) = (system.grid.shape(), projection.range());
    let follows_rays = projection.direction.follows_rays();
    let Heights { first, step } = system.heights().expect("the Fourier model needs them");
    let share = |(row, z): (usize, usize)| {
        let slices_apart = first + row as f64 * step - z as f64;
        (1.0 - (slices_apart / if follows_rays { 1.0 } else { step }).abs()).max(0.0)
    };
    let shares = Array2::from_shape_fn([rows, nz], share);

    let mut result = Array3::zeros(projection.shapes().1);
    for (slot, &view) in views.iter().enumerate() {
        let line = Line::new(system, &system.views[view], follows_rays);
        // For each column and voxel, the sum over the samples of the waves between them.
        let mut weights = Array3::<f64>::zeros([columns, ny, nx]);
        for sample in (0..=sizes.highest).map(|sample| sample as f64) {
            let (frequency, at) = (sample / sizes.period as f64, sample * sizes.stride(&line));
            let (along_x, along_y) =
                (wave(at.x, nx, sizes.cells[0]), wave(at.y, ny, sizes.cells[1]));
            // The negative frequency gives the conjugate.
            let both = if sample == 0.0 { 1.0 } else { 2.0 };
            let gain = both * line.response(frequency) / sizes.period as f64;
            for column in 0..columns {
                let apart = line.offset - (column as f64 - (columns / 2) as f64);
                let factor = Complex64::from_polar(gain, TAU * frequency * apart);
                for (y, x) in indices((ny, nx)) {
                    weights[[column, y, x]] += (factor * along_y[y] * along_x[x]).re;
                }
            }
        }
        for ((row, z), &share) in shares.indexed_iter().filter(|(_, share)| **share > 0.0) {
            for ((column, y, x), weight) in weights.indexed_iter() {
                let (pixel, voxel) = ([slot, row, column], [z, y, x]);
                let (to, from) = if is_forward { (pixel, voxel) } else { (voxel, pixel) };
                result[to] += share * weight * source[from];
            }
        }
    }
    result
}

/// A wave of `position` periods in `cells`, at each of `count` voxels, as the cells around that
/// position make it.
fn wave(position: f64, count: usize, cells: usize) -> Vec<Complex64> {
    let at = |index: usize| {
        let place = (index as f64 - (count / 2) as f64) / cells as f64;
        let around = (0..WIDTH).map(|cell| (position - WIDTH as f64 / 2.0).ceil() + cell as f64);
        let term = |cell: f64| Complex64::from_polar(window(position - cell), TAU * cell * place);
        around.map(term).sum::<Complex64>() * correction(place)
    };
    (0..count).map(at).collect()
}
