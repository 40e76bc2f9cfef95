"""The attention head: its formula, the map that it reads, and its twin that is trained in NumPy."""

import mxnet as mx
import numpy as np
import pytest
from scipy.special import softmax

from resattn.net.architecture import Architecture
from resattn.net.attention_head import AttentionHead, WithAttentionHead, head_input_shape
from resattn.net.compile import compile_frozen, compile_net
from resattn.net.graph.blocks import named_parameters
from resattn.net.graph.shapes import initialize
from resattn.net.graph.stored import features_of
from resattn.net.weights.loading import load_pretrained
from resattn.net.zoo.convnext import ConvNeXt
from resattn.net.zoo.vit import Size, VisionTransformer
from resattn.objectives.classification import Classification
from resattn.objectives.multilabel import Multilabel
from resattn.objectives.regression import Regression
from resattn.training.probes.attention import AttentionProbe, AttentionWeights

SIZE = 32, 48
FAMILIES = {
    "convnext": lambda: ConvNeXt(3, 8, (1, 1, 1)),
    "vit": lambda: VisionTransformer(3, Size(64, 1, 8, 4, dino=True)),
    "attention": lambda: Architecture("attention_small", 3, options={"width": 0.125}).construct(),
    "no sums": lambda: Architecture("attention_pointer", 3).construct(),
}
OBJECTIVES = [
    Classification(list("abc"), "cross-entropy"),
    Multilabel(list("abc"), "cross-entropy"),
    Regression(list("abc"), "mse"),
]


def head_with(weights):
    (head := AttentionHead(len(weights.bias))).initialize()
    head(mx.nd.zeros((1, 2, len(weights.gamma))))
    for parameter, values in zip(AttentionWeights.parameters_of(head), vars(weights).values(), strict=True):
        parameter.set_data(mx.nd.array(values))
    return head


def normalised(maps):
    return ((maps - maps.mean(2, keepdims=True)) / maps.std(2, keepdims=True)).astype(np.float32)


def with_head(family, random):
    initialize(net := WithAttentionHead(FAMILIES[family](), 3), "net", SIZE, 3, mx.cpu())
    weight = net.attention_head.score.weight
    weight.set_data(mx.nd.array(random.normal(0, 0.3, weight.shape)))
    return net


def test_a_logit_is_the_mean_score_plus_the_softmax_weighted_mean(random):
    weights, maps = AttentionWeights(*map(random.standard_normal, (5, 5, (3, 5), 3))), random.normal(2, 3, (4, 7, 5))
    scores = (normalised(maps) * weights.gamma + weights.beta) @ weights.weight.T + weights.bias
    expected = scores.mean(1) + (softmax(scores, axis=1) * scores).sum(1)
    np.testing.assert_allclose(head_with(weights)(mx.nd.array(maps)).asnumpy(), expected, atol=1e-4)
    np.testing.assert_allclose(weights(normalised(maps)), expected, atol=1e-4)


@pytest.mark.parametrize("objective", OBJECTIVES, ids=lambda each: each.name)
def test_the_probes_gradient_is_that_of_autograd(objective, random):
    maps, targets = normalised(random.normal(size=(4, 7, 5))), np.eye(3, dtype=np.float32)[[0, 1, 2, 0]]
    weights, kept = random.normal(size=(3, 6)).astype(np.float32), 2.0 * random.integers(0, 2, (4, 1, 5))
    probe = AttentionProbe(maps, objective, 0)  # which standardises `maps`
    variable = mx.nd.array(weights)
    variable.attach_grad()
    with mx.autograd.record():
        scores = mx.nd.dot(mx.nd.array(maps * kept), variable[:, :-1].T)
        logits = scores.mean(1) + (scores.softmax(axis=1) * scores).sum(1) + variable[:, -1]
        loss = objective.losses_of(logits, mx.nd.array(targets)).mean()
    loss.backward()
    np.testing.assert_allclose(probe.gradient(weights, np.arange(4), targets, kept), variable.grad.asnumpy(), atol=1e-4)


def test_the_block_gives_what_the_probe_has_learnt(random):
    maps, rows = random.normal(np.arange(6), 1, (40, 9, 6)), np.arange(40)
    probe = AttentionProbe(normalised(maps), OBJECTIVES[0], 0)
    fitted = probe.fit(rows, OBJECTIVES[0].targets(rows % 3))
    np.testing.assert_allclose(head_with(fitted)(mx.nd.array(maps)).asnumpy(), probe.predict(fitted, rows), atol=1e-4)


def test_dropout_leaves_no_offset_in_real_numbers(random):
    maps, rows = random.normal(size=(200, 196, 16)), np.arange(200)
    values = random.normal(0, 3, (200, 3)).astype(np.float32)
    maps[:, :, :12] += 0.05 * np.repeat(values, 4, axis=1)[:, None]
    probe = AttentionProbe(maps.astype(np.float32), OBJECTIVES[2], 0)
    assert np.abs((probe.predict(probe.fit(rows, values), rows) - values).mean(axis=0)).max() < 0.25


@pytest.mark.parametrize(
    ("model", "grid", "channels"),
    [
        ("convnext_tiny", (14, 20), 384),
        ("resnet50_v1b", (14, 20), 1024),
        ("mobilenetv3_large_100", (14, 20), 112),
        ("attention", (14, 20), 1024),
        ("dinov2_small", (16, 22), 384),
    ],
)
def test_the_head_reads_the_map_at_a_sixteenth_of_the_input(model, grid, channels):
    assert head_input_shape(Architecture(model, 3, photo=True).construct(), (224, 320)) == (*grid, channels)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_fused_net_has_the_same_logits_and_gradients(family, random):
    net, images = with_head(family, random), mx.nd.array(random.normal(size=(4, 3, *SIZE)))
    np.testing.assert_allclose(
        compile_frozen(net, SIZE, fused=True)(images).asnumpy(), net(images).asnumpy(), atol=1e-3
    )
    gradients = []
    for fused in False, True:
        network = compile_net(net, fused)
        with mx.autograd.record():
            loss = network(images).square().sum()
        loss.backward()
        gradients.append([each.grad().asnumpy() for each in AttentionWeights.parameters_of(net.attention_head)])
    for plain, fused in zip(*gradients, strict=True):
        assert np.linalg.norm(plain - fused) < 0.02 * np.linalg.norm(plain)


def test_the_features_are_those_of_the_linear_head(random):
    net, images = with_head("convnext", random), mx.nd.array(random.normal(size=(2, 3, *SIZE)))
    np.testing.assert_array_equal(features_of(net)(images).asnumpy(), features_of(net.classifier)(images).asnumpy())


def test_published_weights_load_whole_and_only_the_heads_are_new(random):
    net = with_head("convnext", random)
    published = {name: random.normal(size=each.shape) for name, each in named_parameters(net.classifier).items()}
    loaded = load_pretrained(net, published, "weights", keep_head=False)
    assert {name.rsplit(".", 2)[0] for name in loaded.fresh} == {"head", "attention_head"}
    np.testing.assert_allclose(
        named_parameters(net)["stem.0.weight"].data().asnumpy(), published["stem.0.weight"], 1e-6
    )
