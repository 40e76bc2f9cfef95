"""`--teacher` and `--unlabelled`."""

import json
import re
import shutil
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from batches import batches_of
from PIL import Image
from support import LEARN, TINY, TRAIN, execute, launcher, log_of, outcome, records, write_shapes

import resattn
from resattn.config.parsing import parse_flags
from resattn.config.train_config import Config
from resattn.data.transform import to_pictures
from resattn.distillation import with_teacher
from resattn.distributed.cluster import Cluster
from resattn.tools.__main__ import run
from resattn.training.run_data import open_data


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    """It sees images at another size, channel order and normalisation than its students."""
    folder = tmp_path_factory.mktemp("teacher")
    write_shapes(folder / "images", [40, 40, 40], seed=50)
    assert run("im2rec", [str(folder / "set"), str(folder / "images"), "-j", "1"]) == 0
    flags = f"--data {folder}/set --save-dir {folder}/r --log-dir {folder} --input-size 20 --bgr 1 --mean 90 100 110"
    assert run("train", [*TINY, *LEARN, *flags.split()]) == 0
    return folder / "r"


def distilled(data, teacher, *flags):
    config = parse_flags(Config, [*TINY, *map(str, ["--data", data, "--teacher", teacher, *flags])])
    return with_teacher(batches_of(config)[0], config, open_data(config), Cluster(mx.cpu()))


@pytest.mark.parametrize("cache", [0, 1])
def test_a_target_is_the_weighted_sum_of_the_label_and_the_teachers_prediction(shapes, teacher, cache):
    flags = f"--teacher-weight 0.75 --teacher-cache {cache} --shift 0 --mirror 0 --input-size 20"
    batches = distilled(shapes, teacher, *flags.split())
    batch = next(batches(0, 0))
    pictures = to_pictures(batch.inputs[0].asnumpy(), batches.loader.transform)
    expected = 0.75 * resattn.load(teacher).predict(pictures) + 0.25 * np.eye(3)[pictures.mean(axis=(1, 2)).argmax(1)]
    np.testing.assert_allclose(batch.targets[0].asnumpy(), expected, atol=1e-4)


@pytest.mark.learns
def test_the_teacher_sees_the_mixed_image_unless_it_is_cached(shapes, teacher):
    model = resattn.load(teacher)
    errors = []
    for cache in 0, 1:
        flags = f"--teacher-weight 1 --teacher-cache {cache} --mix-up 1 --alpha 9 --input-size 20 -b 32"
        batches = distilled(shapes, teacher, *flags.split())
        batch = next(batches(0, 0))
        predicted = model.predict(to_pictures(batch.inputs[0].asnumpy(), batches.loader.transform))
        errors.append(np.abs(batch.targets[0].asnumpy() - predicted).mean())
    assert errors[0] < errors[1] / 3


@pytest.mark.learns
def test_unlabelled_images_teach_a_student_and_no_held_out_one_enters(cli, train, shapes, teacher):
    write_shapes(Path("few/train"), [1, 1, 1], seed=7)
    shutil.copytree(shapes.parent / "images/test", "few/test")
    write_shapes(Path("pool"), [30, 30, 30], seed=8, side=24)
    for path in sorted(Path("few/test/0").iterdir())[:5]:
        Image.open(path).resize((32, 32), Image.Resampling.LANCZOS).save(f"pool/{path.stem}.jpg", quality=95)
    Path("pool/broken.jpg").write_text("no image")
    cli("im2rec", "p", "few", "-j", 1)
    flags = [*LEARN, "--data", "p", "--teacher", teacher, "--unlabelled", shutil.make_archive("pool", "zip", "pool")]
    assert "skipped" in train("r", *flags, "--save-steps", 8).err
    assert "with 90 unlabelled images; left out: 5 copies" in log_of("r") and records("r")[-1]["val_accuracy"] > 0.9
    train("again", *flags, "--save-steps", 8, "--resume", "r/checkpoints/epoch-0004.80000000")
    assert outcome("again") == outcome("r")
    found = [
        json.loads(cli("evaluate", "r", "--data", data, "--json").out) for data in ("p", teacher.parent / "images")
    ]
    assert [(each["images"], each["left_out"]) for each in found] == [(31, 0), (12, 108)]
    for path in Path("pool").glob("*.jpg"):
        path.unlink()
    assert resattn.load("r").evaluate("pool").seen.sum() == 90


@pytest.mark.learns
def test_two_workers_distil_with_the_targets_of_one(shapes, teacher):
    flags = [*TINY, *LEARN, "--data", shapes, "--teacher", teacher, "--teacher-cache", 1]
    flags += ["--unlabelled", teacher.parent / "images"]
    execute(*launcher("-n", 2), *TRAIN, *flags, "--save-dir", "r", "--device", "auto")
    assert records("r")[-1]["step"] == 6 * ((96 + 120) // 32) and records("r")[-1]["val_accuracy"] > 0.9


@pytest.mark.parametrize("task", ["multilabel", "regression", "ordinal"])
def test_every_kind_of_target_is_distilled_in_its_own_units(cli, train, shapes, task):
    paths = sorted(shapes.parent.glob("images/train/*/*"))
    cells = {"multilabel": ["1,0", "0,1", "1,1"], "regression": ["10,-3", "20,4", "70,5"], "ordinal": ["0", "1", "2"]}[
        task
    ]
    header, packing = ("file,grade", []) if task == "ordinal" else ("file,a,b", ["--task", task])
    for name, rows in ("all", paths), ("some", paths[:50] + paths[-20:]):
        Path(f"{name}.csv").write_text("\n".join([header, *(f"{p},{cells[int(p.parent.name)]}" for p in rows)]))
        cli("im2rec", name, f"{name}.csv", *packing, "--val-fraction", 0.1, "-j", 1)
    train("t", "--data", "all", "--lr", 0.003, *(["--loss", "mse"] if task == "ordinal" else []))
    batches = distilled("some", "t", "--teacher-weight", 1, "--teacher-cache", 1)
    expected = resattn.load("t").predict(list(map(batches.split.image, range(len(batches.split)))))
    targets = batches.plain_targets()
    if task == "ordinal":
        targets, expected = targets @ np.arange(3), expected[:, 0].clip(0, 2)
    np.testing.assert_allclose(
        batches.objective.predict(targets) if task == "regression" else targets, expected, atol=1e-3
    )


@pytest.mark.learns
def test_fit_teaches_its_probe_and_calls_nothing_held_out_that_the_teacher_saw(cli, refusal, shapes, teacher, train):
    write_shapes(Path("other"), [20, 20, 20], seed=60)
    cli("im2rec", "other", "other", "-j", 1)
    train("backbone", "--data", "other", *LEARN)
    common = ["fit", teacher.parent / "images", "--init-from", "backbone", "--teacher", teacher]
    printed = cli(*common, "--unlabelled", shapes.parent / "images", "--save-dir", "r").out
    assert "with 127 unlabelled images" in printed and "out of fold" not in printed
    assert re.search(r"Score on \d+ validation images.*: accuracy 1\.0000 ", printed)
    assert "--teacher has not seen" in refusal(*common, "--folds", 2)
    assert "so the next two figures are not held out" in cli(*common, "--epochs", 1).out


def test_a_teacher_of_other_classes_is_refused(cli, train, teacher):
    write_shapes(Path("four"), [10] * 4, seed=3)
    cli("im2rec", "four", "four", "-j", 1)
    assert "does not know the class '3'" in train("r", "--data", "four", "--teacher", teacher, status=2).err


def test_a_run_does_not_resume_with_a_changed_teacher(cli, train, teacher):
    shutil.copytree(teacher, "t", symlinks=True)
    train("r", "--teacher", "t/last", "--epochs", 1)
    cli("train", "--config", "t/config.yaml", "--resume", "t", "--epochs", 7)
    assert "or the teacher" in train("r", "--teacher", "t/last", "--resume", status=2).err
