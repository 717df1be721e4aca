//! A scan: where source and detector were for each view.

use std::sync::Arc;

use glam::DVec3;

use super::{
    Angle, Curve, Detector, Grid, LONGEST_AXIS, Orbit, Surface, check_count, check_length,
};
use crate::data::{Shape, check_shape};
use crate::error::{Error, Result, require};

/// The shape of the beam. A fan beam is a cone with one detector row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Beam {
    /// Rays spread from a point.
    Cone,
    /// All rays of a view share one direction.
    Parallel,
}

/// The geometry of a set of projections.
#[derive(Clone, Debug, PartialEq)]
pub struct Scan {
    beam: Beam,
    surface: Surface,
    rows: usize,
    columns: usize,
    vectors: Vec<[f64; 12]>,
    orbit: Option<Orbit>,
    /// The scan of which this has only the rows that see some slices.
    whole: Option<Arc<Scan>>,
    is_stack: bool,
}

/// One view's twelve numbers by name, and how its detector bends.
#[derive(Clone, Copy)]
pub(crate) struct View {
    /// The source, or a parallel beam's direction.
    pub source: DVec3,
    pub detector: DVec3,
    pub column: DVec3,
    pub row: DVec3,
    pub curve: Curve,
}

impl View {
    pub(super) fn flat([source, detector, column, row]: [DVec3; 4]) -> Self {
        Self { source, detector, column, row, curve: Curve::default() }
    }

    fn new(numbers: &[f64; 12]) -> Self {
        Self::flat([0, 3, 6, 9].map(|at| DVec3::from_slice(&numbers[at..])))
    }

    pub(super) fn on(self, surface: Surface) -> Self {
        match surface {
            Surface::Flat => self,
            Surface::Curved => self.curved(),
        }
    }

    pub(super) fn numbers(self) -> [f64; 12] {
        let vectors = [self.source, self.detector, self.column, self.row];
        std::array::from_fn(|index| vectors[index / 3][index % 3])
    }

    /// The direction of the ray through the detector's center.
    pub fn ray(&self, beam: Beam) -> DVec3 {
        match beam {
            Beam::Cone => self.detector - self.source,
            Beam::Parallel => self.source,
        }
    }

    /// One over the magnification of the origin.
    pub(super) fn shrinkage(&self, beam: Beam) -> f64 {
        let normal = self.column.cross(self.row);
        let from_source = |point: DVec3| (point - self.source).reject_from(self.row).length();
        match beam {
            _ if !self.curve.is_flat() => from_source(DVec3::ZERO) / from_source(self.detector),
            Beam::Cone => (self.source.dot(normal) / self.ray(beam).dot(normal)).abs(),
            Beam::Parallel => 1.0,
        }
    }
}

impl Scan {
    /// A cone or fan beam that circles the z axis.
    pub fn cone(
        detector: Detector,
        source_to_axis_mm: f64,
        source_to_detector_mm: f64,
        angles: impl IntoIterator<Item = Angle>,
    ) -> Result<Self> {
        Self::from_orbit(Orbit::new(
            detector,
            Some((source_to_axis_mm, source_to_detector_mm)),
            angles,
        ))
    }

    /// A parallel beam that turns about the z axis.
    pub fn parallel(detector: Detector, angles: impl IntoIterator<Item = Angle>) -> Result<Self> {
        Self::from_orbit(Orbit::new(detector, None, angles))
    }

    /// The scan of another's [`orbit`](Self::orbit), after any changes to it.
    pub fn from_orbit(orbit: Orbit) -> Result<Self> {
        let beam = if orbit.source_to_axis_mm.is_some() { Beam::Cone } else { Beam::Parallel };
        let Detector { rows, columns, surface, .. } = orbit.detector;
        let scan = Self::from_vectors(beam, rows, columns, orbit.vectors()?)?;
        Ok(Self { orbit: Some(orbit), ..scan.with_surface(surface)? })
    }

    /// A circular scan made a helix: source and detector rise by this as the angle grows by a turn,
    /// and pass z = 0 halfway between the least and the greatest angle. The angles must count on
    /// beyond a turn.
    pub fn rising(&self, rise_per_turn_mm: f64) -> Result<Self> {
        let orbit = self.orbit.clone().ok_or_else(|| {
            Error::Invalid("a scan given by vectors has its rise in those; change them".into())
        })?;
        Self::from_orbit(Orbit { rise_per_turn_mm, ..orbit })
    }

    /// The same with a detector of this shape. If it was given by vectors, those describe the
    /// middle of a curved detector.
    pub fn with_surface(&self, surface: Surface) -> Result<Self> {
        if let Some(mut orbit) = self.orbit.clone() {
            orbit.detector.surface = surface;
            return Self::from_orbit(orbit);
        }
        if surface == Surface::Curved {
            require!(
                self.beam == Beam::Cone,
                "a curved detector is a cylinder about the source, and a parallel beam has none; \
                 use a cone beam or a flat detector"
            );
            for (index, numbers) in self.vectors.iter().enumerate() {
                View::new(numbers).check_curved(index, self.columns)?;
            }
        }
        Ok(Self { surface, whole: None, ..self.clone() })
    }

    /// Other views and another size, with this scan's beam and surface. A stack stays one.
    pub(super) fn with_views(
        &self,
        [rows, columns]: [usize; 2],
        views: impl IntoIterator<Item = View>,
    ) -> Result<Self> {
        let vectors = views.into_iter().map(View::numbers);
        let own = if self.is_stack { 1 } else { rows };
        let scan = Self::from_vectors(self.beam, own, columns, vectors)?;
        let scan = scan.with_surface(self.surface)?;
        if self.is_stack { scan.stacked(rows) } else { Ok(scan) }
    }

    /// Any trajectory. A view is four `(x, y, z)` triples: the source (or the rays' direction),
    /// the detector's center, the step to the next column and the step to the next row. The
    /// detector is flat, unless [`with_surface`](Self::with_surface) follows.
    pub fn from_vectors(
        beam: Beam,
        rows: usize,
        columns: usize,
        vectors: impl IntoIterator<Item = [f64; 12]>,
    ) -> Result<Self> {
        let vectors: Vec<_> = vectors.into_iter().take(LONGEST_AXIS + 1).collect();
        check_count("views", vectors.len())?;
        check_count("detector rows", rows)?;
        check_count("detector columns", columns)?;
        check_shape([vectors.len(), rows, columns]).map_err(Error::Invalid)?;
        for (index, numbers) in vectors.iter().enumerate() {
            require!(
                numbers.iter().all(|number| number.is_finite()),
                "view {index} has an angle or a vector that is not a finite number"
            );
            let view = View::new(numbers);
            check_length(&format!("view {index}'s column step"), view.column.length())?;
            check_length(&format!("view {index}'s row step"), view.row.length())?;
            let normal = view.column.normalize().cross(view.row.normalize());
            require!(
                normal.dot(view.ray(beam).normalize_or_zero()).abs() > 1e-3,
                "view {index}'s rays do not cross its detector; a view is the source or ray, the \
                 detector's center, the column step and the row step, in that order"
            );
        }
        let surface = Surface::Flat;
        Ok(Self {
            beam,
            surface,
            rows,
            columns,
            vectors,
            orbit: None,
            whole: None,
            is_stack: false,
        })
    }

    /// So many independent 2D problems with the geometry of this scan's one row. Each row sees one
    /// slice alone, so the grid must have as many slices. The projectors share their weights among
    /// them, which is several times faster than one at a time.
    pub fn stacked(&self, problems: usize) -> Result<Self> {
        let [_, rows, columns] = self.shape();
        require!(
            rows == 1,
            "only a scan with one detector row can be stacked, and this has {rows}"
        );
        let scan = Self::from_vectors(self.beam, problems, columns, self.vectors.iter().copied())?;
        Ok(Self { is_stack: problems > 1, surface: self.surface, ..scan })
    }

    /// Whether it has several [stacked](Self::stacked) problems. Its vectors are then those of one.
    pub fn is_stack(&self) -> bool {
        self.is_stack
    }

    /// The shape of the beam.
    pub fn beam(&self) -> Beam {
        self.beam
    }

    /// The shape of the detector.
    pub fn surface(&self) -> Surface {
        self.surface
    }

    /// The projections' shape: `(views, rows, columns)`.
    pub fn shape(&self) -> Shape {
        [self.vectors.len(), self.rows, self.columns]
    }

    /// Each view's twelve numbers, as [`Scan::from_vectors`] takes them.
    pub fn vectors(&self) -> &[[f64; 12]] {
        &self.vectors
    }

    /// The circle or helix that the scan was built from, unless it was built from vectors.
    pub fn orbit(&self) -> Option<&Orbit> {
        self.orbit.as_ref()
    }

    /// `rows x columns x columns` voxels, each the size of a pixel seen at the axis.
    pub fn default_grid(&self) -> Result<Grid> {
        Grid::new([self.rows, self.columns, self.columns], self.default_voxel_mm())
    }

    pub(crate) fn default_voxel_mm(&self) -> [f64; 3] {
        let pixel_at_origin = |view: View| {
            view.shrinkage(self.beam)
                * DVec3::new(view.row.length(), view.column.length(), view.column.length())
        };
        (self.views().map(pixel_at_origin).sum::<DVec3>() / self.vectors.len() as f64).into()
    }

    /// The z at which the ray through the detector's middle passes the origin, over all views.
    pub(crate) fn middle_height_mm(&self) -> f64 {
        let height = |view: View| match self.beam {
            Beam::Cone => view.source.z + view.shrinkage(self.beam) * view.ray(self.beam).z,
            Beam::Parallel => view.detector.reject_from(view.source).z,
        };
        self.views().map(height).sum::<f64>() / self.vectors.len() as f64
    }

    /// Its first views on a detector with fewer rows.
    pub(super) fn part(&self, views: usize, rows: usize) -> Self {
        Self { rows, vectors: self.vectors[..views].into(), orbit: None, whole: None, ..*self }
    }

    /// The same seen from above, with so many level rows about z = 0.
    pub(super) fn leveled(&self, rows: usize, height_mm: f64) -> Self {
        let level = |&[a, b, _, c, d, _, e, f, ..]: &[f64; 12]| {
            [a, b, 0.0, c, d, 0.0, e, f, 0.0, 0.0, 0.0, height_mm]
        };
        let vectors = self.vectors.iter().map(level).collect();
        Self { rows, vectors, orbit: None, whole: None, is_stack: false, ..*self }
    }

    /// Notes that these are some of the rows of another scan.
    pub(crate) fn among(&self, whole: Scan) -> Self {
        Self { whole: Some(Arc::new(whole)), ..self.clone() }
    }

    /// The scan that it is [among](Self::among), or else itself.
    pub(crate) fn whole(&self) -> &Scan {
        self.whole.as_deref().unwrap_or(self)
    }

    pub(crate) fn views(&self) -> impl Iterator<Item = View> + '_ {
        (0..self.vectors.len()).map(|index| self.view(index))
    }

    pub(crate) fn view(&self, index: usize) -> View {
        View::new(&self.vectors[index]).on(self.surface)
    }
}
