//! A user's own kernel, with a Python function as its form for the CPU.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use numpy::{PyReadonlyArray3, ToPyArray};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use sinograph::ndarray::{ArrayView3, ArrayViewMut3};
use sinograph::{CustomKernel, Shape};

use crate::worker::Caller;

/// What a graph's Python functions share with its runs.
#[derive(Clone, Default)]
pub struct Callbacks {
    /// The first exception of its kernels, which have no other way to fail.
    failure: Arc<Mutex<Option<PyErr>>>,
    /// The thread that waits for the present run, and calls its host steps.
    caller: Arc<Mutex<Option<Caller>>>,
}

impl Callbacks {
    /// A run's outcome, unless a kernel has failed in it.
    pub fn or<T>(&self, outcome: PyResult<T>) -> PyResult<T> {
        self.failure.lock().unwrap_or_else(PoisonError::into_inner).take().map_or(outcome, Err)
    }

    pub fn caller(&self) -> MutexGuard<'_, Option<Caller>> {
        self.caller.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pyclass(frozen)]
pub struct Kernel {
    name: String,
    halo: usize,
    source: String,
    cpu: Arc<Py<PyAny>>,
    block: Option<Shape>,
    gradients: BTreeMap<usize, Py<Kernel>>,
}

#[pymethods]
impl Kernel {
    #[new]
    fn new(
        name: String,
        halo: usize,
        source: String,
        cpu: Py<PyAny>,
        block: Option<Shape>,
        gradients: BTreeMap<usize, Py<Kernel>>,
    ) -> Self {
        Self { name, halo, source, cpu: Arc::new(cpu), block, gradients }
    }
}

impl Kernel {
    pub fn reporting_to(&self, callbacks: &Callbacks) -> CustomKernel {
        let (function, failure) = (self.cpu.clone(), callbacks.failure.clone());
        let cpu = move |operands: &[ArrayView3<'_, f32>], result: ArrayViewMut3<'_, f32>| {
            if let Err(error) = Python::attach(|py| call(function.bind(py), operands, result)) {
                failure.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error);
            }
        };
        // SAFETY: the Python class's documentation passes the promise on to the kernel's author, as
        // CuPy's `RawKernel` does.
        let kernel = unsafe { CustomKernel::new(&self.name, self.halo, &self.source, cpu) };
        let kernel = self.block.into_iter().fold(kernel, CustomKernel::block);
        let rules = self.gradients.iter();
        rules.fold(kernel, |own, (&place, rule)| {
            own.gradient(place, rule.get().reporting_to(callbacks))
        })
    }
}

fn call(
    function: &Bound<'_, PyAny>,
    operands: &[ArrayView3<'_, f32>],
    mut result: ArrayViewMut3<'_, f32>,
) -> PyResult<()> {
    let py = function.py();
    let found = function.call1(PyTuple::new(py, operands.iter().map(|own| own.to_pyarray(py)))?)?;
    let found: PyReadonlyArray3<'_, f32> = found.extract()?;
    let (found, wanted) = (found.as_array(), result.dim());
    if found.dim() != wanted {
        let message =
            format!("the kernel's `cpu` returned the shape {:?}, not {wanted:?}", found.dim());
        return Err(PyValueError::new_err(message));
    }
    result.assign(&found);
    Ok(())
}
