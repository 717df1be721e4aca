"""The ranks of an mpi4py communicator, for the keyword `mpi`."""

import functools
import importlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native


@functools.cache
def library() -> Any:
    """Importing it starts MPI, so that waits until a call asks for it."""
    try:
        return importlib.import_module("mpi4py.MPI")
    except ImportError as error:
        raise ImportError("`mpi` needs mpi4py; install it with `pip install mpi4py`") from error


@functools.cache
def attribute() -> Any:
    """The key under which a communicator keeps its ranks."""
    return library().Comm.Create_keyval()


class Channel:
    """The compiled part calls it from any thread, but from one at a time."""

    def __init__(self, communicator: Any) -> None:
        # A copy, so that the caller's own messages cannot be taken for ours.
        self.communicator = communicator.Dup()
        self.sending: list[Any] = []

    def send(self, to: int, tag: int, words: NDArray[np.uint32]) -> None:
        self.sending.append(self.communicator.Isend(words, to, tag))

    def has_sent_all(self) -> bool:
        self.sending = [request for request in self.sending if not request.Test()]
        return not self.sending

    def probe(self) -> tuple[int, int, int, Any] | None:
        """The next message, after its sender, its tag and its number of words."""
        status = library().Status()
        message = self.communicator.Improbe(status=status)
        if message is None:
            return None
        return status.Get_source(), status.Get_tag(), status.Get_count(library().UINT32_T), message


def ranks_of(mpi: Any) -> _native.Ranks:
    """`True` stands for all that were started."""
    MPI = library()
    communicator = MPI.COMM_WORLD if mpi is True else mpi
    if not isinstance(communicator, MPI.Intracomm):
        raise TypeError(f"`mpi` takes an mpi4py communicator or True, not {mpi!r}")
    if MPI.Query_thread() < MPI.THREAD_SERIALIZED:
        raise RuntimeError('MPI was started for one thread; set mpi4py.rc.thread_level = "serialized"')
    ranks: _native.Ranks | None = communicator.Get_attr(attribute())
    if ranks is None:
        ranks = _native.Ranks(Channel(communicator), communicator.Get_rank(), communicator.Get_size())
        communicator.Set_attr(attribute(), ranks)
    return ranks
