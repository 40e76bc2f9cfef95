"""Exported files flag the images that `predict` flags."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from support import execute

import resattn

pytestmark = pytest.mark.usefixtures("own_feature_cache")

OWN_NET = """
from mxnet.gluon import nn

def build(classes):
    net = nn.HybridSequential()
    net.add(nn.Conv2D(12, 3, activation="relu"), nn.Conv2D(classes, 1), nn.GlobalAvgPool2D(), nn.Flatten())
    return net
"""


def pixels_of(files):
    return np.stack([np.asarray(Image.open(file), np.float32).transpose(2, 0, 1) for file in files])


@pytest.mark.learns
def test_the_exported_script_prints_the_flag(plain_run, new_images):
    model = resattn.load(plain_run())
    model.set_threshold()
    model.export("m.onnx", preprocess=True)
    files = [new_images / "stripes/0.png", min((new_images / "new/0").iterdir(), key=model.unknown_score)]
    lines = execute(sys.executable, "m_predict.py", *files).splitlines()
    assert [line.split("\t")[3] for line in lines] == ["unknown", "known"]


@pytest.mark.learns
@pytest.mark.parametrize("method", ["weights", "static"])
def test_an_int8_file_keeps_the_flag_and_is_scored_itself(plain_run, new_images, monkeypatch, method):
    model, files = (
        resattn.load(plain_run()),
        [*sorted((new_images / "stripes").iterdir()), *sorted((new_images / "new").rglob("*.png"))],
    )
    model.set_threshold()
    flags = model.unknown(files)
    monkeypatch.setattr(model, "network_with_features", None)  # the score before and after is ONNX Runtime's
    model.export("m.onnx", int8=True, int8_method=method, max_drop=1)
    (unknown,) = onnxruntime.InferenceSession("m.onnx").run(["unknown"], {"data": pixels_of(files)})
    assert unknown[:10].all() and np.mean(unknown == flags) > 0.9 and abs(unknown.mean() - flags.mean()) < 0.04


@pytest.mark.learns
def test_a_head_that_is_a_convolution_is_exported_with_the_flag(cli, train, new_images):
    Path("mine.py").write_text(OWN_NET)
    train("run", "--model", "mine.py:build", "--width", 1)
    model, files = resattn.load("run"), sorted((new_images / "new").rglob("*.png"))
    model.set_threshold(0.3)
    model.export("m.onnx")
    (unknown,) = onnxruntime.InferenceSession("m.onnx").run(["unknown"], {"data": pixels_of(files)})
    assert unknown.any() and not unknown.all() and unknown.tolist() == model.unknown(files).tolist()
