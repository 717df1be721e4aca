//! A caller's own memory and streams on a GPU, as plain data. `runtime/cuda/foreign.rs` works on
//! them.

use crate::data::{Region, Shape, elements};
use crate::error::Result;

/// A CUDA stream of the caller's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stream {
    gpu: usize,
    pub(crate) handle: usize,
}

impl Stream {
    /// The `CUstream` or `cudaStream_t` with this handle, on the GPU with this number. Zero is the
    /// default stream.
    ///
    /// # Safety
    ///
    /// It must belong to that GPU's primary context, as all of the CUDA runtime's streams do, and
    /// must live for as long as this value or an array on it is used.
    pub unsafe fn new(gpu: usize, handle: usize) -> Self {
        /// It would mean another stream on each thread. The default one waits for them all.
        const PER_THREAD: usize = 2;
        Self { gpu, handle: if handle == PER_THREAD { 0 } else { handle } }
    }

    /// Its GPU's number.
    pub fn gpu(self) -> usize {
        self.gpu
    }
}

/// An array of `f32` in a GPU's memory, which is a [`Source`](crate::Source) and a
/// [`Sink`](crate::Sink).
///
/// A plan on that GPU alone copies it there, with no trip through the host. The run comes after the
/// work that is queued on the array's stream, and before the work that is queued on it later.
#[derive(Clone, Copy, Debug)]
pub struct GpuArray {
    pub(crate) stream: Stream,
    pub(crate) address: u64,
    pub(crate) shape: Shape,
    pub(crate) strides: [isize; 3],
}

impl GpuArray {
    /// The array whose first element is at `address`. The strides count elements, and may be zero
    /// or negative; without any it is row-major.
    ///
    /// # Safety
    ///
    /// Every element must be valid and aligned memory on the stream's GPU. It must stay so while
    /// this value is used, and until the stream has done the work that was queued by then. An
    /// output or a workspace must overlap neither itself nor another array of its run.
    pub unsafe fn new(
        stream: Stream,
        address: u64,
        shape: Shape,
        strides: Option<[isize; 3]>,
    ) -> Self {
        let row_major = [shape[1] * shape[2], shape[2], 1].map(|stride| stride as isize);
        Self { stream, address, shape, strides: strides.unwrap_or(row_major) }
    }

    /// The address of its first element.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Its GPU's number.
    pub fn gpu(&self) -> usize {
        self.stream.gpu
    }

    pub(crate) fn bytes(&self) -> u64 {
        4 * elements(self.shape) as u64
    }

    /// Whether it is row-major with no gaps.
    pub(crate) fn is_dense(&self) -> bool {
        let inner = |axis: usize| self.shape[axis + 1..].iter().product::<usize>() as isize;
        (0..3).all(|axis| self.shape[axis] == 1 || self.strides[axis] == inner(axis))
    }

    /// The region must lie within it.
    pub(crate) fn part(self, Region { origin, shape }: Region) -> Self {
        let offset: isize = (0..3).map(|axis| origin[axis] as isize * self.strides[axis]).sum();
        Self { address: self.address.wrapping_add_signed(4 * offset as i64), shape, ..self }
    }

    /// Every `step`-th plane.
    pub(crate) fn every(mut self, step: usize) -> Self {
        self.shape[0] = self.shape[0].div_ceil(step);
        self.strides[0] *= step as isize;
        self
    }

    /// Its axes in this order.
    pub(crate) fn permuted(self, axes: [usize; 3]) -> Self {
        let (shape, strides) =
            (axes.map(|axis| self.shape[axis]), axes.map(|axis| self.strides[axis]));
        Self { shape, strides, ..self }
    }
}

/// A caller's allocator on a GPU, such as PyTorch's, from which a
/// [job](crate::Job::volume_on_gpu) takes its volume and its working memory.
pub trait Pool: Sync {
    /// The stream that its arrays are on.
    fn stream(&self) -> Stream;

    /// How many bytes it could give now.
    fn available(&self) -> Result<u64>;

    /// A row-major array, aligned to 256 bytes.
    fn allocate(&self, shape: Shape) -> Result<GpuArray>;
}
