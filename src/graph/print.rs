//! A graph as text, one value a line.

use std::collections::HashMap;
use std::fmt;

use super::{Block, Program, Statement, Value};

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut printer = Printer { program: self, numbers: HashMap::new() };
        printer.block(f, &self.body, "")?;
        for (name, value) in &self.outputs {
            writeln!(f, "output {name:?} = {}", printer.name(*value))?;
        }
        Ok(())
    }
}

struct Printer<'a> {
    program: &'a Program,
    /// Values are numbered as they appear, so the text does not depend on what a pass removed.
    numbers: HashMap<Value, usize>,
}

impl Printer<'_> {
    fn name(&mut self, value: Value) -> String {
        let next = self.numbers.len();
        format!("%{}", self.numbers.entry(value).or_insert(next))
    }

    fn block(
        &mut self,
        f: &mut fmt::Formatter<'_>,
        block: &Block<Value>,
        indent: &str,
    ) -> fmt::Result {
        for statement in block {
            match statement {
                &Statement::Step(value) => {
                    let node = &self.program.nodes[value];
                    write!(f, "{indent}{} = {}", self.name(value), node.op)?;
                    for &operand in &node.operands {
                        write!(f, " {}", self.name(operand))?;
                    }
                    write!(f, " : {:?}", node.shape)?;
                    let name = self.program.labels.name(node.origin);
                    name.iter().try_for_each(|name| write!(f, " as {name:?}"))?;
                    writeln!(f)?;
                }
                Statement::Loop(inner) => {
                    write!(f, "{indent}for {} in 0..{}", self.name(inner.counter), inner.trips)?;
                    inner.watch.iter().try_for_each(|watch| write!(f, " as {:?}", watch.name))?;
                    for carry in &inner.carries {
                        write!(
                            f,
                            ", {} from {}",
                            self.name(carry.current),
                            self.name(carry.initial)
                        )?;
                    }
                    writeln!(f)?;
                    self.block(f, &inner.body, &format!("{indent}  "))?;
                    for carry in &inner.carries {
                        writeln!(
                            f,
                            "{indent}  next {} = {}",
                            self.name(carry.current),
                            self.name(carry.next)
                        )?;
                    }
                    for carry in &inner.carries {
                        writeln!(
                            f,
                            "{indent}{} = last {}",
                            self.name(carry.last),
                            self.name(carry.current)
                        )?;
                    }
                }
            }
        }
        Ok(())
    }
}
