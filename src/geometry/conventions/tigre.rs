//! The `geo` of TIGRE's Python package. Its volumes and projections are used as they are.
//!
//! ```
//! use sinograph::{Angle, conventions::tigre::Geometry};
//!
//! let rise: Vec<_> = (0..100).map(|view| [0.5 * f64::from(view), 0.0, 0.0]).collect();
//! let (scan, grid) = Geometry::cone(1536.0, 1000.0, [384, 512], [0.8; 2], [256; 3], [1.0; 3])
//!     .off_detector([0.0, 12.0])
//!     .off_origin(rise)
//!     .build(Angle::degrees(720.0).split(100))?;
//! assert_eq!((scan.shape(), grid.shape()), ([100, 384, 512], [256; 3]));
//! # Ok::<(), sinograph::Error>(())
//! ```

use glam::{DMat3, DVec3};

use crate::data::Shape;
use crate::error::{Result, require};
use crate::geometry::{Angle, Beam, Grid, LONGEST_AXIS, Scan, View, check_count, check_length};

/// A field's values: one for all views, or a `Vec` with one for each.
#[derive(Clone, Debug, PartialEq)]
pub struct PerView<T>(Vec<T>);

impl<T> From<T> for PerView<T> {
    fn from(value: T) -> Self {
        Self(vec![value])
    }
}

impl<T> From<Vec<T>> for PerView<T> {
    fn from(values: Vec<T>) -> Self {
        Self(values)
    }
}

impl<T: Copy> PerView<T> {
    fn expand(&self, field: &str, views: usize) -> Result<Vec<T>> {
        let count = self.0.len();
        require!(
            count == 1 || count == views,
            "{field} has {count} values; give one, or one for each of the {views} angles"
        );
        Ok(self.0.iter().copied().cycle().take(views).collect())
    }
}

/// TIGRE's fields, in TIGRE's order: `[v, u]` (rows, columns) for the detector and `[z, y, x]` for
/// the volume. At angle zero the source is on +x, `u` runs along y and `v` along z.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Geometry {
    beam: Beam,
    dsd: PerView<f64>,
    dso: PerView<f64>,
    n_detector: [usize; 2],
    d_detector: [f64; 2],
    n_voxel: Shape,
    d_voxel: [f64; 3],
    off_origin: PerView<[f64; 3]>,
    off_detector: PerView<[f64; 2]>,
    rot_detector: PerView<[Angle; 3]>,
    cor: PerView<f64>,
}

impl Geometry {
    /// `mode = "cone"`. `dsd` is from the source to the detector, and `dso` to the axis.
    pub fn cone(
        dsd: impl Into<PerView<f64>>,
        dso: impl Into<PerView<f64>>,
        n_detector: [usize; 2],
        d_detector: [f64; 2],
        n_voxel: Shape,
        d_voxel: [f64; 3],
    ) -> Self {
        Self {
            beam: Beam::Cone,
            dsd: dsd.into(),
            dso: dso.into(),
            n_detector,
            d_detector,
            n_voxel,
            d_voxel,
            off_origin: [0.0; 3].into(),
            off_detector: [0.0; 2].into(),
            rot_detector: [Angle::degrees(0.0); 3].into(),
            cor: 0.0.into(),
        }
    }

    /// `mode = "parallel"`, which needs no distances.
    pub fn parallel(
        n_detector: [usize; 2],
        d_detector: [f64; 2],
        n_voxel: Shape,
        d_voxel: [f64; 3],
    ) -> Self {
        let unit = Self::cone(1.0, 1.0, n_detector, d_detector, n_voxel, d_voxel);
        Self { beam: Beam::Parallel, ..unit }
    }

    /// `offOrigin`: the volume's center, `[z, y, x]`. A grid stands still, so it takes the first
    /// view's, and the other views move the opposite way.
    pub fn off_origin(self, mm: impl Into<PerView<[f64; 3]>>) -> Self {
        Self { off_origin: mm.into(), ..self }
    }

    /// `offDetector`: how far the detector is moved toward its higher rows and columns, `[v, u]`.
    pub fn off_detector(self, mm: impl Into<PerView<[f64; 2]>>) -> Self {
        Self { off_detector: mm.into(), ..self }
    }

    /// `rotDetector`: right-handed turns of the detector about its center, as it stands at angle
    /// zero. The first is about x, in its own plane; then come y and z.
    pub fn rot_detector(self, angles: impl Into<PerView<[Angle; 3]>>) -> Self {
        Self { rot_detector: angles.into(), ..self }
    }

    /// `COR`: how far source and detector are both moved sideways, toward the higher columns.
    pub fn cor(self, mm: impl Into<PerView<f64>>) -> Self {
        Self { cor: mm.into(), ..self }
    }

    /// The scan and the grid, for one angle about z in each view.
    pub fn build(&self, angles: impl IntoIterator<Item = Angle>) -> Result<(Scan, Grid)> {
        let zero = Angle::degrees(0.0);
        self.build_euler(angles.into_iter().map(|angle| [angle, zero, zero]))
    }

    /// The scan and the grid, for three ZYZ Euler angles in each view.
    pub fn build_euler(
        &self,
        angles: impl IntoIterator<Item = [Angle; 3]>,
    ) -> Result<(Scan, Grid)> {
        let angles: Vec<_> = angles.into_iter().take(LONGEST_AXIS + 1).collect();
        let views = angles.len();
        check_count("views", views)?;
        let ([rows, columns], [height, width]) = (self.n_detector, self.d_detector);
        check_length("a pixel's height", height)?;
        check_length("a pixel's width", width)?;
        let (dsd, dso) = (self.dsd.expand("DSD", views)?, self.dso.expand("DSO", views)?);
        let off_origin = self.off_origin.expand("offOrigin", views)?;
        let off_detector = self.off_detector.expand("offDetector", views)?;
        let rot_detector = self.rot_detector.expand("rotDetector", views)?;
        let cor = self.cor.expand("COR", views)?;
        let grid = Grid::new(self.n_voxel, self.d_voxel)?.centered_at(off_origin[0])?;

        let view = |at: usize| {
            let (dsd, dso, [v, u], [z, y, x]) =
                (dsd[at], dso[at], off_detector[at], off_origin[at]);
            check_length("DSO", dso)?;
            check_length("DSD", dsd)?;
            require!(dsd >= dso, "DSD ({dsd}) is less than DSO ({dso}); both are from the source");
            let [first, second, third] = angles[at].map(Angle::to_radians);
            let azimuth = DMat3::from_rotation_z(first);
            let gantry = azimuth * DMat3::from_rotation_y(second) * DMat3::from_rotation_z(third);
            let [about_x, about_y, about_z] = rot_detector[at].map(Angle::to_radians);
            let panel = gantry
                * DMat3::from_rotation_z(about_z)
                * DMat3::from_rotation_y(about_y)
                * DMat3::from_rotation_x(about_x);
            // TIGRE turns COR by the first Euler angle alone.
            let shift = cor[at] * azimuth.y_axis + grid.center() - DVec3::new(x, y, z);
            let source = match self.beam {
                Beam::Cone => dso * gantry.x_axis + shift,
                Beam::Parallel => gantry.x_axis,
            };
            let detector = gantry * DVec3::new(dso - dsd, u, v) + shift;
            let [column, row] = [width * panel.y_axis, height * panel.z_axis];
            Ok(View::flat([source, detector, column, row]).numbers())
        };
        let vectors = (0..views).map(view).collect::<Result<Vec<_>>>()?;
        Ok((Scan::from_vectors(self.beam, rows, columns, vectors)?, grid))
    }
}
