//! The DSL. Building a graph never fails: the first mistake is kept with the caller's line, and
//! `compile` returns it.

mod custom;
mod factors;
mod gradient;
mod helical;
mod iterate;
mod lines;
mod loops;
mod matrix;
mod model;
mod operators;
mod projector;
mod resampled;
mod tensor;
mod trip;

use std::cell::RefCell;
use std::fmt;
use std::panic::Location;

use ndarray::ArrayView3;
use slotmap::SecondaryMap;

pub use factors::{Cholesky, Eigen, Lu};
pub use iterate::Iteration;
pub use loops::Carried;
pub use matrix::Matrix;
pub use model::Model;
pub use projector::{OrderedSubsets, Projector};
pub use tensor::{Operand, Tensor};
pub use trip::Trip;

use super::{Bits, Block, Carry, Node, Op, Origin, Program, Shared, Statement, Value, verify};
use crate::data::{SCALAR, Shape, Storage, check_shape};
use crate::error::{Error, Result};

/// An algorithm under construction. It prints as its IR.
///
/// ```
/// use sinograph::Graph;
///
/// let g = Graph::new();
/// let x = g.input("x", [4, 8, 8]);
/// g.output("unit", x / x.norm());
/// ```
#[derive(Debug, Default)]
pub struct Graph {
    builder: RefCell<Builder>,
}

#[derive(Debug, Default)]
struct Builder {
    program: Program,
    /// The loops being built, outermost first.
    open: Vec<OpenLoop>,
    /// The counter of the loop in which a value was defined.
    scopes: SecondaryMap<Value, Value>,
    watched_loops: usize,
    /// The constants that are to stay out of the kernels' source.
    parameters: Vec<Value>,
    /// The constants that a job's options set: each one's option, and its slope in that.
    set_by: Vec<(String, Value, f32)>,
    mistake: Option<Error>,
    /// The file and line that stand for the caller's, if a front end has given any.
    line: Option<(u32, u32)>,
}

#[derive(Debug)]
struct OpenLoop {
    counter: Value,
    trips: usize,
    is_over_subsets: bool,
    body: Block<Value>,
    /// The sums that it carries for reports, besides its state.
    sums: Vec<Carry>,
}

impl Builder {
    /// The innermost open one.
    fn block(&mut self) -> &mut Block<Value> {
        self.open.last_mut().map_or(&mut self.program.body, |open| &mut open.body)
    }

    fn push(&mut self, statement: Statement<Value>) {
        self.block().push(statement);
    }

    /// A new value of the innermost open loop.
    fn value(&mut self, node: Node) -> Value {
        let value = self.program.nodes.insert(node);
        self.scopes.extend(self.open.last().map(|open| (value, open.counter)));
        value
    }

    #[track_caller]
    fn origin(&mut self) -> Origin {
        let (caller, labels) = (Location::caller(), &mut self.program.labels);
        let line = self.line.unwrap_or_else(|| (labels.number(caller.file()), caller.line()));
        Origin { line: Some(line), name: None }
    }

    fn is_visible(&self, value: Value) -> bool {
        self.scopes
            .get(value)
            .is_none_or(|scope| self.open.iter().any(|open| open.counter == *scope))
    }
}

impl Graph {
    /// An empty graph.
    pub fn new() -> Self {
        Self::default()
    }

    /// Declares an array that each run is given under this name.
    #[track_caller]
    pub fn input(&self, name: &str, shape: Shape) -> Tensor<'_> {
        if self.builder.borrow().program.inputs.iter().any(|(taken, _)| taken == name) {
            return self.mistake(format!("there is already an input named {name:?}"));
        }
        self.builder.borrow_mut().program.inputs.push((name.into(), shape));
        self.leaf(Op::Input(name.into()), shape)
    }

    /// Tells the compiler how an input's files hold it.
    pub(crate) fn set_storage(&self, input: &str, storage: Storage) {
        self.builder.borrow_mut().program.storage.insert(input.into(), storage);
    }

    /// Declares an array that each run returns under this name.
    #[track_caller]
    pub fn output(&self, name: &str, tensor: Tensor<'_>) {
        let value = self.value_of(tensor);
        if !self.builder.borrow().open.is_empty() {
            let _ = self.mistake(format!(
                "the output {name:?} is declared inside a loop; carry it out first"
            ));
        } else if self.builder.borrow().program.outputs.iter().any(|(taken, _)| taken == name) {
            let _ = self.mistake(format!("there is already an output named {name:?}"));
        }
        self.builder.borrow_mut().program.outputs.push((name.into(), value));
    }

    /// One number at every index. It takes no memory unless an operation needs it stored.
    #[track_caller]
    pub fn full(&self, shape: Shape, number: f32) -> Tensor<'_> {
        self.leaf(Op::Constant(Bits::new(number)), shape)
    }

    /// Zero at every index.
    #[track_caller]
    pub fn zeros(&self, shape: Shape) -> Tensor<'_> {
        self.full(shape, 0.0)
    }

    /// One number, of shape `[1, 1, 1]`.
    #[track_caller]
    pub fn scalar(&self, number: f32) -> Tensor<'_> {
        self.full(SCALAR, number)
    }

    /// A [`scalar`](Self::scalar) that kernels read from memory. Graphs that differ only in such
    /// numbers have the same kernels, which a GPU therefore compiles only once.
    #[track_caller]
    pub fn parameter(&self, number: f32) -> Tensor<'_> {
        let scalar = self.scalar(number);
        self.builder.borrow_mut().parameters.push(scalar.value);
        scalar
    }

    /// A constant array, copied into the graph. Large data belongs in an input.
    #[track_caller]
    pub fn table(&self, numbers: ArrayView3<'_, f32>) -> Tensor<'_> {
        self.leaf(Op::Table(Shared(numbers.iter().copied().collect())), numbers.dim().into())
    }

    /// The indices `0..count` along one axis, with extent one on the other two.
    #[track_caller]
    pub fn indices(&self, axis: usize, count: usize) -> Tensor<'_> {
        let mut shape = SCALAR;
        let Some(extent) = shape.get_mut(axis) else { return self.no_such_axis(axis) };
        *extent = count;
        // Broadcast, a single index must stay zero.
        if count == 1 { self.scalar(0.0) } else { self.leaf(Op::Coordinate(axis), shape) }
    }

    /// Leaves a warning for whoever runs the algorithm, in
    /// [`Plan::warnings`](crate::Plan::warnings).
    pub fn warn(&self, warning: impl Into<String>) {
        let (warnings, warning) = (&mut self.builder.borrow_mut().program.warnings, warning.into());
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// For a front end in another language: until the next call, plans show this line for what is
    /// built, in place of the Rust caller's.
    pub fn set_line(&self, file: &str, line: u32) {
        let builder = &mut *self.builder.borrow_mut();
        builder.line = Some((builder.program.labels.number(file), line));
    }

    /// The first mistake so far, which `compile` would return.
    pub fn check(&self) -> Result<()> {
        self.builder.borrow().mistake.clone().map_or(Ok(()), Err)
    }

    /// The finished IR, or the first mistake.
    pub(crate) fn program(&self) -> Result<Program> {
        self.check()?;
        let builder = self.builder.borrow();
        let mut program = builder.program.clone();
        // Until now they were constants, which is how checkpoints know them.
        for &value in &builder.parameters {
            let node = &mut program.nodes[value];
            node.op = Op::Table(Shared(node.constant().into_iter().collect()));
        }
        debug_assert_eq!(verify(&program), Ok(()));
        Ok(program)
    }

    /// Keeps the first mistake, and returns a scalar with which building can go on.
    #[track_caller]
    fn mistake(&self, message: String) -> Tensor<'_> {
        let location = Location::caller();
        self.builder.borrow_mut().mistake.get_or_insert(Error::Graph { location, message });
        self.scalar(f32::NAN)
    }

    #[track_caller]
    fn no_such_axis(&self, axis: usize) -> Tensor<'_> {
        self.mistake(format!("there is no axis {axis}; arrays have the axes 0, 1 and 2"))
    }

    /// The value behind a handle, if it may be used here.
    #[track_caller]
    fn value_of(&self, tensor: Tensor<'_>) -> Value {
        if !std::ptr::eq(self, tensor.graph) {
            let message = match tensor.graph.check() {
                Err(Error::Graph { message, .. }) => message,
                _ => "this uses a tensor of another graph".into(),
            };
            self.mistake(message).value
        } else if !self.builder.borrow().is_visible(tensor.value) {
            let message = "this uses a tensor or subset outside the loop that made it; carry the \
                           result out instead";
            self.mistake(message.into()).value
        } else {
            tensor.value
        }
    }

    /// Defines a value with no operands, outside all loops.
    #[track_caller]
    fn leaf(&self, op: Op, shape: Shape) -> Tensor<'_> {
        if let Err(message) = check_shape(shape) {
            return self.mistake(message);
        }
        let mut builder = self.builder.borrow_mut();
        let (origin, program) = (builder.origin(), &mut builder.program);
        let value = program.nodes.insert(Node { origin, ..Node::leaf(op, shape) });
        program.body.push(Statement::Step(value));
        Tensor { graph: self, value }
    }

    #[track_caller]
    pub(super) fn define(&self, op: Op, operands: &[Tensor<'_>], shape: Shape) -> Tensor<'_> {
        if let Err(message) = check_shape(shape) {
            return self.mistake(message);
        }
        let operands = self.values_of(operands);
        let mut builder = self.builder.borrow_mut();
        let origin = builder.origin();
        let value = builder.value(Node { op, operands, shape, origin });
        builder.push(Statement::Step(value));
        Tensor { graph: self, value }
    }

    /// A plain loop, because a closure would hide the caller's line.
    #[track_caller]
    fn values_of(&self, tensors: &[Tensor<'_>]) -> Vec<Value> {
        let mut values = Vec::new();
        for &tensor in tensors {
            values.push(self.value_of(tensor));
        }
        values
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.builder.borrow().program.fmt(f)
    }
}
