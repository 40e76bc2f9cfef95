"""A run's script and files belong to its identity, and the run keeps a copy of them."""

import ast
import csv
import hashlib
import json
import runpy
import shutil
from pathlib import Path

import pytest
from support import ROOT, TINY, outcome, records

import resattn
from resattn.config.parsing import parse_flags
from resattn.config.train_config import Config
from resattn.model.checkpoint import Checkpoint, read_checkpoint

LOSS = "from helper import SCALE\ndef loss(logits, targets, w=1):\n    return -w * SCALE * (targets * logits.log_softmax()).sum(axis=1)\n"
UNRELATED = "import math\ndef unrelated():\n    return math.pi\n"
SHORT = ["-b", 96, "--epochs", 1]


@pytest.fixture(autouse=True)
def files():
    Path("mine.py").write_text(LOSS)
    Path("helper.py").write_text("SCALE = 1.0")


@pytest.fixture
def compare(cli):
    def groups(*arguments):
        found = json.loads(cli("compare", *arguments, "--json", "-o", "c.svg").out)["groups"]
        return {" ".join(group["runs"]): group["options"] for group in found}

    return groups


def run_script(path, *flags):
    runpy.run_path(path)["main"](parse_flags(Config, list(map(str, flags))))


def as_in_release_2_1(run):
    for path in Path(run, "checkpoints").iterdir():
        checkpoint = read_checkpoint(path)
        info = {key: value for key, value in checkpoint.info.items() if key not in ("code", "extensions")}
        shutil.rmtree(path)
        Checkpoint(path, checkpoint.files | {"checkpoint.json": json.dumps(info).encode()}).write()
    shutil.rmtree(Path(run, "code"), ignore_errors=True)


def test_an_edited_script_is_another_method_and_retrains_from_the_runs_folder(train, cli, refusal, compare, shapes):
    script = (ROOT / "train_cifar.py").read_text()
    Path("same.py").write_text(f"{UNRELATED}{script}# a comment")
    Path("edited.py").write_text(script.replace("label_smoothing=config.epsilon", "label_smoothing=0.3"))
    train("ours", *SHORT)
    for name, seed in ("same", 1), ("edited", 0):
        run_script(f"{name}.py", *TINY, *SHORT, "--data", shapes, "--seed", seed, "--save-dir", name)
    expected = {"ours same": {"script": "train_cifar.py"}, "edited": {"script": "edited.py"}}
    assert compare("ours", "same", "edited") == expected and not Path("same/code").exists()
    assert "script has changed, and the run's own copy is in edited/code/script" in refusal(
        "train", "--resume", "edited"
    )
    Path("edited.py").unlink()
    run_script("edited/code/script/edited.py", "--config", "edited/config.yaml", "--save-dir", "again")
    assert outcome("again") == outcome("edited")
    assert "run: python edited/code/script/edited.py" in cli("train", "--config", "edited/config.yaml").err
    assert "lack this run's edits in edited.py" in cli("export", "edited", "--format", "torch", "-o", "twin").out
    assert "lacks edits in edited.py" in refusal("export", "edited/config.yaml", "--format", "torch", "-o", "recipe")
    shutil.rmtree("edited/checkpoints")
    assert "lacks edits in edited.py" in refusal("export", "edited/config.yaml", "--format", "torch", "-o", "recipe")
    assert Path("twin/model.py").exists() and not list(Path().glob("*/train.py"))


def test_a_moved_run_retrains_with_its_copies_and_only_used_code_splits_a_method(train, cli, compare):
    train("first", *SHORT, "--loss", "mine.py")
    Path("first").rename("moved")
    Path("mine.py").write_text(LOSS + UNRELATED)
    train("added", *SHORT, "--loss", "mine.py", "--seed", 1)
    Path("helper.py").write_text("SCALE = 2.25")
    train("changed", *SHORT, "--loss", "mine.py", "--seed", 2)
    cli("train", "--config", "moved/config.yaml", "--save-dir", "again")
    assert outcome("again") == outcome("moved")
    expected = {"again added": {"loss": "moved/code/loss/mine.py:loss"}, "changed": {"loss": "mine.py:loss"}}
    assert compare("again", "added", "changed") == expected
    assert compare("moved", "changed")["changed"] == {"loss": "mine.py:loss (as in changed)"}


def test_a_run_that_lost_its_copies_takes_only_the_code_that_it_recorded(train, refusal):
    train("r", *SHORT, "--loss", "mine.py")
    shutil.rmtree("r/code")
    flags = ["--config", "r/config.yaml"]
    Path("mine.py").write_text(LOSS + UNRELATED)
    assert parse_flags(Config, flags).loss == "mine.py"
    Path("helper.py").write_text("SCALE = 2.25")
    assert "copy of mine.py is gone, and that file has changed since" in refusal("train", *flags)
    assert parse_flags(Config, [*flags, "--loss", "mine.py"]).loss == "mine.py"
    as_in_release_2_1("r")
    assert parse_flags(Config, flags).loss == "mine.py"


def test_a_run_never_writes_over_a_file_in_the_place_of_its_copy(train):
    Path("r/code/loss").mkdir(parents=True)
    Path("r/code/loss/mine.py").write_text("# notes")
    assert "r/code/loss/mine.py: this file exists" in train("r", *SHORT, "--loss", "mine.py", status=2).err
    assert Path("r/code/loss/mine.py").read_text() == "# notes"


def test_a_grid_is_locked_only_by_code_that_it_uses(cli, refusal, shapes):
    Path("g.yaml").write_text("loss: mine.py\nvariants: {a: {loss_kwargs: {w: 2}}}")
    command = "tune", "--grid", "g.yaml", *TINY, "--epochs", 1, "--data", shapes
    first = cli(*command).out
    Path("mine.py").write_text(UNRELATED + LOSS)
    assert cli(*command).out == first
    Path("helper.py").write_text("SCALE = 2.25")
    assert "the code of --loss has changed" in refusal(*command)


@pytest.mark.slow
def test_a_study_tunes_a_keyword_argument(cli, refusal, shapes):
    Path("s.yaml").write_text("loss_kwargs: {w: {low: 2, high: 3}}")
    command = "tune", "--space", "s.yaml", "--trials", 1, *TINY, "--data", shapes, "--loss", "mine.py"
    cli(*command)
    assert 2 <= parse_flags(Config, ["-c", "runs/tune/best.yaml"]).own("loss").kwargs["w"] <= 3
    Path("helper.py").write_text("SCALE = 2.25")
    assert "the code of --loss has changed" in refusal(*command)


def test_runs_of_release_2_1_are_pooled_and_resumed_by_their_one_digest(train, refusal, compare):
    for seed in 0, 1:
        train(f"r{seed}", *SHORT, "--loss", "mine.py", "--seed", seed)
    as_in_release_2_1("r0")
    its_digest = hashlib.sha256(json.dumps([None, ast.dump(ast.parse(LOSS))]).encode()).hexdigest()[:12]
    assert read_checkpoint(Path("r0/last")).info["graph_digest"] == its_digest
    assert compare("r0", "r1") == {"r0 r1": {}}
    train("r0", *SHORT, "--loss", "mine.py", "--resume")
    Path("mine.py").write_text(LOSS.replace("-w", "-2 * w"))
    assert "a loss of your own" in refusal("train", "--resume", "r0")


def test_an_extended_run_is_no_repeat_of_a_plain_one(train, cli, compare):
    train("plain", "-b", 96)
    train("longer", *SHORT)
    cli("train", "--resume", "longer", "--epochs", 2)
    expected = {"plain": {"extended": []}, "longer": {"extended": ["at epoch 1 of 1"]}}
    assert compare("plain", "longer") == expected
    as_in_release_2_1("longer")
    assert compare("plain", "longer") == expected


def test_a_callback_that_only_watches_and_options_without_effect_do_not_show(train, compare):
    Path("watch.py").write_text("def callback(report): pass")
    train("plain", *SHORT)
    train("watched", *SHORT, "--callback", "watch.py", "--seed", 1)
    train("own", *SHORT, "--model", net := str(ROOT / "tests/plain_net.py"), "--width", 1)
    expected = {"plain watched": {"model": "attention_mini", "width": 0.1}, "own": {"model": f"{net}:build"}}
    assert compare("plain", "watched", "own") == expected


def test_a_split_scores_the_chosen_checkpoints_and_the_table_is_written(train, cli, refusal):
    train("=r", "-b", 32, "--validate-on", "train", "--val-first", "--monitor", "loss", "--lr", 30)
    assert Path("=r/best").resolve() != Path("=r/last").resolve()
    for link, flags in ("best", []), ("last", ["--last"]):
        cli("compare", "=r", "--split", "test", "--metric", "loss", "--table", "t.csv", "-o", "c.svg", *flags)
        (row,) = csv.DictReader(Path("t.csv").read_text("utf-8-sig").splitlines())
        expected = resattn.load(f"=r/{link}").evaluate(split="test").values["loss"]
        assert (row["runs"], float(row["test loss"])) == ("'=r", pytest.approx(expected))
    assert expected != pytest.approx(records("=r")[-1]["val_loss"])
    seen = cli("compare", "=r", "--split", "train", "--table", "t.tex", "-o", "c.svg").err
    assert "in 1 of 1 runs, the checkpoint was trained on them" in seen
    assert Path("t.tex").read_text().startswith(r"\begin{tabular}")
    Path("notes.md").write_text("mine")
    assert "notes.md: this file exists" in refusal("compare", "=r", "--table", "notes.md")
