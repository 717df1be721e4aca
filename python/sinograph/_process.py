"""What the package arranges once in a process: NVIDIA's libraries, forks and the exit."""

import atexit
import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path

from . import _native


def library_folders() -> list[Path]:
    """Those of NVIDIA's wheels, of PyTorch's own copies, and of a conda environment."""
    patterns = {"nvidia": ["*/lib", "*/bin", "*/bin/x86_64"], "torch": ["lib"]}
    folders = []
    for package, within in patterns.items():
        # This finds a package without importing it.
        spec = PathFinder.find_spec(package)
        for root in (spec and spec.submodule_search_locations) or []:
            folders += [folder for pattern in within for folder in sorted(Path(root).glob(pattern))]
    if Path(sys.prefix, "conda-meta").is_dir():
        folders += [Path(sys.prefix, "lib"), Path(sys.prefix, "Library", "bin")]
    return folders


def prepare() -> None:
    _native.add_library_folders(library_folders())
    atexit.register(_native.stop_all)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_native.forget_threads)
