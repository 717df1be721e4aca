"""What a loop's body can ask for: its trip, a state for each subset, and a step on the host."""

import numpy as np
import pytest
from conftest import error, noise

import sinograph as sg


def test_a_trip_selects_its_own_number_and_takes_snapshots():
    @sg.jit
    def run(x, steps):
        def body(state):
            trip = sg.trip()
            x = state[0] * trip.select(steps) + trip.index / trip.count
            return x, trip.snapshot(state[1], x)

        return sg.repeat(6, (x, sg.zeros((3, *x.shape[1:]))), body)

    x, steps, iterates = noise((1, 4, 5)), noise((6,), 1), []
    last, snapshots = run(x, steps)
    for index, step in enumerate(steps):
        iterates.append(x := x * step + index / 6)
    assert error(last, x) < 1e-6 and error(snapshots, np.concatenate(iterates[1::2])) < 1e-6


def test_each_subset_keeps_its_own_state_and_reports(fan):
    subsets, reports = fan.subsets_of(12, "sequential"), []

    @sg.jit
    def run(b):
        def sweep(iteration, rays):
            def step(s, rays):
                iteration.report("views", s.filled_views().sum())
                return s.assign(rays, 2 * s.select(rays) + s.subset_index + 10 * s.trip.index)

            return subsets.fold(rays, step)

        return sg.iterate(2, b, sweep)

    b = noise(fan.range)
    found = run(b, callback=reports.append)
    assert len(subsets) == 4 and [report.scalars["views"] for report in reports] == [45, 45]
    assert error(found, 4 * b + 33 * (np.arange(45) % 4)[:, None, None]) < 1e-6


def test_a_host_step_gets_the_callers_kind_of_array(fan, put):
    b, seen = put(noise(fan.range)), []

    def denoise(x, strength):
        seen.append((type(x), x.shape, str(x.device)))
        return x / (1 + strength * abs(x))

    def solver(step):
        return sg.jit(lambda b: sg.repeat(3, fan.T(b), lambda x: step(x - 0.001 * fan.T(fan(x) - b), 0.5)))

    found = solver(lambda *own: sg.host_step(denoise, *own))(b)
    assert seen == [(type(b), fan.domain, str(b.device))] * 3
    assert error(found, solver(lambda x, strength: x / (1 + strength * abs(x)))(b)) < 1e-5


def test_a_host_step_takes_a_batch_problem_by_problem():
    x = noise((3, 1, 4, 5))
    found = sg.jit(lambda x: sg.host_step(lambda own: own - own.max(), 2 * x))(x)
    assert error(found, 2 * (x - x.max((2, 3), keepdims=True))) < 1e-6


def test_a_host_steps_mistakes_come_through():
    def fail(_):
        raise KeyError("mine")

    for function, kind, words in [
        (fail, KeyError, "mine"),
        (lambda x: x[1:], ValueError, r"shape \(3, 4\), not the shape \(2, 4\)"),
        (lambda x: None, ValueError, "not None"),
    ]:
        with pytest.raises(kind, match=words):
            sg.jit(lambda x, function: sg.host_step(function, x))(noise((3, 4)), function)


def test_the_parts_of_the_total_variation():
    x, field = noise((4, 5)), noise((2, 4, 5), 1)
    parts = sg.jit(sg.image_gradient)(x)
    for axis in (0, 1):
        assert error(parts[axis], np.diff(x, axis=axis, append=x.take([-1], axis))) < 1e-6
    assert np.vdot(x, sg.jit(sg.divergence)(list(field))) == pytest.approx(-np.vdot(parts, field), rel=1e-5)
    # Each plateau moves by half the regularization over its length.
    steps = np.repeat([1.0, 3.0], [4, 6])
    assert error(sg.jit(sg.denoise_tv)(steps, 0.6, 300), np.repeat([1.075, 2.95], [4, 6])) < 1e-5
