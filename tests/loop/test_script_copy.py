"""Copies of train_cifar.py, as users keep and edit them."""

import sys
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, TINY, execute, outcome, records, rewind, weights

from resattn.base.errors import EngineError
from resattn.config.parsing import parse_flags
from resattn.config.train_config import Config

OWN = "optimizer=mx.optimizer.RMSProp, schedule=lambda progress: 0.5 / (1 + progress.epoch),"


@pytest.fixture
def run_copy(shapes):
    def run(old, new, *flags):
        source = (ROOT / "train_cifar.py").read_text()
        assert source.count(old) == 1
        script = {"__name__": "copy"}
        exec("import mxnet as mx\n" + source.replace(old, new), script)
        script["main"](parse_flags(Config, list(map(str, ["--data", shapes, *flags]))))

    return run


def test_the_tasks_optimizer_and_schedule_replace_the_scripts(run_copy, train):
    edit, short = ("net=net,", f"net=net, {OWN}"), [*TINY, "--warmup-epochs", 5, "--lr", 0.002]
    run_copy(*edit, *short, "--save-dir", "own", "--save-period", 1)
    assert [record["lr"] for record in records("own")] == [0.001, 0.0005]
    train("flags", *"--optimizer rmsprop --wd 0 --schedule constant --lr 0.001 --epochs 1".split())
    for name, expected in weights("flags/last").items():
        np.testing.assert_allclose(weights("own/checkpoints/epoch-0001")[name], expected, atol=1e-5)
    rewind("own", "again", "epoch-0001")
    run_copy(*edit, "--resume", "again")
    assert outcome("again") == outcome("own")


def test_an_option_of_the_optimizer_that_the_task_replaces_is_refused(run_copy):
    with pytest.raises(EngineError, match="--weight-decay has no effect, since this program has its own optimizer"):
        run_copy("net=net,", f"net=net, {OWN}", *TINY, "--warmup-epochs", 5, "--wd", 0.1)


def test_the_tasks_optimizer_and_schedule_replace_those_of_a_shipped_config(run_copy):
    edit = "net=net,", f"net=net, {OWN}"
    run_copy(*edit, "--config", "digits", *TINY[:4], "--epochs", 1, "--lr", 0.002, "--save-dir", "r")
    run_copy(*edit, "--resume", "r", "--epochs", 2)
    assert [record["lr"] for record in records("r")] == [0.001, 0.0005]


def test_a_net_that_the_updater_would_not_train_is_refused(run_copy):
    with pytest.raises(EngineError, match="give both the same net"):
        run_copy("net=net,", "net=build_net(config, spec, cluster.device),", *TINY)


def test_an_edited_copy_of_the_script_runs_elsewhere_and_is_what_the_command_runs(train, shapes):
    script = (ROOT / "train_cifar.py").read_text()
    Path("copy_of_it.py").write_text(script.replace("label_smoothing=config.epsilon", "label_smoothing=0.3"))
    execute(sys.executable, "copy_of_it.py", *TINY, "--data", shapes, "--save-dir", "edited")
    train("command", "--epsilon", 0.3)
    assert outcome("edited") == outcome("command")


def test_the_script_of_release_2_1_trains_to_the_same_bits_as_todays(train, shapes):
    """Users have copies of it, so every name that it imports is public."""
    script, flags = ROOT / "tests/stored/release-2.1/train_cifar.py", ["--mix-up", 1, "--seed", 3]
    execute(sys.executable, script, *TINY, *flags, "--data", shapes, "--save-dir", "old")
    train("new", *flags)
    assert outcome("old") == outcome("new")
    assert not Path("old/code").exists()  # where a run keeps a script that it takes for an edited one
