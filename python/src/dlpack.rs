//! Arrays on a GPU, as DLPack describes them.

use std::ffi::c_void;
use std::sync::Arc;

use pyo3::exceptions::{PyIndexError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use sinograph::GpuArray;

use crate::errors::Raise;

/// `DLTensor`, with which a `DLManagedTensor` starts.
#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device: [i32; 2],
    axes: i32,
    code_and_bits: [u8; 2],
    lanes: u16,
    shape: *const i64,
    /// Null if it is row-major.
    strides: *const i64,
    byte_offset: u64,
}

/// Device memory, and managed memory.
const CUDA: [i32; 2] = [2, 13];
const FLOAT32: [u8; 2] = [2, 32];

/// Its extent and its stride.
type Axis = (usize, isize);

/// The axes of a row-major array.
fn dense(shape: &[usize]) -> Vec<Axis> {
    (0..shape.len())
        .map(|at| (shape[at], shape[at + 1..].iter().product::<usize>() as isize))
        .collect()
}

/// A framework's CUDA stream.
#[pyclass(frozen)]
pub struct Stream(pub sinograph::Stream);

#[pymethods]
impl Stream {
    #[new]
    fn new(gpu: usize, handle: usize) -> Self {
        // SAFETY: `_frameworks.py` passes only the streams that a framework works on, and holds them
        // during a call.
        Self(unsafe { sinograph::Stream::new(gpu, handle) })
    }

    fn follow(&self, other: &Self) -> PyResult<()> {
        self.0.follow(other.0).raise()
    }

    fn synchronize(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.synchronize()).raise()
    }
}

/// A view of a framework's array, with those of NumPy's methods that a batch needs. The capsule is
/// not consumed, so its own destructor releases the array.
#[pyclass(frozen)]
pub struct OnGpu {
    pub capsule: Arc<Py<PyAny>>,
    stream: sinograph::Stream,
    address: u64,
    axes: Vec<Axis>,
}

#[pymethods]
impl OnGpu {
    #[new]
    fn new(capsule: &Bound<'_, PyCapsule>, stream: &Stream) -> PyResult<Self> {
        let pointer = capsule.pointer_checked(Some(c"dltensor"))?;
        // SAFETY: a capsule of this name holds a `DLManagedTensor` for as long as it lives.
        let tensor = unsafe { pointer.cast::<Tensor>().as_ref() };
        let address = tensor.data as u64 + tensor.byte_offset;
        let is_here =
            CUDA.contains(&tensor.device[0]) && tensor.device[1] as usize == stream.0.gpu();
        if !is_here || (tensor.code_and_bits, tensor.lanes, address % 4) != (FLOAT32, 1, 0) {
            return Err(PyValueError::new_err(
                "the array must be aligned float32 on its stream's GPU",
            ));
        }
        let places = 0..tensor.axes as usize;
        // SAFETY: the shape has a number for each axis, and so have any strides.
        let axes = unsafe {
            let shape = Vec::from_iter(places.clone().map(|at| *tensor.shape.add(at) as usize));
            match tensor.strides.is_null() {
                true => dense(&shape),
                false => places.map(|at| (shape[at], *tensor.strides.add(at) as isize)).collect(),
            }
        };
        let capsule = Arc::new(capsule.clone().into_any().unbind());
        Ok(Self { capsule, stream: stream.0, address, axes })
    }

    fn __getitem__(&self, index: usize) -> PyResult<Self> {
        let first = self.axes.first().filter(|&&(extent, _)| index < extent);
        let &(_, stride) = first.ok_or_else(|| PyIndexError::new_err(index))?;
        let address = self.address.wrapping_add_signed(4 * (index as isize * stride) as i64);
        Ok(Self { capsule: self.capsule.clone(), address, axes: self.axes[1..].into(), ..*self })
    }

    /// None unless it is dense, or only axes of one element come and go.
    fn reshape(&self, shape: Vec<usize>) -> Option<Self> {
        let long = |axes: &[Axis]| Vec::from_iter(axes.iter().copied().filter(|axis| axis.0 != 1));
        let (extents, own) =
            (Vec::from_iter(self.axes.iter().map(|axis| axis.0)), long(&self.axes));
        let is_dense = own == long(&dense(&extents));
        let axes = if is_dense
            && shape.iter().product::<usize>() == extents.iter().product::<usize>()
        {
            dense(&shape)
        } else {
            let mut own = own.into_iter();
            let mut next = |extent| {
                if extent == 1 { Some((1, 0)) } else { own.next().filter(|axis| axis.0 == extent) }
            };
            let axes = shape.into_iter().map(&mut next).collect::<Option<_>>()?;
            own.next().is_none().then_some(axes)?
        };
        Some(Self { capsule: self.capsule.clone(), axes, ..*self })
    }

    fn swapaxes(&self, first: usize, second: usize) -> Self {
        let mut axes = self.axes.clone();
        axes.swap(first, second);
        Self { capsule: self.capsule.clone(), axes, ..*self }
    }
}

impl OnGpu {
    /// It is valid while the capsule is held.
    pub fn array(&self) -> PyResult<GpuArray> {
        let axes: [_; 3] = self.axes[..]
            .try_into()
            .map_err(|_| PyValueError::new_err("the array must have three axes"))?;
        let (shape, strides) = (axes.map(|axis| axis.0), axes.map(|axis| axis.1));
        // SAFETY: DLPack vouches for the elements. PyTorch and CuPy reuse memory in the order of its
        // stream, `_frameworks.py` holds JAX's until the stream is done, and outputs are new arrays.
        Ok(unsafe { GpuArray::new(self.stream, self.address, shape, Some(strides)) })
    }
}
