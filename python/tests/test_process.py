"""Imports, threads, forks, signals and terminals."""

import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import error, noise, output_of, python

import sinograph as sg

unix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and fork")

PROBLEM = """
        import numpy as np, sinograph as sg
        A = sg.Projector(sg.Scan.parallel(detector=(8, 64), angles_deg=range(180)))
        b = A(np.pad(np.ones((8, 20, 20)), ((0, 0), (22, 22), (22, 22))))
"""
ENDLESS = 'algorithm="sirt", iterations=10**9'


def test_importing_imports_no_framework():
    code = "import sys, sinograph; print({'torch', 'cupy', 'jax'} & sys.modules.keys())"
    assert output_of(code) == "set()\n"


def test_nvrtc_is_found_in_its_wheel():
    if not any(any(folder.glob("*nvrtc*")) for folder in sg._process.library_folders()):
        pytest.skip("no wheel has NVRTC")
    bare = {name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"}
    code = "import sys, sinograph.__main__ as own; sys.argv[1:] = ['devices']; own.main()"
    assert any(
        "NVRTC: found" in line and "/nvidia/" in line for line in output_of(code, env=bare).splitlines()
    )


def test_threads_share_a_projector(cone, put):
    volumes = [noise(cone.domain, seed) for seed in range(12)]
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda x: cone.T(cone(put(x))), volumes))
    assert all(error(own, cone.T(cone(x))) == 0 for own, x in zip(found, volumes))


def test_the_gil_is_released_and_a_daemon_at_work_does_not_spoil_the_exit(tmp_path):
    code = f"""{PROBLEM}
        import threading
        started = threading.Event()
        def solve():
            sg.reconstruct(b, A, {ENDLESS}, output="x.npy", callback=lambda _: started.set())
        threading.Thread(target=solve, daemon=True).start()
        started.wait()
        print(sum(range(10**6)))
    """
    assert output_of(code, cwd=tmp_path) == "499999500000\n" and not list(tmp_path.iterdir())


@unix
def test_a_forked_child_works():
    code = f"""{PROBLEM}
        import os, sys
        truth = sg.reconstruct(b, A)
        if (child := os.fork()) == 0:
            print(abs(sg.reconstruct(b, A) - truth).max() < 1e-4, abs(A.fbp(A(truth)) - truth).mean() < 0.05)
            sys.exit()
        print(os.waitpid(child, 0)[1], (sg.reconstruct(b, A) == truth).all())
    """
    assert output_of(code) == "True True\n0 True\n"


@unix
@pytest.mark.parametrize(
    "call",
    [
        f'sg.reconstruct(b, A, {ENDLESS}, output="x.npy")',
        "sg.jit(lambda x: sg.repeat(10**9, x, lambda x: A(A.T(x)) / 1e5))(b)",
    ],
)
def test_ctrl_c_ends_a_run_and_leaves_no_file(call, tmp_path):
    code = f"""{PROBLEM}
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            print(flush=True)
            {call}
        except KeyboardInterrupt:
            print(A.T(b).shape)
    """
    process = python(code, cwd=tmp_path)
    process.stdout.readline()
    time.sleep(2)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=120) == ("(8, 64, 64)\n", "") and not list(tmp_path.iterdir())


def test_a_bar_is_drawn_and_wiped_only_if_it_is_wanted(cone, capsys):
    b = cone(np.pad(np.ones((8, 10, 12)), 8))
    for progress in (None, True):
        sg.reconstruct(
            b, cone, algorithm="sirt", iterations=8, progress=progress, callback=lambda _: time.sleep(0.11)
        )
        drawn = capsys.readouterr().err
        assert ("s left" in drawn and drawn.endswith(" \r")) if progress else drawn == ""
