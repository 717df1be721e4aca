"""The values of a function that `jit` traces."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import Any, ClassVar, NoReturn, Self, TypeAlias

import numpy as np

from . import _frameworks, _native
from ._frameworks import Shape
from ._listener import users_frame

Handle = tuple[int, list[int]]

CURRENT: ContextVar[Trace | None] = ContextVar("trace", default=None)


def padded(shape: Sequence[int]) -> Shape:
    """The library's arrays all have three axes. As in broadcasting, missing ones go in front."""
    extents = tuple(map(operator.index, shape))
    if len(extents) > 3 or any(extent < 1 for extent in extents):
        raise ValueError(f"a tensor has up to three axes, none of them empty, and not the shape {extents}")
    return (1,) * (3 - len(extents)) + extents


def count(what: str, number: Any) -> int:
    """A whole number that the trace needs now."""
    if isinstance(number, Tensor | float):
        raise TypeError(f"{what} must be an int; a float argument is known only when the function runs")
    if not 0 <= operator.index(number) < 2**63:
        raise ValueError(f"{what} cannot be {number}")
    return operator.index(number)


def current() -> Trace:
    trace = CURRENT.get()
    if trace is None:
        raise RuntimeError("this works only inside a function under sinograph.jit; outside, use NumPy's")
    return trace


class Value:
    """Something in a trace, which the compiled part knows by its number."""

    def __init__(self, trace: Trace, number: int) -> None:
        self._trace, self._number = trace, number


class Trace:
    """The graph that is being recorded, for as long as its `with` lasts."""

    def __init__(self) -> None:
        self.graph = _native.Graph()
        self.projectors: dict[Hashable, Value] = {}
        # Loops and factorizations can keep the host busy for long.
        self.is_brief = True
        self.iterates = False

    def __enter__(self) -> Self:
        self.token = CURRENT.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        CURRENT.reset(self.token)

    def number(self, value: Value) -> int:
        if value._trace is not self:
            raise ValueError("this value is from another trace; pass arrays between functions under jit")
        return value._number

    def set_line(self) -> None:
        frame, _ = users_frame()
        self.graph.set_line(frame.f_code.co_filename.encode(errors="replace").decode(), frame.f_lineno)

    def record(self, operation: str, *arguments: Any) -> list[Handle]:
        self.set_line()
        return self.graph.record(
            operation, *(self.number(own) if isinstance(own, Value) else own for own in arguments)
        )

    def tensor(self, operation: str, *arguments: Any, ndim: int = 3) -> Tensor:
        ((number, shape),) = self.record(operation, *arguments)
        return Tensor(self, number, tuple(shape[3 - ndim :]))

    # A trace for a whole batch changes the methods from here to `divided`.

    def input(self, name: str, shape: Shape, is_batched: bool) -> Tensor:
        return self.tensor("input", name, padded(shape), ndim=len(shape))

    def output(self, name: str, tensor: Tensor) -> int | None:
        """Returns the axis that has a batch's problems, if any."""
        self.record("output", name, tensor)
        return None

    def carried(self, tensor: Tensor, like: Tensor | None = None) -> Tensor:
        """A part of a loop's first state, or one that is to follow the part `like`."""
        return tensor

    def renamed(self, number: int, like: Tensor) -> Tensor:
        """That part in the loop's body, or after the loop."""
        return Tensor(self, number, like.shape)

    def alone(self, tensor: Tensor) -> int:
        """The number of a tensor that cannot hold a batch, such as a report."""
        return self.number(tensor)

    def total(self, scalar: Tensor) -> int:
        """The number of a scalar's sum over the batch."""
        return self.number(scalar)

    def divided(self, projector: Value) -> Value:
        """The projector whose subsets a loop takes."""
        return projector

    def operand(self, value: Any) -> Tensor:
        """A number or a NumPy array becomes a constant."""
        if isinstance(value, Tensor):
            self.number(value)
            return value
        if isinstance(value, numbers.Real):
            return self.tensor("full", (1, 1, 1), float(value), ndim=0)
        if not isinstance(value, np.ndarray | np.generic | list | tuple):
            raise TypeError(
                f"a trace cannot use this {type(value).__name__}; pass it to the function as an argument"
            )
        array = _frameworks.NUMPY.convert(value)
        return self.tensor("table", array.reshape(padded(array.shape)), ndim=array.ndim)


def elementwise(operation: str, *operands: Operand) -> Tensor:
    trace = current()
    tensors = [trace.operand(operand) for operand in operands]
    return trace.tensor(operation, *tensors, ndim=max(tensor.ndim for tensor in tensors))


def binary(operation: str, swapped: bool = False) -> Callable[[Tensor, Operand], Tensor]:
    def method(self: Tensor, other: Operand) -> Tensor:
        if isinstance(other, Value) and not isinstance(other, Tensor):
            return NotImplemented
        return elementwise(operation, other, self) if swapped else elementwise(operation, self, other)

    return method


class Tensor(Value):
    """An array of float32 with up to three axes, which a function under `jit` will compute.

    Arithmetic, comparisons, slices and methods mean what NumPy's do. A comparison gives 1 and 0.
    """

    _ufuncs: ClassVar[dict[str, Callable[..., Tensor]]] = {}

    def __init__(self, trace: Trace, number: int, shape: Shape) -> None:
        super().__init__(trace, number)
        self.shape = shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    def __repr__(self) -> str:
        return f"Tensor{self.shape}"

    def named(self, name: str) -> Tensor:
        """Names it in plans. A part of a loop's state keeps its name through the loop."""
        Trace.record(self._trace, "named", self, name)
        return self

    __add__, __radd__ = binary("add"), binary("add", swapped=True)
    __sub__, __rsub__ = binary("sub"), binary("sub", swapped=True)
    __mul__, __rmul__ = binary("mul"), binary("mul", swapped=True)
    __truediv__, __rtruediv__ = binary("div"), binary("div", swapped=True)
    __rpow__ = binary("powf", swapped=True)
    __lt__, __gt__ = binary("less"), binary("less", swapped=True)
    __le__, __ge__ = binary("less_or_equal"), binary("less_or_equal", swapped=True)

    def __eq__(self, other: Operand) -> Tensor:  # type: ignore[override]
        return elementwise("equal", self, other)

    def __ne__(self, other: Operand) -> Tensor:  # type: ignore[override]
        return ~(self == other)

    def __invert__(self) -> Tensor:
        return self == 0

    def __and__(self, other: Operand) -> Tensor:
        return elementwise("choose", self, current().operand(other) != 0, 0)

    def __or__(self, other: Operand) -> Tensor:
        return elementwise("choose", self, 1, current().operand(other) != 0)

    def __neg__(self) -> Tensor:
        return elementwise("neg", self)

    def __abs__(self) -> Tensor:
        return elementwise("abs", self)

    def __pow__(self, power: Operand) -> Tensor:
        # Small whole powers and the square root have quicker forms.
        if not isinstance(power, int | float) or abs(power) not in (0.5, *range(1, 17)):
            return elementwise("powf", self, power)
        if power < 0:
            return 1 / self**-power
        if power == 0.5:
            return elementwise("sqrt", self)
        return self if power == 1 else self * self ** (power - 1)

    def div_or_zero(self, divisor: Operand) -> Tensor:
        """The quotient, or zero where the divisor is zero."""
        return elementwise("div_or_zero", self, divisor)

    def sum(self, axis: int | None = None, keepdims: bool = False) -> Tensor:
        """The sum, accumulated in float64 in a fixed order. Only the first axis can be dropped."""
        if axis is None:
            return current().tensor("sum", self, ndim=self.ndim * keepdims)
        return self._reduced("sum_along", axis, keepdims)

    def mean(self, axis: int | None = None, keepdims: bool = False) -> Tensor:
        return self.sum(axis, keepdims) / (self.size if axis is None else self.shape[axis])

    def max(self) -> Tensor:
        """The greatest element, or NaN if any is."""
        return current().tensor("maximum", self, ndim=0)

    def min(self) -> Tensor:
        """The least element, or NaN if any is."""
        return -(-self).max()

    def __getitem__(self, key: Any) -> Tensor:
        """Takes slices. An index or None may come only before all of those."""
        keys = list(key) if isinstance(key, tuple) else [key]
        spare = self.ndim - sum(own is not None and own is not Ellipsis for own in keys)
        if spare < 0:
            raise IndexError(f"too many indices for the shape {self.shape}")
        at = next((at for at, own in enumerate(keys) if own is Ellipsis), len(keys))
        keys[at : at + 1] = [slice(None)] * spare
        kept: list[int] = []
        result, axis = self, 0
        for own in keys:
            if not isinstance(own, slice) and any(extent > 1 for extent in kept):
                raise ValueError(
                    "only leading axes can be added or dropped; keep this one with a slice, as in 3:4"
                )
            if own is None:
                kept.append(1)
                continue
            span = range(self.shape[axis])[own]
            if isinstance(span, range):
                kept.append(len(span))
            else:
                span = range(span, span + 1)
            if span.step < 0:
                last = self.shape[axis] - 1
                result, span = (
                    result._along("flip", axis),
                    range(last - span.start, last - span.stop, -span.step),
                )
            if span != range(self.shape[axis]):
                result = result._along("every", axis, span.start, span.stop, span.step)
            axis += 1
        padded(kept)
        return Tensor(result._trace, result._number, tuple(kept))

    def _axis(self, axis: int) -> int:
        """The library's number for one of its axes."""
        if not -self.ndim <= axis < self.ndim:
            raise ValueError(f"there is no axis {axis} in the shape {self.shape}")
        return 3 - self.ndim + axis % self.ndim

    def _along(self, operation: str, axis: int, *arguments: Any) -> Tensor:
        return current().tensor(operation, self, self._axis(axis), *arguments, ndim=self.ndim)

    def _reduced(self, operation: str, axis: int, keepdims: bool) -> Tensor:
        result = self._along(operation, axis)
        if not keepdims and axis % self.ndim > 0:
            raise ValueError("only the first axis can be dropped; pass keepdims=True")
        return result if keepdims else result[0]

    def _unknown(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(
            "a tensor has no value while its function is traced; use sinograph.where for a choice, "
            "Iteration.stop_if to end a loop, and Iteration.report to see a number"
        )

    __bool__ = __float__ = __int__ = __array__ = _unknown

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Operand, **keywords: object) -> Any:
        """NumPy asks this for its own functions, and for arithmetic with its array on the left."""
        if method != "__call__" or keywords or ufunc.__name__ not in self._ufuncs:
            return NotImplemented
        return self._ufuncs[ufunc.__name__](*map(current().operand, operands))


Operand: TypeAlias = Tensor | float | np.ndarray[Any, Any]
