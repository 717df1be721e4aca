"""What a run tells its caller: notes, warnings, progress and iterations."""

import logging
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from types import FrameType
from typing import NamedTuple, Self, TypeVar

from . import _native

BAR_WIDTH = 30
QUIET_SECONDS = 0.5


class ScanWarning(UserWarning):
    """Something that may make a result wrong."""


class Report(NamedTuple):
    """One finished iteration of a solver."""

    iteration: int
    """Counted from 1."""
    scalars: dict[str, float]
    """Its metrics, or what `Iteration.report` was given, by name."""


Callback = Callable[[Report], object]
Problem = TypeVar("Problem")


def users_frame() -> tuple[FrameType, int]:
    """The nearest caller outside the libraries, and its level for `warnings.warn` in this one's caller."""
    frame, level, inner = sys._getframe(1), 1, ("sinograph", "torch", "numpy")
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in inner:
        frame, level = frame.f_back, level + 1
    return frame, level


def warn(text: str, category: type[Warning] = ScanWarning) -> None:
    """Warns at the user's line."""
    warnings.warn(text, category, stacklevel=users_frame()[1])


class Listener:
    """The compiled part calls it on the caller's thread. Its bar lasts until its `with` ends."""

    def __init__(self, callback: Callback | None = None, progress: bool | None = None) -> None:
        if callback is not None and not callable(callback):
            raise TypeError(f"the callback must be a function of one Report, not {callback!r}")
        self.callback = callback
        self.wants_bar = progress
        self.start, self.countdown = time.monotonic(), _native.Countdown()
        self.problem, self.problems = 0, 1
        self.drawn = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.draw("")

    def each(self, problems: Sequence[Problem]) -> Iterator[Problem]:
        """Goes through a batch, with one bar for all of it."""
        self.problems = len(problems)
        for number, problem in enumerate(problems):
            self.problem = number
            yield problem

    def note(self, text: str) -> None:
        logging.getLogger("sinograph").info(text)

    def warn(self, text: str) -> None:
        self.draw("")
        warn(text)

    def iterated(self, iteration: int, scalars: list[tuple[str, float]]) -> None:
        if self.callback is not None:
            self.draw("")
            self.callback(Report(iteration, dict(scalars)))

    def progress(self, done: float) -> None:
        gone, done = time.monotonic() - self.start, (self.problem + done) / self.problems
        if self.wants_bar is None and gone > QUIET_SECONDS:
            self.wants_bar = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        left = self.countdown.left(timedelta(seconds=gone), done)
        if self.wants_bar and done > 0:
            bar = ("#" * int(done * BAR_WIDTH)).ljust(BAR_WIDTH, "-")
            rest = "" if left is None else f", {left.total_seconds():.0f} s left"
            self.draw(f"{bar} {done:4.0%}  {gone:.0f} s gone{rest}")

    def draw(self, line: str) -> None:
        """Terminals and notebooks both go back to a line's start on a carriage return."""
        if line or self.drawn:
            print(f"\r{line.ljust(self.drawn)}", end="" if line else "\r", file=sys.stderr, flush=True)
            self.drawn = len(line)
