#!/usr/bin/env python3
"""Time Sinograph, ASTRA, LEAP and ToMoBAR on one machine, and print a Markdown table.

    compare_peers.py [--chart CHART.png] [WORKLOAD ...]

It needs `sinograph` in PATH, astra-toolbox and matplotlib, and for the GPU's workloads leapct,
tomobar, CuPy and PyTorch. The workload `tooth` runs on one core of the CPU. Each figure also goes to
standard error.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

SOURCE_TO_AXIS, SOURCE_TO_DETECTOR, CUBE, PANEL = 1000.0, 1536.0, 256.0, 409.6
SUBSET = 16
VARIANTS = ["odd", "shifted", "helix", "half", "twice", "binned", "coarse", "curved"]

# For each workload, the first words of its jobs and the peers that run them.
WORKLOADS = {
    "cone-512": ("fp,bp,fdk,sirt,cgls,ossart,sart,asdpocs", ["ASTRA", "LEAP"]),
    "cone-256": ("sart", ["ASTRA", "LEAP"]),
    "cone-1024": ("fp,fdk", ["ASTRA", "LEAP"]),
    "par-1024": ("fp,bp,sirt", ["ASTRA", "LEAP"]),
    "par-2048": ("fp,bp,fdk", ["ASTRA", "ToMoBAR"]),
    "cone-512-rolled": ("fp,bp,fdk,sirt,cgls,ossart,sart", ["ASTRA"]),
    "helix-512": ("fp,bp,fdk", ["LEAP"]),
    "helix-512-long": ("fp,bp,fdk", []),
    **{f"cone-512-{variant}": ("fp,bp", []) for variant in VARIANTS},
    "tooth": ("fp,bp", ["ASTRA"]),
}
# Some are timed again with another model of the projector, beside the same times of the peers.
MODELS = {"par-2048": "--projector fourier", "cone-512-rolled": "--resample always"}
PEERS = ["ASTRA", "LEAP", "ToMoBAR"]

Jobs = dict[str, Callable[[], float]]


@dataclass
class Workload:
    """The geometries of `sinograph bench`, with arrays on the GPU."""

    name: str

    def __post_init__(self) -> None:
        kind, size, *variant = self.name.split("-")
        self.cone, self.n, self.rolled = kind == "cone", int(size), variant == ["rolled"]
        self.helix = kind == "helix"
        self.slices = {"cone": self.n, "helix": self.n // 2}.get(kind, 128)
        self.voxel, self.pixel = (CUBE / self.n, PANEL / self.n) if self.cone else (1.0, 1.0)
        self.angles = np.linspace(0, 2 * np.pi if self.cone else np.pi, self.n, endpoint=False)

    def phantom(self) -> Any:
        import torch

        x, z = (torch.linspace(-1, 1, count, device="cuda") ** 2 for count in (self.n, self.slices))
        radius = (z[:, None, None] + x[:, None] + x).sqrt_()
        return (radius < 0.78) * (1 + 0.3 * torch.cos(40 * radius))


def seconds(job: Callable[[], object], runs: int = 3) -> float:
    """The median, after a run to warm up. A job of over two seconds is timed by that run alone."""
    torch = sys.modules.get("torch")
    wait = torch.cuda.synchronize if torch else lambda: None
    times: list[float] = []
    while len(times) <= runs and not (times and times[0] > 2):
        wait()
        start = time.perf_counter()
        job()
        wait()
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:] or times))


def per_iteration(run: Callable[[int], object], extra: int) -> float:
    run(1)
    return (seconds(lambda: run(1 + extra), 0) - seconds(lambda: run(1), 0)) / extra


def astra_jobs(w: Workload) -> Jobs:
    import astra

    half = [sign * w.voxel * count / 2 for count in (w.n, w.n, w.slices) for sign in (-1, 1)]
    grid = astra.create_vol_geom(w.n, w.n, w.slices, *half)

    def scan(angles: Any) -> Any:
        detector = (w.pixel, w.pixel, w.slices, w.n, angles)
        if not w.cone:
            return astra.create_proj_geom("parallel3d", *detector)
        circle = astra.create_proj_geom(
            "cone", *detector, SOURCE_TO_AXIS, SOURCE_TO_DETECTOR - SOURCE_TO_AXIS
        )
        if not w.rolled:
            return circle
        vectors = astra.geom_2vec(circle)["Vectors"]
        column, row, cos, sin = vectors[:, 6:9], vectors[:, 9:], np.cos(np.pi / 180), np.sin(np.pi / 180)
        rolled = np.hstack([vectors[:, :6], cos * column + sin * row, cos * row - sin * column])
        return astra.create_proj_geom("cone_vec", w.slices, w.n, rolled)

    forward, back = astra.projector3d.direct_FP, astra.projector3d.direct_BP
    whole, x = astra.create_projector("cuda3d", scan(w.angles), grid), w.phantom()
    y, out = x.new_empty(w.slices, w.n, w.n), x.new_zeros(x.shape)
    forward(whole, x, out=y)

    def built_in(name: str, on_host: bool) -> Callable[[int], None]:
        rays, volume = (y.cpu().numpy(), out.cpu().numpy()) if on_host else (y, out)

        def run(iterations: int) -> None:
            ids = [astra.data3d.link("-sino", scan(w.angles), rays), astra.data3d.link("-vol", grid, volume)]
            config = astra.astra_dict(name) | {"ProjectionDataId": ids[0], "ReconstructionDataId": ids[1]}
            algorithm = astra.algorithm.create(config)
            astra.algorithm.run(algorithm, iterations)
            astra.algorithm.delete(algorithm)
            astra.data3d.delete(ids)

        return run

    def fdk(on_host: bool) -> float:
        run = built_in("FDK_CUDA", on_host)
        run(1)
        return seconds(lambda: run(1))

    def ordered_subsets(size: int) -> float:
        """ASTRA has no 3D SART. This is the leanest GPU-resident loop around its projectors."""
        count = w.n // size
        parts = [astra.create_projector("cuda3d", scan(w.angles[k::count]), grid) for k in range(count)]
        data = [y[:, k::count].contiguous() for k in range(count)]
        rays, estimate = y.new_empty(data[0].shape), x.new_zeros(x.shape)
        per_ray, per_voxel = rays.new_full(rays.shape, 1 / CUBE), x.new_full(x[:1].shape, 0.1 / size)

        def sweep() -> None:
            for part, measured in zip(parts, data, strict=True):
                forward(part, estimate, out=rays)
                back(part, (measured - rays).mul_(per_ray), out=out)
                estimate.addcmul_(out, per_voxel).clamp_(min=0)

        return seconds(sweep, 1)

    analytic: Jobs = {"fdk device": lambda: fdk(on_host=False), "fdk host": lambda: fdk(on_host=True)}
    return {
        "fp device": lambda: seconds(lambda: forward(whole, x, out=y)),
        "bp device": lambda: seconds(lambda: back(whole, y, out=out)),
        "sirt iteration": lambda: per_iteration(built_in("SIRT3D_CUDA", on_host=True), 8),
        "cgls iteration": lambda: per_iteration(built_in("CGLS3D_CUDA", on_host=True), 8),
        "ossart iteration": lambda: ordered_subsets(SUBSET),
        "sart iteration": lambda: ordered_subsets(1),
    } | (analytic if w.cone else {})


def astra_cpu_jobs() -> Jobs:
    """The tooth's two slices, by `linear`, the fastest of ASTRA's 2D projectors."""
    import astra

    scan = astra.create_proj_geom("parallel", 1.0, 640, np.linspace(0, np.pi, 181, endpoint=False))
    projector = astra.create_projector(
        "linear", astra.geom_postalignment(scan, 23.5), astra.create_vol_geom(640, 640)
    )
    x = np.random.default_rng(1).random((2, 640, 640), np.float32)
    y = [astra.create_sino(image, projector)[1] for image in x]
    back = seconds(lambda: [astra.create_backprojection(rows, projector) for rows in y])
    return {
        "fp device": lambda: seconds(lambda: [astra.create_sino(image, projector) for image in x]),
        "bp device": lambda: back,
        "bp device matched": lambda: back,
    }


def leap_jobs(w: Workload) -> Jobs:
    import leapctype
    from leap_filter_sequence import TV, filterSequence

    ct = leapctype.tomographicModels()
    ct.print_warnings = False
    centers, degrees = ((w.slices - 1) / 2, (w.n - 1) / 2), np.degrees(w.angles).astype(np.float32)
    detector = (w.n, w.slices, w.n, w.pixel, w.pixel, *centers, degrees)
    if w.helix:
        degrees = (np.arange(7 * 1152) * 360 / 1152).astype(np.float32)
        detector = (len(degrees), 64, 736, 1.1, 1.3, 31.5, 367.5, degrees)
        ct.set_conebeam(*detector, 595.0, 1085.0, 0.0, 38 / (2 * np.pi))
        ct.set_curvedDetector()
        ct.set_volume(w.n, w.n, w.slices, 400 / w.n, 400 / w.n)
    else:
        if w.cone:
            ct.set_conebeam(*detector, SOURCE_TO_AXIS, SOURCE_TO_DETECTOR)
        else:
            ct.set_parallelbeam(*detector)
        ct.set_volume(w.n, w.n, w.slices, w.voxel, w.voxel)
        ct.set_diameterFOV(1.5 * w.n * w.voxel)  # the whole cube, as in the others
    ct.set_gpu(0)
    x = w.phantom()
    y, out = x.new_zeros(detector[:3]), x.new_zeros(x.shape)
    ct.project(y, x)
    tv = filterSequence(1.0)
    tv.append(TV(ct, delta=0.01))

    def voxel_driven(job: Callable[..., object], *arrays: Any) -> float:
        ct.set_projector("VD")
        took = seconds(lambda: job(*arrays))
        ct.set_projector("SF")
        return took

    subsets = w.n // SUBSET
    return {
        "fp device": lambda: seconds(lambda: ct.project(y, x)),
        "bp device": lambda: voxel_driven(ct.backproject, y, out),
        "bp device matched": lambda: seconds(lambda: ct.backproject(y, out)),
        "fdk device": lambda: voxel_driven(ct.FBP, y, out),
        "fdk host": lambda: voxel_driven(ct.FBP, y.cpu().numpy(), out.cpu().numpy()),
        "sirt iteration": lambda: per_iteration(lambda k: ct.SIRT(y, out.zero_(), k), 3),
        "ossart iteration": lambda: per_iteration(lambda k: ct.SART(y, out.zero_(), k, subsets), 2),
        "sart iteration": lambda: per_iteration(lambda k: ct.SART(y, out.zero_(), k, w.n), 1),
        "asdpocs iteration": lambda: per_iteration(
            lambda k: ct.ASDPOCS(y, out.zero_(), k, subsets, 20, tv), 1
        ),
    }


def tomobar_jobs(w: Workload) -> Jobs:
    """Its Fourier FBP. The set-up that it would repeat in each call is cached."""
    import cupy
    from tomobar import methodsDIR_CuPy as methods

    methods.calc_filter, methods.load_cuda_module = (
        cache(methods.calc_filter),
        cache(methods.load_cuda_module),
    )
    tools = methods.RecToolsDIRCuPy(
        w.n, 0, w.slices, 0.0, w.angles, w.n, projector="fourier", device_projector=0
    )
    y, fastest = cupy.asarray(w.phantom()), {"min_mem_usage_filter": False, "min_mem_usage_ifft2": False}

    def fbp() -> None:
        tools.FOURIER_INV(y, filter_type="ramp", **fastest)

    fbp()  # It compiles its kernels for seconds, which would pass for its time.
    return {"fdk device": lambda: seconds(fbp)}


def bench(workload: str, options: str = "") -> list[dict[str, Any]]:
    device, threads = ("cpu", {"RAYON_NUM_THREADS": "1"}) if workload == "tooth" else ("cuda", {})
    command = f"sinograph bench {workload} --only {WORKLOADS[workload][0]} --device {device} {options}"
    lines = subprocess.run(command.split(), env=os.environ | threads, check=True, stdout=subprocess.PIPE)
    return [json.loads(line) | {"options": options} for line in lines.stdout.splitlines()]


def measure(workload: str) -> list[dict[str, Any]]:
    """The lines of `sinograph bench`, each with the peers' times in ms."""
    rows = bench(workload) + (bench(workload, MODELS[workload]) if workload in MODELS else [])
    makers = dict(zip(PEERS, [astra_jobs, leap_jobs, tomobar_jobs], strict=True))
    for peer in WORKLOADS[workload][1]:
        jobs = astra_cpu_jobs() if workload == "tooth" else makers[peer](Workload(workload))
        for name, job in jobs.items():
            if own := [row for row in rows if row["job"] == name]:
                ms = 1e3 * job()
                for row in own:
                    row[peer] = ms
    print(*map(json.dumps, rows), sep="\n", file=sys.stderr)
    return rows


def speedup(row: dict[str, Any]) -> float | None:
    times = [row[peer] for peer in PEERS if peer in row]
    return min(times) / row["ms"] if times else None


def print_table(rows: list[dict[str, Any]]) -> None:
    def cell(number: float | None) -> str:
        return "" if not number else f"{number:,.0f}" if number >= 100 else f"{number:.1f}"

    print(f"| workload | job | Sinograph | {' | '.join(PEERS)} | times the fastest peer | GUPS |")
    print("|---" * 8 + "|")
    for row in rows:
        numbers = [row["ms"], *map(row.get, PEERS), speedup(row), row.get("gups")]
        workload = f"{row['workload']} {row['options']}".strip()
        print(f"| {workload} | `{row['job']}` | {' | '.join(map(cell, numbers))} |")


def draw(rows: list[dict[str, Any]], path: Path) -> None:
    names = {
        "fp device": "forward projection", "bp device": "backprojection", "bp device matched": "exact adjoint",
        "fdk device": "FDK on the device", "fdk host": "FDK, host to host", "sirt iteration": "SIRT iteration",
        "cgls iteration": "CGLS iteration", "ossart iteration": "OS-SART iteration",
        "sart iteration": "SART iteration", "asdpocs iteration": "ASD-POCS iteration",
    }  # fmt: skip
    rows = [row for row in reversed(rows) if row["workload"] == "cone-512"]
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        [names[row["job"]] for row in rows], [speedup(row) or 0 for row in rows], color="#2b6cb0"
    )
    axes.bar_label(bars, [f"{speedup(row):.1f}x ({row['ms']:.0f} ms)" for row in rows], padding=3)
    axes.axvline(1, color="grey", linewidth=1)
    axes.set_xlabel("times as fast as the faster of ASTRA and LEAP, on cone-512")
    axes.margins(x=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--chart", type=Path, help="draw cone-512 into this picture")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()}")
    rows = [row for workload in arguments.workloads or WORKLOADS for row in measure(workload)]
    print_table(rows)
    if arguments.chart:
        draw(rows, arguments.chart)


if __name__ == "__main__":
    main()
