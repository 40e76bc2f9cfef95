"""The options of the training loop, whatever it trains."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from annotated_types import Interval

from resattn.base.errors import EngineError
from resattn.base.user_code.part import Part, is_own
from resattn.config.option import (
    Decay,
    Factor,
    Fraction,
    Is,
    NonNegativeFloat,
    NonNegativeInt,
    Option,
    PositiveFloat,
    PositiveInt,
    kwargs_of,
    option,
    options_of,
)

_BUILT_IN_OPTIMIZER = (Is("optimizer", "nag", "sgd", "adam", "adamw", "rmsprop", "muon"),)
_PLATEAU = (Is("schedule", "plateau"),)


class Clash:
    """Options that conflict. One of `overridable` that came from a config file is dropped in favour of a flag."""

    def __init__(self, message: str, *overridable: str) -> None:
        self.message, self.overridable = message, overridable


def needs_training_steps(each: Option) -> bool:
    """Whether the option has no effect in a run of zero steps."""
    others = """accumulate early_stop val_period val_steps profile size_schedule epsilon sampling loss_kwargs
        log_masks tta"""
    return each.group in ("Optimizer", "Schedule", "Augmentation") or each.name in others.split()


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Validated on construction: each value has its type and range, and no two conflict."""

    # fmt: off
    seed: Annotated[int, Interval(ge=0, le=2147483647)] = option(0, "Run", "seeds the initial weights, shuffling, augmentation and mix-up")
    device: str = option("auto", "Run", "auto, cpu or gpu:N", may_change=True)
    log_dir: str = option("./logs", "Run", "the folder for the log, which rank 0 writes", may_change=True)
    save_dir: str = option("", "Run", "the folder for checkpoints and metrics; by default a new runs/<log name>", may_change=True)
    resume: str = option("", "Run", "resume the run in --save-dir, or the given run or checkpoint, with its stored options", auto="last", may_change=True)
    init_from: str = option("", "Run", "take the initial weights from this run, checkpoint, .params file or folder of export --format torch")
    tensorboard: bool = option(True, "Run", "write TensorBoard events", may_change=True)
    profile: bool = option(False, "Run", "profile a few steps, and log the time of each phase", may_change=True)
    cuda_graphs: bool = option(False, "Run", "on a GPU, replay the net's kernels as CUDA graphs; not tested on a real GPU", may_change=True)
    callback: str = option("", "Run", "FILE.py:NAME of your own function, which gets each report, or of your own Callback", may_change=True)
    callback_kwargs: tuple[str, ...] = kwargs_of("callback", "Run", may_change=True)

    epochs: NonNegativeInt = option(200, "Length", "the number of epochs; 0 only validates and saves the initial weights", may_change=True)
    steps: NonNegativeInt = option(0, "Length", "the number of optimizer steps, instead of --epochs", may_change=True)
    accumulate: PositiveInt = option(1, "Length", "gradient accumulation: the batches in each optimizer step", may_change=True)
    val_period: NonNegativeInt = option(1, "Length", "validate every N epochs, and at the end; 0 validates only at the end")
    val_steps: NonNegativeInt = option(0, "Length", "also validate every N steps")
    val_first: bool = option(False, "Length", "also validate before the first step")
    log_period: PositiveInt = option(1, "Length", "log every Nth epoch, and the last; metrics.jsonl has them all", may_change=True)
    log_steps: NonNegativeInt = option(0, "Length", "also log the epoch's running metrics every N steps", may_change=True)
    save_period: NonNegativeInt = option(10, "Length", "keep the checkpoint of every Nth epoch; 0 for none", may_change=True)
    save_steps: NonNegativeInt = option(0, "Length", "also save and keep a checkpoint every N steps", may_change=True)
    keep_last: NonNegativeInt = option(0, "Length", "keep only the newest K periodic checkpoints; 0 for all", needs=(Is("save_period"), Is("save_steps")), may_change=True)
    monitor: str = option("", "Length", "the value that selects the best checkpoint: loss or a metric; by default the first metric")
    early_stop: NonNegativeInt = option(0, "Length", "early stopping: stop after N validations in a row without improvement", may_change=True)

    optimizer: Literal["nag", "sgd", "adam", "adamw", "rmsprop", "muon"] = option("nag", "Optimizer", "nag is SGD with Nesterov momentum; muon uses Muon for convolutions and nag for the other parameters")
    optimizer_kwargs: tuple[str, ...] = kwargs_of("optimizer", "Optimizer")
    lr: PositiveFloat = option(0.1, "Optimizer", "the learning rate after the warm-up", aliases=("--learning-rate",))
    momentum: Decay = option(0.9, "Optimizer", "the momentum", needs=(Is("optimizer", "nag", "sgd", "muon"),))
    betas: tuple[Decay, Decay] = option((0.9, 0.999), "Optimizer", "Adam's beta1 and beta2", needs=(Is("optimizer", "adam", "adamw"),))
    rmsprop_decay: Decay = option(0.9, "Optimizer", "RMSProp's smoothing constant, PyTorch's alpha", needs=(Is("optimizer", "rmsprop"),))
    muon_lr: PositiveFloat = option(0.2, "Optimizer", "Muon's learning rate, which follows the same schedule as --lr", needs=(Is("optimizer", "muon"),))
    muon_momentum: Decay = option(0.6, "Optimizer", "Muon's momentum", needs=(Is("optimizer", "muon"),))
    weight_decay: NonNegativeFloat = option(1e-4, "Optimizer", "an L2 penalty or, with adamw, decoupled weight decay", aliases=("--wd",), needs=_BUILT_IN_OPTIMIZER)
    no_wd: bool = option(False, "Optimizer", "no weight decay on BatchNorm and biases", needs=(Is("weight_decay"),))
    bias_lr_scale: PositiveFloat = option(1.0, "Optimizer", "multiplies the learning rate of BatchNorm's biases")
    layer_decay: Fraction = option(1.0, "Optimizer", "layer-wise learning-rate decay: each convolution or dense layer gets this fraction of the next one's learning rate")
    clip_norm: NonNegativeFloat = option(0.0, "Optimizer", "clip the gradients to this global norm, after the all-reduce; 0 for no clipping")
    ema: Decay = option(0.0, "Optimizer", "the decay of an exponential moving average of the weights, which is then validated and saved; 0 for none")
    base_batch: NonNegativeInt = option(0, "Optimizer", "linear scaling rule: multiply --lr by the global batch size divided by this number")
    legacy_scaling: bool = option(False, "Optimizer", "interpret --lr and --wd as the 2019 script does")
    float16: bool = option(False, "Optimizer", "mixed precision on a GPU: float16 with float32 master weights and loss scaling", may_change=True)
    compression: Literal["none", "fp16", "onebit", "topk"] = option("none", "Optimizer", "how BytePS compresses gradients")
    topk_share: Annotated[float, Interval(gt=0, lt=0.5)] = option(0.01, "Optimizer", "the fraction of the gradient elements that is sent", needs=(Is("compression", "topk"),))
    batch_norm: Literal["local", "sync", "frozen"] = option("local", "Optimizer", "normalise by each worker's batch, by all workers' batches (SyncBatchNorm), or with frozen statistics and weights")

    schedule: Literal["cosine", "cosine-clipped", "linear", "step", "milestones", "exponential", "constant", "plateau", "one-cycle"] = option("cosine", "Schedule", "the learning-rate schedule after the warm-up")
    schedule_kwargs: tuple[str, ...] = kwargs_of("schedule", "Schedule")
    warmup_epochs: NonNegativeFloat = option(5.0, "Schedule", "epochs of linear warm-up, starting at 1% of the learning rate", needs=(Is("schedule", "cosine", "cosine-clipped", "linear", "step", "milestones", "exponential", "constant", "plateau"),))
    cycle_rise: Factor = option(0.3, "Schedule", "the fraction of the run in which the learning rate rises from 1/25 of --lr, PyTorch's pct_start", needs=(Is("schedule", "one-cycle"),))
    min_lr: NonNegativeFloat = option(1e-8, "Schedule", "the final learning rate of cosine, linear and one-cycle, and the lower limit of the others", needs=(Is("schedule", "cosine", "cosine-clipped", "linear", "step", "milestones", "exponential", "plateau", "one-cycle"),))
    lr_factor: Factor = option(0.1, "Schedule", "multiplies the learning rate at each drop, PyTorch's gamma; exponential drops every epoch", needs=(Is("schedule", "step", "milestones", "exponential", "plateau"),))
    lr_period: PositiveInt = option(30, "Schedule", "epochs between drops, counted from the run's start", needs=(Is("schedule", "step"),))
    milestones: tuple[PositiveInt, ...] = option((), "Schedule", "the epochs at which the learning rate drops", needs=(Is("schedule", "milestones"),))
    plateau_patience: NonNegativeInt = option(10, "Schedule", "the validations without improvement to wait before a drop", needs=_PLATEAU)
    plateau_threshold: Decay = option(1e-4, "Schedule", "the relative change that counts as an improvement", needs=_PLATEAU)
    plateau_monitor: str = option("", "Schedule", "the value to monitor, such as loss, f1 or train_loss; by default --monitor", needs=_PLATEAU)
    # fmt: on

    # Where the values came from: the names that the user set, and what a shipped config or a program proposed.
    typed: frozenset[str] = field(default=frozenset(), compare=False, repr=False)
    recipe: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    restored: frozenset[str] = field(default=frozenset(), compare=False, repr=False)  # of `typed`: by --resume

    def __post_init__(self) -> None:
        self._read_values()
        if clash := next(self._clashes(), None):
            raise EngineError(clash.message)

    @classmethod
    def clashes_in(cls, values: Mapping[str, Any]) -> list[Clash]:
        unchecked = object.__new__(cls)  # whatever is not set is the class's default
        vars(unchecked).update(values)
        unchecked._read_values()
        return list(unchecked._clashes())

    def changes(self, name: str) -> bool:
        """Whether the option differs from its default."""
        return bool(getattr(self, name) != getattr(type(self), name))

    @property
    def takes_steps(self) -> bool:
        return bool(self.epochs or self.steps)

    def own(self, name: str) -> Part | None:
        """The part from the user's file that this option names, if it names one."""
        return Part.named(name, vars(self))

    def is_given(self, name: str) -> bool:
        """Whether the user chose this value, so that it must be either used or refused."""
        return name in self.typed or (self.changes(name) and getattr(self, name) != self.recipe.get(name))

    def restore(self, stored: Mapping[str, Any]) -> None:
        """Take a resumed run's options, except those that this process was given.

        In place, since a worker learns them only from rank 0, when its program already holds these settings.
        """
        taken = {name: value for name, value in stored.items() if name not in self.typed - self.restored}
        vars(self).update(taken, typed=self.typed.union(taken), restored=frozenset(taken))
        self.__post_init__()

    def _read_values(self) -> None:
        vars(self).update({name: each.read(getattr(self, name)) for name, each in options_of(type(self)).items()})
        for name in "device", "monitor", "plateau_monitor":
            vars(self)[name] = getattr(self, name).lower().replace("-", "_")

    def _clashes(self) -> Iterator[Clash]:
        for name, each in options_of(type(self)).items():
            if self.changes(name) and not each.applies(vars(self)):
                yield Clash(f"{each.flag} has no effect without {each.requirement()}", name)
            if self.changes(name) and not self.takes_steps and needs_training_steps(each):
                yield Clash(f"{each.flag} has no effect with --epochs 0", name)
        if not re.fullmatch(r"auto|cpu|gpu(:\d+)?", self.device):
            yield Clash(f"--device is {self.device!r}, and takes auto, cpu or gpu:N")
        if self.callback and not is_own(self.callback):
            yield Clash(f"--callback is {self.callback!r}, and takes FILE.py:NAME")
        if self.steps and self.changes("epochs"):
            yield Clash("--steps and --epochs both set the length; give one")
        if self.schedule == "milestones" and not self.milestones:
            yield Clash("--schedule milestones needs --milestones")
        if self.schedule == "exponential" and not self.changes("lr_factor"):
            yield Clash("--schedule exponential needs an --lr-factor for each epoch, such as 0.97")
        if self.min_lr > self.lr:
            yield Clash("--min-lr is above --lr", "min_lr")
        if self.legacy_scaling and self.base_batch:
            yield Clash("--legacy-scaling and --base-batch both rescale --lr; give one", "base_batch", "legacy_scaling")
        if self.legacy_scaling and self.optimizer not in ("nag", "sgd"):
            yield Clash(f"--legacy-scaling has no meaning for --optimizer {self.optimizer}", "legacy_scaling")
        if self.float16 and self.compression in ("onebit", "topk"):
            yield Clash(f"--float16 and --compression {self.compression} clash: an overflow would stay in the error feedback", "compression", "float16")  # fmt: skip
        if (self.early_stop or self.schedule == "plateau") and not (self.val_period or self.val_steps):
            yield Clash("--early-stop and --schedule plateau need --val-period or --val-steps", "early_stop", "val_period")  # fmt: skip
        if self.resume == "last" and not self.save_dir:
            yield Clash("--resume needs --save-dir, or the path of a checkpoint")
