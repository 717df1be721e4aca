//! Shows a run's progress and its metrics.

use std::io::{self, IsTerminal};
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Once};
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};
use sinograph::Report;

use crate::console::note;

const TICKS: u64 = 10_000;

/// A progress bar, until it is dropped. A log file gets a line every ten seconds instead.
pub struct Meter {
    bar: ProgressBar,
    logged: Mutex<Instant>,
    /// Cancels the run when set.
    pub interrupted: Arc<AtomicBool>,
    noticed: Once,
}

impl Meter {
    pub fn start() -> Self {
        let style =
            ProgressStyle::with_template("{wide_bar} {percent:>3}%  {elapsed} gone, {eta} left")
                .expect("a valid template");
        let bar = ProgressBar::new(TICKS).with_style(style).with_finish(ProgressFinish::AndClear);
        bar.enable_steady_tick(Duration::from_millis(200));
        Self {
            bar,
            logged: Mutex::new(Instant::now()),
            interrupted: Arc::default(),
            noticed: Once::new(),
        }
    }

    pub fn progress(&self, done: f64) -> ControlFlow<()> {
        self.bar.set_position((done * TICKS as f64) as u64);
        if let Ok(mut logged) = self.logged.lock()
            && logged.elapsed().as_secs() >= 10
            && !io::stderr().is_terminal()
        {
            *logged = Instant::now();
            note(format!("{:.0}%, {} left", 100.0 * done, HumanDuration(self.bar.eta())));
        }
        self.flow()
    }

    pub fn report(&self, Report { iteration, scalars, .. }: &Report) -> ControlFlow<()> {
        if !scalars.is_empty() {
            let metrics: Vec<String> =
                scalars.iter().map(|(name, number)| format!("{name} {number:.5e}")).collect();
            self.bar.suspend(|| note(format!("iteration {iteration}: {}", metrics.join(", "))));
        }
        self.flow()
    }

    fn flow(&self) -> ControlFlow<()> {
        if !self.interrupted.load(Ordering::Relaxed) {
            return ControlFlow::Continue(());
        }
        self.noticed.call_once(|| {
            self.bar.suspend(|| {
                note("saving once this iteration ends; interrupt again to quit at once")
            })
        });
        ControlFlow::Break(())
    }
}
