"""Every test runs on the GPU if there is one. One that needs a GPU or a framework is skipped without it."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest

import sinograph as sg

CONE = {"pixel_mm": 2.0, "source_to_axis_mm": 100, "source_to_detector_mm": 200}


def noise(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def on_host(array):
    if hasattr(array, "detach"):
        return array.detach().cpu().numpy()
    return array.get() if hasattr(array, "get") else np.asarray(array)


def error(found, truth):
    found, truth = on_host(found), on_host(truth)
    assert found.shape == truth.shape
    return np.linalg.norm(found.astype(float) - truth) / max(np.linalg.norm(truth), 1e-30)


def distances(scan, center):
    """How far each ray passes from a point (x, y, z)."""
    _, rows, columns = scan.shape
    source, middle, column, row = scan.vectors.reshape(-1, 4, 1, 1, 3).swapaxes(0, 1)
    down, across = np.arange(rows) - (rows - 1) / 2, np.arange(columns) - (columns - 1) / 2
    pixel = middle + down[:, None, None] * row + across[:, None] * column
    ray = pixel - source if scan.beam == "cone" else source
    return np.linalg.norm(np.cross(pixel - center, ray), axis=-1) / np.linalg.norm(ray, axis=-1)


def chords(scan, center, radius):
    """A ball's exact line integrals."""
    return 2 * np.sqrt(np.maximum(radius**2 - distances(scan, center) ** 2, 0)).astype(np.float32)


def python(code, **keywords):
    """A fresh interpreter at work."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **keywords)


def output_of(code, **keywords):
    process = python(code, **keywords)
    out, err = process.communicate(timeout=300)
    assert process.returncode == 0, err
    return out


@pytest.fixture
def cone():
    scan = sg.Scan.cone(detector=(30, 36), angles_deg=range(0, 360, 6), **CONE)
    return sg.Projector(scan, sg.Grid(shape=(24, 26, 28), voxel_mm=1.0))


@pytest.fixture
def fan():
    scan = sg.Scan.cone(detector=(1, 40), angles_deg=range(0, 360, 8), **CONE)
    return sg.Projector(scan, sg.Grid(shape=(1, 22, 26)))


@pytest.fixture
def folder(tmp_path):
    """A scan's files: counts of a rod, with the axis on column 33 of 64, which the scan.toml does not say."""
    scan = sg.Scan.parallel(detector=(4, 64), angles_deg=range(0, 180, 2), center_column=33)
    across = np.arange(64) - 33 - 10 * np.cos(np.radians(np.arange(0, 180, 2)))[:, None, None]
    lengths = np.broadcast_to(2 * np.sqrt(np.maximum(144 - across**2, 0)), scan.shape)
    np.save(tmp_path / "counts.npy", np.uint16(100 + 30000 * np.exp(-0.02 * lengths)))
    np.save(tmp_path / "flat.npy", np.full((4, 64), 30100, np.uint16))
    np.save(tmp_path / "dark.npy", np.full((4, 64), 100, np.uint16))
    (tmp_path / "scan.toml").write_text(
        'projections = "counts.npy"\nflats = "flat.npy"\ndarks = "dark.npy"\n'
        'geometry = { beam = "parallel", angles_deg = { start = 0, step = 2 } }\n'
    )
    return tmp_path


def torch_on(device):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    return lambda array: torch.from_numpy(np.array(array)).to(device)


def jax_on(platform):
    jax = pytest.importorskip("jax")
    try:
        device = jax.devices(platform)[0]
    except RuntimeError:
        pytest.skip("no GPU")
    return lambda array: jax.device_put(array, device)


KINDS = {
    "numpy": lambda: np.array,
    "torch": lambda: torch_on("cpu"),
    "torch-cuda": lambda: torch_on("cuda"),
    "cupy": lambda: pytest.importorskip("cupy").asarray,
    "jax": lambda: jax_on("cpu"),
    "jax-cuda": lambda: jax_on("gpu"),
}


@pytest.fixture(params=KINDS)
def put(request):
    """Makes an array of each kind from NumPy's."""
    return KINDS[request.param]()


@pytest.fixture(params=["cpu", "cuda"])
def tensor(request):
    return torch_on(request.param)
