"""When a run validates, logs, saves and stops, and what it reports."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from support import EPOCH_LINE, TINY, log_of, outcome, records

import resattn


def kept(folder):
    return sorted(os.listdir(f"{folder}/checkpoints"))


def test_validating_logging_saving_and_profiling_change_no_weight(train):
    train("plain", "--ema", 0.9)
    busy = train(
        "busy", "--ema", 0.9, "--val-steps", 5, "--log-steps", 4, "--save-steps", 3, "--keep-last", 3, "--profile"
    ).out
    assert outcome("plain")["last"] == outcome("busy")["last"]
    assert [(r["step"], "val_loss" in r) for r in records("busy")][:5] == [
        (4, False),
        (5, True),
        (8, False),
        (10, True),
        (12, True),
    ]
    best = Path("busy/best").resolve().name
    assert set(kept("busy")) - {best} == {"epoch-0001.50000000", "epoch-0001.75000000", "epoch-0002"} - {best}
    assert len(EPOCH_LINE.findall(busy)) == busy.count("[Epoch") == 2
    assert re.search(r"Profile of 5 steps.* data [\d.]+%, compute [\d.]+%, exchange [\d.]+%", busy)
    assert "fused_convolution" in str(json.loads(Path("busy/profile.json").read_text())["traceEvents"])


def test_validating_logging_and_saving_follow_their_periods_in_epochs(train):
    train("r", "--epochs", 7, "--val-period", 3, "--log-period", 2, "--save-period", 2, "--monitor", "loss", "-b", 48)
    assert ["val_loss" in record for record in records("r")] == [False, False, True, False, False, True, True]
    assert re.findall(r"(\[Epoch|epoch) (\d)", log_of("r")) == [
        ("epoch", "1"),
        ("epoch", "3"),
        ("[Epoch", "5"),
        ("[Epoch", "6"),
    ]
    best = min((record for record in records("r") if "val_loss" in record), key=lambda record: record["val_loss"])
    assert (
        os.readlink("r/best") == f"checkpoints/epoch-{best['epoch'] + 1:04d}"
        and os.readlink("r/last") == "checkpoints/epoch-0007"
    )
    assert set(kept("r")) - {"epoch-0003"} == {f"epoch-000{n}" for n in (2, 4, 6, 7)}


def test_a_length_in_steps_counts_updates_and_not_accumulated_batches(cli, shapes):
    flags = [flag for flag in TINY if flag not in ("--epochs", "2")]
    assert (
        "Batch size: 24 Num GPU: 1"
        in cli("train", *flags, "--data", shapes, "--save-dir", "r", "--steps", 6, "--accumulate", 3).out
    )
    assert [(record["step"], record["lr"] < 1e-7) for record in records("r")] == [(4, False), (6, True)]


def test_a_plateau_drops_the_learning_rate_and_early_stopping_ends_the_run(train):
    train("r", "--epochs", 30, "--lr", 0.05, "--early-stop", 3, "--schedule", "plateau", "--plateau-patience", 1)
    history = records("r")
    best = np.argmax([record["val_accuracy"] for record in history])
    assert len(history) == best + 4 and [record["lr"] for record in history[-2:]] == pytest.approx([0.05, 0.005])
    assert "Stopping early" in log_of("r")


def test_tensorboard_reads_the_scalars_and_the_samples(train):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    assert "train f1: " in train("r", "--tensorboard", 1, "--metrics", "f1,confusion").out
    events = EventAccumulator("r").Reload()
    for tag in "val/accuracy", "train/f1", "train/loss":
        assert [each.value for each in events.Scalars(tag)] == pytest.approx(
            [r[tag.replace("/", "_")] for r in records("r")]
        )
    (image,) = events.Images("augmented_samples")
    assert (image.height, image.width) == (2 * 18, 6 * 18)
    assert np.sum(records("r")[0]["train_confusion"]) == 96


def test_the_logged_validation_is_that_of_the_saved_ema(train):
    train("r", "--epochs", 1, "--ema", 0.9)
    saved = resattn.load("r/last").evaluate().values["loss"]
    assert saved == pytest.approx(records("r")[-1]["val_loss"], abs=1e-5)


def test_tta_ends_the_log_with_the_score_that_evaluate_gives(train, cli):
    train("run", "--tta", "--ema", 0.5, "--metrics", "f1", "--lr", 1e-4)
    expected = json.loads(cli("evaluate", "run/last", "--tta", "--json").out)["accuracy"]
    assert log_of("run").endswith(f"Last accuracy with test-time augmentation: {expected:.6f}.\n")
