"""Plug-and-play: a PyTorch denoiser stands in for a penalty's proximal step, inside a compiled loop."""

import torch

import sinograph as sg

SIDE, ITERATIONS = 48, 60
device = "cuda" if torch.cuda.is_available() else "cpu"
A = sg.Projector(sg.Scan.parallel(detector=(1, 68), angles_deg=range(0, 180, 12)), sg.Grid((1, SIDE, SIDE)))


def discs(count: int) -> torch.Tensor:
    """Images of (count, 1, y, x)."""
    line = torch.linspace(-1, 1, SIDE, device=device)
    x, y, radius, value = torch.rand(4, count, 5, 1, 1, device=device)
    inside = torch.hypot(line - x + 0.5, line[:, None] - y + 0.5) < 0.1 + 0.3 * radius
    return (value * inside).sum(1, keepdim=True)


# The network learns the noise in an image. It never sees a scan, so any trained denoiser would do.
torch.manual_seed(1)
layers = [torch.nn.Conv2d(*channels, 3, padding=1) for channels in [(1, 16), (16, 16), (16, 16), (16, 1)]]
network = torch.nn.Sequential(*(own for layer in layers for own in (torch.nn.ReLU(), layer)))[1:].to(device)
optimizer = torch.optim.Adam(network.parameters(), lr=3e-3)
for _ in range(400):
    images = discs(8)
    noise = 0.1 * torch.randn_like(images)
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(network(images + noise), noise).backward()
    optimizer.step()


def denoise(x: torch.Tensor, strength: torch.Tensor) -> torch.Tensor:
    """It gets PyTorch's tensors, on the GPU if the call's are."""
    with torch.no_grad():
        return x - strength * network(x)


@sg.jit
def solve(b: sg.Tensor, strength: float) -> sg.Tensor:
    step = 1 / sg.operator_norm(A, A.domain) ** 2

    def body(x: sg.Tensor) -> sg.Tensor:
        x = sg.repeat(3, x, lambda x: sg.maximum(x - step * A.T(A(x) - b), 0))
        return sg.host_step(denoise, x, strength)

    return sg.repeat(ITERATIONS, sg.zeros(A.domain), body)


truth = discs(4)
exact = A(truth)
b = exact + torch.randn_like(exact)
fbp, plain, denoised = (
    float((found - truth).norm() / truth.norm()) for found in (A.fbp(b), solve(b, 0.0), solve(b, 0.5))
)
print(
    f"on {device}, from 15 views: FBP is {fbp:.1%} off, least squares {plain:.1%}, with the denoiser {denoised:.1%}"
)
assert denoised < 0.8 * plain
