"""Calls a kernel between two PyTorch operations on a side stream, and then in a CUDA graph.

Usage: python examples/pytorch_stream.py
"""

import math

import torch

import vyre_mlir as vy
from vyre_mlir import lang as vl


@vy.kernel
def bias_silu(x: vl.Array[vl.f32, 2], bias: vl.Array[vl.f32]):
    column, row = vl.global_id(0), vl.global_id(1)
    value = x[row, column] + bias[column]
    x[row, column] = value / (1 + math.exp(-value))


def layer(x, weights, bias):
    hidden = x @ weights
    bias_silu(hidden, bias)  # It runs on the current stream, with no copy and no wait.
    return hidden.sum(dim=1)


def check(result, x, weights, bias):
    expected = torch.nn.functional.silu(x @ weights + bias).sum(dim=1)
    torch.testing.assert_close(result, expected, rtol=1e-4, atol=1e-3)


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x, weights, bias = (torch.randn(it, device=device) for it in [(512, 64), (64, 256), (256,)])
    if device == "cpu":
        check(layer(x, weights, bias), x, weights, bias)
        print("PyTorch has no GPU here, so the layer ran on tensors on the CPU")
        return

    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        result = layer(x, weights, bias)
    torch.cuda.current_stream().wait_stream(side)
    check(result, x, weights, bias)
    print("The layer ran on a side stream")

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = layer(x, weights, bias)
    x.normal_()
    graph.replay()
    check(result, x, weights, bias)
    print("The layer ran in a CUDA graph, on new data")


if __name__ == "__main__":
    main()
