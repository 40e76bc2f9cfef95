"""What a run takes from `--init-from` and `--pretrained`, and records whose red and blue are swapped."""

import json
import os
import shutil
from pathlib import Path

import mxnet as mx
import numpy as np
import onnxruntime
import pytest
from PIL import Image
from safetensors.numpy import save_file
from support import LEARN, records, weights, write_records, write_shapes

import resattn
from resattn.net.architecture import Architecture
from resattn.net.graph.blocks import named_parameters

SHORT = ["-b", 8, "--epochs", 1, "--lr", 1e-7, "--val-first", "--device", "cpu", "--tensorboard", 0]


def test_init_from_brings_the_architecture_and_the_view_and_may_renew_the_head(train, cli, shapes):
    train("base", "--output-scale", 0.3, "--masks", 0, "--mean", "auto", "--input-size", 18, "--monitor", "loss")
    cli("train", *SHORT, "--data", shapes, "--init-from", "base", "--save-dir", "same")
    assert records("same")[0]["val_loss"] == min(record["val_loss"] for record in records("base"))
    renewed = cli("train", *SHORT, "--data", shapes, "--init-from", "base", "--new-head", "--save-dir", "new").out
    assert "new: output.weight;" in renewed and records("new")[0]["val_loss"] == pytest.approx(np.log(3), abs=1e-4)
    shutil.rmtree("base")
    cli("train", *SHORT, "--data", shapes, "--init-from", "base", "--save-dir", "same", "--resume", "--epochs", 2)
    assert records("same")[-1]["epoch"] == 1


def test_init_from_takes_a_params_file(train, cli, shapes):
    train("base", "--model", "attention", "--width", 0.05, "--epochs", 1, "-b", 48)
    shutil.copy("base/last/net.params", "old.params")
    assert (
        "new: none"
        in cli("train", *SHORT, "-b", 48, "--data", shapes, "--init-from", "old.params", "--save-dir", "r").out
    )
    np.testing.assert_allclose(weights("r/last")["output.weight"], weights("base/last")["output.weight"], atol=1e-5)


@pytest.mark.learns
def test_a_model_of_swapped_records_takes_files_and_our_records_as_they_are(train, cli, shapes):
    files = {split: sorted((shapes.parent / "images" / split).glob("*/*.png")) for split in ("train", "test")}
    for split, paths in files.items():
        swapped = [np.asarray(Image.open(path))[..., ::-1] for path in paths]
        write_records(f"old_{split}.rec", swapped, [int(path.parent.name) for path in paths])
    train("r", "--data", "old", "--bgr", *LEARN)
    predicted = resattn.load("r/last").predict(files["test"])
    own = predicted[range(31), [int(path.parent.name) for path in files["test"]]]
    on_ours = json.loads(cli("evaluate", "r/last", "--data", shapes, "--json").out)["loss"]
    assert [-np.log(own).mean(), on_ours] == pytest.approx(
        [records("r")[-1]["val_loss"]] * 2, abs=1e-5
    ) and on_ours < 0.5
    cli("export", "r/last")
    pixels = np.stack([np.asarray(Image.open(path), np.float32).transpose(2, 0, 1) for path in files["test"]])
    np.testing.assert_allclose(
        onnxruntime.InferenceSession(Path("model.onnx")).run(None, {"data": pixels})[0], predicted, atol=1e-4
    )


def test_fine_tuning_keeps_the_backbone_and_replaces_the_head_when_classes_differ(train, cli, refusal):
    train("base")
    write_shapes(Path("two"), [10, 10], seed=5)
    cli("im2rec", "two", "two")
    assert "new: none" in train("same", "--init-from", "base").out
    assert (
        "new: output.weight; not used: output.weight"
        in train("new", "--init-from", "base", "--data", "two", "--freeze-backbone").out
    )
    before, after = weights("base/best"), weights("new/last")
    assert [name for name in before if not np.array_equal(before[name], after[name])] == ["output.weight"]
    assert "it holds another net" in refusal(
        "train", "--data", "two", "--init-from", "base", "-b", 2, "--model", "attention", "--width", 0.1
    )


def test_pretrained_weights_load_from_a_file_in_timms_names(cli, shapes, refusal):
    source = named_parameters(Architecture("resnet18_v1b", 1000).build((32, 32), mx.cpu()))
    theirs = {
        name.replace("gamma", "weight").replace("beta", "bias"): p.data().asnumpy() + 0.01 for name, p in source.items()
    }
    save_file({**theirs, "bn1.num_batches_tracked": np.array(3)}, "w.safetensors")
    flags = ["--data", shapes, "--model", "resnet18_v1b", "--steps", 1, "--freeze-backbone", "--pretrained"]
    assert "loaded 100 tensors; new: fc.weight, fc.bias" in cli("train", *flags, "w.safetensors", "--save-dir", "r").out
    assert np.array_equal(weights("r/last")["layer4.1.bn2.gamma"], theirs["layer4.1.bn2.weight"])
    os.truncate("w.safetensors", 10**6)
    assert "w.safetensors: not a whole .safetensors file" in refusal("train", *flags, "w.safetensors")
