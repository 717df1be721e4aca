//! A graph that Python records into. Python knows its values by their numbers in a list.

use std::cell::RefCell;
use std::rc::Rc;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use sinograph::algorithms::operator_norm;
use sinograph::{
    Carried, Cholesky, Iteration, Lu, Matrix, Projector, Shape, SubsetOrder, Tensor, Trip,
};

use crate::custom::Callbacks;
use crate::errors::Raise;
use crate::operations;

#[derive(Clone)]
pub enum Item<'g> {
    Tensor(Tensor<'g>),
    Matrix(Matrix<'g>),
    Cholesky(Cholesky<'g>),
    Lu(Lu<'g>),
    Projector(Projector<'g>),
    Trip(Trip<'g>),
    /// It is empty once its loop's body has returned.
    Iteration(Rc<RefCell<Option<Iteration<'g>>>>),
}

/// A value's number and its shape.
type Handle = (usize, Vec<usize>);

/// The items borrow from the graph, so they are declared first and dropped first.
pub struct Trace {
    items: RefCell<Vec<Item<'static>>>,
    graph: Box<sinograph::Graph>,
    pub callbacks: Callbacks,
}

impl Trace {
    /// The graph, and its items with the lifetime that they really have.
    fn parts<'g>(&'g self) -> (&'g sinograph::Graph, &'g RefCell<Vec<Item<'g>>>) {
        // SAFETY: only the lifetime changes. The items borrow from the box's contents, which stay in
        // place and outlive them, and no other graph is ever in this crate's reach here.
        (&self.graph, unsafe { &*std::ptr::from_ref(&self.items).cast() })
    }

    pub fn graph(&self) -> &sinograph::Graph {
        &self.graph
    }

    pub fn item(&self, number: usize) -> PyResult<Item<'_>> {
        let found = self.parts().1.borrow().get(number).cloned();
        found.ok_or_else(|| PyValueError::new_err("there is no such value in this trace"))
    }

    fn keep<'g>(&'g self, item: Item<'g>) -> Handle {
        let shape = match &item {
            Item::Tensor(tensor) => tensor.shape().into(),
            Item::Matrix(matrix) => matrix.shape().into(),
            Item::Projector(projector) => projector.range().into(),
            Item::Trip(trip) => vec![trip.count()],
            Item::Cholesky(_) | Item::Lu(_) | Item::Iteration(_) => Vec::new(),
        };
        let mut items = self.parts().1.borrow_mut();
        items.push(item);
        (items.len() - 1, shape)
    }

    pub fn tensor(&self, number: usize) -> PyResult<Tensor<'_>> {
        match self.item(number)? {
            Item::Tensor(tensor) => Ok(tensor),
            _ => Err(PyValueError::new_err("this needs a tensor")),
        }
    }

    /// The tensors, at least one, that a function returns. If it raises, a scalar stands for them.
    fn call<'g>(
        &'g self,
        function: &Bound<'_, PyAny>,
        with: State<'g>,
        failure: &mut Option<PyErr>,
    ) -> Vec<Tensor<'g>> {
        let numbers = function.call1((with.numbers(),)).and_then(|own| own.extract::<Vec<usize>>());
        match numbers.and_then(|numbers| {
            numbers.into_iter().map(|own| self.tensor(own)).collect::<PyResult<Vec<_>>>()
        }) {
            Ok(tensors) if !tensors.is_empty() => return tensors,
            Ok(_) => *failure = Some(PyValueError::new_err("the function must return a tensor")),
            Err(error) => *failure = Some(error),
        }
        vec![self.graph.scalar(0.0)]
    }

    fn state(&self, numbers: &[usize]) -> PyResult<State<'_>> {
        let tensors = numbers.iter().map(|&number| self.tensor(number));
        Ok(State::new(self, tensors.collect::<PyResult<_>>()?))
    }
}

/// A loop's state of any length. It must be `Copy`, so it is a run of the trace's items.
#[derive(Clone, Copy)]
struct State<'g> {
    trace: &'g Trace,
    first: usize,
    count: usize,
}

impl<'g> State<'g> {
    fn new(trace: &'g Trace, tensors: Vec<Tensor<'g>>) -> Self {
        let (mut items, count) = (trace.parts().1.borrow_mut(), tensors.len());
        items.extend(tensors.into_iter().map(Item::Tensor));
        Self { trace, first: items.len() - count, count }
    }

    fn numbers(self) -> Vec<usize> {
        (self.first..self.first + self.count).collect()
    }

    /// Calls a loop's body. If that raises, the loop is closed with its state unchanged.
    fn step(
        self,
        failure: &mut Option<PyErr>,
        body: impl FnOnce() -> PyResult<Vec<usize>>,
    ) -> Self {
        match body().and_then(|numbers| self.trace.state(&numbers)) {
            Ok(next) if next.count == self.count => return next,
            Ok(_) => {
                *failure = Some(PyValueError::new_err("the loop's body changes its state's length"))
            }
            Err(error) => *failure = Some(error),
        }
        self
    }

    fn finish(self, failure: Option<PyErr>) -> PyResult<Vec<usize>> {
        failure.map_or_else(|| self.trace.graph.check().raise(), Err).map(|()| self.numbers())
    }
}

impl<'g> Carried<'g> for State<'g> {
    fn map_tensors(self, replace: &mut dyn FnMut(Tensor<'g>) -> Tensor<'g>) -> Self {
        let tensor = |number| replace(self.trace.tensor(number).expect("a state has tensors"));
        Self::new(self.trace, self.numbers().into_iter().map(tensor).collect())
    }
}

/// None once it has been compiled.
#[pyclass]
pub struct Graph(Option<Trace>);

// SAFETY: the items move between threads only together with their graph. Its cells are used only
// under the GIL, and none is borrowed across a call into Python.
unsafe impl Send for Graph {}
// SAFETY: as above.
unsafe impl Sync for Graph {}

fn ended() -> PyErr {
    PyValueError::new_err("this tensor is from a trace that has ended; return it from the function")
}

impl Graph {
    fn trace(&self) -> PyResult<&Trace> {
        self.0.as_ref().ok_or_else(ended)
    }

    pub fn finish(&mut self) -> PyResult<(sinograph::Graph, Callbacks)> {
        let Trace { items, graph, callbacks } = self.0.take().ok_or_else(ended)?;
        drop(items);
        Ok((*graph, callbacks))
    }
}

#[pymethods]
impl Graph {
    #[new]
    fn new() -> Self {
        Self(Some(Trace {
            items: RefCell::default(),
            graph: Box::default(),
            callbacks: Callbacks::default(),
        }))
    }

    fn set_line(&self, file: &str, line: u32) -> PyResult<()> {
        self.trace().map(|trace| trace.graph.set_line(file, line))
    }

    /// Records an operation, and raises its mistake at once.
    #[pyo3(signature = (operation, *arguments))]
    fn record(&self, operation: &str, arguments: &Bound<'_, PyTuple>) -> PyResult<Vec<Handle>> {
        let trace = self.trace()?;
        let results = operations::record(trace, operation, arguments)?;
        trace.graph.check().raise()?;
        Ok(results.into_iter().map(|item| trace.keep(item)).collect())
    }

    fn repeat(
        &self,
        trips: usize,
        state: Vec<usize>,
        body: &Bound<'_, PyAny>,
    ) -> PyResult<Vec<usize>> {
        let (trace, mut failure) = (self.trace()?, None);
        let last = trace.graph.repeat(trips, trace.state(&state)?, |state| {
            state.step(&mut failure, || body.call1((state.numbers(),))?.extract())
        });
        last.finish(failure)
    }

    /// The body gets its iteration before the state.
    fn iterate(
        &self,
        name: &str,
        most: usize,
        state: Vec<usize>,
        body: &Bound<'_, PyAny>,
    ) -> PyResult<Vec<usize>> {
        let (trace, mut failure) = (self.trace()?, None);
        let last = trace.graph.iterate(name, most, trace.state(&state)?, |iteration, state| {
            let lent = Rc::new(RefCell::new(Some(std::mem::take(iteration))));
            let (number, _) = trace.keep(Item::Iteration(lent.clone()));
            let next =
                state.step(&mut failure, || body.call1((number, state.numbers()))?.extract());
            *iteration = lent.take().expect("only this takes it");
            next
        });
        last.finish(failure)
    }

    /// The body gets the subset's projector before the state.
    fn fold(
        &self,
        projector: usize,
        size: usize,
        order: &str,
        seed: u64,
        state: Vec<usize>,
        body: &Bound<'_, PyAny>,
    ) -> PyResult<Vec<usize>> {
        let (trace, mut failure) = (self.trace()?, None);
        let Item::Projector(whole) = trace.item(projector)? else {
            return Err(PyValueError::new_err("this needs a projector"));
        };
        let order = match order {
            "spread" => SubsetOrder::Spread,
            "sequential" => SubsetOrder::Sequential,
            "random" => SubsetOrder::Random(seed),
            _ => {
                return Err(PyValueError::new_err(
                    "the order must be spread, sequential or random",
                ));
            }
        };
        let last =
            whole.subsets_of(size).ordered(order).fold(trace.state(&state)?, |subset, state| {
                let subset = trace.keep(Item::Projector(subset.clone()));
                state.step(&mut failure, || body.call1((subset, state.numbers()))?.extract())
            });
        last.finish(failure)
    }

    /// The function returns a scalar.
    fn gradient(&self, at: Vec<usize>, function: &Bound<'_, PyAny>) -> PyResult<Vec<usize>> {
        let (trace, mut failure) = (self.trace()?, None);
        let scalar = |at| trace.call(function, at, &mut failure)[0];
        let (_, gradients) = trace.graph.gradient(trace.state(&at)?, scalar);
        gradients.finish(failure)
    }

    fn transpose(&self, shape: Shape, function: &Bound<'_, PyAny>, y: usize) -> PyResult<usize> {
        let (trace, mut failure) = (self.trace()?, None);
        let linear = |x| trace.call(function, State::new(trace, vec![x]), &mut failure)[0];
        let transposed = trace.graph.transpose(shape, linear, trace.tensor(y)?);
        Ok(State::new(trace, vec![transposed]).finish(failure)?[0])
    }

    fn operator_norm(
        &self,
        shape: Shape,
        iterations: usize,
        function: &Bound<'_, PyAny>,
    ) -> PyResult<usize> {
        let (trace, mut failure) = (self.trace()?, None);
        let linear =
            |x| State::new(trace, trace.call(function, State::new(trace, vec![x]), &mut failure));
        let norm = operator_norm(&trace.graph, shape, iterations, linear);
        Ok(State::new(trace, vec![norm]).finish(failure)?[0])
    }
}
