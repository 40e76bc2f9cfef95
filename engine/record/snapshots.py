"""A whole cluster's state into a checkpoint, and back. Only rank 0 sees the disk."""

import json
from dataclasses import asdict
from typing import Any

import numpy as np

from engine.cluster.interface import Cluster
from engine.config.option import options_of
from engine.config.parsing import to_plain
from engine.config.settings import Settings
from engine.errors import EngineError
from engine.loop.state import RunState
from engine.loop.tally import Tally, pack_arrays, unpack_arrays
from engine.loop.task import Task
from engine.record.checkpoint import FORMAT, INFO, WEIGHTS, Checkpoint
from engine.record.folder import RunFolder
from engine.record.params import dump_parameters, load_parameters
from engine.update.schedule import Plateau
from engine.update.updater import Updater
from net.blocks import named_parameters

_SHARED = "state.npz"


class Snapshots:
    """Making it checks that the run may be resumed, and gives every rank the same weights."""

    def __init__(self, task: Task, settings: Settings, cluster: Cluster, folder: RunFolder | None) -> None:
        self._task, self._settings, self._cluster, self._folder = task, settings, cluster, folder
        self._start = folder.start if folder else None
        self._steps_per_epoch = task.batches_per_epoch // settings.accumulate
        self._info = cluster.from_root(self._checked_info)
        if self._info:
            load_parameters(task.net, self._shared_file(WEIGHTS))
        elif cluster.size > 1:
            load_parameters(task.net, cluster.broadcast(lambda: dump_parameters(task.net)))

    def restore(self, updater: Updater) -> tuple[RunState, Tally]:
        state, tally = RunState(self._steps_per_epoch, self._steps_per_epoch), Tally(self._task.metrics)
        if self._info:
            state = RunState(**{**self._info["run"], "plateau": Plateau(**self._info["run"]["plateau"])})
            ranks = [unpack_arrays(self._shared_file(f"rank-{rank}.npz")) for rank in range(self._info["workers"])]
            if len(ranks) == self._cluster.size:
                own = ranks[self._cluster.rank]
                tally.merge(own)
            else:
                own = {key: np.mean([rank[key] for rank in ranks], axis=0) for key in updater.own_state()}
                for rank in ranks[self._cluster.rank :: self._cluster.size]:
                    tally.merge(rank)
            updater.restore(unpack_arrays(self._shared_file(_SHARED)), own)
        state.plan(self._settings, self._steps_per_epoch)
        return state, tally

    def save(self, updater: Updater, state: RunState, tally: Tally, periodic: bool) -> None:
        ranks = self._cluster.gather(pack_arrays(updater.own_state() | tally.state()))
        with updater.showing_result():
            weights = dump_parameters(self._task.net) if self._folder else b""
        if not self._folder:
            return
        info = {
            "format": FORMAT,
            "name": state.checkpoint_name,
            **self._task.description,
            "periodic": periodic,
            "workers": self._cluster.size,
            "identity": self._identity(),
            "batch": self._batch(),
            "run": asdict(state),
            "options": to_plain(self._settings),
        }
        files = {WEIGHTS: weights, _SHARED: pack_arrays(updater.shared_state())}
        files |= {f"rank-{rank}.npz": content for rank, content in enumerate(ranks)}
        files[INFO] = json.dumps(info, indent=1).encode()
        self._folder.save(state.checkpoint_name, files, state.best_checkpoint)

    def _shared_file(self, name: str) -> bytes:
        return self._cluster.broadcast(lambda: self._start.files[name] if self._start else b"")

    def _identity(self) -> dict[str, Any]:
        shapes = [list(parameter.shape) for parameter in named_parameters(self._task.net).values()]
        size = f"{len(shapes)} tensors of {sum(int(np.prod(shape)) for shape in shapes)} numbers"
        return json.loads(json.dumps({**self._task.identity, "the net": size}))

    def _batch(self) -> list[int]:
        return [self._task.batch_size, self._settings.accumulate]

    def _checked_info(self) -> dict[str, Any] | None:
        if not (self._start and self._folder):
            return None
        if changes := self._changes(self._start):
            raise EngineError(f"{self._start.path}: this would be another run: {'; '.join(changes)}")
        run = self._start.info["run"]
        if run["best_checkpoint"] and not self._folder.has_best(run["best_checkpoint"]):
            run |= {"best": None, "best_checkpoint": None}  # it is gone, so the next validation sets a new one
        return self._start.info

    def _changes(self, start: Checkpoint) -> list[str]:
        info, now = start.info, to_plain(self._settings)
        changes = []
        for name, option in options_of(type(self._settings)).items():
            before = info["options"].get(name, option.default)  # an option newer than the checkpoint
            if not option.about.free and option.show(before) != option.show(now[name]):
                changes.append(f"{option.flag} was {option.show(before)} and is {option.show(now[name])}")
        if not changes:
            changes += [
                f"{name} has changed" for name, fact in self._identity().items() if info["identity"].get(name) != fact
            ]
        keeps_global_batch = np.prod(info["batch"]) * info["workers"] == np.prod(self._batch()) * self._cluster.size
        if info["batch"] != self._batch() and not keeps_global_batch:
            before, after = (" x ".join(map(str, batch)) for batch in (info["batch"], self._batch()))
            changes.append(f"--batch-size x --accumulate was {before} and is {after}, which changes the global batch")
        steps = info["run"]["first_steps_per_epoch"]
        lengths = [options["steps"] or options["epochs"] * steps for options in (info["options"], now)]
        if lengths[1] < lengths[0]:
            flag = "--steps" if now["steps"] else "--epochs"
            changes.append(f"{flag} may grow and not shrink, and the run was {lengths[0] / steps:g} epochs long")
        return changes
