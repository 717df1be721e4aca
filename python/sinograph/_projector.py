"""The operator between a grid and a scan, on arrays and under `jit`."""

import copy
import functools
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from . import _frameworks, _native, _options, _run
from ._differentiable import Function
from ._frameworks import Array, Shape
from ._functions import asarray, ones
from ._geometry import Grid, Scan
from ._loops import Carried, State, Trip
from ._matrix import Matrix, matrix
from ._stacking import ROWS, SLICES
from ._tensor import CURRENT, Tensor, Value, count, current

Order = Literal["spread", "sequential", "random"]
Filter = Literal["ram-lak", "shepp-logan", "cosine", "hamming", "hann"]

MODELS = {("direct", "never"): "direct", ("fourier", "never"): "fourier", ("direct", "always"): "resampled"}


class Projector:
    """The linear map from a grid's volumes to a scan's line integrals.

    `A(x)` or `A @ x` projects, and `A.T(y)` is its exact adjoint. With PyTorch they have gradients,
    and so have `back`, `weighted_back` and `fbp`.
    The grid is the scan's default one unless it is given. The options choose the device for calls
    outside `jit`, and are that function's. By default an array on a GPU stays there, and one on the
    host takes any GPU.

    The `direct` projector is Joseph's method. `projector="fourier"` is many times faster for a large
    parallel-beam scan. `resample="always"` works on an upright detector in place of a rolled or
    tilted one, which is two to three times as fast.

    Axes before the last three are a batch. A 2D problem has one slice and one detector row, so a
    batch of images is (batch, 1, y, x). That is one launch, whose problems share their weights. One
    image or sinogram may also have just two axes.
    """

    def __init__(
        self,
        scan: Scan,
        grid: Grid | None = None,
        *,
        projector: Literal["direct", "fourier"] = "direct",
        resample: Literal["never", "always"] = "never",
        **options: Any,
    ) -> None:
        if not isinstance(scan, Scan) or not isinstance(grid, Grid | None):
            raise TypeError(f"a projector needs a Scan and maybe a Grid, not {scan!r} and {grid!r}")
        if (projector, resample) not in MODELS:
            raise ValueError(
                "the projector must be direct or fourier, and resample never or, for the direct one, "
                f"always; not {projector!r} and {resample!r}"
            )
        self._model = MODELS[projector, resample]
        self._scan, self._grid = scan, grid or scan.default_grid()
        self._options, self._range = _options.to_json(options), scan.shape
        self._key = (scan._digest, self._grid._triples, self._model, self._options)
        # In the body of `fold`, the projector of that loop's subset.
        self._subset: Value | None = None
        _native.Recipe("machine", self._options, None)
        _native.Graph().record("projector", scan._native, self._grid._triples, self._model)

    @property
    def scan(self) -> Scan:
        return self._scan

    @property
    def grid(self) -> Grid:
        return self._grid

    @property
    def domain(self) -> tuple[int, int, int]:
        """The shape of its volumes: (z, y, x)."""
        return self._grid.shape

    @property
    def range(self) -> tuple[int, int, int]:
        """The shape of its projections: (views, rows, columns)."""
        return self._range

    @property
    def T(self) -> "Adjoint":
        """The exact adjoint."""
        return Adjoint(self)

    def __call__(self, volume: Array) -> Array:
        """The line integrals of a volume."""
        return self._linear("forward", "adjoint", volume)

    __matmul__ = __call__

    def back(self, projections: Array) -> Array:
        """For each voxel, the sum over views of the projections interpolated where it lands.

        The SART family uses it in place of the adjoint, and it is faster.
        """
        return self._apply("back", projections)

    def weighted_back(self, projections: Array) -> Array:
        """`back` with FDK's distance weight: the square of the voxel's magnification."""
        return self._apply("weighted_back", projections)

    def fbp(self, projections: Array, filter: Filter = "ram-lak", pad: bool = False) -> Array:
        """Filtered backprojection of line integrals, or for a cone FDK. The result is in 1/mm.

        `pad` extends the rows, for an object wider than the detector.
        """
        return self._apply("fbp", projections, filter, bool(pad))

    def row_sums(self) -> Array:
        """Each ray's length within the volume: the direct projection of ones."""
        return self._apply("row_sums", ones_of(self.domain))

    def column_sums(self) -> Array:
        """How many views see each voxel: the direct `back` of ones."""
        return self._apply("column_sums", ones_of(self.range))

    def select(self, per_view: Array) -> Tensor:
        """Under `jit`: this subset's views of a tensor that has a plane for each view, or one for all."""
        return current().tensor("select", self._value(), asarray(per_view))

    def assign(self, per_view: Array, part: Array) -> Tensor:
        """Under `jit`: the inverse of `select`. It is `per_view` with this subset's views replaced.

        A loop that carries such a tensor has a state for each subset.
        """
        return current().tensor("assign", self._value(), asarray(per_view), asarray(part))

    def filled_views(self) -> Tensor:
        """Under `jit`: for each of this subset's views a 1, or a 0 for a short subset's empty view."""
        return current().tensor("filled_views", self._value())

    @property
    def subset_index(self) -> Tensor:
        """Under `jit`: which subset this is. Subset k starts with view k, whatever the order."""
        return current().tensor("subset_index", self._value(), ndim=0)

    @property
    def trip(self) -> Trip:
        """Under `jit`: the trip of the sweep that has reached this subset."""
        return Trip("subset_trip", self._value())

    def subsets_of(self, size: int, order: Order = "spread", seed: int = 0) -> "Subsets":
        """Under `jit`: the views in evenly interleaved subsets of up to this size.

        A subset that is one view short ends with an empty view, which the projections and `select`
        fill with zeros, and the backprojections ignore. `seed` picks the random order.
        """
        if size == 0:
            raise ValueError("a subset needs at least one view")
        if seed and order != "random":
            raise ValueError("only the random order takes a seed")
        return Subsets(self, count("the size", size), order, count("the seed", seed))

    def normal_matrix(self, dtype: DTypeLike = np.float64) -> Matrix:
        """Under `jit`: the matrix of `A.T(A(x))` for one slice of a 2D problem or a parallel beam."""
        return matrix("normal_matrix", self._value(), np.dtype(dtype).name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Projector) and (other._key, other._subset) == (self._key, self._subset)

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"Projector({self._scan}, {self._grid})"

    def _chosen(self) -> dict[str, Any]:
        return dict(json.loads(self._options))

    def _value(self) -> Value:
        """One value for equal projectors, so that the compiler can share their work."""
        trace = current()
        if self._subset is None and self._key not in trace.projectors:
            ((number, _),) = trace.record("projector", self._scan._native, self._grid._triples, self._model)
            trace.projectors[self._key] = Value(trace, number)
        return self._subset or trace.projectors[self._key]

    def _linear(self, operation: str, adjoint: str, array: Array) -> Array:
        if not _frameworks.is_tracked(array) or CURRENT.get() is not None:
            return self._apply(operation, array)
        return _frameworks.autograd().Linear.apply(
            array, functools.partial(self._apply, operation), functools.partial(self._apply, adjoint)
        )

    def _apply(self, operation: str, array: Array, *arguments: Any) -> Array:
        if isinstance(array, Tensor) or CURRENT.get() is not None:
            return current().tensor(operation, self._value(), asarray(array), *arguments)
        if self._subset is not None:
            raise RuntimeError("a subset's projector works only in the body of its `fold`")
        sides = [("volume", self.domain, SLICES), ("projections", self._range, ROWS)]
        (role, source, source_axis), (_, target, target_axis) = (
            sides if operation in ("forward", "row_sums") else sides[::-1]
        )
        is_2d = source[source_axis] == target[target_axis] == 1
        leading, is_flat = batch_of(role, tuple(np.shape(array)), source, source_axis if is_2d else None)
        key, form = (self._key, operation, arguments), _run.Form(leading, source)
        shape = without(target, target_axis) if is_flat else None

        def traced(tensor: Tensor) -> Array:
            return self._apply(operation, tensor, *arguments)

        # `_linear` has taken care of the gradients of those two.
        if operation not in ("forward", "adjoint") and _frameworks.is_tracked(array):
            result = Function(key, traced, self._options, [form])([array.reshape(leading + source)])
            return result.reshape(shape) if shape else result
        home = _frameworks.home_of(array)
        (result,), _ = _run.call(
            key, traced, self._options, home, [(home.convert(array), form)], result_shape=shape
        )
        return result


def ones_of(shape: Shape) -> Array:
    return np.ones(shape, np.float32) if CURRENT.get() is None else ones(shape)


def without(shape: Shape, axis: int) -> Shape:
    return shape[:axis] + shape[axis + 1 :]


def batch_of(role: str, given: Shape, wanted: Shape, flat_axis: int | None) -> tuple[Shape, bool]:
    """An array's leading axes, and whether it is a 2D problem's with its `flat_axis` left out."""
    if given[-3:] == wanted:
        return given[:-3], False
    remedy = ""
    if flat_axis is not None and given == without(wanted, flat_axis):
        return (), True
    if flat_axis is not None and given[-2:] == without(wanted, flat_axis):
        remedy = (
            f"; a batch keeps the axis of one, so index it with [..., {['None, :, :', 'None, :'][flat_axis]}]"
        )
    elif role == "projections" and given[-3:] == (wanted[1], wanted[0], wanted[2]):
        remedy = "; they are (view, row, column), so swap those first two axes"
    raise ValueError(
        f"the {role} must have the shape {wanted}, after any batch axes, and not {given}{remedy}"
    )


@dataclass(frozen=True)
class Adjoint:
    """The exact adjoint of a projector, which is its `T`."""

    T: Projector

    @property
    def domain(self) -> tuple[int, int, int]:
        return self.T.range

    @property
    def range(self) -> tuple[int, int, int]:
        return self.T.domain

    def __call__(self, projections: Array) -> Array:
        return self.T._linear("adjoint", "forward", projections)

    __matmul__ = __call__


@dataclass(frozen=True)
class Subsets:
    """A scan's views, as `Projector.subsets_of` divides them."""

    projector: Projector
    size: int
    order: Order
    seed: int

    def __len__(self) -> int:
        return len(range(0, self.projector.scan.shape[0], self.size))

    def fold(self, state: State, body: Callable[[Projector, State], State]) -> State:
        """One sweep: applies `body` to each subset's projector and the state, as a rolled loop."""
        loop = Carried(state)

        def step(handle: tuple[int, list[int]], numbers: list[int]) -> list[int]:
            number, (views, *_) = handle
            subset = copy.copy(self.projector)
            subset._subset, subset._range = Value(loop.trace, number), (views, *self.projector.range[1:])
            return loop.numbers(body(subset, loop.state(numbers)))

        whole = loop.trace.number(loop.trace.divided(self.projector._value()))
        last = loop.trace.graph.fold(whole, self.size, self.order, self.seed, loop.initial, step)
        return loop.state(last)  # type: ignore[no-any-return]
