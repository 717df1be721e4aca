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
from ._calculus import grad, linear_transpose, operator_norm, value_and_grad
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
    cos,
    exp,
    flip,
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
    power,
    ranks,
    roll,
    shift,
    sign,
    sin,
    sort,
    sqrt,
    vdot,
    where,
    zeros,
    zeros_like,
)
from ._geometry import Grid, Scan
from ._host_step import host_step
from ._jit import Compiled, jit
from ._jobs import info, load, plan, preprocess, reconstruct
from ._listener import Report, ScanWarning
from ._loops import Iteration, Trip, iterate, repeat, trip
from ._matrix import LU, Cholesky, Matrix, identity, planes_as_columns
from ._native import Plan
from ._projector import Adjoint, Projector, Subsets
from ._tensor import Tensor
from ._variation import denoise_tv, divergence, image_gradient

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
    "Trip",
    "abs",
    "arange",
    "arctan",
    "asarray",
    "broadcast_to",
    "cache_info",
    "clear_cache",
    "clip",
    "convolve_rows",
    "cos",
    "denoise_tv",
    "divergence",
    "exp",
    "flip",
    "from_astra",
    "from_tigre",
    "full",
    "gather",
    "grad",
    "host_step",
    "identity",
    "image_gradient",
    "info",
    "iterate",
    "jit",
    "linear_transpose",
    "load",
    "log",
    "maximum",
    "median",
    "median_filter",
    "minimum",
    "norm",
    "ones",
    "operator_norm",
    "pad",
    "plan",
    "planes_as_columns",
    "power",
    "preprocess",
    "ranks",
    "reconstruct",
    "repeat",
    "roll",
    "set_cache_limit",
    "shift",
    "sign",
    "sin",
    "sort",
    "sqrt",
    "trip",
    "value_and_grad",
    "vdot",
    "where",
    "zeros",
    "zeros_like",
]

_process.prepare()
