//! The crate's one error type.

use std::fmt::Display;
use std::panic::Location;
use std::path::{Path, PathBuf};

use crate::data::Bytes;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in words meant for the user.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A geometry, option or binding that cannot be used.
    #[error("{0}")]
    Invalid(String),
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
        /// The cause and the mend.
        message: String,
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
    /// A device has refused a plan's memory.
    #[error(
        "cannot allocate the plan's {} on a device that has {} free; stop other programs, or lower \
         the memory budget",
        Bytes(*needed),
        Bytes(*available)
    )]
    #[non_exhaustive]
    Memory {
        /// The plan's peak, in bytes.
        needed: u64,
        /// The device's free memory, in bytes.
        available: u64,
    },
}

impl Error {
    /// An [`Error::File`], for a [`Source`](crate::Source) or [`Sink`](crate::Sink) to return.
    pub fn file(path: impl AsRef<Path>, message: impl Display) -> Self {
        Self::File { path: path.as_ref().to_owned(), message: message.to_string() }
    }
}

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
