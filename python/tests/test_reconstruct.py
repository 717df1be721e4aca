import json
import logging
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from conftest import chords, error, noise

import sinograph as sg

COMMAND = Path(sysconfig.get_path("scripts"), "sinograph")
WALNUT = Path(__file__).parents[3] / "shared/scans/walnut"
SCAN = sg.Scan.parallel(detector=(4, 64), angles_deg=range(0, 180, 2), center_column=33)


def test_files_become_an_array_with_the_center_found(folder, caplog):
    with caplog.at_level(logging.INFO, "sinograph"):
        volume, summary = sg.reconstruct(folder / "scan.toml", center="auto", return_summary=True)
    assert volume.shape == (4, 64, 64) and volume[:, 28:36, 38:46] == pytest.approx(0.02, rel=0.02)
    assert summary["center_column"] == pytest.approx(33, abs=0.2) and "center" in caplog.text


def test_the_installed_command_gives_the_same_bits(folder):
    options = "--center 33 --rings --rows 1:3 --algorithm os-sart --iterations 2 --metrics residual"
    subprocess.run([COMMAND, "reconstruct", ".", "-o", "line.npy", *options.split()], cwd=folder, check=True)
    keywords = {
        "center": 33,
        "rings": True,
        "rows": slice(1, 3),
        "iterations": np.int64(2),
        "metrics": ["residual"],
    }
    summary = sg.reconstruct(folder, output=folder / "own.npy", algorithm="os-sart", bin=None, **keywords)
    assert summary["files"]["volume"] == folder / "own.npy" and len(summary["iterations"]) == 2
    truth = np.load(folder / "line.npy")
    assert error(np.load(folder / "own.npy"), truth) == 0
    assert error(sg.reconstruct(folder, recipe=folder / "line.npy.meta.json"), truth) == 0
    assert json.loads((folder / "line.npy.meta.json").read_text())["command"][0] == "reconstruct"
    assert subprocess.call([COMMAND, "reconstruct", "--nonsense"]) == 2


def test_arrays_give_what_their_files_give(folder, put):
    counts, flats, darks = (np.int32(np.load(folder / f"{name}.npy")) for name in ("counts", "flat", "dark"))
    options = {"center": "auto", "rings": True, "every": 2, "slices": (1, 3)}
    found = sg.reconstruct(put(counts), SCAN, flats=put(flats), darks=darks, **options)
    assert type(found) is type(put(counts)) and str(found.device) == str(put(counts).device)
    assert error(found, sg.reconstruct(folder, **options)) < 1e-4
    sg.reconstruct(put(counts), SCAN, flats=flats, darks=darks, output=f"{folder}/slices/", **options)
    assert len(list(folder.glob("slices/*.tif"))) == 2


def test_flats_before_and_after_are_blended(folder):
    drift = np.linspace(1, 1.3, 90, dtype=np.float32)[:, None, None]
    counts, flat = np.load(folder / "counts.npy") - 100.0, np.full((4, 64), 30000.0)
    found = sg.reconstruct(counts * drift, SCAN, flats=flat, flats_after=1.3 * flat)
    assert error(found, sg.reconstruct(counts, SCAN, flats=flat)) < 0.002


def test_options_take_arrays_and_leading_axes_are_a_batch(cone, put):
    b, start = chords(cone.scan, (0, 0, 0), 8), abs(noise(cone.domain))
    found = sg.reconstruct(put(np.stack([b, 2 * b])), cone, algorithm="sirt", iterations=3, start=put(start))
    truth = [
        sg.reconstruct(k * b, cone.scan, cone.grid, algorithm="sirt", iterations=3, start=start)
        for k in (1, 2)
    ]
    assert error(found, np.array(truth)) == 0
    assert error(sg.reconstruct(b, cone, algorithm="sirt", iterations=0, start=start), start) == 0


def test_a_sinogram_gives_an_image_and_its_uncertainty(fan):
    b = chords(fan.scan, (0, 0, 0), 8)[:, 0]
    options = {"algorithm": "tikhonov", "regularization": 1.0, "uncertainty": True}
    image, summary = sg.reconstruct(b, fan, return_summary=True, **options)
    assert image[9:13, 11:15] == pytest.approx(1, abs=0.05) and summary["arrays"]["uncertainty"].min() > 0
    with pytest.raises(ValueError, match="return_summary"):
        sg.reconstruct(b, fan, **options)


def test_info_plan_and_load(folder):
    assert sg.info(folder)["flats"] == 1
    plan = sg.plan(folder, algorithm="sirt", device="cuda", memory_budget="1GiB")
    assert "back(" in str(plan) and plan.cuda_sources()
    b, A = sg.load(folder, center=33, bin=2)
    assert error(A.fbp(b), sg.reconstruct(folder, center=33, bin=2)) < 1e-5


def test_a_callback_hears_each_iteration_and_its_exception_comes_through(folder):
    heard = []

    def callback(report):
        heard.append(report)
        if report.iteration == 3:
            raise KeyError("mine")

    options = {"center": 33, "algorithm": "cgls", "metrics": "residual", "callback": callback}
    with pytest.raises(KeyError, match="mine"):
        sg.reconstruct(folder, output=folder / "x.npy", **options)
    assert [report.iteration for report in heard] == [1, 2, 3] and not list(folder.glob("*x.npy*"))
    assert heard[2].scalars["residual"] < heard[0].scalars["residual"]
    with pytest.raises(KeyError) as caught:
        sg.reconstruct(folder, checkpoint=folder / "state", **options)
    assert "holds iteration" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"ringz": True}, ValueError, "did you mean rings"),
        ({"iterations": 3}, ValueError, "fbp does not use"),
        ({"callback": print}, ValueError, "no iterations"),
        ({"rows": slice(0, 4, 2)}, ValueError, "no step"),
        ({"memory_budget": 100}, MemoryError, "no plan fits"),
        ({"shape": (1000, 10000, 10000)}, MemoryError, "cannot allocate"),
        ({"output": "/no/such/folder/x.npy"}, OSError, "/no/such/folder"),
        ({"recipe": "/no/such/recipe.toml"}, FileNotFoundError, "recipe.toml"),
        ({"device": "cuda:99"}, RuntimeError, "driver|does not exist"),
    ],
)
def test_errors_are_pythons_own(folder, options, kind, words):
    with pytest.raises(kind, match=words):
        sg.reconstruct(folder, center=33, **options)


def test_a_missing_scan_is_not_found(tmp_path):
    with pytest.raises(FileNotFoundError):
        sg.reconstruct(tmp_path / "scan.h5")


def test_a_nan_in_an_array_is_an_error(cone, put):
    b = chords(cone.scan, (0, 0, 0), 8)
    b[7, 14, 18] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        sg.reconstruct(put(b), cone)


def test_counts_without_flats_get_a_warning(folder, put):
    counts = put(np.int32(np.load(folder / "counts.npy")))
    with pytest.warns(sg.ScanWarning) as caught:
        sg.reconstruct(counts, SCAN)
    assert any("white_level" in str(warning.message) and warning.filename == __file__ for warning in caught)


@pytest.mark.skipif(not WALNUT.exists(), reason="no measured scans")
def test_the_walnut_matches_its_reference_slice():
    truth = np.load(WALNUT / "reference-slice.npy")
    middle = sg.reconstruct(WALNUT, slices=(127, 129)).mean(0)
    inside = np.hypot(*np.mgrid[-127.5:128, -127.5:128]) < 120
    assert np.corrcoef(middle[inside], truth[inside])[0, 1] > 0.99
