"""A Python function as a step of a plan."""

from collections.abc import Callable, Sequence
from typing import Any

from . import _frameworks, _run
from ._frameworks import Array, Shape
from ._tensor import Operand, Tensor, current


class Step:
    """The compiled part fills the arrays that it allocates, has it call the function, and copies that
    one's result."""

    def __init__(self, function: Callable[..., Array], shapes: Sequence[Shape]) -> None:
        self.function, self.shapes = function, shapes
        self.arrays: list[Array] = []

    def allocate(self, shapes: Sequence[Shape]) -> list[Array]:
        home = _run.HOME.get()
        self.arrays = [home.empty(shape) for shape in self.shapes]
        return [home.view(array, tuple(shape)) for array, shape in zip(self.arrays, shapes)]

    def call(self) -> Array:
        arrays, self.arrays = self.arrays, []
        result = self.function(*map(_run.HOME.get().result, arrays))
        if tuple(getattr(result, "shape", "?")) != self.shapes[0]:
            found = f"the shape {tuple(result.shape)}" if _frameworks.is_array(result) else repr(result)
            raise ValueError(f"a host step must return an array of the shape {self.shapes[0]}, not {found}")
        home, (converted,) = _frameworks.gather([result])
        return home.view(converted, (1, 1, 1, *self.shapes[0])[-3:])


def host_step(function: Callable[..., Any], first: Operand, *others: Operand) -> Tensor:
    """Under `jit`: calls a Python function, such as a denoiser, each time that a run gets here.

    It gets copies of the tensors, of the call's own kind of array and on that one's device, and returns
    an array of the first one's shape. Everything else stays where it is. A batch takes it problem by
    problem. Like any operation it is dropped if nothing uses its result, and it has no gradient.
    """
    trace = current()
    operands = [trace.operand(operand) for operand in (first, *others)]
    trace.is_brief = False
    step = Step(function, [operand.shape for operand in operands])
    return trace.tensor("host_step", step, *operands, ndim=operands[0].ndim)
