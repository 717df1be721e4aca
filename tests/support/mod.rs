//! What both test binaries share.
#![allow(dead_code, reason = "each binary uses a part")]

mod allocations;
pub mod budgets;
pub mod dense;
pub mod geometries;
pub mod matrices;
pub mod phantom;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::Path;
use std::process::Command;

use sinograph::algorithms::Fbp;
use sinograph::io::{Images, OutputFile};
use sinograph::ndarray::{Array3, Zip};
use sinograph::{
    Bindings, Device, DeviceKind, Graph, Grid, LoadedPlan, Options, Plan, Projector, Region,
    Report, Scan, Shape, Sink, Source, Target, Tensor, compile,
};

pub type Outputs = BTreeMap<String, Array3<f32>>;
pub type Operation<'a> = &'a dyn for<'g> Fn(&Projector<'g>, Tensor<'g>) -> Tensor<'g>;

/// The device under test: the GPU if there is one, unless `SINOGRAPH_TEST_DEVICE` says otherwise.
pub fn device() -> Device {
    match std::env::var("SINOGRAPH_TEST_DEVICE").as_deref() {
        Ok("cpu") => Device::cpu(),
        Ok("cuda") => Device::cuda(0).unwrap(),
        Ok(other) => panic!("SINOGRAPH_TEST_DEVICE must be cpu or cuda, not {other}"),
        Err(_) => Device::auto(),
    }
}

pub fn run_on(
    device: &Device,
    g: &Graph,
    options: &Options,
    inputs: &[(&str, &Array3<f32>)],
) -> Outputs {
    let plan = compile(g, &device.target().unwrap(), options).unwrap();
    device
        .load(&plan)
        .unwrap()
        .run(inputs.iter().map(|(name, array)| (*name, array.view())))
        .unwrap()
}

pub fn run(g: &Graph, inputs: &[(&str, &Array3<f32>)]) -> Outputs {
    run_on(&device(), g, &Options::default(), inputs)
}

pub fn evaluate(g: &Graph, inputs: &[(&str, &Array3<f32>)]) -> Outputs {
    g.evaluate(inputs.iter().map(|(name, array)| (*name, array.view()))).unwrap()
}

/// A graph from "in" to "out".
pub fn graph_of(scan: &Scan, grid: &Grid, input: Shape, operation: Operation<'_>) -> Graph {
    let g = Graph::new();
    g.output("out", operation(&g.projector(scan, grid), g.input("in", input)));
    g
}

/// Adds FBP as an output, unless the geometry of this name is one that it must refuse.
pub fn add_fbp<'g>(name: &str, a: &Projector<'g>, b: Tensor<'g>) {
    let others = ["helix", "scattered", "rolled, large voxels"];
    let is_taken = !others.iter().any(|word| name.contains(word));
    match Fbp::default().reconstruct(a, b) {
        Ok(volume) if is_taken => a.graph().output("fbp", volume),
        Err(error) if !is_taken && error.to_string().contains("use an iterative method") => {}
        other => panic!("{name}: {other:?}"),
    }
}

pub fn apply(
    scan: &Scan,
    grid: &Grid,
    input: &Array3<f32>,
    operation: Operation<'_>,
) -> Array3<f32> {
    run(&graph_of(scan, grid, input.dim().into(), operation), &[("in", input)])
        .remove("out")
        .unwrap()
}

pub fn load(g: &Graph, options: &Options) -> LoadedPlan {
    let device = device();
    device.load(&compile(g, &device.target().unwrap(), options).unwrap()).unwrap()
}

/// What a graph from "in" to "out" reports, and its output.
pub fn reports(g: &Graph, input: &Array3<f32>) -> (Vec<Report>, Array3<f32>) {
    let (seen, mut loaded) = (RefCell::new(Vec::new()), load(g, &Options::default()));
    let tell = |report: &Report| {
        seen.borrow_mut().push(report.clone());
        ControlFlow::Continue(())
    };
    let mut output = loaded.run([("in", input.view())]).unwrap().remove("out").unwrap();
    loaded
        .run_with(Bindings::new().input("in", input).output("out", &mut output).reports(&tell))
        .unwrap();
    (seen.take(), output)
}

/// A plan for a GPU with no limit on memory, whatever this machine has.
pub fn plan_of(g: &Graph) -> Plan {
    plan_on(1, g)
}

pub fn plan_on(streams: usize, g: &Graph) -> Plan {
    compile(g, &Target::new(DeviceKind::Cuda, u64::MAX), &Options::default().streams(streams))
        .unwrap()
}

/// A plan's steps, as its JSON has them.
pub fn steps(plan: &Plan) -> Vec<serde_json::Value> {
    serde_json::from_str::<serde_json::Value>(&plan.to_json()).unwrap()["steps"]
        .as_array()
        .unwrap()
        .clone()
}

/// Zero-mean noise, which hides no error behind a mean.
pub fn noise(shape: Shape, seed: u64) -> Array3<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    Array3::from_shape_simple_fn(shape, || 2.0 * random.f32() - 1.0)
}

pub fn dot(a: &Array3<f32>, b: &Array3<f32>) -> f64 {
    Zip::from(a).and(b).fold(0.0, |sum, &a, &b| sum + f64::from(a) * f64::from(b))
}

/// The relative error in the Euclidean norm. NaN passes no comparison.
pub fn error(found: &Array3<f32>, truth: &Array3<f32>) -> f64 {
    let difference = found - truth;
    (dot(&difference, &difference) / dot(truth, truth).max(f64::MIN_POSITIVE)).sqrt()
}

#[track_caller]
pub fn assert_close(found: &Array3<f32>, truth: &Array3<f32>, tolerance: f64, what: &str) {
    assert_eq!(found.dim(), truth.dim(), "{what}");
    let error = error(found, truth);
    assert!(error <= tolerance, "{what}: the relative error is {error:.3e}, over {tolerance:.0e}");
}

pub fn save(path: impl AsRef<Path>, array: &Array3<f32>) {
    let mut file = OutputFile::create(path, array.dim().into(), true).unwrap();
    file.write(Region::new([0; 3], array.dim().into()), array.view()).unwrap();
    file.finish().unwrap();
}

/// As `u16`, rounded, with no scale.
pub fn save_counts(path: impl AsRef<Path>, array: &Array3<f32>) {
    let file = OutputFile::create(path, array.dim().into(), true).unwrap();
    let mut file = file.with_u16(Some([0.0, 65535.0])).unwrap();
    file.write(Region::new([0; 3], array.dim().into()), array.view()).unwrap();
    file.finish().unwrap();
}

/// A folder with these line integrals, as a parallel beam's half turn with unit pixels.
pub fn half_turn_folder(b: &Array3<f32>) -> tempfile::TempDir {
    let (folder, step) = (tempfile::tempdir().unwrap(), 180.0 / b.dim().0 as f64);
    let geometry = format!("beam = \"parallel\"\nangles_deg = {{ start = 0, step = {step} }}");
    let text = format!("projections = \"b.npy\"\n[geometry]\n{geometry}");
    std::fs::write(folder.path().join("scan.toml"), text).unwrap();
    save(folder.path().join("b.npy"), b);
    folder
}

pub fn read(path: impl AsRef<Path>) -> Array3<f32> {
    read_all(&Images::open(path).unwrap()).unwrap()
}

pub fn read_all(source: &impl Source) -> sinograph::Result<Array3<f32>> {
    let mut array = Array3::zeros(source.shape());
    source.read(Region::new([0; 3], source.shape()), array.view_mut()).map(|()| array)
}

/// What a run of the command line gave.
#[derive(Debug)]
pub struct Finished {
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl Finished {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        assert_eq!(self.status, 0, "{}", self.err);
        self
    }

    #[track_caller]
    pub fn fails(self, status: i32, words: &[&str]) {
        assert_eq!(self.status, status, "{}", self.err);
        assert!(
            words.iter().all(|word| self.err.contains(word)),
            "{words:?} are not all in: {}",
            self.err
        );
    }
}

/// The command line in a folder, on the device under test unless the arguments name one.
pub fn command(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sinograph"));
    command.current_dir(folder).args(arguments.split(' '));
    if !["info", "devices", "--device"].iter().any(|word| arguments.contains(word)) {
        command.args(["--device", &device().to_string()]);
    }
    command
}

pub fn finish(command: &mut Command) -> Finished {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Finished {
        status: output.status.code().unwrap(),
        out: text(output.stdout),
        err: text(output.stderr),
    }
}

pub fn sinograph(folder: &Path, arguments: &str) -> Finished {
    finish(&mut command(folder, arguments))
}
