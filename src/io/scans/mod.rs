//! A scan as its files describe it. Each format has a module, which makes a [`ScanFile`].

mod angle_list;
mod angles;
mod beamline;
mod frames;
mod locate;
mod tilt_series;
mod toml;
mod vendors;
mod zeiss;

use std::path::{Path, PathBuf};

pub use beamline::Datasets;

use super::hdf5::{self, Dataset, Hdf5};
use super::{Images, InFile};
use crate::data::{Shape, Source};
use crate::error::{Error, Result, require};
use crate::geometry::{Detector, Grid, Orbit, Scan};
use locate::Format;

/// A scan as a `scan.toml` or a scanner's own file describes it. Opening one reads the images'
/// headers but no pixels, and images that are absent are an error only when asked for.
#[derive(Debug)]
pub struct ScanFile {
    path: PathBuf,
    scan: Scan,
    has_pixel_size: bool,
    shape: Option<Shape>,
    voxel_mm: Option<[f64; 3]>,
    center_mm: [f64; 3],
    projections: Result<Images>,
    flats: Option<Result<Images>>,
    flat_times: Option<Vec<usize>>,
    darks: Option<Result<Images>>,
    white_level: Option<f32>,
    /// None if the file does not say.
    is_line_integrals: Option<bool>,
    energy_kev: Option<f64>,
    distance_mm: Option<f64>,
    warnings: Vec<String>,
    /// Those that hold the scan, even if an override has made some of them needless.
    files: Vec<PathBuf>,
}

/// What a scan's projections hold.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Values {
    /// Line integrals, ready to reconstruct.
    LineIntegrals,
    /// Counts, to be divided by the flats.
    CountsWithFlats,
    /// Counts, of which the open beam gives this many.
    CountsWithWhiteLevel(f32),
}

impl ScanFile {
    /// Opens a file, or the only scan in a folder. Its ending tells the format.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, &Datasets::default())
    }

    /// The same, for an HDF5 file whose datasets are not where its format has them.
    pub fn open_with(path: impl AsRef<Path>, datasets: &Datasets) -> Result<Self> {
        let (path, format) = locate::scan(path.as_ref())?;
        let opened = match format {
            Format::Nexus | Format::Hdf5 => beamline::open(&path, datasets),
            _ if *datasets != Datasets::default() => {
                Err(Error::file(&path, "only an HDF5 file has datasets to name; leave them out"))
            }
            Format::Toml => toml::open(&path),
            Format::Nikon => vendors::nikon::open(&path),
            Format::Bruker => vendors::bruker::open(&path),
            Format::Ge => vendors::ge::open(&path),
            Format::Zeiss => zeiss::open(&path),
            Format::Mrc => tilt_series::open(&path),
        };
        let file = opened.map_err(|error| match error {
            Error::Invalid(message) => Error::file(&path, message),
            other => other,
        })?;
        file.checked()
    }

    /// A scan from a reader of your own, or from arrays through [`Images::from_source`]. `path`
    /// names it in messages and notes. The projections are line integrals, until it is given flats
    /// or a white level.
    pub fn new(path: impl AsRef<Path>, scan: Scan, projections: Images) -> Result<Self> {
        let (path, [views, images]) = (path.as_ref(), [scan.shape()[0], projections.shape()[0]]);
        require!(!scan.is_stack(), "a job takes one problem, and not a stack; run one for each");
        angles::check_count("the geometry", views, images).in_file(path)?;
        Self::found(path, scan, Ok(projections)).checked()
    }

    /// Takes the projections as counts, to be divided by these images of the open beam.
    pub fn with_flats(self, flats: Images) -> Result<Self> {
        Self { flats: Some(Ok(flats)), flat_times: None, white_level: None, ..self }.checked()
    }

    /// Takes the flats so far as those before the scan, and these as the ones after it. Each view is
    /// then divided by a blend of the two.
    pub fn with_flats_after(self, after: Images) -> Result<Self> {
        let Some(before) = self.flats else {
            let message =
                "`flats_after` is a second set of flats; add `flats`, or give the only set as that";
            return Err(Error::Invalid(message.into()));
        };
        let (flats, times) = flats_around(before?, after, self.scan.shape()[0])?;
        Self { flats: Some(Ok(flats)), flat_times: Some(times), ..self }.checked()
    }

    /// Subtracts these images without a beam from the counts and from the open beam.
    pub fn with_darks(self, darks: Images) -> Result<Self> {
        Self { darks: Some(Ok(darks)), ..self }.checked()
    }

    /// Names further files that the scan is read from, so that no job's output can replace them.
    #[must_use]
    pub fn with_files(mut self, files: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.files.extend(files.into_iter().map(Into::into));
        self
    }

    /// Adds to the [warnings](Self::warnings).
    #[must_use]
    pub fn with_warning(mut self, warning: impl Into<String>) -> Self {
        self.warnings.push(warning.into());
        self
    }

    /// Checks the views and the images' size, and notes their files.
    fn checked(mut self) -> Result<Self> {
        angles::check_turning(&self.scan).in_file(&self.path)?;
        for images in
            [&self.projections].into_iter().chain(&self.flats).chain(&self.darks).flatten()
        {
            images.check_size(self.scan.shape())?;
            self.files.extend(images.paths());
        }
        Ok(self)
    }

    /// Images that are absent are an error only when they are asked for.
    fn found(path: &Path, scan: Scan, projections: Result<Images>) -> Self {
        Self {
            path: path.into(),
            scan,
            has_pixel_size: true,
            shape: None,
            voxel_mm: None,
            center_mm: [0.0; 3],
            projections,
            flats: None,
            flat_times: None,
            darks: None,
            white_level: None,
            is_line_integrals: None,
            energy_kev: None,
            distance_mm: None,
            warnings: Vec::new(),
            files: Vec::new(),
        }
    }

    /// Replaces the column that the central ray hits.
    pub fn with_center_column(self, column: f64) -> Result<Self> {
        self.with_orbit("center", |orbit| orbit.detector.center_column = column)
    }

    /// Replaces a pixel's height and width.
    pub fn with_pixel_mm(self, pixel_mm: [f64; 2]) -> Result<Self> {
        Self { has_pixel_size: true, ..self }
            .with_orbit("pixel size", |orbit| orbit.detector.pixel_mm = pixel_mm)
    }

    /// For a scan whose axis runs along the images' rows. The images are transposed, and so are the
    /// detector's size and its pixel.
    pub(crate) fn with_horizontal_axis(self) -> Result<Self> {
        let centered = |own: &Detector, rows, columns, pixel_mm| Detector {
            surface: own.surface,
            ..Detector::new(rows, columns, pixel_mm)
        };
        let is_placed = |own: &Detector| *own != centered(own, own.rows, own.columns, own.pixel_mm);
        if self.scan.orbit().is_some_and(|orbit| is_placed(&orbit.detector)) {
            let message = "its center or roll could be meant before or after the option \
                           `axis=horizontal`; remove them, and give the option `center`";
            return Err(Error::file(&self.path, message));
        }
        let file = self.with_orbit("axis", |Orbit { detector, .. }| {
            let [height, width] = detector.pixel_mm;
            *detector = centered(detector, detector.columns, detector.rows, [width, height]);
        })?;
        let transposed = |images: Result<Images>| images.map(Images::transposed);
        Ok(Self {
            projections: transposed(file.projections),
            flats: file.flats.map(transposed),
            darks: file.darks.map(transposed),
            ..file
        })
    }

    pub(crate) fn with_orbit(self, what: &str, change: impl FnOnce(&mut Orbit)) -> Result<Self> {
        let Some(mut orbit) = self.scan.orbit().cloned() else {
            let message =
                format!("a scan given by vectors has no {what} to replace; change the vectors");
            return Err(Error::file(&self.path, message));
        };
        change(&mut orbit);
        Ok(Self { scan: Scan::from_orbit(orbit)?, ..self })
    }

    /// Takes the projections as counts of which the open beam gives this many, in place of any
    /// flats.
    pub fn with_white_level(self, level: f32) -> Result<Self> {
        require!(
            level > 0.0 && level.is_finite(),
            "the white level must be a positive number of counts"
        );
        Ok(Self { white_level: Some(level), flats: None, flat_times: None, ..self })
    }

    /// Replaces the volume's shape.
    #[must_use]
    pub fn with_shape(self, shape: Shape) -> Self {
        Self { shape: Some(shape), ..self }
    }

    /// Replaces the voxel's size.
    #[must_use]
    pub fn with_voxel_mm(self, voxel_mm: [f64; 3]) -> Self {
        Self { voxel_mm: Some(voxel_mm), ..self }
    }

    /// Replaces the volume's shape, its voxel and its center.
    #[must_use]
    pub fn with_grid(self, grid: &Grid) -> Self {
        let sized = self.with_shape(grid.shape()).with_voxel_mm(grid.voxel_mm());
        Self { center_mm: grid.center_mm(), ..sized }
    }

    /// Says that the scan's pixel size is only a placeholder, so that lengths are in pixels.
    #[must_use]
    pub fn without_pixel_size(self) -> Self {
        Self { has_pixel_size: false, ..self }
    }

    /// Says that the projections are line integrals, even if they look like counts.
    #[must_use]
    pub fn with_line_integrals(self) -> Self {
        Self { is_line_integrals: Some(true), ..self }
    }

    /// The file that describes the scan.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The other files that hold the scan.
    pub(crate) fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// The geometry.
    pub fn scan(&self) -> &Scan {
        &self.scan
    }

    /// Whether a pixel's size is known. If not, it is taken as 1, so lengths are in pixels and
    /// attenuation is per pixel.
    pub fn has_pixel_size(&self) -> bool {
        self.has_pixel_size
    }

    /// The volume's grid: what the file gives, and [`Scan::default_grid`]'s for the rest.
    pub fn grid(&self) -> Result<Grid> {
        self.grid_for(&self.scan)
    }

    /// The grid for a [cropped](Scan::cropped) or [binned](Scan::binned) scan. What the file leaves
    /// open follows that: the voxel its pixel, and the shape and the height its rows and columns.
    pub fn grid_for(&self, scan: &Scan) -> Result<Grid> {
        let ([_, rows, columns], pixel) = (scan.shape(), scan.default_voxel_mm());
        // A given voxel does not grow with the pixel, so there must be more of them.
        let usual = self.voxel_mm.map_or(pixel, |_| self.scan.default_voxel_mm());
        let counts = [0, 1, 2].map(|axis| {
            [rows, columns, columns][axis] * (pixel[axis] / usual[axis]).round() as usize
        });
        let mut center_mm = self.center_mm;
        if self.shape.is_none() {
            center_mm[0] += scan.middle_height_mm() - self.scan.middle_height_mm();
        }
        Grid::new(self.shape.unwrap_or(counts), self.voxel_mm.unwrap_or(pixel))
            .and_then(|grid| grid.centered_at(center_mm))
            .in_file(&self.path)
    }

    /// The projections.
    pub fn projections(&self) -> Result<&Images> {
        self.projections.as_ref().map_err(Error::clone)
    }

    /// The images of the open beam, if the file names any.
    pub fn flats(&self) -> Result<Option<&Images>> {
        self.flats.as_ref().map(|images| images.as_ref().map_err(Error::clone)).transpose()
    }

    /// For each flat, how many of the projections were taken before it, if the file tells.
    pub(crate) fn flat_times(&self) -> Option<&[usize]> {
        self.flat_times.as_deref()
    }

    /// The images without a beam, if the file names any.
    pub fn darks(&self) -> Result<Option<&Images>> {
        self.darks.as_ref().map(|images| images.as_ref().map_err(Error::clone)).transpose()
    }

    /// What the projections hold. Integers with nothing to say what they are, are an error.
    pub fn values(&self) -> Result<Values> {
        match self.white_level {
            Some(level) => Ok(Values::CountsWithWhiteLevel(level)),
            None if self.flats.is_some() => Ok(Values::CountsWithFlats),
            None if self.is_line_integrals == Some(false) => Err(Error::file(
                &self.path,
                "it has no image of the open beam; give the option `white_level`, the projections' \
                 value in air",
            )),
            None if self.darks.is_none()
                && (self.is_line_integrals.is_some() || !self.projections()?.has_integers()) =>
            {
                Ok(Values::LineIntegrals)
            }
            None => Err(Error::file(
                &self.path,
                "the projections are integers or have darks, so are probably counts; give the option `white_level`, or \
                 in a scan.toml `flats` or `white_level`, or values = \"line-integrals\" if that is what \
                 they are",
            )),
        }
    }

    /// Whether the file itself says that its projections are line integrals.
    pub(crate) fn states_line_integrals(&self) -> bool {
        self.is_line_integrals == Some(true)
    }

    /// The beam's energy, if the file has it.
    pub fn energy_kev(&self) -> Option<f64> {
        self.energy_kev
    }

    /// The distance from the object to the detector, if the file has it.
    pub fn distance_mm(&self) -> Option<f64> {
        let orbit = self.scan.orbit()?;
        self.distance_mm.or_else(|| Some(orbit.source_to_detector_mm? - orbit.source_to_axis_mm?))
    }

    /// What looks doubtful in the file.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

/// One stack of the flats before and after so many views, and how many views came before each.
fn flats_around(before: Images, after: Images, views: usize) -> Result<(Images, Vec<usize>)> {
    before.check_apart_from(&after, "in `flats` and in `flats_after`")?;
    let times = [vec![0; before.shape()[0]], vec![views; after.shape()[0]]].concat();
    Ok((after.preceded_by(Some(before))?, times))
}

/// Opens one such as `scan.h5:/exchange/theta`.
fn dataset(folder: &Path, name: &str) -> Result<Dataset> {
    let (file, Some(dataset)) = hdf5::split(name) else {
        return Err(Error::Invalid(format!("{name:?} is no dataset; write file.h5:/name")));
    };
    Hdf5::open(&folder.join(file))?.dataset(dataset)
}
