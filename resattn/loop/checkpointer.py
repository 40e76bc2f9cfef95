"""Save all workers' state to a checkpoint, and restore it. Only rank 0 reads and writes the disk."""

import json
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from resattn.base.checkpoint_files import INFO, WEIGHTS
from resattn.config.parsing import to_dict
from resattn.config.settings import Settings
from resattn.distributed.cluster import Cluster
from resattn.loop.identity import Identity
from resattn.loop.metric_accumulator import MetricAccumulator
from resattn.loop.own_callback import STATE, OwnCallback
from resattn.loop.run_folder import RunFolder
from resattn.loop.run_info import RunInfo
from resattn.loop.state import RunState
from resattn.loop.state_dict import dump_parameters, load_parameters
from resattn.loop.task import Task
from resattn.model.checkpoint import FORMAT, pack_arrays, unpack_arrays
from resattn.optim.lr_scheduler import Plateau
from resattn.optim.updater import Updater

_SHARED_STATE = "state.npz"


@dataclass(frozen=True)
class Checkpointer:
    task: Task
    info: RunInfo
    settings: Settings
    cluster: Cluster
    updater: Updater
    folder: RunFolder | None  # None except on rank 0, like the next two
    identity: Identity | None
    own_callback: OwnCallback | None

    def restore(self) -> tuple[RunState, MetricAccumulator]:
        """The state in the checkpoint to resume from, or that of a new run."""
        steps_per_epoch = self.task.batches_per_epoch // self.settings.accumulate
        state, accumulator = RunState(steps_per_epoch, steps_per_epoch), MetricAccumulator(self.task.metrics)
        if stored := self.cluster.broadcast_json(self._stored_run):
            run, workers = stored
            state = RunState(**{**run, "plateau": Plateau(**run["plateau"])})
            load_parameters(self.task.net, self._broadcast_file(WEIGHTS))  # the updater does not hold frozen weights
            ranks = [unpack_arrays(self._broadcast_file(f"rank-{rank}.npz")) for rank in range(workers)]
            if workers == self.cluster.size:
                own = ranks[self.cluster.rank]
            else:
                own = {key: np.mean([rank[key] for rank in ranks], axis=0) for key in self.updater.own_state()}
            for rank in ranks[self.cluster.rank :: self.cluster.size]:
                accumulator.merge(rank)
            self.updater.restore(unpack_arrays(self._broadcast_file(_SHARED_STATE)), own)
        state.plan(self.settings, steps_per_epoch)
        return state, accumulator

    def save(self, state: RunState, accumulator: MetricAccumulator, periodic: bool) -> None:
        ranks = self.cluster.gather(pack_arrays(self.updater.own_state() | accumulator.state()))
        with self.updater.eval_weights():
            weights = dump_parameters(self.task.net) if self.folder else b""
        if not (self.folder and self.identity):
            return
        info = {
            "format": FORMAT,
            "name": state.checkpoint_name,
            **self.info.metadata,
            "periodic": periodic,
            "workers": self.cluster.size,
            **self.identity.to_dict(),
            "run": asdict(state),
            "options": to_dict(self.settings),
        }
        if self.own_callback:
            info[STATE] = self.own_callback.state()
        files = {**self.info.files, WEIGHTS: weights, _SHARED_STATE: pack_arrays(self.updater.shared_state())}
        files |= {f"rank-{rank}.npz": content for rank, content in enumerate(ranks)}
        files[INFO] = json.dumps(info, indent=1).encode()
        self.folder.save(state.checkpoint_name, files, state.best_checkpoint)

    def _stored_run(self) -> tuple[dict[str, Any], int] | None:
        if not (self.folder and self.folder.resume_from):
            return None
        run = self.folder.resume_from.info["run"]
        if run["best_checkpoint"] and not self.folder.has_best(run["best_checkpoint"]):
            run = run | {"best": None, "best_checkpoint": None}  # it is gone, so the next validation sets a new one
        if self.identity and self.identity.has_another_callback:
            run = run | {"stop_at": None}
        return run, self.folder.resume_from.info["workers"]

    def _broadcast_file(self, name: str) -> bytes:
        resumed = self.folder.resume_from if self.folder else None
        return self.cluster.broadcast(lambda: resumed.files[name] if resumed else b"")
