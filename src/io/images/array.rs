//! Any [`Source`] as a stack of images.

use std::fmt;

use ndarray::Array3;

use super::Stack;
use crate::data::{Region, Shape, Source};
use crate::error::Result;
use crate::gpu_array::GpuArray;

pub(super) struct Wrapped<S>(pub S);

impl<S: Source + Send> Stack for Wrapped<S> {
    fn shape(&self) -> Shape {
        self.0.shape()
    }

    fn has_integers(&self) -> bool {
        false
    }

    fn read(&self, region: Region) -> Result<Array3<f32>> {
        let mut images = Array3::zeros(region.shape);
        self.0.read(region, images.view_mut()).map(|()| images)
    }

    fn on_gpu(&self) -> Option<GpuArray> {
        self.0.on_gpu().filter(|array| array.shape == self.0.shape())
    }
}

impl<S: Source> fmt::Debug for Wrapped<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Source({:?})", self.0.shape())
    }
}
