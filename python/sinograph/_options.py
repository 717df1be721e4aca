"""Keywords as the library's options."""

import json
import math
import os
import textwrap
from collections.abc import Mapping
from typing import Any

from . import _native

PathLike = str | os.PathLike[str]


def plain(name: str, value: Any) -> Any:
    """A value in the forms that a recipe or a scan.toml has."""
    if isinstance(value, slice | range):
        if value.step not in (None, 1):
            raise ValueError(f"`{name}` takes no step; for views there is `every`")
        return {
            end: plain(name, at)
            for end, at in [("start", value.start), ("end", value.stop)]
            if at is not None
        }
    if isinstance(value, Mapping):
        return [f"{key}={part}" for key, part in value.items()]
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [plain(name, part) for part in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    # JSON has no infinity.
    is_plain = isinstance(value, int) or isinstance(value, float) and math.isfinite(value)
    return value if is_plain else str(value)


def to_json(options: Mapping[str, Any]) -> str:
    """A keyword that is None counts as not given."""
    return json.dumps({name: plain(name, value) for name, value in options.items() if value is not None})


def describe(job: str) -> str:
    """A job's options, for the end of a docstring."""
    lines = ["", "Options", "-------"]
    for name, text, choices, default in _native.options(job):
        text += f": {', '.join(choices)}" if choices else ""
        text += f" (default {default})" if default else ""
        lines += [name, *textwrap.wrap(text, 92, initial_indent="    ", subsequent_indent="    ")]
    return "\n".join(lines)
