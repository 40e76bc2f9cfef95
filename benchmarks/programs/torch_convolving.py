"""SHAPES BFLOAT16: print the least CPU-seconds of each convolution's forward pass and two gradients in oneDNN."""

import json
import sys
import time

import torch


def seconds(shape: list[int], dtype: torch.dtype) -> float:
    side, inputs, outputs, kernel, stride = shape

    def normal(*sides: int) -> torch.Tensor:
        return torch.randn(sides, dtype=dtype).to(memory_format=torch.channels_last)

    x, filters = (
        normal(32, inputs, side, side).requires_grad_(),
        normal(outputs, inputs, kernel, kernel).requires_grad_(),
    )
    dy, times = normal(32, outputs, side // stride, side // stride), []
    for _ in range(8):
        began = time.process_time()
        y = torch.mkldnn_convolution(x, filters, None, [kernel // 2] * 2, [stride] * 2, [1, 1], 1)
        torch.autograd.grad(y, (x, filters), dy)
        times.append(time.process_time() - began)
    return min(times)


if __name__ == "__main__":
    dtype = torch.bfloat16 if int(sys.argv[2]) else torch.float32
    print(json.dumps([seconds(shape, dtype=dtype) for shape in json.loads(sys.argv[1])]))
