"""Streams and memory of arrays on a GPU."""

import numpy as np
import pytest
from conftest import error, jax_on, noise

import sinograph as sg

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")

# About a second of a GPU's time, during which a host that does not wait gets far ahead.
CYCLES = 2 * 10**9


def test_a_call_keeps_its_place_on_a_side_stream_and_does_not_wait(cone, fan):
    solve = sg.jit(
        lambda b, step: sg.repeat(4, sg.zeros(cone.domain), lambda x: x + step * cone.T(b - cone(x)))
    )
    operations = [(cone, cone.domain), (fan.fbp, (9, *fan.range)), (lambda b: solve(b, 1e-4), cone.range)]
    for operation, shape in operations:
        numbers, side = torch.from_numpy(noise(shape)).cuda(), torch.cuda.Stream()
        truth = operation(numbers) + 1
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            # This fills the stream's pool, since a new allocation may wait for the GPU.
            operation(torch.zeros_like(numbers)) + 1
            x = torch.zeros_like(numbers)
            torch.cuda._sleep(CYCLES)
            x += numbers
            found = operation(x) + 1
            x.fill_(float("nan"))
            assert not side.query()
        side.synchronize()
        assert error(found, truth) == 0


def test_reconstruct_follows_its_stream(cone):
    b = cone(torch.nn.functional.pad(torch.ones(8, 10, 12, device="cuda"), [8] * 6))
    truth = sg.reconstruct(b, cone, algorithm="cgls", iterations=3)
    with torch.cuda.stream(torch.cuda.Stream()):
        late = torch.zeros_like(b)
        torch.cuda._sleep(CYCLES)
        late += b
        assert error(sg.reconstruct(late, cone, algorithm="cgls", iterations=3), truth) == 0


def test_cupy_keeps_its_place_on_a_side_stream(cone):
    cupy = pytest.importorskip("cupy")
    numbers = cupy.asarray(noise(cone.domain))
    truth, side = cone(numbers[::-1].copy()), cupy.cuda.Stream(non_blocking=True)
    cupy.cuda.Device().synchronize()
    with side:
        x = cupy.zeros_like(numbers)
        with torch.cuda.stream(torch.cuda.ExternalStream(side.ptr)):
            torch.cuda._sleep(CYCLES)
        x += numbers
        found = cone(x[::-1]).copy()
    side.synchronize()
    assert error(found, truth) == 0


def test_jax_keeps_its_arrays_until_the_run_is_done(cone):
    put, x = jax_on("gpu"), noise(cone.domain)
    truth = cone.T(2 * cone(x + 1))
    for delay in (0, CYCLES):
        torch.cuda._sleep(delay)
        y = cone(put(x) + 1)
        litter = [put(x) * np.nan for _ in range(20)]
        assert error(cone.T(2 * y), truth) == 0 and litter


def test_a_training_loop_takes_its_memory_from_pytorch_and_does_not_grow():
    scan = sg.Scan.parallel(detector=(1, 256), angles_deg=np.arange(180))
    A, network = sg.Projector(scan), torch.nn.Conv2d(1, 1, 3, padding=1).cuda()
    optimizer, b = torch.optim.Adam(network.parameters()), A(torch.rand(16, *A.domain, device="cuda"))
    sg.clear_cache()

    def train(steps):
        for _ in range(steps):
            optimizer.zero_grad()
            (A(network(A.T(b) / 1e4)) - b).square().mean().backward()
            optimizer.step()
        torch.cuda.synchronize()
        return torch.cuda.memory_allocated(), torch.cuda.memory_reserved(), sg.cache_info()

    early, free = train(10), torch.cuda.mem_get_info()[0]
    assert train(500) == early and early[2].bytes == 0
    # This counts the whole card, so no other process may use it meanwhile.
    assert free - torch.cuda.mem_get_info()[0] < 8 << 20
    torch.cuda.reset_peak_memory_stats()
    x = A.T(b)
    assert torch.cuda.max_memory_allocated() - early[0] > 2 * x.nbytes


def test_a_capture_is_refused(cone):
    x = torch.ones(cone.domain, device="cuda")
    cone(x)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        x = x + 1
        with pytest.raises(ValueError, match="cannot be captured"):
            cone(x)
