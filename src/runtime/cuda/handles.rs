//! Owning wrappers around the driver calls that cudarc offers only raw.
//!
//! Each waits for its own stream or event before freeing what queued work may still use. Work on
//! a plan's other streams has ended by then: the backend drops those first.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Arc, LazyLock};

use cudarc::driver::{CudaContext, CudaEvent, CudaFunction, CudaStream, DriverError, result, sys};

use super::During;
use super::arena::Arena;
use crate::error::Result;

/// The driver's CUDA version, as 1000 times major plus 10 times minor, if there is a driver.
pub(super) fn driver_version() -> Option<u32> {
    let mut version = 0;
    // SAFETY: loading the driver runs only its initialisers. The call is made only if it is
    // there, with a pointer valid for writes.
    let found = unsafe {
        sys::is_culib_present() && sys::cuDriverGetVersion(&mut version).result().is_ok()
    };
    found.then_some(version as u32)
}

/// Asks about a GPU without opening it. The driver must have counted its devices.
pub(super) fn attribute(number: usize, what: sys::CUdevice_attribute) -> Result<i32, DriverError> {
    // SAFETY: the device is one that the driver has just returned.
    unsafe { result::device::get_attribute(result::device::get(number as i32)?, what) }
}

/// The time between two events that the device has reached. cudarc calls a newer form, which
/// drivers before CUDA 12.8 lack.
pub(super) fn elapsed_ms(from: &CudaEvent, to: &CudaEvent) -> Result<f32, DriverError> {
    type Elapsed = unsafe extern "C" fn(*mut f32, sys::CUevent, sys::CUevent) -> sys::CUresult;
    // SAFETY: the driver is loaded, since it has made events, and the type is that in cuda.h.
    static ELAPSED: LazyLock<Option<Elapsed>> =
        LazyLock::new(|| unsafe { sys::culib().get("cuEventElapsedTime").ok().map(|own| *own) });
    let (elapsed, mut ms) = (ELAPSED.ok_or(DriverError(sys::CUresult::CUDA_ERROR_NOT_FOUND))?, 0.0);
    from.context().bind_to_thread()?;
    // SAFETY: both events are live, and the pointer is valid for writes.
    unsafe { elapsed(&mut ms, from.cu_event(), to.cu_event()) }.result().map(|()| ms)
}

pub(super) fn leave_ordering_to_the_plan(context: &CudaContext) {
    // SAFETY: the tracking orders uses of cudarc's own slices, and this crate allocates none.
    unsafe { context.disable_event_tracking() }
}

/// Page-locked host memory, with an event that marks the end of its last copy.
pub(super) struct Pinned {
    floats: *mut f32,
    length: usize,
    copied: CudaEvent,
}

// SAFETY: it owns its memory, which the driver lets any thread use and free.
unsafe impl Send for Pinned {}

impl Pinned {
    pub fn new(context: &Arc<CudaContext>, length: usize) -> Result<Self> {
        let copied = context.new_event(None).during("creating an event")?;
        // SAFETY: the memory is zeroed below, before anything reads it.
        let floats: *mut f32 =
            unsafe { result::malloc_host(4 * length, 0) }.during("pinning host memory")?.cast();
        // SAFETY: it was just allocated with this length.
        unsafe { floats.write_bytes(0, length) };
        Ok(Self { floats, length, copied })
    }

    /// The first `length` floats, once the last copy is done with them.
    pub fn floats(&mut self, length: usize) -> Result<&mut [f32]> {
        self.copied.synchronize().during("waiting for a copy")?;
        // SAFETY: the memory is owned and initialised, and no copy is in flight; none can start
        // while `self` is borrowed.
        let all = unsafe { std::slice::from_raw_parts_mut(self.floats, self.length) };
        Ok(&mut all[..length])
    }

    pub fn copied(&self) -> &CudaEvent {
        &self.copied
    }

    /// Queues the copy of one float from each offset in the arena.
    pub fn receive(&mut self, stream: &CudaStream, arena: &Arena, offsets: &[u64]) -> Result<()> {
        let mut floats = self.floats(offsets.len())?.chunks_mut(1).zip(offsets);
        let queued = floats.try_for_each(|(float, &offset)| {
            // SAFETY: both ranges are checked, and `floats` and `drop` wait for the copy.
            unsafe {
                result::memcpy_dtoh_async(float, arena.address(offset, 4), stream.cu_stream())
            }
        });
        queued.and(self.copied.record(stream)).during("copying between host and device")
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let _ = self.copied.synchronize();
        // SAFETY: the memory is freed only here, and no copy is in flight.
        let _ = unsafe { result::free_host(self.floats.cast()) };
    }
}

/// A kernel's entry point with its grid and arguments.
pub(super) struct Call {
    pub function: CudaFunction,
    /// Along `(x, y, z)`.
    pub blocks: [u32; 3],
    pub threads: [u32; 3],
    pub shared_bytes: u32,
    pub parameters: Vec<Parameter>,
}

pub(super) enum Parameter {
    /// In an arena that outlives the call.
    Offset(u64),
    /// One for each tile.
    Views(Vec<u64>),
    Word(u64),
    Int(i32),
    Trip,
    /// A number for each tile.
    Moves(Arc<[i32]>),
}

impl Call {
    /// Each in a word of its own. An `int` is the word's first four bytes.
    fn arguments(&self, arena: u64, trip: i32, tile: usize) -> Vec<u64> {
        let word = |parameter: &Parameter| match parameter {
            Parameter::Offset(offset) => arena + offset,
            Parameter::Views(offsets) => arena + offsets[tile],
            Parameter::Word(word) => *word,
            Parameter::Int(number) => *number as u64,
            Parameter::Trip => trip as u64,
            Parameter::Moves(moves) => moves[tile] as u64,
        };
        self.parameters.iter().map(|parameter| word(parameter).to_le()).collect()
    }

    /// `arena` is the address that the offsets count from.
    pub fn launch(&self, stream: &CudaStream, arena: u64, tile: usize) -> Result<()> {
        let mut arguments = self.arguments(arena, 0, tile);
        // SAFETY: the parameters are those that codegen declares. A generated kernel stays inside
        // the arrays that they point to, and `CustomKernel::new` makes a user promise the same.
        unsafe {
            result::launch_kernel(
                self.function.cu_function(),
                self.blocks.into(),
                self.threads.into(),
                self.shared_bytes,
                stream.cu_stream(),
                &mut pointers(&mut arguments),
            )
        }
        .during("launching a kernel")
    }
}

/// The driver copies the values behind these.
fn pointers(arguments: &mut [u64]) -> Vec<*mut c_void> {
    arguments.iter_mut().map(|word| std::ptr::from_mut(word).cast()).collect()
}

/// A CUDA graph of calls.
///
/// It is built node by node: a stream capture would break whenever another thread synchronised
/// the device.
pub(super) struct Replay {
    stream: Arc<CudaStream>,
    graph: sys::CUgraph,
    executable: sys::CUgraphExec,
}

// SAFETY: graphs may move between threads; they only must not be used by two at once.
unsafe impl Send for Replay {}

impl Replay {
    pub fn new(stream: &Arc<CudaStream>) -> Result<Self> {
        let mut replay = Self { stream: stream.clone(), graph: null_mut(), executable: null_mut() };
        // SAFETY: the pointer is valid for writes.
        unsafe { sys::cuGraphCreate(&mut replay.graph, 0) }.result().during("creating a graph")?;
        Ok(replay)
    }

    /// Ends the building.
    pub fn instantiate(mut self) -> Result<Self> {
        // SAFETY: the graph is live, and the pointer is valid for writes.
        unsafe { sys::cuGraphInstantiateWithFlags(&mut self.executable, self.graph, 0) }
            .result()
            .during("instantiating a graph")?;
        Ok(self)
    }

    /// `trip` is added to the counter of the call's innermost loop. `after` are nodes of this
    /// graph.
    pub fn add(
        &mut self,
        call: &Call,
        arena: u64,
        trip: i32,
        after: &[sys::CUgraphNode],
    ) -> Result<sys::CUgraphNode> {
        let mut arguments = call.arguments(arena, trip, 0);
        let mut parameters = pointers(&mut arguments);
        let description = sys::CUDA_KERNEL_NODE_PARAMS {
            func: call.function.cu_function(),
            gridDimX: call.blocks[0],
            gridDimY: call.blocks[1],
            gridDimZ: call.blocks[2],
            blockDimX: call.threads[0],
            blockDimY: call.threads[1],
            blockDimZ: call.threads[2],
            sharedMemBytes: call.shared_bytes,
            kernelParams: parameters.as_mut_ptr(),
            extra: null_mut(),
            kern: null_mut(),
            ctx: null_mut(),
        };
        let (mut node, dependencies) =
            (null_mut(), after.first().map_or(std::ptr::null(), std::ptr::from_ref));
        // SAFETY: as in `Call::launch`; the earlier nodes belong to this graph.
        unsafe {
            sys::cuGraphAddKernelNode_v2(
                &mut node,
                self.graph,
                dependencies,
                after.len(),
                &description,
            )
        }
        .result()
        .during("building a graph")?;
        Ok(node)
    }

    pub fn launch(&self) -> Result<()> {
        // SAFETY: the executable is live, and so are the calls' modules and arena.
        unsafe { result::graph::launch(self.executable, self.stream.cu_stream()) }
            .during("launching a graph")
    }
}

impl Drop for Replay {
    fn drop(&mut self) {
        let _ = self.stream.context().bind_to_thread();
        // SAFETY: both handles are destroyed only here. The driver refuses a null one, and lets a
        // launched graph finish.
        let _ = unsafe {
            (result::graph::exec_destroy(self.executable), result::graph::destroy(self.graph))
        };
    }
}
