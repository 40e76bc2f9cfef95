"""The learning rate as a function of the step."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

from resattn.base.fast_imports import import_schedulers
from resattn.base.user_code.part import Part
from resattn.config.settings import Settings

_gluoncv = import_schedulers()
LRScheduler, LRSequential = _gluoncv.LRScheduler, _gluoncv.LRSequential

_WARMUP_START = 0.01
_CYCLE_START = 1 / 25  # as in fastai and PyTorch


@dataclass(frozen=True)
class Progress:
    step: int  # updates done so far
    total_steps: int
    steps_per_epoch: int

    @property
    def epoch(self) -> int:
        return self.step // self.steps_per_epoch

    @property
    def fraction(self) -> float:
        return self.step / max(self.total_steps, 1)


def warmup(settings: Settings, lr: float, progress: Progress) -> Any:
    """The first part of an `LRSequential`, which rises to `lr`. It may have no steps."""
    mode, start = ("cosine", _CYCLE_START) if settings.schedule == "one-cycle" else ("linear", _WARMUP_START)
    return _scheduler(mode, lr * start, lr, _warmup_steps(settings, progress))


def decay(settings: Settings, lr: float, progress: Progress) -> Any:
    """The second part, from `lr` to the end of the run, as `--schedule` says."""
    epoch, start = progress.steps_per_epoch, _warmup_steps(settings, progress)
    steps = max(progress.total_steps, 1) - start
    drops = {
        "step": range(settings.lr_period * epoch - start, steps, settings.lr_period * epoch),
        "milestones": [milestone * epoch - start for milestone in settings.milestones],
        "exponential": range(epoch, steps, epoch),
    }
    if settings.schedule in drops:
        at = list(drops[settings.schedule])
        return LRScheduler("step", lr, niters=steps, step_iter=at, step_factor=settings.lr_factor)
    mode, target = {
        "cosine": ("cosine", settings.min_lr),
        "one-cycle": ("cosine", settings.min_lr),
        "cosine-clipped": ("cosine", 0.0),
        "linear": ("linear", settings.min_lr),
    }.get(settings.schedule, ("constant", lr))
    return _scheduler(mode, lr, target, steps)


def own_schedule(part: Part) -> Callable[[Progress], float]:
    """The factor on `--lr`, from the user's file."""
    function = part.load()

    def checked(progress: Progress) -> float:
        factor = function(progress)
        if not isinstance(factor, Real) or not 0 <= float(factor) < math.inf:
            found = factor if isinstance(factor, Real) else f"a {type(factor).__name__}"
            raise part.wrong_result(f"{found} at step {progress.step}", "a factor of 0 or more")
        return float(factor)

    return checked


def adjusted_lr(lr: float, settings: Settings, progress: Progress, plateau_drops: int) -> float:
    """After the warm-up, apply the drops of reduce-on-plateau and the floor of `--min-lr`."""
    if progress.step < _warmup_steps(settings, progress) or settings.schedule == "constant":
        return lr
    return max(lr * settings.lr_factor**plateau_drops, settings.min_lr)


def _warmup_steps(settings: Settings, progress: Progress) -> int:
    """The last step always belongs to the decay."""
    total = max(progress.total_steps, 1)
    is_cycle = settings.schedule == "one-cycle"
    steps = settings.cycle_rise * total if is_cycle else settings.warmup_epochs * progress.steps_per_epoch
    return min(round(steps), total - 1)


def _scheduler(mode: str, start: float, target: float, steps: int) -> Any:
    if steps <= 1:  # GluonCV would divide by zero
        mode, start = "constant", target
    return LRScheduler(mode, start, target, niters=steps)


@dataclass
class Plateau:
    """Counts the drops of reduce-on-plateau. Every rank sees the same values, and so decides alike."""

    best: float | None = None
    waited: int = 0
    drops: int = 0

    def observe(self, score: float, settings: Settings) -> None:
        """A higher score is better."""
        if self.best is None or score > self.best + abs(self.best) * settings.plateau_threshold:
            self.best, self.waited = score, 0
        else:
            self.waited += 1
            if self.waited > settings.plateau_patience:
                self.drops, self.waited = self.drops + 1, 0


def peak_lr(settings: Settings, batch_size: int, workers: int) -> float:
    if settings.base_batch:
        return settings.lr * batch_size * workers * settings.accumulate / settings.base_batch
    return settings.lr / workers if settings.legacy_scaling else settings.lr
