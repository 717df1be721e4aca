//! A scan and a grid together, lowered to the numbers that the projectors read.

use glam::{DVec3, DVec4};

use super::lowered::{lower, widen};
use super::{
    Beam, Climb, Curve, Fourier, Grid, Handover, LoweredView, Scan, Surface, View, middle,
};
use crate::error::{Result, require};

/// A ray is driven along x rather than y, or z rather than either, only if it leads by this
/// factor. Symmetric scans have exact ties, which rounding would otherwise decide.
pub(crate) const TIE: f32 = 1.0 + 1.0 / 1024.0;

/// A shift of this many voxels or pixels is lost in `f32` rounding.
pub(super) const NEGLIGIBLE: f64 = 1e-5;

/// Which projectors can serve a system. They all compute the same model.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Family {
    General,
    /// Detector columns run along z, and no ray is driven along z.
    Upright(Spacing),
    /// Upright, and row `i` sees slice `i` alone: an aligned parallel beam, or a 2D problem.
    Slicewise,
}

/// Upper bounds over all views and voxels of an upright system.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Spacing {
    pub rows_per_voxel: f64,
    pub voxels_per_row: f64,
    /// How far along z a ray moves from one plane to the next.
    pub slope: f64,
}

/// A projector's geometry.
#[derive(Clone, Debug)]
pub(crate) struct System {
    pub scan: Scan,
    pub grid: Grid,
    pub views: Vec<LoweredView>,
    pub family: Family,
    /// With none, the direct model.
    pub fourier: Option<Fourier>,
    pub climb: Option<Climb>,
    /// With one, its backprojections have the weights of helical FBP.
    pub handover: Option<Handover>,
}

impl System {
    /// Checkpoints store this. Lengths are rounded to `f32`, so that the last bit of another
    /// machine's sine does not count.
    pub fn checksum(&self) -> u32 {
        let Self { scan, grid, .. } = self;
        let counts = [usize::from(scan.beam() == Beam::Cone) + 2 * usize::from(scan.is_stack())]
            .into_iter()
            .chain(scan.shape())
            .chain(grid.shape());
        let lengths =
            scan.vectors().iter().flatten().copied().chain(grid.voxel_mm()).chain(grid.center_mm());
        let mut hasher = crc32fast::Hasher::new();
        for number in counts.map(|count| count as f64).chain(lengths) {
            hasher.update(&(number as f32 + 0.0).to_le_bytes());
        }
        hasher.update(if self.fourier.is_some() { b"fourier" } else { b"" });
        hasher.update(if self.is_curved() { b"curved" } else { b"" });
        hasher.update(if self.handover.is_some() { b"helical" } else { b"" });
        hasher.finalize()
    }

    pub fn new(scan: &Scan, grid: &Grid) -> Result<Self> {
        let mut system = Self::lowered(scan.clone(), *grid);
        if scan.is_stack() {
            let ([_, problems, _], [slices, ..]) = (scan.shape(), grid.shape());
            require!(
                problems == slices,
                "a stack of {problems} problems needs as many slices, not {slices}"
            );
            // Each row has a source of its own, so its rays are level.
            system.views.iter_mut().for_each(|view| view.direction[2] = [0.0; 4]);
        }
        require!(
            !system.is_planar() || scan.orbit().is_none_or(|orbit| orbit.rise_per_turn_mm == 0.0),
            "one row with one slice is a 2D problem, which would ignore the helix's rise; use more \
             slices, as the option `shape=fit` does"
        );
        for (index, view) in system.views.iter().enumerate() {
            require!(
                bytemuck::cast_ref::<_, [f32; 36]>(view).iter().all(|number| number.is_finite()),
                "view {index} has no rays within the slice; use more than one slice or row"
            );
            require!(
                system.depths(view, DVec3::ONE).0 > 0.0,
                "the volume reaches the source in view {index}; use fewer or smaller voxels, or \
                 check the scan's distances"
            );
        }
        system.family = system.classify();
        system.find_climb();
        Ok(system)
    }

    /// It is neither checked nor classified.
    pub fn lowered(scan: Scan, grid: Grid) -> Self {
        let (beam, family) = (scan.beam(), Family::General);
        let (views, fourier, climb, handover) = Default::default();
        let system = Self { scan, grid, views, family, fourier, climb, handover };
        Self { views: system.views_in_voxels().map(|view| lower(view, beam)).collect(), ..system }
    }

    /// One detector row with one slice is a 2D problem, whatever their heights. So is each row of a
    /// stack with its slice.
    pub fn is_planar(&self) -> bool {
        self.scan.is_stack() || self.scan.shape()[1] == 1 && self.grid.shape()[0] == 1
    }

    pub fn is_curved(&self) -> bool {
        self.scan.surface() == Surface::Curved
    }

    pub fn is_slicewise(&self) -> bool {
        matches!(self.family, Family::Slicewise)
    }

    /// The views with the voxel as their unit of length and the volume's center as their origin.
    pub fn views_in_voxels(&self) -> impl Iterator<Item = View> + '_ {
        let [_, rows, columns] = self.scan.shape();
        let plane = if self.is_planar() { DVec3::new(1.0, 1.0, 0.0) } else { DVec3::ONE };
        let vector = move |mm: DVec3| mm / self.grid.voxel() * plane;
        let point = move |mm: DVec3| vector(mm - self.grid.center());
        // Rounding in a user's vectors must not cost them the upright kernels.
        let tidy = |step: DVec3, count: usize, axes: DVec3| {
            let stray = step * axes;
            if stray.length() * (count as f64) < NEGLIGIBLE * step.length() {
                step - stray
            } else {
                step
            }
        };
        self.scan.views().map(move |view| View {
            source: if self.scan.beam() == Beam::Cone {
                point(view.source)
            } else {
                vector(view.source)
            },
            detector: point(view.detector),
            column: tidy(vector(view.column), columns, DVec3::Z),
            row: match self.is_planar() {
                true => DVec3::Z,
                false => tidy(vector(view.row), rows, DVec3::new(1.0, 1.0, 0.0)),
            },
            curve: Curve { lift: plane.z * view.curve.lift, ..view.curve },
        })
    }

    /// The least and the greatest `w` within `margin` voxels of the outermost voxel centers.
    pub(super) fn depths(&self, view: &LoweredView, margin: DVec3) -> (f64, f64) {
        let w = widen(view.w);
        let reach = w.truncate().abs().dot((self.grid.counts() - 1.0) / 2.0 + margin);
        (w.w - reach, w.w + reach)
    }

    fn classify(&self) -> Family {
        let Some(spacing) = self.upright_spacing() else { return Family::General };
        let is_paired = self.scan.shape()[1] == self.grid.shape()[0] && self.first_row() == Some(0);
        if self.is_planar() || is_paired { Family::Slicewise } else { Family::Upright(spacing) }
    }

    /// If a parallel beam's rows are level with the slices, the first slice's row. That may be off
    /// the detector.
    pub(super) fn first_row(&self) -> Option<isize> {
        if self.scan.is_stack() {
            return Some(0);
        }
        let spare = middle(self.scan.shape()[1]) - middle(self.grid.shape()[0]);
        let first = (f64::from(self.views[0].v[3]) + spare).round();
        let is_level = |view: &LoweredView| {
            let drift = (widen(view.v) - DVec4::new(0.0, 0.0, 1.0, first - spare)).abs();
            drift.dot(self.grid.counts().extend(1.0)) < NEGLIGIBLE
        };
        (self.scan.beam() == Beam::Parallel && self.views.iter().all(is_level))
            .then_some(first as isize)
    }

    fn upright_spacing(&self) -> Option<Spacing> {
        let mut most = Spacing::default();
        for view in &self.views {
            let [.., row] = view.point;
            // Kernels visit a few planes beyond the volume, which must still face the source.
            let (nearest, farthest) = self.depths(view, DVec3::splat(4.0));
            if row[..2] != [0.0; 2] || nearest <= 0.0 {
                return None;
            }
            // A cylinder's sides are nearer to the source than the plane's, and magnify less.
            let aside = widen(view.u).abs().dot(((self.grid.counts() + 7.0) / 2.0).extend(1.0));
            let farthest = farthest.hypot(view.curve().arc * aside);
            let rise = f64::from(view.v[2]).abs();
            most.rows_per_voxel = most.rows_per_voxel.max(rise / nearest);
            most.voxels_per_row = most.voxels_per_row.max(farthest / rise);
            most.slope = most.slope.max(self.steepest_slope(view));
        }
        (most.slope < 0.99).then_some(most)
    }

    fn steepest_slope(&self, view: &LoweredView) -> f64 {
        let [_, rows, columns] = self.scan.shape();
        let [central, per_column, per_row] = view.direction.map(widen);
        if let Curve { arc: arc @ f64::MIN_POSITIVE.., lift } = view.curve() {
            // The driving component is least at an edge, or on a diagonal.
            let (aside, edge) = (per_column / arc, arc * middle(columns));
            let diagonal =
                |sign: f64| (-(central.x + sign * central.y) / (aside.x + sign * aside.y)).atan();
            let driving = |angle: f64| {
                let direction = angle.cos() * central + angle.sin() * aside;
                direction.x.abs().max(direction.y.abs())
            };
            let angles = [-edge, edge, diagonal(1.0), diagonal(-1.0)];
            let weakest = angles.map(|angle| driving(angle.clamp(-edge, edge)));
            let rise = (middle(rows) + lift.abs()) * per_row.z.abs();
            return rise / weakest.into_iter().fold(f64::INFINITY, f64::min) * f64::from(TIE);
        }
        let driving = |column: usize| {
            let direction = central + (column as f64 - middle(columns)) * per_column;
            direction.x.abs().max(direction.y.abs())
        };
        let weakest = (0..columns).map(driving).fold(f64::INFINITY, f64::min);
        let rise = middle(rows) * per_row.z.abs() + middle(columns) * per_column.z.abs();
        (central.z.abs() + rise) / weakest * f64::from(TIE)
    }
}
