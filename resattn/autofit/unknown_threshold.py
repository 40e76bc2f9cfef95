"""`fit`'s threshold for unknown images."""

from dataclasses import replace

import numpy as np

from resattn.autofit.candidates import Candidate
from resattn.autofit.cross_validation import FOLDS
from resattn.inference.ood_threshold import try_threshold
from resattn.inference.trained_model import TrainedModel
from resattn.model.ood import ClassStatistics, Detector, fewest_held_out
from resattn.training.probes.frozen_heads import FrozenHeads

_ENOUGH_TO_FLAG = 75  # held-out images above the threshold; more folds would hardly move it
_COMPARED_IN_FLOAT32 = 32


def fit_threshold(model: TrainedModel, fraction: float, frozen: Candidate | None) -> str:
    """Store the threshold in the run, and return a line about it.

    `frozen` is given only if the model is that candidate, whose backbone has learnt nothing from the training images.
    Any other net finds its training images more familiar than new ones, so its validation images set the threshold.
    """
    if not fraction:
        return "Unknown images: not flagged, since --unknown-fraction is 0"
    if not frozen or len(set(frozen.images.groups[_usable(frozen)])) < fewest_held_out(fraction):
        return try_threshold(model, fraction)
    detector = _out_of_fold(frozen, fraction)
    if frozen.backbone.features.bfloat16:
        detector = _for_float32(detector, frozen, FrozenHeads.of(model.build()))
    model.store_detector(detector)
    return f"Unknown images: the threshold {detector}"


def _usable(frozen: Candidate) -> np.ndarray:
    return frozen.probing.is_fair & ~frozen.probing.seen & frozen.is_predictable


def _for_float32(detector: Detector, frozen: Candidate, heads: FrozenHeads) -> Detector:
    """Move the threshold as far as the precision of predicting moves the scores of some training images."""
    training, backbone = frozen.images.split, frozen.backbone
    sample = training.subset(np.array(training.spread(_COMPARED_IN_FLOAT32)))
    rounded, exact = (
        detector.scores(heads.logits(each, sample), each.of(sample))
        for each in (backbone.features, backbone.float32_features)
    )
    return replace(detector, threshold=detector.threshold + float(np.mean(exact - rounded)))


def _out_of_fold(frozen: Candidate, fraction: float) -> Detector:
    """Each image is scored by the class means and the heads of the other folds."""
    probing = frozen.probing
    features, folds = probing.features, probing.folds(FOLDS)
    classes = probing.objective.form.strata(probing.labels)
    distances, margins, groups = [], [], 0
    for fold in np.unique(folds):
        others = folds != fold
        held = ~others & _usable(frozen)
        if not held.any():
            continue
        groups += len(set(probing.groups[held]))
        distances.append(ClassStatistics.of(features[others], classes[others]).distances(features[held]))
        # The heads that chose the penalty stopped early, so their logits are on another scale than the model's.
        head = probing.probe(others).fit(probing.penalty, title="threshold for unknown images")
        margins.append(probing.objective.margins(frozen.with_attention(head(features[held]), held)))
        if sum(map(len, distances)) >= _ENOUGH_TO_FLAG / fraction:
            break
    statistics = ClassStatistics.of(features, classes)
    return Detector.of(statistics, np.concatenate(distances), np.concatenate(margins), fraction, groups)
