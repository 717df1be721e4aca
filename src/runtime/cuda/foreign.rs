//! Work on a caller's own arrays and streams: copies of any strides, and waits between streams.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex, PoisonError};

use cudarc::driver::{CudaEvent, CudaFunction, CudaStream, result, sys};
use cudarc::nvrtc::Ptx;
use ndarray::{ArrayView3, ArrayViewMut3, s};

use super::arena::Arena;
use super::handles::{Call, Parameter};
use super::{During, Gpu, cubins};
use crate::codegen::STRIDED_COPY;
use crate::data::{Region, Shape, Sink, Source, elements};
use crate::error::{Result, require};
use crate::gpu_array::{GpuArray, Stream};

/// The elements that go to or from the host at a time.
const STAGED: usize = 1 << 20;

/// Restores the thread's current GPU when it is dropped. PyTorch and CuPy take theirs from the
/// driver, and must not find it changed.
pub(crate) struct CurrentGpu(sys::CUcontext);

impl CurrentGpu {
    /// The driver must have been found.
    pub fn keep() -> Self {
        Self(result::ctx::get_current().ok().flatten().unwrap_or(std::ptr::null_mut()))
    }
}

impl Drop for CurrentGpu {
    fn drop(&mut self) {
        // SAFETY: the context is the one that the thread had, or none.
        let _ = unsafe { result::ctx::set_current(self.0) };
    }
}

impl Stream {
    /// Makes the work that is queued on this stream from now on wait for what another stream of its
    /// GPU has now.
    pub fn follow(self, other: Stream) -> Result<()> {
        require!(self.gpu() == other.gpu(), "{self:?} and {other:?} are on different GPUs");
        order(&Copier::on(self.gpu())?.event()?, other.raw(), self.raw())
    }

    /// Waits for its work.
    pub fn synchronize(self) -> Result<()> {
        let _selected = Copier::on(self.gpu())?;
        // SAFETY: the stream is live, as `Stream::new` was promised.
        unsafe { result::stream::synchronize(self.raw()) }.during("waiting for a stream")
    }

    pub(super) fn raw(self) -> sys::CUstream {
        self.handle as _
    }

    /// A capture would keep the addresses of memory that lives only as long as the loaded plan.
    pub(super) fn check_not_captured(self) -> Result<()> {
        let mut status = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the stream is live, and the pointer is valid for writes.
        let asked = unsafe { sys::cuStreamIsCapturing(self.raw(), &mut status) };
        asked.result().during("asking about a stream")?;
        require!(
            status == sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE,
            "a run cannot be captured in a CUDA graph; start it outside the capture"
        );
        Ok(())
    }
}

/// Makes one stream wait for what another has now. Both must be live streams of the event's context.
pub(super) fn order(event: &CudaEvent, first: sys::CUstream, then: sys::CUstream) -> Result<()> {
    let plain = sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
    // SAFETY: the event and both streams are live. A wait is for the event as it is now.
    unsafe {
        result::event::record(event.cu_event(), first)
            .and_then(|()| result::stream::wait_event(then, event.cu_event(), plain))
    }
    .during("ordering streams")
}

/// What copies need on one GPU. It is made once, and kept for the rest of the process.
pub(super) struct Copier {
    gpu: Gpu,
    kernel: CudaFunction,
    /// A stream, and memory through which strided arrays pass to and from the host.
    staging: Mutex<(Arc<CudaStream>, Arena)>,
}

/// A copier whose GPU is the thread's current one for now.
pub(super) struct Selected(
    &'static Copier,
    #[expect(dead_code, reason = "it acts on drop")] CurrentGpu,
);

impl Deref for Selected {
    type Target = Copier;

    fn deref(&self) -> &Copier {
        self.0
    }
}

impl Copier {
    pub fn on(number: usize) -> Result<Selected> {
        static ALL: Mutex<BTreeMap<usize, &Copier>> = Mutex::new(BTreeMap::new());
        let mut all = ALL.lock().unwrap_or_else(PoisonError::into_inner);
        if all.is_empty() {
            super::count()?;
        }
        let current = CurrentGpu::keep();
        let copier = match all.get(&number) {
            Some(&known) => known,
            None => *all.entry(number).or_insert(Box::leak(Box::new(Self::new(number)?))),
        };
        copier.gpu.context.bind_to_thread().during("selecting the device")?;
        Ok(Selected(copier, current))
    }

    fn new(number: usize) -> Result<Self> {
        let gpu = Gpu::open(number)?;
        let cubin = cubins::cubin(&gpu.nvrtc, STRIDED_COPY, gpu.architecture)?.0;
        let module = gpu.context.load_module(Ptx::from_binary(cubin));
        let kernel =
            module.and_then(|own| own.load_function("strided")).during("loading a kernel")?;
        let stream = gpu.context.new_stream().during("creating a stream")?;
        let memory = Arena::new(&stream, 4 * STAGED as u64)?;
        Ok(Self { gpu, kernel, staging: Mutex::new((stream, memory)) })
    }

    fn event(&self) -> Result<CudaEvent> {
        self.gpu.context.new_event(None).during("creating an event")
    }

    /// Queues a copy between two arrays of one shape.
    pub fn copy(&self, stream: &CudaStream, from: GpuArray, to: GpuArray) -> Result<()> {
        if from.is_dense() && to.is_dense() {
            // SAFETY: `GpuArray::new` was promised that both are valid, and they are of one size.
            let queued = unsafe {
                sys::cuMemcpyAsync(
                    to.address,
                    from.address,
                    from.bytes() as usize,
                    stream.cu_stream(),
                )
            };
            return queued.result().during("copying an array");
        }
        let distance =
            |array: &GpuArray, axis: usize| match (array.shape[axis], array.strides[axis]) {
                (1, _) | (_, 0) => usize::MAX,
                (_, stride) => stride.unsigned_abs(),
            };
        let mut axes = [0, 1, 2];
        axes.sort_by_key(|&axis| std::cmp::Reverse(distance(&to, axis)));
        axes[..2].sort_by_key(|&axis| std::cmp::Reverse(distance(&from, axis)));
        let [from, to] = [from, to].map(|array| array.permuted(axes));
        let [planes, rows, columns] = from.shape;
        let squares = planes * rows.div_ceil(32) * columns.div_ceil(32);
        let words = ([to.address, from.address].into_iter())
            .chain(from.shape.map(|extent| extent as u64))
            .chain(to.strides.into_iter().chain(from.strides).map(|stride| stride as u64));
        let call = Call {
            function: self.kernel.clone(),
            blocks: [squares.min(1 << 20) as u32, 1, 1],
            threads: [256, 1, 1],
            shared_bytes: 0,
            parameters: words.map(Parameter::Word).collect(),
        };
        call.launch(stream, 0, 0)
    }

    /// Calls `stage` for each piece of an array that fits the staging memory, after the work on the
    /// array's stream. It also gets that memory, as an arena and as an array, and its stream.
    fn in_pieces(
        &self,
        array: GpuArray,
        mut stage: impl FnMut(Region, &Arena, GpuArray, &CudaStream) -> Result<()>,
    ) -> Result<()> {
        let (stream, memory) = &*self.staging.lock().unwrap_or_else(PoisonError::into_inner);
        order(&self.event()?, array.stream.raw(), stream.cu_stream())?;
        let mut pending = vec![Region::new([0; 3], array.shape)];
        while let Some(mut piece) = pending.pop() {
            while let Some(axis) =
                (0..3).find(|&axis| piece.shape[axis] > 1 && elements(piece.shape) > STAGED)
            {
                let mut rest = piece;
                piece.shape[axis] /= 2;
                rest.origin[axis] += piece.shape[axis];
                rest.shape[axis] -= piece.shape[axis];
                pending.push(rest);
            }
            if elements(piece.shape) > 0 {
                stage(piece, memory, memory.array(0, piece.shape, None), stream)?;
            }
        }
        stream.synchronize().during("copying an array")
    }
}

impl GpuArray {
    /// Fills it from another array of its shape on its GPU, after the work on both their streams.
    /// It waits for the copy.
    pub fn copy_from(&mut self, other: &GpuArray) -> Result<()> {
        require!(
            (self.shape, self.stream.gpu()) == (other.shape, other.stream.gpu()),
            "an array of {:?} on cuda:{} cannot be filled from one of {:?} on cuda:{}",
            self.shape,
            self.stream.gpu(),
            other.shape,
            other.stream.gpu()
        );
        let copier = Copier::on(self.stream.gpu())?;
        let (stream, _) = &*copier.staging.lock().unwrap_or_else(PoisonError::into_inner);
        for own in [self.stream, other.stream] {
            order(&copier.event()?, own.raw(), stream.cu_stream())?;
        }
        copier.copy(stream, *other, *self)?;
        stream.synchronize().during("copying an array")
    }
}

impl Source for GpuArray {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn read(&self, region: Region, mut into: ArrayViewMut3<'_, f32>) -> Result<()> {
        region.check_within(self.shape)?;
        let (copier, wanted) = (Copier::on(self.stream.gpu())?, self.part(region));
        copier.in_pieces(wanted, |piece, memory, staged, stream| {
            copier.copy(stream, wanted.part(piece), staged)?;
            let mut numbers = crate::memory::zeros(piece.shape)?;
            memory.read(0, numbers.as_slice_mut().expect("just made"))?;
            into.slice_mut(s![piece.range(0), piece.range(1), piece.range(2)]).assign(&numbers);
            Ok(())
        })
    }

    fn on_gpu(&self) -> Option<GpuArray> {
        Some(*self)
    }
}

impl Sink for GpuArray {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn write(&mut self, region: Region, from: ArrayView3<'_, f32>) -> Result<()> {
        region.check_within(self.shape)?;
        let (copier, wanted) = (Copier::on(self.stream.gpu())?, self.part(region));
        copier.in_pieces(wanted, |piece, memory, staged, stream| {
            let numbers = from.slice(s![piece.range(0), piece.range(1), piece.range(2)]);
            memory
                .write(0, numbers.as_standard_layout().as_slice().expect("in standard layout"))?;
            copier.copy(stream, staged, wanted.part(piece))
        })
    }

    fn on_gpu(&self) -> Option<GpuArray> {
        Some(*self)
    }
}
