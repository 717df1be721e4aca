"""Open devices, and the loaded plans that are kept for the next call."""

import os
import threading
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from . import _native
from ._listener import warn


@dataclass(eq=False)
class Program:
    """A traced function, loaded on its device."""

    loaded: _native.Loaded
    outputs: Any
    """The function's result, with its tensors' shapes in their places."""
    shapes: list[tuple[int, ...]]
    axes: list[int | None] | None
    """If it runs a whole batch at once: the axis of each input and output that has the problems."""
    workspace: int
    """The floats that each run borrows from the caller's framework."""
    own_bytes: int
    device_bytes: int
    """All that its device has."""
    is_brief: bool
    """Whether a run on a GPU's arrays only queues a few launches."""
    iterates: bool
    warnings: list[str]


class CacheInfo(NamedTuple):
    """The state of the cache of loaded plans."""

    plans: int
    bytes: int
    """The memory that they hold, on their devices and on the host."""
    loads: int
    """How many plans have been compiled and loaded so far."""
    limit: int


class Cache:
    """A program is taken out while it runs, so two threads never share one."""

    def __init__(self) -> None:
        self.limit = 64
        self.forget()

    def forget(self) -> None:
        self.lock = threading.Lock()
        self.machines: dict[str, _native.Machine] = {}
        # The one that was used longest ago comes first.
        self.idle: dict[Program, Hashable] = {}
        self.by_key: dict[Hashable, list[Program]] = {}
        self.loads = 0

    def machine(self, options: str) -> _native.Machine:
        """It stays open, since a GPU takes a good part of a second to open again."""
        if options not in self.machines:
            machine = _native.Machine(_native.Recipe("machine", options, None))
            if self.machines.setdefault(options, machine) is machine and machine.unused_gpu:
                warn(f"Sinograph runs on the CPU, because {machine.unused_gpu}", RuntimeWarning)
        return self.machines[options]

    def take(self, key: Hashable) -> Program | None:
        with self.lock:
            programs = self.by_key.get(key)
            return self.remove(programs[-1]) if programs else None

    def put(self, key: Hashable, program: Program) -> None:
        with self.lock:
            self.idle[program] = key
            self.by_key.setdefault(key, []).append(program)
        if program.own_bytes:
            self.shrink(self.limit, program.device_bytes / 4)
        elif len(self.idle) > self.limit:
            self.shrink(self.limit)

    def remove(self, program: Program) -> Program:
        key = self.idle.pop(program)
        self.by_key[key].remove(program)
        if not self.by_key[key]:
            del self.by_key[key]
        return program

    def held(self) -> int:
        return sum(program.own_bytes for program in self.idle)

    def shrink(self, plans: int, most_bytes: float = float("inf")) -> None:
        while True:
            with self.lock:
                is_heavy = self.held() > most_bytes
                if len(self.idle) <= plans and not is_heavy:
                    return
                oldest = self.remove(next(own for own in self.idle if own.own_bytes or not is_heavy))
            oldest.loaded.close()


CACHE = Cache()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=CACHE.forget)


def cache_info() -> CacheInfo:
    """How many loaded plans are kept for later calls, and the memory that they hold."""
    with CACHE.lock:
        return CacheInfo(len(CACHE.idle), CACHE.held(), CACHE.loads, CACHE.limit)


def clear_cache() -> None:
    """Frees all loaded plans. Their kernels stay cached on disk."""
    CACHE.shrink(0)


def set_cache_limit(plans: int) -> None:
    """Keeps at most so many loaded plans, by default 64.

    Together they also hold at most a quarter of the device's memory. A plan that runs on a
    framework's GPU arrays holds none between calls.
    """
    if plans < 0:
        raise ValueError(f"the limit must be zero or more plans, not {plans}")
    CACHE.limit = plans
    CACHE.shrink(plans)
