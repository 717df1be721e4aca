//! Reading and writing go on beside the device, and stop cleanly.

use std::fs;
use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use sinograph::algorithms::{Fbp, mend};
use sinograph::io::OutputFile;
use sinograph::ndarray::{Array3, ArrayView3, ArrayViewMut3, s};
use sinograph::{
    Bindings, Error, Graph, LoadedPlan, Options, Region, Result, Scan, Shape, Sink, Source, compile,
};

use crate::support::budgets::{between, devices};
use crate::support::geometries::{altered, cone, cubes, parallel};
use crate::support::{
    assert_close, device, graph_of, half_turn_folder, noise, read, run, save, sinograph,
};

const RANGE: Shape = [20, 60, 14];
const DOMAIN: Shape = [60, 10, 10];

/// An array that calls `first` before it is read or written.
struct Watched<F> {
    array: Array3<f32>,
    first: F,
}

impl<F: Fn(Region) -> Result<()> + Sync> Source for Watched<F> {
    fn shape(&self) -> Shape {
        self.array.dim().into()
    }

    fn read(&self, region: Region, into: ArrayViewMut3<'_, f32>) -> Result<()> {
        (self.first)(region).and_then(|()| self.array.read(region, into))
    }
}

impl<F: FnMut(Region) -> Result<()> + Send> Sink for Watched<F> {
    fn shape(&self) -> Shape {
        self.array.dim().into()
    }

    fn write(&mut self, region: Region, from: ArrayView3<'_, f32>) -> Result<()> {
        (self.first)(region).and_then(|()| self.array.write(region, from))
    }
}

fn source<F: Fn(Region) -> Result<()>>(first: F) -> Watched<F> {
    Watched { array: noise(RANGE, 1), first }
}

fn sink<F: FnMut(Region) -> Result<()>>(first: F) -> Watched<F> {
    Watched { array: Array3::zeros(DOMAIN), first }
}

/// An FBP whose cleaning reads neighbouring rows, in slabs on so many devices.
fn in_slabs(scan: &Scan, count: usize, streams: usize) -> (Graph, LoadedPlan) {
    let g = graph_of(scan, &cubes(DOMAIN, 1.0), RANGE, &|a, b| {
        Fbp::default().reconstruct(a, mend(b, None, 0.5).unwrap()).unwrap()
    });
    let options = Options::default().streams(streams);
    let plan = compile(&g, &between(&g, &vec![0.35; count], &options), &options).unwrap();
    assert!(plan.summary().contains("; slab by slab"), "{plan}");
    let loaded = devices(count).load(&plan).unwrap();
    (g, loaded)
}

#[test]
fn each_pixel_is_read_once_and_a_sink_gets_whole_planes_in_order() {
    let flipped = altered(&cone(RANGE), |_, [source, detector, column, row]| {
        [source, detector, column, -row]
    });
    for (scan, count, streams) in
        [(parallel(RANGE), 1, 1), (cone(RANGE), 1, 3), (flipped, 1, 1), (parallel(RANGE), 3, 2)]
    {
        let (g, mut loaded) = in_slabs(&scan, count, streams);
        let (reads, mut next) = (Mutex::new(Array3::<u8>::zeros(RANGE)), 0);
        let data = source(|region| {
            let mut reads = reads.lock().unwrap();
            reads
                .slice_mut(s![region.range(0), region.range(1), ..])
                .map_inplace(|count| *count += 1);
            Ok(())
        });
        let mut volume = sink(|region| {
            assert_eq!((region.origin, &region.shape[1..]), ([next, 0, 0], &DOMAIN[1..]));
            next += region.shape[0];
            Ok(())
        });
        loaded.run_with(Bindings::new().input("in", &data).output("out", &mut volume)).unwrap();
        assert_close(&volume.array, &run(&g, &[("in", &data.array)])["out"], 1e-5, "slabs");
        // Several devices each read the rows that their slabs share.
        assert!(reads.lock().unwrap().iter().all(|&reads| reads == 1 || count > 1 && reads == 2));
    }
}

#[test]
fn reading_goes_on_while_a_sink_is_busy() {
    let (_, mut loaded) = in_slabs(&parallel(RANGE), 1, 1);
    let (reached, has_moved) = (Mutex::new(0), Condvar::new());
    let data = source(|region| {
        *reached.lock().unwrap() = region.range(1).end;
        has_moved.notify_all();
        Ok(())
    });
    // The first slab is not taken until rows are read that it did not need.
    let mut volume = sink(|region| {
        let is_behind =
            |reached: &mut usize| region.origin[0] == 0 && *reached <= region.shape[0] + 2;
        let waited = has_moved.wait_timeout_while(
            reached.lock().unwrap(),
            Duration::from_secs(60),
            is_behind,
        );
        assert!(!waited.unwrap().1.timed_out());
        Ok(())
    });
    loaded.run_with(Bindings::new().input("in", &data).output("out", &mut volume)).unwrap();
}

#[test]
fn a_failure_midway_ends_the_run_with_its_own_error_and_the_plan_runs_again() {
    let ((g, mut loaded), whole) = (in_slabs(&parallel(RANGE), 1, 1), noise(RANGE, 1));
    let fails = |name: &'static str, axis: usize| {
        move |region: Region| match region.range(axis).contains(&25) {
            true => Err(Error::Invalid(name.into())),
            false => Ok(()),
        }
    };
    let mut attempt = |data: &dyn Source, volume: &mut dyn Sink, last: f64| {
        let progress =
            |done| if done > last { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
        loaded.run_with(Bindings::new().input("in", data).output("out", volume).progress(&progress))
    };
    let written = AtomicUsize::new(0);
    let mut volume = sink(|region| {
        written.store(region.range(0).end, Ordering::Relaxed);
        Ok(())
    });
    assert_eq!(
        attempt(&source(fails("unread", 1)), &mut volume, 1.0).unwrap_err().to_string(),
        "unread"
    );
    assert!(written.load(Ordering::Relaxed) <= 25);
    assert_eq!(attempt(&whole, &mut sink(fails("full", 0)), 1.0).unwrap_err().to_string(), "full");
    assert!(matches!(attempt(&whole, &mut volume, 0.2), Err(Error::Cancelled)));
    let panics = AssertUnwindSafe(|| attempt(&whole, &mut sink(|_| panic!("the sink's own")), 1.0));
    assert_eq!(catch_unwind(panics).unwrap_err().downcast_ref(), Some(&"the sink's own"));

    attempt(&whole, &mut volume, 1.0).unwrap();
    assert_close(&volume.array, &run(&g, &[("in", &whole)])["out"], 1e-5, "after failures");
}

#[test]
fn a_bad_pixel_in_the_last_slab_leaves_no_output() {
    let mut images = noise(RANGE, 1);
    let folder = half_turn_folder(&images);
    images[[7, 58, 3]] = f32::INFINITY;
    save(folder.path().join("b.npy"), &images);
    for output in ["slices/", "volume.h5 --u16", "volume.tif"] {
        let job =
            format!("reconstruct . --device {} --memory-budget 30KiB -o {output}", device().kind());
        sinograph(folder.path(), &job)
            .fails(1, &["slab by slab", "b.npy", "image 7 has inf at row 58"]);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
    }
}

/// A file system in memory gets its files through mappings, and any other by plain writes.
#[test]
fn every_format_is_written_whole_by_many_threads() {
    // A plane is more than one thread's share.
    let volume = noise([3, 701, 803], 1);
    let in_memory = tempfile::tempdir_in("/dev/shm").ok();
    for folder in [tempfile::tempdir().unwrap()].iter().chain(&in_memory) {
        for (name, u16) in
            [("a.npy", false), ("a.tif", true), ("a.h5", false), ("b.h5", true), ("a/", true)]
        {
            let path = folder.path().join(name);
            let file = OutputFile::create(&path, volume.dim().into(), false).unwrap();
            let mut file = if u16 { file.with_u16(None).unwrap() } else { file };
            for planes in [0..2, 2..3] {
                let region = Region::new([planes.start, 0, 0], [planes.len(), 701, 803]);
                file.write(region, volume.slice(s![planes, .., ..])).unwrap();
            }
            file.finish().unwrap();
            assert_close(&read(&path), &volume, if u16 { 3e-5 } else { 0.0 }, name);
        }
    }
}
