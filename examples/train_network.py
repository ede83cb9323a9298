"""Trains a PyTorch network whose activation is a kernel: a curve that each neuron learns.

Usage: python examples/train_network.py [cpu | cuda]
"""

import sys

import torch

import vyre_mlir as vy
from vyre_mlir import lang as vl

Matrix = vl.Array[vl.f32, 2]
REACH, KNOTS, WIDTH = 3.0, 12, 16


@vy.torch_op
@vy.kernel(workgroup=(WIDTH, 16))
def follow_curves(x: Matrix, heights: Matrix, out: Matrix):
    """Each column has straight lines between its heights, which span −REACH to REACH."""
    row, column = vl.global_id(1), vl.global_id(0)
    place = (x[row, column] + REACH) / (2 * REACH) * (KNOTS - 1)
    knot = int(vl.clamp(place, 0, KNOTS - 2))
    low, high = heights[column, knot], heights[column, knot + 1]
    out[row, column] = low + (place - knot) * (high - low)


def follow_curves_in_pytorch(x, heights):
    place = (x + REACH) / (2 * REACH) * (KNOTS - 1)
    knot = place.clamp(0, KNOTS - 2).long()
    return torch.lerp(heights.T.gather(0, knot), heights.T.gather(0, knot + 1), place - knot)


class Curves(torch.nn.Module):
    def __init__(self):
        super().__init__()
        ramp = torch.linspace(-REACH, REACH, KNOTS).relu()
        self.heights = torch.nn.Parameter(ramp.repeat(WIDTH, 1))

    def forward(self, x):
        return follow_curves(x, self.heights, torch.empty_like(x))


def spirals(count, device):
    """Points on two arms that wind around each other, and the arm of each."""
    arm, radius = torch.arange(count) % 2, 0.3 + 2.2 * torch.rand(count)
    angle = 4 * radius + torch.pi * arm
    points = radius[:, None] * torch.stack([angle.cos(), angle.sin()], 1)
    return (points + 0.05 * torch.randn(count, 2)).to(device), arm.to(device)


def check_gradients(device):
    x = torch.randn(100, WIDTH, device=device, requires_grad=True)
    heights = torch.randn(WIDTH, KNOTS, device=device, requires_grad=True)
    results = follow_curves(x, heights, torch.empty_like(x)), follow_curves_in_pytorch(x, heights)
    ours, theirs = (torch.autograd.grad(it.sin().sum(), (x, heights)) for it in results)
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)


def main(device="cpu"):
    torch.manual_seed(0)
    check_gradients(device)
    layers = torch.nn.Linear(2, WIDTH), Curves(), torch.nn.Linear(WIDTH, WIDTH), Curves()
    network = torch.nn.Sequential(*layers, torch.nn.Linear(WIDTH, 2)).to(device)
    optimizer = torch.optim.Adam(network.parameters(), lr=0.02)
    for _ in range(300):
        points, arms = spirals(256, device)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(points), arms).backward()
        optimizer.step()

    points, arms = spirals(2000, device)
    accuracy = (network(points).argmax(1) == arms).float().mean().item()
    assert accuracy > 0.97
    print(f"The network puts {accuracy:.1%} of 2,000 new points on the right arm.")


if __name__ == "__main__":
    main(*sys.argv[1:])
