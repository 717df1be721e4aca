//! A plan as text and as JSON.

use std::fmt;

use serde_json::{Value as Json, json};

use super::{Action, Core, Expr, Host, Kernel, Order, Plan, Step, total};
use crate::data::Bytes;
use crate::geometry::Family;
use crate::graph::{Arithmetic, Block, Statement, Value};

impl Plan {
    /// One line: the device, the kernels and the memory.
    pub fn summary(&self) -> String {
        let count = |number: f64, one: &str, many: &str| {
            format!("{number} {}", if number == 1.0 { one } else { many })
        };
        format!(
            "{} plan: {}, {}, {}, peak {}",
            self.target.kind(),
            count(self.kernels().len() as f64, "kernel", "kernels"),
            count(total(&self.body, |_| 1.0).abs(), "launch", "launches"),
            count(self.streams() as f64, "stream", "streams"),
            Bytes(self.arena_bytes),
        )
    }

    /// The schedule as JSON. Its `steps` are a flat list that holds a loop's body once.
    pub fn to_json(&self) -> String {
        let mut steps = Vec::new();
        self.steps_to_json(&self.body, &[], &mut steps);
        let buffers = self
            .buffers
            .iter()
            .map(|buffer| json!({"offset": buffer.offset, "bytes": buffer.bytes}));
        let plan = json!({
            "device": self.target.kind().to_string(),
            "streams": self.streams(),
            "peak_device_bytes": self.arena_bytes,
            "warnings": self.warnings,
            "buffers": buffers.collect::<Vec<_>>(),
            "steps": steps,
        });
        format!("{plan:#}")
    }

    fn steps_to_json(&self, block: &Block<Step>, loops: &[usize], steps: &mut Vec<Json>) {
        for statement in block {
            let Step { stream, action } = match statement {
                Statement::Step(step) => step,
                Statement::Loop(inner) => {
                    self.steps_to_json(&inner.body, &[loops, &[inner.trips]].concat(), steps);
                    continue;
                }
            };
            let (kind, name) = match action {
                Action::Upload { from: Host::Input(name), .. } => ("upload", name.as_str()),
                Action::Upload { from: Host::Table(name, _), .. } => ("upload", *name),
                Action::Launch(kernel) => ("kernel", kernel.name()),
                Action::Download { output, .. } => ("download", output.as_str()),
            };
            let mut reads: Vec<usize> =
                action.reads().iter().map(|&value| self.arrays[value].buffer).collect();
            reads.sort_unstable();
            reads.dedup();
            steps.push(json!({
                "kind": kind,
                "name": name,
                "stream": stream,
                "loops": loops,
                "reads": reads,
                "writes": action.result().map(|value| self.arrays[value].buffer),
                "text": self.describe(action),
                "stored_because": action.kernel().map(|kernel| kernel.stored.reason()),
            }));
        }
    }

    fn name(&self, value: Value) -> String {
        format!("b{}", self.arrays[value].buffer)
    }

    fn describe(&self, action: &Action) -> String {
        match action {
            Action::Upload { from: Host::Input(name), to } => {
                format!("{} = upload {name:?}", self.name(*to))
            }
            Action::Upload { from: Host::Table(name, _), to } => {
                format!("{} = upload {name}", self.name(*to))
            }
            Action::Launch(kernel) => {
                format!("{} = {}", self.name(kernel.result), self.formula(kernel))
            }
            Action::Download { from, output } => {
                format!("download {output:?} from {}", self.name(*from))
            }
        }
    }

    /// The kernel as one expression. What it uses twice is named after `where`.
    fn formula(&self, kernel: &Kernel) -> String {
        let mut uses = vec![0; kernel.exprs.len()];
        for expr in &kernel.exprs {
            if let Expr::Map(_, operands) = expr {
                operands.iter().for_each(|&operand| uses[operand] += 1);
            }
        }
        let (mut texts, mut named) = (Vec::new(), Vec::new());
        for (expr, uses) in kernel.exprs.iter().zip(uses) {
            let text = self.expression(kernel, expr, &texts);
            if uses > 1 && text.contains('(') {
                texts.push(format!("t{}", named.len()));
                named.push(format!("t{} = {}", named.len(), unbracket(&text)));
            } else {
                texts.push(text);
            }
        }
        let element = unbracket(texts.last().expect("a kernel computes something"));
        let formula = match kernel.core {
            Core::Map | Core::Project(_) => element.into(),
            Core::Reduce { .. } | Core::Filter { .. } => format!("{}({element})", kernel.name()),
        };
        if named.is_empty() { formula } else { format!("{formula} where {}", named.join(", ")) }
    }

    fn expression(&self, kernel: &Kernel, expr: &Expr, earlier: &[String]) -> String {
        let projected = |operand: Option<&str>| {
            let Core::Project(project) = &kernel.core else {
                unreachable!("only projectors have these")
            };
            let subset = project
                .subset
                .as_ref()
                .map_or(String::new(), |subset| format!("[i{}]", subset.depth));
            format!("{}{subset}({})", kernel.name(), operand.unwrap_or(&self.name(project.source)))
        };
        match expr {
            Expr::Constant(number) => number.to_string(),
            Expr::Coordinate(axis) => format!("index{axis}"),
            Expr::Load(value) => self.name(*value),
            Expr::Select(value, subset) => format!("{}[i{}]", self.name(*value), subset.depth),
            Expr::Projected => projected(None),
            Expr::Coverage => projected(Some("1")),
            Expr::Map(arithmetic, operands) => {
                let operands: Vec<&str> =
                    operands.iter().map(|&operand| earlier[operand].as_str()).collect();
                let symbol = match arithmetic {
                    Arithmetic::Add => " + ",
                    Arithmetic::Sub => " - ",
                    Arithmetic::Mul => " * ",
                    Arithmetic::Div => " / ",
                    _ => {
                        let arguments: Vec<&str> = operands.into_iter().map(unbracket).collect();
                        return format!("{}({})", arithmetic.name(), arguments.join(", "));
                    }
                };
                format!("({})", operands.join(symbol))
            }
        }
    }

    /// The result's shape and axis order, and the projector's family.
    fn remark(&self, action: &Action) -> String {
        let Some(layout) = action.result().map(|value| self.layout(value)) else {
            return String::new();
        };
        let order = match layout.order {
            Order::RowMajor => "",
            Order::ZFastest => ", z fastest",
            Order::RowsFastest => ", rows fastest",
        };
        let family = match action.kernel().map(|kernel| &kernel.core) {
            Some(Core::Project(project)) => match project.projection.system.family {
                Family::General => ", general",
                Family::Upright(_) => ", upright",
                Family::Slicewise => ", slicewise",
            },
            _ => "",
        };
        format!("  # {:?}{order}{family}", layout.shape)
    }

    fn write_block(
        &self,
        f: &mut fmt::Formatter<'_>,
        block: &Block<Step>,
        depth: usize,
    ) -> fmt::Result {
        let indent = "  ".repeat(depth);
        for statement in block {
            match statement {
                Statement::Step(Step { stream, action }) => {
                    writeln!(
                        f,
                        "  s{stream}  {indent}{}{}",
                        self.describe(action),
                        self.remark(action)
                    )?;
                }
                Statement::Loop(inner) => {
                    writeln!(f, "      {indent}for i{depth} in 0..{}", inner.trips)?;
                    self.write_block(f, &inner.body, depth + 1)?;
                }
            }
        }
        Ok(())
    }
}

/// Only an infix expression starts with a bracket, and it ends with the matching one.
fn unbracket(text: &str) -> &str {
    text.strip_prefix('(').and_then(|inner| inner.strip_suffix(')')).unwrap_or(text)
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n\nsteps", self.summary())?;
        self.write_block(f, &self.body, 0)?;
        write!(f, "\nbuffers")?;
        for (index, buffer) in self.buffers.iter().enumerate() {
            write!(
                f,
                "\n  {:<4}{:>11} at {}",
                format!("b{index}"),
                Bytes(buffer.bytes),
                buffer.offset
            )?;
        }
        Ok(())
    }
}
