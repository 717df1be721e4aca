#!/usr/bin/env python3
"""Reconstruct every fourth view of a scan with each solver, and test it on the other views.

    compare_solvers.py FOLDER PICTURE.png

FOLDER has a scan.toml with a circular cone beam, a white level and a TIFF file for each view.
This prints a Markdown table. It needs numpy, tifffile and matplotlib, and `sinograph` in PATH.
"""

import argparse
import json
import re
import subprocess
import tempfile
import tomllib
from pathlib import Path

import numpy as np
import tifffile
from matplotlib.figure import Figure
from numpy.typing import NDArray

EVERY = 4
ALGORITHMS = [
    "fdk", "sirt", "sart", "os-sart", "cgls", "lsqr", "lsmr", "wls", "mlem", "osem",
    "asd-pocs", "aw-asd-pocs", "piccs --prior sart.npy", "sart-tv", "fista-tv", "pdhg-tv",
    "spdhg-tv", "pwls",
]  # fmt: skip


def sinograph(folder: Path, *arguments: str | Path) -> str:
    command = ["sinograph", *arguments]
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def write_sparse_scan(scan: Path, work: Path) -> NDArray[np.float32]:
    """Returns the line integrals of all views."""
    document = tomllib.loads((scan / "scan.toml").read_text())
    files = sorted(scan.glob(document["projections"]), key=lambda f: int(re.findall(r"\d+", f.stem)[-1]))
    counts = np.stack([tifffile.imread(file) for file in files]).astype(np.float32)
    np.save(work / "counts.npy", counts[::EVERY])
    angles = json.loads(sinograph(scan, "info", ".", "--json"))["angles_deg"][::EVERY]
    geometry = document["geometry"] | {"angles_deg": angles}
    lines = ['projections = "counts.npy"', f"white_level = {document['white_level']}", "[geometry]"]
    lines += [f"{key} = {json.dumps(value)}" for key, value in geometry.items()]
    (work / "scan.toml").write_text("\n".join(lines))
    return np.asarray(-np.log(counts / document["white_level"]), np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scan", type=lambda text: Path(text).resolve())
    parser.add_argument("picture", type=Path)
    arguments = parser.parse_args()

    figure = Figure(figsize=(12, 6.4), layout="constrained")
    print("| algorithm | iterations | seconds | error, % |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        measured = write_sparse_scan(arguments.scan, work)
        unseen, white = np.arange(len(measured)) % EVERY != 0, None
        for algorithm, axes in zip(ALGORITHMS, figure.subplots(3, 6).flat, strict=True):
            name, *options = algorithm.split()
            output = ["-o", f"{name}.npy", "--report", f"{name}.json"]
            sinograph(work, "reconstruct", ".", "--algorithm", name, *options, *output)
            sinograph(work, "project", f"{name}.npy", "--scan", arguments.scan, "-o", "p.npy", "--overwrite")
            misfit = np.load(work / "p.npy") - measured
            error = 100 * np.linalg.norm(misfit[unseen]) / np.linalg.norm(measured[unseen])
            report = json.loads((work / f"{name}.json").read_text())
            print(
                f"| `{name}` | {report['last_iteration'] or ''} | {report['seconds']['run']:.3f} | {error:.2f} |"
            )

            volume = np.load(work / f"{name}.npy")
            middle = volume[len(volume) // 2]
            white = white or float(np.percentile(middle, 99))
            axes.imshow(middle, cmap="gray", vmin=0, vmax=white)
            axes.set_title(f"{name}, {error:.1f}%")
            axes.set_axis_off()
    figure.savefig(arguments.picture, dpi=100)


if __name__ == "__main__":
    main()
