//! An array that waits on disk until its least and greatest value are known.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;

use crate::data::Shape;
use crate::disk::Disk;
use crate::error::Result;

/// Writes to one file take turns, so the planes go round this many.
const FILES: usize = 16;

pub(super) struct Spool {
    files: Vec<Arc<Disk>>,
    /// The pixels of one plane.
    plane: usize,
    pub range: [f32; 2],
}

impl Spool {
    pub fn new(folder: &Path, [planes, rows, columns]: Shape) -> Result<Self> {
        let (count, plane) = (planes.min(FILES), rows * columns);
        let bytes = |file: usize| 4 * ((planes - file).div_ceil(count) * plane) as u64;
        let files = (0..count).into_par_iter().map(|file| Disk::scratch(folder, bytes(file)));
        Ok(Self { files: files.collect::<Result<_>>()?, plane, range: [f32::MAX, f32::MIN] })
    }

    /// Takes some planes, from `first` on.
    pub fn write(&mut self, first: usize, pixels: &[f32]) -> Result<()> {
        let ranges = pixels.par_chunks(self.plane).enumerate().map(|(index, pixels)| {
            let (file, offset) = self.place(first + index, 0);
            file.write(offset, pixels)?;
            Ok(pixels.iter().fold(self.range, |range, &pixel| widened(range, [pixel; 2])))
        });
        self.range = ranges.try_reduce(|| self.range, |a, b| Ok(widened(a, b)))?;
        Ok(())
    }

    pub fn read(&self, plane: usize, pixels: Range<usize>) -> Result<Vec<f32>> {
        let ((file, offset), mut found) =
            (self.place(plane, pixels.start), vec![0.0; pixels.len()]);
        file.read(offset, &mut found).map(|()| found)
    }

    fn place(&self, plane: usize, pixel: usize) -> (&Disk, u64) {
        let count = self.files.len();
        (&self.files[plane % count], 4 * (plane / count * self.plane + pixel) as u64)
    }
}

pub(super) fn widened([low, high]: [f32; 2], [a, b]: [f32; 2]) -> [f32; 2] {
    [low.min(a), high.max(b)]
}

/// The system takes a while to free each file.
impl Drop for Spool {
    fn drop(&mut self) {
        self.files.par_drain(..).for_each(drop);
    }
}
