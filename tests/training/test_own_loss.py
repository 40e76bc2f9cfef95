"""`--loss mine.py:loss`."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import SMOOTH, records, weights

CROSS_ENTROPY = "def loss(logits, targets):\n    return -(targets * logits.log_softmax()).sum(axis=1)\n"


@pytest.mark.parametrize("flags", ["--mix-up 1 --epsilon 0.2", "--class-weights 1,2,5"])
def test_a_loss_of_ones_own_gets_smoothed_and_mixed_targets_and_class_weights(train, flags):
    Path("mine.py").write_text(CROSS_ENTROPY)
    train("ours", *SMOOTH, "--steps", 3, "--epochs", 200, *flags.split())
    train("own", *SMOOTH, "--steps", 3, "--epochs", 200, *flags.split(), "--loss", "mine.py:loss")
    for name, array in weights("ours/last").items():
        np.testing.assert_allclose(weights("own/last")[name], array, atol=1e-5)


def test_the_checkpoint_needs_no_file_and_resuming_needs_the_same_loss(train, cli):
    Path("mine.py").write_text("def loss(logits, targets):\n    return (logits - targets).square().mean(axis=1)\n")
    train("r", "--loss", "mine.py", "--epochs", 1)
    Path("mine.py").write_text("# Brier's\n" + Path("mine.py").read_text())
    train("r", "--loss", "mine.py", "--resume")
    Path("mine.py").write_text(CROSS_ENTROPY)
    assert "the code of --loss has changed" in train("r", "--loss", "mine.py", "--resume", "--epochs", 3, status=2).err
    Path("mine.py").unlink()
    assert json.loads(cli("evaluate", "r/last", "--json").out)["loss"] == pytest.approx(records("r")[-1]["val_loss"])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            "def loss(a, b): return (a * b).sum()",
            "mine.py: loss returned shape (1,), not an NDArray with a loss for each",
        ),
        ("def loss(a, b):\n    return a.nothing()", "mine.py, line 2: AttributeError"),
        ("def cost(a, b): pass", "defines no function loss(logits, targets)"),
    ],
)
def test_a_faulty_loss_gets_one_line(train, source, message):
    Path("mine.py").write_text(source)
    assert message in train("r", "--loss", "mine.py:loss", status=2).err
