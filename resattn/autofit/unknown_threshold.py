"""`fit`'s threshold for unknown images."""

import numpy as np

from resattn.autofit.cross_validation import FOLDS, CrossValidation
from resattn.inference.ood import ClassStatistics, Detector, fewest_held_out, margins_of
from resattn.inference.ood_threshold import TooFewImagesError, set_threshold
from resattn.inference.trained_model import TrainedModel

_ENOUGH_TO_FLAG = 75  # held-out images above the threshold; more folds would hardly move it


def fit_threshold(model: TrainedModel, fraction: float, probing: CrossValidation | None) -> str:
    """Store the threshold in the run, and return a line about it.

    `probing` is given only if the model is that probe, whose backbone has learnt nothing from the training images.
    Any other net finds its training images more familiar than new ones, so its validation images set the threshold.
    """
    if not fraction:
        return "Unknown images: not flagged, since --unknown-fraction is 0"
    if probing and np.sum(probing.is_fair & ~probing.seen) >= fewest_held_out(fraction):
        detector = _out_of_fold(probing, fraction)
        model.store_detector(detector)
    else:
        try:
            detector = set_threshold(model, fraction)
        except TooFewImagesError as error:
            return f"Unknown images: not flagged. {error}"
    return f"Unknown images: the threshold {detector}"


def _out_of_fold(probing: CrossValidation, fraction: float) -> Detector:
    """Each image is scored by the class means and the head of the other folds."""
    features, folds = probing.features, probing.folds(FOLDS)
    classes = probing.objective.form.strata(probing.labels)
    distances, margins = [], []
    for fold in np.unique(folds):
        others = folds != fold
        held = ~others & probing.is_fair & ~probing.seen
        if not held.any():
            continue
        distances.append(ClassStatistics.of(features[others], classes[others]).distances(features[held]))
        # The heads that chose the penalty stopped early, so their logits are on another scale than the model's.
        head = probing.probe(others).fit(probing.penalty, title="threshold for unknown images")
        margins.append(margins_of(probing.objective, head(features[held])))
        if sum(map(len, distances)) >= _ENOUGH_TO_FLAG / fraction:
            break
    statistics = ClassStatistics.of(features, classes)
    return Detector.of(statistics, np.concatenate(distances), np.concatenate(margins), fraction)
