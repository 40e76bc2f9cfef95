"""Nets from the user's own file, and their graphs without it."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import mxnet as mx
import numpy as np
import onnxruntime
import pytest
from exporting import assert_run_exports
from mxnet.gluon import nn
from support import weights, write_shapes

import resattn
from resattn.base.errors import NetError
from resattn.inference.export.onnx.conversion import to_onnx
from resattn.net.architecture import Architecture
from resattn.net.fused.rewrite import fuse
from resattn.net.graph.blocks import batch_norms, head_of, named_parameters
from resattn.net.graph.stored import dump_graph, features_of, is_stochastic, load_graph
from resattn.net.units import chain
from resattn.net.weights.loading import load_matching

SIZE, CPU = (10, 14), mx.cpu()
MINE = """
import mxnet as mx
from mxnet.gluon import nn
from parts import stage

class Mine(nn.HybridBlock):
    def __init__(self, outputs):
        super().__init__()
        self.last = nn.Dense(outputs)
        self.stem, self.twice, self.never = stage(), stage(), nn.Dense(3)
        self.gain = self.params.get("gain", shape=(1,), lr_mult=0.5)
        self.offset = self.params.get_constant("offset", [0.25])

    def hybrid_forward(self, F, x, gain, offset):
        x = self.twice(self.twice(self.stem(x)))
        left, right = F.split(x, 2)
        x = F.concat(F.broadcast_mul(left, gain), F.broadcast_add(right, offset))
        return self.last(F.mean(x, axis=(2, 3))) * 2

def build(outputs):
    return Mine(outputs)
"""
PARTS = """
from mxnet.gluon import nn

def stage():
    layers = nn.HybridSequential()
    layers.add(nn.Conv2D(8, 3, strides=2, padding=1, use_bias=False), nn.BatchNorm(epsilon=0.01), nn.Activation("relu"))
    return layers
"""


@pytest.fixture
def mine():
    Path("Nets").mkdir()
    Path("Nets/Mine.py").write_text(MINE)
    Path("Nets/parts.py").write_text(PARTS)
    return Architecture("Nets/Mine.py:build", 4)


def values(net):
    return {name: parameter.data().asnumpy() for name, parameter in named_parameters(net).items()}


def images():
    return mx.nd.array(np.random.default_rng(0).normal(size=(3, 3, *SIZE)))


def gradients(net):
    with mx.autograd.record():
        y = net(images())
    y.backward()
    return [p.grad().asnumpy() for p in named_parameters(net).values() if p.grad_req != "null"]


def test_a_stored_graph_is_the_same_net_without_the_file(mine):
    net = mine.build(SIZE, CPU)
    stored = Architecture.from_plain(json.loads(json.dumps(mine.to_plain())), dump_graph(net))
    Path("Nets/Mine.py").unlink()
    copy = stored.build(SIZE, CPU)
    assert (stored, stored.name) == (mine, "Mine")
    facts = [[(k, p.shape, p.grad_req, p.lr_mult) for k, p in named_parameters(each).items()] for each in (net, copy)]
    assert facts[0] == facts[1]
    assert len(batch_norms(copy)) == 2
    assert dump_graph(copy) == dump_graph(net)
    assert not load_matching(copy, values(net), "", keep_head=True).fresh
    expected = net(images()).asnumpy()
    np.testing.assert_array_equal(copy(images()).asnumpy(), expected)
    np.testing.assert_allclose(fuse(copy)(images()).asnumpy(), expected, atol=1e-5)
    copy.hybridize()
    for ours, theirs in zip(gradients(copy), gradients(net), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_a_stored_graph_takes_a_head_of_another_size(mine):
    net = mine.build(SIZE, CPU)
    wider = replace(mine, outputs=8, graph=dump_graph(net)).build((20, 9), CPU)
    assert load_matching(wider, values(net), "", keep_head=False).fresh == ["last.weight", "last.bias"]
    assert wider(images()).shape == (3, 8)


def test_the_head_and_the_features_are_found_by_the_graph(mine):
    net = mine.build(SIZE, CPU)
    assert head_of(net) == [net.last.weight, net.last.bias]
    features = features_of(net)
    for run in features, fuse(features):
        logits = 2 * (run(images()).asnumpy() @ values(net)["last.weight"].T + values(net)["last.bias"])
        np.testing.assert_allclose(logits, net(images()).asnumpy(), atol=1e-5)
    features.hybridize()
    assert features(images()).shape == (3, 8)


def test_a_new_head_behind_a_relu_does_not_start_dead():
    def build():
        net = chain(nn.Conv2D(4, 3), nn.Conv2D(5, 1, activation="relu"), nn.GlobalAvgPool2D(), nn.Flatten())
        net.initialize()
        net(images())
        return net

    net = build()
    load_matching(net, values(build()), "", keep_head=False)
    assert gradients(net)[-2].any()
    assert features_of(net)(images()).shape == (3, 4)


def test_weights_that_the_file_gave_its_net_are_kept():
    Path("m.py").write_text(
        "import mxnet as mx\ndef build(n):\n net = mx.gluon.nn.Dense(n)\n net.initialize(mx.init.Constant(3))\n return net"
    )
    assert (values(Architecture("m.py", 2).build(SIZE, CPU))["weight"] == 3).all()


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("Mine", "def build(outputs):", "def build(outputs)", r"^Nets/Mine.py, line 20: SyntaxError: expected ':'$"),
        ("Mine", "def build", "def make", r"^Nets/Mine.py: it defines no function build"),
        ("Mine", "build(outputs)", "build()", r"^Nets/Mine.py: TypeError: build\(\) takes 0"),
        ("Mine", "Mine(outputs)", "nn.Sequential()", "returned a Sequential, not a Gluon HybridBlock"),
        ("Mine", "F.split(x, 2)", "F.split(x, x.shape[1])", r"^Nets/Mine.py, line 16: AttributeError"),
        ("Mine", "nn.Dense(outputs)", "nn.Dense(7)", r"gives \(2, 7\), not \(2, 4\)$"),
        ("Mine", "F.split(x, 2)", "F.split(x, 3)[:2]", "no classifier of 10 x 14 images: .*split"),
        ("parts", "nn.BatchNorm", "nn.BatchNrom", r"^Nets/parts.py, line 6: AttributeError"),
    ],
)
def test_a_fault_in_the_file_is_one_line(mine, file, old, new, message):
    path = Path(f"Nets/{file}.py")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(NetError, match=message) as caught:
        mine.build(SIZE, CPU)
    assert "\n" not in str(caught.value)


def test_a_checkpoint_without_its_graph_never_falls_back_on_the_file(mine):
    with pytest.raises(NetError, match="lacks its graph"):
        Architecture.from_plain(mine.to_plain())


def test_a_stored_graph_cannot_run_python(mine):
    graph = dump_graph(mine.build(SIZE, CPU))
    with pytest.raises(NetError, match="the operator Custom"):
        load_graph(graph.replace(b'"Activation"', b'"Custom"'), SIZE, CPU)


def test_a_damaged_graph_is_named(mine):
    graph = dump_graph(mine.build(SIZE, CPU))
    for damaged in graph[:-9], graph.replace(b'"Activation"', b'"Nothing"'), graph.replace(b"[[0,0]", b"[[999,0]"):
        with pytest.raises(NetError, match="damaged"):
            load_graph(damaged, SIZE, CPU)


def test_an_operator_in_python_is_refused_before_training(mine):
    custom = "mx.operator.register('same')(type('Same', (mx.operator.CustomOpProp,), {}))\n"
    Path("Nets/Mine.py").write_text(MINE.replace("F.split(x, 2)", "F.split(F.Custom(x, op_type='same'), 2)") + custom)
    with pytest.raises(NetError, match="Mine.py: the net uses the operator Custom"):
        mine.build(SIZE, CPU)


@pytest.mark.parametrize(
    ("layer", "draws"),
    [
        (lambda F, x: F.Dropout(x, 0.1), True),
        (lambda F, x: F.Dropout(x, 0), False),
        (lambda F, x: x + F.random.normal_like(x), True),
        (lambda F, x: F.LeakyReLU(x, act_type="rrelu"), True),
        (lambda F, x: F.UpSampling(x, scale=2, sample_type="nearest"), False),
    ],
)
def test_the_graph_tells_whether_a_net_is_stochastic(layer, draws):
    assert is_stochastic(nn.HybridLambda(layer)) == draws


def test_a_stored_graph_exports(mine):
    net = load_graph(dump_graph(mine.build(SIZE, CPU)), SIZE, CPU)
    arrays = {name: parameter.data() for name, parameter in net.collect_params().items()}
    session = onnxruntime.InferenceSession(to_onnx(net(mx.sym.var("data")), arrays, SIZE).SerializeToString())
    np.testing.assert_allclose(session.run(None, {"data": images().asnumpy()})[0], net(images()).asnumpy(), atol=1e-5)


def test_a_net_without_a_graph_still_takes_weights():
    class Pair(nn.Block):
        def __init__(self):
            super().__init__()
            self.body, self.last = nn.Dense(3, in_units=2), nn.Dense(1, in_units=3)

        def forward(self, one, other):
            return self.last(self.body(one) - self.body(other))

    (net := Pair()).initialize()
    assert load_matching(net, values(net), "", keep_head=False).fresh == ["last.weight", "last.bias"]
    assert is_stochastic(net)


def test_an_exported_net_can_be_ones_own():
    source = chain(nn.Conv2D(8, 3), nn.BatchNorm(), nn.GlobalAvgPool2D(), nn.Dense(4))
    source.initialize()
    source.hybridize()
    expected = source(images()).asnumpy()
    source.export("old")
    imports = "mx.gluon.SymbolBlock.imports('old-symbol.json', 'data', 'old-0000.params')"
    Path("m.py").write_text(f"import mxnet as mx\nbuild = lambda outputs: {imports}")
    net = Architecture("m.py:build", 4).build(SIZE, CPU)
    copy = load_graph(dump_graph(net), SIZE, CPU)
    assert not load_matching(copy, values(net), "", keep_head=True).fresh
    np.testing.assert_allclose(copy(images()).asnumpy(), expected, atol=1e-6)


def test_a_run_of_ones_own_net_serves_without_the_file(mine, cli, shapes):
    flags = "-b 8 -j 1 --steps 2 --warmup-epochs 0 --tensorboard 0".split()
    cli("train", *flags, "--data", shapes, "--model", mine.model, "--save-dir", "own")
    shutil.rmtree("Nets")
    model, image = resattn.load("own"), np.zeros((16, 16, 3), np.uint8)
    assert (model.predict([image]).shape, model.embed([image]).shape) == ((1, 3), (1, 8))
    assert_run_exports(cli, "own", [shapes.parent / "images/test/0/0.png"])
    write_shapes(Path("two"), [10, 10], seed=5)
    cli("im2rec", "two", "two", "-j", 1)
    cli("train", *flags, "--data", "two", "--init-from", "own", "--freeze-backbone", "--save-dir", "next")
    before, after = weights("own/best"), weights("next/last")
    assert [name for name in before if not np.array_equal(before[name], after[name])] == ["last.weight", "last.bias"]
