"""The attention nets, and how a net is named and stored."""

import json
import sys

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import nn
from support import ROOT, execute, photo

from resattn.net.architecture import Architecture
from resattn.net.attention import Attention, attention_module
from resattn.net.attention_net import get_attention_cifar, get_attention_net
from resattn.net.graph.blocks import named_parameters, walk
from resattn.net.mini import get_attention_mini, start_as_identity, whiten


def trainable(net, side):
    graph = net(mx.sym.var("data"))
    shapes = graph.infer_shape(data=(1, 3, side, side))[0]
    return sum(np.prod(shape) for name, shape in zip(graph.list_arguments(), shapes, strict=True) if name != "data")


@pytest.mark.parametrize(
    ("layers", "count"),
    [(56, 7_467_370), (92, 12_646_506), (128, 13_905_770), (164, 17_124_970), (236, 23_563_370), (452, 43_783_274)],
)
def test_the_cifar_nets_have_the_documented_parameter_counts(layers, count):
    assert trainable(get_attention_cifar(10, num_layers=layers), 32) == count


@pytest.mark.parametrize(("layers", "count"), [(56, 31_810_728), (92, 52_466_344)])
def test_the_imagenet_nets_have_the_documented_parameter_counts(layers, count):
    assert trainable(get_attention_net(1000, num_layers=layers), 224) == count


@pytest.mark.parametrize(
    ("build", "size"), [(get_attention_cifar, (5, 3)), (get_attention_cifar, (33, 20)), (get_attention_net, (71, 50))]
)
def test_any_size_works_and_hybridizing_changes_nothing(build, size):
    net, images = build(7, width=0.125), mx.nd.random.normal(shape=(2, 3, *size))
    net.initialize()
    plain = net(images).asnumpy()
    net.hybridize()
    assert plain.shape == (2, 7)
    np.testing.assert_allclose(net(images).asnumpy(), plain, rtol=1e-4, atol=1e-6)


def test_a_module_multiplies_its_trunk_by_one_plus_a_soft_mask():
    module, x = attention_module(8, 2, 1, 2, 1), mx.nd.random.normal(shape=(2, 8, 9, 9))
    module.initialize(mx.init.MSRAPrelu())
    (attention,) = (block for block in walk(module) if isinstance(block, Attention))
    mask, trunk = attention.mask(x).asnumpy(), attention.trunk(x).asnumpy()
    assert 0 <= mask.min() < mask.max() <= 1
    np.testing.assert_allclose(attention(x).asnumpy(), (1 + mask) * trunk, rtol=1e-6)


def test_whitening_decorrelates_the_patches():
    net = Architecture("attention_mini", 3).build((16, 16), mx.cpu())
    smooth = np.stack([np.asarray(photo(16, 16, seed)) for seed in range(50)]).transpose(0, 3, 1, 2) / 64 - 2
    images = smooth + np.random.default_rng(0).normal(0, 0.3, smooth.shape)
    whiten(net, images)
    features = net.features[0](mx.nd.array(images)).asnumpy().transpose(1, 0, 2, 3).reshape(16, -1)
    np.testing.assert_allclose(features[:8] @ features[:8].T / features.shape[1], np.eye(8), atol=0.02)
    np.testing.assert_array_equal(features[:8], -features[8:])


def test_identity_initialisation_passes_the_input_on():
    layer, x = nn.Conv2D(6, 3, padding=1, in_channels=4, use_bias=False), mx.nd.random.normal(shape=(1, 4, 5, 5))
    layer.initialize()
    start_as_identity(layer)
    np.testing.assert_allclose(layer(x)[:, :4].asnumpy(), x.asnumpy(), atol=1e-6)


def test_the_mini_nets_masks_can_be_left_out():
    assert [
        sum(isinstance(b, Attention) for b in walk(get_attention_mini(masks=masks))) for masks in (True, False)
    ] == [2, 0]


def test_the_mini_nets_output_can_be_scaled():
    whole, scaled = (
        Architecture("attention_mini", 3, options={"width": 0.1, "output_scale": scale}).build((16, 16), mx.cpu())
        for scale in (1, 0.25)
    )
    for name, parameter in named_parameters(whole).items():
        named_parameters(scaled)[name].set_data(parameter.data())
    x = mx.nd.random.normal(shape=(2, 3, 16, 16))
    np.testing.assert_allclose(scaled(x).asnumpy() * 4, whole(x).asnumpy(), rtol=1e-5)


def test_the_plain_form_is_that_of_the_first_format():
    (stored,) = ROOT.glob("tests/stored/format-1/run/checkpoints/*/checkpoint.json")
    plain = json.loads(stored.read_text())["architecture"]
    architecture = Architecture.from_plain(plain)
    assert architecture == Architecture("Attention", 2, options={"width": 0.02})
    assert (architecture.to_plain(), architecture.name) == (plain, "attention56")


def test_the_registry_needs_no_mxnet():
    assert (
        execute(sys.executable, "-c", "import sys, resattn.net.registry; print('mxnet' in sys.modules)").strip()
        == "False"
    )
