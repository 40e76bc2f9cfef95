"""Products and feature maps in bfloat16: their rounding, and the option."""

import json
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import nn
from side_by_side import Beside, observe
from support import TINY, log_of, records, weights

import resattn
from resattn.net.attention import Attention
from resattn.net.fused import precision, processor
from resattn.net.fused.rewrite import fuse, rewrite
from resattn.net.graph.nodes import trace
from resattn.net.graph.shapes import finish_by_running
from resattn.net.units import chain, convolution, norm_relu, resize_like, transition, units
from resattn.net.zoo import vit


def rounded(values):
    """To 8 significant bits, and to the even one of two."""
    fraction, exponent = np.frexp(np.asarray(values, np.float64))
    return np.ldexp(np.rint(fraction * 256) / 256, exponent)


@pytest.mark.parametrize(("tokens", "inputs", "outputs"), [(1, 1, 1), (67, 21, 37), (49, 64, 32), (150, 601, 283)])
def test_both_sides_of_each_product_are_rounded_and_the_sums_are_not(tokens, inputs, outputs):
    random = np.random.default_rng(0)
    first, layer = nn.Dense(inputs, flatten=False), nn.Dense(outputs, flatten=False)
    net = nn.HybridSequential()
    net.add(first, layer)
    net.initialize(mx.init.Normal(1))
    x = mx.nd.array(random.normal(size=(2, tokens, inputs)))
    finish_by_running(net, x)
    first.weight.set_data(mx.nd.eye(inputs))  # so that its bias's gradient sums that of the next layer's input
    y, _, dx_sum, dweight, dbias, _ = observe(net, fuse(net, bfloat16=True), x)
    dy = np.random.default_rng(1).normal(size=y.shape).astype(np.float32).reshape(-1, outputs)
    rows, weight = rounded(x.asnumpy()).reshape(-1, inputs), rounded(layer.weight.data().asnumpy())
    dx = rounded(rounded(dy) @ weight)  # the map between the two layers is stored in bfloat16, and so is its gradient
    expected = rows @ weight.T, dx.sum(axis=0), rounded(dy).T @ rows, dy.sum(axis=0)
    for ours, exact in zip((y.reshape(-1, outputs), dx_sum, dweight, dbias), expected, strict=True):
        assert np.linalg.norm(ours - exact) < 1e-4 * np.linalg.norm(exact)  # float32's products differ by 2e-3


def test_a_tie_goes_to_the_even_number():
    net = nn.Dense(1, flatten=False, use_bias=False, in_units=1)
    net.initialize(mx.init.One())
    x = mx.nd.array([[[1 + 2**-8], [1 + 3 * 2**-8], [np.inf], [np.nan]]])
    np.testing.assert_array_equal(fuse(net, bfloat16=True)(x).asnumpy().ravel(), [1, 1 + 2**-6, np.inf, np.nan])


def test_a_transformer_stays_near_its_float32_self():
    mx.random.seed(0)
    net, x = vit.VisionTransformer(5, vit.Size(128, 1, 4, 3)), mx.nd.random.normal(shape=(2, 3, 20, 12))
    net.initialize()
    finish_by_running(net, x)
    ours, exact = (np.concatenate(list(map(np.ravel, observe(net, run, x)))) for run in (fuse(net, True), net))
    assert 1e-4 < np.linalg.norm(ours - exact) / np.linalg.norm(exact) < 2e-2


@pytest.mark.parametrize(
    "layers",
    [
        lambda: [units(64, 2)],
        lambda: [units(64, 1, "post-activation"), transition(32, 2)],
        lambda: [Attention(units(64, 1), chain(convolution(64), nn.Activation("sigmoid")))],
        lambda: [*norm_relu(), convolution(64, 5, 2, groups=64), *norm_relu()],
        lambda: [convolution(21), Beside(chain(*norm_relu(), convolution(21)), lambda F, y, x: y + x), *norm_relu()],
        lambda: [Beside(chain(convolution(64, 1, 2), units(64, 2)), resize_like), units(64, 1)],
    ],
)
def test_maps_stored_in_bfloat16_keep_a_net_near_its_float32_self(layers):
    net = chain(convolution(64), *layers(), convolution(5))
    net.initialize(mx.init.MSRAPrelu())
    assert_near_in_bfloat16(net, mx.nd.random.normal(shape=(6, 3, 9, 11)))


@pytest.mark.parametrize("channels", [16, 13])  # with the pool inside the convolution, and after it
def test_pooled_maps_in_bfloat16_keep_a_net_near_its_float32_self(random, channels):
    """Each window has a clear maximum. Among close values, rounding would send the gradient to another one."""
    x = mx.nd.array(np.kron(random.random((6, 3, 5, 6)), [[1, 8], [2, 1]])[..., :9, :11])
    net = chain(convolution(64), convolution(channels, 3), nn.MaxPool2D(2, 2), *norm_relu(), convolution(5))
    net.initialize(mx.init.MSRAPrelu())
    finish_by_running(net, x)
    net[0].weight.set_data(net[0].weight.data().abs())
    net[1].weight.set_data(net[1].weight.data().abs() * mx.nd.array(np.pad([[1]], 1)))
    assert_near_in_bfloat16(net, x)


def assert_near_in_bfloat16(net, x):
    finish_by_running(net, x)
    for parameter in net.collect_params(".*beta").values():  # rounding would tip many a ReLU near its kink
        parameter.set_data(mx.nd.full(parameter.shape, 2.5))
    graph = rewrite(trace(net), x.shape, set(net.collect_params()), training=True, bfloat16=True)
    *inner, last = (node for node in graph.nodes if node.op.startswith("fused_"))
    assert (
        sum("stores_bfloat16" in node.attrs for node in inner) > len(inner) / 2 and "stores_bfloat16" not in last.attrs
    )
    ours, exact = (np.concatenate(list(map(np.ravel, observe(net, run, x)))) for run in (fuse(net, True), net))
    assert 1e-4 < np.linalg.norm(ours - exact) / np.linalg.norm(exact) < 0.1


def test_a_run_resumes_exactly_and_opens_at_either_precision(cli, shapes):
    flags = [*TINY, "--data", shapes, "--save-period", 1]
    cli("train", *flags, "--bfloat16", 1, "--save-dir", "whole")
    cli("train", *flags, "--bfloat16", 1, "--save-dir", "again", "--resume", "whole/checkpoints/epoch-0001")
    cli("train", *flags, "--bfloat16", 0, "--save-dir", "other", "--resume", "whole/checkpoints/epoch-0001")
    whole, again, other = (Path(run, "last/net.params").read_bytes() for run in ("whole", "again", "other"))
    assert whole == again != other
    assert {array.dtype for array in weights("whole/last").values()} == {np.dtype(np.float32)}
    assert ("slower than float32" in log_of("whole")) != processor.has_bfloat16()
    as_trained, exact = (
        json.loads(cli("evaluate", "whole/last", "--json", *wish).out)["loss"] for wish in (["--bfloat16", 1], [])
    )
    assert as_trained == pytest.approx(records("whole")[-1]["val_loss"], rel=1e-6)
    assert as_trained != exact == pytest.approx(as_trained, rel=0.05)
    assert resattn.load("other/last", bfloat16=True).bfloat16 and not resattn.load("whole/last").bfloat16


@pytest.mark.parametrize(
    ("facts", "used"),
    [("AuthenticAMD avx512_bf16", True), ("AuthenticAMD avx2", False), ("GenuineIntel avx512_bf16", False)],
)
def test_a_config_asks_for_it_only_where_it_pays(cli, shapes, monkeypatch, facts, used):
    with monkeypatch.context() as other:  # the operators must be built for the real processor
        other.setattr(processor, "is_gcc_before", lambda release: False)
        other.setattr(processor, "_cpuinfo", dict(zip(("vendor_id", "flags"), facts.split(), strict=True)).get)
        assert precision.uses_bfloat16("auto", mx.cpu()) == used
        assert not precision.uses_bfloat16("auto", mx.gpu())
    monkeypatch.setattr(precision, "bfloat16_pays", lambda: used)
    Path("mine.yaml").write_text("bfloat16: Auto")
    cli("train", *TINY, "--config", "mine.yaml", "--data", shapes, "--save-dir", "run", "--epochs", 1)
    assert (" bfloat16=1 " in log_of("run")) == used


@pytest.mark.parametrize(
    ("flags", "cause"),
    [("1 --fused 0", "without --fused"), ("1 --batch-norm sync", "with --batch-norm sync"), ("2", "0, 1 or auto")],
)
def test_what_cannot_be_done_in_bfloat16_is_refused(refusal, flags, cause):
    assert cause in refusal("train", "--bfloat16", *flags.split())
