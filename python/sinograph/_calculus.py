"""Gradients and transposes of functions of tensors. They become part of the plan."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from . import _trees
from ._differentiable import pulled_back
from ._functions import asarray
from ._jit import Compiled, jit
from ._tensor import Operand, Tensor, count, current, padded


def value_and_grad(function: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Compiled:
    """Makes a function that returns another's scalar and its gradient. It is under `jit`.

    The gradient is with respect to the argument at the place `argnums`, or a tuple of those at several.
    Such an argument is an array or a float, or a tuple, list or dict of those.

    Loops run backwards from values that they save, and so must not have a stopping condition.
    Matrices and host steps have no gradient.
    """
    places = [argnums] if isinstance(argnums, int) else list(argnums)

    @functools.wraps(function, updated=())
    def differentiated(*arguments: Any, **keywords: Any) -> Any:
        if not all(0 <= place < len(arguments) for place in places) or len(set(places)) < len(places):
            raise ValueError(f"`argnums` must be places among the {len(arguments)} arguments, not {argnums}")
        leaves, structure = _trees.flatten([arguments[place] for place in places])

        def scalar(*variables: Tensor) -> Tensor:
            replaced = dict(zip(places, _trees.unflatten(structure, variables)))
            value = function(*(replaced.get(at, own) for at, own in enumerate(arguments)), **keywords)
            if not isinstance(value, Tensor) or value.size != 1:
                raise ValueError(f"a gradient needs a scalar, not {value!r}; reduce it first")
            return value

        value, gradients = pulled_back([asarray(leaf) for leaf in leaves], scalar)
        each = _trees.unflatten(structure, gradients)
        return value, each[0] if isinstance(argnums, int) else tuple(each)

    return jit(differentiated)


def grad(function: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Compiled:
    """The same as `value_and_grad`, for the gradient alone."""
    both = value_and_grad(function, argnums)
    return jit(functools.wraps(function, updated=())(lambda *own, **keywords: both(*own, **keywords)[1]))


def of_numbers(function: Callable[[Tensor], Any], shape: Sequence[int]) -> Callable[[list[int]], list[int]]:
    """A function of one tensor, as the compiled part calls it."""
    trace = current()
    trace.set_line()

    def call(numbers: list[int]) -> list[int]:
        results, _ = _trees.flatten(function(Tensor(trace, numbers[0], tuple(shape))))
        trace.set_line()
        return [trace.alone(asarray(result)) for result in results]

    return call


def linear_transpose(function: Callable[[Tensor], Tensor], shape: Sequence[int]) -> Compiled:
    """The transpose of a linear function on arrays of a shape. It is under `jit`.

    A function that is not linear raises ValueError, with the line that makes it so.
    """

    def transposed(y: Operand) -> Tensor:
        trace, linear = current(), of_numbers(lambda x: asarray(function(x)), shape)
        return Tensor(
            trace, trace.graph.transpose(padded(shape), linear, trace.alone(asarray(y))), tuple(shape)
        )

    return jit(functools.wraps(function, assigned=(), updated=())(transposed))


def operator_norm(function: Callable[[Tensor], Any], shape: Sequence[int], iterations: int = 20) -> Tensor:
    """Under `jit`: the largest singular value of a linear function on arrays of a shape.

    The function may return several tensors, as if they were stacked. The power method's estimate
    rises toward the norm, so leave a step that is made from it a margin.
    """
    trace, rounds = current(), count("the iterations", iterations)
    trace.is_brief = False
    return Tensor(trace, trace.graph.operator_norm(padded(shape), rounds, of_numbers(function, shape)), ())
