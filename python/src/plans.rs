//! Compiling, loading and running a traced graph.

use std::path::PathBuf;
use std::sync::Mutex;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use sinograph::{Bindings, Device, DeviceKind, Event, LoadedPlan, Report, Source};

use crate::arrays::Array;
use crate::custom::Callbacks;
use crate::errors::Raise;
use crate::jobs::Recipe;
use crate::listener::Listener;
use crate::trace::Graph;
use crate::worker;

/// An open device with its options.
#[pyclass(frozen)]
pub struct Machine {
    machine: sinograph::Machine,
    #[pyo3(get)]
    gpu: Option<usize>,
    #[pyo3(get)]
    total_bytes: u64,
    #[pyo3(get)]
    is_cuda: bool,
    /// Why it is the CPU, if the machine has a GPU.
    #[pyo3(get)]
    unused_gpu: Option<String>,
}

impl Machine {
    /// It borrows its memory if the caller has some to lend.
    fn lent(&self, available: Option<u64>) -> PyResult<sinograph::Machine> {
        available.into_iter().try_fold(self.machine.clone(), sinograph::Machine::borrowing).raise()
    }
}

#[pymethods]
impl Machine {
    #[new]
    fn new(py: Python<'_>, recipe: &Recipe) -> PyResult<Self> {
        let recipe = recipe.0.clone();
        worker::run(py, move |_| {
            let machine = sinograph::Machine::open(&recipe)?;
            let (gpu, total_bytes) = (machine.device().gpu(), machine.device().memory()?.1);
            let reason = machine.device().fallback_reason();
            let reason = reason.filter(|_| Device::cuda_count().is_ok_and(|count| count > 0));
            Ok(Self {
                unused_gpu: reason.map(ToString::to_string),
                gpu,
                total_bytes,
                is_cuda: machine.device().kind() == DeviceKind::Cuda,
                machine,
            })
        })
    }

    /// With a budget, the recipe's device need not be on this machine.
    #[staticmethod]
    fn plan(recipe: &Recipe, graph: &Bound<'_, Graph>) -> PyResult<Plan> {
        let (recipe, (finished, _)) = (recipe.0.clone(), graph.try_borrow_mut()?.finish()?);
        worker::run(graph.py(), move |_| sinograph::Machine::plan(&recipe, &finished)).map(Plan)
    }

    fn compile(&self, graph: &Bound<'_, Graph>, available: Option<u64>) -> PyResult<Plan> {
        let (machine, (finished, _)) = (self.lent(available)?, graph.try_borrow_mut()?.finish()?);
        worker::run(graph.py(), move |_| machine.compile(&finished)).map(Plan)
    }

    fn load(&self, graph: &Bound<'_, Graph>, available: Option<u64>) -> PyResult<Loaded> {
        let (machine, (finished, callbacks)) =
            (self.lent(available)?, graph.try_borrow_mut()?.finish()?);
        let loaded = worker::run(graph.py(), move |_| machine.load(&finished))?;
        let plan = Py::new(graph.py(), Plan(loaded.plan().clone()))?;
        Ok(Loaded { loaded: Some(loaded).into(), plan, callbacks, process: std::process::id() })
    }
}

/// A run's arrays. Inputs and outputs are named by their places.
struct Arrays {
    inputs: Vec<(String, Array)>,
    outputs: Vec<(String, Array)>,
    workspace: Option<Array>,
}

type Objects<'py> = Vec<Bound<'py, PyAny>>;

impl Arrays {
    fn new(
        (inputs, outputs, workspace): (Objects<'_>, Objects<'_>, Option<Bound<'_, PyAny>>),
    ) -> PyResult<Self> {
        let named = |prefix: &str, objects| {
            let names = (0..).map(|place| format!("{prefix} {place}"));
            PyResult::Ok(names.zip(Array::all(objects)?).collect())
        };
        let workspace = workspace.as_ref().map(Array::new).transpose()?;
        Ok(Self {
            inputs: named("input", &inputs)?,
            outputs: named("output", &outputs)?,
            workspace,
        })
    }

    fn bindings(&mut self) -> Bindings<'_> {
        let workspace = self.workspace.as_ref().and_then(Source::on_gpu);
        let bindings = workspace.into_iter().fold(Bindings::new(), Bindings::workspace);
        let bindings = self.inputs.iter().fold(bindings, |all, (name, own)| all.input(name, own));
        self.outputs.iter_mut().fold(bindings, |all, (name, own)| all.output(name, own))
    }
}

/// A plan on its device. It is empty during a run, and stays so if that run was left to end by
/// itself.
#[pyclass(frozen)]
pub struct Loaded {
    loaded: Mutex<Option<LoadedPlan>>,
    #[pyo3(get)]
    plan: Py<Plan>,
    callbacks: Callbacks,
    process: u32,
}

impl Loaded {
    fn replace(&self, loaded: Option<LoadedPlan>) -> Option<LoadedPlan> {
        std::mem::replace(&mut self.loaded.lock().expect("nothing panics with it"), loaded)
    }

    fn take(&self) -> PyResult<LoadedPlan> {
        self.replace(None).ok_or_else(|| PyRuntimeError::new_err("this plan is in use"))
    }
}

#[pymethods]
impl Loaded {
    /// For a run that only queues a few launches, which takes less time than waking another thread.
    fn enqueue(
        &self,
        py: Python<'_>,
        arrays: (Objects<'_>, Objects<'_>, Option<Bound<'_, PyAny>>),
    ) -> PyResult<()> {
        let (mut arrays, mut loaded) = (Arrays::new(arrays)?, self.take()?);
        let outcome = py.detach(|| loaded.enqueue(arrays.bindings()));
        self.replace(Some(loaded));
        outcome.raise()
    }

    /// A run that is `profiled` returns its plan with the measured times.
    fn run(
        &self,
        arrays: (Objects<'_>, Objects<'_>, Option<Bound<'_, PyAny>>),
        listener: &Bound<'_, PyAny>,
        profiled: bool,
    ) -> PyResult<Option<Plan>> {
        let (py, listener) = (listener.py(), Listener::new(listener)?);
        let (mut arrays, mut loaded) = (Arrays::new(arrays)?, self.take()?);
        let callbacks = self.callbacks.clone();
        let (loaded, outcome) = worker::run(py, move |caller| {
            *callbacks.caller() = Some(caller.clone());
            let progress = |done| listener.hear(caller, Event::Progress(done));
            let reports = |report: &Report| listener.hear(caller, Event::Iteration(report));
            let bindings = arrays.bindings().progress(&progress).reports(&reports);
            let outcome = match profiled {
                true => loaded.profile(bindings).map(|own| Some(Plan(own.plan().clone()))),
                false => loaded.enqueue(bindings).map(|()| None),
            };
            *callbacks.caller() = None;
            // Dropping it waits for the work that it has queued, which the caller must not.
            Ok((Some(loaded).filter(|_| !caller.is_cancelled()), outcome))
        })?;
        self.replace(loaded);
        self.callbacks.or(outcome.raise())
    }

    #[getter]
    fn is_ready(&self) -> bool {
        self.loaded.lock().is_ok_and(|loaded| loaded.is_some())
    }

    /// Waits for its work, and frees its memory.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let loaded = self.replace(None);
        worker::run(py, move |_| {
            drop(loaded);
            Ok(())
        })
    }
}

impl Drop for Loaded {
    /// A forked child has neither the plan's threads nor its GPU.
    fn drop(&mut self) {
        if self.process != std::process::id() {
            std::mem::forget(self.replace(None));
        }
    }
}

/// A compiled schedule: which kernels run in which order, and where each array lives.
///
/// It prints as text, and a notebook shows it as the schedule page.
#[pyclass(frozen, module = "sinograph")]
pub struct Plan(pub sinograph::Plan);

#[pymethods]
impl Plan {
    fn __repr__(&self) -> String {
        self.0.to_string()
    }

    /// The page has a frame to itself, so that its styles and the notebook's stay apart.
    fn _repr_html_(&self) -> String {
        let page = self.0.to_html().replace('&', "&amp;").replace('"', "&quot;");
        format!(
            r#"<iframe sandbox="allow-scripts" style="width:100%;height:720px;border:0" srcdoc="{page}"></iframe>"#
        )
    }

    /// One line on its steps and its memory.
    fn summary(&self) -> String {
        self.0.summary()
    }

    /// The schedule as JSON.
    fn to_json(&self) -> String {
        self.0.to_json()
    }

    /// The schedule as a graph for Graphviz.
    fn to_dot(&self) -> String {
        self.0.to_dot()
    }

    /// The schedule as one self-contained page.
    fn to_html(&self) -> String {
        self.0.to_html()
    }

    /// Each kernel's CUDA source, in the order of the steps.
    fn cuda_sources(&self) -> Vec<String> {
        self.0.cuda_sources()
    }

    /// Writes all those forms into a folder.
    fn dump_to(&self, folder: PathBuf) -> PyResult<()> {
        self.0.dump_to(folder).raise()
    }

    /// The most memory that a run takes on one device.
    #[getter]
    fn peak_device_bytes(&self) -> u64 {
        self.0.peak_device_bytes()
    }

    /// The host memory that its arrays and buffers take.
    #[getter]
    fn peak_host_bytes(&self) -> u64 {
        self.0.peak_host_bytes()
    }

    /// Whether it works in tiles or slab by slab.
    #[getter]
    fn is_tiled(&self) -> bool {
        self.0.is_tiled()
    }

    /// What the algorithms found doubtful about their problem.
    #[getter]
    fn warnings(&self) -> Vec<String> {
        self.0.warnings().into()
    }
}
