//! Where a job's arrays go, and the checks that keep its files apart from what it reads.

use std::fs;
use std::path::{Path, PathBuf, is_separator};

use ndarray::{Array3, ArrayView3};
use rayon::prelude::*;
use serde_json::Value;

use super::checkpoints::{CHECKPOINT, RESUME};
use super::machine::DUMP_TO;
use super::{Context, Inputs, notes};
use crate::data::{Region, Shape, Sink};
use crate::error::{Error, Result};
use crate::geometry::Grid;
use crate::gpu_array::GpuArray;
use crate::inspect::dump_files;
use crate::io::staged::{self, Staged};
use crate::io::{OutputFile, Preview, ScanFile, ending, paths, slices};
use crate::settings::{Declared, Role, Setting, declare, values};

/// None inside for the volume's own range.
pub(super) const U16: Setting<Option<[f32; 2]>> = Setting::new(
    "u16",
    "MIN:MAX",
    "Store 16-bit integers that span these values, or the volume's own",
    values::interval,
)
.bare("auto")
.separator(':');
pub(super) const REPORT: Setting<PathBuf> =
    Setting::path("report", "FILE.json", "Write the run's figures to this JSON file");
pub(super) const PROFILE: Setting<PathBuf> = Setting::path(
    "profile",
    "FILE",
    "Time every step, and write a trace for Perfetto (.json) or the schedule's page (.html)",
);
pub(super) const OVERWRITE: Setting<bool> =
    Setting::flag("overwrite", "Replace existing output").role(Role::Run);

pub(super) fn options() -> Vec<Declared> {
    declare![U16, REPORT, PROFILE]
}

/// Refuses outputs that name one file twice, or a file that the job reads. `written` are all that
/// it will write, but for a dump.
pub(super) fn protect(
    context: &Context<'_>,
    file: &ScanFile,
    inputs: &Inputs,
    written: &[PathBuf],
) -> Result<()> {
    let given = &context.recipe.given;
    let mut replaced = written.to_vec();
    for folder in written {
        replaced.extend(slices::list(folder)?);
    }
    replaced.extend(given.optional(&DUMP_TO).iter().flat_map(|folder| dump_files(folder)));
    paths::check_apart(&replaced)?;

    let mut read = vec![("the scan itself", file.path().to_owned())];
    read.extend(file.files().iter().map(|path| ("a part of the scan", path.clone())));
    read.extend(inputs.paths.iter().map(|path| ("an input of this run", path.clone())));
    read.extend(context.recipe.files.iter().map(|path| ("this run's recipe", path.clone())));
    // Only a later checkpoint may replace the one that a run resumes from.
    let saved = given.optional(&CHECKPOINT).map(|path| paths::resolved(&path));
    let resumed = given.optional(&RESUME).filter(|path| Some(paths::resolved(path)) != saved);
    read.extend(resumed.map(|path| ("the checkpoint that this run resumes from", path)));
    // It is a wrong call to ask for that. Otherwise it is one more name that is taken.
    paths::check_not_read(&replaced, &read)
        .map_err(|error| if given.has(&OVERWRITE) { error.blame_options() } else { error })
}

/// `walnut.png` for both `walnut.tif` and `walnut/`.
pub(super) fn preview_path(output: &Path) -> PathBuf {
    match is_folder(output) {
        true => output.components().as_path().with_added_extension("png"),
        false => output.with_extension("png"),
    }
}

fn is_folder(output: &Path) -> bool {
    output.to_string_lossy().ends_with(is_separator)
}

/// A folder of slices that was made before the run, because another output lies in it. It is
/// removed again if it stays empty.
pub(super) struct MadeFolder(PathBuf);

impl MadeFolder {
    pub fn around(output: &Path, written: &[PathBuf]) -> Option<Self> {
        let folder = paths::resolved(output);
        let holds = |other: &PathBuf| paths::resolved(other).parent() == Some(&folder);
        (is_folder(output) && written.iter().any(holds) && fs::create_dir(output).is_ok())
            .then(|| Self(output.into()))
    }
}

impl Drop for MadeFolder {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

/// A JSON file that is written after the run. Its name is checked before, so that a bad one wastes
/// no work.
pub(super) struct TextFile {
    path: PathBuf,
    overwrite: bool,
}

impl TextFile {
    pub fn create(path: PathBuf, endings: &[&str], overwrite: bool) -> Result<Self> {
        if !endings.contains(&&*ending(&path)) || path.is_dir() {
            return Err(Error::Usage(format!(
                "{}: this file's name must end in .{}",
                path.display(),
                endings.join(" or .")
            )));
        }
        staged::check_free(&path, overwrite)?;
        Ok(Self { path: Staged::probe(&path)?, overwrite })
    }

    pub fn is_page(&self) -> bool {
        ending(&self.path) == "html"
    }

    pub fn finish(self, text: &str) -> Result<()> {
        Staged::text(&self.path, text)?.commit(self.overwrite)
    }
}

/// Takes one of the graph's arrays, unless it has gone wrong.
pub(super) struct Destination {
    pub place: Place,
    pub preview: Option<Preview>,
    /// What to say if the array is not finite.
    pub complaint: &'static str,
}

pub(super) enum Place {
    File(Box<OutputFile>),
    Memory(Array3<f32>),
    Gpu(GpuArray),
}

/// A file for an array on a grid, with notes of what made it. The run also writes the `other` files.
pub(super) fn file(
    context: &Context<'_>,
    path: &Path,
    grid: &Grid,
    notes: &Value,
    u16: Option<Option<[f32; 2]>>,
    other: &[PathBuf],
) -> Result<OutputFile> {
    let file =
        OutputFile::create_among(path, grid.shape(), context.recipe.given.has(&OVERWRITE), other)?;
    let file = file.with_voxel_mm(grid.voxel_mm()).in_pixels(notes::are_in_pixels(notes));
    u16.into_iter().try_fold(file, OutputFile::with_u16)?.with_notes(&notes.to_string())
}

impl Sink for Destination {
    fn shape(&self) -> Shape {
        match &self.place {
            Place::File(file) => file.shape(),
            Place::Memory(array) => array.dim().into(),
            Place::Gpu(array) => array.shape,
        }
    }

    fn write(&mut self, region: Region, from: ArrayView3<'_, f32>) -> Result<()> {
        let is_finite = |all: &[f32]| all.iter().fold(true, |finite, one| finite & one.is_finite());
        let all = from.as_standard_layout();
        if !all.as_slice().expect("in standard layout").par_chunks(1 << 16).all(is_finite) {
            return Err(Error::Invalid(self.complaint.into()));
        }
        self.preview.iter_mut().try_for_each(|preview| preview.write(region, from))?;
        match &mut self.place {
            Place::File(file) => file.write(region, from),
            Place::Memory(array) => array.write(region, from),
            Place::Gpu(array) => array.write(region, from),
        }
    }

    /// What is written there is checked by the graph itself.
    fn on_gpu(&self) -> Option<GpuArray> {
        if let Place::Gpu(array) = self.place { Some(array) } else { None }
    }
}
