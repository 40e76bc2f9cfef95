"""Attention-56's convolutions, forward and backward at batch 32, against the oneDNN in PyTorch, shape by shape."""

import json
from functools import partial

import numpy as np

from benchmarks.harness import ON_GPU, Bench, not_run, peer, show
from benchmarks.pytorch import precisions, torch_peer

# The input's side, the channels in and out, the kernel and the stride.
_UNITS = [(32, 128), (16, 256), (8, 512), (4, 1024)]
_SHAPES = [
    *(
        shape
        for side, wide in _UNITS
        for shape in [(side, wide, wide // 4, 1, 1), (side, wide // 4, wide // 4, 3, 1), (side, wide // 4, wide, 1, 1)]
    ),
    *((side, wide, wide, 1, 1) for side, wide in _UNITS[:3]),  # in the masks
    *(
        shape
        for side, wide in _UNITS[:3]
        for shape in [(side, wide // 2, wide // 2, 3, 2), (side, wide, 2 * wide, 1, 2)]
    ),
]


def run(bench: Bench) -> None:
    if ON_GPU:
        not_run("products", "they are for a CPU")
        return

    def seconds(command: list[object]) -> list[float]:
        return bench.run(*command).answer

    for title, bfloat16 in precisions("our speed over oneDNN's"):
        arguments = "convolving", json.dumps(_SHAPES), bfloat16
        found = bench.interleaved(
            {"ours": partial(seconds, peer(*arguments)), "oneDNN": partial(seconds, torch_peer(*arguments))}
        )
        print(title)
        for (side, inputs, outputs, kernel, stride), ratios in zip(
            _SHAPES, np.transpose(found["oneDNN"] / found["ours"]), strict=True
        ):
            show(
                f"  {kernel} x {kernel}, stride {stride}, from {inputs} to {outputs} channels, on {side} x {side}",
                ratios,
            )
