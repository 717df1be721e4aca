"""Fast CT reconstruction on CUDA GPUs or the CPU.

    import sinograph as sg

    volume = sg.reconstruct("tooth.h5", center="auto", rings=True)

`reconstruct` runs the ready-made algorithms on files or arrays. `Projector` is the operator between
a `Grid` and a `Scan`, and `jit` compiles an algorithm of your own. Volumes are (z, y, x),
projections are (view, row, column), and lengths are in mm. Arrays may be NumPy's, PyTorch's, CuPy's
or JAX's, and a result is of its argument's kind and on its device.
"""

from . import _native, _process
from ._cache import CacheInfo, cache_info, clear_cache, set_cache_limit
from ._conventions import from_astra, from_tigre
from ._custom import CustomKernel
from ._functions import (
    abs,
    arange,
    arctan,
    asarray,
    broadcast_to,
    clip,
    convolve_rows,
    exp,
    full,
    gather,
    log,
    maximum,
    median,
    median_filter,
    minimum,
    norm,
    ones,
    pad,
    ranks,
    roll,
    shift,
    sin,
    sort,
    sqrt,
    vdot,
    where,
    zeros,
    zeros_like,
)
from ._geometry import Grid, Scan
from ._jit import Compiled, jit
from ._jobs import info, load, plan, preprocess, reconstruct
from ._listener import Report, ScanWarning
from ._loops import Iteration, iterate, repeat
from ._matrix import LU, Cholesky, Matrix, identity, planes_as_columns
from ._native import Plan
from ._projector import Adjoint, Projector, Subsets
from ._tensor import Tensor

__version__ = _native.VERSION
__all__ = [
    "LU",
    "Adjoint",
    "CacheInfo",
    "Cholesky",
    "Compiled",
    "CustomKernel",
    "Grid",
    "Iteration",
    "Matrix",
    "Plan",
    "Projector",
    "Report",
    "Scan",
    "ScanWarning",
    "Subsets",
    "Tensor",
    "abs",
    "arange",
    "arctan",
    "asarray",
    "broadcast_to",
    "cache_info",
    "clear_cache",
    "clip",
    "convolve_rows",
    "exp",
    "from_astra",
    "from_tigre",
    "full",
    "gather",
    "identity",
    "info",
    "iterate",
    "jit",
    "load",
    "log",
    "maximum",
    "median",
    "median_filter",
    "minimum",
    "norm",
    "ones",
    "pad",
    "plan",
    "planes_as_columns",
    "preprocess",
    "ranks",
    "reconstruct",
    "repeat",
    "roll",
    "set_cache_limit",
    "shift",
    "sin",
    "sort",
    "sqrt",
    "vdot",
    "where",
    "zeros",
    "zeros_like",
]

_process.prepare()
