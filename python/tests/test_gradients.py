"""Gradients under jit, against PyTorch's own of the same formulas, and against finite differences."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import error, noise

import sinograph as sg

torch = pytest.importorskip("torch")
LIMITED_ANGLE = Path(__file__).parents[3] / "shared/scans/limited-angle"


def matrix_of(A):
    """The projector as a dense matrix in float64."""
    voxels = np.prod(A.domain)
    return torch.from_numpy(A(np.eye(voxels).reshape(-1, *A.domain)).reshape(voxels, -1).T).double()


def descent(A):
    @sg.jit
    def solve(b, step, start):
        return sg.repeat(6, start, lambda x: sg.maximum(x - step * A.T(sg.arctan(A(x) - b)), 0))

    return solve


def dense_descent(matrix, b, step, x):
    for _ in range(6):
        x = (x - step * (matrix.T @ (matrix @ x.flatten() - b.flatten()).atan()).view_as(x)).relu()
    return x


def test_grad_of_a_loop_is_pytorchs(fan):
    arguments = noise(fan.range), 0.002, noise(fan.domain, 1)
    value, found = sg.value_and_grad(lambda *own: sg.sin(descent(fan)(*own)).sum(), (0, 1, 2))(*arguments)
    tensors = [torch.tensor(own, dtype=torch.float64, requires_grad=True) for own in arguments]
    loss = dense_descent(matrix_of(fan), *tensors).sin().sum()
    assert error(value, loss) < 1e-5
    assert all(error(*pair) < 1e-4 for pair in zip(found, torch.autograd.grad(loss, tensors)))


def test_grad_takes_trees_batches_and_itself(put):
    x, y = noise((3, 1, 4, 5)), noise((1, 4, 5), 1)
    found = sg.grad(lambda own: (own["x"] ** 2 * sg.cos(own["y"])).sum())({"x": put(x), "y": put(y)})
    assert error(found["x"], 2 * x * np.cos(y)) < 1e-6 and error(found["y"], -(x**2) * np.sin(y)) < 1e-6
    twice = sg.grad(lambda x: sg.grad(lambda x: sg.sin(x).sum())(x).sum())
    assert error(twice(put(y)), -np.sin(y)) < 1e-6


@pytest.mark.parametrize("batch", [(), (3,)])
def test_a_jit_function_is_differentiable_in_its_arrays_and_its_step(fan, tensor, batch):
    arrays = noise(batch + fan.range), np.float32(0.002), noise(fan.domain, 1)
    given = [tensor(own).requires_grad_() for own in arrays]
    descent(fan)(*given).sin().sum().backward()
    b, step, start = tensors = [torch.tensor(own, dtype=torch.float64, requires_grad=True) for own in arrays]
    matrix = matrix_of(fan)
    sum(dense_descent(matrix, own, step, start).sin().sum() for own in b.view(-1, *fan.range)).backward()
    assert all(error(own.grad, truth.grad) < 1e-4 for own, truth in zip(given, tensors))


def test_several_results_and_second_derivatives(tensor):
    x = tensor(noise((4, 5))).requires_grad_()
    results = sg.jit(lambda x: {"cube": x**3, "rest": (sg.exp(x).sum(), sg.ones((2,)))})(x)
    (first,) = torch.autograd.grad(results["cube"].sum() + 2 * results["rest"][0], x, create_graph=True)
    assert error(first, 3 * x**2 + 2 * x.exp()) < 1e-6
    assert error(torch.autograd.grad(first.sum(), x)[0], 6 * x + 2 * x.exp()) < 1e-6


def test_fbp_and_the_backprojections_have_their_transposes(cone, fan, tensor):
    for A, shape in [(cone, cone.range), (fan, (3, *fan.range)), (fan, fan.range[::2])]:
        for operation in (A.back, A.weighted_back, A.fbp, lambda b, A=A: A.fbp(b, "hann", pad=False)):
            b, other = tensor(noise(shape)).requires_grad_(), tensor(noise(shape, 1))
            weights = operation(other)
            (operation(b) * weights).sum().backward()
            assert (b.grad * other).sum().item() == pytest.approx(weights.square().sum().item(), rel=1e-4)


def test_a_transpose_and_a_norm_are_the_dense_ones(fan):
    y, matrix = noise(fan.range), matrix_of(fan).numpy()
    found = sg.linear_transpose(lambda x: 3 * fan(x)[::-1], fan.domain)(y)
    assert error(found.ravel(), 3 * matrix.T @ y[::-1].ravel()) < 1e-5
    norm = sg.jit(lambda two: sg.operator_norm(lambda x: (fan(x), two * x), fan.domain))(20.0)
    assert norm == pytest.approx(np.hypot(np.linalg.norm(matrix, 2), 20), rel=1e-3)


def test_a_custom_kernel_brings_its_rule():
    def kernel(name, operands, formula, function, **keywords):
        pointers = "".join(f"const float* {own}, " for own in operands)
        source = f"""extern "C" __global__ void {name}(float* out, {pointers}int n0, int n1, int n2) {{
            int i = blockIdx.x * blockDim.x + threadIdx.x, j = blockIdx.y * blockDim.y + threadIdx.y;
            int at = (blockIdx.z * n1 + j) * n2 + i;
            if (i < n2 && j < n1) out[at] = {formula};
        }}"""
        return sg.CustomKernel(name, source, function, halo=0, **keywords)

    rule = kernel("rule", "gx", "g[at] * 2 * x[at]", lambda g, x: g * 2 * x)
    x = noise((2, 3, 4))
    square = kernel("square", "x", "x[at] * x[at]", np.square, gradients={0: rule})
    assert error(sg.grad(lambda x: sg.sin(square(x)).sum())(x), 2 * x * np.cos(x**2)) < 1e-6
    with pytest.raises(ValueError, match="test_gradients.py"):
        sg.grad(lambda x: kernel("bare", "x", "x[at]", np.copy)(x).sum())(x)


def test_what_has_no_gradient_is_refused_with_its_line(tensor):
    def stopping(x):
        def body(iteration, x):
            iteration.stop_if(x.max() > 9)
            return 2 * x

        return sg.iterate(5, x, body)

    x = noise((3, 4))
    for function in (stopping, lambda x: sg.host_step(lambda x: x, x)):
        with pytest.raises(ValueError, match=r"test_gradients.py:\d+"):
            sg.jit(function)(tensor(x).requires_grad_()).sum().backward()
    with pytest.raises(ValueError, match=r"test_gradients.py:\d+"):
        sg.linear_transpose(lambda x: x * x, x.shape)(x)
    with pytest.raises(ValueError, match="scalar"):
        sg.grad(sg.sin)(x)


def test_a_changed_variable_cannot_spoil_a_gradient(tensor):
    scale = 2.0
    result = sg.jit(lambda x: scale * x)(tensor(noise((3,))).requires_grad_())
    scale = 3.0
    with pytest.raises(RuntimeError, match="changed"):
        result.sum().backward()


def assert_slopes(reconstruct, tensor, **arguments):
    """Holds each argument's gradient to central differences along a direction."""
    given = {name: tensor(np.float32(own)).requires_grad_() for name, own in arguments.items()}
    volume = reconstruct(**given)
    weights = volume.detach() / volume.detach().std() + 0.3 * tensor(noise(tuple(volume.shape), 7))
    (volume * weights).sum().backward()

    def difference(name, change):
        with torch.no_grad():
            ahead, behind = (reconstruct(**given | {name: given[name] + own}) for own in (change, -change))
        return ((ahead - behind) * weights).sum().item() / 2

    for name, own in given.items():
        # Along the gradient's signs the slope stands clear of the rounding. The noise finds a wrong zero.
        direction = own.grad.sign() + 0.5 * tensor(noise(tuple(own.shape), 8)).clamp(-1, 1)
        direction *= own.detach().abs().mean()
        slope = (own.grad * direction).sum().item()
        # A long step crosses the clamps' kinks, and a short one drowns in the rounding of float32.
        slopes = (difference(name, step * direction) / step for step in (1e-3, 1e-2, 3e-4))
        assert slope != 0 and any(found == pytest.approx(slope, rel=0.02) for found in slopes), name


def disc(A):
    y, x = np.indices(A.domain[1:]) - 11
    return np.broadcast_to(0.02 * (np.hypot(x, y) < 7), A.domain)


SOLVERS = {
    "fbp": {},
    "sirt": {"relaxation": 0.8, "relaxation_decay": 0.9, "min": 0.001, "max": 0.01},
    "os-sart": {"relaxation": 0.8},
    "cgls": {"regularization": 30},
    "lsmr": {"regularization": 30},
    "wls": {"regularization": 30},
    "osem": {},
    "asd-pocs": {"alpha": 0.002},
    "sart-tv": {"regularization": 0.003},
    "fista-tv": {"regularization": 0.3},
    "pdhg-tv": {"regularization": 0.1},
    "spdhg-tv": {"regularization": 0.3},
    "pwls": {"regularization": 0.3, "edge_scale": 0.002},
}


@pytest.mark.filterwarnings("ignore::sinograph.ScanWarning")
@pytest.mark.parametrize("algorithm", SOLVERS)
def test_reconstruct_is_differentiable_in_its_data_and_options(fan, tensor, algorithm):
    fixed = {"algorithm": algorithm} | (
        {} if algorithm == "fbp" else {"iterations": 10 if algorithm == "pdhg-tv" else 3}
    )
    fixed |= {"tv_steps": 2} if algorithm in ("asd-pocs", "sart-tv") else {}
    b = fan(disc(fan)) + 0.02 + 0.003 * noise(fan.range)
    assert_slopes(lambda b, **own: sg.reconstruct(b, fan, **fixed, **own), tensor, b=b, **SOLVERS[algorithm])


@pytest.mark.filterwarnings("ignore::sinograph.ScanWarning")
def test_reconstruct_is_differentiable_in_counts_frames_and_volumes(cone, tensor):
    frame = cone.range[1:]
    counts = 50 + 1000 * np.exp(-cone(disc(cone)))
    flats, after, darks = (level + 5 * noise((2, *frame), level) for level in (1050, 1060, 50))

    def cropped(counts, **own):
        return sg.reconstruct(counts, cone, every=2, rows=slice(4, 26), **own)

    assert_slopes(cropped, tensor, counts=counts, flats=flats, flats_after=after, darks=darks[0])
    assert_slopes(cropped, tensor, counts=counts, white_level=1100)

    def solved(b, **own):
        return sg.reconstruct(b, cone, algorithm="piccs", iterations=2, **own)

    smooth = 0.01 + 0.003 * noise(cone.domain)
    images = {"start": smooth, "prior": smooth[::-1], "min_volume": smooth / 5, "max_volume": 1.8 * smooth}
    assert_slopes(solved, tensor, b=cone(disc(cone)), prior_weight=0.5, **images)


@pytest.mark.filterwarnings("ignore::sinograph.ScanWarning")
def test_a_batch_shares_the_gradient_of_its_regularization(fan, tensor):
    b = fan(disc(fan)) + 0.003 * noise((2, *fan.range))
    assert_slopes(
        lambda b, **own: sg.reconstruct(b, fan, algorithm="cgls", iterations=3, **own),
        tensor,
        b=b,
        regularization=30,
    )


def test_an_erratic_gradient_is_warned_of(fan, tensor):
    volume = sg.reconstruct(tensor(fan(disc(fan))).requires_grad_(), fan, algorithm="asd-pocs", iterations=2)
    with pytest.warns(sg.ScanWarning, match="erratic"):
        volume.sum().backward()


@pytest.mark.filterwarnings("ignore::sinograph.ScanWarning")
def test_reconstruct_refuses_a_gradient_that_it_lacks(fan, tensor):
    b = tensor(fan(disc(fan))).requires_grad_()
    for options, words in [
        ({"algorithm": "sirt", "tolerance": 0.1}, "stop"),
        ({"algorithm": "tikhonov"}, "no gradient"),
        ({"algorithm": "asd-pocs", "ratio": tensor(0.5).requires_grad_()}, "`ratio`"),
    ]:
        with pytest.raises(ValueError, match=words):
            sg.reconstruct(b, fan, **options).sum().backward()


@pytest.mark.skipif(not LIMITED_ANGLE.exists(), reason="no measured scans")
def test_the_limited_angle_example_beats_the_published_segmentation(tmp_path):
    # The solver gets a folder without the truth.
    for name in ("scan.toml", "sinogram.npy"):
        shutil.copy(LIMITED_ANGLE / name, tmp_path)
    example = Path(__file__).parents[1] / "examples/limited_angle.py"
    subprocess.run([sys.executable, example, tmp_path, tmp_path / "found.npy"], check=True)
    found, truth = np.load(tmp_path / "found.npy"), np.load(LIMITED_ANGLE / "solid.npy")
    assert np.corrcoef(found.ravel(), truth.ravel())[0, 1] >= 0.955
