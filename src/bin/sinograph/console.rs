//! What the user sees: results on standard output, and everything else on standard error.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};
use sinograph::{Bindings, LoadedPlan};

pub type Outcome<T = ()> = Result<T, Failure>;

pub enum Failure {
    /// The command was typed wrongly.
    Usage(String),
    Failed(String),
    /// Whoever read standard output has left, as `head` does.
    PipeClosed,
}

impl Failure {
    pub fn report(self) -> ExitCode {
        let (message, status) = match self {
            Failure::Usage(message) => (message, 2),
            Failure::Failed(message) => (message, 1),
            Failure::PipeClosed => return ExitCode::SUCCESS,
        };
        note(format!("error: {message}"));
        ExitCode::from(status)
    }

    /// For library calls whose only invalid argument can be one that the user typed.
    pub fn from_argument(error: sinograph::Error) -> Self {
        match error {
            sinograph::Error::Invalid(message) => Failure::Usage(message),
            other => other.into(),
        }
    }
}

impl From<sinograph::Error> for Failure {
    fn from(error: sinograph::Error) -> Self {
        Failure::Failed(error.to_string())
    }
}

pub fn print(text: impl Display) -> Outcome {
    writeln!(io::stdout(), "{text}").map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::PipeClosed,
        _ => Failure::Failed(format!("cannot write to standard output: {error}")),
    })
}

pub fn note(text: impl Display) {
    // There is nowhere left to report a failure of standard error.
    let _ = writeln!(io::stderr(), "{text}");
}

pub fn warn(warnings: impl IntoIterator<Item = impl Display>) {
    warnings.into_iter().for_each(|warning| note(format!("warning: {warning}")));
}

/// Runs a plan under a progress bar. A log file gets a line every ten seconds instead.
pub fn run_with_progress<T>(
    run: fn(&mut LoadedPlan, Bindings<'_>) -> sinograph::Result<T>,
    plan: &mut LoadedPlan,
    bindings: Bindings<'_>,
) -> Outcome<T> {
    const TICKS: u64 = 10_000;
    let style =
        ProgressStyle::with_template("{wide_bar} {percent:>3}%  {elapsed} gone, {eta} left")
            .expect("a valid template");
    let bar = ProgressBar::new(TICKS).with_style(style).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(200));
    let logged = Mutex::new(Instant::now());
    let report = |done: f64| {
        bar.set_position((done * TICKS as f64) as u64);
        if let Ok(mut logged) = logged.lock()
            && logged.elapsed().as_secs() >= 10
            && !io::stderr().is_terminal()
        {
            *logged = Instant::now();
            note(format!("{:.0}%, {} left", 100.0 * done, HumanDuration(bar.eta())));
        }
    };
    Ok(run(plan, bindings.progress(&report))?)
}
