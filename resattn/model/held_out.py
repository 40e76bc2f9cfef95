"""Which images a checkpoint was trained on, and so which ones may be called held out."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from resattn.base.checkpoint_files import IMAGES
from resattn.base.errors import DataError, EngineError
from resattn.data.dataset import HELD_OUT, HELD_OUT_FRACTION, Dataset, open_dataset
from resattn.data.split import Split
from resattn.data.splits.drawing import hold_out_by_position
from resattn.data.splits.seen import SeenImages
from resattn.model.checkpoint import Checkpoint, find_checkpoint, pack_arrays, read_checkpoint, unpack_arrays

# As a checkpoint's `identity` names the splits' fingerprints.
TRAINING_DATA, VALIDATION_DATA = "the training data (--data)", "the validation data (--data)"
_MOST_ANCESTORS = 20  # a folder may have been replaced by a run that started from it


def images_file(seen: SeenImages, held_out: np.ndarray | None) -> bytes:
    """A checkpoint's IMAGES."""
    return pack_arrays(vars(seen) | ({} if held_out is None else {"held_out": held_out}))


def seen_by(checkpoint: Checkpoint, nearby: Sequence[Dataset] = (), depth: int = 0) -> SeenImages:
    """Formats 1 and 2 hold no list. Their images are looked for in `nearby` and where the run read them."""
    seen = _listed_or_traced(checkpoint, nearby, depth)
    # A crop is not recognised as a copy, so packing with another --center-crop hides what was seen.
    was_cropped = checkpoint.info.get("storage", {}).get("center_crop", False)
    return seen if all(each.storage.center_crop == was_cropped for each in nearby) else replace(seen, is_complete=False)


def _listed_or_traced(checkpoint: Checkpoint, nearby: Sequence[Dataset], depth: int) -> SeenImages:
    if IMAGES in checkpoint.files:
        return SeenImages.from_arrays(unpack_arrays(checkpoint.files[IMAGES]))
    info, seen = checkpoint.info, SeenImages(is_complete=False)
    candidates = list(nearby)
    with suppress(DataError, OSError, KeyError):
        candidates.append(open_dataset(info["data"]))
    if dataset := next(filter(None, (as_trained(each, checkpoint) for each in candidates)), None):
        seen = SeenImages.of(dataset.for_training()[0])
    if parent := info["options"].get("init_from"):
        with suppress(EngineError, OSError):
            if depth < _MOST_ANCESTORS:
                return seen | seen_by(read_checkpoint(find_checkpoint(parent)), nearby, depth + 1)
        return replace(seen, is_complete=False)
    return seen


def as_trained(dataset: Dataset, checkpoint: Checkpoint) -> Dataset | None:
    """The set with the checkpoint's own split and channel order, if these are the records that it was trained on."""
    if not (train := dataset.splits.get("train")):
        return None
    dataset = replace(dataset, validate_on=checkpoint.info["options"].get("validate_on", "auto"))
    if dataset.validation_name not in (HELD_OUT, *dataset.splits):
        return None
    if dataset.needs_held_out:
        if IMAGES in checkpoint.files:
            held = unpack_arrays(checkpoint.files[IMAGES]).get("held_out", np.zeros(0, int))
        else:
            held = np.flatnonzero(hold_out_by_position(train.strata, HELD_OUT_FRACTION, 0, train.groups))
        if not len(held) or held.max() >= len(train):
            return None
        dataset = replace(dataset, held_out=held)
    if not has_fingerprint(checkpoint.info, TRAINING_DATA, dataset.for_training()[0]):
        return None
    return replace(dataset, stored_bgr=checkpoint.info.get("stored_bgr"))


def has_fingerprint(info: dict[str, Any], role: str, split: Split) -> bool:
    return bool(info.get("identity", {}).get(role) == split.fingerprint())
