//! Python's arrays of three axes as the library's sources and sinks.

use std::sync::Arc;

use numpy::{PyArray3, PyArrayMethods};
use pyo3::prelude::*;
use sinograph::ndarray::{ArrayView3, ArrayViewMut3, Ix3, RawArrayViewMut};
use sinograph::{GpuArray, Region, Result, Shape, Sink, Source};

use crate::dlpack::OnGpu;

/// It holds its Python object, so work that has been left to end by itself can still use it.
pub struct Array {
    place: Place,
    _owner: Arc<Py<PyAny>>,
}

enum Place {
    Host(RawArrayViewMut<f32, Ix3>),
    Gpu(GpuArray),
}

// SAFETY: the pointer is to plain numbers that the owner keeps alive, and only `&mut self` writes.
unsafe impl Send for Array {}
// SAFETY: as above.
unsafe impl Sync for Array {}

impl Array {
    /// From an aligned NumPy array of `float32`, or from an `OnGpu`.
    pub fn new(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        if let Ok(on_gpu) = object.cast::<OnGpu>() {
            let on_gpu = on_gpu.get();
            return Ok(Self { place: Place::Gpu(on_gpu.array()?), _owner: on_gpu.capsule.clone() });
        }
        let place = Place::Host(object.cast::<PyArray3<f32>>()?.as_raw_array_mut());
        Ok(Self { place, _owner: Arc::new(object.clone().unbind()) })
    }

    pub fn all(objects: &[Bound<'_, PyAny>]) -> PyResult<Vec<Self>> {
        objects.iter().map(Self::new).collect()
    }
}

impl Source for Array {
    fn shape(&self) -> Shape {
        match &self.place {
            Place::Host(view) => view.dim().into(),
            Place::Gpu(array) => Source::shape(array),
        }
    }

    fn read(&self, region: Region, into: ArrayViewMut3<'_, f32>) -> Result<()> {
        match &self.place {
            // SAFETY: the owner keeps it alive. As with NumPy's own functions, it is for the user not
            // to change an array from another thread during a call.
            Place::Host(view) => unsafe { view.raw_view().deref_into_view() }.read(region, into),
            Place::Gpu(array) => array.read(region, into),
        }
    }

    fn on_gpu(&self) -> Option<GpuArray> {
        if let Place::Gpu(array) = self.place { Some(array) } else { None }
    }
}

impl Sink for Array {
    fn shape(&self) -> Shape {
        Source::shape(self)
    }

    fn write(&mut self, region: Region, from: ArrayView3<'_, f32>) -> Result<()> {
        match &mut self.place {
            Place::Host(view) => {
                // SAFETY: an output is a new array, which nothing else sees until the call returns.
                unsafe { view.raw_view_mut().deref_into_view_mut() }.write(region, from)
            }
            Place::Gpu(array) => array.write(region, from),
        }
    }

    fn on_gpu(&self) -> Option<GpuArray> {
        Source::on_gpu(self)
    }
}
