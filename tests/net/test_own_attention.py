"""A mask branch or an attention module of the user's own, inside our nets."""

import json
import shutil
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import nn
from scipy.special import expit
from support import ROOT, assert_drawn

import resattn
from resattn.base.errors import NetError
from resattn.inference.explain.attention_maps import attention_maps
from resattn.loop.state_dict import load_parameters
from resattn.net.architecture import Architecture
from resattn.net.attention import attention_module, soft_mask
from resattn.net.attention_net import get_attention_cifar, get_attention_net, get_attention_small
from resattn.net.fused.rewrite import fuse
from resattn.net.graph.blocks import named_parameters
from resattn.net.graph.shapes import initialize
from resattn.net.units import chain
from resattn.net.variant import Variant

X = mx.nd.array(np.random.default_rng(0).normal(size=(2, 3, 7, 6)))


@pytest.mark.parametrize("combine", ["residual", "naive"])
@pytest.mark.parametrize(
    "mask",
    [
        lambda channels, levels: nn.Conv2D(channels, 1),
        lambda channels, levels: nn.Conv2D(1, 3, padding=1),
        lambda channels, levels: chain(nn.GlobalAvgPool2D(), nn.Conv2D(channels, 1)),
    ],
    ids=["full", "one channel", "one position"],
)
def test_a_mask_is_broadcast_over_the_trunk_also_when_fused(mask, combine):
    module = attention_module(8, 1, 0, 1, 1, Variant(combine=combine), mask=mask)[1]
    net = chain(nn.Conv2D(8, 1), module)
    net.initialize(mx.init.MSRAPrelu())
    x = net[0](X)
    expected = (module.mask(x).asnumpy() + (combine == "residual")) * module.trunk(x).asnumpy()
    np.testing.assert_allclose(net(X).asnumpy(), expected, atol=1e-5)
    np.testing.assert_allclose(fuse(net)(X).asnumpy(), expected, atol=1e-4)


@pytest.mark.parametrize("get", [get_attention_small, get_attention_cifar, get_attention_net])
def test_every_net_takes_both_keywords_and_keeps_the_names_of_its_trunk(get):
    calls = []

    def attention(trunk, channels, levels):
        calls.append(levels)
        return chain(trunk, nn.Activation("tanh"))

    def names(**keywords):
        return list(named_parameters(get(3, width=0.125, **keywords)))

    assert names(mask=soft_mask) == names()
    assert names(attention=attention) == names(variant=Variant(masks=False)) and calls == [3, 2, 1]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"mask": soft_mask, "attention": chain}, "mask= has no effect beside attention="),
        ({"mask": soft_mask, "variant": Variant(mask_shape="local")}, "may set only `unit` and `combine`"),
        ({"attention": chain, "variant": Variant(combine="naive")}, "may set only `unit`"),
        ({"mask": lambda channels, levels: None}, "given as mask= returned a NoneType"),
    ],
)
def test_what_would_be_ignored_is_refused(keywords, message):
    with pytest.raises(NetError, match=message):
        get_attention_small(**keywords)


def test_a_mask_without_parameters_is_drawn(cli, shapes):
    Path("mine.py").write_text(
        "from mxnet.gluon import nn\n"
        "from resattn.net.attention_net import get_attention_small\n"
        "build = lambda n: get_attention_small(n, width=0.125, mask=lambda *_: nn.Activation('sigmoid'))"
    )
    cli("train", "--data", shapes, "--model", "mine.py", "--epochs", 0, "--save-dir", "r", "--tensorboard", 0)
    model, images = resattn.load("r"), mx.nd.random.normal(shape=(2, 3, 16, 16))
    net = Architecture("mine.py", 3).construct()
    initialize(net, "net", (16, 16), 3, mx.cpu())
    load_parameters(net, Path("r/last/net.params").read_bytes())
    first, _, _ = attention_maps(model, images)
    before_the_mask = net.features[2][0](net.features[1](net.features[0](images)))
    np.testing.assert_allclose(first.mask, expit(before_the_mask.asnumpy()).mean(axis=1), atol=1e-5)


def test_the_example_is_compared_with_the_paper_and_its_runs_need_no_file(cli, shapes):
    shutil.copytree(ROOT / "examples", "examples")
    small = "--data", shapes, *"--steps 2 -b 8 --seed 1 --tensorboard 0 --validate-on test".split()
    cli("tune", "--grid", "examples/own_attention.yaml", *small)
    functions = {"spatial-mask": "with_mask", "squeeze-excitation": "with_module"}
    nets = {name: Architecture(f"examples/own_attention.py:{each}", 3).construct() for name, each in functions.items()}
    shutil.rmtree("examples")

    groups = json.loads(cli("compare", "runs/own_attention", "--responses", "--json").out)["groups"]
    responses = {group["name"]: group["responses"] for group in groups}
    assert responses.keys() == {"paper", *nets}
    files = sorted(shapes.parent.glob("images/test/*/*"))
    for name, net in nets.items():
        run = Path(f"runs/own_attention/{name}-seed1")
        initialize(net, name, (16, 16), 3, mx.cpu())
        load_parameters(net, (run / "last/net.params").read_bytes())
        outputs, masks = [], []
        for module in net.features[2], net.features[5], net.features[8]:
            module.register_forward_hook(lambda _, __, y, seen=outputs: seen.append(np.abs(y.asnumpy()).mean()))
            mask = getattr(module[1], "block", module[1]).mask
            mask.register_forward_hook(lambda _, __, y, seen=masks: seen.append(y.asnumpy().mean(axis=1)))
        model = resattn.load(run)
        net(images := mx.nd.concat(*model.batches(path.read_bytes() for path in files), dim=0))

        assert responses[name] == [pytest.approx(outputs, rel=1e-4)]
        for stage, expected in zip(attention_maps(model, images), masks, strict=True):
            np.testing.assert_allclose(stage.mask, expected, atol=1e-4)
        cli("masks", run, files[0], "-o", f"{name}.png")
        assert_drawn(f"{name}.png")
