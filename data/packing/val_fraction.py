"""`--val-fraction`: move some training images to `val` before they are packed."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from resattn.base.errors import DataError
from resattn.data.images import Storage, deep_values, has_deep_pixels, store
from resattn.data.packing.plan import Plan
from resattn.data.pixels import extremes, range_for
from resattn.data.records.record_writer import map_in_order
from resattn.data.sources.table import Stored
from resattn.data.split import group_id
from resattn.data.splits.drawing import hold_out
from resattn.data.splits.hashes import hash_of_pixels, perceptual_hash
from resattn.data.splits.related import Images


def with_validation(plan: Plan, fraction: float, seed: int, processes: int) -> Plan:
    if "val" in plan.splits:
        raise DataError(f"{plan.table.name}: it has a validation split already, so drop --val-fraction")
    train, rows = plan.splits["train"], plan.table.rows
    present = [at for at in train.tolist() if not rows[at].missing]
    with closing(map_in_order(_hash_each, [rows[at].image for at in present], processes, "finding copies")) as found:
        hashes = {at: each for at, each in zip(present, found, strict=True) if each is not None}
    if not hashes:  # packing says why
        return plan
    readable = np.array(list(hashes))
    groups = np.array([group_id(rows[at].group) if rows[at].group else 0 for at in readable])
    labels = plan.form.decode(plan.targets.values[readable], plan.targets.names)
    images = Images(np.stack(list(hashes.values())), plan.form.strata(labels), groups, labels=labels)
    held = readable[hold_out(images, fraction, seed)]
    if not len(held):
        raise DataError(f"{plan.table.name}: too few distinct images or groups to hold out {fraction:g} of them")
    return replace(plan, splits={**plan.splits, "train": train[~np.isin(train, held)], "val": held})


def _hash_each(images: Sequence[Stored | np.ndarray]) -> list[np.ndarray | None]:
    return list(map(_hash, images))


def _hash(image: Stored | np.ndarray) -> np.ndarray | None:
    try:
        original = image if isinstance(image, np.ndarray) else image.read()
        is_deep = has_deep_pixels(original)
        if isinstance(original, bytes) and not is_deep:
            return perceptual_hash(original)
        # The set's pixel range is not known yet, and 12 of 16 bits would look almost black.
        found = extremes(deep_values(original)) if is_deep else None
        own_range = range_for(*found) if found else None
        _, pixels = store(original, Storage(pixel_range=own_range))
        return hash_of_pixels(pixels)
    except DataError:
        return None
