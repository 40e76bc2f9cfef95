"""`fit`, on a tiny net of our own training in place of a published backbone."""

import csv
import json
import shutil
import threading
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from support import log_of, number_after, outcome, records, write_shapes

import resattn
from resattn.autofit.fit_request import FitRequest
from resattn.objectives.classification import Classification
from resattn.training.build import build_augmentation

ABC = Classification(list("abc"), "cross-entropy")


pytestmark = pytest.mark.usefixtures("own_feature_cache")


@pytest.mark.learns
def test_fit_leaves_an_ordinary_run_that_repeats_and_chooses_without_the_validation_images(cli, shapes, tiny_backbone):
    shutil.copytree(shapes.parent / "images", "photos")
    printed = cli("fit", "photos", "--init-from", tiny_backbone, "--new-head", "--folds", 3).out
    found = json.loads(cli("evaluate", "runs/photos", "--json").out)
    assert f"Score on 31 validation images: accuracy {found['accuracy']:.4f} (95% interval " in printed
    assert "3-fold cross-validation" in printed and "Checked: " in printed and "resattn predict runs/photos" in printed
    assert found["accuracy"] > 0.9 and found["loss"] == pytest.approx(records("runs/photos")[0]["val_loss"], abs=1e-5)
    shutil.rmtree("cache")
    cli("train", "--config", "runs/photos/config.yaml", "--save-dir", "again")
    assert outcome("again") == outcome("runs/photos")
    for path in Path("photos/test/0").iterdir():
        path.rename(f"photos/test/1/moved{path.name}")
    other = resattn.fit("photos", init_from=tiny_backbone, new_head=True)
    assert other.score.value < 0.7 and outcome(other)["last"] == outcome("again")["last"]
    assert resattn.load(other).objective == resattn.load("again").objective != ABC


@pytest.mark.learns
@pytest.mark.parametrize("task", ["multilabel", "regression"])
def test_fit_takes_any_kind_of_target(cli, shapes, tiny_backbone, task):
    rows = [
        f"{path},{int(path.parent.name == '0')},{int(path.parent.name != '1')}"
        for path in shapes.parent.glob("images/*/*/*")
    ]
    Path("t.csv").write_text("\n".join(["file,a,b", *sorted(rows)]))
    printed = cli("fit", "t.csv", "--task", task, "--init-from", tiny_backbone, "--val-fraction", 0.2).out
    found = json.loads(cli("evaluate", "runs/t", "--json").out)
    assert found.get("map", found.get("r2")) > 0.7 and (" and thresholds" in printed) == (task == "multilabel")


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
def test_fit_on_tiny_classes_scores_out_of_fold_learns_them_and_keeps_off_a_packed_set(cli, refusal, tiny_backbone):
    write_shapes(Path("few"), [25, 4, 1], seed=0)
    printed = cli("fit", "few", "--init-from", tiny_backbone, "--new-head", "--data", "packed")
    assert "Score on 30 images, out of fold" in printed.out and "They have no image of 2." in printed.out
    cli("evaluate", "runs/few", "--split", "train", "--csv", "found.csv")
    rows = csv.DictReader(Path("found.csv").read_text().splitlines())
    assert {row["prediction"] for row in rows if row["truth"] == "1"} == {"1"}
    assert "a set is packed there" in refusal("fit", "few", "--init-from", tiny_backbone, "--data", "packed")
    assert "audit takes a run or a packed set" in refusal("audit", "few")


def write_strips(random, folder, count):
    """Only the left end of each image tells its class."""
    for number in range(count):
        pixels = random.integers(96, 160, (72, 288, 3), np.uint8)
        pixels[:, :64, number % 3] += 90
        Path(folder, str(number % 3)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(f"{folder}/{number % 3}/{number}.png")


@pytest.fixture
def fit_strips(cli, tiny_backbone, random):
    write_strips(random, "strips/train", 36)
    write_strips(random, "strips/val", 36)
    net = "--init-from", tiny_backbone, "--form", "imagenet", "--model", "attention_mini"
    return lambda *flags: cli("fit", "strips", *net, *flags).out


@pytest.mark.learns
def test_the_probe_sees_the_edges_of_an_image(fit_strips):
    printed = fit_strips()
    assert "The net sees each whole image, squashed to " in printed
    assert number_after("36 validation images: accuracy ", printed) == 1


@pytest.mark.learns
def test_a_centre_crop_hides_the_edges_and_leaves_chance(fit_strips):
    printed = fit_strips("--crop-mode", "center")
    assert "of each image, cropped to " in printed
    assert number_after("36 validation images: accuracy ", printed) < 0.7  # a third, with a deviation of 0.08


def test_fine_tuning_sees_the_edges_of_an_image(fit_strips, monkeypatch):
    drawn = []
    monkeypatch.setattr("resattn.train_cifar.build_augmentation", lambda c: drawn.append(c) or build_augmentation(c))
    fit_strips("--epochs", 1)
    assert {(each.crop_scale, each.crop_aspect) for each in drawn if each.takes_steps} == {((1, 1), (1, 1))}


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "used"), [("", True), ("--bfloat16 0", False), ("--fused 0", False)])
def test_convnext_trains_in_bfloat16_where_that_pays_unless_the_user_says(cli, shapes, monkeypatch, flags, used):
    monkeypatch.setattr("resattn.net.fused.precision.bfloat16_pays", lambda: True)
    printed = cli("fit", shapes, "--model", "convnext_tiny", "--input-size", 32, "--save-dir", "run", *flags.split())
    assert (" bfloat16=1 " in log_of("run")) == used and ("in bfloat16" in printed.out) == used
    assert not resattn.load("run").bfloat16


def test_a_fit_in_bfloat16_scores_and_predicts_in_float32_as_its_onnx_file_does(cli, shapes, tiny_backbone):
    assert "in bfloat16" in cli("fit", shapes, "--init-from", tiny_backbone, "--bfloat16", 1, "--save-dir", "run").out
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


def test_fit_takes_the_keywords_of_pack(tiny_backbone):
    write_shapes(Path("few"), [20, 20], seed=5)
    assert "On 8 validation images" in resattn.fit("few", init_from=tiny_backbone, val_fraction=0.2).summary
    packing = {"task": "classification", "val_fraction": 0.5}
    assert "n 20 validation images" in resattn.fit("few", init_from=tiny_backbone, packing=packing).summary


def test_a_misspelt_keyword_of_pack_gets_a_suggestion():
    Path("few").mkdir()
    with pytest.raises(resattn.EngineError, match="did you mean val_fraction"):
        resattn.fit("few", val_split=0.2)


def test_train_sends_a_keyword_of_pack_to_fit():
    with pytest.raises(resattn.EngineError, match="give --val-fraction to im2rec or fit"):
        resattn.train(val_fraction=0.2)


def test_two_fits_at_once_get_two_folders():
    Path("photos").mkdir()
    both, folders = threading.Barrier(2), []

    def claim():
        with FitRequest.of("photos", 0, 0, {}, 0).claim_folder() as given:
            folders.append(given["save_dir"])
            both.wait(30)

    (other := threading.Thread(target=claim)).start()
    claim()
    other.join()
    assert sorted(folders) == ["runs/photos", "runs/photos_2"]


def test_a_folder_that_another_fit_is_using_is_refused():
    Path("photos").mkdir()
    with FitRequest.of("photos", 0, 0, {"save_dir": "mine"}, 0).claim_folder():  # noqa: SIM117
        with pytest.raises(resattn.EngineError, match="another fit is using"):
            resattn.fit("photos", save_dir="mine")
