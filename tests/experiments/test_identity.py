"""A user's net, and every image, belong to a run's identity: in resuming, grids, studies and comparisons."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import mxnet as mx
import numpy as np
import optuna
import pytest
import yaml
from mxnet.gluon import nn
from PIL import Image
from support import ROOT, records, write_shapes

import resattn
from resattn.data.dataset import open_dataset
from resattn.library import Batch, Cluster, EngineError, Metric, Settings, Task, fit

NET = """
from mxnet.gluon import nn

def build(outputs):
    net = nn.HybridSequential()
    net.add(nn.Conv2D(4, 3), nn.BatchNorm(), nn.Activation("{}"), nn.GlobalAvgPool2D(), nn.Dense(outputs))
    return net
"""
FLAGS = "--model mine.py:build -b 32 -j 1 --epochs 1 --warmup-epochs 0 --tensorboard 0 --device cpu".split()


def write_net(activation, comment=""):
    """Every activation gives the same shapes."""
    Path("mine.py").write_text(NET.format(activation) + comment)


def groups(cli, *runs):
    return [group["runs"] for group in json.loads(cli("compare", *runs, "--json").out)["groups"]]


def test_an_edited_net_is_neither_resumed_nor_pooled(cli, refusal, shapes):
    flags = [*FLAGS, "--data", shapes]
    for seed, (activation, comment) in enumerate([("relu", ""), ("relu", "# a comment"), ("tanh", "")]):
        write_net(activation, comment)
        cli("train", *flags, "--seed", seed, "--save-dir", f"r{seed}")
    assert groups(cli, "r0", "r1", "r2") == [["r0", "r1"], ["r2"]]
    assert "model=mine.py:build (as in r2)" in cli("compare", "r0", "r2").out
    longer = [*flags, "--epochs", 2, "--save-dir", "r0", "--resume"]
    assert "the net's graph has changed" in refusal("train", *longer)
    write_net("relu", "# another comment")
    cli("train", *longer)
    assert len(records("r0")) == 2


def test_a_net_that_came_from_a_checkpoint_resumes(cli, shapes):
    write_net("relu")
    cli("train", *FLAGS, "--data", shapes, "--save-dir", "first")
    for epochs in 1, 2:
        cli(
            "train",
            *FLAGS[2:],
            "--data",
            shapes,
            "--init-from",
            "first",
            "--epochs",
            epochs,
            "--save-dir",
            "r",
            "--resume",
        )
    assert len(records("r")) == 2


@pytest.mark.parametrize("kind", [["--grid", "g.yaml"], ["--space", "space.yaml", "--trials", 1]])
def test_tune_goes_on_only_with_the_same_net_and_images(cli, refusal, kind):
    write_net("relu")
    write_shapes(Path("images/train"), [60, 60], seed=0)
    write_shapes(Path("images/val"), [4, 4], seed=1)
    resattn.pack("set", "images", num_thread=1)
    Path("g.yaml").write_text("variants: {a: {}}")
    Path("space.yaml").write_text("lr: [0.01]")
    command = ["tune", *kind, *FLAGS, "--data", "set", "--study", "study"]
    first = cli(*command).out
    write_net("tanh")
    assert "graph" in (line := refusal(*command)) and "has changed" in line
    write_net("relu", "# a comment")
    assert (again := cli(*command).out).strip() and again in first
    (run,) = (path.parent for path in Path("study").glob("*/metrics.jsonl"))
    change_an_image_that_the_fingerprint_misses()
    assert "the data" in refusal(*command)
    cli("train", "--config", run / "config.yaml", "--seed", 5, "--save-dir", "other", "--log-dir", "logs")
    assert len(groups(cli, run, "other")) == 2


def change_an_image_that_the_fingerprint_misses():
    def fingerprint():
        return open_dataset("set").split("train").fingerprint()

    before = fingerprint()
    for path in sorted(Path("images/train/0").iterdir()):
        original = path.read_bytes()
        Image.new("RGB", (16, 16)).save(path)
        resattn.pack("set", "images", num_thread=1)
        if fingerprint() == before:
            return
        path.write_bytes(original)
    pytest.fail("the fingerprint covers every image")


def test_a_study_of_release_1_1_keeps_its_best_config_up_to_date(cli, refusal, shapes):
    write_net("relu")
    Path("space.yaml").write_text("lr: [0.01]")
    command = ["tune", "--space", "space.yaml", *FLAGS, "--data", shapes, "--study", "study", "--trials", 1]
    cli(*command)
    Path("study/.best.yaml.sum").unlink()
    with closing(sqlite3.connect("study/study.db")) as database, database:
        database.execute("DELETE FROM study_user_attributes WHERE key NOT LIKE '--%'")
    write_net("tanh")
    assert "the net's graph has changed" in refusal(*command)
    write_net("relu")
    assert "Best: trial 0" in cli(*command).out
    Path("study/best.yaml").write_text("lr: 0.5")
    assert "it is not as `resattn tune` wrote it" in refusal(*command)


def test_runs_on_the_tenth_of_release_1_1_are_kept_and_get_rivals_on_the_same(cli):
    shutil.copytree(ROOT / "tests/stored/format-2-tenth", ".", symlinks=True, dirs_exist_ok=True)
    accuracy = records("run")[-1]["val_accuracy"]
    for name in "grid/a-seed0", "study/trial-0":
        shutil.copytree("run", name, symlinks=True)
    options = yaml.safe_load(Path("run/config.yaml").read_text())
    Path("c.yaml").write_text(yaml.safe_dump({key: options[key] for key in options.keys() - {"save_dir", "resume"}}))
    Path("g.yaml").write_text("variants: {a: {}}")
    grid = ["tune", "--config", "c.yaml", "--grid", "g.yaml", "--study", "grid"]
    assert f"a-seed0: val_accuracy {accuracy:.6f}" in cli(*grid).out
    Path("g.yaml").write_text("seeds: [0, 1]\nvariants: {a: {}}")
    cli(*grid)
    study = optuna.create_study(storage="sqlite:///study/study.db", study_name="resattn", direction="maximize")
    study.add_trial(optuna.trial.create_trial(value=accuracy))
    Path("space.yaml").write_text("lr: [0.01]")
    search = ["tune", "--config", "c.yaml", "--space", "space.yaml", "--study", "study", "--trials"]
    assert "Best: trial 0" in cli(*search, 1).out
    cli(*search, 2)
    for run in "grid/a-seed1", "study/trial-1":
        assert [row["file"] for row in resattn.load(run).evaluate().rows()] == Path("tenth.txt").read_text().split()


def fit_own(activation, folder, **settings):
    net = nn.HybridSequential()
    net.add(nn.Dense(4, activation), nn.Dense(1))
    net.initialize()
    batches = [Batch((mx.nd.ones((2, 3)),), (mx.nd.ones((2, 1)),))]
    task = Task(
        name="own",
        net=net,
        loss=lambda outputs, targets, _: (outputs[0] - targets[0]).square().sum(axis=1),
        metrics=[Metric("error", lambda outputs, targets: np.abs(outputs[0] - targets[0])[:, 0], False)],
        train_batches=lambda epoch, first: batches[first:],
        val_batches=lambda: batches,
        batches_per_epoch=1,
        batch_size=2,
    )
    base = Settings(epochs=1, warmup_epochs=0, tensorboard=False, device="cpu", save_dir=folder)
    fit(task, replace(base, **settings), Cluster(mx.cpu()))


def test_a_programs_own_nets_are_told_apart_too(cli):
    for seed, activation in enumerate(["relu", "relu", "tanh"]):
        fit_own(activation, f"r{seed}", seed=seed)
    assert groups(cli, "r0", "r1", "r2") == [["r0", "r1"], ["r2"]]
    with pytest.raises(EngineError, match="the net's graph has changed"):
        fit_own("tanh", "r0", seed=0, epochs=2, resume="r0")
    fit_own("relu", "r0", seed=0, epochs=2, resume="r0")
    assert len(records("r0")) == 2
