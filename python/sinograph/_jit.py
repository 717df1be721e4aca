"""Compiling a plain function of tensors."""

import functools
import inspect
import json
from collections.abc import Callable, Hashable
from typing import Any, overload

import numpy as np

from . import _frameworks, _native, _options, _run, _trees
from ._captures import Captures, as_key
from ._differentiable import Function
from ._frameworks import Array
from ._listener import Callback, Listener
from ._tensor import CURRENT


class Call:
    """A call's arguments, parted into what a run is given and what the trace holds."""

    def __init__(self, function: Callable[..., Any], arguments: Any) -> None:
        self.function = function
        self.leaves, self.structure = _trees.flatten(arguments)
        self.places = [at for at, leaf in enumerate(self.leaves) if is_input(leaf)]
        self.given = [self.leaves[at] for at in self.places]
        shapes = [tuple(getattr(own, "shape", ())) for own in self.given]
        self.forms = [_run.Form(shape[:-3], shape[-3:]) for shape in shapes]

    def key(self) -> Hashable:
        return self.structure, *(
            None if at in self.places else as_key(leaf) for at, leaf in enumerate(self.leaves)
        )

    def traced(self, *tensors: Any) -> Any:
        inputs = dict(zip(self.places, tensors))
        leaves = [inputs.get(at, leaf) for at, leaf in enumerate(self.leaves)]
        positional, keywords = _trees.unflatten(self.structure, leaves)
        return self.function(*positional, **keywords)


def is_input(value: object) -> bool:
    return (
        isinstance(value, float)
        or _frameworks.is_array(value)
        and not isinstance(value, np.integer | np.bool_)
    )


class Compiled:
    """A function under `jit`."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        for taken in {"callback", "progress"} & inspect.signature(function).parameters.keys():
            raise TypeError(f"every function under jit has the keyword `{taken}`; rename this parameter")
        self._function, self._captures, self._identity = function, Captures(), object()
        self._options = _options.to_json(options)
        self._recipe = _native.Recipe("machine", self._options, None)

    def __call__(
        self, *arguments: Any, callback: Callback | None = None, progress: bool | None = None, **keywords: Any
    ) -> Any:
        """Runs it. `callback` and `progress` are as for `reconstruct`."""
        if CURRENT.get() is not None:
            return self._function(*arguments, **keywords)
        call = Call(self._function, (arguments, keywords))
        captured = self._captures.key(self._function)

        def check() -> None:
            if self._captures.key(self._function) != captured:
                raise RuntimeError(
                    "a variable that the function reads from outside has changed between its call and "
                    "its gradient; pass that as an argument"
                )

        function = Function(
            (self._identity, call.key(), captured), call.traced, self._options, call.forms, check
        )
        return function(call.given, Listener(callback, progress))

    def plan(self, *arguments: Array, **keywords: Array) -> _native.Plan:
        """The schedule for these arguments. It prints as text, and a notebook shows it as a page.

        With the options `device` and `memory_budget`, that device need not be on this machine.
        """
        call = Call(self._function, (arguments, keywords))
        forms, (home, _) = call.forms, _frameworks.gather(call.given)
        traced = _run.Traced(call.traced, forms, _frameworks.batch_shape(form.leading for form in forms))
        if home.gpu is None and {"device", "memory_budget"} <= json.loads(self._options).keys():
            return _native.Machine.plan(self._recipe, traced.trace.graph)
        machine, available = _run.machine_for(home, self._options)
        return machine.compile(traced.trace.graph, available)

    def profile(self, *arguments: Array, **keywords: Array) -> _native.Plan:
        """Runs it and times every step. Returns the schedule, with those times beside the estimates.

        For a batch that runs problem by problem, they are the last problem's.
        """
        call = Call(self._function, (arguments, keywords))
        plans: list[_native.Plan] = []
        key = self._identity, call.key(), self._captures.key(self._function)
        home, arrays = _frameworks.gather(call.given)
        _run.call(key, call.traced, self._options, home, list(zip(arrays, call.forms)), profiles=plans)
        if not plans:
            raise ValueError("an empty batch has nothing to time")
        return plans[-1]

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __reduce__(self) -> str:
        """It pickles by its name, as a plain function does."""
        return self._function.__qualname__


@overload
def jit(function: Callable[..., Any], /, **options: Any) -> Compiled: ...
@overload
def jit(**options: Any) -> Callable[[Callable[..., Any]], Compiled]: ...
def jit(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compiles a function of tensors, so that its operations are fused and stay on the device.

    The function is traced for each set of shapes, with a `Tensor` for each array and each
    float. So another float, such as a regularization, compiles nothing. Any other argument, such as
    an int, is part of the trace, and so is each variable that the function reads from outside: a
    new value means a new trace. An array or an object that is changed in place goes unnoticed.

    The axes before an array's last three are a batch. 2D problems share their launches, unless the
    function needs each one's maximum, reports, stopping condition, matrices, custom kernels or
    host steps.

    With PyTorch its results have gradients, with respect to any of its arrays.
    """
    return functools.partial(Compiled, options=options) if function is None else Compiled(function, options)


jit.__doc__ = inspect.cleandoc(jit.__doc__ or "") + "\n" + _options.describe("machine")
