//! Puts planes into each format.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use npyz::{AutoSerialize, WriterBuilder};

use super::{slices, tiff};
use crate::data::Shape;
use crate::io::hdf5;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// What a file says of its array.
#[derive(Clone)]
pub(in crate::io) struct Header {
    pub shape: Shape,
    pub voxel_mm: Option<[f64; 3]>,
    /// If it holds `u16`: the value of 0, and the step from one to the next.
    pub calibration: Option<[f64; 2]>,
    pub json: Option<String>,
}

impl Header {
    pub(super) fn new(shape: Shape) -> Self {
        Self { shape, voxel_mm: None, calibration: None, json: None }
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

pub(super) enum Writer {
    /// After its header, in this machine's byte order.
    Plain(File),
    Hdf5(hdf5::Writer),
    /// The folder, and the next slice's number.
    Slices(PathBuf, usize),
}

impl Writer {
    pub fn new(format: Format, path: PathBuf, header: &Header) -> Result<Self> {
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
                Writer::Plain(file)
            }
            Format::Tiff => Writer::Plain(tiff::create(&path, header)?),
            Format::Hdf5 => Writer::Hdf5(hdf5::Writer::create(&path, header)?),
            Format::Slices => {
                fs::create_dir(&path)?;
                Writer::Slices(path, 0)
            }
        })
    }

    pub fn plane(&mut self, pixels: &[f32], header: &Header) -> Result<()> {
        let steps: Option<Vec<u16>> = header.calibration.map(|[offset, step]| {
            // The cast rounds down, and clamps.
            pixels.iter().map(|&pixel| ((f64::from(pixel) - offset) / step + 0.5) as u16).collect()
        });
        let bytes = steps.as_deref().map_or(bytemuck::cast_slice(pixels), bytemuck::cast_slice);
        match self {
            Writer::Plain(file) => file.write_all(bytes)?,
            Writer::Hdf5(file) => file.plane(bytes)?,
            Writer::Slices(folder, next) => {
                let [planes, rows, columns] = header.shape;
                let path = folder.join(slices::name(*next, planes));
                tiff::create(&path, &Header { shape: [1, rows, columns], json: None, ..*header })?
                    .write_all(bytes)?;
                *next += 1;
            }
        }
        Ok(())
    }

    pub fn close(self) -> Result<()> {
        if let Writer::Hdf5(file) = self { Ok(file.close()?) } else { Ok(()) }
    }
}
