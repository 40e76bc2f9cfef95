"""A detector on disk. It lies beside a run's checkpoints, which never change, and is named after its weights."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from resattn.base.errors import EngineError
from resattn.base.outputs import mark, write_output
from resattn.model.ood import ClassStatistics, Detector

VERB = "threshold"
_WISH = "unknown-fraction.txt"


def detector_path(folder: Path, weights: bytes) -> Path:
    """A run that trains on has other weights, for which the threshold would be wrong."""
    return folder / f"unknown-{hashlib.sha256(weights).hexdigest()[:16]}.safetensors"


def ask_for_threshold(run: Path, fraction: float) -> None:
    """Before training, so that a run that is killed and resumed still gets it."""
    if fraction:
        write_output("fit", run / _WISH, f"{fraction}\n".encode())


def wanted_fraction(run: Path) -> float:
    """That of the run's newest threshold, or else the one that it was to get. 0 for none."""
    if earlier := sorted(run.glob("unknown-*.safetensors"), key=lambda path: path.stat().st_mtime):
        detector = read_detector(earlier[-1])
        return detector.fraction if detector else 0
    with suppress(FileNotFoundError, ValueError):
        return float((run / _WISH).read_bytes())
    return 0


def write_detector(path: Path, detector: Detector) -> None:
    settings = json.dumps({name: value for name, value in vars(detector).items() if name != "statistics"})
    metadata = {"producer": mark(VERB), "settings": settings, "sha256": _checksum(detector.statistics, settings)}
    write_output(VERB, path, save(vars(detector.statistics), metadata))


def read_detector(path: Path) -> Detector | None:
    if not path.exists():
        return None
    damaged = EngineError(f"{path}: damaged; delete it, and set the threshold again with `resattn {VERB}`")
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata()
            statistics = ClassStatistics(file.get_tensor("means"), file.get_tensor("axes"))
        if metadata["sha256"] != _checksum(statistics, metadata["settings"]):
            raise damaged
    except (SafetensorError, KeyError, TypeError) as error:
        raise damaged from error
    return Detector(statistics, **json.loads(metadata["settings"]))


def _checksum(statistics: ClassStatistics, settings: str) -> str:
    return hashlib.sha256(settings.encode() + statistics.means.tobytes() + statistics.axes.tobytes()).hexdigest()
