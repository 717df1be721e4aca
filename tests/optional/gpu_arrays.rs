//! Runs on a caller's own device memory and streams.

use std::sync::{Arc, Mutex};

use cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtr};
use sinograph::algorithms::{Problem, Sart};
use sinograph::io::{Images, ScanFile};
use sinograph::ndarray::{Array3, ArrayView3, s};
use sinograph::{
    Bindings, Device, GpuArray, Graph, Job, Options, Pool, Recipe, Region, Result, Shape, Sink,
    Stream, compile,
};

pub use crate::gpu::is_available;
use crate::support::geometries::{cone, cubes};
use crate::support::phantom::ball;
use crate::support::{budgets, noise, read_all};

/// Memory from cudarc on a stream of its own. It frees nothing until it is dropped.
struct Caller {
    stream: Arc<CudaStream>,
    held: Mutex<Vec<CudaSlice<f32>>>,
}

impl Caller {
    fn new() -> Self {
        Self { stream: CudaContext::new(0).unwrap().new_stream().unwrap(), held: Mutex::default() }
    }

    /// A copy of `all`, of which it returns the part that `view` shows.
    fn upload(&self, all: &Array3<f32>, view: ArrayView3<'_, f32>) -> GpuArray {
        let memory = self.stream.clone_htod(all.as_slice().unwrap()).unwrap();
        let offset = view.as_ptr() as u64 - all.as_ptr() as u64;
        let address = memory.device_ptr(&self.stream).0 + offset;
        self.held.lock().unwrap().push(memory);
        let strides = view.strides().try_into().unwrap();
        // SAFETY: the view lies in the copy, which outlives the test's runs.
        unsafe { GpuArray::new(self.stream(), address, view.dim().into(), Some(strides)) }
    }
}

impl Pool for Caller {
    fn stream(&self) -> Stream {
        // SAFETY: it outlives the test's runs.
        unsafe { Stream::new(0, self.stream.cu_stream() as usize) }
    }

    fn available(&self) -> Result<u64> {
        Ok(1 << 30)
    }

    fn allocate(&self, shape: Shape) -> Result<GpuArray> {
        let garbage = Array3::from_elem(shape, f32::NAN);
        Ok(self.upload(&garbage, garbage.view()))
    }
}

pub fn arrays_of_any_strides_are_read_and_written() {
    let (caller, all, wide) = (Caller::new(), noise([70, 200, 190], 1), noise([1, 1, 50], 2));
    let views = [
        all.view(),
        all.view().permuted_axes([2, 0, 1]),
        all.view().permuted_axes([1, 0, 2]),
        all.slice(s![..;-1, 3..;2, ..;-3]),
        all.slice(s![5..6, .., 7..8]),
    ];
    for view in views {
        let mut array = caller.upload(&all, view);
        assert_eq!(read_all(&array).unwrap(), view);
        let other = noise(view.dim().into(), 3);
        array.write(Region::new([0; 3], view.dim().into()), other.view()).unwrap();
        assert_eq!(read_all(&array).unwrap(), other);
    }
    let spread = wide.broadcast([3, 40, 50]).unwrap();
    assert_eq!(read_all(&caller.upload(&wide, spread)).unwrap(), spread);
}

/// Resident and in tiles, with the plan's own memory and with memory that moves between runs.
pub fn a_queued_run_gives_the_bits_of_one_from_the_host() {
    let (caller, scan, g) = (Caller::new(), cone([30, 24, 28]), Graph::new());
    let a = g.projector(&scan, &cubes([20, 22, 24], 1.0));
    let b = g.input("scale", [1; 3]) * g.input("b", a.range());
    g.output("x", Sart::new(2).subset_size(4).solve(&Problem::new(&a, b)).unwrap());
    let (stored, scale) = (noise([24, 28, 30], 1), Array3::from_elem([1; 3], 2.0));
    let (b, options) = (stored.view().permuted_axes([2, 0, 1]), Options::default());

    let own = Device::cuda(0).unwrap();
    for target in [own.target().unwrap(), budgets::between(&g, &[0.4], &options)] {
        let plan = compile(&g, &target, &options).unwrap();
        let mut loaded = own.load(&plan).unwrap();
        let truth = loaded.run([("b", b), ("scale", scale.view())]).unwrap().remove("x").unwrap();
        let mut borrowing = own.clone().borrowing(1 << 30).unwrap().load(&plan).unwrap();
        for run in 0..3 {
            let (b, mut x) = (caller.upload(&stored, b), caller.allocate(a.domain()).unwrap());
            let bindings =
                Bindings::new().input("b", &b).input("scale", &scale).output("x", &mut x);
            let workspace = caller.allocate([1, 1, plan.peak_device_bytes() as usize / 4]).unwrap();
            match run {
                0 => loaded.enqueue(bindings).unwrap(),
                _ => borrowing.enqueue(bindings.workspace(workspace)).unwrap(),
            }
            assert_eq!(read_all(&x).unwrap(), truth);
        }
        let refusal = borrowing.run([("b", b), ("scale", scale.view())]).unwrap_err();
        assert!(refusal.to_string().contains("borrows its memory"), "{refusal}");
    }
}

pub fn a_job_takes_and_gives_device_memory() {
    let (caller, scan) = (Caller::new(), cone([60, 24, 32]));
    let mut b = ball(&scan, 9.0, 0.1);
    let job = |images, device: &str| {
        let recipe = Recipe::new().with("device", device)?.with("rows", 2..20)?.with("every", 2)?;
        Job::new(ScanFile::new("b", scan.clone(), images)?, &recipe)
    };
    let on_gpu = |b: &Array3<f32>| Images::from_source("b", caller.upload(b, b.view())).unwrap();
    for device in ["auto", "cpu"] {
        let truth = job(Images::from_source("b", b.clone()).unwrap(), device).unwrap().volume();
        let (found, _) = job(on_gpu(&b), device).unwrap().volume_on_gpu(&caller).unwrap();
        assert_eq!(read_all(&found).unwrap(), truth.unwrap().0);
    }
    b[[4, 11, 16]] = f32::NAN;
    let refusal = job(on_gpu(&b), "auto").unwrap().volume_on_gpu(&caller).unwrap_err();
    assert!(refusal.to_string().contains("NaN"), "{refusal}");
}
