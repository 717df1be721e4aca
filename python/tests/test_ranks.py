"""Jobs that the ranks of an mpi4py communicator share, under a real mpirun."""

import importlib.util
import os
import shutil
import subprocess
import sys
import textwrap

import pytest

needs_mpi = pytest.mark.skipif(
    not (shutil.which("mpirun") and importlib.util.find_spec("mpi4py")), reason="needs Open MPI and mpi4py"
)

PROBLEM = """
import numpy as np, pytest, sinograph as sg
from mpi4py import MPI
world = MPI.COMM_WORLD
scan = sg.Scan.cone(detector=(24, 32), pixel_mm=2.0, source_to_axis_mm=100, source_to_detector_mm=200,
                    angles_deg=range(0, 360, 6))
A = sg.Projector(scan)
b = A(np.pad(np.random.default_rng(0).random((12, 16, 16), np.float32), ((6, 6), (8, 8), (8, 8))))
"""


def on_ranks(count, code, folder):
    script = PROBLEM + textwrap.dedent(code)
    allowed = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    command = ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", str(count), sys.executable]
    finished = subprocess.run(
        [*command, "-m", "mpi4py", "-c", script],
        cwd=folder,
        env=os.environ | allowed,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


@needs_mpi
def test_each_rank_gets_the_whole_volume_and_one_reports(tmp_path):
    code = """
        for options in [{}, {"algorithm": "cgls", "iterations": 3}]:
            alone = sg.reconstruct(b, scan, **options)
            shared, summary = sg.reconstruct(b, scan, mpi=world, return_summary=True, **options)
            assert np.abs(shared - alone).max() < 1e-4 and "on 3 ranks" in str(summary["plan"])
        sg.reconstruct(b, scan, mpi=True, output="v.npy", callback=lambda own: print(own.iteration), **options)
        assert np.array_equal(np.load("v.npy"), shared)
    """
    assert on_ranks(3, code, tmp_path).split() == ["1", "2", "3"]


@needs_mpi
def test_parts_of_the_world_run_jobs_of_their_own(tmp_path):
    code = """
        scale = 1 + world.rank // 2
        volume = sg.reconstruct(scale * b, scan, mpi=world.Split(scale), algorithm="sirt", iterations=3)
        assert np.abs(volume - scale * sg.reconstruct(b, scan, algorithm="sirt", iterations=3)).max() < 1e-4
    """
    on_ranks(4, code, tmp_path)


@needs_mpi
def test_one_ranks_failure_is_raised_on_all_and_the_next_job_runs(tmp_path):
    code = """
        np.save(f"{world.rank}.npy", b)
        with pytest.raises((OSError, RuntimeError), match="rank 1 on .*: missing.npy"):
            sg.reconstruct("missing.npy" if world.rank == 1 else f"{world.rank}.npy", scan, mpi=world)

        def stop(report):
            raise KeyError("enough")

        with pytest.raises(KeyError if world.rank == 0 else RuntimeError):
            sg.reconstruct(b, scan, mpi=world, algorithm="sirt", iterations=10**8, callback=stop)
        with pytest.raises(TypeError, match="communicator"):
            sg.reconstruct(b, scan, mpi="world")
        assert np.abs(sg.reconstruct(b, scan, mpi=world) - sg.reconstruct(b, scan)).max() < 1e-4
    """
    on_ranks(3, code, tmp_path)
