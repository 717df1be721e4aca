"""Segments a disc with holes from only 60 degrees of a fan: the Helsinki Tomography Challenge 2022.

    limited_angle.py SCAN OUTPUT.npy

It knows that the sample is a disc of one material, with a solid rim. The disc's place and size, and
the material's beam hardening, come from the sinogram. docs/gradients.md says what was tuned.
"""

import sys

import numpy as np

import sinograph as sg

# The weights of the TV and of the pull toward solid or empty, for a misfit in mm.
SMOOTHNESS, PULL = 10.0, 10.0
SWEEPS, SUBSET = 150, 8
# A line integral that is clearly above the air's noise, and the share of the radius without holes.
SHADOW, RIM = 0.15, 0.12


def rays_of(scan: sg.Scan) -> np.ndarray:
    """For each view and column, the (u, v, w) of the ray's line u x + v y = w, with a unit normal."""
    source, middle, across, _ = scan.vectors.reshape(-1, 4, 1, 3).swapaxes(0, 1)
    columns = np.arange(scan.shape[2])[:, None] - (scan.shape[2] - 1) / 2
    normals = np.cross(middle + columns * across - source, [0, 0, 1])
    normals /= np.linalg.norm(normals, axis=-1, keepdims=True)
    return np.dstack([normals[..., :2], (normals * source).sum(-1)])


def fitted_disc(rays: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, float]:
    """The center and the radius of the circle that the outermost rays of each shadow touch."""
    shadow, views = b > SHADOW, np.arange(len(b))
    first, last = rays[views, shadow.argmax(1)], rays[views, -1 - shadow[:, ::-1].argmax(1)]
    tangents = np.concatenate([-first, last])
    *center, radius = np.linalg.lstsq(np.c_[tangents[:, :2], np.ones(len(tangents))], tangents[:, 2])[0]
    return np.array(center), float(radius)


def path_lengths(b: np.ndarray, distances: np.ndarray, radius: float) -> np.ndarray:
    """Undoes the beam hardening, by a parabola through the rays that cross only the rim or the air."""
    chords = 2 * np.sqrt(np.maximum(radius**2 - distances**2, 0))
    known = distances > (1 - RIM) * radius
    return np.asarray(np.polyval(np.polyfit(b[known], chords[known], 2), b))


State = tuple[sg.Tensor, sg.Tensor, sg.Tensor]


@sg.jit
def solid_share(
    A: sg.Projector, lengths: sg.Tensor, disc: sg.Tensor, smoothness: float, pull: float
) -> sg.Tensor:
    """Accelerated descent on ordered subsets, between 0 and the disc. The pull grows with the sweeps."""
    subsets, rounding = A.subsets_of(SUBSET), 0.1
    step = 1 / (A.T(A.row_sums()).max() + 4 * smoothness / rounding) / 2

    def sweep(state: State) -> State:
        old, ahead, count = state
        trip = sg.trip()

        def objective(x: sg.Tensor, s: sg.Projector) -> sg.Tensor:
            misfit = len(subsets) * sg.norm(s(x) - s.select(lengths)) ** 2
            variation = sg.sqrt(sum(part**2 for part in sg.image_gradient(x)) + rounding**2).sum()
            return misfit + smoothness * variation + pull * trip.index / trip.count * (x * (1 - x)).sum()

        x = subsets.fold(ahead, lambda s, x: sg.clip(x - step * sg.grad(objective)(x, s), 0, disc))
        return x, x + count / (count + 3) * (x - old), count + 1

    return sg.repeat(SWEEPS, (disc, disc, sg.zeros(())), sweep)[0]


def main(scan: str, output: str) -> None:
    b, A = sg.load(scan)
    rays = rays_of(A.scan)
    center, radius = fitted_disc(rays, b[:, 0])
    lengths = path_lengths(b[:, 0], abs(rays[..., :2] @ center - rays[..., 2]), radius)
    _, height, width = A.domain
    voxel = A.grid.voxel_mm[2]
    y, x = (voxel * (np.arange(side) - (side - 1) / 2) for side in (height, width))
    disc = np.clip((radius - np.hypot(x - center[0], y[:, None] - center[1])) / voxel + 0.5, 0, 1)
    solid = solid_share(A, lengths[:, None], disc[None], SMOOTHNESS, PULL)[0] > 0.5
    np.save(output, solid)
    print(
        f"a disc of {2 * radius:.2f} mm at {center.round(2)}, {1 - solid.sum() / disc.sum():.1%} of it holes"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
