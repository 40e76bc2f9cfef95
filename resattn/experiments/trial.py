"""One training run as a process of its own, since BytePS allows one trainer in each."""

import json
import subprocess
import sys
import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import mxnet as mx

from resattn.base.outputs import write_output
from resattn.base.user_code.part import parts_in
from resattn.config.parsing import to_yaml
from resattn.config.train_config import Config
from resattn.config.yaml_file import read_pairs
from resattn.data.dataset import Dataset, open_dataset
from resattn.data.records.record_files import find_records
from resattn.data.splits.held_out_file import held_out_file
from resattn.launch.leftovers import end_with_parent
from resattn.loop.run_code import INSTALLED_SCRIPT, RunCode, digest_of_graph
from resattn.model.checkpoint import find_checkpoint, list_checkpoints, peek_json, read_checkpoint
from resattn.model.held_out import as_trained
from resattn.model.metrics_file import METRICS
from resattn.model.spec import ModelSpec
from resattn.net.graph.stored import dump_graph

OPTIONS_FILE = "trial.yaml"


class TrialError(Exception):
    """This trial failed, and the others go on."""


def with_validation_split(config: Config, study: Path) -> Config:
    """Trials that choose by the test split would spoil it, so they hold out training images instead.

    A study goes on with the split that it began on, or its scores would not compare.
    """
    splits = find_records(config.data)[2]
    if config.validate_on != "auto" or "val" in splits:
        return config
    if "test" not in splits:
        return _with_earlier_tenth(config, study)
    earlier = [dict(read_pairs(path)).get("validate_on") for path in study.glob(f"*/{OPTIONS_FILE}")]
    return config if earlier and "train" not in earlier else replace(config, validate_on="train")


def _with_earlier_tenth(config: Config, study: Path) -> Config:
    """Runs from before --validate-on drew their tenth without regard to related images."""
    for last in (find_checkpoint(run, "last") for run in sorted(study.glob("*")) if list_checkpoints(run)):
        options = peek_json(last).get("options", {})
        has_same_history = all(options.get(name, "") == getattr(config, name) for name in ("init_from", "teacher"))
        if not options or "validate_on" in options or not has_same_history:
            continue
        dataset = open_dataset(config.data, task=config.task.replace("auto", ""))
        own = as_trained(dataset, read_checkpoint(last))
        if own and own.held_out is not None:
            path = (study / f"held-out-{last.parent.parent.name}.txt").absolute()
            write_output("tune", path, held_out_file(own.split("train"), own.held_out))
            return replace(config, validate_on=str(path))
    return config


def is_same_data(dataset: Dataset, info: dict[str, Any]) -> bool:
    """Whether a checkpoint's JSON names these splits. It lacks `contents` if the run ended before they were hashed."""
    splits, contents = dataset.for_training(), {*info.get("contents", {}).values()}
    if not {split.fingerprint() for split in splits} <= {*info["identity"].values()}:
        return False
    return not contents or contents == {split.digest() for split in splits}


def code_of_new_run(config: Config, spec: ModelSpec, dataset: Dataset) -> RunCode:
    """What a trial that started now would store. This runs the user's files, so that their faults show at once."""
    for part in parts_in(vars(config)):
        part.load()
    architecture = spec.architecture
    graph = dump_graph(architecture.build(spec.transform.size, mx.cpu())) if architecture.entry.from_file else None
    return RunCode.of(config, digest_of_graph(graph, dataset.teacher_digest), INSTALLED_SCRIPT)


def run_trial(
    config: Config, folder: Path, launcher: Sequence[str], *flags: str
) -> Generator[dict[str, Any], None, None]:
    """The run's records as they are written. Closing the generator kills the run.

    `launcher` is what the command starts with, such as `bpslaunch`.
    """
    folder.mkdir(exist_ok=True)
    (folder / OPTIONS_FILE).write_text(to_yaml(config), encoding="utf-8")
    path_flags = [f"--config={folder / OPTIONS_FILE}", f"--save-dir={folder}", f"--log-dir={folder}"]
    command = [*launcher, sys.executable, "-I", "-m", "resattn.tools", "train", *path_flags, *flags]
    with (folder / "console.txt").open("w") as console:
        process = subprocess.Popen(command, stdout=console, stderr=console, preexec_fn=end_with_parent)
    try:
        yield from _follow(folder / METRICS, process)
    except KeyboardInterrupt:
        process.terminate()  # it saves its step, and stops
        process.wait()
        raise
    finally:
        process.kill()
        process.wait()
    if process.returncode:
        lines = (folder / "console.txt").read_text(errors="replace").splitlines()
        raise TrialError(lines[-1] if lines else f"status {process.returncode}")


def _follow(path: Path, process: "subprocess.Popen[bytes]") -> Iterator[dict[str, Any]]:
    seen, running = 0, True
    while running:
        time.sleep(0.1)
        running = process.poll() is None
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        yield from map(json.loads, lines[seen:])
        seen = len(lines)
