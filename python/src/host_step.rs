//! A Python function as a step of a plan. It runs on the caller's thread, with that thread's
//! streams and settings. `_host_step.py` has the object that is called here.

use std::sync::Arc;

use pyo3::prelude::*;
use sinograph::ndarray::Array3;
use sinograph::{Error, HostStep, Region, Result, Sink, Source};

use crate::arrays::Array;
use crate::custom::Callbacks;

#[derive(Clone)]
struct Function {
    object: Arc<Py<PyAny>>,
    callbacks: Callbacks,
}

pub fn calling(object: Py<PyAny>, callbacks: &Callbacks) -> HostStep {
    let function = Function { object: Arc::new(object), callbacks: callbacks.clone() };
    let on_host = function.clone();
    let step =
        HostStep::new("Python", move |operands, mut result| on_host.call(operands, &mut result));
    // SAFETY: Python sees only copies, and each copy has ended when it returns.
    unsafe { step.on_gpu(move |operands, mut result| function.call(operands, &mut result)) }
}

impl Function {
    fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T> + Send + 'static,
    ) -> Result<T> {
        let (object, caller) = (self.object.clone(), self.callbacks.caller().clone());
        caller.ok_or(Error::Cancelled)?.ask(move |py| question(object.bind(py)))
    }

    /// The function gets copies of the caller's kind, which it may keep.
    fn call(&self, operands: &[impl Source], result: &mut dyn Sink) -> Result<()> {
        let shapes = Vec::from_iter(operands.iter().map(Source::shape));
        let copies = self.ask(move |object| {
            Array::all(&object.call_method1("allocate", (shapes,))?.extract::<Vec<_>>()?)
        })?;
        for (operand, mut copy) in operands.iter().zip(copies) {
            transfer(operand, &mut copy)?;
        }
        transfer(&self.ask(|object| Array::new(&object.call_method0("call")?))?, result)
    }
}

/// Through the host, unless both are on one GPU.
fn transfer(from: &dyn Source, to: &mut dyn Sink) -> Result<()> {
    if let Some((from, mut to)) = from.on_gpu().zip(to.on_gpu())
        && from.gpu() == to.gpu()
    {
        return to.copy_from(&from);
    }
    let (all, mut numbers) = (Region::new([0; 3], from.shape()), Array3::zeros(from.shape()));
    from.read(all, numbers.view_mut())?;
    to.write(all, numbers.view())
}
