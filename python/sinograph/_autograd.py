"""PyTorch's gradients. This is imported only when a call has one of its tensors."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd.forward_ad import unpack_dual

Operator = Callable[[Any], Any]

# Whether torch.func is at work. PyTorch has no public way to ask.
is_transformed = getattr(torch._C, "_are_functorch_transforms_active", lambda: True)


def is_tracked(x: Any) -> bool:
    """Whether a derivative of any kind may be asked of what is made from a tensor."""
    return bool(x.requires_grad or is_transformed() or unpack_dual(x).tangent is not None)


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


class Differentiable(torch.autograd.Function):  # type: ignore[misc]
    """A function of some tensors with several results, and its vector-Jacobian product.

    `pull_back` gets the tensors, the places of those that need a gradient, and the results' gradients.
    """

    @staticmethod
    def forward(run: Callable[..., Sequence[Any]], _: Callable[..., Sequence[Any]], *tensors: Any) -> Any:
        return tuple(map(torch.as_tensor, run(tensors)))

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Any) -> None:
        _, context.pull_back, *tensors = inputs
        context.save_for_backward(*tensors)

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> Any:
        tensors = context.saved_tensors
        wanted = tuple(at for at, needs in enumerate(context.needs_input_grad[2:]) if needs)
        # A tensor that served a whole batch has a gradient from each problem.
        found = dict(zip(wanted, context.pull_back(tensors, wanted, cotangents)))
        return (
            None,
            None,
            *(
                found[at].sum_to_size(own.shape).to(own) if at in found else None
                for at, own in enumerate(tensors)
            ),
        )


class Opaque(torch.autograd.Function):  # type: ignore[misc]
    """Ties a result to its inputs, so that a gradient through it fails and is not silently lost."""

    @staticmethod
    def forward(context: Any, result: Any, *_: Any) -> Any:
        context.mark_dirty(result)
        return result

    @staticmethod
    def backward(*_: Any) -> Any:
        raise NotImplementedError(
            "the gradient of `reconstruct` has no gradient of its own; write the solver under jit"
        )

    jvp = backward
