"""Exported files in OpenCV's runtime, which reads less of ONNX than ONNX Runtime does, and misreads some of it."""

import mxnet as mx
import numpy as np
import onnxruntime
import pytest
from mxnet.gluon import nn

from resattn.inference.export.graph import LOGITS
from resattn.inference.export.onnx.conversion import to_onnx
from resattn.inference.export.onnx.ood import add_unknown_output
from resattn.model.ood import ClassStatistics, Detector
from resattn.net.architecture import Architecture
from resattn.net.attention_head import WithAttentionHead
from resattn.net.graph.blocks import walk
from resattn.net.graph.internals import is_batch_norm, operator_options
from resattn.net.graph.nodes import Graph
from resattn.net.graph.shapes import initialize
from resattn.net.graph.stored import features_of
from resattn.net.units import chain
from resattn.net.zoo.convnext import ConvNeXt
from resattn.net.zoo.vit import Size, VisionTransformer

cv2 = pytest.importorskip("cv2", exc_type=ImportError, reason="OpenCV needs libGL")
SIZE = 32, 32


def built_in(name, **options):
    return lambda: Architecture(name, 3, not name.startswith("attention"), options).construct()


QUICK = {
    "mobilenet": built_in("mobilenetv3_small_100", add_masks=2),
    "post-activation": built_in("attention_small", unit="post-activation", width=0.25),
    "attention_mini": built_in("attention_mini", width=0.25),
    "attention_pointer": built_in("attention_pointer"),
    "attention head": lambda: WithAttentionHead(ConvNeXt(3, 8, (1, 1, 1)), 3),
    "one pixel": lambda: chain(nn.Conv2D(8, 32), nn.Conv2D(8, 3, padding=1, groups=8), nn.Dense(3)),
    "convnext": lambda: ConvNeXt(3, 8, (1, 1, 1), 2),
    "vit": lambda: VisionTransformer(3, Size(128, 1, 8, 4)),
    "dinov2": lambda: VisionTransformer(3, Size(128, 1, 14, 5, dino=True)),
}
SLOW = {
    "resnet": built_in("resnet18_v1b"),
    "efficientnet": built_in("efficientnet_b0"),
    "attention": built_in("attention", width=0.125),
    "spatial": built_in("attention", width=0.125, mask_activation="spatial", unit="resnext"),
}


def as_if_trained(build, images):
    """No layer is left at the zeros or ones that would hide it, and the BatchNorms know these images."""
    random = np.random.default_rng(0)
    initialize(net := build(), "net", SIZE, 3, mx.cpu())
    for name, parameter in net.collect_params().items():
        if not np.ptp(parameter.data().asnumpy()) and "running" not in name:
            parameter.set_data(parameter.data() + mx.nd.array(random.normal(0, 0.2, parameter.shape)))
    for norm in filter(is_batch_norm, walk(net)):
        operator_options(norm)["momentum"] = 0
    with mx.autograd.record():
        logits = net(mx.nd.array(images))
    logits.backward()  # where oneDNN writes the statistics
    mx.nd.waitall()
    return net


def exported(net, detector):
    symbol = mx.sym.identity(Graph.of(net(mx.sym.var("data"))).symbol(), name=LOGITS).softmax(name="probabilities")
    proto = to_onnx(symbol, {name: each.data() for name, each in net.collect_params().items()}, SIZE)
    if detector:
        add_unknown_output(proto, symbol, detector)
    return proto.SerializeToString()


@pytest.mark.parametrize("family", [*QUICK, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)])
def test_opencv_gives_mxnets_answers_with_and_without_the_flag(family):
    random = np.random.default_rng(0)
    images = random.normal(size=(24, 3, 4, 4)).repeat(8, 2).repeat(8, 3) + random.normal(size=(24, 3, 1, 1))
    images = images.astype(np.float32)
    net = as_if_trained((QUICK | SLOW)[family], images)
    logits, features = (each(mx.nd.array(images)) for each in (net, features_of(net)))
    expected, logits, features = logits.softmax().asnumpy(), logits.asnumpy(), features.asnumpy()
    statistics = ClassStatistics.of(features[:12], np.arange(12) % 3)
    weight = float(statistics.distances(features).std() / logits.std(axis=0).mean())
    scores = Detector(statistics, weight, 0, 0.5, 24).scores(logits, features)
    middle = np.sort(scores)[6:-6]
    threshold = middle[np.diff(middle).argmax() :][:2].mean()  # in the widest gap, which no rounding crosses
    # A transformer's class token is joined to one image only. The others also take a new batch size.
    batches = np.split(images, 24 if family in ("vit", "dinov2") else [1, 20])
    for detector in None, Detector(statistics, weight, threshold, 0.5, 24):
        runtime = cv2.dnn.readNetFromONNX(np.frombuffer(exported(net, detector), np.uint8))
        names, outputs = ["probabilities", "unknown"][: 1 + bool(detector)], []
        for batch in batches:
            runtime.setInput(batch)
            outputs.append([each.reshape(len(batch), -1).copy() for each in runtime.forward(names)])
        probabilities, *flags = map(np.concatenate, zip(*outputs, strict=True))
        assert np.abs(probabilities - expected).max() < 0.02 * expected.std(axis=0).mean()
        assert [each.ravel().tolist() for each in flags] == [(scores > threshold).tolist()] * bool(detector)


def test_the_gap_between_the_two_best_logits_is_zero_in_a_tie():
    net = chain(nn.GlobalAvgPool2D(), nn.Dense(3, weight_initializer=mx.init.Constant(mx.nd.eye(3))))
    initialize(net, "net", SIZE, 3, mx.cpu())
    logits = np.array([[5, 5, 1], [2, 2, 2], [1, 5, 4], [-9, -2, -5], [7, 1, 1]], np.float32)
    images = np.ascontiguousarray(np.broadcast_to(logits[..., None, None], (5, 3, *SIZE)))
    statistics = ClassStatistics(np.zeros((1, 3), np.float32), np.zeros((3, 1), np.float32))  # every distance is 1
    for gap in 0.5, 2, 4, 7:
        session = onnxruntime.InferenceSession(exported(net, Detector(statistics, 1, 1 - gap, 0.5, 5)))
        assert session.run(["unknown"], {"data": images})[0].tolist() == [each < gap for each in (0, 0, 1, 3, 6)]
