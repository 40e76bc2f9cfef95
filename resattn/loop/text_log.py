"""The rank-0 log. Users' scripts parse the batch size, `[Epoch` and `Finish` lines, so those never change."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from resattn.base.files import append_line
from resattn.config.parsing import to_line
from resattn.config.settings import Settings
from resattn.loop.events import Callback, Report
from resattn.loop.monitor import Monitor
from resattn.loop.state import RunState
from resattn.loop.task import Task
from resattn.objectives.metric import Metric
from resattn.optim.lr_scheduler import peak_lr

_LONGEST_ROW = 20


class TextLog(Callback):
    def __init__(self, path: Path, metrics: Sequence[Metric], monitor: Monitor, period: int) -> None:
        self._path, self._monitor, self._period = path, monitor, period
        self._formats = {metric.name: metric.format for metric in metrics}

    def write(self, line: str) -> None:
        append_line(self._path, line)
        tqdm.write(line)
        sys.stdout.flush()

    def write_header(self, settings: Settings, notes: Sequence[str], parameters: int) -> None:
        options = f"Non-default options: {to_line(settings) or 'none'}"
        for line in options, *notes, f"Trainable parameters: {parameters:,}":
            self.write(line)

    def write_batch_size(self, task: Task, settings: Settings, workers: int, notes: Sequence[str]) -> None:
        for note in notes:
            self.write(note)
        self.write(f"Batch size: {task.batch_size * workers * settings.accumulate} Num GPU: {workers}")
        lr, decay = peak_lr(settings, task.batch_size, workers), settings.weight_decay
        if settings.legacy_scaling:
            self.write(f"The 2019 script's values are our --lr {lr:g} --wd {decay * workers:g}")
        elif workers > 1 and settings.optimizer == "nag" and not task.optimizer:
            self.write(f"The 2019 script's equivalent is --lr {lr * workers:g} --wd {decay / workers:g}")

    def on_report(self, report: Report) -> None:
        if report.epoch_end and not report.final and (report.epoch + 1) % self._period:
            return
        values, name = report.values, self._monitor.headline
        parts = {}
        for split, title in ("train", "metric"), ("val", name):
            if f"{split}_loss" in values:
                metric, loss = self._format(values, f"{split}_{name}"), values[f"{split}_loss"]
                parts[split] = f"{split} {title}: {metric}, {split} loss: {loss:.6f}"
        rest = f"speed: {report.speed:.2f} samples/s | learning rate: {report.lr:.8f},  time: {report.time:.1f}"
        # Only a whole epoch's line with its validation may start with the bracket.
        is_epoch_line = report.epoch_end and "val" in parts
        start = f"[Epoch {report.epoch}]" if is_epoch_line else f"Step {report.step}, epoch {report.epoch}:"
        if "train" in parts:
            self.write(f"{start} {parts['train']} | {parts['val'] + ', ' if 'val' in parts else ''}{rest}")
        else:
            self.write(f"Before the first step: {parts['val']}")
        written = [f"{split}_{each}" for split in parts for each in (name, "loss")]
        others = [key for key in values if key not in written]
        if numbers := [key for key in others if isinstance(values[key], float)]:
            self.write("  " + ", ".join(f"{key.replace('_', ' ', 1)}: {self._format(values, key)}" for key in numbers))
        for key in others:
            if _is_small_table(values[key]):
                self.write(f"  {key.replace('_', ' ', 1)}: {self._format(values, key)}")

    def write_summary(self, state: RunState, mirrored: float | None) -> None:
        """`mirrored` is the last weights' score with test-time augmentation."""
        if state.step < state.last_step:
            self.write(f"Stopping early: no new best in {state.since_best} validations")
        elif state.step < state.total_steps:
            self.write("Stopping early, as the callback asked")
        name = self._monitor.headline
        style = self._formats.get(name, ".6f")
        peak = format(state.peak, style)
        self.write(f"Finish training. {'Max' if self._monitor.higher_is_better[name] else 'Min'} {name}: {peak}.")
        if mirrored is not None:
            self.write(f"Last {name} with test-time augmentation: {mirrored:{style}}.")
        tqdm.write(f"Log: {self._path}")

    def _format(self, values: dict[str, Any], key: str) -> str:
        style = self._formats.get(key.partition("_")[2], ".6f")
        return " / ".join(" ".join(format(cell, style) for cell in row) for row in np.atleast_2d(values[key]))


def _is_small_table(value: Any) -> bool:
    if not isinstance(value, list) or not 0 < len(value) <= _LONGEST_ROW:
        return False
    table = np.array(value)
    return table.dtype.kind in "if" and table.ndim <= 2 and table.shape[-1] <= _LONGEST_ROW
