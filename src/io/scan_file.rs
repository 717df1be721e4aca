//! What a `scan.toml` means: a geometry, a grid and the images.

use std::path::{Path, PathBuf};

use super::scan_geometry::scan;
use super::scan_toml::{self, Document, Stated, exactly};
use super::{Images, InFile, ending};
use crate::data::Shape;
use crate::error::{Error, Result, require};
use crate::geometry::{Grid, Scan};

/// A scan as a `scan.toml` describes it. Opening one reads the images' headers but no pixels, and
/// images that are absent are an error only when asked for.
#[derive(Debug)]
pub struct ScanFile {
    path: PathBuf,
    scan: Scan,
    shape: Option<Shape>,
    voxel_mm: Option<[f64; 3]>,
    center_mm: [f64; 3],
    projections: Result<Images>,
    flats: Option<Result<Images>>,
    darks: Option<Result<Images>>,
    white_level: Option<f32>,
    stated: Option<Stated>,
    warnings: Vec<String>,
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
    /// Opens a `.toml` file, or the only one in a folder.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = locate(path.as_ref())?;
        Self::interpret(scan_toml::read(&path)?, &path).map_err(|error| match error {
            Error::Invalid(message) => Error::file(&path, message),
            other => other,
        })
    }

    fn interpret(document: Document, path: &Path) -> Result<Self> {
        check_values(&document)?;
        let Document { projections, flats, darks, white_level, values, geometry, volume } =
            document;
        let folder = path.parent().unwrap_or(Path::new(""));
        let find = |key: &str, pattern: &str| -> Result<Result<Images>> {
            let absent = || {
                Error::file(
                    path,
                    format!("no file matches {key} = {pattern:?}; paths are relative to this file"),
                )
            };
            Ok(Images::matching(folder, pattern)?.ok_or_else(absent))
        };
        let projections = match projections {
            Some(pattern) => find("projections", &pattern)?.map(Images::into_projections),
            None => Err(Error::file(
                path,
                "it names no images; add, for example, projections = \"*.tif\"",
            )),
        };
        let mut warnings = Vec::new();
        let scan = scan(geometry, folder, &projections, &mut warnings)?;
        let [flats, darks] = [("flats", flats), ("darks", darks)]
            .map(|(key, pattern)| pattern.map(|pattern| find(key, &pattern)).transpose());
        let (flats, darks) = (flats?, darks?);
        for images in flats.iter().chain(&darks).flatten() {
            images.check_size(scan.shape())?;
            projections.iter().try_for_each(|projections| projections.check_apart_from(images))?;
        }
        Ok(Self {
            path: path.into(),
            scan,
            shape: volume.shape.map(|list| exactly("shape", list)).transpose()?,
            voxel_mm: volume.voxel_mm.map(|sizes| sizes.per_axis("voxel_mm")).transpose()?,
            center_mm: volume.center_mm.map_or(Ok([0.0; 3]), |list| exactly("center_mm", list))?,
            projections,
            flats,
            darks,
            white_level,
            stated: values,
            warnings,
        })
    }

    /// Replaces the column that the central ray hits.
    pub fn with_center_column(mut self, column: f64) -> Result<Self> {
        let Some(orbit) = self.scan.orbit() else {
            return Err(Error::file(
                &self.path,
                "a scan given by vectors has no center to replace; move the detector in the \
                 vectors",
            ));
        };
        let distances = orbit.source_to_axis_mm.zip(orbit.source_to_detector_mm);
        self.scan =
            Scan::circular(orbit.detector.center_column(column), distances, orbit.angles.clone())?;
        Ok(self)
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

    /// The geometry.
    pub fn scan(&self) -> &Scan {
        &self.scan
    }

    /// The volume's grid: what the file gives, and [`Scan::default_grid`]'s for the rest.
    pub fn grid(&self) -> Result<Grid> {
        let [_, rows, columns] = self.scan.shape();
        let voxel_mm = self.voxel_mm.unwrap_or_else(|| self.scan.default_voxel_mm());
        Grid::new(self.shape.unwrap_or([rows, columns, columns]), voxel_mm)
            .and_then(|grid| grid.centered_at(self.center_mm))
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

    /// The images without a beam, if the file names any.
    pub fn darks(&self) -> Result<Option<&Images>> {
        self.darks.as_ref().map(|images| images.as_ref().map_err(Error::clone)).transpose()
    }

    /// What the projections hold. Integers with nothing to say what they are, are an error.
    pub fn values(&self) -> Result<Values> {
        match self.white_level {
            Some(level) => Ok(Values::CountsWithWhiteLevel(level)),
            None if self.flats.is_some() => Ok(Values::CountsWithFlats),
            None if self.stated.is_some() || !self.projections()?.has_integers() => {
                Ok(Values::LineIntegrals)
            }
            None => Err(Error::file(
                &self.path,
                "the projections are integers, so probably counts; add `flats` or `white_level`, \
                 or values = \"line-integrals\" if that is what they are",
            )),
        }
    }

    /// What looks doubtful in the file.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

fn locate(path: &Path) -> Result<PathBuf> {
    if !path.metadata().in_file(path)?.is_dir() {
        let refusal =
            || Error::file(path, "this is not a .toml file; describe the scan in a scan.toml");
        return (ending(path) == "toml").then(|| path.into()).ok_or_else(refusal);
    }
    let mut found: Vec<PathBuf> =
        path.read_dir().in_file(path)?.flatten().map(|entry| entry.path()).collect();
    found.retain(|file| {
        ending(file) == "toml"
            && !file.file_name().unwrap_or_default().as_encoded_bytes().starts_with(b".")
    });
    found.sort();
    match &found[..] {
        [only] => Ok(only.clone()),
        [] => Err(Error::file(
            path,
            "this folder has no .toml file; describe the scan in a scan.toml",
        )),
        _ => Err(Error::file(
            path,
            format!("this folder has several .toml files; name one of {found:?}"),
        )),
    }
}

fn check_values(document: &Document) -> Result<()> {
    let Document { flats, darks, white_level, values, .. } = document;
    let counts = flats.is_some() || white_level.is_some();
    require!(
        flats.is_none() || white_level.is_none(),
        "it has both `flats` and `white_level`; keep one"
    );
    require!(
        white_level.is_none_or(|level| level > 0.0 && level.is_finite()),
        "`white_level` must be a positive number of counts"
    );
    require!(
        counts || darks.is_none() && *values != Some(Stated::Counts),
        "counts and darks need an open beam; add `flats` or `white_level`"
    );
    require!(
        !counts || *values != Some(Stated::LineIntegrals),
        "line integrals take no `flats` or `white_level`; remove those or `values`"
    );
    Ok(())
}
