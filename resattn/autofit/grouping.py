"""`fit`'s training images: their groups, the tenth that is held out by those, and which of them can be scored."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from resattn.autofit.frozen_backbone import FrozenBackbone
from resattn.base.errors import DataError, EngineError
from resattn.base.messages import say
from resattn.base.outputs import write_output
from resattn.data.dataset import Dataset
from resattn.data.split import Split
from resattn.data.splits.hashes import hashes_of
from resattn.data.splits.held_out_file import held_out_file
from resattn.data.splits.related import Images
from resattn.data.splits.seen import SeenImages
from resattn.data.unlabelled import ConcatSplit
from resattn.distillation import Teacher

_HELD_OUT = "held-out.txt"


@dataclass(frozen=True)
class TrainingImages:
    dataset: Dataset
    groups: np.ndarray  # numbered from 0
    validation_groups: np.ndarray | None  # only where the validation images are whole groups of `train`
    teacher: Teacher | None

    @cached_property
    def split(self) -> Split:
        return self.dataset.for_training()[0]

    @cached_property
    def seen(self) -> np.ndarray:
        """By the backbone, so that their predictions are never out of fold."""
        return self._with_relatives(self.dataset.seen_before)

    @cached_property
    def is_held_out(self) -> np.ndarray:
        """What only a teacher has seen still serves for choices, but for no score and no calibration."""
        return ~(self.seen | self._with_relatives(self.dataset.seen_by_teacher))

    @cached_property
    def blended_targets(self) -> np.ndarray | None:
        """With a teacher: of these images, and then of the unlabelled ones."""
        if not self.teacher:
            return None
        return self.teacher.blended_targets(self.split, ConcatSplit(self.split, self.dataset.unlabelled))

    @cached_property
    def validation(self) -> Split:
        split = self.dataset.for_training()[1]
        return split.with_hashes(hashes_of(split))

    @cached_property
    def known(self) -> SeenImages:
        """All that the final model will have learnt from."""
        return self.dataset.seen_before | self.dataset.seen_by_teacher | SeenImages.of(self.split)

    @cached_property
    def seen_in_validation(self) -> np.ndarray:
        return self.known.among(self.validation)

    def require_held_out(self, folds: int) -> None:
        if folds > (units := len(set(self.groups[self.is_held_out]))):
            which = "" if self.is_held_out.all() else " that --init-from or --teacher has not seen"
            raise EngineError(f"--folds {folds} is more than the {units} distinct training images or groups{which}")
        if not self.is_held_out.any() and self.seen_in_validation.all():
            cause = "the model would have seen every image, or a copy of it, so no score would be true"
            raise DataError(f"{self.dataset.prefix}: {cause}; validate on other images")

    def _with_relatives(self, seen: SeenImages) -> np.ndarray:
        return np.isin(self.groups, self.groups[seen.among(self.split)])


def split_by_groups(backbone: FrozenBackbone, run: Path) -> TrainingImages:
    """Features show more related images than `train` finds, so its tenth is drawn again, and listed in the run.

    The backbone then has that split.
    """
    dataset, whole = backbone.dataset, backbone.dataset.split("train")
    images = Images.of(whole, features=backbone.features.of(whole))
    if dataset.needs_held_out and dataset.validate_on in ("auto", "train"):
        drawn = dataset.draw_held_out(images)
        write_output("fit", run / _HELD_OUT, held_out_file(whole, drawn))
        dataset = replace(dataset, held_out=drawn, validate_on=str(run / _HELD_OUT))
    backbone.use_split(dataset)
    teacher = _open_teacher(backbone)
    if (held := dataset.held_out) is None:
        return TrainingImages(dataset, images.groups, None, teacher)
    trained, validated = np.delete(images.groups, held), images.groups[held]
    groups, is_cut = np.unique(trained, return_inverse=True)[1], np.isin(validated, trained).any()
    return TrainingImages(dataset, groups, None if is_cut else validated, teacher)


def _open_teacher(backbone: FrozenBackbone) -> Teacher | None:
    config, dataset = backbone.config, backbone.dataset
    if not config.teacher:
        return None
    say(*dataset.notes)
    return Teacher(config.teacher, config.teacher_weight, backbone.objective, dataset, backbone.cluster)
