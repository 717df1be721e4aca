"""From a function of tensors to runs on the caller's arrays."""

import contextlib
import json
import math
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from . import _frameworks, _native, _trees
from ._cache import CACHE, Program
from ._frameworks import Array, Home, Shape
from ._listener import Listener, warn
from ._stacking import Stacking, Unstackable, spare_axis
from ._tensor import Tensor, Trace, padded

# That of the run that this thread is waiting for.
HOME: ContextVar[Home] = ContextVar("home")


class Form(NamedTuple):
    """How a function sees an array: a batch of some leading axes, and each problem's shape."""

    leading: Shape
    shape: Shape


class Traced:
    """A function as a graph: for a whole batch if its problems can be stacked, and else for one."""

    def __init__(self, function: Callable[..., Any], forms: Sequence[Form], leading: Shape) -> None:
        forms = [Form(tuple(form.leading), tuple(form.shape)) for form in forms]
        # This comes first, so that a mistake is told in the function's own shapes.
        self.record(Trace(), function, forms)
        if math.prod(leading) > 1 and all(form.leading in ((), leading) for form in forms):
            with contextlib.suppress(Unstackable):
                self.record(Stacking(math.prod(leading)), function, forms)

    def record(self, trace: Trace, function: Callable[..., Any], forms: Sequence[Form]) -> None:
        with trace:
            inputs = [
                trace.input(f"input {at}", form.shape, bool(form.leading)) for at, form in enumerate(forms)
            ]
            results, structure = _trees.flatten(function(*inputs))
            if not results or not all(
                isinstance(own, Tensor) or _frameworks.is_array(own) for own in results
            ):
                raise TypeError("the function must return tensors: one, or a tuple, list or dict of them")
            outputs = [trace.operand(result) for result in results]
            axes = [trace.output(f"output {at}", output) for at, output in enumerate(outputs)]
        self.trace, self.structure, self.shapes = trace, structure, [output.shape for output in outputs]
        self.axes = None
        if isinstance(trace, Stacking):
            self.axes = [spare_axis(form.shape) if form.leading else None for form in forms] + axes


def machine_for(home: Home, options: str) -> tuple[_native.Machine, int | None]:
    """The device, which by default is the arrays' own, and the memory that they can lend it."""
    chosen = json.loads(options)
    if home.gpu is not None and chosen.get("device", "auto") == "auto":
        chosen["device"] = f"cuda:{home.gpu}"
    machine = CACHE.machine(json.dumps(chosen))
    return machine, home.available() if home.gpu is not None and machine.gpu == home.gpu else None


def load(home: Home, options: str, traced: Traced, problems: int) -> Program:
    machine, available = machine_for(home, options)
    if available is not None:
        available = max(available - sum(4 * problems * math.prod(shape) for shape in traced.shapes), 0)
    loaded = machine.load(traced.trace.graph, available)
    CACHE.loads += 1
    plan, borrows = loaded.plan, available is not None
    device_bytes = plan.peak_device_bytes if machine.is_cuda else 0
    return Program(
        loaded,
        traced.structure,
        traced.shapes,
        traced.axes,
        workspace=-(-device_bytes // 4) if borrows else 0,
        own_bytes=plan.peak_host_bytes * (not borrows or plan.is_tiled) + device_bytes * (not borrows),
        device_bytes=machine.total_bytes,
        is_brief=borrows and traced.trace.is_brief and not plan.is_tiled,
        iterates=traced.trace.iterates,
        warnings=plan.warnings,
    )


def each(home: Home, array: Array, form: Form, leading: Shape) -> list[Array]:
    """For each problem of a batch, a view of three axes."""
    if not leading:
        return [home.view(array, (1, 1, 1, *form.shape)[-3:])]
    count = math.prod(form.leading)
    own = home.view(array, (count, *padded(form.shape)))
    return [own[at] for at in np.broadcast_to(np.arange(count).reshape(form.leading), leading).flat]


def stacked(home: Home, array: Array, form: Form, axis: int | None) -> Array:
    """A view of three axes, with the problems on one of them."""
    problems = home.view(array, (math.prod(form.leading), *padded(form.shape)))
    return problems[0] if axis is None else problems.swapaxes(0, 1 + axis)[0]


def call(
    key: Hashable,
    function: Callable[..., Any],
    options: str,
    home: Home,
    inputs: Sequence[tuple[Array, Form]],
    listener: Listener | None = None,
    result_shape: Shape | None = None,
    profiles: list[_native.Plan] | None = None,
) -> tuple[list[Array], _trees.Structure]:
    """Runs a function's plan, from the cache and back to it. `key` must tell functions apart.

    Returns the results in a row, and their structure. If `profiles` is given, each run is timed, and
    adds its plan there.
    """
    forms = [form for _, form in inputs]
    leading = _frameworks.batch_shape(form.leading for form in forms)
    key = (key, home.gpu, options, *forms)
    program = CACHE.take(key) or load(home, options, Traced(function, forms, leading), math.prod(leading))
    token = HOME.set(home)
    try:
        for warning in program.warnings:
            warn(warning)
        if listener and listener.callback and not program.iterates:
            raise ValueError("the callback would never be called; write the loop with sinograph.iterate")
        results = [home.empty(result_shape or leading + shape) for shape in program.shapes]
        arrays = [*inputs, *((own, Form(leading, shape)) for own, shape in zip(results, program.shapes))]
        if program.axes is not None:
            batch = [tuple(stacked(home, *own, axis) for own, axis in zip(arrays, program.axes))]
        else:
            batch = [] if 0 in leading else list(zip(*(each(home, *own, leading) for own in arrays)))
        workspace = home.export(home.empty((1, 1, program.workspace))) if program.workspace else None
        runs = [(views[: len(inputs)], views[len(inputs) :], workspace) for views in batch]
        if program.is_brief and len(runs) == 1 and profiles is None:
            program.loaded.enqueue(runs[0])
        else:
            with listener or Listener() as hearing:
                for run in hearing.each(runs):
                    measured = program.loaded.run(run, hearing, profiles is not None)
                    if measured and profiles is not None:
                        profiles.append(measured)
        return [home.result(own) for own in results], program.outputs
    finally:
        HOME.reset(token)
        home.release()
        if program.loaded.is_ready:
            CACHE.put(key, program)
