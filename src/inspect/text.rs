//! A plan as text.

use std::fmt;

use super::family;
use crate::data::Bytes;
use crate::graph::{Block, Loop, Statement};
use crate::plan::{Plan, Step, total};

impl Plan {
    /// One line: the device, the kernels, the streams and the memory.
    pub fn summary(&self) -> String {
        let count = |number: u64, one: &str, many: &str| {
            format!("{number} {}", if number == 1 { one } else { many })
        };
        let cost = match self.streams() {
            1 => String::new(),
            _ => format!(", {} more than on one stream", Bytes(self.stream_cost_bytes())),
        };
        format!(
            "{} plan: {}, {}, {}, peak {} (live {}){cost}",
            self.target.kind(),
            count(self.kernels().len() as u64, "kernel", "kernels"),
            count(total(&self.body, |_| 1.0) as u64, "launch", "launches"),
            count(self.streams() as u64, "stream", "streams"),
            Bytes(self.arena_bytes),
            Bytes(self.live_bytes),
        )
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
                Statement::Step(step) => self.write_step(f, step, &indent)?,
                Statement::Loop(inner) => {
                    write!(f, "{:10}{indent}for i{depth} in 0..{}", "", inner.trips)?;
                    writeln!(f, "{}", self.watched(inner))?;
                    self.write_block(f, &inner.body, depth + 1)?;
                }
            }
        }
        Ok(())
    }

    /// The buffers that the host looks at after each trip.
    fn watched(&self, inner: &Loop<Step>) -> String {
        let Some(watch) = &inner.watch else { return String::new() };
        let buffer = |carry: usize| self.arrays[inner.carries[carry].current].buffer;
        let reports = watch
            .reports
            .iter()
            .zip(watch.state + 1..)
            .map(|(name, carry)| format!(", report b{} as {name:?}", buffer(carry)));
        let until = watch.stop().map(|carry| format!(", until b{}", buffer(carry)));
        [format!(", check b{}", buffer(watch.state))]
            .into_iter()
            .chain(reports)
            .chain(until)
            .collect()
    }

    fn write_step(&self, f: &mut fmt::Formatter<'_>, step: &Step, indent: &str) -> fmt::Result {
        write!(f, "{:>4}  s{:<3}{indent}", step.id, step.stream)?;
        if !step.waits.is_empty() {
            write!(
                f,
                "after {}: ",
                step.waits.iter().map(usize::to_string).collect::<Vec<_>>().join(", ")
            )?;
        }
        write!(f, "{}", self.describe(&step.action))?;
        writeln!(f, "{}", family(step).map_or(String::new(), |family| format!("  # {family}")))
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n\nsteps", self.summary())?;
        self.write_block(f, &self.body, 0)?;

        writeln!(f, "\nnot fused further")?;
        for step in crate::graph::steps(&self.body) {
            for output in step.action.kernel().iter().flat_map(|kernel| &kernel.outputs) {
                writeln!(
                    f,
                    "{:>4}  b{}: {}",
                    step.id,
                    self.arrays[output.value].buffer,
                    output.stored.reason()
                )?;
            }
        }

        write!(f, "\nbuffers      size      offset  steps")?;
        let mut layouts = vec![None; self.buffers.len()];
        self.arrays.values().for_each(|array| layouts[array.buffer] = Some(array.layout));
        for (index, (buffer, layout)) in
            self.buffers.iter().zip(layouts.iter().flatten()).enumerate()
        {
            let (name, life) =
                (format!("b{index}"), format!("{}-{}", buffer.life[0], buffer.life[1]));
            write!(
                f,
                "\n  {name:<4}{:>11}{:>12}  {life:<7} {layout}",
                Bytes(buffer.bytes),
                buffer.offset
            )?;
        }
        Ok(())
    }
}
