//! Writes an array to a file or a folder of slices, and pictures of it.

mod picture;
mod preview;
mod sheet;
mod tiff;
mod writer;

use std::fmt;
use std::path::{Path, PathBuf, is_separator};

use ndarray::ArrayView3;
use serde_json::{Value, json};

pub use preview::Preview;
pub use sheet::Sheet;
pub(super) use writer::Header;

use super::staged::Staged;
use super::{InFile, ending};
use crate::data::{Region, SMALL_SLAB, Shape, Sink, check_shape, elements, for_each_slab};
use crate::disk::{Disk, DiskArray};
use crate::error::{Error, Result, require};
use writer::{Format, Writer};

/// An array on its way to disk. It takes whole planes in order, and appears under its name only at
/// [`finish`](Self::finish); dropped before that, it leaves nothing behind.
pub struct OutputFile {
    path: PathBuf,
    format: Format,
    header: Header,
    notes: Option<Value>,
    /// Opened by the first write.
    open: Option<(Writer, Staged)>,
    /// Until the range of its `u16` is known, the planes so far and their least and greatest value.
    spool: Option<(DiskArray, [f32; 2])>,
    written: usize,
}

impl OutputFile {
    /// The path's ending picks the format: `.npy`, `.tif`, `.h5`, or `/` for a folder of TIFF slices.
    /// An existing file is an error unless `overwrite` is set.
    pub fn create(path: impl AsRef<Path>, shape: Shape, overwrite: bool) -> Result<Self> {
        let path = path.as_ref();
        check_shape(shape).in_file(path)?;
        let format = match ending(path).as_str() {
            _ if path.to_string_lossy().ends_with(is_separator) => Format::Slices,
            "npy" => Format::Npy,
            "tif" | "tiff" => Format::Tiff,
            "h5" | "hdf5" => Format::Hdf5,
            _ => {
                let message =
                    format!("{}: the output must end in .npy, .tif, .h5 or /", path.display());
                return Err(Error::Invalid(message));
            }
        };
        check_free(path, format == Format::Slices, overwrite)?;
        let (path, header) = (Staged::probe(path)?, Header::new(shape));
        Ok(Self { path, format, header, notes: None, open: None, spool: None, written: 0 })
    }

    /// Records a voxel's size along `(z, y, x)`, where the format has a place for it.
    #[must_use]
    pub fn with_voxel_mm(mut self, voxel_mm: [f64; 3]) -> Self {
        self.header.voxel_mm = Some(voxel_mm);
        self
    }

    /// Stores `u16` in place of `f32`: 0 for the range's first value and 65535 for its second, and the
    /// same for all beyond them. Without a range it takes the array's, which waits in a scratch file
    /// beside the output until that is known.
    pub fn with_u16(mut self, range: Option<[f32; 2]>) -> Result<Self> {
        if let Some([low, high]) = range {
            require!(
                low < high && (high - low).is_finite(),
                "the range of u16 must rise, as {low}:{high} does not"
            );
            self.header.calibrate([low, high]);
        } else {
            let (shape, whole) =
                (self.header.shape, std::path::absolute(&self.path).in_file(&self.path)?);
            let disk = Disk::scratch(whole.parent().unwrap_or(&whole), 4 * elements(shape) as u64)?;
            self.spool = Some((DiskArray { disk, offset: 0, shape }, [f32::MAX, f32::MIN]));
        }
        Ok(self)
    }

    /// Writes a JSON object to [`notes_path`](Self::notes_path) as well, with this version's number
    /// and the array's shape, type and scale added. An HDF5 file has it as an attribute too.
    pub fn with_notes(self, json: &str) -> Result<Self> {
        let notes = serde_json::from_str(json).ok().filter(Value::is_object);
        require!(notes.is_some(), "an output's notes must be a JSON object");
        let path = self.notes_path();
        if path.is_dir() {
            return Err(Error::file(
                path,
                "this folder is where the notes go; choose another name",
            ));
        }
        Ok(Self { notes, ..self })
    }

    /// The output's name with `.meta.json` added.
    pub fn notes_path(&self) -> PathBuf {
        self.path.components().as_path().with_added_extension("meta.json")
    }

    /// Gives the finished file its name.
    pub fn finish(mut self) -> Result<()> {
        let (written, planes) = (self.written, self.header.shape[0]);
        if written < planes {
            return Err(Error::file(
                self.path,
                format!("only {written} of {planes} planes were written"),
            ));
        }
        if let Some((spool, range)) = self.spool.take() {
            self.header.calibrate(range);
            for_each_slab(&spool, SMALL_SLAB, |planes| self.append(planes))?;
        }
        let (writer, staged) = self.open.take().expect("there was a plane");
        writer.close().map_err(|error| unwritten(&self.path, &error))?;
        let path = self.notes_path();
        let Some(json) = self.header.json else { return staged.commit() };
        let notes = Staged::new(&path)?;
        std::fs::write(notes.path(), json + "\n").map_err(|error| unwritten(&path, &error))?;
        staged.commit()?;
        notes.commit()
    }

    fn append(&mut self, planes: &[f32]) -> Result<()> {
        let (writer, _) = match &mut self.open {
            Some(open) => open,
            None => {
                self.header.json = self.notes.take().map(|notes| self.completed(notes));
                let staged = Staged::new(&self.path)?;
                let writer = Writer::new(self.format, staged.path(), &self.header);
                self.open.insert((writer.map_err(|error| unwritten(&self.path, &error))?, staged))
            }
        };
        let mut planes = planes.chunks(self.header.shape[1] * self.header.shape[2]);
        planes
            .try_for_each(|plane| writer.plane(plane, &self.header))
            .map_err(|error| unwritten(&self.path, &error))
    }

    fn completed(&self, mut notes: Value) -> String {
        let Header { shape, voxel_mm, calibration, .. } = self.header;
        notes["sinograph"] = env!("CARGO_PKG_VERSION").into();
        notes["data"] = json!({
            "shape": shape,
            "voxel_mm": voxel_mm,
            "type": if calibration.is_some() { "u16" } else { "f32" },
            "offset": calibration.map_or(0.0, |[offset, _]| offset),
            "scale": calibration.map_or(1.0, |[_, scale]| scale),
        });
        format!("{notes:#}")
    }
}

fn unwritten(path: &Path, error: &dyn fmt::Display) -> Error {
    Error::file(path, format!("cannot write ({error}); check the free space"))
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
        self.header.shape
    }

    fn write(&mut self, region: Region, from: ArrayView3<'_, f32>) -> Result<()> {
        region.check_within(self.header.shape)?;
        require!(
            region.origin == [self.written, 0, 0]
                && region.shape[1..] == self.header.shape[1..]
                && from.shape() == region.shape,
            "a file takes whole planes in order, and plane {} is next, not {region:?}",
            self.written
        );
        if let Some((spool, range)) = &mut self.spool {
            *range = from.fold(*range, |[low, high], &value| [low.min(value), high.max(value)]);
            spool.write(region, from)?;
        } else {
            for plane in from.outer_iter() {
                self.append(plane.as_standard_layout().as_slice().expect("in standard layout"))?;
            }
        }
        self.written += region.shape[0];
        Ok(())
    }
}

impl fmt::Debug for OutputFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "OutputFile({:?})", self.path)
    }
}
