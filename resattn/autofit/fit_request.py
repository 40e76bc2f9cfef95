"""What `fit` was asked for, checked before anything is packed. Imports no MXNet."""

import re
import shlex
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from resattn.base.errors import EngineError
from resattn.base.user_code.part import is_own
from resattn.config.option import Decay, NonNegativeFloat, NonNegativeInt, Option, flag_of, options_of
from resattn.config.parsing import read_keywords
from resattn.config.settings import needs_training_steps
from resattn.config.train_config import Config
from resattn.data.packing.pack import PackOptions
from resattn.data.records.record_files import has_records
from resattn.data.targets.registry import FORMS
from resattn.loop.run_folder import RUNS
from resattn.model.checkpoint import list_checkpoints

_LARGEST_STORED_SIDE = 384  # the shorter one: room for any backbone's input, and quick to decode


# `pack`'s keywords that `fit` takes. The task and the seed are training options too.
PACKING = PackOptions.model_fields.keys() - {"dry_run", "task", "seed"}
_LOCK = ".fit.lock"


@dataclass(frozen=True)
class FitRequest:
    source: str
    packing: dict[str, Any] | None  # keywords of `pack`, unless the source is packed already
    given: dict[str, Any]  # training options
    deadline: float | None  # by `time.monotonic`
    folds: int
    unknown_fraction: float  # 0 for no threshold

    @staticmethod
    def of(source: str, budget: float, folds: int, options: Mapping[str, Any], unknown_fraction: float) -> "FitRequest":
        unknown_fraction = Option("unknown_fraction", Decay).read(unknown_fraction)
        packing = {name: value for name, value in options.items() if name in PACKING}
        training = {name: value for name, value in options.items() if name not in PACKING}
        if str(training.get("head")).lower() == "auto":  # only `fit` has this value
            del training["head"]
        given, started = read_keywords(Config, training, PACKING), time.monotonic()
        budget, folds = Option("budget", NonNegativeFloat).read(budget), Option("folds", NonNegativeInt).read(folds)
        _refuse_idle_options(given, budget, folds)
        if given.get("save_dir"):
            _refuse_a_run(Path(given["save_dir"]))
        if _is_packed(source):
            if unused := [*packing, *given.keys() & {"data"}]:
                raise EngineError(f"{flag_of(unused[0])} has no effect, since {source} is packed already")
            keywords, given = None, given | {"data": source}
        else:
            task = given.get("task") if given.get("task") in FORMS else None  # else the source's layout may set it
            shrink = {} if "resize" in packing else {"shrink": _LARGEST_STORED_SIDE}
            keywords = {"task": task, "seed": given.get("seed", 0), **shrink, **packing}
            if given.get("data") and has_records(given["data"]):
                remedy = "give it as SOURCE, or choose another --data"
                raise EngineError(f"{given['data']}: a set is packed there, which another run may need; {remedy}")
        return FitRequest(source, keywords, given, started + 60 * budget if budget else None, folds, unknown_fraction)

    @contextmanager
    def claim_folder(self) -> Iterator[dict[str, Any]]:
        """Keep other fits out of the run's folder. Gives the training options, with that folder and the data."""
        endings = r"(\.(tar|gz|tgz|zip|csv|tsv|txt|lst|npz|json|jsonl|parquet|xlsx|xml|rec))+$"
        name = re.sub(endings, "", Path(self.source).resolve().name) or "images"
        run = Path(self.given.get("save_dir") or _new_folder(name))
        try:
            lock = FileLock(run / _LOCK, timeout=0).acquire()
        except Timeout:
            raise EngineError(f"{run}: another fit is using this folder; choose another --save-dir") from None
        try:
            with lock:
                _refuse_a_run(run)
                yield self.given | {"data": self.given.get("data") or str(run / "data" / name), "save_dir": str(run)}
        finally:
            if not self.given.get("save_dir") and not list_checkpoints(run):  # it holds nothing but what we packed
                shutil.rmtree(run, ignore_errors=True)


def resume_command(run: str | Path) -> str:
    return shlex.join(["resattn", "train", "--resume", str(run)])


def _refuse_a_run(folder: Path) -> None:
    if list_checkpoints(folder):
        raise EngineError(f"{folder}: it holds a run's checkpoints; choose another --save-dir")


def serves_fine_tuning(name: str, value: Any) -> bool:
    """Added masks change nothing until they have learnt, and the probe has the built-in loss."""
    is_own_loss = name == "loss" and is_own(value)
    is_decaying = name == "balance_decay" or (name, value) == ("loss_weighting", "decaying")
    return (
        needs_training_steps(options_of(Config)[name])
        or name in ("add_masks", "teacher_cache")
        or is_own_loss
        or is_decaying
    )


def _refuse_idle_options(given: dict[str, Any], budget: float, folds: int) -> None:
    has_length = given.get("epochs") or given.get("steps")
    if folds == 1:
        raise EngineError("--folds is 1, and takes 2 or more")
    if given.get("resume"):
        raise EngineError(f"fit starts a run; go on with `{resume_command(given.get('save_dir') or 'RUN')}`")
    if given.get("label_noise"):
        raise EngineError("fit would make its choices on the clean labels; give --label-noise to `resattn train`")
    if given.get("monitor", "").lower().startswith("train") and not (budget or has_length):
        raise EngineError("a probe has no training metrics; give --monitor a validation metric, such as f1")
    if budget and given.keys() & {"epochs", "steps"}:
        raise EngineError("--budget chooses the length, so it does not go with --epochs or --steps")
    if given.get("probe") == 0 and not has_length:
        raise EngineError("--probe 0 leaves the head untrained; give --epochs too")
    for name, value in given.items():
        if serves_fine_tuning(name, value) and not (budget or has_length):
            raise EngineError(f"{flag_of(name)} has no effect without fine-tuning; give --budget or --epochs")


def _new_folder(name: str) -> Path:
    """Making it is what claims it."""
    RUNS.mkdir(exist_ok=True)
    number = 1
    while True:
        folder = RUNS / (name if number == 1 else f"{name}_{number}")
        with suppress(FileExistsError):
            folder.mkdir()
            return folder
        number += 1


def _is_packed(source: str) -> bool:
    """A folder of images wins over records of the same name."""
    if Path(source).exists() and Path(source).suffix not in (".rec", ".idx", ".json"):
        return False
    return has_records(source)
