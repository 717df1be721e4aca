//! The ASTRA Toolbox's `create_proj_geom` and `create_vol_geom`, with their arguments in ASTRA's
//! order. `cone_vec` and `parallel3d_vec` are [`Scan::from_vectors`].
//!
//! | ASTRA's array in Python | to use it here |
//! |---|---|
//! | 3D volume | as it is |
//! | 3D projections, `(row, view, column)` | swap the first two axes |
//! | 2D volume | add an axis of one slice in front |
//! | 2D sinogram, `(view, column)` | add an axis of one row in the middle |
//!
//! ASTRA's 2D volumes run against y. The 2D functions all negate y, so that no array needs a flip;
//! use them with each other, and not with the 3D ones.
//!
//! ```
//! use sinograph::{Angle, conventions::astra};
//!
//! let scan = astra::cone(0.8, 0.8, 96, 128, Angle::degrees(360.0).split(180), 500.0, 250.0)?;
//! let grid = astra::volume_3d(128, 120, 96, None)?;
//! assert_eq!((scan.shape(), grid.shape()), ([180, 96, 128], [96, 128, 120]));
//! # Ok::<(), sinograph::Error>(())
//! ```

use glam::DMat3;

use crate::error::{Result, require};
use crate::geometry::{
    Angle, Beam, Detector, Grid, LONGEST_AXIS, Scan, Surface, View, check_length, middle,
};

/// `create_proj_geom('cone', ...)`. `origin_det` is from the axis, and may be zero or negative.
pub fn cone(
    det_spacing_x: f64,
    det_spacing_y: f64,
    det_row_count: usize,
    det_col_count: usize,
    angles: impl IntoIterator<Item = Angle>,
    source_origin: f64,
    origin_det: f64,
) -> Result<Scan> {
    check_length("source_origin", source_origin)?;
    check_length("source_origin + origin_det", source_origin + origin_det)?;
    // An orbit's detector is never in front of the axis. A larger one on it meets the same rays.
    let source_to_detector = source_origin + origin_det.max(0.0);
    let scale = source_to_detector / (source_origin + origin_det);
    let pixel_mm = [scale * det_spacing_y, scale * det_spacing_x];
    let detector = Detector::new(det_row_count, det_col_count, pixel_mm);
    Scan::cone(detector, source_origin, source_to_detector, angles)
}

/// `create_proj_geom('cyl_cone_vec', ...)`. A view is the twelve numbers of `cone_vec`, and the
/// cylinder's radius.
///
/// A [curved](Surface::Curved) detector is a cylinder about the source. So it is an error if that
/// would move any ray by over a tenth of a pixel, which a flying focal spot does not.
pub fn cyl_cone_vec(
    det_row_count: usize,
    det_col_count: usize,
    vectors: impl IntoIterator<Item = [f64; 13]>,
) -> Result<Scan> {
    const MOST_PIXELS: f64 = 0.1;
    let views = vectors.into_iter().take(LONGEST_AXIS + 1);
    let (vectors, radii): (Vec<_>, Vec<_>) =
        views.map(|[vectors @ .., radius]| (vectors, radius)).unzip();
    let flat = Scan::from_vectors(Beam::Cone, det_row_count, det_col_count, vectors)?;
    let scan = flat.with_surface(Surface::Curved)?;
    for (index, (given, radius)) in flat.views().zip(radii).enumerate() {
        check_length(&format!("view {index}'s radius"), radius)?;
        let (own, ray) = (scan.view(index), given.ray(Beam::Cone));
        let outward = ray.project_onto(given.column.cross(given.row)).normalize();
        let theirs = View { source: given.detector - radius * outward, ..given }.curved();
        let to_plane = DMat3::from_cols(own.column, own.row, ray).inverse();
        let [u, v] = [det_col_count, det_row_count].map(middle);
        for [u, v] in [[-u, -v], [-u, v], [u, -v], [u, v]] {
            let place = to_plane * (theirs.pixel(u, v) - own.source);
            let ([column, row], _) = own.curve.bend([place.x / place.z, place.y / place.z]);
            let moved = (column - u).hypot(row - v);
            require!(
                moved <= MOST_PIXELS,
                "a curved detector must be a cylinder about the source, but view {index}'s has a \
                 radius of {radius} and is {:.6} from the source, which moves its corners by \
                 {moved:.2} pixels; the limit is {MOST_PIXELS}, so resample the projections onto \
                 such a cylinder or a plane",
                ray.reject_from(given.row).length()
            );
        }
    }
    Ok(scan)
}

/// `create_proj_geom('parallel3d', ...)`.
pub fn parallel3d(
    det_spacing_x: f64,
    det_spacing_y: f64,
    det_row_count: usize,
    det_col_count: usize,
    angles: impl IntoIterator<Item = Angle>,
) -> Result<Scan> {
    let pixel_mm = [det_spacing_y, det_spacing_x];
    Scan::parallel(Detector::new(det_row_count, det_col_count, pixel_mm), angles)
}

/// `create_proj_geom('fanflat', ...)`. `origin_det` is from the axis, and may be zero or negative.
pub fn fanflat(
    det_width: f64,
    det_count: usize,
    angles: impl IntoIterator<Item = Angle>,
    source_origin: f64,
    origin_det: f64,
) -> Result<Scan> {
    flatten(&cone(det_width, det_width, 1, det_count, angles, source_origin, origin_det)?)
}

/// `create_proj_geom('parallel', ...)`.
pub fn parallel(
    det_spacing: f64,
    det_count: usize,
    angles: impl IntoIterator<Item = Angle>,
) -> Result<Scan> {
    flatten(&parallel3d(det_spacing, det_spacing, 1, det_count, angles)?)
}

/// `create_proj_geom('fanflat_vec', ...)`. A view is three `(x, y)` pairs: the source, the
/// detector's center and the step to the next pixel.
pub fn fanflat_vec(det_count: usize, vectors: impl IntoIterator<Item = [f64; 6]>) -> Result<Scan> {
    planar(Beam::Cone, det_count, vectors)
}

/// `create_proj_geom('parallel_vec', ...)`. A view is three `(x, y)` pairs: the rays' direction,
/// the detector's center and the step to the next pixel.
pub fn parallel_vec(det_count: usize, vectors: impl IntoIterator<Item = [f64; 6]>) -> Result<Scan> {
    planar(Beam::Parallel, det_count, vectors)
}

/// `create_vol_geom` in 3D: rows run along y, columns along x and slices along z. The window is
/// `[min_x, max_x, min_y, max_y, min_z, max_z]`; without one, unit voxels surround the origin.
pub fn volume_3d(
    rows: usize,
    columns: usize,
    slices: usize,
    window: Option<[f64; 6]>,
) -> Result<Grid> {
    let shape = [slices, rows, columns];
    let Some(window) = window else { return Grid::new(shape, [1.0; 3]) };
    let edges = [4, 2, 0].map(|at| (window[at], window[at + 1]));
    for (name, (min, max)) in ["z", "y", "x"].into_iter().zip(edges) {
        require!(min < max, "the window's min_{name} ({min}) must be below its max_{name} ({max})");
    }
    let voxel_mm = std::array::from_fn(|axis| (edges[axis].1 - edges[axis].0) / shape[axis] as f64);
    Grid::new(shape, voxel_mm)?.centered_at(edges.map(|(min, max)| min.midpoint(max)))
}

/// `create_vol_geom` in 2D. The window is `[min_x, max_x, min_y, max_y]`; without one, unit pixels
/// surround the origin.
pub fn volume_2d(rows: usize, columns: usize, window: Option<[f64; 4]>) -> Result<Grid> {
    let window = window.map(|[min_x, max_x, min_y, max_y]| [min_x, max_x, min_y, max_y, -0.5, 0.5]);
    let grid = volume_3d(rows, columns, 1, window)?;
    let [z, y, x] = grid.center_mm();
    grid.centered_at([z, -y, x])
}

fn flatten(scan: &Scan) -> Result<Scan> {
    let vectors = scan.vectors().iter().map(|view| [0, 1, 3, 4, 6, 7].map(|at| view[at]));
    planar(scan.beam(), scan.shape()[2], vectors)
}

fn planar(beam: Beam, columns: usize, vectors: impl IntoIterator<Item = [f64; 6]>) -> Result<Scan> {
    let mirrored = |[sx, sy, dx, dy, ux, uy]: [f64; 6]| {
        [sx, -sy, 0.0, dx, -dy, 0.0, ux, -uy, 0.0, 0.0, 0.0, ux.hypot(uy)]
    };
    Scan::from_vectors(beam, 1, columns, vectors.into_iter().map(mirrored))
}
