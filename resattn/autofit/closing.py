"""`fit`'s scores: on the validation images that the model has not seen, and out of fold."""

from dataclasses import dataclass, replace

import numpy as np

from resattn.autofit.candidates import Candidate
from resattn.base.messages import some
from resattn.data.splits.related import Images
from resattn.inference.trained_model import TrainedModel
from resattn.model.closing_score import ClosingScore, PartScore
from resattn.objectives.score import Score, held_out_note, score
from resattn.training.probes.frozen_heads import FrozenHeads

_FEWEST_OF_A_RARE_CLASS = 10


@dataclass(frozen=True)
class Predictions:
    logits: np.ndarray
    labels: np.ndarray
    groups: np.ndarray

    def __getitem__(self, chosen: np.ndarray) -> "Predictions":
        return Predictions(*(column[chosen] for column in vars(self).values()))

    def __add__(self, other: "Predictions") -> "Predictions":
        """Of two sets of images that share no group."""
        other = replace(other, groups=other.groups + self.groups.max(initial=0) + 1)
        return Predictions(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def __len__(self) -> int:
        return len(self.labels)


class Validation:
    """The validation images, and how they are related to each other and to the training images."""

    def __init__(self, chosen: Candidate) -> None:
        images, self._backbone = chosen.images, chosen.backbone
        self._split, self._seen = images.validation, images.seen_in_validation
        self._is_complete, self._is_drawn = images.known.is_complete, images.validation_groups is not None
        self._related = np.zeros(len(self._split), bool)
        if images.validation_groups is not None:
            self._groups = images.validation_groups
            return
        features = self._backbone.float32_features.of(self._split)
        self._groups = Images.of(self._split, features=features).groups
        if len(unseen := np.flatnonzero(~self._seen)):
            features = np.vstack([chosen.probing.features, features[unseen]])
            both = Images.of(images.split, self._split.subset(unseen), features=features)
            self._related[unseen] = both.related_to_first(len(images.split))

    def of_logits(self, logits: np.ndarray) -> Predictions:
        return Predictions(logits, self._split.labels, self._groups)

    def of_heads(self, heads: FrozenHeads) -> Predictions:
        return self.of_logits(heads.logits(self._backbone.float32_features, self._split))

    def on_new_scenes(self, found: Predictions) -> Score | None:
        """Without the images that the model has seen, or that resemble those."""
        found = found[~self._seen & ~self._related]
        return self._backbone.score(found.logits, found.labels, found.groups) if len(found) else None

    def closing(self, model: TrainedModel, found: Predictions, out_of_fold: Predictions) -> tuple[ClosingScore, str]:
        """With a note on what it leaves out."""
        unseen, unrelated, related = found[~self._seen], found[~self._seen & ~self._related], int(self._related.sum())
        name = "training images, out of fold"
        if self._is_drawn and len(out_of_fold):  # the validation images are one more fold
            out_of_fold, name = out_of_fold + unseen, "images, out of fold"
        folds = self._scored(model, out_of_fold, name)
        closing = ClosingScore.of(
            self._scored(model, unseen, "validation images"),
            related,
            self._scored(model, unrelated, "unrelated validation images") if related else None,
            folds and replace(folds, includes_split=self._is_drawn),
        )
        as_given = self._backbone.score(found.logits, found.labels, found.groups) if self._seen.any() else None
        return closing, held_out_note(int(self._seen.sum()), as_given, self._is_complete)

    def _scored(self, model: TrainedModel, found: Predictions, name: str) -> PartScore | None:
        if not len(found):
            return None
        objective, training = model.objective, self._backbone.dataset.for_training()[0]
        targets = objective.targets(found.labels)
        first, *others = (
            score(objective.metric(each), found.logits, targets, found.groups) for each in self._backbone.metric_names
        )
        baseline = objective.imbalance_note(objective.kept(found.logits, targets), found.labels)
        counts = objective.form.summary(found.labels, objective.names).get("images", [])
        absent = [name for name, count in zip(objective.names, counts, strict=False) if not count]
        remarks = [*map(str, others), baseline, f"They have no image of {some(absent)}." if absent else ""]
        rare = objective.rare_classes(training.labels)
        has_rare = all(np.sum(found.labels == each) >= _FEWEST_OF_A_RARE_CLASS for each in rare)
        return PartScore(
            f"{len(found)} {name}",
            first,
            list(filter(None, remarks)),
            has_rare,
            baseline=objective.baseline(found.labels),
        )
