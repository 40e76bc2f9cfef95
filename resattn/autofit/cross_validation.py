"""Out-of-fold predictions of a linear probe, and the choice of its penalty."""

from dataclasses import dataclass, replace
from functools import cached_property

import mxnet as mx
import numpy as np
from scipy.special import stdtrit

from resattn.base.errors import EngineError
from resattn.base.progress import progress
from resattn.data.splits.drawing import assign_folds
from resattn.objectives.metric import Metric
from resattn.objectives.objective import Objective
from resattn.training.probes.linear import Probe, weighted

FOLDS = 5
FEWEST_TO_JUDGE = 20  # predictions, for a choice or a calibration
_PENALTIES = [float(f"{10 ** (-step / 2):.0e}") for step in range(-3, 13)]
_STRONGEST_PENALTY = 10  # divided by the outputs, as the loss's curvature is; a stronger one only underfits
_STRONGEST_WITH_WEIGHTS = 100  # or the head learns a rare class's few images by heart, whatever their weight
_ENOUGH_HELD_OUT = 1500  # images; more would hardly change the choice of a penalty


@dataclass
class CrossValidation:
    """Of a linear probe, whose penalty it chooses unless one is given. On a large set, it fits only some folds."""

    objective: Objective
    features: np.ndarray
    labels: np.ndarray
    hashes: np.ndarray
    groups: np.ndarray  # of related images, numbered from 0
    seen: np.ndarray  # the backbone was trained on these images, so their predictions are never held out
    has_bias: bool
    seed: int
    given_penalty: float = 0.0
    monitor: Metric | None = None  # chooses the penalty, in place of the loss
    class_weights: np.ndarray | None = None
    # With a teacher, the probe learns other targets than it is scored on, and more images.
    blended_targets: np.ndarray | None = None
    unlabelled: tuple[np.ndarray, np.ndarray] | None = None  # their features and targets

    @cached_property
    def targets(self) -> np.ndarray:
        return self.objective.targets(self.labels)

    @property
    def penalty(self) -> float:
        return self._best[0]

    @property
    def logits(self) -> np.ndarray:
        """Each image's, from a head that was fitted without its fold. They are 0 except where `is_predicted`."""
        return self._best[1]

    @cached_property
    def is_predicted(self) -> np.ndarray:
        """The images of the folds that choose the penalty, or all after `predict_all`."""
        folds = self.folds(FOLDS)
        enough = np.cumsum(np.bincount(folds, self.is_fair & ~self.seen)) >= _ENOUGH_HELD_OUT
        return folds <= (enough.argmax() if enough.any() else FOLDS)

    def within_scenes(self) -> "CrossValidation":
        """With folds that ignore the groups: what more images of the same scenes would score."""
        return replace(self, groups=np.arange(len(self.groups)), given_penalty=self.penalty)

    def predict_all(self) -> None:
        """Fill in the logits of the other folds."""
        folds = self.folds(FOLDS)
        for fold in np.unique(folds[~self.is_predicted]):
            head = self.probe(folds != fold).fit(self.penalty, rough=True, title=f"fold {fold + 1} of {FOLDS}")
            self.logits[folds == fold] = head(self.features[folds == fold])
        self.is_predicted = np.ones(len(folds), bool)

    @cached_property
    def is_fair(self) -> np.ndarray:
        """False for an image whose class no other fold has. Its loss would drown the others'."""
        strata, folds = self.objective.form.strata(self.labels), self.folds(FOLDS)
        spread = np.bincount(np.unique(np.column_stack([strata, folds]), axis=0)[:, 0])[strata] > 1
        return spread | ~spread.any()

    def folds(self, count: int) -> np.ndarray:
        return assign_folds(self.objective.form.strata(self.labels), count, self.hashes, self.groups, self.seed)

    def probe(self, chosen: np.ndarray) -> Probe:
        features, targets = self.features[chosen], self.training_targets[chosen]
        if self.unlabelled:
            features, targets = np.vstack([features, self.unlabelled[0]]), np.vstack([targets, self.unlabelled[1]])
        return Probe(features, weighted(targets, self.class_weights), self.objective, self.has_bias)

    @property
    def training_targets(self) -> np.ndarray:
        return self.targets if self.blended_targets is None else self.blended_targets

    def within(self, chosen: np.ndarray) -> "CrossValidation":
        columns = {name: getattr(self, name)[chosen] for name in ("features", "labels", "hashes", "seen")}
        columns["blended_targets"] = self.training_targets[chosen]
        return replace(self, groups=np.unique(self.groups[chosen], return_inverse=True)[1], **columns)

    @cached_property
    def _best(self) -> tuple[float, np.ndarray]:
        folds = self.folds(FOLDS)
        if not np.ptp(folds):
            raise EngineError("cross-validation needs two distinct training images, or two groups, at least")
        probes = [(folds == fold, self.probe(folds != fold)) for fold in np.unique(folds[self.is_predicted])]
        judged, outputs = self.is_fair & self.is_predicted, self.objective.outputs
        strongest = _STRONGEST_PENALTY if self.class_weights is None else _STRONGEST_WITH_WEIGHTS
        penalties = [each for each in _PENALTIES if each <= max(strongest / outputs, 1e-3)]
        best: tuple[tuple[float, float], float, np.ndarray] = (np.inf, np.inf), 0.0, np.zeros(0)
        targets = self.targets[judged]
        with progress("cross-validation", unit="fits") as bar:
            for penalty in [self.given_penalty] if self.given_penalty else penalties:
                logits = np.zeros((len(folds), outputs), np.float32)
                for held, probe in probes:
                    logits[held] = probe.fit(penalty, rough=True)(self.features[held])
                    bar.update()
                loss = losses(self.objective, logits[judged], weighted(targets, self.class_weights)).mean()
                monitored = deficit(self.monitor, logits[judged], targets) if self.monitor else 0.0
                if (monitored, loss / 0.995) < best[0]:  # a weaker penalty must gain something
                    best = (monitored, loss), penalty, logits
                elif penalty < best[1] / 5 and not self.monitor:  # two steps without a gain; a metric may yet move
                    break
        return best[1:]


def deficit(metric: Metric, logits: np.ndarray, targets: np.ndarray) -> float:
    """The metric, signed so that lower is better."""
    value = (metric.summarize or np.mean)(metric.measure((logits,), (targets,)))
    return float(np.nan_to_num(-value if metric.higher_is_better else value, nan=1e300))


def losses(objective: Objective, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return objective.losses_of(mx.nd.array(logits), mx.nd.array(targets)).asnumpy()


def temperature(objective: Objective, logits: np.ndarray, targets: np.ndarray) -> float:
    return objective.calibration(logits, targets).get("temperature", 1)


def calibrated_losses(objective: Objective, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return losses(objective, logits / temperature(objective, logits, targets), targets)


def is_clearly_lower(found: np.ndarray, baseline: np.ndarray, groups: np.ndarray) -> bool:
    """Of two losses for each image: a one-sided paired t-test at 5%, in which each group counts once."""
    gains = np.bincount(groups, baseline - found)[np.unique(groups)]
    if len(gains) < 2:
        return False
    return bool(gains.mean() > stdtrit(len(gains) - 1, 0.95) * gains.std(ddof=1) / np.sqrt(len(gains)))
