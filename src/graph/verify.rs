//! Checks the invariants that the DSL establishes and every pass must keep.

use std::collections::HashSet;

use super::{Block, Op, Program, Statement, Value, steps};
use crate::data::Shape;

pub(crate) fn verify(program: &Program) -> Result<(), String> {
    let shape_of = |value: Value| program.nodes[value].shape;
    let flow = |&value: &Value| (program.nodes[value].operands.clone(), vec![value]);
    let defined = check_scopes(&program.body, &flow, &shape_of)?;
    if let Some((name, _)) = program.outputs.iter().find(|(_, value)| !defined.contains(value)) {
        return Err(format!("the output {name:?} is not defined outside loops"));
    }
    match steps(&program.body).into_iter().find(|&&value| !is_well_formed(program, value)) {
        Some(&value) => {
            Err(format!("{value:?} has the wrong operands: {:?}", program.nodes[value]))
        }
        None => Ok(()),
    }
}

fn is_well_formed(program: &Program, value: Value) -> bool {
    let node = &program.nodes[value];
    let is_counter = |operand: &&Value| program.nodes[**operand].op == Op::Counter;
    let counters = node.operands.iter().filter(is_counter).count();
    let arrays = &node.operands[..node.operands.len() - counters];
    let type_of =
        |&operand: &Value| (program.nodes[operand].shape, program.nodes[operand].op.element());
    node.op.accepts(&Vec::from_iter(arrays.iter().map(type_of)), counters, node.shape)
}

/// Checks that each value is defined once and read only where it is visible, and that carries
/// keep their shapes. `flow` gives what a step reads and writes. Returns the outermost values.
pub(crate) fn check_scopes<T>(
    block: &Block<T>,
    flow: &impl Fn(&T) -> (Vec<Value>, Vec<Value>),
    shape_of: &impl Fn(Value) -> Shape,
) -> Result<HashSet<Value>, String> {
    let mut scopes = Scopes::default();
    scopes.check(block, flow, shape_of)?;
    Ok(scopes.visible)
}

#[derive(Default)]
struct Scopes {
    defined: HashSet<Value>,
    visible: HashSet<Value>,
    in_order: Vec<Value>,
}

impl Scopes {
    fn define(&mut self, value: Value) -> Result<(), String> {
        self.visible.insert(value);
        self.in_order.push(value);
        self.defined
            .insert(value)
            .then_some(())
            .ok_or_else(|| format!("{value:?} is defined twice"))
    }

    fn read(&self, value: Value) -> Result<(), String> {
        let visible = self.visible.contains(&value);
        visible.then_some(()).ok_or_else(|| format!("{value:?} is read where it is not defined"))
    }

    fn check<T>(
        &mut self,
        block: &Block<T>,
        flow: &impl Fn(&T) -> (Vec<Value>, Vec<Value>),
        shape_of: &impl Fn(Value) -> Shape,
    ) -> Result<(), String> {
        for statement in block {
            match statement {
                Statement::Step(step) => {
                    let (reads, written) = flow(step);
                    reads.into_iter().try_for_each(|value| self.read(value))?;
                    written.into_iter().try_for_each(|value| self.define(value))?;
                }
                Statement::Loop(inner) => {
                    let outside = self.in_order.len();
                    inner.carries.iter().try_for_each(|carry| self.read(carry.initial))?;
                    self.define(inner.counter)?;
                    inner.carries.iter().try_for_each(|carry| self.define(carry.current))?;
                    self.check(&inner.body, flow, shape_of)?;
                    inner.carries.iter().try_for_each(|carry| self.read(carry.next))?;
                    for value in self.in_order.split_off(outside) {
                        self.visible.remove(&value);
                    }
                    for carry in &inner.carries {
                        let shapes = [carry.initial, carry.next, carry.last].map(shape_of);
                        if shapes != [shape_of(carry.current); 3] {
                            return Err(format!("{carry:?} changes shape"));
                        }
                        self.define(carry.last)?;
                    }
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Graph;

    fn program() -> Program {
        let g = Graph::new();
        let x = g.input("x", [2, 3, 4]);
        g.output("y", g.repeat(2, -x, |y| y * x));
        g.program().unwrap()
    }

    #[test]
    fn a_read_before_the_definition_is_rejected() {
        let mut program = program();
        assert_eq!(verify(&program), Ok(()));
        program.body.swap(0, 1);
        assert!(verify(&program).unwrap_err().contains("not defined"));
    }

    #[test]
    fn a_value_that_escapes_its_loop_is_rejected() {
        let mut program = program();
        program.outputs[0].1 = **steps(&program.body).last().unwrap();
        assert!(verify(&program).unwrap_err().contains("outside loops"));
    }

    #[test]
    fn a_wrong_shape_is_rejected() {
        let mut program = program();
        let input = *steps(&program.body)[0];
        program.nodes[input].shape = [2, 3, 5];
        assert!(verify(&program).unwrap_err().contains("wrong operands"));
    }
}
