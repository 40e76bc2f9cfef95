"""Exported files, used as their readers would use them."""

import json
from dataclasses import replace
from pathlib import Path

import mxnet as mx
import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from support import TINY, manifest, photo, save_photos

import resattn
from resattn.data.images import Storage, prepare
from resattn.data.preprocessor import Preprocessor
from resattn.data.transform import EvalTransform
from resattn.inference.export.onnx.checks import difference_in_pixels
from resattn.inference.export.onnx.conversion import to_onnx
from resattn.inference.export.onnx.preprocessing import preprocessor
from resattn.net.architecture import Architecture
from resattn.net.graph.blocks import named_parameters
from resattn.net.weights.pretrained import under_their_names
from resattn.tools.__main__ import run

RAW = (0, 0, 0), (1, 1, 1)


def as_model(graph):
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 13)], ir_version=7)


@pytest.fixture(scope="module")
def trained(shapes, tmp_path_factory):
    """A net that sees blue first, and the centre of photos that packing has resized."""
    folder = tmp_path_factory.mktemp("export")
    resattn.pack(folder / "set", shapes.parent / "images", resize=20, num_thread=1)
    flags = "--form imagenet --input-size 16 --bgr --interpolation bicubic --epochs 1 --lr 0.005".split()
    where = ["--data", folder / "set", "--save-dir", folder / "run", "--log-dir", folder]
    assert run("train", [*TINY, *flags, *map(str, where)]) == 0
    return folder / "run"


@pytest.mark.parametrize(
    ("transform", "storage"),
    [
        (EvalTransform((32, 32), *RAW, True, 0.875), Storage()),
        (EvalTransform((32, 32), *RAW, True, 0.95, "bicubic"), Storage(resize=48)),
        (EvalTransform((32, 32), *RAW, True, 0.875), Storage(resize=41, center_crop=True)),
        (EvalTransform((32, 32), *RAW, True, 0.875), Storage(shrink=60)),
        (EvalTransform((20, 31), *RAW), Storage(center_crop=True)),
        (EvalTransform((32, 32), *RAW, True, crop_mode="squash"), Storage(shrink=60)),
        (EvalTransform((20, 31), *RAW, True, 0.875, "bicubic", crop_mode="squash"), Storage()),
        (EvalTransform((32, 32), *RAW, True, crop_mode="border"), Storage()),
        (EvalTransform((20, 31), *RAW, True, 0.875, "bicubic", crop_mode="border"), Storage(resize=48)),
    ],
)
def test_the_graph_resizes_and_crops_as_packing_and_dali_do(transform, storage):
    model = as_model(preprocessor(transform, storage))
    onnx.checker.check_model(model, full_check=True)
    session, random = onnxruntime.InferenceSession(model.SerializeToString()), np.random.default_rng(0)
    sizes = [
        (1, 1),
        (1, 9),
        (32, 32),
        (37, 37),
        (20, 31),
        (333, 500),
        (3, 400),
        (90, 1),
        *random.integers(8, 200, (20, 2)),
    ]
    images = [random.integers(0, 256, (*size, 3), np.uint8) for size in sizes]
    expected = Preprocessor(transform, len(images), mx.cpu())([prepare(image, storage) for image in images])
    found = np.concatenate([session.run(None, {"image": image})[0] for image in images])
    np.testing.assert_allclose(found, expected.asnumpy(), atol=2 if storage.resize else 1)


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
def test_the_check_of_pixels_follows_the_crop_mode_and_the_order_of_channels(crop_mode):
    transform = EvalTransform((24, 24), (10, 120, 240), (50, 60, 70), True, bgr=True, crop_mode=crop_mode)
    assert difference_in_pixels(transform, Storage(), as_model(preprocessor(transform, Storage()))) <= 1
    other = replace(transform, crop_mode="squash" if crop_mode == "center" else "center")
    assert difference_in_pixels(transform, Storage(), as_model(preprocessor(other, Storage()))) > 30


def test_wrong_logits_are_refused_behind_a_saturated_softmax(trained, monkeypatch):
    model = resattn.load(trained)
    net = model.build(mx.cpu())
    head = named_parameters(net)["output.weight"]
    head.set_data(head.data() * 1e5)
    monkeypatch.setattr(model, "build", lambda device: net)

    def faulty(graph, arrays, size):
        return to_onnx(graph, arrays | {head.name: head.data() * 1.01}, size)

    model.export("right.onnx")
    images = np.random.default_rng(0).uniform(0, 255, (3, 3, 16, 16)).astype(np.float32)
    assert onnxruntime.InferenceSession("right.onnx").run(None, {"data": images})[0].max(axis=1).tolist() == [1, 1, 1]
    monkeypatch.setattr("resattn.inference.export.to_onnx.to_onnx", faulty)
    with pytest.raises(resattn.EngineError, match="logits differ from MXNet's by 1.0e-02"):
        model.export("wrong.onnx")
    assert not Path("wrong.onnx").exists()


def test_a_program_that_follows_the_metadata_gets_what_predict_gives(trained):
    model = resattn.load(trained)
    session = onnxruntime.InferenceSession(str(*model.export("m.onnx")))
    facts = {name: json.loads(text) for name, text in session.get_modelmeta().custom_metadata_map.items()}
    transform, pixels = facts["view"], model.crop(photo())[..., :: -1 if facts["view"]["bgr"] else 1]
    given = ((pixels - transform["mean"]) / transform["std"]).transpose(0, 3, 1, 2).astype(np.float32)
    np.testing.assert_allclose(session.run(None, {"data": given})[0], model.predict(photo()), atol=1e-4)
    assert (transform["size"], transform["crop_ratio"], transform["interpolation"]) == ([16, 16], 0.875, "bicubic")
    assert (facts["classes"], facts["storage"]["resize"], facts["objective"]["kind"]) == (model.classes, 20, "classes")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-o x.PT", "promises a format that resattn does not write"),
        ("-o x.pt --format safetensors", "promises a format that resattn does not write"),
        ("-o x.onnx --format safetensors", "promises another format"),
        ("-o x.safetensors --format onnx", "promises another format"),
        ("--format mxnet --preprocess 1", "--preprocess is for ONNX"),
        ("-o x.safetensors", "neither timm nor transformers has names"),
    ],
)
def test_a_name_or_flag_that_does_not_suit_the_format_is_refused_and_nothing_is_written(
    refusal, trained, flags, message
):
    assert message in refusal("export", trained, *flags.split())
    assert not list(Path().iterdir())


def test_a_pretrained_net_is_used_as_it_is(cli):
    name = "mobilenetv3_small_100"
    net = Architecture(name, 1000).build((224, 224), mx.cpu())
    arrays = {key: parameter.data().asnumpy() for key, parameter in named_parameters(net).items()}
    arrays["classifier.weight"][:], arrays["classifier.bias"][[2, 1]] = 0, (9, 5)
    save_file(theirs := under_their_names(name, arrays), "w.safetensors")
    save_photos("a/n01484850/1.jpg", "a/Great_White_Shark/2.jpg", "a/white shark/3.jpg", "a/n01443537/4.jpg")
    given = f"{name}:w.safetensors"
    (top,) = json.loads(cli("predict", given, "a/n01443537", "--format", "json").out)
    assert [each["class"] for each in top["top"][:2]] == ["great white shark", "goldfish"]
    model = resattn.load(given)
    assert [model.evaluate("a").values[key] for key in ("accuracy", "top5")] == [0.75, 1]
    with pytest.raises(resattn.EngineError, match="name some with --data"):
        model.evaluate()
    model.export("back.safetensors")
    np.testing.assert_equal(load_file("back.safetensors"), theirs)
    assert json.loads(safe_open("back.safetensors", "np").metadata()["view"])["mean"] == [123.675, 116.28, 103.53]


def test_a_misspelt_pretrained_net_gets_a_suggestion(refusal):
    save_photos("a/1.jpg")
    assert "did you mean resnet18_v1b?" in refusal("predict", "resnet18", "a")


def test_a_run_wins_over_a_pretrained_net_of_its_name(trained):
    name = "mobilenetv3_small_100"
    Path(name).symlink_to(trained)
    assert resattn.load(name).classes == ["0", "1", "2"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["convnext_tiny", "vit_base_patch16_224"])
def test_published_nets_know_a_flower_where_it_is_and_export(cli, name):
    from sklearn.datasets import load_sample_image

    pixels = load_sample_image("flower.jpg")
    Image.fromarray(pixels).save("flower.png")
    model = resattn.load(name)
    (predicted,), (heat,), (seen,) = model.predict(pixels), model.explain(pixels), model.crop(pixels)
    assert "daisy" in [model.classes[k] for k in np.argsort(-predicted)[:5]]
    is_flower = seen[..., 0] > 150
    assert heat[is_flower].mean() > heat[~is_flower].mean()
    cli("export", name, "--preprocess")
    found = onnxruntime.InferenceSession("model.onnx").run(None, {"image": pixels})[0][0]
    np.testing.assert_allclose(found, predicted, atol=2e-3)


def predictions(cli, run, *images):
    return json.loads(cli("predict", run, *images, "--format", "json").out)


@pytest.mark.parametrize("kind", ["classifier", "regressor"])
def test_exports_take_raw_pixels_and_give_what_predict_gives(cli, half_trained, shapes, kind):
    files = sorted((shapes.parent / "images/test/1").iterdir())[:5]
    pixels = np.stack([np.asarray(Image.open(file), np.float32).transpose(2, 0, 1) for file in files])
    guesses = [
        sorted(each["top"], key=lambda guess: guess["class"]) for each in predictions(cli, half_trained / kind, *files)
    ]
    expected = [[guess.get("probability", guess.get("value")) for guess in each] for each in guesses]
    cli("export", half_trained / kind, "-o", "out/m.onnx")
    cli("export", half_trained / kind, "-o", "out/m", "--format", "mxnet")
    session = onnxruntime.InferenceSession("out/m.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == manifest(shapes)["classes"]
    np.testing.assert_allclose(session.run(None, {"data": pixels})[0], expected, atol=1e-4)
    block = mx.gluon.SymbolBlock.imports("out/m-symbol.json", ["data"], "out/m-0000.params")
    np.testing.assert_allclose(block(mx.nd.array(pixels)).asnumpy(), expected, atol=1e-4)
