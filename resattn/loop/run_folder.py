"""A run's folder, which only rank 0 touches: its lock, the checkpoint to resume from, and pruning."""

import itertools
import json
import os
import shutil
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from resattn.base.checkpoint_files import user_files
from resattn.base.errors import EngineError
from resattn.base.files import atomic_replace, remove, replace_file, sync_folder
from resattn.base.outputs import write_output
from resattn.base.user_code.part import CODE
from resattn.base.user_code.source import SourceFiles
from resattn.config.parsing import to_yaml
from resattn.config.resumed import CONFIG as CONFIG
from resattn.config.resumed import RUN_FILE as RUN_FILE
from resattn.config.resumed import SECOND_CONFIG, folder_and_origin, is_our_config, newest_checkpoint
from resattn.config.settings import Settings
from resattn.launch.protocol import JOB, RESTART
from resattn.model.checkpoint import STORE, Checkpoint, DamagedError, list_checkpoints, peek_json, read_checkpoint
from resattn.model.metrics_file import METRICS, MetricsFile

RUNS = Path("runs")
LOG_COPY = "log.txt"
_LINKS = ("best", "last")


class RunFolder:
    """Opening it claims the folder and finds `resume_from`. Nothing in it is rewritten before `begin`."""

    def __init__(self, settings: Settings, name: str) -> None:
        self._settings = settings
        self._stem = f"{name}_{time.strftime('%Y%m%d%H%M')}"
        self.notes: list[str] = []
        path, origin = folder_and_origin(settings.save_dir, settings.resume)
        continuing = bool(settings.resume) and origin is None
        if restarted := _folder_of_restarted_job(path):
            path, continuing = restarted, True
        branched_from = read_checkpoint(origin) if origin else None
        self.path = path or self._new_folder()
        self.path.mkdir(parents=True, exist_ok=True)
        self._store = self.path / STORE
        self._lock = FileLock(self.path / ".lock", timeout=0)
        try:
            self._claim(continuing)
            self.resume_from = self._newest_intact() or branched_from
        except BaseException:
            self.close()
            raise
        earlier = peek_json(self.path, RUN_FILE) if continuing else {}
        # A copied folder gets a log of its own, or it would rewrite the original's.
        self._earlier_log = earlier["log"] if earlier.get("folder") == str(self.path.resolve()) else None
        if self.resume_from:
            self.notes.append(f"Resuming from {self.resume_from.path}")
        elif continuing:
            self.notes.append(f"Nothing is saved in {self.path} yet, so the run starts afresh")

    def begin(self, best: str | None) -> None:
        """Bring the log, the metrics and the links to their state in `resume_from`."""
        self.log = Path(self._earlier_log) if self._earlier_log else self._new_log()
        self._write_config()
        run = {"folder": str(self.path.resolve()), "log": str(self.log.absolute()), "job": os.environ.get(JOB)}
        replace_file(self.path / RUN_FILE, json.dumps(run).encode())
        self.log.parent.mkdir(parents=True, exist_ok=True)
        replace_file(self.log, self.resume_from.files[LOG_COPY] if self.resume_from else b"")
        self.metrics = MetricsFile(self.path / METRICS, self.resume_from.files[METRICS] if self.resume_from else b"")
        if self.resume_from:
            self._copy_in(self.resume_from, best)

    def keep_code(self, sources: Mapping[str, SourceFiles]) -> None:
        for part, source in sources.items():
            for name, content in source.files.items():
                path = self.path / CODE / part / name
                if not (path.is_file() and path.read_bytes() == content):  # the run may be using this very copy
                    write_output("train", path, content)

    def has_best(self, name: str) -> bool:
        if self.resume_from is None:
            return False
        return name == self.resume_from.info["name"] or self._find_beside_resumed(name) is not None

    def save(self, name: str, files: dict[str, bytes], best: str | None) -> None:
        history = {LOG_COPY: self.log.read_bytes(), METRICS: self.metrics.copy()}
        Checkpoint(self._store / name, history | files).write()
        self._link(name, best)
        self._prune()

    def make_resumed_best(self) -> dict[str, Any]:
        """Returns the last record of its metrics."""
        assert self.resume_from
        self._link(self.resume_from.info["name"], self.resume_from.info["name"])
        return self.metrics.last()

    def close(self) -> None:
        if os.listdir(self.path) == [".lock"] and not self._settings.save_dir:  # a run that was refused
            shutil.rmtree(self.path)
        self._lock.release()

    def _claim(self, continuing: bool) -> None:
        try:
            self._lock.acquire()
        except Timeout:
            raise EngineError(f"{self.path}: another run is using this folder; choose another --save-dir") from None
        links = [self.path / name for name in _LINKS]
        copies = [path for path in links if not path.is_symlink() and "name" in peek_json(path)]
        if (list_checkpoints(self.path) or copies) and not continuing:
            raise EngineError(
                f"{self.path}: it holds a run's checkpoints; go on with a bare --resume, or choose another --save-dir"
            )
        is_a_run = "log" in peek_json(self.path, RUN_FILE) or list_checkpoints(self.path) or copies
        for path in (self.path / name for name in (RUN_FILE, METRICS, *_LINKS)):
            is_folder = path.is_dir() and not path.is_symlink() and path not in copies and any(path.iterdir())
            if is_folder or (path.exists() and not is_a_run):
                raise EngineError(f"{path}: a run would write over this; move it, or choose another --save-dir")
        for path in copies:  # `cp -rL` has turned the links into folders
            stored = self._store / Path(peek_json(path)["name"]).name
            if not stored.exists():
                shutil.copytree(path, stored)

    def _write_config(self) -> None:
        path = self.path / CONFIG
        if path.exists() and not ((self.path / RUN_FILE).exists() and is_our_config(path)):
            path = self.path / SECOND_CONFIG
            self.notes.append(f"{self.path / CONFIG} is your own, so this run's options are in {path.name}")
        replace_file(path, to_yaml(self._settings).encode())

    def _find_beside_resumed(self, name: str) -> Path | None:
        assert self.resume_from
        beside = self.resume_from.path.parent
        places = beside / name, beside / STORE / name, beside / "best", beside.parent / "best"
        return next((path for path in places if peek_json(path).get("name") == name), None)

    def _newest_intact(self) -> Checkpoint | None:
        damaged: dict[Path, DamagedError] = {}
        for path in reversed(list_checkpoints(self.path)):
            try:
                checkpoint = read_checkpoint(path)
            except DamagedError as error:
                damaged[path] = error
                continue
            for bad, damage in damaged.items():
                renamed = bad.rename(bad.with_name(f"damaged-{bad.name}-{time.time_ns()}"))
                self.notes.append(f"{damage}; it is set renamed as {renamed.name}, and the one before is used")
            return checkpoint
        if damaged:
            raise EngineError(f"{next(iter(damaged.values()))}, and no earlier checkpoint is whole")
        return None

    def _copy_in(self, resumed: Checkpoint, best: str | None) -> None:
        """A checkpoint from another folder is copied here, with its best, and that folder stays as it is."""
        name = resumed.info["name"]
        if best and best != name and not (self._store / best).exists() and (origin := self._find_beside_resumed(best)):
            replace(read_checkpoint(origin), path=self._store / best).write()
        if not (self._store / name).exists():
            replace(resumed, path=self._store / name).write()
        self._link(name, best)

    def _link(self, last: str, best: str | None) -> None:
        for link, target in zip(_LINKS, (best, last), strict=True):
            if target:
                if not (self.path / link).is_symlink():
                    self._move_user_files_out(self.path / link)
                    remove(self.path / link)
                with atomic_replace(self.path / link) as temporary:
                    temporary.symlink_to(Path(STORE, target))
        sync_folder(self.path)

    def _prune(self) -> None:
        """Keep the periodic ones. Keep each final one, and the newest two in case one is damaged, with their best."""
        infos = {path: peek_json(path) for path in list_checkpoints(self.path)}
        kept = [*list(infos)[-2:], *(path for path, info in infos.items() if _is_final(info))]
        periodic = [path for path, info in infos.items() if info.get("periodic", True)][-self._settings.keep_last :]
        bests = {infos[path].get("run", {}).get("best_checkpoint") for path in kept}
        for path in infos:
            if path not in kept + periodic and path.name not in bests:
                self._move_user_files_out(path)
                path.rename(path.with_name(f".{path.name}.old"))  # so that a half-deleted one is never found
        for path in [*self._store.glob(".epoch-*.old"), *self._store.glob(".epoch-*.part")]:
            remove(path)

    def _move_user_files_out(self, checkpoint: Path) -> None:
        """Move what the user has put into a checkpoint out of it, before it is deleted."""
        for path in user_files(checkpoint):
            kept = self.path / "kept" / f"{checkpoint.name}-{time.strftime('%Y%m%d%H%M%S')}"
            kept.mkdir(parents=True, exist_ok=True)
            moved = path.rename(kept / path.name)
            print(f"{path} is not resattn's, and is now {moved}", file=sys.stderr)

    def _new_folder(self) -> Path:
        RUNS.mkdir(exist_ok=True)
        for stem in self._stems():
            if not Path(self._settings.log_dir, f"{stem}.log").exists():
                try:
                    (RUNS / stem).mkdir()
                except FileExistsError:
                    continue
                self._stem = stem
                break
        return RUNS / self._stem

    def _new_log(self) -> Path:
        Path(self._settings.log_dir).mkdir(parents=True, exist_ok=True)
        for stem in self._stems():
            path = Path(self._settings.log_dir, f"{stem}.log")
            try:
                path.touch(exist_ok=False)
            except FileExistsError:
                continue
            break
        return path

    def _stems(self) -> Iterator[str]:
        return itertools.chain([self._stem], (f"{self._stem}_{number}" for number in itertools.count(2)))


def is_run_file(path: Path) -> bool:
    """Whether a run writes a file of this name into its folder."""
    names = STORE, CODE, RUN_FILE, METRICS, CONFIG, SECOND_CONFIG, *_LINKS
    patterns = "events.out.tfevents.*", "unknown-*.safetensors", "score-*.json"
    return path.name in names or any(map(path.match, patterns))


def resumed_checkpoint(settings: Settings) -> Path | None:
    """The newest checkpoint of the run that these settings resume, before its folder is claimed."""
    return newest_checkpoint(settings.save_dir, settings.resume)


def _folder_of_restarted_job(named: Path | None) -> Path | None:
    """After `--max-restarts` has restarted this job, the folder that its earlier attempt began."""
    if os.environ.get(RESTART, "0") == "0":
        return None
    candidates = [named] if named else sorted(RUNS.glob("*"))
    return next((path for path in candidates if peek_json(path, RUN_FILE).get("job") == os.environ[JOB]), None)


def _is_final(info: dict[str, Any]) -> bool:
    """Whether the run had finished at this checkpoint, even if it has been extended since."""
    if "run" not in info:
        return False
    state, patience = info["run"], info["options"]["early_stop"]
    return bool(state["step"] in (state["total_steps"], state.get("stop_at")) or 0 < patience <= state["since_best"])
