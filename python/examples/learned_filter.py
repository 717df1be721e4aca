"""Learns the filter of an FBP for noisy scans with few views, by gradient descent through `A.back`."""

import math

import torch

import sinograph as sg

SIDE, COLUMNS, VIEWS, STEPS = 64, 92, 45, 200
device = "cuda" if torch.cuda.is_available() else "cpu"
scan = sg.Scan.parallel(detector=(1, COLUMNS), angles_deg=range(0, 180, 180 // VIEWS))
A = sg.Projector(scan, sg.Grid(shape=(1, SIDE, SIDE)))


def discs(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Images of (count, 1, y, x), and their noisy projections."""
    line = torch.linspace(-1, 1, SIDE, device=device)
    x, y, radius, value = torch.rand(4, count, 5, 1, 1, device=device)
    inside = torch.hypot(line - x + 0.5, line[:, None] - y + 0.5) < 0.1 + 0.3 * radius
    images = (value * inside).sum(1, keepdim=True)
    exact = A(images)
    return images, exact + 2 * torch.randn_like(exact)


# The filter is the ramp times a window, which starts as one at each frequency.
ramp = torch.fft.rfftfreq(2 * COLUMNS, device=device).clamp(min=0.1 / COLUMNS)
window = torch.ones_like(ramp, requires_grad=True)


def fbp(b: torch.Tensor) -> torch.Tensor:
    filtered = torch.fft.irfft(torch.fft.rfft(b, 2 * COLUMNS) * ramp * window)[..., :COLUMNS]
    return math.pi / VIEWS * A.back(filtered)


torch.manual_seed(1)
optimizer = torch.optim.Adam([window], lr=0.02)
for _ in range(STEPS):
    images, b = discs(8)
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(fbp(b), images).backward()
    optimizer.step()

images, b = discs(64)
with torch.no_grad():
    ram_lak, hann, learned = (
        float((found - images).norm() / images.norm()) for found in (A.fbp(b), A.fbp(b, "hann"), fbp(b))
    )
print("the window, up to the Nyquist frequency:", *(f"{own:.2f}" for own in window[::13].tolist()))
print(
    f"on {device}, for new discs: ram-lak is {ram_lak:.1%} off, hann {hann:.1%}, the learned filter {learned:.1%}"
)
assert learned < 0.95 * hann
