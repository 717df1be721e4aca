//! A solver's main loop: one that reports, stops on a condition, and can be saved and resumed.

use std::collections::BTreeSet;

use super::loops::tensors;
use super::{Carried, Graph, Tensor};
use crate::data::SCALAR;
use crate::graph::fingerprint::Fingerprints;
use crate::graph::{Op, Projection, Routine, Watch, loops};

/// What the body of [`Graph::iterate`] can tell the host.
#[derive(Debug, Default)]
pub struct Iteration<'g> {
    reports: Vec<(String, Tensor<'g>)>,
    condition: Option<Tensor<'g>>,
    /// How many loops are open in its body.
    depth: usize,
}

impl<'g> Iteration<'g> {
    /// Sends a scalar to [`Bindings::reports`](crate::Bindings::reports) after each iteration.
    /// The device does not wait for that.
    ///
    /// Inside a [`fold`](crate::OrderedSubsets::fold) or another inner loop, it sends the scalar's
    /// sum over that loop's trips.
    #[track_caller]
    pub fn report(&mut self, name: &str, scalar: Tensor<'g>) {
        if self.reports.iter().any(|(taken, _)| taken == name) {
            let _ = scalar.graph.mistake(format!("there is already a report named {name:?}"));
        }
        self.reports
            .push((name.into(), scalar.graph.summed_over_trips(checked(scalar), self.depth)));
    }

    /// Makes this iteration the last if the scalar is not zero. Of several conditions, any will do.
    #[track_caller]
    pub fn stop_if(&mut self, condition: Tensor<'g>) {
        let condition = checked(condition);
        self.condition =
            Some(self.condition.map_or(condition, |other| other.choose(1.0, condition)));
    }
}

#[track_caller]
fn checked(scalar: Tensor<'_>) -> Tensor<'_> {
    match scalar.shape() {
        SCALAR => scalar,
        shape => scalar
            .graph
            .mistake(format!("this needs a scalar, not the shape {shape:?}; reduce it first")),
    }
}

impl Graph {
    /// Like [`repeat`](Self::repeat), for a solver's main loop. Its body can report scalars and end
    /// the loop early, a run fails as soon as the state is not finite, and outside other loops the
    /// state can be [saved](crate::Bindings::checkpoints) and [resumed](crate::Bindings::resume).
    ///
    /// A state resumes only in a loop of the same `name`, with the same inputs, operations and
    /// constants. Put the solver's parameters into the name, so that a refusal can say what
    /// differs.
    ///
    /// ```
    /// use sinograph::Graph;
    ///
    /// let g = Graph::new();
    /// let square = g.input("square", [1, 1, 100]);
    /// let root = g.iterate("Heron's method", 50, square, |iteration, x| {
    ///     let x = 0.5 * (x + square / x);
    ///     let error = (x * x / square - 1.0).abs().maximum();
    ///     iteration.report("error", error);
    ///     iteration.stop_if(error.less(1e-6));
    ///     x
    /// });
    /// g.output("root", root);
    /// ```
    #[track_caller]
    pub fn iterate<'g, S: Carried<'g>>(
        &'g self,
        name: &str,
        most_iterations: usize,
        initial: S,
        body: impl FnOnce(&mut Iteration<'g>, S) -> S,
    ) -> S {
        self.counted_loop(most_iterations, false, initial, |_, current| {
            let depth = self.builder.borrow().open.len();
            let mut iteration = Iteration { depth, ..Iteration::default() };
            let next = body(&mut iteration, current);
            let state = tensors(next);
            let (names, reports): (Vec<_>, Vec<_>) = iteration.reports.into_iter().unzip();
            let watch = Watch {
                reports: names,
                has_condition: iteration.condition.is_some(),
                ..self.watch(name, [&tensors(initial), &tensors(current), &state])
            };
            let scalars = reports.into_iter().chain(iteration.condition);
            (next, Some((watch, scalars.collect())))
        })
    }

    /// Finds what the state of the innermost open loop depends on.
    fn watch(&self, name: &str, [initial, current, next]: [&[Tensor<'_>]; 3]) -> Watch {
        let builder = &mut *self.builder.borrow_mut();
        let blocks =
            [&builder.program.body].into_iter().chain(builder.open.iter().map(|open| &open.body));
        let own = initial.iter().chain(next).filter(|tensor| std::ptr::eq(self, tensor.graph));
        let own = own.map(|tensor| tensor.value);
        let needed = builder
            .program
            .needed_for(own.clone(), &blocks.clone().flat_map(loops).collect::<Vec<_>>());
        let mut fingerprints = Fingerprints::new(&builder.program, &needed);
        fingerprints.name(builder.open.len(), current.iter().map(|tensor| tensor.value));
        blocks.enumerate().for_each(|(depth, block)| fingerprints.visit(block, depth));
        let fingerprint = fingerprints.of(own);

        let (mut inputs, mut systems) = (BTreeSet::new(), Vec::new());
        for value in needed {
            match &builder.program.nodes[value].op {
                Op::Input(name) => drop(inputs.insert(name.clone())),
                Op::Project(Projection { system, .. }) | Op::Dense(Routine::Normal(system), _)
                    if !systems.contains(system) =>
                {
                    systems.push(system.clone())
                }
                _ => {}
            }
        }
        builder.watched_loops += 1;
        Watch {
            name: name.into(),
            number: builder.watched_loops,
            state: next.len(),
            reports: Vec::new(),
            has_condition: false,
            inputs,
            systems,
            fingerprint,
        }
    }
}
