"""`--callback mine.py`."""

import json
from pathlib import Path

import pytest
from support import log_of, records

pytestmark = pytest.mark.usefixtures("manual_files")


def test_a_returned_value_is_logged_summarised_and_compared(train, cli, refusal):
    Path("f.py").write_text("def callback(report): return {'PPL': [5, 9, 7][report.epoch]}")
    train("r", "-b", 96, "--epochs", 3, "--callback", "f.py")
    assert [record["PPL"] for record in records("r")] == [5, 9, 7]
    table = " ".join(cli("curves", "r", "--metric", "PPL", "-o", "c.svg").out.split())
    assert table.startswith("run epochs lowest PPL highest PPL final PPL r 3 5.0000 9.0000 7.0000")
    assert json.loads(cli("compare", "r", "--metric", "PPL", "--json", "-o", "d.svg").out)["groups"][0]["values"] == [7]
    assert "whether more or less ppl is better" in refusal("compare", "r", "--metric", "ppl", "--best")


def test_a_function_adds_a_logged_value(manual_example):
    printed, last = manual_example("log_gap"), records("r")[-1]
    assert last["gap"] == last["val_loss"] - last["train_loss"] and f"gap: {last['gap']:.6f}" in printed


def test_a_resumed_run_goes_on_in_the_same_run_of_the_tracker(manual_example):
    for epochs in 1, 2:
        manual_example("MLflow", "--epochs", epochs, "--resume")
    one, two = (f"{record['step']} {record['val_loss']}" for record in records("r"))
    assert Path("sent.txt").read_text().splitlines() == ["start None r", one, "end", "start first r", two, "end"]


@pytest.mark.parametrize(
    ("flags", "last"),
    [("reports=2", 6), ("step=3", 5), ("reports=1 --log-steps 2", 4)],
    ids=["validated", "step", "log"],
)
def test_a_callback_finishes_the_run_until_it_is_dropped(train, cli, flags, last):
    train("r", "-b", 32, "--epochs", 3, "--callback", "mine.py:Stop", "--callback-kwargs", *flags.split())
    cli("train", "--resume", "r")
    final = records("r")[-1]
    assert (final["step"], final["final"], "val_loss" in final) == (last, True, True)
    assert "as the callback asked\nFinish training" in log_of("r")
    cli("train", "--resume", "r", "--callback", "none")
    assert records("r")[-1]["step"] == 9
