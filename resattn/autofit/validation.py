"""`fit`'s closing score: on the validation images, without those that the model was trained on and their copies."""

import numpy as np

from resattn.autofit.fine_tuning import logits_of
from resattn.autofit.frozen_backbone import FrozenBackbone
from resattn.data.dataset import Dataset
from resattn.data.errors import DataError
from resattn.data.hashing import hashes_of
from resattn.data.seen import SeenImages
from resattn.data.splitting import with_copies
from resattn.inference.trained_model import TrainedModel
from resattn.objectives.objective import Objective
from resattn.score import Score, held_out_note, score
from resattn.training.probe import Head


class HeldOutValidation:
    def __init__(self, dataset: Dataset) -> None:
        training, split = dataset.for_training()
        self.split = split.with_hashes(hashes := hashes_of(split))
        known = dataset.seen_before | dataset.seen_by_teacher | SeenImages(hashes_of(training))
        self._seen, self._is_complete = known.among(self.split), known.is_complete
        self._groups = with_copies(split.groups, hashes)
        if self._seen.all():
            cause = "every validation image is a copy of one that the model is trained on, so no score would be true"
            raise DataError(f"{dataset.prefix}: {cause}; validate on other images")

    def of_head(self, backbone: FrozenBackbone, head: Head) -> Score:
        return self._score(backbone.objective, head(backbone.float32_features.of(self.split)), ~self._seen)

    def of_model(self, backbone: FrozenBackbone, model: TrainedModel, is_probe: bool) -> tuple[Score, str]:
        """The score, and a note on what it leaves out."""
        if is_probe:  # the backbone is as it was, so its cached features serve
            logits = Head.of(model.build())(backbone.float32_features.of(self.split))
        else:
            logits = logits_of(model, backbone, self.split)
        as_given = self._score(model.objective, logits, np.ones_like(self._seen)) if self._seen.any() else None
        note = held_out_note(int(self._seen.sum()), as_given, self._is_complete)
        return self._score(model.objective, logits, ~self._seen), note

    def _score(self, objective: Objective, logits: np.ndarray, chosen: np.ndarray) -> Score:
        targets = objective.targets(self.split.labels[chosen])
        return score(objective.metric(objective.metric_names[0]), logits[chosen], targets, self._groups[chosen])
