"""Groups of related images: bursts, video frames, augmented copies, and the user's own groups."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from resattn.data.split import Split
from resattn.data.splits.copies import copy_radius, group_copies
from resattn.data.splits.hashes import MIRROR_SIGNS, hashes_of
from resattn.data.splits.linkage import average_linkage, join_groups
from resattn.data.splits.neighbours import nearest_neighbours
from resattn.data.splits.similarity import NEIGHBOURS, Similarity

_CLOSE, _VERY_CLOSE = 0.65, 0.5  # as `Similarity` measures distances
_LOOSEST = 0.7  # of the cosine that unrelated images reach by chance
_MANY_CONTRADICTIONS = 0.2  # of the images, whose nearest neighbour has another label


class _Evidence(NamedTuple):
    """What it takes to call images related."""

    twin: float  # an image with so near a neighbour has a relative
    many: float  # if this fraction of the images have a close one, the others probably have relatives too
    leaks: float  # the fraction of another split's images that are very close to a training image
    dimensions: int = 0  # in fewer, the images of a class are close to each other by chance


# A good backbone also puts two photos of one breed close together, so its features need stronger evidence.
_OF_HASHES = _Evidence(twin=_CLOSE, many=0.25, leaks=0.15)
_OF_FEATURES = _Evidence(twin=0.35, many=0.6, leaks=0.5, dimensions=24)


def has_many_relatives(groups: int, images: int) -> bool:
    """Whether the groups are worth a mention."""
    return groups < 0.9 * images


@dataclass(frozen=True)
class Images:
    """What is known of some images. Without a backbone's `features`, their hashes serve as tiny thumbnails."""

    hashes: np.ndarray
    strata: np.ndarray
    own_groups: np.ndarray  # the user's; 0 for an image in none
    features: np.ndarray | None = None
    labels: np.ndarray | None = None  # a row of tags or numbers says more than a stratum

    @staticmethod
    def of(*splits: Split, features: np.ndarray | None = None, labels: np.ndarray | None = None) -> "Images":
        """Of several splits in turn. `labels` replace theirs."""
        labels = np.concatenate([split.labels for split in splits]) if labels is None else labels
        hashes, groups = np.concatenate(list(map(hashes_of, splits))), [split.group_ids for split in splits]
        return Images(hashes, splits[0].form.strata(labels), np.concatenate(groups), features, labels)

    @cached_property
    def copy_radius(self) -> float:
        return copy_radius(self.hashes, self.strata)

    @cached_property
    def known_groups(self) -> np.ndarray:
        """Numbered from 0: the user's groups, joined with copies."""
        alone = -1 - np.arange(len(self.hashes))
        own = np.where(self.own_groups == 0, alone, self.own_groups)
        return join_groups(group_copies(self.hashes, self.copy_radius), own)

    @cached_property
    def groups(self) -> np.ndarray:
        """Numbered from 0. Every split, fold and interval keeps these whole."""
        known = self.known_groups
        views = [(each.of_groups(known), evidence) for each, evidence in self._views]
        if not views or known.max() < NEIGHBOURS or not np.ptp(views[0][0].strata):
            return known
        joins = np.zeros(known.max() + 1, bool)
        with threadpool_limits(1, "blas"):  # the same bits with any number of cores
            close = [float(np.mean(each.ratios < _CLOSE)) for each, _ in views]
            for (each, evidence), fraction in zip(views, close, strict=True):
                are_all_related = fraction >= evidence.many and each.dimensions >= evidence.dimensions
                joins |= (each.ratios < evidence.twin) | are_all_related
            if not joins.any():
                return known
            best, merged = views[np.argmax(close)][0], np.arange(len(joins)) + len(joins)
            across = 1 - _VERY_CLOSE * (1 - best.chance)  # frames of one scene may differ in their target
            # Where fewer images have a close neighbour, the scenes are looser, as with a moving camera.
            within = best.chance * (max(*close, _LOOSEST) if joins.all() else 1)
            merged[joins] = average_linkage(best.points[joins], best.strata[joins], within, across)
        return np.unique(merged, return_inverse=True)[1][known]

    def related_to_first(self, count: int) -> np.ndarray:
        """Mark the later images that are related to one of the first `count`. None is, unless many clearly are."""
        if any(np.mean(each.ratios_to_first(count) < _VERY_CLOSE) >= evidence.leaks for each, evidence in self._views):
            return np.isin(self.groups[count:], self.groups[:count])
        return np.zeros(len(self.strata) - count, bool)

    @cached_property
    def _views(self) -> list[tuple[Similarity, _Evidence]]:
        """There are none where the labels cannot show what is related."""
        # The same for an image and its mirror. The mean brightness is left out, and the gain is normalised away.
        thumbnails = np.where(MIRROR_SIGNS < 0, np.abs(self.hashes.astype(float)), self.hashes)[:, 1:]
        vectors = [thumbnails] if self.features is None else [thumbnails, self.features]
        if not np.ptp(self.strata) or (not self.copy_radius and self._look_alikes_differ(vectors[-1])):
            return []
        values = self.labels if self.labels is not None and self.labels.ndim == 2 else None
        views = (Similarity.of(each, self.strata, values) for each in vectors)
        return list(zip(views, (_OF_HASHES, _OF_FEATURES), strict=False))

    def _look_alikes_differ(self, vectors: np.ndarray) -> bool:
        """Under a fixed camera, an image's nearest neighbour may well have another label, and so gives nothing away."""
        nearest = nearest_neighbours(Similarity.of(vectors, np.zeros_like(self.strata)).points, 1)[1][:, 0]
        return bool(np.mean(self.strata[nearest] != self.strata) > _MANY_CONTRADICTIONS)
