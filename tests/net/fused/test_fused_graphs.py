"""Rewriting whole nets for the fused operators."""

from collections import Counter

import mxnet as mx
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from mxnet.gluon import nn
from side_by_side import assert_same, observe, operators_of

from resattn.net.attention_net import get_attention_cifar
from resattn.net.fused.rewrite import freeze as freeze_graph
from resattn.net.fused.rewrite import fuse, rewrite
from resattn.net.graph.blocks import head_of
from resattn.net.graph.nodes import trace
from resattn.net.graph.shapes import finish_by_running, initialize
from resattn.net.mini import get_attention_mini
from resattn.net.units import chain, convolution, resize_like, units
from resattn.net.zoo import convnext, mobile
from resattn.optim.batch_norm import freeze


@pytest.mark.parametrize("build", [get_attention_cifar, get_attention_mini])
def test_a_whole_attention_net_is_mxnets(build):
    # Without batch statistics, a deep net does not magnify its rounding.
    assert_same(build(5, width=0.125), (4, 3, 21, 18), freeze, tolerance=2e-3)


@pytest.mark.parametrize(
    ("build", "left"),
    [
        (lambda: mobile.get_efficientnet("efficientnet_b0", 5), {"Activation"}),
        (lambda: mobile.get_mobilenet("mobilenetv3_small_100", 5), {"hard_sigmoid"}),
        (lambda: convnext.ConvNeXt(5, 8, (1, 1)), {"mean"}),
    ],
)
def test_of_a_backbone_only_small_operators_are_left(build, left):
    used = operators_of(build(), (2, 3, 32, 32))
    assert {op for op in used if not op.startswith("fused_")} == {"transpose", "FullyConnected", *left}


def test_a_block_of_convnext_is_mxnets():
    assert_same(convnext.ConvNeXt(5, 12, (1, 1)), (3, 3, 29, 37))


@pytest.mark.parametrize("unit", ["bottleneck", "post-activation"])
def test_residual_units_make_no_pass_of_their_own_for_statistics_or_skip_gradients(unit):
    net, shape = chain(convolution(64), units(64, 2, unit), convolution(5)), (4, 3, 9, 10)
    assert_same(net, shape, tolerance=1e-3)
    graph = rewrite(trace(net), shape, set(net.collect_params()), training=True, bfloat16=False)
    norms = [node for node in graph.nodes if "mean" in node.attrs]
    assert len(norms) == 6 and all("moments" in node.attrs for node in norms)
    # MXNet adds a pass wherever a map gets gradients from two readers.
    readers = Counter(at for node in graph.nodes if node.op != "BlockGrad" for at in node.inputs)
    assert max(readers.values()) == 1


@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize(
    "build",
    [
        lambda: get_attention_cifar(5, width=0.125),
        lambda: mobile.get_mobilenet("mobilenetv3_small_100", 5),
        lambda: convnext.ConvNeXt(5, 12, (1, 1)),
    ],
)
def test_a_frozen_net_gives_the_bits_of_validation_and_keeps_no_other_weights(build, bfloat16):
    net, x = build(), mx.nd.random.normal(shape=(3, 3, 33, 40))
    initialize(net, "net", x.shape[2:], 5, mx.cpu())
    expected = fuse(net, bfloat16)(x).asnumpy()
    frozen = freeze_graph(net, x.shape[2:], bfloat16, consume=True)
    np.testing.assert_array_equal(frozen(x).asnumpy(), expected)
    np.testing.assert_allclose(frozen(x[:1]).asnumpy(), expected[:1], rtol=1e-4, atol=1e-6 * np.abs(expected).max())
    with pytest.raises(RuntimeError, match="not been initialized"):
        head_of(net)[0].data()


class Wired(nn.HybridBlock):
    """Each step takes earlier maps of eight channels, and perhaps a layer that another step has used."""

    def __init__(self, steps):
        super().__init__()
        self.steps, self.stem, self.last = steps, convolution(8, 3), convolution(3)
        self.layers = chain(
            convolution(8), convolution(8, 3), convolution(8, 3, 2), nn.BatchNorm(use_global_stats=True)
        )

    def hybrid_forward(self, F, x):
        maps = [self.stem(x)]
        for kind, one, other in self.steps:
            a, b = maps[-1 - one % len(maps)], maps[-1 - other % len(maps)]
            maps.append(STEPS[kind](F, self.layers, a, b))
        for layer in self.layers:
            maps.append(layer(maps[-1]))
        return self.last(maps[-1] + resize_like(F, maps[len(maps) // 2], maps[-1]))


STEPS = {
    "pointwise": lambda F, layers, a, b: layers[0](a),
    "strided": lambda F, layers, a, b: layers[2](a),
    "residual": lambda F, layers, a, b: layers[1](a) + resize_like(F, b, a),
    "doubled": lambda F, layers, a, b: (y := layers[1](a)) + y,
    "norm": lambda F, layers, a, b: F.Activation(layers[3](a), "relu"),
    "gelu": lambda F, layers, a, b: F.LeakyReLU(layers[3](a), act_type="gelu"),
    "gate": lambda F, layers, a, b: (1 + F.Activation(a, "sigmoid")) * resize_like(F, b, a),
    "pool": lambda F, layers, a, b: F.Pooling(a, kernel=(3, 3), stride=(2, 2), pad=(1, 1), pool_type="max"),
    "global": lambda F, layers, a, b: F.Pooling(a, global_pool=True, pool_type="max"),
    "mean": lambda F, layers, a, b: F.Pooling(a, kernel=(3, 3), pad=(1, 1), pool_type="avg"),
    "halves": lambda F, layers, a, b: F.tile(F.split(a, 2)[1], (1, 2, 1, 1)),
    "swish": lambda F, layers, a, b: (y := layers[3](a)) * F.Activation(y, "sigmoid"),
    "joined": lambda F, layers, a, b: F.Activation(layers[3](a) + resize_like(F, b, a), "relu"),
    "excited": lambda F, layers, a, b: F.broadcast_mul(a, F.Pooling(b, global_pool=True, pool_type="avg")),
    "turned": lambda F, layers, a, b: F.tanh(a.transpose((0, 2, 3, 1))).transpose((0, 3, 1, 2)),
    "scaled": lambda F, layers, a, b: F.clip(a * 0.5 + 0.1, -2, 2),
}


@given(st.lists(st.tuples(st.sampled_from(list(STEPS)), st.integers(0, 2), st.integers(0, 5)), max_size=8))
@example([("strided", 0, 0), ("strided", 0, 0)])  # one block, twice, at two sizes
def test_any_random_graph_is_mxnets(steps):
    assert_same(Wired(steps), (2, 3, 9, 12), tolerance=1e-3)


def test_a_live_batch_norm_may_be_applied_twice():
    # oneDNN averages the two batches' statistics in the backward order, so they are left out.
    block = chain(convolution(6, 3, 2), nn.BatchNorm(momentum=1), nn.Activation("relu"))
    assert_same(chain(convolution(6), block, block), (4, 3, 12, 9))


def test_a_concat_of_odd_pieces_has_the_gradients_of_the_one_convolution_that_it_equals():
    class Pieces(nn.HybridBlock):
        def __init__(self):
            super().__init__()
            self.left, self.right = nn.Conv2D(4, 3), nn.Conv2D(4, 3)

        def hybrid_forward(self, F, x):
            return F.concat(self.left(x), self.right(x))

    last, x = nn.Conv2D(8, 3, in_channels=8), mx.nd.random.normal(shape=(2, 3, 9, 12))
    pieces, whole = chain(Pieces(), last), chain(nn.Conv2D(8, 3), last)
    for net in pieces[0], whole:
        net.initialize()
        finish_by_running(net, x)
    whole[0].weight.set_data(mx.nd.concat(pieces[0].left.weight.data(), pieces[0].right.weight.data(), dim=0))
    _, left, _, right, *_ = observe(pieces, fuse(pieces), x)  # MXNet's own backward pass crashes
    np.testing.assert_allclose(np.concatenate([left, right]), observe(whole, whole, x)[1], atol=1e-4)
