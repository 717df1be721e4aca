"""Times the Python package on PyTorch's GPU tensors, by the caller's clock.

    time_python.py cone-512|fan-512|tiny

It prints JSON lines like those of `sinograph bench`, with the same workloads and the same jobs.
"""

import json
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

import sinograph as sg

Job = Callable[[], object]
SOLVERS: dict[str, dict[str, object]] = {
    "sirt": {"algorithm": "sirt"},
    "cgls": {"algorithm": "cgls"},
    "ossart": {"algorithm": "os-sart"},
    "sart": {"algorithm": "sart"},
    "asdpocs": {"algorithm": "asd-pocs", "subset_size": 16},
}


def seconds(job: Job, runs: int = 5) -> float:
    """The median after a warm-up, until the GPU has finished."""
    times = []
    for _ in range(1 + runs):
        torch.cuda.synchronize()
        start = time.perf_counter()
        job()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def problem(n: int, slices: int, is_fan: bool) -> tuple[sg.Projector, torch.Tensor]:
    scan = sg.Scan.cone(
        detector=(1 if is_fan else n, n),
        pixel_mm=409.6 / n,
        source_to_axis_mm=1000,
        source_to_detector_mm=1536,
        angles_deg=np.arange(n) * 360 / n,
    )
    z, line = (torch.linspace(1 / count - 1, 1 - 1 / count, count, device="cuda") for count in (slices, n))
    radius = (z[:, None, None] ** 2 + line[:, None] ** 2 + line**2).sqrt()
    ball = (radius < 0.78) * (1 + 0.3 * torch.cos(40 * radius))
    grid = sg.Grid((1 if is_fan else n, n, n), 256 / n)
    return sg.Projector(scan, grid), ball[:, None] if is_fan else ball


def tell(job: str, took: float) -> None:
    row = {"peer": "sinograph-python", "workload": sys.argv[1], "job": job, "ms": round(1e3 * took, 3)}
    print(json.dumps(row), flush=True)


def main() -> None:
    kind, _, size = sys.argv[1].partition("-")
    n = int(size or 16)
    A, x = problem(n, 32 if kind == "fan" else n, kind == "fan")
    y = A(x)
    operators = {"fp device": partial(A, x), "bp device": partial(A.back, y)}
    operators |= {"bp device matched": partial(A.T, y), "fdk device": partial(A.fbp, y)}
    if kind == "tiny":
        operators["fp device, with a gradient"] = partial(A, x.clone().requires_grad_())
        operators["jit"] = partial(sg.jit(lambda x, b, step: x + step * A.T(b - A(x))), x, y, 0.1)
    for job, operator in operators.items():
        tell(job, seconds(operator, 1000 if kind == "tiny" else 5))
    if kind == "cone":
        for name, options in SOLVERS.items():
            solve = partial(sg.reconstruct, y, A, **options)  # type: ignore[arg-type]
            short, long = (seconds(partial(solve, iterations=count), 3) for count in (1, 5))
            tell(f"{name} iteration", (long - short) / 4)
            tell(f"{name}, whole call for 5 iterations", long)


if __name__ == "__main__":
    warnings.simplefilter("error", sg.ScanWarning)
    main()
