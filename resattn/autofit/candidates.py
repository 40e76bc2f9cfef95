"""The models that `fit` compares: each is a frozen backbone with a linear probe, and maybe an attention head."""

import math
import time
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from resattn.autofit.cross_validation import FOLDS, CrossValidation
from resattn.autofit.fit_options import FitOptions
from resattn.autofit.frozen_backbone import FrozenBackbone, choose_rival, seconds_for_features
from resattn.autofit.grouping import TrainingImages
from resattn.base.errors import NetError
from resattn.base.messages import say
from resattn.data.splits.hashes import hashes_of
from resattn.net.attention_head import blend
from resattn.net.zoo.backbones import RIVAL
from resattn.objectives.score import Score
from resattn.training.probes.attention import AttentionProbe
from resattn.training.probes.frozen_heads import FrozenHeads
from resattn.training.probes.linear import weighted

_MOST_OUTPUTS = 100  # with more, the maps that fit in memory are too few for each, and the comparison is slow
_FEWEST_POSITIONS = 9


@dataclass(frozen=True)
class Candidate:
    options: FitOptions  # that train it
    backbone: FrozenBackbone
    images: TrainingImages
    probing: CrossValidation
    has_maps: np.ndarray | None = None  # with an attention head, the images that it learns from

    @property
    def head(self) -> str:
        return "linear" if self.has_maps is None else "attention"

    @property
    def is_predictable(self) -> np.ndarray:
        return np.ones(len(self.images.groups), bool) if self.has_maps is None else self.has_maps

    @property
    def is_predicted(self) -> np.ndarray:
        return self.probing.is_predicted & self.is_predictable

    @property
    def logits(self) -> np.ndarray:
        """Each image's, from heads that were fitted without its fold. They count only where `is_predicted`."""
        return self.with_attention(self.probing.logits)

    def with_attention(self, linear: np.ndarray, rows: np.ndarray | slice = np.s_[:]) -> np.ndarray:
        """The model's out-of-fold logits of these images, given a linear probe's."""
        return linear if self.has_maps is None else blend(linear, self._attention_out_of_fold[rows])

    def predict_fold(self, held: np.ndarray) -> np.ndarray:
        """For the `held` images, from heads that know nothing of them, not even through the choice of a penalty."""
        probing = self.probing
        linear = probing.probe(~held).fit(probing.within(~held).penalty)(probing.features[held])
        return linear if self.has_maps is None else blend(linear, self._attention_logits([held])[held])

    def fit_heads(self) -> FrozenHeads:
        """On all the training images."""
        linear = self.probing.probe(np.ones_like(self.probing.seen)).fit(self.probing.penalty)
        if self.has_maps is None:
            return FrozenHeads(linear)
        targets = self._targets[self.has_maps]
        return FrozenHeads(linear, self._attention_probe().fit(np.arange(len(targets)), targets))

    def within_scenes(self) -> "Candidate":
        return replace(self, probing=self.probing.within_scenes())

    def score(self, logits: np.ndarray, chosen: np.ndarray) -> Score:
        """Of some training images, given the logits of all."""
        return self.backbone.score(logits[chosen], self.probing.labels[chosen], self.images.groups[chosen])

    @cached_property
    def _attention_out_of_fold(self) -> np.ndarray:
        folds = self.probing.folds(FOLDS)
        return self._attention_logits([folds == fold for fold in np.unique(folds)])

    def _attention_logits(self, folds: list[np.ndarray]) -> np.ndarray:
        """Of each fold's images, from a head that was trained on the others."""
        probe, logits = self._attention_probe(), np.zeros_like(self.probing.logits)
        positions = np.flatnonzero(self.is_predictable)
        for held in (fold[positions] for fold in folds):
            if held.any() and not held.all():
                fitted = probe.fit(np.flatnonzero(~held), self._targets[positions[~held]])
                logits[positions[held]] = probe.predict(fitted, np.flatnonzero(held))
        return logits

    def _attention_probe(self) -> AttentionProbe:
        """The maps are large, so they are read from the cache at each use."""
        maps = self.backbone.features.maps_of(self.images.split.subset(np.flatnonzero(self.is_predictable)))
        return AttentionProbe(maps, self.probing.objective, self.probing.seed)

    @cached_property
    def _targets(self) -> np.ndarray:
        return weighted(self.probing.training_targets, self.probing.class_weights)


def extract_maps(backbone: FrozenBackbone, options: FitOptions) -> None:
    """Call this before asking for the features, since one pass caches both."""
    if _tries_attention(backbone, options):
        whole = backbone.dataset.split("train")
        backbone.features.maps_of(whole.subset(backbone.features.sample_for_maps(whole)))


def candidates_on(backbone: FrozenBackbone, images: TrainingImages, options: FitOptions) -> list[Candidate]:
    """The one to beat comes first: the linear probe, unless --init-from brings an attention head."""
    probing = _cross_validation(backbone, images)
    options = options.choosing(probe=probing.penalty).insisting(validate_on=images.dataset.validate_on)
    linear = Candidate(options.insisting(head="linear"), backbone, images, probing)
    if not _tries_attention(backbone, options):
        return [linear]
    has_maps = np.isin(np.arange(len(images.split)), backbone.features.sample_for_maps(images.split))
    attention = replace(linear, options=options.insisting(head="attention"), has_maps=has_maps)
    is_inherited = backbone.spec.architecture.has_attention_head and "head" not in options.given
    return [attention, linear] if is_inherited else [linear, attention]


def candidates_on_rival(
    default: FrozenBackbone, images: TrainingImages, options: FitOptions, deadline: float
) -> list[Candidate]:
    """None if the user has chosen the backbone, or if the rival's features would take half of the time that is left."""
    if not (chosen := choose_rival(options.given, options.chosen)):
        return []
    if (seconds := seconds_for_features(RIVAL, images.dataset, default.cluster)) > (deadline - time.monotonic()) / 2:
        say(f"Not compared: {RIVAL.model}, which needs a --budget of about {math.ceil(2 * seconds / 60)} minutes more")
        return []
    options = FitOptions(options.given, chosen)
    try:
        backbone = FrozenBackbone(options.config(), images.dataset, default.cluster)
    except NetError as error:  # a failed download must not cost the user the model that is already there
        say(f"Not compared: {error}")
        return []
    say(f"Another backbone: {backbone}")
    extract_maps(backbone, options)
    return candidates_on(backbone, images, options)


def _tries_attention(backbone: FrozenBackbone, options: FitOptions) -> bool:
    if "head" in options.given:
        return options.given["head"] == "attention"
    if backbone.spec.architecture.has_attention_head:
        return True
    if "head" not in backbone.spec.architecture.entry.options or backbone.objective.outputs > _MOST_OUTPUTS:
        return False
    return backbone.features.map_shape[0] >= _FEWEST_POSITIONS


def _cross_validation(backbone: FrozenBackbone, images: TrainingImages) -> CrossValidation:
    split, unlabelled = images.split, images.dataset.unlabelled
    features = backbone.features.of(split)
    probing = backbone.cross_validation(features, split.labels, hashes_of(split), images.groups, images.seen)
    if (targets := images.blended_targets) is not None:
        probing.blended_targets = targets[: len(split)]
        probing.unlabelled = (backbone.features.of(unlabelled), targets[len(split) :]) if unlabelled else None
    if backbone.objective.calibrates_each_name:
        probing.predict_all()
    return probing
