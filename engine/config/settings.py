"""The options of the training loop, whatever it trains."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from engine.config.option import option, options_of
from engine.errors import EngineError

POSITIVE, COUNT, AT_LEAST_ONE, SHARE = "(0, inf)", "[0, inf)", "[1, inf)", "[0, 1)"
_PLATEAU = ("schedule=plateau",)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Checked when it is made: each value has its type and range, and no two contradict each other."""

    # fmt: off
    seed: int = option(0, "Run", "decides the first weights, the order, the augmentation and the mixing", within="[0, 2147483647]")
    device: str = option("auto", "Run", "auto, cpu or gpu:N", free=True)
    log_dir: str = option("./logs", "Run", "where rank 0 writes the log", free=True)
    save_dir: str = option("", "Run", "the run's folder; by default a new runs/<log name>", free=True)
    resume: str = option("", "Run", "continue the run in --save-dir, or from the checkpoint given", bare="last", free=True)
    tensorboard: bool = option(True, "Run", "write TensorBoard events", free=True)
    profile: bool = option(False, "Run", "trace a few steps, and log where their time went", free=True)

    epochs: int = option(200, "Length", "the length of the run", within=AT_LEAST_ONE, free=True)
    steps: int = option(0, "Length", "the length in updates, in place of --epochs", within=COUNT, free=True)
    accumulate: int = option(1, "Length", "batches whose gradients are averaged for one update", within=AT_LEAST_ONE, free=True)
    val_period: int = option(1, "Length", "validate every N epochs, and at the end; 0 for the end alone", within=COUNT)
    val_steps: int = option(0, "Length", "also validate every N steps", within=COUNT)
    log_period: int = option(1, "Length", "log every Nth epoch, and the last; metrics.jsonl has them all", within=AT_LEAST_ONE, free=True)
    log_steps: int = option(0, "Length", "also log the epoch so far every N steps", within=COUNT, free=True)
    save_period: int = option(10, "Length", "keep the checkpoint of every Nth epoch; 0 for none", within=COUNT, free=True)
    save_steps: int = option(0, "Length", "also save and keep a checkpoint every N steps", within=COUNT, free=True)
    keep_last: int = option(0, "Length", "keep only the newest K periodic checkpoints; 0 for all", within=COUNT, needs=("save_period", "save_steps"), free=True)
    monitor: str = option("", "Length", "the value that picks best/: loss or a metric; by default the first metric")
    early_stop: int = option(0, "Length", "stop after N validations in a row without a new best", within=COUNT, free=True)

    optimizer: str = option("nag", "Optimizer", "muon orthogonalises the convolutions' updates and leaves the rest to nag", choices=("nag", "sgd", "adam", "adamw", "muon"))
    lr: float = option(0.1, "Optimizer", "the learning rate after the warm-up", aliases=("--learning-rate",), within=POSITIVE)
    momentum: float = option(0.9, "Optimizer", "the momentum", within=SHARE, needs=("optimizer=nag|sgd|muon",))
    betas: tuple[float, ...] = option((0.9, 0.999), "Optimizer", "the decay of Adam's two averages", within=SHARE, length=2, needs=("optimizer=adam|adamw",))
    muon_lr: float = option(0.2, "Optimizer", "the convolutions' rate, which follows the schedule of --lr", within=POSITIVE, needs=("optimizer=muon",))
    muon_momentum: float = option(0.6, "Optimizer", "the convolutions' momentum", within=SHARE, needs=("optimizer=muon",))
    weight_decay: float = option(1e-4, "Optimizer", "added to the gradient, or with adamw taken off the weights", aliases=("--wd",), within=COUNT)
    no_wd: bool = option(False, "Optimizer", "no weight decay on BatchNorm and biases", needs=("weight_decay",))
    bias_lr_scale: float = option(1.0, "Optimizer", "multiplies the rate of BatchNorm's biases", within=POSITIVE)
    layer_decay: float = option(1.0, "Optimizer", "for fine-tuning: each convolution or dense layer learns at this share of the next one's rate", within="(0, 1]")
    clip_norm: float = option(0.0, "Optimizer", "the largest global norm of the gradients, after the exchange", within=COUNT)
    ema: float = option(0.0, "Optimizer", "the decay of a moving average of the weights, which is validated and saved", within=SHARE)
    base_batch: int = option(0, "Optimizer", "multiply the rate by the global batch over this one", within=COUNT)
    legacy_scaling: bool = option(False, "Optimizer", "take --lr and --wd as the 2019 script does")
    float16: bool = option(False, "Optimizer", "compute in float16 on a GPU, with float32 master weights and loss scaling", free=True)
    compression: str = option("none", "Optimizer", "how BytePS compresses gradients", choices=("none", "fp16", "onebit", "topk"))
    topk_share: float = option(0.01, "Optimizer", "the share of the gradients that is sent", within="(0, 0.5)", needs=("compression=topk",))
    batch_norm: str = option("local", "Optimizer", "each worker's own batch, all workers' together, or fixed statistics and weights", choices=("local", "sync", "frozen"))

    schedule: str = option("cosine", "Schedule", "the rate after the warm-up", choices=("cosine", "cosine-clipped", "linear", "step", "milestones", "exponential", "constant", "plateau"))
    warmup_epochs: float = option(5.0, "Schedule", "rise linearly from 1% of the rate for this long", within=COUNT)
    min_lr: float = option(1e-8, "Schedule", "where cosine and linear end, and the floor of the others", within=COUNT, needs=("schedule=cosine|cosine-clipped|linear|step|milestones|exponential|plateau",))
    lr_factor: float = option(0.1, "Schedule", "multiplies the rate at each drop; with exponential, each epoch", within="(0, 1)", needs=("schedule=step|milestones|exponential|plateau",))
    lr_period: int = option(30, "Schedule", "epochs between drops, counted from the run's start", within=AT_LEAST_ONE, needs=("schedule=step",))
    milestones: tuple[int, ...] = option((), "Schedule", "the epochs at which the rate drops", within=AT_LEAST_ONE, needs=("schedule=milestones",))
    plateau_patience: int = option(10, "Schedule", "validations without progress that are let pass", within=COUNT, needs=_PLATEAU)
    plateau_threshold: float = option(1e-4, "Schedule", "the relative gain that counts as progress", within=SHARE, needs=_PLATEAU)
    plateau_monitor: str = option("", "Schedule", "the value watched, such as loss, f1 or train_loss; by default --monitor", needs=_PLATEAU)
    # fmt: on

    def __post_init__(self) -> None:
        options = options_of(type(self))
        for name, each in options.items():
            object.__setattr__(self, name, each.read(getattr(self, name)))
        for name in "device", "monitor", "plateau_monitor":
            object.__setattr__(self, name, getattr(self, name).lower().replace("-", "_"))
        for name, each in options.items():
            if self.changes(name) and not each.applies(vars(self)):
                raise EngineError(f"{each.flag} has no effect without {each.requirement()}")
        for contradiction in self._contradictions():
            raise EngineError(contradiction)

    def changes(self, name: str) -> bool:
        """Whether the option differs from its default."""
        return bool(getattr(self, name) != getattr(type(self), name))

    def _contradictions(self) -> Iterator[str]:
        if not re.fullmatch(r"auto|cpu|gpu(:\d+)?", self.device):
            yield f"--device is {self.device!r}, and takes auto, cpu or gpu:N"
        if self.steps and self.changes("epochs"):
            yield "--steps and --epochs both set the length; give one"
        if self.schedule == "milestones" and not self.milestones:
            yield "--schedule milestones needs --milestones"
        if self.schedule == "exponential" and not self.changes("lr_factor"):
            yield "--schedule exponential needs an --lr-factor for each epoch, such as 0.97"
        if self.min_lr > self.lr:
            yield "--min-lr is above --lr"
        if self.legacy_scaling and self.base_batch:
            yield "--legacy-scaling and --base-batch both rescale --lr; give one"
        if self.legacy_scaling and self.optimizer not in ("nag", "sgd"):
            yield f"--legacy-scaling has no meaning for --optimizer {self.optimizer}"
        if self.float16 and self.compression in ("onebit", "topk"):
            yield f"--float16 and --compression {self.compression} clash: an overflow would stay in the error feedback"
        if (self.early_stop or self.schedule == "plateau") and not (self.val_period or self.val_steps):
            yield "--early-stop and --schedule plateau need --val-period or --val-steps"
        if self.resume == "last" and not self.save_dir:
            yield "--resume needs --save-dir, or the path of a checkpoint"
