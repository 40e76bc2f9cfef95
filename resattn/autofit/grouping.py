"""`fit`'s groups of related images, and the tenth that it holds out by them."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from resattn.autofit.frozen_backbone import FrozenBackbone
from resattn.data.dataset import Dataset
from resattn.data.splits.held_out_file import held_out_file
from resattn.data.splits.related import Images
from resattn.outputs import write_output

_HELD_OUT = "held-out.txt"


@dataclass(frozen=True)
class Grouped:
    dataset: Dataset
    features: np.ndarray  # of the images that are trained on
    groups: np.ndarray  # of those, numbered from 0
    validation_groups: np.ndarray | None  # only where the validation images are whole groups of `train`


def split_by_groups(backbone: FrozenBackbone, run: Path) -> Grouped:
    """Features show more related images than `train` finds, so its tenth is drawn again, and listed in the run."""
    dataset, whole = backbone.dataset, backbone.dataset.split("train")
    features = backbone.features.of(whole)
    images = Images.of(whole, features=features)
    if dataset.needs_held_out and dataset.validate_on in ("auto", "train"):
        drawn = dataset.draw_held_out(images)
        write_output("fit", run / _HELD_OUT, held_out_file(whole, drawn))
        dataset = replace(dataset, held_out=drawn, validate_on=str(run / _HELD_OUT))
    if (held := dataset.held_out) is None:
        return Grouped(dataset, features, images.groups, None)
    trained, validated = np.delete(images.groups, held), images.groups[held]
    groups, is_cut = np.unique(trained, return_inverse=True)[1], np.isin(validated, trained).any()
    return Grouped(dataset, np.delete(features, held, axis=0), groups, None if is_cut else validated)
