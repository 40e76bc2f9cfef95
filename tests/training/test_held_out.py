"""No score that is called held out includes an image that the model has seen, or a copy of one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import ROOT, TINY, encoded, log_of, number_after, photo, records, write_records

import resattn
from resattn.data.dataset import open_dataset


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def add_photos(folder, numbers, copies=False):
    """Photo n is of class n % 2, and its copy is smaller and a JPEG."""
    for n in numbers:
        (path := Path(folder, str(n % 2))).mkdir(parents=True, exist_ok=True)
        photo(48, 40, seed=n).save(path / f"{n}.png")
        if copies:
            photo(48, 40, seed=n).resize((36, 30)).save(path / f"{n}.copy.jpg", quality=90)


def photos_in(names):
    return {int(Path(name).name.partition(".")[0]) for name in names}


def sides(prefix):
    return [photos_in(map(split.name, range(len(split)))) for split in open_dataset(prefix).for_training()]


def fit_small(cli, data, run, *flags):
    return cli("train", *TINY, "--epochs", 1, "--input-size", 16, "--data", data, "--save-dir", run, *flags)


@pytest.mark.parametrize("flags", [[], ["--val-fraction", 0.2]])
def test_copies_stay_on_one_side_and_new_photos_leave_the_split_alone(cli, flags):
    add_photos("in", range(80), copies=True)
    cli("im2rec", "p", "in", "-j", 1, *flags)
    training, held = sides("p")
    assert len(held) == (16 if flags else 8) and not training & held
    add_photos("in", [80, 81])
    cli("im2rec", "p", "in", "-j", 1, *flags)
    assert len(held - sides("p")[1]) <= 1


def test_evaluate_and_report_leave_out_what_was_trained_on_after_packing_anew(cli):
    add_photos("in", range(60))
    cli("im2rec", "p", "in", "-j", 1)
    fit_small(cli, "p", "run")
    trained, held = sides("p")
    assert resattn.load("run").evaluate().values["loss"] == pytest.approx(records("run")[-1]["val_loss"], abs=1e-6)
    add_photos("in", [60])
    add_photos("in", list(trained)[:3], copies=True)
    cli("im2rec", "p", "in", "-j", 1, "--seed", 5)
    found = resattn.load("run").evaluate()
    assert photos_in(row["file"] for row in found.rows()) == held | {60} and found.left_out == 57
    assert "on 7 held-out images" in cli("evaluate", "run").out
    cli("report", "run")
    page = Path("report.html").read_text()
    assert "Left out: 57 images" in page and "on 7 held-out images" in page
    assert f"<b>{found.score.value:.4f}</b>" in page and found.score.interval_text in page
    printed = cli("evaluate", "run", "--split", "train").out
    assert "on 64 train images" in printed and "Not held out: the model was trained on 57" in printed


def test_a_given_split_is_logged_as_given_and_scored_without_its_copies(cli):
    add_photos("in/train", range(40))
    add_photos("in/val", range(30, 50), copies=True)
    add_photos("other", range(100, 140))
    cli("im2rec", "p", "other", "-j", 1)
    fit_small(cli, "p", "backbone")
    printed = cli("fit", "in", "--init-from", "backbone", "--save-dir", "run").out
    found, rows = json.loads(cli("evaluate", "run", "--json").out), resattn.load("run").evaluate().rows()
    right = np.array([row["truth"] == row["prediction"] for row in rows])
    is_new = np.array([min(photos_in([row["file"]])) >= 40 for row in rows])
    assert [not row["seen"] for row in rows] == is_new.tolist()
    assert (found["images"], found["left_out"], found["held_out"]) == (20, 20, True)
    assert found["accuracy"] == pytest.approx(right[is_new].mean())
    assert found["as_given"]["accuracy"] == pytest.approx(right.mean()) == records("run")[-1]["val_accuracy"]
    assert f"n 20 validation images (10 groups): accuracy {found['accuracy']:.4f}" in printed
    assert "Left out: 20 images" in printed and f"With them: accuracy {right.mean():.4f}" in printed


def test_a_run_holds_out_nothing_that_its_ancestors_saw_even_once_they_are_gone(cli, refusal):
    add_photos("in", range(60))
    cli("im2rec", "a", "in", "-j", 1, "--val-fraction", 0.3, "--seed", 9)
    fit_small(cli, "a", "first")
    add_photos("other", range(100, 140))
    cli("im2rec", "b", "other", "-j", 1)
    fit_small(cli, "b", "second", "--init-from", "first")
    shutil.rmtree("first")
    add_photos("in", [60, 61])
    fitted = resattn.fit("in", init_from="second", folds=2)
    unseen = sides("a")[1] | {60, 61}
    assert photos_in(row["file"] for row in resattn.load(fitted).evaluate().rows()) < unseen
    assert (fitted.score.images, fitted.cross_validated.images) == (len(unseen), len(unseen) - 6)
    add_photos("old", sides("a")[0])
    assert "so none can be held out" in refusal("fit", "old", "--init-from", "second")


def test_a_resumed_run_keeps_its_tenth_without_its_parent(cli):
    add_photos("in", range(60))
    cli("im2rec", "a", "in", "-j", 1, "--val-fraction", 0.3, "--seed", 9)
    cli("im2rec", "b", "in", "-j", 1)
    fit_small(cli, "a", "first")
    fit_small(cli, "b", "second", "--init-from", "first")
    shutil.rmtree("first")
    cli("train", "--config", "second/config.yaml", "--resume", "second", "--epochs", 2)
    assert photos_in(row["file"] for row in resattn.load("second/last").evaluate().rows()) < sides("a")[1]


def test_a_run_of_format_2_keeps_its_tenth_or_is_refused(cli, refusal):
    shutil.copytree(ROOT / "tests/stored/format-2-tenth", ".", symlinks=True, dirs_exist_ok=True)
    tenth = Path("tenth.txt").read_text().split()
    assert [row["file"] for row in resattn.load("run").evaluate().rows()] == tenth
    cli("train", "--config", "run/config.yaml", "--resume", "run/last", "--save-dir", "more", "--epochs", 2)
    found = resattn.load("more/last").evaluate()
    assert [row["file"] for row in found.rows()] == tenth and found.is_held_out
    add_photos("in", range(40))
    cli("im2rec", "lone", "in", "-j", 1)
    assert "too old to list its training images" in refusal("evaluate", "run")
    assert not resattn.load("run").evaluate("in").is_held_out
    fit_small(cli, "lone", "child", "--init-from", "run")
    assert "held-out" not in log_of("child") and "may have seen" in cli("evaluate", "child").out


@pytest.mark.learns
@pytest.mark.parametrize("stored_bgr", [False, True])
def test_cifar_records_without_a_manifest_tell_their_channel_order(cli, stored_bgr, random):
    """Class 0 is redder than CIFAR-10's mean, and class 1 bluer."""
    labels = np.arange(1000) % 2
    tints = np.array([125.3, 123.0, 113.9]) + np.outer(1 - 2 * labels, [40, 0, -40])
    images = (tints[:, None, None] + random.normal(0, 20, (1000, 32, 32, 3))).clip(0, 255).astype(np.uint8)
    for split, count in ("train", 1000), ("val", 20):
        write_records(
            f"c_{split}.rec",
            [encoded(x[..., :: -1 if stored_bgr else 1], "BMP") for x in images[:count]],
            labels[:count],
        )
    fit_small(cli, "c", "run", "-b", 20)
    model = resattn.load("run")
    assert model.spec.transform.bgr == stored_bgr
    assert model.predict(list(map(Image.fromarray, images[:20]))).argmax(1).tolist() == labels[:20].tolist()


def test_check_finds_resized_copies_and_a_cropped_set_is_not_called_held_out(cli):
    add_photos("in/train", range(40))
    add_photos("in/val", range(37, 45), copies=True)
    for path in Path("in/val").glob("*/*.png"):
        path.unlink()
    cli("im2rec", "p", "in", "-j", 1)
    assert number_after("Shared with training: ", cli("check", "p").out) == 3
    fit_small(cli, "p", "run")
    cli("im2rec", "cropped", "in/train", "--center-crop", "-j", 1)
    assert "The model may have seen these images" in cli("evaluate", "run", "--data", "cropped").out
