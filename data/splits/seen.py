"""The images that some weights were trained on. What published weights saw before that is not counted."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from resattn.data.split import Split
from resattn.data.splits.copies import copy_radius, has_contradicting_copies, has_copy
from resattn.data.splits.hashes import HASH_LENGTH, hashes_of, unique_hashes


@dataclass(frozen=True)
class SeenImages:
    """A checkpoint stores these fields under their names."""

    hashes: np.ndarray = field(default_factory=lambda: np.zeros((0, HASH_LENGTH), np.int16))
    radii: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))  # within which lie each image's copies
    groups: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # the user's, as `Split.group_ids`
    is_complete: bool = True  # False if the weights may have seen others too

    @staticmethod
    def of(split: Split) -> "SeenImages":
        hashes, groups = hashes_of(split), np.unique(split.group_ids)
        radii = np.full(len(hashes), copy_radius(hashes, split.strata), np.float32)
        return SeenImages(hashes, radii, groups[groups != 0])

    @staticmethod
    def from_arrays(arrays: Mapping[str, np.ndarray]) -> "SeenImages":
        """Checkpoints up to release 2.1 have no radii and no groups."""
        hashes = arrays["hashes"]
        radii = arrays["radii"] if "radii" in arrays else np.full(len(hashes), copy_radius(hashes), np.float32)
        return SeenImages(hashes, radii, arrays.get("groups", np.zeros(0, np.int64)), bool(arrays["is_complete"]))

    def __or__(self, other: "SeenImages") -> "SeenImages":
        hashes, radii = np.concatenate([self.hashes, other.hashes]), np.concatenate([self.radii, other.radii])
        firsts, groups = unique_hashes(hashes)[0], np.union1d(self.groups, other.groups)
        return SeenImages(hashes[firsts], radii[firsts], groups, self.is_complete and other.is_complete)

    def among(self, split: Split) -> np.ndarray:
        """Mark these images, their copies, and the other images of their groups."""
        found = np.isin(split.group_ids, self.groups)
        if not len(self.hashes):
            return found
        hashes = hashes_of(split)
        # The training images alone may not have shown that the camera is fixed.
        radii = np.zeros_like(self.radii) if has_contradicting_copies(hashes, split.strata) else self.radii
        for radius in np.unique(radii).tolist():
            found |= has_copy(hashes, self.hashes[radii == radius], radius)
        return found
