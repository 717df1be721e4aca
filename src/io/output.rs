//! Writes an array to a file or a folder of slices.

use std::fmt;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, is_separator};

use ndarray::ArrayView3;

use super::staged::Staged;
use super::tiff::TiffWriter;
use super::{InFile, ending, npy};
use crate::data::{Region, Shape, Sink, check_shape};
use crate::error::{Error, Result, require};

/// An array of `f32` on its way to disk. It takes whole planes in order, and appears under its
/// name only at [`finish`](Self::finish); dropped before that, it leaves nothing behind.
pub struct OutputFile {
    writer: Writer,
    staged: Staged,
    shape: Shape,
    written: usize,
}

enum Writer {
    Npy(File),
    Tiff(TiffWriter),
    Slices,
}

impl OutputFile {
    /// The path's ending picks the format: `.npy`, `.tif`, or `/` for a folder of TIFF slices.
    /// An existing file is an error unless `overwrite` is set.
    pub fn create(path: impl AsRef<Path>, shape: Shape, overwrite: bool) -> Result<Self> {
        let path = path.as_ref();
        check_shape(shape).in_file(path)?;
        let is_folder = path.to_string_lossy().ends_with(is_separator);
        let ending = ending(path);
        require!(
            is_folder || ["npy", "tif", "tiff"].contains(&ending.as_str()),
            "{}: the output must end in .npy, .tif or /",
            path.display()
        );
        check_free(path, is_folder, overwrite)?;
        let staged = Staged::new(path)?;
        let writer = if is_folder {
            fs::create_dir(staged.path()).map(|()| Writer::Slices).in_file(path)?
        } else if ending == "npy" {
            let mut file = File::create(staged.path()).in_file(path)?;
            npy::write_header(&mut file, shape).in_file(path)?;
            Writer::Npy(file)
        } else {
            Writer::Tiff(
                TiffWriter::new(File::create(staged.path()).in_file(path)?, shape).in_file(path)?,
            )
        };
        Ok(Self { writer, staged, shape, written: 0 })
    }

    /// Gives the finished file its name.
    pub fn finish(self) -> Result<()> {
        let (written, planes) = (self.written, self.shape[0]);
        require!(
            written == planes,
            "{}: only {written} of {planes} planes were written",
            self.staged.destination.display()
        );
        drop(self.writer);
        self.staged.commit()
    }

    fn plane(&mut self, pixels: &[f32]) -> std::result::Result<(), Box<dyn std::error::Error>> {
        match &mut self.writer {
            Writer::Npy(file) => file.write_all(bytemuck::cast_slice(pixels))?,
            Writer::Tiff(tiff) => tiff.page(pixels)?,
            Writer::Slices => {
                let digits = (self.shape[0] - 1).to_string().len().max(4);
                let file = File::create(
                    self.staged.path().join(format!("slice_{:0digits$}.tif", self.written)),
                )?;
                TiffWriter::new(file, [1, self.shape[1], self.shape[2]])?.page(pixels)?;
            }
        }
        self.written += 1;
        Ok(())
    }
}

/// A folder is replaced whole, so it may hold nothing but an earlier run's slices.
fn check_free(path: &Path, is_folder: bool, overwrite: bool) -> Result<()> {
    let Ok(found) = path.components().as_path().metadata() else { return Ok(()) };
    if found.is_dir() != is_folder {
        return Err(Error::file(
            path,
            format!("this is a {}; choose another name", if is_folder { "file" } else { "folder" }),
        ));
    }
    let names: Vec<String> = match is_folder {
        true => path
            .read_dir()
            .in_file(path)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into()))
            .collect::<std::io::Result<_>>()
            .in_file(path)?,
        false => Vec::new(),
    };
    let is_slice = |name: &str| {
        name.strip_prefix("slice_")
            .and_then(|name| name.strip_suffix(".tif"))
            .is_some_and(|number| number.parse::<usize>().is_ok())
    };
    if let Some(name) = names.iter().find(|name| !is_slice(name)) {
        Err(Error::file(
            path,
            format!(
                "this folder holds {name:?}, which is not an earlier slice; choose a new or empty folder"
            ),
        ))
    } else if overwrite || is_folder && names.is_empty() {
        Ok(())
    } else {
        Err(Error::file(path, "this already exists; choose another name, or pass --overwrite"))
    }
}

impl Sink for OutputFile {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn write(&mut self, region: Region, from: ArrayView3<'_, f32>) -> Result<()> {
        region.check_within(self.shape)?;
        require!(
            region.origin == [self.written, 0, 0]
                && region.shape[1..] == self.shape[1..]
                && from.shape() == region.shape,
            "a file takes whole planes in order, and plane {} is next, not {region:?}",
            self.written
        );
        for plane in from.outer_iter() {
            let plane = plane.as_standard_layout();
            let written = self.plane(plane.as_slice().expect("in standard layout"));
            written.map_err(|error| {
                Error::file(
                    &self.staged.destination,
                    format!("cannot write ({error}); check the free space"),
                )
            })?;
        }
        Ok(())
    }
}

impl fmt::Debug for OutputFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "OutputFile({:?})", self.staged.destination)
    }
}
