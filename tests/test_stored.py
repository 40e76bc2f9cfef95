"""What earlier releases stored opens whole."""

import json
import shutil
from pathlib import Path

import optuna
import pytest
import yaml
from support import ROOT, records

from resattn.data.dataset import open_dataset


def test_a_run_stored_in_format_1_resumes_and_evaluates(cli):
    shutil.copytree(ROOT / "tests/stored/format-1", ".", symlinks=True, dirs_exist_ok=True)
    logged = records("run")[-1]
    assert f"accuracy  {logged['val_accuracy']:.6f}" in cli("evaluate", "run/last", "--data", "shapes").out
    cli("train", "--config", "run/config.yaml", "--resume", "run/last", "--save-dir", "more", "--epochs", 2)
    assert [record["epoch"] for record in records("more")] == [0, 1]


@pytest.mark.parametrize("stored", ["format-1", "format-2-tenth", "format-3"])
def test_a_stored_run_brings_its_options_and_keeps_its_final_weights(cli, stored):
    shutil.copytree(ROOT / "tests/stored" / stored, ".", symlinks=True, dirs_exist_ok=True)
    final = Path("run/last/net.params").read_bytes()
    cli("train", "--resume", "run")
    assert len(records("run")) == 1
    cli("train", "--resume", "run", "--epochs", 4)
    assert len(records("run")) == 4 and Path("run/checkpoints/epoch-0001/net.params").read_bytes() == final


def test_a_study_of_format_1s_options_goes_on(cli):
    shutil.copytree(ROOT / "tests/stored/format-1", ".", symlinks=True, dirs_exist_ok=True)
    options = yaml.safe_load(Path("run/config.yaml").read_text())
    study = optuna.create_study(storage="sqlite:///study.db", study_name="resattn", direction="maximize")
    study.set_user_attr("--config", {name: options[name] for name in options.keys() - {"device", "workers"}})
    study.add_trial(optuna.trial.create_trial(value=0.5))
    Path("space.yaml").write_text("momentum: [0.5]")
    flags = "--data shapes --width 0.02 -b 4 --epochs 1 --lr 0.001 --tensorboard 0 --study . --trials 1".split()
    assert "Best: trial 0" in cli("tune", "--space", "space.yaml", *flags).out


def test_format_2_with_real_numbers_groups_and_a_graph_evaluates_and_trains_on(cli):
    shutil.copytree(ROOT / "tests/stored/format-2", ".", symlinks=True, dirs_exist_ok=True)
    validation = open_dataset("heights").split("val")
    assert (validation.name(0), len(set(validation.groups))) == ("in/8.png", 2)
    logged = records("run")[-1]["val_mae"]
    assert json.loads(cli("evaluate", "run", "--json").out)["mae"] == pytest.approx(logged, rel=1e-4)
    cli("train", *"--data heights --init-from run -b 4 --epochs 1 --val-first --device cpu --save-dir more".split())
    assert records("more")[0]["val_mae"] == pytest.approx(logged, rel=1e-4)


def test_format_3_knows_its_training_images_and_its_crop_mode_and_resumes(cli):
    shutil.copytree(ROOT / "tests/stored/format-3", ".", symlinks=True, dirs_exist_ok=True)
    found = json.loads(cli("evaluate", "run", "--json").out)
    assert (found["images"], found["held_out"]) == (4, True)
    assert found["loss"] == pytest.approx(records("run")[-1]["val_loss"], abs=1e-4)
    assert "trained on 36 of these images" in cli("evaluate", "run", "--split", "train").out
    cli("train", "--config", "run/config.yaml", "--resume", "run/last", "--save-dir", "more", "--epochs", 2)
    assert json.loads(Path("more/last/checkpoint.json").read_text())["view"]["crop_mode"] == "border"
