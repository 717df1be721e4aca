//! A plan as text.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use indicatif::HumanDuration;

use super::residency::Residency;
use super::{exchanged_bytes, family, heading};
use crate::data::Bytes;
use crate::graph::{Block, Loop, Statement};
use crate::plan::{Buffer, Plan, Space, Step, total};

impl Plan {
    /// One line: the device, the kernels, the streams, the memory and the estimated time.
    pub fn summary(&self) -> String {
        let count = |number: u64, one: &str, many: &str| {
            format!("{number} {}", if number == 1 { one } else { many })
        };
        let cost = match self.streams() {
            1 => String::new(),
            _ if self.is_tiled() => {
                format!(", of which the streams take {}", Bytes(self.stream_cost_bytes()))
            }
            _ => format!(", {} more than on one stream", Bytes(self.stream_cost_bytes())),
        };
        let devices = match self.arenas.len() {
            1 => String::new(),
            count => format!(" on {count} devices"),
        };
        let tiles = Residency::of(self).map_or(String::new(), |residency| residency.summary());
        format!(
            "{} plan{devices}: {}, {}, {}, peak {} (live {}){cost}{tiles}; {}",
            self.target.kind(),
            count(self.kernels().len() as u64, "kernel", "kernels"),
            count(total(&self.body, |_| 1.0) as u64, "launch", "launches"),
            count(self.streams() as u64, "stream", "streams"),
            Bytes(self.peak_device_bytes()),
            Bytes(self.live_device_bytes()),
            about(self.estimated_time()),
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
                    write!(f, "{:10}{indent}{}", "", heading(inner, depth))?;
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
        let device = if self.arenas.len() > 1 { format!("{}.", step.device) } else { "s".into() };
        write!(f, "{:>4}  {:<4}{indent}", step.id, format!("{device}{}", step.stream))?;
        if !step.waits.is_empty() {
            write!(
                f,
                "after {}: ",
                step.waits.iter().map(usize::to_string).collect::<Vec<_>>().join(", ")
            )?;
        }
        write!(f, "{}", self.describe(&step.action))?;
        match (family(step), exchanged_bytes(self, step)) {
            (Some(family), _) => writeln!(f, "  # {family}"),
            (None, 0) => writeln!(f),
            (None, bytes) => writeln!(f, "  # {} with other devices", Bytes(bytes)),
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n\nsteps", self.summary())?;
        self.write_block(f, &self.body, 0)?;

        Residency::of(self).map_or(Ok(()), |residency| write!(f, "\n{residency}"))?;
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
                Bytes(buffer.bytes()),
                if buffer.chunks.len() == 1 {
                    buffer.chunks[0].at.offset.to_string()
                } else {
                    "-".into()
                }
            )?;
            if buffer.chunks.len() > 1 || buffer.chunks[0].at.space != Space::Device(0) {
                write!(f, "; {}", places(buffer))?;
            }
        }
        Ok(())
    }
}

fn about(time: Duration) -> String {
    match time.as_secs() {
        0 => "under a second".into(),
        _ => format!("about {}", HumanDuration(time)),
    }
}

/// Such as `device 0: 3 of 16 chunks, host: 13 of 16 chunks`.
fn places(buffer: &Buffer) -> String {
    let mut counts = BTreeMap::new();
    buffer.chunks.iter().for_each(|chunk| *counts.entry(chunk.at.space).or_insert(0) += 1);
    let place = |(space, count)| {
        if buffer.chunks.len() == 1 {
            format!("{space}")
        } else {
            format!("{space}: {count} of {} chunks", buffer.chunks.len())
        }
    };
    Vec::from_iter(counts.into_iter().map(place)).join(", ")
}
