"""Where a run's folder keeps its copies of the user's code."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from resattn.own.part import parts_in

CODE = "code"  # it has a folder for each part, since two files may share a name
SCRIPT = "script"
DIGESTS = "code"  # in a checkpoint's JSON, by part


def copied_parts(run: Path, options: Mapping[str, Any]) -> dict[str, str]:
    """The options that name a file of which the run has a copy, with that copy in the file's place."""
    copies = (replace(part, path=run / CODE / part.option / part.path.name) for part in parts_in(options))
    return {part.option: str(part) for part in copies if part.path.is_file()}
