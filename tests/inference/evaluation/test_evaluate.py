"""`evaluate`, on a run's own records and on other images."""

import csv
import gc
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image
from sklearn.metrics import f1_score
from support import records, write_shapes

import resattn


def predictions(cli, run, *images):
    return json.loads(cli("predict", run, *images, "--format", "json").out)


@pytest.mark.parametrize("kind", ["classifier", "regressor"])
def test_evaluate_repeats_the_logs_figures_and_predict_agrees_with_it(cli, half_trained, shapes, kind):
    found = json.loads(cli("evaluate", half_trained / kind, "--json").out)
    logged = max(records(half_trained / kind), key=lambda record: record["val_accuracy"])
    assert (found["accuracy"], found["loss"], found["images"]) == (logged["val_accuracy"], logged["val_loss"], 31)
    guessed = predictions(cli, half_trained / kind, shapes.parent / "images/test")
    truth, said = [Path(each["file"]).parent.name for each in guessed], [each["top"][0]["class"] for each in guessed]
    assert [row["f1"] for row in found["classes"]] == pytest.approx(f1_score(truth, said, average=None))
    assert all(Image.open(name).width > 400 for name in ("confusion.png", "mistakes.png"))


def test_evaluate_on_other_data_goes_by_class_name(cli, half_trained):
    write_shapes(Path("other"), [3, 4, 5], seed=7)
    cli("im2rec", "forward", "other")
    cli("im2rec", "backward", "other", "--classes", "2,1,0")
    forward, backward = (
        json.loads(cli("evaluate", half_trained / "classifier", "--data", d, "--json").out)
        for d in ("forward", "backward")
    )
    assert forward == backward and [row["images"] for row in forward["classes"]] == [3, 4, 5]
    assert forward["top5"] == 1


def test_the_training_split_is_scored_without_a_top5_of_three_classes(cli, half_trained):
    printed = cli("evaluate", half_trained / "classifier", "--split", "train").out
    assert "on 96 train images" in printed and "top5" not in printed


def test_a_split_that_the_records_lack_is_refused(refusal, half_trained):
    assert "no such split" in refusal("evaluate", half_trained / "classifier", "--split", "val")


def test_images_of_a_class_that_the_model_lacks_are_counted(cli, half_trained):
    write_shapes(Path("other"), [3, 4, 5], seed=7)
    Path("other/2").rename("other/owl")
    cli("im2rec", "strange", "other")
    assert (
        "5 images of classes that the model lacks (owl)"
        in cli("evaluate", half_trained / "classifier", "--data", "strange").out
    )


def test_evaluate_takes_a_folder_or_table_with_any_splits_and_some_of_the_classes(
    cli, half_trained, shapes, monkeypatch
):
    (scratch := Path("scratch").resolve()).mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    model, images = resattn.load(half_trained / "regressor"), shapes.parent / "images"
    packed, loose = model.evaluate(), model.evaluate(images)
    assert (loose.values, loose.rows()) == (packed.values, packed.rows())

    def said(rows):
        return [(row["file"].removeprefix("test/"), row["truth"], row["prediction"]) for row in rows]

    expected = [row for row in said(loose.rows()) if row[1] == "2"]
    for folder in "one", "lone/test", "two/test":
        shutil.copytree(images / "test/2", f"{folder}/2")
    shutil.copytree(images / "test/0", "two/val/0")
    for source in ["one"], ["lone"], ["lone", "test"], ["two", "test"]:
        assert said(model.evaluate(*source).rows()) == expected
    lines = [f"{file};test;2;{number % 2}" for number, (file, _, _) in enumerate(expected)]
    Path("t.csv").write_text("\n".join(["file;split;label;class", *lines]))
    printed = cli(
        "evaluate", half_trained / "regressor", *"--data t.csv --root one --label-column label --csv rows.csv".split()
    )
    assert "on 10 test images" in printed.out
    assert said(csv.DictReader(Path("rows.csv").read_text("utf-8-sig").splitlines())) == expected
    Path("one/2").rename("one/owl")
    for message, arguments in {
        "one: it has no val split": {"data": "one", "split": "val"},
        "one: the model was not trained on its class 'owl'": {"data": "one"},
        "--root is for a folder or table": {"root": "one"},
        "absent.csv: no such file": {"data": "absent.csv"},
    }.items():
        with pytest.raises((resattn.DataError, resattn.EngineError), match=message):
            model.evaluate(**arguments)
    del loose
    gc.collect()
    assert not list(scratch.glob("resattn-*"))


def test_mirrored_evaluation_cannot_tell_an_image_from_its_mirror(cli, half_trained, shapes):
    shutil.copytree(shapes.parent / "images", "flipped")
    for path in Path("flipped").rglob("*.png"):
        Image.open(path).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(path)
    cli("im2rec", "flipped", "flipped")
    losses = [
        json.loads(cli("evaluate", half_trained / "regressor", "--json", *flags).out)["loss"]
        for flags in ([], ["--tta"], ["--tta", "--data", "flipped"])
    ]
    assert losses[0] != losses[1] == pytest.approx(losses[2])
