"""`fit` and `audit`, on a tiny net of our own training in place of a published backbone."""

import csv
import itertools
import json
import shlex
import shutil
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import f1_score
from support import LEARN, PLAIN, TINY, encoded, log_of, outcome, photo, records, weights, write_shapes

import resattn
from resattn.autofit.fine_tuning import Trial
from resattn.autofit.outliers import outlier_scores
from resattn.data.splits.copies import copy_radius, group_copies
from resattn.data.splits.hashes import perceptual_hash
from resattn.launch.protocol import STOPPED
from resattn.objectives.classification import Classification
from resattn.objectives.multilabel import Multilabel
from resattn.objectives.regression import Regression
from resattn.tools.__main__ import run
from resattn.training.build import build_augmentation
from resattn.training.probes.linear import Probe

ABC = Classification(list("abc"), "cross-entropy")


@pytest.fixture(autouse=True)
def features_stay_here(monkeypatch, tmp_path):
    monkeypatch.setattr("resattn.training.probes.features.cache_folder", lambda: tmp_path / "cache")


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    """It has seen other shapes than the tests', so all of those can be held out."""
    folder = tmp_path_factory.mktemp("backbone")
    write_shapes(folder / "images", [36, 36, 36], seed=99)
    assert run("im2rec", [str(folder / "set"), str(folder / "images"), "-j", "1"]) == 0
    places = "--data", folder / "set", "--save-dir", folder / "r", "--log-dir", folder
    assert run("train", [*TINY, *LEARN, *map(str, places)]) == 0
    return folder / "r"


@pytest.mark.parametrize("width", [6, 120])
def test_the_probe_is_scikit_learns_logistic_and_ridge_regression(random, width):
    features = (random.normal(size=(80, width)) @ random.normal(size=(width, width)) * 5 + 20).astype(np.float32)
    scaled = (features - features.mean(0)) / features.var(0).mean() ** 0.5
    labels = (scaled[:, :3] + random.normal(size=(80, 3))).argmax(1)
    ours = Probe(features, ABC.targets(labels), ABC, has_bias=True).fit(0.02)(features)
    theirs = LogisticRegression(C=1 / (0.02 * 80), tol=1e-8, max_iter=999).fit(scaled, labels)
    np.testing.assert_allclose(softmax(ours, axis=1), theirs.predict_proba(scaled), atol=2e-3)
    values = scaled[:, :1] + random.normal(size=(80, 1))
    ours = Probe(features, values, Regression(["x"], "mse"), has_bias=True).fit(0.3)(features)
    np.testing.assert_allclose(ours[:, 0], Ridge(0.3 * 80 / 2).fit(scaled, values[:, 0]).predict(scaled), atol=2e-3)


def test_calibration_finds_the_temperature_and_a_threshold_for_a_timid_tag(random):
    logits = random.normal(0, 2, (4000, 3))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    assert ABC.calibration(3 * logits, ABC.targets(labels))["temperature"] == pytest.approx(3, rel=0.08)
    truth, timid = 1.0 * (logits + random.logistic(size=logits.shape) > 0), logits - [3, 0, 0]
    plain = Multilabel(list("abc"), "cross-entropy")
    tags = Multilabel(list("abc"), "cross-entropy", **plain.calibration(timid, truth))
    said = tags.predict(timid) > tags.thresholds
    assert tags.metric("f1").summarize(np.hstack([timid, truth])) == pytest.approx(
        f1_score(truth, said, average="macro")
    )
    assert f1_score(truth[:, 0], said[:, 0]) > f1_score(truth[:, 0], timid[:, 0] > 0) + 0.3


@pytest.mark.learns
def test_fit_leaves_an_ordinary_run_that_repeats_and_chooses_without_the_validation_images(cli, shapes, backbone):
    shutil.copytree(shapes.parent / "images", "photos")
    printed = cli("fit", "photos", "--init-from", backbone, "--new-head", "--folds", 3).out
    found = json.loads(cli("evaluate", "runs/photos", "--json").out)
    assert f"Score on 31 validation images: accuracy {found['accuracy']:.4f} (95% interval " in printed
    assert "3-fold cross-validation" in printed and "Checked: " in printed and "resattn predict runs/photos" in printed
    assert found["accuracy"] > 0.9 and found["loss"] == pytest.approx(records("runs/photos")[0]["val_loss"], abs=1e-5)
    shutil.rmtree("cache")
    cli("train", "--config", "runs/photos/config.yaml", "--save-dir", "again")
    assert outcome("again") == outcome("runs/photos")
    for path in Path("photos/test/0").iterdir():
        path.rename(f"photos/test/1/moved{path.name}")
    other = resattn.fit("photos", init_from=backbone, new_head=True)
    assert other.score.value < 0.7 and outcome(other)["last"] == outcome("again")["last"]
    assert resattn.load(other).objective == resattn.load("again").objective != ABC


@pytest.mark.learns
@pytest.mark.parametrize("task", ["multilabel", "regression"])
def test_fit_takes_any_kind_of_target(cli, shapes, backbone, task):
    rows = [
        f"{path},{int(path.parent.name == '0')},{int(path.parent.name != '1')}"
        for path in shapes.parent.glob("images/*/*/*")
    ]
    Path("t.csv").write_text("\n".join(["file,a,b", *sorted(rows)]))
    printed = cli("fit", "t.csv", "--task", task, "--init-from", backbone, "--val-fraction", 0.2).out
    found = json.loads(cli("evaluate", "runs/t", "--json").out)
    assert found.get("map", found.get("r2")) > 0.7 and (" and thresholds" in printed) == (task == "multilabel")


@pytest.mark.learns
def test_a_budget_buys_fine_tuning_only_where_it_pays(cli, backbone, random):
    """The backbone knows colours, and these classes differ in the direction of their stripes."""
    for number in range(150):
        stripes = 128 + 50 * np.sin(np.arange(16) * 1.5 + random.uniform(0, 7)) + random.normal(0, 30, (16, 16))
        Path("stripes", str(number % 2)).mkdir(parents=True, exist_ok=True)
        pixels = (stripes.T if number % 2 else stripes)[..., None] + random.normal(0, 35, 3)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(f"stripes/{number % 2}/{number}.png")
    common = ["stripes", "--init-from", backbone, "--probe", 3]
    assert "one epoch needs" in cli("fit", *common, "--budget", 1e-6, "--save-dir", "poor").out
    assert "No fine-tuning: " in cli("fit", *common, "--budget", 99, "--lr", 2e-8, "--save-dir", "idle").out
    assert "Fine-tuning for " in cli("fit", *common, "--budget", 99, "--lr", 0.01, "--save-dir", "tuned").out
    moved = [
        not np.array_equal(weights(f"{run}/last")["features.2.weight"], weights(backbone / "best")["features.2.weight"])
        for run in ("idle", "tuned")
    ]
    assert moved == [False, True] and "lr=0.01 " in log_of("tuned")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--lr 0.1", "--lr has no effect without fine-tuning"),
        ("--budget 1 --epochs 2", "--budget chooses"),
        ("--add-masks 1", "--add-masks has no effect without fine-tuning"),
        ("--label-noise 0.1", "on the clean labels"),
        ("--resize 9", "packed already"),
    ],
)
def test_fit_refuses_before_it_packs(refusal, shapes, flags, message):
    assert message in refusal("fit", shapes, *flags.split()) and not Path("runs").exists()


@pytest.mark.learns
def test_audit_ranks_wrong_labels_and_finds_copies(cli, shapes, backbone):
    shutil.copytree(shapes.parent / "images", "set")
    for wrong in "train/0/3", "train/1/4", "test/2/5":
        Path(f"set/{wrong}.png").rename(f"set/{wrong[:-3]}{(int(wrong[-3]) + 1) % 3}/=wrong.png")
    for original, copy in (
        ("train/0/7", "test/0/leak"),
        ("train/1/8", "train/2/conflict"),
        ("train/2/9", "train/2/twin"),
    ):
        Image.open(f"set/{original}.png").save(f"set/{copy}.jpg", quality=100, subsampling=0)
    cli("im2rec", "p", "set", "-j", 1)
    assert "2  leak: " in cli("audit", "p", "--init-from", backbone, "--csv", "s.csv").out
    rows = list(csv.DictReader(Path("s.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["file"], row["copy_of"]) for row in rows[:2]] == [
        ("train/2/conflict.jpg", "train/1/8.png"),
        ("train/1/8.png", "train/2/conflict.jpg"),
    ]
    assert {row["file"] for row in rows[2:5]} == {f"{folder}/=wrong.png" for folder in ("train/1", "train/2", "test/0")}
    assert {row["file"] for row in rows if "duplicate" in row["findings"]} == {"train/2/9.png", "train/2/twin.jpg"}
    assert Image.open("audit.png").width > 400


def test_resized_copies_are_found_and_so_is_an_outlier(random):
    images = [photo(200, 150, seed) for seed in range(30)]
    files = [*map(encoded, images), encoded(images[4].resize((80, 60)), "JPEG", quality=60)]
    features = random.normal(5, 1, (31, 50))
    features[7] = random.normal(0, 5, 50)
    hashes = np.stack(list(map(perceptual_hash, files)))
    copies = group_copies(hashes, copy_radius(hashes))
    assert len(set(copies)) == 30 and copies[30] == copies[4]
    assert np.flatnonzero(outlier_scores(features, copies) > 9).tolist() == [7]


@pytest.mark.learns
def test_fit_on_tiny_classes_scores_out_of_fold_learns_them_and_keeps_off_a_packed_set(cli, refusal, backbone):
    write_shapes(Path("few"), [25, 4, 1], seed=0)
    printed = cli("fit", "few", "--init-from", backbone, "--new-head", "--data", "packed")
    assert "Score on 30 images, out of fold" in printed.out and "They have no image of 2." in printed.out
    cli("evaluate", "runs/few", "--split", "train", "--csv", "found.csv")
    rows = csv.DictReader(Path("found.csv").read_text().splitlines())
    assert {row["prediction"] for row in rows if row["truth"] == "1"} == {"1"}
    assert "a set is packed there" in refusal("fit", "few", "--init-from", backbone, "--data", "packed")
    assert "audit takes a run or a packed set" in refusal("audit", "few")


def write_strips(random, folder, count):
    """Only the left end of each image tells its class."""
    for number in range(count):
        pixels = random.integers(96, 160, (72, 288, 3), np.uint8)
        pixels[:, :64, number % 3] += 90
        Path(folder, str(number % 3)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(f"{folder}/{number % 3}/{number}.png")


@pytest.mark.learns
def test_fit_sees_the_edges_of_an_image_in_its_probe_and_in_fine_tuning(cli, backbone, monkeypatch, random):
    write_strips(random, "strips/train", 36)
    write_strips(random, "strips/val", 36)
    common = ["fit", "strips", "--init-from", backbone, "--form", "imagenet", "--model", "attention_mini"]
    printed = cli(*common).out
    assert "The net sees each whole image, squashed to " in printed and "36 validation images: accuracy 1.0" in printed
    printed = cli(*common, "--crop-mode", "center").out
    assert "of each image, cropped to " in printed and "36 validation images: accuracy 0." in printed
    drawn = []
    monkeypatch.setattr("resattn.train_cifar.build_augmentation", lambda c: drawn.append(c) or build_augmentation(c))
    cli(*common, "--epochs", 1)
    assert {(each.crop_scale, each.crop_aspect) for each in drawn if each.takes_steps} == {((1, 1), (1, 1))}


@pytest.mark.learns
def test_fit_ends_on_the_probe_where_fine_tuning_collapses(cli, shapes, backbone, monkeypatch):
    ruinous = ["fit", shapes, "--init-from", backbone, "--new-head", "--epochs", 1, "--optimizer", "sgd", "--lr", 30]
    probe = resattn.fit(shapes, init_from=backbone, new_head=True)
    printed = cli(*ruinous, "--save-dir", "in_the_trial").out
    assert "No fine-tuning: it reached accuracy 0." in printed and "On the same images, the probe has " in printed
    monkeypatch.setattr("resattn.autofit.fine_tuning.FineTuning._pays", lambda *_: True)
    assert "Fine-tuning failed on the full set" in cli(*ruinous, "--save-dir", "at_the_end").out
    assert outcome("in_the_trial")["last"] == outcome("at_the_end")["last"] == outcome(probe)["last"]


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "used"), [("", True), ("--bfloat16 0", False), ("--fused 0", False)])
def test_convnext_trains_in_bfloat16_where_that_pays_unless_the_user_says(cli, shapes, monkeypatch, flags, used):
    monkeypatch.setattr("resattn.net.fused.precision.bfloat16_pays", lambda: True)
    printed = cli("fit", shapes, "--model", "convnext_tiny", "--input-size", 32, "--save-dir", "run", *flags.split())
    assert (" bfloat16=1 " in log_of("run")) == used and ("in bfloat16" in printed.out) == used
    assert not resattn.load("run").bfloat16


def test_a_fit_in_bfloat16_scores_and_predicts_in_float32_as_its_onnx_file_does(cli, shapes, backbone):
    assert "in bfloat16" in cli("fit", shapes, "--init-from", backbone, "--bfloat16", 1, "--save-dir", "run").out
    model, files = resattn.load("run"), sorted(shapes.parent.glob("images/test/*/*"))
    assert model.evaluate().values["loss"] == pytest.approx(records("run")[-1]["val_loss"], abs=1e-6)
    model.export("model.onnx")
    pixels = model.crop(files).transpose(0, 3, 1, 2).astype(np.float32)
    exported = onnxruntime.InferenceSession("model.onnx").run(["probabilities"], {"data": pixels})[0]
    np.testing.assert_allclose(np.log(exported), np.log(model.predict(files)), atol=1e-3)


@pytest.mark.learns
@pytest.mark.slow
def test_a_plain_fit_of_a_folder_learns_it(cli):
    write_shapes(Path("photos"), [20, 20, 20], seed=0, side=80)
    write_shapes(Path("new"), [5, 5, 5], seed=1, side=80)
    assert "Backbone: convnext_tiny with its published weights" in cli("fit", "photos").out
    assert resattn.load("runs/photos").evaluate("new").score.value == 1


def test_audit_takes_a_precision(cli, shapes, backbone):
    for precision in 0, 1:
        cli("audit", shapes, "--init-from", backbone, "--bfloat16", precision)
    assert len(list(Path("cache/features").iterdir())) == 2  # each precision has features of its own


def test_fit_takes_the_keywords_of_pack(backbone):
    write_shapes(Path("few"), [20, 20], seed=5)
    assert "On 8 validation images" in resattn.fit("few", init_from=backbone, val_fraction=0.2).summary
    packing = {"task": "classification", "val_fraction": 0.5}
    assert "n 20 validation images" in resattn.fit("few", init_from=backbone, packing=packing).summary
    with pytest.raises(resattn.EngineError, match="did you mean val_fraction"):
        resattn.fit("few", val_split=0.2)
    with pytest.raises(resattn.EngineError, match="give --val-fraction to im2rec or fit"):
        resattn.train(val_fraction=0.2)


def test_a_stopped_fit_advises_a_command_that_goes_on_and_sets_the_threshold(cli, shapes, backbone, monkeypatch):
    calls = itertools.count()
    with monkeypatch.context() as patch:
        patch.setattr(
            "resattn.autofit.fine_tuning.FineTuning.trial_that_pays",
            lambda self: Trial({"epochs": 2, "lr": 1e-4}, np.zeros(96, bool), 2, self._chosen.logits),
        )
        patch.setattr("resattn.loop.run._catching_signals", lambda: nullcontext(lambda: next(calls) > 1))
        printed = cli("fit", shapes, "--init-from", backbone, status=STOPPED).out
    program, *command = shlex.split(printed.rpartition("To go on, run: ")[2])
    assert program == "resattn" and "Unknown images: the threshold flags about 5%" in cli(*command).out
    assert resattn.load(command[-1]).detector.fraction == 0.05


@pytest.mark.learns
def test_a_run_that_trains_on_gets_its_threshold_again(cli, train):
    train("run", *PLAIN, "--epochs", 1, "--lr", 0.003, "--monitor", "loss")
    before = resattn.load("run").set_threshold(0.2)
    cli("train", "--resume", "run", "--epochs", 3)
    after = resattn.load("run")
    assert after.detector_path != before and after.detector.fraction == 0.2


@pytest.mark.learns
def test_fit_ends_on_the_probe_where_fine_tuning_diverges(cli, shapes, backbone):
    printed = cli("fit", shapes, "--init-from", backbone, "--epochs", 2, "--lr", 1e30, "--clip-norm", 0).out
    assert "No fine-tuning: it diverged" in printed and "Score on 31 validation images: accuracy 1.0" in printed
