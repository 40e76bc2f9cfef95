"""Score a trained model on a split, on any number of workers."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np
from mxnet.ndarray import NDArray

from resattn.base.errors import EngineError
from resattn.data.dataset import HELD_OUT
from resattn.data.images import as_viewed, open_image
from resattn.data.loader import DaliLoader
from resattn.data.sampling import shard
from resattn.data.split import Split
from resattn.data.splits.related import Images
from resattn.distributed.cluster import Cluster
from resattn.inference.evaluation.eval_data import (
    Chosen,
    chose_checkpoint,
    groups_note,
    is_repacked,
    open_split,
    related_to_training,
    seen_in,
)
from resattn.inference.evaluation.eval_sources import WHOLE, Reading
from resattn.inference.evaluation.other_classes import OtherClasses, predict_other_classes
from resattn.inference.trained_model import TrainedModel
from resattn.loop.metric_accumulator import MetricAccumulator, run_batches
from resattn.loop.task import Progress, with_mirror
from resattn.model.checkpoint import pack_arrays, unpack_arrays
from resattn.model.closing_score import ClosingScore, PartScore
from resattn.objectives.objective import Assessment, Objective
from resattn.objectives.score import SEEN_TOO, Score, held_out_note, score_of_rows
from resattn.training.loaders import make_loader, validation_batches

_LOGITS_AT_A_TIME = 2_000_000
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


def evaluate(
    model: TrainedModel,
    cluster: Cluster,
    data: str | Path | None,
    split_name: str | None,
    mirror: bool,
    reading: Reading | None = None,
) -> Evaluation:
    """By default on what the run validated on. With `mirror`, each image's outputs are averaged with its mirror's.

    Images that the model has seen are left out, unless the train split is asked for or no others remain.
    """
    chosen = open_split(model, data, split_name, reading or Reading(), cluster.size == 1)
    cluster.require_same({"the checkpoint": model.info["run"]})
    cluster.require_same({"the threshold for unknown images": str(model.detector and model.detector.threshold)})
    chosen, seen, known = seen_in(model, chosen, cluster)
    is_other, left_out = chosen.is_of_other_class, 0
    others = predict_other_classes(model, cluster, chosen.subset(is_other), seen[is_other]) if is_other.any() else None
    chosen, seen = chosen.subset(~is_other), seen[~is_other]
    if is_repacked(chosen):
        if seen.all():
            raise EngineError(f"{chosen.dataset.prefix}: the model has seen all of it; name other images with --data")
        chosen, seen, left_out = chosen.subset(~seen), seen[~seen], int(seen.sum())
    held_out: dict[str, Any] = {"is_held_out": known.is_complete, "groups_note": groups_note(known, chosen.split)}
    with tempfile.TemporaryFile() as spill:
        outputs = _Outputs(model, cluster, chosen, mirror, spill)
        whole = outputs.evaluate(np.ones(len(seen), bool), seen)
        if not seen.any():
            return replace(whole, other_classes=others, **held_out, left_out=left_out)
        if seen.all() or split_name == "train":
            return replace(whole, other_classes=others)
        unseen = outputs.evaluate(~seen, seen)
    return replace(unseen, other_classes=others, **held_out, left_out=int(seen.sum()), as_given=whole)


class _Outputs:
    """One pass of a model over a split. The logits wait on disk, since they may fill gigabytes."""

    def __init__(self, model: TrainedModel, cluster: Cluster, chosen: Chosen, mirror: bool, spill: IO[bytes]) -> None:
        self._model, self._cluster, self._chosen, self._mirror, self._spill = model, cluster, chosen, mirror, spill
        self._objective = objective = model.objective
        self._labels = objective.renumber(chosen.split.labels, chosen.numbers)
        self._headline = objective.metric(objective.metric_names[0])
        self._loader = make_loader(chosen.dataset, model.batch_size, cluster, model.spec.transform)
        batches = validation_batches(
            self._loader, chosen.split, lambda labels: objective.targets(objective.renumber(labels, chosen.numbers))
        )
        own: dict[str, list[np.ndarray]] = defaultdict(list)
        network = model.network_with_features if model.detector else model.network
        for outputs, (targets,), losses in run_batches(
            with_mirror(network) if mirror else network,
            batches,
            lambda outputs, targets, _: objective.losses_of(outputs[0], targets[0]),
            Progress(0, 1, 1),
            model.dtype,
        ):
            arrays = outputs[0].asnumpy(), targets.asnumpy()
            spill.write(arrays[0].tobytes())
            own["losses"].append(losses.asnumpy())
            own["kept"].append(objective.kept(*arrays))
            own["headline"].append(self._headline.measure(arrays[:1], arrays[1:]))
            if objective.has_uncertainty:
                own["uncertainty"].append(objective.uncertainty(objective.predict(arrays[0])))
            if model.detector:
                own["unknown_scores"].append(model.detector.scores(outputs[-2].asnumpy(), outputs[-1].asnumpy()))
            cluster.note_progress()
        message = pack_arrays({name: np.concatenate(parts) for name, parts in own.items()})
        ranks = list(filter(None, map(unpack_arrays, cluster.gather(message))))
        self._columns = {name: np.concatenate([rank[name] for rank in ranks]) for name in ranks[0]}

    def evaluate(self, included: np.ndarray, seen: np.ndarray) -> Evaluation:
        objective, split = self._objective, self._chosen.split.subset(np.flatnonzero(included))
        columns = {name: column[included] for name, column in self._columns.items()}
        losses, kept, headline = columns["losses"], columns["kept"], columns["headline"]
        labels = self._labels[included]
        ordered = self._chosen.dataset.ordered or objective.needs_order(objective.loss)
        names = [name for name in objective.evaluated_metrics() if ordered or not objective.needs_order(name)]
        accumulator = MetricAccumulator([*map(objective.metric, names), *objective.second_pass(kept, labels)])
        for positions, logits in self._replay():
            if len(wanted := positions[included[positions]]):
                targets = objective.targets(self._labels[wanted])
                accumulator.add_arrays((logits[included[positions]],), (targets,), self._columns["losses"][wanted])
            self._cluster.note_progress()
        values, groups = accumulator.result(self._cluster), Images.of(split).groups
        return Evaluation(
            split_name=self._chosen.name,
            split=split,
            values={name: values[name] for name in ("loss", *objective.metric_names) if name in values},
            losses=losses,
            assessment=objective.assess(kept, labels),
            objective=objective,
            loader=self._loader,
            score=score_of_rows(self._headline, headline, groups),
            seen=seen[included],
            groups=groups,
            imbalance_note=objective.imbalance_note(kept, labels),
            model=self._model,
            chosen=self._chosen,
            is_mirrored=self._mirror,
            score_rows=headline,
            uncertainty=columns.get("uncertainty"),
            unknown_scores=columns.get("unknown_scores"),
        )

    def _replay(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """This worker's positions in the split, with their logits."""
        width, own = self._objective.outputs, shard(len(self._labels), self._cluster.rank, self._cluster.size)
        rows = max(1, _LOGITS_AT_A_TIME // width)
        self._spill.seek(0)
        for start in own[::rows]:
            logits = np.frombuffer(self._spill.read(4 * rows * width), np.float32).reshape(-1, width)
            yield start + np.arange(len(logits)), logits
