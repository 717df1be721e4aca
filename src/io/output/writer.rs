//! Puts planes into each format, on all threads.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{Seek, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use npyz::{AutoSerialize, WriterBuilder};
use rayon::prelude::*;

use super::body::Body;
use super::{slices, tiff};
use crate::data::Shape;
use crate::io::hdf5;

/// The pixels that one thread converts and writes at a time.
const SHARE: usize = 1 << 19;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// What a file says of its array.
#[derive(Clone)]
pub(in crate::io) struct Header {
    pub shape: Shape,
    pub voxel_mm: Option<[f64; 3]>,
    /// Whether that size is in the detector's pixels, because theirs is unknown.
    pub is_in_pixels: bool,
    /// If it holds `u16`: the value of 0, and the step from one to the next.
    pub calibration: Option<[f64; 2]>,
    pub json: Option<String>,
}

impl Header {
    pub(super) fn new(shape: Shape) -> Self {
        Self { shape, voxel_mm: None, is_in_pixels: false, calibration: None, json: None }
    }

    pub fn length_unit(&self) -> &'static str {
        if self.is_in_pixels { "pixel" } else { "mm" }
    }

    pub(super) fn pixel_bytes(&self) -> u64 {
        if self.calibration.is_some() { 2 } else { 4 }
    }

    pub(super) fn calibrate(&mut self, range: [f32; 2]) {
        let [low, high] = range.map(f64::from);
        self.calibration =
            Some([low, if high > low { (high - low) / f64::from(u16::MAX) } else { 1.0 }]);
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Npy,
    Tiff,
    Hdf5,
    Slices,
}

/// Gives a range of a plane's pixels.
pub(super) type Pixels<'a> =
    &'a (dyn Fn(usize, Range<usize>) -> crate::error::Result<Cow<'a, [f32]>> + Sync);

pub(super) enum Writer {
    /// In this machine's byte order.
    File(Body),
    Slices(PathBuf),
}

impl Writer {
    /// Makes the file or the folder, and returns where a file's numbers start.
    pub fn create(format: Format, path: &Path, header: &Header) -> Result<u64> {
        Ok(match format {
            Format::Npy => {
                let mut file = File::create(path)?;
                let dtype =
                    header.calibration.map_or(f32::default_dtype(), |_| u16::default_dtype());
                let shape = header.shape.map(|extent| extent as u64);
                npyz::WriteOptions::new_header_only()
                    .dtype(dtype)
                    .shape(&shape)
                    .writer(&mut file)
                    .write_header_only()?;
                file.stream_position()?
            }
            Format::Tiff => tiff::create(path, header)?.stream_position()?,
            Format::Hdf5 => hdf5::create(path, header)?,
            Format::Slices => fs::create_dir(path).map(|()| 0)?,
        })
    }

    pub fn open(format: Format, path: PathBuf, start: u64) -> Result<Self> {
        Ok(match format {
            Format::Slices => Writer::Slices(path),
            _ => Writer::File(Body::open(&path, start)?),
        })
    }

    pub fn write(&self, planes: Range<usize>, pixels: Pixels<'_>, header: &Header) -> Result<()> {
        let [count, rows, columns] = header.shape;
        let shares = Vec::from_iter(
            (0..rows * columns)
                .step_by(SHARE)
                .map(|first| first..(first + SHARE).min(rows * columns)),
        );
        let offset = |plane, pixel| (plane * rows * columns + pixel) as u64 * header.pixel_bytes();
        if let Writer::File(body) = self {
            body.claim(offset(planes.start, 0)..offset(planes.end, 0))?;
        }
        planes.into_par_iter().with_max_len(1).try_for_each(|plane| match self {
            Writer::File(body) => shares.par_iter().try_for_each(|share| {
                let write = |bytes: &[u8]| body.write(offset(plane, share.start), bytes);
                Ok(stored(&pixels(plane, share.clone())?, header, write)?)
            }),
            Writer::Slices(folder) => {
                let path = folder.join(slices::name(plane, count));
                let one = Header { shape: [1, rows, columns], json: None, ..*header };
                let mut file = tiff::create(&path, &one)?;
                shares.iter().try_for_each(|share| {
                    Ok(stored(&pixels(plane, share.clone())?, header, |bytes| {
                        file.write_all(bytes)
                    })?)
                })
            }
        })
    }
}

/// Passes on the bytes that the file has for these pixels.
fn stored<T>(pixels: &[f32], header: &Header, take: impl FnOnce(&[u8]) -> T) -> T {
    let steps: Option<Vec<u16>> = header.calibration.map(|[offset, step]| {
        // The cast rounds down, and clamps.
        pixels.iter().map(|&pixel| ((f64::from(pixel) - offset) / step + 0.5) as u16).collect()
    });
    take(steps.as_deref().map_or(bytemuck::cast_slice(pixels), bytemuck::cast_slice))
}
