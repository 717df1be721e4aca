//! Shows what a job tells: its notes and warnings, its progress and its metrics.

use std::io::{self, IsTerminal};
use std::ops::ControlFlow;
use std::sync::{Mutex, Once, OnceLock};
use std::time::{Duration, Instant};

use crate::{Countdown, Event, Job, Report};
use indicatif::{HumanDuration, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use crate::cli::console::{note, ranks, warn, with_flags};
use crate::cli::signals;

const TICKS: u64 = 10_000;

/// Has a job print as it goes, and keep the command line in its notes.
pub fn shown(job: Job<'_>) -> Job<'_> {
    watched(job, Meter::default())
}

/// The same, for a command that has the plan's summary among its results.
pub fn shown_without_plan(job: Job<'_>) -> Job<'_> {
    watched(job, Meter { omits_plan: true, ..Meter::default() })
}

fn watched(job: Job<'_>, meter: Meter) -> Job<'_> {
    let words = super::words().map(|word| word.to_string_lossy().into());
    job.with_command(words).watch(move |event| meter.show(event))
}

#[derive(Default)]
struct Meter {
    omits_plan: bool,
    /// From the start of the run.
    running: OnceLock<Running>,
}

/// A progress bar, until it is dropped. A log file gets a line every ten seconds instead.
struct Running {
    bar: ProgressBar,
    /// The time left, and when the last line was written.
    countdown: Mutex<(Countdown, Instant)>,
    saves: bool,
    noticed: Once,
}

impl Meter {
    fn show(&self, event: Event<'_>) -> ControlFlow<()> {
        let running = self.running.get();
        let print =
            |write: &dyn Fn()| running.map_or_else(write, |running| running.bar.suspend(write));
        match event {
            Event::Note(text) => print(&|| note(with_flags(text))),
            Event::Warning(text) => print(&|| warn(text)),
            Event::Started { plan, saves, .. } => {
                if !self.omits_plan {
                    note(plan.summary());
                }
                // A run in tiles notices soon enough, and a save is worth the wait. But once a rank
                // has died, mpirun gives the others only a second to remove what they have written.
                if saves || plan.is_tiled() && ranks().size() == 1 {
                    signals::cancel_first();
                }
                self.running.get_or_init(|| Running::new(saves, plan.estimated_time()));
            }
            Event::Progress(done) => running.iter().for_each(|running| running.progress(done)),
            Event::Iteration(Report { iteration, scalars, .. }) if !scalars.is_empty() => {
                let metrics = Vec::from_iter(
                    scalars.iter().map(|(name, number)| format!("{name} {number:.5e}")),
                );
                print(&|| note(format!("iteration {iteration}: {}", metrics.join(", "))));
            }
            _ => {}
        }
        let Some(running) = running.filter(|_| signals::is_cancelled()) else {
            return ControlFlow::Continue(());
        };
        let doing = if running.saves { "saving once this iteration ends" } else { "stopping" };
        running
            .noticed
            .call_once(|| print(&|| note(format!("{doing}; interrupt again to quit at once"))));
        ControlFlow::Break(())
    }
}

impl Running {
    fn new(saves: bool, estimate: Duration) -> Self {
        let style =
            ProgressStyle::with_template("{wide_bar} {percent:>3}%  {elapsed} gone, {msg} left")
                .expect("a valid template");
        let bar = ProgressBar::new(TICKS).with_style(style).with_finish(ProgressFinish::AndClear);
        if ranks().rank() > 0 {
            bar.set_draw_target(ProgressDrawTarget::hidden());
        }
        bar.set_message(HumanDuration(estimate).to_string());
        bar.enable_steady_tick(Duration::from_millis(200));
        Self {
            bar,
            countdown: Mutex::new((Countdown::default(), Instant::now())),
            saves,
            noticed: Once::new(),
        }
    }

    fn progress(&self, done: f64) {
        self.bar.set_position((done * TICKS as f64) as u64);
        let (countdown, logged) = &mut *self.countdown.lock().expect("nothing panics with it");
        if let Some(left) = countdown.left(self.bar.elapsed(), done) {
            self.bar.set_message(HumanDuration(left).to_string());
        }
        if logged.elapsed().as_secs() >= 10 && !io::stderr().is_terminal() {
            note(format!("{:.0}%, {} left", 100.0 * done, self.bar.message()));
            *logged = Instant::now();
        }
    }
}
