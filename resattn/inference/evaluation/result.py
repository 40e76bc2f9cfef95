"""What scoring a model found: the figures, the sentences about them, and each image's result."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from mxnet.ndarray import NDArray

from resattn.data.dataset import HELD_OUT
from resattn.data.images import as_viewed, open_image
from resattn.data.loader import DaliLoader
from resattn.data.split import Split
from resattn.inference.evaluation.eval_data import Chosen, chose_checkpoint, related_to_training
from resattn.inference.evaluation.eval_sources import WHOLE
from resattn.inference.evaluation.other_classes import OtherClasses
from resattn.inference.trained_model import TrainedModel
from resattn.model.closing_score import ClosingScore, PartScore
from resattn.objectives.objective import Assessment, Objective
from resattn.objectives.score import SEEN_TOO, Score, held_out_note, score_of_rows

_MOST_EMPTY_ROWS = 20
_CHOSE_THE_CHECKPOINT = "These images chose the run's best checkpoint, so their score is somewhat optimistic."


@dataclass(frozen=True)
class Evaluation:
    split_name: str  # WHOLE for a source that has no splits
    split: Split = field(repr=False)
    values: dict[str, float]  # the loss and the metrics
    losses: np.ndarray = field(repr=False)  # for each image, in the split's order
    assessment: Assessment = field(repr=False)
    objective: Objective = field(repr=False)
    loader: DaliLoader = field(repr=False)
    score: Score  # the first metric, with its interval
    seen: np.ndarray = field(repr=False)  # for each image, whether the model was trained on it, a copy or its group
    groups: np.ndarray = field(repr=False)  # of related images
    imbalance_note: str
    model: TrainedModel = field(repr=False)
    chosen: Chosen = field(repr=False)
    score_rows: np.ndarray = field(repr=False)  # what the first metric measured of each image
    uncertainty: np.ndarray | None = field(repr=False)  # real numbers have none
    unknown_scores: np.ndarray | None = field(repr=False)  # if the model has a threshold
    other_classes: OtherClasses | None = field(default=None, repr=False)  # images that no figure above includes
    is_held_out: bool = False  # the model is known to have seen none of these images
    left_out: int = 0  # images that it has seen
    as_given: "Evaluation | None" = field(default=None, repr=False)  # with those
    groups_note: str = ""
    is_mirrored: bool = False  # by test-time augmentation

    @property
    def subject(self) -> str:
        count = len(self.split)
        if self.split_name == WHOLE and not self.left_out:
            return f"all {count} images"
        if self.split_name == WHOLE or (self.split_name == HELD_OUT and not self.is_held_out):
            return f"{count} images"
        return f"{count} {self.split_name} images"

    @property
    def note(self) -> str:
        """Whether the model has seen any of the images, as a sentence."""
        if self.seen.any():
            return f"Not held out: the model was trained on {self.seen.sum()} of these images, {SEEN_TOO}."
        note = held_out_note(self.left_out, self.as_given.score if self.as_given else None, self.is_held_out)
        return " ".join(filter(None, [note, self.groups_note, _CHOSE_THE_CHECKPOINT if self.chose_checkpoint else ""]))

    @property
    def chose_checkpoint(self) -> bool:
        """Whether the run picked this checkpoint for its score on these images."""
        return chose_checkpoint(self.model, self.chosen.split)

    @property
    def heading(self) -> str:
        """For the figures and tables, if the closing score is on other images than they are."""
        return "" if self.closing.score.images == len(self.split) else f"All that follows is on {self.subject}."

    @cached_property
    def closing(self) -> ClosingScore:
        """The score to believe. Only `fit` has out-of-fold predictions, so on its own split its score stands."""
        may_be_fits = self.model.checkpoint and not (self.is_mirrored or self.model.bfloat16)
        if may_be_fits and (stored := ClosingScore.read(self.model.score_path, self.chosen.split, self.objective)):
            return stored
        labels = self.objective.renumber(self.split.labels, self.chosen.numbers)
        remarks = [self.imbalance_note] if self.imbalance_note else []
        whole = PartScore(self.subject, self.score, remarks, baseline=self.objective.baseline(labels))
        if self.seen.any():
            return ClosingScore.of(replace(whole, images=f"{self.subject}, which are not held out"))
        related = related_to_training(self.model, self.chosen._replace(split=self.split))
        unrelated = None
        if related.any() and not related.all():
            score = score_of_rows(self.score.metric, self.score_rows[~related], self.groups[~related])
            baseline = self.objective.baseline(labels[~related])
            unrelated = PartScore(f"{score.images} unrelated images", score, baseline=baseline)
        return ClosingScore.of(whole, int(related.sum()), unrelated)

    @property
    def unknown(self) -> np.ndarray | None:
        """For each image, whether it was flagged."""
        return None if self.unknown_scores is None else self.unknown_scores > 0

    @property
    def unknown_note(self) -> str:
        """How many images were flagged, and how many are of classes that the model lacks."""
        sentences = []
        if self.unknown is not None:
            sentences.append(f"Flagged as unknown: {self.unknown.sum()} of the {len(self.split)} scored images.")
        if self.other_classes:
            sentences.append(str(self.other_classes))
        return " ".join(sentences)

    def figures(self) -> dict[str, str]:
        """`values` as text, without those that say nothing."""
        names = filter(self.objective.is_telling, self.values)
        styles = {name: ".6f" if name == "loss" else self.objective.metric(name).format for name in names}
        return {name: format(self.values[name], style) for name, style in styles.items()}

    def short_table(self) -> list[dict[str, Any]]:
        """The assessment's, without the rows that have no images if those are many."""
        table = self.assessment.table
        filled = [row for row in table if row.get("images") != 0]
        return filled if filled and len(table) - len(filled) > _MOST_EMPTY_ROWS else table

    def batches(self, positions: list[int]) -> Iterator[NDArray]:
        """Some of the images, as the net saw them."""
        alone = replace(self.loader, batch_size=8, rank=0, size=1)
        return (images for images, _ in alone.validation(self.split.subset(np.array(positions, int))))

    def worst_mistakes(self, count: int) -> list[int]:
        wrongness = self.assessment.wrongness
        return [at for at in np.argsort(-wrongness, kind="stable")[:count].tolist() if wrongness[at] > 0]

    def rows(self) -> list[dict[str, object]]:
        """One for each image, also for those that `as_given` and `other_classes` add."""
        others = self.other_classes.rows if self.other_classes else []
        if self.as_given:
            return self.as_given.rows() + others
        found, count = self.assessment, len(self.split)
        columns: dict[str, Iterable[object]] = {
            "file": map(self.split.name, range(count)),
            "truth": found.truth,
            "prediction": found.prediction,
            "confidence": [None if np.isnan(value) else value for value in found.confidence.tolist()],
            "loss": self.losses.tolist(),
            "seen": self.seen.astype(int).tolist(),
            "unknown": [None] * count if self.unknown is None else self.unknown.tolist(),
        }
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)] + others

    def caption(self, position: int) -> str:
        from resattn.plots.canvas import short

        found = self.assessment
        confidence = "" if np.isnan(found.confidence[position]) else f" ({found.confidence[position]:.0%})"
        name = short(self.split.name(position), 4096)
        return (
            f"{name if len(name) <= 28 else '…' + name[-27:]}\nis {short(found.truth[position], 24)}\n"
            f"predicted {short(found.prediction[position], 14)}{confidence}"
        )

    def draw(self, folder: Path) -> list[Path]:
        from resattn.plots.pictures import draw_captioned

        for stem, draw in self.assessment.pictures.items():
            draw(folder / f"{stem}.png")
        worst = self.worst_mistakes(24)
        images = [as_viewed(open_image(self.split.image(at))) for at in worst]
        title = "The worst mistakes" if worst else "No mistakes"
        draw_captioned(images, list(map(self.caption, worst)), title, folder / "mistakes.png", "evaluate")
        return picture_paths(self.objective, folder)


def picture_paths(objective: Objective, folder: Path) -> list[Path]:
    return [folder / f"{stem}.png" for stem in (objective.picture, "mistakes")]
