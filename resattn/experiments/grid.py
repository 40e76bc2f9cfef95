"""Run every variant with every seed. The runs' folders are all the state that a grid has."""

import math
import signal
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import mxnet as mx
from filelock import FileLock, Timeout

from resattn.base.errors import DataError, EngineError, NetError
from resattn.base.user_code.part import without_paths
from resattn.config.option import options_of
from resattn.config.parsing import configure, overlay, to_dict
from resattn.config.train_config import Config
from resattn.curves.history import read_history
from resattn.data.dataset import Dataset
from resattn.distributed.cluster import Cluster
from resattn.experiments.grid_file import GridFile
from resattn.experiments.run_cost import mean_cost
from resattn.experiments.trial import (
    TrialError,
    code_of_new_run,
    is_same_data,
    run_trial,
    with_validation_split,
)
from resattn.loop.global_batch import StoredBatch
from resattn.loop.own_callback import CALLBACK_OPTIONS, was_stopped_by_callback
from resattn.loop.run_code import RunCode, stored_code
from resattn.model.checkpoint import find_checkpoint, list_checkpoints, peek_json
from resattn.training.origin import PHASES
from resattn.training.resolve import resolve
from resattn.training.run_data import open_data

_MAY_CHANGE = ("data", "validate_on", "device", "workers", "log_dir", "fused")  # the data goes by its fingerprints


@dataclass(frozen=True)
class GridRun:
    """One variant with one seed."""

    config: Config
    folder: Path
    dataset: Dataset
    code: RunCode


def plan(grid: GridFile, folder: Path, is_launched: bool = False) -> list[GridRun]:
    """Seed by seed, so that a grid that is cut short leaves whole tables."""
    configs: dict[str, Config] = {}
    identities, budget = {}, 0.0
    for name, options in grid.variants.items():
        try:
            config = configure(Config, grid.config, overlay(Config, grid.shared, options))
            config = with_validation_split(config, folder)
            dataset = open_data(config)
            if grid.equal_cost:
                if is_launched and not config.steps:
                    raise EngineError("with --launcher, equal_cost needs the length as steps, not as epochs")
                config, budget = _with_equal_cost(config, dataset, budget)
            configs[name], spec = resolve(config, dataset, Cluster(mx.cpu()))
            identities[name] = dataset, code_of_new_run(config, spec, dataset)
        except (EngineError, NetError, DataError) as error:
            raise EngineError(f"{grid.path}: the variant {name!r}: {error}") from None
        twin = next(other for other in configs if configs[other] == configs[name])
        if twin != name:
            raise EngineError(f"{grid.path}: the variants {twin!r} and {name!r} are the same; drop one")
    seeds = grid.seeds or [next(iter(configs.values())).seed]
    return [
        GridRun(replace(config, seed=seed), folder / f"{name}-seed{seed}", *identities[name])
        for seed in seeds
        for name, config in configs.items()
    ]


def _with_equal_cost(config: Config, dataset: Dataset, budget: float) -> tuple[Config, float]:
    """As many steps as make `budget` multiply-adds, with the phases scaled to match. The first variant sets it."""
    resolved, spec = resolve(config, dataset, Cluster(mx.cpu()))
    images = config.batch_size * config.accumulate
    epoch = max(dataset.images_per_epoch // images, 1)
    steps = config.steps or config.epochs * epoch
    if not steps:
        raise EngineError("equal_cost has no meaning with --epochs 0")
    step_macs = images * mean_cost(spec, resolved.size_schedule, steps / epoch).macs
    budget = budget or steps * step_macs
    phases = {name: getattr(resolved, name) for name in PHASES}
    recipe = {**resolved.recipe, **phases, "epochs": steps / epoch}
    affordable, typed = max(round(budget / step_macs), 1), resolved.typed - {*PHASES, "epochs"}
    return replace(resolved, steps=affordable, epochs=Config.epochs, recipe=recipe, typed=typed), budget


def run_grid(runs: Sequence[GridRun], launcher: Sequence[str]) -> list[GridRun]:
    """Finish each run that no other process has taken, and return those that failed."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for run in runs:
        _refuse_another_run(run)
    failed = []
    for number, run in enumerate(runs, 1):
        run.folder.parent.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(run.folder.with_name(f".{run.folder.name}.lock"), timeout=0):
                outcome = _finish(run, launcher)
        except Timeout:
            outcome = "another process is running it"
        except TrialError as error:
            outcome = f"failed: {error}"
            failed.append(run)
        print(f"Run {number} of {len(runs)}: {run.folder.name}: {outcome}", flush=True)
    return failed


def _finish(run: GridRun, launcher: Sequence[str]) -> str:
    """The checkpoint's own records are asked, since the run's may be ahead of what was saved."""
    if not (list_checkpoints(run.folder) and read_history(find_checkpoint(run.folder, "last")).finished):
        for _ in run_trial(run.config, run.folder, launcher, "--resume"):
            pass
    history = read_history(find_checkpoint(run.folder, "last"))
    key = f"val_{history.headline}"
    return f"{key} {history.points[-1].get(key, math.nan):.6f}"


def _refuse_another_run(run: GridRun) -> None:
    """A run that has saved nothing may still change."""
    if not list_checkpoints(run.folder):
        return
    last = find_checkpoint(run.folder, "last")
    if not (info := peek_json(last)):
        return
    known, changes = options_of(Config), []
    batch_size, accumulate = StoredBatch.of(info).first  # another launcher may have divided the batch otherwise
    stored = without_paths(info["options"]) | {"batch_size": batch_size, "accumulate": accumulate}
    may_change = _MAY_CHANGE if was_stopped_by_callback(info) else (*_MAY_CHANGE, *CALLBACK_OPTIONS)
    for name, value in without_paths(to_dict(run.config)).items():
        was, now = (known[name].show(each) for each in (stored.get(name, known[name].default), value))
        if name not in may_change and was != now:
            changes.append(f"{known[name].flag} was {was} and is {now}")
    if not is_same_data(run.dataset, info):
        changes.append("the data (--data) has changed")
    changes += [clause for name, clause in run.code.changed_since(stored_code(last)).items() if name not in may_change]
    if changes:
        remedy = "give the first command's flags again, another --study, or another name for the variant"
        raise EngineError(f"{run.folder}: {', '.join(changes)}; {remedy}")
