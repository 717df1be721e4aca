//! An mpi4py communicator as the library's, through a `Channel` of `_ranks.py`.

use numpy::{IntoPyArray, PyReadonlyArray1};
use pyo3::prelude::*;
use sinograph::{Communicator, Error, Result};

use crate::errors::Raise;

struct Channel {
    object: Py<PyAny>,
    rank_and_size: (usize, usize),
}

impl Channel {
    /// It is not left to the caller's thread, which takes no errands once Ctrl-C has come. The ranks
    /// must still tell each other of that.
    fn call<T>(&self, call: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T>) -> Result<T> {
        Python::attach(|py| {
            call(self.object.bind(py))
                .map_err(|error| Error::Device(format!("MPI failed: {error}")))
        })
    }
}

impl Communicator for Channel {
    fn rank_and_size(&self) -> (usize, usize) {
        self.rank_and_size
    }

    fn send(&mut self, to: usize, tag: u16, words: Vec<u32>) -> Result<()> {
        self.call(|own| own.call_method1("send", (to, tag, words.into_pyarray(own.py()))).map(drop))
    }

    fn has_sent_all(&mut self) -> Result<bool> {
        self.call(|own| own.call_method0("has_sent_all")?.extract())
    }

    fn receive(&mut self) -> Result<Option<(usize, u16, Vec<u32>)>> {
        self.call(|own| {
            let message: Option<(usize, u16, PyReadonlyArray1<'_, u32>)> =
                own.call_method0("receive")?.extract()?;
            Ok(message.map(|(from, tag, words)| (from, tag, words.as_array().to_vec())))
        })
    }
}

#[pyclass(frozen)]
pub struct Ranks(pub sinograph::Ranks);

#[pymethods]
impl Ranks {
    #[new]
    fn new(py: Python<'_>, object: Py<PyAny>, rank: usize, size: usize) -> PyResult<Self> {
        let channel = Channel { object, rank_and_size: (rank, size) };
        py.detach(|| sinograph::Ranks::new(channel)).map(Self).raise()
    }

    fn rank(&self) -> usize {
        self.0.rank()
    }
}
