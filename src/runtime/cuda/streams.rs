//! One device's streams, and the events that order them.

use std::collections::HashMap;
use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaEvent, CudaStream};

use super::During;
use crate::error::Result;
use crate::graph::steps;
use crate::plan::{Plan, Step};

/// Loops are driven from the first stream: the others join it at a loop's edge, and fork again.
pub(super) struct Streams {
    all: Vec<Arc<CudaStream>>,
    /// By the step at whose end it is recorded.
    events: HashMap<usize, CudaEvent>,
    fork: CudaEvent,
    /// Which streams have been given work since the fork.
    active: Vec<bool>,
}

impl Streams {
    pub fn new(context: &Arc<CudaContext>, device: usize, plan: &Plan) -> Result<Self> {
        let event = || context.new_event(None).during("creating an event");
        let all = steps(&plan.body);
        let awaited =
            all.iter().flat_map(|step| &step.waits).filter(|&&wait| all[wait].device == device);
        // A copy within the device runs as a kernel, and would wait until a projector had ended.
        let stream = |number: usize| {
            let is_for_copies = plan.has_nests() && number > 0;
            context.new_stream_with_priority(-i32::from(is_for_copies)).during("creating a stream")
        };
        Ok(Self {
            all: (0..plan.streams()).map(stream).collect::<Result<_>>()?,
            events: awaited.map(|&step| Ok((step, event()?))).collect::<Result<_>>()?,
            fork: event()?,
            active: vec![false; plan.streams()],
        })
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn get(&self, stream: usize) -> &Arc<CudaStream> {
        &self.all[stream]
    }

    /// Makes one of another device's streams wait for a step, if that is this device's.
    pub fn precede(&self, step: usize, stream: &CudaStream) -> Result<()> {
        self.events.get(&step).map_or(Ok(()), |event| stream.wait(event)).during("ordering devices")
    }

    /// Makes a step's stream wait for all on this device that the step must follow.
    pub fn enter(&mut self, step: &Step) -> Result<()> {
        let is_first = step.stream > 0 && !std::mem::replace(&mut self.active[step.stream], true);
        let mut events = step
            .waits
            .iter()
            .filter_map(|wait| self.events.get(wait))
            .chain(is_first.then_some(&self.fork));
        events.try_for_each(|event| self.all[step.stream].wait(event)).during("ordering streams")
    }

    pub fn leave(&self, step: &Step) -> Result<()> {
        self.events
            .get(&step.id)
            .map_or(Ok(()), |event| event.record(&self.all[step.stream]))
            .during("recording an event")
    }

    /// Makes the first stream wait for all.
    pub fn join(&mut self) -> Result<()> {
        for (stream, active) in self.all.iter().zip(&mut self.active) {
            if std::mem::take(active) {
                self.all[0].join(stream).during("joining streams")?;
            }
        }
        Ok(())
    }

    /// Makes every stream's next step wait for what the first has now.
    pub fn fork(&self) -> Result<()> {
        if self.count() == 1 {
            Ok(())
        } else {
            self.fork.record(&self.all[0]).during("forking streams")
        }
    }

    pub fn synchronize(&self) -> Result<()> {
        self.all.iter().try_for_each(|stream| stream.synchronize()).during("running the plan")
    }
}

impl Drop for Streams {
    fn drop(&mut self) {
        let _ = self.synchronize();
    }
}
