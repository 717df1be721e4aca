//! A plan as JSON.

use std::collections::BTreeSet;

use serde_json::{Value as Json, json};

use super::figures::{Contents, Memory, StepFigures};
use super::residency::{Residency, moved};
use super::{LoopSpan, exchanged_bytes, family, flatten, waits_for_previous_trip};
use crate::graph::Value;
use crate::plan::{Action, Buffer, Chunk, Output, Plan, Step, runs};

impl Plan {
    /// The schedule as JSON. Its `steps` are a flat list that holds a loop's body once.
    pub fn to_json(&self) -> String {
        format!("{:#}", self.json())
    }

    pub(super) fn json(&self) -> Json {
        let (steps, loops) = flatten(self);
        let chunk = |chunk: &Chunk| json!({"place": chunk.at.space.to_string(), "offset": chunk.at.offset, "bytes": chunk.bytes});
        let buffer = |(index, (buffer, Contents { layout, .. })): (usize, (&Buffer, Contents))| {
            json!({"offset": buffer.chunks[0].at.offset, "bytes": buffer.bytes(),
                "first_step": buffer.life[0], "last_step": buffer.life[1],
                "label": format!("b{index}{}", self.labels.suffix(layout.origin)),
                "name": self.labels.name(layout.origin), "line": self.labels.line(layout.origin),
                "layout": layout.to_string(),
                "chunks": Json::from_iter(buffer.chunks.iter().map(chunk))})
        };
        let repeat = |own: &LoopSpan| {
            json!({"trips": own.trips, "depth": own.depth, "text": own.heading,
                "first_step": own.steps[0], "last_step": own.steps[1],
                "over_tiles": own.over_tiles, "watches": own.watches})
        };
        let memory = |Memory { space, allocated, peak, step }| {
            json!({"place": space.to_string(), "allocated_bytes": allocated, "peak_bytes": peak,
                "peak_step": step})
        };
        let steps = steps.iter().zip(runs(&self.body)).zip(self.step_figures());
        let steps =
            steps.map(|(((step, loops), (_, times)), own)| self.step_json(step, loops, times, own));
        json!({
            "device": self.target.kind().to_string(),
            "streams": self.streams(),
            "peak_device_bytes": self.peak_device_bytes(),
            "live_device_bytes": self.live_device_bytes(),
            "device_bytes": self.arenas,
            "peak_host_bytes": self.peak_host_bytes(),
            "scratch_bytes": self.scratch,
            "residency": Residency::of(self).map(|residency| residency.json()),
            "stream_cost_bytes": self.stream_cost_bytes(),
            "estimated_seconds": self.estimated_time().as_secs_f64(),
            "measured_seconds": self.measured.as_ref().map(|measured| measured.total),
            "memory": Json::from_iter(self.memory().into_iter().map(memory)),
            "warnings": self.warnings,
            "buffers": Json::from_iter(self.buffers.iter().zip(self.contents()).enumerate().map(buffer)),
            "loops": Json::from_iter(loops.iter().map(repeat)),
            "steps": Json::from_iter(steps),
        })
    }

    /// The step has `loops` with so many trips around it, and runs so many `times` for each tile.
    fn step_json(&self, step: &Step, loops: &[usize], times: f64, figures: StepFigures) -> Json {
        let StepFigures { cost, measured, lines } = figures;
        let result = |output: &Output| {
            json!({"buffer": self.arrays[output.value].buffer, "label": self.label(output.value),
                "stored_because": output.stored.reason(), "checked": output.check.is_some()})
        };
        let earlier =
            step.waits.iter().copied().filter(|&wait| waits_for_previous_trip(step, wait));
        let buffers = |values: Vec<Value>| {
            BTreeSet::from_iter(values.iter().map(|&value| self.arrays[value].buffer))
        };
        let outputs = step.action.kernel().into_iter().flat_map(|kernel| &kernel.outputs);
        let (mut reads, mut writes) = (step.action.reads(), step.action.writes());
        match &step.action {
            Action::Fetch(transfer) => reads.extend(transfer.array()),
            Action::Store(transfer) => writes.extend(transfer.array()),
            Action::Launch(_) | Action::Exchange(_) => {}
        }
        let (kind, name) = step.action.title();
        json!({
            "kind": kind,
            "name": name,
            "family": family(step),
            "device": step.device,
            "stream": step.stream,
            "waits": step.waits,
            "exchanged_bytes": exchanged_bytes(self, step),
            "loops": loops,
            "reads": buffers(reads),
            "writes": buffers(writes),
            "text": self.describe(&step.action),
            "lines": lines,
            "launches": cost.launches.round() as u64,
            "bytes": cost.bytes as u64,
            "work": cost.work,
            "estimated_seconds": cost.seconds,
            "measured_seconds": measured,
            "traffic": step.action.copied().map(|_| moved(self.step_traffic(step, times))),
            "peers": self.peers(step),
            "waits_previous_trip": Json::from_iter(earlier),
            "results": Json::from_iter(outputs.clone().map(result)),
            "stored_because": Json::from_iter(outputs.map(|output| output.stored.reason())),
        })
    }
}
