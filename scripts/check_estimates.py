"""Compares the cost model's estimates with profiles of every algorithm, resident and in tiles.

    check_estimates.py [--plans FOLDER] [ALGORITHM ...]

It needs a GPU. For each run it prints the range of measured over estimated time, among the steps
that take over 1 ms in all by either, and then each such step that is off by more than a factor of two.
"""

import argparse
import json
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np

import sinograph as sg

DIRECT = ["tikhonov", "tsvd"]
ITERATIVE = ["sirt", "sart", "os-sart", "cgls", "lsqr", "lsmr", "wls", "asd-pocs", "aw-asd-pocs", "piccs"]
ITERATIVE += ["sart-tv", "fista-tv", "pdhg-tv", "spdhg-tv", "pwls", "mlem", "osem"]
WHITE = 40000


def workload(name: str) -> tuple[sg.Projector, Any]:
    """A geometry, and the counts of a cylinder."""
    if name == "cone":
        distances: dict[str, Any] = {"source_to_axis_mm": 1000, "source_to_detector_mm": 1536}
        scan = sg.Scan.cone(detector=(448, 448), pixel_mm=0.9, angles_deg=range(0, 360, 3), **distances)
        grid = sg.Grid(shape=(448, 448, 448), voxel_mm=0.57)
    else:
        rows, columns = (1024, 96) if name == "narrow" else (128, 768)
        scan = sg.Scan.parallel(detector=(rows, columns), angles_deg=np.arange(120) * 1.5)
        grid = sg.Grid(shape=(rows, columns, columns))
    lengths = np.sqrt(np.maximum(0.3 - np.linspace(-1, 1, scan.shape[2]) ** 2, 0))
    return sg.Projector(scan, grid), np.broadcast_to(WHITE * np.exp(-lengths), scan.shape).astype(np.uint16)


def profiled(a: sg.Projector, counts: Any, algorithm: str, **options: Any) -> Any:
    """The plan of a run, with its measured times."""
    options |= {"algorithm": algorithm, "white_level": WHITE, "device": "cuda", "return_summary": True}
    if algorithm in ITERATIVE:
        options["iterations"] = 2
    if algorithm == "piccs":
        options["prior"] = np.zeros(a.grid.shape, np.float32)
    with tempfile.TemporaryDirectory() as folder:
        _, summary = sg.reconstruct(counts, a, profile=f"{folder}/trace.json", **options)
    return json.loads(summary["plan"].to_json())


def compare(title: str, plan: Any) -> None:
    long = [step for step in plan["steps"] if max(step["measured_seconds"], step["estimated_seconds"]) > 1e-3]
    ratios = [step["measured_seconds"] / step["estimated_seconds"] for step in long]
    print(f"{title}: {len(long)} steps, {min(ratios, default=1):.2f} to {max(ratios, default=1):.2f}")
    for step, ratio in zip(long, ratios):
        if not 0.5 <= ratio <= 2:
            print(f"    {ratio:.2f} for {1e3 * step['measured_seconds']:.1f} ms: {step['text'][:80]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plans", type=Path, help="keep each plan's JSON in this folder")
    parser.add_argument("algorithms", nargs="*", default=["fbp", *ITERATIVE, *DIRECT])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", sg.ScanWarning)
    workloads = {name: workload(name) for name in ["cone", "parallel", "narrow"]}
    for algorithm in arguments.algorithms:
        if algorithm in DIRECT:
            # cuSOLVER loads its kernels in their first call.
            profiled(*workloads["narrow"], algorithm)
        for name in ["narrow"] if algorithm in DIRECT else ["cone", "parallel"]:
            plans = {"resident": profiled(*workloads[name], algorithm)}
            budget = int(plans["resident"]["peak_device_bytes"] * (0.9 if algorithm in DIRECT else 0.5))
            try:
                plans["tiled"] = profiled(*workloads[name], algorithm, memory_budget=budget)
            except MemoryError as error:
                print(f"{algorithm} {name} tiled: {error}")
            for kind, plan in plans.items():
                compare(f"{algorithm} {name} {kind}", plan)
                if arguments.plans:
                    (arguments.plans / f"{algorithm}-{name}-{kind}.json").write_text(json.dumps(plan))


if __name__ == "__main__":
    main()
