//! Reverse-mode differentiation. It adds ordinary operations to the graph, so the passes fuse and
//! plan a gradient like anything else, and it can be differentiated again.
//!
//! `activity` finds the values that lie between the variables and the result. The walk here takes
//! them from the last to the first, by the rules in `describe`, and `loops` runs a loop backwards.

mod activity;
mod loops;
mod saved;

use std::collections::{HashMap, HashSet};

use super::loops::{rebuilt, tensors};
use super::{Carried, Graph, Tensor};
use crate::data::{SCALAR, Shape};
use crate::graph::{Block, Node, Op, Statement, Value};

impl Graph {
    /// A function's value, which is a scalar, and its gradient with respect to each tensor in `at`.
    ///
    /// The closure runs once, to record the function. What it captures counts as constant. Its loops
    /// run backwards from values that they save on each trip, so they must not have a stopping
    /// condition. Matrices and host steps have no gradient.
    ///
    /// ```
    /// use sinograph::{Angle, Detector, Graph, Scan};
    ///
    /// let scan = Scan::parallel(Detector::new(1, 32, [1.0; 2]), Angle::degrees(180.0).split(30))?;
    /// let g = Graph::new();
    /// let a = g.projector(&scan, &scan.default_grid()?);
    /// let (b, truth) = (g.input("b", a.range()), g.input("truth", a.domain()));
    /// let (error, by_step) = g.gradient(g.input("step", [1; 3]), |step| {
    ///     let x = g.repeat(20, g.zeros(a.domain()), |x| x + step * a.back(b - a.forward(x)));
    ///     (x - truth).norm()
    /// });
    /// g.output("error", error);
    /// g.output("by step", by_step);
    /// # g.check()?;
    /// # Ok::<(), sinograph::Error>(())
    /// ```
    #[track_caller]
    pub fn gradient<'g, S: Carried<'g>>(
        &'g self,
        at: S,
        function: impl FnOnce(S) -> Tensor<'g>,
    ) -> (Tensor<'g>, S) {
        // Copies, so that the same tensors are constants where the closure captures them.
        let mut variables = tensors(at);
        for variable in &mut variables {
            *variable = variable.broadcast(variable.shape());
        }
        let start = self.builder.borrow_mut().block().len();
        let mut value = function(rebuilt(at, variables.clone()));
        if value.shape() != SCALAR {
            let shape = value.shape();
            value = self.mistake(format!(
                "a gradient needs a scalar, not the shape {shape:?}; reduce it first"
            ));
        }
        (value, rebuilt(at, self.pull_back(start, &variables, [value, self.scalar(1.0)], false)))
    }

    /// The transpose of a linear function on arrays of a `shape`, applied to `y`. A function that is
    /// not linear is a mistake.
    ///
    /// ```
    /// use sinograph::{Angle, Detector, Graph, Scan};
    ///
    /// let scan = Scan::parallel(Detector::new(1, 32, [1.0; 2]), Angle::degrees(180.0).split(30))?;
    /// let g = Graph::new();
    /// let a = g.projector(&scan, &scan.default_grid()?);
    /// g.output("splatted", g.transpose(a.range(), |b| a.back(b), g.input("x", a.domain())));
    /// # g.check()?;
    /// # Ok::<(), sinograph::Error>(())
    /// ```
    #[track_caller]
    pub fn transpose<'g>(
        &'g self,
        shape: Shape,
        function: impl FnOnce(Tensor<'g>) -> Tensor<'g>,
        y: Tensor<'g>,
    ) -> Tensor<'g> {
        let (x, start) = (self.zeros(shape), self.builder.borrow_mut().block().len());
        let image = function(x);
        if image.shape() != y.shape() {
            let (made, given) = (image.shape(), y.shape());
            return self.mistake(format!(
                "the function makes the shape {made:?}, so its transpose cannot take {given:?}"
            ));
        }
        self.pull_back(start, &[x], [image, y], true)[0]
    }

    /// The gradient of a scalar with respect to the input or the [option](Tensor::set_by) of each
    /// name, or None if the graph has neither.
    pub(crate) fn gradients_by_name<'g>(
        &'g self,
        scalar: Tensor<'g>,
        names: &[&str],
    ) -> Vec<Option<Tensor<'g>>> {
        let builder = self.builder.borrow();
        let inputs = builder.program.nodes.iter().filter_map(|(value, node)| match &node.op {
            Op::Input(name) => Some((name.clone(), value, 1.0)),
            _ => None,
        });
        let mut known = Vec::from_iter(inputs.chain(builder.set_by.iter().cloned()));
        drop(builder);
        known.retain(|(name, ..)| names.contains(&name.as_str()));
        let variables =
            Vec::from_iter(known.iter().map(|&(_, value, _)| Tensor { graph: self, value }));
        let gradients = self.pull_back(0, &variables, [scalar, self.scalar(1.0)], false);
        let of = |name: &&str| {
            let own = known.iter().zip(&gradients).filter(|((own, ..), _)| own == name);
            own.map(|(&(.., slope), &gradient)| slope * gradient).reduce(|a, b| a + b)
        };
        names.iter().map(of).collect()
    }

    /// The variables' cotangents from a result's, through the open block's statements from `start` on.
    #[track_caller]
    fn pull_back<'g>(
        &'g self,
        start: usize,
        variables: &[Tensor<'g>],
        [result, cotangent]: [Tensor<'g>; 2],
        must_be_linear: bool,
    ) -> Vec<Tensor<'g>> {
        let (own, result) = (self.values_of(variables), self.value_of(result));
        if self.check().is_err() {
            return variables.into();
        }
        let (mut forward, line) = {
            let builder = &mut *self.builder.borrow_mut();
            (builder.block().split_off(start), builder.line)
        };
        let program = std::cell::Ref::map(self.builder.borrow(), |builder| &builder.program);
        let nonlinear =
            must_be_linear.then(|| activity::nonlinear(&program, &forward, &own, result));
        let active = activity::active(&program, &forward, &own, result);
        drop(program);

        let cotangents = [(result, cotangent)].into();
        let mut backward = Backward { graph: self, active, cotangents, zeros: Vec::new() };
        let outcome = match nonlinear.flatten() {
            Some(value) => {
                Err(backward.blame(value, "makes the function not linear; take a gradient instead"))
            }
            None => backward.block(&mut forward),
        };
        {
            let builder = &mut *self.builder.borrow_mut();
            let zeros = backward.zeros.drain(..).map(Statement::Step);
            builder.block().splice(start..start, zeros.chain(forward));
            builder.line = line;
        }
        if let Err(message) = outcome {
            let _ = self.mistake(message);
        }
        own.into_iter().map(|variable| backward.cotangent(variable)).collect()
    }
}

struct Backward<'g> {
    graph: &'g Graph,
    active: HashSet<Value>,
    /// The sums of the shares so far.
    cotangents: HashMap<Value, Tensor<'g>>,
    /// What the loops' new stacks start from.
    zeros: Vec<Value>,
}

impl<'g> Backward<'g> {
    fn tensor(&self, value: Value) -> Tensor<'g> {
        Tensor { graph: self.graph, value }
    }

    fn node(&self, value: Value) -> Node {
        self.graph.builder.borrow().program.nodes[value].clone()
    }

    fn cotangent(&self, value: Value) -> Tensor<'g> {
        let known = self.cotangents.get(&value).copied();
        known.unwrap_or_else(|| self.graph.zeros(self.tensor(value).shape()))
    }

    fn add(&mut self, value: Value, share: Tensor<'g>) {
        if self.active.contains(&value) {
            self.cotangents.entry(value).and_modify(|sum| *sum = *sum + share).or_insert(share);
        }
    }

    /// What is built from now on has this value's line.
    fn follow(&self, value: Value) {
        let builder = &mut *self.graph.builder.borrow_mut();
        builder.line = builder.program.nodes[value].origin.line.or(builder.line);
    }

    /// The user's line that made a value, as in ` at main.rs:12`.
    fn place(&self, value: Value) -> String {
        let line = self.graph.builder.borrow().program.labels.line(self.node(value).origin);
        line.map_or(String::new(), |line| format!(" at {line}"))
    }

    fn blame(&self, value: Value, fault: &str) -> String {
        format!("`{}`{} {fault}", self.node(value).op, self.place(value))
    }

    /// Adds the gradient of a block to the open one. The block's loops learn to save what that needs.
    fn block(&mut self, block: &mut Block<Value>) -> Result<(), String> {
        block.iter_mut().rev().try_for_each(|statement| match statement {
            &mut Statement::Step(value) => self.step(value),
            Statement::Loop(inner) => self.reverse(inner),
        })
    }

    fn step(&mut self, value: Value) -> Result<(), String> {
        let Some(&cotangent) = self.cotangents.get(&value) else { return Ok(()) };
        let Node { op, operands, .. } = self.node(value);
        let tensors = Vec::from_iter(operands.iter().map(|&operand| self.tensor(operand)));
        self.follow(value);
        for (place, operand) in operands.into_iter().enumerate() {
            if self.active.contains(&operand) && !op.is_flat(place) {
                let (ends, so_far) =
                    ([self.tensor(value), cotangent], self.cotangents.get(&operand));
                let sum = op.pull_back(place, &tensors, ends, so_far.copied());
                let sum =
                    sum.map_err(|remedy| self.blame(value, &format!("has no gradient; {remedy}")))?;
                self.cotangents.insert(operand, sum);
            }
        }
        Ok(())
    }
}
