"""Refuse to resume from a checkpoint of other options, data or code."""

import json
import threading
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

import numpy as np

from resattn.base.errors import EngineError
from resattn.base.user_code.part import CODE, without_paths
from resattn.config.option import options_of
from resattn.config.parsing import to_dict
from resattn.config.settings import Settings
from resattn.loop.global_batch import StoredBatch
from resattn.loop.run_code import stored_code
from resattn.loop.run_info import RunInfo
from resattn.loop.task import Task
from resattn.model.checkpoint import Checkpoint
from resattn.net.graph.blocks import named_parameters

_WAIT_SECONDS = 5
EXTENSIONS = "extensions"  # in a checkpoint's JSON: the epochs that were done and planned, each time the run grew


class Identity:
    """On rank 0. The slow checksums are computed while the run goes on, and checked once they are known."""

    def __init__(self, task: Task, info: RunInfo, settings: Settings, workers: int, resumed: Checkpoint | None) -> None:
        self._info = info
        self._task, self._settings, self._workers, self._resumed = task, settings, workers, resumed
        self._checksums: Future[dict[str, str]] = Future()
        threading.Thread(target=self._compute_checksums, daemon=True).start()
        self.has_another_callback = False  # than the resumed run had, which is allowed
        if resumed:
            self._refuse(self._changed_options(resumed.info) or self._changed_fingerprints(resumed.info))
            changed = info.code.changed_since(stored_code(resumed.path))
            has_other_kwargs = resumed.info["options"].get("callback_kwargs", []) != list(settings.callback_kwargs)
            self.has_another_callback = bool(changed.pop("callback", None)) or has_other_kwargs
            self._refuse(
                [_with_copy(clause, resumed.path.parent.parent / CODE / name) for name, clause in changed.items()]
            )
            self._refuse(self._changed_batch(resumed.info) + self._changed_length(resumed.info))
            self._verified_checksums()

    def to_dict(self) -> dict[str, Any]:
        return {
            "identity": self._fingerprints(),
            "contents": self._verified_checksums(),
            "batch": self._batch(),
            "first_batch": StoredBatch.of(self._resumed.info).first if self._resumed else self._batch(),
            EXTENSIONS: self._extensions(self._resumed.info) if self._resumed else [],
            **self._info.code.to_dict(),
        }

    def _compute_checksums(self) -> None:
        try:
            self._checksums.set_result(self._info.checksums())
        except Exception as error:
            self._checksums.set_exception(error)

    def _verified_checksums(self) -> dict[str, str]:
        before = self._resumed.info.get("contents", {}) if self._resumed else {}
        if not wait([self._checksums], _WAIT_SECONDS).done:
            return before
        now = self._checksums.result()
        self._refuse([f"{name} has changed" for name in before if before[name] != now.get(name)])
        return now

    def _fingerprints(self) -> dict[str, Any]:
        shapes = [parameter.shape for parameter in named_parameters(self._task.net).values()]
        size = f"{len(shapes)} tensors of {sum(int(np.prod(shape)) for shape in shapes)} numbers"
        return json.loads(json.dumps({**self._info.fingerprints, "the net": size}))

    def _batch(self) -> list[int]:
        return [self._task.batch_size, self._settings.accumulate]

    def _changed_options(self, info: dict[str, Any]) -> list[str]:
        changes, stored, given = [], without_paths(info["options"]), without_paths(vars(self._settings))
        for name, option in options_of(type(self._settings)).items():
            before = option.show(stored.get(name, option.default))  # an option newer than the checkpoint
            now = option.show(given[name])
            if not option.may_change and before != now:
                changes.append(f"{option.flag} was {before} and is {now}")
        return changes

    def _changed_fingerprints(self, info: dict[str, Any]) -> list[str]:
        changes = [
            f"{name} has changed" for name, fact in self._fingerprints().items() if info["identity"].get(name) != fact
        ]
        classes = self._info.metadata.get("classes")
        if info.get("classes", classes) != classes:
            changes.append("the classes of the data (--data) have changed")
        return changes

    def _changed_batch(self, info: dict[str, Any]) -> list[str]:
        stored, (batch_size, accumulate) = StoredBatch.of(info), self._batch()
        if self._settings.legacy_scaling and stored.workers != self._workers:
            return [f"--legacy-scaling ties --lr and --wd to the number of workers, which was {stored.workers}"]
        if stored.total == batch_size * accumulate * self._workers:
            return []
        before = " x ".join(map(str, (*stored.last, stored.workers)))
        return [
            f"--batch-size x --accumulate x workers was {before} and is {batch_size} x {accumulate} x {self._workers}, "
            f"which changes the global batch size; {stored.remedy(batch_size, self._workers)}"
        ]

    def _changed_length(self, info: dict[str, Any]) -> list[str]:
        before = planned_epochs(info)
        if planned_epochs(info, to_dict(self._settings)) >= before:
            return []
        flag = "--steps" if self._settings.steps else "--epochs"
        return [f"{flag} may grow and not shrink, and the run was {before:g} epochs long"]

    def _extensions(self, info: dict[str, Any]) -> list[list[float]]:
        earlier = info.get(EXTENSIONS, [])
        has_grown = info["run"]["step"] and planned_epochs(info, to_dict(self._settings)) > planned_epochs(info)
        return [*earlier, extension_at(info)] if has_grown else earlier

    def _refuse(self, changes: list[str]) -> None:
        if changes and self._resumed:
            raise EngineError(f"{self._resumed.path}: this would be another run: {'; '.join(changes)}")


def planned_epochs(info: dict[str, Any], options: dict[str, Any] | None = None) -> float:
    """The length of a checkpoint's run, by its own options or by these."""
    options = options or info["options"]
    return options["steps"] / info["run"]["first_steps_per_epoch"] or options["epochs"]


def extension_at(info: dict[str, Any]) -> list[float]:
    return [info["run"]["step"] / info["run"]["steps_per_epoch"], planned_epochs(info)]


def _with_copy(clause: str, copy: Path) -> str:
    return f"{clause}, and the run's own copy is in {copy}" if copy.is_dir() else clause
