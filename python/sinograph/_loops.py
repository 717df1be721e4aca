"""Rolled loops. A body runs once, to be recorded, so a plan for 500 trips is as long as one for 5."""

from collections.abc import Callable
from typing import Any, TypeVar

from . import _trees
from ._tensor import Operand, Tensor, Value, count, current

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


class Trip(Value):
    """The trip that a loop has reached, from `trip()` or from a subset's `trip`.

    A stack is several tensors of one shape, one after another along the first of three axes.
    """

    def __init__(self, operation: str, *arguments: Value) -> None:
        ((number, (self.count,)),) = current().record(operation, *arguments)
        super().__init__(current(), number)

    @property
    def index(self) -> Tensor:
        """Its number, from 0 to before `count`."""
        return current().tensor("trip_index", self, ndim=0)

    def select(self, stack: Operand) -> Tensor:
        """Its own part of a stack that has one for each trip, or its own number of a list of them."""
        trace = current()
        parts = trace.operand(stack)
        if parts.shape == (self.count,):
            return trace.tensor("gather", parts, 2, self.index, ndim=0)
        return trace.tensor("trip_select", self, parts)

    def snapshot(self, stack: Operand, x: Operand) -> Tensor:
        """The stack with `x` put into it, if it is this trip's turn. The loop carries the stack.

        A stack with room for n tensors gets those of n evenly spaced trips, the last trip's last.
        """
        trace = current()
        return trace.tensor("snapshot", self, trace.operand(stack), trace.operand(x))


def trip() -> Trip:
    """In a loop's body: the trip of the innermost `repeat` or `iterate`."""
    return Trip("trip")


class Iteration(Value):
    """What the body of `iterate` can tell the caller."""

    def report(self, name: str, scalar: Operand) -> None:
        """Sends a scalar to the call's `callback` after each iteration.

        Inside a `fold` or another inner loop, it sends the scalar's sum over that loop's trips.
        """
        self._tell("report", name, scalar)

    def stop_if(self, condition: Operand) -> None:
        """Makes this iteration the last if the scalar is not zero. Of several, any will do."""
        self._tell("stop_if", "", condition)

    def _tell(self, operation: str, name: str, scalar: Operand) -> None:
        trace = current()
        tensor = trace.operand(scalar)
        if tensor.size != 1:
            raise ValueError(f"this needs a scalar, not the shape {tensor.shape}; reduce it first")
        trace.record(operation, self, name, trace.alone(tensor))


def iterate(iterations: int, state: State, body: Callable[[Iteration, State], State]) -> State:
    """Like `repeat`, for a solver's main loop.

    Its body also gets an `Iteration`, with which it can report scalars and end the loop early. A
    run raises FloatingPointError as soon as the state is not finite.
    """
    loop = Carried(state)
    loop.trace.iterates = True

    def step(iteration: int, numbers: list[int]) -> list[int]:
        return loop.numbers(body(Iteration(loop.trace, iteration), loop.state(numbers)))

    last = loop.trace.graph.iterate("iterate", count("the iterations", iterations), loop.initial, step)
    return loop.state(last)  # type: ignore[no-any-return]
