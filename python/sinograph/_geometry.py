"""Scans and grids."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native, _options
from ._listener import warn
from ._tensor import count

Triple = tuple[float, float, float]


def triple(name: str, numbers: Any) -> tuple[Any, Any, Any]:
    if np.shape(numbers) != (3,):
        raise ValueError(f"`{name}` needs three numbers, (z, y, x), not {numbers!r}")
    return numbers[0], numbers[1], numbers[2]


@dataclass(frozen=True, init=False)
class Grid:
    """A box of voxels. Its shape, its voxel's size and its center are each (z, y, x).

    A 2D problem has one slice. Voxel `i` of `n` lies `(i - (n - 1) / 2) * size` from the center.
    """

    shape: tuple[int, int, int]
    voxel_mm: Triple
    center_mm: Triple

    def __init__(
        self,
        shape: Sequence[int],
        voxel_mm: float | Sequence[float] = 1.0,
        center_mm: Sequence[float] = (0, 0, 0),
    ) -> None:
        sizes = [voxel_mm] * 3 if np.ndim(voxel_mm) == 0 else voxel_mm
        object.__setattr__(
            self, "shape", tuple(count("a grid's side", side) for side in triple("shape", shape))
        )
        object.__setattr__(self, "voxel_mm", tuple(map(float, triple("voxel_mm", sizes))))
        object.__setattr__(self, "center_mm", tuple(map(float, triple("center_mm", center_mm))))
        _native.check_grid(self._triples)

    @property
    def _triples(self) -> "_native.Triples":
        return self.shape, self.voxel_mm, self.center_mm


class Scan:
    """Where the source and the detector were for each view. A fan is a cone with one detector row.

    Make one with `cone` or `parallel`. Their keywords are a scan.toml's keys.
    """

    def __init__(self, keys: dict[str, Any]) -> None:
        self._keys = {key: value for key, value in keys.items() if value is not None}
        if "vectors" in keys:
            vectors = np.asarray(keys["vectors"], np.float64)
            self._native = _native.Scan.from_vectors(keys["beam"] == "cone", keys["detector"], vectors)
            shape = self._keys.get("detector_shape", "flat")
            if shape not in ("flat", "curved"):
                raise ValueError(f"`detector_shape` must be flat or curved, not {shape!r}")
            if shape == "curved":
                self._native = self._native.curved()
        else:
            self._native = _native.Scan.from_keys(json.dumps(self._keys, allow_nan=False))
        self._digest = (
            self.beam,
            self.detector_shape,
            self.shape,
            hashlib.sha256(self.vectors.tobytes()).digest(),
        )

    @classmethod
    def cone(
        cls,
        *,
        detector: tuple[int, int],
        pixel_mm: float | tuple[float, float] | None = None,
        detector_shape: str | None = None,
        source_to_axis_mm: float | None = None,
        source_to_detector_mm: float | None = None,
        angles_deg: Iterable[float] | None = None,
        angles_rad: Iterable[float] | None = None,
        center_column: float | None = None,
        center_row: float | None = None,
        roll_deg: float | None = None,
        tilt_deg: float | None = None,
        rise_per_turn_mm: float | None = None,
        rise_from_deg: float | None = None,
        vectors: ArrayLike | None = None,
    ) -> "Scan":
        """A cone or a fan that circles the z axis.

        `detector` is (rows, columns), and `pixel_mm` one size or (height, width). Both distances
        are from the source. The central ray hits `center_column` and `center_row`, which count from
        0 and are the detector's middle by default. `roll_deg` turns the detector in its plane, and
        `tilt_deg` leans the axis along the beam.

        With `detector_shape="curved"` the detector is a cylinder about the source, and a pixel's
        width is its arc. `rise_per_turn_mm` makes a helix, whose angles count on beyond a turn. It
        passes z = 0 at the angle `rise_from_deg`, by default halfway between the least and the
        greatest.

        For any other path give only `detector`, its shape and `vectors`. Those have four (x, y, z)
        triples for each view: the source, the detector's center, and the steps to the next column
        and row.
        """
        return cls._described("cone", locals())

    @classmethod
    def parallel(
        cls,
        *,
        detector: tuple[int, int],
        pixel_mm: float | tuple[float, float] | None = None,
        angles_deg: Iterable[float] | None = None,
        angles_rad: Iterable[float] | None = None,
        center_column: float | None = None,
        center_row: float | None = None,
        roll_deg: float | None = None,
        tilt_deg: float | None = None,
        rise_per_turn_mm: float | None = None,
        rise_from_deg: float | None = None,
        vectors: ArrayLike | None = None,
    ) -> "Scan":
        """A parallel beam that turns about the z axis. Without `pixel_mm`, lengths are in pixels.

        The keywords are as for `cone`. The first of the `vectors` is the rays' direction.
        """
        return cls._described("parallel", locals())

    @classmethod
    def _described(cls, beam: str, keywords: dict[str, Any]) -> "Scan":
        keys = {name: value for name, value in keywords.items() if name != "cls" and value is not None}
        if np.shape(keywords["detector"]) != (2,):
            raise ValueError(f"`detector` needs 2 numbers, (rows, columns), not {keywords['detector']!r}")
        keys["detector"] = [count("a detector's side", side) for side in keys["detector"]]
        if "vectors" in keys:
            table = np.array(keys["vectors"], np.float64)
            if keys.keys() - {"vectors", "detector", "detector_shape"} or table.ndim != 2:
                raise ValueError(
                    "`vectors` has the shape (views, 12), and goes only with `detector` and `detector_shape`"
                )
            return cls({**keys, "beam": beam, "vectors": table})
        for name in {"angles_deg", "angles_rad"} & keys.keys():
            if isinstance(keys[name], Iterable) and not isinstance(keys[name], str | dict):
                keys[name] = np.fromiter(map(float, keys[name]), float)
                if not np.isfinite(keys[name]).all():
                    raise ValueError(f"`{name}` has an angle that is not a finite number")
        plain = {
            name: own if isinstance(own, dict) else _options.plain(name, own) for name, own in keys.items()
        }
        scan = cls({"beam": beam, **plain})
        for warning in scan._native.warnings:
            warn(warning)
        return scan

    @property
    def beam(self) -> str:
        """Either "cone" or "parallel"."""
        return str(self._keys["beam"])

    @property
    def detector_shape(self) -> str:
        """Either "flat" or "curved"."""
        return self._native.detector_shape()

    @property
    def shape(self) -> tuple[int, int, int]:
        """That of its projections: (views, rows, columns)."""
        views, rows, columns = self._native.shape()
        return views, rows, columns

    @property
    def vectors(self) -> NDArray[np.float64]:
        """Each view's twelve numbers, as the keyword `vectors` takes them."""
        return self._native.vectors().reshape(-1, 12)

    @property
    def _has_pixel_size(self) -> bool:
        return "pixel_mm" in self._keys or "vectors" in self._keys

    def default_grid(self) -> Grid:
        """(rows, columns, columns) voxels, each the size of a pixel seen at the axis."""
        return Grid(*self._native.default_grid())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Scan) and other._digest == self._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __reduce__(self) -> tuple[Any, ...]:
        return Scan, (self._keys,)

    def __repr__(self) -> str:
        return "Scan({}, {} views of {} x {})".format(self.beam, *self.shape)
