"""The verbs that take a finished run."""

import csv
import gc
import io
import json
import shutil
import sqlite3
from pathlib import Path

import mxnet as mx
import numpy as np
import optuna
import pytest
import yaml
from PIL import Image
from sklearn.metrics import f1_score
from support import TINY, manifest, records, write_shapes

import resattn
from resattn.inference.explain.attention_maps import attention_maps
from resattn.inference.trained_model import TrainedModel
from resattn.tools.__main__ import run


@pytest.fixture(scope="module")
def runs(shapes, tmp_path_factory):
    """A half-trained Attention-56 and a regressor."""
    folder = tmp_path_factory.mktemp("runs")
    for name, flags in (
        ("classifier", "--model attention --lr 0.002 --ema 0.5 --metrics f1"),
        ("regressor", "--loss mse --lr 0.002"),
    ):
        where = ["--data", shapes, "--save-dir", folder / "runs" / name, "--log-dir", folder / "logs"]
        assert run("train", [*TINY, *map(str, where), *flags.split()]) == 0
    return folder / "runs"


def predictions(cli, run, *images):
    return json.loads(cli("predict", run, *images, "--format", "json").out)


@pytest.mark.parametrize("kind", ["classifier", "regressor"])
def test_evaluate_repeats_the_logs_figures_and_predict_agrees_with_it(cli, runs, shapes, kind):
    found = json.loads(cli("evaluate", runs / kind, "--json").out)
    logged = max(records(runs / kind), key=lambda record: record["val_accuracy"])
    assert (found["accuracy"], found["loss"], found["images"]) == (logged["val_accuracy"], logged["val_loss"], 31)
    guessed = predictions(cli, runs / kind, shapes.parent / "images/test")
    truth, said = [Path(each["file"]).parent.name for each in guessed], [each["top"][0]["class"] for each in guessed]
    assert [row["f1"] for row in found["classes"]] == pytest.approx(f1_score(truth, said, average=None))
    assert all(Image.open(name).width > 400 for name in ("confusion.png", "mistakes.png"))


def test_evaluate_on_other_data_goes_by_class_name(cli, refusal, runs):
    write_shapes(Path("other"), [3, 4, 5], seed=7)
    cli("im2rec", "forward", "other")
    cli("im2rec", "backward", "other", "--classes", "2,1,0")
    forward, backward = (
        json.loads(cli("evaluate", runs / "classifier", "--data", d, "--json").out) for d in ("forward", "backward")
    )
    assert forward == backward and [row["images"] for row in forward["classes"]] == [3, 4, 5]
    printed = cli("evaluate", runs / "classifier", "--split", "train").out
    assert "on 96 train images" in printed and "top5" not in printed and forward["top5"] == 1
    assert "no such split" in refusal("evaluate", runs / "classifier", "--split", "val")
    Path("other/2").rename("other/owl")
    cli("im2rec", "strange", "other")
    assert (
        "5 images of classes that the model lacks (owl)"
        in cli("evaluate", runs / "classifier", "--data", "strange").out
    )


def test_evaluate_takes_a_folder_or_table_with_any_splits_and_some_of_the_classes(cli, runs, shapes, monkeypatch):
    (scratch := Path("scratch").resolve()).mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    model, images = resattn.load(runs / "regressor"), shapes.parent / "images"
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
        "evaluate", runs / "regressor", *"--data t.csv --root one --label-column label --csv rows.csv".split()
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


def test_mirrored_evaluation_cannot_tell_an_image_from_its_mirror(cli, runs, shapes):
    shutil.copytree(shapes.parent / "images", "flipped")
    for path in Path("flipped").rglob("*.png"):
        Image.open(path).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(path)
    cli("im2rec", "flipped", "flipped")
    losses = [
        json.loads(cli("evaluate", runs / "regressor", "--json", *flags).out)["loss"]
        for flags in ([], ["--tta"], ["--tta", "--data", "flipped"])
    ]
    assert losses[0] != losses[1] == pytest.approx(losses[2])


def test_predict_goes_on_past_a_bad_file_and_keeps_names_as_text(cli, runs, shapes):
    Image.open(shapes.parent / "images/test/0/0.png").resize((50, 40)).save("=1+1.jpg")
    Path("bad.jpg").write_text("no")
    printed = cli("predict", runs / "classifier", "bad.jpg", "=1+1.jpg", "--format", "csv", "-k", 9, status=1)
    _, *rows = csv.reader(io.StringIO(printed.out))
    assert printed.err == "skipped bad.jpg: not an image in a known format\n"
    assert [row[0] for row in rows] == ["'=1+1.jpg"] * 3 and sum(float(row[3]) for row in rows) == pytest.approx(1)


def test_masks_are_drawn_for_each_stage(cli, runs, shapes):
    cli("masks", runs / "classifier", shapes.parent / "images/test", "--limit", 2, "-o", "m.svg")
    assert all(title in Path("m.svg").read_text() for title in ("mask 1", "mask 3", "before", "after"))
    stages = attention_maps(TrainedModel(runs / "classifier", mx.cpu()), mx.nd.random.normal(shape=(2, 3, 16, 16)))
    assert [stage.mask.shape for stage in stages] == [(2, 16, 16), (2, 8, 8), (2, 4, 4)]
    assert all(np.all((stage.before <= stage.after) & (stage.after <= 2 * stage.before)) for stage in stages)


@pytest.mark.parametrize("kind", ["classifier", "regressor"])
def test_exports_take_raw_pixels_and_give_what_predict_gives(cli, runs, shapes, kind):
    import onnxruntime

    files = sorted((shapes.parent / "images/test/1").iterdir())[:5]
    pixels = np.stack([np.asarray(Image.open(file), np.float32).transpose(2, 0, 1) for file in files])
    guesses = [sorted(each["top"], key=lambda guess: guess["class"]) for each in predictions(cli, runs / kind, *files)]
    expected = [[guess.get("probability", guess.get("value")) for guess in each] for each in guesses]
    cli("export", runs / kind, "-o", "out/m.onnx")
    cli("export", runs / kind, "-o", "out/m", "--format", "mxnet")
    session = onnxruntime.InferenceSession("out/m.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == manifest(shapes)["classes"]
    np.testing.assert_allclose(session.run(None, {"data": pixels})[0], expected, atol=1e-4)
    block = mx.gluon.SymbolBlock.imports("out/m-symbol.json", ["data"], "out/m-0000.params")
    np.testing.assert_allclose(block(mx.nd.array(pixels)).asnumpy(), expected, atol=1e-4)


def test_a_study_outlives_failed_trials_resumes_and_writes_the_best_config(cli, refusal, shapes):
    def tune(trials, **status):
        return cli("tune", *TINY, "--data", shapes, "--space", "space.yaml", "--trials", trials, **status)

    Path("space.yaml").write_text("Learning-Rate: {low: 1e-3, high: 1e-1, log: true}\nb: [16, 500]")
    Path("runs/tune").mkdir(parents=True)
    study = optuna.create_study(storage="sqlite:///runs/tune/study.db", study_name="resattn", direction="maximize")
    study.ask()  # as a killed process leaves it
    for batch in "500", "16":
        study.enqueue_trial({"batch_size": batch})
    assert "--batch-size 500 is more than" in tune(2, status=2).out
    best = tune(3).out.splitlines()[-2]
    assert [trial.state.name for trial in study.trials] == ["FAIL", "FAIL", "COMPLETE"] and best.startswith(
        "Best: trial 2"
    )
    chosen = yaml.safe_load(Path("runs/tune/best.yaml").read_text())
    assert (chosen["lr"], chosen["batch_size"]) == (study.best_params["lr"], 16)
    assert study.best_value == max(record["val_accuracy"] for record in records("runs/tune/trial-2"))

    for _ in range(3):
        study.add_trial(optuna.trial.create_trial(value=2, intermediate_values={1: 2}))
    study.enqueue_trial({"batch_size": "16"})
    study.set_user_attr("--config", {})
    assert "pruned" in cli("tune", *TINY, "--data", shapes, "--space", "space.yaml", "--trials", 7, "--epochs", 99).out
    assert sqlite3.connect("runs/tune/study.db").execute("select count(*) from trials").fetchone() == (7,)
    Path("space.yaml").write_text("lr: {low: 1}")
    assert "space.yaml: lr: give a list of choices" in refusal("tune", "--space", "space.yaml")
