//! The crate's one error type.

use std::fmt::Display;
use std::ops::Deref;
use std::panic::{Location, RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::data::Bytes;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in words meant for the user.
///
/// A message names a [recipe](crate::Recipe)'s option as "the option `white_level`", or with a
/// value as "the option `center=auto`", so that a front end can spell it its own way.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A geometry, option or binding that cannot be used.
    #[error("{0}")]
    Invalid(String),
    /// A [`Job`](crate::Job)'s options are wrong, or do not go together.
    #[error("{0}")]
    Usage(String),
    /// A mistake made while building a graph.
    #[error("{location}: {message}")]
    #[non_exhaustive]
    Graph {
        /// The line of the user's program that made it.
        location: &'static Location<'static>,
        /// What is wrong there.
        message: String,
    },
    /// A file that cannot be read or written.
    #[error("{}: {message}", path.display())]
    #[non_exhaustive]
    File {
        /// The file.
        path: PathBuf,
        /// The cause and the remedy.
        message: String,
        /// The error of the system or of a format's library, if there was one.
        source: Option<Cause>,
    },
    /// A caller's own error, from its [`Source`](crate::Source), [`Sink`](crate::Sink) or callback.
    /// Or one of the others, which a [`Job`](crate::Job) has put in terms of its options.
    #[error("{message}")]
    #[non_exhaustive]
    Other {
        /// What to tell the user.
        message: String,
        /// That error.
        source: Cause,
    },
    /// A device or one of its libraries is missing or has failed.
    #[error("{0}")]
    Device(String),
    /// The plan checker found a fault, which is a bug in the compiler.
    #[error("the plan is wrong, which is a bug in Sinograph; please report it: {0}")]
    Plan(String),
    /// A callback has cancelled the run.
    #[error("the run was cancelled")]
    Cancelled,
    /// A callback has cancelled a [`Job`](crate::Job), and a checkpoint has its work.
    #[error(
        "interrupted; {} holds iteration {iteration}, and the same run with the option `resume` goes on from there",
        checkpoint.display()
    )]
    #[non_exhaustive]
    Interrupted {
        /// The file.
        checkpoint: PathBuf,
        /// The iterations that it holds.
        iteration: usize,
    },
    /// A solver's state is no longer finite.
    #[error(
        "the solver turned NaN or infinite in iteration {iteration}; check the data's scale and \
         the solver's parameters"
    )]
    #[non_exhaustive]
    NotFinite {
        /// The first such iteration, counted from 1.
        iteration: usize,
    },
    /// A saved state does not belong to this run.
    #[error("cannot resume from this state: {0}")]
    Resume(String),
    /// No plan fits a budget, however it is tiled.
    #[error(
        "no plan fits in {} of {} memory: {step} needs a budget of at least {} ({needed} bytes); \
         raise it, or use a smaller volume",
        Bytes(*available),
        if *host { "host" } else { "device" },
        Bytes(*needed)
    )]
    #[non_exhaustive]
    Budget {
        /// The step that needs the most.
        step: String,
        /// The least budget that would do, in bytes.
        needed: u64,
        /// The budget.
        available: u64,
        /// Whether that is the host's budget, and not a device's.
        host: bool,
    },
    /// A matrix cannot be factored.
    #[error(
        "a {order} x {order} matrix is {}: pivot {pivot} is {}, to within rounding; add to its \
         diagonal, as a larger regularization does",
        if *needs_definite { "not positive definite" } else { "singular" },
        if *needs_definite { "not a positive number" } else { "zero or not finite" }
    )]
    #[non_exhaustive]
    Singular {
        /// The first pivot that fails, counted from 1.
        pivot: usize,
        /// The matrix's rows and columns.
        order: usize,
        /// Whether the factorization is Cholesky's.
        needs_definite: bool,
    },
    /// A step on a dense matrix does not fit the devices.
    #[error(
        "a {rows} x {columns} matrix of {} is too large: {step} needs {}, and the limit is {}; make \
         the matrix smaller, or use an iterative solver such as CGLS",
        Bytes(*bytes),
        Bytes(*needed),
        Bytes(*available)
    )]
    #[non_exhaustive]
    MatrixTooLarge {
        /// The step that needs the most.
        step: String,
        /// The rows of its largest matrix.
        rows: usize,
        /// That one's columns.
        columns: usize,
        /// That one's size.
        bytes: u64,
        /// The least budget that would do, in bytes on each device.
        needed: u64,
        /// The budget.
        available: u64,
    },
    /// There is not enough free memory for a plan, or for the arrays that a call returns.
    #[error(
        "cannot allocate {} {}, which has {} free; stop other programs, or {}",
        Bytes(*needed),
        if *host { "for arrays on the host" } else { "for the plan on a device" },
        Bytes(*available),
        if *host { "write to a file instead" } else { "lower the memory budget" }
    )]
    #[non_exhaustive]
    Memory {
        /// The plan's peak or the arrays' size, in bytes.
        needed: u64,
        /// The free memory, in bytes.
        available: u64,
        /// Whether it is for arrays on the host, and not for a plan.
        host: bool,
    },
}

type Boxed = Box<dyn std::error::Error + Send + Sync>;

impl Error {
    /// An [`Error::File`], for a [`Source`](crate::Source) or [`Sink`](crate::Sink) to return.
    pub fn file(path: impl AsRef<Path>, message: impl Display) -> Self {
        Self::File { path: path.as_ref().to_owned(), message: message.to_string(), source: None }
    }

    /// The same, with the error behind it as its [`source`](std::error::Error::source).
    pub fn file_with_source(
        path: impl AsRef<Path>,
        message: impl Display,
        source: impl Into<Boxed>,
    ) -> Self {
        let (path, source) = (path.as_ref().to_owned(), Some(Cause(source.into().into())));
        Self::File { path, message: message.to_string(), source }
    }

    /// Carries a caller's own error out of a run. [`source`](std::error::Error::source) returns it,
    /// ready to be downcast.
    pub fn other(source: impl Into<Boxed>) -> Self {
        let source = Cause(source.into().into());
        Self::Other { message: source.to_string(), source }
    }

    /// This error in other words, with itself as the source.
    pub(crate) fn explained(self, message: String) -> Self {
        Self::Other { message, source: Cause(Arc::new(self)) }
    }

    /// For a call in which only a job's option can have been invalid.
    pub(crate) fn blame_options(self) -> Self {
        if let Self::Invalid(message) = self { Self::Usage(message) } else { self }
    }
}

/// The error behind an [`Error`], shared so that both can be cloned.
#[derive(Clone, Debug)]
pub struct Cause(Arc<dyn std::error::Error + Send + Sync>);

impl Deref for Cause {
    type Target = dyn std::error::Error + Send + Sync;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl Display for Cause {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        Display::fmt(&self.0, f)
    }
}

// It is only read, and programs may rely on carrying an `Error` across `catch_unwind`.
impl UnwindSafe for Cause {}
impl RefUnwindSafe for Cause {}

/// Returns an [`Error::Invalid`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::Invalid(format!($($message)+)));
        }
    };
}
pub(crate) use require;
