"""The options of `train_cifar.py`: the loop's, and those of training a classifier on records."""

from collections.abc import Iterator
from dataclasses import dataclass

from engine.config.option import flag_of, option
from engine.config.settings import AT_LEAST_ONE, COUNT, POSITIVE, SHARE, Settings

METRICS = ("accuracy", "top5", "precision", "recall", "f1", "auc", "kappa", "confusion")
REGRESSIONS = ("mse", "mae", "smooth-l1")
_MINI = ("model=attention_mini",)
_MIXING = ("mix_up", "cutmix")


@dataclass(frozen=True, kw_only=True)
class Config(Settings):
    # fmt: off
    data: str = option("data/cifar10", "Data", "the prefix of the records", free=True)
    batch_size: int = option(32, "Data", "images for each worker", aliases=("-b",), within=AT_LEAST_ONE, free=True)
    workers: int = option(2, "Data", "DALI's threads", aliases=("-j", "--num-workers"), within="[1, 1024]", free=True)
    form: str = option("auto", "Data", "the pipeline and the net's stem; auto takes cifar up to 64 pixels", choices=("auto", "cifar", "imagenet"))
    input_size: int = option(0, "Data", "the side of what the net sees; by default the images' own (cifar) or 224", within="[0, 4096]")
    size_schedule: tuple[int, ...] = option((), "Data", "the side in the first epochs, one number for each", within="[4, 4096]")
    val_ratio: float = option(0.875, "Data", "the share of the shorter side in the validation crop (imagenet form)", within="(0, 1]")
    mean: tuple[float, ...] = option((123.675, 116.28, 103.53), "Data", "taken off each channel; auto takes the manifest's", length=3, bare="auto")
    std: tuple[float, ...] = option((58.395, 57.12, 57.375), "Data", "divides each channel; auto takes the manifest's", within=POSITIVE, length=3, bare="auto")

    model: str = option("attention", "Network", "attention, attention_mini, or a classifier of GluonCV's zoo")
    num_layers: int = option(56, "Network", "the depth", choices=(56, 92, 128, 164, 236, 452), needs=("model=attention",))
    width: float = option(1.0, "Network", "multiplies all channels", within="(0, 16]", needs=("model=attention|attention_mini",))
    masks: bool = option(True, "Network", "0 leaves the trunks alone, for comparison", needs=_MINI)
    whiten: bool = option(False, "Network", "fix the first layer to whiten the training images' patches", needs=_MINI)
    output_scale: float = option(1.0, "Network", "multiplies the outputs", within=POSITIVE, needs=_MINI)
    identity_init: bool = option(False, "Network", "start each 3 x 3 convolution as the identity")
    fused: bool = option(True, "Network", "on a CPU, run our fused operators in place of MXNet's", free=True)
    init_from: str = option("", "Network", "start from this checkpoint's weights, with a new head if the classes differ")
    pretrained: str = option("", "Network", "start from timm's ImageNet weights, or from the .safetensors file or repository given", bare="auto")
    freeze_backbone: bool = option(False, "Network", "train the last layer alone", needs=("init_from", "pretrained"))

    shift: int = option(4, "Augmentation", "the largest random shift in pixels (cifar form)", within="[0, 256]")
    shift_fill: str = option("grey", "Augmentation", "what the shift uncovers: grey, or the nearest pixel (cifar form)", choices=("grey", "edge"), needs=("shift",))
    mirror: bool = option(True, "Augmentation", "mirror half of the images")
    alternate_mirror: bool = option(False, "Augmentation", "mirror each image in every other epoch, not at random", needs=("mirror",))
    vertical_flip: bool = option(False, "Augmentation", "turn half of the images upside down")
    rotation: float = option(0.0, "Augmentation", "the largest random rotation in degrees", within="[0, 180]")
    crop_scale: tuple[float, ...] = option((0.08, 1.0), "Augmentation", "the range of the random crop's area (imagenet form)", within="(0, 1]", length=2)
    crop_aspect: tuple[float, ...] = option((0.75, 1.3333), "Augmentation", "the range of its width over its height (imagenet form)", within=POSITIVE, length=2)
    color_jitter: float = option(0.0, "Augmentation", "vary brightness, contrast and saturation by up to this share", within="[0, 1]")
    auto_augment: str = option("none", "Augmentation", "a policy of DALI's", choices=("none", "randaugment", "trivialaugment"))
    randaugment_ops: int = option(2, "Augmentation", "operations on each image", within="[1, 8]", needs=("auto_augment=randaugment",))
    randaugment_magnitude: int = option(9, "Augmentation", "their strength", within="[0, 30]", needs=("auto_augment=randaugment",))
    random_erase: float = option(0.0, "Augmentation", "the chance of greying out a rectangle", within="[0, 1]")
    mix_up: bool = option(False, "Augmentation", "blend each batch with its reverse")
    alpha: float = option(1.0, "Augmentation", "mix-up draws its share from Beta(alpha, alpha)", within=POSITIVE, needs=("mix_up",))
    cutmix: bool = option(False, "Augmentation", "paste a box from the reversed batch; with --mix-up, half of the batches get each")
    cutmix_alpha: float = option(1.0, "Augmentation", "CutMix draws its share from Beta(alpha, alpha)", within=POSITIVE, needs=("cutmix",))
    mix_share: float = option(0.9, "Augmentation", "the share of the epochs that mix, from the start", within="(0, 1]", needs=_MIXING)

    loss: str = option("cross-entropy", "Loss", "the last three train one output, whose class is the nearest", choices=("cross-entropy", "focal", "kappa", *REGRESSIONS))
    epsilon: float = option(0.0, "Loss", "label smoothing: the true class gets 1 - epsilon, the others share the rest", within=SHARE, needs=("loss=cross-entropy|focal",))
    focal_alpha: float = option(1.0, "Loss", "alpha in -alpha (1 - p)^gamma ln p", within=POSITIVE, needs=("loss=focal",))
    focal_gamma: float = option(2.0, "Loss", "gamma in the same", within=COUNT, needs=("loss=focal",))
    sampling: str = option("uniform", "Loss", "draw by w = largest count / class count, or by f w + 1 - f", choices=("uniform", "balanced", "decaying"))
    loss_weighting: str = option("none", "Loss", "weigh the loss by w, or by f w + 1 - f", choices=("none", "balanced", "decaying"))
    balance_decay: float = option(0.9, "Loss", "f = decay ^ epoch", within="(0, 1)", needs=("sampling=decaying", "loss_weighting=decaying"))
    class_weights: tuple[float, ...] = option((), "Loss", "weigh the loss by these, one for each class", within=POSITIVE)
    metrics: tuple[str, ...] = option(("accuracy",), "Loss", "logged for training and validation; accuracy and the monitored ones always are", choices=METRICS)
    # fmt: on

    def __post_init__(self) -> None:
        object.__setattr__(self, "model", str(self.model).lower())
        super().__post_init__()

    @property
    def is_regression(self) -> bool:
        return self.loss in REGRESSIONS

    @property
    def all_metrics(self) -> list[str]:
        watched = (self.monitor, self.plateau_monitor)
        monitored = [name.removeprefix("train_").removeprefix("val_") for name in watched if name]
        return [name for name in dict.fromkeys(["accuracy", *self.metrics, *monitored]) if name != "loss"]

    def _contradictions(self) -> Iterator[str]:
        yield from super()._contradictions()
        for name in set(self.all_metrics) - set(METRICS):
            yield f"--monitor and --plateau-monitor take loss or {', '.join(METRICS[:-1])}, not {name!r}"
        for name in {"top5", "auc"} & set(self.all_metrics) if self.is_regression else ():
            yield f"the metric {name} needs a score for each class, and --loss {self.loss} gives one output"
        if self.class_weights and self.loss_weighting != "none":
            yield "--class-weights and --loss-weighting both weigh the loss; give one"
        if self.loss == "kappa" and (self.class_weights or self.loss_weighting != "none"):
            yield "--loss kappa scores a whole batch, so --class-weights and --loss-weighting do not apply; use --sampling"
        if self.init_from and self.pretrained:
            yield "--init-from and --pretrained both give the first weights; give one"
        if self.identity_init and (self.init_from or self.pretrained):
            yield "--identity-init would be overwritten by --init-from or --pretrained"
        if self.pretrained and (self.changes("mean") or self.changes("std")):
            yield "--pretrained weights come with their own normalisation; drop --mean and --std"
        if self.freeze_backbone and (self.batch_norm == "sync" or self.optimizer == "muon"):
            yield "--freeze-backbone leaves nothing for --batch-norm sync or --optimizer muon to do"
        if self.freeze_backbone and self.changes("layer_decay"):
            yield "--layer-decay has no effect with --freeze-backbone; give --layer-decay 1"
        if self.batch_norm == "frozen" and self.changes("bias_lr_scale"):
            yield "--bias-lr-scale has no effect with --batch-norm frozen"
        for name in "crop_scale", "crop_aspect":
            if getattr(self, name)[0] > getattr(self, name)[1]:
                yield f"{flag_of(name)} takes the smaller number first"
