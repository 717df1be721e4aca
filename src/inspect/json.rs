//! A plan as JSON.

use std::collections::BTreeSet;

use serde_json::{Value as Json, json};

use super::residency::Residency;
use super::{LoopSpan, exchanged_bytes, family, flatten};
use crate::graph::Value;
use crate::plan::{Action, Buffer, Chunk, Plan, Step};

impl Plan {
    /// The schedule as JSON. Its `steps` are a flat list that holds a loop's body once.
    pub fn to_json(&self) -> String {
        format!("{:#}", self.json())
    }

    pub(super) fn json(&self) -> Json {
        let (steps, loops) = flatten(self);
        let chunk = |chunk: &Chunk| json!({"place": chunk.at.space.to_string(), "offset": chunk.at.offset, "bytes": chunk.bytes});
        let buffer = |buffer: &Buffer| {
            json!({"offset": buffer.chunks[0].at.offset, "bytes": buffer.bytes(),
                "first_step": buffer.life[0], "last_step": buffer.life[1],
                "chunks": Json::from_iter(buffer.chunks.iter().map(chunk))})
        };
        let repeat = |LoopSpan { steps: [first, last], trips, depth, heading }: &LoopSpan| {
            json!({"trips": trips, "depth": depth, "first_step": first, "last_step": last,
                "text": heading})
        };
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
            "warnings": self.warnings,
            "buffers": Json::from_iter(self.buffers.iter().map(buffer)),
            "loops": Json::from_iter(loops.iter().map(repeat)),
            "steps": Json::from_iter(steps.iter().map(|(step, loops)| self.step_json(step, loops))),
        })
    }

    fn step_json(&self, step: &Step, loops: &[usize]) -> Json {
        let buffers = |values: Vec<Value>| {
            BTreeSet::from_iter(values.iter().map(|&value| self.arrays[value].buffer))
        };
        let outputs = step.action.kernel().into_iter().flat_map(|kernel| &kernel.outputs);
        let (mut reads, mut writes) = (step.action.reads(), step.action.writes());
        match &step.action {
            Action::Fetch(transfer) => reads.extend(transfer.array()),
            Action::Store(transfer) => writes.extend(transfer.array()),
            Action::Launch(_) => {}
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
            "stored_because": Json::from_iter(outputs.map(|output| output.stored.reason())),
        })
    }
}
