"""Search for options with Optuna."""

import signal
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mxnet as mx
import optuna
from filelock import FileLock
from optuna.distributions import BaseDistribution as Distribution
from sqlalchemy import URL

from resattn.base.errors import EngineError
from resattn.base.outputs import check_outputs, record_checksum, write_output
from resattn.base.user_code.keywords import parse_value, to_words
from resattn.base.user_code.part import KWARGS, parts_in, without_paths
from resattn.config.option import Option, options_of
from resattn.config.parsing import overlay, read_by_option, to_dict, to_yaml
from resattn.config.train_config import Config
from resattn.distributed.cluster import Cluster
from resattn.experiments.trial import (
    TrialError,
    code_of_new_run,
    is_same_data,
    run_trial,
    with_validation_split,
)
from resattn.loop.monitor import Monitor
from resattn.loop.run_code import GRAPH_DIGEST, stored_code
from resattn.model.checkpoint import find_checkpoint, list_checkpoints, peek_json
from resattn.training.build import build_metrics
from resattn.training.origin import INHERITED
from resattn.training.resolve import resolve
from resattn.training.run_data import open_data

_FIXED = ("save_dir", "log_dir", "resume", "monitor", "validate_on")
_MAY_CHANGE = ("device", "workers", "validate_on")  # the split goes by its fingerprint
BEST = "best.yaml"


def read_space(path: Path) -> dict[str, Distribution]:
    """Each option has a list of choices, or `{low, high}` with `log` or `step` if wanted.

    So has each of a part's keyword arguments, which the space then calls `loss_kwargs.weight`.
    """
    space: dict[str, Distribution] = {}
    for option, entry in read_by_option(path, Config):
        try:
            if option.is_keywords and isinstance(entry, dict):
                space |= {f"{option.name}.{name}": _of_keyword(name, each) for name, each in entry.items()}
            else:
                space[option.name] = _distribution(option, entry)
        except (EngineError, ValueError) as error:
            raise EngineError(f"{path}: {option.name}: {error}") from None
    if not space:
        raise EngineError(f"{path}: it names no option to search")
    return space


def _distribution(option: Option, entry: Any) -> Distribution:
    if option.name in _FIXED:
        raise ValueError("this option cannot be searched")
    if isinstance(entry, list):
        return optuna.distributions.CategoricalDistribution([option.show(option.read(choice)) for choice in entry])
    bounds = {key.lower(): value for key, value in entry.items()} if isinstance(entry, dict) else {}
    if (
        option.is_list
        or option.choices
        or option.kind not in (int, float)
        or not {"low", "high"} <= bounds.keys() <= {"low", "high", "log", "step"}
    ):
        raise ValueError("give a list of choices or, for a number, {low: ..., high: ...} with log or step")
    kind = optuna.distributions.IntDistribution if option.kind is int else optuna.distributions.FloatDistribution
    step = {"step": option.kind(bounds["step"])} if "step" in bounds else {}
    log = Option("log", bool).read(bounds.get("log", False))
    return kind(option.read(bounds["low"]), option.read(bounds["high"]), log=log, **step)


def _of_keyword(name: str, entry: Any) -> Distribution:
    """A keyword argument has no declared type, so its range is of real numbers unless it has a whole step."""
    if not name.isidentifier():
        raise ValueError(f"{name!r} cannot be the name of a keyword argument")
    if isinstance(entry, list):
        words = [word for choice in entry for word in to_words([{name: choice}])]
        return optuna.distributions.CategoricalDistribution([word.partition("=")[2] for word in words])
    bounds = {key.lower(): parse_value(value) for key, value in entry.items()} if isinstance(entry, dict) else {}
    is_whole = all(isinstance(bounds.get(key), int) for key in ("low", "high", "step"))
    return _distribution(Option(name, int if is_whole else float), entry)


@dataclass(frozen=True)
class Search:
    base: Config
    space: dict[str, Distribution]
    folder: Path
    launcher: list[str]  # what each trial's command starts with, such as `bpslaunch`
    monitor: Monitor

    @staticmethod
    def of(config: Config, space: dict[str, Distribution], folder: Path, launcher: list[str]) -> "Search":
        config = with_validation_split(config, folder)
        config, spec = resolve(config, open_data(config), Cluster(mx.cpu()))
        metrics = build_metrics(config, spec.objective)
        return Search(config, space, folder, launcher, Monitor(metrics, config))

    def run(self, trials: int, inputs: Sequence[str | Path | None] = ()) -> optuna.trial.FrozenTrial:
        """Add trials until the study has this many, and return the best. `inputs` are the files that define it."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        self.folder.mkdir(parents=True, exist_ok=True)
        with self._lock():
            study = self._open_study()
            self._check_best(study, inputs)
        while True:
            with self._lock():
                self._fail_abandoned(study)
                is_full = sum(trial.state != optuna.trial.TrialState.WAITING for trial in study.trials) >= trials
                self._require_same_code_and_data(study)
                if is_full:
                    break
                trial = study.ask(self.space)
                alive = FileLock(self.folder / f".trial-{trial.number}.lock")
                alive.acquire()
            try:
                self._attempt(study, trial)
            finally:
                alive.release()
        if not study.get_trials(states=[optuna.trial.TrialState.COMPLETE]):
            raise EngineError(f"{self.folder}: no trial has finished; each one's output is in its console.txt")
        return study.best_trial

    def config_for(self, choices: dict[str, Any]) -> Config:
        """A searched option is left out of a trial in which it has no effect."""
        known, base = options_of(Config), to_dict(self.base)
        chosen: dict[str, Any] = {}
        for key, value in choices.items():
            name, _, keyword = key.partition(".")
            chosen[name] = known[name].read([*chosen.get(name, ()), f"{keyword}={value}"] if keyword else value)
        applying = {name: value for name, value in chosen.items() if known[name].applies(base | chosen)}
        return Config(**overlay(Config, base, applying))

    def _lock(self) -> FileLock:
        return FileLock(self.folder / ".lock")

    def _check_best(self, study: optuna.Study, inputs: Sequence[str | Path | None]) -> None:
        """Studies of release 1.1 and before kept no checksum of their best config."""
        best, finished = self.folder / BEST, study.get_trials(states=[optuna.trial.TrialState.COMPLETE])
        if finished and best.is_file() and "checksums" not in study.user_attrs:
            record_checksum("tune", best)
        study.set_user_attr("checksums", True)
        check_outputs("tune", [best], inputs)

    def _open_study(self) -> optuna.Study:
        database = self.folder / "study.db"
        content = database.read_bytes() if database.exists() else b""
        if content and b"CREATE TABLE studies" not in content:
            raise EngineError(f"{database}: this file exists, and is no study; choose another --study")
        study = optuna.create_study(
            storage=URL.create("sqlite", database=str(database)).render_as_string(),
            study_name="resattn",
            direction="maximize" if self.monitor.is_maximized(self.monitor.key) else "minimize",
            pruner=optuna.pruners.MedianPruner(n_startup_trials=3),
            load_if_exists=True,
        )
        stored = study.user_attrs
        space = {name: optuna.distributions.distribution_to_json(each) for name, each in self.space.items()}
        options = {name: value for name, value in without_paths(to_dict(self.base)).items() if name not in _MAY_CHANGE}
        # Release 1.0 stored these as they were typed, and not as the data and the initial weights resolve them.
        resolved = [
            name for name in INHERITED if not self.base.is_given(name) and "task" not in stored.get("--config", {})
        ]
        for what, now in ("--space", space), ("--config", options):
            before = without_paths(stored.get(what, now))
            if what == "--config":
                before = {"augment": "", "callback": "", **dict.fromkeys(KWARGS.values(), [])} | before  # since 2.1
            if any(now.get(name) != before[name] for name in before if what == "--space" or name not in resolved):
                raise EngineError(f"{self.folder}: this study began with another {what}; choose another --study")
            study.set_user_attr(what, now)
        searched = {key.partition(".")[0] for key in self.space}
        for name, each in options_of(Config).items():
            conditions = {need.name for need in each.needs}
            if name in searched and not each.applies(vars(self.base)) and not conditions & searched:
                raise EngineError(f"searching {each.flag} has no effect without {each.requirement()}")
        return study

    def _require_same_code_and_data(self, study: optuna.Study) -> None:
        """The options only name the user's files and the records, and either may be edited between two trials."""
        known = study.user_attrs.get("identities", {})
        for trial in study.get_trials(states=[optuna.trial.TrialState.COMPLETE]):
            folder = self.folder / f"trial-{trial.number}"
            if (key := _sources(self.config_for(trial.params))) not in known and list_checkpoints(folder):
                last = find_checkpoint(folder, "last")
                data = {name: peek_json(last).get(name, {}) for name in ("identity", "contents")}
                known[key] = {"trial": trial.number, "own_code": stored_code(last), **data}
        study.set_user_attr("identities", known)
        for before in known.values():
            config = self.config_for(study.trials[before["trial"]].params)
            dataset = open_data(config)
            _, spec = resolve(config, dataset, Cluster(mx.cpu()))
            stored = before.get("own_code") or {GRAPH_DIGEST: before.get("graph")}  # the latter up to release 2.1
            if changed := code_of_new_run(config, spec, dataset).changed_since(stored):
                raise EngineError(f"{self.folder}: {', '.join(changed.values())}; choose another --study")
            if not is_same_data(dataset, before):
                raise EngineError(f"{self.folder}: the data in {config.data} has changed; choose another --study")

    def _fail_abandoned(self, study: optuna.Study) -> None:
        """A running trial whose lock is free has lost its process."""
        for trial in study.get_trials(states=[optuna.trial.TrialState.RUNNING]):
            with suppress(TimeoutError), FileLock(self.folder / f".trial-{trial.number}.lock", timeout=0):
                study.tell(trial.number, state=optuna.trial.TrialState.FAIL, skip_if_finished=True)

    def _attempt(self, study: optuna.Study, trial: optuna.Trial) -> None:
        states = optuna.trial.TrialState
        try:
            value = self._train(trial, study.direction == optuna.study.StudyDirection.MAXIMIZE)
        except optuna.TrialPruned:
            outcome = "pruned"
            study.tell(trial, state=states.PRUNED)
        except (EngineError, TrialError) as error:
            outcome = f"failed: {error}"
            study.tell(trial, state=states.FAIL)
        else:
            outcome = f"{self.monitor.key} {value:.6f}"
            study.tell(trial, value)
            with self._lock():
                write_output("tune", self.folder / BEST, to_yaml(self.config_for(study.best_params)).encode())
        print(f"Trial {trial.number}: {describe(trial.params)}: {outcome}", flush=True)

    def _train(self, trial: optuna.Trial, is_maximized: bool) -> float:
        folder, values = self.folder / f"trial-{trial.number}", []
        with closing(run_trial(self.config_for(trial.params), folder, self.launcher)) as records:
            for record in records:
                if "val_loss" in record and record.get(self.monitor.key) is not None:
                    values.append(record[self.monitor.key])
                    trial.report(values[-1], len(values))
                    if not record["final"] and trial.should_prune():
                        raise optuna.TrialPruned
        if not values:
            raise TrialError(f"no validation gave a {self.monitor.key}")
        return float(max(values) if is_maximized else min(values))


def _sources(config: Config) -> str:
    others = [f", {part}" for part in parts_in(vars(config)) if part.option != "model"]
    return f"{config.model} on {config.data}{''.join(others)}"


def describe(choices: dict[str, Any]) -> str:
    return " ".join(
        f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}" for name, value in choices.items()
    )
