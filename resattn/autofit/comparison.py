"""Choose among candidates by their out-of-fold predictions, and keep that choice from flattering the score."""

from functools import cached_property

import numpy as np

from resattn.autofit.candidates import Candidate
from resattn.autofit.cross_validation import (
    FEWEST_TO_JUDGE,
    FOLDS,
    calibrated_losses,
    deficit,
    is_clearly_lower,
    temperature,
)
from resattn.data.splits.related import has_many_relatives
from resattn.plots.tables import as_text
from resattn.training.probes.linear import weighted

_MARGIN_IN_A_TIE = 0.01  # of the loss; or one flawless model would replace another
_HEADS = {"linear": "a linear probe", "attention": "an attention head beside a linear probe"}


class Comparison:
    """The first candidate with the user's `head`, if there is one, is kept unless another is clearly better."""

    def __init__(self, candidates: list[Candidate], head: str | None) -> None:
        self._candidates, self._images = candidates, candidates[0].images
        self._eligible = [each for each in candidates if head in (None, each.head)]
        self._is_predicted = np.all([each.is_predicted for each in candidates], axis=0)
        judged = self._is_predicted & candidates[0].probing.is_fair
        unseen = judged & ~self._images.seen
        self._judged = unseen if unseen.sum() >= FEWEST_TO_JUDGE else judged

    @cached_property
    def chosen(self) -> Candidate:
        return self.choose_on(self._judged)

    def choose_on(self, images: np.ndarray) -> Candidate:
        """In turn, each replaces the best so far if it has no worse a score and a clearly lower loss."""
        best, *others = self._eligible
        if (judged := images & self._judged).sum() < FEWEST_TO_JUDGE:
            return best
        groups = self._images.groups[judged]
        for each in others:
            gain = self._deficit(best, judged) - self._deficit(each, judged)
            losses = self._losses(each, judged) + (0 if gain else _MARGIN_IN_A_TIE)
            if gain >= 0 and is_clearly_lower(losses, self._losses(best, judged), groups):
                best = each
        return best

    def unflattered_logits(self) -> tuple[np.ndarray, np.ndarray]:
        """Out-of-fold logits, and where they count. Each image's are from the candidate that the others choose."""
        logits, counts = self.chosen.logits.copy(), self.chosen.is_predicted.copy()
        for part in (self._images.groups % FOLDS == number for number in range(FOLDS)):
            if (other := self.choose_on(~part)) is not self.chosen:
                logits[part] = other.logits[part] * self._temperature(self.chosen) / self._temperature(other)
                counts[part] = other.is_predicted[part]
        return logits, counts

    def lines(self) -> list[str]:
        images, chosen = self._images, self.chosen
        scenes, count = images.groups.max() + 1, len(images.groups)
        lines = []
        if has_many_relatives(scenes, count):
            lines.append(
                f"Related images: the {count} training images show {scenes} scenes or groups, each kept in one fold"
            )
        if not images.is_held_out.all():
            seen = np.sum(~images.is_held_out)
            lines.append(f"Out-of-fold scores leave out {seen} images that an earlier run has seen")
        verdict = f"Head: {_HEADS[chosen.head]} with penalty {chosen.probing.penalty:g}"
        if not chosen.is_predictable.all():
            verdict += f"; the attention learns from {chosen.is_predictable.sum()} images, whose maps fit in memory"
        if len(self._candidates) > 1:
            return [*lines, *self._table(), verdict]
        if (scored := images.is_held_out & chosen.is_predicted).any():
            on = "" if chosen.is_predicted.all() else f" on {scored.sum()} images"
            verdict += f"; out of fold{on}, {chosen.score(chosen.logits, scored)}"
        return [*lines, verdict]

    def _table(self) -> list[str]:
        """On the images that made the choice."""
        rows, judged = [], self._judged
        for each in self._candidates:
            score, loss = each.score(each.logits, judged), float(self._losses(each, judged).mean())
            mark = "" if each is not self.chosen else "chosen" if len(self._eligible) > 1 else "as --head says"
            rows.append([each.backbone.spec.architecture.name, each.head, score.value, score.interval_text, loss, mark])
        table = as_text(["backbone", "head", self.chosen.backbone.metric.name, "95% interval", "loss", ""], rows)
        title = f"Out of fold, on {judged.sum()} training images"
        if not self._images.is_held_out[judged].all():
            title = f"For the choice alone, on {judged.sum()} training images, including those"
        return [f"{title}:", *(f"  {row}" for row in table.splitlines())]

    def _deficit(self, candidate: Candidate, chosen: np.ndarray) -> float:
        return deficit(candidate.backbone.metric, candidate.logits[chosen], candidate.probing.targets[chosen])

    def _losses(self, candidate: Candidate, chosen: np.ndarray) -> np.ndarray:
        probing = candidate.probing
        targets = weighted(probing.targets[chosen], probing.class_weights)
        return calibrated_losses(probing.objective, candidate.logits[chosen], targets)

    def _temperature(self, candidate: Candidate) -> float:
        probing = candidate.probing
        return temperature(probing.objective, candidate.logits[self._judged], probing.targets[self._judged])
