"""The callbacks of the training loop, and what they receive."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from resattn.loop.task import Progress


@dataclass(frozen=True)
class Report:
    """The epoch so far. `values` holds `train_loss` and the like, and `val_loss` and the like after validating."""

    epoch: int
    step: int
    epochs_done: float
    epoch_end: bool
    final: bool
    lr: float
    speed: float  # all workers' samples a second, over the training time alone
    data_wait: float  # the fraction of that time spent waiting for batches
    time: float  # seconds in this epoch, with validation
    run_time: float
    values: dict[str, Any]


class Callback:
    """Runs on rank 0. `should_stop`, `on_start` and the state are for the user's own, which `--callback` names."""

    should_stop = False  # set it to finish the run early

    def on_start(self, folder: Path, options: dict[str, Any]) -> None:
        """Before the first step, also of a resumed run."""

    def on_step(self, progress: Progress) -> None:
        """After each update has been queued."""

    def on_report(self, report: Report) -> Any:
        """At each epoch's end, and whenever else logging or validating is due. The user's may return values to log."""

    def close(self) -> None:
        """When the run ends, however it does."""

    def state_dict(self) -> dict[str, Any]:
        """What each checkpoint stores for this callback, as JSON."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """When a run is resumed, before `on_start`."""


class PhaseMarker(Callback):
    """Marks the parts of a step, for a profiler to time."""

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        yield
