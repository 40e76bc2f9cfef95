"""Each command and its Python function, on a small set and on one ten times as large: CPU time and peak memory."""

import shlex
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from benchmarks.harness import RESATTN, Bench, peer, show

_COUNTS, _SIDE, _FRAMES = (300, 3000), 96, 3
_NET = {"model": "mobilenetv3_large_100", "input_size": _SIDE}
_RECIPE = {"model": "attention_mini", "width": 0.25, "input_size": 32, "epochs": 2, "warmup_epochs": 0, "lr": 0.01}
_OWN = {name: f"mine.py:{name}" for name in ("loss", "optimizer", "augment", "callback")}
_OWN_FILE = """
import mxnet as mx
from nvidia.dali import fn

def loss(logits, targets, masks):
    return -(targets * logits.log_softmax()).sum(axis=1) + 0.1 * sum(mask.mean(axis=(1, 2, 3)) for mask in masks)

def optimizer():
    return mx.optimizer.LAMB()

def augment(images):
    return fn.erase(images, anchor=(8, 8), shape=(8, 8), axis_names="HW")

def callback(report):
    return {"twice": 2 * report.step}
"""


def _flags(options: dict[str, object]) -> str:
    return " ".join(f"--{name.replace('_', '-')} {value}" for name, value in options.items())


# A command, and any function that does the same. NEW is a fresh name, and `model` has loaded the run FITTED.
_WORK = {
    "im2rec": ("im2rec NEW PHOTOS", "resattn.pack('NEW', 'PHOTOS')"),
    "check": ("check SET", ""),
    "train": (f"train --data SET {_flags(_RECIPE)} --save-dir NEW", f"resattn.train(data='SET', **{_RECIPE})"),
    "train with own parts": (f"train --data SET {_flags(_RECIPE | _OWN)} --save-dir NEW", ""),
    "fit --head linear": (f"fit SET {_flags(_NET)} --head linear --save-dir NEW", ""),
    "fit": (f"fit SET {_flags(_NET)} --save-dir NEW", f"resattn.fit('SET', **{_NET})"),
    "audit": (f"audit SET {_flags(_NET)}", f"resattn.audit('SET', **{_NET})"),
    "evaluate": ("evaluate FITTED --data PHOTOS", "model.evaluate('PHOTOS')"),
    "predict": ("predict FITTED PHOTOS", "model.predict('PHOTOS')"),
    "explain": ("explain FITTED PHOTOS", ""),
    "report": ("report FITTED", ""),
    "threshold": ("threshold FITTED --unknown-fraction 0.2", "model.set_threshold(0.2)"),
    "export": ("export FITTED --preprocess 1", "model.export('NEW.onnx', preprocess=True)"),
    "export --int8": ("export FITTED --int8 --max-drop 1", "model.export('NEW.onnx', int8=True, max_drop=1)"),
    "masks": ("masks TRAINED PHOTOS", ""),
    "curves": ("curves TRAINED", ""),
    "compare": ("compare TRAINED", ""),
    "tune, two trials": (f"tune --data SET {_flags(_RECIPE)} --space space.yaml --trials 2 --study NEW", ""),
}
_WITHOUT_IMAGES = ("models", "doctor")


def run(bench: Bench) -> None:
    (bench.folder / "mine.py").write_text(_OWN_FILE)
    (bench.folder / "space.yaml").write_text("momentum: {low: 0.5, high: 0.9}\n")
    numbers = count()

    def named(text: str, images: int) -> str:
        for word in "PHOTOS", "SET", "FITTED", "TRAINED":
            text = text.replace(word, f"{word.lower()}{images}")
        return text.replace("NEW", f"new{next(numbers)}")

    def command(line: str, images: int) -> tuple[float, float]:
        finished = bench.run(*bench.empty_caches(), *RESATTN, *shlex.split(named(line, images)))
        return finished.cpu_seconds, finished.peak_megabytes

    def function(call: str, images: int) -> tuple[float, float]:
        setup = "model = resattn.load('FITTED')" if call.startswith("model") else ""
        finished = bench.run(*bench.empty_caches(), *peer("calling", named(setup, images), named(call, images)))
        return finished.answer, finished.peak_megabytes

    for images in _COUNTS:
        _write_bursts(bench.folder / f"photos{images}", images)
        command("im2rec SET PHOTOS", images)
        command(f"fit SET {_flags(_NET)} --head attention --save-dir FITTED", images)
        command(f"train --data SET {_flags(_RECIPE)} --save-dir TRAINED", images)
    for title, (line, call) in _WORK.items():
        ways = {title: partial(command, line)} | ({"  from Python": partial(function, call)} if call else {})
        for way, measure in ways.items():
            small, large = bench.interleaved({str(images): partial(measure, images) for images in _COUNTS}).values()
            show(f"{way}: CPU-seconds for {_COUNTS[0]} images", small[:, 0], 1)
            show("    ten times the images, over that", large[:, 0] / small[:, 0], 1)
            show("    their peak megabytes", large[:, 1], 0)
    for verb in _WITHOUT_IMAGES:
        found = bench.interleaved({verb: partial(command, verb, 0)})[verb]
        show(f"{verb}: CPU-seconds", found[:, 0], 1)
        show("    peak megabytes", found[:, 1], 0)


def _write_bursts(folder: Path, images: int) -> None:
    """Scenes of a few frames, whose class is the colour of a small mark."""
    random = np.random.default_rng(images)
    for scene in range(images // _FRAMES):
        colour, (x, y) = ("red", "green", "blue")[scene % 3], random.integers(12, _SIDE - 12, 2)
        picture = Image.fromarray(random.integers(60, 200, (5, 5, 3), np.uint8)).resize((_SIDE + 8, _SIDE + 8))
        ImageDraw.Draw(picture).ellipse((x, y, x + 6, y + 6), colour)
        (folder / colour).mkdir(parents=True, exist_ok=True)
        for frame, (left, top) in enumerate(random.integers(0, 9, (_FRAMES, 2))):
            picture.crop((left, top, left + _SIDE, top + _SIDE)).save(folder / colour / f"{scene}-{frame}.jpg")
