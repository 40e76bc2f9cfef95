"""The closing score of `fit`, `evaluate` and `report`: which of several scores to believe, and the lines about it."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from resattn.base.files import replace_file
from resattn.base.messages import counted
from resattn.data.split import Split
from resattn.data.splits.related import has_many_relatives
from resattn.objectives.objective import Baseline, Objective
from resattn.objectives.score import Score

FEWEST_GROUPS = 30  # of fewer independent images, a score is little more than a guess


@dataclass(frozen=True)
class PartScore:
    images: str  # as in "Score on 31 validation images"
    score: Score
    baseline: Baseline | None = field(default=None, kw_only=True)
    remarks: Sequence[str] = ()  # other metrics, and the baseline of an imbalanced set
    has_rare_classes: bool = True  # enough images of each of them
    includes_split: bool = False  # an out-of-fold score that has the validation images as one more fold

    @property
    def is_enough(self) -> bool:
        return self.score.groups >= FEWEST_GROUPS and self.has_rare_classes

    @property
    def subject(self) -> str:
        is_grouped = has_many_relatives(self.score.groups, self.score.images)
        return f"{self.images} ({counted(self.score.groups, 'group')})" if is_grouped else self.images

    def lines(self, start: str) -> list[str]:
        return [f"{start} {self.subject}: {self.score}", *(f"  {remark}" for remark in self.remarks)]


@dataclass(frozen=True)
class ClosingScore:
    subject: str
    score: Score
    lines: list[str]  # only the first begins with "Score"
    baseline: Baseline | None = None  # on the same images

    @staticmethod
    def of(
        whole: PartScore | None,
        related: int = 0,
        unrelated: PartScore | None = None,
        out_of_fold: PartScore | None = None,
    ) -> "ClosingScore":
        """`whole` is a split without what the model has seen. `related` of its images resemble training images."""
        lead = _most_credible(whole, related, unrelated, out_of_fold)
        lines = lead.lines("Score on")
        for each in whole, unrelated, out_of_fold:
            if each and each is not lead and (each is not out_of_fold or related):
                lines += each.lines("On")
        if whole and related:
            lines.append(f"Closely related to training images, as in a burst: {related} of the {whole.score.images}.")
        return ClosingScore(lead.subject, lead.score, lines, lead.baseline)

    def write(self, path: Path, validation: Split) -> None:
        score = vars(self.score) | {"metric": self.score.metric.name}
        stored = vars(self) | {"score": score, "validation": validation.fingerprint()}
        replace_file(path, (json.dumps(stored, indent=1) + "\n").encode())

    @staticmethod
    def read(path: Path, validation: Split, objective: Objective) -> "ClosingScore | None":
        with suppress(OSError, ValueError, KeyError, TypeError):
            stored = json.loads(path.read_bytes())
            if stored["validation"] == validation.fingerprint():
                score = stored["score"] | {"metric": objective.metric(stored["score"]["metric"])}
                score["interval"] = score["interval"] and tuple(score["interval"])
                baseline = Baseline(*stored["baseline"]) if stored.get("baseline") else None
                return ClosingScore(stored["subject"], Score(**score), stored["lines"], baseline)
        return None


def score_path(run: Path, weights: bytes) -> Path:
    """`fit` keeps its closing score there, since only it has the out-of-fold predictions."""
    return run / f"score-{hashlib.sha256(weights).hexdigest()[:16]}.json"


def _most_credible(
    whole: PartScore | None, related: int, unrelated: PartScore | None, out_of_fold: PartScore | None
) -> PartScore:
    """Picking the lower of two close scores would be pessimistic, so only a clear difference counts."""
    if not whole:
        assert out_of_fold
        return out_of_fold
    on_new_scenes = unrelated if unrelated and (unrelated.is_enough or not out_of_fold) else out_of_fold
    if related and on_new_scenes and whole.score.clearly_beats(on_new_scenes.score):
        return on_new_scenes
    if whole.is_enough or not out_of_fold or out_of_fold.score.groups <= whole.score.groups:
        return whole
    # A small split of the user's may still show that new images are harder than the training images.
    is_harder = not out_of_fold.includes_split and out_of_fold.score.clearly_beats(whole.score)
    return whole if is_harder else out_of_fold
