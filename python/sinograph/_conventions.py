"""ASTRA's and TIGRE's geometries. Neither package is needed."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._geometry import Grid, Scan


def from_astra(proj_geom: Mapping[str, Any], vol_geom: Mapping[str, Any]) -> tuple[Scan, Grid]:
    """The scan and the grid of `astra.create_proj_geom` and `astra.create_vol_geom`.

    Volumes are the same arrays as ASTRA's. Its 3D projections are (row, view, column), so swap
    their first two axes.
    """
    if proj_geom.get("option") or proj_geom.get("options"):
        raise ValueError("the projection geometry has options, which cannot be converted; make it a _vec one")
    geometry = dict(proj_geom)
    for key in {"Vectors", "ProjectionAngles"} & geometry.keys():
        geometry[key] = np.asarray(geometry[key], np.float64)
    slices, edges = vol_geom.get("GridSliceCount"), vol_geom.get("option") or {}
    try:
        if (slices is None) != ("DetectorCount" in geometry):
            raise ValueError("one of the geometries is 2D and the other 3D")
        window = [
            edges[f"Window{end}{axis}"]
            for axis in ("XYZ" if slices else "XY")
            for end in ("Min", "Max")
            if edges
        ]
        grid = _native.astra_grid(vol_geom["GridRowCount"], vol_geom["GridColCount"], slices, window)
        return Scan(json.loads(_native.astra_scan(geometry))), Grid(*grid)
    except KeyError as key:
        raise ValueError(f"the geometry lacks {key}; pass the projection geometry first") from None


def from_tigre(geo: Any, angles: ArrayLike) -> tuple[Scan, Grid]:
    """The scan and the grid of a TIGRE geometry, with one angle or three Euler angles for each view.

    Volumes and projections are the same arrays as TIGRE's.
    """

    def per_view(name: str, width: int) -> Any:
        value = getattr(geo, name, None)
        table = np.zeros(width) if value is None else np.asarray(value, np.float64)
        if width > 1 and table.shape[-1:] != (width,):
            raise ValueError(
                f"{name} needs {width} numbers, or so many for each view, not the shape {table.shape}"
            )
        return table.reshape((-1, width) if width > 1 else -1).tolist()

    mode, euler = getattr(geo, "mode", None) or "cone", np.asarray(angles, np.float64)
    if mode not in ("cone", "parallel"):
        raise ValueError(f"the mode must be cone or parallel, not {mode!r}")
    if euler.ndim == 1:
        euler = euler[:, None] * [1, 0, 0]
    widths = {"DSD": 1, "DSO": 1, "COR": 1, "offOrigin": 3, "offDetector": 2, "rotDetector": 3}
    fields = {name: per_view(name, width) for name, width in widths.items()}
    fields |= {name: [int(side) for side in getattr(geo, name)] for name in ("nDetector", "nVoxel")}
    fields |= {name: [float(size) for size in getattr(geo, name)] for name in ("dDetector", "dVoxel")}
    keys, grid = _native.from_tigre({**fields, "is_cone": mode == "cone", "angles": euler.tolist()})
    return Scan(json.loads(keys)), Grid(*grid)
