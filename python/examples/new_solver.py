"""A new solver under `jit`: least squares with a smoothed TV, by accelerated gradient steps."""

import numpy as np

import sinograph as sg

scan = sg.Scan.parallel(detector=(1, 96), angles_deg=range(0, 180, 9))
A = sg.Projector(scan, sg.Grid(shape=(1, 64, 64)))
SMOOTHING = 0.02

State = tuple[sg.Tensor, sg.Tensor, sg.Tensor]


def tv_gradient(x: sg.Tensor) -> sg.Tensor:
    dy, dx = (sg.shift(x, -1, axis, "edge") - x for axis in (1, 2))
    length = sg.sqrt(dy**2 + dx**2 + SMOOTHING**2)
    return sg.shift(dy / length, 1, 1) - dy / length + sg.shift(dx / length, 1, 2) - dx / length


@sg.jit
def solve(b: sg.Tensor, regularization: float, iterations: int = 300) -> sg.Tensor:
    step = 1 / (A.T(A.row_sums()).max() + 8 * regularization / SMOOTHING)

    def body(iteration: sg.Iteration, state: State) -> State:
        old, ahead, count = state
        misfit = A(ahead) - b
        x = sg.maximum(ahead - step * (A.T(misfit) + regularization * tv_gradient(ahead)), 0)
        iteration.report("residual", sg.norm(misfit) / sg.norm(b))
        iteration.stop_if(sg.norm(x - old) < 1e-5 * sg.norm(x))
        return x, x + count / (count + 3) * (x - old), count + 1

    return sg.iterate(iterations, (sg.zeros(A.domain), sg.zeros(A.domain), sg.zeros(())), body)[0]


y, x = np.mgrid[-32:32, -32:32]
truth = (np.hypot(x, y) < 26)[None] - 0.5 * (np.maximum(abs(x - 6), abs(y)) < 9)
b = A(truth) + np.random.default_rng(1).normal(0, 0.5, A.range)


def error(volume: np.ndarray) -> float:
    return float(np.linalg.norm(volume - truth) / np.linalg.norm(truth))


print(solve.plan(b, 1.0).summary())
print(f"FBP of 20 views: {error(A.fbp(b)):.1%} off")
# The regularization is a float, so only the first call compiles.
for regularization in (0.0, 0.5, 2.0):
    reports: list[sg.Report] = []
    volume = solve(b, regularization, callback=reports.append)
    print(
        f"regularization {regularization}: {error(volume):.1%} off after {reports[-1].iteration} iterations"
    )
assert error(volume) < error(A.fbp(b)) / 3
