"""SHAPES BFLOAT16: print the least CPU-seconds of each fused convolution's forward pass and two gradients."""

import json
import sys
import time

import mxnet as mx

from resattn.net.fused.build import load_operators
from resattn.net.internals import apply_operator


def seconds(shape: list[int], bfloat16: int) -> float:
    side, inputs, outputs, kernel, stride = shape
    options = (
        f"x=0 filters=1 requires_grad=11 height={kernel} width={kernel} stride={stride} pad={kernel // 2} dilation=1"
    )
    options += f" rows={side // stride} columns={side // stride} channels={outputs}" + (
        " bfloat16=1" if bfloat16 else ""
    )
    symbol = apply_operator(
        "fused_convolution", [mx.sym.var("x"), mx.sym.var("w")], {"options": options}, symbolic=True
    )
    convolve = mx.nd.CachedOp(symbol, [("static_alloc", True)])
    x, filters = (
        mx.nd.random.normal(shape=sides) for sides in [(32, side, side, inputs), (outputs, inputs, kernel, kernel)]
    )
    dy, times = mx.nd.random.normal(shape=(32, side // stride, side // stride, outputs)), []
    x.attach_grad(), filters.attach_grad()
    for _ in range(8):
        began = time.process_time()
        with mx.autograd.record():
            y = convolve(x, filters)
        y.backward(dy)
        mx.nd.waitall()
        times.append(time.process_time() - began)
    return min(times)


if __name__ == "__main__":
    load_operators()
    print(json.dumps([seconds(shape, bfloat16=int(sys.argv[2])) for shape in json.loads(sys.argv[1])]))
