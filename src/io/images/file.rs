//! One file of images, whatever its format.

use std::fmt::{Debug, Display};
use std::path::PathBuf;
use std::sync::Arc;

use ndarray::{Array3, ArrayViewMut3, Axis};

use super::mrc::{self, Mrc};
use super::{npy, tiff};
use crate::data::{Element, Region, Shape, Storage, check_shape};
use crate::error::{Error, Result};
use crate::geometry::LONGEST_AXIS;
use crate::gpu_array::GpuArray;
use crate::io::{ending, hdf5};

/// The most pixels in an image, so that a damaged header cannot ask for all memory.
const LARGEST_IMAGE: usize = 1 << 29;

/// What a format's reader offers. Its errors name the file.
pub(in crate::io) trait Stack: Debug + Send + Sync {
    /// An array of two axes is one image.
    fn shape(&self) -> Shape;

    fn has_integers(&self) -> bool;

    /// Whether it has only two axes, and so may be a sinogram.
    fn is_matrix(&self) -> bool {
        false
    }

    /// The images and the rows that are best read together.
    fn block(&self) -> [usize; 2] {
        [1, self.shape()[1]]
    }

    /// An offset and a factor that turn the stored numbers into what they stand for.
    fn calibration(&self) -> Option<[f64; 2]> {
        None
    }

    /// Whether its numbers are unsigned integers of up to 16 bits.
    fn has_counts(&self) -> bool {
        false
    }

    /// The rows that must be decoded together.
    fn band(&self) -> usize {
        1
    }

    fn read(&self, region: Region) -> Result<Array3<f32>>;

    fn on_gpu(&self) -> Option<GpuArray> {
        None
    }

    /// Reads part of one image with no conversion, if the file allows that. Returns
    /// whether it did.
    fn read_counts(&self, _region: Region, _into: &mut [u16]) -> Result<bool> {
        Ok(false)
    }
}

#[derive(Clone, Debug)]
pub(in crate::io) struct File {
    pub path: PathBuf,
    pub shape: Shape,
    pub block: [usize; 2],
    dataset: Option<String>,
    stack: Arc<dyn Stack>,
    /// Which of the stack's axes each of its own is, and whether it runs the other way.
    axes: [usize; 3],
    is_reversed: [bool; 3],
}

impl File {
    pub fn open(path: PathBuf, dataset: Option<&str>, alone: bool) -> Result<Self> {
        let stack: Arc<dyn Stack> = match ending(&path).as_str() {
            "tif" | "tiff" => Arc::new(tiff::Tiff::open(&path, alone)?),
            "npy" => Arc::new(npy::open(&path)?),
            ending if mrc::ENDINGS.contains(&ending) => Arc::new(Mrc::open(&path)?.images),
            ending if hdf5::ENDINGS.contains(&ending) => {
                Arc::new(hdf5::Hdf5::open(&path)?.images(dataset)?)
            }
            _ => return Err(Error::file(&path, "images must be .tif, .npy, .mrc or .h5 files")),
        };
        Self::new(path, dataset, stack)
    }

    pub fn new(path: PathBuf, dataset: Option<&str>, stack: Arc<dyn Stack>) -> Result<Self> {
        let shape = stack.shape();
        if shape.iter().any(|&extent| extent > LONGEST_AXIS) || shape[1] * shape[2] > LARGEST_IMAGE
        {
            let message = format!(
                "it claims the shape {shape:?}, past the limit of 2^20 an axis and 2^29 pixels an \
                 image; check that it is not damaged"
            );
            return Err(Error::file(path, message));
        }
        check_shape(shape).map_err(|fault| Error::file(&path, fault))?;
        let block = stack.block().map(|extent| extent.clamp(1, LONGEST_AXIS));
        let (dataset, axes, is_reversed) = (dataset.map(Into::into), [0, 1, 2], [false; 3]);
        Ok(Self { path, shape, block, dataset, stack, axes, is_reversed })
    }

    pub fn is_matrix(&self) -> bool {
        self.stack.is_matrix()
    }

    pub fn swap_axes(&mut self, first: usize, second: usize) {
        self.shape.swap(first, second);
        self.axes.swap(first, second);
        self.is_reversed.swap(first, second);
        // Every format reads whole rows.
        let ([images, rows], [.., columns]) = (self.stack.block(), self.stack.shape());
        let block = [images, rows, columns].map(|extent| extent.clamp(1, LONGEST_AXIS));
        self.block = [block[self.axes[0]], block[self.axes[1]]];
    }

    pub fn reverse(&mut self, axis: usize) {
        self.is_reversed[axis] ^= true;
    }

    /// Reads a region that is given along its own axes.
    fn oriented(&self, region: Region) -> Result<Array3<f32>> {
        let mut stored = region;
        for (axis, &own) in self.axes.iter().enumerate() {
            let range = region.range(axis);
            let mirrored = self.shape[axis] - range.end;
            stored.origin[own] = if self.is_reversed[axis] { mirrored } else { range.start };
            stored.shape[own] = range.len();
        }
        let mut found = self.stack.read(stored)?.permuted_axes(self.axes);
        (0..3)
            .filter(|&axis| self.is_reversed[axis])
            .for_each(|axis| found.invert_axis(Axis(axis)));
        Ok(found)
    }

    pub fn on_gpu(&self) -> Option<GpuArray> {
        Some(self.stack.on_gpu().filter(|_| self.is_reversed == [false; 3])?.permuted(self.axes))
    }

    pub fn has_integers(&self) -> bool {
        self.stack.has_integers()
            && self.stack.calibration().is_none_or(|[_, factor]| factor == 1.0)
    }

    pub fn storage(&self) -> Storage {
        let has_counts = self.stack.has_counts() && self.stack.calibration().is_none();
        let element = if has_counts { Element::U16 } else { Element::F32 };
        let band = if self.axes[1] == 2 { self.shape[1] } else { self.stack.band() };
        Storage { element, band: band.min(self.shape[1]) }
    }

    pub fn is_same(&self, other: &File) -> bool {
        (&self.path, &self.dataset) == (&other.path, &other.dataset)
    }

    pub fn check_like(&self, first: &File) -> Result<()> {
        self.check_size(self.shape, first.shape, &first.path.display())?;
        if self.has_integers() != first.has_integers() {
            let message = format!(
                "of this file and {}, one holds integers and one floats; narrow the pattern to one \
                 kind of image",
                first.path.display()
            );
            return Err(Error::file(&self.path, message));
        }
        Ok(())
    }

    /// `own` is the shape of its images after any crop.
    pub fn check_size(
        &self,
        own: Shape,
        [_, rows, columns]: Shape,
        owner: &dyn Display,
    ) -> Result<()> {
        let [_, own_rows, own_columns] = own;
        if (own_rows, own_columns) != (rows, columns) {
            return Err(self.fault(format!(
                "its images have {own_rows} rows and {own_columns} columns, but {owner} has {rows} \
                 and {columns}; all must be of one size"
            )));
        }
        Ok(())
    }

    /// Fills `into` from some images in rising order, starting at a row and a column.
    pub fn read(
        &self,
        images: &[usize],
        [row, column]: [usize; 2],
        mut into: ArrayViewMut3<'_, f32>,
    ) -> Result<()> {
        let (first, (_, rows, columns)) = (images[0], into.dim());
        let count = images[images.len() - 1] + 1 - first;
        let mut found = self.oriented(Region::new([first, row, column], [count, rows, columns]))?;
        if let Some([offset, factor]) = self.stack.calibration() {
            found.mapv_inplace(|stored| (offset + factor * f64::from(stored)) as f32);
        }
        for (image, mut into) in images.iter().zip(into.outer_iter_mut()) {
            into.assign(&found.index_axis(Axis(0), image - first));
            // The search is slow, so a test that vectorises goes first.
            if !into.fold(true, |finite, pixel| finite & pixel.is_finite())
                && let Some(((down, across), pixel)) =
                    into.indexed_iter().find(|(_, pixel)| !pixel.is_finite())
            {
                return Err(self.fault(format!(
                    "image {image} has {pixel} at row {}, column {}; replace it with a finite number",
                    row + down,
                    column + across
                )));
            }
        }
        Ok(())
    }

    /// The same, if its [`storage`](Self::storage) is `u16`.
    pub fn read_counts(
        &self,
        images: &[usize],
        [row, column]: [usize; 2],
        mut into: ArrayViewMut3<'_, u16>,
    ) -> Result<()> {
        let region = Region::new([images[0], row, column], into.dim().into());
        let is_plain =
            images.len() == 1 && (self.axes, self.is_reversed) == ([0, 1, 2], [false; 3]);
        if let Some(counts) = into.as_slice_mut().filter(|_| is_plain)
            && self.stack.read_counts(region, counts)?
        {
            return Ok(());
        }
        let mut floats = Array3::zeros(region.shape);
        self.read(images, [row, column], floats.view_mut())?;
        into.zip_mut_with(&floats, |count, &float| *count = float as u16);
        Ok(())
    }

    fn fault(&self, message: String) -> Error {
        let dataset = self.dataset.as_ref().map_or(String::new(), |name| format!("in {name}, "));
        Error::file(&self.path, dataset + &message)
    }
}
