//! The library's errors as Python's own exceptions.

use std::io;

use pyo3::exceptions::{PyFloatingPointError, PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use sinograph::Error;

pub trait Raise<T> {
    fn raise(self) -> PyResult<T>;
}

impl<T> Raise<T> for sinograph::Result<T> {
    fn raise(self) -> PyResult<T> {
        self.map_err(|error| exception(&error, error.to_string()))
    }
}

/// What stands for an array where the library names a file.
pub fn array_name(role: &str) -> String {
    format!("<{role}>")
}

fn exception(error: &Error, message: String) -> PyErr {
    match error {
        // The line is one of this crate's. Python's traceback has the user's.
        Error::Graph { message, .. } => PyValueError::new_err(message.clone()),
        Error::Invalid(_) | Error::Usage(_) | Error::Resume(_) | Error::Singular { .. } => {
            PyValueError::new_err(message)
        }
        Error::File { path, .. } if path.to_string_lossy().starts_with('<') => {
            PyValueError::new_err(message)
        }
        Error::File { source, .. } => {
            let cause = source.as_ref().and_then(|cause| cause.downcast_ref::<io::Error>());
            io::Error::new(cause.map_or(io::ErrorKind::Other, io::Error::kind), message).into()
        }
        Error::Budget { .. } | Error::Memory { .. } | Error::MatrixTooLarge { .. } => {
            PyMemoryError::new_err(message)
        }
        Error::NotFinite { .. } => PyFloatingPointError::new_err(message),
        Error::Other { source, .. } => match source.downcast_ref::<Error>() {
            Some(explained) => exception(explained, message),
            None => PyRuntimeError::new_err(message),
        },
        _ => PyRuntimeError::new_err(message),
    }
}
