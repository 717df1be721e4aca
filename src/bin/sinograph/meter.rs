//! Shows a run's progress and its metrics, and hears Ctrl-C.

use std::io::{self, IsTerminal};
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Once};
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use sinograph::{Plan, Report};

use crate::console::{Failure, Outcome, note};

const TICKS: u64 = 10_000;

/// A progress bar, until it is dropped. A log file gets a line every ten seconds instead.
pub struct Meter {
    bar: ProgressBar,
    /// When the last line was written, and the share that was done by then.
    logged: Mutex<(Instant, f64)>,
    /// Cancels the run when set.
    interrupted: Arc<AtomicBool>,
    saves: bool,
    noticed: Once,
}

impl Meter {
    /// If the run `saves` checkpoints, the first Ctrl-C or `kill` only cancels it. So it does in
    /// tiles, which leave a half-written output to be removed.
    pub fn start(plan: &Plan, saves: bool) -> Outcome<Self> {
        let interrupted = Arc::<AtomicBool>::default();
        for signal in [SIGINT, SIGTERM].into_iter().filter(|_| saves || plan.is_tiled()) {
            flag::register_conditional_default(signal, interrupted.clone())
                .and_then(|_| flag::register(signal, interrupted.clone()))
                .map_err(|error| Failure::Failed(format!("cannot catch Ctrl-C: {error}")))?;
        }
        let style =
            ProgressStyle::with_template("{wide_bar} {percent:>3}%  {elapsed} gone, {eta} left")
                .expect("a valid template");
        let bar = ProgressBar::new(TICKS).with_style(style).with_finish(ProgressFinish::AndClear);
        bar.enable_steady_tick(Duration::from_millis(200));
        Ok(Self {
            bar,
            logged: Mutex::new((Instant::now(), 0.0)),
            interrupted,
            saves,
            noticed: Once::new(),
        })
    }

    pub fn progress(&self, done: f64) -> ControlFlow<()> {
        self.bar.set_position((done * TICKS as f64) as u64);
        if let Ok(mut logged) = self.logged.lock()
            && logged.0.elapsed().as_secs() >= 10
            && !io::stderr().is_terminal()
        {
            // The bar's own estimate has not yet seen this step, which may have been a long one.
            let seconds = logged.0.elapsed().as_secs_f64() * (1.0 - done) / (done - logged.1);
            let left = Duration::try_from_secs_f64(seconds).unwrap_or(self.bar.eta());
            note(format!("{:.0}%, {} left", 100.0 * done, HumanDuration(left)));
            *logged = (Instant::now(), done);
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
            let doing = if self.saves { "saving once this iteration ends" } else { "stopping" };
            self.bar.suspend(|| note(format!("{doing}; interrupt again to quit at once")))
        });
        ControlFlow::Break(())
    }
}
