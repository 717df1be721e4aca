"""The variables that a function reads from outside itself.

A trace holds their values, so a function whose variables have changed must be traced again.
"""

import dis
import inspect
from collections.abc import Hashable, Iterator
from types import CodeType, FunctionType
from typing import Any

from ._geometry import Grid, Scan
from ._projector import Projector


class Identity:
    """Compares an object by identity. Holding it keeps that from being reused."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and other.value is self.value


def as_key(value: Any) -> Hashable:
    if isinstance(value, int | float | str | Scan | Grid | Projector):
        return type(value).__name__, value
    return tuple(map(as_key, value)) if type(value) is tuple else Identity(value)


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from instructions(inner)


class Captures:
    def __init__(self) -> None:
        self.names: dict[CodeType, tuple[list[str], list[int]]] = {}

    def read_by(self, code: CodeType) -> tuple[list[str], list[int]]:
        """Its globals' names and its closure's places, less those that it assigns to."""
        if code not in self.names:
            steps = list(instructions(code))
            stored = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
            loaded = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
            places = [place for place, name in enumerate(code.co_freevars) if name not in stored]
            self.names[code] = sorted(loaded - stored), places
        return self.names[code]

    def key(self, function: Any) -> Hashable:
        """Their values now. It follows the plain functions of the same module that are among them."""
        keys = []
        inner = inspect.unwrap(function) if hasattr(function, "__wrapped__") else None
        functions = [own for own in (function, inner) if isinstance(own, FunctionType)]
        for own in functions:
            names, places = self.read_by(own.__code__)
            values = [own.__globals__.get(name) for name in names]
            for place in places:
                try:
                    values.append((own.__closure__ or ())[place].cell_contents)
                except ValueError:
                    values.append(None)
            keys += [as_key(value) for value in values]
            for value in (inspect.unwrap(value) for value in values if callable(value)):
                if (
                    isinstance(value, FunctionType)
                    and value.__globals__ is own.__globals__
                    and value not in functions
                ):
                    functions.append(value)
        return tuple(keys)
