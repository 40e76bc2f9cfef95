"""Heat maps, against Grad-CAM worked out by other means and on images whose evidence has a known place."""

import re
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import nn
from PIL import Image

import resattn
from resattn.inference.explain.attention_maps import attention_maps
from resattn.inference.explain.gradcam import GradCam
from resattn.net.architecture import Architecture
from resattn.net.graph.feature_maps import last_feature_maps
from resattn.net.graph.nodes import trace
from resattn.net.graph.shapes import initialize
from resattn.net.units import chain
from resattn.net.zoo.convnext import ConvNeXt
from resattn.net.zoo.vit import Size, VisionTransformer

SIZE = 32, 48
SPOTTER = """
from mxnet.gluon import nn

def build(outputs):
    net = nn.HybridSequential()
    net.add(nn.Conv2D(8, 2, 2), nn.BatchNorm(momentum=0.5), nn.Activation("relu"), nn.Dropout(0.1), nn.GlobalAvgPool2D())
    net.add(nn.BatchNorm(momentum=0.5), nn.Dense(outputs))
    return net
"""


def convolutional():
    body = chain(nn.Conv2D(8, 8, 8), nn.BatchNorm(), nn.Activation("relu"))
    head = chain(nn.Dense(12), nn.BatchNorm(), nn.Activation("tanh"), nn.Dropout(0.5), nn.Dense(3))
    return chain(body, head), body, lambda maps, _: head(maps), lambda maps: maps


def channels_last():
    net = ConvNeXt(3, 8, (1, 1))

    def body(images):
        return net.stages(net.stem(images.transpose((0, 2, 3, 1))))

    return net, body, lambda maps, _: net.head(maps), lambda maps: maps.transpose(0, 3, 1, 2)


def transformer(dino=False):
    net = VisionTransformer(3, Size(64, 2, 8, 4, dino))
    last = net.layers[1]

    def before(images):
        return net.layers[0](net.embeddings(images))

    def head(normed, images):
        x = before(images) + last.merge(last._attend(mx.nd, normed))
        tokens = net.layernorm(x + last.mlp(last.norm2(x)))
        return net.classifier(mx.nd.concat(tokens[:, 0], tokens[:, 1:].mean(axis=1)) if dino else tokens[:, 0])

    return net, lambda x: last.norm1(before(x)), head, lambda t: t[:, 1:].transpose(0, 2, 1).reshape(-1, 64, 4, 6)


@pytest.mark.parametrize("make", [convolutional, channels_last, transformer, lambda: transformer(dino=True)])
def test_gradcam_equals_finite_differences_through_the_nets_own_blocks(make):
    """The mean gradient along a place's channels is the slope when those channels are added at every place."""
    mx.random.seed(0)
    net, body, head, as_maps = make()
    initialize(net, "net", SIZE, 3, mx.cpu())
    for name, parameter in net.collect_params().items():
        if "running" in name:
            parameter.set_data(mx.nd.random.uniform(0.5, 1.5, parameter.shape))
    before = {name: parameter.data().asnumpy() for name, parameter in net.collect_params().items()}
    images = mx.nd.random.normal(shape=(2, 3, *SIZE))
    (found,) = GradCam(net, SIZE)(images, lambda logits: [2, 0])
    for name, parameter in net.collect_params().items():
        np.testing.assert_array_equal(parameter.data().asnumpy(), before[name])
    for image, own, output in zip(images.split(2, axis=0), found, [2, 0], strict=True):
        values = body(image).asnumpy()
        positions, maps = as_maps(np.arange(values.size).reshape(values.shape))[0], as_maps(values)[0]
        steps = np.zeros((24, values.size))
        for step, channels in zip(steps, maps.reshape(-1, 24).T, strict=True):
            step[positions] = 0.002 * channels[:, None, None]
        up, down = (
            head(mx.nd.array(values + sign * steps.reshape(24, *values.shape[1:])), image.repeat(24, axis=0)).asnumpy()
            for sign in (1, -1)
        )
        expected = (up - down)[:, output].reshape(4, 6) / 0.004 / 24
        np.testing.assert_allclose(own, expected, atol=0.01 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("name", "grid"),
    [
        ("attention_mini", 8),
        ("mobilenetv3_small_100", 2),
        *(pytest.param(name, 2, marks=pytest.mark.slow) for name in ("attention", "efficientnet_b0", "vgg11_bn")),
    ],
)
def test_the_last_map_is_found(name, grid):
    (places,) = last_feature_maps(trace(Architecture(name, 3, photo=True).construct()), (64, 64)).values()
    assert (places.axes, places.grid) == ((2, 3), (grid, grid))


def spotted(**spots):
    """Grey, 24 x 40, with a square of 6 at each colour's row and column."""
    pixels = np.random.default_rng(sum(map(sum, spots.values()))).integers(90, 110, (24, 40, 3), np.uint8)
    for colour, (row, column) in spots.items():
        pixels[row : row + 6, column : column + 6] = 255 * np.eye(3)[["red", "green", "blue"].index(colour)]
    return pixels


def share_at(heat, row, column):
    return heat[row : row + 6, column : column + 6].mean() / (heat.mean() + 1e-9)


@pytest.mark.learns
@pytest.mark.parametrize("task", ["classification", "multilabel", "regression"])
def test_the_heat_lies_on_the_evidence_for_the_chosen_output(cli, refusal, task):
    random, rows = np.random.default_rng(0), ["file,blue,red"]
    for number in range(64):
        has = [number % 2, 1 - number % 2 if task == "classification" else number // 2 % 2]
        spots = {colour: random.integers(0, (18, 34)) for colour in np.compress(has, ["blue", "red"])}
        Image.fromarray(spotted(**spots)).save(f"{number}.png")
        rows.append(f"{number}.png,{has[0]},{has[1]}")
    Path("labels.csv").write_text("\n".join(rows))
    Path("mine.py").write_text(SPOTTER)
    resattn.pack("set", "labels.csv", task=task, num_thread=1)
    flags = {"model": "mine.py", "epochs": 4, "warmup_epochs": 0, "batch_size": 8, "shift": 0, "tensorboard": False}
    resattn.train(data="set", save_dir="r", optimizer="adam", lr=0.03, device="cpu", **flags)
    model, both = resattn.load("r/last"), spotted(red=(2, 4), blue=(14, 30))
    predicted = model.predict(both)
    (red,), (blue,) = model.explain(both, target="red"), model.explain([both], target=0)
    assert (red.shape, red.min(), red.max()) == ((24, 40), pytest.approx(0.25, abs=0.25), 1)
    assert share_at(red, 2, 4) > 3 * max(1, share_at(red, 14, 30))
    assert share_at(blue, 14, 30) > 3 * max(1, share_at(blue, 2, 4))
    wide = np.pad(spotted(blue=(14, 30)), ((0, 0), (10, 10), (0, 0)), "edge")  # whose margins the crop drops
    assert share_at(model.explain(wide)[0], 14, 30) > 3
    np.testing.assert_array_equal(model.crop(wide)[0], spotted(blue=(14, 30)))
    np.testing.assert_array_equal(model.predict(both), predicted)
    assert model.explain([]).shape == (0, 24, 40)
    if task != "classification":
        cli("report", "r/last")
        sections = re.findall(r'<section id="(.*?)"', Path("report.html").read_text())[2:-1]
        assert sections == (["scatter"] if task == "regression" else ["precision-recall", "calibration", "coverage"])
    if task == "multilabel":  # in a table that has only one of the tags
        Path("some.csv").write_text("file,tags\n0.png,\n1.png,blue")
        assert [(row["truth"], row["prediction"]) for row in model.evaluate("some.csv").rows()] == [
            ("", ""),
            ("blue",) * 2,
        ]
    if task == "classification":
        Path("numbered.lst").write_text("0\t1\t0.png\n1\t0\t1.png\n")
        assert [row["truth"] for row in model.evaluate("numbered.lst").rows()] == ["red", "blue"]
        printed = cli("explain", "r", "1.png", "mine.py", "--target", "red", "-o", "e.svg", status=1)
        assert "skipped mine.py" in printed.err and "heat: red" in Path("e.svg").read_text()
        assert "no class 'rad'; did you mean red?" in refusal("explain", "r", "1.png", "--target", "rad")
        assert "has no attention masks" in refusal("explain", "r", "1.png", "--method", "masks")


def test_an_attention_net_is_explained_by_its_masks_and_a_grade_by_its_one_output(train, shapes):
    train("r", "--loss", "mse", "--lr", 0.002, "--epochs", 1, "--input-size", 32)
    model, file = resattn.load("r"), shapes.parent / "images/test/2/0.png"
    heat = model.explain([file] * 2, method="masks")
    stages = attention_maps(model, next(model.batches([file.read_bytes()])))
    masks = [np.asarray(Image.fromarray(stage.mask[0]).resize((32, 32), Image.BILINEAR)) for stage in stages]
    assert (heat.shape, heat.min(), heat.max()) == ((2, 32, 32), 0, 1)
    assert np.corrcoef(heat[1].ravel(), sum(mask / np.ptp(mask) for mask in masks).ravel())[0, 1] > 0.999
    np.testing.assert_array_equal(model.explain(file), model.explain(file, target=0))
    for message, options in {
        "one output for all its classes": {"target": "2"},
        "the same for every output": {"method": "masks", "target": 0},
        "no method 'lime'": {"method": "lime"},
    }.items():
        with pytest.raises(resattn.EngineError, match=message):
            model.explain(file, **options)
