"""A score with its 95% confidence interval, which counts each group of related images as one draw."""

from dataclasses import dataclass

import numpy as np

from resattn.base.messages import counted
from resattn.objectives.metric import Metric

SEEN_TOO = "or on their copies or groups"
_RESAMPLES = 400
_FEWEST_RESAMPLED = 10  # groups; of fewer, the bootstrap gives too narrow an interval
_MOST_RESAMPLED = 5000  # images in a draw; a larger set's interval is scaled from such draws


@dataclass(frozen=True)
class Score:
    metric: Metric
    value: float
    interval: tuple[float, float] | None  # None if there are too few groups
    images: int
    groups: int  # an image that is related to no other is a group of its own

    def __str__(self) -> str:
        text = f"{self.metric.name} {self._format(self.value)}"
        if self.interval:
            return f"{text} (95% interval {self.interval_text})"
        return f"{text} (no interval from only {counted(self.groups, 'independent image')})"

    @property
    def interval_text(self) -> str:
        return " to ".join(map(self._format, self.interval or ()))

    def beats(self, other: float) -> bool:
        return self.value > other if self.metric.higher_is_better else self.value < other

    def clearly_beats(self, other: "Score") -> bool:
        """Whether this value lies beyond the other's interval. Without one, nothing is clear."""
        return other.interval is not None and all(map(self.beats, other.interval))

    def _format(self, value: float) -> str:
        return format(value, self.metric.format.replace("6", "4"))


def score(metric: Metric, logits: np.ndarray, targets: np.ndarray, groups: np.ndarray | None = None) -> Score:
    return score_of_rows(metric, np.asarray(metric.measure((logits,), (targets,))), groups)


def score_of_rows(metric: Metric, rows: np.ndarray, groups: np.ndarray | None = None) -> Score:
    """`rows` are what the metric measured of each image."""
    group_of = np.arange(len(rows)) if groups is None else np.unique(groups, return_inverse=True)[1]
    value, count = float((metric.summarize or np.mean)(rows)), int(group_of.max()) + 1
    interval: tuple[float, float] | None
    if not metric.summarize and np.isin(rows, (0, 1)).all():
        interval = _wilson(rows, group_of)
    else:
        interval = _bootstrap(metric, rows, group_of, value) if count >= _FEWEST_RESAMPLED else None
    return Score(metric, value, interval, len(rows), count)


def _wilson(is_right: np.ndarray, group_of: np.ndarray) -> tuple[float, float]:
    """With groups, at the effective sample size of Korn and Graubard: as many independent images would vary as much."""
    from scipy.stats import norm, t

    mean, images, groups, z = float(is_right.mean(dtype=float)), len(is_right), group_of.max() + 1, norm.ppf(0.975)
    size = groups  # where nothing varies, this errs on the wide side
    if 1 < groups < images and 0 < mean < 1:
        variance = np.square(np.bincount(group_of, is_right - mean)).sum() / images**2 * groups / (groups - 1)
        size = min(mean * (1 - mean) / max(variance, 1e-12), images) * (z / t.ppf(0.975, groups - 1)) ** 2
    centre, half = mean + z**2 / (2 * size), z * np.sqrt(mean * (1 - mean) / size + (z / (2 * size)) ** 2)
    low, high = np.clip(np.array([centre - half, centre + half]) / (1 + z**2 / size), 0, 1).round(12)
    return float(low), float(high)


def _bootstrap(metric: Metric, rows: np.ndarray, group_of: np.ndarray, value: float) -> tuple[float, float] | None:
    """The percentile interval, from draws of whole groups."""
    summarize, random, count = metric.summarize or np.mean, np.random.default_rng(0), group_of.max() + 1
    members = np.split(np.argsort(group_of, kind="stable"), np.cumsum(np.bincount(group_of))[:-1])
    drawn = min(max(count * _MOST_RESAMPLED // len(rows), _FEWEST_RESAMPLED), count)
    draws = (np.concatenate([members[at] for at in random.integers(count, size=drawn)]) for _ in range(_RESAMPLES))
    values = np.array([summarize(rows[draw]) for draw in draws], float)
    if not len(values := values[np.isfinite(values)]):  # a draw may lack a rare tag
        return None
    if not np.ptp(values.round(9)) and round(value, 9) == 1:  # resampling would call a perfect score certain
        return _wilson(np.ones(len(rows)), group_of)
    ends = np.percentile(values, [2.5, 97.5])
    if drawn < count:
        ends = value + (ends - np.median(values)) * np.sqrt(drawn / count)
    return float(ends[0]), float(ends[1])


def held_out_note(left_out: int, as_given: Score | None, is_known: bool) -> str:
    """What a reader must know about a score on images that the model was not trained on."""
    sentences = []
    if left_out:
        sentences.append(f"Left out: {counted(left_out, 'image')} that the model was trained on, {SEEN_TOO}.")
    if as_given:
        sentences.append(f"With them: {as_given}.")
    if not is_known:
        sentences.append("The model may have seen these images: not all that it was trained on is known.")
    return " ".join(sentences)
