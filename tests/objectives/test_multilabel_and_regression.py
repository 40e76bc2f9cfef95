"""Tags and real numbers, from a table to an exported model."""

import csv
import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from sklearn import metrics as sk
from support import PLAIN, TINY, outcome, records

import resattn
from resattn.data.targets.form import Column, TargetError
from resattn.data.targets.registry import FORMS

COLOURS = ["blue", "green", "red"]
LEVELS = np.random.default_rng(0).uniform(0, 1, (120, 3))  # of red, green and blue
LEARN = [*TINY, *PLAIN, *"--mix-up --alpha 0.2 --save-steps 26".split()]


def write_table(levels, header, cells):
    noise = np.random.default_rng(1).normal(0, 8, (len(levels), 16, 16, 3))
    for number, pixels in enumerate(noise + 40 + 170 * levels[:, None, None]):
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(f"{number}.png")
    splits = ["train"] * 96 + ["val"] * 24
    rows = [f"{number}.png,{split},{cell}" for number, (split, cell) in enumerate(zip(splits, cells, strict=True))]
    Path("labels.csv").write_text("\n".join([f"file,split,{header}", *rows]))
    return [f"{number}.png" for number in range(96, 120)]


def go_through_every_verb(cli, task, files, headline):
    """Returns what `evaluate` found, and the predictions, on which `predict`, Python and ONNX agree."""
    cli("im2rec", "set", "labels.csv", "--task", task, "-j", 1)
    assert "Faults: none" in cli("check", "set").out
    assert f"val {headline}: " in cli("train", *LEARN, "--data", "set", "--save-dir", "r").out
    cli("train", *LEARN, "--data", "set", "--save-dir", "again", "--resume", "r/checkpoints/epoch-0004.33333333")
    assert outcome("again") == outcome("r")
    found = json.loads(cli("evaluate", "r", "--json", "--csv", "all.csv").out)
    assert f"{found[headline]:.4f}" in cli("curves", "r").out.splitlines()[1].split()[2]
    assert [row["file"] for row in csv.DictReader(open("all.csv", encoding="utf-8-sig"))] == files  # noqa: SIM115
    model = resattn.load("r")
    predicted = model.predict(files)
    listed = json.loads(cli("predict", "r", files[0], "--format", "json").out)[0]["top"]
    assert dict(each.values() for each in listed) == pytest.approx(
        dict(zip(model.classes, predicted[0], strict=True)), rel=1e-4
    )
    cli("export", "r")
    pixels = np.stack([np.asarray(Image.open(file), np.float32).transpose(2, 0, 1) for file in files])
    np.testing.assert_allclose(
        onnxruntime.InferenceSession("model.onnx").run(None, {"data": pixels})[0], predicted, rtol=1e-3
    )
    return found, predicted


@pytest.mark.learns
def test_tags_from_a_table_to_an_exported_model(cli, refusal):
    truth = LEVELS[:, ::-1] > 0.5
    files = write_table(1.0 * truth[:, ::-1], "tags", [" ".join(np.compress(row, COLOURS)) for row in truth])
    found, predicted = go_through_every_verb(cli, "multilabel", files, "map")
    assert 0.95 < found["map"] == pytest.approx(sk.average_precision_score(truth[96:], predicted))
    own = sk.f1_score(truth[96:], predicted > 0.5, average=None)
    assert {row["tag"]: row["f1"] for row in found["tags"]} == pytest.approx(dict(zip(COLOURS, own, strict=True)))
    assert found["f1"] == pytest.approx(own.mean()) and records("r")[0]["better"]["map"] == "higher"
    assert "--sampling has no effect on multilabel data" in refusal("train", "--data", "set", "--sampling", "balanced")
    assert "multilabel data has no accuracy" in refusal("train", "--data", "set", "--monitor", "accuracy")


@pytest.mark.learns
def test_real_numbers_from_a_table_to_an_exported_and_tuned_model(cli, refusal):
    truth = LEVELS[:, :2] * [4e7, -0.002] + [1e8, 0.005]
    files = write_table(LEVELS, "price,depth", [f"{price:.0f},{depth:.8f}" for price, depth in truth])
    found, predicted = go_through_every_verb(cli, "regression", files, "mae")
    scores = sk.mean_absolute_error, sk.root_mean_squared_error, sk.r2_score
    assert [found[name] for name in ("mae", "rmse", "r2")] == pytest.approx(
        [score(truth[96:], predicted) for score in scores], rel=1e-4
    )
    assert min(row["r2"] for row in found["targets"]) > 0.8
    assert "--loss focal does not suit regression data" in refusal("train", "--data", "set", "--loss", "focal")
    assert "--epsilon has no effect" in refusal("train", "--data", "set", "--epsilon", 0.1)
    # The recipe's label smoothing is not the user's doing.
    cli("train", "-c", "cifar10-fast", *TINY, "--size-schedule", "none", "--data", "set", "--epochs", 1)
    Path("space.yaml").write_text("lr: [0.01]")
    best = cli("tune", *TINY, "--data", "set", "--space", "space.yaml", "--trials", 1).out.splitlines()[-2]
    assert f"{min(record['val_mae'] for record in records('runs/tune/trial-0')):.6f}" in best


def test_mxnets_lists_of_several_labels_train_as_tags(cli):
    write_table(LEVELS, "unused", [""] * 120)
    Path("m.lst").write_text(
        "".join(f"{n}\t{int(a > 0.5)}\t{int(b > 0.5)}\t{n}.png\n" for n, (a, b, _) in enumerate(LEVELS))
    )
    cli("im2rec", "m", ".", "--pack-label", "--encoding", ".png", "-j", 1)
    assert "2 tags" in cli("train", *TINY, "--data", "m", "--save-dir", "r").out
    assert json.loads(cli("evaluate", "r", "--json").out)["map"] == max(record["val_map"] for record in records("r"))


def encode(task, **columns):
    form, given = FORMS[task], [Column(heading, cells.split("/")) for heading, cells in columns.items()]
    (reading,) = form.candidates(given)
    return form.encode(reading)


@pytest.mark.parametrize(
    "columns",
    [
        *({"tags": f"b{mark}a/b//NA", "id": "4/5/6/7"} for mark in (" ", ",", "; ", "|", " , ")),
        {"what": "['b', 'a']/['b']/[]/NA"},
        {"a": "1/0/0/NA", "b": "1.0/1//0", "age": "30/40/50/60"},
        {"a": "1/-1/-1/NA", "b": "TRUE/true/False/no"},
        {"a": "1.0E+00/０/0E-01/NA", "b": "1,0/１/0/0"},
        {"tag1": "a/b//NA", "tag2": "b///"},
    ],
)
def test_tags_are_read_as_people_write_them(columns):
    found = encode("multilabel", **columns)
    assert (found.names, found.values[found.known].tolist()) == (["a", "b"], [[1, 1], [0, 1], [0, 0]])


def test_beside_another_separator_a_tag_may_hold_spaces():
    assert encode("multilabel", labels="No Finding/Mass|Pleural Effusion").names == [
        "Mass",
        "No Finding",
        "Pleural Effusion",
    ]


@pytest.mark.parametrize(
    "cells", ["1234.5/-0.25/NA", "1234,5/−0,25/", "1.234,5/-,25/NaN", "1,234.5/-2.5E-1/null", "1\u00a0234,5/-０,250/NA"]
)
def test_numbers_are_read_as_people_write_them(cells):
    found = encode("regression", id="1/2/3", size=cells, note="a/b/c")
    assert (found.names, found.values[found.known].tolist()) == (["size"], [[1234.5], [-0.25]])


@pytest.mark.parametrize(
    ("task", "columns", "row", "cause"),
    [
        ("regression", {"size": "12/1,234"}, 1, "is that 1234 or 1.234?"),
        ("regression", {"size": "1/2/3 kg"}, 2, "'3 kg' for size"),
        ("regression", {"size": "1/2/1e40"}, 2, "no number that a record can hold"),
        ("multilabel", {"tags": "cat/dog Cat"}, 1, "is that the tag 'cat'?"),
        ("multilabel", {"a": "1/0/-1", "b": "0/0/1"}, 2, "'-1' for the tag 'a'"),
        ("multilabel", {"a": "1/0/1/0/#REF!", "b": "0/0/1/1/1"}, 4, "'#REF!' for the tag 'a'"),
        ("multilabel", {"a": "1/0/2/1", "b": "0/0/1/1", "c": "1/1/0/0"}, 2, "'2' for the tag 'a'"),
    ],
)
def test_an_unclear_target_is_refused_with_its_row(task, columns, row, cause):
    with pytest.raises(TargetError) as refused:
        encode(task, **columns)
    assert refused.value.row == row and cause in str(refused.value)
