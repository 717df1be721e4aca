"""From a function of tensors to runs on the caller's arrays."""

import json
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from . import _frameworks, _native, _trees
from ._cache import CACHE, Program
from ._frameworks import Array, Home, Shape
from ._listener import Listener, warn
from ._tensor import Tensor, Trace, padded

Function = Callable[..., Any]


def machine_for(home: Home, options: str) -> tuple[_native.Machine, int | None]:
    """The device, which by default is the arrays' own, and the memory that they can lend it."""
    chosen = json.loads(options)
    if home.gpu is not None and chosen.get("device", "auto") == "auto":
        chosen["device"] = f"cuda:{home.gpu}"
    machine = CACHE.machine(json.dumps(chosen))
    return machine, home.available() if home.gpu is not None and machine.gpu == home.gpu else None


def traced(function: Function, shapes: Sequence[Shape]) -> tuple[Trace, Any, list[Shape]]:
    """Also returns the structure of the function's result, and the shapes of its tensors."""
    with Trace() as trace:
        inputs = [
            trace.tensor("input", f"input {at}", padded(own), ndim=len(own)) for at, own in enumerate(shapes)
        ]
        results, structure = _trees.flatten(function(*inputs))
        if not results or not all(
            isinstance(result, Tensor) or _frameworks.is_array(result) for result in results
        ):
            raise TypeError("the function must return tensors: one, or a tuple, list or dict of them")
        outputs = [trace.operand(result) for result in results]
        for at, output in enumerate(outputs):
            trace.record("output", f"output {at}", output)
    return trace, structure, [output.shape for output in outputs]


def load(home: Home, options: str, function: Function, shapes: Sequence[Shape]) -> Program:
    trace, structure, results = traced(function, shapes)
    CACHE.shrink(max(CACHE.limit - 1, 0), machine_for(home, options)[0].total_bytes / 4)
    machine, available = machine_for(home, options)
    if available is not None:
        available = max(available - sum(4 * math.prod(shape) for shape in results), 0)
    loaded = machine.load(trace.graph, available)
    CACHE.loads += 1
    plan, borrows = loaded.plan, available is not None
    device_bytes = plan.peak_device_bytes if machine.is_cuda else 0
    return Program(
        loaded,
        structure,
        results,
        workspace=-(-device_bytes // 4) if borrows else 0,
        own_bytes=plan.peak_host_bytes * (not borrows or plan.is_tiled) + device_bytes * (not borrows),
        is_brief=borrows and trace.is_brief and not plan.is_tiled,
        iterates=trace.iterates,
        warnings=plan.warnings,
    )


@contextmanager
def program(
    key: Hashable, home: Home, options: str, function: Function, shapes: Sequence[Shape]
) -> Iterator[Program]:
    """The function's loaded plan, from the cache and back to it. `key` must tell functions apart."""
    key = (key, home.gpu, options, *shapes)
    found = CACHE.take(key) or load(home, options, function, shapes)
    try:
        for warning in found.warnings:
            warn(warning)
        yield found
    finally:
        home.release()
        if found.loaded.is_ready:
            CACHE.put(key, found)


def run(
    found: Program, home: Home, batch: Sequence[tuple[list[Array], list[Array]]], listener: Listener | None
) -> None:
    """Runs a program for each problem's inputs and outputs, which are views of three axes."""
    workspace = home.export(home.empty((1, 1, found.workspace))) if found.workspace else None
    if found.is_brief and len(batch) == 1:
        found.loaded.enqueue((*batch[0], workspace))
        return
    with listener or Listener() as hearing:
        for arrays in hearing.each(batch):
            found.loaded.run((*arrays, workspace), hearing)
