"""Compares each validation with the best so far, for the best checkpoint, early stopping and reduce-on-plateau."""

import math
from collections.abc import Sequence
from typing import Any

from resattn.base.errors import EngineError
from resattn.config.settings import Settings
from resattn.loop.state import RunState
from resattn.objectives.metric import Metric


class Monitor:
    def __init__(self, metrics: Sequence[Metric], settings: Settings) -> None:
        self._settings = settings
        numbers = {metric.name: metric.higher_is_better for metric in metrics if metric.higher_is_better is not None}
        self.higher_is_better = numbers | {"loss": False}
        self.headline = next(iter(self.higher_is_better))
        self.key = self._key("--monitor", settings.monitor or self.headline)
        self._plateau_key = self._key("--plateau-monitor", settings.plateau_monitor or self.key)

    def observe(self, values: dict[str, Any], state: RunState) -> bool:
        """Update the state, and tell whether this is a new best. Before the first step, training has no values."""
        key = f"val_{self.headline}"
        if self._beats(values[key], state.peak, key):
            state.peak = values[key]
        if self._settings.schedule == "plateau" and self._plateau_key in values:
            state.plateau.observe(self._score(values[self._plateau_key], self._plateau_key), self._settings)
        if self.key not in values:
            return False
        improved = self._beats(values[self.key], state.best, self.key)
        if improved:
            state.best, state.best_checkpoint = values[self.key], state.checkpoint_name
        state.since_best = 0 if improved else state.since_best + 1
        return improved

    def is_maximized(self, key: str) -> bool:
        """Whether `val_loss` or the like is better when it is higher."""
        return self.higher_is_better[key.partition("_")[2]]

    def _key(self, flag: str, name: str) -> str:
        offered = [f"{split}_{each}" for split in ("val", "train") for each in self.higher_is_better]
        keys = {key.lower().replace("-", "_"): key for key in offered}
        wanted = name.lower().replace("-", "_")
        key = keys.get(f"val_{wanted}") or keys.get(wanted)
        if not key:
            raise EngineError(f"{flag} is {name!r}, and takes one of the numbers {', '.join(offered)}")
        return key

    def _beats(self, value: float, best: float | None, key: str) -> bool:
        return best is None or self._score(value, key) > self._score(best, key)

    def _score(self, value: float, key: str) -> float:
        """Higher is better, and NaN is worst."""
        if math.isnan(value):
            return -1e300
        return value if self.is_maximized(key) else -value
