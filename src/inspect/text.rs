//! A plan as text.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use indicatif::HumanDuration;
use itertools::Itertools;

use super::figures::{Contents, Memory, Seconds, StepFigures};
use super::residency::Residency;
use super::{exchanged_bytes, family, heading, waits_for_previous_trip, watches};
use crate::data::Bytes;
use crate::graph::{Block, Statement, steps};
use crate::plan::{Buffer, Cost, Plan, Space, Step, total};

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
            1 if self.ranks() > 1 => format!(" on the first of {} ranks", self.ranks()),
            1 => String::new(),
            count if self.target.has_ranks => format!(" on {count} ranks"),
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
                    watches(self, inner).iter().try_for_each(|text| write!(f, ", {text}"))?;
                    writeln!(f)?;
                    self.write_block(f, &inner.body, depth + 1)?;
                }
            }
        }
        Ok(())
    }

    fn write_step(&self, f: &mut fmt::Formatter<'_>, step: &Step, indent: &str) -> fmt::Result {
        let device = if self.arenas.len() > 1 { format!("{}.", step.device) } else { "s".into() };
        write!(f, "{:>4}  {:<4}{indent}", step.id, format!("{device}{}", step.stream))?;
        if !step.waits.is_empty() {
            let wait = |&wait: &usize| match waits_for_previous_trip(step, wait) {
                true => format!("{wait} of the trip before"),
                false => wait.to_string(),
            };
            write!(f, "after {}: ", step.waits.iter().map(wait).join(", "))?;
        }
        write!(f, "{}", self.describe(&step.action))?;
        match (family(step), exchanged_bytes(self, step)) {
            (Some(family), _) => writeln!(f, "  # {family}"),
            (None, 0) => writeln!(f),
            (None, bytes) => {
                writeln!(
                    f,
                    "  # {} with device {}",
                    Bytes(bytes),
                    self.peers(step).iter().join(", ")
                )
            }
        }
    }

    fn write_costs(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let measured = if self.measured.is_some() { "   measured" } else { "" };
        writeln!(f, "\ncosts   launches      bytes      work  estimated{measured}  lines")?;
        for (id, StepFigures { cost, measured, lines }) in self.step_figures().iter().enumerate() {
            let (Cost { launches, bytes, work, seconds }, lines) = (*cost, lines.join(", "));
            let (bytes, seconds) = (Bytes(bytes as u64), Seconds(seconds));
            let work = if work > 0.0 { format!("{work:.1e}") } else { "-".into() };
            write!(f, "{id:>4}{launches:>12.0}{bytes:>11}{work:>10}{seconds:>11}")?;
            measured.iter().try_for_each(|&own| write!(f, "{:>11}", Seconds(own)))?;
            writeln!(f, "  {lines}")?;
        }
        Ok(())
    }

    fn write_buffers(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "\nmemory      allocated       peak  at step")?;
        for Memory { space, allocated, peak, step } in self.memory() {
            let (space, [allocated, peak]) = (space.to_string(), [allocated, peak].map(Bytes));
            writeln!(f, "  {space:<9}{allocated:>10}{peak:>11}  {step}")?;
        }
        write!(f, "\nbuffers      size      offset  steps")?;
        for (index, (buffer, own)) in self.buffers.iter().zip(self.contents()).enumerate() {
            let (name, life) = (format!("b{index}"), buffer.life.iter().join("-"));
            let offset = match buffer.chunks[..] {
                [only] => only.at.offset.to_string(),
                _ => "-".into(),
            };
            let (bytes, Contents { layout, names }) = (Bytes(buffer.bytes()), own);
            write!(f, "\n  {name:<4}{bytes:>11}{offset:>12}  {life:<7} {layout}")?;
            if buffer.chunks.len() > 1 || buffer.chunks[0].at.space != Space::Device(0) {
                write!(f, "; {}", places(buffer))?;
            }
            let names = names.iter().map(|name| format!("{name:?}"));
            write!(f, "; {}", names.chain(self.labels.line(layout.origin)).join(", "))?;
        }
        Ok(())
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n\nsteps", self.summary())?;
        self.write_block(f, &self.body, 0)?;
        self.write_costs(f)?;
        Residency::of(self).map_or(Ok(()), |residency| write!(f, "\n{residency}"))?;
        writeln!(f, "\nnot fused further")?;
        for step in steps(&self.body) {
            for output in step.action.kernel().iter().flat_map(|kernel| &kernel.outputs) {
                let (label, reason) = (self.label(output.value), output.stored.reason());
                writeln!(f, "{:>4}  {label}: {reason}", step.id)?;
            }
        }
        self.write_buffers(f)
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
