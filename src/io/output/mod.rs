//! Writes an array to a file or a folder of slices, and pictures of it.

mod body;
mod picture;
mod preview;
mod sheet;
pub(crate) mod slices;
mod spool;
mod tiff;
mod writer;

use std::fmt;
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf, is_separator};

use ndarray::ArrayView3;
use serde_json::{Value, json};

pub use preview::Preview;
pub use sheet::Sheet;
pub(super) use writer::Header;

use super::staged::{self, Staged, unwritten};
use super::{InFile, ending};
use crate::data::{Region, Shape, Sink, check_shape};
use crate::error::{Error, Result, require};
use crate::ranks::{Ranks, Topic};
use spool::Spool;
use writer::{Format, Pixels, Writer};

/// An array on its way to disk. It takes whole planes in order, writes them on all threads, and appears under its name only at
/// [`finish`](Self::finish); dropped before that, it leaves nothing behind. In a folder it replaces
/// only slices.
pub struct OutputFile {
    path: PathBuf,
    format: Format,
    overwrite: bool,
    /// The slices that its folder held at the start.
    earlier: Vec<PathBuf>,
    header: Header,
    notes: Option<Value>,
    /// Opened by the first write.
    open: Option<(Writer, Staged)>,
    /// Until the range of its `u16` is known, the planes so far.
    spool: Option<Spool>,
    /// The runs of planes that it has been given.
    written: Vec<Range<usize>>,
    /// Those that write it together, and its number among their outputs.
    ranks: (Ranks, usize),
}

impl OutputFile {
    /// The path's ending picks the format: `.npy`, `.tif`, `.h5`, or `/` for a folder of TIFF
    /// slices. Unless `overwrite` is set, an existing file is an error, and so is one that appears
    /// before [`finish`](Self::finish).
    pub fn create(path: impl AsRef<Path>, shape: Shape, overwrite: bool) -> Result<Self> {
        Self::create_among(path.as_ref(), shape, overwrite, &[])
    }

    /// The same, for a run whose `other` outputs may lie in this one's folder.
    pub(crate) fn create_among(
        path: &Path,
        shape: Shape,
        overwrite: bool,
        other: &[PathBuf],
    ) -> Result<Self> {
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
        let (is_folder, plain) = (format == Format::Slices, path.components().as_path());
        let mistaken = match plain.metadata() {
            Ok(found) if found.is_dir() != is_folder => {
                Some(if is_folder { "a file" } else { "a folder" })
            }
            Err(_) if is_folder && plain.is_symlink() => Some("a link that leads nowhere"),
            _ => None,
        };
        if let Some(what) = mistaken {
            return Err(Error::file(path, format!("this is {what}; choose another name")));
        }
        slices::check_dedicated(path, other)?;
        let file = Self {
            path: Staged::probe(path)?,
            format,
            overwrite,
            earlier: slices::list(path)?,
            header: Header::new(shape),
            notes: None,
            open: None,
            spool: None,
            written: Vec::new(),
            ranks: Default::default(),
        };
        if file.is_taken()? { Err(staged::exists(path)) } else { Ok(file) }
    }

    /// Has each rank write its own planes. The first makes the file, and names it once all have
    /// finished. `number` tells it from their other outputs.
    pub(crate) fn shared(self, ranks: &Ranks, number: usize) -> Result<Self> {
        // A rank that sees another disk must not find out after all the work.
        let probe = (ranks.are_several() && ranks.is_first())
            .then(|| Staged::new(&self.path))
            .transpose()?;
        let name = ranks.broadcast(|| Ok(probe.as_ref().map(Staged::name)))?;
        name.filter(|_| !ranks.is_first())
            .map(|name| Staged::join(&self.path, &name))
            .transpose()?;
        ranks.all_gather(())?;
        Ok(Self { ranks: (ranks.clone(), number), ..self })
    }

    /// Whether there is an output under its name that it may not replace.
    fn is_taken(&self) -> Result<bool> {
        Ok(!self.overwrite
            && match self.format {
                Format::Slices => {
                    !slices::outdated(&self.path, &self.earlier, self.header.shape[0])?.is_empty()
                }
                _ => self.path.symlink_metadata().is_ok(),
            })
    }

    /// Records a voxel's size along `(z, y, x)`, where the format has a place for it.
    #[must_use]
    pub fn with_voxel_mm(mut self, voxel_mm: [f64; 3]) -> Self {
        self.header.voxel_mm = Some(voxel_mm);
        self
    }

    /// Says whether the voxel's size is in the detector's pixels, and not in mm.
    pub(crate) fn in_pixels(mut self, is_in_pixels: bool) -> Self {
        self.header.is_in_pixels = is_in_pixels;
        self
    }

    /// Stores `u16` in place of `f32`: 0 for the range's first value and 65535 for its second, and
    /// the same for all beyond them. Without a range it takes the array's, which waits in scratch
    /// files beside the output until that is known.
    pub fn with_u16(mut self, range: Option<[f32; 2]>) -> Result<Self> {
        if let Some([low, high]) = range {
            require!(
                low < high && (high - low).is_finite(),
                "the range of u16 must rise, as {low}:{high} does not"
            );
            self.header.calibrate([low, high]);
        } else {
            self.spool = Some(Spool::new(staged::folder_for(&self.path), self.header.shape)?);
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
        Staged::probe(&path)?;
        Ok(Self { notes, ..self })
    }

    /// The output's name with `.meta.json` added.
    pub fn notes_path(&self) -> PathBuf {
        Self::notes_path_for(&self.path)
    }

    pub(crate) fn notes_path_for(output: &Path) -> PathBuf {
        output.components().as_path().with_added_extension("meta.json")
    }

    /// Gives the finished file its name.
    pub fn finish(mut self) -> Result<()> {
        let (ranks, planes) = (self.ranks.0.clone(), self.header.shape[0]);
        let own: usize = self.written.iter().map(Range::len).sum();
        let all = ranks
            .all_gather((own, self.spool.as_ref().map(|spool| spool.range.map(f32::to_bits))))?;
        let written: usize = all.iter().map(|(own, _)| own).sum();
        if written < planes {
            return Err(Error::file(
                self.path,
                format!("only {written} of {planes} planes were written"),
            ));
        }
        if let Some(spool) = self.spool.take() {
            let ranges =
                all.iter().filter_map(|(_, range)| *range).map(|own| own.map(f32::from_bits));
            self.header.calibrate(ranges.fold(spool.range, spool::widened));
            for planes in self.written.clone() {
                self.append(planes, &|plane, pixels| spool.read(plane, pixels).map(Into::into))?;
            }
        }
        let staged = self.open.take().map(|(_, staged)| staged);
        if let Some(staged) =
            staged.as_ref().filter(|_| ranks.are_several() && self.format != Format::Slices)
        {
            // A network's disk may say only now that it is full.
            let file = File::options().write(true).open(staged.path());
            file.and_then(|file| file.sync_data()).map_err(|error| unwritten(&self.path, error))?;
        }
        let staged = staged.filter(|_| ranks.is_first());
        ranks.all_gather(())?;
        let Some(staged) = staged else { return Ok(()) };
        // Written first and named last, so that notes never describe an array which is not there.
        let notes = self
            .header
            .json
            .as_ref()
            .map(|json| Staged::text(&self.notes_path(), json))
            .transpose()?;
        match self.format {
            _ if self.is_taken()? => Err(staged::taken(&self.path)),
            Format::Slices if self.overwrite => {
                staged.commit_folder(&slices::outdated(&self.path, &self.earlier, planes)?)
            }
            Format::Slices => staged.commit_folder(&[]),
            _ => staged.commit(self.overwrite),
        }?;
        notes.map_or(Ok(()), |notes| notes.commit(true))
    }

    fn append(&mut self, planes: Range<usize>, pixels: Pixels<'_>) -> Result<()> {
        if self.open.is_none() {
            let (staged, start) = self.stage()?;
            let writer = Writer::open(self.format, staged.path(), start);
            self.open = Some((writer.map_err(|error| unwritten(&self.path, error))?, staged));
        }
        let (writer, _) = self.open.as_ref().expect("just opened");
        writer.write(planes, pixels, &self.header).map_err(|error| unwritten(&self.path, error))
    }

    /// Where to write, and where in that the numbers start. The first rank has the first plane, so
    /// it always comes here.
    fn stage(&mut self) -> Result<(Staged, u64)> {
        let (ranks, topic) = (self.ranks.0.clone(), Topic::Output(self.ranks.1));
        if !ranks.is_first() {
            let (name, start): (String, u64) = ranks.hear(0, topic)?;
            return Ok((Staged::join(&self.path, &name)?, start));
        } else if self.is_taken()? {
            return Err(staged::taken(&self.path));
        }
        self.header.json = self.notes.take().map(|notes| self.completed(notes));
        let staged = Staged::new(&self.path)?;
        let start = Writer::create(self.format, &staged.path(), &self.header);
        let start = start.map_err(|error| unwritten(&self.path, error))?;
        ranks.tell(ranks.others(), topic, &(staged.name(), start))?;
        Ok((staged, start))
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

impl Sink for OutputFile {
    fn shape(&self) -> Shape {
        self.header.shape
    }

    fn write(&mut self, region: Region, from: ArrayView3<'_, f32>) -> Result<()> {
        region.check_within(self.header.shape)?;
        let (first, next) = (region.origin[0], self.written.last().map_or(0, |own| own.end));
        require!(
            (first == next || first > next && self.ranks.0.are_several())
                && region.origin[1..] == [0, 0]
                && region.shape[1..] == self.header.shape[1..]
                && from.shape() == region.shape,
            "a file takes whole planes in order, and plane {next} is next, not {region:?}"
        );
        let (from, length) = (from.as_standard_layout(), region.shape[1] * region.shape[2]);
        let all = from.as_slice().expect("in standard layout");
        match &mut self.spool {
            _ if all.is_empty() => {}
            Some(spool) => spool.write(first, all)?,
            None => self.append(region.range(0), &|plane, pixels| {
                Ok(all[(plane - first) * length..][pixels].into())
            })?,
        }
        match self.written.last_mut() {
            Some(last) if last.end == first => last.end += region.shape[0],
            _ => self.written.push(region.range(0)),
        }
        Ok(())
    }
}

impl fmt::Debug for OutputFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "OutputFile({:?})", self.path)
    }
}
