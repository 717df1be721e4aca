"""Functions of tensors, for use under `jit`. Where NumPy has the name, it has NumPy's meaning."""

import operator
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from ._tensor import Operand, Tensor, count, current, elementwise, padded

Mode = Literal["constant", "edge", "wrap"]
ShapeLike = int | Sequence[int]


def asarray(numbers: Operand | Sequence[Any]) -> Tensor:
    """A constant, copied into the plan. Large data belongs in an argument."""
    return current().operand(numbers)


def full(shape: ShapeLike, number: Operand) -> Tensor:
    """One number at every index. It takes no memory unless an operation needs it stored."""
    extents = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    if isinstance(number, int | float):
        return current().tensor("full", padded(extents), number, ndim=len(extents))
    return broadcast_to(number, extents)


def zeros(shape: ShapeLike) -> Tensor:
    """Zero at every index."""
    return full(shape, 0)


def ones(shape: ShapeLike) -> Tensor:
    """One at every index."""
    return full(shape, 1)


def zeros_like(x: Tensor) -> Tensor:
    """Zeros of a tensor's shape."""
    return zeros(x.shape)


def arange(stop: int, *, axis: int = -1) -> Tensor:
    """The indices from 0 to before `stop`, along the last of three axes or along another."""
    if not -3 <= axis < 3:
        raise ValueError(f"there is no axis {axis}; a tensor has up to three")
    return current().tensor("indices", axis % 3, count("the stop", stop), ndim=3 - axis % 3)


def broadcast_to(x: Operand, shape: Sequence[int]) -> Tensor:
    """Repeats the axes of extent one to fill a shape."""
    return current().tensor("broadcast", asarray(x), padded(shape), ndim=len(shape))


def abs(x: Operand) -> Tensor:
    """The absolute value."""
    return elementwise("abs", x)


def sqrt(x: Operand) -> Tensor:
    """The square root."""
    return elementwise("sqrt", x)


def exp(x: Operand) -> Tensor:
    """The exponential."""
    return elementwise("exp", x)


def log(x: Operand) -> Tensor:
    """The natural logarithm."""
    return elementwise("ln", x)


def sin(x: Operand) -> Tensor:
    """The sine, of radians."""
    return elementwise("sin", x)


def cos(x: Operand) -> Tensor:
    """The cosine, of radians."""
    return elementwise("cos", x)


def sign(x: Operand) -> Tensor:
    """-1, 0 or 1, or NaN for NaN."""
    return elementwise("sign", x)


def power(x: Operand, exponent: Operand) -> Tensor:
    """The same as `x ** exponent`."""
    return asarray(x) ** exponent


def arctan(x: Operand) -> Tensor:
    """The arctangent, in radians."""
    return elementwise("atan", x)


def minimum(a: Operand, b: Operand) -> Tensor:
    """The lesser of two numbers at each index, or NaN if either is."""
    return elementwise("min", a, b)


def maximum(a: Operand, b: Operand) -> Tensor:
    """The greater of two numbers at each index, or NaN if either is."""
    return elementwise("max", a, b)


def clip(x: Operand, low: Operand | None, high: Operand | None) -> Tensor:
    """Brings each element within bounds, either of which may be None."""
    raised = asarray(x) if low is None else maximum(x, low)
    return raised if high is None else minimum(raised, high)


def where(condition: Operand, then: Operand, otherwise: Operand) -> Tensor:
    """`then` where the condition is not zero, else `otherwise`."""
    return elementwise("choose", condition, then, otherwise)


def vdot(a: Operand, b: Operand) -> Tensor:
    """The inner product over all elements."""
    return elementwise("mul", a, b).sum()


def norm(x: Operand) -> Tensor:
    """The Euclidean norm over all elements."""
    return sqrt(vdot(x, x))


def shift(x: Operand, by: int, axis: int, mode: Mode = "constant") -> Tensor:
    """Moves the elements toward higher indices, as `roll` does and as SciPy's `ndimage.shift` does.

    What comes in is zero, the element at the edge, or the other end. So
    `shift(x, -1, axis, "edge") - x` is the forward difference.
    """
    return asarray(x)._along("shift", axis, -operator.index(by), mode)


def roll(x: Operand, by: int, axis: int) -> Tensor:
    """Moves the elements toward higher indices, and the last ones to the start."""
    return shift(x, by, axis, "wrap")


def flip(x: Operand, axis: int | Sequence[int] | None = None) -> Tensor:
    """Reverses an axis, or several, or by default all."""
    result = asarray(x)
    for own in range(result.ndim) if axis is None else np.atleast_1d(axis):
        result = result._along("flip", int(own))
    return result


def pad(x: Operand, widths: int | Sequence[int] | Sequence[Sequence[int]], mode: Mode = "constant") -> Tensor:
    """Lengthens each axis by so many elements before and after it. A constant is zero."""
    result = asarray(x)
    for axis, pair in enumerate(np.broadcast_to(widths, (result.ndim, 2))):
        if pair.any():
            result = result._along("pad", axis, [count("a width", width) for width in pair], mode)
    return result


def sort(x: Operand, axis: int = -1) -> Tensor:
    """Each line along an axis in rising order, with NaN last."""
    return asarray(x)._along("sort", axis)


def ranks(x: Operand, axis: int = -1) -> Tensor:
    """Each element's index in its sorted line. Of equal elements the earlier comes first."""
    return asarray(x)._along("ranks", axis)


def median(x: Operand, axis: int, keepdims: bool = False) -> Tensor:
    """The medians along one axis. Only the first axis can be dropped."""
    return asarray(x)._reduced("median_along", axis, keepdims)


def median_filter(x: Operand, size: int, axis: int) -> Tensor:
    """The median of the `size` elements around each along an axis, as SciPy's: odd, and up to 127."""
    return asarray(x)._along("median_filter", axis, count("the size", size))


def gather(x: Operand, positions: Operand, axis: int) -> Tensor:
    """Interpolates linearly along an axis, at the indices in `positions`.

    The result is as long as `positions` along that axis, and the other axes are broadcast. A
    position beyond an end takes that end's element.
    """
    source, at = asarray(x), asarray(positions)
    return current().tensor("gather", source, source._axis(axis), at, ndim=max(source.ndim, at.ndim))


def convolve_rows(x: Operand, taps: Sequence[float] | np.ndarray[Any, Any]) -> Tensor:
    """Convolves along the last axis by FFT, with zeros beyond its ends, and keeps its length.

    The taps are constants, odd in number, and the middle one is for no shift.
    """
    numbers, rows = np.asarray(taps, np.float32), asarray(x)
    if numbers.ndim != 1 or len(numbers) % 2 == 0:
        raise ValueError(f"the taps must be one list of odd length, not of the shape {numbers.shape}")
    return current().tensor("convolve_rows", rows, numbers.tolist(), ndim=rows.ndim)


Tensor._ufuncs.update(
    {
        function.__name__: function
        for function in (sqrt, exp, log, sin, cos, sign, power, arctan, minimum, maximum)
    },
    absolute=abs,
    negative=operator.neg,
    square=lambda x: x * x,
    add=operator.add,
    subtract=operator.sub,
    multiply=operator.mul,
    divide=operator.truediv,
    less=operator.lt,
    less_equal=operator.le,
    greater=operator.gt,
    greater_equal=operator.ge,
    equal=operator.eq,
    not_equal=operator.ne,
)
