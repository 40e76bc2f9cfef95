"""Whole runs in one process."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from batches import batches_of
from support import LEARN, SMOOTH, TINY, encoded, log_of, outcome, photo, records, weights, write_records

import resattn
from resattn.base.errors import EngineError
from resattn.config.option import options_of
from resattn.config.parsing import parse_flags
from resattn.config.train_config import Config
from resattn.distributed.cluster import Cluster
from resattn.loop.task import Progress
from resattn.net.attention_net import get_attention_cifar
from resattn.objectives.registry import LOSSES
from resattn.training.resolve import resolve
from resattn.training.run_data import open_data

EPOCH_LINE = re.compile(
    r"\[Epoch (\d+)\] train metric: \d\.\d{6}, train loss: \d+\.\d{6} \| val accuracy: (\d\.\d{6}), val loss: \d+\.\d{6}, "
    r"speed: \d+\.\d\d samples/s \| learning rate: (\d\.\d{8}),  time: \d+\.\d"
)
# It can only learn how much each class counts.
BLIND_NET = """
from mxnet.gluon import nn

def build(classes):
    net = nn.HybridSequential()
    net.add(nn.GlobalAvgPool2D(), nn.HybridLambda(lambda F, x: x * 0), nn.Dense(classes))
    return net
"""


def kept(folder):
    return sorted(os.listdir(f"{folder}/checkpoints"))


@pytest.mark.learns
def test_the_main_job_learns_logs_to_the_character_and_saves_what_gluon_loads(cli, shapes):
    flags = "--mix-up 1 --width 0.125 --epochs 12 --warmup-epochs 1 -b 16 --lr 0.03 --shift 0"
    printed = cli("train", "--data", shapes, *flags.split())
    (log,) = Path("logs").iterdir()
    assert re.fullmatch(r"shapes_attention56_MixUP_\d{12}\.log", log.name)
    assert (printed.out, printed.err) == (f"{log.read_text()}Log: {log}\n", "")
    options, sizes, count, batch, *epochs, finish = log.read_text().splitlines()
    assert (
        "mix_up=1" in options
        and "96 training and 31 validation" in sizes
        and count.startswith("Trainable parameters: ")
    )
    assert batch == "Batch size: 16 Num GPU: 1"
    numbers, accuracies, rates = zip(*(EPOCH_LINE.fullmatch(line).groups() for line in epochs), strict=True)
    assert numbers == tuple(map(str, range(12))) and (rates[0], rates[-1]) == ("0.03000000", "0.00000001")
    assert finish == f"Finish training. Max accuracy: {max(accuracies)}." and float(max(accuracies)) > 0.9
    best = Path("runs", log.stem, "best")
    get_attention_cifar(3, width=0.125).load_parameters(str(best / "net.params"))
    info = json.loads((best / "checkpoint.json").read_text())
    assert (info["format"], info["classes"], info["view"]["mean"]) == (3, ["0", "1", "2"], [123.675, 116.28, 103.53])


def test_the_saved_config_repeats_the_run_bit_for_bit_and_another_seed_does_not(train, cli):
    train("a", "--mix-up", "--random-erase", 0.5, "--seed", 3)
    cli("train", "--config", "a/config.yaml", "--save-dir", "b")
    cli("train", "--config", "a/config.yaml", "--save-dir", "c", "--seed", 4)
    assert outcome("a") == outcome("b") and outcome("a")["last"] != outcome("c")["last"]
    assert len(os.listdir("logs")) == 3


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


def test_periods_in_epochs(train):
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


def test_a_length_in_steps_and_accumulation(cli, shapes):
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


def train_batches(**options):
    return batches_of(Config(model="attention_mini", width=0.1, **options))[0]


@pytest.mark.parametrize(
    ("options", "total_steps", "first_plain"),
    [({}, 600, 180), ({"epochs": 30, "mix_share": 0.1}, 90, 3), ({"steps": 30}, 30, 9), ({"steps": 15}, 30, 9)],
    ids=["the default", "epochs", "steps", "steps, resumed on half the workers"],
)
def test_mixing_ends_after_its_fraction_of_the_run(shapes, options, total_steps, first_plain):
    batches = train_batches(data=shapes, mix_up=True, **options)
    batches.mixup.stop_after(Progress(0, total_steps, steps_per_epoch=3))
    last, first = (next(batches(*at)).targets[0].asnumpy() for at in [(first_plain - 1, 2), (first_plain, 0)])
    assert not np.isin(last, [0, 1]).all() and np.isin(first, [0, 1]).all()


def test_early_epochs_see_other_sizes(shapes):

    batches = train_batches(data=shapes, size_schedule=(20, 15))
    assert [next(iter(batches(epoch, 0))).inputs[0].shape[2:] for epoch in range(3)] == [
        (20, 20),
        (15, 15),
        (16, 16),
    ]


@pytest.mark.learns
def test_each_way_of_rebalancing_changes_what_is_drawn_or_learnt(train, random):
    Path("blind.py").write_text(BLIND_NET)
    images, labels = [encoded(photo(8, 8))] * 3000, random.permutation([0] * 2700 + [1] * 300)
    write_records("tail_train.rec", images, labels)
    write_records("tail_val.rec", images[:1], [1])
    for flags, drawn, believed in [
        ("--sampling uniform", [0.1, 0.1], 0.1),
        ("--sampling balanced", [0.5, 0.5], 0.5),
        ("--sampling decaying --balance-decay 0.2", [0.5, 0.224], 0.224),
        ("--loss-weighting balanced", [0.1, 0.1], 0.5),
        ("--loss-weighting decaying --balance-decay 0.2", [0.1, 0.1], 0.224),
        ("--class-weights 1,18", [0.1, 0.1], 0.667),
    ]:
        common = "--data tail --shift 0 --mirror 0 --metrics confusion -b 100 --model blind.py --width 1 --momentum 0 --lr 1.5"
        train(flags, *flags.split(), *common.split())
        assert [sum(record["train_confusion"][1]) / 3000 for record in records(flags)] == pytest.approx(
            drawn, abs=0.08
        ), flags
        assert np.exp(-records(flags)[-1]["val_loss"]) == pytest.approx(believed, abs=0.07), flags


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


def test_photos_get_the_imagenet_form(cli, refusal):
    write_records("p.rec", [photo(100 + n, 80, n) for n in range(20)], [0, 1] * 10)
    assert "--shift has no effect in the imagenet form" in refusal("train", "--data", "p", "--shift", 2)
    assert (
        "seen at 224 x 224"
        in cli("train", *"--data p --width 0.0625 --steps 1 -b 2 --save-dir r --val-ratio 1".split()).out
    )
    assert weights("r/last")["features.0.weight"].shape[2:] == (7, 7)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-b 97", "--batch-size 97 is more than a worker's share"),
        ("--float16 1", "no float16 convolution for CPUs"),
        ("--compression onebit", "needs BytePS servers"),
        ("--class-weights 1,2", "has 3 classes"),
        ("--accumulate 13", "more than an epoch's 12 batches"),
        ("--monitor confusion", "--monitor is 'confusion'"),
        ("--size-schedule 4", "no classifier of 4 x 4 images"),
        ("--init-from nowhere", "nowhere: no such folder"),
    ],
)
def test_what_cannot_run_is_refused_before_anything_is_written(refusal, shapes, flags, message):
    assert message in refusal("train", *TINY, "--data", shapes, *flags.split())
    assert not [*Path().glob("logs/*"), *Path().glob("runs/*")]


SAMPLES = {
    "accumulate": 2, "val_steps": 2, "monitor": "kappa", "early_stop": 1, "betas": "0.8,0.9", "no_wd": 1, "bias_lr_scale": 2,
    "clip_norm": 1, "ema": 0.9, "base_batch": 64, "legacy_scaling": 1, "warmup_epochs": 0.5, "lr_factor": 0.5, "milestones": 1,
    "size_schedule": 15, "input_size": 17, "std": "auto", "masks": 0, "whiten": 1, "identity_init": 1, "fused": 0, "mirror": 0,
    "alternate_mirror": 1, "vertical_flip": 1, "rotation": 20, "color_jitter": 0.3, "random_erase": 0.5, "mix_up": 1, "cutmix": 1,
    "epsilon": 0.1, "class_weights": "1,2,3", "profile": 1, "save_steps": 1, "layer_decay": 0.8, "val_first": 1, "bgr": 1,
}  # fmt: skip


def valid_flags(seed):
    """Seven options, each of which goes with those before it."""
    random, known, flags = np.random.default_rng(seed), options_of(Config), []
    drawn = {name: random.choice(each.choices) for name, each in known.items() if each.choices} | SAMPLES
    # These depend on the data or the cluster, which the options alone do not show.
    drawn |= {"task": "classification", "compression": "none", "metrics": random.choice(["f1", "auc", "confusion"])}
    drawn["loss"] = random.choice(LOSSES)
    if drawn["form"] == "imagenet":
        del drawn["shift_fill"]
    for name in random.permutation(list(drawn)):
        with suppress(EngineError):
            if parse_flags(Config, [*TINY, *flags, flag := f"{known[name].flag}={drawn[name]}"]).changes(name):
                flags.append(flag)
        if len(flags) == 7:
            break
    return flags


@pytest.mark.parametrize("seed", range(20))
def test_any_valid_combination_trains(train, seed):
    flags = valid_flags(seed)
    train("r", "-b", 32, *flags)
    assert len(flags) == 7 and np.isfinite(records("r")[-1]["val_loss"]) and records("r")[-1]["final"], flags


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


def test_the_logged_validation_is_that_of_the_saved_ema(train):
    train("r", "--epochs", 1, "--ema", 0.9)
    saved = resattn.load("r/last").evaluate().values["loss"]
    assert saved == pytest.approx(records("r")[-1]["val_loss"], abs=1e-5)


def test_tta_ends_the_log_with_the_score_that_evaluate_gives(train, cli):
    train("run", "--tta", "--ema", 0.5, "--metrics", "f1", "--lr", 1e-4)
    expected = json.loads(cli("evaluate", "run/last", "--tta", "--json").out)["accuracy"]
    assert log_of("run").endswith(f"Last accuracy with test-time augmentation: {expected:.6f}.\n")
