//! Overrides of what a scan's file says.

use clap::Args;
use sinograph::Shape;
use sinograph::io::ScanFile;

use crate::console::{Outcome, warn};

#[derive(Args)]
pub struct ScanOptions {
    /// The detector column, from 0, that the central ray hits
    #[arg(long, value_name = "COLUMN", allow_negative_numbers = true, value_parser = column)]
    center: Option<f64>,
    /// The volume's size in voxels
    #[arg(long, value_name = "Z,Y,X", value_parser = shape)]
    shape: Option<Shape>,
    /// A voxel's size: one length, or Z,Y,X
    #[arg(long, value_name = "MM", value_parser = voxel)]
    voxel_mm: Option<[f64; 3]>,
}

fn number(text: &str, is_valid: fn(f64) -> bool, what: &str) -> Result<f64, String> {
    text.trim()
        .parse()
        .ok()
        .filter(|&number| is_valid(number))
        .ok_or_else(|| format!("write {what} as a number"))
}

fn column(text: &str) -> Result<f64, String> {
    number(text, f64::is_finite, "a column")
}

fn shape(text: &str) -> Result<Shape, &'static str> {
    let counts: Option<Vec<usize>> =
        text.split(',').map(|count| count.trim().parse().ok().filter(|&count| count > 0)).collect();
    counts
        .and_then(|counts| counts.try_into().ok())
        .ok_or("write three positive whole numbers, such as 64,256,256")
}

fn voxel(text: &str) -> Result<[f64; 3], String> {
    let sizes = text
        .split(',')
        .map(|mm| number(mm, |mm| mm > 0.0 && mm.is_finite(), "each positive length"));
    match sizes.collect::<Result<Vec<_>, _>>()?[..] {
        [mm] => Ok([mm; 3]),
        [z, y, x] => Ok([z, y, x]),
        _ => Err("write one length or three, with decimal points".into()),
    }
}

impl ScanOptions {
    pub fn open(&self, path: &std::path::Path) -> Outcome<ScanFile> {
        let mut file = ScanFile::open(path)?;
        warn(file.warnings());
        if let Some(column) = self.center {
            file = file.with_center_column(column)?;
        }
        if let Some(shape) = self.shape {
            file = file.with_shape(shape);
        }
        if let Some(voxel_mm) = self.voxel_mm {
            file = file.with_voxel_mm(voxel_mm);
        }
        Ok(file)
    }
}
