"""Finished runs in groups that differ only by seed, with each group's mean and its interval."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np

from resattn.checkpoint import find_checkpoint, list_checkpoints, read_checkpoint
from resattn.config.option import options_of
from resattn.config.train_config import Config
from resattn.errors import EngineError
from resattn.experiments.responses import stage_responses
from resattn.experiments.run_cost import mean_cost
from resattn.inference.trained_model import TrainedModel
from resattn.loop.graph_digest import digest_of_checkpoint
from resattn.metrics_file import METRICS
from resattn.net.cost import Cost
from resattn.plots.history import History, read_history, runs_in
from resattn.plots.intervals import Estimate, difference, estimate
from resattn.spelling import suggestion
from resattn.training.model_spec import ModelSpec

# These decide where and how a run is carried out and recorded, and not what it learns.
_INCIDENTAL = """seed device log_dir save_dir resume tensorboard profile cuda_graphs fused workers task metrics
    log_period log_steps save_period save_steps keep_last""".split()
Warn = Callable[[str], None]


@dataclass(frozen=True)
class Run:
    folder: Path
    info: dict[str, Any]  # of its last checkpoint
    history: History

    @property
    def seed(self) -> int:
        return self.info["options"]["seed"]

    @property
    def images(self) -> int:
        """All that it was trained on, with repeats."""
        return self.info["run"]["step"] * math.prod(self.info["batch"]) * self.info["workers"]

    @property
    def net(self) -> str | None:
        """What tells users' own nets apart. A program's net without a graph has only its size."""
        size = None if "architecture" in self.info else self.info["identity"].get("the net")
        return digest_of_checkpoint(find_checkpoint(self.folder, "last")) or size

    @property
    def fingerprint(self) -> str:
        return repr({fact: value for fact, value in self.info["identity"].items() if fact != "the net"})

    def value(self, metric: str, best: bool) -> float:
        values = [point[f"val_{metric}"] for point in self.history.series(f"val_{metric}")]
        return (min if self.history.lower_is_better(metric) else max)(values) if best else values[-1]


@dataclass(frozen=True)
class Group:
    name: str
    options: dict[str, Any]  # those in which the groups differ
    runs: list[Run]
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
class Comparison:
    metric: str
    groups: list[Group]  # in the order in which their first runs were given


def compare(paths: Sequence[Path], metric: str, best: bool, warn: Warn) -> Comparison:
    """By the last validation of each run, or its best. A path is a run's folder, or a folder of such."""
    folders = {folder.resolve(): folder for path in paths for folder in _run_folders(path)}
    runs = [run for folder in folders.values() if (run := _finished(folder, warn))]
    if not runs:
        raise EngineError(f"{paths[0]}: no run has finished; `resattn curves` draws runs that are under way")
    metric = _common_metric(runs, metric)
    by_options: dict[str, tuple[dict[str, Any], dict[int, Run]]] = {}
    for run, options in zip(runs, _relevant_options(runs), strict=True):
        earlier = by_options.setdefault(repr(options), (options, {}))[1].setdefault(run.seed, run)
        if earlier is not run:
            warn(f"{run.folder} is left out: it repeats {earlier.folder}, with the same seed")
    every = [options for options, _ in by_options.values()]
    differing = [name for name in every[0] if any(options[name] != every[0][name] for options in every)]
    if "data" in differing:
        warn("the runs differ in their data, so their scores may not be comparable")
    members = [[seeds[seed] for seed in sorted(seeds)] for _, seeds in by_options.values()]
    groups = [
        Group(name, {key: options[key] for key in differing}, group, [run.value(metric, best) for run in group])
        for name, options, group in zip(_names(members), every, members, strict=True)
    ]
    return Comparison(metric, groups)


def _run_folders(path: Path) -> list[Path]:
    if (path / METRICS).is_file():
        return [path]
    if not (inside := runs_in(path)):
        cause = "neither a run's folder nor a folder of runs; `resattn curves` reads logs"
        raise EngineError(f"{path}: {cause if path.exists() else 'no such folder'}")
    return inside


def _finished(folder: Path, warn: Warn) -> Run | None:
    history = read_history(folder)
    if history.finished and (list_checkpoints(folder) or (folder / "last").exists()):
        return Run(folder, read_checkpoint(find_checkpoint(folder, "last")).info, history)
    cause = "its checkpoints, which hold its options, are gone" if history.finished else "it has not finished"
    warn(f"{folder} is left out: {cause}")
    return None


def _common_metric(runs: Sequence[Run], requested: str) -> str:
    metric = requested.strip().lower().removeprefix("val_") or runs[0].history.headline
    for run in runs:
        known = [key.removeprefix("val_") for key in run.history.measured() if key.startswith("val_")]
        if metric not in known:
            hint = suggestion(metric, known) or f"; give --metric one of {', '.join(known)}"
            raise EngineError(f"{run.folder}: it did not validate {metric}{hint}")
    return metric


def _relevant_options(runs: Sequence[Run]) -> Iterator[dict[str, Any]]:
    """Data goes by its fingerprint, since a set may be moved, or packed anew under its old name."""
    known = {name: each for name, each in options_of(Config).items() if name not in _INCIDENTAL}
    data_names: dict[str, str] = {}
    for run in runs:
        stored = run.info["options"]
        options = {name: stored.get(name, each.default) for name, each in known.items()}  # some are newer than the run
        options = {name: list(value) if isinstance(value, tuple) else value for name, value in options.items()}
        # A fingerprint samples the images. A run that ended before all were hashed counts with the first of its kind.
        alike = (other.info.get("contents") for other in [run, *runs] if other.fingerprint == run.fingerprint)
        fingerprint = run.fingerprint + repr(next(filter(None, alike), None))
        name = (
            options["data"] if options["data"] not in data_names.values() else f"{options['data']} (as in {run.folder})"
        )
        yield options | {
            "data": data_names.setdefault(fingerprint, name),
            "processes": run.info["workers"],
            "graph": run.net,
        }


def _names(groups: Sequence[Sequence[Run]]) -> list[str]:
    """What a group's folders are called without their seeds, if that tells the groups apart."""
    stems = [
        {re.sub(rf"([-_ ]*seed[-_=]?|[-_ ]+){run.seed}$", "", run.history.name) for run in runs} for runs in groups
    ]
    names = [min(stem) if len(stem) == 1 else "" for stem in stems]
    by_folder = [f"{runs[0].folder} and {len(runs) - 1} more" if runs[1:] else str(runs[0].folder) for runs in groups]
    return [name if name and names.count(name) == 1 else other for name, other in zip(names, by_folder, strict=True)]
