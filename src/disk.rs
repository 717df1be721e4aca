//! Arrays in files that any thread can read and write by region: a plan's scratch file, and a
//! solver's state when it is too large for memory.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytemuck::Pod;
use ndarray::{ArrayView3, ArrayViewMut3, Axis, s};
use positioned_io::{RandomAccessFile, ReadAt, WriteAt};
use rayon::prelude::*;

use crate::data::{Bytes, Region, Shape, Source};
use crate::error::{Error, Result};

/// The elements that one thread moves at a time.
const SHARE: usize = 1 << 18;

pub(crate) struct Disk {
    file: RandomAccessFile,
    /// The file, or the folder of one that has no name.
    path: PathBuf,
}

impl Disk {
    pub fn new(file: File, path: &Path) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self { file: RandomAccessFile::try_new(file)?, path: path.into() }))
    }

    /// A file with no name, so that it vanishes however the program ends. Its space is claimed at
    /// once, so that a disk which is too full fails before any work.
    pub fn scratch(folder: &Path, bytes: u64) -> Result<Arc<Self>> {
        let create = || {
            let file = tempfile::tempfile_in(folder)?;
            fs4::FileExt::allocate(&file, bytes)?;
            Self::new(file, folder)
        };
        create().map_err(|error| {
            let mend = "free some space, choose another folder or raise the host budget";
            let message =
                format!("cannot make a scratch file of {} here ({error}); {mend}", Bytes(bytes));
            Error::file_with_source(folder, message, error)
        })
    }

    pub fn read(&self, offset: u64, numbers: &mut [impl Pod]) -> Result<()> {
        let read = self.file.read_exact_at(offset, bytemuck::cast_slice_mut(numbers));
        read.map_err(|error| {
            Error::file_with_source(
                &self.path,
                format!("cannot read ({error}); check the disk"),
                error,
            )
        })
    }

    pub fn write(&self, offset: u64, numbers: &[impl Pod]) -> Result<()> {
        let written = (&self.file).write_all_at(offset, bytemuck::cast_slice(numbers));
        written.map_err(|error| {
            Error::file_with_source(
                &self.path,
                format!("cannot write ({error}); check the free space"),
                error,
            )
        })
    }
}

/// A row-major array in a file.
pub(crate) struct DiskArray {
    pub disk: Arc<Disk>,
    pub offset: u64,
    pub shape: Shape,
}

impl DiskArray {
    /// The rows that one thread takes, and where those of a region's plane start.
    fn shares(&self, region: Region) -> (usize, impl Fn(usize, usize) -> u64) {
        let ([_, rows, columns], offset) = (self.shape, self.offset);
        let each = (SHARE / columns).max(1);
        (each, move |plane, share| {
            offset
                + 4 * (((region.origin[0] + plane) * rows + region.origin[1] + share * each)
                    * columns) as u64
        })
    }

    /// Takes a region of whole rows.
    pub fn write(&self, region: Region, from: ArrayView3<'_, f32>) -> Result<()> {
        let (each, start) = self.shares(region);
        from.outer_iter().into_par_iter().enumerate().try_for_each(|(index, plane)| {
            plane.axis_chunks_iter(Axis(0), each).into_par_iter().enumerate().try_for_each(
                |(share, rows)| {
                    self.disk.write(
                        start(index, share),
                        rows.as_standard_layout().as_slice().expect("in standard layout"),
                    )
                },
            )
        })
    }
}

impl Source for DiskArray {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn read(&self, region: Region, mut into: ArrayViewMut3<'_, f32>) -> Result<()> {
        let (each, start) = self.shares(region);
        into.outer_iter_mut().into_par_iter().enumerate().try_for_each(|(index, mut plane)| {
            plane.axis_chunks_iter_mut(Axis(0), each).into_par_iter().enumerate().try_for_each(
                |(share, mut rows)| {
                    let is_whole = rows.ncols() == self.shape[2];
                    if let Some(floats) = rows.as_slice_mut().filter(|_| is_whole) {
                        return self.disk.read(start(index, share), floats);
                    }
                    let mut whole = ndarray::Array2::zeros([rows.nrows(), self.shape[2]]);
                    self.disk
                        .read(start(index, share), whole.as_slice_mut().expect("just made"))?;
                    rows.assign(&whole.slice(s![.., region.range(2)]));
                    Ok(())
                },
            )
        })
    }
}
