//! An mpi4py communicator as the library's, through a `Channel` of `_ranks.py`.

use numpy::PyArray1;
use numpy::ndarray::aview_mut1;
use pyo3::prelude::*;
use sinograph::{Communicator, Error, Result, Words};

use crate::errors::Raise;

struct Channel {
    object: Py<PyAny>,
    rank_and_size: (usize, usize),
    /// What MPI may still read.
    sending: Vec<Words>,
}

/// # Safety
///
/// Nothing else may use or drop the words until Python has done with the array.
unsafe fn lend<'py>(py: Python<'py>, words: &mut Words) -> Bound<'py, PyArray1<u32>> {
    // SAFETY: the caller keeps the words, so the array needs no owner.
    unsafe { PyArray1::borrow_from_array(&aview_mut1(words), py.None().into_bound(py)) }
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

    fn send(&mut self, to: usize, tag: u16, mut words: Words) -> Result<()> {
        let started = self.call(|own| {
            // SAFETY: `sending` keeps them until the channel has sent all.
            let array = unsafe { lend(own.py(), &mut words) };
            own.call_method1("send", (to, tag, array)).map(drop)
        });
        self.sending.push(words);
        started
    }

    fn has_sent_all(&mut self) -> Result<bool> {
        let is_done: bool = self.call(|own| own.call_method0("has_sent_all")?.extract())?;
        self.sending.retain(|_| !is_done);
        Ok(is_done)
    }

    fn receive(&mut self, room: &dyn Fn(usize) -> Words) -> Result<Option<(usize, u16, Words)>> {
        self.call(|own| {
            let next: Option<(usize, u16, usize, Bound<'_, PyAny>)> =
                own.call_method0("probe")?.extract()?;
            let Some((from, tag, count, message)) = next else { return Ok(None) };
            let mut words = room(count);
            // SAFETY: `Recv` returns once it has filled them, and keeps nothing.
            message.call_method1("Recv", (unsafe { lend(own.py(), &mut words) },))?;
            Ok(Some((from, tag, words)))
        })
    }
}

#[pyclass(frozen)]
pub struct Ranks(pub sinograph::Ranks);

#[pymethods]
impl Ranks {
    #[new]
    fn new(py: Python<'_>, object: Py<PyAny>, rank: usize, size: usize) -> PyResult<Self> {
        let channel = Channel { object, rank_and_size: (rank, size), sending: Vec::new() };
        py.detach(|| sinograph::Ranks::new(channel)).map(Self).raise()
    }

    fn rank(&self) -> usize {
        self.0.rank()
    }
}
