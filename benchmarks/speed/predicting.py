"""Predicting from JPEG files, in images a CPU-second, against ONNX Runtime and OpenVINO on our own export."""

import json
from collections.abc import Callable
from dataclasses import asdict
from functools import partial

import numpy as np

from benchmarks.harness import ON_GPU, Bench, Throughput, not_run, peer, show
from benchmarks.pytorch import compare, peer_in_venv, precisions
from resattn import api

_MODELS = ("resnet50_v1b", "convnext_tiny", "mobilenetv3_large_100")
_FILES = 16


def run(bench: Bench) -> None:
    if ON_GPU:
        not_run("predicting", "its peers are set up for a CPU")
        return
    for name in _MODELS:
        for title, bfloat16 in precisions(name):
            _measure(bench, name, title, bfloat16)


def _measure(bench: Bench, name: str, title: str, bfloat16: int) -> None:
    model, photos = api.load(name), bench.photos((500, 375), _FILES)
    exported, transform = bench.folder / f"{name}.onnx", json.dumps(asdict(model.spec.transform))
    if not exported.exists():
        model.export(exported)

    def timed(command: list[object], batch: int) -> Callable[[], Throughput]:
        flags = "--batch", batch, "--bfloat16", bfloat16
        return partial(bench.throughput, *command, *flags, batch=_FILES, first=1, last=4)

    # ONNX Runtime has no bfloat16 convolutions on x86, so it takes part in float32 at either precision.
    theirs = {
        (runtime, batch): timed(peer_in_venv("onnx_predicting", runtime, exported, photos, transform), batch)
        for runtime in ("ONNX Runtime", "OpenVINO")
        for batch in (1, _FILES)
    }
    speeds = {key: measure().speed for key, measure in theirs.items()}
    # Given many files, a peer may still take them one at a time.
    fastest = {most: max((key for key in speeds if key[1] <= most), key=speeds.__getitem__) for most in (_FILES, 1)}
    ours = {f"ours {batch}": timed(peer("predicting", name, photos), batch) for batch in fastest}
    found = bench.interleaved(ours | {str(key): theirs[key] for key in fastest.values()})
    for batch, key in fastest.items():
        show(
            f"{title}, {'one call for each file' if batch == 1 else 'in a batch'}",
            np.transpose(found[f"ours {batch}"])[0],
            1,
        )
        compare(found[f"ours {batch}"], f"{key[0]} at batch size {key[1]}", found[str(key)])
