"""A finished run, and its method: all that decides what it learns, apart from its seed."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from resattn.base.errors import EngineError
from resattn.base.user_code.part import DIGESTS, SCRIPT, parts_in
from resattn.config.option import options_of
from resattn.config.train_config import Config
from resattn.curves.history import History
from resattn.loop.identity import EXTENSIONS, extension_at, planned_epochs
from resattn.loop.own_callback import CALLBACK_OPTIONS, was_stopped_by_callback
from resattn.loop.run_code import GRAPH_DIGEST, INSTALLED_SCRIPT, stored_code
from resattn.model.checkpoint import find_checkpoint, list_checkpoints, peek_json
from resattn.net import registry

# These decide where and how a run is carried out and recorded, and not what it learns.
_INCIDENTAL = """seed device log_dir save_dir resume tensorboard profile cuda_graphs fused workers task metrics
    log_period log_steps log_masks tta save_period save_steps keep_last""".split()
Method = dict[str, Any]


@dataclass(frozen=True)
class FinishedRun:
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

    @cached_property
    def code(self) -> dict[str, Any]:
        return stored_code(find_checkpoint(self.folder, "last"))

    @property
    def fingerprint(self) -> str:
        return repr({fact: value for fact, value in self.info["identity"].items() if fact != "the net"})

    @property
    def extensions(self) -> list[list[float]]:
        """Release 2.1 did not record them, but kept the checkpoint at which a run had finished before."""
        if EXTENSIONS in self.info:
            return self.info[EXTENSIONS]
        earlier = filter(None, map(peek_json, list_checkpoints(self.folder)))
        shorter = {planned_epochs(info): info for info in earlier if planned_epochs(info) < planned_epochs(self.info)}
        return [extension_at(info) for info in shorter.values()]

    def value(self, metric: str, best: bool) -> float:
        if best and self.history.has_no_direction(metric):
            raise EngineError(f"{self.folder}: it does not say whether more or less {metric} is better; drop --best")
        key = self.history.key_of(metric)
        values = [point[key] for point in self.history.series(key)]
        return (min if self.history.lower_is_better(metric) else max)(values) if best else values[-1]


def methods_of(runs: Sequence[FinishedRun]) -> Iterator[Method]:
    """Data and code go by their contents, since a file may be moved, or be changed under its old name."""
    known = {name: each for name, each in options_of(Config).items() if name not in _INCIDENTAL}
    labels = _Labels({(SCRIPT, None): INSTALLED_SCRIPT.name})
    stopping = {_callback_of(run) for run in runs if was_stopped_by_callback(run.info)}
    for run in runs:
        stored, digests = run.info["options"], _digests(run, runs)
        # Some options are newer than the run. A callback that has stopped none of its runs has only watched.
        ignored = () if _callback_of(run) in stopping else CALLBACK_OPTIONS
        method = {
            name: stored[name] if name in stored.keys() - ignored else each.default for name, each in known.items()
        }
        method = {name: list(value) if isinstance(value, tuple) else value for name, value in method.items()}
        for part in parts_in(method):
            contents = part.function, digests.get(part.option)
            method[part.option] = labels.of(part.option, contents, str(part), run)
        # A fingerprint samples the images. A run that ended before all were hashed counts with the first of its kind.
        alike = (other.info.get("contents") for other in [run, *runs] if other.fingerprint == run.fingerprint)
        size = None if "architecture" in run.info else run.info["identity"].get("the net")
        yield method | {
            "data": labels.of("data", run.fingerprint + repr(next(filter(None, alike), None)), method["data"], run),
            "processes": run.info["workers"],
            SCRIPT: labels.of(SCRIPT, digests.get(SCRIPT), run.code.get(SCRIPT, ""), run),
            "extended": [f"at epoch {done:g} of {planned:g}" for done, planned in run.extensions],
            "graph": digests.get("graph") or size,  # a program's net that cannot be traced has only its size
        }


def differing_keys(methods: Sequence[Method]) -> list[str]:
    """The graph's digest says little to a reader, so it is there only if nothing else tells two methods apart."""
    differing = [name for name in methods[0] if any(method[name] != methods[0][name] for method in methods)]
    readable = [name for name in differing if name != "graph"]
    is_enough = len({repr([method[name] for name in readable]) for method in methods}) == len(methods)
    return readable if is_enough else differing


def applies(name: str, method: Method) -> bool:
    """Whether the option had an effect on runs of this method, as a width has none on a net from a file."""
    if name in registry.OPTIONS:
        return method["model"] in registry.nets_with(name)
    option = options_of(Config).get(name)
    return not option or option.applies(vars(Config) | method)


class _Labels:
    """Names contents as the first run that has them does. A name that is taken gets that run's folder added."""

    def __init__(self, known: dict[tuple[str, Any], str]) -> None:
        self._known = known

    def of(self, key: str, contents: Any, name: str, run: FinishedRun) -> str:
        is_taken = (key, name) in {(other, label) for (other, _), label in self._known.items()}
        return self._known.setdefault((key, contents), f"{name} (as in {run.folder})" if is_taken else name)


def _digests(run: FinishedRun, runs: Sequence[FinishedRun]) -> dict[str, Any]:
    """A run of release 2.1 has one digest. Later runs store that too, so one of them may supply the others."""
    if DIGESTS in run.code:
        return run.code[DIGESTS]
    digest = run.code.get(GRAPH_DIGEST)
    for other in runs:
        is_alike = all(other.info["options"].get(name) == run.info["options"].get(name) for name in ("model", "loss"))
        if is_alike and DIGESTS in other.code and other.code.get(GRAPH_DIGEST) == digest:
            return {name: other.code[DIGESTS].get(name) for name in ("graph", "model", "loss")}
    return {"graph": digest}


def _callback_of(run: FinishedRun) -> str:
    return repr([run.code.get(DIGESTS, {}).get("callback"), run.info["options"].get("callback_kwargs")])
