//! Runs the library on other threads, while the caller's thread waits without the GIL.
//!
//! That thread hears Ctrl-C at once, whatever the library is doing, and it runs all Python code that
//! the work needs. Each piece of work has a pool of threads to itself: rayon's global one would be
//! dead after a fork.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use sinograph::{Error, Result};

use crate::errors::Raise;

/// How often a waiting thread looks for signals.
const POLL: Duration = Duration::from_millis(20);
/// How long it waits for cancelled work. After that the work is left to end by itself.
const PATIENCE: Duration = Duration::from_millis(400);
/// That of a program's main thread.
const STACK_BYTES: usize = 8 << 20;

/// It is locked only under the GIL, and so never during a fork.
static IDLE: Mutex<Vec<ThreadPool>> = Mutex::new(Vec::new());
static RUNNING: AtomicUsize = AtomicUsize::new(0);
static EXITING: AtomicBool = AtomicBool::new(false);

type Errand = Box<dyn FnOnce(Python<'_>) -> PyResult<()> + Send>;

/// The waiting thread, as the work sees it.
#[derive(Clone)]
pub struct Caller {
    /// None says that the work has ended.
    errands: Sender<Option<Errand>>,
    flags: Arc<Flags>,
}

#[derive(Default)]
struct Flags {
    cancelled: AtomicBool,
    saves: AtomicBool,
}

impl Caller {
    /// Has it run some Python code. An exception cancels the work, and is raised in its place.
    pub fn tell(&self, errand: impl FnOnce(Python<'_>) -> PyResult<()> + Send + 'static) {
        let _ = self.errands.send(Some(Box::new(errand)));
    }

    /// The same, and waits for the answer.
    pub fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(Python<'_>) -> PyResult<T> + Send + 'static,
    ) -> Result<T> {
        let (answer, answered) = channel();
        self.tell(move |py| question(py).map(|found| drop(answer.send(found))));
        loop {
            match answered.recv_timeout(POLL) {
                Ok(found) => return Ok(found),
                Err(RecvTimeoutError::Timeout) if !self.is_cancelled() => {}
                Err(_) => return Err(Error::Cancelled),
            }
        }
    }

    pub fn is_cancelled(&self) -> bool {
        self.flags.cancelled.load(SeqCst) || EXITING.load(SeqCst)
    }

    /// Has it wait for cancelled work, which saves a checkpoint, until a second Ctrl-C.
    pub fn wait_for_checkpoint(&self) {
        self.flags.saves.store(true, SeqCst);
    }
}

fn idle(_: Python<'_>) -> MutexGuard<'static, Vec<ThreadPool>> {
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn run<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce(&Caller) -> Result<T> + Send + 'static,
) -> PyResult<T> {
    let pool = idle(py).pop();
    let pool = pool.map_or_else(|| ThreadPoolBuilder::new().stack_size(STACK_BYTES).build(), Ok);
    let pool =
        pool.map_err(|error| PyRuntimeError::new_err(format!("cannot start threads: {error}")))?;
    let ((errands, mut asked), (end, ended)) = (channel(), channel());
    let (flags, mut failure) = (Arc::new(Flags::default()), None::<(PyErr, Instant)>);
    let caller = Caller { errands, flags: flags.clone() };
    RUNNING.fetch_add(1, SeqCst);
    pool.spawn(move || {
        let _ = end.send(catch_unwind(AssertUnwindSafe(|| work(&caller))));
        RUNNING.fetch_sub(1, SeqCst);
        let _ = caller.errands.send(None);
    });

    loop {
        let asked = &mut asked;
        let outcome = match py.detach(move || asked.recv_timeout(POLL)) {
            Ok(None) | Err(RecvTimeoutError::Disconnected) => break,
            Ok(Some(errand)) if failure.is_none() => py.check_signals().and_then(|()| errand(py)),
            _ => py.check_signals(),
        };
        match (outcome, failure.take()) {
            (Err(first), None) => {
                flags.cancelled.store(true, SeqCst);
                failure = Some((first, Instant::now()));
            }
            (Err(second), Some(_)) => return Err(second),
            (Ok(()), Some((first, at))) if at.elapsed() > PATIENCE && !flags.saves.load(SeqCst) => {
                return Err(first);
            }
            (Ok(()), earlier) => failure = earlier,
        }
    }
    idle(py).push(pool);
    let outcome = ended.recv().expect("sent before the end");
    match (outcome.unwrap_or_else(|panic| resume_unwind(panic)), failure) {
        (outcome, None) => outcome.raise(),
        (Err(saved @ Error::Interrupted { .. }), Some((error, _))) => {
            error.value(py).call_method1("add_note", (saved.to_string(),))?;
            Err(error)
        }
        (_, Some((error, _))) => Err(error),
    }
}

/// For a forked child, which has none of its parent's threads.
#[pyfunction]
pub fn forget_threads(py: Python<'_>) {
    std::mem::forget(std::mem::take(&mut *idle(py)));
    RUNNING.store(0, SeqCst);
}

/// For the interpreter's exit: cancels what still runs, and lets it remove its partial files.
#[pyfunction]
pub fn stop_all(py: Python<'_>) -> PyResult<()> {
    EXITING.store(true, SeqCst);
    while RUNNING.load(SeqCst) > 0 {
        py.detach(|| std::thread::sleep(POLL));
        py.check_signals()
            .inspect_err(|_| std::mem::forget(sinograph::io::discard_unfinished()))?;
    }
    // A user's own exit handlers may come later.
    EXITING.store(false, SeqCst);
    Ok(())
}
