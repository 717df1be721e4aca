//! A plan's memory on a GPU or pinned on the host, and the copies between any two of them.
//!
//! All have addresses in one space, so the driver finds each copy's direction itself.

use std::sync::Arc;

use bytemuck::Pod;
use cudarc::driver::sys::CUmemorytype::{CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_UNIFIED};
use cudarc::driver::{CudaContext, CudaStream, result, sys};

use memmap2::MmapMut;
use rayon::prelude::*;

use super::During;
use crate::data::{Bytes, Shape};
use crate::error::{Error, Result};
use crate::gpu_array::{GpuArray, Stream};
use crate::runtime::Runs;

/// The driver takes no longer distance between two runs.
const LONGEST_PITCH: u64 = i32::MAX as u64;

pub(super) struct Arena {
    stream: Arc<CudaStream>,
    address: sys::CUdeviceptr,
    bytes: u64,
    kind: Kind,
}

enum Kind {
    Device,
    /// A caller's memory on the device, which may be another for each run.
    Borrowed,
    Host {
        pages: MmapMut,
        is_pinned: bool,
    },
}

impl Arena {
    pub fn new(stream: &Arc<CudaStream>, bytes: u64) -> Result<Self> {
        stream.context().bind_to_thread().during("selecting the device")?;
        // SAFETY: the memory is only ever seen as floats, for which any bits are valid.
        let address = unsafe { result::malloc_sync(bytes as usize) }.allocating(
            stream.context(),
            bytes,
            "allocating the plan's memory",
        )?;
        Ok(Self { stream: stream.clone(), address, bytes, kind: Kind::Device })
    }

    /// One with no memory yet. It must be moved before each run.
    pub fn borrowed(stream: &Arc<CudaStream>, bytes: u64) -> Self {
        Self { stream: stream.clone(), address: 0, bytes, kind: Kind::Borrowed }
    }

    pub fn is_borrowed(&self) -> bool {
        matches!(self.kind, Kind::Borrowed)
    }

    /// None unless it is borrowed.
    pub fn move_to(&mut self, address: u64) -> Option<()> {
        self.is_borrowed().then(|| self.address = address)
    }

    /// Some rows of floats in it, with their planes `pitch` bytes apart or else with no gaps.
    pub fn array(&self, offset: u64, shape: Shape, pitch: Option<u64>) -> GpuArray {
        let [planes, rows, columns] = shape.map(|extent| extent as u64);
        let pitch = pitch.unwrap_or(4 * rows * columns);
        let address = self.address(offset, (planes - 1) * pitch + 4 * rows * columns);
        let (gpu, handle) = (self.stream.context().ordinal(), self.stream.cu_stream() as usize);
        let strides = [pitch / 4, columns, 1].map(|stride| stride as isize);
        // SAFETY: the range lies in the arena, which outlives the work on its stream.
        unsafe { GpuArray::new(Stream::new(gpu, handle), address, shape, Some(strides)) }
    }

    /// Host memory that every GPU can reach. The driver's own allocation takes ten times as long,
    /// and its small pages copy more slowly. Windows and WSL limit what can be pinned; the rest
    /// stays unpinned, and the driver copies it through buffers of its own.
    pub fn pinned(stream: &Arc<CudaStream>, bytes: u64) -> Result<Self> {
        let mut pages = MmapMut::map_anon(bytes as usize).map_err(|error| {
            Error::Device(format!(
                "cannot allocate {} of host memory ({error}); lower the host budget",
                Bytes(bytes)
            ))
        })?;
        #[cfg(target_os = "linux")]
        let _ = pages.advise(memmap2::Advice::HugePage);
        // The driver would fault them in one by one.
        pages
            .par_chunks_mut(2 << 20)
            .for_each(|run| run.iter_mut().step_by(4096).for_each(|byte| *byte = 1));
        stream.context().bind_to_thread().during("selecting the device")?;
        // SAFETY: the pages are ours, and stay mapped until `drop` has unregistered them.
        let pinned = unsafe {
            sys::cuMemHostRegister_v2(
                pages.as_mut_ptr().cast(),
                pages.len(),
                sys::CU_MEMHOSTREGISTER_PORTABLE,
            )
        };
        let (address, is_pinned) = (pages.as_mut_ptr() as u64, pinned.result().is_ok());
        Ok(Self { stream: stream.clone(), address, bytes, kind: Kind::Host { pages, is_pinned } })
    }

    /// Whether it is host memory that the driver has refused to pin.
    pub fn is_unpinned(&self) -> bool {
        matches!(self.kind, Kind::Host { is_pinned: false, .. })
    }

    fn is_on_host(&self) -> bool {
        matches!(self.kind, Kind::Host { .. })
    }

    /// Its bytes if it is on the host, or else none. No copy of them may be queued.
    pub fn on_host(&mut self) -> &mut [u8] {
        if let Kind::Host { pages, .. } = &mut self.kind { pages } else { &mut [] }
    }

    /// The same, only to be read.
    pub fn seen_on_host(&self) -> &[u8] {
        if let Kind::Host { pages, .. } = &self.kind { pages } else { &[] }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn address(&self, offset: u64, bytes: u64) -> sys::CUdeviceptr {
        assert!(offset + bytes <= self.bytes, "a plan stays inside its arena");
        self.address + offset
    }

    /// Queues the filling of `count` words on a device.
    pub fn fill(&self, stream: &CudaStream, offset: u64, word: u32, count: u64) -> Result<()> {
        let address = self.address(offset, 4 * count);
        stream.context().bind_to_thread().during("selecting the device")?;
        // SAFETY: the range lies in the arena, which outlives the stream's work.
        unsafe { sys::cuMemsetD32Async(address, word, count as usize, stream.cu_stream()) }
            .result()
            .during("setting memory")
    }

    /// Queues the zeroing of some bytes on a device.
    pub fn clear(&self, stream: &CudaStream, offset: u64, bytes: u64) -> Result<()> {
        let address = self.address(offset, bytes);
        // SAFETY: as in `fill`.
        unsafe { result::memset_d8_async(address, 0, bytes as usize, stream.cu_stream()) }
            .during("setting memory")
    }

    /// Copies from the arena, and waits for that.
    pub fn read(&self, offset: u64, numbers: &mut [impl Pod]) -> Result<()> {
        let bytes = size_of_val(numbers);
        // SAFETY: the range lies in the arena, and the slice is borrowed until the copy has ended.
        unsafe {
            self.copy_now(numbers.as_mut_ptr() as u64, self.address(offset, bytes as u64), bytes)
        }
    }

    /// Copies into the arena, and waits for that.
    pub fn write(&self, offset: u64, numbers: &[impl Pod]) -> Result<()> {
        let bytes = size_of_val(numbers);
        // SAFETY: as in `read`.
        unsafe { self.copy_now(self.address(offset, bytes as u64), numbers.as_ptr() as u64, bytes) }
    }

    /// # Safety
    ///
    /// Both addresses must be valid for so many bytes.
    unsafe fn copy_now(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        self.stream.context().bind_to_thread().during("selecting the device")?;
        // SAFETY: the caller's promise holds until the copy has ended.
        let queued = unsafe { sys::cuMemcpyAsync(to, from, bytes, self.stream.cu_stream()) };
        queued.result().and(self.stream.synchronize()).during("copying between host and device")
    }

    /// Queues a copy from this arena to another, or within it. Between two GPUs it goes peer to
    /// peer if that is enabled, and through the driver's own buffers if not.
    pub fn send(&self, to: &Arena, stream: &CudaStream, mut runs: Runs) -> Result<()> {
        if runs.from.1 == runs.bytes && runs.to.1 == runs.bytes {
            (runs.count, runs.bytes) = (1, runs.count * runs.bytes);
        }
        let Runs { count, bytes, from: (source, source_pitch), to: (destination, pitch) } = runs;
        let from = self.address(source.offset, (count - 1) * source_pitch + bytes);
        let into = to.address(destination.offset, (count - 1) * pitch + bytes);
        let is_peer = !self.is_on_host() && !to.is_on_host() && !std::ptr::eq(self, to);
        let ([from_context, context], stream) =
            ([self, to].map(|arena| arena.stream.context().cu_ctx()), stream.cu_stream());
        let queued = if count == 1 || source_pitch.max(pitch) > LONGEST_PITCH {
            (0..count).try_for_each(|run| {
                let (into, from, bytes) =
                    (into + run * pitch, from + run * source_pitch, bytes as usize);
                // SAFETY: both ranges lie in their arenas, which outlive the stream's work.
                unsafe {
                    match is_peer {
                        true => {
                            sys::cuMemcpyPeerAsync(into, context, from, from_context, bytes, stream)
                                .result()
                        }
                        false => sys::cuMemcpyAsync(into, from, bytes, stream).result(),
                    }
                }
            })
        } else {
            let kind = if is_peer { CU_MEMORYTYPE_DEVICE } else { CU_MEMORYTYPE_UNIFIED };
            // The two calls' descriptions differ only in their last fields.
            macro_rules! describe {
                ($name:ident { $($field:ident: $value:expr),+ }) => {
                    sys::$name {
                        srcXInBytes: 0, srcY: 0, srcMemoryType: kind, srcHost: std::ptr::null(), srcDevice: from,
                        srcArray: std::ptr::null_mut(), srcPitch: source_pitch as usize,
                        dstXInBytes: 0, dstY: 0, dstMemoryType: kind, dstHost: std::ptr::null_mut(), dstDevice: into,
                        dstArray: std::ptr::null_mut(), dstPitch: pitch as usize,
                        WidthInBytes: bytes as usize, $($field: $value),+
                    }
                };
            }
            let rows = count as usize;
            let peer = describe!(CUDA_MEMCPY3D_PEER {
                Height: rows,
                Depth: 1,
                srcZ: 0,
                srcLOD: 0,
                srcContext: from_context,
                srcHeight: rows,
                dstZ: 0,
                dstLOD: 0,
                dstContext: context,
                dstHeight: rows
            });
            // SAFETY: as above; the driver reads the description before it returns.
            unsafe {
                match is_peer {
                    true => sys::cuMemcpy3DPeerAsync(&peer, stream).result(),
                    false => {
                        sys::cuMemcpy2DAsync_v2(&describe!(CUDA_MEMCPY2D { Height: rows }), stream)
                            .result()
                    }
                }
            }
        };
        queued.during("copying a tile")
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        let _ = self.stream.context().bind_to_thread().and(self.stream.synchronize());
        // SAFETY: the address is freed only here, and no queued work is left to use it.
        let _ = unsafe {
            match self.kind {
                Kind::Device => result::free_sync(self.address),
                Kind::Host { is_pinned: true, .. } => {
                    sys::cuMemHostUnregister(self.address as *mut _).result()
                }
                Kind::Host { .. } | Kind::Borrowed => Ok(()),
            }
        };
    }
}

/// Lets one GPU reach another's memory directly, if the two allow it. Copies work either way.
pub(super) fn try_peer_access(from: &CudaContext, to: &CudaContext) {
    if from.ordinal() != to.ordinal() && from.bind_to_thread().is_ok() {
        // SAFETY: both contexts are live. The call refuses cards that cannot, and a second time.
        let _ = unsafe { sys::cuCtxEnablePeerAccess(to.cu_ctx(), 0) };
    }
}
