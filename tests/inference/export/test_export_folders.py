"""Folders for timm and PyTorch, and the way back. The slow tests open them in real PyTorch."""

import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from peers import torch_python
from safetensors.numpy import load_file, save_file
from support import ROOT, TINY, photo, weights

import resattn
from resattn.base.checkpoint_files import INFO, WEIGHTS
from resattn.base.outputs import write_output
from resattn.data.images import Storage
from resattn.data.transform import EvalTransform
from resattn.loop.state_dict import dump_parameters
from resattn.model.checkpoint import Checkpoint
from resattn.model.exported_folder import seen_by_export
from resattn.model.spec import ModelSpec
from resattn.net.architecture import Architecture
from resattn.net.graph.blocks import batch_norms, count_trainable, named_parameters
from resattn.objectives.classification import Classification
from resattn.objectives.multilabel import Multilabel
from resattn.objectives.ordinal import Ordinal
from resattn.objectives.regression import Regression
from resattn.tools.__main__ import run
from resattn.training.initial_weights import start_from

NAMES = ["a", "b", "ç"]
CLASSES = Classification(NAMES, "cross-entropy", temperature=0.5)
TAGS = Multilabel(NAMES, "cross-entropy", temperature=2.0, thresholds=(0.3, 0.5, 0.6))
GRADES = Ordinal(NAMES, "mse")
NUMBERS = Regression(NAMES, "mse", mean=[100.0, 0.0, -5.0], std=[20.0, 1.0, 0.1])
SMALL = EvalTransform((32, 32), (100.0, 120.0, 140.0), (50.0, 60.0, 70.0))
CENTRE = replace(SMALL, size=(64, 64), photo=True, crop_ratio=0.9)
PHOTOS = [photo(150, 100), photo(90, 160, seed=1)]


def random_model(name, model, objective=CLASSES, transform=SMALL, storage=None, fit_norms=True, **options):
    """Every weight and statistic is random, so that none can be lost or swapped unnoticed."""
    architecture = Architecture(model, objective.outputs, transform.photo, options)
    mx.random.seed(0)
    net, random = architecture.build(transform.size, mx.cpu()), np.random.default_rng(0)
    for key, parameter in named_parameters(net).items():
        if len(parameter.shape) == 1 and (parameter.grad_req != "null" or "running" in key):
            low, high = {"gamma": (0.2, 0.6), "running_var": (0.8, 1.5)}.get(key.rpartition(".")[2], (-0.2, 0.2))
            parameter.set_data(mx.nd.array(random.uniform(low, high, parameter.shape)))
        elif not parameter.data().abs().sum():
            parameter.set_data(mx.nd.array(random.normal(0, 0.1, parameter.shape)))
    if fit_norms and batch_norms(net):  # or the signal fades, and every image gets the same logits
        for norm in batch_norms(net):
            norm._kwargs["momentum"] = 0
        with mx.autograd.record():
            logits = net(mx.nd.array(random.normal(size=(16, 3, *transform.size))))
        logits.backward()  # which updates the running statistics
    spec = ModelSpec(objective, architecture, transform, storage or Storage())
    info = {"format": 2, "run": name, "data": "none", "options": {}, **spec.to_plain()}
    Checkpoint(Path(f"{name}-run"), {WEIGHTS: dump_parameters(net), INFO: json.dumps(info).encode()}).write()
    return resattn.load(f"{name}-run")


def test_timm_refuses_an_activation_that_its_head_cannot_hold(monkeypatch):
    model = random_model("run", "resnet18_v1b", NUMBERS, fit_norms=False)
    monkeypatch.setattr(Regression, "predict", lambda _, logits: np.exp(logits))
    with pytest.raises(resattn.EngineError, match="no place for the activation of numbers"):
        model.export("folder", "timm")


@pytest.fixture(scope="module")
def trained(shapes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("folders")
    assert (
        run("train", [*TINY, *map(str, ["--data", shapes, "--save-dir", folder / "run", "--log-dir", folder]), "--bgr"])
        == 0
    )
    return folder / "run"


def start_again(cli, shapes, source, folder):
    flags = "-b 8 -j 1 --steps 1 --lr 1e-7 --warmup-epochs 0 --freeze-backbone --tensorboard 0".split()
    cli("train", *flags, "--data", shapes, "--init-from", source, "--save-dir", folder)
    return resattn.load(folder)


def test_weights_come_back_with_their_net_and_no_code_runs(cli, shapes, trained):
    cli("export", trained, "--format", "torch")
    Path("model_torch/model.py").write_text("open('ran', 'w')")
    before, after = resattn.load(trained), start_again(cli, shapes, "model_torch", "back")
    assert (before.spec.transform.bgr, after.spec.transform.bgr) == (True, False)
    np.testing.assert_allclose(after.predict(PHOTOS), before.predict(PHOTOS), atol=1e-4)
    assert not Path("ran").exists()


def test_exported_weights_may_have_seen_any_image(cli, shapes, trained):
    resattn.load(trained).export("m", "torch")
    after = start_again(cli, shapes, "m", "back").evaluate()
    assert "may have seen these images" in after.note and not after.is_held_out


def test_other_weights_in_the_folder_come_back_without_their_wrappers_prefixes(cli, shapes, trained):
    resattn.load(trained).export("m", "torch")
    arrays = load_file("m/model.safetensors")
    arrays["output.weight"] *= 2
    save_file({f"module._orig_mod.{name}": array for name, array in arrays.items()}, "m/tuned.safetensors")
    after = start_again(cli, shapes, "m/tuned.safetensors", "back")
    np.testing.assert_allclose(weights(after.path)["output.weight"], arrays["output.weight"], atol=1e-6)


def test_an_export_holds_nothing_about_single_images_even_where_an_earlier_one_did(trained):
    write_output("export", Path("m/seen_images.npz"), b"hashes")
    resattn.load(trained).export("m", "torch")
    names = {"config.json", "model.py", "model.safetensors"}
    assert {path.name for path in Path("m").iterdir()} == names | {f".{name}.sum" for name in names}


def test_a_folder_that_cannot_be_read_is_named(refusal, shapes, trained):
    resattn.load(trained).export("whole", "torch")
    config = Path("whole/config.json").read_text()
    for number, (name, content, message) in enumerate(
        [
            ("config.json", config[:50], "config.json: it does not describe a model"),
            ("config.json", config.replace("attention_mini", "model.py:build"), "no attention net"),
            ("config.json", '{"architecture": "resnet18"}', "give weights for timm or transformers to --pretrained"),
            ("model.safetensors", "cut", "not a whole .safetensors file"),
        ]
    ):
        Path(shutil.copytree("whole", f"m{number}"), name).write_text(content)
        assert message in refusal("train", "--data", shapes, "--init-from", f"m{number}")


def test_only_an_unchanged_export_is_replaced(cli, refusal, trained):
    flags = trained, "--format", "torch", "-o", "m"
    cli("export", *flags)
    Path("m/notes.txt").write_text("mine")
    cli("export", *flags)
    assert Path("m/notes.txt").read_text() == "mine"
    assert "holds an export for torch" in refusal("export", trained, "--format", "timm", "-o", "m")
    save_file({"trained": np.zeros(1)}, "m/model.safetensors", {"format": "pt"})
    Path("m/model.py").unlink()
    assert "m/model.safetensors: this file exists" in refusal("export", *flags)
    assert list(load_file("m/model.safetensors")) == ["trained"] and not Path("m/model.py").exists()
    assert "is a file" in refusal("export", trained, "--format", "torch", "-o", "m/notes.txt")


def test_each_format_refuses_the_nets_that_it_lacks(refusal, trained):
    assert "use --format torch" in refusal("export", trained, "--format", "timm")
    random_model("masked", "mobilenetv3_small_100", fit_norms=False, add_masks=1)
    assert "no place for the masks" in refusal("export", "masked-run", "--format", "timm")
    assert "is for the attention nets" in refusal("export", "masked-run", "--format", "torch")
    random_model("zoo", "cifar_resnet20_v1", fit_norms=False)
    assert "timm has no net" in refusal("export", "zoo-run", "--format", "timm")
    assert not list(Path().glob("model*"))


def test_a_timm_folder_may_have_seen_any_image_when_given_to_pretrained(cli, shapes):
    flags = "--model mobilenetv3_small_100 -b 8 -j 1 --steps 1 --warmup-epochs 0 --tensorboard 0".split()
    cli("train", *flags, "--data", shapes, "--save-dir", "first", "--form", "imagenet", "--input-size", 32)
    cli("export", "first", "--format", "timm")
    resattn.pack("other", shapes.parent / "images/test", num_thread=1)
    cli("train", *flags, "--data", "other", "--save-dir", "second", "--pretrained", "model_timm")
    assert "may have seen these images" in resattn.load("second").evaluate(shapes, "train").note
    assert sorted(path.name for path in Path("model_timm").glob("[!.]*")) == ["config.json", "model.safetensors"]
    cli("export", "first", "-o", "alone.safetensors")
    assert not seen_by_export("alone.safetensors").is_complete


def in_pytorch(models, format):
    """For each model: the model, a normalised batch in its own channel order, and what PyTorch made of its export."""
    Path("photos").mkdir()
    for number, image in enumerate(PHOTOS):
        image.save(f"photos/{number}.png")
    batches = {}
    for name, model in models.items():
        model.export(name, format)
        transform = model.spec.transform
        batches[name] = np.random.default_rng(0).normal(size=(6, 3, *transform.size)).astype(np.float32)
        np.save(f"{name}-images.npy", batches[name][:, :: -1 if transform.bgr else 1].copy())
    subprocess.run([torch_python(), ROOT / "tests/workers/in_pytorch.py", *models], check=True)
    return [(name, model, mx.nd.array(batches[name]), np.load(f"{name}-found.npz")) for name, model in models.items()]


def assert_same_pixels(name, model, found):
    """The resizers differ a little, and place a crop up to a pixel apart. A wrong mode or mean is off by far more."""
    transform = model.spec.transform
    order = slice(None, None, -1 if transform.bgr else 1)
    pixels = found["pixels"].transpose(0, 2, 3, 1) * transform.std[order] + transform.mean[order]
    assert np.abs(pixels - model.crop(PHOTOS)).mean() < 4, name


@pytest.mark.slow
def test_pytorch_gives_the_logits_of_every_attention_net_and_trains_it():
    bgr, narrow = replace(SMALL, bgr=True, size=(30, 37), crop_mode="border"), {"width": 0.125}
    cases = [
        ("attention", CLASSES, SMALL, narrow),
        ("attention", TAGS, CENTRE, {"num_layers": 92, "unit": "post-activation", **narrow}),
        ("attention", NUMBERS, bgr, {"unit": "resnext", "combine": "naive", "mask_activation": "channel", **narrow}),
        ("attention", GRADES, SMALL, {"unit": "inception", "mask_shape": "local", **narrow}),
        ("attention", CLASSES, replace(CENTRE, crop_mode="squash"), {"masks": False, "num_layers": 164, "width": 0.1}),
        ("attention", CLASSES, SMALL, {"num_layers": 452, "width": 0.0625}),
        ("attention_small", CLASSES, SMALL, {"num_layers": 92, "mask_activation": "spatial", "width": 0.5}),
        ("attention_small", CLASSES, SMALL, {"unit": "post-activation", "width": 0.5}),
        ("attention_mini", CLASSES, bgr, {"whiten": True, "output_scale": 0.3, "storage": Storage(resize=40)}),
        (
            "attention_mini",
            CLASSES,
            SMALL,
            {"masks": False, "width": 0.3, "residual_stages": 3, "storage": Storage(shrink=50)},
        ),
        ("attention_pointer", TAGS, bgr, {"storage": Storage(center_crop=True)}),
        ("attention_pointer", CLASSES, SMALL, {"masks": False}),
    ]
    models = {f"m{n}": random_model(f"m{n}", *case[:3], **case[3]) for n, case in enumerate(cases)}
    for name, model, images, found in in_pytorch(models, "torch"):
        net = model.build()
        with mx.autograd.train_mode():
            training_logits = model.build()(images).asnumpy()
        logits = net(images).asnumpy()
        assert np.ptp(logits, axis=0).max() > 0.02, name
        np.testing.assert_allclose(found["logits"], logits, atol=1e-3, err_msg=name)
        # With a batch's statistics, Attention-452 turns a change of 1e-7 in its input into nearly 1e-3.
        np.testing.assert_allclose(found["training_logits"], training_logits, atol=1e-2, err_msg=name)
        np.testing.assert_allclose(found["outputs"], model.objective.predict(found["logits"]), atol=1e-4, err_msg=name)
        for_training = model.spec.architecture.build(model.spec.transform.size, mx.cpu())
        assert found["trainable"] == count_trainable(for_training), name
        assert_same_pixels(name, model, found)
        assert "new: none; not used: none" in start_from(net, f"{name}/trained.safetensors")
        back = net(mx.nd.array(np.load(f"{name}-images.npy"))).asnumpy()
        np.testing.assert_allclose(back, found["trained_logits"], atol=1e-3, err_msg=name)
        assert np.abs(back - logits).max() > 1e-3, name


@pytest.mark.slow
def test_timm_opens_each_family_with_its_transform_and_calibrated_outputs():
    cases = [
        ("resnet18_v1b", CLASSES, replace(CENTRE, bgr=True, crop_ratio=0.7)),
        ("resnet50_v1b", GRADES, replace(CENTRE, size=(48, 64), crop_mode="squash", crop_ratio=1.0)),
        ("convnext_tiny", NUMBERS, replace(CENTRE, bgr=True, crop_mode="border", crop_ratio=1.0)),
        ("mobilenetv3_large_100", TAGS, SMALL),
        ("efficientnet_b0", CLASSES, replace(CENTRE, crop_mode="squash"), Storage(center_crop=True)),
        ("vit_base_patch16_224", CLASSES, replace(CENTRE, size=(48, 64), interpolation="bicubic")),
    ]
    models = {f"m{n}": random_model(f"m{n}", *case) for n, case in enumerate(cases)}
    for name, model, images, found in in_pytorch(models, "timm"):
        logits, objective = model.build()(images).asnumpy(), model.objective
        assert np.ptp(logits, axis=0).max() > 0.02, name
        expected = objective.predict(logits) if objective.name == "numbers" else logits / objective.temperature
        np.testing.assert_allclose(found["logits"], expected, atol=1e-3, err_msg=name)
        assert found["label_names"].tolist() == (["rank"] if objective.name == "grades" else NAMES)
        assert_same_pixels(name, model, found)
    assert json.loads(Path("m3/config.json").read_bytes())["resattn"]["thresholds"] == [0.3, 0.5, 0.6]
