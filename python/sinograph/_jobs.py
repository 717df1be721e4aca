"""The ready-made algorithms, from files or arrays to files or arrays."""

import inspect
import json
import math
import os
import tempfile
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

from . import _frameworks, _native, _options, _run
from ._cache import CACHE
from ._frameworks import Array, Home, Shape
from ._geometry import Grid, Scan
from ._listener import Callback, Listener, warn
from ._options import PathLike
from ._projector import Projector, batch_of
from ._ranks import ranks_of
from ._stacking import ROWS
from ._tensor import padded

FRAMES = ("flats", "flats_after", "darks")
# The options that take an array in place of a file.
IMAGES = ("mask", "start", "reference", "prior", "support", "min_volume", "max_volume")


@dataclass
class Request:
    """One problem, as the compiled part reads it."""

    source: Any
    recipe: _native.Recipe
    listener: Listener
    scan: _native.Scan | None
    has_pixel_size: bool
    grid: "_native.Triples | None"
    is_line_integrals: bool
    images: dict[str, Any]


@dataclass
class Pool:
    """Lends a job a framework's GPU memory, and holds that."""

    home: Home
    arrays: list[Array] = field(default_factory=list)

    def available(self) -> int:
        return self.home.available()

    def allocate(self, shape: Shape) -> Array:
        self.arrays.append(self.home.empty(tuple(shape)))
        return self.home.export(self.arrays[-1])


class Batch:
    """A call's arguments as one request for each problem."""

    def __init__(
        self, job: str, source: Any, scan: Scan | Projector | None, grid: Grid | None, options: dict[str, Any]
    ) -> None:
        if isinstance(scan, Projector):
            grid, options = grid or scan.grid, scan._chosen() | options
            scan = scan.scan
        if not isinstance(scan, Scan | None) or not isinstance(grid, Grid | None):
            raise TypeError(
                f"this needs a Scan and maybe a Grid, not {scan!r} and {grid!r}; `output` is a keyword"
            )
        options = {name: value for name, value in options.items() if value is not None}
        self.listener = Listener(options.pop("callback", None), options.pop("progress", None))
        mpi = options.pop("mpi", False)
        ranks = None if mpi is False else ranks_of(mpi)
        if ranks and ranks.rank() > 0:
            self.listener.wants_bar = False
        if "flats" in options and "white_level" in options:
            raise ValueError("there are both `flats` and `white_level`; keep one")
        values, file = options.pop("values", None), options.pop("recipe", None)
        if values not in (None, "line-integrals") or values and {"flats", "white_level"} & options.keys():
            raise ValueError(
                '`values` can only be "line-integrals"; counts take `flats` or `white_level` instead'
            )

        images = {name: options.pop(name) for name in FRAMES if name in options}
        images |= {name: options.pop(name) for name in IMAGES if _frameworks.is_array(options.get(name))}
        images = {"projections": source, **images}
        paths = {name: own for name, own in images.items() if isinstance(own, str | os.PathLike)}
        given = {name: own for name, own in images.items() if name not in paths}
        self.home, converted = _frameworks.gather(list(given.values()))
        arrays, self.is_flat = dict(zip(given, converted)), False
        if "projections" in arrays:
            if scan is None:
                raise TypeError("an array needs its Scan, as the second argument")
            shape = tuple(arrays["projections"].shape)
            self.is_flat = batch_of(
                "projections", shape, scan.shape, ROWS if scan.shape[ROWS] == 1 else None
            )[1]
        for name, array in arrays.items():
            if (
                array.ndim == 2
                and scan
                and scan.shape[ROWS] == 1
                and name in ("projections", "mask", *FRAMES)
            ):
                arrays[name] = array[:, None]

        if self.home.gpu is not None and options.get("device", "auto") == "auto":
            options["device"] = f"cuda:{self.home.gpu}"
        self.recipe = _native.Recipe(job, _options.to_json(options), file)
        self.recipe = self.recipe.among(ranks) if ranks else self.recipe
        self.options = tomllib.loads(self.recipe.to_toml())
        self.leading = _frameworks.batch_shape(array.shape[:-3] for array in arrays.values())
        self.shapes = {name: padded(array.shape[-3:]) for name, array in arrays.items()}
        views = {
            name: _run.each(self.home, array, _run.Form(array.shape[:-3], array.shape[-3:]), self.leading)
            for name, array in arrays.items()
        }
        template = Request(
            source=None,
            recipe=self.recipe,
            listener=self.listener,
            scan=scan._native if scan else None,
            has_pixel_size=scan is None or scan._has_pixel_size,
            grid=grid._triples if grid else None,
            is_line_integrals=values is not None,
            images={},
        )
        problems = [
            paths | {name: own[at] for name, own in views.items()} for at in range(math.prod(self.leading))
        ]
        self.jobs = [
            _native.Job(replace(template, source=own.pop("projections"), images=own)) for own in problems
        ]

    def only(self) -> _native.Job:
        if self.leading:
            raise ValueError(f"this takes one problem, and not a batch of {self.leading}")
        return self.jobs[0]

    def __enter__(self) -> Self:
        # A job opens its own device, which takes no time while another holder keeps that open.
        # Which GPU a rank takes is the job's to say.
        if "mpi" not in self.options:
            CACHE.machine(json.dumps({"device": self.options.get("device", "auto")}))
        return self

    def __exit__(self, *_: object) -> None:
        self.listener.draw("")
        self.home.release()


def summary_of(told: "_native.Told", home: Home) -> dict[str, Any]:
    report, schedule, files, arrays = told
    arrays = {name: home.adopt(array) for name, array in arrays.items()}
    return {**json.loads(report), "plan": schedule, "files": files, "arrays": arrays}


def reconstruct(
    source: PathLike | Array,
    scan: Scan | Projector | None = None,
    grid: Grid | None = None,
    *,
    output: PathLike | None = None,
    flats: PathLike | Array | None = None,
    flats_after: PathLike | Array | None = None,
    darks: PathLike | Array | None = None,
    values: Literal["line-integrals"] | None = None,
    recipe: PathLike | None = None,
    callback: Callback | None = None,
    progress: bool | None = None,
    return_summary: bool = False,
    mpi: Any = None,
    **options: Any,
) -> Any:
    """Reconstructs a volume, (z, y, x) in 1/mm, by FBP or by another `algorithm`.

    Parameters
    ----------
    source
        A scan.toml, a scanner's own file, or its folder. Or else projections with their `scan`:
        an array of (view, row, column), or the path of images. An array's leading axes are a
        batch, whose problems are reconstructed one after another.
    scan, grid
        The geometry of such projections, and the volume's voxels. A `Projector` gives both.
    output
        A .npy, .tif or .h5 file, or a "folder/" for TIFF slices. The volume may then have any
        size, and the summary is returned in its place.
    flats, flats_after, darks
        Images of the open beam, of that after the scan, and of no beam. With flats or with
        `white_level`, the projections are counts.
    values
        Says that the projections are line integrals, even if they look like counts.
    recipe
        A TOML file of options, or an earlier output's .meta.json. The keywords win.
    callback
        Gets a `Report` after each iteration of a solver. Its exception ends the run.
    progress
        Whether to draw a bar; by default only in a terminal or a notebook.
    return_summary
        Returns the volume and the summary. That is a dict of what the option `report` writes, with
        the `plan`, the `files`, and further `arrays` such as `uncertainty=True` asks for.
    mpi
        An mpi4py communicator whose ranks share the job, or True for all ranks. Each must make
        this call. They write one `output` together, or else each gets the whole volume.
    **options
        Those of the command line, with _ for -. True stands for a bare flag, a slice for A:B, and
        a tuple for a list. Those that name images, such as `start`, `mask` and `support`, take
        arrays too.

    The volume is of the source array's kind and on its device, or else NumPy's. Doubts about it
    are raised as `ScanWarning`, and notes such as the center are logged to "sinograph".

    With PyTorch the volume has a gradient with respect to the arrays, and to options such as
    `regularization` and `relaxation` that are given as tensors. The solver must have no `tolerance`.
    """
    options |= {"flats": flats, "flats_after": flats_after, "darks": darks, "values": values}
    options |= {"recipe": recipe, "callback": callback, "progress": progress, "mpi": mpi}
    given = {"projections": source, **options}
    tracked = [name for name, own in given.items() if _frameworks.is_tracked(own)]
    summaries: list[Any] = []

    def batch(tensors: Sequence[Array], dropped: Sequence[str] = ()) -> Batch:
        own = given | dict(zip(tracked, tensors)) | dict.fromkeys(dropped)
        return Batch("reconstruct", own.pop("projections"), scan, grid, own)

    def run(tensors: Sequence[Array]) -> list[Array]:
        volume, summary = volume_of(batch(tensors), output, return_summary)
        summaries.append(summary)
        return [volume]

    def pull_back(
        tensors: Sequence[Array], wanted: Sequence[int], cotangents: Sequence[Array]
    ) -> list[Array]:
        again = batch(tensors, ["callback", "report", "profile", "dump_to"])
        found = gradients_of(again, {tracked[at]: tensors[at] for at in wanted}, *cotangents)
        return [_frameworks.without_gradient(own, [*tensors, *cotangents]) for own in found]

    if tracked and output is None:
        (volume,) = _frameworks.autograd().Differentiable.apply(
            run, pull_back, *(given[name] for name in tracked)
        )
    else:
        (volume,) = run([])
    return summaries[0] if output is not None else (volume, summaries[0]) if return_summary else volume


def volume_of(batch: Batch, output: PathLike | None, return_summary: bool) -> tuple[Array, Any]:
    """The volume, unless it goes to a file, and the summary."""
    if batch.listener.callback is not None and not batch.recipe.iterates():
        raise ValueError("this algorithm has no iterations for the callback; drop it, or choose a solver")
    if batch.options.get("uncertainty") is True and not return_summary and output is None:
        raise ValueError("the uncertainty comes in the summary; pass return_summary=True")
    if not batch.jobs:
        raise ValueError(f"the batch of {batch.leading} is empty")
    home, volumes, summaries = batch.home, [], []
    with batch:
        if output is not None:
            return None, summary_of(batch.only().write(output), home)
        for job in batch.listener.each(batch.jobs):
            if home.gpu is None:
                volume, told = job.volume()
            else:
                pool = Pool(home)
                told, volume = job.volume_on_gpu(pool, home.stream), pool.arrays[0]
            volumes.append(volume)
            summaries.append(summary_of(told, home))
    shape = tuple(volumes[0].shape)
    shape = shape[1:] if batch.is_flat and shape[0] == 1 else shape
    return home.stack(volumes, batch.leading + shape), summaries if batch.leading else summaries[0]


def gradients_of(batch: Batch, wanted: dict[str, Array], of_volume: Array) -> list[Array]:
    """For each of PyTorch's tensors that is `wanted`, its gradient from the volume's."""
    leading, shapes = batch.leading, {name: batch.shapes.get(name, (1, 1, 1)) for name in wanted}
    # The library has both sets of flats as one.
    parts = {name: (name, slice(None)) for name in wanted}
    if {"flats", "flats_after"} <= batch.shapes.keys() and {"flats", "flats_after"} & wanted.keys():
        (before, *image), (after, *_) = batch.shapes["flats"], batch.shapes["flats_after"]
        shapes = {name: own for name, own in shapes.items() if name != "flats_after"} | {
            "flats": (before + after, *image)
        }
        parts |= {"flats": ("flats", slice(before)), "flats_after": ("flats", slice(before, None))}

    home, (converted,) = _frameworks.gather([of_volume])
    arrays = {name: home.empty(leading + shape) for name, shape in shapes.items()}
    sinks = {
        name: _run.each(home, arrays[name], _run.Form(leading, shapes[name]), leading) for name in shapes
    }
    sources = _run.each(home, converted, _run.Form(leading, converted.shape[len(leading) :]), leading)
    with batch:
        for at, job in enumerate(batch.listener.each(batch.jobs)):
            own = {name: views[at] for name, views in sinks.items()}
            job.gradients(sources[at], own, Pool(home), None if home.gpu is None else home.stream)

    def like(name: str, tensor: Array) -> Array:
        whole, planes = parts[name]
        gradient = home.result(arrays[whole])[..., planes, :, :]
        return gradient.sum_to_size(tensor.shape[:-3] + gradient.shape[-3:]).reshape(tensor.shape).clone()

    return [like(name, tensor) for name, tensor in wanted.items()]


reconstruct.__doc__ = inspect.cleandoc(reconstruct.__doc__ or "") + "\n" + _options.describe("reconstruct")


def plan(
    source: PathLike | Array, scan: Scan | Projector | None = None, grid: Grid | None = None, **options: Any
) -> _native.Plan:
    """The schedule that `reconstruct` would run with these arguments. It reads no pixels.

    With `device` and `memory_budget`, that device need not be on this machine.
    """
    return Batch("plan", source, scan, grid, options).only().plan()


def info(path: PathLike, **options: Any) -> dict[str, Any]:
    """What was understood of a scan's file: its geometry, its images and its default volume."""
    facts: dict[str, Any] = json.loads(Batch("info", path, None, None, options).only().info())
    for warning in facts["warnings"]:
        warn(warning)
    return facts


def preprocess(
    source: PathLike | Array,
    scan: Scan | Projector | None = None,
    grid: Grid | None = None,
    *,
    output: PathLike,
    **options: Any,
) -> None:
    """Writes a scan's cleaned line integrals, with a scan.toml for them.

    It takes `reconstruct`'s arguments for the scan, its part, its center and its cleaning.
    """
    with Batch("preprocess", source, scan, grid, options) as batch:
        batch.only().preprocess(output)


def load(path: PathLike, **options: Any) -> tuple[Array, Projector]:
    """A scan's cleaned line integrals as a NumPy array, and their projector.

    It takes the options of `preprocess`, such as `center="auto"`, `bin` and `rings`.
    """
    with tempfile.TemporaryDirectory() as folder:
        preprocess(path, output=Path(folder, "line-integrals.npy"), **options)
        line_integrals, described, has_pixel_size, grid = _native.read(Path(folder, "scan.toml"))
    keys = json.loads(described) | ({} if has_pixel_size else {"pixel_mm": None})
    return line_integrals, Projector(Scan(keys), Grid(*grid), device=options.get("device"))
