"""`--model attention --pretrained`, against GluonCV's ResNet-50."""

import re
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from exporting import assert_run_exports
from PIL import Image
from safetensors.numpy import save_file
from sklearn.datasets import load_sample_images
from support import TRAIN, assert_drawn, execute, launcher, log_of, outcome, records, weights

from resattn.base.errors import NetError
from resattn.config.parsing import parse_flags
from resattn.config.train_config import Config
from resattn.data.dataset import open_dataset
from resattn.distributed.cluster import Cluster
from resattn.net.architecture import Architecture
from resattn.net.attention_net import get_attention_cifar, get_attention_net
from resattn.net.compile import compile_net
from resattn.net.entry import IMAGENET_MEAN, IMAGENET_STD
from resattn.net.graph.blocks import named_parameters
from resattn.net.units import chain
from resattn.net.variant import Variant
from resattn.net.weights.loading import added_parameters, load_pretrained
from resattn.net.weights.pretrained import read_pretrained, under_their_names
from resattn.optim import batch_norm
from resattn.training.resolve import resolve

IMAGES = mx.nd.array(np.random.default_rng(0).normal(size=(4, 3, 40, 40)))
SHORT = "-b 4 -j 1 --input-size 32 --optimizer adamw --lr 1e-3 --warmup-epochs 0 --tensorboard 0".split()


@pytest.fixture(scope="module")
def resnet():
    """Random weights, with statistics that make each BatchNorm matter."""
    random, arrays = np.random.default_rng(0), {}
    for name, parameter in named_parameters(build("resnet50_v1b")).items():
        if len(parameter.shape) > 1:
            arrays[name] = parameter.data().asnumpy()
        else:
            low, high = (0.5, 1.5) if name.endswith(("gamma", "var")) else (-0.2, 0.2)
            arrays[name] = random.uniform(low, high, parameter.shape).astype(np.float32)
            arrays[name] *= 0.3 if name.endswith("bn3.gamma") else 1
    return arrays


def build(model="attention", **options):
    mx.random.seed(0)
    options |= {"unit": "post-activation"} if model == "attention" else {}
    return Architecture(model, 1000, True, options).build((40, 40), mx.cpu())


def loaded(arrays, model="attention", **options):
    load_pretrained(net := build(model, **options), arrays, "w", keep_head=True)
    return net


def logits(net, images=IMAGES):
    return compile_net(net, fused=True)(images).asnumpy()


def without_one_unit(arrays):
    """A unit whose last BatchNorm gives 0 passes its input on."""
    return arrays | {name: 0 * arrays[name] for name in ("layer3.3.bn3.gamma", "layer3.3.bn3.beta")}


@pytest.mark.parametrize(
    "options",
    [
        {"num_layers": 92},
        {"num_layers": 56, "combine": "naive"},
        *(pytest.param({"num_layers": depth}, marks=pytest.mark.slow) for depth in (56, 128, 164, 236, 452)),
        pytest.param({"num_layers": 92, "masks": False}, marks=pytest.mark.slow),
        pytest.param({"num_layers": 92, "mask_shape": "local", "combine": "naive"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_the_net_starts_with_resnets_logits(resnet, options):
    expected = logits(loaded(without_one_unit(resnet) if options["num_layers"] == 56 else resnet, "resnet50_v1b"))
    assert expected.std(axis=0).mean() > 0.01 * np.abs(expected).max()  # they depend on the image
    np.testing.assert_allclose(logits(loaded(resnet, **options)), expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.slow
def test_the_published_weights_give_resnets_logits_on_photos():
    photos = [Image.fromarray(each).resize((224, 224)) for each in load_sample_images().images]
    images = mx.nd.array(((np.stack(photos) - IMAGENET_MEAN) / IMAGENET_STD).transpose(0, 3, 1, 2))
    arrays = read_pretrained("attention", "auto").arrays
    expected = logits(loaded(arrays, "resnet50_v1b"), images)
    np.testing.assert_allclose(logits(loaded(arrays, num_layers=92), images), expected, atol=2e-4)
    np.testing.assert_allclose(loaded(arrays, num_layers=92)(images).asnumpy(), expected, atol=2e-4)
    shorter = logits(loaded(without_one_unit(arrays), "resnet50_v1b"), images)
    np.testing.assert_allclose(logits(loaded(arrays, num_layers=56), images), shorter, atol=2e-4)


@pytest.mark.parametrize("frozen", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_every_mask_and_spare_unit_learns_and_a_step_changes_little(resnet, frozen):
    net = loaded(resnet)
    if frozen:
        batch_norm.freeze(net)
    network, added = compile_net(net, fused=True), added_parameters(net)
    added = {name: each for name, each in named_parameters(net).items() if each in added and each.grad_req != "null"}
    assert {"features.5.2.0.conv1.weight", "features.9.1.mask.0.up.0.conv2.weight"} <= added.keys()
    images, outputs = mx.nd.random.normal(shape=(2, 3, 96, 96)), []
    for _ in range(3):  # each zero convolution holds back the gradient for one step, and a mask has two in a row
        with mx.autograd.record():
            outputs.append(network(images))
            loss = mx.gluon.loss.SoftmaxCrossEntropyLoss()(outputs[-1], mx.nd.arange(2))
        loss.backward()
        outputs[-1] = outputs[-1].asnumpy()
        for parameter in added.values():
            parameter.data()[:] -= 1e-6 * parameter.grad().sign()
    assert [name for name, parameter in added.items() if not parameter.grad().asnumpy().any()] == []
    assert 0 < np.abs(outputs[1] - outputs[0]).mean() < 0.1 * outputs[0].std()


def test_weights_of_another_resnet_are_refused(resnet):
    net = build()
    for arrays, cause in [
        (resnet | {"layer3.6.conv1.weight": np.ones(1)}, "no place for layer3.6.conv1.weight$"),
        (resnet | {"layer1.0.conv1.weight": np.ones((64, 64, 3, 3))}, r"layer1.0.conv1.weight has the shape"),
        ({name: each for name, each in resnet.items() if name != "layer4.2.bn3.beta"}, "lack layer4.2.bn3.beta$"),
    ]:
        with pytest.raises(NetError, match=f"^w: these are the weights of another net: .*{cause}"):
            load_pretrained(net, arrays, "w", keep_head=False)


def test_a_net_that_cannot_start_neutral_is_refused(resnet):
    own_mask = get_attention_net(variant=Variant(unit="post-activation"), mask=lambda *_: chain())
    for net in get_attention_cifar(), own_mask:
        with pytest.raises(NetError, match="only into post-activation units and the paper's masks"):
            load_pretrained(net, resnet, "w", keep_head=False)


@pytest.mark.parametrize("flags", ["", "--config digits", "--masks 0 --form imagenet --unit post-activation"])
def test_pretrained_chooses_the_unit_the_stem_and_resnets_preprocessing(shapes, flags):
    config = parse_flags(Config, [*flags.split(), "--pretrained"])
    _, spec = resolve(config, open_dataset(shapes), Cluster(mx.cpu()))
    assert spec.architecture.options.keys() <= {"unit", "masks"} and spec.architecture.photo
    assert spec.architecture.options["unit"] == "post-activation"
    assert (spec.transform.size, spec.transform.crop_ratio, spec.transform.mean) == ((224, 224), 0.95, IMAGENET_MEAN)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--width 0.5", "needs --width 1.0"),
        ("--unit bottleneck", "needs --unit post-activation"),
        ("--form cifar", "needs --form imagenet"),
        ("--form auto", "needs --form imagenet"),
        ("--mask-activation spatial", "needs --mask-activation mixed"),
        ("--model attention_small", "has no weights for --model attention_small; .* such as attention$"),
    ],
)
def test_what_cannot_take_resnets_weights_is_refused(refusal, shapes, flags, message):
    assert re.search(message, refusal("train", "--data", shapes, "--pretrained", *flags.split()))


@pytest.fixture
def weights_file(resnet):
    save_file(under_their_names("resnet50_v1b", resnet), "w.safetensors")
    return "w.safetensors"


def last_mask_weights(checkpoint):
    return [array for name, array in weights(checkpoint).items() if name.endswith(".mask.6.weight")]


@pytest.mark.slow
def test_the_pretrained_net_trains_resumes_exactly_exports_and_is_drawn(cli, shapes, weights_file):
    flags = ["--data", shapes, *SHORT, "--pretrained", weights_file]
    flags += "--steps 4 --save-steps 2 --layer-decay 0.5".split()
    assert "omits ResNet-50's layer3.3" in cli("train", *flags, "--save-dir", "whole").out
    cli("train", *flags, "--save-dir", "branch", "--resume", min(Path("whole/checkpoints").iterdir()))
    assert outcome("branch") == outcome("whole")
    # Adam's steps are about as long as the learning rate, which the layer decay would have shrunk to nothing.
    assert [np.abs(each).max() > 1e-4 for each in last_mask_weights("whole/last")] == [True] * 3
    assert_run_exports(cli, "whole", [shapes.parent / "images/test/0/0.png"])
    cli("masks", "whole", shapes.parent / "images/test/0/0.png")
    assert_drawn("masks.png")


@pytest.mark.slow
def test_two_workers_start_as_one_process_does(cli, shapes, weights_file):
    flags = "--data", shapes, *SHORT, "--pretrained", weights_file, *"--steps 2 --val-first --probe 0.01".split()
    cli("train", *flags, "--save-dir", "one")
    execute(*launcher("-n", 2, "--servers", 1), *TRAIN, *flags, "--save-dir", "two")
    assert records("two")[0]["val_loss"] == pytest.approx(records("one")[0]["val_loss"], rel=1e-3)
    assert "ResNet-50" in log_of("two") and all(each.any() for each in last_mask_weights("two/last"))


@pytest.mark.learns
@pytest.mark.slow
@pytest.mark.parametrize("epochs", [0, 1])
def test_fit_keeps_the_masks_neutral_unless_it_fine_tunes(cli, shapes, epochs):
    length = ["--epochs", epochs] if epochs else []
    printed = cli("fit", shapes, "--model", "attention", "--input-size", 32, *length, "--save-dir", "r").out
    assert "attention56 with the published weights of resnet50_v1b" in printed
    assert ("masks are still neutral" in printed) == (not epochs)
    assert [each.any() for each in last_mask_weights("r/last")] == [bool(epochs)] * 3
    assert records("r")[-1]["val_accuracy"] > 0.9
