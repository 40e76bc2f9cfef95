"""The first line that begins with `Score` holds on new images, in `fit`, `evaluate` and `report`."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scenes import save, scene, under_a_fixed_camera, write_bursts
from support import TINY, outcome, write_shapes

import resattn
from resattn.tools.__main__ import run

# A random linear map of the pixels keeps every scene apart, so a probe on it learns them by heart.
NET = """from mxnet.gluon import nn
def build(outputs):
    net = nn.HybridSequential()
    net.add(nn.Dense(256), nn.Dense(outputs))
    return net
"""


pytestmark = pytest.mark.usefixtures("own_feature_cache")


@pytest.fixture(scope="module")
def backbone(shapes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("backbone")
    (folder / "net.py").write_text(NET)
    places = "--model", folder / "net.py", "--data", shapes, "--save-dir", folder / "run", "--log-dir", folder
    assert run("train", [*map(str, places), "--epochs", "0", "--input-size", "8", "--tensorboard", "0"]) == 0
    return folder / "run"


@pytest.fixture
def fit(cli, backbone):
    return lambda *flags: cli("fit", *flags, "--init-from", backbone, "--new-head").out


def closing(printed):
    """What the score is on, and its value."""
    (line,) = re.findall(r"^Score.*", printed, re.M)
    subject, value = re.match(r"Score on (.*): \w+ (\S+) \(95% interval", line).groups()
    return subject, float(value)


def scenes_of(rows):
    return {Path(row["file"]).name.partition(".")[0] for row in rows}


@pytest.mark.learns
def test_bursts_do_not_flatter_the_score_nor_make_new_images_unknown(fit, cli):
    write_bursts("bursts", range(60))
    write_bursts("new", range(1000, 1200), slice(2, 3))
    printed = fit("bursts")
    subject, value = closing(printed)
    assert subject.startswith("300 images, out of fold") and value < 0.72
    assert float(re.search(r"More images of the same .* accuracy (\S+)", printed)[1]) > value + 0.15
    assert closing(cli("evaluate", "runs/bursts").out) == closing(cli("report", "runs/bursts").out) == (subject, value)
    assert resattn.load("runs/bursts").unknown("new").mean() < 0.15


def test_fit_holds_out_whole_scenes_and_its_config_repeats_them(fit, cli, refusal):
    write_bursts("bursts", range(60))
    fit("bursts")
    model = resattn.load("runs/bursts")
    held = model.evaluate().rows()
    assert len(held) == 5 * len(scenes_of(held)) and {row["truth"] for row in held} == {"0", "1"}
    write_bursts("more", map(int, scenes_of(held)), length=4)
    assert "Closely related" not in "".join(model.evaluate("more").closing.lines)
    cli("train", "--config", "runs/bursts/config.yaml", "--save-dir", "again")
    assert outcome("again") == outcome("runs/bursts")
    cli("im2rec", "other", "bursts", "--seed", 1, "-j", 1)
    assert "does not list images of these" in refusal("train", "--config", "runs/bursts/config.yaml", "--data", "other")


@pytest.mark.learns
def test_a_given_split_through_bursts_is_scored_and_not_believed(fit):
    write_bursts("cut/train", range(60), slice(0, 4))
    write_bursts("cut/val", range(60), slice(4, 5))
    printed = fit("cut")
    assert "out of fold" in closing(printed)[0] and closing(printed)[1] < 0.72
    assert (
        float(re.search(r"^On 60 validation images.*: accuracy (\S+)", printed, re.M)[1]) > closing(printed)[1] + 0.15
    )


@pytest.mark.learns
def test_evaluate_leads_with_the_unrelated_images_if_they_score_clearly_lower(fit, cli):
    write_bursts("bursts", range(40), slice(0, 15, 2), length=15)
    write_bursts("mixed", range(40), slice(1, 15, 2), length=15)
    write_bursts("mixed", range(1000, 1150), slice(2, 3))
    fit("bursts")
    subject, value = closing(cli("evaluate", "runs/bursts", "--data", "mixed").out)
    assert "unrelated images" in subject and value < 0.7


def test_groups_on_both_sides_are_not_held_out(fit, cli):
    for number in range(160):
        save(
            scene(number), f"scans/{'val' if number >= 120 else 'train'}/{number % 2}/patient{number % 40}-{number}.png"
        )
    flags = "--group-pattern", r"[Pp]atient\d+"
    printed = fit("scans", *flags, "--data", "packed")
    assert "120 training images, out of fold" in closing(printed)[0] and "Left out: 40 images" in printed
    assert "In a group that training has too: 40 of the val images" in cli("check", "packed").out
    for number in range(30, 50):
        save(scene(1000 + number), f"later/{number % 2}/Patient{number}-again.png")
    found = json.loads(cli("evaluate", "runs/scans", "--data", "later", *flags, "--json").out)
    assert (found["images"], found["left_out"]) == (10, 10)
    assert "Groups were not compared" in cli("evaluate", "runs/scans", "--data", "later").out


def test_under_a_fixed_camera_every_test_image_is_scored_and_no_label_conflicts(fit, cli, backbone, random):
    for number in range(240):
        folder = f"line/{'test' if number >= 160 else 'train'}/{number % 2}"
        save(under_a_fixed_camera(random, 40, number % 2), f"{folder}/{number}.png")
    assert closing(fit("line", "--data", "packed"))[0] == "80 validation images"
    assert resattn.load("runs/line").evaluate("line/test").left_out == 0
    assert " 0  conflict" in cli("audit", "packed", "--init-from", backbone).out


def test_audit_finds_the_bursts_and_shows_each_as_one_scene(cli, backbone):
    write_bursts("bursts", range(40))
    resattn.pack("packed", "bursts", num_thread=1)
    found = resattn.audit("packed", init_from=backbone)
    assert 20 < found.groups <= 45 and len(found.scenes) > 2
    found.draw(Path("sheet.png"))
    assert len(scenes_of({"file": split.name(at)} for split, at in found.scenes[-1])) == 1


@pytest.fixture
def rare(random):
    """One part in twenty is a little brighter, by less than the parts vary."""
    for number in range(400):
        is_rare = number % 20 == 0
        pixels = random.normal(110 + 14 * is_rare + random.normal(0, 10), 10, (8, 8, 3))
        save(Image.fromarray(pixels.astype(np.uint8)), f"parts/{'defect' if is_rare else 'good'}/{number}.png")
    return "parts"


def found_defects(printed):
    return int(re.search(r"defect \S+ \((\d+) of 20\)", printed)[1])


@pytest.mark.learns
def test_an_imbalanced_set_gets_its_baseline_and_weights_raise_the_rare_classes_recall(fit, rare):
    plain = fit(rare, "--probe", 1)
    assert "Always answering good scores accuracy 0.9500" in plain and " of 2)" in plain
    for flags in ["--loss-weighting", "balanced"], ["--class-weights", "19,1"]:
        weighted = fit(rare, "--probe", 1, *flags)
        assert found_defects(weighted) > found_defects(plain) + 4
    assert resattn.load("runs/parts_2").evaluate(rare, "train").values["recall"] > 0.6


def test_the_monitor_leads_the_score_and_the_other_metrics_follow(fit, rare):
    printed = fit(rare, "--monitor", "f1", "--metrics", "recall")
    assert re.search(r"^Score on .*: f1 .*\n  accuracy .*\n  recall .*interval", printed, re.M)


def test_the_monitor_chooses_the_penalty(fit, rare, monkeypatch):
    monkeypatch.setattr("resattn.autofit.cross_validation._PENALTIES", [0.3, 1e-3])
    by_recall = fit(rare, "--monitor", "recall")
    each = [fit(rare, "--monitor", "recall", "--probe", penalty) for penalty in (0.3, 1e-3)]
    recalls = [float(re.search(r"out of fold, recall (\S+)", text)[1]) for text in (by_recall, *each)]
    assert recalls[0] == pytest.approx(max(recalls[1:]), abs=0.03)


def test_fit_does_not_calibrate_on_what_the_teacher_has_seen(cli, shapes, backbone):
    write_shapes(Path("own/train"), [15, 15], seed=5)
    write_shapes(Path("own/val"), [4, 4], seed=6)
    assert "Calibrated on 30 " in cli("fit", "own", "--init-from", backbone, "--save-dir", "teacher").out
    assert "Calibrated" not in cli("fit", "own", "--init-from", backbone, "--teacher", "teacher").out


def test_evaluate_says_when_its_images_chose_the_checkpoint(cli, train, shapes):
    train("several")
    train("once", "--val-period", 0)
    assert "chose the run's best checkpoint" in cli("evaluate", "several").out
    assert "chose" not in cli("evaluate", "once").out + cli("evaluate", "several", "--split", "train").out


def test_tune_chooses_on_training_images_and_leaves_the_test_split_alone(cli, shapes):
    Path("space.yaml").write_text("lr: [0.02]")
    flags = [flag for flag in TINY if flag not in ("--lr", "0.02")]
    cli("tune", "--space", "space.yaml", "--trials", 1, *flags, "--data", shapes)
    model = resattn.load("runs/tune/trial-0")
    assert (model.evaluate().split_name, model.evaluate().chose_checkpoint) == ("held-out", True)
    assert model.evaluate(split="test").is_held_out and not model.evaluate(split="test").chose_checkpoint
