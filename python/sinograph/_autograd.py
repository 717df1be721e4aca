"""PyTorch's gradients. This is imported only when a call has one of its tensors."""

import inspect
from collections.abc import Callable
from typing import Any

import torch

Operator = Callable[[Any], Any]


class Linear(torch.autograd.Function):  # type: ignore[misc]
    """A linear map with its exact adjoint. Its gradient is one too, so it has any order of them."""

    @staticmethod
    def forward(x: Any, apply: Operator, adjoint: Operator) -> Any:
        return apply(x)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, Operator, Operator], output: Any) -> None:
        _, context.operator, context.adjoint = inputs

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return Linear.apply(gradient, context.adjoint, context.operator), None, None

    @staticmethod
    def jvp(context: Any, tangent: Any, *_: None) -> Any:
        return Linear.apply(tangent, context.operator, context.adjoint)

    @staticmethod
    def vmap(_: Any, axes: tuple[int, None, None], x: Any, apply: Operator, adjoint: Operator) -> Any:
        return Linear.apply(x.movedim(axes[0], 0), apply, adjoint), 0


# PyTorch asks for it in each call, and working it out takes as long as a small projection.
Linear.forward.__signature__ = inspect.signature(Linear.forward)  # type: ignore[attr-defined]


class Opaque(torch.autograd.Function):  # type: ignore[misc]
    """Ties a result to its inputs, so that a gradient through it fails and is not silently lost."""

    @staticmethod
    def forward(context: Any, result: Any, *_: Any) -> Any:
        context.mark_dirty(result)
        return result

    @staticmethod
    def backward(*_: Any) -> Any:
        raise NotImplementedError(
            "of Sinograph's operations only a projector and its .T have gradients; detach this one's input"
        )

    jvp = backward


def without_gradient(result: Any, inputs: list[Any]) -> Any:
    return Opaque.apply(result, *inputs) if isinstance(result, torch.Tensor) else result
