//! Passes what a run tells to a `Listener` in `_listener.py`, on the caller's thread.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use sinograph::Event;

use crate::worker::Caller;

/// A bar needs no more.
const PROGRESS_EVERY: Duration = Duration::from_millis(100);

pub struct Listener {
    object: Arc<Py<PyAny>>,
    has_callback: bool,
    told: Mutex<Instant>,
}

impl Listener {
    pub fn new(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        let has_callback = !object.getattr("callback")?.is_none();
        Ok(Self {
            object: Arc::new(object.clone().unbind()),
            has_callback,
            told: Instant::now().into(),
        })
    }

    pub fn hear(&self, caller: &Caller, event: Event<'_>) -> ControlFlow<()> {
        let object = self.object.clone();
        match event {
            Event::Note(text) | Event::Warning(text) => {
                let method = if let Event::Note(_) = event { "note" } else { "warn" };
                let text = text.to_owned();
                caller.tell(move |py| object.call_method1(py, method, (text,)).map(drop));
            }
            Event::Started { saves: true, .. } => caller.wait_for_checkpoint(),
            Event::Progress(done) if self.is_due() => {
                caller.tell(move |py| object.call_method1(py, "progress", (done,)).map(drop));
            }
            Event::Iteration(report) if self.has_callback => {
                let arguments = (report.iteration, report.scalars.clone());
                // The run waits, so that an exception stops it at this iteration.
                if caller
                    .ask(move |py| object.call_method1(py, "iterated", arguments).map(drop))
                    .is_err()
                {
                    return ControlFlow::Break(());
                }
            }
            _ => {}
        }
        if caller.is_cancelled() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn is_due(&self) -> bool {
        let mut told = self.told.lock().unwrap_or_else(PoisonError::into_inner);
        let is_due = told.elapsed() >= PROGRESS_EVERY;
        if is_due {
            *told = Instant::now();
        }
        is_due
    }
}

/// The time that a run has left.
#[pyclass]
pub struct Countdown(sinograph::Countdown);

#[pymethods]
impl Countdown {
    #[new]
    fn new() -> Self {
        Self(sinograph::Countdown::default())
    }

    fn left(&mut self, gone: Duration, done: f64) -> Option<Duration> {
        self.0.left(gone, done)
    }
}
