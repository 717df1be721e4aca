//! Writes an array to a file or a folder of slices.

use std::fmt;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf, is_separator};

use ndarray::ArrayView3;

use super::staged::Staged;
use super::tiff::TiffWriter;
use super::{InFile, ending, npy};
use crate::data::{Region, Shape, Sink, check_shape};
use crate::error::{Error, Result, require};

/// An array of `f32` on its way to disk. It takes whole planes in order, and appears under its
/// name only at [`finish`](Self::finish); dropped before that, it leaves nothing behind.
pub struct OutputFile {
    path: PathBuf,
    format: Format,
    shape: Shape,
    /// Opened by the first write.
    open: Option<(Writer, Staged)>,
    written: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Npy,
    Tiff,
    Slices,
}

enum Writer {
    Npy(File),
    Tiff(TiffWriter),
    Slices(PathBuf),
}

type WriteResult<T> = std::result::Result<T, Box<dyn std::error::Error>>;

impl OutputFile {
    /// The path's ending picks the format: `.npy`, `.tif`, or `/` for a folder of TIFF slices.
    /// An existing file is an error unless `overwrite` is set.
    pub fn create(path: impl AsRef<Path>, shape: Shape, overwrite: bool) -> Result<Self> {
        let path = path.as_ref();
        check_shape(shape).in_file(path)?;
        let format = match ending(path).as_str() {
            _ if path.to_string_lossy().ends_with(is_separator) => Format::Slices,
            "npy" => Format::Npy,
            "tif" | "tiff" => Format::Tiff,
            _ => {
                let message = format!("{}: the output must end in .npy, .tif or /", path.display());
                return Err(Error::Invalid(message));
            }
        };
        check_free(path, format == Format::Slices, overwrite)?;
        Ok(Self { path: Staged::probe(path)?, format, shape, open: None, written: 0 })
    }

    /// Gives the finished file its name.
    pub fn finish(self) -> Result<()> {
        let (written, planes) = (self.written, self.shape[0]);
        let Some((writer, staged)) = self.open.filter(|_| written == planes) else {
            return Err(Error::file(
                self.path,
                format!("only {written} of {planes} planes were written"),
            ));
        };
        drop(writer);
        staged.commit()
    }

    fn plane(&mut self, pixels: &[f32]) -> WriteResult<()> {
        let (writer, _) = match &mut self.open {
            Some(open) => open,
            None => {
                let staged = Staged::new(&self.path)?;
                self.open.insert((Writer::new(self.format, staged.path(), self.shape)?, staged))
            }
        };
        match writer {
            Writer::Npy(file) => file.write_all(bytemuck::cast_slice(pixels))?,
            Writer::Tiff(tiff) => tiff.page(pixels)?,
            Writer::Slices(folder) => {
                let [planes, rows, columns] = self.shape;
                let digits = (planes - 1).to_string().len().max(4);
                let name = format!("slice_{:0digits$}.tif", self.written);
                TiffWriter::new(File::create(folder.join(name))?, [1, rows, columns])?
                    .page(pixels)?;
            }
        }
        self.written += 1;
        Ok(())
    }
}

impl Writer {
    fn new(format: Format, path: PathBuf, shape: Shape) -> WriteResult<Self> {
        Ok(match format {
            Format::Npy => {
                let mut file = File::create(path)?;
                npy::write_header(&mut file, shape)?;
                Writer::Npy(file)
            }
            Format::Tiff => Writer::Tiff(TiffWriter::new(File::create(path)?, shape)?),
            Format::Slices => {
                fs::create_dir(&path)?;
                Writer::Slices(path)
            }
        })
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
                "this folder holds {name:?}, which is not an earlier slice; choose a new or empty \
                 folder"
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
                Error::file(&self.path, format!("cannot write ({error}); check the free space"))
            })?;
        }
        Ok(())
    }
}

impl fmt::Debug for OutputFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "OutputFile({:?})", self.path)
    }
}
