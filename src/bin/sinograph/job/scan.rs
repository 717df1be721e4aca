//! The scan's file, and overrides of what it says.

use std::path::PathBuf;

use clap::Args;
use sinograph::Shape;
use sinograph::io::{Datasets, ScanFile};

use crate::console::{Failure, Outcome};
use crate::values::{self, Center};

#[derive(Args)]
pub struct InputOptions {
    /// A scan.toml, a scanner's own file (.h5, .nxs, .xtekct, .log, .pca, .mrc), or its folder
    input: PathBuf,
    /// Where an HDF5 file has its projections, flats, darks, angles or image-key; may be repeated
    #[arg(long, value_name = "ROLE=/PATH")]
    dataset: Vec<String>,
    /// The open beam's counts, in place of the scan's flats or white level
    #[arg(long, value_name = "COUNTS", value_parser = values::positive)]
    white_level: Option<f64>,
}

impl InputOptions {
    pub fn open(&self) -> Outcome<ScanFile> {
        let mut datasets = Datasets::default();
        for text in &self.dataset {
            let (role, name) = text.split_once('=').unwrap_or_default();
            *match role {
                "projections" => &mut datasets.projections,
                "flats" => &mut datasets.flats,
                "darks" => &mut datasets.darks,
                "angles" => &mut datasets.angles,
                "image-key" | "image_key" => &mut datasets.image_key,
                _ => {
                    return Err(Failure::Usage(format!(
                        "--dataset {text} has no role; write projections, flats, darks, angles or \
                         image-key, then = and the dataset's path"
                    )));
                }
            } = Some(name.into());
        }
        let file = ScanFile::open_with(&self.input, &datasets)?;
        Ok(self
            .white_level
            .into_iter()
            .try_fold(file, |file, level| file.with_white_level(level as f32))?)
    }
}

#[derive(Args)]
pub struct ScanOptions {
    /// The column, from 0 and before any crop or binning, that the central ray hits; or auto
    #[arg(long, value_name = "COLUMN", allow_negative_numbers = true, value_parser = values::center)]
    pub center: Option<Center>,
    /// A detector pixel's size: one length, or HEIGHT,WIDTH
    #[arg(long, value_name = "MM", value_parser = values::lengths::<2>)]
    pixel_mm: Option<[f64; 2]>,
    /// The volume's size in voxels
    #[arg(long, value_name = "Z,Y,X", value_parser = values::shape)]
    shape: Option<Shape>,
    /// A voxel's size: one length, or Z,Y,X
    #[arg(long, value_name = "MM", value_parser = values::lengths::<3>)]
    voxel_mm: Option<[f64; 3]>,
}

impl ScanOptions {
    /// All but an automatic center, which takes the images.
    pub fn apply(&self, mut file: ScanFile) -> Outcome<ScanFile> {
        if let Some(Center::Column(column)) = self.center {
            file = file.with_center_column(column)?;
        }
        if let Some(pixel_mm) = self.pixel_mm {
            file = file.with_pixel_mm(pixel_mm)?;
        }
        let file = self.shape.into_iter().fold(file, ScanFile::with_shape);
        Ok(self.voxel_mm.into_iter().fold(file, ScanFile::with_voxel_mm))
    }
}
