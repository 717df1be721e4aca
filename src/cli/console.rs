//! What the user sees: results on standard output, and everything else on standard error.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::OnceLock;

use crate::Ranks;

static RANKS: OnceLock<Ranks> = OnceLock::new();

pub type Outcome<T = ()> = Result<T, Failure>;

pub enum Failure {
    /// The command was typed wrongly.
    Usage(String),
    Failed(String),
    /// Whoever read standard output has left, as `head` does.
    PipeClosed,
}

impl Failure {
    /// Prints it, and returns the exit status.
    pub fn report(self) -> u8 {
        let (message, status) = match self {
            Failure::Usage(message) => (message, 2),
            Failure::Failed(message) => (message, 1),
            Failure::PipeClosed => return 0,
        };
        note(format!("error: {}", with_flags(&message)));
        status
    }
}

impl From<crate::Error> for Failure {
    fn from(error: crate::Error) -> Self {
        match error {
            crate::Error::Usage(message) => Failure::Usage(message),
            other => Failure::Failed(other.to_string()),
        }
    }
}

pub fn print(text: impl Display) -> Outcome {
    writeln!(io::stdout(), "{text}").map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::PipeClosed,
        _ => Failure::Failed(format!("cannot write to standard output: {error}")),
    })
}

/// From now on only the first of these ranks has notes, warnings and errors. It speaks for all.
pub fn share(ranks: Ranks) {
    RANKS.get_or_init(|| ranks);
}

pub fn ranks() -> Ranks {
    RANKS.get().cloned().unwrap_or_default()
}

pub fn note(text: impl Display) {
    if ranks().rank() == 0 {
        // There is nowhere left to report a failure of standard error.
        let _ = writeln!(io::stderr(), "{text}");
    }
}

pub fn warn(warning: &str) {
    note(format!("warning: {}", with_flags(warning)));
}

/// Turns the library's "the option `white_level=5`" into "--white-level 5".
pub fn with_flags(message: &str) -> String {
    let mut pieces = message.split("the option `");
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |text, piece| {
        let (option, rest) = piece.split_once('`').unwrap_or((piece, ""));
        let (name, value) =
            option.split_once('=').map_or((option, None), |(name, value)| (name, Some(value)));
        let value = value.map_or(String::new(), |value| format!(" {value}"));
        format!("{text}--{}{value}{rest}", name.replace('_', "-"))
    })
}
