"""Each fused operator against MXNet's own, at odd sizes."""

import os
import re
import subprocess
import sys

import mxnet as mx
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from mxnet.gluon import nn
from scipy.stats import norm as normal
from side_by_side import Beside, assert_same, operators_of
from support import ROOT, execute

from resattn.net.attention import Attention
from resattn.net.fused.rewrite import fuse
from resattn.net.graph.shapes import finish_by_running
from resattn.net.units import chain, convolution, norm_relu, units
from resattn.net.zoo import vit
from resattn.net.zoo.mlp import MLP
from resattn.optim.batch_norm import freeze


@given(
    st.integers(1, 5), st.sampled_from([1, 3, 8, 21, 40]), st.sampled_from([2, 16, 37]), st.sampled_from([1, 2, 3, 7]), st.integers(1, 2), st.integers(7, 15)
)  # fmt: skip
def test_any_convolution_is_mxnets(images, inputs, outputs, kernel, stride, side):
    assert_same(chain(convolution(inputs), convolution(outputs, kernel, stride)), (images, 3, side, side + 2))


@given(
    st.sampled_from([5, 16]),
    st.sampled_from([(3, 3), (1, 5), (2, 2)]),
    st.integers(1, 3),
    st.integers(0, 3),
    st.integers(1, 2),
)
@example(16, (3, 3), 1, 1, 1)  # Winograd's
def test_biased_and_dilated_convolutions_are_mxnets(channels, kernel, stride, pad, dilation):
    net = chain(nn.Conv2D(channels, 1), nn.Conv2D(channels, kernel, stride, pad, dilation))
    assert assert_same(net, (3, 3, 9, 11)) == {"transpose", "fused_convolution"}


@given(
    st.sampled_from([3, 16, 27]),
    st.sampled_from([(2, 2), (3, 3), (5, 5), (7, 7), (1, 9)]),
    st.integers(1, 3),
    st.booleans(),
    st.integers(9, 17),
)
def test_depthwise_convolutions_are_mxnets(channels, kernel, stride, padded, side):
    layer = nn.Conv2D(channels, kernel, stride, padded * (kernel[0] // 2), groups=channels, use_bias=padded)
    assert "fused_depthwise" in assert_same(chain(convolution(channels), layer), (3, 3, side, side + 5))


@pytest.mark.parametrize(
    ("inputs", "outputs", "groups", "kernel", "stride"),
    [(32, 32, 8, 3, 1), (96, 96, 16, 3, 1), (24, 24, 6, 3, 1), (16, 32, 4, 3, 1), (6, 15, 3, 3, 2), (12, 6, 3, 1, 1)],
)
def test_narrow_groups_are_merged(inputs, outputs, groups, kernel, stride):
    layer = nn.Conv2D(outputs, kernel, stride, kernel // 2, groups=groups)
    used = assert_same(chain(convolution(inputs), *norm_relu(), layer, nn.MaxPool2D(2, 2)), (3, 3, 9, 11))
    assert all(op.startswith("fused_") for op in used - {"transpose"})


def test_narrow_groups_take_in_their_pool():
    net = chain(convolution(32), nn.Conv2D(32, 3, padding=1, groups=8), nn.MaxPool2D(2, 2))
    assert "fused_convolution_pool" in assert_same(net, (3, 3, 9, 11))


@pytest.mark.parametrize("outputs", [8, 24, 40, 57, 72, 111])
def test_products_are_right_with_any_rest_of_rows_and_columns(outputs):
    net = chain(nn.Dense(19, flatten=False), nn.Dense(outputs, flatten=False))
    net.initialize()
    finish_by_running(net, mx.nd.ones((1, 1, 3)))
    fused = fuse(net)
    for rows in range(1, 20):
        x = mx.nd.random.normal(shape=(rows, 1, 3))
        np.testing.assert_allclose(fused(x).asnumpy(), net(x).asnumpy(), atol=1e-6)


@pytest.mark.parametrize(("inputs", "outputs", "width"), [(8, 8, 12), (8, 8, 7), (24, 16, 5), (16, 40, 9), (8, 8, 2)])
def test_winograd_is_right_on_half_vectors(inputs, outputs, width):
    residual = Beside(chain(*norm_relu(), nn.Conv2D(outputs, 3, padding=1)), lambda F, y, x: y + x)
    net = chain(convolution(inputs), *norm_relu(), convolution(outputs, 3), residual)
    assert "fused_norm" not in assert_same(net, (5, 3, 10, width), tolerance=1e-3)


@pytest.mark.parametrize(("inputs", "outputs", "kernel"), [(531, 275, 1), (275, 531, 1), (70, 217, 2)])
def test_convolutions_are_right_when_their_weights_do_not_fit_the_cache(inputs, outputs, kernel):
    assert_same(chain(convolution(inputs), nn.Conv2D(outputs, kernel)), (3, 3, 13, 15))


@pytest.mark.parametrize(
    ("shape", "channels"), [((7, 16, 13, 18), 32), ((100, 48, 3, 4), 16), ((3, 16, 31, 31), 144), ((25, 272, 8, 8), 16)]
)
def test_winograd_convolutions_add_their_residual(shape, channels):
    residual = Beside(convolution(channels, 3), lambda F, y, x: y + x)
    assert_same(chain(convolution(shape[1]), convolution(channels, 3), residual), shape)


@given(st.integers(1, 9), st.integers(2, 14), st.integers(2, 19), st.sampled_from([16, 48, 128]), st.booleans())
def test_a_convolution_with_its_pool_is_mxnets(images, height, width, channels, round_up):
    pool = nn.MaxPool2D(2, 2, ceil_mode=round_up)
    net = chain(convolution(16), nn.Conv2D(channels, 3, padding=1, use_bias=round_up), pool, convolution(3))
    assert_same(net, (images, 3, height, width))


@given(st.integers(1, 4), st.integers(1, 14), st.integers(2, 11), st.sampled_from([16, 48]))
def test_winograd_takes_in_the_norm_and_relu_before_it(images, height, width, channels):
    net = chain(convolution(channels), *norm_relu(), convolution(16, 3), *norm_relu(), convolution(3))
    used = assert_same(net, (images + 1, 3, height, width), tolerance=1e-3)
    assert used == {"transpose", "fused_convolution", "fused_norm_convolution"}


def test_statistics_keep_a_small_variance_beside_a_large_mean():
    net = chain(nn.Conv2D(3, 1), nn.BatchNorm(momentum=0))
    net.initialize()
    x = mx.nd.array(np.random.default_rng(0).normal(size=(7, 3, 19, 23)))
    finish_by_running(net, x)
    net[0].weight.set_data(mx.nd.eye(3).reshape(3, 3, 1, 1))
    net[0].bias.set_data(mx.nd.full(3, 3000))
    with mx.autograd.record():
        fuse(net)(x).wait_to_read()
    np.testing.assert_allclose(net[1].running_var.data().asnumpy(), x.asnumpy().var(axis=(0, 2, 3)), rtol=1e-4)


LAYERS = {
    "norm": lambda: [nn.BatchNorm(momentum=0.7)],
    "norm without scale": lambda: [nn.BatchNorm(scale=False)],
    "norm and relu": norm_relu,
    "norm and gelu": lambda: [nn.BatchNorm(), nn.GELU()],
    "pool": lambda: [nn.MaxPool2D(3, 2, 1)],
    "pool over ties": lambda: [nn.Activation("relu"), nn.MaxPool2D(2, 2)],
    "global pools": lambda: [Beside(nn.GlobalMaxPool2D(), lambda F, y, x: F.broadcast_add(x, y)), nn.GlobalAvgPool2D()],
    "resize": lambda: [Beside(nn.MaxPool2D(3, 2, 1), lambda F, y, x: F.contrib.BilinearResize2D(y, x, mode="like"))],
    "a pool and a resize with several readers and a norm": lambda: [
        Beside(
            chain(nn.MaxPool2D(3, 2, 1), units(12, 1)),
            lambda F, y, x: F.contrib.BilinearResize2D(y, x, mode="like"),
        ),
        units(12, 1),
    ],
    "shrinking": lambda: [nn.HybridLambda(lambda F, x: F.contrib.BilinearResize2D(x, height=4, width=1))],
    "gate": lambda: [Attention(convolution(12), chain(convolution(12), nn.Activation("sigmoid")))],
    "norm, residual and relu": lambda: [Beside(nn.BatchNorm(), lambda F, y, x: F.Activation(y + x, "relu"))],
    "excitation": lambda: [
        Beside(chain(nn.GlobalAvgPool2D(), nn.Conv2D(12, 1)), lambda F, y, x: F.broadcast_mul(x, y))
    ],
    "concat": lambda: [nn.Conv2D(16, 1), Beside(convolution(16), lambda F, y, x: F.concat(x, y))],
    "wide groups, which are left to MXNet": lambda: [nn.Conv2D(300, 3, groups=3), *norm_relu()],
}


@pytest.mark.parametrize("name", LAYERS)
def test_each_layer_is_mxnets(name):
    assert_same(chain(convolution(12), *LAYERS[name](), convolution(5)), (6, 3, 11, 8))


ACTIVATIONS = {
    "relu": lambda F, x: F.Activation(x, "relu"),
    "relu6": lambda F, x: F.clip(x, 0, 6),
    "gelu": lambda F, x: F.LeakyReLU(x, act_type="gelu"),
    "swish": lambda F, x: x * F.sigmoid(x),
    "hard swish": lambda F, x: x * F.hard_sigmoid(x, alpha=1 / 6),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("normalised", [False, True])
def test_an_activation_is_fused_alone_and_inside_the_next_convolution(name, normalised):
    def layers():
        return [*[nn.BatchNorm()] * normalised, nn.HybridLambda(ACTIVATIONS[name])]

    def widen(net):  # to reach past 6
        net[0].weight.data()[:] *= 3

    net = chain(convolution(13), *layers(), convolution(13), *layers())
    fused = {"fused_convolution", "fused_norm_convolution", "fused_norm"}
    assert assert_same(net, (5, 3, 7, 9), widen) == {"transpose", *fused}


def test_gelu_and_its_slope_are_as_exact_as_float32():
    x = np.concatenate([np.linspace(-9, 9, 1001), [-1e30, 1e30]]).astype(np.float32)
    net = chain(nn.Conv2D(len(x), 1, in_channels=1), nn.GELU())
    net.initialize()
    net[0].bias.set_data(mx.nd.array(x))
    with mx.autograd.record():
        y = fuse(net)(mx.nd.zeros((1, 1, 1, 1)))
    y.backward()
    np.testing.assert_allclose(y.asnumpy().ravel(), x * normal.cdf(x), rtol=2e-7, atol=3e-7)
    np.testing.assert_allclose(net[0].bias.grad().asnumpy(), normal.cdf(x) + x * normal.pdf(x), atol=1.5e-6)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_between_a_convolution_and_its_pool_is_mxnets(name):
    activation = nn.HybridLambda(ACTIVATIONS[name])
    assert_same(chain(convolution(16), convolution(16, 3), activation, nn.MaxPool2D(2, 2)), (3, 3, 8, 10))


@pytest.mark.parametrize(("channels", "kernel", "groups"), [(83, 1, 1), (13, 3, 1), (32, 3, 1), (21, 5, 21)])
def test_in_predicting_a_convolution_takes_in_its_norm_residual_and_activation(channels, kernel, groups):
    layer = nn.Conv2D(channels, kernel, padding=kernel // 2, groups=groups)
    branch = chain(layer, nn.BatchNorm(use_global_stats=True))  # or the bias would have no gradient
    block = Beside(branch, lambda F, y, x: F.Activation(y + x, "relu"))
    net, shape = chain(convolution(channels), *norm_relu(), block), (3, 3, 9, 11)
    assert_same(net, shape)
    beside = {"fused_depthwise", "elemwise_add", "fused_norm"} if groups > 1 else set()  # that one adds no residual
    assert operators_of(net, shape, training=False) == {"transpose", "fused_pack", "fused_convolution", *beside}


@pytest.mark.parametrize("shape", [(2, 5, 7), (3, 2, 4, 37), (1, 2, 3, 2, 16)])
def test_layer_norm_and_dense_layers_are_fused_along_the_last_axis(shape):
    net = chain(
        nn.Dense(shape[-1], flatten=False), Beside(chain(nn.LayerNorm(), MLP(shape[-1])), lambda F, y, x: x + y)
    )
    assert assert_same(net, shape) == {"fused_convolution", "fused_layer_norm", "fused_norm_convolution"}


@pytest.mark.parametrize("tokens", [1, 11, 269])  # the last takes three blocks
def test_a_transformers_layer_is_fused_whole(tokens):
    layer = vit._Layer(vit.Size(channels=128, layers=1, patch=4, grid=2, dino=True))
    used = assert_same(layer, (2, tokens, 128))
    assert {"fused_self_attention", "fused_scale"} < used and all(op.startswith("fused_") for op in used - {"_copy"})


def test_a_net_with_frozen_parts_is_mxnets():
    def freeze_some(net):
        freeze(net)
        net[0].weight.grad_req = net[6].weight.grad_req = "null"

    assert_same(
        chain(convolution(8, 3), *norm_relu(), convolution(8), *norm_relu(), convolution(4)), (4, 3, 6, 6), freeze_some
    )


@pytest.mark.slow
def test_eight_lanes_give_the_same():
    tests = [__file__, ROOT / "tests/net/fused/test_bfloat16.py", "-k", "not resumes and not pays"]
    env = os.environ | {"CXX": str(ROOT / "tests/seeds/g++-avx2"), "XDG_CACHE_HOME": os.path.abspath("cache")}
    subprocess.run([sys.executable, "-m", "pytest", "-q", "--basetemp=inner", *tests], env=env, check=True)


def test_three_threads_give_the_same():
    chosen = "not three_threads and not any_convolution"
    threads = "import mxnet, pytest, sys; sys.exit(pytest.main(sys.argv[1:]))"  # MXNet reads the count at import
    command = sys.executable, "-c", threads, __file__, "-q", "-k", chosen, "-p", "no:cacheprovider"
    output = execute(*command, OMP_NUM_THREADS="3", OMP_WAIT_POLICY="passive")
    assert re.search(r"^\d+ passed, \d+ deselected", output, re.M), output  # and none skipped
