"""`tune --space`."""

import sqlite3
from pathlib import Path

import optuna
import yaml
from support import TINY, records


def test_a_study_outlives_failed_trials_resumes_and_writes_the_best_config(cli, shapes):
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
    assert study.trials[-1].state.name == "PRUNED"
    assert sqlite3.connect("runs/tune/study.db").execute("select count(*) from trials").fetchone() == (7,)


def test_a_range_without_its_upper_end_is_refused(refusal):
    Path("space.yaml").write_text("lr: {low: 1}")
    assert "space.yaml: lr: give a list of choices" in refusal("tune", "--space", "space.yaml")
