"""Whether a mirror image keeps its class, found out from the features."""

from dataclasses import replace

import numpy as np

from resattn.autofit.candidates import Candidate
from resattn.autofit.cross_validation import is_clearly_lower, losses

MOST_MIRRORED = 1000


def mirroring_keeps_targets(candidate: Candidate) -> bool:
    """If it does, an image is as likely as its mirror, so the difference of their features cannot tell its target."""
    split = candidate.images.split
    sample = np.isin(np.arange(len(split)), split.spread(MOST_MIRRORED))
    probing = candidate.probing.within(sample)
    mirrored = replace(candidate.backbone.features, mirrored=True).of(split.subset(np.flatnonzero(sample)))
    plain = replace(probing, has_bias=True, given_penalty=0.0, monitor=None, blended_targets=None, unlabelled=None)
    informed = replace(plain, features=probing.features - mirrored, class_weights=None)
    blind = replace(informed, features=np.zeros((len(mirrored), 1), np.float32), given_penalty=1.0)
    judged = informed.is_fair
    found = (losses(each.objective, each.logits[judged], each.targets[judged]) for each in (informed, blind))
    return not is_clearly_lower(next(found), next(found), probing.groups[judged])
