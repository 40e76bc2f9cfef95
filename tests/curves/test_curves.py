"""`resattn curves`."""

import csv
import json
import os
import re
import threading
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from epoch_logs import history_of, old_line
from support import ROOT, log_of, records, wait_for

from resattn.curves import learning_curves
from resattn.curves.history import read_history


def row_of(cli, *arguments):
    return cli("curves", *arguments).out.splitlines()[1].split()[1:]


@pytest.fixture
def figures(monkeypatch):
    """The figures as drawn. Rendering them would take most of these tests' time."""
    drawn = []
    monkeypatch.setattr(learning_curves, "save", lambda figure, _, verb: drawn.append(figure))
    return drawn


def test_an_accuracy_of_no_split_is_not_called_validations(cli, refusal, figures):
    history_of("Epoch 1: accuracy 0.5\nEpoch 2: accuracy 0.75\nEpoch 3: accuracy 0.625\n")
    assert row_of(cli, "a.log") == ["3", "0.7500", "2", "0.6250"]
    assert "does not say whether" in cli("curves", "a.log").err
    assert "gives no times" in refusal("curves", "a.log", "--by", "time")


@pytest.mark.parametrize("text", ["", "Batch size: 64 Num GPU: 1\n", "Namespace(lr=0.1)\n[Epoch 0] done\n", "hello\n"])
def test_a_log_without_an_epoch_is_an_error(refusal, text):
    Path("a.log").write_text(text)
    assert "a.log: no epoch lines" in refusal("curves", "a.log")
    assert not Path("curves.png").exists()


def test_the_other_runs_are_drawn_before_an_empty_log_is_refused(cli, figures):
    Path("a.log").write_text(old_line(0))
    Path("b.log").write_text("Batch size: 64 Num GPU: 1\n")
    assert "b.log: no epoch lines" in cli("curves", "a.log", "b.log", status=2).err and len(figures) == 1


@pytest.mark.parametrize(
    ("metric", "way", "values", "best"),
    [
        ("map", "Max", (0.5, 0.75, 0.625), "0.7500"),
        ("mae", "Min", (52000.0, 31000.5, 40000.0), "31000.5000"),
        ("mae", "Min", (3e-7, 1e-7, 2e-7), "1.000e-07"),
        ("gap", "Min", (3.0, 1.0, 2.0), "1.0000"),
    ],
)
def test_any_headline_metric_is_judged_its_own_way(cli, figures, metric, way, values, best):
    """The loss rises, so that it is no guide."""
    better = {"loss": "lower", metric: {"Max": "higher", "Min": "lower"}[way], "f1": "higher"}
    log, lines = "", ""
    for n, value in enumerate(values):
        log += (
            old_line(n, value).replace(f"accuracy: 0.{n + 6}00000", f"{metric}: {value:.6e}").replace("1.6", f"{n}.6")
        )
        record = {"epochs_done": n + 1, "final": n == 2, "val_loss": n + 0.5, "val_f1": 0.1, f"val_{metric}": value}
        lines += json.dumps(record | {"better": better}) + "\n"
    Path("MixUP.log").write_text(f"{log}Finish training. {way} {metric}: 1.0.\n")
    Path("metrics.jsonl").write_text(lines)
    for source in "MixUP.log", ".":
        assert row_of(cli, source)[:3] == ["3", best, "1"] and figures[-1].axes[0].get_title() == metric
    assert len(read_history(Path("MixUP.log")).series(f"train_{metric}")) == 3


def test_a_folder_from_before_directions_were_stored_is_read(cli, figures):
    assert row_of(cli, ROOT / "tests/stored/format-1/run") == ["1", "0.7500", "0", "0.7500"]


@pytest.mark.parametrize(("first", "scale"), [("2.5", "linear"), ("900.0", "log")])
def test_a_loss_over_several_magnitudes_gets_a_log_axis(cli, figures, first, scale):
    history_of(old_line(0).replace("1.912345", first) + old_line(1))
    cli("curves", "a.log")
    assert [axes.get_yscale() for axes in figures[0].axes] == ["linear", scale, "linear", "linear"]
    assert all(float(label.get_text().replace("−", "-")) < 1e6 for label in figures[0].axes[1].get_yticklabels())


def test_a_real_run_and_an_old_log_give_one_table_csv_and_figure(cli, refusal, train):
    train("runs/mine", "--metrics", "f1")
    Path("=old.log").write_text(old_line(0) + old_line(2) + old_line(1))
    table = cli("curves", "=old.log", "runs/mine", "--by", "time", "--csv", "c.csv", "-o", "c.svg").out
    assert table.splitlines()[1].split() == ["=old", "2", "0.8000", "2", "0.7000"]
    rows = list(csv.DictReader(Path("c.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert rows[0]["run"] == "'=old" and float(rows[-1]["val_loss"]) == records("runs/mine")[-1]["val_loss"]
    assert all(
        title in Path("c.svg").read_text()
        for title in ("accuracy", "loss", "learning rate", "samples a second", "seconds")
    )
    (log,) = Path("logs").iterdir()
    cli("curves", log, "--metric", "f1", "-o", "f1.svg")
    assert "<!-- f1 -->" in Path("f1.svg").read_text()
    assert "did you mean f1?" in refusal("curves", log, "--metric", "f11")
    assert "no epoch lines" in refusal("curves", "c.csv")
    by_steps = history_of(log_of("runs/mine").replace("[Epoch 0]", "Step 12, epoch 0:").partition("[Epoch")[0])
    assert by_steps.points == read_history(log).points[:1]


def test_following_waits_for_the_first_epoch_and_ends_with_the_run(cli, figures):
    Path("live.log").write_text("Batch size: 64 Num GPU: 1\n")

    def go_on():
        wait_for(lambda: figures)
        Path("live.log").write_text(old_line(0))
        wait_for(lambda: len(figures) > 1)
        Path("live.log").write_text(old_line(0) + old_line(1) + "Finish training. Max accuracy: 0.700000.\n")

    threading.Thread(target=go_on).start()
    printed = cli("curves", "live.log", "--follow").out.splitlines()
    assert [line.split()[1] for line in printed if line.startswith("live")] == ["0", "1", "2"]


def write_run(folder, final=True):
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "metrics.jsonl").write_text(json.dumps({"epochs_done": 1, "val_accuracy": 0.5, "final": final}) + "\n")


def between_looks(monkeypatch, *steps):
    """One step in place of each pause of `--follow`, and then Ctrl-C."""
    remaining = iter(steps)

    def pause(seconds):
        if not (step := next(remaining, None)):
            raise KeyboardInterrupt
        step()

    monkeypatch.setattr("resattn.tools.curves.time", SimpleNamespace(sleep=pause))


def test_following_waits_for_the_runs_folder(cli, refusal, figures, monkeypatch):
    assert "runs/mine: No such file" in refusal("curves", "runs/mine")
    steps = partial(os.makedirs, "runs/mine"), partial(write_run, "runs/mine", False), partial(write_run, "runs/mine")
    between_looks(monkeypatch, *steps)
    assert "Waiting for runs/mine" in cli("curves", "runs/mine", "--follow").err
    assert len(figures) == 2


def test_a_grids_folder_stands_for_its_runs_also_for_those_to_come(cli, refusal, figures, monkeypatch):
    Path("grid").mkdir()
    assert "grid: no run has written" in refusal("curves", "grid")
    between_looks(monkeypatch, partial(write_run, "grid/a-seed1"), partial(write_run, "grid/b-seed1"))
    followed = cli("curves", "grid", "--follow", status=130).out
    assert re.findall(r"\S+-seed1", followed) == ["a-seed1", "a-seed1", "b-seed1"]
    assert re.findall(r"\S+-seed1", cli("curves", "grid").out) == ["a-seed1", "b-seed1"]


def test_the_log_of_a_run_without_steps_has_its_one_validation(cli):
    lines = "Before the first step: val accuracy: 0.750000, val loss: 0.500000", "Finish training. Max accuracy: 0.75."
    Path("probe.log").write_text("\n".join(lines) + "\n")
    assert row_of(cli, "probe.log")[1::2] == ["0.7500"] * 2  # the best and the final
