"""`--callback`: the user's function or `Callback`, on rank 0."""

import json
from collections.abc import Callable, Mapping
from dataclasses import FrozenInstanceError, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from resattn.base.errors import EngineError
from resattn.base.user_code.part import Part
from resattn.loop.events import Callback, Report
from resattn.loop.task import Progress
from resattn.model.checkpoint import Checkpoint

CALLBACK_OPTIONS = ("callback", "callback_kwargs")
STATE = "callback_state"  # in a checkpoint's JSON
_TAKEN = {"better", *(each.name for each in fields(Report))}  # in metrics.jsonl
_HOOKS = [name for name in vars(Callback) if name.startswith("on_")]
_HOW_TO = "add values to report.values in on_report, and stop the run by self.should_stop = True in a Callback"


class OwnCallback:
    def __init__(self, part: Part) -> None:
        self._part = part
        with part.opened() as function:
            if not isinstance(function.func, type):
                self._callback: Callback = _OnReport(function)
            elif issubclass(function.func, Callback):
                self._callback = function()
            else:
                raise EngineError(f"{part.path}: the class {part.function} must derive from resattn.library.Callback")
        for name in dir(self._callback):
            if name.startswith("on_") and name not in _HOOKS and callable(getattr(self._callback, name)):
                cause = f"{part.function}.{name} would never be called"
                raise EngineError(f"{part.path}: {cause}; the hooks are {', '.join(_HOOKS)} and close")

    @property
    def should_stop(self) -> bool:
        return bool(self._callback.should_stop)

    def start(self, folder: Path, options: dict[str, Any], resumed: Checkpoint | None) -> None:
        info = resumed.info if resumed else {}
        before = Part.named("callback", info.get("options", {}))
        with self._part.reporting_errors():
            if before and before.function == self._part.function and info.get(STATE):
                self._callback.load_state_dict(info[STATE])
            self._callback.on_start(folder, options)

    def on_step(self, progress: Progress) -> None:
        self._call(self._callback.on_step, progress)

    def extend(self, report: Report) -> Report:
        """The report with the values that the callback adds. It cannot change the others."""
        seen = replace(report, values=dict(report.values))
        self._call(self._callback.on_report, seen)
        added = {name: value for name, value in seen.values.items() if report.values.get(name, seen) is not value}
        for name, value in added.items():
            if name in _TAKEN or name in report.values or not isinstance(name, str):
                raise EngineError(f"{self._part.path}: {name!r} cannot be a new value's name; choose another")
            if not isinstance(value, int | float | np.number | np.bool_):
                raise EngineError(f"{self._part.path}: the value {name!r} is a {type(value).__name__}, not a number")
        return replace(report, values=report.values | {name: float(value) for name, value in added.items()})

    def state(self) -> Any:
        with self._part.reporting_errors():
            state = self._callback.state_dict()
        try:
            return json.loads(json.dumps(state))
        except (TypeError, ValueError) as error:
            raise self._part.wrong_result(f"a state_dict that checkpoints cannot hold ({error})", "JSON") from error

    def close(self) -> None:
        with self._part.reporting_errors():
            self._callback.close()

    def _call(self, hook: Callable[[Any], object], event: Report | Progress) -> None:
        """Other libraries' callbacks stop a run by marking the event or by returning True, which must not be lost."""
        try:
            returned = self._part.guarded(hook)(event)
        except EngineError as error:
            if isinstance(error.__cause__, FrozenInstanceError):
                raise EngineError(f"{error}; {_HOW_TO}") from error
            raise
        if isinstance(returned, Mapping) and isinstance(event, Report):
            event.values.update(returned)
        elif isinstance(returned, Mapping) or returned is True:
            raise EngineError(f"{self._part.path}: {self._part.function} returned {returned} to no effect; {_HOW_TO}")


def was_stopped_by_callback(info: dict[str, Any]) -> bool:
    """By a checkpoint's JSON. That is the only way in which a callback changes what a run learns."""
    return info["run"].get("stop_at") is not None


class _OnReport(Callback):
    def __init__(self, function: Callable[[Report], object]) -> None:
        self._function = function

    def on_report(self, report: Report) -> Any:
        return self._function(report)
