"""The `clutter` source, masks that point, and masks added to a pretrained net."""

import io
import json
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from exporting import assert_exports, assert_run_exports
from PIL import Image
from safetensors.numpy import save_file
from scipy.special import softmax
from sklearn.datasets import load_digits
from support import ROOT, outcome, records

import resattn
from resattn.data.dataset import open_dataset
from resattn.data.sources import clutter
from resattn.inference.explain.attention_maps import attention_maps
from resattn.net.architecture import Architecture
from resattn.net.attention import Attention
from resattn.net.fused.rewrite import fuse
from resattn.net.graph.blocks import named_parameters, walk
from resattn.net.graph.shapes import initialize
from resattn.net.pointer import PointingMask, parameters_of_masks
from resattn.net.weights.loading import load_matching
from resattn.net.weights.pretrained import under_their_names
from resattn.net.zoo.convnext import ConvNeXt

BACKBONES = {
    "convnext": lambda masks: ConvNeXt(3, 8, (1, 1, 1, 1), masks),
    **{
        name: lambda masks, name=name: Architecture(name, 3, options={"add_masks": masks}).construct()
        for name in ("mobilenetv3_small_100", "efficientnet_b0", "resnet18_v1b")
    },
}


@pytest.fixture
def few(monkeypatch):
    monkeypatch.setattr(clutter, "COUNTS", {"train": 128, "test": 40})


def images_of(prefix, name="test"):
    split = open_dataset(prefix).split(name)
    return list(map(split.image, range(len(split))))


def boxes_of(prefix, name="test"):
    return [json.loads(line) for line in Path(f"{prefix}_{name}.boxes").read_text().splitlines()]


def arrays_of(net):
    return {name: parameter.data().asnumpy() for name, parameter in named_parameters(net).items()}


def test_each_box_holds_one_of_sklearns_digits_with_the_records_label(cli, few):
    cli("im2rec", "set", "clutter", "--seed", 3, "--val-fraction", 0.25, "-j", 1)
    digits, dataset = load_digits(), open_dataset("set")
    small = np.round(digits.images * 255 / 16).astype(np.uint8)
    known = {Image.fromarray(each).resize((16, 16), Image.BILINEAR).tobytes(): n for n, each in enumerate(small)}
    for name in "train", "val", "test":
        labels = dataset.split(name).labels
        for encoded, box, label in zip(images_of("set", name), boxes_of("set", name), labels, strict=True):
            image = Image.open(io.BytesIO(encoded)).convert("L")
            assert digits.target[known[image.crop(box).tobytes()]] == label
            assert image.size == (48, 48) and np.sum(image) > np.sum(image.crop(box))


def test_the_seed_makes_the_set_and_the_boxes_follow_its_size(cli, few):
    for prefix, flags in {"a": [], "same": [], "other": ["--seed", 1], "large": ["--resize", 96]}.items():
        cli("im2rec", prefix, "clutter", "-j", 1, *flags)
    assert Path("a_test.rec").read_bytes() == Path("same_test.rec").read_bytes() != Path("other_test.rec").read_bytes()
    np.testing.assert_array_equal(boxes_of("large"), 2 * np.array(boxes_of("a")))
    cli("im2rec", "a", "digits", "-j", 1)
    assert not list(Path().glob("a_*.boxes"))


def test_no_training_digit_is_in_the_test_split_whole_or_as_a_scrap(few):
    """Each digit is one flat grey of its own, which its scraps keep."""
    greys = np.arange(1, 101, dtype=np.uint8)
    table = clutter.make_clutter(np.tile(greys[:, None, None], (1, 8, 8)), greys % 10, seed=5)
    train, test = ({*np.unique([r.image for r in table.rows if r.split == name])} - {0} for name in ("train", "test"))
    assert (len(train), len(test), train & test) == (80, 20, set())


def test_a_pointing_mask_is_a_softmax_over_the_positions_even_of_huge_scores():
    mask, x = PointingMask(), mx.nd.array(np.random.default_rng(0).normal(size=(2, 5, 3, 7)))
    mask.initialize()
    np.testing.assert_array_equal(mask(x).asnumpy(), np.ones((2, 1, 3, 7)))
    for scale in 0.1, 1000:
        mask.body[-1].weight.set_data(mx.nd.ones((1, 16, 3, 3)) * scale)
        expected = 21 * softmax(mask.body(x).asnumpy(), axis=(2, 3))
        np.testing.assert_allclose(mask(x).asnumpy(), expected, rtol=1e-4, atol=1e-6)


def test_the_pointers_heat_is_its_mask_alone_and_it_exports_and_reads_records(cli, refusal, few):
    resattn.pack("set", "clutter", num_thread=1)
    model = resattn.load(resattn.train("clutter", data="set", steps=4, width=0.5, save_dir="r", tensorboard=False))
    images, net, seen = images_of("set")[:3], model.build(), []
    (mask,) = (block for block in walk(net) if isinstance(block, PointingMask))
    mask.register_forward_hook(lambda block, _, output: seen.extend(output.asnumpy()[:, 0]))
    net(next(model.batches(images)))
    for heat, own in zip(model.explain(images, "masks"), seen, strict=True):
        large = np.asarray(Image.fromarray(own).resize((48, 48), Image.BILINEAR))
        np.testing.assert_allclose(heat, (large - large.min()) / np.ptp(large), atol=1e-3)
    assert_run_exports(cli, "r", images)
    third = json.loads(cli("predict", "r", "set_test.rec", "--format", "json").out)[2]
    assert third["file"] == "set_test.rec:2"
    assert third["top"][0]["probability"] == pytest.approx(model.predict(images)[2].max(), abs=1e-4)
    assert "Masks of 3 images" in cli("masks", "r", "set_test.rec", "--limit", 3).out
    Path("set.json").unlink()
    assert "without a manifest" in refusal("masks", "r", "set_test.rec")


def test_the_masks_of_a_users_net_are_found_in_its_stored_graph(shapes):
    Path("mine.py").write_text("from resattn.net.mini import get_attention_mini as get\nbuild = lambda n: get(n, 0.25)")
    model = resattn.load(resattn.train(data=shapes, model="mine.py", epochs=0, input_size=32, tensorboard=False))
    net, seen = Architecture("attention_mini", 3, options={"width": 0.25}).build((32, 32), mx.cpu()), []
    load_matching(net, arrays_of(model.build()), "", keep_head=True)
    for module in (block for block in walk(net) if isinstance(block, Attention)):
        module.mask.register_forward_hook(lambda block, _, output: seen.append(output.asnumpy().mean(axis=1)))
    net(images := mx.nd.array(np.random.default_rng(0).normal(size=(2, 3, 32, 32))))
    for stage, expected in zip(attention_maps(model, images), seen, strict=True):
        np.testing.assert_allclose(stage.mask, expected, atol=1e-5)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name == "convnext" else pytest.mark.slow) for name in BACKBONES]
)
def test_added_masks_change_no_output_at_first_and_each_has_a_say_later(name):
    mx.random.seed(0)
    plain, masked, size = BACKBONES[name](0), BACKBONES[name](4), (64, 96)
    for net in plain, masked:
        initialize(net, name, size, 3, mx.cpu())
    # ConvNeXt's blocks start silent, and a trained one's are not.
    weights = {key: np.ones_like(array) if key.endswith("gamma") else array for key, array in arrays_of(plain).items()}
    assert not load_matching(masked, weights, name, keep_head=True).unused
    load_matching(plain, weights, name, keep_head=True)
    images = mx.nd.random.normal(shape=(2, 3, *size))
    expected = plain(images).asnumpy()
    scale = np.abs(expected).max()
    for network in masked, fuse(masked):
        np.testing.assert_allclose(network(images).asnumpy(), expected, atol=1e-4 * scale)
    masks = [block for block in walk(masked) if isinstance(block, PointingMask)]
    assert len(masks) == 4
    for weight in (mask.body[-1].weight for mask in masks):
        with mx.autograd.train_mode():  # without the batch's statistics, an untrained net's features vanish
            before = masked(images).asnumpy()
            weight.set_data(mx.nd.random.normal(0, 0.1, weight.shape))
            assert np.abs(masked(images).asnumpy() - before).max() > 1e-3 * np.abs(before).max()
    if name == "convnext":
        assert_exports(masked, size)


def test_added_masks_are_refused_where_they_mean_nothing(refusal, shapes):
    flags = "--add-masks", 1, "--pretrained"
    assert "--add-masks has no effect" in refusal("train", "--data", shapes, "--model", "dinov2_small", *flags)
    assert "--freeze-backbone" in refusal("train", "--model", "convnext_tiny", "--freeze-backbone", *flags)
    frozen = "--data", shapes, "--model", "resnet18_v1b", "--add-masks", 1, "--freeze-backbone"
    assert "freeze the new masks" in refusal("train", *frozen, "--init-from", ROOT / "tests/stored/format-1/run")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mobilenetv3_small_100", "resnet18_v1b", "convnext_tiny"])
def test_a_backbone_with_masks_fine_tunes_resumes_exactly_exports_and_explains(cli, refusal, shapes, name):
    save_file(under_their_names(name, arrays_of(Architecture(name, 9).build((64, 64), mx.cpu()))), "w.safetensors")
    flags = "-b 4 -j 1 --steps 4 --save-steps 2 --optimizer adamw --lr 1e-3 --warmup-epochs 0 --tensorboard 0".split()
    flags += ["--data", shapes, "--model", name, "--pretrained", "w.safetensors", "--input-size", 64]
    flags += ["--add-masks", 4, "--layer-decay", 0.5]
    cli("train", *flags, "--save-dir", "whole")
    cli("train", *flags, "--save-dir", "branch", "--resume", min(Path("whole/checkpoints").iterdir()))
    assert outcome("branch") == outcome("whole")
    model, file = resattn.load("whole"), shapes.parent / "images/test/0/0.png"
    # Adam's steps are about as long as the rate, which the decay would have shrunk to nothing in the first stage.
    scores = [each.data().asnumpy() for each in parameters_of_masks(model.build()) if each.shape[0] == 1]
    assert len(scores) == 4 and min(np.abs(each).max() for each in scores) > 1e-5
    stages = attention_maps(model, next(model.batches([file.read_bytes()])))
    assert [stage.mask.shape[1] for stage in stages] == [16, 8, 4, 2]
    assert model.explain(file, "masks").max() == 1 and model.explain(file).shape == (1, 64, 64)
    found = json.loads(cli("evaluate", "whole/last", "--json").out)
    assert found["loss"] == pytest.approx(records("whole")[-1]["val_loss"], abs=1e-4)
    assert_run_exports(cli, "whole", [file])
    assert "no place for" in refusal("export", "whole", "-o", "net.safetensors")


@pytest.mark.learns
@pytest.mark.slow
def test_the_masks_point_at_the_digit_in_unseen_images():
    resattn.pack("set", "clutter", num_thread=1)
    model = resattn.load(resattn.train("clutter", data="set", save_dir="r", tensorboard=False))
    heat = map(Image.fromarray, model.explain(images_of("set"), "masks"))
    inside = [
        np.sum(np.array(own.crop(box)) == 1) / np.sum(np.array(own) == 1)
        for own, box in zip(heat, boxes_of("set"), strict=True)
    ]
    assert np.mean(inside) >= 0.7  # equal peaks share an image's point
