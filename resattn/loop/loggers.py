"""The callbacks beside the text log: `metrics.jsonl`, TensorBoard and the progress bar."""

import math
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from resattn.base.files import errors_name_file
from resattn.loop.events import Callback, Report
from resattn.loop.monitor import Monitor
from resattn.loop.task import Progress
from resattn.model.metrics_file import MetricsFile


class JsonLines(Callback):
    def __init__(self, file: MetricsFile, monitor: Monitor) -> None:
        self._file = file
        higher_is_better = {"loss": False} | monitor.higher_is_better
        self._better = {name: "higher" if higher else "lower" for name, higher in higher_is_better.items()}

    def on_report(self, report: Report) -> None:
        record = {name: value for name, value in vars(report).items() if name != "values"}
        # JSON has no NaN, which an undefined metric gives.
        record |= {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in report.values.items()}
        self._file.append(record | {"better": self._better})


class TensorBoard(Callback):
    """Writes at once. `SummaryWriter` has a thread, which a full disk would end with a traceback."""

    def __init__(self, folder: Path, sample_images: Callable[[], np.ndarray] | None, step: int) -> None:
        from tensorboardX.event_file_writer import EventsWriter  # slow to import, and `--tensorboard 0` needs none
        from tensorboardX.proto.event_pb2 import SessionLog

        self._pattern = folder / "events.out.tfevents.*"
        self._writer = EventsWriter(str(folder.absolute() / "events"), f".{step}")
        self._samples = sample_images if step == 0 else None
        # Whatever a killed attempt wrote past its checkpoint is purged.
        self._write(step + 1, session_log=SessionLog(status=SessionLog.START))

    def on_step(self, progress: Progress) -> None:
        from tensorboardX.summary import image

        if self._samples:
            self._write(progress.step, summary=image("augmented_samples", self._samples(), dataformats="HWC"))
            self._samples = None

    def on_report(self, report: Report) -> None:
        from tensorboardX.summary import Summary

        values = {**report.values, "run_lr": report.lr, "run_speed": report.speed}
        scalars = [
            Summary.Value(tag=key.replace("_", "/", 1), simple_value=value)
            for key, value in values.items()
            if isinstance(value, float)
        ]
        self._write(report.step, summary=Summary(value=scalars))

    def close(self) -> None:
        with suppress(OSError):  # a full disk has been reported
            self._writer.close()

    def _write(self, step: int, **content: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event

        with errors_name_file(self._pattern):
            self._writer.write_event(Event(wall_time=time.time(), step=step, **content))
            self._writer.flush()


class ProgressBar(Callback):
    """On a terminal only."""

    def __init__(self, progress: Progress) -> None:
        layout = "{desc} {percentage:3.0f}%|{bar}| {remaining} left, ends {eta:%a %H:%M}"
        self._bar = tqdm(
            total=progress.total_steps,
            initial=progress.step,
            bar_format=layout,
            file=sys.stdout,
            disable=None,
            leave=False,
            smoothing=0,
        )

    def on_step(self, progress: Progress) -> None:
        self._bar.set_description_str(f"epoch {(progress.step - 1) // progress.steps_per_epoch}", refresh=False)
        self._bar.update()

    def close(self) -> None:
        self._bar.close()
