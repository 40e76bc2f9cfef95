"""A resumed run ends on the same bits, or is refused."""

import fcntl
import os
import resource
import shutil
import signal
from pathlib import Path

import pytest
import yaml
from support import TINY, TRAIN, finish, log_of, outcome, records, rewind, start, wait_for, weights

import resattn

RICH = "--epochs 3 --mix-up --cutmix --ema 0.9 --optimizer adamw --accumulate 2 --metrics f1 --random-erase 0.3 --save-steps 4".split()
# With three classes, top5 is always 1, so no later epoch beats the first.
FIRST_IS_BEST = "--epochs 3 --lr 0.1 --monitor top5".split()


@pytest.mark.parametrize(
    "flags",
    [
        RICH,
        "--epochs 3 --save-steps 8 --sampling decaying --optimizer muon --whiten --schedule plateau --plateau-patience 0 --fused 0".split(),
    ],
)
def test_resuming_in_mid_epoch_or_at_its_end_gives_the_same_bits(train, flags):
    train("whole", *flags, "--save-period", 1)
    log = log_of("whole")
    for checkpoint in "epoch-0001", "epoch-0001.33333333":
        rewind("whole", checkpoint[6:], checkpoint)
        assert (
            f"Resuming from {checkpoint[6:]}/checkpoints/{checkpoint}\n"
            in train(checkpoint[6:], *flags, "--resume").out
        )
        assert outcome(checkpoint[6:]) == outcome("whole")
    train("branch", *flags, "--resume", "whole/checkpoints/epoch-0000.66666666")
    assert outcome("branch") == outcome("whole") and log_of("whole") == log


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 75)])
def test_a_signalled_run_goes_on_to_the_same_bits(train, shapes, number, status):
    flags = [*RICH, "--epochs", 8, "--resume"]
    assert "starts afresh" in train("whole", *flags).out
    process = start(*TRAIN, *TINY, "--data", shapes, "--save-dir", "hit", *flags)
    wait_for(Path("hit/last").exists)
    process.send_signal(number)
    assert ("Stopped and saved" in finish(process, status)) == (status == 75)
    train("hit", *flags)
    assert outcome("hit") == outcome("whole")


def test_a_finished_run_stays_as_it_is_and_more_epochs_stretch_the_schedule(train):
    train("r")
    before = outcome("r")
    train("r", "--resume")
    assert outcome("r") == before
    train("r", "--resume", "--epochs", 4)
    train("long", "--epochs", 4)
    assert [(r["epoch"], r["lr"]) for r in records("r")[2:]] == [(r["epoch"], r["lr"]) for r in records("long")[2:]]
    assert log_of("r").count("[Epoch") == 4 and log_of("r").count("Finish") == 1


def test_another_run_is_refused_by_name_and_nothing_is_touched(train, cli, shapes):
    train("r")
    cli("im2rec", "other", shapes.parent / "images", "--seed", 1, "-j", 1)
    before = outcome("r")
    for flags, message in [
        ([], "it holds a run's checkpoints"),
        (["--resume", "r/checkpoints/epoch-0001"], "it holds a run's checkpoints"),
        (["--resume", "--lr", 0.5, "--mix-up"], "--lr was 0.02 and is 0.5; --mix-up was 0 and is 1"),
        (["--resume", "--epochs", 1], "--epochs may grow and not shrink"),
        (
            ["--resume", "-b", 4],
            "was 8 x 1 x 1 and is 4 x 1 x 1, which changes the global batch size; --accumulate 2 would",
        ),
        (["--resume", "--data", "other"], "the training data (--data) has changed"),
    ]:
        assert message in train("r", *flags, status=2).err
    with open("r/.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "another run is using this folder" in train("r", "--resume", status=2).err
    assert outcome("r") == before


@pytest.mark.parametrize(
    "damage", [lambda path: os.truncate(path / "state.npz", 99), lambda path: os.truncate(path / "SHA256SUMS", 74)]
)
def test_a_damaged_newest_checkpoint_is_named_and_the_one_before_is_used(train, damage):
    train("r")
    before = outcome("r")
    damage(Path("r/checkpoints/epoch-0002"))
    output = train("r", "--resume").out
    assert (
        "r/checkpoints/epoch-0002/" in output
        and "damaged" in output
        and "Resuming from r/checkpoints/epoch-0001" in output
    )
    assert outcome("r") == before
    for path in Path("r/checkpoints").glob("epoch*"):
        damage(path)
    assert "no earlier checkpoint is whole" in train("r", "--resume", status=2).err


def test_a_disk_without_room_leaves_the_last_checkpoint_whole(train):
    train("r")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    room = Path("r/last/state.npz").stat().st_size // 1.3  # enough for the weights, not for the state
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(room), limits[1]))
    try:
        error = train("r", "--resume", "--epochs", 3, status=2).err
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "epoch-0003: cannot save: File too large; the earlier checkpoints are whole" in error
    assert sorted(os.listdir("r/checkpoints")) == ["epoch-0001", "epoch-0002"]
    assert "Resuming from r/checkpoints/epoch-0002" in train("r", "--resume", "--epochs", 3).out


def test_a_python_without_memfd_create_saves_the_same_checkpoint(train, monkeypatch):
    train("full", "--epochs", 1)
    monkeypatch.delattr(os, "memfd_create", raising=False)
    train("conda", "--epochs", 1)
    assert outcome("conda") == outcome("full")


def test_a_nan_stops_the_run_before_it_replaces_a_good_checkpoint(train):
    assert "turned NaN or infinite" in train("r", "--lr", 1e8, "--save-steps", 1, status=2).err
    assert all(abs(values).max() < float("inf") for values in weights("r/last").values())


def test_one_changed_image_and_renamed_classes_are_refused(train, shapes):
    for path in shapes.parent.glob("shapes[._]*"):
        shutil.copy(path, path.name)
    train("r", "--data", "shapes", "--epochs", 1)
    whole, manifest = Path("shapes_train.rec").read_bytes(), Path("shapes.json").read_text()
    Path("shapes_train.rec").write_bytes(whole[:1200] + bytes([whole[1200] ^ 1]) + whole[1201:])  # in record 1
    assert "the training data (--data) has changed" in train("r", "--data", "shapes", "--resume", status=2).err
    Path("shapes_train.rec").write_bytes(whole)
    Path("shapes.json").write_text(manifest.replace('"2"', '"two"'))
    assert "the classes of the data (--data) have changed" in train("r", "--data", "shapes", "--resume", status=2).err
    Path("shapes.json").write_text(manifest)
    assert "Resuming from" in train("r", "--data", "shapes", "--resume").out


@pytest.mark.parametrize("links", ["followed", "dropped", "as text"])
def test_a_run_copied_without_its_links_predicts_and_resumes(train, cli, links):
    train("r", *FIRST_IS_BEST)
    best = Path("r/best").resolve().name
    shutil.copytree("r", "copy", ignore=None if links == "followed" else shutil.ignore_patterns("best", "last"))
    for link in ("best", "last") if links == "as text" else ():
        Path("copy", link).write_text(os.readlink(f"r/{link}"))
    for stray in "epoch-0002 (copy 1", "epoch-old-1", ".epoch-note":
        Path("copy/checkpoints", stray).mkdir()
    assert best != "epoch-0003" and resattn.load("copy").info["name"] == resattn.load("copy/best").info["name"] == best
    mine = Path("copy/last/notes.txt" if links == "followed" else "copy/checkpoints/epoch-0002/notes.txt")
    mine.write_text("mine")
    for run in "r", "copy":
        train(run, *FIRST_IS_BEST, "--resume", "--epochs", 4)
    assert [path.read_text() for path in Path("copy").rglob("notes.txt")] == ["mine"]
    assert outcome("copy") == outcome("r") and Path("copy/checkpoints/epoch-old-1").exists()


def test_a_finished_checkpoint_without_its_best_becomes_the_best(train):
    train("r", *FIRST_IS_BEST)
    shutil.copytree("r/last", "alone/kept")
    assert "Finish training" in train("new", *FIRST_IS_BEST, "--resume", "alone/kept").out
    assert os.readlink("new/best") == "checkpoints/epoch-0003" != os.readlink("r/best")


def test_the_users_own_config_in_the_runs_folder_stays(train):
    Path("r").mkdir()
    Path("r/config.yaml").write_text("seed: 3  # my lucky one\n")
    train("r", "--config", "r/config.yaml", "--epochs", 1)
    assert "run-config.yaml" in train("r", "--config", "r/config.yaml", "--resume").out
    assert Path("r/config.yaml").read_text() == "seed: 3  # my lucky one\n"
    assert yaml.safe_load(Path("r/run-config.yaml").read_text())["epochs"] == 2


def test_a_run_never_writes_over_the_users_metrics_file(train):
    Path("other").mkdir()
    Path("other/metrics.jsonl").write_text("mine")
    assert "other/metrics.jsonl: a run would write over this" in train("other", status=2).err
