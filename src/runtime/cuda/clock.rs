//! Times queued work and follows its progress, through events that the host does not wait for.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::{CudaEvent, CudaStream, sys};

use super::During;
use super::handles::elapsed_ms;
use crate::error::Result;
use crate::plan::Step;
use crate::runtime::{Progress, Span};

/// A span that has started.
struct Open {
    span: Span,
    stream: Arc<CudaStream>,
    start: Arc<CudaEvent>,
}

#[derive(Default)]
pub(super) struct Clock {
    /// None if it only follows the progress.
    origin: Option<CudaEvent>,
    /// By stream.
    open: HashMap<usize, Open>,
    /// With their last event, until the device has reached it.
    closed: VecDeque<(Open, Arc<CudaEvent>)>,
    spans: Vec<Span>,
    /// The end of each stream's last span.
    reached: HashMap<usize, Duration>,
    /// Events, each with the work done since the one before, and the work queued since the last.
    marks: VecDeque<(CudaEvent, f64)>,
    unmarked: f64,
}

fn event(stream: &CudaStream) -> Result<CudaEvent> {
    stream.record_event(Some(sys::CUevent_flags::CU_EVENT_DEFAULT)).during("recording an event")
}

impl Clock {
    pub fn new(stream: &CudaStream) -> Result<Self> {
        Ok(Self { origin: Some(event(stream)?), ..Self::default() })
    }

    /// Starts a span on a stream, unless it has one open. If the step is `next` after the last
    /// span, and that has not ended yet, the device goes straight from one to the other.
    pub fn start(
        &mut self,
        step: &Step,
        number: usize,
        stream: &Arc<CudaStream>,
        is_copy: bool,
        next: bool,
    ) -> Result<()> {
        if self.origin.is_some()
            && let Entry::Vacant(idle) = self.open.entry(number)
        {
            let span = Span {
                step: step.id,
                lane: [step.device, number],
                is_copy,
                start: Duration::ZERO,
                end: Duration::ZERO,
            };
            let start = match self.closed.back().filter(|(_, end)| next && !end.is_complete()) {
                Some((_, end)) => end.clone(),
                None => Arc::new(event(stream)?),
            };
            idle.insert(Open { span, stream: stream.clone(), start });
        }
        Ok(())
    }

    pub fn stop(&mut self, stream: usize) -> Result<()> {
        if let Some(open) = self.open.remove(&stream) {
            let end = event(&open.stream)?;
            self.closed.push_back((open, Arc::new(end)));
        }
        self.collect()
    }

    /// Reads the spans that have ended, which frees their events.
    fn collect(&mut self) -> Result<()> {
        let Some(origin) = &self.origin else { return Ok(()) };
        let between = |from: &CudaEvent, to: &CudaEvent| {
            let ms = elapsed_ms(from, to).during("timing steps");
            ms.map(|ms| Duration::from_secs_f64(f64::from(ms.max(0.0)) / 1e3))
        };
        while let Some((open, end)) = self.closed.pop_front_if(|(_, end)| end.is_complete()) {
            // Times are f32, and rounding must not make a stream's spans overlap.
            let reached = self.reached.entry(open.span.lane[1]).or_default();
            let start = between(origin, &open.start)?.max(*reached);
            *reached = start + between(&open.start, &end)?;
            self.spans.push(Span { start, end: *reached, ..open.span });
        }
        Ok(())
    }

    /// Notes queued work, and reports what has finished meanwhile.
    pub fn mark(&mut self, stream: &CudaStream, work: f64, progress: &Progress<'_>) -> Result<()> {
        self.unmarked += work;
        if self.unmarked > progress.stride() {
            self.marks.push_back((event(stream)?, std::mem::take(&mut self.unmarked)));
        }
        self.report(progress);
        Ok(())
    }

    pub fn report(&mut self, progress: &Progress<'_>) {
        while let Some((_, work)) = self.marks.pop_front_if(|(event, _)| event.is_complete()) {
            progress.add(work);
        }
    }

    /// Reports progress until the device has reached an event or no marks are left. It polls,
    /// because the next mark may be on a stream that the event need not wait for.
    pub fn follow(&mut self, awaited: &CudaEvent, progress: &Progress<'_>) -> Result<()> {
        while !self.marks.is_empty() && !awaited.try_is_complete().during("running the plan")? {
            std::thread::sleep(Duration::from_micros(100));
            self.report(progress);
        }
        Ok(())
    }

    pub fn stop_all(&mut self) -> Result<()> {
        self.open
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .try_for_each(|stream| self.stop(stream))
    }

    /// The spans, once the device is idle.
    pub fn finish(&mut self, progress: &Progress<'_>) -> Result<Vec<Span>> {
        self.collect()?;
        self.report(progress);
        progress.add(std::mem::take(&mut self.unmarked));
        Ok(std::mem::take(&mut self.spans))
    }
}
