//! A picture of a volume's three central slices.

use std::path::Path;

use ndarray::{Array2, ArrayView3, Axis, s};

use super::picture::{GAP, Picture, greys};
use crate::data::{Region, Shape, Sink};
use crate::error::Result;
use crate::geometry::Grid;

/// A PNG of the central slices across z, y and x, side by side and in true proportion.
/// It is a [`Sink`] that keeps only those slices.
#[derive(Debug)]
pub struct Preview {
    file: Picture,
    grid: Grid,
    slices: [Array2<f32>; 3],
}

/// The axes of the slice across `axis`.
fn others(axis: usize) -> [usize; 2] {
    [usize::from(axis == 0), 2 - usize::from(axis == 2)]
}

impl Preview {
    /// An earlier preview is replaced; any other file only if `overwrite` is set.
    pub fn create(path: impl AsRef<Path>, grid: &Grid, overwrite: bool) -> Result<Self> {
        let slices =
            [0, 1, 2].map(|axis| Array2::zeros(others(axis).map(|other| grid.shape()[other])));
        Ok(Self { file: Picture::create(path.as_ref(), overwrite)?, grid: *grid, slices })
    }

    /// Writes the picture. Its greys span the slices' values but for half a percent at each end.
    pub fn finish(self) -> Result<()> {
        self.file.write(&self.draw())
    }

    fn draw(&self) -> Array2<u8> {
        let grey_of = greys(&self.slices);

        let (shape, voxel_mm) = (self.grid.shape(), self.grid.voxel_mm());
        // A lone slice has no height to show.
        let mm = [0, 1, 2]
            .map(|axis| if shape[axis] == 1 { 0.0 } else { shape[axis] as f64 * voxel_mm[axis] });
        let longest = shape.into_iter().max().unwrap_or(1);
        let side = (longest * 256usize.div_ceil(longest)).min(1024) as f64;
        let pixels = mm.map(|length| {
            ((length / mm.into_iter().fold(0.0, f64::max) * side).round() as usize).max(1)
        });

        let mut picture =
            Array2::zeros([pixels[0].max(pixels[1]), 2 * pixels[2] + pixels[1] + 2 * GAP]);
        let mut left = 0;
        for (axis, slice) in self.slices.iter().enumerate() {
            let [height, width] = others(axis).map(|other| pixels[other]);
            let top = (picture.nrows() - height) / 2;
            for ((row, column), grey) in
                picture.slice_mut(s![top..top + height, left..left + width]).indexed_iter_mut()
            {
                let value = slice[[row * slice.nrows() / height, column * slice.ncols() / width]];
                *grey = grey_of(value);
            }
            left += width + GAP;
        }
        picture
    }
}

impl Sink for Preview {
    fn shape(&self) -> Shape {
        self.grid.shape()
    }

    fn write(&mut self, region: Region, from: ArrayView3<'_, f32>) -> Result<()> {
        region.check_within(self.grid.shape())?;
        for (axis, slice) in self.slices.iter_mut().enumerate() {
            let (central, [rows, columns]) =
                (self.grid.shape()[axis] / 2, others(axis).map(|other| region.range(other)));
            if region.range(axis).contains(&central) {
                slice
                    .slice_mut(s![rows, columns])
                    .assign(&from.index_axis(Axis(axis), central - region.origin[axis]));
            }
        }
        Ok(())
    }
}
