"""Finished runs in groups that differ only by seed, with each group's mean and its interval."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np

from resattn.base.errors import EngineError
from resattn.base.spelling import suggestion
from resattn.curves.history import read_history, runs_in
from resattn.curves.intervals import Estimate, difference, estimate
from resattn.distributed.cluster import Cluster
from resattn.distributed.startup import choose_device
from resattn.experiments.methods import FinishedRun, Method, applies, differing_keys, methods_of
from resattn.experiments.responses import stage_responses
from resattn.experiments.run_cost import mean_cost
from resattn.inference.evaluation.evaluate import evaluate
from resattn.inference.trained_model import TrainedModel
from resattn.model.checkpoint import find_checkpoint, list_checkpoints, read_checkpoint
from resattn.model.metrics_file import METRICS
from resattn.model.spec import ModelSpec
from resattn.net.graph.cost import Cost

Warn = Callable[[str], None]


@dataclass(frozen=True)
class Group:
    name: str
    options: dict[str, Any]  # those in which the groups differ, if they have an effect on this one
    runs: list[FinishedRun]
    values: list[float]  # one for each run

    @cached_property
    def estimate(self) -> Estimate:
        return estimate(self.values)

    @cached_property
    def cost(self) -> Cost | None:
        """Of one image. A program's own net is not in its checkpoints."""
        run = self.runs[0]
        if "architecture" not in run.info:
            return None
        spec = ModelSpec.of(read_checkpoint(find_checkpoint(run.folder, "last")))
        epochs = run.info["run"]["step"] / run.info["run"]["steps_per_epoch"]
        return mean_cost(spec, run.info["options"].get("size_schedule", ()), epochs)

    def responses(self, link: str, data: str | None, warn: Warn) -> list[list[float]]:
        """For each run's `best` or `last` checkpoint, one for each stage."""
        responses = []
        for run in self.runs:
            is_ours = "architecture" in run.info
            responses.append(
                stage_responses(TrainedModel(find_checkpoint(run.folder, link), mx.cpu()), data) if is_ours else []
            )
            if not responses[-1]:
                warn(f"{self.name} has no responses, since its net is not made of the paper's modules")
                return []
        return responses

    def to_dict(self, first: "Group") -> dict[str, Any]:
        images = float(np.mean([run.images for run in self.runs]))
        gain = None if self is first else difference(self.values, first.values)
        return {
            "name": self.name,
            "options": self.options,
            "runs": [str(run.folder) for run in self.runs],
            "seeds": [run.seed for run in self.runs],
            "values": self.values,
            "mean": self.estimate.mean,
            "interval": self.estimate.interval,
            "difference": gain and gain.mean,
            "difference_interval": gain and gain.interval,
            "parameters": self.cost and self.cost.parameters,
            "images": images,
            "multiply_adds": self.cost and self.cost.macs * images,
            "seconds": float(np.mean([run.info["run"]["run_seconds"] for run in self.runs])),
        }


@dataclass(frozen=True)
class RunComparison:
    metric: str
    groups: list[Group]  # in the order in which their first runs were given


def compare(
    paths: Sequence[Path], metric: str, best: bool, warn: Warn, split: str | None = None, data: str | None = None
) -> RunComparison:
    """By the last validation of each run, or its best. A path is a run's folder, or a folder of such.

    With a `split`, that validation's checkpoint is scored on it instead.
    """
    folders = {folder.resolve(): folder for path in paths for folder in _run_folders(path)}
    runs = [run for folder in folders.values() if (run := _finished(folder, warn))]
    if not runs:
        raise EngineError(f"{paths[0]}: no run has finished; `resattn curves` draws runs that are under way")
    metric = _common_metric(runs, metric)
    by_options: dict[str, tuple[Method, dict[int, FinishedRun]]] = {}
    for run, options in zip(runs, methods_of(runs), strict=True):
        earlier = by_options.setdefault(repr(options), (options, {}))[1].setdefault(run.seed, run)
        if earlier is not run:
            warn(f"{run.folder} is left out: it repeats {earlier.folder}, with the same seed")
    every = [options for options, _ in by_options.values()]
    differing = differing_keys(every)
    if "data" in differing:
        warn("the runs differ in their data, so their scores may not be comparable")
    members = [[seeds[seed] for seed in sorted(seeds)] for _, seeds in by_options.values()]
    counted = [run for group in members for run in group]
    if split:
        values = _scores(counted, metric, "best" if best else "last", split, data, warn)
    else:
        values = {run.folder: run.value(metric, best) for run in counted}
    groups = []
    for name, options, group in zip(_names(members), every, members, strict=True):
        shown = {key: options[key] for key in differing if applies(key, options)}
        groups.append(Group(name, shown, group, [values[run.folder] for run in group]))
    return RunComparison(metric, groups)


def _scores(
    runs: Sequence[FinishedRun], metric: str, link: str, split: str, data: str | None, warn: Warn
) -> dict[Path, float]:
    scores, caveats = {}, Counter[str]()
    for run in runs:
        model = TrainedModel(find_checkpoint(run.folder, link), choose_device("auto"))
        found = evaluate(model, Cluster(model.device), data, split, mirror=False)
        if metric not in found.values:
            raise EngineError(f"{run.folder}: --split gives no {metric}; --metric takes {', '.join(found.values)}")
        scores[run.folder] = found.values[metric]
        caveats["was trained on them"] += bool(found.seen.any())
        caveats[f"has seen {found.left_out} of them or their copies, which are left out"] += bool(found.left_out)
        caveats["was chosen by them, so its score is optimistic"] += link == "best" and found.chose_checkpoint
    for caveat, count in (+caveats).items():
        warn(f"the {split} images: in {count} of {len(runs)} runs, the checkpoint {caveat}")
    return scores


def _run_folders(path: Path) -> list[Path]:
    if (path / METRICS).is_file():
        return [path]
    if not (inside := runs_in(path)):
        cause = "neither a run's folder nor a folder of runs; `resattn curves` reads logs"
        raise EngineError(f"{path}: {cause if path.exists() else 'no such folder'}")
    return inside


def _finished(folder: Path, warn: Warn) -> FinishedRun | None:
    history = read_history(folder)
    if history.finished and (list_checkpoints(folder) or (folder / "last").exists()):
        return FinishedRun(folder, read_checkpoint(find_checkpoint(folder, "last")).info, history)
    cause = "its checkpoints, which hold its options, are gone" if history.finished else "it has not finished"
    warn(f"{folder} is left out: {cause}")
    return None


def _common_metric(runs: Sequence[FinishedRun], requested: str) -> str:
    metric = requested.strip().lower().removeprefix("val_") or runs[0].history.headline
    for run in runs:
        known = [key.removeprefix("val_") for key in run.history.measured() if key.startswith("val_")]
        if not run.history.series(run.history.key_of(metric)):
            hint = suggestion(metric, known) or f"; give --metric one of {', '.join(known)}"
            raise EngineError(f"{run.folder}: it did not validate {metric}{hint}")
    return metric


def _names(groups: Sequence[Sequence[FinishedRun]]) -> list[str]:
    """What a group's folders are called without their seeds, if that tells the groups apart."""
    stems = [
        {re.sub(rf"([-_ ]*seed[-_=]?|[-_ ]+){run.seed}$", "", run.history.name) for run in runs} for runs in groups
    ]
    names = [min(stem) if len(stem) == 1 else "" for stem in stems]
    by_folder = [f"{runs[0].folder} and {len(runs) - 1} more" if runs[1:] else str(runs[0].folder) for runs in groups]
    return [name if name and names.count(name) == 1 else other for name, other in zip(names, by_folder, strict=True)]
