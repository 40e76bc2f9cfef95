"""The options of `train_cifar.py`: the loop's, and those of training a net on records."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

from annotated_types import Interval

from resattn.base.user_code.part import is_own
from resattn.config.option import (
    OWN_FILE,
    Decay,
    Factor,
    Fraction,
    Is,
    NonNegativeFloat,
    Option,
    PositiveFloat,
    PositiveInt,
    Probability,
    Size,
    SwitchOrAuto,
    flag_of,
    kwargs_of,
    option,
)
from resattn.config.settings import Clash, Settings
from resattn.data.targets.registry import FORMS
from resattn.net import registry
from resattn.objectives.registry import LOSSES, METRICS, OBJECTIVES

if TYPE_CHECKING:
    TaskName = str
    MetricName = str
else:
    TaskName, MetricName = Literal[("auto", *FORMS)], Literal[METRICS]

Class = TypeVar("Class", bound=type)
_BUILT_IN_LOSS = Option("loss", Literal[("auto", *LOSSES)])
_MIXING = (Is("mix_up"), Is("cutmix"))


def _with_the_nets_options(config: Class) -> Class:
    """Each net's own options follow `model`. With `init_from`, the checkpoint may bring the net that takes them."""
    declared = list(config.__annotations__.items())
    after = list(config.__annotations__).index("model") + 1
    declared[after:after] = [(name, each.type) for name, each in registry.OPTIONS.items()]
    config.__annotations__ = dict(declared)
    for name, each in registry.OPTIONS.items():
        needs = Is("model", *registry.nets_with(name), called=each.nets), Is("init_from")
        setattr(config, name, option(each.default, "Network", each.help, needs=needs))
    return config


@dataclass(frozen=True, kw_only=True)
@_with_the_nets_options
class Config(Settings):
    # fmt: off
    data: str = option("data/cifar10", "Data", "the path prefix of the packed records", may_change=True)
    task: TaskName = option("auto", "Data", "the kind of target; needed only if the records have no manifest and their labels do not show it", may_change=True)
    validate_on: str = option("auto", "Data", "auto takes val, else test, else a tenth of train; or test; or train, for that tenth; or the held-out.txt of a run of fit", may_change=True)
    batch_size: PositiveInt = option(32, "Data", "the batch size per worker", aliases=("-b",), may_change=True)
    label_noise: Probability = option(0.0, "Data", "the fraction of training images that get a random wrong class, fixed by --seed")
    workers: Annotated[int, Interval(ge=1, le=1024)] = option(2, "Data", "the number of DALI's data-loading threads", aliases=("-j", "--num-workers"), may_change=True)
    form: Literal["auto", "cifar", "imagenet"] = option("auto", "Data", "selects the preprocessing and the net's stem; auto is cifar for images of up to 64 pixels")
    input_size: Size = option(0, "Data", "the net's input size, as one side or HEIGHTxWIDTH; by default the images' size (cifar form) or 224")
    size_schedule: tuple[Annotated[int, Interval(ge=4, le=4096)], ...] = option((), "Data", "progressive resizing: the input's shorter side in each of the first epochs")
    val_ratio: Fraction = option(0.875, "Data", "the fraction of the resized image that the validation crop keeps, timm's crop_pct (imagenet form)")
    crop_mode: Literal["center", "squash", "border"] = option("center", "Data", "how an image of another aspect ratio fits the input, as in timm; with --val-ratio 1, squash and border show all of it")
    interpolation: Literal["auto", "bilinear", "bicubic"] = option("auto", "Data", "the resize filter; auto takes that of the initial weights, or else bicubic (cifar) or bilinear")
    bgr: bool = option(False, "Data", "the net sees red and blue swapped, as the 2019 converter stored them; CIFAR's records are recognised, and others without a manifest are taken to be so already")
    mean: tuple[float, float, float] = option((123.675, 116.28, 103.53), "Data", "subtracted from each channel, on the 0 to 255 scale; auto takes the manifest's", auto="auto")
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = option((58.395, 57.12, 57.375), "Data", "divides each channel, on the same scale; auto takes the manifest's", auto="auto")

    model: str = option("attention", "Network", "a net that `resattn models` lists, a classifier from GluonCV's model zoo, or your own as FILE.py:FUNCTION")
    model_kwargs: tuple[str, ...] = kwargs_of("model", "Network")
    identity_init: bool = option(False, "Network", "initialise each 3 x 3 convolution as the identity (Dirac)")
    fused: bool = option(True, "Network", "on a CPU, run our fused operators in place of MXNet's", may_change=True)
    bfloat16: SwitchOrAuto = option(False, "Network", "on a CPU, multiply and store feature maps in bfloat16, and sum in float32; auto does so where it is faster", needs=(Is("fused"),), may_change=True)
    pretrained: str = option("", "Network", "load the net's pretrained weights, or those in the .safetensors file or repository given", auto="auto")
    new_head: bool = option(False, "Network", "reinitialise the last layer even if the classes are the same", needs=(Is("init_from"),))
    probe: NonNegativeFloat = option(0.0, "Network", "initialise the last layer by a linear probe of the frozen features, with this L2 penalty", needs=(Is("init_from"), Is("pretrained")))
    freeze_backbone: bool = option(False, "Network", "train only the last layer", needs=(Is("init_from"), Is("pretrained")))

    shift: Annotated[int, Interval(ge=0, le=256)] = option(4, "Augmentation", "the padding in pixels before the random crop (cifar form)")
    shift_fill: Literal["grey", "edge"] = option("grey", "Augmentation", "pad with grey, or repeat the edge pixels (cifar form)", needs=(Is("shift"),))
    mirror: bool = option(True, "Augmentation", "random horizontal flip")
    alternate_mirror: bool = option(False, "Augmentation", "flip each image in every other epoch instead of at random", needs=(Is("mirror"),))
    vertical_flip: bool = option(False, "Augmentation", "random vertical flip")
    rotation: Annotated[float, Interval(ge=0, le=180)] = option(0.0, "Augmentation", "the largest random rotation in degrees")
    crop_scale: tuple[Fraction, Fraction] = option((0.08, 1.0), "Augmentation", "the random resized crop's range of areas (imagenet form)")
    crop_aspect: tuple[PositiveFloat, PositiveFloat] = option((0.75, 1.3333), "Augmentation", "the random resized crop's range of aspect ratios (imagenet form)")
    color_jitter: Probability = option(0.0, "Augmentation", "vary brightness, contrast and saturation by up to this fraction")
    auto_augment: Literal["none", "randaugment", "trivialaugment"] = option("none", "Augmentation", "an automatic augmentation policy")
    randaugment_ops: Annotated[int, Interval(ge=1, le=8)] = option(2, "Augmentation", "RandAugment's operations per image", needs=(Is("auto_augment", "randaugment"),))
    randaugment_magnitude: Annotated[int, Interval(ge=0, le=30)] = option(9, "Augmentation", "RandAugment's magnitude", needs=(Is("auto_augment", "randaugment"),))
    random_erase: Probability = option(0.0, "Augmentation", "random erasing: the probability of filling a rectangle with grey")
    augment: str = option("", "Augmentation", "FILE.py:FUNCTION of your own, which applies DALI's operators after those above")
    augment_kwargs: tuple[str, ...] = kwargs_of("augment", "Augmentation")
    mix_up: bool = option(False, "Augmentation", "mix-up: blend each batch and its targets with the same batch reversed")
    alpha: PositiveFloat = option(1.0, "Augmentation", "mix-up draws lambda from Beta(alpha, alpha)", needs=(Is("mix_up"),))
    cutmix: bool = option(False, "Augmentation", "CutMix: paste a box from the reversed batch; with --mix-up, each batch gets one of the two at random")
    cutmix_alpha: PositiveFloat = option(1.0, "Augmentation", "CutMix draws lambda from Beta(alpha, alpha)", needs=(Is("cutmix"),))
    mix_share: Fraction = option(0.9, "Augmentation", "mix-up and CutMix stop after this fraction of the epochs", needs=_MIXING)

    loss: str = option("auto", "Loss", f"{', '.join(LOSSES)}, or your own as FILE.py:FUNCTION. auto is cross-entropy, or mse for real numbers. On ordered classes, mse, mae and smooth-l1 train one output, which is rounded to a class")
    loss_kwargs: tuple[str, ...] = kwargs_of("loss", "Loss")
    epsilon: Decay = option(0.0, "Loss", "label smoothing: the true class gets 1 - epsilon, the others share the rest", needs=(Is("loss", "auto", "cross-entropy", "focal", OWN_FILE),))
    focal_alpha: PositiveFloat = option(1.0, "Loss", "alpha in the focal loss, -alpha (1 - p)^gamma ln p", needs=(Is("loss", "focal"),))
    focal_gamma: NonNegativeFloat = option(2.0, "Loss", "gamma in the focal loss", needs=(Is("loss", "focal"),))
    sampling: Literal["uniform", "balanced", "decaying"] = option("uniform", "Loss", "balanced samples each class with weight w = largest class count / its count; decaying uses f w + 1 - f")
    loss_weighting: Literal["none", "balanced", "decaying"] = option("none", "Loss", "weight each class's loss, with the same weights as --sampling")
    balance_decay: Factor = option(0.9, "Loss", "sets f = decay ^ epoch in the decaying class weights", needs=(Is("sampling", "decaying"), Is("loss_weighting", "decaying")))
    class_weights: tuple[PositiveFloat, ...] = option((), "Loss", "the loss weights, one for each class")
    temperature: PositiveFloat = option(1.0, "Loss", "divides the logits before they become probabilities; it does not affect the loss")
    thresholds: tuple[Factor, ...] = option((), "Loss", "for each tag, the probability above which it is predicted; by default 0.5")
    metrics: tuple[MetricName, ...] = option((), "Loss", "further metrics to log for training and validation")
    tta: bool = option(False, "Loss", "at the end, also score the last weights with test-time augmentation, as evaluate --tta does", may_change=True)
    log_masks: bool = option(False, "Loss", "at each validation, log the mean and the standard deviation of each stage's attention mask", may_change=True)

    teacher: str = option("", "Distillation", "a run whose predictions are blended into the targets; every worker must be able to read it")
    teacher_weight: Probability = option(0.5, "Distillation", "the weight of the teacher's prediction in a labelled image's target", needs=(Is("teacher"),))
    teacher_cache: bool = option(False, "Distillation", "run the teacher once on the plain images, instead of on each augmented batch", needs=(Is("teacher"),))
    unlabelled: str = option("", "Distillation", "a folder or archive of more training images, which the teacher labels", aliases=("--unlabeled",), needs=(Is("teacher"),))
    # fmt: on

    @property
    def net_options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in registry.OPTIONS}

    @property
    def has_own_loss(self) -> bool:
        return is_own(self.loss)

    @property
    def built_in_loss(self) -> str:
        """Beside a loss of the user's own, validation and the probe use the default one."""
        return "auto" if self.has_own_loss else self.loss

    @property
    def wanted_metrics(self) -> list[str]:
        watched = (self.monitor, self.plateau_monitor)
        monitored = [name.removeprefix("train_").removeprefix("val_") for name in watched if name]
        return [name for name in dict.fromkeys([*self.metrics, *monitored]) if name != "loss"]

    def _read_values(self) -> None:
        super()._read_values()
        vars(self)["model"] = registry.canonical(self.model)
        if self.validate_on.lower() in ("auto", "test", "train"):
            vars(self)["validate_on"] = self.validate_on.lower()
        vars(self)["loss"] = _BUILT_IN_LOSS.read(self.loss)

    def _clashes(self) -> Iterator[Clash]:
        yield from super()._clashes()
        yield from self._metric_clashes()
        if self.augment and not is_own(self.augment):
            yield Clash(f"--augment is {self.augment!r}, and takes FILE.py:FUNCTION")
        for first, second, why in [
            ("class_weights", "loss_weighting", "both weigh the loss"),
            ("init_from", "pretrained", "both set the initial weights"),
            ("identity_init", "init_from", "both set the initial weights"),
            ("identity_init", "pretrained", "both set the initial weights"),
        ]:
            if self.changes(first) and self.changes(second):
                yield Clash(f"{flag_of(first)} and {flag_of(second)} {why}; give one", first, second)
        is_constant = self.loss_weighting != "decaying"
        for name, has_no_effect, cause in [
            ("class_weights", self.loss == "kappa", "--loss kappa, which scores a whole batch; use --sampling"),
            ("loss_weighting", self.loss == "kappa", "--loss kappa, which scores a whole batch; use --sampling"),
            ("batch_norm", self.freeze_backbone and self.batch_norm == "sync", "--freeze-backbone"),
            ("optimizer", self.freeze_backbone and self.optimizer == "muon", "--freeze-backbone"),
            ("add_masks", self.freeze_backbone and self.pretrained, "--freeze-backbone"),
            ("bfloat16", self.batch_norm == "sync", "--batch-norm sync, which runs on MXNet's operators"),
            ("layer_decay", self.freeze_backbone, "--freeze-backbone"),
            ("bias_lr_scale", self.batch_norm == "frozen", "--batch-norm frozen"),
            ("loss", self.has_own_loss and not self.takes_steps, "--epochs 0"),
            ("teacher", not (self.takes_steps or self.probe), "--epochs 0"),
            ("teacher_cache", not self.takes_steps, "--epochs 0"),
            ("teacher", not (self.teacher_weight or self.unlabelled), "--teacher-weight 0 and no --unlabelled"),
            ("sampling", self.unlabelled, "--unlabelled, whose images have no class to draw by"),
            ("class_weights", not (self.takes_steps or self.probe), "--epochs 0"),
            ("loss_weighting", not (self.takes_steps or (self.probe and is_constant)), "--epochs 0"),
            ("label_noise", not (self.takes_steps or self.probe), "--epochs 0"),
            *(
                (name, not getattr(self, each.switch), f"{flag_of(each.switch)} 0")
                for name, each in registry.OPTIONS.items()
                if each.switch
            ),
        ]:
            if has_no_effect and self.changes(name):
                yield Clash(f"{flag_of(name)} has no effect with {cause}", name)
        for name in "crop_scale", "crop_aspect":
            if getattr(self, name)[0] > getattr(self, name)[1]:
                yield Clash(f"{flag_of(name)} takes the smaller number first")

    def _metric_clashes(self) -> Iterator[Clash]:
        kinds = [kind for kind in OBJECTIVES if self.built_in_loss in ("auto", *kind.losses)]
        for name in self.wanted_metrics:
            if name not in METRICS:
                yield Clash(f"--monitor and --plateau-monitor take loss or one of --metrics, not {name!r}")
            elif not any(name in kind.metric_names for kind in kinds):
                flag = "metrics" if name in self.metrics else "monitor"
                yield Clash(f"{flag_of(flag)}: {name} cannot be measured with --loss {self.loss}", flag)
