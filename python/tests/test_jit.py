import json
import traceback

import numpy as np
import pytest
from conftest import chords, error, noise

import sinograph as sg

TAPS = np.array([1.0, -2, 5, 0.5, 3])


def test_os_sart_is_the_shipped_one(cone, put):
    A, b = cone, chords(cone.scan, (1, 0, 0), 8)

    @sg.jit
    def os_sart(b):
        def step(s, x):
            misfit = (s.select(b) - s(x)).div_or_zero(s.row_sums())
            return sg.maximum(x + s.back(misfit).div_or_zero(s.column_sums()), 0)

        return sg.repeat(10, sg.zeros(A.domain), lambda x: A.subsets_of(16).fold(x, step))

    found = os_sart(put(b))
    assert type(found) is type(put(b)) and error(found, sg.reconstruct(b, A, algorithm="os-sart")) < 0.01
    plan = os_sart.plan(put(b))
    assert "for i0 in 0..10" in str(plan) and plan._repr_html_().startswith("<iframe")


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: m.where(x > 0.2, m.sqrt(m.abs(x)), -m.exp(x)) + m.arctan(x) * m.sin(x) / m.log(2 + x**2),
        lambda m, x: (x <= 0) * 2 - (0.3 >= x) + (x != x[0]) * 4.0 + ((x < 0) & (x > -1)) + ~(x > 0) * 8,
        lambda m, x: m.maximum(x, x[:, :1]) - m.minimum(0.5, x) + m.clip(x, None, 0.1) * (1 + x * x) ** -0.5,
        lambda m, x: np.arange(7.0) * x + np.maximum(x, 0) - np.float32(2) / np.exp(x) + m.arange(7),
        lambda m, x: x.sum() + x.max() * x.min() + m.vdot(x, x + 1) + x.mean(),
        lambda m, x: x.sum(0) + x.mean(-1, keepdims=True)[2] + m.median(x, 0),
        lambda m, x: x[1:, -4::2, 2:5] + x[3, :2, :3][None] + x[..., 0:1, :3][:1],
        lambda m, x: m.roll(x, 2, 1) + 3 * m.roll(x[0], -1, 1) + m.sort(x, 0),
        lambda m, x: m.pad(x, ((0, 1), (2, 0), (1, 3)), "edge")[:, :8, :9] + m.pad(x, 1)[1:],
        lambda m, x: m.pad(x[1], (1, 2), "wrap") + m.full((9, 1), 2.5) + m.ones(10),
        lambda m, x: m.sign(x) * m.cos(x) + m.power(2 + m.sin(x), x) + np.sign(x[:1] * 0) + 1.5**x,
        lambda m, x: m.flip(x) + 2 * m.flip(x, 1) + m.flip(x, (0, -1)) ** 2 + x[::-1, :, 5::-2].sum(),
        lambda m, x: m.broadcast_to(x[0, 0], (2, 3, 7)) + m.zeros_like(x[:2, :3]),
    ],
)
def test_numpys_names_have_numpys_meanings(function):
    x = noise((4, 6, 7))
    assert error(sg.jit(lambda x: function(sg, x))(x), np.asarray(function(np, x))) < 1e-5


def test_the_other_functions_do_what_they_say():
    x, at = noise((3, 5, 9)), np.array([0.25, 7.5, 20])
    shifted, ranks, medians, gathered, convolved = sg.jit(
        lambda x: (
            sg.shift(x, 2, -1),
            sg.ranks(x, 1),
            sg.median_filter(x, 3, 2),
            sg.gather(x, at, -1),
            sg.convolve_rows(x, TAPS),
        )
    )(x)
    assert error(shifted, np.pad(x, ((0, 0), (0, 0), (2, 0)))[..., :9]) == 0
    assert error(ranks, x.argsort(1).argsort(1)) == 0
    assert error(medians[..., 1:-1], np.median([x[..., :-2], x[..., 1:-1], x[..., 2:]], 0)) == 0
    assert error(gathered, np.apply_along_axis(lambda row: np.interp(at, range(9), row), 2, x)) < 1e-6
    assert error(convolved, np.apply_along_axis(np.convolve, 2, x, TAPS, "same")) < 1e-5


def test_matrices(put):
    a, b = noise((6, 1, 6)) + 4 * np.eye(6, dtype=np.float32)[:, None], noise((2, 1, 6), 1)

    @sg.jit
    def solve(a, b, damping):
        a, b = sg.planes_as_columns(a), sg.planes_as_columns(b)
        normal = (a.T @ a).add_diagonal(damping)
        results = [a.lu().solve(b), normal.cholesky().solve(b), (normal - sg.identity(6)).eigh()[0]]
        return [result.columns_as_planes((1, 6)) for result in results]

    matrix, right = a[:, 0].T.astype(float), b[:, 0].T
    normal = matrix.T @ matrix + 0.5 * np.eye(6)
    truths = [
        np.linalg.solve(matrix, right),
        np.linalg.solve(normal, right),
        np.linalg.eigvalsh(normal)[:, None] - 1,
    ]
    for found, truth in zip(solve(put(a), put(b), 0.5), truths, strict=True):
        assert error(found, truth.T[:, None]) < 1e-5


def test_a_custom_kernel_runs_and_its_exception_comes_through(put):
    source = """extern "C" __global__ void cube(float* result, const float* x, int n0, int n1, int n2) {
        const int i = blockIdx.x * blockDim.x + threadIdx.x, j = blockIdx.y * blockDim.y + threadIdx.y;
        const int at = (blockIdx.z * n1 + j) * n2 + i;
        if (i < n2 && j < n1) result[at] = x[at] * x[at] * x[at];
    }"""
    x = noise((3, 9, 40))
    assert error(sg.jit(sg.CustomKernel("cube", source, lambda x: x**3, halo=0))(put(x)), x**3) < 1e-6
    with pytest.raises(ZeroDivisionError):
        sg.jit(sg.CustomKernel("cube", source, lambda x: 1 // 0, halo=0), device="cpu")(put(x))


def test_floats_compile_nothing_and_whatever_the_trace_holds_does(put):
    offset = 1.0

    @sg.jit
    def f(x, scale, trips=2):
        return {
            "x": sg.repeat(trips, {"x": x, "n": 0}, lambda s: {"n": s["n"], "x": s["x"] * scale + offset})[
                "x"
            ]
        }

    x, before = put(np.ones(3, np.float32)), sg.cache_info().loads
    assert [float(f(x, scale)["x"][0]) for scale in (2.0, 3.0, np.float32(0.5))] == [7, 13, 1.75]
    assert sg.cache_info().loads == before + 1
    assert float(f(x, 2.0, trips=3)["x"][0]) == 15
    offset = 0.0
    assert float(f(x, 2.0)["x"][0]) == 4


def test_leading_axes_are_a_batch_and_broadcast(put):
    x, y = noise((2, 1, 3, 4, 5)), noise((3, 3, 4, 5), 1)
    product, total = sg.jit(lambda x, y: (x * y, (x * y).sum()))(put(x), put(y))
    assert error(product, x * y) < 1e-6 and error(total, (x * y).sum((2, 3, 4))) < 1e-5


def cgls(A, b, weights):
    def body(state):
        x, r, p, size = state
        q = weights * A(p)
        step = size / sg.vdot(q, q)
        s = A.T(weights * (r - step * q))
        return x + step * p, r - step * q, s + sg.vdot(s, s) / size * p, sg.vdot(s, s)

    s = A.T(weights**2 * b)
    x, r, *_ = sg.repeat(3, (sg.zeros(A.domain), weights * b, s, sg.vdot(s, s)), body)
    return x, r, sg.norm(r), A.column_sums()


def smoothed_sart(A, b, weights):
    def step(s, x):
        return (
            x + s.back(s.select(weights * b - b.mean(0)) - s(x)) / s.column_sums().sum() / A.row_sums().max()
        )

    def body(x):
        return A.subsets_of(7).fold(x + 0.1 * (sg.roll(x, 1, 1) + sg.median_filter(x, 3, 2)), step)

    return [sg.repeat(2, A.fbp(sg.convolve_rows(b, TAPS)), body)]


def stopped(A, b, weights):
    def body(iteration, x):
        iteration.stop_if(x.sum() > 50 * b.mean())
        return x + abs(A.fbp(b))

    return [sg.iterate(30, sg.zeros(A.domain), body)]


@pytest.mark.parametrize(
    ("function", "is_stacked"),
    [
        (cgls, True),
        (smoothed_sart, True),
        (stopped, False),
        (lambda A, b, _: [A.fbp(b) / b.max()], False),
        (lambda A, b, _: [sg.shift(A.fbp(b), 1, 0) + sg.pad(A.T(b), ((1, 0), (0, 0), (0, 0)))], False),
        (lambda A, b, _: [b[:22, :, :26].sum(0) + A.fbp(b)], False),
    ],
)
def test_2d_problems_share_their_launches_unless_that_would_mix_them(fan, put, function, is_stacked):
    compiled, weights = sg.jit(function), 1 + abs(noise(fan.range, 1))
    batch = noise((5, *fan.range)) + np.arange(5, dtype=np.float32).reshape(5, 1, 1, 1)
    alone = [compiled(fan, one, weights) for one in batch]
    for found, truth in zip(compiled(fan, put(batch), weights), zip(*alone), strict=True):
        assert error(found, np.array(truth)) < 1e-4
    assert (
        "constexpr int NZ = 5;" in "".join(compiled.plan(fan, batch, weights).cuda_sources())
    ) == is_stacked


def test_iterate_reports_stops_and_fails_on_nan(put):
    @sg.jit
    def root(square):
        def body(iteration, x):
            x = (x + square / x) / 2
            iteration.report("gap", abs(x * x - square).max())
            iteration.stop_if(abs(x * x - square).max() < 1e-4)
            return x

        return sg.iterate(50, square, body)

    heard = []
    assert error(root(put(np.float32([4, 9])), callback=heard.append), np.float32([2, 3])) < 1e-5
    assert heard[0] == (1, {"gap": pytest.approx(16)}) and len(heard) < 8
    with pytest.raises(FloatingPointError, match="iteration 1"):
        root(put(np.float32([4, 0])))
    with pytest.raises(ZeroDivisionError):
        root(put(np.float32([4, 9])), callback=lambda _: 1 // 0)
    nested = []
    root(put(np.float32([4, 9])), callback=lambda _: nested.append(root(put(np.float32([16, 25])))))
    assert error(nested[-1], np.float32([4, 5])) < 1e-5


def escaped():
    kept = []
    sg.jit(lambda x: kept.append(x) or x)(np.ones(2))
    return kept[0]


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        (lambda x: x + x[:, :2], ValueError, r"\[2, 3, 4\] and \[2, 2, 4\]"),
        (lambda x: sg.repeat(3, x, lambda x: x.sum()), ValueError, "turns the shape"),
        (lambda x: sg.repeat(3, (x, x), lambda state: state[0]), ValueError, "state like"),
        (lambda x: sg.repeat(3, x, lambda x: x.nonsense), AttributeError, "nonsense"),
        (lambda x: sg.repeat(x.sum(), x, abs), TypeError, "must be an int"),
        (lambda x: x if x.sum() > 0 else -x, TypeError, "no value"),
        (lambda x: x.sum(1), ValueError, "keepdims"),
        (lambda x: x[:, 1], ValueError, "leading axes"),
        (lambda x: sg.median_filter(x, 4, 0), ValueError, "odd"),
        (lambda x: x + escaped.tensor, ValueError, "another trace"),
    ],
)
def test_a_mistake_is_raised_at_the_users_line(mistake, kind, words):
    escaped.tensor = escaped()
    with pytest.raises(kind, match=words) as caught:
        sg.jit(mistake)(np.ones((2, 3, 4)))
    lines = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(caught.tb)]
    assert (__file__, mistake.__code__.co_firstlineno) in lines


def test_a_small_budget_and_streams_change_nothing(cone, put):
    def normal(x):
        return cone.T(cone(x)) + x

    x, tiled = put(noise(cone.domain)), sg.jit(normal, memory_budget="200KiB", streams=2)
    assert tiled.plan(x).is_tiled and error(tiled(x), sg.jit(normal)(x)) < 1e-5


def test_a_plan_with_a_budget_needs_no_such_device(cone):
    normal = sg.jit(lambda x: cone.T(cone(x)), device="cuda:98,99", memory_budget="200KiB")
    plan = normal.plan(noise(cone.domain))
    places = [memory["place"] for memory in json.loads(plan.to_json())["memory"]]
    assert str(plan).startswith("cuda plan") and "device 1" in places and plan.peak_device_bytes <= 200 << 10
    with pytest.raises(RuntimeError):
        normal(noise(cone.domain))


def test_the_cache_has_a_bound():
    double = sg.jit(lambda x: 2 * x)
    sg.set_cache_limit(3)
    try:
        assert [double(np.ones(size)).sum() for size in range(1, 7)] == [2, 4, 6, 8, 10, 12]
        assert sg.cache_info().plans == 3 and sg.cache_info().bytes > 0
    finally:
        sg.set_cache_limit(64)
    sg.clear_cache()
    assert sg.cache_info()[:2] == (0, 0)


def test_plans_have_the_users_names_and_lines_and_a_profile_its_times(fan):
    @sg.jit
    def descend(y):
        return sg.repeat(3, fan.T(y), lambda x: (x - 1e-3 * fan.T((fan(x) - y).named("misfit"))).named("x"))

    line = descend.__wrapped__.__code__.co_firstlineno + 2
    for y in [noise(fan.range), noise((4, *fan.range))]:
        planned, profiled = (json.loads(plan.to_json()) for plan in (descend.plan(y), descend.profile(y)))
        assert {"misfit", "x"} <= {buffer["name"] for buffer in planned["buffers"]}
        in_loop = [step for step in profiled["steps"] if step["loops"]]
        assert in_loop and all(step["lines"] == [f"{__file__}:{line}"] for step in in_loop)
        assert all(step["measured_seconds"] > 0 for step in in_loop) and planned["measured_seconds"] is None
