"""MXNet's faults, on each way in which we run a net."""

from functools import partial

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import nn

from resattn.distributed.cluster import Cluster
from resattn.launch.environment import gpu_defaults
from resattn.library import Batch, Metric, Settings, Task, fit
from resattn.net.compile import compile_net
from resattn.net.graph.shapes import finish_by_running
from resattn.net.pointer import PointingMask
from resattn.net.units import chain, resize_like
from resattn.net.zoo.vit import Size, VisionTransformer
from resattn.optim.batch_norm import synchronise

IMAGES = np.random.default_rng(0).normal(size=(4, 3, 6, 6))
FAULTS = {
    "resize": lambda F, a, b: F.contrib.BilinearResize2D(F.tanh(b), F.tanh(a), mode="like") * F.mean(a, 1, True).tile((1, 20, 1, 1)),
    "concat": lambda F, a, b: F.concat(a, b),
}  # fmt: skip


def two_branches(fault, base=nn.HybridBlock):
    class Net(base):
        def __init__(self):
            super().__init__()
            self.left, self.right = nn.Conv2D(12, 3, padding=1), nn.Conv2D(20, 3, padding=1)
            self.head = chain(nn.Conv2D(16, 3), nn.Activation("tanh"), nn.BatchNorm(), nn.Dense(1))

        def hybrid_forward(self, F, x):
            return self.head(FAULTS[fault](F, self.left(x), self.right(x)))

        if base is nn.Block:

            def forward(self, x):
                return self.hybrid_forward(mx.nd, x)

    mx.random.seed(0)
    net = Net()
    net.initialize(mx.init.Xavier())
    finish_by_running(net, mx.nd.array(IMAGES))
    return net


def inside_a_plain_block(net):
    outer = nn.Sequential()
    outer.add(net)
    return compile_net(outer)


def finite_differences(net, step=1e-2):
    """Of the mean square of the outputs, by the left branch's bias. Only forward passes are used."""
    bias = net.left.bias.data().asnumpy()

    def loss(values):
        net.left.bias.set_data(mx.nd.array(values))
        with mx.autograd.train_mode():
            return net(mx.nd.array(IMAGES)).square().mean().asscalar()

    slopes = [(loss(bias + nudge) - loss(bias - nudge)) / (2 * step) for nudge in step * np.eye(len(bias))]
    loss(bias)
    return np.array(slopes)


class OneRank(Cluster):
    def sum(self, name, array):
        return array.copy()  # as BytePS's does


PATHS = {
    "hybridized": (nn.HybridBlock, compile_net),
    "fused": (nn.HybridBlock, lambda net: compile_net(net, fused=True)),
    "sync": (nn.HybridBlock, lambda net: synchronise(net, Cluster(mx.cpu()))),
    "plain": (nn.Block, compile_net),
    "plain sync": (nn.Block, lambda net: synchronise(net, OneRank(mx.cpu()))),
    "nested": (nn.HybridBlock, inside_a_plain_block),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("path", PATHS)
@pytest.mark.filterwarnings("ignore:All children of this Sequential")
def test_gradients_are_the_finite_differences(fault, path):
    base, prepare = PATHS[path]
    expected, net = finite_differences(two_branches(fault)), two_branches(fault, base)
    network = prepare(net)
    for _ in range(2):  # the second pass finds the first one's leftovers in memory
        with mx.autograd.record():
            loss = network(mx.nd.array(IMAGES)).square().mean()
        loss.backward()
        assert np.linalg.norm(net.left.bias.grad().asnumpy() - expected) < 0.01 * np.linalg.norm(expected)


@pytest.mark.parametrize("fault", FAULTS)
def test_the_librarys_fit_steps_along_the_true_gradient(fault):
    expected, net = finite_differences(two_branches(fault)), two_branches(fault)
    batches = [Batch((mx.nd.array(IMAGES),), (mx.nd.zeros(4),))]
    task = Task(
        name="faulty",
        net=net,
        loss=lambda outputs, targets, progress: outputs[0].square().reshape(-1),
        metrics=[Metric("output", lambda outputs, targets: outputs[0].ravel())],
        train_batches=lambda epoch, first: batches,
        val_batches=lambda: batches,
        batches_per_epoch=1,
        batch_size=4,
        optimizer=mx.optimizer.SGD,
        schedule=lambda progress: 1,
    )
    fit(task, Settings(epochs=1, lr=0.01, tensorboard=False), Cluster(mx.cpu()))
    assert np.linalg.norm(net.left.bias.data().asnumpy() / -0.01 - expected) < 0.01 * np.linalg.norm(expected)


def test_a_net_keeps_its_several_inputs_nested_outputs_and_loops():
    class Net(nn.HybridBlock):
        def hybrid_forward(self, F, a, absent, b):
            joined = F.concat(a, b)
            sums, _ = F.contrib.foreach(lambda row, total: (total + row,) * 2, joined, F.sum(joined, axis=0) * 0)
            return joined, [sums]

    joined, (sums,) = compile_net(Net())(mx.nd.array(IMAGES), None, mx.nd.array(IMAGES[:, :1]))
    expected = np.concatenate([IMAGES, IMAGES[:, :1]], axis=1)
    np.testing.assert_allclose([joined.asnumpy(), sums.asnumpy()], [expected, expected.cumsum(axis=0)], atol=1e-5)


@pytest.mark.parametrize("base", [nn.HybridLambda, nn.Lambda])
@pytest.mark.parametrize(
    "function",
    [
        lambda F, x: F.mean(x, axis=(2, 3)),
        lambda F, x: F.L2Normalization(x, mode="channel"),
        lambda F, x: F.moments(x, axes=(2, 3))[1],
        lambda F, x: F.batch_dot(x * 1e-3, x),
        lambda F, x: F.mean(x.astype("float32") * 1e3),  # what the net itself has widened stays so
    ],
)
def test_float16_reductions_do_not_overflow(base, function):
    x = mx.nd.random.uniform(100, 600, (1, 2, 260, 260)).astype("float16")
    block = base(function) if base is nn.HybridLambda else base(lambda x: function(mx.nd, x))
    np.testing.assert_allclose(compile_net(block)(x).asnumpy(), function(mx.nd, x.astype("float32")).asnumpy(), 2e-3)


def test_a_sum_with_an_input_passes_the_gradient_to_its_other_term():
    class Refiner(nn.HybridBlock):
        def __init__(self):
            super().__init__()
            self.correction = nn.Dense(3, in_units=3, use_bias=False, weight_initializer="zeros")

        def hybrid_forward(self, F, guess, x):
            return F.square(guess + self.correction(x))

    (net := Refiner()).initialize()
    guess, x = IMAGES[:2, :, 0, :3].transpose(0, 2, 1)
    network = compile_net(net)
    with mx.autograd.record():
        loss = network(mx.nd.array(guess), mx.nd.array(x))
    loss.backward()
    np.testing.assert_allclose(net.correction.weight.grad().asnumpy(), 2 * guess.T @ x, atol=1e-5)


def test_a_variance_is_right_when_its_mean_is_not_used():
    variance = compile_net(nn.HybridLambda(lambda F, x: F.moments(x, axes=(2, 3))[1]))(mx.nd.array(IMAGES + 5))
    np.testing.assert_allclose(variance.asnumpy(), IMAGES.var(axis=(2, 3)), rtol=1e-4)


def test_a_pointing_masks_instance_norm_takes_float16():
    norm, x = PointingMask().body[1], mx.nd.random.normal(300, 100, (2, 16, 8, 8)).astype("float16")
    norm.initialize()
    expected = norm(x.astype("float32")).asnumpy()
    norm.cast("float16")
    result = compile_net(norm)(x).asnumpy()
    assert result.dtype == np.float16
    np.testing.assert_allclose(result, expected, atol=4e-3)


def test_the_position_table_is_resized_as_exactly_in_float16():
    embeddings = VisionTransformer(3, Size(64, 1, 1, 37)).embeddings
    del embeddings.patches  # a CPU has no float16 convolution
    embeddings.patches = nn.HybridLambda(lambda F, x: x)
    embeddings.initialize()
    x = mx.nd.zeros((1, 64, 30, 23))
    expected = embeddings(x).asnumpy()
    embeddings.cast("float16")
    np.testing.assert_allclose(compile_net(embeddings)(x.astype("float16")).asnumpy(), expected, atol=1e-4)


def test_a_gpus_layer_norm_and_softmax_are_told_to_sum_in_float32():
    assert gpu_defaults((12, 2), "linux")["MXNET_SAFE_ACCUMULATION"] == "1"


@pytest.mark.parametrize("path", ["hybridized", "sync", "plain", "nested"])
@pytest.mark.parametrize("align_corners", [True, False])
@pytest.mark.filterwarnings("ignore:All children of this Sequential")
def test_a_resize_runs_at_a_fixed_size_that_follows_the_input(path, align_corners, monkeypatch):
    """The backward pass of `mode="like"` is nearly serial on a GPU."""

    def function(F, x):
        small = F.Pooling(x, kernel=(2, 2), stride=(2, 2), pool_type="avg")
        return F.contrib.BilinearResize2D(small, F.zeros_like(x), mode="like", align_corners=align_corners).square()

    def value_and_gradient(network, shape):
        x = mx.nd.array(np.random.default_rng(0).normal(size=shape))
        x.attach_grad()
        with mx.autograd.record():
            y = network(x)
            as_run = [mx.autograd.get_symbol(y).tojson()] if path == "plain" else []
        y.backward()
        return [y.asnumpy(), x.grad.asnumpy()], as_run

    graphs, cached_op = [], mx.nd.CachedOp
    monkeypatch.setattr(
        mx.nd, "CachedOp", lambda graph, flags: graphs.append(graph.tojson()) or cached_op(graph, flags)
    )
    base, prepare = PATHS[path]
    network = prepare(nn.Lambda(partial(function, mx.nd)) if base is nn.Block else nn.HybridLambda(function))
    for shape in (2, 3, 8, 8), (1, 3, 8, 8), (2, 3, 5, 11), (2, 3, 8, 8):
        found, as_run = value_and_gradient(network, shape)
        graphs += as_run
        np.testing.assert_allclose(found, value_and_gradient(partial(function, mx.nd), shape)[0], atol=1e-5)
    assert len(graphs) == (4 if path == "plain" else 3)  # another batch size needs no new graph
    assert all("BilinearResize2D" in graph and '"like"' not in graph for graph in graphs)


def test_a_resize_to_the_same_size_leaves_no_stale_gradient():
    small, large = mx.nd.ones((2, 4, 1, 1)), mx.nd.ones((2, 4, 1, 1))
    small.attach_grad(), large.attach_grad()
    large.grad[:] = 7
    with mx.autograd.record():
        y = resize_like(mx.nd, small, large)
    y.backward()
    assert (small.grad.asnumpy() == 1).all() and not large.grad.asnumpy().any()


def test_a_net_finished_by_running_has_plain_weights():
    layer = nn.Conv2D(64, 3)
    layer.initialize()
    finish_by_running(layer, mx.nd.ones((1, 64, 4, 4)))
    layer.weight.data()[:] = np.ones((64, 64, 3, 3), np.float32)  # fails with !IsMKLDNNData() in oneDNN's layout
    assert (layer.weight.data().asnumpy() == 1).all()
