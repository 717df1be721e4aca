//! A picture of a volume's three central slices.

use std::iter::once;
use std::path::Path;

use ndarray::{Array2, ArrayView3, Axis, aview1, s};

use super::picture::{GAP, Picture, greys};
use crate::data::{Region, Shape, Sink};
use crate::error::Result;
use crate::geometry::Grid;
use crate::ranks::{Ranks, Topic};

/// In pixels.
const LONGEST_SIDE: usize = 1024;

/// A PNG of the central slices across z, y and x, side by side and in true proportion.
/// It is a [`Sink`] that keeps only those slices.
#[derive(Debug)]
pub struct Preview {
    file: Picture,
    shape: Shape,
    /// The length of each axis in the picture.
    pixels: Shape,
    slices: [Array2<f32>; 3],
}

/// The axes of the slice across `axis`.
fn others(axis: usize) -> [usize; 2] {
    [usize::from(axis == 0), 2 - usize::from(axis == 2)]
}

fn pixels(grid: &Grid) -> Shape {
    let (shape, voxel_mm) = (grid.shape(), grid.voxel_mm());
    // A lone slice has no height to show.
    let mm = [0, 1, 2]
        .map(|axis| if shape[axis] == 1 { 0.0 } else { shape[axis] as f64 * voxel_mm[axis] });
    let longest = shape.into_iter().max().unwrap_or(1);
    let side = (longest * 256usize.div_ceil(longest)).min(LONGEST_SIDE) as f64;
    mm.map(|length| ((length / mm.into_iter().fold(0.0, f64::max) * side).round() as usize).max(1))
}

impl Preview {
    /// An earlier preview is replaced; any other file only if `overwrite` is set.
    pub fn create(path: impl AsRef<Path>, grid: &Grid, overwrite: bool) -> Result<Self> {
        let (shape, pixels) = (grid.shape(), pixels(grid));
        // Of a long axis only the voxels that the picture shows are kept, so a huge slice takes no
        // memory.
        let kept =
            |axis: usize| if shape[axis] > LONGEST_SIDE { pixels[axis] } else { shape[axis] };
        let slices = [0, 1, 2].map(|axis| Array2::zeros(others(axis).map(kept)));
        Ok(Self { file: Picture::create(path.as_ref(), overwrite)?, shape, pixels, slices })
    }

    /// Writes the picture. Its greys span the slices' values but for half a percent at each end.
    pub fn finish(self) -> Result<()> {
        self.file.write(&self.draw())
    }

    /// The same for ranks that have each been given their own planes. The first writes it.
    pub(crate) fn finish_among(mut self, ranks: &Ranks) -> Result<()> {
        for slice in &mut self.slices {
            if !ranks.is_first() {
                // It has zeros where it has no planes. Each other row goes after its index.
                let rows = slice
                    .outer_iter()
                    .zip(0..)
                    .filter(|(row, _)| row.iter().any(|&own| own != 0.0));
                let words = rows.flat_map(|(row, index)| once(index).chain(row.mapv(f32::to_bits)));
                ranks.send(0, Topic::Job, words.collect())?;
                ranks.flush()?;
                continue;
            }
            for rank in ranks.others() {
                for words in ranks.receive(rank, Topic::Job)?.chunks(1 + slice.ncols()) {
                    slice
                        .row_mut(words[0] as usize)
                        .assign(&aview1(bytemuck::cast_slice(&words[1..])));
                }
            }
        }
        if ranks.is_first() { self.finish() } else { Ok(()) }
    }

    fn draw(&self) -> Array2<u8> {
        let (grey_of, pixels) = (greys(&self.slices), self.pixels);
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
        self.shape
    }

    fn write(&mut self, region: Region, from: ArrayView3<'_, f32>) -> Result<()> {
        region.check_within(self.shape)?;
        for (axis, slice) in self.slices.iter_mut().enumerate() {
            let central = self.shape[axis] / 2;
            if !region.range(axis).contains(&central) {
                continue;
            }
            // For each row or column of the slice that lies in the region, its place there.
            let places = |other: usize, kept: usize| {
                let voxels = (0..kept).map(|index| (index, index * self.shape[other] / kept));
                let inside = voxels.filter(|(_, voxel)| region.range(other).contains(voxel));
                Vec::from_iter(inside.map(|(index, voxel)| (index, voxel - region.origin[other])))
            };
            let ([down, across], plane) =
                (others(axis), from.index_axis(Axis(axis), central - region.origin[axis]));
            let columns = places(across, slice.ncols());
            for (row, y) in places(down, slice.nrows()) {
                columns.iter().for_each(|&(column, x)| slice[[row, column]] = plane[[y, x]]);
            }
        }
        Ok(())
    }
}
