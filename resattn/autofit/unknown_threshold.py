"""`fit`'s threshold for unknown images."""

from dataclasses import replace

import numpy as np

from resattn.autofit.cross_validation import FOLDS, CrossValidation
from resattn.autofit.frozen_backbone import FrozenBackbone
from resattn.inference.ood import ClassStatistics, Detector, fewest_held_out, margins_of
from resattn.inference.ood_threshold import try_threshold
from resattn.inference.trained_model import TrainedModel
from resattn.training.probe import Head

_ENOUGH_TO_FLAG = 75  # held-out images above the threshold; more folds would hardly move it
_COMPARED_IN_FLOAT32 = 32


def fit_threshold(
    model: TrainedModel, fraction: float, backbone: FrozenBackbone, probing: CrossValidation | None
) -> str:
    """Store the threshold in the run, and return a line about it.

    `probing` is given only if the model is that probe, whose backbone has learnt nothing from the training images.
    Any other net finds its training images more familiar than new ones, so its validation images set the threshold.
    """
    if not fraction:
        return "Unknown images: not flagged, since --unknown-fraction is 0"
    if not probing or len(set(probing.groups[probing.is_fair & ~probing.seen])) < fewest_held_out(fraction):
        return try_threshold(model, fraction)
    detector = _out_of_fold(probing, fraction)
    if backbone.features.bfloat16:
        detector = _for_float32(detector, backbone, Head.of(model.build()))
    model.store_detector(detector)
    return f"Unknown images: the threshold {detector}"


def _for_float32(detector: Detector, backbone: FrozenBackbone, head: Head) -> Detector:
    """Move the threshold as far as the precision of predicting moves the scores of some training images."""
    training = backbone.dataset.for_training()[0]
    sample = training.subset(np.array(training.spread(_COMPARED_IN_FLOAT32)))
    rounded, exact = (each.of(sample) for each in (backbone.features, backbone.float32_features))
    shift = np.mean(detector.scores(head(exact), exact) - detector.scores(head(rounded), rounded))
    return replace(detector, threshold=detector.threshold + float(shift))


def _out_of_fold(probing: CrossValidation, fraction: float) -> Detector:
    """Each image is scored by the class means and the head of the other folds."""
    features, folds = probing.features, probing.folds(FOLDS)
    classes = probing.objective.form.strata(probing.labels)
    distances, margins, groups = [], [], 0
    for fold in np.unique(folds):
        others = folds != fold
        held = ~others & probing.is_fair & ~probing.seen
        if not held.any():
            continue
        groups += len(set(probing.groups[held]))
        distances.append(ClassStatistics.of(features[others], classes[others]).distances(features[held]))
        # The heads that chose the penalty stopped early, so their logits are on another scale than the model's.
        head = probing.probe(others).fit(probing.penalty, title="threshold for unknown images")
        margins.append(margins_of(probing.objective, head(features[held])))
        if sum(map(len, distances)) >= _ENOUGH_TO_FLAG / fraction:
            break
    statistics = ClassStatistics.of(features, classes)
    return Detector.of(statistics, np.concatenate(distances), np.concatenate(margins), fraction, groups)
