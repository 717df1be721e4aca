//! A stack of images in one file or many. Each format is a [`Stack`].

mod array;
mod derived;
mod file;
mod mrc;
mod mrc_records;
mod names;
mod npy;
mod raw;
mod series;
mod tiff;
mod xradia;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use ndarray::{Array3, ArrayView3, ArrayViewMut3, Axis, Zip, s};
use rayon::prelude::*;

pub(super) use file::{File, Stack};
pub(super) use mrc::{ENDINGS as MRC_ENDINGS, Mrc};
pub(super) use npy::read_vectors;
use series::Series;
pub(super) use xradia::Xradia;

use crate::data::{Counts, Element, Region, SLAB, Shape, Source, Storage, copy};
use crate::error::{Error, Result, require};
use crate::geometry::LONGEST_AXIS;
use crate::gpu_array::GpuArray;

/// The most elements that are decoded before they are asked for.
const MOST_AHEAD: usize = 1 << 26;

/// About the pixels that one thread reads at a time, where the files leave the choice.
pub(super) const BLOCK: usize = 1 << 18;

/// [`File::read`] or [`File::read_counts`].
type Read<T> = fn(&File, &[usize], [usize; 2], ArrayViewMut3<'_, T>) -> Result<()>;

/// Images of one size in TIFF, `.npy`, MRC or HDF5 files, read as `f32` when a plan asks for them.
/// A value that is not finite is an error.
#[derive(Debug)]
pub struct Images {
    files: Arc<[File]>,
    /// Each image's file, and its place in that.
    frames: Vec<(usize, usize)>,
    /// The part of each that is kept.
    rows: Range<usize>,
    columns: Range<usize>,
    /// A batch that has been decoded but not all read.
    ahead: Mutex<Option<(Region, Arc<Array3<f32>>)>>,
}

impl Images {
    /// Opens a file, a dataset such as `scan.h5:/exchange/data`, a folder of TIFFs, or a glob.
    /// Files go in the order of their numbers, so `2.tif` comes before `10.tif`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let found = Self::matching(Path::new(""), &path.to_string_lossy())?;
        found.ok_or_else(|| Error::file(path, "there are no such images; check the path"))
    }

    pub(super) fn matching(folder: &Path, pattern: &str) -> Result<Option<Self>> {
        let (pattern, dataset) = super::hdf5::split(pattern);
        let paths = names::matching(folder, pattern)?;
        (!paths.is_empty()).then(|| Self::in_files(paths, dataset)).transpose()
    }

    /// There must be a path. `dataset` is for HDF5 files.
    pub(super) fn in_files(paths: Vec<PathBuf>, dataset: Option<&str>) -> Result<Self> {
        let alone = paths.len() == 1;
        let opened: Vec<Result<File>> =
            paths.into_par_iter().map(|path| File::open(path, dataset, alone)).collect();
        Self::new(opened.into_iter().collect::<Result<_>>()?)
    }

    /// Images that come from an array, or from a reader of your own. `name` stands for them in
    /// messages; if it is a file's path, no job's output can replace that file.
    pub fn from_source(
        name: impl AsRef<Path>,
        source: impl Source + Send + 'static,
    ) -> Result<Self> {
        Self::of_stack(name.as_ref(), array::Wrapped(source))
    }

    pub(super) fn of_stack(path: &Path, stack: impl Stack + 'static) -> Result<Self> {
        Self::new([File::new(path.into(), None, Arc::new(stack))?].into())
    }

    fn new(files: Arc<[File]>) -> Result<Self> {
        let mut frames = Vec::new();
        let [_, rows, columns] = files[0].shape;
        for (number, file) in files.iter().enumerate() {
            file.check_like(&files[0])?;
            if frames.len() + file.shape[0] > LONGEST_AXIS {
                let message = "with it the images pass the limit of 2^20; narrow the pattern";
                return Err(Error::file(&file.path, message));
            }
            frames.extend((0..file.shape[0]).map(|image| (number, image)));
        }
        Ok(Self { files, frames, rows: 0..rows, columns: 0..columns, ahead: Mutex::default() })
    }

    /// Takes a lone `.npy` file or dataset of two axes as a sinogram, `(view, column)`, not as one
    /// image.
    #[must_use]
    pub fn into_projections(self) -> Self {
        if self.files[0].is_matrix() { self.into_sinogram() } else { self }
    }

    /// The same, and so is any other lone image, such as a TIFF's, unless the scan has one view.
    pub(crate) fn into_views(self, views: Option<usize>) -> Self {
        if views == Some(1) { self.into_projections() } else { self.into_sinogram() }
    }

    /// Makes each row of a lone image an image.
    fn into_sinogram(mut self) -> Self {
        if let Some([file]) = Arc::get_mut(&mut self.files)
            && let [1, (2..), _] = file.shape
        {
            file.swap_axes(0, 1);
            (self.frames, self.rows) = (self.rows.map(|view| (0, view)).collect(), 0..1);
        }
        self
    }

    /// Reverses the order of the rows, of the columns, or of both.
    pub(super) fn flipped(mut self, flips: [bool; 2]) -> Self {
        for axis in [1, 2].into_iter().filter(|axis| flips[axis - 1]) {
            let kept = if axis == 1 { &mut self.rows } else { &mut self.columns };
            let count = self.files[0].shape[axis];
            *kept = count - kept.end..count - kept.start;
            Arc::make_mut(&mut self.files).iter_mut().for_each(|file| file.reverse(axis));
        }
        Self { ahead: Mutex::default(), ..self }
    }

    /// Exchanges each image's rows and columns.
    pub(super) fn transposed(mut self) -> Self {
        Arc::make_mut(&mut self.files).iter_mut().for_each(|file| file.swap_axes(1, 2));
        Self { rows: self.columns, columns: self.rows, ahead: Mutex::default(), ..self }
    }

    /// One stack of any earlier images and these. Both must have all their rows and columns.
    pub(super) fn preceded_by(self, earlier: Option<Images>) -> Result<Self> {
        let Some(earlier) = earlier else { return Ok(self) };
        let later = self.frames.iter().map(|&(file, image)| (earlier.files.len() + file, image));
        let frames = earlier.frames.iter().copied().chain(later).collect();
        Ok(Self { frames, ..Self::new([earlier.files, self.files].concat().into())? })
    }

    /// Some of the images, with a range of the rows and of the columns. Of the rest, no more is
    /// read than the files' compression requires.
    pub fn cropped(
        &self,
        images: impl IntoIterator<Item = usize>,
        rows: Range<usize>,
        columns: Range<usize>,
    ) -> Result<Self> {
        let frames: Option<Vec<_>> =
            images.into_iter().map(|image| self.frames.get(image).copied()).collect();
        let frames = frames.unwrap_or_default();
        let within = |part: Range<usize>, whole: &Range<usize>| {
            require!(
                !frames.is_empty() && !part.is_empty() && part.end <= whole.len(),
                "a crop must keep something, and lie within the shape {:?}",
                self.shape()
            );
            Ok(whole.start + part.start..whole.start + part.end)
        };
        let (rows, columns) = (within(rows, &self.rows)?, within(columns, &self.columns)?);
        Ok(Self { files: self.files.clone(), frames, rows, columns, ahead: Mutex::default() })
    }

    /// Reads them all into an array, `(image, row, column)`.
    pub fn to_array(&self) -> Result<Array3<f32>> {
        let mut array = crate::memory::zeros(self.shape())?;
        for slab in Region::slabs(self.shape(), SLAB) {
            self.read(slab, array.slice_mut(s![slab.range(0), .., ..]))?;
        }
        Ok(array)
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.files.iter().map(|file| file.path.clone())
    }

    /// The most memory that reading takes besides the arrays that it fills, in bytes.
    pub fn buffer_bytes(&self) -> u64 {
        let ([images, rows, columns], [depth, band]) = (self.shape(), self.files[0].block);
        let plane = rows * columns;
        let ahead = self.batch(plane).map_or(0, |batch| batch.min(images) * plane);
        // A thread holds what it decodes both as stored and as floats.
        let each = depth.min(self.files[0].shape[0]) * band.min(self.files[0].shape[1]);
        let threads = rayon::current_num_threads();
        4 * ahead as u64 + 12 * (threads * each) as u64 * self.files[0].shape[2] as u64
    }

    pub(crate) fn storage(&self) -> Storage {
        let all = self.files.iter().map(File::storage);
        let has_counts = all.clone().all(|own| own.element == Element::U16);
        Storage {
            element: if has_counts { Element::U16 } else { Element::F32 },
            band: all.map(|own| own.band).max().unwrap_or(1),
        }
    }

    pub(super) fn has_integers(&self) -> bool {
        self.files[0].has_integers()
    }

    /// Checks that the files are one series of projections, and returns any warning. `is_counted`
    /// says that the angles have a number of their own.
    pub(super) fn check_names(&self, is_counted: bool) -> Result<Option<String>> {
        // A camera that spreads a long stack over several files gives the first no number.
        let is_continued = |[first, second]: &[File; 2]| {
            let [own, next] = [first, second].map(|file| file.path.file_prefix()?.to_str());
            let added = own.zip(next).and_then(|(own, next)| next.strip_prefix(own));
            first.shape[0] > 1 && added.is_some_and(|added| added.ends_with(['1', '2']))
        };
        let skipped = usize::from(self.files.first_chunk().is_some_and(is_continued));
        Series::new(self.paths().skip(skipped).collect()).check(is_counted)
    }

    /// Checks the rows and columns against the detector's.
    pub(super) fn check_size(&self, scan: Shape) -> Result<()> {
        self.files[0].check_size(self.shape(), scan, &"the detector")
    }

    /// A glob for projections easily catches the flats too, and would shift every angle.
    pub(super) fn check_apart_from(&self, other: &Images, roles: &str) -> Result<()> {
        match other.files.iter().find(|file| self.files.iter().any(|own| own.is_same(file))) {
            Some(file) => {
                Err(Error::file(&file.path, format!("this is both {roles}; narrow the patterns")))
            }
            None => Ok(()),
        }
    }

    /// How many images to decode at once, if a slab would leave threads idle or decode a block
    /// twice.
    fn batch(&self, plane: usize) -> Option<usize> {
        let (File { block: [depth, band], shape, .. }, threads) =
            (&self.files[0], rayon::current_num_threads());
        let are_few = band.min(&shape[1]) * shape[2] > BLOCK && plane * threads > SLAB;
        let wanted = if are_few { threads.next_multiple_of(*depth) } else { *depth };
        Some(wanted.min(MOST_AHEAD / plane)).filter(|&batch| batch > 1)
    }

    /// A batch, which is kept for the next call unless that will need another.
    fn decoded(&self, batch: Region, is_spent: bool) -> Result<Arc<Array3<f32>>> {
        // The lock is not held while threads decode, since one of them may want it too.
        let held = self.ahead.lock().ok().and_then(|mut ahead| ahead.take());
        let images = match held.filter(|(region, _)| *region == batch) {
            Some((_, images)) => images,
            None => {
                let mut images = Array3::zeros(batch.shape);
                self.decode(batch, images.view_mut(), File::read)?;
                Arc::new(images)
            }
        };
        if let (Ok(mut ahead), false) = (self.ahead.lock(), is_spent) {
            *ahead = Some((batch, images.clone()));
        }
        Ok(images)
    }

    /// Each of the files' blocks is a task.
    fn decode<T: Send>(
        &self,
        region: Region,
        mut into: ArrayViewMut3<'_, T>,
        read: Read<T>,
    ) -> Result<()> {
        let (first_row, first_column) =
            (self.rows.start + region.origin[1], self.columns.start + region.origin[2]);
        let layer = |&(file, image): &(usize, usize)| (file, image / self.files[file].block[0]);
        let mut tasks = Vec::new();
        for frames in self.frames[region.range(0)].chunk_by(|a, b| layer(a) == layer(b) && a < b) {
            let (file, mut row, mut rows) = (&self.files[frames[0].0], first_row, into);
            (rows, into) = rows.split_at(Axis(0), frames.len());
            while !rows.is_empty() {
                let height = (file.block[1] - row % file.block[1]).min(rows.dim().1);
                let (band, rest) = rows.split_at(Axis(1), height);
                tasks.push((file, frames, row, band));
                (row, rows) = (row + height, rest);
            }
        }
        tasks.into_par_iter().try_for_each(|(file, frames, row, band)| {
            let images = Vec::from_iter(frames.iter().map(|&(_, image)| image));
            read(file, &images, [row, first_column], band)
        })
    }

    /// Fills `into` by `read`, or from a decoded batch by `convert`.
    fn fill<T: Send>(
        &self,
        region: Region,
        mut into: ArrayViewMut3<'_, T>,
        read: Read<T>,
        convert: fn(ArrayView3<'_, f32>, ArrayViewMut3<'_, T>),
    ) -> Result<()> {
        region.check_within(self.shape())?;
        let (wanted, [_, row, column], [_, rows, columns]) =
            (region.range(0), region.origin, region.shape);
        let Some(batch) = self.batch((rows * columns).max(1)) else {
            return self.decode(region, into, read);
        };
        for first in (wanted.start / batch * batch..wanted.end).step_by(batch) {
            let end = self.frames.len().min(first + batch);
            let whole = Region::new([first, row, column], [end - first, rows, columns]);
            let (images, part) = (
                self.decoded(whole, wanted.end >= end)?,
                wanted.start.max(first)..wanted.end.min(end),
            );
            convert(
                images.slice(s![part.start - first..part.end - first, .., ..]),
                into.slice_mut(s![part.start - wanted.start..part.end - wanted.start, .., ..]),
            );
        }
        Ok(())
    }
}

impl Source for Images {
    fn shape(&self) -> Shape {
        [self.frames.len(), self.rows.len(), self.columns.len()]
    }

    fn read(&self, region: Region, into: ArrayViewMut3<'_, f32>) -> Result<()> {
        self.fill(region, into, File::read, copy)
    }

    /// Evenly spaced images of one array are an array too.
    fn on_gpu(&self) -> Option<GpuArray> {
        let [file] = &self.files[..] else { return None };
        let (whole, first) = (file.on_gpu()?, self.frames[0].1);
        let step = self.frames.get(1).map_or(Some(1), |next| next.1.checked_sub(first))?;
        let is_even =
            self.frames.iter().zip(0..).all(|(frame, index)| frame.1 == first + index * step);
        let [count, rows, columns] = self.shape();
        let region = Region::new(
            [first, self.rows.start, self.columns.start],
            [(count - 1) * step + 1, rows, columns],
        );
        (is_even && step > 0).then(|| whole.part(region).every(step))
    }
}

impl Counts for Images {
    fn read_counts(&self, region: Region, into: ArrayViewMut3<'_, u16>) -> Result<()> {
        self.fill(region, into, File::read_counts, |floats, counts| {
            Zip::from(counts).and(floats).par_for_each(|count, &float| *count = float as u16)
        })
    }
}
