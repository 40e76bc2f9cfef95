"""The train.py of `export --format torch`. The slow tests run it in real PyTorch."""

import csv
import json
import os
import re
import signal
import socket
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from peers import torch_python
from safetensors.numpy import load_file
from support import (
    ROOT,
    decode_with_mxnet,
    encoded,
    execute,
    finish,
    log_of,
    read_with_mxnet,
    records,
    start,
    wait_for,
    weights,
    write_records,
)

import resattn
from resattn.data.dataset import open_dataset
from resattn.data.pipeline import Augmentation
from resattn.data.records.recordio import MAGIC
from resattn.distributed.cluster import Cluster
from resattn.training.initial_weights import start_from
from resattn.training.loaders import make_loader

ONE_THREAD = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
FRAMED = (b"." + 12 * MAGIC)[:48]  # after PPM's header of 11 bytes, these magic words are aligned


def config_of(folder):
    return json.loads(Path(folder, "config.json").read_text())


def test_a_config_exports_its_recipe_without_weights_or_data(cli):
    cli("export", "attention56-cifar10", "--format", "torch", "-o", "twin")
    assert sorted(path.name for path in Path("twin").glob("[!.]*")) == ["config.json", "model.py", "train.py"]
    recipe = config_of("twin")["recipe"]
    assert [recipe[name] for name in ("epochs", "lr", "weight_decay", "mix_up", "shift")] == [200, 0.2, 8e-4, True, 4]


def test_a_config_with_an_option_that_train_py_lacks_is_refused(refusal):
    Path("mine.yaml").write_text("cutmix: true\noptimizer: adam\nworkers: 8\n")
    assert "lacks --optimizer adam, --cutmix 1;" in refusal("export", "mine.yaml", "--format", "torch")
    assert not list(Path().glob("model*"))


def test_a_config_exports_only_to_torch(refusal):
    assert "takes only --format torch" in refusal("export", "digits")
    assert not list(Path().glob("model*"))


def test_an_own_net_is_refused_by_its_file(refusal):
    Path("p.yaml").write_text("model: p.py:net")
    assert "this is your own net, p.py:net;" in refusal("export", "p.yaml", "--format", "torch")


def test_a_run_gets_a_train_py_only_if_that_can_follow_its_recipe(cli, refusal, train):
    train("plain", "--epochs", 1, "--validate-on", "train")  # as in a grid
    train("erased", "--epochs", 1, "--random-erase", 0.5)
    assert "train.py trains on all training images" in cli("export", "plain", "--format", "torch", "-o", "m").out
    assert config_of("m")["recipe"]["epochs"] == 1 and Path("m/train.py").exists()
    assert (
        "no train.py, which would lack this run's --random-erase 0.5"
        in cli("export", "erased", "--format", "torch", "-o", "m").out
    )
    assert not Path("m/train.py").exists()
    assert "it holds weights" in refusal("export", "digits", "--format", "torch", "-o", "m")


@pytest.fixture
def stepped(cli, shapes):
    """A dozen steps of our trainer in `ours`, and what train.py's parts make of the same weights and batches."""
    net = "--width 0.125 -j 1 -b 24 --seed 3 --tensorboard 0 --data".split()
    recipe = "--epochs 3 --warmup-epochs 1 --mix-up 1 --epsilon 0.1 --wd 5 --no-wd 1 --lr 4e-5 --base-batch 48".split()
    cli("train", *net, shapes, "--epochs", 0, "--save-dir", "first")
    cli("train", *net, shapes, *recipe, "--save-dir", "ours")
    cli("export", "first", "--format", "torch", "-o", "start")
    cli("export", "ours", "--format", "torch", "-o", "twin")
    dataset = open_dataset(shapes)
    loader = make_loader(dataset, 24, Cluster(mx.cpu()), threads=1, seed=3)
    epochs = [list(loader.training(dataset.split("train"), Augmentation(4, mirror=True), n)) for n in range(3)]
    np.savez(
        "given.npz",
        images=[[images.asnumpy() for images, _ in epoch] for epoch in epochs],
        targets=[[np.eye(3, dtype="f")[labels] for _, labels in epoch] for epoch in epochs],
    )
    write_records("framed.rec", [encoded(np.frombuffer(FRAMED, np.uint8).reshape(4, 4, 3), "PPM")], [0])
    execute(torch_python(), ROOT / "tests/workers/train_py_steps.py", "twin", **ONE_THREAD)
    return np.load("found.npz")


@pytest.mark.slow
def test_train_py_reads_initialises_augments_and_steps_as_we_do(stepped, shapes):
    labels, images = zip(*read_with_mxnet(f"{shapes}_train.rec"), strict=True)
    np.testing.assert_array_equal(stepped["labels"], labels)
    np.testing.assert_array_equal(stepped["images"], list(map(decode_with_mxnet, images)))
    assert stepped["framed"].tobytes() == FRAMED and FRAMED not in Path("framed.rec").read_bytes()

    for name, ours in load_file("start/model.safetensors").items():
        if ours.ndim > 1 and ours.size > 500:  # each deviation is then good to 3%
            assert stepped[f"new {name}"].std() == pytest.approx(ours.std(), rel=0.25), name
        elif ours.ndim == 1 and "running" not in name:
            np.testing.assert_array_equal(stepped[f"new {name}"], ours, err_msg=name)

    padded = np.pad(stepped["images"][0], ((2, 2), (2, 2), (0, 0)), constant_values=128)
    crops = [padded[top : top + 16, left : left + 16] for top, left in np.ndindex(5, 5)]
    expected = {crop[:, ::way].tobytes() for crop in crops for way in (1, -1)}
    assert {image.tobytes() for image in stepped["augmented"]} == expected

    np.testing.assert_allclose(stepped["results"][:, 1], [each["train_loss"] for each in records("ours")], rtol=2e-3)
    net = resattn.load("first").build()
    start_from(net, "start/trained.safetensors")
    net.save_parameters("net.params")
    first, ours, theirs = weights("first/last"), weights("ours/last"), weights(".")

    def distance(one, other):
        return np.sqrt(sum(np.square(one[name] - other[name]).sum() for name in one if "running" not in name))

    assert distance(ours, theirs) < 0.05 * distance(ours, first)


def torchrun(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    ranks = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}".split()
    return execute(torch_python(), *ranks, *arguments, GLOO_SOCKET_IFNAME="lo", **ONE_THREAD)


def epoch_lines(log):
    return [re.sub(r"speed: \S+|time: \S+", "", line) for line in log.splitlines() if line.startswith(("[", "Finish"))]


@pytest.mark.slow
def test_two_ranks_learn_the_digits_and_resattn_reads_their_log_and_weights(cli):
    cli("im2rec", "data/digits", "digits")
    Path("small.yaml").write_text(
        "data: data/digits\nmodel: attention_small\nwidth: 0.25\nmirror: false\nshift: 0\nmix_up: 1\nalpha: 0.1\n"
    )
    cli("export", "small.yaml", "--format", "torch", "-o", "twin")
    torchrun("twin/train.py", "--epochs", 8, "--save-dir", "run")
    (log,) = Path("logs").glob("*.log")
    best = float(re.search(r"Finish training. Max accuracy: (.*)\.", log.read_text())[1])
    assert best > 0.9
    cli("curves", log, "--csv", "points.csv")
    points = list(csv.DictReader(Path("points.csv").read_text("utf-8-sig").splitlines()))
    assert [float(point["train_accuracy"]) for point in points] == list(
        map(float, re.findall(r"train metric: ([\d.]+)", log.read_text()))
    )
    assert len(points) == 8
    cli("train", "--data", "data/digits", "--init-from", "run", "--epochs", 0, "--save-dir", "back")
    assert records("back")[0]["val_accuracy"] == pytest.approx(best, abs=0.005)  # a near tie may fall either way

    cli("train", "--config", "small.yaml", "--steps", 1, "-b", 64, "--save-dir", "ours")
    ours, theirs = (re.sub(r"\d", "0", re.sub(r"\d+\.", "0.", text)) for text in (log_of("ours"), log.read_text()))
    assert set(theirs.splitlines()[1:]) <= set(ours.splitlines())


@pytest.mark.slow
def test_no_thread_of_the_process_group_outlives_train_py(cli, shapes):
    """One that frees a tensor while Python shuts down aborts the worker, now and then."""
    Path("small.yaml").write_text(f"data: {shapes}\nmodel: attention_mini\nwidth: 0.25\nepochs: 1\n")
    cli("export", "small.yaml", "--format", "torch", "-o", "twin")
    Path("twin/then_threads.py").write_text(
        "import pathlib, runpy\n"
        "runpy.run_path('twin/train.py', run_name='__main__')\n"
        "print('threads:', [each.read_text() for each in pathlib.Path('/proc/self/task').glob('*/comm')])\n"
    )
    output = torchrun("twin/then_threads.py")
    assert output.count("threads:") == 2
    assert "gloo" not in output.partition("threads:")[2]


@pytest.mark.slow
def test_a_killed_train_py_resumes_to_the_same_bits(cli, shapes):
    Path("small.yaml").write_text(f"data: {shapes}\nmodel: attention_mini\nwidth: 0.25\nmix_up: true\nepochs: 12\n")
    cli("export", "small.yaml", "--format", "torch", "-o", "twin")
    command = torch_python(), "twin/train.py"
    execute(*command, "--seed", 1, "--save-dir", "whole", "--log-dir", "whole-log", **ONE_THREAD)
    process = start(*command, "--seed", 1, "--save-dir", "killed", **ONE_THREAD)
    wait_for(Path("killed/checkpoint.safetensors").exists)
    os.kill(process.pid, signal.SIGKILL)
    finish(process, -signal.SIGKILL)
    assert "is not empty" in execute(*command, "--save-dir", "killed", status=1)
    assert "this run has seed=1" in execute(*command, "--save-dir", "killed", "--resume", "--seed", 2, status=1)
    execute(*command, "--resume", "killed", **ONE_THREAD)
    for name in "model.safetensors", "checkpoint.safetensors":
        whole, resumed = load_file(f"whole/{name}"), load_file(f"killed/{name}")
        assert {key: each.tobytes() for key, each in whole.items()} == {k: v.tobytes() for k, v in resumed.items()}
    whole, resumed = (epoch_lines(next(Path(each).glob("*.log")).read_text()) for each in ("whole-log", "logs"))
    assert list(dict.fromkeys(resumed)) == whole  # the kill may fall between an epoch's line and its checkpoint


def test_the_export_names_the_parts_that_its_trainer_lacks(refusal):
    parts = "augment: mine.py:cutout\noptimizer: mine.py:lamb\nschedule: mine.py\ncallback: mine.py\nloss: mine.py\n"
    Path("c.yaml").write_text(f"{parts}log_masks: 1\nloss_kwargs: {{epsilon: 2}}")
    line = refusal("export", "c.yaml", "--format", "torch", "-o", "twin")
    for flag in (
        *(f"--{part}".replace(": ", " ") for part in parts.splitlines()),
        "--log-masks 1",
        "--loss-kwargs epsilon=2",
    ):
        assert flag in line
