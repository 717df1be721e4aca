//! What the user sees: results on standard output, and everything else on standard error.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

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
