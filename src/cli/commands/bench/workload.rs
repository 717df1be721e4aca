//! The benchmark's scans and its phantom.

use crate::ndarray::{Array3, Zip};
use crate::{Angle, Beam, Detector, Grid, Result, Scan};
use glam::{DMat3, DVec3};

/// Cones that differ from the plain one in one respect.
const VARIANTS: [&str; 9] =
    ["odd", "shifted", "half", "twice", "binned", "coarse", "helix", "rolled", "curved"];

#[derive(Clone)]
pub struct Workload {
    pub name: String,
    pub scan: Scan,
    pub grid: Grid,
}

impl Workload {
    pub fn parse(name: &str) -> Result<Self, String> {
        let mut parts = name.splitn(3, '-');
        let (kind, size, variant) =
            (parts.next(), parts.next().and_then(|size| size.parse().ok()), parts.next());
        let geometry = match (kind, size, variant) {
            (Some("par"), Some(n), None) => parallel(Detector::new(128, n, [1.0; 2]), n),
            _ if name == "tooth" => {
                parallel(Detector::new(2, 640, [1.0; 2]).center_column(296.0), 181)
            }
            (Some("fan"), Some(n), None) => fans(n),
            (Some("helix"), Some(n), None) => helix(n, 7),
            (Some("helix"), Some(n), Some("long")) => helix(n, 28),
            (Some("cone"), Some(n), _) if variant.is_none_or(|name| VARIANTS.contains(&name)) => {
                cone(n, variant)
            }
            _ => {
                let endings = VARIANTS.join(", -");
                return Err(format!(
                    "write tooth, par-N, fan-N, helix-N or cone-N, such as cone-512; a helix may end \
                     in -long, and a cone in -{endings}"
                ));
            }
        };
        let (scan, grid) = geometry.map_err(|error| error.to_string())?;
        Ok(Self { name: name.into(), scan, grid })
    }

    /// A centered, textured ball.
    pub fn phantom(&self) -> Array3<f32> {
        let mut volume = Array3::zeros(self.grid.shape());
        Zip::indexed(&mut volume).par_for_each(|index, voxel| {
            let along = |(index, count): (usize, usize)| {
                ((2 * index + 1) as f32 / count as f32 - 1.0).powi(2)
            };
            let radius = <[usize; 3]>::from(index)
                .into_iter()
                .zip(self.grid.shape())
                .map(along)
                .sum::<f32>()
                .sqrt();
            *voxel = if radius < 0.78 { 1.0 + 0.3 * (40.0 * radius).cos() } else { 0.0 };
        });
        volume
    }
}

fn parallel(detector: Detector, views: usize) -> Result<(Scan, Grid)> {
    let scan = Scan::parallel(detector, Angle::degrees(180.0).split(views))?;
    let grid = scan.default_grid()?;
    Ok((scan, grid))
}

/// A batch of the central plane of a cone.
fn fans(n: usize) -> Result<(Scan, Grid)> {
    const PROBLEMS: usize = 32;
    let detector = Detector::new(1, n, [409.6 / n as f64; 2]);
    let fan = Scan::cone(detector, 1000.0, 1536.0, Angle::degrees(360.0).split(n))?;
    Ok((fan.stacked(PROBLEMS)?, Grid::new([PROBLEMS, n, n], [256.0 / n as f64; 3])?))
}

/// A clinical scanner's. Seven turns get half as many slices as the slices have columns.
fn helix(n: usize, turns: usize) -> Result<(Scan, Grid)> {
    let detector = Detector::new(64, 736, [1.1, 1.3]).curved();
    let angles = Angle::degrees(360.0 * turns as f64).split(1152 * turns);
    let scan = Scan::cone(detector, 595.0, 1085.0, angles)?.rising(38.0)?;
    Ok((scan, Grid::new([n / 2 * turns / 7, n, n], [400.0 / n as f64; 3])?))
}

fn cone(n: usize, variant: Option<&str>) -> Result<(Scan, Grid)> {
    let is = |name| variant == Some(name);
    let [pixels, voxels] = ["binned", "coarse"].map(|name| if is(name) { n / 2 } else { n });
    let mut detector = Detector::new(pixels, pixels, [409.6 / pixels as f64; 2]);
    if is("shifted") {
        detector = detector.center_row(0.47 * n as f64).center_column(0.42 * n as f64);
    }
    if is("curved") {
        detector = detector.curved();
    }
    let circle = Scan::cone(detector, 1000.0, 1536.0, Angle::degrees(360.0).split(n))?;
    let vectors = circle.vectors().iter().enumerate().map(|(view, numbers)| {
        let [source, detector, column, row] =
            [0, 3, 6, 9].map(|at| DVec3::from_slice(&numbers[at..]));
        let lift = DVec3::Z * f64::from(is("helix")) * 64.0 * (view as f64 / n as f64 - 0.5);
        let roll = DMat3::from_axis_angle(source.normalize(), f64::from(is("rolled")).to_radians());
        let moved = [source + lift, detector + lift, roll * column, roll * row];
        std::array::from_fn(|index| moved[index / 3][index % 3])
    });
    let scale = if is("half") {
        0.5
    } else if is("twice") {
        2.0
    } else {
        1.0
    };
    let shape = if is("odd") { [333, 470, 500].map(|side| side * n / 512) } else { [voxels; 3] };
    Ok((
        Scan::from_vectors(Beam::Cone, pixels, pixels, vectors)?.with_surface(detector.surface)?,
        Grid::new(shape, [scale * 256.0 / voxels as f64; 3])?,
    ))
}
