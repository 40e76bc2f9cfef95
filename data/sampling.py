"""Which images are drawn, and in what order. Each result is a function of its arguments alone."""

import numpy as np

from resattn.data.split import Split

_STREAM = 0x6E6F697365  # keeps these draws apart from each epoch's, which are seeded with (seed, epoch)


def class_weights(labels: np.ndarray, classes: int, strength: float = 1.0) -> np.ndarray:
    """f·w + (1 − f), with w = largest count / class count and f the strength. An empty class has w = 1."""
    counts = np.bincount(labels, minlength=classes)
    balancing = counts.max() / np.where(counts, counts, counts.max())
    return strength * balancing + (1 - strength)


def draw_epoch(labels: np.ndarray, weights: np.ndarray | None, seed: int, epoch: int) -> np.ndarray:
    """An epoch's positions for all workers: a permutation, or a draw with replacement by class weight."""
    random = np.random.default_rng([seed, epoch])
    if weights is None:
        return random.permutation(len(labels))
    probabilities = weights[labels]
    return random.choice(len(labels), len(labels), p=probabilities / probabilities.sum())


def is_clustered(labels: np.ndarray) -> bool:
    """Whether neighbours share a class far more often than in a shuffled file."""
    if len(labels) < 2:
        return False
    by_chance = np.sum((np.bincount(labels) / len(labels)) ** 2)
    return bool(np.mean(labels[1:] == labels[:-1]) > by_chance + 0.1 * (1 - by_chance))


def shard(count: int, rank: int, size: int) -> range:
    """The positions that DALI's reader gives this rank."""
    return range(count * rank // size, count * (rank + 1) // size)


def with_label_noise(split: Split, classes: int, fraction: float, seed: int) -> Split:
    """This fraction of the images each get one of the other classes, all equally likely.

    With one seed, the images that a smaller fraction changes are changed alike by a larger one.
    """
    random = np.random.default_rng([seed, _STREAM])
    order, offsets = random.permutation(len(split)), random.integers(1, classes, len(split))
    wrong = order[: round(fraction * len(split))]
    noisy = split.subset(np.arange(len(split)))  # a subset's labels are its own, and are never read from the records
    noisy.labels[wrong] = (split.labels[wrong] + offsets[wrong]) % classes
    return noisy
