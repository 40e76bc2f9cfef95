"""A classifier's description: enough to build it again and to feed it as in validation."""

from dataclasses import asdict, dataclass
from typing import Any

from data.dataset import Dataset
from data.graph import View
from data.images import Storage
from engine.config.classifier import Config
from engine.config.option import flag_of
from engine.errors import EngineError
from engine.record.checkpoint import Checkpoint
from net.weights import IMAGENET_MEAN, IMAGENET_STD
from net.zoo import Architecture

PHOTO_SIZE = 224


@dataclass(frozen=True)
class Description:
    classes: list[str]
    architecture: Architecture
    view: View
    storage: Storage

    def to_plain(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def of(checkpoint: Checkpoint) -> "Description":
        info = checkpoint.info
        if "architecture" not in info:
            raise EngineError(f"{checkpoint.path}: this net is a program's own; load its net.params in that program")
        view: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value for name, value in info["view"].items()
        }
        return Description(
            info["classes"], Architecture(**info["architecture"]), View(**view), Storage(**info["storage"])
        )


def describe(config: Config, dataset: Dataset) -> Description:
    """Settle what the config leaves to the data, and refuse what does not fit it."""
    photo = not dataset.is_small if config.form == "auto" else config.form == "imagenet"
    for name in ("shift", "shift_fill") if photo else ("val_ratio", "crop_scale", "crop_aspect"):
        if config.changes(name):
            raise EngineError(
                f"{flag_of(name)} has no effect in the {'imagenet' if photo else 'cifar'} form; see --form"
            )
    classes = len(dataset.classes)
    if classes < 2:
        raise EngineError(f"{dataset.prefix}: it has one class, so there is nothing to learn")
    if config.class_weights and len(config.class_weights) != classes:
        raise EngineError(
            f"--class-weights has {len(config.class_weights)} numbers, and {dataset.prefix} has {classes} classes"
        )
    if not dataset.ordered and (config.is_regression or config.loss == "kappa" or "kappa" in config.all_metrics):
        culprit = f"--loss {config.loss}" if config.is_regression or config.loss == "kappa" else "the metric kappa"
        raise EngineError(
            f"{culprit} needs the classes in order, and {dataset.prefix} has names; pack it with --classes"
        )
    side = config.input_size or (PHOTO_SIZE if photo else 0)
    height, width = (side, side) if side else dataset.typical_size
    view = View((height, width), *_normalisation(config, dataset), photo, config.val_ratio if photo else 1.0)
    outputs = 1 if config.is_regression else classes
    architecture = Architecture(
        config.model, outputs, photo, config.num_layers, config.width, config.masks, config.output_scale
    )
    return Description(dataset.classes, architecture, view, dataset.storage)


def _normalisation(config: Config, dataset: Dataset) -> tuple[tuple[float, ...], tuple[float, ...]]:
    if config.pretrained:
        return IMAGENET_MEAN, IMAGENET_STD
    if config.mean and config.std:
        return config.mean, config.std
    if not dataset.manifest:
        raise EngineError(f"{dataset.prefix}.json: no such manifest, so --mean and --std need numbers in place of auto")
    # A channel that never varies would divide by zero.
    return config.mean or tuple(dataset.manifest.mean), config.std or tuple(
        max(std, 1.0) for std in dataset.manifest.std
    )
