"""A user's own kernel as an operation."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from . import _native
from ._tensor import Operand, Tensor, count, current


class CustomKernel:
    """An operation that the other functions cannot say, as CUDA source and as a function for the CPU.

    `source` defines this function, with a `const float*` for each operand:

        extern "C" __global__ void NAME(float* result, const float* operand, int n0, int n1, int n2)

    The arrays are row-major and of one shape. The grid has a thread for each element, with `x`
    along the last axis, rounded up to whole blocks of `block` threads, by default (1, 8, 32).
    Nothing checks its addresses, so it must stay within its arrays whatever their shape.

    `cpu` gets NumPy arrays of three axes, and returns the result. Either form may be given a part
    of the arrays with `halo` elements around it, so a result must not depend on its own index.

    `gradients` makes it differentiable. For an operand's place, counted from 0, it has a kernel that
    gets the gradient of the result and then all the operands, and makes that operand's gradient.
    """

    def __init__(
        self,
        name: str,
        source: str,
        cpu: Callable[..., Any],
        *,
        halo: int,
        block: tuple[int, int, int] | None = None,
        gradients: Mapping[int, "CustomKernel"] | None = None,
    ) -> None:
        def in_float32(*operands: Any) -> Any:
            return np.asarray(cpu(*operands), np.float32)

        rules = {place: rule._kernel for place, rule in (gradients or {}).items()}
        self._kernel: _native.Kernel = _native.Kernel(
            name, count("the halo", halo), source, in_float32, block, rules
        )

    def __call__(self, first: Operand, *others: Operand) -> Tensor:
        """Applies it under `jit`. The others have the first's shape, or are scalars."""
        trace = current()
        operands = [trace.operand(operand) for operand in (first, *others)]
        return trace.tensor("custom", self._kernel, *operands, ndim=operands[0].ndim)
