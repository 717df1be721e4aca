#!/usr/bin/env python3
"""Time `sinograph reconstruct` from files to files on scans of real size, and print a table.

    whole_scans.py FOLDER [--runs N] [JOB ...]

It needs `sinograph` in PATH, a GPU with PyTorch to simulate the scans, h5py and tifffile, and 60 GiB
in FOLDER. A RAM disk such as /dev/shm keeps the disk's speed out of the times. A job whose volume
is wrong gets no time.

beamline   1,800 parallel views of 1,024 x 2,048 counts in one HDF5 file, 7 GiB
lab        1,571 cone views of 2,000 x 2,000 counts in TIFFs, rolled by 0.3 degrees, 12 GiB
"""

import argparse
import json
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tifffile

WHITE = 40000.0
# The center (x, y, z) and the radius as shares of the field's width, and the attenuation across it.
BALLS = [((0, 0, 0), 0.4, 1.0), ((0.15, 0.05, 0.05), 0.1, 1.5), ((-0.1, 0.2, -0.1), 0.06, 3.0)]
THREADS = 16

CLEANED = "--center auto --rings"
SUBSETS = "--center 1030.4 --rows 448:576 --algorithm os-sart"
# For each job: the scan, the output and the options.
JOBS = {
    "folder": ("beamline", "volume/", CLEANED),
    "12GiB": ("beamline", "volume/", f"{CLEANED} --memory-budget 12GiB"),
    "fourier": ("beamline", "volume/", f"{CLEANED} --projector fourier"),
    "h5": ("beamline", "volume.h5", CLEANED),
    "tif": ("beamline", "volume.tif", CLEANED),
    "npy": ("beamline", "volume.npy", CLEANED),
    "u16": ("beamline", "volume/", f"{CLEANED} --u16"),
    "u16-range": ("beamline", "volume/", f"{CLEANED} --u16=-0.001:0.003"),
    "stripes": ("beamline", "volume/", f"{CLEANED} --stripes all"),
    "streams": ("beamline", "volume/", f"{CLEANED} --streams 3"),
    "os-sart": ("beamline", "volume/", f"{SUBSETS} --disable-pass slab"),
    "os-sart-2GiB": ("beamline", "volume/", f"{SUBSETS} --memory-budget 2GiB"),
    "lab": ("lab", "volume/", ""),
    "lab-exact": ("lab", "volume/", "--resample never"),
    "lab-24GiB": ("lab", "volume/", "--memory-budget 24GiB"),
}


def image(degrees: float, u: Any, v: Any, distances: tuple[float, float] | None) -> Any:
    """The noisy counts at the detector's points (u, v). Lengths are shares of the field's width."""
    import torch

    sin, cos = np.sin(np.radians(degrees)), np.cos(np.radians(degrees))
    toward, across, up = torch.tensor([[sin, -cos, 0], [cos, sin, 0], [0, 0, 1]]).float().cuda()
    points, rays = u[..., None] * across + v[..., None] * up, toward
    if distances:
        points, rays = distances[0] * toward, points - distances[1] * toward
    rays = rays / rays.norm(dim=-1, keepdim=True)
    total = torch.zeros(u.shape, device="cuda")
    for center, radius, density in BALLS:
        offset, along = torch.broadcast_tensors(points - torch.tensor(center).cuda(), rays)
        miss = torch.linalg.cross(offset, along).square().sum(-1)
        total += 2 * density * (radius**2 - miss).clamp(min=0).sqrt()
    mean = WHITE * torch.exp(-total)
    return (mean + mean.sqrt() * torch.randn_like(mean)).int().to(torch.uint16).cpu().numpy()


def pixels(rows: int, columns: int, center: float) -> Any:
    import torch

    row, column = torch.arange(rows).cuda() - (rows - 1) / 2, torch.arange(columns).cuda() - center
    return torch.meshgrid(row, column, indexing="ij")


def beamline(folder: Path) -> None:
    views, rows, columns = 1800, 1024, 2048
    (row, column), angles = pixels(rows, columns, 1030.4), np.arange(views) * 180 / views
    with h5py.File(folder / "scan.h5", "w") as file:
        shape = (views, rows, columns)
        data = file.create_dataset("exchange/data", shape, "u2", chunks=(1, rows, columns))
        for view, angle in enumerate(angles):
            data[view] = image(angle, column / columns, row / columns, None)
        file["exchange/data_white"] = np.full((20, rows, columns), WHITE, "u2")
        file["exchange/data_dark"] = np.zeros((10, rows, columns), "u2")
        file["exchange/theta"] = angles


def lab(folder: Path) -> None:
    views, side, pixel, to_axis, to_detector, center, roll = 1571, 2000, 0.2, 250, 1000, 1012.3, 0.3
    (row, column), field = pixels(side, side, center), side * pixel * to_axis / to_detector
    sin, cos = (pixel / field * of(np.radians(roll)) for of in (np.sin, np.cos))
    u, v = column * cos - row * sin, column * sin + row * cos
    with ThreadPoolExecutor(8) as pool:
        for view in range(views):
            counts = image(view * 360 / views, u, v, (to_axis / field, to_detector / field))
            pool.submit(tifffile.imwrite, folder / f"view_{view:04}.tif", counts)
    (folder / "scan.toml").write_text(
        f'projections = "view_*.tif"\nwhite_level = {WHITE}\n[geometry]\nbeam = "cone"\n'
        f"source_to_axis_mm = {to_axis}\nsource_to_detector_mm = {to_detector}\n"
        f"pixel_mm = {pixel}\ncenter_column = {center}\nroll_deg = {roll}\n"
        f"angles_deg = {{ start = 0, step = {360 / views}, count = {views} }}\n"
    )


SCANS = {"beamline": (beamline, "scan.h5"), "lab": (lab, "scan.toml")}


def floor(folder: Path) -> dict[str, float]:
    """How many bytes a second the host's threads read, write to a folder and write to one file."""
    count, plane = 256, np.ones(2**24, "u1")
    paths = [folder / f"floor-{k}" for k in range(count + 1)]
    whole = np.memmap(paths[count], "u1", "w+", shape=(count, plane.size))
    jobs: dict[str, Callable[[int], object]] = {
        "folder": lambda k: plane.tofile(paths[k]),
        "read": lambda k: np.fromfile(paths[k], "u1").size,
        "file": lambda k: np.copyto(whole[k], plane),
    }
    rates = {}
    for name, job in jobs.items():
        start = time.perf_counter()
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(job, range(count)))
        rates[name] = count * plane.size / (time.perf_counter() - start)
    for path in paths:
        path.unlink()
    return rates


def plane(output: Path, index: int) -> Any:
    if output.is_dir():
        return tifffile.imread(output / f"slice_{index:04}.tif")
    if output.suffix == ".h5":
        with h5py.File(output) as file:
            return file["data"][index]
    return np.load(output, "r")[index] if output.suffix == ".npy" else tifffile.memmap(output)[index]


def error(output: Path) -> float:
    """Against the balls, in blocks of 8 x 8 voxels of 16 slices, and inside the field of view."""
    data = json.loads(output.with_name(output.name + ".meta.json").read_text())["data"]
    (slices, side, _), width = data["shape"], data["shape"][2] * data["voxel_mm"][2]
    x = (np.arange(side) - (side - 1) / 2) / side
    squares = np.zeros(2)
    for index in np.linspace(0, slices - 1, 16).astype(int):
        z = (index - (slices - 1) / 2) / side
        truth = sum(
            density * ((x - cx) ** 2 + (x[:, None] - cy) ** 2 + (z - cz) ** 2 < radius**2)
            for (cx, cy, cz), radius, density in BALLS
        )
        found = width * (data["offset"] + data["scale"] * plane(output, index))
        inside = x**2 + x[:, None] ** 2 < 0.45**2
        for place, values in enumerate([found - truth, truth]):
            blocks = (values * inside).reshape(side // 8, 8, side // 8, 8).mean((1, 3))
            squares[place] += (blocks**2).sum()
    return float(np.sqrt(squares[0] / squares[1]))


def size(path: Path) -> int:
    return sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))


def row(job: str, folder: Path, runs: int, rates: dict[str, float]) -> str:
    scan, name, options = JOBS[job]
    simulate, file = SCANS[scan]
    if not (folder / scan / file).exists():
        (folder / scan).mkdir(parents=True, exist_ok=True)
        simulate(folder / scan)
    out = folder / "out"

    def run(*more: str) -> float:
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir()
        call = ["sinograph", "reconstruct", str(folder / scan / file), "-o", f"{out}/{name}"]
        start = time.perf_counter()
        subprocess.run([*call, *options.split(), *more], check=True, capture_output=True)
        return time.perf_counter() - start

    # This run also fills the cache of kernels.
    run("--profile", f"{out}/trace.json", "--report", f"{out}/report.json")
    report = json.loads((out / "report.json").read_text())
    kernels = sum(kernel["seconds"] for kernel in report["profile"]["kernels"])
    seconds, wrong = statistics.median(run() for _ in range(runs)), error(out / name)
    if wrong > 0.1:
        raise SystemExit(f"{job}: the volume differs from the balls by {wrong:.1%}")
    share = 1 / 8 if "--rows" in options else 1
    host = share * size(folder / scan) / rates["read"]
    host += size(out / name) / rates["folder" if name.endswith("/") else "file"]
    shutil.rmtree(out)
    figures = f"{seconds:.2f} | {kernels:.2f}, {kernels / seconds:.0%} | {host:.1f} | {wrong:.1%}"
    return f"| `{' '.join([scan, '-o', name, *options.split()])}` | {figures} |"


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    args = parser.parse_intermixed_args()
    if unknown := set(args.jobs) - set(JOBS):
        parser.error(f"there are no jobs {sorted(unknown)}")
    args.folder.mkdir(parents=True, exist_ok=True)
    rates = floor(args.folder)
    print(", ".join(f"{name} {rate / 1e9:.1f} GB/s" for name, rate in rates.items()))
    print("| job | seconds | in kernels | the host's floor | error |\n|---|---|---|---|---|")
    for job in args.jobs or JOBS:
        print(row(job, args.folder, args.runs, rates), flush=True)


if __name__ == "__main__":
    main()
