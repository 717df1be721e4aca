//! The files that a reconstruction writes.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use sinograph::io::{OutputFile, Preview};
use sinograph::ndarray::ArrayView3;
use sinograph::{Error, Region, Result, Shape, Sink};

use crate::console::{Failure, Outcome};
use crate::facts::notes;
use crate::job::{Algorithm, Job};

/// Passes an array to its file and any preview, unless it has gone wrong.
pub struct Finite {
    pub file: OutputFile,
    pub preview: Option<Preview>,
    /// What to say then.
    pub complaint: &'static str,
}

impl Finite {
    pub fn finish(self) -> Result<()> {
        self.file.finish()?;
        self.preview.map_or(Ok(()), Preview::finish)
    }
}

impl Sink for Finite {
    fn shape(&self) -> Shape {
        self.file.shape()
    }

    fn write(&mut self, region: Region, from: ArrayView3<'_, f32>) -> Result<()> {
        if !from.fold(true, |finite, value| finite & value.is_finite()) {
            return Err(Error::Invalid(self.complaint.into()));
        }
        self.preview.iter_mut().try_for_each(|preview| preview.write(region, from))?;
        self.file.write(region, from)
    }
}

/// A file for an array on the job's grid, with notes of what made it.
pub fn create(
    path: &Path,
    job: &Job,
    algorithm: Algorithm,
    u16: Option<Option<[f32; 2]>>,
    overwrite: bool,
) -> Result<OutputFile> {
    let Job { setup, grid, .. } = job;
    if path
        .canonicalize()
        .is_ok_and(|own| setup.file.path().canonicalize().is_ok_and(|scan| scan == own))
    {
        return Err(Error::Invalid(format!(
            "{} is the scan itself; choose another name",
            path.display()
        )));
    }
    let mut notes = notes(&setup.file, &setup.scan, grid);
    notes["options"] = setup.describe();
    notes["options"]["algorithm"] = algorithm.name().into();
    let file = OutputFile::create(path, grid.shape(), overwrite)?.with_voxel_mm(grid.voxel_mm());
    u16.into_iter().try_fold(file, OutputFile::with_u16)?.with_notes(&notes.to_string())
}

pub fn check_apart<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Outcome {
    let mut seen = HashSet::new();
    match paths
        .into_iter()
        .find(|&path| !seen.insert(std::path::absolute(path).unwrap_or(path.clone())))
    {
        Some(path) => Err(Failure::Usage(format!(
            "two outputs name one file, {}; give each its own",
            path.display()
        ))),
        None => Ok(()),
    }
}

/// `walnut.png` for both `walnut.tif` and `walnut/`.
pub fn preview_path(output: &Path) -> PathBuf {
    match output.to_string_lossy().ends_with(std::path::is_separator) {
        true => output.components().as_path().with_added_extension("png"),
        false => output.with_extension("png"),
    }
}
