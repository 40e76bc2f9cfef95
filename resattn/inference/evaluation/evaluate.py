"""Score a trained model on a split, on any number of workers."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from resattn.base.errors import EngineError
from resattn.data.sampling import shard
from resattn.data.splits.related import Images
from resattn.distributed.cluster import Cluster
from resattn.inference.evaluation.eval_data import (
    Chosen,
    groups_note,
    is_repacked,
    open_split,
    seen_in,
)
from resattn.inference.evaluation.eval_sources import Reading
from resattn.inference.evaluation.other_classes import predict_other_classes
from resattn.inference.evaluation.result import Evaluation
from resattn.inference.trained_model import TrainedModel
from resattn.loop.metric_accumulator import MetricAccumulator, run_batches
from resattn.loop.task import Progress, with_mirror
from resattn.model.checkpoint import pack_arrays, unpack_arrays
from resattn.objectives.score import score_of_rows
from resattn.training.loaders import make_loader, validation_batches

_LOGITS_AT_A_TIME = 2_000_000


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
