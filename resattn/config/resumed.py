"""The run that `--resume` names, and the options that it has stored."""

import os
import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from resattn.base.errors import EngineError
from resattn.base.user_code.part import CODE, DIGESTS, SCRIPT, Part, copied_parts, parts_in
from resattn.base.user_code.source import SourceFiles
from resattn.config.option import flag_of
from resattn.config.yaml_file import dump_yaml
from resattn.data.records.record_files import has_records
from resattn.model.checkpoint import find_checkpoint, list_checkpoints, peek_json

RUN_FILE, CONFIG = "run.json", "config.yaml"
SECOND_CONFIG = f"run-{CONFIG}"  # where the user has a config.yaml in the run's folder


def folder_and_origin(save_dir: str, resume: str) -> tuple[Path | None, Path | None]:
    """The run's folder, if one is named, and the checkpoint to branch off from, if any."""
    path = Path(save_dir) if save_dir else None
    if resume in ("", "last"):
        return path, None
    given = Path(resume)
    run = given.parent if given.name == "last" else given
    if (run / RUN_FILE).exists() and (path is None or path.resolve() == run.resolve()):
        return run, None
    return path, find_checkpoint(given, "last")


def newest_checkpoint(save_dir: str, resume: str) -> Path | None:
    path, origin = folder_and_origin(save_dir, resume)
    saved = list_checkpoints(path) if path and resume else []
    return next(filter(peek_json, reversed(saved)), origin)


def stored_options(save_dir: str, resume: str) -> tuple[Path | None, dict[str, Any]]:
    """The checkpoint or file that holds the resumed run's options, and these. A new run has neither."""
    if not resume:
        return None, {}
    try:
        folder, _ = folder_and_origin(save_dir, resume)
        checkpoint = newest_checkpoint(save_dir, resume)
    except EngineError:
        if os.environ.get("DMLC_ROLE") == "worker":  # only rank 0 need see the run, and the ranks are not known yet
            return None, {}
        raise
    if checkpoint:
        return checkpoint, _options_of_checkpoint(checkpoint)
    if folder and (folder / RUN_FILE).exists():  # it was killed before its first save
        for path in folder / SECOND_CONFIG, folder / CONFIG:
            if is_our_config(path):
                return path, yaml.safe_load(path.read_bytes())
    return None, {}


def refuse_foreign_code(source: Path, taken: dict[str, Any]) -> None:
    """A run that came from elsewhere must not choose a file to execute."""
    run = source.parent if source.is_file() else source.parent.parent
    if peek_json(run, RUN_FILE).get("folder") == str(run.resolve()):
        return
    named = {part.option: taken[part.option] for part in parts_in(taken)} | copied_parts(run, taken)
    if flags := [f"{flag_of(name)} {shlex.quote(value)}" for name, value in named.items()]:
        cause = "this run was made in another folder, and names code to execute"
        raise EngineError(f"{source}: {cause}; if you trust that code, add {' '.join(flags)}")


def run_of_config(path: Path) -> Path | None:
    """The run that wrote this file of options, if it is still in that run's folder."""
    written = SECOND_CONFIG if (path.parent / SECOND_CONFIG).exists() else CONFIG
    return path.parent if path.name == written and (path.parent / RUN_FILE).exists() else None


def code_beside(config: Path, options: dict[str, Any]) -> dict[str, str]:
    """A run's own config repeats the run, so it means the run's copies of the files that it names."""
    run = run_of_config(config)
    return copied_parts(run, options) if run else {}


def refuse_changed_code(config: Path, taken: dict[str, Any]) -> None:
    """Where a run has lost its copy, the file that its config names serves only if it is still the same code."""
    info = _newest_info(config)
    for part in parts_in(taken):
        before, digest = Part.named(part.option, info.get("options", {})), info.get(DIGESTS, {}).get(part.option)
        is_recorded = digest and before and before.function == part.function
        if not is_recorded or not part.path.is_file() or part.path.is_relative_to(config.parent / CODE):
            continue
        if SourceFiles(part.path, part.function).digest != digest:
            cause = f"the run's copy of {part.path} is gone, and that file has changed since"
            remedy = f"to use it as it is now, add {flag_of(part.option)} {shlex.quote(str(part))}"
            raise EngineError(f"{config}: {cause}; {remedy}")


def own_script(config: Path) -> str | None:
    """The name of the edited script that trained the run of this config, if one did. A run may have no checkpoint."""
    copies = (run / CODE / SCRIPT).glob("*.py") if (run := run_of_config(config)) else ()
    scripts = (path.name for path in copies if b"describe_run" in path.read_bytes())  # and not their neighbours
    return _newest_info(config).get(SCRIPT) or next(scripts, None)


def warn_of_own_script(config: Path) -> None:
    """For `resattn train`, which runs the installed script whichever one wrote the config."""
    if name := own_script(config):
        command = shlex.join(["python", str(config.parent / CODE / SCRIPT / name), "--config", str(config)])
        print(f"warning: an edited script trained {config.parent}; to repeat it, run: {command}", file=sys.stderr)


def is_our_config(path: Path) -> bool:
    """Whether the file is as a run wrote it, so that nothing of the user's is in it."""
    with suppress(FileNotFoundError, yaml.YAMLError, ValueError, RecursionError):
        text = path.read_text(encoding="utf-8")
        return text.startswith("seed: ") and dump_yaml(yaml.safe_load(text)) == text
    return False


def _newest_info(config: Path) -> dict[str, Any]:
    saved = list_checkpoints(run) if (run := run_of_config(config)) else []
    return next(filter(None, map(peek_json, reversed(saved))), {})


def _options_of_checkpoint(checkpoint: Path) -> dict[str, Any]:
    info = peek_json(checkpoint)
    options = info.get("options", {})
    if "data" not in info:
        return options
    # The working directory may be another, and `fit` packs into the run's folder, which may have moved.
    places = options["data"], info["data"], str(checkpoint.parent.parent / "data" / Path(info["data"]).name)
    return options | {"data": next(filter(has_records, places), options["data"])}
