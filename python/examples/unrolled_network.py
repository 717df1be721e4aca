"""A small unrolled network that learns to reconstruct discs from 16 noisy views of a fan."""

import torch

import sinograph as sg

SIDE, STAGES, STEPS, BATCH = 32, 4, 150, 8
device = "cuda" if torch.cuda.is_available() else "cpu"
scan = sg.Scan.cone(
    detector=(1, 48),
    pixel_mm=2.0,
    source_to_axis_mm=100,
    source_to_detector_mm=200,
    angles_deg=[22.5 * view for view in range(16)],
)
A = sg.Projector(scan, sg.Grid(shape=(1, SIDE, SIDE)))


def discs(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Images of (count, 1, y, x), and their noisy projections."""
    line = torch.linspace(-1, 1, SIDE, device=device)
    x, y, radius, value = torch.rand(4, count, 5, 1, 1, device=device)
    inside = torch.hypot(line - x + 0.5, line[:, None] - y + 0.5) < 0.1 + 0.3 * radius
    images = (value * inside).sum(1, keepdim=True)
    exact = A(images)
    return images, exact + 0.3 * torch.randn_like(exact)


class Unrolled(torch.nn.Module):  # type: ignore[misc]
    """Each stage sees the image and the gradient of its misfit, and adds a correction."""

    def __init__(self) -> None:
        super().__init__()
        self.scale = 1 / float(A.T(A.row_sums()).max())
        self.stages = torch.nn.ModuleList(
            torch.nn.Sequential(
                torch.nn.Conv2d(2, 16, 3, padding=1), torch.nn.ReLU(), torch.nn.Conv2d(16, 1, 3, padding=1)
            )
            for _ in range(STAGES)
        )

    def forward(self, b: torch.Tensor) -> torch.Tensor:
        x = A.fbp(b)
        for stage in self.stages:
            x = x + stage(torch.cat([x, self.scale * A.T(A(x) - b)], dim=1))
        return x


torch.manual_seed(1)
network = Unrolled().to(device)
optimizer = torch.optim.Adam(network.parameters(), lr=3e-3)
for _ in range(STEPS):
    images, b = discs(BATCH)
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(network(b), images).backward()
    optimizer.step()

images, b = discs(64)
with torch.no_grad():
    fbp, learned = (float((found - images).norm() / images.norm()) for found in (A.fbp(b), network(b)))
print(f"on {device}, for new discs: FBP is {fbp:.1%} off, and the network {learned:.1%}")
assert learned < 0.6 * fbp
