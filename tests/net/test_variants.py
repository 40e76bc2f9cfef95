"""The paper's variants, against NumPy."""

import mxnet as mx
import numpy as np
import onnxruntime
import pytest
from batches import batches_of
from exporting import assert_run_exports
from mxnet.gluon import nn
from scipy.special import expit
from support import ROOT, TINY, assert_drawn, outcome, records, rewind

import resattn
from resattn.base.errors import EngineError
from resattn.config.parsing import parse_flags
from resattn.config.train_config import Config
from resattn.data.dataset import open_dataset
from resattn.data.sampling import with_label_noise
from resattn.inference.export.onnx.conversion import to_onnx
from resattn.net.architecture import Architecture
from resattn.net.attention import Attention, attention_module
from resattn.net.fused.rewrite import fuse, rewrite
from resattn.net.graph.blocks import named_parameters, walk
from resattn.net.graph.cost import cost_of
from resattn.net.graph.nodes import trace
from resattn.net.units import transition, units
from resattn.net.variant import Variant

X = np.random.default_rng(0).normal(size=(2, 16, 7, 6)).astype(np.float32)


def with_random_weights(block):
    """Returns them, and the block's output, with statistics that make each BatchNorm matter."""
    block.initialize(mx.init.MSRAPrelu())
    block(mx.nd.array(X))
    random = np.random.default_rng(1)
    for parameter in named_parameters(block).values():
        if len(parameter.shape) == 1:
            parameter.set_data(mx.nd.array(random.uniform(0.5, 1.5, parameter.shape)))
    arrays = {name: parameter.data().asnumpy() for name, parameter in named_parameters(block).items()}
    return arrays, block(mx.nd.array(X)).asnumpy()


def convolve(x, filters, stride=1):
    side, groups = filters.shape[2], x.shape[1] // filters.shape[1]
    padded = np.pad(x, [(0, 0), (0, 0), *[(side // 2, side // 2)] * 2])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (side, side), (2, 3))[:, :, ::stride, ::stride]
    pairs = zip(np.split(windows, groups, 1), np.split(filters, groups), strict=True)
    return np.concatenate([np.einsum("nchwij,ocij->nohw", *pair) for pair in pairs], 1)


def norm(x, arrays, name):
    parts = "gamma", "beta", "running_mean", "running_var"
    gamma, beta, mean, variance = (arrays[f"{name}.{part}"][:, None, None] for part in parts)
    return (x - mean) / np.sqrt(variance + 1e-5) * gamma + beta


def norm_relu(x, arrays, name):
    return np.maximum(norm(x, arrays, name), 0)


@pytest.mark.parametrize("stride", [1, 2])
def test_a_post_activation_unit_has_its_relu_after_the_sum(stride):
    unit = units(16, 1, "post-activation")[0] if stride == 1 else transition(16, 2, "post-activation")
    arrays, output = with_random_weights(unit)
    x = norm_relu(convolve(X, arrays["conv1.weight"]), arrays, "bn1")
    x = norm_relu(convolve(x, arrays["conv2.weight"], stride), arrays, "bn2")
    x = norm(convolve(x, arrays["conv3.weight"]), arrays, "bn3")
    shortcut = X if stride == 1 else norm(convolve(X, arrays["downsample.0.weight"], 2), arrays, "downsample.1")
    np.testing.assert_allclose(output, np.maximum(x + shortcut, 0), atol=1e-4)


@pytest.mark.parametrize("training", [True, False])
def test_a_post_activation_net_runs_on_the_fused_operators_alone(training):
    net = Architecture("attention", 3, True, {"unit": "post-activation", "width": 0.25}).construct()
    graph = rewrite(trace(net), (2, 3, 64, 64), set(net.collect_params()), training, False, training)
    left = {node.op for node in graph.nodes if not node.op.startswith("fused_")}
    # BlockGrad computes nothing.
    assert left <= {"null", "BlockGrad", "transpose", "FullyConnected", "elemwise_add"}


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(
    ("unit", "paths"),  # the shapes of each path's filters, and which of them strides
    [
        ("resnext", [([(8, 16, 1), (8, 4, 3)], 1)]),
        ("inception", [([(4, 16, 1)], 0), ([(4, 16, 1), (4, 4, 3)], 1), ([(4, 16, 1), (4, 4, 3), (4, 4, 3)], 1)]),
    ],
)
def test_a_unit_is_its_paths_added_to_its_shortcut(unit, paths, stride):
    arrays, output = with_random_weights(units(16, 1, unit)[0] if stride == 1 else transition(16, 2, unit))
    active, ends = norm_relu(X, arrays, "activate.0"), []
    for number, (shapes, striding) in enumerate(paths):
        x = active
        for at, shape in enumerate(shapes):
            assert (filters := arrays[f"paths.{number}.{3 * at}.weight"]).shape[:3] == shape
            x = norm_relu(convolve(x, filters, stride if at == striding else 1), arrays, f"paths.{number}.{3 * at + 1}")
        ends.append(x)
    shortcut = X if stride == 1 else convolve(active, arrays["downsample.weight"], 2)
    np.testing.assert_allclose(output, convolve(np.concatenate(ends, 1), arrays["merge.weight"]) + shortcut, atol=1e-4)


def test_resnext_has_32_groups_of_four_at_its_papers_width():
    (grouped,) = (
        each for each in walk(units(256, 1, "resnext")) if isinstance(each, nn.Conv2D) and each.weight.shape[2] == 3
    )
    grouped.initialize()
    grouped(mx.nd.ones((1, 128, 3, 3)))
    assert grouped.weight.shape == (128, 4, 3, 3)


@pytest.mark.parametrize(
    ("combine", "activation", "unit"),
    [
        ("naive", "mixed", "bottleneck"),
        ("residual", "channel", "resnext"),
        ("naive", "spatial", "inception"),
        ("residual", "mixed", "post-activation"),
    ],
)
def test_masks_follow_the_papers_formulas_also_fused_and_as_onnx(combine, activation, unit):
    module = attention_module(16, 1, 0, 1, 1, Variant(combine=combine, mask_activation=activation, unit=unit))[1]
    _, output = with_random_weights(module)
    logits = mx.nd.array(X)
    for layer in list(module.mask)[:-1]:
        logits = layer(logits)
    m = logits.asnumpy().astype(np.float64)
    mask = {
        "mixed": expit(m),
        "channel": m / np.linalg.norm(m, axis=1, keepdims=True),
        "spatial": expit((m - m.mean((2, 3), keepdims=True)) / m.std((2, 3), keepdims=True)),
    }[activation]
    expected = (mask + (combine == "residual")) * module.trunk(mx.nd.array(X)).asnumpy()
    np.testing.assert_allclose(output, expected, atol=2e-3)

    net, images = nn.HybridSequential(), mx.nd.array(X[:, :3])
    net.add(nn.Conv2D(16, 1, use_bias=False), module)
    net[0].initialize(mx.init.MSRAPrelu())
    plain = net(images).asnumpy()
    np.testing.assert_allclose(fuse(net)(images).asnumpy(), plain, atol=1e-3)
    arrays = {name: parameter.data() for name, parameter in net.collect_params().items()}
    session = onnxruntime.InferenceSession(to_onnx(net(mx.sym.var("data")), arrays, (7, 6)).SerializeToString())
    np.testing.assert_allclose(session.run(None, {"data": X[:, :3]})[0], plain, atol=1e-3)


@pytest.mark.parametrize(("shape", "sees_far"), [("local", False), ("hourglass", True)])
def test_a_local_mask_sees_three_pixels_to_each_side(shape, sees_far):
    mask = attention_module(16, 2, 0, 1, 1, Variant(mask_shape=shape))[1].mask
    with_random_weights(mask)
    x = np.random.default_rng(2).normal(size=(2, 16, 1, 12)).astype(np.float32)
    x[1, :, :, 1:], x[1, :, :, 0] = x[0, :, :, 1:], 30 * x[1, :, :, 0]
    first, second = mask(mx.nd.array(x)).asnumpy()
    changed = np.abs(first - second).max(axis=(0, 1)) > 1e-6
    assert changed[:4].all() and changed[4:].any() == sees_far


def test_without_masks_a_module_is_its_units_under_the_same_names():
    masked, bare = (attention_module(16, 1, 1, 2, 1, Variant(masks=masks)) for masks in (True, False))
    _, output = with_random_weights(bare)
    assert not any(isinstance(block, Attention) for block in walk(bare))
    assert list(named_parameters(bare)) == [name for name in named_parameters(masked) if ".mask." not in name]
    np.testing.assert_allclose(output, bare[2](bare[1].trunk(bare[0](mx.nd.array(X)))).asnumpy())


@pytest.mark.parametrize(
    ("options", "published", "within"),
    [
        ({"num_layers": 92}, 1.9e6, 0.04),
        pytest.param({"num_layers": 236}, 5.1e6, 0.01, marks=pytest.mark.slow),
        ({"num_layers": 164, "masks": False}, 1.7e6, 0.01),  # ResNet-164: He et al., arXiv 1603.05027
    ],
)
def test_the_small_nets_have_the_published_sizes(options, published, within):
    net = Architecture("attention_small", 10, options=options).construct()
    assert cost_of(net, (32, 32)).parameters == pytest.approx(published, rel=within)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--masks 0 --combine naive", "--combine has no effect with --masks 0"),
        ("--model attention_mini --unit resnext", "--unit has no effect without --model attention/attention_small"),
        ("--label-noise 0.1 --epochs 0", "--label-noise has no effect with --epochs 0"),
    ],
)
def test_a_variant_without_an_effect_is_refused(flags, message):
    with pytest.raises(EngineError, match=message):
        parse_flags(Config, flags.split())


def test_noise_changes_its_fraction_of_the_labels_evenly_and_by_the_seed(shapes):
    split = open_dataset(shapes).split("train").subset(np.arange(9000) % 96)
    clean = split.labels.copy()
    some, more, other = (with_label_noise(split, 3, *how).labels for how in [(0.3, 1), (0.7, 1), (0.3, 2)])
    assert [np.sum(labels != clean) for labels in (some, more, other, split.labels)] == [2700, 6300, 2700, 0]
    assert (more == some)[some != clean].all() and (other != some).any()
    confusion = np.bincount(3 * clean + more).reshape(3, 3) / np.bincount(clean)[:, None]
    np.testing.assert_allclose(confusion, np.where(np.eye(3), 0.3, 0.35), atol=0.03)


def test_every_worker_trains_on_the_same_wrong_labels_in_every_epoch_and_validates_on_right_ones(shapes):
    """An image's brightest channel is its true class."""
    flags = [*TINY, "--data", str(shapes), *"--label-noise 0.25 --shift 0 --mirror 0 --mean 0 0 0 --std 1 1 1".split()]

    def wrong(batches):
        rows = [
            row for batch in batches for row in zip(batch.inputs[0].asnumpy(), batch.targets[0].asnumpy(), strict=True)
        ]
        return {
            (image.tobytes(), target.argmax())
            for image, target in rows
            if image.mean((1, 2)).argmax() != target.argmax()
        }

    def task(rank, size):
        return batches_of(parse_flags(Config, flags), rank, size)

    alone = task(0, 1)
    assert len(first := wrong(alone[0](0, 0))) == 24 and not wrong(alone[1]())
    assert wrong(task(0, 2)[0](3, 0)) | wrong(task(1, 2)[0](3, 0)) == first


def test_noise_is_refused_where_the_targets_are_no_classes(refusal):
    stored = ROOT / "tests/stored/format-2/heights"
    assert "--label-noise has no effect on regression data" in refusal(
        "train", *TINY, "--data", stored, "--label-noise", 0.1
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "variant",
    [
        "--model attention_small --combine naive --mask-activation channel --mask-shape local --unit resnext",
        "--model attention --mask-activation spatial --unit inception",
        "--model attention --masks 0",
    ],
)
def test_a_variant_trains_resumes_evaluates_exports_and_is_drawn(train, cli, shapes, variant):
    flags = *variant.split(), "--width", 0.125, "-b", 32, "--label-noise", 0.2, "--save-steps", 4
    train("whole", *flags)
    rewind("whole", "again", "epoch-0001.33333333")
    assert "Resuming from" in train("again", *flags, "--resume").out and outcome("again") == outcome("whole")
    assert f"{records('whole')[-1]['val_loss']:.6f}" in cli("evaluate", "whole/last").out
    assert_run_exports(cli, "whole", [shapes.parent / "images/test/0/0.png"])
    image = shapes.parent / "images/test/0/0.png"
    if "--masks 0" in variant:
        assert "has no attention masks" in cli("masks", "whole", image, status=2).err
        train("masked", *flags, "--masks", 1, "--init-from", "whole", "--steps", 1, "--epochs", 200)
    else:
        cli("masks", "whole", image, "-o", "m.png")
        assert_drawn("m.png")
        assert np.ptp(resattn.load("whole").explain([image], method="masks")) > 0
