"""Whole runs in one process."""

import json
import os
import re
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from support import EPOCH_LINE, LEARN, SMOOTH, outcome, photo, records, weights, write_records

from resattn.config.parsing import parse_flags
from resattn.config.train_config import Config
from resattn.distributed.cluster import Cluster
from resattn.net.attention_net import get_attention_cifar
from resattn.training.resolve import resolve
from resattn.training.run_data import open_data


@pytest.mark.learns
def test_the_main_job_learns_logs_to_the_character_and_saves_what_gluon_loads(cli, shapes):
    flags = "--mix-up 1 --width 0.125 --epochs 12 --warmup-epochs 1 -b 16 --lr 0.03 --shift 0"
    printed = cli("train", "--data", shapes, *flags.split())
    (log,) = Path("logs").iterdir()
    assert re.fullmatch(r"shapes_attention56_MixUP_\d{12}\.log", log.name)
    assert (printed.out, printed.err) == (f"{log.read_text()}Log: {log}\n", "")
    options, sizes, count, batch, *epochs, finish = log.read_text().splitlines()
    assert "mix_up=1" in options.split() and "96 training and 31 validation" in sizes
    assert batch == "Batch size: 16 Num GPU: 1"
    numbers, accuracies, rates = zip(*(EPOCH_LINE.fullmatch(line).groups() for line in epochs), strict=True)
    assert numbers == tuple(map(str, range(12))) and (rates[0], rates[-1]) == ("0.03000000", "0.00000001")
    assert finish == f"Finish training. Max accuracy: {max(accuracies)}." and float(max(accuracies)) > 0.9
    best = Path("runs", log.stem, "best")
    get_attention_cifar(3, width=0.125).load_parameters(str(best / "net.params"))
    trainable = sum(array.size for name, array in weights(best).items() if "running" not in name)
    assert count == f"Trainable parameters: {trainable:,}"
    info = json.loads((best / "checkpoint.json").read_text())
    assert (info["format"], info["classes"], info["view"]["mean"]) == (3, ["0", "1", "2"], [123.675, 116.28, 103.53])


def test_the_saved_config_repeats_the_run_bit_for_bit_and_another_seed_does_not(train, cli):
    train("a", "--mix-up", "--random-erase", 0.5, "--seed", 3)
    cli("train", "--config", "a/config.yaml", "--save-dir", "b")
    cli("train", "--config", "a/config.yaml", "--save-dir", "c", "--seed", 4)
    assert outcome("a") == outcome("b") and outcome("a")["last"] != outcome("c")["last"]
    assert len(os.listdir("logs")) == 3


def test_frozen_batchnorm_keeps_its_statistics_and_weights(train):
    train("r", "--batch-norm", "frozen", "--epochs", 1)
    for name, values in weights("r/last").items():
        if not name.endswith("weight"):
            assert np.all(values == name.endswith(("gamma", "var")))


@pytest.mark.learns
def test_mxnets_own_operators_train_alike(train):
    for fused in 0, 1:
        train(fused, *SMOOTH, "--fused", fused, "--epochs", 1, "-b", 32)
    plain, ours = weights("0/last"), weights("1/last")
    assert outcome("0")["last"] != outcome("1")["last"]
    for name in plain:
        np.testing.assert_allclose(ours[name], plain[name], atol=1e-5)


def test_the_speed_recipes_parts_reach_the_net(train):
    train("r", "--whiten", "--identity-init", "--lr", 1e-7, "--size-schedule", 15, "--input-size", 18, "--mean", "auto")
    first, second = (weights("r/last")[f"features.{n}.weight"] for n in (0, 2))
    assert np.array_equal(first[:8], -first[8:]) and second[0, 0, 1, 1] == pytest.approx(1, abs=1e-4)
    transform = json.loads(Path("r/last/checkpoint.json").read_text())["view"]
    assert transform["size"] == [18, 18] and transform["mean"] == pytest.approx([120] * 3, abs=1)


@pytest.mark.learns
def test_foreign_grey_records_sorted_by_class_train_without_a_manifest(train):
    random, labels = np.random.default_rng(0), np.repeat([0, 1], 60)
    write_records(
        "grey.rec",
        [random.integers(60 * k, 60 * k + 120, (16 + n % 3, 18), np.uint8) for n, k in enumerate(labels)],
        labels,
    )
    assert "108 training and 12 validation (held-out)" in train("r", "--data", "grey", *LEARN).out
    assert records("r")[-1]["val_accuracy"] == 1


def test_photos_refuse_a_shift(refusal):
    write_records("p.rec", [photo(100 + n, 80, n) for n in range(20)], [0, 1] * 10)
    assert "--shift has no effect in the imagenet form" in refusal("train", "--data", "p", "--shift", 2)


def test_photos_get_the_imagenet_form(cli):
    write_records("p.rec", [photo(100 + n, 80, n) for n in range(20)], [0, 1] * 10)
    assert (
        "seen at 224 x 224"
        in cli("train", *"--data p --width 0.0625 --steps 1 -b 2 --save-dir r --val-ratio 1".split()).out
    )
    assert weights("r/last")["features.0.weight"].shape[2:] == (7, 7)


@pytest.mark.parametrize(
    ("length", "sizes"), [("--epochs 4", (16,)), ("--epochs 1", ()), ("--steps 384", (16,) * 10), ("", (16,) * 5)]
)
def test_a_recipes_phases_scale_with_its_length(shapes, length, sizes):
    config = parse_flags(Config, ["-c", "cifar10-fast", "--data", str(shapes), "-b", "8", *length.split()])
    assert resolve(config, open_data(config), Cluster(mx.cpu()))[0].size_schedule == sizes


def test_label_smoothing_reaches_the_training_loss_and_not_validation(train):
    """An epoch of one step has the loss of the initial weights, which is linear in epsilon."""
    for epsilon in 0, 0.2, 0.4:
        train(f"r{epsilon}", "--epochs", 1, "-b", 96, "--epsilon", epsilon, "--val-first")
    before, after = zip(*map(records, ("r0", "r0.2", "r0.4")), strict=True)
    none, some, more = (record["train_loss"] for record in after)
    assert abs(some - none) > 1e-4 and more - some == pytest.approx(some - none, abs=1e-5)
    assert len({record["val_loss"] for record in before}) == 1
