"""The parts of the total variation (TV), for use under `jit`.

With a `grid`, differences are scaled as if taken over a voxel's shortest side.
"""

from collections.abc import Sequence

from . import _native
from ._functions import asarray, zeros
from ._geometry import Grid
from ._tensor import Operand, Tensor, count, current, padded


def grid_of(x: Tensor, grid: Grid | None) -> "_native.Triples":
    if grid is not None and grid.shape != padded(x.shape):
        raise ValueError(f"the grid has the shape {grid.shape}, but the tensor has {x.shape}")
    return (grid or Grid(padded(x.shape)))._triples


def image_gradient(x: Operand, grid: Grid | None = None) -> tuple[Tensor, ...]:
    """For each axis, the differences from each voxel to the next. The last along that axis is zero."""
    trace, volume = current(), asarray(x)
    parts = trace.record("image_gradient", volume, grid_of(volume, grid))
    return tuple(Tensor(trace, number, volume.shape) for number, _ in parts[3 - volume.ndim :])


def divergence(field: Sequence[Operand], grid: Grid | None = None) -> Tensor:
    """The negative transpose of `image_gradient`."""
    parts = [asarray(part) for part in field]
    if not parts or any(part.shape != parts[0].shape or part.ndim != len(parts) for part in parts):
        raise ValueError(f"a field has a tensor of one shape for each of that shape's axes, not {parts}")
    first, missing = parts[0], [zeros(parts[0].shape)] * (3 - len(parts))
    return current().tensor("divergence", *missing, *parts, grid_of(first, grid), ndim=first.ndim)


def denoise_tv(noisy: Operand, regularization: Operand, steps: int = 20, grid: Grid | None = None) -> Tensor:
    """TV's proximal step: nears the x that minimises |x - noisy|^2 + regularization * TV(x)."""
    trace, volume, trips = current(), asarray(noisy), count("the steps", steps)
    trace.is_brief = False
    return trace.tensor(
        "denoise_tv", volume, asarray(regularization), trips, grid_of(volume, grid), ndim=volume.ndim
    )
