"""Labelled images in splits, whatever they came from."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from data.errors import DataError
from data.sampling import hold_out

_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?", re.ASCII)


@dataclass(frozen=True, slots=True)
class Sample:
    image: Path | np.ndarray
    label: str
    group: str = ""


@dataclass(frozen=True)
class Source:
    name: str
    splits: dict[str, list[Sample]]
    classes: list[str]
    ordered: bool = False

    def with_order(self, classes: Sequence[str]) -> "Source":
        classes = [class_name(name) for name in classes]
        if twice := sorted({name for name in classes if classes.count(name) > 1}):
            raise DataError(f"--classes names {twice[0]!r} twice")
        used = {sample.label for samples in self.splits.values() for sample in samples}
        if missing := sorted(used - set(classes)):
            raise DataError(f"{self.name}: --classes leaves out {', '.join(map(repr, missing))}")
        if unknown := sorted(set(classes) - set(self.classes)):
            raise DataError(f"{self.name}: --classes names {unknown[0]!r}, which is no class here")
        return replace(self, classes=classes, ordered=True)

    def with_validation(self, share: float, seed: int) -> "Source":
        """Move a stratified share of the training images to `val`."""
        if "val" in self.splits:
            raise DataError(f"{self.name}: it has a validation split already, so drop --val-fraction")
        train = self.splits["train"]
        labels = np.unique([sample.label for sample in train], return_inverse=True)[1]
        groups = np.array([sample.group for sample in train]) if train[0].group else None
        held = hold_out(labels, share, seed, groups)
        if not held.any():
            raise DataError(f"{self.name}: too few images or groups to hold out {share:g} of them")
        kept = [sample for sample, out in zip(train, held, strict=True) if not out]
        moved = [sample for sample, out in zip(train, held, strict=True) if out]
        return replace(self, splits={**self.splits, "train": kept, "val": moved})


def from_named_classes(name: str, splits: dict[str, list[Sample]], empty_classes: Iterable[str] = ()) -> Source:
    """Number the training classes in sorted order, and refuse any other."""
    for split, samples in splits.items():
        if not samples:
            raise DataError(f"{name}: no images for the {split} split")
    trained = {sample.label for sample in splits["train"]}
    for split, samples in splits.items():
        if stranger := next((sample for sample in samples if sample.label not in trained), None):
            raise DataError(
                f"{stranger.image}: the {split} split has the class {stranger.label!r}, which training lacks"
            )
    names = trained | set(empty_classes)
    if all(_NUMBER.fullmatch(name) for name in names):
        return Source(name, splits, sorted(names, key=lambda name: (float(name), name)), ordered=True)
    return Source(name, splits, sorted(names))


def class_name(text: str) -> str:
    # macOS stores accents apart from their letters; the same word must be the same class.
    return unicodedata.normalize("NFC", text.strip())
