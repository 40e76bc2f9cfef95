"""A run's progress, and what is due after each step."""

from dataclasses import dataclass, field

from resattn.config.settings import Settings
from resattn.loop.task import Progress
from resattn.optim.lr_scheduler import Plateau


@dataclass
class RunState:
    """The same on every rank, but for the times. Checkpoints store it."""

    steps_per_epoch: int
    first_steps_per_epoch: int  # `--steps` counts in the steps that the run began with
    total_steps: int = 0
    step: int = 0
    best: float | None = None  # of the monitored value
    best_checkpoint: str | None = None
    since_best: int = 0  # validations
    peak: float | None = None  # the best value of the first metric, for the log's last line
    stop_at: int | None = None  # the last step, once a callback has asked to stop
    plateau: Plateau = field(default_factory=Plateau)
    epoch_samples: int = 0
    epoch_train_seconds: float = 0.0
    epoch_data_seconds: float = 0.0
    epoch_seconds: float = 0.0
    run_seconds: float = 0.0

    @property
    def progress(self) -> Progress:
        return Progress(self.step, self.total_steps, self.steps_per_epoch)

    @property
    def last_step(self) -> int:
        return self.total_steps if self.stop_at is None else min(self.stop_at, self.total_steps)

    @property
    def checkpoint_name(self) -> str:
        epochs, rest = divmod(self.step, self.steps_per_epoch)
        return f"epoch-{epochs:04d}" + (f".{rest * 10**8 // self.steps_per_epoch:08d}" if rest else "")

    def plan(self, settings: Settings, steps_per_epoch: int) -> None:
        """Set the run's length. With another number of workers, the progress in epochs is kept."""
        epochs, rest = divmod(self.step, self.steps_per_epoch)
        rest = min(-(-rest * steps_per_epoch // self.steps_per_epoch), steps_per_epoch - 1)
        self.step, self.steps_per_epoch = epochs * steps_per_epoch + rest, steps_per_epoch
        by_steps = -(-settings.steps * steps_per_epoch // self.first_steps_per_epoch)
        self.total_steps = by_steps or settings.epochs * steps_per_epoch

    def is_finished(self, settings: Settings) -> bool:
        return self.step >= self.last_step or 0 < settings.early_stop <= self.since_best

    def start_epoch(self) -> None:
        self.epoch_samples = 0
        self.epoch_train_seconds = self.epoch_data_seconds = self.epoch_seconds = 0.0


@dataclass(frozen=True)
class Triggers:
    """What is due after the step that has just been taken."""

    epoch_end: bool
    validation: bool
    report: bool
    periodic_checkpoint: bool

    @staticmethod
    def after(state: RunState, settings: Settings) -> "Triggers":
        def every(steps: int) -> bool:
            return steps > 0 and state.step % steps == 0

        epoch, last = state.steps_per_epoch, state.step >= state.last_step
        validation = last or every(settings.val_period * epoch) or every(settings.val_steps)
        return Triggers(
            epoch_end=last or every(epoch),
            validation=validation,
            report=validation or every(epoch) or every(settings.log_steps),
            periodic_checkpoint=every(settings.save_period * epoch) or every(settings.save_steps),
        )
