"""`--resume` takes the run's own options, and keeps its global batch size and its final weights."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from support import TINY, log_of, outcome, records, rewind

import resattn
from resattn.config.parsing import parse_flags
from resattn.config.settings import Settings
from resattn.config.train_config import Config
from resattn.loop.global_batch import StoredBatch
from resattn.model.checkpoint import Checkpoint, read_checkpoint


def as_if_trained_by(workers, run):
    """Its checkpoint then says that each of so many workers took such batches."""
    checkpoint = read_checkpoint(Path(run, "last").resolve())
    files = {f"rank-{rank}.npz": checkpoint.files["rank-0.npz"] for rank in range(workers)} | checkpoint.files
    files["checkpoint.json"] = json.dumps(checkpoint.info | {"workers": workers}).encode()
    shutil.rmtree(checkpoint.path)
    Checkpoint(checkpoint.path, files).write()


def test_a_bare_resume_ends_as_the_whole_run_did(train, cli):
    train("whole", "--epochs", 3, "--mix-up", "--alpha", 0.4, "--optimizer", "adamw", "--save-period", 1)
    whole = outcome("whole")
    for copy in "flags", "python":
        rewind("whole", copy, "epoch-0001")
    cli("train", "--save-dir", "flags", "--resume")
    resattn.train(resume="python")
    cli("train", "--save-dir", "branch", "--resume", "whole/checkpoints/epoch-0002")
    cli("train", "--resume", "whole")
    assert outcome("flags") == outcome("python") == outcome("branch") == outcome("whole") == whole


def test_flags_and_the_users_file_win_over_the_run_and_that_over_recipes(cli, refusal, shapes):
    cli("train", "--config", "digits", *TINY[:4], "--data", shapes, "--epochs", 1, "-b", 8, "--save-dir", "r")
    Path("longer.yaml").write_text("epochs: 7")
    for flags, length in {"": (1, 0), "--steps 50": (200, 50), "-c longer.yaml": (7, 0), "-c digits": (1, 0)}.items():
        config = parse_flags(Config, ["--resume", "r", *flags.split()])
        assert (config.epochs, config.steps, config.batch_size) == (*length, 8)
    assert parse_flags(Settings, ["--resume", "r"], epochs=9, seed=4).epochs == 1
    assert "this would be another run" in refusal("train", "--config", "attention56-cifar10", "--resume", "r")


def test_resuming_a_missing_folder_is_refused(refusal):
    assert "typo: no such folder" in refusal("train", "--resume", "typo")


def test_a_run_that_was_killed_before_its_first_save_starts_again_as_it_was(train, cli):
    train("whole", "--epochs", 1)
    shutil.copytree("whole", "early", ignore=shutil.ignore_patterns("checkpoints", "best", "last"))
    assert "starts afresh" in cli("train", "--resume", "early").out
    assert outcome("early") == outcome("whole")


def test_the_records_are_found_from_another_working_directory(train, cli, shapes, monkeypatch):
    for path in shapes.parent.glob("shapes[._]*"):
        shutil.copy(path, path.name)
    train("r", "--data", "shapes", "--epochs", 1)
    monkeypatch.chdir("r")
    cli("train", "--resume", ".", "--epochs", 2)
    assert len(records(".")) == 2


def test_only_a_run_that_was_made_in_place_may_name_code(train, cli, refusal):
    Path("mine.py").write_text("def loss(logits, targets):\n    return -(targets * logits.log_softmax()).sum(axis=1)")
    train("r", "--loss", "mine.py", "--epochs", 1)
    cli("train", "--resume", "r")
    shutil.copytree("r", "received")
    assert "if you trust that code, add --loss received/code/loss/mine.py:loss" in refusal(
        "train", "--resume", "received"
    )
    cli("train", "--resume", "received", "--loss", "mine.py")


@pytest.mark.parametrize(("first", "longer"), [("--steps 30", "--epochs 6"), ("--early-stop 1", "--early-stop 4")])
def test_extending_a_run_keeps_its_final_and_best_checkpoints(train, cli, first, longer):
    train("r", "--epochs", 200, *first.split())
    kept = {path: path.read_bytes() for path in (Path("r", link, "net.params").resolve() for link in ("last", "best"))}
    epochs = len(records("r"))
    cli("train", "--resume", "r", *longer.split(), "--save-period", 1, "--keep-last", 1)
    assert len(records("r")) > epochs + 2 and kept == {path: path.read_bytes() for path in kept}


def test_fewer_workers_accumulate_to_the_same_global_batch_size(train, cli):
    train("r", "--epochs", 1)
    shutil.copy("r/config.yaml", "first.yaml")
    as_if_trained_by(3, "r")
    assert "was 8 x 1 x 3 and is 16 x 1 x 1" in train("r", "--resume", "-b", 16, status=2).err
    for epochs in 2, 3:  # the first command still serves after the batch has been divided anew
        cli("train", "--config", "first.yaml", "--resume", "r", "--epochs", epochs)
        assert records("r")[-1]["step"] == epochs * 96 // 24
    assert log_of("r").count("Batch size: 24 Num GPU: 1") == 2 and "8 with --accumulate 3 keeps" in log_of("r")


def test_the_2019_scaling_keeps_its_number_of_workers(train, refusal):
    train("r", "--epochs", 1, "--legacy-scaling")
    as_if_trained_by(2, "r")
    assert "--legacy-scaling ties --lr and --wd to the number of workers" in refusal("train", "--resume", "r")


@pytest.mark.parametrize(("workers", "divided"), [(1, (32, 3)), (2, (24, 2)), (6, (16, 1)), (5, None)])
def test_a_global_batch_is_divided_into_batches_no_larger_than_before(workers, divided):
    assert StoredBatch((32, 1), (32, 1), workers=3).divided_among(workers) == divided


def test_a_repeated_or_branched_run_writes_nothing_into_the_first_ones_folder(train, cli):
    train("first", "--epochs", 1, "--log-dir", "first")
    stored = yaml.safe_load(Path("first/config.yaml").read_text())
    assert "log_dir" not in stored
    Path("older.yaml").write_text(yaml.safe_dump(stored | {"log_dir": "first"}))
    before = sorted(Path("first").rglob("*"))
    for number, flags in enumerate(["--config first/config.yaml", "--config older.yaml", "--resume first"]):
        cli("train", *flags.split(), "--save-dir", f"again{number}")
    assert sorted(Path("first").rglob("*")) == before and len(list(Path("logs").iterdir())) == 3
