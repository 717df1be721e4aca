//! Evaluates a graph as it was written: one operation at a time, in `f64`, with no passes.
//! Tests hold the runtimes against it. Of the Fourier and resampled models it shares the definitions
//! with them (lines, window and cubic), so those are also tested against the direct model.

mod dense;
mod fourier;
mod lines;
mod projectors;

use std::collections::{BTreeMap, HashMap};

use ndarray::{Array3, Axis};
use slotmap::SecondaryMap;

use super::{Arithmetic, Block, Boundary, Graph, Op, Primitive, Program, Statement, Value};
use crate::data::{Region, Source, check_bindings};
use crate::error::Result;
use crate::memory;

impl Graph {
    /// Computes the outputs slowly and plainly, in `f64`: the truth to test a small problem
    /// against.
    pub fn evaluate<'a, S: Source>(
        &self,
        inputs: impl IntoIterator<Item = (&'a str, S)>,
    ) -> Result<BTreeMap<String, Array3<f32>>> {
        let program = self.program()?;
        let given: Vec<_> = inputs.into_iter().collect();
        check_bindings(
            "input",
            &program.inputs,
            given.iter().map(|(name, source)| (*name, source.shape())),
        )?;
        // It keeps every value, in twice the bytes of an `f32`.
        memory::check_room(program.nodes.values().flat_map(|node| [node.shape; 2]))?;
        let mut inputs = HashMap::new();
        for (name, source) in given {
            let mut array = Array3::zeros(source.shape());
            source.read(Region::new([0; 3], source.shape()), array.view_mut())?;
            inputs.insert(name, array.mapv(f64::from));
        }
        let mut evaluator = Evaluator {
            program: &program,
            inputs,
            arrays: SecondaryMap::new(),
            seconds: SecondaryMap::new(),
            trips: SecondaryMap::new(),
        };
        evaluator.block(&program.body)?;
        let narrow = |value: Value| evaluator.arrays[value].mapv(|number| number as f32);
        Ok(program.outputs.iter().map(|(name, value)| (name.clone(), narrow(*value))).collect())
    }
}

struct Evaluator<'a> {
    program: &'a Program,
    inputs: HashMap<&'a str, Array3<f64>>,
    arrays: SecondaryMap<Value, Array3<f64>>,
    /// By their factorization.
    seconds: SecondaryMap<Value, Array3<f64>>,
    trips: SecondaryMap<Value, usize>,
}

impl Evaluator<'_> {
    fn block(&mut self, block: &Block<Value>) -> Result<()> {
        for statement in block {
            match statement {
                &Statement::Step(value) => {
                    let array = self.compute(value)?;
                    self.arrays.insert(value, array);
                }
                Statement::Loop(inner) => {
                    let carries = inner.carries.iter();
                    let mut state: Vec<_> =
                        carries.clone().map(|c| self.arrays[c.initial].clone()).collect();
                    for trip in 0..inner.trips {
                        self.trips.insert(inner.counter, trip);
                        self.arrays.extend(carries.clone().map(|c| c.current).zip(state));
                        self.block(&inner.body)?;
                        state = carries.clone().map(|c| self.arrays[c.next].clone()).collect();
                        let stop = inner.watch.as_ref().and_then(|watch| watch.stop());
                        if stop.is_some_and(|stop| state[stop][[0; 3]] != 0.0) {
                            break;
                        }
                    }
                    self.arrays.extend(carries.map(|c| c.last).zip(state));
                }
            }
        }
        Ok(())
    }

    fn compute(&mut self, value: Value) -> Result<Array3<f64>> {
        let node = &self.program.nodes[value];
        let operand = |index: usize| &self.arrays[node.operands[index]];
        let trip = || self.trips[node.operands[node.operands.len() - 1]];
        let narrowed = || {
            let narrow = |index| operand(index).mapv(|number| number as f32);
            Vec::from_iter((0..node.operands.len()).map(narrow))
        };
        let tabulate = |at: &dyn Fn([usize; 3]) -> f64| {
            Array3::from_shape_fn(node.shape, |index| at(index.into()))
        };
        Ok(match &node.op {
            Op::Input(name) => self.inputs[name.as_str()].clone(),
            Op::Constant(bits) => tabulate(&|_| bits.get().into()),
            Op::Table(numbers) => {
                tabulate(&|[i, j, k]| numbers[(i * node.shape[1] + j) * node.shape[2] + k].into())
            }
            Op::Coordinate(axis) => tabulate(&|index| index[*axis] as f64),
            Op::Counter | Op::Carried => unreachable!("loops define these"),
            Op::Send(_) | Op::Receive(_) => unreachable!("only the compiler adds these"),
            Op::Map(arithmetic) => {
                let spread = |index| operand(index).broadcast(node.shape).expect("verified shapes");
                let operands: Vec<_> = (0..node.operands.len()).map(spread).collect();
                tabulate(&|index| apply(*arithmetic, |which| operands[which][index]))
            }
            Op::Reduce(reduction, _) => (0..3).filter(|&axis| node.shape[axis] == 1).fold(
                operand(0).clone(),
                |terms, axis| {
                    let total = terms.fold_axis(Axis(axis), reduction.identity(), |&a, &b| {
                        reduction.combine(a, b)
                    });
                    total.insert_axis(Axis(axis))
                },
            ),
            Op::Shift(shift) => tabulate(&|mut index| {
                let from = (index[shift.axis] * shift.step / shift.per) as isize + shift.by;
                let extent = shift.extent as isize;
                index[shift.axis] = match shift.boundary {
                    _ if (0..extent).contains(&from) => from,
                    Boundary::Zero => return 0.0,
                    Boundary::Clamp => {
                        if from < 0 {
                            0
                        } else {
                            extent - 1
                        }
                    }
                    Boundary::Wrap => (from + extent) % extent,
                } as usize;
                operand(0)[index]
            }),
            Op::Select(subsets) => tabulate(&|[slot, row, column]| {
                subsets.view(trip(), slot).map_or(0.0, |view| operand(0)[[view, row, column]])
            }),
            Op::Assign(subsets) => {
                let mut whole = operand(0).clone();
                for (slot, plane) in operand(1).outer_iter().enumerate() {
                    if let Some(view) = subsets.view(trip(), slot) {
                        whole.index_axis_mut(Axis(0), view).assign(&plane);
                    }
                }
                whole
            }
            Op::Primitive(Primitive::Filter(taps)) => tabulate(&|[view, row, column]| {
                let columns = node.shape[2];
                let term = |from| {
                    operand(0)[[view, row, from]] * f64::from(taps[columns - 1 + column - from])
                };
                (0..columns).map(term).sum()
            }),
            &Op::Primitive(Primitive::Lines(own)) => lines::apply(
                own,
                &Vec::from_iter((0..node.operands.len()).map(operand)),
                node.shape,
            ),
            Op::Primitive(Primitive::Custom(kernel)) => kernel
                .apply(&Vec::from_iter(narrowed().iter().map(|own| own.view())))
                .mapv(f64::from),
            Op::Primitive(Primitive::Host(step)) => step.apply(&narrowed())?.mapv(f64::from),
            Op::Project(projection) => {
                let view = |slot| {
                    projection
                        .subsets
                        .as_ref()
                        .map_or(Some(slot), |subsets| subsets.view(trip(), slot))
                };
                let views: Vec<usize> = (0..projection.range()[0]).filter_map(view).collect();
                match &projection.system.fourier {
                    Some(sizes) => fourier::project(projection, sizes, &views, operand(0)),
                    None => projectors::project(projection, &views, operand(0)),
                }
            }
            Op::Dense(routine, _) => {
                let operands: Vec<_> = (0..node.operands.len()).map(operand).collect();
                let (result, second) = dense::apply(routine, &operands, node.shape)?;
                self.seconds.extend(second.map(|second| (value, second)));
                result
            }
            Op::Second(_) => self.seconds[node.operands[0]].clone(),
        })
    }
}

fn apply(arithmetic: Arithmetic, operand: impl Fn(usize) -> f64) -> f64 {
    let a = operand(0);
    match arithmetic {
        Arithmetic::Copy => a,
        Arithmetic::Neg => -a,
        Arithmetic::Abs => a.abs(),
        Arithmetic::Sqrt => a.sqrt(),
        Arithmetic::Exp => a.exp(),
        Arithmetic::Ln => a.ln(),
        Arithmetic::Sin => a.sin(),
        Arithmetic::Cos => a.cos(),
        Arithmetic::Floor => a.floor(),
        Arithmetic::Sign if a == 0.0 => 0.0,
        Arithmetic::Sign => a.signum(),
        Arithmetic::Pow => a.powf(operand(1)),
        Arithmetic::Atan => a.atan(),
        Arithmetic::Add => a + operand(1),
        Arithmetic::Sub => a - operand(1),
        Arithmetic::Mul => a * operand(1),
        Arithmetic::DivOrZero if operand(1) == 0.0 => 0.0,
        Arithmetic::Div | Arithmetic::DivOrZero => a / operand(1),
        Arithmetic::Min | Arithmetic::Max if operand(1).is_nan() || a.is_nan() => f64::NAN,
        Arithmetic::Min => a.min(operand(1)),
        Arithmetic::Max => a.max(operand(1)),
        Arithmetic::Less => f64::from(a < operand(1)),
        Arithmetic::LessOrEqual => f64::from(a <= operand(1)),
        Arithmetic::Equal => f64::from(a == operand(1)),
        Arithmetic::Choose => operand(if a == 0.0 { 2 } else { 1 }),
    }
}
