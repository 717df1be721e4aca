"""Rolled loops. A body runs once, to be recorded, so a plan for 500 trips is as long as one for 5."""

from collections.abc import Callable
from typing import Any, TypeVar

from . import _trees
from ._tensor import Operand, count, current

State = TypeVar("State")


class Carried:
    """A loop's state: a tensor or a number, or any nesting of those in tuples, lists and dicts."""

    def __init__(self, initial: Any) -> None:
        self.trace = current()
        self.trace.is_brief = False
        leaves, self.structure = _trees.flatten(initial)
        self.tensors = [self.trace.carried(self.trace.operand(leaf)) for leaf in leaves]
        self.initial = [self.trace.number(tensor) for tensor in self.tensors]

    def state(self, numbers: list[int]) -> Any:
        tensors = [self.trace.renamed(number, like) for number, like in zip(numbers, self.tensors)]
        return _trees.unflatten(self.structure, tensors)

    def numbers(self, state: Any) -> list[int]:
        if state is None:
            raise ValueError("the loop's body must return its next state")
        try:
            leaves = _trees.flatten_like(self.structure, state)
        except ValueError as error:
            raise ValueError(
                f"the loop's body must return a state like the one that it gets, but {error}"
            ) from None
        following = map(self.trace.carried, map(self.trace.operand, leaves), self.tensors)
        return [self.trace.number(tensor) for tensor in following]


def repeat(trips: int, state: State, body: Callable[[State], State]) -> State:
    """Applies `body` to the state so many times.

    The state is a tensor, or a tuple, list or dict of tensors and numbers. Each keeps its shape.
    """
    loop = Carried(state)
    last = loop.trace.graph.repeat(
        count("the trips", trips), loop.initial, lambda own: loop.numbers(body(loop.state(own)))
    )
    return loop.state(last)  # type: ignore[no-any-return]


class Iteration:
    """What the body of `iterate` can tell the caller."""

    def __init__(self) -> None:
        self._reports: list[tuple[str, int]] = []
        self._conditions: list[int] = []

    def report(self, name: str, scalar: Operand) -> None:
        """Sends a scalar to the call's `callback` after each iteration."""
        self._reports.append((name, self._checked(scalar)))

    def stop_if(self, condition: Operand) -> None:
        """Makes this iteration the last if the scalar is not zero. Of several, any will do."""
        self._conditions.append(self._checked(condition))

    def _checked(self, scalar: Operand) -> int:
        tensor = current().operand(scalar)
        if tensor.size != 1:
            raise ValueError(f"this needs a scalar, not the shape {tensor.shape}; reduce it first")
        return current().watched(tensor)


def iterate(iterations: int, state: State, body: Callable[[Iteration, State], State]) -> State:
    """Like `repeat`, for a solver's main loop.

    Its body also gets an `Iteration`, with which it can report scalars and end the loop early. A
    run raises FloatingPointError as soon as the state is not finite.
    """
    loop = Carried(state)
    loop.trace.iterates = True

    def step(numbers: list[int]) -> tuple[list[int], list[tuple[str, int]], list[int]]:
        iteration = Iteration()
        following = loop.numbers(body(iteration, loop.state(numbers)))
        return following, iteration._reports, iteration._conditions

    last = loop.trace.graph.iterate("iterate", count("the iterations", iterations), loop.initial, step)
    return loop.state(last)  # type: ignore[no-any-return]
