"""A net's masks and auxiliary heads, in a user's loss and in the log."""

import json
import shutil
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from support import outcome, records, weights

import resattn
from resattn.base.user_code.part import Part
from resattn.curves.history import read_history
from resattn.inference.explain.attention_maps import attention_maps
from resattn.net.architecture import Architecture
from resattn.net.compile import compile_net
from resattn.net.graph.further_outputs import WithLossOutputs
from resattn.training.own_loss import OwnLoss

pytestmark = pytest.mark.usefixtures("manual_files")


@pytest.mark.parametrize("fused", [False, True])
def test_the_loss_gets_every_modules_mask_with_its_gradient(fused, random):
    net = Architecture("attention_mini", 3, options={"width": 0.1}).build((16, 16), mx.cpu())
    images, seen = mx.nd.array(random.normal(size=(8, 3, 16, 16))), []
    hooks = [net.features[at].branch.mask.register_forward_hook(lambda _, __, y: seen.append(y)) for at in (10, 15)]

    def masks_and_gradient(masks_of):
        with mx.autograd.record():
            masks = masks_of(images)
            penalty = sum(mask.square().sum() for mask in masks)
        penalty.backward()
        return [each.asnumpy() for each in (*masks, net.features[0].weight.grad())]

    expected = masks_and_gradient(lambda x: (net(x), seen)[1])
    for hook in hooks:
        hook.detach()
    network = compile_net(WithLossOutputs(net, (16, 16), masks=True), fused)
    for ours, plain in zip(masks_and_gradient(lambda x: network(x)[1:]), expected, strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-3 * np.abs(plain).max())


def test_masks_that_the_loss_ignores_and_logging_them_change_no_weight(train):
    Path("f.py").write_text("def loss(x, targets, *, masks): return -(targets * x.log_softmax()).sum(axis=1)")
    for name, flags in ("plain", []), ("tapped", ["--loss", "f.py", "--log-masks"]):
        train(name, "--steps", 2, "--epochs", 200, "--lr", 1e-3, *flags)
    for name, expected in weights("plain/last").items():
        np.testing.assert_allclose(weights("tapped/last")[name], expected, atol=1e-5)


def test_a_loss_without_the_star_learns_the_same(train):
    Path("f.py").write_text(Path("mine.py").read_text().replace("*, masks, weight", "masks=None, weight"))
    for name in "mine", "f":
        train(name, "-b", 96, "--epochs", 1, "--loss", f"{name}.py:sparse_masks")
    assert outcome("f") == outcome("mine")


@pytest.mark.parametrize(
    ("parameters", "further", "kwargs", "expected"),
    [
        ("masks", 0, {}, 5),
        ("weight=1, masks=None, /", 0, {}, 5),
        ("weight=1, masks=None", 0, {"weight": 2}, 5),
        ("*masks", 0, {}, 5),
        ("auxiliary, masks=None", 1, {}, 5),
        ("masks=None", 1, {}, 3),
        ("masks=None", 0, {"masks": [7]}, 7),
    ],
)
def test_masks_reach_their_parameter_unless_something_else_fills_it(parameters, further, kwargs, expected):
    Path("f.py").write_text(f"def f(z, t, {parameters}): return z + masks[0]")
    loss, one = OwnLoss(Part("loss", Path("f.py"), "f", kwargs)), mx.nd.ones(1)
    masks = [(5 * one,)] if loss.takes_masks(1 + further) else []
    assert loss((0 * one, *[3 * one] * further, *masks), one).asscalar() == expected


def test_the_logged_masks_are_those_that_are_drawn_and_have_curves(manual_example, cli, shapes):
    manual_example("sparse_masks")
    model, logged = resattn.load("r/last"), records("r")[-1]
    images = mx.nd.concat(*model.batches(path.read_bytes() for path in shapes.parent.glob("images/test/*/*")), dim=0)
    net, masks = model.build(), []
    for at in 10, 15:
        net.features[at].branch.mask.register_forward_hook(lambda _, __, mask: masks.append(mask.asnumpy()))
    net(images)
    for stage, (mask, drawn) in enumerate(zip(masks, attention_maps(model, images), strict=True), 1):
        found = logged[f"val_mask{stage}_mean"], drawn.mask.mean(), logged[f"val_mask{stage}_std"]
        assert found == pytest.approx((mask.mean(), mask.mean(), mask.std(axis=(1, 2, 3)).mean()), abs=1e-4)
    (log,) = Path("logs").iterdir()
    assert read_history(log).points[-1]["val_mask2_std"] == pytest.approx(logged["val_mask2_std"], abs=1e-6)
    cli("curves", "r", "-o", "c.svg")
    assert "mask2_std" in Path("c.svg").read_text()


def test_an_auxiliary_head_learns_and_the_model_needs_no_file(manual_example, cli):
    manual_example("TwoHeads", "--save-period", 1, "--wd", 0)
    before, after = weights("r/checkpoints/epoch-0001"), weights("r/last")
    assert after["auxiliary.weight"].shape == (3, 16 * 14 * 14)
    assert not np.array_equal(before["auxiliary.weight"], after["auxiliary.weight"])
    Path("mine.py").unlink()
    shutil.rmtree("r/code")
    assert json.loads(cli("evaluate", "r/last", "--json").out)["loss"] == pytest.approx(
        records("r")[-1]["val_loss"], rel=1e-4
    )
