"""Whether a mirror image keeps its class, found out from the features."""

from dataclasses import replace

import numpy as np

from resattn.autofit.candidates import Candidate
from resattn.autofit.cross_validation import is_clearly_lower, losses
from resattn.data.split import Split
from resattn.net.attention_head import head_input_shape
from resattn.training.probes.features import Features

MOST_MIRRORED = 1000


def mirroring_keeps_targets(candidate: Candidate) -> bool:
    """If it does, an image is as likely as its mirror, so the difference of their features cannot tell its target."""
    split, features = candidate.images.split, candidate.backbone.features
    sample = np.isin(np.arange(len(split)), split.spread(MOST_MIRRORED))
    probing, images = candidate.probing.within(sample), split.subset(np.flatnonzero(sample))
    pairs = zip(
        _sided_features(features, images), _sided_features(replace(features, mirrored=True), images), strict=True
    )
    differences = [own - mirrored for own, mirrored in pairs]
    plain = replace(probing, has_bias=True, given_penalty=0.0, monitor=None, blended_targets=None, unlabelled=None)
    informed = replace(
        plain, features=np.hstack([each / (each.std() or 1) for each in differences]), class_weights=None
    )
    blind = replace(informed, features=np.zeros((len(images), 1), np.float32), given_penalty=1.0)
    judged = informed.is_fair
    found, baseline = (losses(each.objective, each.logits[judged], each.targets[judged]) for each in (informed, blind))
    return not is_clearly_lower(found, baseline, probing.groups[judged])


def _sided_features(features: Features, images: Split) -> tuple[np.ndarray, np.ndarray]:
    """The pooled features show which way things face, and the maxima over the map's left half where they are."""
    height, width, channels = head_input_shape(features.net, features.loader.transform.size)
    parts = (maps.reshape(-1, height, width, channels) for maps in features.maps_in_parts(images))
    left = np.concatenate([maps[:, :, : -(-width // 2)].max(axis=(1, 2)) for maps in parts])
    return features.of(images), left
