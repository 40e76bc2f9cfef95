"""Fixtures for the files and commands in docs/customising.md."""

import re
import shlex
from pathlib import Path

import pytest
from support import ROOT, TINY

MANUAL = ROOT / "docs/customising.md"
# It records what MLflow would be sent.
TRACKER = """
from types import SimpleNamespace as Box
def note(*words): print(*words, file=open("sent.txt", "a"))
def start_run(run_id=None, run_name=None):
    note("start", run_id, run_name)
    return Box(info=Box(run_id=run_id or "first"))
def log_metrics(metrics, step=None): note(step, metrics["val_loss"])
def end_run(): note("end")
"""
MORE = """
from resattn.library import Callback

class Stop(Callback):
    def __init__(self, step=0, reports=0):
        self.step, self.reports, self.seen = step, reports, 0
    def on_step(self, progress):
        self.should_stop = progress.step == self.step
    def on_report(self, report):
        self.seen += 1
        report.values["seen"] = self.seen
        self.should_stop = self.seen == self.reports
    def state_dict(self): return {"seen": self.seen}
    def load_state_dict(self, state): self.seen = state["seen"]

class Counting(mx.optimizer.SGD):
    calls = 0
    def update_multi_precision(self, index, weight, grad, state):
        self.calls += 1
        self.rescale_grad = 1 / (1 + self.calls % 5)
        super().update_multi_precision(index, weight, grad, state)

def noisy(logits, targets, *, masks):
    return sparse_masks(logits + mx.nd.random.normal(shape=logits.shape, ctx=logits.context), targets, masks=masks)

def sometimes(images):
    if fn.random.coin_flip():
        images = cutout(images, 4)
    return images
"""


@pytest.fixture
def manual_files():
    for name in "mine.py", "tracking.py":
        Path(name).write_text("\n".join(re.findall(rf"```python\n# {name}\n(.*?)```", MANUAL.read_text(), re.S)))
    Path("mine.py").write_text(Path("mine.py").read_text() + MORE)
    Path("mlflow.py").write_text(TRACKER)


@pytest.fixture
def manual_example(cli, shapes, manual_files):
    """Run the manual's command that has this word, on a smaller net."""

    def run(word, *flags, keywords=True):
        commands = re.findall(r"^resattn train --config digits (.*)", MANUAL.read_text(), re.M)
        (command,) = (each for each in commands if word in each)
        command = command if keywords else re.sub(r"--\w+-kwargs \S+", "", command)
        net = [] if "--model" in command else TINY[:4]
        small = [*net, "--data", shapes, *"-b 32 -j 1 --epochs 2 --tensorboard 0 --save-dir r".split()]
        return cli("train", "--config", "digits", *shlex.split(command), *small, *flags).out

    return run
